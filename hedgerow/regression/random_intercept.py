"""The likelihood of a regression in which the sites' intercepts are normal, with a variance that is estimated.

A site integrates its own intercept out, so its *marginal* likelihood needs no other site's rows. The parameters are the
weights and, last, the variance. For least squares the integral has a closed form, the variance is in units of the
residual one, and the fit is by restricted maximum likelihood (REML). Any other family takes adaptive Gauss-Hermite
quadrature (Liu and Pierce, 1994) and maximum likelihood.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag
from scipy.special import roots_hermitenorm, softmax

from hedgerow.numerics.newton import Loss, best_shift
from hedgerow.outcomes.families import TINY, Family, Sample
from hedgerow.storage.records import Floats

NODES = 25  # enough for a site of one row, where the integrand is least like a normal density
LEAST_CURVATURE = 0.1  # in the variance, of what is expected there. With less, a step would be far too long.


@dataclass(frozen=True)
class Marginal:
    """The sums of the marginal likelihood at some parameters, of one site or of the network.

    A site's *precision* is the inverse of the variance of its mean residual, on the scale of the scores.

    Attributes
    ----------
    loss
        For least squares, half the generalised sum of squares. No other family needs one.
    gradient, hessian
        The derivatives of that, or else of minus the log-likelihood.
    squares, cubes
        The products of a site's mean inputs with themselves, times the square and the cube of its precision. The
        first is how fast the weights' Hessian falls as the variance grows. The first input is the intercept's.
    precision
        The precision itself.
    """

    loss: float
    gradient: Floats
    hessian: Floats
    squares: Floats
    cubes: Floats
    precision: float


def marginal(family: Family, sample: Sample, parameters: Floats) -> Marginal:
    """Work out one site's term of the marginal likelihood.

    Examples
    --------
    Two labels of 1, whose intercept has a variance of a half, count as one:

    >>> from hedgerow.outcomes.families import Normal
    >>> sample = Sample(np.ones((2, 1)), np.zeros(2), np.ones(2), np.ones(2), None, False, np.ones(2))
    >>> marginal(Normal(), sample, np.array([0.0, 0.5])).gradient.round(6).tolist()
    [-1.0, -0.5]
    """
    weights, variance = parameters[:-1], float(parameters[-1])
    scores = sample.scores(weights)
    mode = own_intercept(family, scores, sample.labels, variance)
    curvatures = family.loss(scores + mode, sample.labels).curvature
    curvature = max(float(curvatures.sum()), TINY)
    means, precision = curvatures @ sample.inputs / curvature, curvature / (1 + variance * curvature)
    if family.is_least_squares:
        loss, gradient, hessian = _in_closed_form(sample.inputs, sample.labels - scores, means, precision)
    else:
        loss, (gradient, hessian) = 0.0, _by_quadrature(family, sample, scores, variance, mode, curvature)
    products = np.outer(means, means)
    return Marginal(loss, gradient, hessian, precision**2 * products, precision**3 * products, precision)


def own_intercept(family: Family, scores: Floats, labels: Floats, variance: float) -> float:
    """Give the most probable value of a site's intercept. It never leaves the site."""

    def loss_at(shift: float) -> Loss:
        own = family.loss(scores + shift, labels).summed()
        prior = shift**2 / variance / 2, shift / variance, 1 / variance
        return Loss(*np.array([own.value, own.gradient, own.curvature])[:, None] + np.array(prior)[:, None])

    return best_shift(loss_at, 0.0)


def _in_closed_form(inputs: Floats, residuals: Floats, means: Floats, precision: float) -> tuple[float, Floats, Floats]:
    """The sum of squares has a part within the site, and a part from its mean residual."""
    mean = residuals.sum() / max(len(residuals), 1)
    centred, errors = inputs - means, residuals - mean
    between = np.append(means, precision * mean)
    gradient = -np.append(errors @ centred + precision * mean * means, (precision * mean) ** 2 / 2)
    hessian = block_diag(centred.T @ centred, np.zeros((1, 1))) + precision * np.outer(between, between)
    return float(errors @ errors + precision * mean**2) / 2, gradient, hessian


def _by_quadrature(
    family: Family, sample: Sample, scores: Floats, variance: float, mode: float, curvature: float
) -> tuple[Floats, Floats]:
    """The gradient is the posterior mean of the rows' own, and the Hessian follows from Louis's identity (1982)."""
    deviation, (nodes, node_weights) = math.sqrt(variance), roots_hermitenorm(NODES)
    standard = (mode + nodes / math.sqrt(curvature + 1 / variance)) / deviation
    loss = family.loss(scores + deviation * standard[:, None], sample.labels)
    posterior = softmax(np.log(node_weights) + (nodes**2 - standard**2) / 2 - loss.value.sum(axis=1))

    # First by the standard deviation, which is the weight of one more input: the standardised intercept.
    gradients = np.column_stack([loss.gradient @ sample.inputs, standard * loss.gradient.sum(axis=1)])
    gradient = posterior @ gradients
    plain, crossed, squared = (posterior * standard**power @ loss.curvature for power in range(3))
    hessian = block_diag((sample.inputs.T * plain) @ sample.inputs, np.full((1, 1), squared.sum()))
    hessian[-1, :-1] = hessian[:-1, -1] = crossed @ sample.inputs
    hessian -= ((gradients - gradient).T * posterior) @ (gradients - gradient)

    hessian[-1, -1] -= gradient[-1] / deviation
    by_variance = np.append(np.ones(len(gradient) - 1), 0.5 / deviation)
    return gradient * by_variance, hessian * np.outer(by_variance, by_variance)


@dataclass(frozen=True)
class Profile:
    """The network's likelihood as a function of the variance, with the weights at their best for each value of it.

    Derivatives are those of minus the log-likelihood, times the residual variance `scale`.

    Attributes
    ----------
    total
        The network's sums.
    covariance
        The inverse of the weights' part of their Hessian.
    freedom
        For least squares, the rows less the weights. It is None for a family without a residual variance.
    """

    total: Marginal
    covariance: Floats
    freedom: float | None

    @cached_property
    def weight_step(self) -> Floats:
        """Newton's step in the weights alone."""
        return np.asarray(-self.covariance @ self.total.gradient[:-1])

    @cached_property
    def scale(self) -> float:
        """The residual variance, or 1."""
        if self.freedom is None:
            return 1.0
        squares = 2 * self.total.loss + self.weight_step @ self.total.gradient[:-1]
        return max(float(squares), 1e-6 * self.total.loss, TINY) / max(self.freedom, 1)

    @cached_property
    def information(self) -> float:
        """The expected information on the variance, less what estimating the weights uses up."""
        total, spent = self.total, self.covariance @ self.total.squares
        left = total.squares[0, 0] - 2 * np.sum(self.covariance * total.cubes) + np.sum(spent * spent.T)
        return max(float(left), 1e-3 * abs(float(total.squares[0, 0])), TINY) / 2

    @cached_property
    def crossed(self) -> Floats:
        """The derivative of the weights' gradient by the variance, after their step."""
        return np.asarray(self.total.hessian[-1, :-1] - self.total.squares @ self.weight_step)

    @cached_property
    def data_slope(self) -> float:
        """The first derivative of the sums' own loss, after the weights' step."""
        return float(self.total.gradient[-1] + (self.total.hessian[-1, :-1] + self.crossed) @ self.weight_step / 2)

    @property
    def slope(self) -> float:
        """The first derivative. Least squares adds those of the determinants in the restricted likelihood."""
        if self.freedom is None:
            return self.data_slope
        return (
            self.data_slope
            + self.scale * float(self.total.precision - np.sum(self.covariance * self.total.squares)) / 2
        )

    @cached_property
    def curvature(self) -> float:
        """The second derivative."""
        observed = self.total.hessian[-1, -1] - self.crossed @ self.covariance @ self.crossed
        if self.freedom is not None:
            observed -= self.scale * self.information + 2 * self.data_slope**2 / (max(self.freedom, 1) * self.scale)
        return float(observed)

    @property
    def sampling_variance(self) -> float:
        """The variance of a typical site's mean residual, of which the intercepts' is one part."""
        return float(abs(self.total.squares[0, 0]) / max(abs(self.total.cubes[0, 0]), TINY))

    def variance_step(self, is_first: bool = False) -> float:
        """Give Newton's step for the slope over its information, which is a straight line if the sites are of one size.

        The first step is Fisher's, since the weights are then too far off for the observed curvature to mean much.
        No later one is longer than both Fisher's and a standard error, or the search could overshoot to and fro.
        """
        expected = self.scale * self.information
        observed = self.curvature + 2 * self.slope / self.sampling_variance
        errors = abs(self.slope) / expected * math.sqrt(self.information)  # the length of Fisher's step
        least = min(max(errors, LEAST_CURVATURE), 1) * expected
        return -self.slope / (expected if is_first else max(observed, least))
