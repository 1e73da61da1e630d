"""A toy kind of outcome, plain numbers, and a method for it. docs/extending.md points here as the worked example."""

from typing import ClassVar

import numpy as np

from hedgerow.data.rows import numbers_of
from hedgerow.extend import Cost, Method, Predictor, Release, Settings, input_names, record, standardise
from hedgerow.numerics.intervals import loss_interval, with_intervals
from hedgerow.outcomes.base import UNLABELLED, OutcomeKind, ScoreFormat
from hedgerow.outcomes.scorer import Reach, Scorer, Span

RIDGE = 1e-3


@record(stored="toy.Quantity")
class Quantity:
    name: str
    counts: np.ndarray  # the number of labels, and their sum
    kind: ClassVar[str] = "numbers"

    @property
    def columns(self):
        return (self.name,)

    @property
    def labelled(self):
        return round(self.counts[0])


class SquaredErrors(Scorer):
    paired = ("mse",)

    @staticmethod
    def unbounded(predictions):
        return {"mse": (predictions.values - predictions.truth) ** 2}

    @staticmethod
    def reaches(target):
        return {"mse": Reach(smallest=1e-6, usual=1.0)}

    def spans(self):
        return {"mse": Span(0, 2 * self.survey.reach["mse"])}

    def scores(self, totals):
        mse, rows = totals.means["mse"], self.shown(totals).count(self.survey.rows)
        return {"rows": rows} | with_intervals({"mse": (mse.value, loss_interval(mse))})


class Numbers(OutcomeKind):
    scorer = SquaredErrors
    formats: ClassVar = {"mse": ScoreFormat("mean squared error", short_name="MSE")}
    compared = ("mse",)
    deciding: ClassVar = {"mse": -0.001}
    loss_score = "mse"
    null_name = "mean"

    def check(self, table, name):
        numbers_of(table, name)

    def agree(self, site, table, names, levels):
        labels = [numbers_of(table, name) for name in names]
        counts = site.sum(Release("label sums", "moments"), [self.count(None, own[~np.isnan(own)]) for own in labels])
        return tuple(map(Quantity, names, counts))

    def encode(self, target, table):
        return numbers_of(table, target.name)

    def levels(self, target):
        return ["any value"]

    def strata(self, target, labels):
        return np.where(np.isnan(labels), UNLABELLED, 0)

    def count(self, target, labels):
        return np.array([len(labels), labels.sum()])

    def null_model(self, counts):
        return counts[1] / max(counts[0], 1)

    def loss(self, values, truth):
        return (values - truth) ** 2

    def predicted(self, target, values, threshold):
        return values

    def prediction_columns(self, target, values, threshold, in_full):
        return {f"{target.name}_predicted": values}

    def describe(self, target):
        return f"mean {self.null_model(target.counts):.3g}"


def design(schema, rows):
    return np.column_stack([standardise(schema, rows), np.ones(len(rows))])


@record(stored="toy.Line")
class Line(Predictor):
    weights: list[np.ndarray]

    def predict(self, schema, rows):
        return [design(schema, rows) @ weights for weights in self.weights]

    def describe(self):
        return "The model was least squares."


def fit(site, task, settings, trainings):
    def moments(task, training):
        for labels, known in zip(task.labels.T, task.known.T, strict=True):
            inputs = design(task.schema, task.rows[training & known])
            yield inputs.T @ inputs, inputs.T @ labels[training & known]

    totals = site.sum(
        Release("normal equations", "moments"),
        lambda: [list(moments(task, rows)) for rows in trainings],
    )
    return [Line([np.linalg.solve(gram + RIDGE * np.eye(len(gram)), moment) for gram, moment in own]) for own in totals]


def cost(schema, settings, fits):
    size = 8 * fits * len(schema.targets) * (len(input_names(schema)) + 2) ** 2
    return Cost(1, size, size)


METHOD = Method(Settings, __name__, outcomes=("numbers",), default_folds=5, local_baseline="line")
