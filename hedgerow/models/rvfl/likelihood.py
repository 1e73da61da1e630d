"""A likelihood as a weighted least-squares problem, which is one step of Newton's method (IRLS).

Each row gets a weight, the loss's curvature at the row's current scores, and a response, those scores plus the residual
over the weight.
"""

from dataclasses import dataclass

import numpy as np

from hedgerow.outcomes.families import log_probabilities, output_count
from hedgerow.outcomes.guards import GuardedFamily, shared_curvature
from hedgerow.storage.records import AnyArray, Floats, Integers

# Of several classes, each one's step is lengthened: the commonest by this much, and a rarer by a power of its rarity.
COMMONEST_LENGTH, RARITY_POWER, MOST_LENGTH = 1.3, 0.4, 3.0


@dataclass(frozen=True)
class Working:
    """Some rows' `weights`, and their `responses` and `residuals` as (outputs, rows)."""

    weights: Floats
    responses: Floats
    residuals: Floats


def unweighted(responses: Floats) -> Working:
    """Plain least squares on these responses."""
    return Working(np.ones(responses.shape[1]), responses, responses)


def linearise(
    family: GuardedFamily, scores: Floats, labels: AnyArray, least_weight: float = 0.0, lengths: Floats | float = 1.0
) -> Working:
    """Gives the least-squares problem whose solution is a Newton step from these scores.

    Parameters
    ----------
    family
        The target's.
    scores
        The rows' current scores, as (outputs, rows).
    labels
        One for each row.
    least_weight
        Without one, a step could swing the rows that the model is sure of.
    lengths
        What each output's step is multiplied by.
    """
    scores = scores.clip(-family.largest_score, family.largest_score)
    weights, residuals = family.working(scores, labels)
    weights = np.maximum(weights.ravel(), least_weight)
    return Working(weights, scores + lengths * residuals / weights, residuals)


def step_lengths(null: Floats) -> Floats | float:
    """Each output's step length. A row's one weight overstates the curvature of most classes, and a rare one's most."""
    if len(null) == 1:
        return 1.0
    return np.asarray(np.minimum(COMMONEST_LENGTH * np.exp(RARITY_POWER * (null.max() - null)), MOST_LENGTH)[:, None])


def indicators(labels: Integers, classes: int) -> Floats:
    """The one-hot labels, for the classes that have a score."""
    return np.asarray(np.arange(max(classes, 2))[-output_count(classes) :, None] == labels, np.float64)


def null_model(events: Floats, rows: float) -> tuple[Floats, float]:
    """The scores of the class frequencies, and the curvature there, from the sums of `indicators`."""
    counts = np.append(rows - events, events) if len(events) == 1 else events
    logs = np.log(counts + 0.5)
    scores = logs[1:] - logs[0] if len(events) == 1 else logs - logs.mean()
    return scores, float(shared_curvature(scores[:, None])[0])


def null_variance(null: Floats) -> float:
    """The mean of a row's summed squared residuals under the class frequencies."""
    chances = np.exp(log_probabilities(null[:, None]))[-len(null) :]
    return float((chances * (1 - chances)).sum())


def minority_share(null: Floats) -> float:
    """The share of the rows outside the commonest class."""
    return float(1 - np.exp(log_probabilities(null[:, None]).max()))
