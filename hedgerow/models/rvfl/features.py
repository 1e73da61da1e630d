"""What the classifier reads beside the backbone: random units, steps along each number, and rules."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from hedgerow.models.rvfl import rules as logic
from hedgerow.models.rvfl.backbone import MOST_FEATURE, Backbone, Layer
from hedgerow.models.rvfl.inputs import Draws, Inputs
from hedgerow.storage.records import Floats, Integers, Singles, record

MOST_STEP_BINS = 40
BOX_BINS = 16
BOX_DEPTH = 4
BOX_SHARE = 0.3
WAVE_SHARE = 0.35
WAVE_FREQUENCY = 2.0
MOST_STEPS = 384
TILT = 0.5


class Kind(IntEnum):
    """The kinds of feature, in the order of the feature matrix."""

    LINK = 0
    CODE = 1
    KERNEL = 2
    HINGE = 3
    WAVE = 4
    STEP = 5
    BOX = 6
    RULE = 7


@record(stored="Features")
class Features:
    """Hinges are ReLU units and waves cosine units. A step has one condition, a box random ones, a rule grown ones."""

    hinges: Layer
    waves: Layer
    steps: Singles
    boxes: Singles
    rules: Singles

    def kinds(self, backbone: Backbone) -> Integers:
        """The kind of each feature."""
        own = len(self.hinges), len(self.waves), len(self.steps), len(self.boxes), len(self.rules)
        return np.repeat(
            np.arange(len(Kind)), [backbone.link_size, backbone.code_size, len(backbone.kernel or ()), *own]
        )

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


@dataclass(frozen=True)
class Focus:
    """Where to spend random features: each column's `importance`, and rows that span the scores' `gradients`."""

    importance: Floats
    gradients: Floats

    @staticmethod
    def even(inputs: Inputs) -> "Focus":
        """Before any label is read."""
        return Focus(np.ones(len(inputs.column_names)), np.zeros((0, len(inputs.names))))


def draw_features(inputs: Inputs, count: int, focus: Focus, draws: Draws, *, waves: bool) -> Features:
    """`count` random features, with steps in proportion, and no rules yet."""
    box_count, wave_count = int(BOX_SHARE * count), int(WAVE_SHARE * count) * waves
    depths = 2 + ((BOX_DEPTH - 1) * (draws / "depths").uniform(box_count)[:, 0]).astype(np.int64)
    return Features(
        _hinges(inputs, count - box_count - wave_count, focus, draws / "hinges"),
        draw_waves(inputs, wave_count, focus, draws),
        steps_of(inputs, count),
        logic.random_rules(inputs, BOX_BINS, depths, focus.importance, draws / "boxes"),
        logic.NO_RULES,
    )


def _hinges(inputs: Inputs, count: int, focus: Focus, draws: Draws) -> Layer:
    weights = _directions(inputs, count, focus, draws)
    centres = weights.sum(axis=1) / 2 if inputs.scaling == "min-max" else 0
    return Layer.of(weights, (draws / "biases").normal(count)[:, 0] - centres)


def draw_waves(inputs: Inputs, count: int, focus: Focus, draws: Draws) -> Layer:
    """Random Fourier features (Rahimi and Recht, 2007), over a spread of wavelengths. They cover every row."""
    draws /= "waves"
    frequencies = WAVE_FREQUENCY * np.exp(0.4 * (draws / "frequencies").normal(count))
    phases = 2 * np.pi * (draws / "phases").uniform(count)[:, 0]
    return Layer.of(frequencies * _directions(inputs, count, focus, draws), phases)


def _directions(inputs: Inputs, count: int, focus: Focus, draws: Draws) -> Floats:
    """Weights that read from two columns to all (log-uniformly), by importance. Every other one tilts to a gradient."""
    columns = len(inputs.column_names)
    fewest = min(2, columns)
    reads = (fewest * ((columns + 1) / fewest) ** (draws / "reads").uniform(count)).astype(np.int64)
    arrivals = (draws / "columns").race(count, inputs.column_names, focus.importance)
    chosen = arrivals <= np.take_along_axis(np.sort(arrivals, axis=1), reads - 1, axis=1)
    scales = (chosen * np.sqrt(focus.importance))[:, inputs.column]
    weights = _unit_variance(inputs, (draws / "weights").normal(count, inputs.names) * scales)
    mixtures = (draws / "tilts").normal(count // 2, [str(number) for number in range(len(focus.gradients))])
    weights[1::2] += TILT * _unit_variance(inputs, mixtures @ focus.gradients)
    return _unit_variance(inputs, weights)


def _unit_variance(inputs: Inputs, weights: Floats) -> Floats:
    return np.asarray(weights / np.sqrt(weights**2 @ inputs.variances + 1e-3)[:, None])


def steps_of(inputs: Inputs, count: int) -> Singles:
    """The piecewise-linear encoding of the numbers (Gorishniy et al., 2022), in as many bins as the budget allows."""
    bins = min(MOST_STEP_BINS, min(count // 2, MOST_STEPS) // max(inputs.numbers, 1))
    if bins < 2:
        return logic.NO_RULES
    conditions = logic.cuts_of(inputs, bins).conditions
    return logic.as_rules(conditions[conditions[:, 0] < inputs.numbers])
