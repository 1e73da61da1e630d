"""The solvers: for the weights, damped Newton steps or exact diffusion, and for their calibration, a grid.

A Newton step takes one exact sum. Diffusion adapts, corrects and combines (eq 34 to 37, unbiased), preconditioned by
summed Gram matrices.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.smudc.fit.objective import Objective
from hedgerow.models.smudc.pairs import Pairs, couple
from hedgerow.numerics.diffusion import correct_and_combine
from hedgerow.numerics.newton import Newton, excess
from hedgerow.numerics.sums import add_up
from hedgerow.storage.records import Floats, Integers, record

MOST_STEPS = 12
MOST_HOPS = 1000
HOPS_PER_CHECK = 14
# No site's Gram matrix exceeds the network's, so this step suits any spread of the labels.
STEP = 1.3
MOMENTUM = 0.7  # makes up for that caution, which leaves the mean of N sites with 1/N of a full step
REACH = 10.0  # the longest gradient that a site follows, in square roots of the first objective
SLOPES = 2.0 ** np.arange(-3, 4.6, 0.5)
PRIOR_WEIGHTS = np.linspace(-0.5, 1, 7)
USUAL_SLOPE = 2.0
PIECE = 2**16  # scores that are tried under all the slopes at once
HeldOut = Iterator[tuple[Floats, Integers]]


@record
class Solution:
    """A solver's weights, the steps that it took, and the share of the objective that it last thought was left."""

    weights: Floats
    steps: int
    residual: float


def newton(site: Site, objective: Objective, start: Floats, most_steps: int | None, tolerance: float) -> Solution:
    """Minimises the objective by Newton's method. Each pair is a problem of its own, and all step on the same sum."""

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
class DiffusionSolver:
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
    link_failure: float

    def adapt(self, state: DiffusionHop, step_sizes: Floats) -> tuple[Floats, Floats]:
        """A step down this site's own gradient, shortened if it is so long that the exponential loss would run away."""
        gradient = self._whiten(self.objective.gradient(state.weights)[1] - self.lean)
        gradient /= np.maximum(np.linalg.norm(gradient, axis=0) / (REACH * np.sqrt(self.first_values + 1)), 1)
        velocity = MOMENTUM * state.velocity + gradient
        return state.weights - step_sizes * (velocity.T[:, None] @ self.roots)[:, 0].T, velocity

    def hop(self, step_sizes: Floats, state: DiffusionHop) -> DiffusionHop:
        """Takes a step at this site, and then mixes its weights with its neighbours'."""
        adapted, velocity = self.site.once(self.adapt, state, step_sizes)
        mix = partial(self.site.mix, Release("weights", "weights"))
        weights, adapted = correct_and_combine(adapted, state.weights, state.adapted, mix, self.link_failure)
        return DiffusionHop(weights, adapted, velocity)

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
    site: Site,
    objective: Objective,
    start: Floats,
    roots: Floats,
    most_hops: int | None,
    tolerance: float,
    link_failure: float = 0.0,
) -> Solution:
    """Minimises the objective by hops between neighbours, until the sites' mean weights are within the tolerance.

    Parameters
    ----------
    site
        This site's end of the network.
    objective
        Its term.
    start
        The first weights, as (features, pairs).
    roots
        For each pair, the R of its preconditioner R' R.
    most_hops
        The limit, or None for the usual one.
    tolerance
        The share of the objective that may be left to gain.
    link_failure
        The share of the links that are down in a hop.
    """

    def first_gradient() -> tuple[Floats, Floats]:
        own = site.once(objective.gradient, start)
        values, gradient = site.sum(Release("first gradient", "moments"), own)
        return values, own[1] - gradient / site.count

    values, lean = site.once(first_gradient)
    diffusion = DiffusionSolver(site, objective, roots, start, values, lean, tolerance, link_failure)
    limit = most_hops or MOST_HOPS
    own = DiffusionHop(start, start, np.zeros_like(start))
    first = DiffusionCheck(own, start, np.full(len(values), STEP), np.full(len(values), np.inf))
    last = site.loop("diffusion", partial(diffusion.check, limit), first, math.ceil(limit / HOPS_PER_CHECK))
    return Solution(last.mean, last.hops, last.residual or 0.0)


def calibrate(site: Site, pairs: Pairs, counts: Floats, held_out: Callable[[], HeldOut]) -> tuple[Floats, Floats]:
    """Each pair's slope and offset. A target's log odds are a slope times the score, plus a share of the prior odds.

    Both are chosen by one sum of the log-loss over a grid.

    `counts` are the classes' labelled rows, and `held_out` yields scores and the labels that they did not see. With no
    signal, the least slope and the whole prior win, and the model predicts the commonest class.
    """
    prior = np.log((counts[pairs.first] + 0.5) / (counts[pairs.second] + 0.5))
    seen = pairs.contested(counts)  # a class without labels has only its prior, which is half a row

    def losses(scores: Floats, labels: Integers) -> tuple[Floats]:
        table = np.zeros((len(pairs.classes), len(SLOPES), len(PRIOR_WEIGHTS)))
        for target, (own, classes) in enumerate(zip(pairs.of_target, pairs.classes, strict=True)):
            rows = labels[:, target] >= 0
            known, truth = scores[rows, own] * seen[own], labels[rows, target]
            for place, weight in enumerate(PRIOR_WEIGHTS):
                offsets = np.where(seen[own], weight, 1.0) * prior[own]
                probabilities = couple(SLOPES[:, None, None] * known + offsets, classes)
                table[target, :, place] = -np.log(probabilities[:, np.arange(len(truth)), truth]).sum(axis=1)
        return (table,)

    def pieces() -> HeldOut:
        for scores, labels in held_out():
            count = 1 + scores.size // PIECE
            yield from zip(np.array_split(scores, count), np.array_split(labels, count), strict=True)

    (table,) = site.sum(Release("calibration", "moments"), lambda: add_up(losses(*piece) for piece in pieces()))
    # A weak prior, which decides when the labels are few or perfectly separated.
    table = table + 2 * np.log(SLOPES / USUAL_SLOPE)[:, None] ** 2 + (PRIOR_WEIGHTS - 0.5) ** 2
    best = np.round(table, 6).reshape(len(table), -1).argmin(axis=1)
    slope, weight = np.unravel_index(best[pairs.target], table.shape[1:])
    return np.where(seen, SLOPES[slope], 0.0), np.where(seen, PRIOR_WEIGHTS[weight], 1.0) * prior
