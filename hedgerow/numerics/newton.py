"""Newton's method for many penalised problems side by side, at one evaluation a step.

An evaluation is an exchange, so there is no line search: a problem whose objective rose goes half way back instead.
"""

import numpy as np

from hedgerow.numerics.sums import symmetric
from hedgerow.storage.records import Floats, record


def solve(gradient: Floats, triangle: Floats, penalties: Floats) -> Floats:
    """H^-1 g, where H is the loss's Hessian, given as its lower triangle, plus each weight's ridge penalty."""
    return np.asarray(np.linalg.solve(symmetric(triangle) + np.diag(penalties), gradient), dtype=np.float64)


def excess(gains: Floats, values: Floats) -> float:
    """The largest share of a problem's objective that a quadratic model expects to remove, given g' H^-1 g."""
    return float(np.max(gains / (2 * (values + 1)), initial=0.0))


@record
class Newton:
    """`trial` is evaluated next. `best` are the weights with the lowest objective so far, which is `lowest`.

    Weights have the shape (features, problems). It is `done` once the `residual`, an `excess`, is within `tolerance`.
    """

    trial: Floats
    best: Floats
    lowest: Floats
    tolerance: float
    steps: int = 0
    residual: float | None = None
    done: bool = False

    @staticmethod
    def start(weights: Floats, tolerance: float) -> "Newton":
        return Newton(weights, weights, np.full(weights.shape[1], np.inf), tolerance)

    def step(self, values: Floats, gradient: Floats, triangles: Floats, penalties: Floats) -> "Newton":
        """Take in the objectives and their gradient at `trial`, and the triangles of the unpenalised Hessians."""
        step = np.zeros_like(gradient)
        for problem, (triangle, penalty) in enumerate(zip(triangles, penalties.T, strict=True)):
            step[:, problem] = solve(gradient[:, problem], triangle, penalty)
        fell = values <= self.lowest * (1 + 1e-9) + 1e-9
        residual = excess((step * gradient).sum(axis=0), values)
        trial = np.where(fell, self.trial - step, (self.trial + self.best) / 2)
        best, lowest = np.where(fell, self.trial, self.best), np.where(fell, values, self.lowest)
        done = bool(residual < self.tolerance and fell.all())
        return Newton(trial, best, lowest, self.tolerance, self.steps + 1, residual, done)
