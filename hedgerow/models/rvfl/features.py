"""What the classifier reads beside the backbone: random units, steps along each number, and rules."""

from enum import IntEnum

import numpy as np

from hedgerow.models.rvfl import rules as logic
from hedgerow.models.rvfl.backbone import MOST_FEATURE, Backbone, Layer
from hedgerow.models.rvfl.draws import Draws
from hedgerow.models.rvfl.inputs import Inputs, Singles
from hedgerow.records import Floats, Integers, record

MOST_STEP_BINS = 16
BOX_BINS = 16
BOX_DEPTH = 4
BOX_SHARE = 0.3
WAVE_SHARE = 0.35
WAVE_FREQUENCY = 2.0
GRADIENT = 0.0


class Kind(IntEnum):
    """The kinds of feature, in the order of the feature matrix."""

    LINK = 0
    CODE = 1
    HINGE = 2
    WAVE = 3
    STEP = 4
    BOX = 5
    RULE = 6


@record
class Features:
    """Hinges are ReLU units and waves cosine units. Steps have one condition, boxes a few random ones, rules grown ones."""

    hinges: Layer
    waves: Layer
    steps: Singles
    boxes: Singles
    rules: Singles

    def kinds(self, backbone: Backbone) -> Integers:
        """The kind of each feature."""
        own = map(len, (self.hinges, self.waves, self.steps, self.boxes, self.rules))
        return np.repeat(np.arange(len(Kind)), [backbone.link_size, backbone.code_size, *own])

    def __call__(self, backbone: Backbone, inputs: Singles) -> Floats:
        """A (features, rows) matrix."""
        hinges = self.hinges(inputs)
        return np.vstack(
            [
                backbone(inputs),
                np.clip(hinges, 0, MOST_FEATURE, out=hinges),
                np.cos(self.waves(inputs), dtype=np.float32),
                *(logic.evaluate(rules, inputs) for rules in (self.steps, self.boxes, self.rules)),
            ]
        )


def draw_features(
    inputs: Inputs, count: int, importance: Floats, rules: Singles, draws: Draws, waves: bool, gradients=None
) -> Features:
    """`count` random features that favour the important columns, with steps in proportion."""
    box_count, wave_count = int(BOX_SHARE * count), int(WAVE_SHARE * count) * waves
    depths = 2 + ((BOX_DEPTH - 1) * (draws / "depths").uniform(box_count)[:, 0]).astype(np.int64)
    return Features(
        _hinges(inputs, count - box_count - wave_count, importance, draws / "hinges", gradients),
        _waves(inputs, wave_count, importance, draws / "waves", gradients),
        steps_of(inputs, count),
        logic.random_rules(inputs, BOX_BINS, depths, importance, draws / "boxes"),
        rules,
    )


def _hinges(inputs: Inputs, count: int, importance: Floats, draws: Draws, gradients) -> Layer:
    weights = _directions(inputs, count, importance, draws, gradients)
    centres = weights.sum(axis=1) / 2 if inputs.scaling == "min-max" else 0
    return Layer.of(weights, (draws / "biases").normal(count)[:, 0] - centres)


def _waves(inputs: Inputs, count: int, importance: Floats, draws: Draws, gradients) -> Layer:
    """Random Fourier features (Rahimi and Recht, 2007), over a spread of wavelengths."""
    frequencies = WAVE_FREQUENCY * np.exp(0.4 * (draws / "frequencies").normal(count))
    phases = 2 * np.pi * (draws / "phases").uniform(count)[:, 0]
    return Layer.of(frequencies * _directions(inputs, count, importance, draws, gradients), phases)


def _directions(inputs: Inputs, count: int, importance: Floats, draws: Draws, gradients) -> Floats:
    """Weights of unit variance. Each reads from two columns to all (log-uniformly), chosen and scaled by importance."""
    columns = len(inputs.column_names)
    fewest = min(2, columns)
    reads = (fewest * ((columns + 1) / fewest) ** (draws / "reads").uniform(count)).astype(np.int64)
    arrivals = (draws / "columns").race(count, inputs.column_names, importance)
    chosen = arrivals <= np.take_along_axis(np.sort(arrivals, axis=1), reads - 1, axis=1)
    weights = (draws / "weights").normal(count, inputs.names) * (chosen * np.sqrt(importance))[:, inputs.column]
    weights = weights / np.sqrt(weights**2 @ inputs.variances + 1e-3)[:, None]
    if GRADIENT and gradients is not None and len(gradients):
        along = (draws / "along").normal(count, list(map(str, range(len(gradients))))) @ gradients
        along /= np.sqrt(np.mean(along**2 @ inputs.variances + 1e-9)) if count else 1
        weights = weights + GRADIENT * along * (np.arange(count) % 2)[:, None]
    return np.asarray(weights / np.sqrt(weights**2 @ inputs.variances + 1e-3)[:, None])


def steps_of(inputs: Inputs, count: int) -> Singles:
    """The piecewise-linear encoding of the numbers (Gorishniy et al., 2022), in as many bins as the budget allows."""
    bins = min(MOST_STEP_BINS, min(count // 2, 384) // max(inputs.numbers, 1))
    if bins < 2:
        return logic.NO_RULES
    conditions = logic.cuts_of(inputs, bins).conditions
    return logic.as_rules(conditions[conditions[:, 0] < inputs.numbers])
