"""Fits the network's baselines: a plainer joint model, the method without unlabelled rows, and the null model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.exchange.branch import Branch
from hedgerow.exchange.clipping import person_weights
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.validation.folds import Folds
from hedgerow.jobs.validation.scored_rows import PredictRows
from hedgerow.models.base import BaselinePredictor, Fitting, Predict, Predictor, learner_of
from hedgerow.numerics.sums import sum_by
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task
from hedgerow.settings import Settings, method_named, resolve
from hedgerow.storage.records import AnyArray, Booleans, Floats

LABELLED_ONLY = "labelled_only"


@dataclass(frozen=True)
class Baselines:
    """The baselines of every fold.

    Attributes
    ----------
    null
        For each target, the prediction for a row about which nothing is known. It follows from the schema's counts, so
        it is the same in every fold, and no fold's labels are counted apart.
    joint
        By each baseline's name, its predictor for each fold.
    labelled_only
        For each fold, the run's method as it is without the unlabelled rows. It is empty if that was not fitted.
    """

    null: list[Floats]
    joint: dict[str, list[BaselinePredictor]]
    labelled_only: list[Predict]

    @staticmethod
    def of(schema: Schema, fitting: Fitting) -> "Baselines":
        """Take those that a method fitted beside its folds."""
        joint = {kind_of(schema).linear_name: list(fitting.linear)}
        return Baselines(null_of(schema), joint, _predicting(schema, fitting.labelled_only))

    def held_out(self, task: Task, folds: Folds) -> dict[str, PredictRows]:
        """Give each baseline's held-out predictions, by its name."""
        models = {
            name: folds.held_out(task, [partial(predictor.predict, task.schema) for predictor in predictors])
            for name, predictors in self.joint.items()
        }
        if self.labelled_only:
            models = {LABELLED_ONLY: folds.held_out(task, self.labelled_only)} | models
        nulls = [partial(null_predictions, null_of(task.schema))] * folds.count
        return models | {kind_of(task.schema).null_name: folds.held_out(task, nulls)}


def joint_baselines(schema: Schema, settings: Settings) -> dict[str, Settings]:
    """Give the settings of each baseline that is fitted across the sites, unless it cannot take the table."""
    if not settings.baselines:
        return {}
    method, found = method_named(settings.method), {}
    for name, other in method.baselines.items():
        with suppress(BadInput):
            own = defaults_of(other, settings, exchanges=method.exchanges)
            learner_of(other).cost(schema, own, 1)
            found[kind_of(schema).linear_name if name == "logistic" else name] = own
    return found


def fit_baselines(site: Site, task: Task, settings: Settings, folds: Folds) -> Baselines:
    """Fit the joint baselines on every fold, side by side."""
    joint = site.cached("baselines", lambda: joint_baselines(task.schema, settings))
    *fitted, labelled_only = site.together(
        *(partial(learner_of(each.method).fit, site, task, each, folds.trainings) for each in joint.values()),
        partial(_fit_labelled_only, site, task, settings, folds),
    )
    return Baselines(null_of(task.schema), dict(zip(joint, fitted, strict=True)), labelled_only)


def null_of(schema: Schema) -> list[Floats]:
    """Give each target's constant prediction, from the schema's counts."""
    return [kind_of(schema).null_model(target.counts) for target in schema.targets]


def agree_fair_counts(site: Site, task: Task) -> Schema:
    """Give the schema whose classes have the shares that they have among the random labels, in one noisy sum.

    Doubtful rows hold far more of a rare class. A constant guess that counted them would be too easy to beat. For other
    outcomes, rows are not chosen by their predictions.
    """
    schema, is_fair = task.schema, task.known & task.may_hold_out[:, None]
    if not kind_of(schema).has_levels:
        return schema

    def own_counts() -> list[Floats]:
        return [
            sum_by(labels[fair], person_weights(task.people, fair)[fair], len(target.classes))
            for target, labels, fair in zip(schema.targets, task.labels.T, is_fair.T, strict=True)
        ]

    targets, totals = [], site.sum(Release("classes of the random labels", "counts", per_row=1), own_counts)
    for target, counts in zip(schema.targets, totals, strict=True):
        up_to = np.cumsum(np.maximum(counts, 0.5))
        ends = np.rint(target.labelled * up_to / up_to[-1]).astype(np.int64)
        targets.append(replace(target, counts=np.diff(ends, prepend=0)))
    return replace(schema, targets=tuple(targets))


def without_unlabelled(schema: Schema, settings: Settings) -> tuple[Schema, Settings] | None:
    """Give the schema and settings under which the method is fitted to the labelled rows alone, if it is.

    The columns keep the scales and categories that all the rows gave them. Under `preset=paper` a neighbour can work
    out a site's own terms, so there the labels are not read again.
    """
    keys = method_named(settings.method).without_unlabelled
    if keys is None or settings.preset == "paper" or not (settings.baselines and schema.has_many_unlabelled):
        return None
    return replace(schema, rows=schema.labels), settings.model_copy(update=keys)


def labelled_task(site: Site, task: Task, settings: Settings) -> Task | None:
    """Give the task without its unlabelled rows, if the method is to be fitted to that too."""

    def made() -> Task | None:
        found = without_unlabelled(task.schema, settings)
        return found and replace(task.only(np.asarray(task.known.any(axis=1))), schema=found[0], keeps_first=False)

    return site.cached("labelled rows", made)


def _fit_labelled_only(site: Site, task: Task, settings: Settings, folds: Folds) -> list[Predict]:
    """Fit the run's method to each fold without the unlabelled rows, under the noise that its own folds get."""
    only = labelled_task(site, task, settings)
    if only is None:
        return []
    own = settings.model_copy(update=method_named(settings.method).without_unlabelled)
    trainings = [training[task.known.any(axis=1)] for training in folds.trainings]
    return _predicting(only.schema, learner_of(own.method).fit(Branch(site, "labelled only"), only, own, trainings))


def _predicting(schema: Schema, predictors: Sequence[Predictor]) -> list[Predict]:
    return [partial(predictor.predict, schema) for predictor in predictors]


def defaults_of(method: str, settings: Settings, **keys: int) -> Settings:
    """Give another method's default settings, for this run's targets, with those of the `keys` that it has."""
    keys = {key: value for key, value in keys.items() if key in method_named(method).settings.model_fields}
    of_run = settings.model_dump(include={"target", "outcome", "event", "censored", "seed", "group"})
    return resolve(of_run | keys | {"method": method})


def count_labels(task: Task, training: Booleans) -> list[AnyArray]:
    """Count what each target's null model needs of these rows."""
    count, targets = kind_of(task.schema).count, enumerate(task.schema.targets)
    return [count(target, task.labels[training & task.known[:, place], place]) for place, target in targets]


def null_predictions(constants: list[Floats], rows: Rows) -> list[Floats]:
    """Repeat each target's constant prediction for every row."""
    return [np.repeat([each], len(rows), axis=0) for each in constants]
