"""A fitted linear model: of classes, or of any other outcome."""

from typing import Any

import numpy as np
from scipy.special import expit

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.models.base import Predictor
from hedgerow.models.glm.terms import Factor, matrix_of, offsets_of
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.survival.hazards import Hazards
from hedgerow.regression.intervals import Intervals
from hedgerow.storage.records import Floats, record


@record(stored="Equation")
class Equation:
    """One target's weights, for the standardised terms.

    `level` is added to a row's score or, for a follow-up time, is the baseline hazard in each interval of the grid.
    """

    weights: Floats
    level: Floats
    intervals: Intervals | None

    def predict(self, schema: Schema, target: Any, scores: Floats) -> Floats:
        if target.kind == "survival":
            return Hazards(self.level).expected(scores)
        scores = scores + self.level
        if self.intervals is None:
            return np.asarray(expit(np.outer(scores, np.where(np.arange(2) == target.positive, 1, -1))))
        means = target.centre * np.exp(np.minimum(scores, 100)) if target.kind == "count" else target.to_values(scores)
        means = target.to_labels(means)
        # The intervals were fitted within the labels' range, and beyond it they move with the mean.
        shift = means - self.intervals.spread.likelihood.expected(scores)
        lower, upper = (end + shift for end in self.intervals(schema, np.empty((0, len(scores))), scores))
        return np.column_stack([means, np.minimum(lower, means), np.maximum(upper, means)])


@record(stored="RegressionPredictor")
class RegressionPredictor(Predictor):
    """A regression with coefficients. `exposure` is a place among the numeric columns.

    A missing cell, or a category that the model does not know, counts as its column's average.
    """

    terms: tuple[tuple[Factor, ...], ...]
    exposure: int | None
    equations: tuple[Equation, ...]
    exchanges: int
    converged: bool
    description: str

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        results = [kind_of(schema).blank(target, len(rows)) for target in schema.targets]
        for place, chunk in rows.chunks():
            inputs, offsets = matrix_of(schema, chunk, self.terms, True), offsets_of(schema, chunk, self.exposure)
            for result, target, equation in zip(results, schema.targets, self.equations, strict=True):
                result[place] = equation.predict(schema, target, inputs @ equation.weights + offsets)
        return results
