"""The schema of a private run: the codebook's columns, with their distributions from noisy counts."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hedgerow.data.codebook import Entry
from hedgerow.data.left_out import LeftOut
from hedgerow.data.rows import codes_of, numbers_of
from hedgerow.data.table import Table
from hedgerow.exchange.releases import Release
from hedgerow.exchange.row_terms import RowTerms, noisy_sum
from hedgerow.exchange.site import Site
from hedgerow.storage.records import Floats, Integers, record

CELLS = 64
_POWERS = 2.0 ** np.arange(-14, 50)
MAGNITUDES = np.concatenate([-_POWERS[::-1], _POWERS])
CLEAR = 4.0  # deviations of the noise, past which a count of magnitudes is taken as real
RANGES_SHARE = 0.1
NO_RANGE = LeftOut("no_range")
Ends = tuple[float, float]


@dataclass(frozen=True)
class Cells:
    """How a column's rows are counted, with the missing ones last.

    A number has a cell for the least value of its range, where many columns pile up, and then `CELLS` equal ones.
    """

    name: str
    entry: Entry
    ends: Ends | None = None

    @property
    def size(self) -> int:
        return 1 + (len(self.entry.categories) or 1 + CELLS)

    @property
    def edges(self) -> Floats:
        """The ends of a number's cells. The first cell has no width."""
        assert self.ends is not None
        return np.append(self.ends[0], np.linspace(*self.ends, CELLS + 1))

    def places(self, table: Table) -> Integers:
        if self.entry.categories:
            return codes_of(table, self.name, self.entry.keys) % self.size
        values = values_of(table, self.name, self.entry)
        return np.where(np.isnan(values), self.size - 1, np.searchsorted(self.edges[1:-1], values))


@record
class Histogram:
    """A column's estimated rows in each cell, its missing ones, and the deviation of the noise in a cell's count."""

    counts: Floats
    missing: float
    sd: float


@record
class Counted:
    """`noise` is the deviation that a count would have with the run's whole budget, if `honest_sites` add enough."""

    rows: float
    histograms: list[Histogram]
    noise: float
    honest_sites: int


def values_of(table: Table, name: str, entry: Entry) -> Floats:
    """A column's numbers, or its dates in days."""
    return numbers_of(table, name, "date" if entry.type == "date" else "")


def with_ranges(
    site: Site, table: Table, entries: Mapping[str, Entry]
) -> tuple[list[Cells], dict[str, LeftOut], float]:
    """The columns that can be counted, why the others cannot, and the share of the budget that it took to tell."""
    unbounded = [name for name, entry in entries.items() if not (entry.categories or entry.range)]
    found = _find_ranges(site, table, unbounded) if unbounded else {}
    left_out = {name: NO_RANGE for name in unbounded if name not in found}
    columns = [Cells(name, own, own.range or found.get(name)) for name, own in entries.items() if name not in left_out]
    return columns, left_out, RANGES_SHARE * bool(unbounded)


def _find_ranges(site: Site, table: Table, names: list[str]) -> dict[str, Ends]:
    """From counts by powers of two. Too few rows give none."""
    size = len(MAGNITUDES) + 2

    def cells(rows: slice) -> tuple[Integers, float]:
        values = np.column_stack([numbers_of(table.take(np.arange(len(table))[rows]), name) for name in names])
        places = np.where(np.isnan(values), size - 1, np.searchsorted(MAGNITUDES, values))
        return places + size * np.arange(len(names)), 1

    release = Release("magnitudes", "counts", sensitivity=len(names) ** 0.5, budget_share=RANGES_SHARE)
    noisy = noisy_sum(site, release, RowTerms.of_cells(cells, size * len(names)))
    edges, ranges = np.concatenate([[2 * MAGNITUDES[0]], MAGNITUDES, [2 * MAGNITUDES[-1]]]), {}
    for name, counts in zip(names, noisy.values.reshape(len(names), size)[:, :-1], strict=True):
        if len(clear := np.flatnonzero(counts > CLEAR * noisy.sd)):
            low, high = edges[clear[0]], edges[clear[-1] + 1]
            # The next cell on either side may hold a tail that the noise hides.
            wider = low / 2 if low > 0 else 2 * low, 2 * high if high > 0 else high / 2
            ranges[name] = 0.0 if low == -_POWERS[0] else float(wider[0]), float(wider[1])
    return ranges


def count_cells(site: Site, table: Table, columns: list[Cells], emphasis: Mapping[str, float], share: float) -> Counted:
    """The network's rows, and each column's histogram. A column with more `emphasis` gets less noise."""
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
    return Counted(rows, histograms, noisy.sd / length * share**0.5, noisy.honest_sites)


def denoised(counts: Floats, sd: float, rows: float, ordered: bool) -> Histogram:
    """The likeliest counts that add up to `rows`. Where noise drowns them, they are even, and nothing is missing."""
    counts = counts + (rows - counts.sum()) / len(counts)
    missing = _if_clear(counts[-1], sd, rows)
    if not ordered:
        return Histogram(_shrunk(counts[:-1], rows - missing, sd), missing, sd)
    least = _if_clear(counts[0], sd, rows - missing)
    return Histogram(np.append(least, _by_halves(counts[1:-1], rows - missing - least, sd)), missing, sd)


def _if_clear(count: float, sd: float, rows: float) -> float:
    return float(np.clip(count - 2 * sd**2 / count, 0, 0.999 * rows)) if count > 0 else 0.0


def _shrunk(counts: Floats, total: float, sd: float) -> Floats:
    """Shrunk towards even by James and Stein's rule."""
    gaps = counts - counts.mean()
    return nearest_counts(gaps * max(1 - (len(counts) - 1) * sd**2 / max(float(gaps @ gaps), 1e-12), 0), total)


def nearest_counts(counts: Floats, total: float) -> Floats:
    """The nearest counts that are not negative and add up to the total.

    >>> nearest_counts(np.array([7.0, -2.0, 5.0]), 10).tolist()
    [6.0, 0.0, 4.0]
    """
    falling = np.sort(counts)[::-1]
    excess = float(((np.cumsum(falling) - total) / np.arange(1, len(counts) + 1)).max())
    return np.maximum(counts - excess, 0)


def _by_halves(counts: Floats, total: float, sd: float) -> Floats:
    """Split the total between the two halves of the cells as far as their difference stands out, and so on down."""
    masses = np.array([total])
    while len(masses) < len(counts):
        first, second = counts.reshape(len(masses), 2, -1).sum(axis=2).T
        signal, noise = 0.3 * masses**2, len(counts) / len(masses) * sd**2
        gaps = np.clip((first - second) * signal / (signal + noise), -masses, masses)
        masses = np.column_stack([masses + gaps, masses - gaps]).ravel() / 2
    return masses


def quantiles(column: Cells, counts: Floats, shares: Floats) -> Floats:
    """Of a number, taking the rows in a cell to be spread evenly."""
    return np.asarray(np.interp(shares, np.append(0, np.cumsum(counts + 1e-9)) / (counts + 1e-9).sum(), column.edges))


def centre_and_scale(column: Cells, counts: Floats) -> tuple[float, float]:
    """A number's mean and standard deviation."""
    middles, weights = (column.edges[1:] + column.edges[:-1]) / 2, counts + 1e-9
    centre = float(np.average(middles, weights=weights))
    spread = np.average((middles - centre) ** 2 + np.diff(column.edges) ** 2 / 12, weights=weights)
    return centre, float(np.sqrt(spread))
