"""Hold the curves of `describe` under `--weight`, `--entry` and `--competing` against the pooled rows'.

No library takes all three, so the pooled estimate is worked out here from the rows. A test holds it to lifelines.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hedgerow.engines.embedded import run_job
from hedgerow.jobs.describe.cohort import EVERYONE

_WEIGHT, _ENTRY, _COMPETING = {"weight": "w"}, {"entry": "start"}, {"competing": "2"}
DESIGNS = {
    "`--competing`": _COMPETING,
    "`--entry`": _ENTRY,
    "`--weight`": _WEIGHT,
    "All three": _WEIGHT | _ENTRY | _COMPETING,
}


@dataclass(frozen=True)
class Comparison:
    """One run's points, its largest errors in their estimates and in their intervals' ends, and its rounds."""

    points: int
    estimate_error: float
    interval_error: float
    rounds: int


def simulated(seed: int) -> pd.DataFrame:
    """A study of 80 to 2,000 patients in two arms. Half enter late, and a weight rises with the patient's risk."""
    random = np.random.default_rng(seed)
    rows = round(80 * 25 ** random.random())
    arm, frailty = random.integers(0, 2, rows), random.normal(size=rows)
    start = random.uniform(0, 300, rows) * (random.random(rows) < 0.5)
    spans = random.exponential([2000, 800, 1500], (rows, 3))
    spans[:, 1] *= np.exp(0.5 * arm - 0.5 * frailty)
    start, time = (np.ceil(own) if seed % 2 else own for own in (start, start + spans.min(axis=1) + 1))
    weights = np.exp(0.5 * frailty + random.normal(0, 0.3, rows))
    return pd.DataFrame({"start": start, "time": time, "died": spans.argmin(axis=1), "arm": arm, "w": 100 * weights})


def pooled_curve(frame: pd.DataFrame, keys: dict[str, str], times: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Give survival, or cumulative incidence, at some times, and its standard error by the infinitesimal jackknife."""
    ends, status = frame["time"].to_numpy(), frame["died"].to_numpy()
    status = status if "competing" in keys else status * (status == 1)
    starts = frame["start"].to_numpy() if "entry" in keys else np.zeros(len(frame))
    weights = frame["w"].to_numpy() if "weight" in keys else np.ones(len(frame))
    free, incidence, of_free, of_incidence = 1.0, 0.0, np.zeros(len(frame)), np.zeros(len(frame))
    moments, found = np.unique(ends[status > 0]), [(0.0, 0.0)]
    for moment in moments:
        at_risk = weights * (starts < moment) * (ends >= moment) / weights[(starts < moment) & (ends >= moment)].sum()
        is_event, is_either = (ends == moment) & (status == 1), (ends == moment) & (status > 0)
        event, either = at_risk @ is_event, at_risk @ is_either
        of_incidence = of_incidence + of_free * event + free * at_risk * (is_event - event)
        of_free = of_free * (1 - either) - free * at_risk * (is_either - either)
        incidence, free = incidence + free * event, free * (1 - either)
        found.append((incidence, float(np.linalg.norm(of_incidence))))
    incidences, errors = np.array(found)[np.searchsorted(moments, times, side="right")].T
    return incidences if "competing" in keys else 1 - incidences, errors


def compare(design: str, seed: int) -> Comparison:
    """Describe one study by arm at three sites, and measure each published point."""
    keys, frame = DESIGNS[design], simulated(seed)
    given = frame[["time", "died", "arm", *(keys[key] for key in ("entry", "weight") if key in keys)]]
    given = given if "competing" in keys else given.assign(died=1 * (given["died"] == 1))
    settings = {"job": "describe", "target": "time", "event": "died", "by": "arm", "sites": 3, **keys}
    metrics = run_job([given], settings).metrics
    entry, errors = metrics["survival"]["time"], []
    for name, curve in entry["curves"].items():
        steps = pd.DataFrame(curve["steps"])
        rows = frame if name == EVERYONE else frame[frame["arm"] == int(name)]
        exact, error = pooled_curve(rows, keys, steps["time"])
        is_inside = (exact > 1e-9) & (exact < 1 - 1e-9)
        safe = np.where(is_inside, exact, 0.5)
        powers = np.exp(1.959963984540054 * np.outer(error / safe / -np.log(safe), [1, -1]))
        of_ends = np.abs(steps[["lower", "upper"]].to_numpy() - safe[:, None] ** powers).max(axis=1) * is_inside
        errors += zip(np.abs(steps[entry["estimate"]] - exact), of_ends, strict=True)
    return Comparison(len(errors), *np.max(errors, axis=0).tolist(), metrics["rounds"])


def summary(runs: Sequence[Comparison]) -> list[object]:
    """The cells of one line of the benchmark's table."""
    estimates, intervals = np.array([(run.estimate_error, run.interval_error) for run in runs]).T
    rounds = [run.rounds for run in runs]
    return [
        *(len(runs), sum(run.points for run in runs)),
        *(f"{np.median(own):.4f}; {own.max():.4f}" for own in (estimates, intervals)),
        f"{min(rounds)} to {max(rounds)}",
    ]
