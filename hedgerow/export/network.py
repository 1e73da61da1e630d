"""The features of `rvfl` in ONNX. It mirrors `inputs.py`, `backbone.py` and `features.py` in `models/rvfl/`.

Where those round to single precision, so does this.
"""

import math

import numpy as np

from hedgerow.data.schema import Numeric
from hedgerow.export.encoding import Rows
from hedgerow.export.graph import Tensor, side_by_side
from hedgerow.models.rvfl.backbone import MOST_DIRECT, MOST_FEATURE, Backbone, Kernel, Layer
from hedgerow.models.rvfl.features import FACTOR_SPREAD, RADIUS_SCALE, Features
from hedgerow.models.rvfl.inputs import FLAG_HEIGHT, LONGEST_LINE, MOST_DEVIATIONS, inputs_of
from hedgerow.storage.records import Singles


def encoded(rows: Rows, scaling: str) -> Tensor:
    """Give the network's inputs, as `InputEncoding.encode` does."""
    encoding, flags = inputs_of(rows.schema, scaling), rows.indicators()
    if scaling == "min-max":
        parts = rows.scaled(lambda each, values: (values - each.low) / (each.high - each.low or 1.0)) + flags
    else:
        parts = rows.scaled(_ranked)
        if flags:
            parts.append(FLAG_HEIGHT * (side_by_side(flags) - encoding.shares))
        for place, (centre, scale, low, high) in zip(encoding.lines, encoding._line_scales.T, strict=True):
            values = rows.numbers[place].filled(centre).clip(low, high)
            parts.append(((values - centre) / scale).clip(-LONGEST_LINE, LONGEST_LINE))
    return side_by_side(parts).cast(np.float32).cast()


def features_of(features: Features, backbone: Backbone, inputs: Tensor) -> Tensor:
    """Give all that a head reads, as `Features` does."""
    link = _link(backbone, inputs)
    parts = _backbone(backbone, link)
    if len(features.hinges):
        parts.append(affine(features.hinges, inputs).clip(0, MOST_FEATURE))
    if len(features.waves):
        parts.append((affine(features.waves, inputs) + math.pi / 2).op("Sin"))  # not every runtime has Cos of doubles
    parts += [_truth(rules, inputs) for rules in (features.steps, features.boxes, features.rules) if len(rules)]
    if features.factors:
        factors = affine(features.factors, link)
        radius = ((factors * factors).sum() / len(features.factors)).op("Sqrt")
        parts += [factors, (radius - FACTOR_SPREAD) * RADIUS_SCALE]
    return side_by_side(parts)


def affine(layer: Layer, inputs: Tensor) -> Tensor:
    """Apply a layer. Its weights are stored in single precision, which halves the file."""
    return inputs @ inputs.graph.constant(layer.weights.T, layer.weights.dtype.type).cast() + inputs.like(layer.biases)


def _ranked(column: Numeric, values: Tensor) -> Tensor:
    z_score = ((values - column.centre) / column.scale).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
    return (z_score + (values.interpolated(column.knots, column.ranks) - 0.5) * math.sqrt(12)) / 2


def _link(backbone: Backbone, inputs: Tensor) -> Tensor:
    if len(backbone.buckets) <= MOST_DIRECT:
        return inputs
    sketch = np.eye(MOST_DIRECT)[backbone.buckets] * backbone.signs[:, None]
    return (inputs @ inputs.graph.constant(sketch, np.int8).cast()).clip(-MOST_FEATURE, MOST_FEATURE)


def _backbone(backbone: Backbone, link: Tensor) -> list[Tensor]:
    top = link
    for encoder in backbone.encoders:
        codes = (1 + (affine(encoder, top) / 2).op("Tanh")) / 2
        top = side_by_side([top, codes]) if backbone.dense else codes
    parts = [top] if backbone.dense or not backbone.encoders else [link, top]
    return [*parts, _kernel(backbone.kernel, link)] if backbone.kernel else parts


def _kernel(kernel: Kernel, link: Tensor) -> Tensor:
    points, landmarks = (link - kernel.centre) @ kernel.metric.T, kernel.landmarks.astype(np.float64)
    distances: Tensor = points @ (-2 * landmarks.T) + (points * points).sum() + (1 + (landmarks**2).sum(axis=1))
    return (1 / (distances * distances)) @ link.like(kernel._whitener.T)


def _truth(rules: Singles, inputs: Tensor) -> Tensor:
    truth, inputs = inputs.graph.constant(1, np.float32), inputs.cast(np.float32)
    depths = (rules[..., 1] != rules[..., 2]).sum(axis=1)
    for level in range(max(depths.max(), 1)):
        place, start, end = rules[:, level].T
        is_deep = depths > level
        ramps = (inputs.columns(place) - start) / np.where(is_deep, end - start, 1)
        truth *= ramps.clip(~is_deep, 1)  # a rule that has no further condition is multiplied by 1
    return truth.cast()
