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
_PARTLY_APART = 0.85
_LEAST_FACTOR = 1.5  # just under that of haemoglobin in g/dL and in mmol/L
# Skewed values in weeks and in days overlap, but their medians differ by more than this. Sites seldom do by nature,
# and hardly ever by the factors that make it a fault: one for follow-up times, and one for other measurements.
_WIDE_FACTOR, _FACTOR_OF_TIMES, _FACTOR_IF_OVERLAPPING = 4, 5, 8.5
# A unit leaves the share of events as it is. A site that joined late, or whose patients die sooner, has odds of an
# event that differ about as much as its times do: by this power of their factor or more, if it is short of months.
_SHOWN_BY_EVENTS, _FACTOR_BEYOND_NATURE = 2 / 3, 20
_BEYOND_CHANCE = 4.5  # standard errors of the Mann-Whitney statistic
_CELL_ERROR = 0.12  # how far a quantile that is read from the cells may be out, as a logarithm
_LIKE_SPREADS = 1.6  # a change of unit leaves the spread of the logarithms as it is
# An age is in years, months, weeks or days. Sites whose patients are twice as old as the others' are common.
_AGE, _AGE_FACTORS = re.compile(r"(?<![A-Za-z])(?i:age)(?![a-z])|[a-z]Age"), np.array([12, 52.18, 365.25])
_WEIGHT = re.compile(r"(?i:weight)|(?<![A-Za-z])(?i:wt|wgt)(?![a-z])")
_WEIGHT_FACTORS = np.array([2.205, 6.35, 14, 16, 35.27, 1e3])  # between kilograms, pounds, stones, ounces and grams
# A median age or weight under this may be that of adults beside children, so a factor must then match closely.
_MOST_OF_ADULTS, _CLOSE = 100, 0.02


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


def lie_apart(column: Column, own: Floats, rest: Floats) -> bool:
    """Whether the two hardly overlap, or differ by a wide factor throughout. Neither may count any zero."""
    above = share_above(own, rest)
    if not 1 - _APART < above < _APART:
        return True
    here, elsewhere = quantiles(own, _QUARTILES), quantiles(rest, _QUARTILES)
    error = np.sqrt((own.sum() + rest.sum() + 1) / (12 * own.sum() * rest.sum()))
    if min(here[0], elsewhere[0]) <= 0 or abs(above - 0.5) < _BEYOND_CHANCE * error:
        return False
    factors = here / elsewhere if above > 0.5 else elsewhere / here
    if factors.max() > _WIDE_FACTOR * factors.min():  # the rest is a mixture of sites like this one and an odd one
        return False
    if max(above, 1 - above) >= _least_apart(column) and factors[1] >= _LEAST_FACTOR:
        return True
    return bool(factors[1] >= _WIDE_FACTOR and factors.min() >= _WIDE_FACTOR / 2)


def like_another_unit(column: Column, values: Floats, own: Floats, other: Floats, event_ratio: float) -> bool:
    """Whether a site's `values`, counted in `own`, have the shape of the `other` ones at a usual factor from them.

    Of a follow-up time, `event_ratio` says how many times higher or lower the odds of an event are at the site.
    """
    low, high = sorted((quantiles(own, _QUARTILES), quantiles(other, _QUARTILES)), key=lambda each: each[1])
    if min(low[0], high[0]) <= 0 or column.is_count:
        return False
    factor = high[1] / low[1]
    if column.is_time:  # rounding to whole months or years changes both the shape and the factor
        by_nature = factor < _FACTOR_BEYOND_NATURE and event_ratio >= factor**_SHOWN_BY_EVENTS
        return bool(factor >= _FACTOR_OF_TIMES and not by_nature)
    above = share_above(own, other)
    apart = max(above, 1 - above)
    if len(np.unique(values[~np.isnan(values)])) <= FEW_CODES:
        return False
    if apart < _least_apart(column) and factor < _FACTOR_IF_OVERLAPPING:
        return False
    spreads = np.log([low[2] / low[0], high[2] / high[0]])
    chance = 2 * np.sqrt(1 / own.sum() + 1 / other.sum())  # about two standard errors, in spreads
    if spreads.max() + _CELL_ERROR > (_LIKE_SPREADS + chance) * (spreads.min() + _CELL_ERROR):
        return False
    may_be_children = high[1] < _MOST_OF_ADULTS and (is_age(column.name) or _is_weight(column.name))
    if is_age(column.name):
        converted = _AGE_FACTORS * low[1]
    elif may_be_children:
        converted = _WEIGHT_FACTORS * low[1]
    elif column.has_limit and apart >= _APART:  # each substance has its own factor between mass and moles
        return bool(factor >= _LEAST_FACTOR)
    else:
        converted = np.append(FACTORS * low[1], in_fahrenheit(low[1]))
    allowed = (_CLOSE if may_be_children else _CELL_ERROR) + chance * spreads.mean()
    return bool(np.abs(np.log(converted / high[1])).min() <= allowed)


def _is_weight(name: str) -> bool:
    return _WEIGHT.search(name) is not None


def _least_apart(column: Column) -> float:
    """A limit in the wrong unit chooses the wrong rows, and weights in pounds overlap with those in kilograms."""
    return _PARTLY_APART if column.has_limit or _is_weight(column.name) else _APART
