"""What a site could have had without the method: its own model, a plainer joint one, and the null model."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.own_figures import agree_withheld
from hedgerow.jobs.validation.folds import Folds
from hedgerow.jobs.validation.scoring import PredictRows
from hedgerow.models.base import BaselinePredictor, Predict, Predictor, learner_of
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task
from hedgerow.settings import Settings, method_named, resolve
from hedgerow.storage.records import AnyArray, Booleans, Floats, record

MOST_SHARED_MODELS = 20
MOST_SHARED_CURVES = 400


@record
class OwnModels:
    """What a site fits by itself, one predictor for each fold, with the counts that it fitted them under."""

    predictors: list[Predictor]
    rows: int
    counts: list[AnyArray]

    def models(self, schema: Schema) -> list[Predict]:
        own = _with_counts(schema, self.rows, self.counts)
        return [partial(predictor.predict, own) for predictor in self.predictors]


@dataclass(frozen=True)
class Baselines:
    """The lists run over the folds, but `local_models` has each site's first own model, where those were shared."""

    counts: list[list[AnyArray]]
    joint: dict[str, list[BaselinePredictor]]
    own: OwnModels | None
    local_models: list[OwnModels | None]

    def held_out(self, task: Task, folds: Folds, local: Folds) -> dict[str, PredictRows]:
        schema = task.schema
        models = {"own": local.held_out(task, self.own.models(schema))} if self.own else {}
        for name, predictors in self.joint.items():
            models[name] = folds.held_out(task, [partial(predictor.predict, schema) for predictor in predictors])
        nulls = [partial(_null_predictions, schema, counts) for counts in self.counts]
        return models | {kind_of(schema).null_name: folds.held_out(task, nulls)}


def joint_baselines(schema: Schema, settings: Settings) -> dict[str, Settings]:
    """The settings of each baseline that is fitted across the sites. One that cannot take the table is left out."""
    method, found = method_named(settings.method), {}
    for name, other in method.baselines.items() if settings.baselines else ():
        with suppress(BadInput):
            own = _defaults_of(other, settings, exchanges=method.exchanges)
            learner_of(other).cost(schema, own, 1)
            found[name] = own
    return found


def fit_baselines(site: Site, task: Task, settings: Settings, folds: Folds, local: Folds) -> Baselines:
    trainings, joint = folds.trainings, site.cached("baselines", lambda: joint_baselines(task.schema, settings))
    in_folds = site.cached("baseline task", lambda: replace(task, fits=task.fits[1:]))
    counts, (own, local_models), *fitted = site.together(
        lambda: site.sum(Release("label totals", "moments"), lambda: [_count(task, rows) for rows in trainings]),
        lambda: _local_models(site, task, settings, local),
        *(partial(learner_of(each.method).fit, site, in_folds, each, trainings) for each in joint.values()),
    )
    return Baselines(counts, dict(zip(joint, fitted, strict=True)), own, local_models)


def _defaults_of(method: str, settings: Settings, **keys: int) -> Settings:
    return resolve(settings.model_dump(include={"target", "outcome", "seed", "group"}) | {"method": method, **keys})


def _local_models(
    site: Site, task: Task, settings: Settings, local: Folds
) -> tuple[OwnModels | None, list[OwnModels | None]]:
    method = method_named(settings.method).local_baseline
    if site.count == 1 or settings.outcome not in method_named(method).outcomes:
        return None, []
    learner_of(method)  # a new process needs this method's records before it can read them from the journal
    own = site.once(lambda: _fit_alone(site.name, task, _defaults_of(method, settings), local))
    curves = site.count * kind_of(task.schema).curves(task.schema)
    # A site's own model tells about that site alone, which is just what masking is there to prevent.
    if site.masked or site.count > MOST_SHARED_MODELS or curves > MOST_SHARED_CURVES:
        return own, []
    # The model comes with the site's label counts, so the floor applies to all its labels, scored or not.
    withheld = site.shared(agree_withheld, site, task, task.known.any(axis=1), "own models")
    first = None if site.name in withheld else replace(own, predictors=own.predictors[:1])
    shared = site.gather(Release("own models", "own figures"), first)
    return own, list(shared.values())


def _fit_alone(name: str, task: Task, settings: Settings, local: Folds) -> OwnModels:
    """The site's own counts keep the size of its model in proportion to its rows."""
    counts = _count(task, np.ones(len(task.rows), dtype=bool))
    alone = replace(task, schema=_with_counts(task.schema, len(task.rows), counts), fits=())
    predictors = learner_of(settings.method).fit(Site.alone(name), alone, settings, local.trainings)
    return OwnModels(predictors, len(task.rows), counts)


def _with_counts(schema: Schema, rows: int, counts: list[AnyArray]) -> Schema:
    targets = tuple(replace(target, counts=own) for target, own in zip(schema.targets, counts, strict=True))
    return replace(schema, rows=rows, targets=targets, floor=1, most_features=None)


def _count(task: Task, training: Booleans) -> list[AnyArray]:
    count, targets = kind_of(task.schema).count, enumerate(task.schema.targets)
    return [count(target, task.labels[training & task.known[:, place], place]) for place, target in targets]


def _null_predictions(schema: Schema, counts: list[AnyArray], rows: Rows) -> list[Floats]:
    return [np.repeat([kind_of(schema).null_model(each)], len(rows), axis=0) for each in counts]
