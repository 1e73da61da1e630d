"""Self-training: move the scores, smoothly, towards the labels that they give the unlabelled rows.

That pushes a boundary out of a cluster of rows and into the gap beside it.
"""

import numpy as np

from hedgerow.models.rvfl.ridge import Sums
from hedgerow.storage.records import Floats

SHARPNESS = 4
UNLABELLED_WEIGHT = 0.15
PENALTY = 2.0


def guesses(scores: Floats, targets: list[slice]) -> Floats:
    """Soft labels, from (rows, classes) scores, that are surer than the scores are."""
    powers = np.clip(scores, 1e-3, 1) ** SHARPNESS
    return np.hstack([powers[:, own] / powers[:, own].sum(axis=1, keepdims=True) for own in targets])


def correction(unlabelled: Sums, stiffness: Floats, targets: list[slice]) -> tuple[Floats, Floats]:
    """Weights on the kernel's features, and intercepts, to add to the scores.

    `unlabelled` sums those features, then the scores, against the guesses. `stiffness` is the labelled rows' Gram
    matrix plus the penalty. The guesses are first given the scores' mean and slope. So the correction makes no class
    commoner and the scores no surer on the whole, which keeps the calibration.
    """
    size = len(stiffness)
    gram, means, rows = unlabelled.about_mean()
    guessed = unlabelled.cross[-1] / rows
    cross = unlabelled.cross[:-1] - np.outer(rows * means, guessed)
    cross *= (np.maximum(means[size:], 0) + 1e-3) / (guessed + 1e-3)
    for own in targets:
        spread, agreement = np.diag(gram[size:, size:])[own].sum(), np.diag(cross[size:])[own].sum()
        cross[:, own] *= (spread + 1) / (max(agreement, 0) + 1)
    pull = cross[:size] - gram[:size, size:]
    weights = np.linalg.solve(gram[:size, :size] + stiffness / UNLABELLED_WEIGHT, pull)
    return weights, -means[:size] @ weights
