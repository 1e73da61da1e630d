"""Small tables of numbers, counts and follow-up times whose truth is known."""

import numpy as np
import pandas as pd

KEYS = {
    "number": {"target": "y", "outcome": "number"},
    "count": {"target": "y", "outcome": "count"},
    "survival": {"target": "y", "event": "died"},
}
FLAGS = {kind: [part for key, value in keys.items() for part in (f"--{key}", value)] for kind, keys in KEYS.items()}


def score_of(frame):
    return 0.8 * frame["dose"].to_numpy() + 0.5 * (frame["ward"] == "north").to_numpy()


def table(kind, rows=240, seed=0, shift=0.0):
    """`y` follows from `score_of` and the `shift`: as a mean, a log mean or a log hazard ratio."""
    rng = np.random.default_rng(seed)
    columns = {"dose": rng.normal(size=rows).round(3), "age": rng.integers(20, 90, rows)}
    frame = pd.DataFrame(columns | {"ward": rng.choice(["north", "south", "east"], rows)})
    score = score_of(frame) + shift
    if kind == "number":
        return frame.assign(y=(50 + 10 * score + 4 * rng.normal(size=rows)).round(4))
    if kind == "count":
        return frame.assign(y=rng.poisson(3 * np.exp(score) * rng.gamma(4, 1 / 4, rows)))
    ends, lost = 300 * rng.exponential(size=rows) / np.exp(score), rng.uniform(100, 900, rows)
    return frame.assign(y=np.minimum(ends, lost).round(4), died=(ends <= lost).astype(int))


def true_risk(frame, horizon):
    return 1 - np.exp(-horizon / 300 * np.exp(score_of(frame)))
