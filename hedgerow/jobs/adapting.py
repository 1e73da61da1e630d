"""Adapt a trained model to one table. It takes no exchange, so nothing here leaves the site."""

from functools import partial

import numpy as np

from hedgerow.data.table import Table
from hedgerow.exchange.site import Site
from hedgerow.jobs.patients import grouped
from hedgerow.jobs.validation.folds import Folds
from hedgerow.jobs.validation.scoring import PredictRows, ScoredRows
from hedgerow.models.adaptation import Adaptation
from hedgerow.models.model import Model
from hedgerow.numerics.intervals import Estimate, Json, describe_difference, plain
from hedgerow.numerics.threads import aside, one_thread
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import INNER_FOLDS, Task, labels_of, strata_of, task_of


def labelled_task(model: Model, table: Table) -> Task:
    """Takes the rows that have any label, and reads them as `predict` does."""
    labelled = (strata_of(model.schema, labels_of(model.schema, table)) >= 0).any(axis=1)
    return task_of(model.schema, table.take(np.flatnonzero(labelled)))


def adapt(joint: Model, task: Task) -> Adaptation:
    """Fits the adaptation of a joint model to all of a task's labels."""
    with one_thread(), aside():  # as at a site, so that the same rows give the same id wherever they are adapted to
        return Adaptation.fitted(task, partial(joint.predictor.predict, joint.schema))


def adapt_after_training(joint: Model, table: Table, sites: int) -> Adaptation | None:
    """Fits the adaptation that a site of a run keeps. The model of a single site needs none."""
    if sites == 1 or not joint.schema.targets:
        return None
    return adapt(joint, labelled_task(joint, grouped(table, joint.settings.group or "")))


def cross_validate(joint: Model, task: Task) -> Json:
    """Each target's scores under the joint model, and under adaptations that never saw the scored row's label.

    Copies of a row, and the rows of a group, share a fold. `differences` are adapted minus joint.
    """
    schema, kind, predict = joint.schema, kind_of(joint.schema), partial(joint.predictor.predict, joint.schema)
    folds = Folds(task.inner_folds, INNER_FOLDS)
    with one_thread():
        adaptations = [Adaptation.fitted(task, predict, training) for training in folds.trainings]
    scored = ScoredRows.of(Site.alone("site"), task, joint.settings, np.arange(len(task.rows)))
    group_size = 1.0 if task.groups is None else len(task.rows) / len(np.unique(task.groups))

    def scores(model: PredictRows) -> list[dict[str, Estimate]]:
        tallies = scored.total(lambda part: part.tallies(part.predictions(model), 1))
        return [kind.compared_by(tally, group_size) for tally in tallies]

    before = scores(lambda places: predict(task.rows[places]))
    after = scores(folds.held_out(task, [partial(each.predict, schema, predict) for each in adaptations]))
    return {
        target.name: {
            "rows": rows,
            "joint": {name: plain(old[name].value) for name in kind.deciding},
            "adapted": {name: plain(new[name].value) for name in kind.deciding},
            "differences": {name: describe_difference(new[name] - old[name]) for name in kind.deciding},
        }
        for target, rows, old, new in zip(schema.targets, task.known.sum(axis=0).tolist(), before, after, strict=True)
    }
