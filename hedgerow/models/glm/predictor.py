"""A fitted linear model: of classes, or of any other outcome."""

import numpy as np

from hedgerow.data.encoding import Rows, input_columns
from hedgerow.data.schema import Schema
from hedgerow.models.base import BaselinePredictor
from hedgerow.models.glm import logistic
from hedgerow.models.regression import linear
from hedgerow.models.regression.linear import LinearScore
from hedgerow.numerics.losses import log_probabilities
from hedgerow.storage.records import Floats, record


@record(stored="GLMPredictor")
class GLMPredictor(BaselinePredictor):
    """Each target's weights, with a row for each standardised input and a last one for the intercept."""

    weights: tuple[Floats, ...]
    exchanges: int
    converged: bool

    def probabilities(self, schema: Schema, rows: Rows) -> list[Floats]:
        results = [np.ones((len(rows), len(target.classes))) for target in schema.targets]
        for place, chunk in rows.chunks():
            inputs = logistic.design(schema, chunk)
            for result, weights in zip(results, self.weights, strict=True):
                if result.shape[1] > 1:
                    result[place] = np.exp(log_probabilities(weights.T @ inputs.T)).T
        return results

    def column_weights(self, schema: Schema) -> dict[str, float]:
        return _by_column(schema, np.sum([(weights[:-1] ** 2).sum(axis=1) for weights in self.weights], axis=0))

    def describe(self) -> str:
        return (
            f"The classifier was logistic regression on the standardised columns, with a ridge penalty of "
            f"{logistic.RIDGE:g}. It {'converged' if self.converged else 'had not converged'} in {self.exchanges} sums."
        )


@record(stored="LinearPredictor")
class LinearPredictor(BaselinePredictor):
    """Each target's score, which is linear in the standardised inputs."""

    scores: tuple[LinearScore, ...]
    exchanges: int
    converged: bool

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        return linear.predict(schema, rows, self.scores, None)

    def column_weights(self, schema: Schema) -> dict[str, float]:
        return _by_column(schema, np.sum([score.weights[:-1] ** 2 for score in self.scores], axis=0))

    def describe(self) -> str:
        return (
            f"The model was {self.scores[0].readout.likelihood.title} on the standardised columns, with the ridge "
            f"penalty that the evidence supports. It {'converged' if self.converged else 'had not converged'} in "
            f"{self.exchanges} sums."
        )


def _by_column(schema: Schema, sizes: Floats) -> dict[str, float]:
    sources, totals = {column.name: column.column for column in schema.numeric}, dict.fromkeys(schema.columns, 0.0)
    for name, size in zip(input_columns(schema), sizes, strict=True):
        totals[sources.get(name, name)] += float(size)
    return totals
