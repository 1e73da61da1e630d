"""Fitting the private model, by a few steps of gradient descent with momentum on clipped and noisy sums.

Each step costs privacy, so there can be only a few. To make them count, one noisy Gram matrix first whitens the
features. Whatever follows is then well conditioned, and the noise falls evenly on all directions.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from hedgerow.data.coded import HELD_OUT_SHARE
from hedgerow.exchange.releases import Release
from hedgerow.exchange.row_terms import Noisy, RowTerms, noisy_sum
from hedgerow.exchange.site import Site
from hedgerow.models.private.basis import INTERCEPT, Basis
from hedgerow.models.private.predictor import PrivatePredictor
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.families import output_count
from hedgerow.outcomes.regression import targets_of
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Floats, record

GRAM_SHARE = 0.15  # of the run's budget
MOST_STEPS = 7  # each is a round, and takes its share of the budget from the others
AVERAGED_STEPS = 3  # with little noise, the model is the mean of so many last steps
NOISY = 0.1  # the noise over all whitened coordinates, relative to the signal, from which few steps do better
# Gradients are clipped harder the more noise there is: by this power of the noise, within these factors.
CLIP_POWER, CLIP_FACTORS = 0.2, (0.5, 2)
SPREAD_FACTOR = 1.15  # the Gram matrix is of clipped rows, and so understates the spread of the scores
MOST_KEPT_NUMBERS = 2**24  # more whitened features than this are computed again for each step


@dataclass(frozen=True)
class StepRule:
    """How the steps are taken for one kind of target.

    Attributes
    ----------
    step, momentum
        The length of a step in whitened coordinates, and the share of the last step that it keeps.
    clip
        The length to which a row's gradient is clipped, in typical whitened lengths of a row.
    ridge
        What is added to the Gram matrix's diagonal, in spectral sizes of its noise.
    few_steps
        The number of steps under much noise.
    """

    step: float
    momentum: float
    clip: float
    ridge: float
    few_steps: int = 3


# These were tuned on other tables than the benchmarks', and on splits of Adult's training rows. See
# benchmarks/private/accuracy.py. A number takes more steps, since clipped ones are slow to reach a long tail.
TWO_CLASSES = StepRule(step=2.8, momentum=0.65, clip=0.5, ridge=3.0)
MORE_CLASSES = StepRule(step=6.0, momentum=0.65, clip=0.6, ridge=1.2)
NUMBER = StepRule(step=1.7, momentum=0.4, clip=0.75, ridge=1.2, few_steps=6)


@record
class _Whitening:
    """The inverse root of the Gram matrix with its ridge, and a row's typical length after it."""

    matrix: Floats
    length: float


def fit(site: Site, task: Task, basis: Basis, share: float, most_steps: int) -> tuple[PrivatePredictor, float]:
    """Fit the weights of the task's one target.

    Parameters
    ----------
    site, task
        The network, and this site's rows and labels.
    basis
        The features.
    share
        The share of the run's budget to spend on the Gram matrix and the steps together.
    most_steps
        The steps to take if there is little noise.

    Returns
    -------
    predictor, spread
        The model before its calibration, and about the standard deviation of its scores.
    """
    target = targets_of(task.schema)[0]
    labels = (1 - HELD_OUT_SHARE) * target.labelled
    family = kind_of(task.schema).family(target)
    outputs = output_count(len(target.classes)) if target.kind == "classes" else 1
    if target.kind == "number":
        rule = NUMBER
    elif outputs == 1:
        rule = TWO_CLASSES
    else:
        rule = MORE_CLASSES

    def features(rows: slice) -> Floats:
        return basis.features(task.rows[rows]) * task.known[rows]

    def gram_terms(rows: slice) -> tuple[Floats, Floats]:
        own = features(rows)
        return own, own

    release = Release("Gram matrix", "moments", sensitivity=basis.mean_square, budget_share=GRAM_SHARE, part="training")
    gram = noisy_sum(site, release, RowTerms(gram_terms, symmetric=True))
    noise = gram.sd / basis.mean_square * basis.width / labels
    clip = rule.clip * float(np.clip((NOISY / noise) ** CLIP_POWER, *CLIP_FACTORS))
    whitening = site.shared(_whiten, gram, labels, rule.ridge)
    steps, averaged = (rule.few_steps, 1) if noise > NOISY else (most_steps, AVERAGED_STEPS)

    def whitened(rows: slice) -> Floats:
        if task.schema.rows * basis.width > MOST_KEPT_NUMBERS:
            return features(rows) @ whitening.matrix
        return site.cached(("whitened", rows.start), lambda: features(rows) @ whitening.matrix)

    def gradient_terms(position: Floats, rows: slice) -> tuple[Floats, Floats]:
        own = whitened(rows)
        truth = np.nan_to_num(task.labels[rows, 0])  # a row without a label has no features, and so adds nothing
        return own, -family.loss((own @ position + start).T, truth).gradient.T

    start, rates = _start(task, outputs, rule)
    path, velocity = [np.zeros((basis.width, outputs))], np.zeros((basis.width, outputs))
    release = Release(
        "gradients",
        "moments",
        sensitivity=clip * whitening.length,
        budget_share=(share - GRAM_SHARE) / steps,
        part="training",
    )
    for _ in range(steps):
        gradient = noisy_sum(site, release, RowTerms(partial(gradient_terms, path[-1])))
        velocity = rule.momentum * velocity + rates * gradient.values
        path.append(path[-1] + velocity)
    weights = whitening.matrix @ np.mean(path[-averaged:], axis=0)
    weights[-1] += start / INTERCEPT
    predictor = PrivatePredictor(basis, weights, _describe(target.kind, basis, steps))
    return predictor, _spread_of_scores(weights, gram.values, labels)


def _spread_of_scores(weights: Floats, gram: Floats, labels: float) -> float:
    slopes, outputs = weights[:-1], weights.shape[1]
    if outputs > 1:  # what all classes' scores have in common changes no probability
        slopes = slopes - slopes.mean(axis=1, keepdims=True)
    variance = np.sum(slopes * (gram[:-1, :-1] @ slopes)) / outputs / labels
    return float(SPREAD_FACTOR * max(float(variance), 0) ** 0.5)


def _whiten(gram: Noisy, labels: float, ridge: float) -> _Whitening:
    sizes, axes = np.linalg.eigh(gram.values)
    sizes = np.maximum(sizes, 0)
    damped = sizes + 1 + ridge * gram.sd * np.sqrt(len(sizes) / 2)
    directions = max((sizes / damped).sum(), 0.1)  # how many stand out from the noise. With none, nothing would move
    return _Whitening((axes / np.sqrt(damped)) @ axes.T, float(np.sqrt(directions / labels)))


def _start(task: Task, outputs: int, rule: StepRule) -> tuple[Floats, Floats]:
    """Give the null model's scores, and each score's step. A rare class has less curvature, and so a longer step."""
    target = targets_of(task.schema)[0]
    if target.kind == "number":
        return np.zeros(1), np.full(1, rule.step)
    shares = target.counts / target.counts.sum()
    scores = np.log(shares) if outputs > 1 else np.log(shares[1:] / shares[0])
    return scores, rule.step / np.sqrt(shares * (1 - shares))[-outputs:] / (2 if outputs > 1 else 1)


def _describe(kind: str, basis: Basis, steps: int) -> str:
    return (
        f"The model was {'linear' if kind == 'number' else 'logistic'} regression on {len(basis.starts)} ramps between "
        f"noisy quantiles of the numbers, and {basis.width - 1 - len(basis.starts)} flags for categories and missing "
        f"cells. It took {steps} steps along sums of clipped gradients with noise, whitened by a noisy Gram matrix."
    )
