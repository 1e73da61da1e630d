"""Keep small counts out of a published table.

A cell is small if it is above zero and under the floor. Where rows come in groups, each row counts as one over the size
of its group. Such counts add up over cells, and never pass the number of groups that a cell touches.
"""

from bisect import bisect
from collections.abc import Iterable

import numpy as np

from hedgerow.storage.records import AnyArray, Booleans

_ROUNDING = 1e-7  # sums of fractions are not exact


def is_small(count: float, floor: float) -> bool:
    """A floor of 1 hides nothing, not even a part of a group."""
    return floor > 1 and _ROUNDING < count < floor - _ROUNDING


def hidden_cells(counts: AnyArray, floor: float) -> Booleans:
    """Of counts whose total is known: the small ones, and the next smallest until subtraction gives none back.

    >>> hidden_cells(np.array([50, 1, 0, 7]), 3).tolist()
    [False, True, False, True]
    """
    hidden = np.array([is_small(count, floor) for count in counts.tolist()], dtype=bool)
    while hidden.any() and (hidden.sum() < 2 or is_small(counts[hidden].sum(), floor)):
        if not len(others := np.flatnonzero(~hidden & (counts > _ROUNDING))):
            return np.ones_like(hidden)
        hidden[others[counts[others].argmin()]] = True
    return hidden


def safe_cuts(counts: AnyArray, floor: float, candidates: Iterable[int]) -> list[int]:
    """Where to cut histograms of shape (kinds, bins), so that no stretch between two cuts has a small count of a kind.

    Cut `i` lies before bin `i`. The candidates are tried in their order. Both ends are among the cuts, unless a whole
    histogram is small: then there are none.

    >>> safe_cuts(np.array([[9, 4, 1, 3], [0, 3, 3, 8]]), 3, [1, 2, 3])
    [0, 1, 2, 4]
    """
    below = np.pad(np.cumsum(counts, axis=1), ((0, 0), (1, 0))).T.tolist()

    def safe(start: int, end: int) -> bool:
        return not any(is_small(high - low, floor) for low, high in zip(below[start], below[end], strict=True))

    cuts = [0, len(below) - 1]
    if not safe(*cuts):
        return []
    for cut in candidates:
        place = bisect(cuts, cut)
        if safe(cuts[place - 1], cut) and safe(cut, cuts[place]):
            cuts.insert(place, cut)
    return cuts
