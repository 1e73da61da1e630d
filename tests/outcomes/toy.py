"""A toy kind of outcome, plain numbers, and a method for it. docs/extending.md points here as the worked example."""

from typing import ClassVar

import numpy as np

from hedgerow.counting.distributions import NumberColumn, count_numbers
from hedgerow.data.rows import groups_of, numbers_of
from hedgerow.disclosure.floor import Floor
from hedgerow.exchange.clipping import within
from hedgerow.extend import Cost, Method, Predictor, Release, Settings, input_names, person_weights, record, standardise
from hedgerow.numerics.intervals import loss_interval, with_intervals
from hedgerow.outcomes.base import UNLABELLED, OutcomeKind, ScoreFormat
from hedgerow.outcomes.scorer import Reach, Scorer, Span

RIDGE, LARGEST_SQUARE = 1e-3, 1.5


@record(stored="toy.Quantity")
class Quantity:
    name: str
    counts: np.ndarray  # the number of labels, and their sum
    centre: float
    scale: float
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
        return {"mse": Reach(smallest=1e-6, usual=target.scale**2)}

    def spans(self):
        return {"mse": Span(0, 2 * self.survey.reach["mse"])}

    def scores(self, totals):
        mse, rows = totals.means["mse"], self.shown(totals).count(self.survey.rows)
        return {"rows": rows} | with_intervals({"mse": (max(mse.value, 0), loss_interval(mse))})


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
        columns = count_numbers(site, table, groups_of(table), [NumberColumn(name) for name in names], budget=1024)
        floor = Floor(table.settings.min_category_count)
        labels = site.sum(
            Release("labels", "counts", exact="published"), [int(table.filled(name).sum()) for name in names]
        )
        found = zip(names, labels, (column.centre_and_scale(floor) for column in columns), strict=True)
        return tuple(
            Quantity(name, rows * np.array([1, centre]), centre, scale) for name, rows, (centre, scale) in found
        )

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
        lines = zip(schema.targets, self.weights, strict=True)
        return [target.centre + target.scale * design(schema, rows) @ weights for target, weights in lines]

    def describe(self):
        return "The model was least squares."


def fit(site, task, settings, trainings):
    release = Release("normal equations", "moments", per_row=LARGEST_SQUARE, repeats=len(trainings))
    noise = site.noise(release)

    def products(training):
        """The products of the inputs and the label, to which no person adds more than `per_row` promises."""
        for target, labels, known in zip(task.schema.targets, task.labels.T, task.known.T, strict=True):
            used = training & known
            rows = np.column_stack(
                [design(task.schema, task.rows[used]), (labels[used] - target.centre) / target.scale]
            )
            weights = person_weights(task.people, used)[used]
            weights *= within((rows**2).mean(axis=1), LARGEST_SQUARE if noise else np.inf)
            yield rows.T @ (rows * weights[:, None])

    def solved(total):
        total = (total + total.T) / 2  # the noise is not symmetric, and could leave the matrix without an inverse
        ridge = RIDGE + noise * np.sqrt(2 * len(total))
        return np.linalg.solve(total[:-1, :-1] + ridge * np.eye(len(total) - 1), total[:-1, -1])

    totals = site.sum(release, lambda: [list(products(rows)) for rows in trainings])
    return [Line(list(map(solved, own))) for own in totals]


def cost(schema, settings, fits):
    size = 8 * fits * len(schema.targets) * (len(input_names(schema)) + 2) ** 2
    return Cost(1, size, size)


METHOD = Method(Settings, __name__, outcomes=("numbers",), default_folds=5, local_baseline="line")
