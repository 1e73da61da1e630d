"""Simulated studies with a known truth, in which joining can or cannot help."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from hedgerow.storage.records import Floats

LogOdds = Callable[[Floats, int, Floats], Floats]  # from a site's rows, its place and the study's random slopes


@dataclass(frozen=True)
class Study:
    """Sites of these sizes, with standard normal columns. With `marked`, the first column gives the site away."""

    sizes: tuple[int, ...]
    columns: int
    log_odds: LogOdds
    marked: bool = False

    def draw(self, seed: int, rows: int | None = None) -> dict[str, pd.DataFrame]:
        """The sites' tables or, with `rows`, that many fresh rows from each. Their `y` is 0 or 1."""
        slopes = np.random.default_rng(seed).normal(size=(len(self.sizes), self.columns))
        slopes /= np.linalg.norm(slopes, axis=1, keepdims=True)
        generator, frames = np.random.default_rng([seed, 1, rows or 0]), {}
        for place, size in enumerate(self.sizes):
            numbers = generator.normal(size=(rows or size, self.columns)).round(3)
            events = generator.random(len(numbers)) < expit(self.log_odds(numbers, place, slopes))
            numbers[:, 0] += 6 * place * self.marked
            frames[f"site-{place:02}"] = pd.DataFrame(numbers).add_prefix("x").assign(y=events.astype(int))
        return frames


def _constant(*log_odds: float) -> LogOdds:
    return lambda numbers, place, _: np.full(len(numbers), log_odds[place % len(log_odds)])


def _apart(numbers: Floats, place: int, _: Floats) -> Floats:
    return np.asarray(numbers[:, 2 * place] + numbers[:, 2 * place + 1])


def _bent(numbers: Floats, place: int, _: Floats) -> Floats:
    return np.asarray(2.5 * numbers[:, 0] * numbers[:, 1] * (place == 0))


def shared_slopes(strength: float) -> LogOdds:
    return lambda numbers, _, slopes: strength * numbers @ slopes[0]


FUTILE = {
    "Labels are noise": Study((200,) * 5, 10, _constant(-1)),
    "Labels are noise at tiny sites": Study((15,) * 12, 4, _constant(-1)),
    "Only the site matters": Study((60, 120), 5, _constant(-1.1, -4.1), marked=True),
    "Each site has its own columns that matter": Study((200,) * 3, 6, _apart),
    "Two sites with opposite slopes": Study(
        (300, 100), 6, lambda numbers, place, slopes: (1.5 - 3 * place) * numbers @ slopes[0]
    ),
    "An interaction at one site, noise at the other": Study((400, 60), 4, _bent),
}
USEFUL = Study((200,) * 5, 30, shared_slopes(2.2))
ALIKE = Study((200,) * 5, 8, shared_slopes(1.2))
