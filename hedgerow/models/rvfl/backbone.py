"""The label-free part of the network: the direct link and the stacked autoencoders."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from hedgerow.models.rvfl.inputs import Draws, InputEncoding
from hedgerow.storage.records import Floats, Integers, Singles, record

JITTER = 1e-4  # keeps the landmarks' own kernel matrix invertible
MOST_DIRECT = 1024  # inputs, since the Gram matrix that a site sends grows as their square
MOST_FEATURE = 32.0


@record(stored="Kernel")
class Kernel:
    """Nyström features of `(1 + d^2)^-2`, where `d` is a distance under `metric`. Only release 0.2.0 made any."""

    centre: Singles
    metric: Singles
    landmarks: Singles

    def __len__(self) -> int:
        return len(self.landmarks)

    def __call__(self, link: Floats) -> Floats:
        """A (landmarks, rows) matrix. A row's features have a norm of at most one."""
        return np.asarray(self._whitener @ self._nearness(self.metric @ (link - self.centre[:, None])))

    @cached_property
    def _whitener(self) -> Floats:
        among = self._nearness(self.landmarks.T.astype(np.float64)) + JITTER * np.eye(len(self))
        return np.asarray(lapack.dtrtri(np.linalg.cholesky(among), lower=1)[0])

    def _nearness(self, points: Floats) -> Floats:
        landmarks = self.landmarks.astype(np.float64)
        nearness: Floats = -2 * landmarks @ points
        nearness += 1 + (points**2).sum(axis=0)
        nearness += (landmarks**2).sum(axis=1)[:, None]
        np.reciprocal(nearness, out=nearness)
        nearness *= nearness
        return nearness


@record(stored="Layer")
class Layer:
    """An affine map, computed in double precision so that a row's result does not depend on its chunk."""

    weights: Singles
    biases: Singles

    @staticmethod
    def of(weights: Floats, biases: Floats) -> "Layer":
        """A layer stored in single precision."""
        return Layer(weights.astype(np.float32), biases.astype(np.float32))

    def __len__(self) -> int:
        return len(self.biases)

    def __call__(self, inputs: Singles | Floats) -> Floats:
        outputs: Floats = np.matmul(self.weights, inputs, dtype=np.float64)
        outputs += self.biases[:, None]
        return outputs


@record(stored="Backbone")
class Backbone:
    """Turns encoded inputs into the features that need no label.

    Each encoder gives the codes `H = sigmoid(U input)`. Past `MOST_DIRECT` inputs, the link adds each input to one of
    that many buckets with a random sign, which is a count sketch.

    Attributes
    ----------
    buckets, signs
        Each input's place in the link, and its sign there.
    encoders
        The autoencoders' layers, from the first to the last.
    dense
        Whether a layer, and the head, read all the earlier layers and not only the last.
    kernel
        The landmarks' features, if the model has any.
    """

    buckets: Integers
    signs: Singles
    encoders: tuple[Layer, ...]
    dense: bool
    kernel: Kernel | None = None

    @property
    def link_size(self) -> int:
        """How many features the direct link has."""
        return min(len(self.buckets), MOST_DIRECT)

    @property
    def code_size(self) -> int:
        """How many codes the classifier reads."""
        return sum(map(len, self.encoders if self.dense else self.encoders[-1:]))

    def link(self, inputs: Singles) -> Floats:
        """The inputs as the first layer and the classifier see them."""
        if len(inputs) <= MOST_DIRECT:
            return inputs.astype(np.float64)
        sketch = np.zeros((MOST_DIRECT, inputs.shape[1]))
        for bucket, sign, values in zip(self.buckets, self.signs, inputs, strict=True):
            sketch[bucket] += sign * values
        return np.clip(sketch, -MOST_FEATURE, MOST_FEATURE)

    def top(self, link: Floats) -> Floats:
        """What a further layer would read: `H_L`, or with dense connections `[X, H_1 ... H_L]`."""
        read = link
        for encoder in self.encoders:
            codes = sigmoid(encoder(read))
            read = np.vstack([read, codes]) if self.dense else codes
        return read

    def __call__(self, inputs: Singles) -> Floats:
        """What the classifier reads: `[X, H_L]`, or with dense connections `[X, H_1 ... H_L]`; then the kernel."""
        link = self.link(inputs)
        read = [self.top(link)] if self.dense or not self.encoders else [link, self.top(link)]
        return np.vstack([*read, self.kernel(link)] if self.kernel else read)


def bare_backbone(inputs: InputEncoding, draws: Draws, dense: bool) -> Backbone:
    """A backbone with no layers yet."""
    count = len(inputs.names)
    if count <= MOST_DIRECT:
        return Backbone(np.arange(count), np.ones(count, np.float32), (), dense)
    bucket, sign = (draws / "sketch").uniform(2, inputs.names)
    return Backbone((bucket * MOST_DIRECT).astype(np.int64), np.where(sign < 0.5, -1, 1).astype(np.float32), (), dense)


def link_names(inputs: InputEncoding) -> list[str]:
    """What to seed the weights that read the link by."""
    return inputs.names if len(inputs.names) <= MOST_DIRECT else [f"bucket {number}" for number in range(MOST_DIRECT)]


def sigmoid(values: Floats) -> Floats:
    """The logistic function, without overflow."""
    return np.asarray((1 + np.tanh(values / 2)) / 2)
