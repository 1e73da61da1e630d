"""Tell which cells of a table are safe to sum exactly, or to publish.

Counts are of *units*, which are rows or, under `--group`, groups. `published.py` says how they are then shown.
"""

from bisect import bisect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from hedgerow.disclosure.floor import Floor
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

DOMINANCE = 10  # a unit dominates a sum of squares if it adds this many times as much as all the others
_CELLS_FOR_ONE_ERROR = 10  # a table has many doubtful cells, so noise must pass a small one far more rarely than usual


def count_noisily(
    site: Site, tag: str, floor: Floor, own_counts: Callable[[], list[Integers]]
) -> tuple[list[Integers], list[Booleans]]:
    """Sum some arrays of counts with noise, and say which cells are shown to be large. It takes one round.

    A cell is shown to be large by its noisy count, or by a site that holds the floor alone. A small cell and an empty
    one look the same to the second test.
    """
    release = Release(tag, "counts", per_row=1)
    totals, is_held = site.together(
        lambda: site.sum(release, own_counts),
        lambda: site.anywhere(
            f"{tag} that reach the floor", lambda: floor.is_large(np.concatenate(own_counts(), None))
        ),
    )
    held = np.split(is_held, np.cumsum([total.size for total in totals])[:-1])
    is_doubted = floor.is_small(1)  # without a floor, the second test is exact
    large = [
        own.reshape(total.shape) | (is_doubted & floor.is_large(total, site.noise(release), _CELLS_FOR_ONE_ERROR))
        for total, own in zip(totals, held, strict=True)
    ]
    return totals, large


def is_dominated(squares: Floats, floor: Floor) -> bool:
    """Say whether a mean and a deviation would give away a few units' values, from each unit's squared deviation.

    >>> [is_dominated(np.array(squares), Floor(3)) for squares in ([0, 0, 0, 4, 4], [1, 2, 3, 400], [1, 2, 3, 4])]
    [True, True, False]
    """
    if floor.is_small(len(squares)) or floor.is_small(int(np.count_nonzero(squares))):
        return True
    return floor.is_small(1) and bool(squares.max() > DOMINANCE * (squares.sum() - squares.max()))


def has_quartiles(units: Any, floor: Floor) -> Any:
    """Say whether so many units may be given quartiles. Five statistics of a handful would give each one's value."""
    return floor.is_large((units - 1) / 2) | ((floor.least <= 1) & (units > 0))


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
