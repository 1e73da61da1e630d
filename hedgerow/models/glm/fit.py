"""The federated logistic baseline. Its sums travel in the rounds that the method spends anyway."""

from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from hedgerow.data.encoding import Rows, input_names
from hedgerow.data.schema import Schema
from hedgerow.exchange.site import Site
from hedgerow.models.base import Predict
from hedgerow.models.glm import logistic
from hedgerow.models.glm.logistic import LogisticSearch, LogisticSpectrum, LogisticTrial
from hedgerow.numerics.sums import add, symmetric, triangle_of
from hedgerow.outcomes.task import UNLABELLED, Task
from hedgerow.storage.records import Booleans, Floats, Integers, record

MOST_INPUTS = 2048
FINISHED = 1e-4  # log-loss per row that is not worth another sum
# Newton's method is used while its Hessians stay within these, for each sum.
MOST_HESSIAN_ENTRIES = 200_000
MOST_HESSIAN_PRODUCTS = 10**10


@record
class LogisticFits:
    """A search for each fold and target."""

    searches: list[list[LogisticSearch]]
    sums: int

    @property
    def settled(self) -> bool:
        return all(search.settled for fold in self.searches for search in fold)

    @property
    def done(self) -> bool:
        return all(search.promised <= FINISHED * search.rows for fold in self.searches for search in fold)

    def models(self, schema: Schema) -> list[Predict]:
        return [partial(_predict, schema, fold) for fold in self.searches]


def fit_logistic(site: Site, task: Task, trainings: list[Booleans], most_sums: int) -> LogisticFits | None:
    """None for a table so wide that even its Gram matrix is too much to send for a baseline."""
    schema = task.schema
    width = site.cached("logistic inputs", lambda: len(input_names(schema))) + 1
    if width > MOST_INPUTS:
        return None
    classes = [len(target.classes) for target in schema.targets]
    entries = len(trainings) * sum((width * logistic.count_columns(each)) ** 2 for each in classes) // 2
    exact = entries <= MOST_HESSIAN_ENTRIES and entries * schema.labels <= MOST_HESSIAN_PRODUCTS

    def moments() -> tuple[Floats, list[list[Floats]]]:
        parts = (
            (inputs.T @ inputs, [[_class_sums(*each) for each in fold] for fold in folds])
            for inputs, folds in _chunks(task, trainings)
        )
        gram, class_sums = reduce(add, parts)
        return triangle_of(gram), class_sums

    def begin() -> tuple[LogisticSpectrum, LogisticFits]:
        triangle, class_sums = site.sum("logistic baseline start", moments)
        spectrum = logistic.spectrum(symmetric(triangle), schema.rows)
        return spectrum, LogisticFits([[logistic.begin(sums, spectrum) for sums in fold] for fold in class_sums], 1)

    def step(fits: LogisticFits) -> LogisticFits:
        totals = site.sum("logistic baseline step", lambda: _try_steps(task, trainings, fits, exact))
        searches = [
            [logistic.advance(search, total, spectrum, exact) for search, total in zip(*fold, strict=True)]
            for fold in zip(fits.searches, totals, strict=True)
        ]
        return LogisticFits(searches, fits.sums + 1)

    spectrum, first = site.shared(begin)
    return site.loop("logistic baseline", step, first, most_sums - 1, shared=True)


def _chunks(
    task: Task, trainings: list[Booleans]
) -> Iterator[tuple[Floats, list[Iterator[tuple[Floats, Integers, int]]]]]:
    """Each chunk's inputs and, for each fold, each target's training inputs, labels and number of classes."""

    def targets(inputs: Floats, labels: Integers, training: Booleans) -> Iterator[tuple[Floats, Integers, int]]:
        for target, column in zip(task.schema.targets, labels.T, strict=True):
            used = training & (column != UNLABELLED)
            yield inputs[used], column[used], len(target.classes)

    for place, rows in task.rows.chunks():
        inputs = logistic.design(task.schema, rows)
        yield inputs, [targets(inputs, task.labels[place], training[place]) for training in trainings]


def _class_sums(inputs: Floats, labels: Integers, classes: int) -> Floats:
    return np.asarray(inputs.T @ (labels[:, None] == np.arange(classes)))


def _try_steps(task: Task, trainings: list[Booleans], fits: LogisticFits, exact: bool) -> list[list[LogisticTrial]]:
    parts = (
        [
            [logistic.try_step(search, *target, exact) for search, target in zip(*fold, strict=True)]
            for fold in zip(fits.searches, folds, strict=True)
        ]
        for _, folds in _chunks(task, trainings)
    )
    return reduce(add, parts)


def _predict(schema: Schema, searches: list[LogisticSearch], rows: Rows) -> list[Floats]:
    parts = []
    for _, chunk in rows.chunks():
        inputs = logistic.design(schema, chunk)
        pairs = zip(searches, schema.targets, strict=True)
        parts.append([logistic.probabilities(inputs, search.best, len(target.classes)) for search, target in pairs])
    return [np.concatenate(target) for target in zip(*parts, strict=True)]
