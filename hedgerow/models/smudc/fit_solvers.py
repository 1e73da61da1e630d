"""The two solvers: damped Newton steps, each on one exact sum, and exact diffusion.

Diffusion adapts, corrects and combines (eq 34 to 37, unbiased), preconditioned by summed Gram matrices.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.smudc.fit_objective import Objective
from hedgerow.numerics.newton import Newton, excess
from hedgerow.storage.records import Floats, record

MOST_STEPS = 12
MOST_HOPS = 1000
HOPS_PER_CHECK = 14
# No site's Gram matrix exceeds the network's, so this step suits any spread of the labels.
STEP = 1.3
MOMENTUM = 0.7  # makes up for that caution, which leaves the mean of N sites with 1/N of a full step
REACH = 10.0  # the longest gradient that a site follows, in square roots of the first objective


@record
class Solution:
    """A solver's weights, the steps that it took, and the share of the objective that it last thought was left."""

    weights: Floats
    steps: int
    residual: float


def newton(site: Site, objective: Objective, start: Floats, most_steps: int | None, tolerance: float) -> Solution:
    """Each pair is a problem of its own, and all step on the same sum."""

    def advance(state: Newton) -> Newton:
        totals = site.sum(Release("Newton step", "moments"), lambda: objective.expansion(state.trial))
        return state.step(*totals, objective.penalties)

    last = site.loop("Newton steps", advance, Newton.start(start, tolerance), most_steps or MOST_STEPS, shared=True)
    return Solution(last.trial if last.done else last.best, last.steps, last.residual or 0.0)


@record
class DiffusionHop:
    """A site's weights, its previous adapted weights, and its running sum of whitened gradients."""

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


@dataclass(frozen=True)
class Diffusion:
    """One site's part. Each pair's preconditioner is R' R, for its R in `roots`.

    `lean` is how this site's first gradient differed from the mean one. The leans cancel, and would only push the
    sites apart, so each site leaves its own out.
    """

    site: Site
    objective: Objective
    roots: Floats
    start: Floats
    first_values: Floats
    lean: Floats
    tolerance: float

    def adapt(self, state: DiffusionHop, step_sizes: Floats) -> tuple[Floats, Floats]:
        """A step down this site's own gradient, shortened if it is so long that the exponential loss would run away."""
        gradient = self._whiten(self.objective.gradient(state.weights)[1] - self.lean)
        gradient /= np.maximum(np.linalg.norm(gradient, axis=0) / (REACH * np.sqrt(self.first_values + 1)), 1)
        velocity = MOMENTUM * state.velocity + gradient
        return state.weights - step_sizes * (velocity.T[:, None] @ self.roots)[:, 0].T, velocity

    def hop(self, step_sizes: Floats, state: DiffusionHop) -> DiffusionHop:
        """The correction removes the bias of plain diffusion. Keeping half makes it stable on any graph."""
        adapted, velocity = self.site.once(self.adapt, state, step_sizes)
        corrected = adapted + state.weights - state.adapted
        return DiffusionHop(
            (corrected + self.site.mix(Release("weights", "weights"), corrected)) / 2, adapted, velocity
        )

    def check(self, most_hops: int, state: DiffusionCheck) -> DiffusionCheck:
        """Some hops, then one sum. A pair that lost ground halves its step, and one that ran away starts again."""
        hops = min(HOPS_PER_CHECK, most_hops - state.hops)
        own = self.site.loop("hops", partial(self.hop, state.step_sizes), state.own, hops)
        total, values, gradient = self.site.sum(
            Release("progress", "weights"), lambda: (own.weights, *self.objective.gradient(own.weights))
        )
        gains, lost = self._gains(gradient), values > 2 * self.first_values + 1
        step_sizes = state.step_sizes / np.where(lost | (gains > np.maximum(state.gains, self.tolerance)), 2, 1)
        mean, weights, adapted = np.where(lost, self.start, [total / self.site.count, own.weights, own.adapted])
        residual = excess(gains, values)
        if residual < self.tolerance:  # gradients at different weights may cancel, so the mean itself must pass
            values, gradient = self.site.sum(
                Release("progress of the mean", "moments"), lambda: self.objective.gradient(mean)
            )
            residual = excess(self._gains(gradient), values)
        own, gains = DiffusionHop(weights, adapted, own.velocity * ~lost), np.where(lost, np.inf, gains)
        return DiffusionCheck(own, mean, step_sizes, gains, state.hops + hops, residual, residual < self.tolerance)

    def _whiten(self, gradient: Floats) -> Floats:
        return (self.roots @ gradient.T[:, :, None])[:, :, 0].T

    def _gains(self, gradient: Floats) -> Floats:
        return np.asarray((self._whiten(gradient) ** 2).sum(axis=0))


def diffuse(
    site: Site, objective: Objective, start: Floats, roots: Floats, most_hops: int | None, tolerance: float
) -> Solution:
    """Hop until the sites' mean weights are within the tolerance."""

    def first_gradient() -> tuple[Floats, Floats]:
        own = site.once(objective.gradient, start)
        values, gradient = site.sum(Release("first gradient", "moments"), own)
        return values, own[1] - gradient / site.count

    values, lean = site.once(first_gradient)
    diffusion, limit = Diffusion(site, objective, roots, start, values, lean, tolerance), most_hops or MOST_HOPS
    own = DiffusionHop(start, start, np.zeros_like(start))
    first = DiffusionCheck(own, start, np.full(len(values), STEP), np.full(len(values), np.inf))
    last = site.loop("diffusion", partial(diffusion.check, limit), first, math.ceil(limit / HOPS_PER_CHECK))
    return Solution(last.mean, last.hops, last.residual or 0.0)
