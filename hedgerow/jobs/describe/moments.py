"""Find a measurement's mean and standard deviation in each line, so that no exact sum is dominated by a few rows.

1. The sites count, with noise, the units beyond some distances from each line's median. That says how far out one would
   have to lie to outweigh all the others.
2. They learn whether any does. Such a line is *dominated*, and has no mean, which would give that person's value.
3. They sum the other lines exactly, if their counts were. What is left is clipped and summed with noise.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hedgerow.counting.distributions import Distribution
from hedgerow.data.encoding import OTHER
from hedgerow.disclosure.floor import Groups
from hedgerow.disclosure.tables import DOMINANCE, count_noisily
from hedgerow.exchange.releases import Release
from hedgerow.jobs.describe.counts import Counts
from hedgerow.jobs.describe.lines import Lines
from hedgerow.numerics.sums import narrowed, widened
from hedgerow.storage.records import Booleans, Floats, Integers

# In spreads. The first only tells the rows that differ from the median at all.
_DISTANCES = np.array([1e-3, *np.exp2(np.arange(-2, 22))])
_NEAREST_FENCE = 5  # spreads; no nearer value is an outlier, however small its line


@dataclass(frozen=True)
class MomentCounter:
    """One site's part in summing the measurement `name`. Each public method is one round.

    Attributes
    ----------
    lines, name, distribution
        The lines, the column, and its noisy histogram.
    medians, spread
        About each line's median, and the range between the quartiles of all the rows.
    """

    lines: Lines
    name: str
    distribution: Distribution
    medians: Floats
    spread: float

    def fences(self) -> Floats:
        """Give the distance from each line's median, in spreads, beyond which one unit would dominate the line."""

        def own_counts() -> list[Integers]:
            return [np.array([(own[:, None] > _DISTANCES).sum(axis=0) for own in self._distances()])]

        floor = self.lines.floor
        (counts,), (large,) = count_noisily(self.lines.site, "rows far from the median", floor, own_counts)
        large = np.logical_and.accumulate(large, axis=1)
        # The distances double, so this is about half of the sum of squares.
        squares = (np.maximum(counts, 1) * large) @ np.diff(_DISTANCES**2, prepend=0)
        fences = np.maximum(np.sqrt(DOMINANCE * 2 * squares), _NEAREST_FENCE)
        return np.asarray(np.where(large[:, 0], fences, _DISTANCES[0]))

    def dominated(self, fences: Floats) -> Booleans:
        """Say which lines have a unit beyond their fence. Without a floor, none counts."""

        def own() -> Booleans:
            is_beyond = [(own > fence).any() for own, fence in zip(self._distances(), fences, strict=True)]
            return np.asarray(np.array(is_beyond) & self.lines.floor.is_small(1))

        return self.lines.site.anywhere("an outlier", own)

    def summarise(self, counts: Counts, dominated: Booleans) -> Floats:
        """Give each line's mean and deviation, as (lines, 2), with NaN where they are not to be shown."""
        lines, floor, rows = self.lines, self.lines.floor, counts.rows[:, OTHER]
        is_shown = ~counts.hidden[:, OTHER] & (rows > 0) & ~dominated
        is_exact = is_shown & counts.summed & (lines.are_parts | ~dominated.any())
        is_noisy = ~is_exact & np.where(lines.are_parts, counts.hidden[:, OTHER] | (rows > 0), is_shown)
        is_noisy[0] &= not lines.by
        centre, scale = self.distribution.centre_and_scale(floor)
        scale = scale or self.spread

        def own_exact() -> object:
            own = zip(lines.values(self.name), self.medians, is_exact, strict=True)
            return widened(np.array([_sums((values - median) / scale) * is_on for (values, _), median, is_on in own]))

        def own_noisy() -> Floats:
            clipped = [values.clip(*self.distribution.range(floor)) for values, _ in lines.values(self.name)]
            return np.array([_sums((values - centre) / scale) for values in clipped])[is_noisy]

        exact, noisy = lines.site.together(
            lambda: lines.site.sum(Release("measurements", "moments", exact="the published means"), own_exact),
            lambda: lines.site.sum(Release("clipped measurements", "moments", per_row=lines.group_size), own_noisy),
        )
        sums, origins = np.array(narrowed(exact)), np.where(is_exact, self.medians, centre)
        sums[is_noisy] = noisy
        if not is_exact[0] and lines.by:  # Everyone's sums are those of the parts, moved to one origin.
            (totals, halves), shifts = sums[lines.are_parts].T, (origins[lines.are_parts] - centre) / scale
            moved = totals + rows[lines.are_parts] * shifts
            sums[0] = moved.sum(), (halves + shifts * (totals + moved) / 2).sum()
            rows = np.append(rows[lines.are_parts].sum(), rows[1:])
        with np.errstate(all="ignore"):
            means = sums[:, 0] / rows
            deviations = np.sqrt(np.maximum(2 * sums[:, 1] - rows * means**2, 0) / (rows - 1))
        return np.where(is_shown[:, None], np.column_stack([origins + scale * means, scale * deviations]), np.nan)

    def _distances(self) -> list[Floats]:
        """Each unit's distance from its line's median, in spreads. A group's is the root of its summed squares."""
        own = zip(self.lines.values(self.name), self.medians, strict=True)
        return [np.sqrt(unit_squares((values - median) / self.spread, groups)) for (values, groups), median in own]


def unit_squares(values: Floats, groups: Groups) -> Floats:
    """Sum the squares of some values over each group, if they have groups."""
    squares = values.clip(-1e100, 1e100) ** 2
    return squares if groups is None else np.bincount(pd.factorize(groups)[0], squares).astype(np.float64)


def _sums(values: Floats) -> Floats:
    """The sum, and half the sum of squares, which a standardised row adds about as much to."""
    values = values.clip(-1e100, 1e100)
    return np.array([values.sum(), values @ values / 2])
