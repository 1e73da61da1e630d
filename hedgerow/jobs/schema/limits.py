"""A site's own limits on a run, and the strictest caps of all the sites, to which the run shrinks."""

from dataclasses import dataclass

from hedgerow.data.schema import MOST_CLASSES
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.settings import Settings
from hedgerow.storage.records import record


@dataclass(frozen=True)
class Limits:
    """The rules of a site's policy that a job has to apply.

    Attributes
    ----------
    own_floor
        The site names only the values that so many of its own rows, or groups, hold.
    max_levels
        The most values of one column that may be named.
    max_features_per_row
        The most features that a model may have for each row that a sum covers.
    min_sites
        The site adds to no sum unless so many sites have rows that the run uses.
    may_be_left_out, accepts_any_risk
        Whether it allows totals without it beside totals with it, and runs that together single people out.
    """

    own_floor: int = 1
    max_levels: int | None = None
    max_features_per_row: float | None = None
    min_sites: int = 1
    may_be_left_out: bool = True
    accepts_any_risk: bool = True


NO_LIMITS = Limits()


@record
class Caps:
    """The strictest `max-levels` and `max-features-per-row` of a run and of all its sites."""

    max_levels: int
    max_features_per_row: float | None


def agree_caps(site: Site, own: Limits, settings: Settings) -> Caps:
    """Gather every site's caps in one exchange, and return the strictest."""
    own_caps = own.max_levels, own.max_features_per_row
    gathered = site.gather(Release("policy caps", "status"), own_caps)
    stated = [own_caps, (settings.max_levels, settings.max_features_per_row), *filter(None, gathered.values())]
    max_levels = min([MOST_CLASSES, *(levels for levels, _ in stated if levels)])
    max_features = min((features for _, features in stated if features), default=None)
    return Caps(int(max_levels), max_features)
