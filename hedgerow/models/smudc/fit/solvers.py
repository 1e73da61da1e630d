"""The solvers: for the weights, summed steps or exact diffusion, and for their calibration, a grid.

A summed step takes one sum of gradients. Diffusion adapts, corrects and combines (eq 34 to 37, unbiased). Both are
preconditioned by summed Gram matrices. Noise would hide whether they have converged, so they take a fixed number of
steps, and average the weights along the way.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import softmax

from hedgerow.exchange.clipping import cover, summed_losses
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.smudc.fit.objective import Examples, Objective
from hedgerow.models.smudc.pairs import couple
from hedgerow.models.smudc.settings import SMUDCSettings
from hedgerow.numerics.diffusion import correct_and_combine
from hedgerow.numerics.sums import add_up
from hedgerow.storage.records import AnyArray, Floats, Integers, record

USUAL_STEPS = {"newton": 8, "diffusion": 42}
PUBLISHED_STEPS = {"newton": 30, "diffusion": 300}
SUMMED_STEP, SUMMED_MOMENTUM = 0.8, 0.5
# No site's Gram matrix exceeds the network's, so this step suits any spread of the labels.
HOP_STEP = 1.3
HOP_MOMENTUM = 0.7  # makes up for that caution, which leaves the mean of N sites with 1/N of a full step
AVERAGED_SHARE = 0.8  # of the steps. The first ones are still far from the minimum.
LOG_SLOPES = np.log(2) * np.arange(-3, 5)
FINE_LOG_SLOPES = np.linspace(LOG_SLOPES[0], LOG_SLOPES[-1], 57)
PRIOR_WEIGHTS = np.linspace(-0.5, 1, 4)
USUAL_SLOPE, SLOPE_OF_SHRUNK = 2.0, 5.0
PIECE = 2**16  # scores that are tried under all the slopes at once
_NOISY_ALREADY = "made from gradients to which the site has added noise"
MIXED_WEIGHTS = Release("weights", "weights", exact=_NOISY_ALREADY)
MEAN_WEIGHTS = Release("mean weights", "weights", exact=_NOISY_ALREADY)
HeldOut = Iterator[tuple[Floats, Integers, Floats]]


@record
class Descent:
    """A site's weights, its previous adapted weights, its running sum of whitened gradients, and its `steps` so far.

    `total` adds up the weights that are to be averaged.
    """

    weights: Floats
    adapted: Floats
    velocity: Floats
    total: Floats
    steps: int = 0


def descend(
    site: Site, objective: Objective, start: Floats, roots: Floats, settings: SMUDCSettings, share: float = 1.0
) -> Floats:
    """Minimises the objective from gradients, which are summed or, under diffusion, stay at their sites.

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

    Returns
    -------
    ndarray
        The weights, which are the same at every site.
    """
    by_neighbours, name, steps = settings.solver == "diffusion", objective.examples.name, count_steps(settings)
    release = objective.release("gradient", steps / share, own=by_neighbours)
    averaged = math.ceil(AVERAGED_SHARE * steps)

    def stepped(state: Descent, gradient: Floats, size: float, momentum: float) -> tuple[Floats, Floats]:
        velocity = momentum * state.velocity + (roots @ gradient.T[:, :, None])[:, :, 0].T
        return state.weights - size * (velocity.T[:, None] @ roots)[:, 0].T, velocity

    def after(state: Descent, weights: Floats, adapted: Floats, velocity: Floats) -> Descent:
        total = state.total + weights if state.steps >= steps - averaged else state.total
        return Descent(weights, adapted, velocity, total, state.steps + 1)

    def step(state: Descent) -> Descent:
        gradient = site.sum(release, lambda: objective.gradient(state.weights))
        weights, velocity = stepped(state, gradient, SUMMED_STEP, SUMMED_MOMENTUM)
        return after(state, weights, weights, velocity)

    def adapt(state: Descent) -> tuple[Floats, Floats]:
        gradient = site.perturbed(release, objective.gradient(state.weights), f"{name}, {state.steps}")
        return stepped(state, gradient + covered, HOP_STEP, HOP_MOMENTUM * (1 - 1 / site.count))

    def hop(state: Descent) -> Descent:
        (adapted, velocity), mix = site.once(adapt, state), partial(site.mix, MIXED_WEIGHTS)
        weights, adapted = correct_and_combine(adapted, state.weights, state.adapted, mix, settings.link_failure)
        return after(state, weights, adapted, velocity)

    first = Descent(start, start, np.zeros_like(start), np.zeros_like(start))
    if not by_neighbours:
        return site.loop("gradient steps", step, first, steps, shared=True).total / averaged
    covered = site.once(cover_of, site, objective, start)
    return site.sum(MEAN_WEIGHTS, site.loop("diffusion", hop, first, steps).total / averaged) / site.count


def count_steps(settings: SMUDCSettings) -> int:
    """How many steps or hops the solver takes."""
    return settings.steps or (PUBLISHED_STEPS if settings.preset == "paper" else USUAL_STEPS)[settings.solver]


def cover_of(site: Site, objective: Objective, weights: Floats) -> Floats:
    """What this site adds to every gradient of its diffusion, and the other sites take away between them."""
    gradient = site.once(objective.gradient, weights)
    return cover(site, objective.release("gradient", 1, own=True), gradient, objective.examples.name)


def calibrate(
    site: Site, examples: Examples, counts: Floats, held_out: Callable[[], HeldOut], shrunk: bool = False
) -> tuple[Floats, Floats]:
    """Each pair's slope and offset. A target's log odds are a slope times the score, plus a share of the prior odds.

    Both are chosen by one sum of the log-loss over a grid. They are its mean, weighted by how well each point did.

    `counts` are the classes' labelled rows, and `held_out` yields scores, the labels that they did not see and their
    rows' shares. With no signal, the least slope and the whole prior win, and the model predicts the commonest class.
    Where the scores are `shrunk`, as the paper's are by its unlabelled rows, the usual slope is steeper.
    """
    pairs, slopes = examples.pairs, np.exp(LOG_SLOPES)
    prior = np.log((counts[pairs.first] + 0.5) / (counts[pairs.second] + 0.5))
    seen = pairs.contested(counts)  # a class without labels has only its prior, which is half a row

    def losses(scores: Floats, labels: Integers, shares: Floats) -> Floats:
        table = []
        for target, (own, classes) in enumerate(zip(pairs.of_target, pairs.classes, strict=True)):
            rows = labels[:, target] >= 0
            sloped, truth = slopes[:, None, None] * scores[rows, own] * seen[own], labels[rows, target]
            by_weight = (
                couple(sloped + np.where(seen[own], each, 1.0) * prior[own], classes) for each in PRIOR_WEIGHTS
            )
            right = np.stack([probabilities[:, np.arange(len(truth)), truth] for probabilities in by_weight], axis=1)
            table.append(summed_losses(-np.log(right), shares[rows]))
        return np.array(table)

    def pieces() -> Iterator[tuple[AnyArray, ...]]:
        for parts in held_out():
            yield from zip(*(np.array_split(part, 1 + parts[0].size // PIECE) for part in parts), strict=True)

    release = examples.clipping.of_losses("calibration", len(slopes) * len(PRIOR_WEIGHTS) * examples.repeats / 2)
    table = site.sum(release, lambda: add_up(losses(*piece) for piece in pieces()))
    table = CubicSpline(LOG_SLOPES, table, axis=1)(FINE_LOG_SLOPES)
    # A weak prior, which decides when the labels are few or perfectly separated.
    usual = math.log(SLOPE_OF_SHRUNK if shrunk else USUAL_SLOPE)
    surprise = 2 * (FINE_LOG_SLOPES[:, None] - usual) ** 2 + (PRIOR_WEIGHTS - 0.5) ** 2
    shares = softmax(-table / math.hypot(site.noise(release), 1) - surprise, axis=(1, 2))
    slope, weight = np.exp(shares.sum(axis=2) @ FINE_LOG_SLOPES), shares.sum(axis=1) @ PRIOR_WEIGHTS
    return np.where(seen, slope[pairs.target], 0.0), np.where(seen, weight[pairs.target], 1.0) * prior
