"""The fitted model."""

from functools import partial

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.models.base import Predictor
from hedgerow.models.tabfedsl.head import HeadFeatures
from hedgerow.outcomes.families import log_probabilities
from hedgerow.regression.ridge import LinearScore, predict_scores
from hedgerow.storage.records import Floats, Singles, record


@record(stored="TabFedSLPredictor")
class TabFedSLPredictor(Predictor):
    """An encoder alone. A classifier of release 0.1.0 or 0.2.0 also has `heads`, each as (outputs, features)."""

    features: HeadFeatures
    heads: tuple[Floats, ...]
    description: str

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        results = [np.ones((len(rows), len(target.classes))) for target in schema.targets]
        for place, chunk in rows.chunks():
            features = self.features.of(schema, chunk).astype(np.float64)
            for result, head in zip(results, self.heads, strict=True):
                if result.shape[1] > 1:
                    result[place] = np.exp(log_probabilities((head @ features.T)[None]))[0].T
        return results

    def embed(self, schema: Schema, rows: Rows) -> Singles:
        """The encoder's representation of each row."""
        if self.features.encoder is None:
            raise BadInput("This model was trained with head=columns, so it has no encoder. Train without that key.")
        return self.features.encoder.embed(schema, rows)


@record(stored="TabFedSLScorePredictor")
class TabFedSLScorePredictor(TabFedSLPredictor):
    """A model with targets. It has each target's `scores` in place of `heads`."""

    scores: tuple[LinearScore, ...]

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        return predict_scores(schema, rows, self.scores, partial(self.features.varying, schema))
