"""L-BFGS for many penalised regressions side by side, at one evaluation a step.

An evaluation is an exchange, so there is no line search: a trial that raises the loss is turned down, though its
curvature is kept. The weights are in the eigenbasis of the summed Gram matrix, in which the first guess at the Hessian,
mean curvature times that matrix plus the penalty, is diagonal. Nocedal and Wright, Numerical Optimization, section 7.2.
"""

from collections.abc import Callable

import numpy as np

from hedgerow.numerics.newton import Loss
from hedgerow.storage.records import AnyArray, Floats, record

# A search remembers as many steps as fit into so many numbers, within these limits.
LONGEST_MEMORY = 12
SHORTEST_MEMORY = 4
MEMORY_NUMBERS = 2**22

Memory = tuple[tuple[AnyArray, AnyArray], ...]  # recent changes of the weights and of the gradient


def _dot(left: AnyArray, right: AnyArray) -> Floats:
    """Each problem's inner product, shaped to multiply its weights."""
    products: Floats = np.einsum("...of,...of->...", left, right, dtype=np.float64)
    return products[..., None, None]


def _ratio(numerator: Floats, denominator: Floats, otherwise: float) -> Floats:
    usable = (numerator > 0) & (denominator > 0)
    return np.where(usable, numerator / np.where(usable, denominator, 1), otherwise)


@record
class LBFGS:
    """L-BFGS under way on many problems side by side. Weights have the shape (problems, outputs, features).

    Attributes
    ----------
    weights
        The best so far.
    trial
        Those to evaluate next.
    objective, gradient, curvature
        The objective at `weights`, its gradient, and each output's summed curvature.
    reach
        The share of the full step that `trial` takes. It halves after each trial that is turned down.
    excess
        How far each problem's objective is estimated to be above its minimum.
    memory
        The recent changes of the weights and of the gradient.
    """

    weights: Floats
    trial: Floats
    objective: Floats
    gradient: Floats
    curvature: Floats
    reach: Floats
    excess: Floats
    memory: Memory

    @staticmethod
    def start(weights: Floats) -> "LBFGS":
        """The state before these weights have been evaluated."""
        unknown = np.full((len(weights), 1, 1), np.inf)
        return LBFGS(weights, weights, unknown, np.zeros(1), np.zeros(1), np.ones(1), unknown, ())

    def step(self, terms: Loss, penalties: Floats, spectra: Floats) -> "LBFGS":
        """Takes in the loss at `trial`, and plans the next trial.

        Parameters
        ----------
        terms
            Each problem's summed loss, its gradient by the weights, and each output's summed curvature.
        penalties
            Each feature's ridge penalty, as (problems, 1, features).
        spectra
            Each feature's mean square, likewise.
        """
        objective = terms.value[:, None, None] + _dot(self.trial, penalties * self.trial) / 2
        gradient = terms.gradient + penalties * self.trial
        memory = self._remember(gradient)
        # The loss is summed in single precision. Convexity shows a gain too small for it: the slope is still downhill.
        better = (objective < self.objective) | (_dot(gradient, self.trial - self.weights) < 0)
        weights = np.where(better, self.trial, self.weights)
        gradient = np.where(better, gradient, self.gradient)
        curvature = np.where(better, terms.curvature[:, :, None], self.curvature)
        reach = np.where(better, 1.0, self.reach / 2)
        diagonal = curvature * spectra + penalties
        scale = _scale(*memory[-1], diagonal) if memory else 1
        newton = solve(gradient, memory, lambda vector: vector / diagonal * scale)
        objective, excess = np.where(better, objective, self.objective), _dot(gradient, newton) / 2
        return LBFGS(weights, weights - reach * newton, objective, gradient, curvature, reach, excess, memory)

    def _remember(self, gradient: Floats) -> Memory:
        if np.isinf(self.objective).all():
            return ()
        pair = (self.trial - self.weights).astype(np.float32), (gradient - self.gradient).astype(np.float32)
        length = min(max(MEMORY_NUMBERS // gradient.size, SHORTEST_MEMORY), LONGEST_MEMORY)
        return (*self.memory, pair)[-length:]


def _scale(step: AnyArray, change: AnyArray, diagonal: Floats) -> Floats:
    """What brings the first guess in line with the curvature along the last step."""
    return _ratio(_dot(step, change), _dot(change, change / diagonal), 1)


def solve(gradient: Floats, memory: Memory, first_guess: Callable[[Floats], Floats]) -> Floats:
    """H^-1 g by the two-loop recursion, from a first guess. A pair that shows no curvature counts for nothing."""
    result, shares = gradient.copy(), []
    inverses = [_ratio(np.ones(1), _dot(step, change), 0) for step, change in memory]
    for (step, change), inverse in zip(memory[::-1], inverses[::-1], strict=True):
        shares.append(inverse * _dot(step, result))
        result -= shares[-1] * change
    result = first_guess(result)
    for (step, change), inverse, share in zip(memory, inverses, shares[::-1], strict=True):
        result += (share - inverse * _dot(change, result)) * step
    return result
