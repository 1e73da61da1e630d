"""A score with its two errors, that of sampling the rows and that of the noise on its total, and its 95% interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from hedgerow.storage.records import AnyArray, Floats, Integers

UPPER_TAIL = 0.975
NORMAL_QUANTILE = float(ndtri(UPPER_TAIL))

FEWEST_UNITS = 5  # fewer cannot give a sign test a p-value near 0.05
WIDEST_LOG_MARGIN = 3.0  # of a loss, so that a mean which noise has taken near 0 gets no absurd upper end

Interval = tuple[float, float]
Json = dict[str, Any]
Scored = dict[str, tuple[float, Interval | None]]


@dataclass(frozen=True)
class Estimate:
    """One score, with what is known of its error.

    Attributes
    ----------
    value
        The score, or NaN where the rows cannot define it.
    variance
        Its variance from sampling the rows.
    units
        The independent observations behind it: rows, groups, or the events of a ranking score.
    noise
        The standard deviation of the noise in it.
    furthest
        How far from 0 it can lie.
    clipped
        About how much further from 0 it would lie, if no row had been drawn in.
    """

    value: float
    variance: float
    units: float
    noise: float = 0.0
    furthest: float = math.inf
    clipped: float = 0.0

    @classmethod
    def of_mean(cls, values: Floats, groups: AnyArray | None = None) -> "Estimate":
        """Estimate the mean of some values at hand. The rows of a group count as one observation.

        >>> Estimate.of_mean(np.array([1.0, 2.0, 6.0]))
        Estimate(value=3.0, variance=2.333..., units=3, noise=0.0, furthest=inf, clipped=0.0)
        """
        if not len(values):
            return cls(math.nan, 0.0, 0)
        mean = float(values.mean())
        places = np.arange(len(values)) if groups is None else np.unique(groups, return_inverse=True)[1]
        errors = np.bincount(places, values - mean) / len(values)
        return cls(mean, float(errors @ errors) * len(errors) / max(len(errors) - 1, 1), len(errors))

    @property
    def testable(self) -> bool:
        """Whether it has a value, and enough observations for an interval."""
        return math.isfinite(self.value) and self.units >= 2

    @property
    def sampling_margin(self) -> float:
        """Half the width of the symmetric 95% interval, were there no noise."""
        return float(stdtrit(self.units - 1, UPPER_TAIL)) * math.sqrt(self.variance)

    def times(self, factor: float) -> "Estimate":
        """Give the estimate of a multiple of this score."""
        noise, furthest = self.noise * abs(factor), self.furthest * abs(factor) if factor else math.inf
        return Estimate(
            self.value * factor, self.variance * factor**2, self.units, noise, furthest, self.clipped * abs(factor)
        )

    def p_value(self) -> float:
        """Give the two-sided p-value against 0, from Student's t."""
        if not self.testable or self.value == 0:
            return 1.0
        error = math.sqrt(self.variance + self.noise**2)
        if error == 0:  # every unit points the same way: the sign test
            return min(1.0, math.pow(0.5, self.units - 1))
        return 2 * float(stdtr(self.units - 1, -abs(self.value) / error))


def divide(above: Floats | Integers, below: Floats | Integers) -> Floats:
    """Divide, and give NaN where there is nothing to divide by."""
    return np.asarray(above / np.where(below > 0, below, np.nan))


def with_noise(value: float, interval: Interval, noise: float, limits: Interval = (-math.inf, math.inf)) -> Interval:
    """Widen an interval for noise of this standard deviation, within the values that the score can take."""
    below, above = (math.hypot(end - value, NORMAL_QUANTILE * noise) for end in interval)
    return max(value - below, limits[0]), min(value + above, limits[1])


def symmetric_interval(estimate: Estimate) -> Interval | None:
    """Give the 95% interval, if there is one. It reaches equally far to either side, but for what was clipped."""
    if not estimate.testable:
        return None
    value, margin = estimate.value, estimate.sampling_margin
    ends = np.array(with_noise(value, (value - margin, value + margin), estimate.noise))
    ends[int(value > 0)] += math.copysign(estimate.clipped, value or -1)
    low, high = np.clip(ends, -estimate.furthest, estimate.furthest).tolist()
    return low, high


def loss_interval(estimate: Estimate) -> Interval | None:
    """Give the 95% interval of a mean loss. That is positive and skewed, so it is symmetric on the log scale."""
    if not estimate.testable:
        return None
    value, margin = max(estimate.value, 0.0), estimate.sampling_margin
    is_narrow = margin < WIDEST_LOG_MARGIN * value
    ends = (value * math.exp(-margin / value), value * math.exp(margin / value)) if is_narrow else (0.0, value + margin)
    low, high = with_noise(value, ends, estimate.noise, (0, math.inf))
    return low, high + estimate.clipped


def wilson(share: float, trials: float) -> Interval:
    """Give Wilson's score interval: the shares that a z-test on `trials` trials would not reject."""
    pull = NORMAL_QUANTILE**2 / trials
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + side * half) / (1 + pull) for side in (-1, 1))
    return min(max(low, 0.0), share), max(min(high, 1.0), share)


def share_of(estimate: Estimate, trials: float | None = None) -> tuple[float, Interval | None]:
    """Give a score that lies between 0 and 1, with Wilson's interval widened for the noise.

    Unless the `trials` are given, they are as many as would give the estimate's own margin. A perfect score has no
    spread to measure, so it gets the interval of its independent units.
    """
    value = float(np.clip(estimate.value, 0, 1))
    if not estimate.testable:
        return value, None
    if trials is None:
        spread = value * (1 - value)
        has_spread = spread > 1e-12 and estimate.variance > 1e-18
        trials = spread * (NORMAL_QUANTILE / estimate.sampling_margin) ** 2 if has_spread else estimate.units
    return value, with_noise(value, wilson(value, max(trials, 1)), estimate.noise, (0, 1))


def mean_interval(shares: Sequence[tuple[float, Interval | None]]) -> Interval | None:
    """Give the interval of the mean of separate shares. Their distances to each end of their own add in squares."""
    if not shares:
        return None
    values = np.array([value for value, _ in shares])
    ends = np.array([interval or (0.0, 1.0) for _, interval in shares])
    below, above = np.linalg.norm(ends - values[:, None], axis=0) / len(values)
    return max(float(values.mean() - below), 0.0), min(float(values.mean() + above), 1.0)


def plain(value: float) -> float | None:
    """Make a number fit for JSON, which has no NaN. Ten decimals hide the rounding that the order of a sum leaves."""
    return round(float(value), 10) if math.isfinite(value) else None


def plain_interval(interval: Interval | None) -> list[float | None] | None:
    """Make an interval fit for JSON."""
    return None if interval is None else [plain(end) for end in interval]


def with_intervals(scored: Scored) -> Json:
    """Give each score by its name, and all their intervals under `intervals`."""
    intervals = {name: plain_interval(interval) for name, (_, interval) in scored.items()}
    return {**{name: plain(value) for name, (value, _) in scored.items()}, "intervals": intervals}


def describe_difference(difference: Estimate, likeliest: float | None = None) -> Json:
    """Give a paired difference's value, with its interval and p-value if it rests on enough units.

    A `likeliest` value, which draws on other totals too, is shown as far as the interval allows. It moves no test.
    """
    tested = difference.testable and difference.units >= FEWEST_UNITS
    has_width = difference.variance + difference.noise**2 > 1e-24
    interval = symmetric_interval(difference) if tested and has_width else None
    value = difference.value if likeliest is None else float(np.clip(likeliest, *(interval or (-np.inf, np.inf))))
    return {
        "value": plain(value),
        "interval": plain_interval(interval),
        "p_value": plain(difference.p_value()) if tested else None,
    }
