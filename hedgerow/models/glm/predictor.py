"""A fitted regression with coefficients, as it predicts."""

from typing import Any

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.models.base import Predictor
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.survival.hazards import Hazards
from hedgerow.regression.design import Term, design_matrix, exposure_offsets
from hedgerow.regression.intervals import Intervals
from hedgerow.storage.records import Floats, record


@record(stored="Equation")
class Equation:
    """One target's fitted equation.

    Attributes
    ----------
    weights
        One for each standardised term.
    level
        What is added to every score. Of two classes, that gives the log-odds. Of a number or a count, it gives the
        score less the null model's. Of a follow-up time, it is instead the baseline hazard in each interval of time.
    intervals
        The prediction intervals of a number or a count.
    """

    weights: Floats
    level: Floats
    intervals: Intervals | None

    def predict(self, schema: Schema, target: Any, scores: Floats) -> Floats:
        """Turn the rows' weighted terms and offsets into predictions, in the form that the kind of outcome reads."""
        kind = kind_of(schema)
        family = kind.family(target)
        if not family.has_intercept:
            return Hazards(self.level).expected(scores)
        scores = scores + self.level
        if self.intervals is None:
            signs = np.where(np.arange(2) == target.positive, 1, -1)
            return family.mean(np.outer(scores, signs))
        unbounded = family.mean(kind.null_score(target) + scores)
        means = target.to_labels(target.to_values(unbounded))  # no further out than a label can be
        # The intervals were fitted within the labels' range, and beyond it they move with the mean.
        shift = means - self.intervals.spread.likelihood.expected(scores)
        lower, upper = self.intervals(schema, np.empty((0, len(scores))), scores)
        return np.column_stack([means, np.minimum(lower + shift, means), np.maximum(upper + shift, means)])


@record(stored="RegressionPredictor")
class RegressionPredictor(Predictor):
    """A regression with coefficients. A missing cell, or a category that it does not know, counts as the average.

    A model that was fitted with `--impute` also has a term for the missing cells of each imputed column.

    Attributes
    ----------
    terms, exposure
        The model's terms, and the exposure's place among the numeric columns, if it has one.
    equations
        One for each target.
    exchanges, converged
        How many sums the fit took, and whether it converged in them.
    description
        The report's sentences on what was fitted.
    """

    terms: tuple[Term, ...]
    exposure: int | None
    equations: tuple[Equation, ...]
    exchanges: int
    converged: bool
    description: str

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        results = [kind_of(schema).blank(target, len(rows)) for target in schema.targets]
        for place, chunk in rows.chunks():
            inputs = design_matrix(schema, chunk, self.terms, unknown_as_average=True)
            offsets = exposure_offsets(schema, chunk, self.exposure)
            for result, target, equation in zip(results, schema.targets, self.equations, strict=True):
                result[place] = equation.predict(schema, target, inputs @ equation.weights + offsets)
        return results
