"""Find how each column of numbers is distributed over the network, from three noisy histograms.

Raw sums of values fail on timestamps, on one wild value and under fixed-point masks, and no noise of a fixed size hides
an outlier in them. A row adds just 1 to a count, and counts give the same answer however the rows are split.

1. The sites count their values by sign and by powers of four. They also count each binary digit of the values, which
   finds rows that crowd into a sliver of one cell, as 1e12 plus small changes do (`_crowd`).
2. They cut the cells that hold rows, each into about the square root of its rows, and count the pieces.
3. They do so once more. The schema reads a range, a scale and knots from the result (`Distribution`).

`noisy_counts.py` decides which cells hold rows. Counts are of *units*: rows or, under `--group`, groups.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hedgerow.counting.noisy_counts import believed, count_noise, row_weights, share_out, sum_units
from hedgerow.counting.numbers import LARGEST, SMALLEST, decimals_from, longer_than
from hedgerow.data.rows import numbers_of
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor, Groups
from hedgerow.disclosure.grids import are_frequent, flag_floor, inner_cells, tail_floor
from hedgerow.disclosure.witnesses import witnesses
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

_POWERS = np.arange(-32, 33)  # of four, at which the first cells start
_ORDINARY_POWERS = -1, 2  # most measurements lie from 1/4 to 64

# A digit is four bits of a float. Each overlaps the one before by a bit, so two neighbouring values of that one are
# told apart by all sixteen of this.
_DIGIT_SHIFTS, _DIGIT_VALUES = np.arange(50, 0, -3), 16
_CROWD_SHARE, _CLEAR_CROWD = 0.65, 4.5  # of the rows that are not 0, and in deviations of a count's noise
_FLANKS = np.array([1, 4, 16])  # further edges to either side of a crowd, in its widths

# A message has about a million cells for all its columns, within these limits for each.
_CELLS_IN_A_MESSAGE, _FEWEST_PIECES, _MOST_PIECES = 2**20, 1024, 16384
_POINT = 2.0**-44  # a cell as narrow as this share of its size holds one value

MOST_KNOTS = 129  # the ends of 128 even stretches
_FENCE = 50  # a value that lies further than this many spreads from the bulk is wild
WIDE_MARGIN, NARROW_MARGIN = 0.75, 0.2  # a range had better be too wide, but a false cell would spoil a mean


class NumberColumn(NamedTuple):
    """A column of numbers, or one `part` of a column of dates."""

    name: str
    part: str = ""

    @property
    def is_whole(self) -> bool:
        """Whether it holds all of its column, and not just the month, weekday or hour of a date."""
        return self.part in ("", "date")


@record
class Distribution:
    """One column's values over the network.

    Attributes
    ----------
    low, high
        The least and the greatest value that each cell can hold. The cells are in order, and do not overlap.
    counts
        The estimated units in each cell, all above 0.
    filled, missing
        The noisy counts of the units that have a value, and of those that lack one.
    noise
        The standard deviation of a count's noise.
    decimals
        The most decimals that any value has, or None if the values are unrounded.
    signed, varies
        Whether any value is negative, and whether any site has two different values. Neither has noise, and
        under `--where` both are of the `witnesses`.
    """

    low: Floats
    high: Floats
    counts: Floats
    filled: float
    missing: float
    noise: float
    decimals: int | None
    signed: bool
    varies: bool

    @property
    def values(self) -> Floats:
        """The value that stands for each cell."""
        return self._rounded((self.low + self.high) / 2)

    def quantile(self, shares: Floats | float) -> Floats:
        """Estimate the quantiles at these shares, from 0 to 1, as if the rows lay evenly within their cells."""
        up_to = np.cumsum(self.counts)
        ranks = np.column_stack([up_to - self.counts, up_to]).ravel() / up_to[-1]
        return np.asarray(np.interp(shares, ranks, np.column_stack([self.low, self.high]).ravel()))

    def range(self, floor: Floor, margin: float = WIDE_MARGIN) -> tuple[float, float]:
        """Give the ends to which the values are clipped. They hold neither wild values nor those of a few rows.

        The noise hides the last rows of a tail, so it is taken to run on. For each deviation of the noise, it does so
        by this `margin` of the stretch that the rows before them cover.
        """
        first, last = self._tame(floor)
        share = self._end_floor(floor).share_of(self.counts.sum())
        inner_low, inner_high = self.quantile(np.array([min(3 * share, 0.5), max(1 - 3 * share, 0.5)]))
        reach = margin * self.noise
        low = self.low[first] - reach * max(inner_low - self.low[first], 0)
        high = self.high[last] + reach * max(self.high[last] - inner_high, 0)
        is_point = self._are_points()
        low = max(low, self.low[0]) if is_point[first] else low
        high = min(high, self.high[-1]) if is_point[last] else high
        return float(self._rounded(low if self.signed else max(low, 0.0))), float(self._rounded(high))

    def centre_and_scale(self, floor: Floor) -> tuple[float, float]:
        """Estimate the mean and the standard deviation of the values, with the last few and any wild ones drawn in."""
        low, high = (np.clip(ends, *self.range(floor, NARROW_MARGIN)) for ends in (self.low, self.high))
        middles = (low - low[0] + high - low[0]) / 2
        mean = np.average(middles, weights=self.counts)
        variance = np.average((middles - mean) ** 2 + (high - low) ** 2 / 12, weights=self.counts)
        return float(low[0] + mean), float(np.sqrt(variance))

    def knots(self, floor: Floor) -> tuple[Floats, Floats]:
        """Give up to `MOST_KNOTS` values, and the mid-rank of each: both ends, the frequent ones, and even quantiles.

        A column that shows only one value has one knot.
        """
        first, last = self._tame(floor)
        if first == last and self.varies and not self._are_points()[first]:
            return np.array([self.low[first], self.high[first]]), np.array([0.25, 0.75])
        counts = np.bincount(np.arange(len(self.counts)).clip(first, last) - first, self.counts)
        is_frequent = are_frequent(counts, floor, self.noise)
        others_up_to = np.cumsum(np.where(is_frequent, 0, counts))
        stretches = min(MOST_KNOTS - int(is_frequent.sum()) - 2, int(floor.times_in(others_up_to[-1])))
        if not floor.is_large(others_up_to[-1], self.noise, among=MOST_KNOTS):
            stretches = 0
        quantiles = np.searchsorted(others_up_to, (np.arange(stretches) + 0.5) * others_up_to[-1] / max(stretches, 1))
        places = np.unique([0, len(counts) - 1, *np.flatnonzero(is_frequent), *quantiles])
        ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
        return self.values[first + places], ranks[places]

    def _end_floor(self, floor: Floor) -> Floor:
        """The floor on the units at either end."""
        if not self.varies:  # a second value would have to be that of whole sites, and is likelier to be noise
            return floor.for_noise(self.noise, among=len(_POWERS))
        if self.decimals == 0 and self.low[0] >= 0 and self.high[-1] <= 1:
            return flag_floor(floor, self.noise)
        return tail_floor(floor, self.counts.sum(), self.noise)

    def _tame(self, floor: Floor) -> tuple[int, int]:
        """The first and the last cell that is neither wild nor among the last few rows."""
        first, last = inner_cells(self.counts, self._end_floor(floor))
        counts = np.bincount(np.arange(len(self.counts)).clip(first, last) - first, self.counts)
        tame = first + np.flatnonzero(_within_fence(self.values[first : last + 1], counts.astype(np.float64)))
        return int(tame[0]), int(tame[-1])

    def _are_points(self) -> Booleans:
        return np.asarray(self.high - self.low <= _POINT * np.abs(self.high))

    def _rounded(self, values: Floats | float) -> Floats:
        scale = 10.0 ** (self.decimals or 0)
        return np.asarray(values if self.decimals is None else np.rint(values * scale) / scale + 0.0)


@record
class _Pieces:
    """The cells of the next count, by their least and greatest values, and the cell that each was cut from."""

    low: Floats
    high: Floats
    parents: Integers


@record
class _Progress:
    """What is known of a column after a count, and the pieces to count next."""

    known: Distribution
    pieces: _Pieces


def cell_budget(columns: int) -> int:
    """Return the pieces that each of so many columns may be cut into at a time."""
    return int(np.clip(_CELLS_IN_A_MESSAGE // max(columns, 1), _FEWEST_PIECES, _MOST_PIECES))


def message_sizes(columns: int, rows: int) -> list[int]:
    """Estimate the numbers that a site sends in each round of `count_numbers`."""
    first = len(_first_cells()[0]) + len(_DIGIT_SHIFTS) * _DIGIT_VALUES
    return [columns * int(min(cells, cell_budget(columns))) for cells in (first, 2 * rows**0.5, rows**0.75)]


def count_numbers(
    site: Site, table: Table, groups: Groups, columns: Sequence[NumberColumn], budget: int, asks_kinds: bool = True
) -> list[Distribution]:
    """Find the distribution of each column, in three rounds.

    Parameters
    ----------
    site, table
        This site, and its rows.
    groups
        Each row's group, if the run has groups.
    columns
        The columns to count.
    budget
        About the most pieces that one column is cut into at a time.
    asks_kinds
        Whether the sites may learn exactly if any value is negative or has decimals. If not, they assume so.

    Returns
    -------
    list of Distribution
        The same at every site, and in the order of the columns.

    Examples
    --------
    >>> import pandas as pd
    >>> from hedgerow.data.table import load_table
    >>> from hedgerow.settings import Settings
    >>> table = load_table(pd.DataFrame({"stage": [1, 2, 2, 3] * 10}), Settings())
    >>> [stage] = count_numbers(Site.alone("north"), table, None, [NumberColumn("stage")], budget=100)
    >>> stage.values.tolist(), stage.counts.tolist()
    ([1.0, 2.0, 3.0], [10.0, 20.0, 10.0])
    """
    noise = count_noise(site)

    def each_column(count: Callable[[int, Floats, Integers], AnyArray]) -> list[AnyArray]:
        weights = row_weights(groups, len(table))
        return [count(place, numbers_of(table, *column), weights) for place, column in enumerate(columns)]

    def find_kinds() -> Booleans:
        if not asks_kinds:
            return np.array([np.ones_like(_facts(table, column)) for column in columns])
        return site.anywhere("kinds of number", lambda: np.array([_facts(table, column) for column in columns]))

    def count_magnitudes() -> list[_Progress]:
        counts, facts = site.together(
            lambda: sum_units(site, "magnitudes", groups, lambda: each_column(lambda _, *own: _first_counts(*own))),
            find_kinds,
        )
        return [_first_progress(*own, noise, budget) for own in zip(counts, facts, strict=True)]

    def count_pieces(earlier: list[_Progress]) -> list[Distribution]:
        def own_counts(place: int, values: Floats, weights: Integers) -> Integers:
            return _count(values, weights, earlier[place].pieces.low, earlier[place].pieces.high)

        counts = sum_units(site, "histograms", groups, lambda: each_column(own_counts))
        return [_refined(own.known, own.pieces, total) for own, total in zip(earlier, counts, strict=True)]

    def count_and_cut() -> list[_Progress]:
        return [_Progress(own, _cut(own, budget)) for own in count_pieces(site.shared(count_magnitudes))]

    return count_pieces(site.shared(count_and_cut))


def _first_cells() -> tuple[Floats, Floats]:
    """The least and the greatest value of each first cell: zero, then the positive ones, then their mirror images."""
    low = 4.0**_POWERS
    high = np.append(np.nextafter(low[1:], 0), LARGEST)
    return np.concatenate([[0], low, -high]), np.concatenate([[0], high, -low])


def _first_counts(values: Floats, weights: Integers) -> Integers:
    """A site's units in the first cells, those with a value and without, and then those with each digit."""
    is_missing, has_digits = np.isnan(values), np.abs(values) >= SMALLEST
    bits, own = np.abs(values[has_digits]).view(np.int64), weights[has_digits].astype(np.float64)
    digits = [np.bincount(bits >> shift & (_DIGIT_VALUES - 1), own, _DIGIT_VALUES) for shift in _DIGIT_SHIFTS]
    by_cell = _count(values, weights, *_first_cells())
    return np.concatenate([by_cell, np.bincount(is_missing, weights, 2), *digits]).astype(np.int64)


def _facts(table: Table, column: NumberColumn) -> Booleans:
    """Whether some value is negative, is neither 0 nor 1, differs from another, or has more than so many decimals."""
    try:
        values = numbers_of(witnesses(table, column.name), *column)
    except BadInput:  # a target is kept as text, and a row that the criteria leave out need not be readable
        values = numbers_of(table, *column)
    known = values[~np.isnan(values)]
    facts = [(known < 0).any(), ((known != 0) & (known != 1)).any(), (known != known[:1]).any()]
    return np.append(facts, longer_than(known) > 0)


def _count(values: Floats, weights: Integers, low: Floats, high: Floats) -> Integers:
    """The weights of the values in each cell. Sorting the values is many times quicker than looking each one up."""
    values = np.where(np.abs(values) < SMALLEST, 0, values.clip(-LARGEST, LARGEST))
    if (weights == 1).all():
        ordered, up_to = np.sort(values), np.arange(len(values) + 1)
    else:
        order = np.argsort(values)
        ordered, up_to = values[order], np.append(0, np.cumsum(weights[order]))
    return np.asarray(up_to[np.searchsorted(ordered, high, side="right")] - up_to[np.searchsorted(ordered, low)])


def _first_progress(total: Floats, facts: Booleans, noise: float, budget: int) -> _Progress:
    low, high = _first_cells()
    counts, (filled, missing), digits = np.split(total, [len(low), len(low) + 2])
    (signed, is_no_flag, varies), decimals = facts[:3].tolist(), decimals_from(facts[3:].astype(np.int64))
    low, high = _within_decimals(low, high if is_no_flag else np.minimum(high, 1), decimals)
    counts = np.where((low <= high) & (signed | (low >= 0)), counts, 0)  # the others cannot hold a row
    if is_no_flag:
        zeros = counts[0] if counts[0] > 2 * noise else 0
        by_sign = counts[1:].reshape(2, -1)[: 1 + signed]
        held = believed(by_sign, noise, filled - zeros, np.abs(_POWERS - _POWERS.clip(*_ORDINARY_POWERS)))
        counts = np.concatenate([[zeros], held.ravel()])
    elif varies:  # a flag
        counts = np.maximum(counts, (low == high) * (low >= 0) * noise)
    counts = np.maximum(counts, 0) if (counts > 0).any() else np.ones(1)  # a column always has a cell
    kept = np.flatnonzero(counts)
    kept = kept[np.argsort(low[kept])]
    known = Distribution(low[kept], high[kept], counts[kept], filled, missing, noise, decimals, signed, varies)

    fullest = int(np.append(0, counts[1:]).argmax())
    least = max(_CROWD_SHARE * counts[1:].sum(), _CLEAR_CROWD * noise)
    crowd = _crowd(digits.reshape(-1, _DIGIT_VALUES), _POWERS[(fullest - 1) % len(_POWERS)], least)
    if crowd is None:
        return _Progress(known, _cut(known, budget))
    start, end, units = crowd
    within = np.linspace(start, end, 1 + int(np.ceil(min(np.sqrt(units), budget))))
    edges = np.concatenate([start - _FLANKS * (end - start), within, end + _FLANKS * (end - start)])
    rest = replace(known, counts=np.where(kept == fullest, np.maximum(known.counts - units, 1), known.counts))
    return _Progress(known, _cut(rest, budget, edges * np.sign(low[fullest])))


def _crowd(digits: Floats, power: int, least: float) -> tuple[float, float, float] | None:
    """Find the ends of the narrowest stretch of magnitudes that holds `least` units, and its units, if it is a sliver.

    A float's bits, read as an integer, keep its order. Starting around the cell at this `power` of four, each digit
    narrows the stretch to an eighth, for as long as two neighbouring values of the digit hold enough.
    """
    start, found = int(np.array(4.0**power / 2).view(np.int64)), None
    for depth, (shift, counts) in enumerate(zip(_DIGIT_SHIFTS.tolist(), digits, strict=True)):
        in_order = np.roll(counts, -(start >> shift) % _DIGIT_VALUES)
        pairs = in_order[:-1] + in_order[1:]
        if pairs.max() <= least:
            break
        start += int(pairs.argmax()) << shift
        if depth:
            low, high = np.array([start, start + (2 << shift)]).view(np.float64).tolist()
            found = low, high, float(pairs.max())
    return found


def _cut(known: Distribution, budget: int, further_edges: Floats | tuple[()] = ()) -> _Pieces:
    """Cut each cell evenly into the square root of its units, or as many pieces as its share of the budget allows."""
    low, high = known.low, known.high
    shares = known.counts / (known.counts[low < high].sum() or 1)
    pieces = np.ceil(np.minimum(np.sqrt(known.counts), 1 + budget * shares)).astype(np.int64)
    parents = np.repeat(np.arange(len(low)), pieces)
    place_in_parent = np.arange(len(parents)) - np.searchsorted(parents, parents)
    width = high - low + (0 if known.decimals is None else 10.0**-known.decimals)
    starts = np.union1d(low[parents] + place_in_parent * (width / pieces)[parents], further_edges)
    starts = starts[starts >= low[0]]
    parents = np.searchsorted(low, starts, side="right") - 1
    ends = np.minimum(np.nextafter(np.append(starts[1:], np.inf), -np.inf), high[parents])
    starts, ends = _within_decimals(starts, ends, known.decimals)
    has_room = starts <= ends
    return _Pieces(starts[has_room], ends[has_room], parents[has_room])


def _refined(known: Distribution, pieces: _Pieces, total: Floats) -> Distribution:
    counts = share_out(total, known.noise, pieces.parents, known.counts)
    held = counts > 0
    return replace(known, low=pieces.low[held], high=pieces.high[held], counts=counts[held]) if held.any() else known


def _within_decimals(low: Floats, high: Floats, decimals: int | None) -> tuple[Floats, Floats]:
    """Draw the ends of some cells in to the values with so many decimals. Those of a cell that has none then cross."""
    if decimals is None:
        return low, high
    scale = 10.0**decimals
    near_low, near_high = np.rint(low * scale), np.rint(high * scale)
    first = np.where(near_low / scale < low, near_low + 1, near_low + 0.0) / scale  # adding 0 makes -0 into 0
    last = np.where(near_high / scale > high, near_high - 1, near_high + 0.0) / scale
    return first, last


def _within_fence(values: Floats, counts: Floats) -> Booleans:
    """Which cells are not wild. The bulk is the commonest value and the middle 80% of the other rows."""
    if len(values) <= 2:
        return np.ones(len(values), dtype=bool)
    # The median breaks a tie, so that a wild value is not taken for the commonest.
    median = np.searchsorted(np.cumsum(counts), counts.sum() / 2)
    mode = median if counts[median] == counts.max() else counts.argmax()
    others_up_to = np.cumsum(np.where(np.arange(len(counts)) == mode, 0, counts))
    others = others_up_to[-1]
    tail = min(max(1.5, others / 10), others / 2)
    bulk = values[[mode, *np.searchsorted(others_up_to, [tail, others - tail])]]
    reach = _FENCE * np.ptp(bulk)
    tame: Booleans = (values >= bulk.min() - reach) & (values <= bulk.max() + reach)
    return tame
