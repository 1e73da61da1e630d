"""Tell at which values some subgroups may be counted exactly. A *stretch* is the values between two such cuts."""

import math
from collections.abc import Callable

import numpy as np

from hedgerow.disclosure.floor import Floor
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import Booleans, Floats, Integers

_CELLS_FOR_ONE_ERROR = 10  # many are tried, so noise must pass a small one far more rarely than usual
_CAPS = np.array([6.0, 20.0])  # the first suits a few rows at each of several sites, and the second many rows at two


def large_elsewhere(site: Site, tag: str, floor: Floor, own_counts: Callable[[], list[Integers]]) -> list[Booleans]:
    """Say which cells are shown to be large even without the rows of any one site, which could subtract its own.

    No site adds more than a cap, so a noisy total beyond that cap is the other sites'. It takes one round.
    """
    release = Release(tag, "counts", per_row=1)
    cap = 2 * math.ceil(floor.threshold(site.noise(release), _CELLS_FOR_ONE_ERROR))
    totals = site.sum(release, lambda: [np.minimum(own, cap) for own in own_counts()])
    readers_own = cap if site.count > 1 else 0
    return [floor.is_large(total - readers_own, site.noise(release), _CELLS_FOR_ONE_ERROR) for total in totals]


def capped(counts: Floats) -> Floats:
    """Give a site's term for `held_elsewhere`: its counts under each of a few caps."""
    return np.asarray(np.minimum(counts, _CAPS[:, None]))


def held_elsewhere(total: Floats, noise: float, floor: Floor) -> Booleans:
    """Do as `large_elsewhere` from the noisy total of the sites' `capped` counts, for a few counts that may be small.

    >>> held_elsewhere(capped(np.array([90, 90, 5])) + 2 * capped(np.array([90, 0, 5])), 2, Floor(3)).tolist()
    [True, False, True]
    """
    return np.asarray(floor.is_large(total - _CAPS[:, None], noise).any(axis=0))


def cuts_around(large: Booleans) -> list[int]:
    """Choose cuts so that each stretch has a `large` bin of every kind, given as (kinds, bins). Cut `i` ends bin `i`.

    >>> cuts_around(np.array([[1, 1, 0, 1, 1], [1, 0, 1, 1, 0]], bool))
    [0, 2]
    """
    ends = [-1]
    for end in range(large.shape[1]):
        if large[:, ends[-1] + 1 : end + 1].any(axis=1).all():
            ends.append(end)
    return ends[1:-1]
