"""Exact diffusion: adapt, correct, combine (eq 34 to 37, without their bias), preconditioned by summed Gram matrices."""

import math

import numpy as np

from hedgerow.methods.site import Site
from hedgerow.methods.smudc.newton import Solution, excess
from hedgerow.methods.smudc.objective import Objective
from hedgerow.records import Floats, record

MOST_HOPS = 1000
HOPS_PER_CHECK = 16
# No site's curvature exceeds the network's, so this step is safe however the labels are spread.
STEP = 1.3


@record
class DiffusionHop:
    """A site's weights, and its previous adapted weights."""

    weights: Floats
    adapted: Floats


@record
class DiffusionCheck:
    """A site's state after some hops, and what one exact sum then showed: the mean weights and how far off they are."""

    own: DiffusionHop
    mean: Floats
    step_sizes: Floats
    gains: Floats
    hops: int = 0
    residual: float | None = None
    done: bool = False


def diffuse(
    site: Site, objective: Objective, start: Floats, roots: Floats, most_hops: int | None, tolerance: float
) -> Solution:
    """Each pair's preconditioner is R' R, for its R in `roots`."""
    limit = most_hops or MOST_HOPS

    def whiten(gradient: Floats) -> Floats:
        return roots @ gradient.T[:, :, None]

    def adapt(weights: Floats, step_sizes: Floats) -> Floats:
        direction = roots.transpose(0, 2, 1) @ whiten(objective.gradient(weights)[1])
        adapted: Floats = weights - step_sizes * direction[:, :, 0].T
        return adapted

    def hop(state: DiffusionHop, step_sizes: Floats) -> DiffusionHop:
        adapted = site.once(adapt, state.weights, step_sizes)
        corrected = adapted + state.weights - state.adapted
        return DiffusionHop((corrected + site.mix("weights", corrected)) / 2, adapted)

    def check(state: DiffusionCheck) -> DiffusionCheck:
        hops = min(HOPS_PER_CHECK, limit - state.hops)
        own = site.loop("hops", lambda own: hop(own, state.step_sizes), state.own, hops)
        total, values, gradient = site.sum("progress", lambda: (own.weights, *objective.gradient(own.weights)))
        gains = (whiten(gradient) ** 2).sum(axis=(1, 2))
        residual = excess(gains, values)
        step_sizes = np.where(gains > state.gains, state.step_sizes / 2, state.step_sizes)
        mean = total / site.count
        return DiffusionCheck(own, mean, step_sizes, gains, state.hops + hops, residual, residual < tolerance)

    pairs = start.shape[1]
    first = DiffusionCheck(DiffusionHop(start, start), start, np.full(pairs, STEP), np.full(pairs, np.inf))
    last = site.loop("diffusion", check, first, math.ceil(limit / HOPS_PER_CHECK))
    return Solution(last.mean, last.hops, last.residual or 0.0)
