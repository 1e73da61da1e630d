"""Ridge logistic regression in a handful of sums: the plain model that a method has to beat.

It minimises `summed log-loss + RIDGE * |weights|^2 / 2`, scikit-learn's default, on the standardised columns. Each sum
tries several lengths of the last step at once, so the line search is free. The next step is Newton's where the Hessian
is small enough to send, and otherwise L-BFGS's, preconditioned by (class covariance) x (Gram matrix).
"""

from dataclasses import replace

import numpy as np

from hedgerow.data.encoding import Rows, standardise
from hedgerow.data.schema import Schema
from hedgerow.numerics import lbfgs, newton
from hedgerow.numerics.losses import Loss, logistic, output_count
from hedgerow.numerics.sums import triangle_of
from hedgerow.storage.records import Floats, Integers, record

RIDGE = 1.0
INTERCEPT_RIDGE = 1e-3  # keeps the intercept of an absent class finite
LENGTHS = np.array([0.25, 0.5, 1.0, 2.0])
EXPECTED = 2  # the Hessian is taken at this one of the LENGTHS
MEMORY = 6
TOLERANCE = 1e-3  # log-loss per row that a settled fit may still have to gain


@record
class LogisticSearch:
    """One target's fit under way. Two classes have one column of weights; the last row is the intercept."""

    weights: Floats
    step: Floats
    rows: float
    loss: float
    gradient: Floats
    history: lbfgs.Memory
    promised: float  # the fall in loss that the step would bring if the loss were quadratic

    @property
    def settled(self) -> bool:
        return self.promised <= TOLERANCE * max(self.rows, 1)

    @property
    def best(self) -> Floats:
        """The last step is untried, and so is taken only when it is small."""
        return self.weights + self.step if self.settled else self.weights


@record
class LogisticSpectrum:
    """The eigenvalues and vectors of the inputs' mean outer product."""

    values: Floats
    vectors: Floats


def design(schema: Schema, rows: Rows) -> Floats:
    return standardise(schema, rows, intercept=True)


def spectrum(gram: Floats, rows: int) -> LogisticSpectrum:
    values, vectors = np.linalg.eigh(gram / rows)
    return LogisticSpectrum(np.maximum(values, 0), vectors)


def begin(class_sums: Floats, inputs: LogisticSpectrum) -> LogisticSearch:
    """Start from the class frequencies, given each class's summed inputs as (inputs, classes)."""
    counts = class_sums[-1]
    shares = (counts + 0.5) / (counts + 0.5).sum()
    free = slice(-output_count(len(counts)), None)
    weights = np.zeros_like(class_sums[:, free])
    weights[-1] = np.log(shares[free] / shares[0]) if len(counts) == 2 else np.log(shares) - np.log(shares).mean()
    gradient = (class_sums.sum(axis=1, keepdims=True) * shares - class_sums)[:, free] + _ridge(weights) * weights
    covariance = counts.sum() * (np.diag(shares) - np.outer(shares, shares))[free, free]
    step = -_precondition(gradient, covariance, inputs)
    loss = float(-counts @ np.log(shares) + _penalty(weights))
    return LogisticSearch(weights, step, float(counts.sum()), loss, gradient, (), _promise(gradient, step))


def try_step(search: LogisticSearch, inputs: Floats, labels: Integers, classes: int, exact: bool) -> Loss:
    """A site's loss and gradient at each of the LENGTHS, and its curvature at the expected one.

    That is the Hessian's triangle if `exact`, and otherwise the summed class covariance.
    """
    here, along = search.weights.T @ inputs.T, search.step.T @ inputs.T
    losses = [logistic(here + length * along, labels) for length in LENGTHS]
    gradients = (np.concatenate([loss.gradient for loss in losses]) @ inputs).reshape(len(LENGTHS), len(here), -1)
    fitted = losses[EXPECTED].gradient + (labels == np.arange(max(classes, 2))[-len(here) :, None])
    curvature = _hessian(inputs, fitted.T) if exact else np.diag(fitted.sum(axis=1)) - fitted @ fitted.T
    return Loss(np.array([loss.value.sum() for loss in losses]), gradients.transpose(0, 2, 1), curvature)


def advance(search: LogisticSearch, total: Loss, inputs: LogisticSpectrum, exact: bool) -> LogisticSearch:
    """Move to the best length tried, and plan the next step from there."""
    tried = [search.weights + length * search.step for length in LENGTHS]
    losses = total.value + [_penalty(weights) for weights in tried]
    best = int(losses.argmin())
    if losses[best] >= search.loss:
        return replace(search, step=search.step / 16)
    weights = tried[best]
    gradient = total.gradient[best] + _ridge(weights) * weights
    if exact:
        flat = newton.solve(gradient.T.ravel(), total.curvature, _ridge(gradient).T.ravel())
        history, step = search.history, -flat.reshape(gradient.T.shape).T
    else:
        history = (*search.history, (weights - search.weights, gradient - search.gradient))[-MEMORY:]
        step = -lbfgs.solve(gradient, history, lambda vector: _precondition(vector, total.curvature, inputs))
    return LogisticSearch(weights, step, search.rows, float(losses[best]), gradient, history, _promise(gradient, step))


def _ridge(weights: Floats) -> Floats:
    ridge = np.full_like(weights, RIDGE)
    ridge[-1] = INTERCEPT_RIDGE
    return ridge


def _penalty(weights: Floats) -> float:
    return float(np.vdot(_ridge(weights) * weights, weights)) / 2


def _promise(gradient: Floats, step: Floats) -> float:
    return -float(np.vdot(gradient, step)) / 2


def _hessian(inputs: Floats, fitted: Floats) -> Floats:
    """The triangle of the sum over rows of (diag(p) - p p') x (x x')."""
    width, columns = inputs.shape[1], fitted.shape[1]
    hessian = np.zeros((columns * width, columns * width))
    if columns > 1:
        spread = (fitted[:, :, None] * inputs[:, None, :]).reshape(len(inputs), columns * width)
        hessian -= spread.T @ spread
    for column, shares in enumerate(fitted.T):
        weighted = inputs * np.sqrt(shares * (1 - shares))[:, None]
        block = slice(column * width, (column + 1) * width)
        hessian[block, block] = weighted.T @ weighted
    return triangle_of(hessian)


def _precondition(gradient: Floats, covariance: Floats, inputs: LogisticSpectrum) -> Floats:
    values, vectors = np.linalg.eigh(covariance)
    curvatures = np.outer(inputs.values, np.maximum(values, 0)) + RIDGE
    return np.asarray(inputs.vectors @ (inputs.vectors.T @ gradient @ vectors / curvatures) @ vectors.T)
