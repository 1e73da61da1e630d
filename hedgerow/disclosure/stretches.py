"""Tell which counts are large even without the rows of any one site, which could subtract its own."""

import numpy as np

from hedgerow.disclosure.floor import Floor
from hedgerow.storage.records import Booleans, Floats

_CAPS = np.array([6.0, 20.0])  # the first suits a few rows at each of several sites, and the second many rows at two


def capped(counts: Floats) -> Floats:
    """Give a site's term for `held_elsewhere`: its counts under each of a few caps."""
    return np.asarray(np.minimum(counts, _CAPS[:, None]))


def held_elsewhere(total: Floats, noise: float, floor: Floor) -> Booleans:
    """Say which counts are shown to be large without any one site, from the noisy total of the `capped` counts.

    No site adds more than a cap, so a total beyond that cap is the other sites'.

    >>> held_elsewhere(capped(np.array([90, 90, 5])) + 2 * capped(np.array([90, 0, 5])), 2, Floor(3)).tolist()
    [True, False, True]
    """
    return np.asarray(floor.is_large(total - _CAPS[:, None], noise).any(axis=0))
