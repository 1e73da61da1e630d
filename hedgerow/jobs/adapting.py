"""Adapt a trained model to one table. It takes no exchange, so nothing here leaves the site."""

from dataclasses import replace
from functools import partial

import numpy as np

from hedgerow.data.copies import find_copies
from hedgerow.data.table import Table
from hedgerow.jobs.patients import grouped
from hedgerow.jobs.validation.folds import Folds
from hedgerow.models.adaptation import Adaptation
from hedgerow.models.model import Model
from hedgerow.numerics.intervals import Estimate, Json, describe_difference, plain
from hedgerow.numerics.threads import aside, one_thread
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.scorer import Predictions
from hedgerow.outcomes.task import INNER_FOLDS, Task, labels_of, strata_of, task_of


def labelled_task(model: Model, table: Table) -> Task:
    """Takes the rows that have any label, and reads them as `predict` does."""
    labelled = (strata_of(model.schema, labels_of(model.schema, table)) >= 0).any(axis=1)
    task = task_of(model.schema, table.take(np.flatnonzero(labelled)))
    columns = [partial(np.asarray, column) for column in (*task.rows.numbers.T, *task.rows.codes.T)]
    return replace(task, copies=find_copies(columns, len(task.rows), task.seed))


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
    adapted = [partial(each.predict, schema, predict) for each in adaptations]
    answers = predict(task.rows), folds.held_out(task, adapted)(np.arange(len(task.rows)))

    found = {}
    for place, (target, known) in enumerate(zip(schema.targets, task.known.T & task.may_hold_out, strict=True)):
        truth, people = task.labels[known, place], task.people[known]
        groups = people if len(np.unique(people)) < len(people) else None
        old, new = (kind.scorer.unbounded(Predictions(target, each[place][known], truth)) for each in answers)
        found[target.name] = {
            "rows": len(truth),
            "joint": {name: plain(Estimate.of_mean(old[name]).value) for name in kind.deciding},
            "adapted": {name: plain(Estimate.of_mean(new[name]).value) for name in kind.deciding},
            "differences": {
                name: describe_difference(Estimate.of_mean(new[name] - old[name], groups)) for name in kind.deciding
            },
        }
    return found
