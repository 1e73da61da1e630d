"""The solvers: for the weights, Newton steps or exact diffusion, and for their calibration, a grid.

A Newton step takes one sum. Diffusion adapts, corrects and combines (eq 34 to 37, unbiased), preconditioned by summed
Gram matrices. Without noise, both go on until they converge. With it, no Hessian is summed and convergence cannot be
seen, so `descend` takes a fixed number of either kind of step, and averages the weights along the way.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import softmax

from hedgerow.exchange.clipping import cover
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.smudc.fit.objective import Examples, Objective
from hedgerow.models.smudc.pairs import couple
from hedgerow.models.smudc.settings import SMUDCSettings
from hedgerow.numerics.diffusion import correct_and_combine
from hedgerow.numerics.newton import Newton, excess
from hedgerow.numerics.sums import add_up
from hedgerow.storage.records import AnyArray, Floats, Integers, record

MOST_STEPS = 12
MOST_HOPS = 1000
HOPS_PER_CHECK = 14
# No site's Gram matrix exceeds the network's, so this step suits any spread of the labels.
STEP = 1.3
MOMENTUM = 0.7  # makes up for that caution, which leaves the mean of N sites with 1/N of a full step
REACH = 10.0  # the longest gradient that a site follows, in square roots of the first objective
SLOPES = 2.0 ** np.arange(-3, 4.6, 0.5)
PRIOR_WEIGHTS = np.linspace(-0.5, 1, 7)
USUAL_SLOPE, SLOPE_OF_SHRUNK = 2.0, 5.0
PIECE = 2**16  # scores that are tried under all the slopes at once
NOISY_STEPS, NOISY_HOPS, NOISY_STEP, NOISY_MOMENTUM = 8, 42, 0.8, 0.5
_NOISY_ALREADY = "made from gradients to which the site has added noise"
MIXED_WEIGHTS = Release("weights", "weights", exact=_NOISY_ALREADY)
MEAN_WEIGHTS = Release("mean weights", "weights", exact=_NOISY_ALREADY)
HeldOut = Iterator[tuple[Floats, Integers, Floats]]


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


@record
class Descent:
    """A descent under noise: its latest hop or step, the sum of the weights so far, and their number."""

    own: DiffusionHop
    total: Floats
    steps: int = 0


def descend(
    site: Site, objective: Objective, start: Floats, roots: Floats, settings: SMUDCSettings, share: float = 1.0
) -> Solution:
    """Minimises the objective from noisy gradients, which are summed or, under diffusion, stay at their sites.

    Parameters
    ----------
    site, objective
        This site's end of the network, and its term.
    start, roots
        The first weights, as (features, pairs), and for each pair the R of its preconditioner R' R.
    settings
        The run's.
    share
        The gradients' share of what a reader may learn of a label.
    """
    by_neighbours, name = settings.solver == "diffusion", objective.examples.name
    steps = settings.steps or (NOISY_HOPS if by_neighbours else NOISY_STEPS)
    release = objective.release("gradient", steps / share, own=by_neighbours)

    def stepped(state: DiffusionHop, gradient: Floats, size: float, momentum: float) -> tuple[Floats, Floats]:
        velocity = momentum * state.velocity + (roots @ gradient.T[:, :, None])[:, :, 0].T
        return state.weights - size * (velocity.T[:, None] @ roots)[:, 0].T, velocity

    def step(state: Descent) -> Descent:
        gradient = site.sum(release, lambda: objective.gradient(state.own.weights)[1])
        weights, velocity = stepped(state.own, gradient, NOISY_STEP, NOISY_MOMENTUM)
        return Descent(DiffusionHop(weights, weights, velocity), state.total + weights, state.steps + 1)

    def adapt(state: Descent) -> tuple[Floats, Floats]:
        gradient = site.perturbed(release, objective.gradient(state.own.weights)[1], f"{name}, {state.steps}")
        return stepped(state.own, gradient + covered, STEP, MOMENTUM * (1 - 1 / site.count))

    def hop(state: Descent) -> Descent:
        (adapted, velocity), mix = site.once(adapt, state), partial(site.mix, MIXED_WEIGHTS)
        weights, adapted = correct_and_combine(
            adapted, state.own.weights, state.own.adapted, mix, settings.link_failure
        )
        return Descent(DiffusionHop(weights, adapted, velocity), state.total + weights, state.steps + 1)

    first = Descent(DiffusionHop(start, start, np.zeros_like(start)), np.zeros_like(start))
    if not by_neighbours:
        return Solution(site.loop("gradient steps", step, first, steps, shared=True).total / steps, steps, 0.0)
    covered = site.once(cover_of, site, objective, start)
    total = site.loop("diffusion", hop, first, steps).total
    return Solution(site.sum(MEAN_WEIGHTS, total / steps) / site.count, steps, 0.0)


def cover_of(site: Site, objective: Objective, weights: Floats) -> Floats:
    """What this site adds to every gradient of its diffusion, and the other sites take away between them."""
    gradient = site.once(objective.gradient, weights)[1]
    return cover(site, objective.release("gradient", 1, own=True), gradient, objective.examples.name)


def calibrate(
    site: Site, examples: Examples, counts: Floats, held_out: Callable[[], HeldOut], shrunk: bool = False
) -> tuple[Floats, Floats]:
    """Each pair's slope and offset. A target's log odds are a slope times the score, plus a share of the prior odds.

    Both are chosen by one sum of the log-loss over a grid. Under noise the grid is coarser, and they are its mean,
    weighted by how well each point did.

    `counts` are the classes' labelled rows, and `held_out` yields scores, the labels that they did not see and their
    rows' shares. With no signal, the least slope and the whole prior win, and the model predicts the commonest class.
    Where the scores are `shrunk`, as the paper's are by its unlabelled rows, noise falls back on a steeper slope.
    """
    pairs, clipping = examples.pairs, examples.clipping
    slopes, prior_weights = (grid[:: 2 if clipping.is_active else 1] for grid in (SLOPES, PRIOR_WEIGHTS))
    prior = np.log((counts[pairs.first] + 0.5) / (counts[pairs.second] + 0.5))
    seen = pairs.contested(counts)  # a class without labels has only its prior, which is half a row

    def losses(scores: Floats, labels: Integers, shares: Floats) -> Floats:
        table = []
        for target, (own, classes) in enumerate(zip(pairs.of_target, pairs.classes, strict=True)):
            rows = labels[:, target] >= 0
            sloped, truth = slopes[:, None, None] * scores[rows, own] * seen[own], labels[rows, target]
            by_weight = (
                couple(sloped + np.where(seen[own], each, 1.0) * prior[own], classes) for each in prior_weights
            )
            right = np.stack([probabilities[:, np.arange(len(truth)), truth] for probabilities in by_weight], axis=1)
            table.append(clipping.summed_losses(-np.log(right), shares[rows]))
        return np.array(table)

    def pieces() -> Iterator[tuple[AnyArray, ...]]:
        for parts in held_out():
            yield from zip(*(np.array_split(part, 1 + parts[0].size // PIECE) for part in parts), strict=True)

    release = clipping.of_losses("calibration", len(slopes) * len(prior_weights) * examples.repeats / 2)
    table, noise = site.sum(release, lambda: add_up(losses(*piece) for piece in pieces())), site.noise(release)
    # A weak prior, which decides when the labels are few or perfectly separated.
    usual = SLOPE_OF_SHRUNK if shrunk and noise else USUAL_SLOPE
    surprise = 2 * np.log(slopes / usual)[:, None] ** 2 + (prior_weights - 0.5) ** 2
    if noise:
        shares = softmax(-table / noise - surprise, axis=(1, 2))
        slope, weight = np.exp(shares.sum(axis=2) @ np.log(slopes)), shares.sum(axis=1) @ prior_weights
    else:
        best = np.unravel_index(np.round(table + surprise, 6).reshape(len(table), -1).argmin(axis=1), surprise.shape)
        slope, weight = slopes[best[0]], prior_weights[best[1]]
    return np.where(seen, slope[pairs.target], 0.0), np.where(seen, weight[pairs.target], 1.0) * prior
