"""Weighted ridge regression from sums, with the penalty that the evidence supports (MacKay, 1992)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from hedgerow.numerics.sums import symmetric, triangle_of
from hedgerow.numerics.threads import matmul
from hedgerow.storage.records import Floats, record

# The variance that the prior expects the inputs to explain, over that of the noise.
SIGNALS = 10.0 ** np.arange(-3, 6.1, 0.25)


@record
class NormalEquations:
    """What adds up over rows and sites: the triangle of `GWG'`, where `G` is the inputs, ones and the responses."""

    triangle: Floats
    rows: float

    @staticmethod
    def of(inputs: Floats, weights: Floats, responses: Floats) -> "NormalEquations":
        """From inputs of shape (inputs, rows)."""
        stacked = np.vstack([inputs, np.ones(len(weights)), responses]) * np.sqrt(weights)
        return NormalEquations(triangle_of(matmul(stacked, stacked.T)), float(len(weights)))


@dataclass(frozen=True)
class Noise:
    """The variance of a response of unit weight, as it is believed before the fit, on the strength of `rows`."""

    variance: float
    rows: float

    @property
    def is_known(self) -> bool:
        """Whether no table could change the belief."""
        return self == KNOWN_NOISE


KNOWN_NOISE = Noise(1.0, 1e9)


@record
class Ridge:
    """A solution, with the variance of the `noise` that it leaves and the `penalties` chosen for its weights."""

    weights: Floats
    intercept: float
    noise: float
    penalties: Floats


def solve(
    sums: NormalEquations, noise: Noise, group_size: float = 1.0, price: float = 0.0, blocks: tuple[int, ...] = ()
) -> Ridge:
    """Minimise the weighted squared error plus a penalty, with a free intercept.

    Parameters
    ----------
    sums
        The network's, or one site's.
    noise
        What is known of it beforehand.
    group_size
        This many rows count as one observation.
    price
        What each tenfold rise in the signal costs, in log evidence.
    blocks
        The sizes of runs of inputs, each of which is scaled as a whole to the same total variance.
    """
    products, rows = symmetric(sums.triangle) / group_size, sums.rows / group_size
    weight = max(products[-2, -2], 1e-12)
    means = np.delete(products[-2], -2) / weight
    centred = np.delete(np.delete(products, -2, 0), -2, 1) - weight * np.outer(means, means)
    block = np.repeat(np.arange(len(blocks) or 1), blocks or len(centred) - 1)
    variances = np.bincount(block, centred.diagonal()[:-1] / weight, 1)
    scales = (np.where(variances > 1e-9, variances, np.inf) * len(variances))[block] ** -0.5
    values, vectors = np.linalg.eigh(centred[:-1, :-1] * np.outer(scales, scales))
    spanned = values > 1e-10 * weight
    values, axes = values[spanned], vectors.T[spanned] * scales
    along = axes @ centred[:-1, -1]

    def unexplained(signals: Floats) -> Floats:
        left = centred[-1, -1] - (along**2 / (values + 1 / signals[:, None])).sum(axis=1)
        return np.asarray(np.maximum(left, 0) + noise.rows * noise.variance)

    freedom = max(rows - 1, 0) + noise.rows
    evidence = -np.log1p(SIGNALS[:, None] * values).sum(axis=1) / 2 - freedom * np.log(unexplained(SIGNALS)) / 2
    signal = np.exp(softmax(evidence - price * np.log10(SIGNALS)) @ np.log(SIGNALS))
    inverses = 1 / (values + 1 / signal)
    weights = axes.T @ (inverses * along)
    variance = float(unexplained(np.array([signal]))[0] / freedom)
    # A constant block's weights are zero under any penalty.
    penalties = group_size / signal / np.where(scales > 0, scales, 1) ** 2
    return Ridge(weights, float(means[-1] - weights @ means[:-1]), variance, penalties)
