"""Whether the people who lack a value are enough to be imputed, or to be set apart from the complete rows.

Two runs that impute differ in the imputed cells, so the difference of their exact sums is a sum over those people. So
is the difference between the sums of all the rows and of the complete ones. A partner can take its own people out of
either, so they must be many at one site, or many without any one site.
"""

from collections.abc import Callable

import numpy as np

from hedgerow.disclosure.differences import Crowd
from hedgerow.disclosure.floor import Floor
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import Booleans, Integers


def crowd_floor(floor: int, at_least: int = 1) -> Floor:
    """Give the fewest people that such a difference may hold. A floor of 1 hides nothing here either."""
    return Floor(Crowd.of(floor, at_least).least if Floor(floor).is_small(1) else 1)


def are_widespread(site: Site, tag: str, floor: Floor, own_counts: Callable[[], Integers]) -> Booleans:
    """Say which of some sets of people clearly reach a floor without any one site. It takes one noisy sum."""
    release = Release(tag, "counts", per_row=1)
    totals = site.sum(release, lambda: np.minimum(own_counts(), int(floor.least)))
    return Floor(2 * floor.least).is_large(totals, site.noise(release))


def are_enough(site: Site, tag: str, floor: Floor, own_counts: Callable[[], Integers]) -> Booleans:
    """Say which sets of people are widespread, or else lie only at sites that each have the floor. One round."""
    widespread, (has_few, has_many) = site.together(
        lambda: are_widespread(site, tag, floor, own_counts),
        lambda: site.anywhere(
            f"{tag}, few or many at a site",
            lambda: np.array([floor.is_small(own_counts()), floor.is_large(own_counts())]),
        ),
    )
    return np.asarray(widespread | (has_many & ~has_few))
