"""The statistics of many logistic regressions at once, as terms that add up over rows and sites.

Scores have the shape (problems, outputs, rows). Two classes have one output, the log-odds of the second, and more
classes have one each, so that a penalty means what 1 / C does in scikit-learn's `LogisticRegression`.
"""

import numpy as np

from hedgerow.records import AnyArray, Booleans, Floats, Integers, record

# 1 comes first, so that it wins when there are no validation rows.
SHARPENINGS = np.array([1.0, 0.5, 0.65, 0.8, 1.25, 1.55, 2.0])


@record
class LogisticTerms:
    """For each problem: the summed log-loss, its gradient, and each output's summed p (1 - p)."""

    loss: Floats
    gradient: Floats
    curvature: Floats

    def __add__(self, other: "LogisticTerms") -> "LogisticTerms":
        return LogisticTerms(self.loss + other.loss, self.gradient + other.gradient, self.curvature + other.curvature)


def output_count(classes: int) -> int:
    return classes if classes > 2 else 1


def scores_of(weights: AnyArray, features: AnyArray) -> AnyArray:
    """Weights of shape (problems, outputs, features) applied in one product."""
    flat: AnyArray = weights.reshape(-1, weights.shape[2]).astype(features.dtype) @ features.T
    return flat.reshape(*weights.shape[:2], len(features))


def log_probabilities(scores: AnyArray) -> AnyArray:
    """Log-softmax, as (problems, classes, rows)."""
    if scores.shape[1] == 1:
        scores = np.concatenate([np.zeros_like(scores), scores], axis=1)
    shifted: AnyArray = scores - scores.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return shifted


def logistic_terms(weights: Floats, features: AnyArray, labels: Integers, counted: Booleans) -> LogisticTerms:
    """The terms of these rows. `counted` says which of them each problem trains on."""
    problems, outputs, _ = weights.shape
    rows = np.arange(len(labels))
    logs = log_probabilities(scores_of(weights, features))
    loss = -(logs[:, labels, rows] * counted).sum(axis=1, dtype=np.float64)
    # The floor keeps denormal numbers, which are slow, out of the product.
    errors = np.exp(np.maximum(logs, -50)) * counted[:, None]
    curvature = (errors * (1 - errors))[:, -outputs:].sum(axis=2, dtype=np.float64)
    errors[:, labels, rows] -= counted
    gradient = errors[:, -outputs:].reshape(problems * outputs, len(rows)) @ features
    return LogisticTerms(loss, gradient.reshape(weights.shape).astype(np.float64), curvature)


def validation_losses(weights: Floats, features: AnyArray, labels: Integers, scored: Booleans, doubt: float) -> Floats:
    """The summed log-loss, as (problems, SHARPENINGS), of scores multiplied by each sharpening.

    A share `doubt` of each label is spread over all classes, as in Platt scaling, so that a few rows that happen to
    be separable do not ask for certainty.
    """
    scores, rows = scores_of(weights, features), np.arange(len(labels))
    losses = []
    for sharpening in SHARPENINGS:
        logs = log_probabilities(scores * float(sharpening))
        smoothed = (1 - doubt) * logs[:, labels, rows] + doubt * logs.mean(axis=1)
        losses.append(-(smoothed * scored).sum(axis=1, dtype=np.float64))
    return np.stack(losses, axis=1)
