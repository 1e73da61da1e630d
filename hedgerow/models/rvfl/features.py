"""What the head reads beside the backbone: random units, and ramps along each number.

A *condition* is three numbers, `(input, start, end)`. It rises from 0 where that input is `start` to 1 where it is
`end`. A *rule* is a product of conditions, and rules are stored as a (rules, DEPTH, 3) array, each padded at its end
with zeros. A ramp is a rule of one condition. Only models of releases 0.1.0 and 0.2.0 have longer ones.
"""

import numpy as np

from hedgerow.models.rvfl.backbone import MOST_FEATURE, Backbone, Layer
from hedgerow.models.rvfl.inputs import Draws, InputEncoding
from hedgerow.storage.records import Floats, Singles, record

DEPTH = 6
NO_RULES = np.zeros((0, DEPTH, 3), np.float32)
MOST_STEP_BINS = 64
FACTOR_SPREAD, RADIUS_SCALE = 0.7, 3.0  # the factors' root mean square, and what makes their radius vary as much
# The median, in radians for a standard deviation, and its logarithm's spread.
FREQUENCIES, TUNED_FREQUENCIES = (1.6, 0.55), (1.2, 0.45)


@record(stored="Features")
class Features:
    """The features of a head, beside the backbone's.

    Attributes
    ----------
    waves
        Random units, which the head reads the cosine of.
    steps
        Ramps along each number.
    hinges, boxes, rules
        ReLU units, random rules and grown rules. Only models of earlier releases have any.
    factors
        The directions of the link along which the columns vary together. Only a model of few labels has any. The
        head also reads their root mean square, the *radius*, which says how unusual a row is.
    """

    hinges: Layer
    waves: Layer
    steps: Singles
    boxes: Singles
    rules: Singles
    factors: Layer | None = None

    @staticmethod
    def of(waves: Layer, steps: Singles = NO_RULES) -> "Features":
        """The features of a model that is trained now."""
        return Features(Layer(waves.weights[:0], waves.biases[:0]), waves, steps, NO_RULES, NO_RULES)

    def __call__(self, backbone: Backbone, inputs: Singles, precision: type = np.float32) -> Floats:
        """A (features, rows) matrix: the backbone's, then hinges, waves, steps, boxes, rules, factors and radius.

        The cosines have the given `precision`. Single is quicker, but its last digit differs between libraries, and a
        target in large units would show that. So a fit uses single precision, and a prediction double.
        """
        hinges = [np.clip(self.hinges(inputs), 0, MOST_FEATURE)] if len(self.hinges) else []
        rules = (_truth(each, inputs) for each in (self.steps, self.boxes, self.rules) if len(each))
        factors = [self.factors(backbone.link(inputs))] if self.factors else []
        radius = [RADIUS_SCALE * (np.sqrt((each**2).mean(axis=0)) - FACTOR_SPREAD) for each in factors]
        waves = np.cos(self.waves(inputs), dtype=precision)
        return np.vstack([backbone(inputs), *hinges, waves, *rules, *factors, *radius])


def draw_waves(inputs: InputEncoding, count: int, draws: Draws) -> Layer:
    """Draws random Fourier features (Rahimi and Recht, 2007), over a spread of wavelengths."""
    draws /= "waves"
    directions = (draws / "weights").normal(count, inputs.names)
    return _waves(inputs, directions, np.ones(len(inputs.column_names)), FREQUENCIES, draws)


def draw_waves_along(inputs: InputEncoding, gradients: Floats, count: int, draws: Draws) -> Layer:
    """Draws waves whose directions have the covariance of some `gradients`, of shape (rows, inputs)."""
    gradients = gradients + 1e-9  # they may all be zero
    directions = (draws / "weights").normal(count * len(gradients)).reshape(count, -1) @ gradients
    merits = np.bincount(inputs.column, (gradients**2).mean(axis=0) * inputs.variances)
    return _waves(inputs, directions, (merits / merits.max() + 1e-3) ** 2, TUNED_FREQUENCIES, draws)


def _waves(
    inputs: InputEncoding, directions: Floats, chances: Floats, frequencies: tuple[float, float], draws: Draws
) -> Layer:
    """Each reads from two columns to all, log-uniformly, which it draws by their `chances`."""
    count, columns = len(directions), len(inputs.column_names)
    fewest = min(2, columns)
    reads = (fewest * ((columns + 1) / fewest) ** (draws / "reads").uniform(count)).astype(np.int64)
    turns = -np.log((draws / "columns").uniform(count, inputs.column_names)) / chances
    chosen = turns <= np.take_along_axis(np.sort(turns, axis=1), reads - 1, axis=1)
    weights = directions * chosen[:, inputs.column]
    weights[:, inputs.first_line :] = 0
    scale = np.mean(directions**2) if count else 1
    weights /= np.sqrt(weights**2 @ inputs.variances + 1e-3 * scale)[:, None]
    median, spread = frequencies
    weights *= median * np.exp(spread * (draws / "frequencies").normal(count))
    return Layer.of(weights, 2 * np.pi * (draws / "phases").uniform(count)[:, 0])


def steps_of(inputs: InputEncoding, count: int, merits: Floats | None = None) -> Singles:
    """The piecewise-linear encoding of the numbers (Gorishniy et al., 2022), in at most `count` quantile bins.

    The numbers share them equally, or else get two each and share the rest by their `merits`.
    """
    spare = count - 2 * inputs.numbers
    if spare < 0 or not inputs.numbers:
        return NO_RULES
    merits = np.ones(inputs.numbers) if merits is None or not merits.any() else merits
    ramps = []
    for place, more in enumerate(spare * merits / merits.sum() + 1e-9):  # so that rounding costs no site a ramp
        values, bins = inputs.knots(place)[0], min(2 + int(more), MOST_STEP_BINS)
        edges = values[np.unique(np.linspace(0, len(values) - 1, bins + 1).round().astype(np.int64))]
        ramps.append(np.column_stack([np.full(len(edges) - 1, place), edges[:-1], edges[1:]]))
    return np.pad(np.vstack(ramps).astype(np.float32)[:, None], [(0, 0), (0, DEPTH - 1), (0, 0)])


def _truth(rules: Singles, inputs: Singles) -> Singles:
    """How far each rule holds for each row, from 0 to 1."""
    truth = np.ones((len(rules), inputs.shape[1]), np.float32)
    depths = (rules[..., 1] != rules[..., 2]).sum(axis=1)
    for level in range(depths.max(initial=0)):
        deep = depths > level
        place, start, end = rules[deep, level].T
        values = inputs[place.astype(np.int64)]
        values -= start[:, None]
        values /= (end - start)[:, None]
        truth[slice(None) if deep.all() else deep] *= np.clip(values, 0, 1, out=values)
    return truth
