"""The fitted ridge regression on the standardised inputs."""

import numpy as np

from hedgerow.data.encoding import Rows, input_columns, standardise
from hedgerow.data.schema import Schema
from hedgerow.models.base import BaselinePredictor
from hedgerow.outcomes.families import log_probabilities
from hedgerow.regression.ridge import LinearScore, predict_scores
from hedgerow.storage.records import Floats, record


@record(stored="GLMPredictor")
class LogisticPredictor(BaselinePredictor):
    """A ridge logistic regression of each target, as releases 0.1.0 and 0.2.0 stored it.

    Attributes
    ----------
    weights
        Each target's, with a row for each standardised input and a last one for the intercept. Two classes have one
        column, and more have one each.
    """

    weights: tuple[Floats, ...]
    exchanges: int
    converged: bool

    def probabilities(self, schema: Schema, rows: Rows) -> list[Floats]:
        results = [np.ones((len(rows), len(target.classes))) for target in schema.targets]
        for place, chunk in rows.chunks():
            inputs = standardise(schema, chunk, intercept=True)
            for result, weights in zip(results, self.weights, strict=True):
                if result.shape[1] > 1:
                    result[place] = np.exp(log_probabilities(weights.T @ inputs.T)).T
        return results

    def column_weights(self, schema: Schema) -> dict[str, float]:
        return _by_column(schema, np.sum([(weights[:-1] ** 2).sum(axis=1) for weights in self.weights], axis=0))

    def describe(self) -> str:
        return (
            "The classifier was logistic regression on the standardised columns, with a ridge penalty of "
            f"1. {_convergence(self)}"
        )


@record(stored="LinearPredictor")
class LinearPredictor(BaselinePredictor):
    """A ridge regression of each target on the standardised inputs."""

    scores: tuple[LinearScore, ...]
    exchanges: int
    converged: bool

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        return predict_scores(schema, rows, self.scores)

    def column_weights(self, schema: Schema) -> dict[str, float]:
        return _by_column(schema, (np.column_stack([score.weights for score in self.scores])[:-1] ** 2).sum(axis=1))

    def describe(self) -> str:
        return (
            f"The model was {self.scores[0].readout.likelihood.title} on the standardised columns, with the ridge "
            f"penalty that the evidence supports. {_convergence(self)}"
        )


def _by_column(schema: Schema, sizes: Floats) -> dict[str, float]:
    """Add up the sizes of the inputs that come from each of the file's columns."""
    sources = {column.name: column.column for column in schema.numeric}
    totals = dict.fromkeys(schema.columns, 0.0)
    for name, size in zip(input_columns(schema), sizes, strict=True):
        totals[sources.get(name, name)] += float(size)
    return totals


def _convergence(predictor: BaselinePredictor) -> str:
    return f"It {'converged' if predictor.converged else 'had not converged'} in {predictor.exchanges} sums."
