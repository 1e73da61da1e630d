"""Tell which cells of a table are safe to sum exactly, or to publish.

Counts are of *units*, which are rows or, under `--group`, groups. `published.py` says how they are then shown.
"""

import math
from bisect import bisect
from collections.abc import Callable, Iterable

import numpy as np

from hedgerow.disclosure.floor import Floor
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import AnyArray, Floats, Integers

DOMINANCE = 10  # a unit dominates a sum of squares if it adds this many times as much as all the others
_CELLS_FOR_ONE_ERROR = 10  # a table has many cells, so noise must pass a small one far more rarely than usual


def fewest_shown(floor: Floor, noise: float) -> int:
    """Give the count of units, with this noise, from which a cell is shown.

    >>> fewest_shown(Floor(3), 0), fewest_shown(Floor(3), 2)
    (3, 8)
    """
    return math.ceil(floor.threshold(noise, _CELLS_FOR_ONE_ERROR))


def fewest_for_quartiles(floor: Floor, noise: float = 0) -> int:
    """Give the units from which a group has quartiles. Five statistics of a handful would give each one's value."""
    return 2 * fewest_shown(floor, noise) + 3 if floor.is_small(1) else 1


def solves_for_members(floor: Floor, digits_in_error: float, columns: int, rows: float) -> bool:
    """Say whether a group's means could be solved for its members, by someone who knows everybody's values.

    A mean tells about as many bits as it takes to count the last digits in its standard error. To name the members
    among as many others takes two bits for each.

    >>> solves_for_members(Floor(3), 30, columns=5, rows=100), solves_for_members(Floor(3), 30, columns=30, rows=20)
    (False, True)
    """
    return floor.is_small(1) and columns * math.log2(digits_in_error) > 2 * rows


def clipped_squares(floor: Floor, noise: float) -> tuple[float, float]:
    """Give a limit and a factor by which to find dominant units, without a sum that they could dominate.

    Divide each unit's squared deviation by the square of a distance, clip it to 1, and add them up. Fewer units than
    the floor cannot reach the limit alone, however far out they lie. So the first of some doubling distances at which
    the sum falls short of it measures the other units' spread. One that lies the factor further out is dominant.
    """
    fewest = fewest_shown(floor, noise)
    return fewest - 1 + 1 / DOMINANCE, math.sqrt(DOMINANCE / 2 * max(fewest - 2, 1))


def is_dominated(squares: Floats, floor: Floor) -> bool:
    """Say whether a mean and a deviation would give away a few units' values, from each unit's squared deviation.

    >>> [is_dominated(np.array(squares), Floor(3)) for squares in ([0, 0, 0, 4, 4], [1, 2, 3, 400], [1, 2, 3, 4])]
    [True, True, False]
    """
    if floor.is_small(len(squares)) or floor.is_small(int(np.count_nonzero(squares))):
        return True
    return floor.is_small(1) and bool(squares.max() > DOMINANCE * (squares.sum() - squares.max()))


def capped_counts(site: Site, tag: str, floor: Floor, own_counts: Callable[[], Integers]) -> Integers:
    """Sum some counts exactly, but with no site adding more than the floor, which is enough to tell the small ones.

    The sites learn a small count, so this suits only counts that say nothing of an outcome.
    """
    release = Release(tag, "counts", exact="only whether the floor is reached")
    return site.sum(release, lambda: np.minimum(own_counts(), int(floor.least)))


def safe_cuts(counts: AnyArray, floor: Floor, candidates: Iterable[int]) -> list[int]:
    """Cut histograms of shape (kinds, bins), so that no stretch between two cuts has a small count of any kind.

    Cut `i` lies before bin `i`. The candidates are tried in their order. Both ends are among the cuts, unless a whole
    histogram is small: then there are none.

    >>> safe_cuts(np.array([[9, 4, 1, 3], [0, 3, 3, 8]]), Floor(3), [1, 2, 3])
    [0, 1, 2, 4]
    """
    below = np.pad(np.cumsum(counts, axis=1), ((0, 0), (1, 0))).T.tolist()

    def safe(start: int, end: int) -> bool:
        return not any(floor.is_small(high - low) for low, high in zip(below[start], below[end], strict=True))

    cuts = [0, len(below) - 1]
    if not safe(*cuts):
        return []
    for cut in candidates:
        place = bisect(cuts, cut)
        if safe(cuts[place - 1], cut) and safe(cut, cuts[place]):
            cuts.insert(place, cut)
    return cuts
