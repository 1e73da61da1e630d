"""The caps to which a run shrinks."""

from dataclasses import dataclass

from hedgerow.data.schema import MOST_CLASSES
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.settings import Settings


@dataclass(frozen=True)
class Limits:
    """A site's own rules. It names only the values that `own_floor` of its own rows, or groups, hold.

    It adds to no sum unless `min_sites` sites have rows that meet the run's criteria.
    """

    own_floor: int = 1
    max_levels: int | None = None
    max_features_per_row: float | None = None
    min_sites: int = 1


NO_LIMITS = Limits()


def agree_caps(site: Site, own: Limits, settings: Settings) -> tuple[int, float | None]:
    """The strictest `max-levels` and `max-features-per-row` of the run and of all the sites."""
    mine = own.max_levels, own.max_features_per_row
    gathered = filter(None, site.gather(Release("policy caps", "status"), mine).values())
    levels, features = zip(mine, (settings.max_levels, settings.max_features_per_row), *gathered, strict=True)
    return int(min([MOST_CLASSES, *filter(None, levels)])), min(filter(None, features), default=None)
