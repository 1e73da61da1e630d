"""Find a measurement's quartiles in each line, without showing how many of its rows lie below any value.

Such counts would show stretches of values in which a subgroup has no row, and so give the subgroup of everyone there.
The sites therefore learn only at how many of some *cuts* a quartile has not yet been passed, by secret comparisons.

pandas puts a quartile some quarters of the way between two neighbouring values. Of `n` rows, the `q`-th is the mean
over `j` from 0 to 3 of the value whose place, from 0, is `(q * (n - 1) + j) // 4`. That value lies above a cut with `c`
rows up to it if `q * n - 4 * c >= q - j`. All four are compared in one bundle, so neither neighbour is shown.

1. Wide cuts give each quartile a bracket that holds both neighbours.
2. Even cuts within it give the quartile. If its printed digits are still in doubt, finer ones follow.

Values are taken in whole *steps*: the column's last decimal or, if it is unrounded, a tiny share of its spread.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow.counting.distributions import Distribution
from hedgerow.disclosure.floor import Floor
from hedgerow.exchange.comparisons import count_reached
from hedgerow.jobs.describe.cohort import QUANTILES
from hedgerow.jobs.describe.figures import half_up, quartile_decimals
from hedgerow.jobs.describe.lines import MOST_COMPARISONS, Lines
from hedgerow.storage.records import Booleans, Floats, Integers, record

SHARES = np.array(list(QUANTILES.values()))
_QUARTERS = np.rint(4 * SHARES).astype(np.int64)
_BELOW_AND_ABOVE = np.array([[-4, 0], [3, 7]])  # values of `j`: a neighbour with the next value out, on either side
_ROWS_BETWEEN_CUTS = 4
_TAILS = 4.0 ** np.arange(-1, 9)  # in spreads beyond the ends of the column's range
_DIGITS_OF_SPREAD = 6  # in the steps of an unrounded column
_CUTS_IN_A_DIGIT = 16
_FINER, _FINER_AT_ONCE = 64, 8  # by how much the cuts grow in a second search, or in the first if there is no time
_MOST_CUTS = 2**14  # A table with many figures has fewer.
_PARTS = 2**14  # A row with a sampling weight counts as about so many, so that no quartile is interpolated.
_NOISY_CUTS = 6  # More would let a partner average their noise away.


@record
class Quartiles:
    """Each line's median and quartiles, and the most that they can be off, as (lines, 3). NaN is unknown."""

    values: Floats
    errors: Floats


@record
class _Search:
    """The bounds on each quartile, and the steps between the cuts of its next search, or 0, all as (lines, 3)."""

    low: Floats
    high: Floats
    strides: Floats

    @property
    def done(self) -> bool:
        return not self.strides.any()


def spread_of(distribution: Distribution, floor: Floor) -> float:
    """Give about the range between a column's quartiles or, if most values are alike, a part of their deviation."""
    low, high = distribution.quantile(np.array([0.25, 0.75])).tolist()
    _, scale = distribution.centre_and_scale(floor)
    return float(high - low if high - low > 1e-6 * scale else scale / 16) or 1.0


@dataclass(frozen=True)
class QuartileCounter:
    """One site's part in finding the quartiles of the measurement `name`, whose noisy `distribution` is known."""

    lines: Lines
    name: str
    distribution: Distribution

    def find(self, wanted: Booleans, searches: int) -> Quartiles:
        """Find the quartiles of the `wanted` lines, in three rounds and three more for each of one or two searches."""
        site = self.lines.site
        below, above = site.shared(self._bracket, wanted)
        widths = np.nan_to_num(above - below)
        most_cuts = min(MOST_COMPARISONS // (4 * len(wanted) * self.lines.measurements) + 1, _MOST_CUTS)

        def narrow(search: _Search) -> _Search:
            places = np.argwhere(search.strides > 0)
            strides, starts = search.strides[*places.T], below[*places.T]
            ends = zip(starts, above[*places.T], strides, strict=True)
            cuts = [np.arange(start + stride, end, stride) for start, end, stride in ends]
            passed = self._count_passed(places, cuts, np.tile(np.arange(4), (len(places), 1)))
            low, high = search.low.copy(), search.high.copy()
            low[*places.T] = starts + strides * passed / 4 + 1
            high[*places.T] = np.minimum(starts + strides * (passed / 4 + 1), above[*places.T])
            finer = np.ceil(np.maximum(search.strides / _FINER, widths / most_cuts))
            goes_on = ~self._are_settled(low, high) & (finer < search.strides) & (not self.lines.noise)
            return _Search(low, high, finer * goes_on)

        in_a_digit = 10.0 ** -quartile_decimals(self._spread, 0) * self._steps_in_one
        finer = _FINER_AT_ONCE if searches == 1 else 1
        pieces = _NOISY_CUTS if self.lines.noise else min(finer * self.lines.pieces // 2, most_cuts)
        strides = np.maximum(np.ceil(widths / pieces), in_a_digit // (finer * _CUTS_IN_A_DIGIT)) * (widths > 1)
        found = site.loop("quartiles", narrow, _Search(below + 1, above, strides), searches, shared=True)
        values = (found.low + found.high) / 2 / self._steps_in_one
        if self.lines.noise:
            return Quartiles(self._held_value(values), widths / self._steps_in_one)
        errors = (found.high - found.low) / 2 * ~self._are_settled(found.low, found.high)
        return Quartiles(values, errors / self._steps_in_one)

    def _bracket(self, wanted: Booleans) -> Floats:
        """Give a step below each quartile's neighbours and one at or above them, as (2, lines, 3), or NaN."""
        most = (
            _NOISY_CUTS + 1 if self.lines.noise else self.lines.pieces // 8
        )  # Open counts would be a subgroup's histogram.
        count = int(np.clip(self.distribution.filled / _ROWS_BETWEEN_CUTS, 3, most))
        even = self._in_steps(self.distribution.quantile(np.arange(1, count + 1) / (count + 1)))
        low, high = self._in_steps(np.array(self.distribution.range(self.lines.floor)))
        frequent, tails = even[1:][np.diff(even) == 0], np.ceil(self._spread * self._steps_in_one * _TAILS)
        cuts = np.concatenate([low - 1 - tails, [low - 1], even, frequent - 1, [high], high + tails])
        cuts = np.unique(cuts if self.distribution.signed else cuts.clip(-1))

        places = np.argwhere(np.outer(wanted, _QUARTERS)).repeat(2, axis=0)
        passed = self._count_passed(places, [cuts] * len(places), np.tile(_BELOW_AND_ABOVE, (len(places) // 2, 1)))
        first, last = np.sort([-(-passed[::2] // 2), passed[1::2] // 2], axis=0)
        ends, padded = np.full((2, len(wanted), len(SHARES)), np.nan), np.array([np.nan, *cuts, np.nan])
        ends[:, wanted] = np.reshape([padded[first], padded[last + 1]], (2, -1, len(SHARES)))
        return np.where(np.isnan(ends).any(axis=0), np.nan, ends)

    def _count_passed(self, places: Integers, cuts: list[Floats], offsets: Integers) -> Integers:
        """For each line and quartile in `places`, count the pairs of a cut and a `j` whose value is above that cut."""
        lines, sizes = self.lines, np.array([len(own) for own in cuts], np.int64)

        def own() -> Integers:
            steps, rows = self._in_steps(lines.numbers(self.name)), lines.rows_by_value(self.name)
            ordered, terms, one = [steps[own] for own in rows], [], _PARTS if lines.are_weighted else 1
            running = [
                np.cumsum(np.rint(lines.weights(line)[own] * one), dtype=np.int64) for line, own in enumerate(rows)
            ]
            for (line, quartile), own_cuts in zip(places, cuts, strict=True):
                # A line's noise is the same in every bundle that has the same cuts, so that it cannot be averaged.
                up_to = np.append(0, running[line])[np.searchsorted(ordered[line], [*own_cuts, np.inf], side="right")]
                up_to = lines.blurred(up_to, self.name, in_rows=True)
                terms.append(_QUARTERS[quartile] * up_to[-1] - 4 * up_to[:-1])
            return np.concatenate(terms)

        limits = np.repeat(_QUARTERS[places[:, 1], None] - offsets, sizes, axis=0)
        return count_reached(lines.site, "quartiles", own, limits, sizes)

    def _are_settled(self, low: Floats, high: Floats) -> Booleans:
        """Which quartiles are printed the same at both their bounds."""
        low, high = (np.nan_to_num(end / self._steps_in_one) for end in (low, high))
        ranges = np.ptp(low + high, axis=1) / 2
        decimals = [quartile_decimals(own, ranges[0]) for own in ranges]
        printed = np.vectorize(half_up)(np.array([low, high]), np.c_[decimals])
        return np.asarray(printed[0] == printed[1])

    def _held_value(self, values: Floats) -> Floats:
        """Move noisy quartiles to the nearest step within a cell of the histogram, which the column can hold."""
        near = np.clip(values[..., None], self.distribution.low, self.distribution.high)
        nearest = np.take_along_axis(near, np.abs(near - values[..., None]).argmin(axis=-1)[..., None], axis=-1)
        return self._in_steps(nearest[..., 0]) / self._steps_in_one

    @cached_property
    def _spread(self) -> float:
        return spread_of(self.distribution, self.lines.floor)

    @cached_property
    def _steps_in_one(self) -> float:
        finest = _DIGITS_OF_SPREAD - math.floor(math.log10(self._spread))
        return float(10.0 ** (finest if self.distribution.decimals is None else self.distribution.decimals))

    def _in_steps(self, values: Floats) -> Floats:
        return np.asarray(np.rint(values * self._steps_in_one))
