"""A score with its sampling error, from the delete-a-block jackknife.

Rows are dealt into BLOCKS blocks, whole groups at a time. With t the score and t_b the score
without block b, the variance is (B - 1) / B * sum((t_b - t)^2) over the B blocks that hold rows.
Two scores of the same rows share their blocks, so their difference is paired for free.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from hedgerow.storage.records import Floats, Integers

BLOCKS = 20
UPPER_TAIL = 0.975
NORMAL_QUANTILE = float(ndtri(UPPER_TAIL))

FEWEST_UNITS = 5  # fewer cannot give a sign test a p-value near 0.05
WIDEST_LOG_MARGIN = 100.0  # an interval of a loss that is wider says nothing, and its upper end could overflow

Interval = tuple[float, float]
Json = dict[str, Any]
Scored = dict[str, tuple[float, Interval | None]]


@dataclass(frozen=True)
class Estimate:
    """One score, with what the jackknife knows of its error.

    Attributes
    ----------
    value
        The score, or NaN where the rows cannot define it.
    shifts
        How the value moves when each block is left out.
    blocks
        How many blocks hold rows.
    units
        The independent observations behind it: rows, groups, or the events of a ranking score.
    unseen_variance
        Variance that the shifts cannot show.
    """

    value: float
    shifts: Floats
    blocks: int
    units: float
    unseen_variance: float = 0.0

    @property
    def variance(self) -> float:
        """The sampling variance of the value."""
        spread = float(self.shifts @ self.shifts) * (1 - 1 / max(self.blocks, 1))
        return spread + self.unseen_variance

    @property
    def freedom(self) -> float:
        """Degrees of freedom. Eight events support no more than seven, however many blocks."""
        return min(self.blocks, self.units) - 1

    @property
    def testable(self) -> bool:
        """Whether it has a value, and enough observations for an interval."""
        return math.isfinite(self.value) and self.freedom >= 1

    @property
    def margin(self) -> float:
        """Half the width of the symmetric 95% interval."""
        return float(stdtrit(self.freedom, UPPER_TAIL)) * math.sqrt(self.variance)

    def __sub__(self, other: "Estimate") -> "Estimate":
        unseen = self.unseen_variance + other.unseen_variance
        return Estimate(self.value - other.value, self.shifts - other.shifts, self.blocks, self.units, unseen)

    def p_value(self, null: float = 0.0) -> float:
        """The two-sided p-value against this null value, from Student's t."""
        if not self.testable or self.value == null:
            return 1.0
        if self.variance == 0:  # every unit points the same way: the sign test
            return min(1.0, math.pow(0.5, self.units - 1))
        return 2 * float(stdtr(self.freedom, -abs(self.value - null) / math.sqrt(self.variance)))


def leave_out(by_block: Integers | Floats) -> Floats:
    """The total over blocks, followed by the total without each block in turn."""
    total = by_block.sum(axis=0, keepdims=True, dtype=np.float64)
    return np.concatenate([total, total - by_block])


def divide(above: Floats | Integers, below: Floats | Integers) -> Floats:
    """Divides, and gives NaN where there is nothing to divide by."""
    return np.asarray(above / np.where(below > 0, below, np.nan))


def macro_average(left_out: Floats, blocks: int, units: float) -> Estimate:
    """The mean over the classes (columns) on which a score is defined; rows as in `leave_out`."""
    defined = left_out[:, np.isfinite(left_out[0])]
    if not defined.size:
        return Estimate(math.nan, np.zeros(BLOCKS), blocks, units)
    # A class that lies within one block leaves the mean with it, so the spread between classes stands in for its own.
    means = divide(np.nansum(defined, axis=1), np.isfinite(defined).sum(axis=1))
    return Estimate(float(means[0]), np.nan_to_num(means[1:] - means[0]), blocks, units)


def ratio(above: Floats | Integers, below: Integers, group_size: float) -> Estimate:
    """A mean per row, from its sums and row counts by block."""
    left_out = divide(leave_out(above), leave_out(below))[:, None]
    return macro_average(left_out, int(np.count_nonzero(below)), int(below.sum()) / group_size)


def symmetric_interval(estimate: Estimate) -> Interval | None:
    """The 95% interval that reaches equally far to either side, if the estimate has one."""
    if not estimate.testable:
        return None
    return estimate.value - estimate.margin, estimate.value + estimate.margin


def loss_interval(estimate: Estimate) -> Interval | None:
    """The 95% interval of a mean loss. That is positive and skewed, so it is symmetric on the log scale."""
    if not estimate.testable or estimate.value <= 0 or estimate.margin > WIDEST_LOG_MARGIN * estimate.value:
        return None
    factor = math.exp(estimate.margin / estimate.value)
    return estimate.value / factor, estimate.value * factor


def wilson(share: float, trials: float) -> Interval:
    """Wilson's score interval: the shares that a z-test on `trials` trials would not reject."""
    pull = NORMAL_QUANTILE**2 / trials
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + side * half) / (1 + pull) for side in (-1, 1))
    return min(max(low, 0.0), share), max(min(high, 1.0), share)


def share_interval(estimate: Estimate) -> Interval | None:
    """Wilson's interval on the number of trials that would give the jackknife's margin.

    A perfect score has no spread to measure, so it gets the interval of its independent units.
    """
    if not estimate.testable:
        return None
    spread = estimate.value * (1 - estimate.value)
    if spread < 1e-12 or estimate.variance < 1e-24:
        return wilson(estimate.value, estimate.units)
    return wilson(estimate.value, spread * (NORMAL_QUANTILE / estimate.margin) ** 2)


def count_interval(estimate: Estimate, group_size: float) -> Interval | None:
    """The 95% interval of a plain share of rows. Independent rows need no jackknife."""
    if group_size == 1 and estimate.units > 0:
        return wilson(estimate.value, estimate.units)
    return share_interval(estimate)


def mean_interval(shares: Sequence[tuple[float, Interval | None]]) -> Interval | None:
    """For the mean of separate shares: their distances to each end of their intervals add in squares.

    Unlike the jackknife, this stays wide when a rare class happens to be all right or all wrong.
    """
    if not shares:
        return None
    values = np.array([value for value, _ in shares])
    ends = np.array([interval or (0.0, 1.0) for _, interval in shares])
    below, above = np.linalg.norm(ends - values[:, None], axis=0) / len(values)
    return max(float(values.mean() - below), 0.0), min(float(values.mean() + above), 1.0)


def plain(value: float) -> float | None:
    """Makes a number fit for JSON, which has no NaN. Ten decimals hide the rounding that the order of a sum leaves."""
    return round(float(value), 10) if math.isfinite(value) else None


def plain_interval(interval: Interval | None) -> list[float | None] | None:
    """Makes an interval fit for JSON."""
    return None if interval is None else [plain(end) for end in interval]


def with_intervals(scored: Scored) -> Json:
    """Gives each score by its name, and all their intervals under `intervals`."""
    intervals = {name: plain_interval(interval) for name, (_, interval) in scored.items()}
    return {**{name: plain(value) for name, (value, _) in scored.items()}, "intervals": intervals}


def describe_difference(difference: Estimate) -> Json:
    """Gives a paired difference's value, with its interval and p-value if it rests on enough units."""
    tested = difference.testable and difference.units >= FEWEST_UNITS
    return {
        "value": plain(difference.value),
        "interval": plain_interval(symmetric_interval(difference)) if tested and difference.variance > 1e-24 else None,
        "p_value": plain(difference.p_value()) if tested else None,
    }
