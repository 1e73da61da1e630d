"""Takes the mean of a term over the network's rows, so that no few people decide it.

A site clips each row's value to a span, and scales it so that a row adds at most 1 to a sum. Where a term has no bounds
of its own, noisy counts of its sizes first show how far many rows reach.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hedgerow.disclosure.floor import Floor, Groups
from hedgerow.disclosure.scores import OCTAVES, WITHIN_OCTAVE, octave_of, reach_of
from hedgerow.numerics.intervals import Estimate
from hedgerow.numerics.sums import sum_by
from hedgerow.outcomes.scorer import Reach, Span
from hedgerow.storage.records import Floats, Integers

# Noise hides the sizes of the last 20 or so rows. Among few rows they are a large share, and so a reach is stretched.
_STRETCH_ROWS, _MOST_STRETCH = 60, 4.0
_FURTHER_OCTAVES = 2.0  # the counts of only two octaves beyond a span are worth their noise, and stand for the rest


class Sum(NamedTuple):
    """The network's `Units.total` and `Units.squares` of one term, each with the standard deviation of its noise."""

    total: float
    noise: float
    squares: Floats
    of_squares: float


@dataclass(frozen=True)
class Units:
    """The people behind some of a site's rows.

    Attributes
    ----------
    groups
        Each row's group, or None if each row is a person.
    most_rows
        The most rows that one has, at any site. The noise is in proportion to it.
    """

    groups: Groups
    most_rows: int = 1

    @cached_property
    def _places(self) -> Integers | None:
        return None if self.groups is None else np.unique(self.groups, return_inverse=True)[1]

    def count_sizes(self, values: Floats, reach: Reach) -> Floats:
        """Count a term's sizes by octave. Each unit adds `most_rows` in all."""
        shares = np.ones(len(values)) if self._places is None else 1 / np.bincount(self._places)[self._places]
        return sum_by(octave_of(values, reach.smallest), self.most_rows * shares, len(OCTAVES))

    def reach(self, counts: Floats, reach: Reach, rows: int, noise: float, floor: Floor) -> float:
        """Give the size at which a term is clipped, from the total of `count_sizes` and its noise."""
        found = reach_of(counts / self.most_rows, noise / self.most_rows, floor) or reach.usual
        return max(found, reach.smallest) * min(1 + _STRETCH_ROWS * self.most_rows / max(rows, 1), _MOST_STRETCH)

    def clipped(self, counts: Floats, span: Span, units: float) -> float:
        """Estimate how much of a term's mean lies beyond its span, from the total of `count_sizes`."""
        first = int(np.searchsorted(OCTAVES, span.high, side="right"))
        lost = np.maximum(WITHIN_OCTAVE * OCTAVES - span.high, 0) * counts / self.most_rows
        return _FURTHER_OCTAVES * max(float(lost[first : first + 2].sum()), 0) / max(units, 1)

    def total(self, values: Floats, span: Span) -> float:
        """Sum a term, with its span laid on the range from -1 to 1."""
        return float(scaled(values, span).sum())

    def squares(self, values: Floats, span: Span) -> Floats:
        """Sum what a term's variance needs: its squares or, with groups, those of their sums and of their sizes."""
        if not span.has_error:
            return np.zeros(0)
        if self.most_rows == 1:
            return np.array([squared(values, span).sum()])
        places = np.arange(len(values)) if self._places is None else self._places
        sums, sizes = np.bincount(places, values.clip(span.low, span.high) / _furthest(span)), np.bincount(places)
        return np.array([2 * sums @ sums, sums @ sizes, 2 * sizes @ sizes], np.float64) / self.most_rows

    def mean(self, summed: Sum, span: Span, rows: int, units: float) -> Estimate:
        """Read the sum of a term over so many rows and units."""
        total, of_total, squares, noise = summed
        if not rows:
            return Estimate(math.nan, 0.0, 0)
        mean = _middle(span) + _half(span) * total / rows
        share, spread = mean / _furthest(span), 0.0
        if len(squares) == 1:  # the copies of a row add nothing to what is known
            spread = (squares[0] / 2 - rows * share**2) * rows / max(units, 1)
        elif len(squares):
            spread = self.most_rows * float(squares @ [0.5, -2 * share, share**2 / 2])
        # Too small a variance does more harm than too large a one, so some of its own noise is added.
        spread = max(spread, 0) + (self.most_rows * noise / 4 if len(squares) else 0)
        variance = spread * (_furthest(span) / rows) ** 2 * units / max(units - 1, 1)
        return Estimate(mean, variance, units, of_total * _half(span) / rows)


def scaled(values: Floats, span: Span) -> Floats:
    """Give what each row adds to a term's total."""
    return np.asarray((values.clip(span.low, span.high) - _middle(span)) / _half(span))


def squared(values: Floats, span: Span) -> Floats:
    """Give what each row adds to a term's squares, where it is a person of its own."""
    return np.asarray(2 * (values.clip(span.low, span.high) / _furthest(span)) ** 2)


def _middle(span: Span) -> float:
    return (span.low + span.high) / 2


def _half(span: Span) -> float:
    return (span.high - span.low) / 2


def _furthest(span: Span) -> float:
    return max(-span.low, span.high)
