"""A fitted D-sdRVFL."""

import numpy as np

from hedgerow.data.encoding import Rows, standardise
from hedgerow.data.schema import Schema
from hedgerow.models.base import Predictor
from hedgerow.models.rvfl.backbone import Backbone, Layer
from hedgerow.models.rvfl.calibration import CalibrationCurve
from hedgerow.models.rvfl.features import Features
from hedgerow.models.rvfl.inputs import inputs_of
from hedgerow.outcomes import kind_of
from hedgerow.regression.intervals import Readout
from hedgerow.regression.ridge import LinearScore
from hedgerow.storage.records import Floats, Singles, record
from hedgerow.trees.forest import Forest


@record(stored="Network")
class Network:
    """Turns rows into the features that the output weights read. `scaling` is the key `inputs`."""

    scaling: str
    backbone: Backbone
    features: Features

    def __call__(self, schema: Schema, rows: Rows, precision: type = np.float32) -> Floats:
        """A (rows, features) matrix. `Features` explains the `precision`."""
        return self.features(self.backbone, inputs_of(schema, self.scaling).encode(rows), precision).T


@record(stored="Blend")
class Blend:
    """The default's model of one target: the network's `score`, plus `factor` times that of a `forest`, if any paid."""

    score: LinearScore
    forest: Forest | None
    factor: float

    def predict(self, schema: Schema, rows: Rows, features: Floats) -> Floats:
        """Predicts rows, given the network's features of them."""
        scores, readout = self.score.scores(features), self.score.readout
        if self.forest is not None:
            scores += self.factor * self.forest.scores(schema, rows)
        return readout(schema, standardise(schema, rows).T if readout.intervals else features[:0], scores)


@record(stored="BlendPredictor")
class BlendPredictor(Predictor):
    """The default: one `network`, which each target's blend reads."""

    network: Network
    blends: tuple[Blend, ...]
    description: str

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        found = [kind_of(schema).blank(target, len(rows)) for target in schema.targets]
        for place, chunk in rows.chunks(inputs_of(schema, self.network.scaling).chunk_rows):
            features = self.network(schema, chunk, np.float64)
            for result, blend in zip(found, self.blends, strict=True):
                result[place] = blend.predict(schema, chunk, features)
        return found


@record(stored="ScoreHead")
class ScoreHead:
    """A model of a number, a count or a follow-up time, as release 0.2.0 stored it.

    Attributes
    ----------
    target
        The target's place in the schema.
    features
        What the head reads beside the backbone.
    scores
        The linear map from the features. Where predictions have intervals, a last score is theirs.
    readout
        Turns the scores into predictions.
    """

    target: int
    features: Features
    scores: Layer
    readout: Readout

    def predict(self, schema: Schema, backbone: Backbone, inputs: Singles) -> dict[int, Floats]:
        """The predictions for these encoded inputs, by the target's place."""
        return {self.target: self.readout(schema, inputs, self.scores(self.features(backbone, inputs, np.float64)))}


@record(stored="Head")
class RidgeHead:
    """The paper's classifier. Every classifier of releases 0.1.0 and 0.2.0 is stored in this form too.

    Attributes
    ----------
    targets
        The places of its targets in the schema.
    features
        What the head reads beside the backbone.
    scores
        For each target, the linear map from the features to a score for each class.
    curves
        For each target, what turns those scores into probabilities.
    """

    targets: tuple[int, ...]
    features: Features
    scores: tuple[Layer, ...]
    curves: tuple[CalibrationCurve, ...]

    def predict(self, schema: Schema, backbone: Backbone, inputs: Singles) -> dict[int, Floats]:
        """The probabilities for these encoded inputs, by each target's place."""
        features = self.features(backbone, inputs, np.float64)
        parts = zip(self.targets, self.scores, self.curves, strict=True)
        return {target: curve(scores(features).T) for target, scores, curve in parts}


Head = ScoreHead | RidgeHead


@record(stored="RVFLPredictor")
class RVFLPredictor(Predictor):
    """The paper's model, and every model of earlier releases: one backbone under a head for each target."""

    scaling: str
    backbone: Backbone
    heads: tuple[Head, ...]
    description: str

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        found = [kind_of(schema).blank(target, len(rows)) for target in schema.targets]
        for inputs, places in inputs_of(schema, self.scaling).chunks(rows, np.arange(len(rows))):
            for head in self.heads:
                for target, values in head.predict(schema, self.backbone, inputs).items():
                    found[target][places] = values
        return found


@record(stored="RVFLScorePredictor")
class RVFLScorePredictor(RVFLPredictor):
    """Reads the models of numbers, counts and follow-up times that release 0.2.0 stored under this name."""
