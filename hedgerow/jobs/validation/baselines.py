"""What a site could have had without the method: its own model, logistic regression and the class frequencies."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.exchange.site import Site
from hedgerow.jobs.validation.folds import Folds
from hedgerow.jobs.validation.scoring import PredictRows
from hedgerow.models.base import Predict, Predictor, method_named
from hedgerow.models.glm.fit import LogisticFits, fit_logistic
from hedgerow.outcomes.classes.tally import count_curves
from hedgerow.outcomes.task import UNLABELLED, Task
from hedgerow.settings import Settings, resolve
from hedgerow.storage.records import Booleans, Floats, Integers, record

# The default method makes six exchanges, and the baselines may not add to them. The others make many more.
DEFAULT_METHOD_SUMS = 6
OTHER_METHOD_SUMS = 16
MOST_VISITORS = 20
MOST_VISITING_CURVES = 400


@record
class OwnModels:
    """What a site fits by itself, one predictor for each fold, with the counts that it fitted them under."""

    predictors: list[Predictor]
    rows: int
    counts: list[Integers]

    def models(self, schema: Schema) -> list[Predict]:
        own = _with_counts(schema, self.rows, self.counts)
        return [partial(predictor.probabilities, own) for predictor in self.predictors]


@dataclass(frozen=True)
class Baselines:
    """`visitors` has each site's first own model, where it was sent round to be scored on the others' rows."""

    class_counts: list[list[Integers]]
    logistic: LogisticFits | None
    own: OwnModels | None
    visitors: list[OwnModels | None]

    def forecasters(self, task: Task, folds: Folds, local: Folds) -> dict[str, PredictRows]:
        forecasters = {}
        if self.own:
            forecasters["own"] = local.forecaster(task, self.own.models(task.schema))
        if self.logistic:
            forecasters["logistic"] = folds.forecaster(task, self.logistic.models(task.schema))
        frequencies = [partial(_frequencies, counts) for counts in self.class_counts]
        return forecasters | {"majority": folds.forecaster(task, frequencies)}


def most_sums(settings: Settings) -> int:
    return DEFAULT_METHOD_SUMS if settings.method == "rvfl" else OTHER_METHOD_SUMS


def fit_baselines(site: Site, task: Task, settings: Settings, folds: Folds, local: Folds) -> Baselines:
    trainings = folds.trainings
    class_counts, logistic, (own, visitors) = site.together(
        lambda: site.sum("class frequencies", lambda: [_count_classes(task, training) for training in trainings]),
        lambda: fit_logistic(site, task, trainings, most_sums(settings)),
        lambda: _own_and_visitors(site, task, settings, local),
    )
    return Baselines(class_counts, logistic, own, visitors)


def _own_and_visitors(
    site: Site, task: Task, settings: Settings, local: Folds
) -> tuple[OwnModels | None, list[OwnModels | None]]:
    if site.count == 1:
        return None, []
    own = site.once(_fit_alone, site.name, task, settings, local)
    # A site's own model tells about that site alone, which is just what masking is there to prevent.
    if site.masked or site.count > MOST_VISITORS or site.count * count_curves(task.schema) > MOST_VISITING_CURVES:
        return own, []
    return own, site.gather("own models", replace(own, predictors=own.predictors[:1]) if site.shown else None)


def _fit_alone(name: str, task: Task, settings: Settings, local: Folds) -> OwnModels:
    """The default method on this site's rows. Its own counts keep its feature budget in proportion to them."""
    counts = _count_classes(task, np.ones(len(task.rows), dtype=bool))
    alone = replace(task, schema=_with_counts(task.schema, len(task.rows), counts))
    defaults = resolve({"target": settings.target, "seed": settings.seed, "group": settings.group})
    predictors = method_named("rvfl").fit(Site.alone(name), alone, defaults, local.trainings)
    return OwnModels(predictors, len(task.rows), counts)


def _with_counts(schema: Schema, rows: int, counts: list[Integers]) -> Schema:
    targets = tuple(replace(target, counts=own) for target, own in zip(schema.targets, counts, strict=True))
    return replace(schema, rows=rows, targets=targets)


def _count_classes(task: Task, training: Booleans) -> list[Integers]:
    return [
        np.bincount(labels[training & (labels != UNLABELLED)], minlength=len(target.classes))
        for target, labels in zip(task.schema.targets, task.labels.T, strict=True)
    ]


def _frequencies(counts: list[Integers], rows: Rows) -> list[Floats]:
    """Half a row is added to each class, so that a class absent from training has a finite log-loss."""
    return [np.tile((each + 0.5) / (each + 0.5).sum(), (len(rows), 1)) for each in counts]
