"""Whether two sets of measurements are one quantity in two units. Each is given by its counts in the fixed cells."""

import re
from collections.abc import Sequence

import numpy as np

from hedgerow.data.cells import spell
from hedgerow.jobs.check.odd_values import FACTORS, FEW_CODES, in_fahrenheit
from hedgerow.jobs.check.subject import Column
from hedgerow.jobs.check.tallies import CELL_STARTS
from hedgerow.storage.records import AnyArray, Floats

_CELL_ENDS = np.append(CELL_STARTS[1:], CELL_STARTS[-1])
_QUARTILES = (0.25, 0.5, 0.75)
_APART = 0.95  # the share of pairs, one value from here and one from elsewhere, that must be ordered alike
# Skewed values in weeks and in days overlap, but their medians differ by more than this. Sites seldom do by nature,
# and hardly ever by the factors that make it a fault: one for follow-up times, and one for other measurements.
_WIDE_FACTOR, _FACTOR_OF_TIMES, _FACTOR_IF_OVERLAPPING = 4, 5, 8.5
_BEYOND_CHANCE = 4.5  # standard errors of the Mann-Whitney statistic
_CELL_ERROR = 0.12  # how far a quantile that is read from the cells may be out, as a logarithm
_LIKE_SPREADS = 1.6  # a change of unit leaves the spread of the logarithms as it is
# An age is in years, months, weeks or days. Sites whose patients are twice as old as the others' are common.
_AGE, _AGE_FACTORS = re.compile(r"(?<![A-Za-z])(?i:age)(?![a-z])|[a-z]Age"), np.array([12, 52.18, 365.25])


def is_age(name: str) -> bool:
    """Whether a column's name says that it holds ages.

    >>> [is_age(name) for name in ("Age", "age_years", "motherAge", "dosage", "agent")]
    [True, True, True, False, False]
    """
    return _AGE.search(name) is not None


def rough(value: float) -> str:
    """A value to two digits."""
    return spell(float(f"{value:.2g}"))


def without_zero(counts: Floats) -> Floats:
    """Zero is zero in any unit, and many columns hold little else."""
    return np.where(CELL_STARTS == 0, 0, counts)


def quantiles(counts: Floats, shares: Sequence[float]) -> Floats:
    """The quantiles of values that are spread evenly within their cells."""
    below = np.cumsum(counts)
    wanted = np.array(shares) * below[-1]
    cells = np.searchsorted(below, wanted)
    within = 1 - (below[cells] - wanted) / counts[cells]
    return np.asarray(CELL_STARTS[cells] + within * (_CELL_ENDS - CELL_STARTS)[cells])


def share_above(own: AnyArray, rest: AnyArray) -> float:
    """The Mann-Whitney statistic of two histograms."""
    return float(own @ (np.cumsum(rest) - rest / 2) / (own.sum() * rest.sum()))


def lie_apart(own: Floats, rest: Floats) -> bool:
    """Whether the two hardly overlap, or differ by a wide factor throughout. Neither may count any zero."""
    above = share_above(own, rest)
    if not 1 - _APART < above < _APART:
        return True
    here, elsewhere = quantiles(own, _QUARTILES), quantiles(rest, _QUARTILES)
    error = np.sqrt((own.sum() + rest.sum() + 1) / (12 * own.sum() * rest.sum()))
    if min(here[0], elsewhere[0]) <= 0 or abs(above - 0.5) < _BEYOND_CHANCE * error:
        return False
    factors = here / elsewhere if above > 0.5 else elsewhere / here
    return bool(factors[1] >= _WIDE_FACTOR and factors.min() >= _WIDE_FACTOR / 2)


def like_another_unit(column: Column, values: Floats, own: Floats, other: Floats) -> bool:
    """Whether a site's `values`, counted in `own`, have the shape of the `other` ones at a usual factor from them."""
    low, high = sorted((quantiles(own, _QUARTILES), quantiles(other, _QUARTILES)), key=lambda each: each[1])
    if min(low[0], high[0]) <= 0:
        return False
    factor = high[1] / low[1]
    if column.is_time:  # rounding to whole months or years changes both the shape and the factor
        return bool(factor >= _FACTOR_OF_TIMES)
    overlap = 1 - _APART < share_above(own, other) < _APART
    if len(np.unique(values[~np.isnan(values)])) <= FEW_CODES or (overlap and factor < _FACTOR_IF_OVERLAPPING):
        return False
    spreads = np.log([low[2] / low[0], high[2] / high[0]])
    chance = 2 * np.sqrt(1 / own.sum() + 1 / other.sum())  # about two standard errors, in spreads
    if spreads.max() + _CELL_ERROR > (_LIKE_SPREADS + chance) * (spreads.min() + _CELL_ERROR):
        return False
    converted = _AGE_FACTORS * low[1] if is_age(column.name) else np.append(FACTORS * low[1], in_fahrenheit(low[1]))
    return bool(np.abs(np.log(converted / high[1])).min() <= _CELL_ERROR + chance * spreads.mean())
