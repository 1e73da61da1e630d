"""A numeric column's range, scale and quantiles, from integer counts that sites can sum.

Raw moments fail on timestamps, on one wild value and under fixed-point masks. Counts do not, and they give the same
answer however the rows are split. A float's bits, read as an integer, keep its order, so a cell is a run of such keys:
a start, and a width that is a power of two. A cell is cut into no more pieces than its rows could fill to the floor.
"""

import math

import numpy as np

from hedgerow.data.schema import Numeric
from hedgerow.storage.records import Booleans, Floats, Integers, record

MOST_KNOTS = 129

_COARSE_SHIFT = 50  # keeps the exponent and two bits: four cells an octave
_SMALLEST, _LARGEST = 2.0**-64, 2.0**64
_FENCE = 50  # a value further than this many spreads from the bulk is wild
_LIMB_BITS, _WORD_BITS, _WORDS = 13, 26, 6
_ZOOM_DEVIATIONS = 4
_INSIDE = 0.382  # of a cell's width, where no round number lies


@record
class Cells:
    """Disjoint cells in increasing order. Cell i holds the keys from `starts[i]`, at most `2 ** shifts[i]` of them.

    `unit_counts` counts the groups in each cell or, where there are no groups, the rows again.
    """

    starts: Integers
    shifts: Integers
    counts: Integers
    unit_counts: Integers

    def fullest(self) -> tuple[int, int]:
        """The first key of the cell with the most rows, and the key after its last."""
        if not len(self.counts):
            return 0, 0
        cell = self.counts.argmax()
        return int(self.starts[cell]), int(self.starts[cell] + (1 << self.shifts[cell]))


def _keys(values: Floats) -> Integers:
    magnitudes = np.minimum(np.abs(values), _LARGEST)
    return np.where(magnitudes < _SMALLEST, 0, magnitudes.view(np.int64)) * np.sign(values).astype(np.int64)


def values_of(keys: Integers) -> Floats:
    """The numbers that these keys stand for."""
    values: Floats = np.abs(keys).view(np.float64) * np.sign(keys)
    return values


def coarse_grid() -> Cells:
    """The fixed first grid: both signs from 2^-64 to 2^64, and a cell for zero."""
    low, high = _keys(np.array([_SMALLEST, _LARGEST])) >> _COARSE_SHIFT
    positive = np.arange(low, high + 1) << _COARSE_SHIFT
    starts = np.concatenate([-positive[::-1], [0], positive])
    return Cells(starts, np.where(starts == 0, 0, _COARSE_SHIFT), *np.zeros((2, len(starts)), np.int64))


def cell_budget(columns: int) -> int:
    """The pieces that one column may be cut into at a time."""
    return int(np.clip(2**20 // max(columns, 1), 1024, 16384))


def cut(cells: Cells, budget: int, floor: int) -> Cells:
    """The pieces of the cells, yet to be counted. A cell gets pieces in proportion to its rows."""
    share = cells.counts / max(cells.counts[cells.starts != 0].sum(), 1)
    pieces = np.minimum(share * budget, cells.unit_counts / floor)
    bits = np.minimum(np.floor(np.log2(np.maximum(pieces, 1))).astype(np.int64), cells.shifts)
    cell = np.repeat(np.arange(len(bits)), 1 << bits)
    shifts, piece = (cells.shifts - bits)[cell], np.arange(len(cell)) - np.searchsorted(cell, cell)
    return Cells(cells.starts[cell] + (piece << shifts), shifts, *np.zeros((2, len(cell)), np.int64))


def cell_of(values: Floats, cells: Cells) -> Integers:
    """Each value's cell, or -1 where it is missing."""
    places = np.searchsorted(cells.starts, _keys(np.nan_to_num(values)), side="right") - 1
    return np.where(np.isnan(values), -1, places)


def count_rows(values: Floats, cells: Cells) -> Integers:
    """The rows in each cell. Sorting them is many times quicker than looking each one up."""
    keys = np.sort(_keys(values[~np.isnan(values)]))
    return np.diff(np.searchsorted(keys, cells.starts), append=len(keys))


def is_within(values: Floats, keys: tuple[int, int]) -> Booleans:
    """Which values lie in a run of keys."""
    found = _keys(np.nan_to_num(values))
    return np.asarray((found >= keys[0]) & (found < keys[1]) & ~np.isnan(values))


def value_of(key: int) -> float:
    return float(values_of(np.array([key]))[0])


def occupied(cells: Cells, counts: Integers, unit_counts: Integers) -> Cells:
    """The cells that hold rows, given their network-wide counts."""
    held = np.flatnonzero(counts)
    return Cells(cells.starts[held], cells.shifts[held], counts[held], unit_counts[held])


def has_moments(cells: Cells, floor: int) -> bool:
    """Whether the fullest cell's moments are summed. Two moments of two rows would give both values."""
    return bool(len(cells.counts) and cells.unit_counts[cells.counts.argmax()] > 2 * floor)


def moments(values: Floats, keys: tuple[int, int]) -> Integers:
    """The sum and the sum of squares of the keys in one cell, from its start, as words that add up exactly."""
    offsets = _keys(values[is_within(values, keys)]) - keys[0]
    limbs = ((offsets >> _LIMB_BITS * np.arange(4)[:, None]) % 2**_LIMB_BITS).astype(np.float64)
    total = sum(int(part) << _LIMB_BITS * place for place, part in enumerate(limbs.sum(axis=1)))
    squares = sum(int(part) << _LIMB_BITS * sum(place) for place, part in np.ndenumerate(limbs @ limbs.T))
    return np.array(
        [[(each >> _WORD_BITS * word) % 2**_WORD_BITS for word in range(_WORDS)] for each in (total, squares)]
    )


def zoomed(grid: Cells, coarse: Cells, words: Integers, budget: int, floor: int) -> Cells:
    """The grid, with finer cells around the mean of the fullest coarse cell if its rows crowd into a sliver of it.

    That rescues a column such as 1e12 plus small changes. `words` is the sum of that cell's `moments`.
    """
    if not has_moments(coarse, floor):
        return grid
    total, squares = (sum(word << _WORD_BITS * place for place, word in enumerate(each)) for each in words.tolist())
    cell, (start, end) = coarse.counts.argmax(), coarse.fullest()
    rows, pieces = int(coarse.counts[cell]), min(budget, int(coarse.unit_counts[cell]) // floor)
    mean, reach = start + total // rows, _ZOOM_DEVIATIONS * math.isqrt(rows * squares - total**2) // rows
    shift = (2 * reach // pieces).bit_length()
    if reach >= (end - start) // pieces:
        return grid
    finer = np.arange(max(mean - reach, start) >> shift, (min(mean + reach, end - 1) >> shift) + 1) << shift
    outside = (grid.starts < finer[0]) | (grid.starts > finer[-1])
    starts = np.union1d(grid.starts[outside], np.append(finer, finer[-1] + (1 << shift)))
    return Cells(starts, np.full(len(starts), shift), *np.zeros((2, len(starts)), np.int64))


def describe(name: str, cells: Cells, missing: int, floor: int, source: str = "", part: str = "") -> Numeric:
    """Summarise a column that has values, from bins that each reach the floor.

    A cell that reaches it stands at its start, which is exact for whole numbers. Thinner ones stand at their mean. So
    neither a knot nor an end of the range is the value of one row.
    """
    values = values_of(cells.starts)
    if floor > 1:  # the lowest cell's start may be one row's value
        values[0] = value_of(int(cells.starts[0]) + int(_INSIDE * 2 ** int(cells.shifts[0])))
    tame = values[_within_fence(values, cells.counts)]
    values, counts = _bins(np.clip(values, tame[0], tame[-1]), cells.counts, cells.unit_counts, floor)
    centre = values[0] + np.average(values - values[0], weights=counts)
    scale = np.sqrt(np.average((values - centre) ** 2, weights=counts))
    ranks, knots = (np.cumsum(counts) - counts / 2) / counts.sum(), _knots(counts)
    low, high = values[[0, -1]].tolist()
    if floor == 1 and low < high:  # with no floor, the range holds every value that is not wild
        high = value_of(int((cells.starts + (1 << cells.shifts))[np.searchsorted(values_of(cells.starts), high)]) - 1)
    return Numeric(
        name, float(centre), float(scale) or 1.0, low, high, values[knots], ranks[knots], missing, source, part
    )


def _bins(values: Floats, counts: Integers, unit_counts: Integers, floor: int) -> tuple[Floats, Integers]:
    """Join neighbouring cells until each bin reaches the floor. A thin run between full cells joins the nearer."""
    full = unit_counts >= floor
    firsts, waiting = [0], 0
    for cell, held in enumerate(unit_counts.tolist()):
        joins_last = 0 < waiting < floor and full[cell] and len(firsts) > 1
        if joins_last and values[firsts[-1]] - values[firsts[-1] - 1] < values[cell] - values[cell - 1]:
            firsts[-1] = cell
        if (waiting := waiting + held) >= floor:
            firsts.append(cell + 1)
            waiting = 0
    firsts = firsts[:-1] or [0]
    offsets = values - np.repeat(values[firsts], np.diff([*firsts, len(values)]))
    means = values[firsts] + np.add.reduceat(offsets * counts, firsts) / np.add.reduceat(counts, firsts)
    means[np.add.reduceat(full, firsts) > 0] = values[full]
    distinct, places = np.unique(means, return_inverse=True)
    return distinct, np.bincount(places, np.add.reduceat(counts, firsts)).astype(np.int64)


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
