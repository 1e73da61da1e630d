"""What the sites know of their features' covariance from noisy sums, and the linear systems that it gives.

The noise on a summed Gram matrix spreads its eigenvalues up to an *edge*. Directions above the edge are kept. The
others are taken as uncorrelated, each feature with the variance that is left to it. Nothing here reads a label.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.linalg import solve_triangular

from hedgerow.storage.records import Floats, record

MOST_RANK, RANK_PER_ROOT_PERSON = 192, 2  # of the directions that are kept, which bounds the work of a step
LEAST_OWN_SHARE = 0.02  # of a feature's variance, which the kept directions are never believed to explain
HIDDEN_SHARE = 1 / 6  # of the edge. Directions of up to half of it stay hidden, and steps may overshoot along a few.
PROBES = 32
HALF_POINT = 1 + 2**0.5  # the cutoff of a second-order filter, over the curvature that it halves


@record
class Spectrum:
    """The features' covariance, as `factor @ factor.T + diag(rest)`. The last feature is the intercept's 1.

    Attributes
    ----------
    factor
        The directions that stand above the noise, as (features, rank).
    rest
        The variance that they leave to each feature.
    hidden
        The same, but no less than a share of the edge. Steps use it, so as not to overshoot.
    probes
        Random vectors with this covariance, as (PROBES, features).
    """

    factor: Floats
    rest: Floats
    hidden: Floats
    probes: Floats

    @staticmethod
    def of(gram: Floats, noise: float, people: float, scales: Floats, variances: Floats) -> "Spectrum":
        """Read a noisy Gram matrix.

        Parameters
        ----------
        gram, noise, people
            The summed products of the centred features times their `scales`, the standard deviation of the noise on
            each, and the people in that sum.
        scales, variances
            What each feature was multiplied by, and its own variance. Neither has an entry for the intercept.
        """
        width, rank = len(gram), min(int(RANK_PER_ROOT_PERSON * people**0.5), MOST_RANK)
        values, axes = np.linalg.eigh(gram / people)
        edge = max(2 * noise / people * np.sqrt(width), values[-rank - 1] if width > rank else 0, 1e-9)
        axes = axes[:, values > edge]
        factor = axes * (values[values > edge] ** 2 - edge**2) ** 0.25 / scales[:, None]
        rest = np.maximum(
            variances - (factor**2).sum(axis=1), np.minimum(LEAST_OWN_SHARE * variances, edge / scales**2)
        )
        hidden = np.maximum(rest, np.minimum(HIDDEN_SHARE * edge / scales**2, 3 * variances))
        # The product of `axes` and `factor` does not depend on the signs that the eigenvectors happen to have.
        shared, own = np.random.default_rng(0).normal(size=(2, PROBES, width))
        probes = shared @ axes @ factor.T + own * np.sqrt(rest)
        return Spectrum(
            np.pad(factor, [(0, 1), (0, 0)]), np.append(rest, 1), np.append(hidden, 1), np.pad(probes, [(0, 0), (0, 1)])
        )

    def times(self, weights: Floats) -> Floats:
        """Multiply weights, whose last axis runs over the features, by the covariance."""
        return np.asarray(weights @ self.factor @ self.factor.T + weights * self.rest)

    def variance_of(self, weights: Floats) -> Floats:
        """Give the mean square of the scores that these weights give."""
        return np.asarray(((weights @ self.factor) ** 2).sum(axis=-1) + weights**2 @ self.rest)


@lru_cache(maxsize=4)
def _normals(shape: tuple[int, ...]) -> Floats:
    """Two arrays of standard normals, which are the same at every call."""
    return np.random.default_rng(1).normal(size=(2, *shape))


class Solver:
    """Solves `(curvature * factor @ factor.T + diag(diagonal)) x = b` for each output, by Woodbury's identity.

    Examples
    --------
    >>> Solver(np.array([[1.0], [1.0]]), np.array([1.0, 1.0]), np.array([2.0]))(np.array([[5.0, 5.0]])).round(9)
    array([[1., 1.]])
    """

    def __init__(self, factor: Floats, diagonal: Floats, curvatures: Floats) -> None:
        self._diagonal, self._divided = diagonal, factor / diagonal[:, None]
        inner = factor.T @ self._divided
        if len(curvatures) == 1:  # a tenth of the time of the general case
            root = np.linalg.cholesky(inner + np.eye(len(inner)) / curvatures)
            self._axes, self._gains = solve_triangular(root, np.eye(len(root)), lower=True).T, np.ones((1, len(root)))
        else:
            values, self._axes = np.linalg.eigh(inner)
            self._gains = curvatures[:, None] / (1 + curvatures[:, None] * np.maximum(values, 0))

    def __call__(self, right: Floats) -> Floats:
        """Solve for right-hand sides of shape (..., outputs, features)."""
        flat, rank = right.reshape(-1, right.shape[-1]), len(self._axes)
        along = (flat @ self._divided @ self._axes).reshape(*right.shape[:-1], rank) * self._gains
        back = along.reshape(len(flat), rank) @ self._axes.T @ self._divided.T
        return np.asarray(right / self._diagonal - back.reshape(right.shape))

    @cached_property
    def trace(self) -> Floats:
        """Each feature's entry on the diagonal of the inverse, summed over the outputs."""
        return np.asarray(
            len(self._gains) / self._diagonal - (self._divided @ self._axes) ** 2 @ self._gains.sum(axis=0)
        )


@dataclass(frozen=True)
class Posterior:
    """The forecast of a penalised Hessian: each output's curvature times the covariance, over the prior `variances`.

    Weights are of shape (outputs, features), and directions are a stack of such.
    """

    spectrum: Spectrum
    curvatures: Floats
    variances: Floats

    @cached_property
    def solver(self) -> Solver:
        """Its inverse."""
        return self._solver(self.spectrum.rest, 1 / self.variances)

    @cached_property
    def cautious_solver(self) -> Solver:
        """An inverse that allows for directions which the noise hid."""
        return self._solver(self.spectrum.hidden, 1 / self.variances)

    @property
    def freedom(self) -> float:
        """The effective number of weights."""
        return float((len(self.curvatures) - self.solver.trace / self.variances).sum())

    def likelihood_between(self, directions: Floats) -> Floats:
        """Give the matrix of the likelihood's curvatures between directions."""
        return _products(directions, self._of_likelihood(directions))

    def penalty_between(self, directions: Floats) -> Floats:
        """Give that of the penalty's."""
        return _products(directions, directions / self.variances)

    def orthonormal(self, directions: Floats) -> Floats:
        """Make directions orthonormal. The first keeps its line, and one that the others nearly span ends short."""
        products = self.likelihood_between(directions) + self.penalty_between(directions)
        root = np.linalg.cholesky(products + np.diag(1e-4 * products.diagonal() + 1e-9))
        return np.tensordot(np.linalg.inv(root), directions, 1)

    def outside(self, directions: Floats, slope: Floats) -> Floats:
        """Forecast what is left of a slope after the best step within some directions."""
        bent = self._of_likelihood(directions) + directions / self.variances
        products = _products(directions, bent) + 1e-6 * np.eye(len(directions))
        return slope - np.tensordot(np.linalg.solve(products, np.tensordot(directions, slope)), bent, 1)

    def denoised(self, weights: Floats, noise: Floats) -> Floats:
        """Shrink the directions in which the weights hold more noise than signal, about as a Wiener filter would.

        `noise` is the variance on each feature's gradient. With a prior variance of 1, a direction of curvature `h`
        should keep `h(1 + h) / (h(1 + h) + noise)`.
        """
        if not noise.any():
            return weights
        cutoffs = HALF_POINT * (np.sqrt(0.25 + noise * self.variances) - 0.5) / self.variances
        solver = self._solver(self.spectrum.rest, cutoffs)
        return weights - solver(cutoffs * solver(cutoffs * weights))

    def squares(self, weights: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """Give each feature's squared weights over its variance, and what made-up rows from the prior would give."""
        shape = -(-PROBES // len(weights)), *weights.shape
        truths, errors = _normals(shape)
        gradients = self._of_likelihood(truths * np.sqrt(self.variances)) + errors * np.sqrt(noise)
        gradients += np.resize(self.spectrum.probes, shape) * np.sqrt(self.curvatures)[:, None]
        both = self.denoised(np.concatenate([weights[None], self.solver(gradients)]), noise)
        squares = (both**2).sum(axis=1) / self.variances
        return squares[0], squares[1:].mean(axis=0)

    def _of_likelihood(self, weights: Floats) -> Floats:
        return np.asarray(self.curvatures[:, None] * self.spectrum.times(weights))

    def _solver(self, rest: Floats, diagonal: Floats) -> Solver:
        return Solver(self.spectrum.factor, self.curvatures.mean() * rest + diagonal, self.curvatures)


def _products(left: Floats, right: Floats) -> Floats:
    return np.tensordot(left, right, axes=((1, 2), (1, 2)))
