"""Show that people who are few at each site are a crowd in all, without giving the number of those who are not.

A noisy count settles most cases. It must lie well above the crowd's size, so alone it would often miss twice as many.
Where it is a little above that size, which one or two people hardly ever make it, the sites ask exactly.
"""

from collections.abc import Callable

import numpy as np

from hedgerow.disclosure.differences import Crowd
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import Booleans, Integers


def crowds_among(site: Site, crowd: Crowd, counts: Integers, noise: float, own: Callable[[], Integers]) -> Booleans:
    """Say which counts of people are of a crowd. It takes one round if the noise leaves any in doubt.

    Parameters
    ----------
    site, crowd
        This site, and the fewest people that are enough.
    counts, noise
        The network's noisy counts, and the standard deviation of their noise.
    own
        Gives this site's exact terms of them.
    """
    are_crowds, doubtful = crowd.is_reached(counts, noise), np.flatnonzero(crowd.is_likely(counts, noise))
    if len(doubtful):
        release = Release("whether they are enough", "counts", exact="a count up to the floor, if it is likely reached")
        are_crowds[doubtful] = crowd.is_filled(site.sum(release, lambda: crowd.squares(own()[doubtful])))
    return are_crowds


def are_few(site: Site, crowd: Crowd, own: Callable[[], Integers], own_flags: Callable[[], Booleans]) -> Booleans:
    """Say which counts of people are flagged at some site, and are not shown to be a crowd, in a round or two."""
    release = Release("people whom an option picks out", "counts", per_row=1)
    noise = site.noise(release)

    def own_counts() -> Integers:
        return crowd.vouch(own(), noise)

    counts, is_used = site.together(
        lambda: site.sum(release, own_counts), lambda: site.anywhere("options that pick people out", own_flags)
    )
    return np.asarray(is_used & ~crowds_among(site, crowd, counts, noise, own_counts))
