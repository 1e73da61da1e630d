"""Checks a model's scores, and words what a reader should know before trusting them."""

from hedgerow.jobs.results import Validation
from hedgerow.jobs.subgroups import pooled_note
from hedgerow.settings import Settings

# Held-out scores of mere noise tend to fall a little under a half, so a site's AUC must be clearly under it: below
# this value, and by twice its 95% margin.
_REVERSED_AUC = 0.35
_MOST_REVERSED_SITES = 5


def score_warnings(validation: Validation, settings: Settings) -> list[str]:
    """Word the faults of the data that only the scores show. `metrics.json` keeps them among its `warnings`."""
    return [*_worse_than_chance(validation), *_unscored_subgroups(validation, settings)]


def _worse_than_chance(validation: Validation) -> list[str]:
    reversed_sites: dict[str, list[str]] = {}
    for site, sheet in validation.sites.items():
        for target, scores in sheet.scores.items() if sheet else ():
            auc, interval = scores.get("auc"), scores.get("intervals", {}).get("auc")
            if auc is not None and interval and auc < _REVERSED_AUC and auc + 2 * (interval[1] - auc) < 0.5:
                reversed_sites.setdefault(target, []).append(f"{site!r} (AUC {auc:.2f})")
    return [
        f"The model ranks the target {target!r} far worse than chance at site "
        f"{', '.join(sites[:_MOST_REVERSED_SITES])}. Check whether its classes are swapped there."
        for target, sites in reversed_sites.items()
    ]


def _unscored_subgroups(validation: Validation, settings: Settings) -> list[str]:
    if settings.by and validation.design == "none":
        return ["Nothing was scored, so --by has no effect. Use --folds 5, or `hedgerow describe --by`."]
    found = []
    for column, subgroups in validation.subgroups.items():
        hidden = [name for name, scores in subgroups.items() if scores is None]
        if hidden:
            found.append(pooled_note(column, hidden, settings.min_category_count))
    return found
