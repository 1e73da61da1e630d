"""Counting a private run's columns: histograms over cells that the codebook fixes, with the noise taken out again.

Only the sums with noise leave a site. All the rest is arithmetic on their totals, and so costs no privacy.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hedgerow.counting.noisy_counts import nearest_counts
from hedgerow.data.codebook import Entry
from hedgerow.data.left_out import LeftOut
from hedgerow.data.rows import codes_of, numbers_of
from hedgerow.data.table import Table
from hedgerow.exchange.releases import Release
from hedgerow.exchange.row_terms import RowTerms, noisy_sum
from hedgerow.exchange.site import Site
from hedgerow.storage.records import Floats, Integers, record

CELLS = 64  # a power of two, since the noise is taken out by halving the range again and again
_POWERS = 2.0 ** np.arange(-14, 50)  # from about 1e-4 to 1e15, which spans what tables measure
MAGNITUDES = np.concatenate([-_POWERS[::-1], _POWERS])
CLEAR = 4.0  # deviations of the noise, past which a count of magnitudes is taken as real
RANGES_SHARE = 0.1  # of the budget, for finding the ranges that the codebook lacks
_MOST_IN_ONE_CELL = 0.999  # of the rows, so that some are left for the other cells
_HALVES_VARIANCE = 0.3  # the prior variance of the difference between two halves, relative to their squared total
_TINY = 1e-9  # added to counts, so that an empty histogram still has quantiles
NO_RANGE = LeftOut("no_range")
Ends = tuple[float, float]


@dataclass(frozen=True)
class Binning:
    """How a column's rows are counted, with the missing ones last.

    A number has a cell for the least value of its range, where many columns pile up, and then `CELLS` equal ones.
    """

    name: str
    entry: Entry
    ends: Ends | None = None

    @property
    def size(self) -> int:
        """The number of cells."""
        return 1 + (len(self.entry.categories) or 1 + CELLS)

    @property
    def edges(self) -> Floats:
        """The ends of a number's cells. The first cell has no width."""
        assert self.ends is not None
        return np.append(self.ends[0], np.linspace(*self.ends, CELLS + 1))

    def places(self, table: Table) -> Integers:
        """Give the cell of each of the table's rows."""
        if self.entry.categories:
            return codes_of(table, self.name, self.entry.keys) % self.size
        values = values_of(table, self.name, self.entry)
        return np.where(np.isnan(values), self.size - 1, np.searchsorted(self.edges[1:-1], values))


@record
class NoisyHistogram:
    """A column's estimated rows in each cell, its missing ones, and the deviation of the noise in a cell's count."""

    counts: Floats
    missing: float
    sd: float


@record
class NoisyCounts:
    """`noise` is the deviation that a count would have with the run's whole budget, if `honest_sites` add enough."""

    rows: float
    histograms: list[NoisyHistogram]
    noise: float
    honest_sites: int


def values_of(table: Table, name: str, entry: Entry) -> Floats:
    """Read a column's numbers, or its dates in days."""
    return numbers_of(table, name, "date" if entry.type == "date" else "")


def with_ranges(
    site: Site, table: Table, entries: Mapping[str, Entry]
) -> tuple[list[Binning], dict[str, LeftOut], float]:
    """Give each column its cells, and spend some of the budget on finding any range that the codebook lacks.

    Returns
    -------
    columns, left_out, share
        The columns that can be counted, why the others cannot, and the share of the budget that was spent.
    """
    unbounded = [name for name, entry in entries.items() if not (entry.categories or entry.range)]
    found = _find_ranges(site, table, unbounded) if unbounded else {}
    left_out = {name: NO_RANGE for name in unbounded if name not in found}
    columns = [
        Binning(name, own, own.range or found.get(name)) for name, own in entries.items() if name not in left_out
    ]
    return columns, left_out, RANGES_SHARE if unbounded else 0.0


def _find_ranges(site: Site, table: Table, names: list[str]) -> dict[str, Ends]:
    """Find columns' ranges from their counts by powers of two. A column with too few rows gets none."""
    size = len(MAGNITUDES) + 2

    def cells(rows: slice) -> tuple[Integers, float]:
        values = np.column_stack([numbers_of(table.take(np.arange(len(table))[rows]), name) for name in names])
        places = np.where(np.isnan(values), size - 1, np.searchsorted(MAGNITUDES, values))
        return places + size * np.arange(len(names)), 1

    release = Release("magnitudes", "counts", sensitivity=len(names) ** 0.5, budget_share=RANGES_SHARE)
    noisy = noisy_sum(site, release, RowTerms.of_cells(cells, size * len(names)))
    edges, ranges = np.concatenate([[2 * MAGNITUDES[0]], MAGNITUDES, [2 * MAGNITUDES[-1]]]), {}
    for name, counts in zip(names, noisy.values.reshape(len(names), size)[:, :-1], strict=True):
        clear = np.flatnonzero(counts > CLEAR * noisy.sd)
        if len(clear):
            low, high = edges[clear[0]], edges[clear[-1] + 1]
            # The next cell on either side may hold a tail that the noise hides.
            lower = low / 2 if low > 0 else 2 * low
            upper = 2 * high if high > 0 else high / 2
            starts_at_zero = low == -_POWERS[0]
            ranges[name] = (0.0 if starts_at_zero else float(lower), float(upper))
    return ranges


def count_cells(
    site: Site, table: Table, columns: list[Binning], emphasis: Mapping[str, float], share: float
) -> NoisyCounts:
    """Spend a `share` of the budget on counting the network's rows and each column's histogram.

    A column with more `emphasis` than 1 gets less noise.
    """
    weights = np.array([emphasis.get(column.name, 1.0) for column in columns])
    starts = np.cumsum([0, *(column.size for column in columns)])

    def cells(rows: slice) -> tuple[Integers, Floats]:
        every = site.cached("cells", lambda: np.column_stack([column.places(table) for column in columns]))
        return every[rows] + starts[:-1], weights

    length = float(np.linalg.norm(weights))
    release = Release("histograms", "counts", sensitivity=length, budget_share=share)
    noisy = noisy_sum(site, release, RowTerms.of_cells(cells, int(starts[-1])))
    counts = [part / weight for part, weight in zip(np.split(noisy.values[:, 0], starts[1:-1]), weights, strict=True)]
    precisions = weights**2 / np.diff(starts)
    rows = max(float(np.average([part.sum() for part in counts], weights=precisions)), 1.0)
    found = zip(counts, noisy.sd / weights, columns, strict=True)
    histograms = [denoised(part, float(sd), rows, not column.entry.categories) for part, sd, column in found]
    return NoisyCounts(rows, histograms, noisy.sd / length * share**0.5, noisy.honest_sites)


def denoised(counts: Floats, sd: float, rows: float, ordered: bool) -> NoisyHistogram:
    """Estimate the true counts, which add up to `rows`, from counts with noise of the deviation `sd`.

    The last count is of the missing cells. `ordered` says that the others are a number's. Where the noise drowns the
    counts, the estimate is even, and nothing is missing.
    """
    counts = counts + (rows - counts.sum()) / len(counts)
    missing = _if_clear(counts[-1], sd, rows)
    if not ordered:
        return NoisyHistogram(_shrunk(counts[:-1], rows - missing, sd), missing, sd)
    least = _if_clear(counts[0], sd, rows - missing)
    return NoisyHistogram(np.append(least, _by_halves(counts[1:-1], rows - missing - least, sd)), missing, sd)


def _if_clear(count: float, sd: float, rows: float) -> float:
    """Shrink a count to zero as far as the noise could have made it."""
    return float(np.clip(count - 2 * sd**2 / count, 0, _MOST_IN_ONE_CELL * rows)) if count > 0 else 0.0


def _shrunk(counts: Floats, total: float, sd: float) -> Floats:
    """Shrink counts towards even ones by James and Stein's rule."""
    gaps = counts - counts.mean()
    return nearest_counts(gaps * max(1 - (len(counts) - 1) * sd**2 / max(float(gaps @ gaps), 1e-12), 0), total)


def _by_halves(counts: Floats, total: float, sd: float) -> Floats:
    """Split the total between the two halves of the cells as far as their difference stands out, and so on down."""
    masses = np.array([total])
    while len(masses) < len(counts):
        first, second = counts.reshape(len(masses), 2, -1).sum(axis=2).T
        signal, noise = _HALVES_VARIANCE * masses**2, len(counts) / len(masses) * sd**2
        gaps = np.clip((first - second) * signal / (signal + noise), -masses, masses)
        masses = np.column_stack([masses + gaps, masses - gaps]).ravel() / 2
    return masses


def quantiles(column: Binning, counts: Floats, shares: Floats) -> Floats:
    """Give a number's quantiles at these shares, taking the rows in a cell to be spread evenly."""
    return np.asarray(np.interp(shares, np.append(0, np.cumsum(counts + _TINY)) / (counts + _TINY).sum(), column.edges))


def centre_and_scale(column: Binning, counts: Floats) -> tuple[float, float]:
    """Estimate a number's mean and standard deviation."""
    middles, weights = (column.edges[1:] + column.edges[:-1]) / 2, counts + _TINY
    centre = float(np.average(middles, weights=weights))
    spread = np.average((middles - centre) ** 2 + np.diff(column.edges) ** 2 / 12, weights=weights)
    return centre, float(np.sqrt(spread))
