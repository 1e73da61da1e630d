"""Score a saved model on every labelled row."""

import numpy as np

from hedgerow.errors import BadInput, listing
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema.limits import NO_LIMITS, Limits
from hedgerow.jobs.validation.by_subgroup import SubgroupScorer
from hedgerow.jobs.validation.scoring import ScoredRows, extent, own_totals, pool_totals, shared_metrics
from hedgerow.models.base import Predictor
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes.task import Task
from hedgerow.settings import Settings
from hedgerow.storage.records import Floats, Integers


def score_model(site: Site, task: Task, predictor: Predictor, settings: Settings, limits: Limits = NO_LIMITS) -> Json:
    """The scores overall, by site and by subgroup."""
    labelled, scorer = np.asarray(task.known.any(axis=1)), SubgroupScorer(site, task, limits)
    subgroups = site.shared(scorer.agree, labelled, bool(site.withheld)) if settings.by else None

    def predict(rows: Integers) -> list[Floats]:
        return predictor.predict(task.schema, task.rows[rows])

    def scores() -> Json:
        scored = ScoredRows.of(site, task, settings, np.flatnonzero(labelled))
        (total, metrics), by = site.together(
            lambda: pool_totals(
                site, task.schema, lambda: own_totals(scored, predict, {}), settings.min_category_count
            ),
            lambda: {"subgroups": scorer.score(subgroups, scored, predict)} if subgroups else {},
        )
        if not total.rows:
            names = listing(target.name for target in task.schema.targets)
            raise BadInput(f"No row has a label in {names}, so there is nothing to score. `predict` needs no labels.")
        return dict(metrics | by | {"validation": {"design": "saved model", **extent(total, settings)}})

    return shared_metrics(site, scores)
