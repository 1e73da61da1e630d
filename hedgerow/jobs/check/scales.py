"""Find one quantity in two units: between two sites, from their counts in the fixed cells, or within one site."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hedgerow.data.cells import MOST_CODES, spell
from hedgerow.data.notices import names_an_amount
from hedgerow.jobs.check.missing_codes import is_vital
from hedgerow.jobs.check.subject import CheckedColumn
from hedgerow.jobs.check.tallies import CELL_STARTS
from hedgerow.storage.records import AnyArray, Floats

CELL_WIDTHS = np.append(np.diff(CELL_STARTS), 0)
# Pounds, inches, feet, weeks, kilopascals, months, hours, minutes, days, powers of ten, and laboratory units.
_FACTORS = np.array(
    [2.205, 2.54, 3.281, 30.48, 39.37, 7, 7.5, 12, 24, 60, 365, 10, 100, 1e3, 1e6, 17.1, 18, 38.67, 88.4]
)
_AMOUNT_FACTORS = np.array([12, 52.18, 100, 1e3, 1e6])  # by the month or week, in cents, in thousands or millions
_FACTORS_TO_MOLES = np.array([1.611, 2.431, 2.801, 4.008, 6.006])  # of haemoglobin, magnesium, urea and calcium
_QUARTILES = (0.25, 0.5, 0.75)
_APART = 0.95  # the share of pairs, one value from here and one from elsewhere, that must be ordered alike
_PARTLY_APART = 0.85
_LEAST_FACTOR = 1.5  # just under that of haemoglobin in g/dL and in mmol/L
# Skewed values in weeks and in days overlap, but their medians differ by more than this. Sites seldom do by nature,
# and hardly ever by the factors that make it a fault: one for follow-up times, and one for other measurements.
_WIDE_FACTOR, _FACTOR_OF_TIMES, _FACTOR_IF_OVERLAPPING = 4, 5, 8.5
# A unit leaves the share of events as it is. A site that joined late, or whose patients die sooner, has odds of an
# event that differ about as much as its times do: by this power of their factor or more,
# or by all of it if it is like that of months.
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
_LEAST_OF_A_SCALE, _LEAST_SHARE_OF_A_SCALE = 5, 0.02  # distinct values in each of two clusters, and a share of all
_LEAST_TO_BE_PLAIN = 40  # fewer values fall into two clusters by chance
# How far apart two clusters lie, in standard deviations of their logarithms. Halving one normal bell gives 2.7.
_CLUSTERS_APART, _PLAINLY_APART = 3.5, 6


class Scales(NamedTuple):
    """Two clusters among one site's values.

    Attributes
    ----------
    cut, low, high
        A value between the clusters, and their medians.
    plain
        Whether they look like one quantity in two units, whatever the other sites hold.
    converts
        Whether a usual factor between units takes one to the other, and few values lie between them.
    """

    cut: float
    low: float
    high: float
    plain: bool
    converts: bool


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
    """The counts by cell without those of 0, which is 0 in any unit, and of which many columns are full."""
    return np.where(CELL_STARTS == 0, 0, counts)


def quantiles(counts: Floats, shares: Sequence[float]) -> Floats:
    """The quantiles of values that are spread evenly within their cells."""
    below = np.cumsum(counts)
    wanted = np.array(shares) * below[-1]
    cells = np.searchsorted(below, wanted)
    within = 1 - (below[cells] - wanted) / counts[cells]
    return np.asarray(CELL_STARTS[cells] + within * CELL_WIDTHS[cells])


def share_above(own: AnyArray, rest: AnyArray) -> float:
    """The Mann-Whitney statistic of two histograms."""
    return float(own @ (np.cumsum(rest) - rest / 2) / (own.sum() * rest.sum()))


def lie_apart(column: CheckedColumn, own: Floats, rest: Floats) -> bool:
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


def like_another_unit(column: CheckedColumn, values: Floats, own: Floats, other: Floats, event_ratio: float) -> bool:
    """Whether a site's `values`, counted in `own`, have the shape of the `other` ones at a usual factor from them.

    Of a follow-up time, `event_ratio` says how many times higher or lower the odds of an event are at the site.
    """
    low, high = sorted((quantiles(own, _QUARTILES), quantiles(other, _QUARTILES)), key=lambda each: each[1])
    if min(low[0], high[0]) <= 0 or column.is_count:
        return False
    factor = high[1] / low[1]
    if column.is_time:  # rounding to whole months or years changes both the shape and the factor
        by_nature = event_ratio >= (factor**_SHOWN_BY_EVENTS if factor < _FACTOR_BEYOND_NATURE else factor)
        return bool(factor >= _FACTOR_OF_TIMES and not by_nature)
    above = share_above(own, other)
    apart = max(above, 1 - above)
    if len(np.unique(values[~np.isnan(values)])) <= MOST_CODES:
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
    elif names_an_amount(column.name):
        converted = _AMOUNT_FACTORS * low[1]
    elif column.has_limit and apart >= _APART:  # each substance has its own factor between mass and moles
        return bool(factor >= _LEAST_FACTOR)
    elif is_vital(column.name) and not _is_weight(column.name):
        converted = np.append(_in_other_units(low[1]), _FACTORS_TO_MOLES * low[1])
    else:
        converted = _in_other_units(low[1])
    allowed = (_CLOSE if may_be_children else _CELL_ERROR) + chance * spreads.mean()
    return bool(np.abs(np.log(converted / high[1])).min() <= allowed)


def best_cut(values: Floats, counts: AnyArray) -> int:
    """How many of these increasing values are in the lower of two clusters, by the method of Otsu (1979)."""
    scaled = np.log(values) if values[0] > 0 else values
    scaled = (scaled - scaled[0]) / (np.ptp(scaled) or 1)
    below = np.cumsum(counts)[:-1].astype(np.float64)
    moment = np.cumsum(counts * (scaled - np.average(scaled, weights=counts)))[:-1]
    return 1 + int(np.argmax(moment**2 / (below * (counts.sum() - below))))


def two_scales(values: Floats) -> Scales | None:
    """Find two clusters of positive values with a valley between them, if there are such."""
    values = values[np.isfinite(values) & (values != 0)]
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= MOST_CODES or distinct[0] < 0:
        return None
    cut = best_cut(distinct, counts)
    sides = values[values < distinct[cut]], values[values >= distinct[cut]]
    sizes = np.array([len(side) for side in sides])
    if min(cut, len(distinct) - cut) < _LEAST_OF_A_SCALE or sizes.min() < _LEAST_SHARE_OF_A_SCALE * len(values):
        return None
    low, high = (float(np.median(side)) for side in sides)
    spreads = np.array([np.log(side).std() for side in sides])
    are_alike = 0 < spreads.max() <= min(2.5 * spreads.min(), 1.5)
    if high < _LEAST_FACTOR * low or not are_alike:
        return None
    apart = np.log(high / low) / np.sqrt(np.mean(spreads**2))
    allowed = 0.03 + min(3 * np.sqrt(np.sum(spreads**2 / sizes)), 0.25)  # rounding, and three standard errors
    has_usual_factor = np.abs(np.log(_in_other_units(low) / high)).min() < allowed
    if apart < (_CLUSTERS_APART if has_usual_factor else _PLAINLY_APART):
        return None
    in_middle_third = np.count_nonzero(np.abs(np.log(values / np.sqrt(low * high))) < np.log(high / low) / 6)
    converts = has_usual_factor and 6 * in_middle_third < sizes.min() and spreads.max() <= 2 * spreads.min()
    plain = converts and apart >= _PLAINLY_APART and len(values) >= _LEAST_TO_BE_PLAIN
    return Scales(float(np.sqrt(distinct[cut - 1] * distinct[cut])), low, high, bool(plain), bool(converts))


def _in_other_units(value: float) -> Floats:
    """A value under each usual change to a smaller unit. The last, from Celsius to Fahrenheit, is no factor."""
    return np.append(_FACTORS * value, 1.8 * value + 32)


def _is_weight(name: str) -> bool:
    return _WEIGHT.search(name) is not None


def _least_apart(column: CheckedColumn) -> float:
    """A limit in the wrong unit chooses the wrong rows, and weights in pounds overlap with those in kilograms."""
    return _PARTLY_APART if column.has_limit or _is_weight(column.name) else _APART
