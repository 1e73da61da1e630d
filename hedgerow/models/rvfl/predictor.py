"""A fitted D-sdRVFL."""

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.models.calibration import softmax
from hedgerow.models.rvfl.backbone import Backbone, Layer
from hedgerow.models.rvfl.features import Features
from hedgerow.models.rvfl.inputs import inputs_of
from hedgerow.records import Floats, record


@record
class Head:
    """A classifier for some of the targets. Their calibrated logits are linear in its features."""

    targets: tuple[int, ...]
    features: Features
    logits: tuple[Layer, ...]


@record
class RVFLPredictor:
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
                for target, logits in zip(head.targets, head.logits, strict=True):
                    found[target][place] = softmax(logits(features).T)
        return found

    def describe(self) -> str:
        """How the model was fitted, for the report."""
        return self.description
