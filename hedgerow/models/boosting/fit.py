"""Trains boosted trees at one site: every target and every fold side by side, and then any prediction intervals."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hedgerow.data.encoding import CHUNK_ROWS, standardise
from hedgerow.data.schema import Schema
from hedgerow.exchange.clipping import person_weights
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.site import Site
from hedgerow.models.base import Predictor
from hedgerow.models.boosting.predictor import BoostingPredictor
from hedgerow.models.boosting.settings import BoostingSettings
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.guards import GuardedQuantity
from hedgerow.outcomes.task import Task
from hedgerow.regression.intervals import INTERVAL_SUMS, Intervals, LeftOutRows, fit_intervals, numbers_sent
from hedgerow.storage.records import Booleans
from hedgerow.trees.forest import Forest
from hedgerow.trees.growing import grow
from hedgerow.trees.plan import NUMBER_BYTES, forecast
from hedgerow.trees.tallies import are_common, by_lot

# A tenth of the labels are held out, which stops the trees well. Intervals need more, if the table is small.
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 20_000
INTERVAL_ROWS, MOST_HELD_OUT_SHARE = 500, 0.25


def fit(site: Site, task: Task, settings: BoostingSettings, trainings: list[Booleans]) -> list[Predictor]:
    """Fit a model for each mask, as `Learner.fit` describes."""
    targets = range(len(task.schema.targets))
    by_target = site.together(*(partial(_fit_target, site, task, settings, trainings, place) for place in targets))
    return [BoostingPredictor(*zip(*fits, strict=True)) for fits in zip(*by_target, strict=True)]


def cost(schema: Schema, settings: BoostingSettings, fits: int) -> Cost:
    """Give an upper estimate of the cost of this many fits. The trees may stop early, and stay smaller."""
    costs = [forecast(schema, place, settings.rounds) for place in range(len(schema.targets))]
    rounds, sent, largest = np.array(costs).T
    sums = numbers_sent(schema) if _has_intervals(schema, 0) else ()
    intervals = NUMBER_BYTES * len(costs) * sum(sums)
    return Cost(
        int(rounds.max()) + INTERVAL_SUMS * bool(sums),
        fits * (int(sent.sum()) + intervals),
        fits * max(int(largest.sum()), intervals),
    )


def held_out_share(schema: Schema, target: int) -> float:
    """Give the share of a target's labels that the trees do not learn from."""
    labels = max(schema.targets[target].labelled, 1)
    share = min(HELD_OUT_SHARE, MOST_HELD_OUT / labels)
    return max(share, min(INTERVAL_ROWS / labels, MOST_HELD_OUT_SHARE)) if _has_intervals(schema, target) else share


def _has_intervals(schema: Schema, target: int) -> bool:
    return kind_of(schema).guarded(schema.targets[target]).has_intervals


def _fit_target(
    site: Site, task: Task, settings: BoostingSettings, trainings: list[Booleans], target: int
) -> list[tuple[Forest, Intervals | None]]:
    schema = task.schema
    share = held_out_share(schema, target)
    held_out = site.cached(("held out", target), lambda: by_lot(task, "held out", share) & task.may_hold_out)

    def fit_one(number: int, training: Booleans) -> tuple[Forest, Intervals | None]:
        forest = grow(site, task, target, training, held_out, fit=number, fits=len(trainings), rounds=settings.rounds)
        if not isinstance(forest.guard, GuardedQuantity):
            return forest, None

        def left_out() -> Iterator[LeftOutRows]:
            judging = (held_out | are_common(task)) & task.may_hold_out
            weights = person_weights(task.people, training & judging & task.known[:, target])
            places = np.flatnonzero(weights)
            for part in np.array_split(places, 1 + len(places) // CHUNK_ROWS):
                rows, labels = task.rows[part], task.labels[part, target]
                yield LeftOutRows(standardise(schema, rows).T, forest.scores(schema, rows)[0], labels, weights[part])

        return forest, site.shared(fit_intervals, site, schema, forest.guard, left_out)

    return site.together(*(partial(fit_one, number, training) for number, training in enumerate(trainings)))
