"""A fitted D-sdRVFL."""

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.models.base import Predictor
from hedgerow.models.calibration import Curve
from hedgerow.models.rvfl.backbone import Backbone, Layer
from hedgerow.models.rvfl.features import Features
from hedgerow.models.rvfl.inputs import inputs_of
from hedgerow.outcomes import kind_of
from hedgerow.regression.intervals import Readout
from hedgerow.storage.records import Floats, record


@record(stored="Head")
class Head:
    """A classifier for some of the targets. Each has scores, linear in the features, and a calibration curve."""

    targets: tuple[int, ...]
    features: Features
    scores: tuple[Layer, ...]
    curves: tuple[Curve, ...]


@record(stored="RVFLPredictor")
class RVFLPredictor(Predictor):
    """One backbone under one or more heads."""

    scaling: str
    backbone: Backbone
    heads: tuple[Head, ...]
    description: str

    def probabilities(self, schema: Schema, rows: Rows) -> list[Floats]:
        """A (rows, classes) matrix for each target."""
        found = [np.empty((len(rows), len(target.classes))) for target in schema.targets]
        for inputs, place in inputs_of(schema, self.scaling).chunks(rows, np.arange(len(rows))):
            for head in self.heads:
                features = head.features(self.backbone, inputs)
                for target, scores, curve in zip(head.targets, head.scores, head.curves, strict=True):
                    found[target][place] = curve(scores(features).T)
        return found


@record(stored="ScoreHead")
class ScoreHead:
    """A model of one number, count or follow-up time. Its `scores` are linear in the features."""

    target: int
    features: Features
    scores: Layer
    readout: Readout


@record(stored="RVFLScorePredictor")
class RVFLScorePredictor(Predictor):
    """One backbone under a head for each target."""

    scaling: str
    backbone: Backbone
    heads: tuple[ScoreHead, ...]
    description: str

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        found = [kind_of(schema).blank(target, len(rows)) for target in schema.targets]
        for inputs, place in inputs_of(schema, self.scaling).chunks(rows, np.arange(len(rows))):
            for head in self.heads:
                found[head.target][place] = head.readout(
                    schema, inputs, head.scores(head.features(self.backbone, inputs))
                )
        return found
