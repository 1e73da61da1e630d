"""Count the numbers of a column over the network: histograms, the quantiles that they give, and exact moments.

Raw sums of values fail on timestamps, on one wild value and under fixed-point masks. Whole-number counts do not, and
they give the same answer however the rows are split between the sites.

A float's bits, read as an integer, keep its order. That integer is its *key*, and a *cell* is a run of keys: a start,
and a width that is a power of two. The schema and the cohort table both take the same steps, with a `NumberCounter`:

1. The sites count their values in a fixed grid of coarse cells (`count_coarsely`).
2. They cut each cell in proportion to its rows, count again, and cut once more (`refine`). No cell is cut into more
   pieces than its rows could fill to the floor.
3. They count in that last grid. The schema reads a range, a scale and knots from it (`summarise`), and the cohort
   table its quartiles (`quantile`).

The floor counts *units*, which are rows or, under `--group`, groups.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from hedgerow.data.rows import numbers_of
from hedgerow.data.schema import Numeric
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Groups, count_units
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import Booleans, Floats, Integers, record

KeyRange = tuple[int, int]  # the first key of a run, and the key after its last

SMALLEST, LARGEST = 2.0**-64, 2.0**64  # a smaller magnitude counts as 0, and a larger one as the largest
_COARSE_SHIFT = 50  # keeps a float's exponent and two more bits, which gives four cells to each doubling

# A message has about a million cells for all its columns, within these limits for each.
_CELLS_IN_A_MESSAGE, _FEWEST_PIECES, _MOST_PIECES = 2**20, 1024, 16384
_ZOOM_DEVIATIONS = 4  # to either side of the mean, which by Chebyshev's inequality holds 15 rows in 16

MOST_KNOTS = 129  # the ends of 128 even stretches
_FREQUENT_SHARE = 1 / 32  # a value that so many rows hold is a knot of its own
_FENCE = 50  # a value that lies further than this many spreads from the bulk is wild
_INSIDE = 0.382  # of a cell's width, where no round number lies
_MOST_DECIMALS = 3  # values with more are taken as unrounded

# The product of two digits, summed over one batch of rows, is exact in a float. Words leave room to add up many sites.
_DIGITS, _DIGIT_BITS, _BATCH_ROWS = 10, 13, 2**16
_WORDS, _WORD_BITS = 8, 40


@record
class NumberCells:
    """Disjoint cells in increasing order, and their counts once those are known.

    Attributes
    ----------
    starts
        The first key of each cell.
    shifts
        Each cell holds at most `2 ** shift` keys.
    counts
        The rows in each cell.
    unit_counts
        The groups in each cell or, where there are no groups, the rows again.
    """

    starts: Integers
    shifts: Integers
    counts: Integers
    unit_counts: Integers

    @staticmethod
    def uncounted(starts: Integers, shifts: Integers) -> "NumberCells":
        """Make a grid that has yet to be counted."""
        zeros = np.zeros(len(starts), np.int64)
        return NumberCells(starts, shifts, zeros, zeros)

    @property
    def ends(self) -> Integers:
        """The key after the last of each cell."""
        return self.starts + (1 << self.shifts)

    def fullest(self) -> KeyRange:
        """Return the keys of the cell with the most rows, or none if there is no cell."""
        if not len(self.counts):
            return 0, 0
        cell = self.counts.argmax()
        return int(self.starts[cell]), int(self.ends[cell])


@record
class Refinement:
    """One column after its second count: the `counted` cells that hold rows, and the `last` grid, cut from those."""

    counted: NumberCells
    last: NumberCells


class NumberColumn(NamedTuple):
    """A column of numbers, or one `part` of a column of dates."""

    name: str
    part: str = ""

    @property
    def is_whole(self) -> bool:
        """Whether it holds all of its column, and not just the month, weekday or hour of a date."""
        return self.part in ("", "date")


@dataclass(frozen=True)
class NumberCounter:
    """One site's part in counting some columns. Each public method is one round, and keeps the columns' order.

    Attributes
    ----------
    site
        This site.
    table
        Its rows.
    groups
        Each row's group, if the run has groups.
    columns
        The columns to count.
    """

    site: Site
    table: Table
    groups: Groups
    columns: Sequence[NumberColumn]

    def count_coarsely(self) -> list[NumberCells]:
        """Count every column in the fixed first grid."""
        return self.count([coarse_grid()] * len(self.columns))

    def refine(self, coarse: Sequence[NumberCells], budget: int) -> list[Refinement]:
        """Cut the coarse cells, count the pieces, and cut those into each column's last grid.

        Parameters
        ----------
        coarse
            What `count_coarsely` returned.
        budget
            The most pieces that one column is cut into at a time.
        """
        site, floor = self.site, self.table.settings.min_category_count

        def own_moments() -> list[Integers]:
            return [
                _moments_of_fullest(numbers_of(self.table, *column), cells, floor)
                for column, cells in zip(self.columns, coarse, strict=True)
            ]

        grids = site.shared(lambda: [_cut(cells, budget, floor) for cells in coarse])
        counted, moments = site.together(
            lambda: site.shared(self.count, grids),
            lambda: site.sum(Release("fullest cells", "moments"), own_moments),
        )
        return [
            Refinement(second, _zoomed(_cut(second, budget, floor), first, words, budget, floor))
            for first, second, words in zip(coarse, counted, moments, strict=True)
        ]

    def count(self, grids: Sequence[NumberCells]) -> list[NumberCells]:
        """Count each column in its grid, and return the cells that hold rows."""

        def own_counts() -> Integers:
            """A row for the rows and, where there are groups, one for the groups. The columns lie side by side."""
            counts = [np.empty((1 if self.groups is None else 2, 0), np.int64)]
            for column, grid in zip(self.columns, grids, strict=True):
                values = numbers_of(self.table, *column)
                own = [count_rows(values, grid)]
                if self.groups is not None:
                    own.append(count_units(cell_of(values, grid), len(grid.starts), self.groups))
                counts.append(np.array(own))
            return np.hstack(counts)

        total = self.site.sum(Release("histograms", "counts"), own_counts)
        by_column = np.hsplit(total, np.cumsum([len(grid.starts) for grid in grids], dtype=int))
        return [_occupied(grid, own[0], own[-1]) for grid, own in zip(grids, by_column, strict=False)]


def coarse_grid() -> NumberCells:
    """Return the fixed first grid: both signs from `SMALLEST` to `LARGEST`, and a cell for zero."""
    low, high = _keys(np.array([SMALLEST, LARGEST])) >> _COARSE_SHIFT
    positive = np.arange(low, high + 1) << _COARSE_SHIFT
    starts = np.concatenate([-positive[::-1], [0], positive])
    return NumberCells.uncounted(starts, np.where(starts == 0, 0, _COARSE_SHIFT))


def cell_budget(columns: int) -> int:
    """Return the pieces that each of so many columns may be cut into at a time."""
    return int(np.clip(_CELLS_IN_A_MESSAGE // max(columns, 1), _FEWEST_PIECES, _MOST_PIECES))


def cell_of(values: Floats, cells: NumberCells) -> Integers:
    """Return each value's cell, or -1 where it is missing."""
    places = np.searchsorted(cells.starts, _keys(np.nan_to_num(values)), side="right") - 1
    return np.where(np.isnan(values), -1, places)


def count_rows(values: Floats, cells: NumberCells) -> Integers:
    """Count the values in each cell. Sorting them is many times quicker than looking each one up."""
    keys = np.sort(_keys(values[~np.isnan(values)]))
    return np.diff(np.searchsorted(keys, cells.starts), append=len(keys))


def is_within(values: Floats, keys: KeyRange) -> Booleans:
    """Say which values lie in a run of keys."""
    found = _keys(np.nan_to_num(values))
    return np.asarray((found >= keys[0]) & (found < keys[1]) & ~np.isnan(values))


def values_of(keys: Integers) -> Floats:
    """Return the numbers that these keys stand for."""
    values: Floats = np.abs(keys).view(np.float64) * np.sign(keys)
    return values


def value_of(key: int) -> float:
    """Return the number that one key stands for."""
    return float(values_of(np.array([key]))[0])


def _keys(values: Floats) -> Integers:
    magnitudes = np.minimum(np.abs(values), LARGEST)
    return np.where(magnitudes < SMALLEST, 0, magnitudes.view(np.int64)) * np.sign(values).astype(np.int64)


def _occupied(grid: NumberCells, counts: Integers, unit_counts: Integers) -> NumberCells:
    held = np.flatnonzero(counts)
    return NumberCells(grid.starts[held], grid.shifts[held], counts[held], unit_counts[held])


def _cut(cells: NumberCells, budget: int, floor: int) -> NumberCells:
    """Cut each cell into a power of two of pieces, in proportion to its rows. The zeros take no share."""
    share = cells.counts / max(cells.counts[cells.starts != 0].sum(), 1)
    pieces = np.minimum(share * budget, cells.unit_counts / floor)
    bits = np.minimum(np.floor(np.log2(np.maximum(pieces, 1))).astype(np.int64), cells.shifts)
    parent = np.repeat(np.arange(len(bits)), 1 << bits)
    place_in_parent = np.arange(len(parent)) - np.searchsorted(parent, parent)
    shifts = (cells.shifts - bits)[parent]
    return NumberCells.uncounted(cells.starts[parent] + (place_in_parent << shifts), shifts)


def _has_moments(coarse: NumberCells, floor: int) -> bool:
    """Whether the fullest cell's moments are summed. Two moments of two rows would give both values."""
    return bool(len(coarse.counts) and coarse.unit_counts[coarse.counts.argmax()] > 2 * floor)


def _moments_of_fullest(values: Floats, coarse: NumberCells, floor: int) -> Integers:
    """The `moment_words` of the keys in the fullest coarse cell, counted from its start. They are 0 if it has few."""
    keys = coarse.fullest() if _has_moments(coarse, floor) else (0, 0)
    offsets = _keys(values[is_within(values, keys)]) - keys[0]
    return moment_words(offsets.astype(np.float64), _COARSE_SHIFT)


def _zoomed(grid: NumberCells, coarse: NumberCells, words: Integers, budget: int, floor: int) -> NumberCells:
    """The grid, with finer cells around the mean of the fullest coarse cell if its rows crowd into a sliver of it.

    That rescues a column such as 1e12 plus small changes. `words` is the sum of `_moments_of_fullest`.
    """
    if not _has_moments(coarse, floor):
        return grid
    fullest, (start, end) = coarse.counts.argmax(), coarse.fullest()
    rows = int(coarse.counts[fullest])
    pieces = min(budget, int(coarse.unit_counts[fullest]) // floor)
    total, squares = map(int, _exact_sums(words, _COARSE_SHIFT))
    mean = start + total // rows
    reach = _ZOOM_DEVIATIONS * math.isqrt(rows * squares - total**2) // rows
    if reach >= (end - start) // pieces:
        return grid
    shift = (2 * reach // pieces).bit_length()
    first, last = max(mean - reach, start), min(mean + reach, end - 1)
    finer = np.arange(first >> shift, (last >> shift) + 1) << shift
    outside = (grid.starts < finer[0]) | (grid.starts > finer[-1])
    starts = np.union1d(grid.starts[outside], np.append(finer, finer[-1] + (1 << shift)))
    return NumberCells.uncounted(starts, np.full(len(starts), shift))


def moment_words(values: Floats, exponent: int) -> Integers:
    """Write the sum and the sum of squares of some values as whole numbers, which masks carry exactly.

    Each value is cut into digits below a power of two. So timestamps keep their small differences, and the total of
    the sites' words is the same however the rows are split.

    Parameters
    ----------
    values
        This site's values, without NaN.
    exponent
        Every value at every site is smaller in magnitude than `2 ** exponent`.

    Returns
    -------
    ndarray of shape (2, words)
        The term to sum over the sites, which `mean_and_deviation` then reads.
    """
    total = squares = 0
    for start in range(0, len(values), _BATCH_ROWS):
        digits = _digits(np.ldexp(values[start : start + _BATCH_ROWS], -exponent))
        shifts = [_DIGIT_BITS * (_DIGITS - 1 - place) for place in range(len(digits))]
        for place, part in enumerate(digits.sum(axis=1)):
            total += int(part) << shifts[place]
        for (first, second), part in np.ndenumerate(digits @ digits.T):
            squares += int(part) << shifts[first] + shifts[second]
    return np.array([_words(total), _words(squares)], np.int64)


def mean_and_deviation(words: Integers, rows: int, exponent: int) -> tuple[float, float]:
    """Read the mean and the sample standard deviation from summed `moment_words`. One row's deviation is NaN.

    Examples
    --------
    >>> values = 1.7e12 + np.array([1.0, 2, 3])
    >>> mean_and_deviation(moment_words(values[:1], 41) + moment_words(values[1:], 41), 3, 41)
    (1700000000002.0, 1.0)
    """
    total, squares = _exact_sums(words, exponent)
    variance = (rows * squares - total**2) / (rows * (rows - 1)) if rows > 1 else math.nan
    return float(total / rows), math.sqrt(variance)


def _digits(fractions: Floats) -> Floats:
    """The digits of numbers between -1 and 1, as (digits, numbers) with the highest first, and without final zeros."""
    digits: list[Floats] = []
    while not digits or (len(digits) < _DIGITS and fractions.any()):
        fractions, digit = np.modf(fractions * 2**_DIGIT_BITS)
        digits.append(digit)
    return np.array(digits)


def _words(number: int) -> list[int]:
    """A whole number in words, with the lowest first. Only the last has a sign."""
    words = [(number >> _WORD_BITS * place) % 2**_WORD_BITS for place in range(_WORDS - 1)]
    return [*words, number >> _WORD_BITS * (_WORDS - 1)]


def _exact_sums(words: Integers, exponent: int) -> tuple[Fraction, Fraction]:
    total, squares = (sum(word << _WORD_BITS * place for place, word in enumerate(own)) for own in words.tolist())
    last_digit = Fraction(2) ** (exponent - _DIGITS * _DIGIT_BITS)
    return total * last_digit, squares * last_digit**2


def longer_than(values: Floats) -> Integers:
    """Return 1 for each number of decimals, from 0 up, that some value exceeds. `decimals_from` reads the sum."""
    known = values[np.abs(values) < 1e100]  # without NaN, and without what would overflow
    scales = 10.0 ** np.arange(_MOST_DECIMALS + 1)
    return np.array([(np.rint(known * scale) / scale != known).any() for scale in scales], np.int64)


def decimals_from(longer: Integers) -> int | None:
    """Return the decimals that suffice for a column, or None if it is unrounded, from the sum of `longer_than`."""
    return None if longer.all() else int(np.argmin(longer > 0))


@record
class Bounds:
    """The least and the greatest value that each cell of a grid can hold."""

    low: Floats
    high: Floats

    @staticmethod
    def of(grid: NumberCells, within: NumberCells, decimals: int | None) -> "Bounds":
        """Bound each cell of a grid. A cell that has room for only one value with so few decimals gives it exactly.

        Parameters
        ----------
        grid
            The cells to bound.
        within
            The cells of an earlier count, which hold every value.
        decimals
            The most decimals that any value has, if they are rounded.
        """
        parent = np.maximum(np.searchsorted(within.starts, grid.starts, side="right") - 1, 0)
        ends = within.ends[parent]
        ends[:-1] = np.minimum(ends[:-1], grid.starts[1:])
        low, high = values_of(grid.starts), values_of(np.maximum(ends - 1, grid.starts))
        if decimals is None:
            return Bounds(low, high)
        scale = 10.0**decimals
        near_low, near_high = np.rint(low * scale), np.rint(high * scale)
        first = np.where(near_low / scale < low, near_low + 1, near_low + 0.0) / scale  # adding 0 makes -0 into 0
        last = np.where(near_high / scale > high, near_high - 1, near_high) / scale
        has_room = first <= last
        return Bounds(np.where(has_room, first, low), np.where(has_room, last, high))


def quantile(bounds: Bounds, counts: Integers, share: float) -> tuple[float, float]:
    """Estimate a quantile as pandas defines it, between the two nearest ranks.

    Parameters
    ----------
    bounds
        The values that each cell can hold.
    counts
        The rows in each cell.
    share
        Which quantile, from 0 to 1.

    Returns
    -------
    estimate, error
        The estimate, and the most that it can differ from the quantile of the pooled rows.

    Examples
    --------
    >>> quantile(Bounds(np.array([1.0, 2, 4]), np.array([1.0, 2, 8])), np.array([2, 2, 1]), 0.5)
    (2.0, 0.0)
    """
    up_to = np.cumsum(counts)
    rank = share * (up_to[-1] - 1)
    ranks, weights = np.array([np.floor(rank), np.ceil(rank)]), np.array([1 - rank % 1, rank % 1])
    cells = np.searchsorted(up_to, ranks, side="right")
    along = (ranks - (up_to - counts)[cells] + 0.5) / counts[cells]  # as if the rows lay evenly within their cell
    widths = (bounds.high - bounds.low)[cells]
    first, second = bounds.low[cells] + along * widths
    error = weights @ (np.maximum(along, 1 - along) * widths)
    return float(first + weights[1] * (second - first)), float(error)


def summarise(column: NumberColumn, cells: NumberCells, missing: int, floor: int) -> Numeric:
    """Work out a column's range, scale and knots for the schema, from bins that each reach the floor.

    A cell that reaches the floor stands at its start, which is exact for whole numbers. Smaller ones are joined, and
    stand at their mean. So neither a knot nor an end of the range is the value of one row.

    Parameters
    ----------
    column
        The column, or the part of a date.
    cells
        Its last count, which must hold some rows.
    missing
        Its missing cells, as the schema is to give them.
    floor
        The fewest units in a bin.
    """
    values = values_of(cells.starts)
    if floor > 1:  # the lowest cell's start may be one row's value
        values[0] = value_of(int(cells.starts[0]) + int(_INSIDE * 2 ** int(cells.shifts[0])))
    tame = values[_within_fence(values, cells.counts)]
    values, counts = _bins(np.clip(values, tame[0], tame[-1]), cells.counts, cells.unit_counts, floor)

    centre = float(values[0] + np.average(values - values[0], weights=counts))
    scale = float(np.sqrt(np.average((values - centre) ** 2, weights=counts))) or 1.0
    low, high = values[[0, -1]].tolist()
    if floor == 1 and low < high:  # with no floor, the range holds every value that is not wild
        highest_cell = np.searchsorted(values_of(cells.starts), high)
        high = value_of(int(cells.ends[highest_cell]) - 1)
    ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
    knots = _knots(counts)

    name = column.name if column.is_whole else f"{column.name} ({column.part})"
    source = column.name if column.part else ""
    return Numeric(name, centre, scale, low, high, values[knots], ranks[knots], missing, source, column.part)


def _within_fence(values: Floats, counts: Integers) -> Booleans:
    """Which cells are not wild. The bulk is the commonest value and the middle 80% of the other rows."""
    if len(values) <= 2:
        return np.ones(len(values), dtype=bool)
    # The median breaks a tie, so that a wild value is not taken for the commonest.
    median = np.searchsorted(np.cumsum(counts), counts.sum() / 2)
    mode = median if counts[median] == counts.max() else counts.argmax()
    others_up_to = np.cumsum(np.where(np.arange(len(counts)) == mode, 0, counts))
    others = others_up_to[-1]
    tail = min(max(1, others // 10), (others - 1) // 2)
    bulk = values[[mode, *np.searchsorted(others_up_to, [tail + 1, others - tail])]]
    reach = _FENCE * np.ptp(bulk)
    tame: Booleans = (values >= bulk.min() - reach) & (values <= bulk.max() + reach)
    return tame


def _bins(values: Floats, counts: Integers, unit_counts: Integers, floor: int) -> tuple[Floats, Integers]:
    """The value and rows of each bin, once neighbouring cells are joined until each bin reaches the floor."""
    full = unit_counts >= floor
    firsts, waiting = [0], 0  # the first cell of each bin, and the units of the bin that is still open
    for cell, held in enumerate(unit_counts.tolist()):
        if waiting and full[cell] and len(firsts) > 1:  # a small run between two bins joins the nearer
            gap_before = values[firsts[-1]] - values[firsts[-1] - 1]
            if gap_before < values[cell] - values[cell - 1]:
                firsts[-1] = cell
        waiting += held
        if waiting >= floor:
            firsts.append(cell + 1)
            waiting = 0
    firsts = firsts[:-1] or [0]  # what is left over joins the last bin

    rows = np.add.reduceat(counts, firsts)
    offsets = values - np.repeat(values[firsts], np.diff([*firsts, len(values)]))
    bin_values = values[firsts] + np.add.reduceat(offsets * counts, firsts) / rows
    bin_values[np.add.reduceat(full, firsts) > 0] = values[full]
    distinct, places = np.unique(bin_values, return_inverse=True)
    return distinct, np.bincount(places, rows).astype(np.int64)


def _knots(counts: Integers) -> Integers:
    """Which bins are knots: both ends, every frequent value, and even quantiles of the others."""
    if len(counts) <= MOST_KNOTS:
        return np.arange(len(counts))
    frequent = counts >= _FREQUENT_SHARE * counts.sum()
    others_up_to = np.cumsum(np.where(frequent, 0, counts))
    even_ranks = np.linspace(0, others_up_to[-1], MOST_KNOTS - int(frequent.sum()))[1:-1]
    quantiles = np.searchsorted(others_up_to, even_ranks)
    return np.unique(np.concatenate([[0, len(counts) - 1], np.flatnonzero(frequent), quantiles]))
