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
    """`weights` has a column for each score. A number's 90% interval lies `reach` to either side, once standardised."""

    basis: Basis
    weights: Floats
    description: str
    reach: float = 1.645

    def scores(self, rows: Rows) -> Floats:
        return np.concatenate([self.basis.features(chunk) @ self.weights for _, chunk in rows.chunks()])

    def probabilities(self, schema: Schema, rows: Rows) -> list[Floats]:
        return [np.exp(log_probabilities(self.scores(rows).T)).T]

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        if (target := targets_of(schema)[0]).kind == "classes":
            return self.probabilities(schema, rows)
        means = self.scores(rows).clip(*target.to_labels(np.array([target.low, target.high])))
        return [means + np.array([0, -self.reach, self.reach])]
