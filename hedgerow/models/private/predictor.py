"""The fitted private model."""

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.models.base import Predictor
from hedgerow.models.private.basis import Basis
from hedgerow.outcomes.families import log_probabilities
from hedgerow.outcomes.regression import targets_of
from hedgerow.storage.records import Floats, record


@record(stored="PrivatePredictor")
class PrivatePredictor(Predictor):
    """A linear model on a `Basis`.

    Attributes
    ----------
    basis, weights
        The features, and their weights, with a column for each score.
    description
        The sentences about the model in the report.
    reach
        How far a number's 90% interval lies to either side of its mean, once standardised.
    """

    basis: Basis
    weights: Floats
    description: str
    reach: float = 1.645

    def scores(self, rows: Rows) -> Floats:
        """Compute each row's scores, which are log-odds or a standardised mean."""
        return np.concatenate([self.basis.features(chunk) @ self.weights for _, chunk in rows.chunks()])

    def probabilities(self, schema: Schema, rows: Rows) -> list[Floats]:
        return [np.exp(log_probabilities(self.scores(rows).T)).T]

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        target = targets_of(schema)[0]
        if target.kind == "classes":
            return self.probabilities(schema, rows)
        means = self.scores(rows).clip(*target.to_labels(np.array([target.low, target.high])))
        return [means + np.array([0, -self.reach, self.reach])]
