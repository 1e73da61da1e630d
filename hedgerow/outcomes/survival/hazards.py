"""Proportional hazards that are constant within each interval of the grid, which models that predict are fitted under.

Given the baseline hazards, a row's event is a Poisson count whose mean is its cumulative hazard. So this is a guard of
the Poisson family, whose level is a hazard for each interval. Estimates use the exact likelihood in `cox.py` instead.

A label starts with the row's position on the grid, in intervals, and whether an event ended it.
"""

from dataclasses import replace
from typing import Self

import numpy as np

from hedgerow.numerics.newton import Loss
from hedgerow.outcomes.families import Family, Poisson
from hedgerow.outcomes.guards import LARGEST_LOG_RATIO, SMALLEST, GuardedFamily, relative_rates
from hedgerow.storage.records import AnyArray, Floats, record

MOST_EXPECTED = 2.0  # events of one row. Few rows outlive a greater cumulative hazard.
PRIOR_EVENTS = 0.1  # added to each interval, at the last fit's hazard, so that no hazard is zero


@record(stored="Hazards")
class Hazards(GuardedFamily):
    """Cox's model on a grid. A row's hazard in each interval is that of `hazards`, times `exp(score)`."""

    hazards: Floats

    @property
    def family(self) -> Family:
        return Poisson()

    @property
    def title(self) -> str:
        return "proportional hazards regression"

    @property
    def rates(self) -> int:
        return len(self.hazards)

    def loss(self, scores: Floats, labels: AnyArray) -> Loss:
        expected = relative_rates(scores) * (exposures(labels, len(self.hazards)) @ self.hazards)
        return self.family.loss(self.family.link(np.maximum(expected, SMALLEST)), labels[:, 1])

    def limits(self, gradient: float, curvature: float) -> tuple[float, float]:
        limit = min(1 + 2 * curvature, MOST_EXPECTED)
        return limit, limit

    def rate_terms(self, scores: Floats, labels: AnyArray) -> Floats:
        intervals = np.arange(len(self.hazards))[:, None]
        observed = (labels[:, 0].astype(np.int64) == intervals) * labels[:, 1]
        expected = relative_rates(scores) * (exposures(labels, len(self.hazards)) * self.hazards).T
        return np.stack([observed, np.minimum(expected, 1)])

    def with_rates(self, factors: Floats) -> Self:
        return replace(self, hazards=self.hazards * factors)

    def tally(self, scores: Floats, labels: AnyArray) -> Floats:
        """The events in each interval, each candidate's risk-weighted exposure in each, and its events' scores."""
        scores = scores.reshape(len(scores), len(labels))
        events = np.tile(events_by_interval(labels, len(self.hazards)), (len(scores), 1))
        exposed = relative_rates(scores) @ exposures(labels, len(self.hazards))
        return np.column_stack([events, exposed, scores.clip(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO) @ labels[:, 1]])

    def fitted(self, total: Floats) -> Self:
        """Breslow's estimate, from one row of a `tally`, drawn a little towards the last."""
        events, exposed = np.split(total[:-1], 2)
        level = (events.sum() + 0.5) / (exposed @ self.hazards + 0.5)
        return replace(self, hazards=(events + PRIOR_EVENTS) / (exposed + PRIOR_EVENTS / (level * self.hazards)))

    def expected(self, scores: Floats) -> Floats:
        return np.outer(relative_rates(scores), self.hazards)


def exposures(labels: Floats, intervals: int) -> Floats:
    """The share of each interval that each row was followed through, as (rows, intervals)."""
    return np.asarray((labels[:, :1] - np.arange(intervals)).clip(0, 1))


def events_by_interval(labels: Floats, intervals: int) -> Floats:
    """How many events happened in each interval."""
    return np.bincount(labels[:, 0].astype(np.int64), labels[:, 1], intervals).astype(np.float64)
