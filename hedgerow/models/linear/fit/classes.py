"""A ridge regression from summed gradients. As a baseline, it rides on the rounds that another method spends.

A run that reports coefficients is fitted by `estimate` instead.
"""

from collections.abc import Iterator

import numpy as np

from hedgerow.data.encoding import input_names
from hedgerow.data.schema import Schema
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.base import Predictor
from hedgerow.models.linear import logistic
from hedgerow.models.linear.logistic import LogisticSearch, LogisticSpectrum
from hedgerow.models.linear.predictor import LogisticPredictor
from hedgerow.numerics.losses import Loss, output_count
from hedgerow.numerics.sums import add_up, symmetric, triangle_of
from hedgerow.outcomes.base import UNLABELLED
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans, Floats, Integers, record

MOST_INPUTS = 2048
USUAL_STEPS = 4
FINISHED = 1e-4  # log-loss per row that is not worth another sum
# Newton's method is used while its Hessians stay within these, for each sum.
MOST_HESSIAN_ENTRIES = 200_000
MOST_HESSIAN_PRODUCTS = 10**10
# A frugal fit sends more entries than this only if its first step promises to remove this share of the loss. The
# rows' curvatures then differ so much that the Gram matrix is a poor guide.
FEW_HESSIAN_ENTRIES, NEARLY_SEPARABLE = 12_000, 0.55


@record
class LogisticFits:
    """A search for each fold and target."""

    searches: list[list[LogisticSearch]]
    sums: int

    @property
    def done(self) -> bool:
        return all(search.promised <= FINISHED * search.rows for fold in self.searches for search in fold)

    @property
    def nearly_separable(self) -> bool:
        return any(search.promised > NEARLY_SEPARABLE * search.loss for fold in self.searches for search in fold)


def cost_of_classes(schema: Schema, fits: int, most_sums: int, as_baseline: bool) -> Cost:
    width = len(input_names(schema)) + 1
    weights = fits * width * sum(output_count(len(target.classes)) for target in schema.targets)
    start, step, hessians = 4 * width * (width + 1), 8 * len(logistic.LENGTHS) * weights, _hessian_entries(schema, fits)
    usual = step + 8 * hessians * (not as_baseline or hessians <= FEW_HESSIAN_ENTRIES)
    sent = start + usual * min(most_sums - 1, USUAL_STEPS)
    return Cost(most_sums, sent, max(start, step + 8 * hessians))


def _hessian_entries(schema: Schema, fits: int) -> int:
    """What Newton's method sends in each sum, or 0 where that would be too much."""
    width = len(input_names(schema)) + 1
    entries = fits * sum((width * output_count(len(target.classes))) ** 2 for target in schema.targets) // 2
    return entries * (entries <= MOST_HESSIAN_ENTRIES and entries * schema.labels <= MOST_HESSIAN_PRODUCTS)


def fit_classes(
    site: Site, task: Task, trainings: list[Booleans], most_sums: int, as_baseline: bool
) -> list[Predictor]:
    schema = task.schema
    entries = site.cached(("glm Hessians", len(trainings)), lambda: _hessian_entries(schema, len(trainings)))

    def moments() -> tuple[Floats, list[list[Floats]]]:
        parts = (
            (inputs.T @ inputs, [[_class_sums(*each) for each in fold] for fold in folds])
            for inputs, folds in _chunks(task, trainings)
        )
        gram, class_sums = add_up(parts)
        return triangle_of(gram), class_sums

    def begin() -> tuple[LogisticSpectrum, LogisticFits]:
        triangle, class_sums = site.sum(Release("logistic regression start", "moments"), moments)
        spectrum = logistic.spectrum(symmetric(triangle), schema.rows)
        return spectrum, LogisticFits([[logistic.begin(sums, spectrum) for sums in fold] for fold in class_sums], 1)

    def trials(fits: LogisticFits) -> Iterator[list[list[Loss]]]:
        for _, folds in _chunks(task, trainings):
            yield [
                [logistic.try_step(search, *target, exact) for search, target in zip(*fold, strict=True)]
                for fold in zip(fits.searches, folds, strict=True)
            ]

    def step(fits: LogisticFits) -> LogisticFits:
        totals = site.sum(Release("logistic regression step", "moments"), lambda: add_up(trials(fits)))
        searches = [
            [logistic.advance(search, total, spectrum, exact) for search, total in zip(*fold, strict=True)]
            for fold in zip(fits.searches, totals, strict=True)
        ]
        return LogisticFits(searches, fits.sums + 1)

    spectrum, first = site.shared(begin)
    exact = entries > 0 and (not as_baseline or entries <= FEW_HESSIAN_ENTRIES or first.nearly_separable)
    last = site.loop("logistic regression", step, first, most_sums - 1, shared=True)
    return [
        LogisticPredictor(tuple(search.best for search in fold), last.sums, all(search.settled for search in fold))
        for fold in last.searches
    ]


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
        fits = map(task.for_fit, range(len(trainings)))
        designs = (logistic.design(task.schema, fit.rows[place]) if fit.variant else inputs for fit in fits)
        yield (
            inputs,
            [targets(own, task.labels[place], rows[place]) for own, rows in zip(designs, trainings, strict=True)],
        )


def _class_sums(inputs: Floats, labels: Integers, classes: int) -> Floats:
    return np.asarray(inputs.T @ (labels[:, None] == np.arange(classes)))
