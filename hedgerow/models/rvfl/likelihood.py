"""The true likelihood as a weighted least-squares problem, which is one step of Newton's method (IRLS).

Each row gets a weight, the loss's curvature at the row's current scores, and a response, those scores plus the residual
over the weight. All the classes of a row share one weight, so that one Gram matrix serves them all.
"""

from dataclasses import dataclass

import numpy as np

from hedgerow.numerics.losses import log_probabilities, output_count
from hedgerow.outcomes.guards import GuardedFamily
from hedgerow.storage.records import Floats, Integers

LARGEST_SCORE = 16.0
# A misjudged row asks for its score to move past zero by no more than this.
LONGEST_STEP = 4.0
COMMONEST_LENGTH, RARITY_POWER, MOST_LENGTH = 1.3, 0.4, 3.0


@dataclass(frozen=True)
class Working:
    """Some rows' `weights`, and their `responses` and `residuals` as (outputs, rows)."""

    weights: Floats
    responses: Floats
    residuals: Floats


def indicators(labels: Integers, classes: int) -> Floats:
    """The one-hot labels, for the classes that have a score."""
    return np.asarray(np.arange(max(classes, 2))[-output_count(classes) :, None] == labels, np.float64)


def unweighted(responses: Floats) -> Working:
    """Plain least squares."""
    return Working(np.ones(responses.shape[1]), responses, responses)


def linearise(scores: Floats, labels: Integers, least_weight: float, lengths: Floats | float = 1.0) -> Working:
    """At (outputs, rows) scores. Without a least weight, a step could swing the rows that it is sure of."""
    scores = np.clip(scores, -LARGEST_SCORE, LARGEST_SCORE)
    chances = np.exp(log_probabilities(scores))
    residuals = indicators(labels, len(chances)) - chances[-len(scores) :]
    size = np.abs(scores[0]) if len(scores) == 1 else np.ptp(scores, axis=0) / 2
    weights = np.maximum(curvature(chances), np.abs(residuals).max(axis=0) / (LONGEST_STEP + size))
    weights = np.maximum(weights, least_weight)
    return Working(weights, scores + lengths * residuals / weights, residuals)


def step_lengths(null: Floats) -> Floats | float:
    """A row's one weight overstates the curvature of most of its classes, and of a rare class by far."""
    if len(null) == 1:
        return 1.0
    return np.asarray(np.minimum(COMMONEST_LENGTH * np.exp(RARITY_POWER * (null.max() - null)), MOST_LENGTH)[:, None])


def under(likelihood: GuardedFamily, scores: Floats, labels: Floats, least_weight: float) -> Working:
    """`linearise`, for an outcome that is not classes."""
    weights, residuals = likelihood.working(scores[0], labels)
    weights = np.maximum(weights, least_weight)
    return Working(weights, scores + residuals / weights, residuals[None])


def curvature(chances: Floats) -> Floats:
    """From (classes, rows) probabilities. With more than two classes, it bounds the Hessian's largest eigenvalue."""
    variances = (chances * (1 - chances)).max(axis=0)
    return np.asarray(variances if len(chances) == 2 else np.minimum(2 * variances, chances.max(axis=0)))


def null_model(events: Floats, rows: float) -> tuple[Floats, float]:
    """The scores of the class frequencies, and the curvature there, from the sums of `indicators`."""
    counts = (np.append(rows - events, events) if len(events) == 1 else events) + 0.5
    logs = np.log(counts)
    scores = logs[1:] - logs[0] if len(events) == 1 else logs - logs.mean()
    return scores, float(curvature(counts[:, None] / counts.sum())[0])


def null_variance(null: Floats) -> float:
    """The mean of a row's summed squared residuals under the class frequencies."""
    chances = np.exp(log_probabilities(null[:, None]))[-len(null) :]
    return float((chances * (1 - chances)).sum())


def minority_share(null: Floats) -> float:
    """The share of the rows outside the commonest class."""
    return float(1 - np.exp(log_probabilities(null[:, None]).max()))
