"""What the classifier reads: the inputs themselves, autoencoder codes, random units and rules."""

import numpy as np

from hedgerow.models.rvfl.draws import Draws
from hedgerow.models.rvfl.inputs import Inputs, Singles
from hedgerow.records import Floats, Integers, record

MOST_DIRECT = 1024
MOST_FEATURE = 32.0


@record
class Layer:
    """An affine map. Its user chooses the activation."""

    weights: Singles
    biases: Singles

    def __len__(self) -> int:
        return len(self.biases)

    def __call__(self, inputs: Singles) -> Singles:
        outputs = self.weights @ inputs
        outputs += self.biases[:, None]
        return outputs


@record
class Backbone:
    """The label-free part of the network: the direct link, and stacked encoders `H = sigmoid(U input)`.

    Past `MOST_DIRECT` inputs, the link adds each to one of that many `buckets` with a random sign (a count sketch).
    """

    buckets: Integers
    signs: Singles
    encoders: tuple[Layer, ...]
    dense: bool

    def link(self, inputs: Singles) -> Singles:
        """The inputs as the first layer and the classifier see them."""
        if not len(self.buckets):
            return inputs
        sketch = np.zeros((MOST_DIRECT, inputs.shape[1]), np.float32)
        for bucket, sign, values in zip(self.buckets, self.signs, inputs, strict=True):
            sketch[bucket] += sign * values
        return np.clip(sketch, -MOST_FEATURE, MOST_FEATURE)

    def __call__(self, inputs: Singles) -> tuple[Singles, Singles]:
        """What a further layer would read, and what the classifier reads: `[X, H_L]`, or `[X, H_1 ... H_L]`."""
        link = read = self.link(inputs)
        for encoder in self.encoders:
            codes = sigmoid(encoder(read))
            read = np.vstack([read, codes]) if self.dense else codes
        return read, (read if self.dense or not self.encoders else np.vstack([link, read]))


def bare_backbone(inputs: Inputs, draws: Draws, dense: bool) -> Backbone:
    """A backbone with no layers yet."""
    names = inputs.names if len(inputs.names) > MOST_DIRECT else []
    bucket, sign = (draws / "sketch").uniform(2, names)
    signs = np.where(sign < 0.5, -1, 1).astype(np.float32)
    return Backbone((bucket * MOST_DIRECT).astype(np.int64), signs, (), dense)


def sigmoid(values: Singles) -> Singles:
    """The logistic function, without overflow."""
    return np.asarray((1 + np.tanh(values / 2)) / 2)


def random_units(inputs: Inputs, count: int, importance: Floats, draws: Draws) -> Layer:
    """Units that each read from two columns to all of them (log-uniformly), chosen and weighted by importance."""
    columns = len(inputs.column_names)
    fewest = min(2, columns)
    reads = (fewest * ((columns + 1) / fewest) ** (draws / "reads").uniform(count)).astype(np.int64)
    arrivals = (draws / "columns").race(count, inputs.column_names, importance)
    chosen = arrivals <= np.take_along_axis(np.sort(arrivals, axis=1), reads - 1, axis=1)
    weights = (draws / "weights").normal(count, inputs.names) * (chosen * np.sqrt(importance))[:, inputs.column]
    weights /= np.sqrt(weights**2 @ inputs.variances + 1e-3)[:, None]
    biases = (draws / "biases").normal(count)[:, 0] - weights.sum(axis=1) / 2 * (inputs.scaling == "min-max")
    return Layer(weights.astype(np.float32), biases.astype(np.float32))


def activate(units: Layer, inputs: Singles) -> Singles:
    """ReLU, capped so that masked sums have a bound."""
    outputs = units(inputs)
    return np.clip(outputs, 0, MOST_FEATURE, out=outputs)
