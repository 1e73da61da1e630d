"""Find the codes for "not measured", such as 999 or -1, among one site's own values of a numeric column."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from hedgerow.data.cells import MOST_CODES, spell
from hedgerow.jobs.patients import letters
from hedgerow.storage.records import AnyArray, Floats

LARGE_CODE = 99  # smaller ones, such as 8 and 9, are as often the last point of a scale
LEAST_OF_A_CODE = 3  # rows, unless the code is wild
_LAST_DIGIT = 9
_WILD = 3  # times the range of the other values, beyond them
_GAP_UNDER_99 = 4  # percentages and ages come closer to it than this
_TOP_PERCENTAGES, _HIGH_PERCENTAGE = (95, 96, 97, 98, 99), 80
_LONG_TAIL = 10  # standard deviations from the mean to the greatest value
_LEAST_TO_JUDGE = 10  # other values, of which fewer may lie close together by chance
_USUAL_CODE = re.compile(
    r"""-[1-9] | 8                            # -1 to -9, and 8
    | -?(?: 9+ | 9+[5-8] | 77 | 88 )          # 9, 999, 97, 998, -99
    | -?99+\.9+ | 9\.99+                      # 99.9, 9.99
    | -1000+                                  # -1000
    | -(\d)\1+ | (\d)\2\2+                    # -66, 555""",
    re.VERBOSE,
)
_SMALL_SAMPLE = 40  # values, so few of which may leave a wide gap under their greatest by chance
_COMMON_SHARE = 0.02  # of the rows. A few stray measurements may be -6 or 97 like anything else.
_MANY_ROWS = 10  # of a code, which then needs less of a gap
_LEAST_TWO_DIGIT_CODE = 77  # from here up, a code shows among fractions too
_NEIGHBOURS = 5  # values before a code, whose steps and rows show how the range ends
_STEPS_APART = 3  # times the widest of those steps
_STEPS_UNDER_ZERO, _STEPS_IF_FEW_ROWS = 2, 5  # times the usual step. Few rows skip a value by chance.
_SPIKE = 3  # times the rows of the fullest of the nearest three values
_LEAST_SPAN_OF_COUNTS = 3  # under which -1 may be a point of a short scale
_TAIL_BY_CHANCE = 1e-5  # that a value lies so far out in a long tail
_BEYOND_ANY_TAIL = 20  # times the greatest of the other values
_CELL_RATIO = 1.25  # of the end of a histogram's cell to its start, at most
_MOST_IN_A_RUN = 4  # codes at one end, as in 96 to 99
# Measurements of which no living patient has none, with the words that may stand before and after them.
_QUALIFIER = (
    "serum|plasma|blood|total|tot|fasting|t?rest(ing)?|body|birth|admission|baseline|base|sys(tolic)?|dia(stolic)?|mean"
)
_UNIT = "kg|g|lbs?|cm|m|in|mmhg|mg|dl|l|[mu]mol|bpm|c|f|level|value"
_VITAL = re.compile(
    rf"({_QUALIFIER})*(chol(esterol)?|[hl]dl|gluc(ose)?|bmi|height|weight|[sd]?bps?|bloodpressure|temp(erature)?"
    r"|heartrate|pulse(rate)?|hg?b|ha?emoglobin|hba1c|sodium|potassium|calcium|magnesium|urea|creat(inine)?|albumin)"
    rf"(chol(esterol)?|{_QUALIFIER}|{_UNIT}|\d)*"
)


def sentinels(values: Floats, least: int) -> list[float]:
    """Find the values, held by `least` rows or more, that look like codes for a missing measurement.

    >>> sentinels(np.r_[20:90, [999] * 5, [-9] * 5].astype(float), 3), sentinels(np.repeat([-1.0, 0, 1], 9), 3)
    ([-9.0, 999.0], [])
    """
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < 2:
        return []
    found = []
    for sign in (1, -1):  # the top end, and then the bottom end as the top of the mirrored values
        run = _codes_at_the_top(sign * distinct[::sign], counts[::sign], sign, max(least, LEAST_OF_A_CODE))
        ends = np.arange(len(distinct))[::-sign][:run]
        found += distinct[ends[counts[ends] >= least]].tolist()
        distinct, counts = np.delete(distinct, ends), np.delete(counts, ends)
    if len(distinct) > MOST_CODES:  # a code within the range shows only as the one value that many rows share
        second, first = np.argsort(np.where(distinct == 0, 0, counts))[-2:]
        commonest = float(distinct[first])
        stands_alone = counts[first] >= max(least, 10, 4 * counts[second], 0.03 * counts.sum())
        is_telling = abs(commonest) >= _LAST_DIGIT or distinct[0] < commonest < 0  # a scale may end at -1
        if stands_alone and is_telling and is_usual_code(commonest):
            found.append(commonest)
    return sorted(found)


def is_vital(name: str) -> bool:
    """Whether a column's name says that it holds a measurement that is never 0, and that has well-known units.

    >>> [is_vital(name) for name in ("chol", "bp_sys", "BMI (kg/m2)", "weight_loss", "urine glucose")]
    [True, True, True, False, False]
    """
    return _VITAL.fullmatch(letters(name)) is not None


def zero_stands_apart(values: Floats) -> bool:
    """Whether several values are 0, while the others are measurements that come nowhere near it.

    >>> zero_stands_apart(np.r_[0.0, 0, 0, 150:300]), zero_stands_apart(np.r_[0.0, 0, 0:300])
    (True, False)
    """
    others = values[np.isfinite(values) & (values != 0)]
    if np.sum(values == 0) < LEAST_OF_A_CODE or len(np.unique(others)) <= MOST_CODES or others.min() < 0:
        return False
    low, median = np.quantile(others, [0.05, 0.5])
    return bool(low > median / 3)


def codes_at_the_ends(values: Floats) -> list[tuple[int, float]]:
    """Find the ends of the range that may be codes although they do not stand apart. Each has -1 or 1 for its end."""
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) <= 2:
        return []
    ends = [(-1, distinct[0]), (1, distinct[-1])]
    return [
        (end, float(value))
        for end, value in ends
        if (value == -1 or end * value >= _LAST_DIGIT) and is_usual_code(value)
    ]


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
    if code in _TOP_PERCENTAGES and len(others) < _SMALL_SAMPLE and (others >= _HIGH_PERCENTAGE).all():
        return False
    if not len(distinct):
        return True
    if code < 0:
        is_apart = distinct[0] - code > 1 or len(distinct) > MOST_CODES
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
    """Find the usual codes, such as 999 and -99, that lie so far out that even one row of them shows.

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
    most = high + reach
    if low >= 0 and len(others) < _SMALL_SAMPLE:
        most = max(most, _end_of_tail(others, elsewhere[elsewhere > 0], codes))
    return [code for code in codes if not least <= code <= most]


def _end_of_tail(values: Floats, elsewhere: Floats, codes: Collection[float]) -> float:
    """How far a few values that are not negative may go on, if they have a long tail, as lengths of stay do.

    It is Student's prediction bound for their logarithms, brought into line with the other sites' greatest value.
    """
    logs, count = np.log1p(values), len(values)
    spreads = stdtrit(count - 1, 1 - _TAIL_BY_CHANCE) * np.sqrt(1 + 1 / count)
    bound = np.expm1(min(logs.mean() + spreads * logs.std(ddof=1), logs.max() + np.log(_BEYOND_ANY_TAIL)))
    measured = [start for start in elsewhere if not any(start <= code < _CELL_RATIO * start for code in codes)]
    if not measured:
        return float(bound)
    return float(np.clip(bound, _CELL_RATIO**2 * max(measured), (1 + _WILD) * max(measured)))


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
    """How many of the highest values stand apart as codes. Surveys use several, such as 97, 98 and 99.

    With a `sign` of -1 the values come mirrored, so that the highest are the column's lowest.
    """
    if sign > 0 and _is_a_heap_of_nines(distinct, counts):
        return 1
    for run in range(min(_MOST_IN_A_RUN, len(distinct) - 1), 0, -1):
        top = _Top(distinct[-run:], counts[-run:], distinct[:-run], counts[:-run])
        if top.rows >= least and top.codes[0] > 0 and top.are_codes(sign, least):
            return run
    return 0


@dataclass(frozen=True)
class _Top:
    """The highest few of a column's distinct values, which may be `codes`, and the `rest`, each with its rows."""

    codes: Floats
    code_rows: AnyArray
    rest: Floats
    rest_rows: AnyArray

    @property
    def rows(self) -> int:
        return int(self.code_rows.max())

    @property
    def all_rows(self) -> int:
        return int(self.code_rows.sum() + self.rest_rows.sum())

    @property
    def gap(self) -> float:
        return float(self.codes[0] - self.rest[-1])

    @property
    def span(self) -> float:
        return float(self.rest[-1] - self.rest[0])

    def are_codes(self, sign: int, least: int) -> bool:
        """Whether the highest values are codes. They must be common, far out, or the one value past 0.

        Usual codes must then lie further from the rest than that is wide, or be many rows that lie several steps off.
        """
        is_common = self.rows >= _COMMON_SHARE * self.all_rows
        is_alone_past_zero = len(self.codes) == 1 and self.rest[-1] <= 0 and self.codes[0] in (1, 9, 99)
        if not (is_common or self.gap > self.span or is_alone_past_zero):
            return False
        if not all(is_usual_code(sign * code) for code in self.codes):
            return self._are_wild()
        if len(self.rest) == 1:
            return bool(self.codes[0] >= LARGE_CODE)
        if sign < 0 and self.rest[-1] <= 0:
            return self._are_negative_codes()
        is_far = self.gap > self.span and (self.codes[0] >= _LEAST_TWO_DIGIT_CODE or not (self.rest % 1).any())
        is_apart = self.gap >= _STEPS_APART * self._last_steps.max() and self.rows >= 2 * least
        return bool(is_far or (is_apart and self.codes[-1] >= _LAST_DIGIT))

    @property
    def _last_steps(self) -> Floats:
        return np.diff(self.rest[-_NEIGHBOURS - 1 :])

    def _are_wild(self) -> bool:
        """Judge values that are no usual codes: a heap of whole numbers far out, or one value very far out.

        The end of a long tail is no heap, since it has no more rows than the values before it.
        """
        if self.rows >= self.all_rows / 2:
            return False
        is_heap = not (self.codes % 1).any() and self.code_rows.min() > 2 * np.median(self.rest_rows[-_NEIGHBOURS:])
        if is_heap:
            return self.gap > _WILD * self.span and len(self.rest) > MOST_CODES
        return len(self.codes) == 1 and self.gap > _BEYOND_ANY_TAIL * self.span and len(self.rest) > 2 * MOST_CODES

    def _are_negative_codes(self) -> bool:
        """Judge usual codes that are the column's only negative values.

        They are codes among fractions, as a spike among measurements, after a gap, or as a sudden -1 under counts.
        """
        has_many_rows = self.rows >= _MANY_ROWS
        is_spike = self.rows >= _MANY_ROWS + _SPIKE * self.rest_rows[-3:].max()
        if len(self.rest) > MOST_CODES and ((self.rest % 1).any() or is_spike):
            return True
        steps = _STEPS_UNDER_ZERO if has_many_rows else _STEPS_IF_FEW_ROWS
        if self.gap >= steps * np.median(self._last_steps):
            return True
        # Values that merely thin out would be much rarer at -1 than at 0, or go on to -2.
        is_minus_one_beside_zero = self.codes.tolist() == [1] and self.rest[-1] == 0
        zeros = self.rest_rows[-1]
        is_sudden = 2 * self.rows >= zeros or zeros == self.rest_rows.max()
        return bool(is_minus_one_beside_zero and self.span >= _LEAST_SPAN_OF_COUNTS and has_many_rows and is_sudden)
