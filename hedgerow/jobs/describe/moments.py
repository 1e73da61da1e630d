"""Find a measurement's mean and standard deviation in each line, to little more than their printed digits.

Exact sums of many columns could be solved for who is in a subgroup. So the sites only compare them in secret: a mean is
at least `e` if the sum of `x - e` is not negative, and a deviation is found in the same way from the squares.

1. They find how far out a unit would have to lie to outweigh all the others of its line. That is the line's *fence*.
2. They learn whether any does. Such a line is *dominated*, and has no mean, which would give that person's value.
3. They narrow a bracket on each other line's mean and deviation, until their printed digits are settled.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from hedgerow.counting.distributions import Distribution
from hedgerow.disclosure.floor import Groups
from hedgerow.disclosure.published import Publication
from hedgerow.disclosure.tables import clipped_squares
from hedgerow.exchange.comparisons import blurred, count_reached
from hedgerow.exchange.releases import Release
from hedgerow.jobs.describe.counts import KNOWN, Cells
from hedgerow.jobs.describe.figures import moment_decimals
from hedgerow.jobs.describe.lines import Lines
from hedgerow.jobs.describe.quartiles import SHARES, spread_of
from hedgerow.storage.records import Booleans, Floats, Integers, record

# In spreads. The first only tells the rows that differ from an origin at all.
_DISTANCES = np.array([1e-6, *np.exp2(np.arange(-4, 24)), 2.0**30, 2.0**40])
_NEAREST_FENCE = 5  # spreads; no nearer value is an outlier, however small its line
_PARTS = 2**14  # of one, or of a grid's spacing, in which a term is a whole number
_MOST_SEARCHES = 8
_WIDEST_RATIO = 32  # between the ends of a grid of deviations, and by which a bracket that missed is widened
_FINEST = 1e-3  # deviations, which settles a standardised difference
_FEWEST_PIECES = 96  # which mostly leave a mean's bracket under a 25th of the deviation
NOISE_PER_ROW = 0.5  # the rounding does the rest


@record
class Fences:
    """How far each line's rows lie from each of a few `origins`: the first of the distances that holds their bulk."""

    origins: Floats
    distances: Floats


@record
class Moments:
    """Each line's mean and deviation, or NaN, as (lines, 2), and whether those of any line bear noise."""

    values: Floats
    is_noisy: bool


@record
class _Brackets:
    """Each line's bounds on its mean and deviation, as (lines, 2), and whether they are still `open`."""

    means: Floats
    deviations: Floats
    open: Booleans

    @property
    def done(self) -> bool:
        return not self.open.any()


@dataclass(frozen=True)
class MomentCounter:
    """One site's part in summing the measurement `name`, whose noisy `distribution` is known."""

    lines: Lines
    name: str
    distribution: Distribution

    def fences(self) -> Fences:
        """Take the first step, in three rounds. Its origins are the values at which most of a line could be alike."""
        quartiles, decimals = self.distribution.quantile(SHARES), self.distribution.decimals
        origins = np.union1d(quartiles if decimals is None else quartiles.round(decimals), [0.0])
        bundles, (limit, _) = len(self.lines) * len(origins), clipped_squares(self.lines.floor, self.lines.noise)

        def own() -> Integers:
            sums = [np.minimum(each[..., None] / _DISTANCES**2, 1).sum(axis=1) for each in self._squares(origins)]
            return np.asarray(np.rint(self.lines.blurred(np.array(sums), self.name) * _PARTS), np.int64).ravel()

        limits, sizes = np.full((bundles * len(_DISTANCES), 1), int(limit * _PARTS)), np.full(bundles, len(_DISTANCES))
        reached = count_reached(self.lines.site, "rows far from the middle", own, limits, sizes)
        return Fences(origins, _DISTANCES[reached.clip(max=len(_DISTANCES) - 1)].reshape(len(self.lines), -1))

    def dominated(self, fences: Fences, cells: Cells) -> Booleans:
        """Take the second step, in one round. Without a floor, no line is dominated."""
        _, factor = clipped_squares(self.lines.floor, self.lines.noise)
        are_alike = fences.distances == _DISTANCES[0]
        beyond = np.where(are_alike, fences.distances, np.maximum(factor * fences.distances, _NEAREST_FENCE))

        def own() -> Booleans:
            pairs = zip(self._squares(fences.origins), beyond, strict=True)
            is_beyond = np.array([(squares > fence[:, None] ** 2).any() for squares, fence in pairs])
            return np.asarray(is_beyond & cells.large[:, KNOWN] & self.lines.floor.is_small(1))

        return self.lines.site.anywhere("an outlier", own)

    def summarise(self, fences: Fences, cells: Cells, dominated: Booleans, shown: Publication) -> Moments:
        """Take the third step, mostly in six rounds."""
        lines, (limit, factor) = self.lines, clipped_squares(self.lines.floor, self.lines.noise)
        rows, wanted = np.maximum(cells.units, 1) * lines.group_size, cells.large[:, KNOWN] & ~dominated
        wanted &= lines.are_named
        origins, distances = fences.origins[fences.distances.argmin(axis=1)], fences.distances.min(axis=1)
        scales = distances * self._spread * np.sqrt(limit / rows)  # at least about the root mean square of the bulk
        is_thin = (dominated | (cells.doubtful[:, KNOWN] & (not shown.is_exact))) & (lines.divisions > 0)
        # Everyone less the subgroups that are shown would give the thin one, and so would another `--by` column's.
        has_thin = bool(is_thin.any()) or (len(lines.by) > 1 and not shown.is_exact)
        is_noisy = np.asarray((~lines.are_parts & has_thin) | bool(lines.noise))

        def own_sums() -> Floats:
            is_clipped = np.asarray(is_thin[lines.of_rows].any(axis=0))
            return self._sums(origins, scales.clip(max=self._scale), is_clipped, is_noisy, not shown.is_exact)

        def narrow(known: _Brackets) -> _Brackets:
            return self._narrow(known, rows, origins, lambda: lines.site.cached(("moments", self.name), own_sums))

        varies = distances > _DISTANCES[0]
        reach = scales * (1 + factor / np.sqrt(rows)) * varies
        start = _Brackets(origins[:, None] + np.outer(reach, [-1, 1]), np.outer(reach, [0, 1.5]), wanted & varies)
        found = lines.site.loop("means", narrow, start, _MOST_SEARCHES, shared=True)
        middles = np.column_stack([found.means.mean(axis=1), found.deviations.mean(axis=1)])
        return Moments(np.where((wanted & ~found.open)[:, None], middles, np.nan), bool((is_noisy & wanted).any()))

    def _sums(
        self, origins: Floats, scales: Floats, is_clipped: Booleans, is_noisy: Booleans, is_rounded: bool
    ) -> Floats:
        """This site's rows, sum and sum of squares about each line's origin, as (lines, 3)."""
        lines, numbers = self.lines, self.lines.numbers(self.name)
        clipped = np.where(is_clipped, numbers.clip(*self.distribution.range(lines.floor)), numbers)
        sums = np.zeros((len(lines), 3))
        for line, rows in enumerate(lines.rows_by_value(self.name)):
            scaled = ((clipped if is_noisy[line] else numbers)[rows] - origins[line]) / scales[line]
            scaled, weights = scaled.clip(-1e100, 1e100), lines.weights(line)[rows]
            sums[line] = weights.sum(), weights @ scaled, weights @ scaled**2 / 2
        release = Release("measurements", "moments", per_row=NOISE_PER_ROW * lines.group_size)
        noisy = blurred(lines.site, release, sums, self.name)
        noisy[:, 0] = noisy[:, 0] if lines.noise and is_rounded else sums[:, 0]
        units = np.column_stack([np.ones(len(lines)), scales, 2 * scales**2])
        return np.asarray(np.where(is_noisy[:, None], noisy, sums) * units)

    def _narrow(self, known: _Brackets, rows: Floats, origins: Floats, own_sums: Callable[[], Floats]) -> _Brackets:
        """Place each open line's mean on one grid, and its spread about the middle of that grid on another."""
        places, middles = np.flatnonzero(known.open).tolist(), known.means.mean(axis=1)
        plans = [self._grids(known, line, rows[line]) for line in places]

        def own() -> Integers:
            terms = []
            for line, (means, spreads, _) in zip(places, plans, strict=True):
                (count, total, squares), shift = own_sums()[line], middles[line] - origins[line]
                squares += shift * (shift * count - 2 * total)
                freedom = count - (self.lines.site.index == 0 and not self.lines.are_weighted)
                terms.append((total - count * (means - origins[line])) / np.gradient(means) / rows[line])
                terms.append((squares - freedom * spreads**2) / spreads / np.gradient(spreads) / rows[line])
            return np.asarray(np.rint(np.concatenate(terms) * _PARTS), np.int64)

        sizes = np.array([len(grid) for plan in plans for grid in plan[:2]])
        # A figure that lies on an edge is rounded up, whichever way the sites' terms were.
        limits = np.full((sizes.sum(), 1), -math.isqrt(self.lines.site.count) - 1)
        reached = count_reached(self.lines.site, "means and deviations", own, limits, sizes).reshape(-1, 2)

        found = _Brackets(known.means.copy(), known.deviations.copy(), known.open.copy())
        for line, (means, spreads, is_last), (mean_place, spread_place) in zip(places, plans, reached, strict=True):
            beyond = np.ptp(means) * _WIDEST_RATIO
            found.means[line] = np.array([means[0] - beyond, *means, means[-1] + beyond])[mean_place : mean_place + 2]
            spread = np.array([0, *spreads, spreads[-1] * _WIDEST_RATIO])[spread_place : spread_place + 2]
            if is_last and 0 < mean_place < len(means) and 0 < spread_place < len(spreads):
                found.deviations[line], found.open[line] = spread, False
                continue
            offsets = found.means[line] - middles[line]
            least_offset, most_offset = max(offsets[0], -offsets[1], 0), np.abs(offsets).max()
            taken = np.array([most_offset**2 * (1 + 1 / max(rows[line] - 1, 1)), least_offset**2])
            found.deviations[line] = np.sqrt(np.maximum(spread**2 - taken, 0))
            if spread[1] < _DISTANCES[0] * self._spread:
                found.deviations[line], found.open[line] = 0, False
        return found

    def _grids(self, known: _Brackets, line: int, rows: float) -> tuple[Floats, Floats, bool]:
        """One line's two grids, and whether they are its last. Those have every edge between two printed figures."""
        (low, high), (least, most), pieces = known.means[line], known.deviations[line], self.lines.pieces
        most = math.hypot(most, high - low)  # about a middle that is not quite the mean
        if least > 25 * (high - low):  # The spread about the middle is then the deviation.
            of_mean, of_deviation = moment_decimals(max(low, -high, 0) or high - low, least, known.deviations[0, 0])
            finest = least * max(_FINEST, 1 / rows)  # no digit that is not printed may show less than one row's part
            mean_step, spread_step = _spacing(of_mean, finest), _spacing(of_deviation, finest)
            if max((high - low) / mean_step, (most - least) / spread_step) < 2 * pieces:
                return _multiples(mean_step, low, high), _multiples(spread_step, least, most), True
        pieces = min(pieces, max(int(2 * rows), _FEWEST_PIECES))
        spreads = np.geomspace(max(least * (1 - 1e-9), most / _WIDEST_RATIO), most, pieces)
        return np.linspace(low, high, pieces), spreads, False

    @cached_property
    def _spread(self) -> float:
        return spread_of(self.distribution, self.lines.floor)

    @property
    def _scale(self) -> float:
        return self.distribution.centre_and_scale(self.lines.floor)[1] or self._spread

    def _squares(self, origins: Floats) -> list[Floats]:
        """Each unit's squared distance from each origin, in spreads, as (origins, units) for each line."""
        numbers, groups, found = self.lines.numbers(self.name), self.lines.groups, []
        for rows in self.lines.rows_by_value(self.name):
            scaled = (numbers[rows] - origins[:, None]) / self._spread
            found.append(np.array([unit_squares(own, None if groups is None else groups[rows]) for own in scaled]))
        return found


def unit_squares(values: Floats, groups: Groups) -> Floats:
    """Sum the squares of some values over each group, if they have groups."""
    squares = values.clip(-1e100, 1e100) ** 2
    return squares if groups is None else np.bincount(pd.factorize(groups)[0], squares).astype(np.float64)


def _spacing(decimals: int, finest: float) -> float:
    """The widest spacing, of at most `finest`, whose multiples have the edges between figures of so many decimals."""
    half = 10.0**-decimals / 2
    return half / math.ceil(half / finest)


def _multiples(spacing: float, low: float, high: float) -> Floats:
    return spacing * np.arange(math.floor(low / spacing), math.floor(high / spacing) + 2, dtype=np.float64)
