"""Tell whether some people are enough to hide each of them, even from a site that subtracts its own.

They are if they are *spread*: a crowd in all, and enough without any one site (`Crowd` in `disclosure/differences.py`).
A site's own people are also hidden if they are a crowd by themselves. Every stop counts people by this rule.
"""

from collections.abc import Callable

import numpy as np

from hedgerow.disclosure.differences import Crowd
from hedgerow.exchange.comparisons import count_reached
from hedgerow.exchange.site import Site
from hedgerow.storage.records import Booleans, Integers


def are_spread(site: Site, crowd: Crowd, tag: str, size: int, own: Callable[[], Integers]) -> Booleans:
    """Say which sets of people are spread, by a secret comparison of three rounds. Of the others it shows nothing.

    Parameters
    ----------
    site, crowd
        This site, and the fewest people that are enough.
    tag, size
        A few words for the ledger, and the number of sets.
    own
        Gives this site's people in each set.
    """
    if site.count == 1:
        return crowd.is_whole(own())
    limits = np.tile(crowd.limits, size)[:, None]
    most = max(site.count * crowd.apart, int(crowd.limits.max()))
    bundles = np.full(size, len(crowd.limits))
    return count_reached(site, tag, lambda: crowd.capped(own(), site.count), limits, bundles, "counts", most) > 0


def are_few(site: Site, crowd: Crowd, own: Callable[[], Integers], size: int) -> Booleans:
    """Say which sets of people hold somebody who is not hidden, in up to four rounds. An empty set passes."""
    is_spread = are_spread(site, crowd, "whether people are enough", size, own)
    if is_spread.all():
        return ~is_spread
    return site.anywhere("people who are too few", lambda: crowd.is_thin(own()) & ~is_spread)
