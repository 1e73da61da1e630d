"""A numeric column's range, scale and quantiles, from integer counts that sites can sum.

Raw moments fail on timestamps, on one wild value and under fixed-point masks. Counts do not, and they give the same
answer however the rows are split. A float's bits, read as an integer, keep its order, so a cell is a run of such keys:
a start, and a width that is a power of two.
"""

import numpy as np

from hedgerow.data.schema import Numeric
from hedgerow.storage.records import Booleans, Floats, Integers, record

REFINEMENTS = 2
MOST_KNOTS = 129

_COARSE_SHIFT = 50  # keeps the exponent and two bits: four cells an octave
_SMALLEST, _LARGEST = 2.0**-64, 2.0**64
_LEAST_TO_CUT = 5
_FENCE = 50  # a value further than this many spreads from the bulk is wild


@record
class Cells:
    """Disjoint cells in increasing order. Cell i holds the keys from `starts[i]`, `2 ** shifts[i]` of them."""

    starts: Integers
    shifts: Integers
    counts: Integers


def _keys(values: Floats) -> Integers:
    magnitudes = np.minimum(np.abs(values), _LARGEST)
    return np.where(magnitudes < _SMALLEST, 0, magnitudes.view(np.int64)) * np.sign(values).astype(np.int64)


def _values(keys: Integers) -> Floats:
    values: Floats = np.abs(keys).view(np.float64) * np.sign(keys)
    return values


def coarse_grid() -> Cells:
    """The fixed first grid: both signs from 2^-64 to 2^64, and a cell for zero."""
    low, high = _keys(np.array([_SMALLEST, _LARGEST])) >> _COARSE_SHIFT
    positive = np.arange(low, high + 1) << _COARSE_SHIFT
    starts = np.concatenate([-positive[::-1], [0], positive])
    return Cells(starts, np.where(starts == 0, 0, _COARSE_SHIFT), np.zeros_like(starts))


def cell_budget(columns: int) -> int:
    """The pieces that one column may be cut into at a time."""
    return int(np.clip(2**20 // max(columns, 1), 1024, 16384))


def cuts(cells: Cells, budget: int) -> Integers:
    """For each cell, log2 of the pieces to cut it into, in proportion to its count. 0 leaves it whole."""
    share = cells.counts / max(cells.counts[cells.starts != 0].sum(), 1)
    bits = np.floor(np.log2(np.maximum(share * budget, 1))).astype(np.int64)
    return np.where((cells.counts >= _LEAST_TO_CUT) & (share >= 1 / 256), np.minimum(bits, cells.shifts), 0)


def count(values: Floats, cells: Cells, bits: Integers) -> Integers:
    """A site's counts in the pieces of the cells."""
    keys = _keys(values[~np.isnan(values)])
    cell = np.searchsorted(cells.starts, keys, side="right") - 1
    ends = np.cumsum(1 << bits)
    piece = (ends - (1 << bits))[cell] + ((keys - cells.starts[cell]) >> (cells.shifts - bits)[cell])
    return np.bincount(piece, minlength=ends[-1] if len(ends) else 0)


def occupied(cells: Cells, bits: Integers, counts: Integers) -> Cells:
    """The pieces that hold rows, given their network-wide counts."""
    ends = np.cumsum(1 << bits)
    piece = np.flatnonzero(counts)
    cell = np.searchsorted(ends, piece, side="right")
    shifts = (cells.shifts - bits)[cell]
    return Cells(cells.starts[cell] + ((piece - (ends - (1 << bits))[cell]) << shifts), shifts, counts[piece])


def describe(name: str, cells: Cells, missing: int, source: str = "", part: str = "") -> Numeric:
    """Summarise a column that has values. A cell stands at its start, which is exact for whole numbers."""
    values, counts = _values(cells.starts), cells.counts
    tame = np.flatnonzero(_within_fence(values, counts))
    first, last = tame[0], tame[-1]
    top = _values(cells.starts[[last]] + (1 << cells.shifts[[last]]) - 1)[0]
    values = np.clip(values, values[first], values[last])
    centre = values[first] + np.average(values - values[first], weights=counts)
    scale = np.sqrt(np.average((values - centre) ** 2, weights=counts))
    ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
    knots = first + _knots(counts[tame])
    low, high = float(values[first]), float(top if last > first else values[first])
    return Numeric(
        name, float(centre), float(scale) or 1.0, low, high, values[knots], ranks[knots], missing, source, part
    )


def _within_fence(values: Floats, counts: Integers) -> Booleans:
    """The bulk is the commonest value and the middle 80% of the rest, since many columns are mostly zero."""
    if len(values) <= 2:
        return np.ones(len(values), dtype=bool)
    # The median breaks a tie, so that a wild value is not taken for the commonest.
    median = np.searchsorted(np.cumsum(counts), counts.sum() / 2)
    mode = median if counts[median] == counts.max() else counts.argmax()
    below = np.cumsum(np.where(np.arange(len(counts)) == mode, 0, counts))
    margin = min(max(1, below[-1] // 10), (below[-1] - 1) // 2)
    bulk = values[[mode, *np.searchsorted(below, [margin + 1, below[-1] - margin])]]
    reach = _FENCE * np.ptp(bulk)
    tame: Booleans = (values >= bulk.min() - reach) & (values <= bulk.max() + reach)
    return tame


def _knots(counts: Integers) -> Integers:
    """Both ends, every frequent value, and even quantiles of the others."""
    if len(counts) <= MOST_KNOTS:
        return np.arange(len(counts))
    frequent = counts >= counts.sum() / 32
    below = np.cumsum(np.where(frequent, 0, counts))
    quantiles = np.searchsorted(below, np.linspace(0, below[-1], MOST_KNOTS - int(frequent.sum()))[1:-1])
    return np.unique(np.concatenate([[0, len(counts) - 1], np.flatnonzero(frequent), quantiles]))
