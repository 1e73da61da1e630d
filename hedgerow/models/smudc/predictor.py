"""A fitted dSMUDC model."""

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.models.base import Predictor
from hedgerow.models.smudc.features import FeatureMap
from hedgerow.models.smudc.pairs import Pairs, couple, votes
from hedgerow.storage.records import Floats, record


@record(stored="SMUDCPredictor")
class SMUDCPredictor(Predictor):
    """A column of `weights` for each pair of classes, whose log odds are `slopes` times its score plus `offsets`."""

    feature_map: FeatureMap
    weights: Floats
    slopes: Floats
    offsets: Floats
    description: str

    def probabilities(self, schema: Schema, rows: Rows) -> list[Floats]:
        """Calibrated class probabilities, one array for each target."""
        pairs = Pairs.of(schema)
        results = [np.empty((len(rows), classes)) for classes in pairs.classes]
        for place, part in rows.chunks():
            scores = self.feature_map.scores(self.feature_map.beliefs.about(schema, part), self.weights)
            for result, own, classes in zip(results, pairs.of_target, pairs.classes, strict=True):
                result[place] = couple(scores[:, own] * self.slopes[own] + self.offsets[own], classes)
                if self.feature_map.beliefs.published:
                    result[place] = _in_order_of(votes(scores[:, own], classes), result[place])
        return results


def _in_order_of(tally: Floats, probabilities: Floats) -> Floats:
    """Hand out each row's probabilities so that the paper's vote decides."""
    return np.take_along_axis(np.sort(probabilities, axis=1), tally.argsort(axis=1).argsort(axis=1), axis=1)
