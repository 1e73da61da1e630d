"""Means and standard deviations from sums of whole numbers, which masks carry exactly whatever the values' size.

A value is cut into digits below a power of two that bounds the column. So timestamps keep their small differences, and
the total is the same however the rows are split.
"""

import math
from fractions import Fraction

import numpy as np

from hedgerow.storage.records import Floats, Integers

_DIGITS, _DIGIT_BITS = 10, 13
_WORDS, _WORD_BITS = 8, 40
_PART_ROWS = 2**16


def moment_words(values: Floats, exponent: int) -> Integers:
    """The sum and the sum of squares of values that are smaller than `2 ** exponent`, as words that add up."""
    total = squares = 0
    for start in range(0, len(values), _PART_ROWS):
        rest, digits = np.ldexp(values[start : start + _PART_ROWS], -exponent), []
        for _ in range(_DIGITS):
            rest, digit = np.modf(rest * 2**_DIGIT_BITS)
            digits.append(digit)
        rising = np.array(digits[::-1])
        total += sum(int(part) << _DIGIT_BITS * place for place, part in enumerate(rising.sum(axis=1)))
        squares += sum(int(part) << _DIGIT_BITS * sum(place) for place, part in np.ndenumerate(rising @ rising.T))
    return np.array([_words(total), _words(squares)], np.int64)


def mean_and_deviation(words: Integers, rows: int, exponent: int) -> tuple[float, float]:
    """The mean, and the sample standard deviation, which is NaN for one row.

    >>> values = 1.7e12 + np.array([1.0, 2, 3])
    >>> mean_and_deviation(moment_words(values[:1], 41) + moment_words(values[1:], 41), 3, 41)
    (1700000000002.0, 1.0)
    """
    total, squares = (sum(word << _WORD_BITS * place for place, word in enumerate(each)) for each in words.tolist())
    unit = Fraction(2) ** (exponent - _DIGITS * _DIGIT_BITS)
    variance = Fraction(rows * squares - total**2, rows * (rows - 1)) * unit**2 if rows > 1 else math.nan
    return float(total * unit / rows), math.sqrt(variance)


def _words(number: int) -> list[int]:
    """Only the last word has a sign."""
    words = [(number >> _WORD_BITS * place) % 2**_WORD_BITS for place in range(_WORDS - 1)]
    return [*words, number >> _WORD_BITS * (_WORDS - 1)]
