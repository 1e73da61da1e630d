"""Newton's method, for a small fit on one machine.

A solver needs to know nothing of a model but its `Loss`, which a family of `outcomes/families.py` gives.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hedgerow.storage.records import AnyArray, Floats, record

MOST_STEPS = 200
MOST_HALVINGS = 40
LONGEST_STEP = 3.0  # in the scores' root mean square. Saturated rows have no curvature, and would ask for far more.
SETTLED = 1e-7  # a step in the scores that is not worth another. The error after it is about its square.


@record
class Loss:
    """A loss and its first two derivatives, for each row or summed over rows.

    Attributes
    ----------
    value
        The loss.
    gradient
        Its first derivative by the score, or by each weight.
    curvature
        Its second derivative.
    """

    value: Floats
    gradient: Floats
    curvature: Floats

    def weighted(self, weights: AnyArray | float) -> "Loss":
        """The loss of rows that count this much each. A mask leaves rows out."""
        return Loss(self.value * weights, self.gradient * weights, self.curvature * weights)

    def summed(self) -> "Loss":
        """The sums over the rows, which are the last axis, in double precision."""
        return Loss(*(each.sum(axis=-1, dtype=np.float64) for each in (self.value, self.gradient, self.curvature)))


@dataclass(frozen=True)
class Minimum:
    """Where `minimise` ended.

    Attributes
    ----------
    weights
        One for each column of the design.
    objective
        The summed loss there, with the penalty.
    covariance
        The inverse of the objective's Hessian, as of the last step.
    converged
        Whether the steps had settled.
    """

    weights: Floats
    objective: float
    covariance: Floats
    converged: bool


def minimise(
    design: Floats, loss_at: Callable[[Floats], Loss], start: Floats, penalties: Floats | float = 0.0
) -> Minimum:
    """Fits a small regression whose rows are all at hand. A step that would raise the objective is halved.

    Parameters
    ----------
    design
        The inputs, as (rows, weights).
    loss_at
        Gives each row's loss from the rows' scores, `design @ weights`.
    start
        The first weights.
    penalties
        Each weight's ridge penalty, which draws it towards its start.

    Examples
    --------
    >>> labels = np.array([1.0, 3.0])
    >>> squared = lambda scores: Loss((scores - labels) ** 2 / 2, scores - labels, np.ones(2))
    >>> minimise(np.ones((2, 1)), squared, np.zeros(1), penalties=2.0).weights.round(6)
    array([1.])
    """
    penalties = np.broadcast_to(penalties, start.shape)

    def evaluate(weights: Floats) -> tuple[float, Loss]:
        loss = loss_at(design @ weights)
        return float(loss.value.sum() + penalties @ (weights - start) ** 2 / 2), loss

    weights = start
    objective, loss = evaluate(weights)
    for _ in range(MOST_STEPS):
        hessian = (design.T * loss.curvature) @ design + np.diag(penalties + 1e-12)
        covariance = np.linalg.inv(hessian).astype(np.float64)
        step = covariance @ (loss.gradient @ design + penalties * (weights - start))
        length = float(np.sqrt(np.mean((design @ step) ** 2)))
        if length < SETTLED:
            return Minimum(weights - step, objective, covariance, converged=True)
        step *= min(1, LONGEST_STEP / length)
        highest = objective + 1e-12 * abs(objective)  # rounding alone must not turn down the last, short steps
        for _ in range(MOST_HALVINGS):
            if (trial := evaluate(weights - step))[0] <= highest:
                break
            step /= 2
        else:
            break  # no step helps, and the next would be the same
        weights, (objective, loss) = weights - step, trial
    return Minimum(weights, objective, covariance, converged=False)


def best_shift(loss_at: Callable[[float], Loss], start: float) -> float:
    """Finds the one number that minimises a convex loss, however far from the start it lies.

    A step is at most twice as long as the longest before it. Once the minimum lies between two points, a step that
    would leave them goes to their middle instead.

    Parameters
    ----------
    loss_at
        Gives each row's loss when the number is added to its score.
    start
        The first guess.
    """
    shift, low, high, reach = start, -np.inf, np.inf, LONGEST_STEP
    for _ in range(MOST_STEPS):
        loss = loss_at(shift).summed()
        gradient, curvature = float(loss.gradient), float(loss.curvature)
        if not abs(gradient) > 1e-11 * curvature or high - low < 1e-12:
            break
        if gradient < 0:
            low = shift
        else:
            high = shift
        if abs(gradient) < reach * curvature:
            shift -= gradient / curvature
        else:
            shift -= float(np.sign(gradient)) * reach
            reach *= 2
        if np.isfinite(high - low) and not low < shift < high:
            shift = (low + high) / 2
    return shift
