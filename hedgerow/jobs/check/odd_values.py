"""What one site's own values of a numeric column show: codes for "not measured", and two units side by side."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from hedgerow.data.cells import spell
from hedgerow.storage.records import AnyArray, Floats

FEW_CODES = 12
LARGE_CODE = 99  # smaller ones, such as 8 and 9, are as often the last point of a scale
LEAST_OF_A_CODE = 3  # rows, unless the code is wild
_LAST_DIGIT = 9
_WILD = 3  # times the range of the other values, beyond them
_GAP_UNDER_99 = 4  # percentages and ages come closer to it than this
_TOP_PERCENTAGES, _HIGH_PERCENTAGE = (95, 96, 97, 98, 99), 80
_LONG_TAIL = 10  # standard deviations from the mean to the greatest value
_LEAST_TO_JUDGE = 10  # other values, of which fewer may lie close together by chance
_USUAL_CODE = re.compile(r"-[1-9]|-?(?:9+|9+[5-8]|77|88|99+\.9+)|9\.99+|-1000+|8|-(\d)\1+|(\d)\2\2+")
# Pounds, inches, feet, weeks, kilopascals, months, hours, minutes, days, powers of ten, and laboratory units.
FACTORS = np.array(
    [2.205, 2.54, 3.281, 30.48, 39.37, 7, 7.5, 12, 24, 60, 365, 10, 100, 1e3, 1e6, 17.1, 18, 38.67, 88.4]
)
_LEAST_OF_A_SCALE = 5
_LEAST_TO_BE_PLAIN = 40  # fewer values fall into two clusters by chance


class Scales(NamedTuple):
    """Two clusters of values. `plain` says that they look like one quantity in two units, whatever other sites hold.

    `converts` says that a usual factor between units takes one to the other, and that few values lie between.
    """

    cut: float
    low: float
    high: float
    plain: bool
    converts: bool


def sentinels(values: Floats, least: int) -> list[float]:
    """The values, held by `least` rows or more, that look like codes for a missing measurement.

    >>> sentinels(np.r_[20:90, [999] * 5, [-9] * 5].astype(float), 3), sentinels(np.repeat([-1.0, 0, 1], 9), 3)
    ([-9.0, 999.0], [])
    """
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < 2:
        return []
    found = []
    for sign in (1, -1):  # the top end, and then the bottom end as the top of the mirrored values
        run = _codes_at_the_top(sign * distinct[::sign], counts[::sign], sign, max(least, 3))
        ends = np.arange(len(distinct))[::-sign][:run]
        found += distinct[ends[counts[ends] >= least]].tolist()
        distinct, counts = np.delete(distinct, ends), np.delete(counts, ends)
    if len(distinct) > FEW_CODES:  # a code within the range shows only as the one value that many rows share
        second, first = np.argsort(np.where(distinct == 0, 0, counts))[-2:]
        lone = counts[first] >= max(least, 10, 4 * counts[second], 0.03 * counts.sum())
        telling = abs(distinct[first]) >= 9 or distinct[0] < distinct[first] < 0  # a scale may end at -1
        found += [float(distinct[first])] * bool(lone and telling and is_usual_code(distinct[first]))
    return sorted(found)


def codes_at_the_ends(values: Floats) -> list[tuple[int, float]]:
    """The least and the greatest value, each with -1 or 1 for its end, if it may be a code although it is not apart."""
    distinct = np.unique(values[np.isfinite(values)])
    ends = [(-1, distinct[0]), (1, distinct[-1])] if len(distinct) > 2 else []
    return [(end, float(value)) for end, value in ends if (value == -1 or end * value >= 9) and is_usual_code(value)]


def is_surely_a_code(code: float, codes: Collection[float], values: Floats) -> bool:
    """Whether one of the `codes` that `sentinels` found among the `values` is beyond doubt.

    A small one may end a scale, 99 may be a percentage, and a large one may cap a long tail, as 99999 does incomes.

    >>> is_surely_a_code(-1, [-1], np.arange(-1.0, 90)), is_surely_a_code(-1, [-1], np.arange(-1.0, 6))
    (True, False)
    >>> is_surely_a_code(99, [99], np.array([92.0, 93, 95, 99, 99, 99])), is_surely_a_code(99, [99], np.r_[1.0:6, 99])
    (False, True)
    """
    others = values[np.isfinite(values) & ~np.isin(values, list(codes))]
    distinct, counts = np.unique(others, return_counts=True)
    # A few percentages, such as oxygen saturations, can leave any gap under 99 by chance.
    if code in _TOP_PERCENTAGES and len(others) < _LEAST_TO_BE_PLAIN and (others >= _HIGH_PERCENTAGE).all():
        return False
    if not len(distinct):
        return True
    if code < 0:
        is_apart = distinct[0] - code > 1 or len(distinct) > FEW_CODES
        is_far = distinct[0] - code > np.ptp(distinct) and code < -_LAST_DIGIT
        return bool(code <= -LARGE_CODE or is_far or (distinct[0] >= 0 and is_apart))
    gap, span = code - distinct[-1], np.ptp(distinct)
    if distinct[-1] > others.mean() + _LONG_TAIL * others.std() and 0 < gap < _WILD * span:
        return False
    is_heaped = code >= LARGE_CODE and gap > _GAP_UNDER_99 and np.sum(values == code) > 2 * counts[-3:].max()
    if _is_a_heap_of_nines(np.append(distinct, code), np.append(counts, np.sum(values == code))):
        return True
    return bool(code > 100 or gap > span or (is_heaped and 98 not in codes))


def wild_codes(values: Floats, elsewhere: Floats) -> list[float]:
    """The usual codes, such as 999 and -99, that lie so far out that even one row of them shows.

    A site with few values judges them beside those of the other sites, which `elsewhere` gives roughly.

    >>> wild_codes(np.r_[20:90, -999, 99].astype(float), np.zeros(0))
    [-999.0]
    """
    values = values[np.isfinite(values)]
    distinct = np.unique(values)
    ends = np.union1d(distinct[:3], distinct[-3:]).tolist()
    codes = [value for value in ends if not -_LAST_DIGIT < value < LARGE_CODE and is_usual_code(value)]
    others = values[~np.isin(values, codes)]
    if len(others) < _LEAST_TO_JUDGE:
        others = np.append(others, elsewhere) if len(elsewhere) else others[:0]
    if len(np.unique(others)) < 2:
        return []
    low, high = others.min(), others.max()
    reach = _WILD * (high - low)
    # Where no other value is negative, a code shows nearer by.
    least = max(-LARGE_CODE + 1, min(low - (high - low), 0)) if low >= 0 else low - reach
    return [code for code in codes if not least <= code <= high + reach]


def in_fahrenheit(celsius: float) -> float:
    """The one usual change of unit that is no factor."""
    return 1.8 * celsius + 32


def is_usual_code(value: float) -> bool:
    """Whether forms often use this number for "not measured"."""
    return _USUAL_CODE.fullmatch(spell(float(value))) is not None


def _is_a_heap_of_nines(distinct: Floats, counts: AnyArray) -> bool:
    """Whether whole numbers thin out well before a last value of 9, which many rows hold. No scale ends like that."""
    if distinct[-1] != _LAST_DIGIT or len(distinct) < 5 or (distinct % 1).any():
        return False
    just_under = counts[:-1][distinct[:-1] >= _LAST_DIGIT - 2].sum()
    return bool(counts[-1] >= max(2 * LEAST_OF_A_CODE + 4 * just_under, 2 * counts[-2]))


def _codes_at_the_top(distinct: Floats, counts: AnyArray, sign: int, least: int) -> int:
    """How many of the highest values stand apart as codes. Surveys use several, such as 97, 98 and 99."""
    if sign > 0 and _is_a_heap_of_nines(distinct, counts):
        return 1
    for run in range(min(4, len(distinct) - 1), 0, -1):
        codes, rest, rows = distinct[-run:], distinct[:-run], counts[-run:].max()
        gap, span = codes[0] - rest[-1], rest[-1] - rest[0]
        common = rows >= 0.02 * counts.sum()  # a few stray measurements are as likely to be -6 or 97 as anything else
        if (
            rows < least
            or codes[0] <= 0
            or not (common or gap > span or (run == 1 and rest[-1] <= 0 and codes[0] in (1, 9, 99)))
        ):
            continue
        if not all(is_usual_code(sign * code) for code in codes):
            # The end of a long tail is held by no more rows than the values before it.
            is_heaped = not (codes % 1).any() and counts[-run:].min() > 2 * np.median(counts[:-run][-5:])
            is_wild = gap > (_WILD if is_heaped else 20) * span and (run == 1 or is_heaped)
            if is_wild and len(rest) > FEW_CODES * (1 if is_heaped else 2) and rows < counts.sum() / 2:
                return run
        elif len(rest) == 1:
            if codes[0] >= 99:
                return run
        elif sign < 0 and rest[-1] <= 0:  # the only negative values
            spike = len(rest) > FEW_CODES and rows >= 10 + 3 * counts[-run - 3 : -run].max()
            fractional = len(rest) > FEW_CODES and (rest % 1).any()
            # Counts may have -1 next to their 0. Values that merely thin out would be rarer there, or go on to -2.
            under_counts = run == gap == codes[0] == 1 and span >= 3 and rows >= 10
            abrupt = 2 * rows >= counts[-2] or counts[-2] == counts.max()
            apart = gap >= (2 if rows >= 10 else 5) * np.median(np.diff(rest[-6:]))  # few rows skip a value by chance
            if apart or spike or fractional or (under_counts and abrupt):
                return run
        elif (gap > span and (codes[0] >= 77 or not (rest % 1).any())) or (
            gap >= 3 * np.diff(rest[-6:]).max() and rows >= 2 * least and codes[-1] >= 9
        ):
            return run
    return 0


def best_cut(values: Floats, counts: AnyArray) -> int:
    """How many of these increasing values are in the lower of two clusters, by the method of Otsu (1979)."""
    scaled = np.log(values) if values[0] > 0 else values
    scaled = (scaled - scaled[0]) / (np.ptp(scaled) or 1)
    below = np.cumsum(counts)[:-1].astype(np.float64)
    moment = np.cumsum(counts * (scaled - np.average(scaled, weights=counts)))[:-1]
    return 1 + int(np.argmax(moment**2 / (below * (counts.sum() - below))))


def two_scales(values: Floats) -> Scales | None:
    """Two clusters of positive values with a valley between them, if there are such."""
    values = values[np.isfinite(values) & (values != 0)]
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= FEW_CODES or distinct[0] < 0:
        return None
    cut = best_cut(distinct, counts)
    sides = values[values < distinct[cut]], values[values >= distinct[cut]]
    if min(cut, len(distinct) - cut) < _LEAST_OF_A_SCALE or min(map(len, sides)) < 0.02 * len(values):
        return None
    low, high = (float(np.median(side)) for side in sides)
    spreads = np.array([np.log(side).std() for side in sides])
    if high < 1.5 * low or not 0 < spreads.max() <= min(2.5 * spreads.min(), 1.5):
        return None
    apart = np.log(high / low) / np.sqrt(np.mean(spreads**2))
    if apart < 3.5:
        return None
    error = 0.03 + min(3 * np.sqrt(np.sum(spreads**2 / list(map(len, sides)))), 0.25)
    converts = np.abs(np.log(np.append(FACTORS * low, in_fahrenheit(low)) / high)).min() < error
    if not converts and apart < 6:
        return None
    between = np.count_nonzero(np.abs(np.log(values / np.sqrt(low * high))) < np.log(high / low) / 6)
    converts = converts and 6 * between < min(map(len, sides)) and spreads.max() <= 2 * spreads.min()
    plain = converts and apart >= 6 and len(values) >= _LEAST_TO_BE_PLAIN
    return Scales(float(np.sqrt(distinct[cut - 1] * distinct[cut])), low, high, bool(plain), bool(converts))
