"""Find a measurement's mean and standard deviation in each line, to their printed digits and no further.

Exact sums of many columns could be solved for who is in a subgroup. So the sites only compare them in secret: a mean is
at least `e` if the sum of `x - e` is not negative, and a deviation is found in the same way from the squares.

1. They find how far out a unit would have to lie to outweigh all the others of its line. That is the line's *fence*.
2. They learn whether any does. Such a line is *dominated*, and has no mean, which would give that person's value.
3. They choose each other line's last digit, and compare its figures with the edges between such digits. The deviation
   is taken about the mean as far as that is known, which moves it by at most about a fiftieth of a digit.
"""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from hedgerow.counting.distributions import Distribution
from hedgerow.data.rows import numbers_of
from hedgerow.disclosure.floor import Groups
from hedgerow.disclosure.published import Publication
from hedgerow.disclosure.tables import clipped_squares, solves_for_members
from hedgerow.disclosure.witnesses import whatever_else_is_asked
from hedgerow.exchange.comparisons import blurred, count_reached
from hedgerow.exchange.releases import Release
from hedgerow.jobs.describe.cohort import decimals_for
from hedgerow.jobs.describe.counts import KNOWN, Cells
from hedgerow.jobs.describe.figures import half_up
from hedgerow.jobs.describe.lines import MOST_COMPARISONS, Lines
from hedgerow.jobs.describe.quartiles import SHARES, spread_of
from hedgerow.storage.records import Booleans, Floats, Integers, record

# In spreads. The first only tells the rows that differ from an origin at all.
_DISTANCES = np.array([1e-6, *np.exp2(np.arange(-4, 24)), 2.0**30, 2.0**40])
_NEAREST_FENCE = 5  # spreads; no nearer value is an outlier, however small its line
_PARTS = 2**14  # of one, or of a last digit, in which a term is a whole number
_MOST_SEARCHES = 8
_TAILS = 4.0 ** np.arange(1, 7)  # times a figure's likely reach, where it is also looked for
_AT_ONCE, _FEWEST_GUESSES = 1024, 32  # digits that one search tries, in a table of usual size and in a huge one
_FINEST = 1 / 40  # deviations, which settles a standardised difference to about a hundredth
_FEWEST_DIGITS, _MORE_DECIMALS = 3, 2  # A deviation of fewer last digits was misjudged, and gets these.
NOISE_PER_ROW, _NOISE_BEFORE_ROUNDING = 1.0, 0.5  # on sums that a partner reads, and on those that it only sees rounded


@record
class Fences:
    """How far each line's rows lie from each of a few `origins`: the first of the distances that holds their bulk."""

    origins: Floats
    distances: Floats


@record
class Moments:
    """Each line's mean and deviation, or NaN, as (lines, 2), their decimals, and whether any bear noise."""

    values: Floats
    decimals: Integers
    is_noisy: bool


@record
class _Brackets:
    """What is known of each line's figures.

    Attributes
    ----------
    decimals, centres
        The figures' decimals, and a value with so many, from which the mean is counted.
    means, deviations
        The least and the greatest that each may be printed as, in last digits, as (lines, 2).
    open, may_refine
        Whether the search goes on, and whether it may still add decimals.
    """

    decimals: Integers
    centres: Floats
    means: Floats
    deviations: Floats
    open: Booleans
    may_refine: Booleans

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
            # Which means are missing must not say where somebody with a wild value is, or whether `--where` keeps them.
            lines = self.lines
            left_out = numbers_of(whatever_else_is_asked(lines.table, self.name), self.name)[len(lines.table) :]
            are_wild = (np.abs(left_out[:, None] - fences.origins) > beyond[0] * self._spread).any(axis=1)
            is_beyond |= is_beyond[0] or lines.floor.is_small(int(are_wild.sum()))
            return np.asarray(is_beyond & cells.large[:, KNOWN] & lines.floor.is_small(1))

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

        varies = distances > _DISTANCES[0]
        rough = np.where(varies, scales.clip(max=self._scale), self._scale)
        rough[0] = self._scale
        decimals, are_fewer = np.array([self._decimals(*own, rough[0]) for own in zip(rough, rows, strict=True)]).T
        centres = np.array([half_up(*own) for own in zip(origins, decimals, strict=True)])
        reach = np.ceil(scales * (1 + factor / np.sqrt(rows)) * 10.0**decimals) * varies

        def narrow(known: _Brackets) -> _Brackets:
            sums = partial(lines.site.cached, ("moments", self.name), own_sums)
            return self._narrow(known, rows, reach * 10.0 ** (known.decimals - decimals), origins, sums)

        ends = np.outer(reach * _TAILS[-1], [-1, 1])
        start = _Brackets(decimals, centres, ends, ends.clip(0), wanted & varies, are_fewer == 0)
        found = lines.site.loop("means", narrow, start, _MOST_SEARCHES, shared=True)
        values = np.c_[found.means[:, 0], found.deviations[:, 0]] / 10.0 ** found.decimals[:, None]
        values[:, 0] += found.centres
        values = np.vectorize(half_up)(values, found.decimals[:, None])
        values[~wanted | found.open] = np.nan
        return Moments(values, found.decimals, bool((is_noisy & wanted).any()))

    def _decimals(self, deviation: float, rows: float, deviation_of_all: float) -> tuple[int, bool]:
        """A paper's decimals, or more if a large line needs them, or fewer if they would give its members away."""
        error = deviation / math.sqrt(rows)
        needed = math.ceil(-math.log10(max(error, _FINEST * deviation)))
        decimals = max(decimals_for(deviation, deviation_of_all), needed)
        most_rows = 2 * rows  # which are known only to within a doubling
        digits = deviation / math.sqrt(most_rows) * 10.0**decimals
        is_too_fine = solves_for_members(self.lines.floor, digits, self.lines.measurements, most_rows)
        return (needed, True) if is_too_fine else (decimals, False)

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
        per_row = NOISE_PER_ROW if lines.noise else _NOISE_BEFORE_ROUNDING
        release = Release("measurements", "moments", per_row=per_row * lines.group_size)
        noisy = blurred(lines.site, release, sums, self.name)
        noisy[:, 0] = noisy[:, 0] if lines.noise and is_rounded else sums[:, 0]
        units = np.column_stack([np.ones(len(lines)), scales, 2 * scales**2])
        return np.asarray(np.where(is_noisy[:, None], noisy, sums) * units)

    def _narrow(
        self, known: _Brackets, rows: Floats, reach: Floats, origins: Floats, own_sums: Callable[[], Floats]
    ) -> _Brackets:
        """Place each open line's mean among some digits, and its spread about the middle of those among others."""
        places, middles, widths = np.flatnonzero(known.open), known.means.mean(axis=1), np.ptp(known.means, axis=1) + 1
        most, plans = max(MOST_COMPARISONS // (2 * len(places) * self.lines.measurements), _FEWEST_GUESSES), []
        for line in places:
            is_first = widths[line] > 2 * reach[line] + 1
            # A spread about the first middle is no published figure, so it is asked only where that saves rounds.
            spreads = known.deviations[line] * (not is_first or reach[line] > _AT_ONCE)
            plans.append((_guesses(known.means[line], reach[line], most), _guesses(spreads, reach[line], most)))

        def own() -> Integers:
            terms = []
            for line, (means, spreads) in zip(places, plans, strict=True):
                count, total, squares = own_sums()[line] * 10.0 ** (known.decimals[line] * np.arange(3))
                shift = (known.centres[line] - origins[line]) * 10.0 ** known.decimals[line] + middles[line]
                squares += shift * (shift * count - 2 * total) - count / 12  # what a mean's rounding adds on average
                freedom = count - (self.lines.site.index == 0 and not self.lines.are_weighted)
                terms.append((total - count * (shift + means - 0.5 - middles[line])) / rows[line])
                terms.append((squares - freedom * (spreads - 0.5) ** 2) / spreads / rows[line])
            sizes = 1 + np.abs(np.concatenate([grid for plan in plans for grid in plan])) / _PARTS
            return np.asarray(np.rint(np.concatenate(terms) / sizes * _PARTS), np.int64)

        sizes = np.array([len(grid) for plan in plans for grid in plan])
        # A figure that lies on an edge is rounded up, whichever way the sites' terms were.
        limits = np.full((sizes.sum(), 1), -math.isqrt(self.lines.site.count) - 1)
        reached = count_reached(self.lines.site, "means and deviations", own, limits, sizes).reshape(-1, 2)

        found = deepcopy(known)
        for line, (means, spreads), (mean_place, spread_place) in zip(places, plans, reached, strict=True):
            found.means[line] = _bracket(known.means[line], means, mean_place)
            least, greatest = _bracket(known.deviations[line], spreads, spread_place)
            if widths[line] > 1 and widths[line] ** 2 > least / 8:  # The spread about the middle is not the deviation.
                offsets = found.means[line] - middles[line] + [-0.5, 0.5]
                taken = np.abs(offsets).max() ** 2 * (1 + 1 / max(rows[line] - 1, 1)), max(*offsets * [1, -1], 0) ** 2
                squares = np.maximum(np.array([max(least - 0.5, 0), greatest + 0.5]) ** 2 - taken, 0)
                least = np.floor(np.sqrt(squares[0]))  # The next spread is about the next middle.
                greatest = np.ceil(np.sqrt(squares[1] + (np.ptp(found.means[line]) + 1) ** 2 / 2)) + 1
            found.deviations[line] = least, greatest
            found.open[line] = least < greatest or np.ptp(found.means[line]) > 0
            if not found.open[line] and greatest < _FEWEST_DIGITS and found.may_refine[line]:
                found.means[line] = (found.means[line] + [-0.5, 0.5]) * 10**_MORE_DECIMALS
                found.deviations[line] = 0, (greatest + 1) * 10**_MORE_DECIMALS
                found.decimals[line] += _MORE_DECIMALS
                found.open[line], found.may_refine[line] = True, False
        return found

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


def _guesses(bracket: Floats, reach: float, most: int) -> Floats:
    """Choose the digits that a figure is asked to reach: even ones within its likely reach, and a few beyond."""
    low, high = bracket.clip(-reach, reach) if np.ptp(bracket) > 2 * reach else bracket
    count = int(min(high - low, max(_AT_ONCE, 12 * math.sqrt(high - low)), most))
    guesses = np.unique(
        [*np.ceil(np.linspace(low, high, count + 1)), high + 1, *np.outer(reach * _TAILS, [-1, 1]).flat]
    )
    return np.asarray(guesses[(guesses > bracket[0]) & (guesses <= bracket[1])])


def _bracket(before: Floats, guesses: Floats, reached: int) -> Floats:
    return np.asarray(np.array([before[0], *guesses, before[1] + 1])[reached : reached + 2] - [0, 1])
