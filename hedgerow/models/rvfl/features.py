"""What the classifier reads beside the backbone: random units, steps along each number, and rules."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from hedgerow.models.rvfl import rules as logic
from hedgerow.models.rvfl.backbone import MOST_FEATURE, Backbone, Layer
from hedgerow.models.rvfl.inputs import Draws, InputEncoding
from hedgerow.storage.records import Floats, Integers, Singles, record

MOST_STEP_BINS = 64
FREQUENCY, FREQUENCY_SPREAD = 1.6, 0.55


class FeatureKind(IntEnum):
    """The kinds of feature, in the order of the feature matrix."""

    LINK = 0
    CODE = 1
    KERNEL = 2
    WAVE = 3
    STEP = 4
    RULE = 5


@record(stored="Features")
class Features:
    """The features of one head, beside the backbone's.

    Attributes
    ----------
    waves
        Random units, which the head reads the cosine of.
    steps
        Ramps along each number, as rules of one condition.
    rules
        Products of conditions, which the search grew.
    hinges, boxes
        ReLU units and random rules. Only models of release 0.1.0 have any.
    """

    hinges: Layer
    waves: Layer
    steps: Singles
    boxes: Singles
    rules: Singles

    @staticmethod
    def of(waves: Layer, steps: Singles = logic.NO_RULES, rules: Singles = logic.NO_RULES) -> "Features":
        """The features of a model that is trained now, which has no hinges or boxes."""
        return Features(Layer(waves.weights[:0], waves.biases[:0]), waves, steps, logic.NO_RULES, rules)

    def kinds(self, backbone: Backbone) -> Integers:
        """The kind of each feature."""
        shared = backbone.link_size, backbone.code_size, len(backbone.kernel or ())
        return np.repeat(np.arange(len(FeatureKind)), [*shared, len(self.waves), len(self.steps), len(self.rules)])

    def __call__(self, backbone: Backbone, inputs: Singles) -> Floats:
        """A (features, rows) matrix."""
        hinges = [np.clip(self.hinges(inputs), 0, MOST_FEATURE)] if len(self.hinges) else []
        rules = (logic.evaluate(each, inputs) for each in (self.steps, self.boxes, self.rules) if len(each))
        return np.vstack([backbone(inputs), *hinges, np.cos(self.waves(inputs), dtype=np.float32), *rules])


@dataclass(frozen=True)
class FeatureSubset:
    """The features that one sum reads. `read` has their places among all the features."""

    backbone: Backbone
    features: Features
    read: Integers

    @staticmethod
    def whole(backbone: Backbone, features: Features) -> "FeatureSubset":
        """The subset that leaves nothing out."""
        return FeatureSubset(backbone, features, np.arange(len(features.kinds(backbone))))

    @property
    def kinds(self) -> Integers:
        """The `FeatureKind` of each feature that is read."""
        return np.asarray(self.features.kinds(self.backbone)[self.read])

    def __call__(self, inputs: Singles) -> Floats:
        values = self.features(self.backbone, inputs)
        return values if len(values) == len(self.read) else values[self.read]

    def widened(self, weights: Floats) -> Floats:
        """Weights for all the features, with zeros for those that are not read."""
        every = np.zeros((len(self.features.kinds(self.backbone)), weights.shape[1]))
        every[self.read] = weights
        return every


@dataclass(frozen=True)
class Focus:
    """Where to spend random features: each column's `importance`, and a `tilt` towards the scores' `gradients`."""

    importance: Floats
    gradients: Floats
    tilt: float

    @staticmethod
    def even(inputs: InputEncoding) -> "Focus":
        """The focus before any label is read, which favours no column."""
        return Focus(np.ones(len(inputs.column_names)), np.zeros((0, len(inputs.names))), 0.0)


def draw_waves(inputs: InputEncoding, count: int, focus: Focus, draws: Draws) -> Layer:
    """Draws random Fourier features (Rahimi and Recht, 2007), over a spread of wavelengths. They cover every row."""
    draws /= "waves"
    frequencies = FREQUENCY * np.exp(FREQUENCY_SPREAD * (draws / "frequencies").normal(count))
    phases = 2 * np.pi * (draws / "phases").uniform(count)[:, 0]
    return Layer.of(frequencies * _directions(inputs, count, focus, draws), phases)


def _directions(inputs: InputEncoding, count: int, focus: Focus, draws: Draws) -> Floats:
    """Weights that read from two columns to all (log-uniformly), by importance. Every other one tilts to a gradient."""
    columns = len(inputs.column_names)
    fewest = min(2, columns)
    reads = (fewest * ((columns + 1) / fewest) ** (draws / "reads").uniform(count)).astype(np.int64)
    arrivals = (draws / "columns").race(count, inputs.column_names, focus.importance)
    chosen = arrivals <= np.take_along_axis(np.sort(arrivals, axis=1), reads - 1, axis=1)
    scales = (chosen * np.sqrt(focus.importance))[:, inputs.column]
    scales[:, inputs.first_line :] = 0
    weights = _unit_variance(inputs, (draws / "weights").normal(count, inputs.names) * scales)
    mixtures = (draws / "tilts").normal(count // 2, [str(number) for number in range(len(focus.gradients))])
    tilts = mixtures @ focus.gradients
    tilts[:, inputs.lines] += tilts[:, inputs.first_line :]
    tilts[:, inputs.first_line :] = 0
    weights[1::2] += focus.tilt * _unit_variance(inputs, tilts)
    return _unit_variance(inputs, weights)


def _unit_variance(inputs: InputEncoding, weights: Floats) -> Floats:
    return np.asarray(weights / np.sqrt(weights**2 @ inputs.variances + 1e-3)[:, None])


def steps_of(inputs: InputEncoding, count: int) -> Singles:
    """The piecewise-linear encoding of the numbers (Gorishniy et al., 2022), in at most `count` steps."""
    bins = min(MOST_STEP_BINS, count // max(inputs.numbers, 1))
    if bins < 2:
        return logic.NO_RULES
    conditions = logic.cuts_of(inputs, bins).conditions
    return logic.as_rules(conditions[conditions[:, 0] < inputs.numbers])
