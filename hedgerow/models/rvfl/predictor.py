"""A fitted D-sdRVFL."""

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.models.calibration import softmax
from hedgerow.models.rvfl.features import Backbone, Layer, activate
from hedgerow.models.rvfl.inputs import inputs_of
from hedgerow.records import Floats, record


@record
class RVFLPredictor:
    """Calibrated logits are linear in the features."""

    scaling: str
    backbone: Backbone
    units: Layer
    outputs: list[Layer]

    def probabilities(self, schema: Schema, rows: Rows) -> list[Floats]:
        """A (rows, classes) matrix for each target."""
        found = [np.empty((len(rows), len(target.classes))) for target in schema.targets]
        for place, inputs in inputs_of(schema, self.scaling).chunks(rows):
            features = np.vstack([self.backbone(inputs)[1], activate(self.units, inputs)])
            for target, output in enumerate(self.outputs):
                found[target][place] = softmax(output(features).T)
        return found

    def describe(self) -> str:
        """The model, for the report."""
        return f"A ridge classifier read the inputs and {len(self.units)} random units."
