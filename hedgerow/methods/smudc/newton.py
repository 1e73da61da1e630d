"""Damped Newton steps, each on one exact sum."""

import numpy as np

from hedgerow.methods.site import Site
from hedgerow.methods.smudc.objective import Objective
from hedgerow.models.triangles import symmetric
from hedgerow.records import Floats, record

MOST_STEPS = 12


@record
class Solution:
    """A solver's weights, the steps that it took, and the share of the objective that it last thought was left."""

    weights: Floats
    steps: int
    residual: float


@record
class NewtonState:
    """`trial` is evaluated next. `best` are the weights with the lowest objective so far, which is `lowest`."""

    trial: Floats
    best: Floats
    lowest: Floats
    steps: int = 0
    residual: float | None = None
    done: bool = False


def excess(gains: Floats, values: Floats) -> float:
    """The largest share of a pair's objective that a quadratic model expects to remove, given g' H^-1 g."""
    return float(np.max(gains / (2 * (values + 1)), initial=0.0))


def newton(site: Site, objective: Objective, start: Floats, most_steps: int | None, tolerance: float) -> Solution:
    """A pair whose objective rose goes half way back instead, so a line search costs no exchange of its own."""

    def advance(state: NewtonState) -> NewtonState:
        values, gradient, hessians = site.sum("Newton step", lambda: objective.expansion(state.trial))
        step = np.zeros_like(gradient)
        for pair, (triangle, penalty) in enumerate(zip(hessians, objective.penalties.T, strict=True)):
            step[:, pair] = np.linalg.solve(symmetric(triangle) + np.diag(penalty), gradient[:, pair])
        fell = values <= state.lowest * (1 + 1e-9) + 1e-9
        residual = excess((step * gradient).sum(axis=0), values)
        trial = np.where(fell, state.trial - step, (state.trial + state.best) / 2)
        best, lowest = np.where(fell, state.trial, state.best), np.where(fell, values, state.lowest)
        return NewtonState(trial, best, lowest, state.steps + 1, residual, bool(residual < tolerance and fell.all()))

    first = NewtonState(start, start, np.full(start.shape[1], np.inf))
    last = site.loop("Newton steps", advance, first, most_steps or MOST_STEPS, shared=True)
    return Solution(last.trial if last.done else last.best, last.steps, last.residual or 0.0)
