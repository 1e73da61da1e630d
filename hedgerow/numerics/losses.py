"""The table of losses. Each takes rows' scores and gives a `Loss`, which is all that a solver needs to know of it.

=================  ==========================================================  ================
`logistic`         the log-loss of a softmax                                   glm and tabfedsl
`signed_margin`    the exponential hinge, averaged over a Gaussian score       smudc
`two_sided`        the same on both sides of the margin, as in SMUDC's paper   smudc
=================  ==========================================================  ================

The last two are that paper's eq 12, in the closed form of its Lemma 1, corrected.
"""

import numpy as np
from scipy.special import ndtr

from hedgerow.numerics.newton import Loss as Loss
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

LARGEST_EXPONENT = 20.0  # keeps the loss after a wild step finite, and small enough for a masked sum


def output_count(classes: int) -> int:
    """Two classes have one score, the log-odds of the second. More classes have one each."""
    return classes if classes > 2 else 1


def log_probabilities(scores: AnyArray) -> AnyArray:
    """The log-softmax of (..., outputs, rows) as (..., classes, rows). Rows come last, as that is quicker to reduce."""
    if scores.shape[-2] == 1:
        scores = np.concatenate([np.zeros_like(scores), scores], axis=-2)
    shifted: AnyArray = scores - scores.max(axis=-2, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-2, keepdims=True))
    return shifted


def logistic(scores: AnyArray, labels: Integers, counted: Booleans | None = None) -> Loss:
    """-log p(label) for scores of shape (..., outputs, rows), in their precision. It is 0 for a row not `counted`.

    The curvature is p (1 - p), the diagonal of each row's Hessian diag(p) - p p'.
    """
    if scores.shape[-2] == 1:
        return _binary(scores, labels, counted)
    logs, rows = log_probabilities(scores), np.arange(len(labels))
    # The floor keeps denormal numbers, which are slow, out of later products.
    value, errors = -logs[..., labels, rows], np.exp(np.maximum(logs, -50))
    if counted is not None:
        value, errors = value * counted, errors * counted[..., None, :]
    curvature = errors * (1 - errors)
    errors[..., labels, rows] -= 1 if counted is None else counted
    return Loss(value, errors, curvature)


def _binary(log_odds: AnyArray, labels: Integers, counted: Booleans | None) -> Loss:
    """`logistic` for one score, in a third of the time."""
    signs = np.where(labels == 0, 1, -1).astype(log_odds.dtype)
    against = signs * log_odds
    odds = np.exp(np.clip(against, -50, 50))
    value, right = np.maximum(np.log1p(odds), against)[..., 0, :], 1 / (1 + odds)
    odds *= right
    if counted is not None:
        value, odds = value * counted, odds * counted[..., None, :]
    return Loss(value, signs * odds, odds * right)


def signed_margin(gap: Floats, variance: Floats | float, steepness: float) -> Loss:
    """E (exp(b max(0, d)) - 1) / b for d ~ N(gap, variance), where the gap is 1 - sign * score."""
    deviation = np.sqrt(variance)
    active = _active_part(gap, deviation, steepness)
    value = (active - ndtr(gap / deviation)) / steepness
    return Loss(value, active, steepness * active + _density_at_zero(gap, deviation))


def two_sided(gap: Floats, variance: Floats | float, steepness: float) -> Loss:
    """E exp(b |d|) for d ~ N(gap, variance), where the gap is confidence - score."""
    deviation = np.sqrt(variance)
    above, below = _active_part(gap, deviation, steepness), _active_part(-gap, deviation, steepness)
    curvature = steepness**2 * (above + below) + 2 * steepness * _density_at_zero(gap, deviation)
    return Loss(above + below, steepness * (above - below), curvature)


def _active_part(gap: Floats, deviation: Floats, steepness: float) -> Floats:
    """E exp(b d) over d > 0, which is exp(b gap + b^2 s^2 / 2) Phi(gap / s + b s)."""
    exponent = np.minimum(steepness * gap + (steepness * deviation) ** 2 / 2, LARGEST_EXPONENT)
    return np.asarray(np.exp(exponent) * ndtr(gap / deviation + steepness * deviation))


def _density_at_zero(gap: Floats, deviation: Floats) -> Floats:
    return np.asarray(np.exp(-((gap / deviation) ** 2) / 2) / (np.sqrt(2 * np.pi) * deviation))
