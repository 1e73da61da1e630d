"""Exact diffusion: adapt, correct, combine (eq 34 to 37, unbiased), preconditioned by summed Gram matrices."""

import math

import numpy as np

from hedgerow.methods.site import Site
from hedgerow.methods.smudc.newton import Solution, excess
from hedgerow.methods.smudc.objective import Objective
from hedgerow.records import Floats, record

MOST_HOPS = 1000
HOPS_PER_CHECK = 14
# No site's curvature exceeds the network's, so this step is safe however the labels are spread.
STEP = 1.3
MOMENTUM = 0.7  # makes up for that caution, which leaves the mean of N sites with 1/N of a full step


@record
class DiffusionHop:
    """A site's weights, its previous adapted weights, and its running sum of gradients."""

    weights: Floats
    adapted: Floats
    velocity: Floats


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
    """Each pair's preconditioner is R' R, for its R in `roots`. A pair that loses ground has its step halved."""
    limit = most_hops or MOST_HOPS

    def whiten(gradient: Floats) -> Floats:
        return roots @ gradient.T[:, :, None]

    def own_lean() -> Floats:
        """How this site's first gradient differs from the mean one. These cancel, and only push the sites apart."""
        gradient = site.once(lambda: objective.gradient(start)[1])
        return gradient - site.sum("first gradient", gradient) / site.count

    def adapt(state: DiffusionHop, step_sizes: Floats) -> tuple[Floats, Floats]:
        velocity = MOMENTUM * state.velocity + objective.gradient(state.weights)[1] - lean
        direction = (roots.transpose(0, 2, 1) @ whiten(velocity))[:, :, 0].T
        return state.weights - step_sizes * direction, velocity

    def hop(state: DiffusionHop, step_sizes: Floats) -> DiffusionHop:
        adapted, velocity = site.once(adapt, state, step_sizes)
        corrected = adapted + state.weights - state.adapted
        return DiffusionHop((corrected + site.mix("weights", corrected)) / 2, adapted, velocity)

    def check(state: DiffusionCheck) -> DiffusionCheck:
        hops = min(HOPS_PER_CHECK, limit - state.hops)
        own = site.loop("hops", lambda own: hop(own, state.step_sizes), state.own, hops)
        total, values, gradient = site.sum("progress", lambda: (own.weights, *objective.gradient(own.weights)))
        gains = (whiten(gradient) ** 2).sum(axis=(1, 2))
        residual = excess(gains, values)
        step_sizes = np.where(gains > np.maximum(state.gains, tolerance), state.step_sizes / 2, state.step_sizes)
        mean = total / site.count
        return DiffusionCheck(own, mean, step_sizes, gains, state.hops + hops, residual, residual < tolerance)

    lean, pairs = site.once(own_lean), start.shape[1]
    own = DiffusionHop(start, start, np.zeros_like(start))
    first = DiffusionCheck(own, start, np.full(pairs, STEP), np.full(pairs, np.inf))
    last = site.loop("diffusion", check, first, math.ceil(limit / HOPS_PER_CHECK))
    return Solution(last.mean, last.hops, last.residual or 0.0)
