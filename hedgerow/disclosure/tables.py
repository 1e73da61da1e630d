"""Keep small counts out of what is published: tables, curves and histograms.

A small count is hidden, and so are as many others as it takes for no subtraction from a total to give it back. Where
rows come in groups, each row counts as one over the size of its group. Such counts add up over cells, and never pass
the number of groups that a cell touches.
"""

from bisect import bisect
from collections.abc import Callable, Iterable

import numpy as np

from hedgerow.disclosure.floor import ROUNDING, Floor
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers


def capped_counts(site: Site, tag: str, floor: Floor, own_counts: Callable[[], Integers]) -> Integers:
    """Sum some counts exactly, but with no site adding more than the floor, which is enough to tell the small ones.

    The sites learn a small count, so this suits only counts that say nothing of an outcome.
    """
    release = Release(tag, "counts", exact="only whether the floor is reached")
    return site.sum(release, lambda: np.minimum(own_counts(), int(floor.least)))


def hidden_cells(counts: AnyArray, floor: float, already: Booleans | bool = False) -> Booleans:
    """Say which counts to hide when their total is known: the small ones, and the next smallest until none shows.

    >>> hidden_cells(np.array([50, 1, 0, 7]), 3).tolist()
    [False, True, False, True]
    """
    is_small = Floor(floor).is_small
    hidden = is_small(counts) | already
    while hidden.any() and (hidden.sum() < 2 or is_small(counts[hidden].sum())):
        others = np.flatnonzero(~hidden & (counts > ROUNDING))
        if not len(others):
            return np.ones_like(hidden)
        hidden[others[counts[others].argmin()]] = True
    return hidden


def safe_cuts(counts: AnyArray, floor: float, candidates: Iterable[int]) -> list[int]:
    """Cut histograms of shape (kinds, bins), so that no stretch between two cuts has a small count of any kind.

    Cut `i` lies before bin `i`. The candidates are tried in their order. Both ends are among the cuts, unless a whole
    histogram is small: then there are none.

    >>> safe_cuts(np.array([[9, 4, 1, 3], [0, 3, 3, 8]]), 3, [1, 2, 3])
    [0, 1, 2, 4]
    """
    is_small = Floor(floor).is_small
    below = np.pad(np.cumsum(counts, axis=1), ((0, 0), (1, 0))).T.tolist()

    def safe(start: int, end: int) -> bool:
        return not any(is_small(high - low) for low, high in zip(below[start], below[end], strict=True))

    cuts = [0, len(below) - 1]
    if not safe(*cuts):
        return []
    for cut in candidates:
        place = bisect(cuts, cut)
        if safe(cuts[place - 1], cut) and safe(cut, cuts[place]):
            cuts.insert(place, cut)
    return cuts


def even_cuts(counts: AnyArray, floor: float, groups: int, *parts: AnyArray) -> list[int]:
    """Make the `safe_cuts` of a histogram into up to `groups` stretches of about equal counts. Its `parts` pass too.

    >>> even_cuts(np.array([4, 0, 4, 1, 3]), 3, 3)
    [0, 1, 3, 5]
    """
    below = np.cumsum(counts)
    if below[-1] < ROUNDING:
        return []
    wanted = below[-1] * np.arange(1, groups) / groups
    nearest = np.unique(np.abs(below - wanted[:, None]).round(6).argmin(axis=1))
    inner = [int(last) + 1 for last in nearest if ROUNDING < below[last] < below[-1] - ROUNDING]
    return safe_cuts(np.array([counts, *parts]), floor, inner)


def join_thin(cells: Integers, shares: Floats | None, floor: float, home: int) -> Integers:
    """Return each row's cell, once one site has joined its neighbouring cells until none is small.

    A site with fewer rows than the floor cannot do that. So every site puts some rows in the cell `home`, where the
    others cover it.

    >>> join_thin(np.array([1, 1, 2, 5, 7, 7, 8]), None, 3, home=0).tolist()
    [0, 0, 0, 7, 7, 7, 7]
    """
    if floor <= 1 or not len(cells):
        return cells
    held = np.bincount(cells, shares)
    runs: list[list[int]] = [[]]
    waiting = 0.0
    for cell in np.flatnonzero(held).tolist():
        runs[-1].append(cell)
        waiting += held[cell]
        if waiting >= floor - ROUNDING:
            runs.append([])
            waiting = 0
    runs[-2:] = [[cell for run in runs[-2:] for cell in run]]
    becomes = np.arange(len(held))
    for run in runs:
        becomes[run] = run[len(run) // 2]
    becomes[min(runs, key=lambda run: min(abs(cell - home) for cell in run))] = home
    return np.asarray(becomes[cells])


def shown_rows(counts: AnyArray, floor: float) -> Booleans:
    """Say which rows of a table of shape (rows, kinds) may be given whole, when its totals are known.

    The last row is a rest that is never given, and the others join it until it has no small count.

    >>> shown_rows(np.array([[40, 9], [20, 5], [30, 1], [0, 0]]), 3).tolist()
    [True, False, False]
    """
    is_small = Floor(floor).is_small
    shown = np.append(~is_small(counts[:-1]).any(axis=1), False)
    while True:
        lacking = is_small(counts[~shown].sum(axis=0))
        able_to_help = np.flatnonzero(shown & (counts[:, lacking] > ROUNDING).any(axis=1))
        if not len(able_to_help):
            return np.asarray(shown[:-1])
        shown[able_to_help[counts[able_to_help].sum(axis=1).argmin()]] = False


def hidden_table(counts: AnyArray, floor: float, untotalled: Booleans, worth: AnyArray) -> Booleans:
    """Say which cells of a two-way table to hide, when the totals of its rows and columns are known.

    A small cell is hidden as a corner of a rectangle, round which a count could move without changing any total, and
    no line's hidden cells are small together. The `untotalled` columns, whose totals are hidden, are hidden whole. The
    cells of the least `worth` are given up first.

    >>> counts = np.array([[50, 1, 9], [40, 6, 8]])
    >>> hidden_table(counts, 3, np.zeros(3, bool), counts).astype(int).tolist()
    [[0, 1, 1], [0, 1, 1]]
    """
    is_small = Floor(floor).is_small
    hidden, held = is_small(counts) | untotalled, counts > ROUNDING
    waiting = np.argwhere(is_small(counts)).tolist()
    while True:
        for row, column in waiting:
            _hide_rectangle(hidden, held, worth, row, column)
        waiting = []
        for axis in (0, 1):
            for line in np.flatnonzero(is_small((counts * hidden).sum(axis=axis))).tolist():
                costs = np.where(held & ~hidden, worth, np.inf).take(line, 1 - axis)
                if np.isfinite(costs).any():
                    cheapest = int(costs.argmin())
                    waiting.append([line, cheapest] if axis else [cheapest, line])
                    hidden[tuple(waiting[-1])] = True
        if not waiting:
            return np.asarray(hidden)


def _hide_rectangle(hidden: Booleans, held: Booleans, worth: AnyArray, row: int, column: int) -> None:
    """The cell can fall if the opposite corner is above zero, and rise if both the others are."""
    prices = np.where(hidden, 0, worth + 1.0)
    possible = held | (held[row] & held[:, [column]])
    possible[row] = possible[:, column] = False
    costs = np.where(possible, prices + prices[row] + prices[:, [column]], np.inf)
    if possible.any():
        other_row, other_column = np.unravel_index(costs.argmin(), costs.shape)
        hidden[np.ix_([row, int(other_row)], [column, int(other_column)])] = True
