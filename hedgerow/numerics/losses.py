"""The table of losses. Each takes rows' scores and gives a `Loss`, which is all that a solver needs to know of it.

=================  ==========================================================  ================
`logistic`         the log-loss of a softmax                                   glm and tabfedsl
`signed_margin`    the exponential hinge, averaged over a Gaussian score       smudc
`two_sided`        the same on both sides of the margin, as in SMUDC's paper   smudc
=================  ==========================================================  ================

The last two are that paper's eq 12, in the closed form of its Lemma 1, corrected.
"""

import numpy as np

from hedgerow.numerics.newton import Loss as Loss
from hedgerow.storage.records import AnyArray, Booleans, Integers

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
