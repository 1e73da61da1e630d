"""Gradient steps on clipped and noisy sums, in coordinates that one noisy Gram matrix has whitened."""

from dataclasses import dataclass
from functools import partial

import numpy as np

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

GRAM_SHARE = 0.15
MOST_STEPS = 7
NOISY = 0.1  # the noise over all whitened coordinates, relative to the signal, from which few steps do better
MOST_KEPT_NUMBERS = 2**24


@dataclass(frozen=True)
class Descent:
    """`clip` is in typical whitened lengths of a row, and `ridge` in spectral sizes of the Gram matrix's noise."""

    step: float
    momentum: float
    clip: float
    ridge: float
    few_steps: int = 3


TWO_CLASSES = Descent(2.8, 0.65, 0.5, 3.0)
MORE_CLASSES = Descent(6.0, 0.65, 0.6, 1.2)
NUMBER = Descent(1.7, 0.4, 0.75, 1.2, few_steps=6)  # clipped steps are slow to reach a long tail


@record
class _Whitening:
    """The inverse root of the Gram matrix with its ridge, and a row's typical length after it."""

    matrix: Floats
    length: float


def fit(site: Site, task: Task, basis: Basis, share: float, most_steps: int) -> tuple[PrivatePredictor, float]:
    """Spend this share of the budget on the Gram matrix and the steps. Also returns the spread of the scores."""
    target = targets_of(task.schema)[0]
    family = kind_of(task.schema).family(target)
    outputs = output_count(len(target.classes)) if target.kind == "classes" else 1
    descent = NUMBER if target.kind == "number" else TWO_CLASSES if outputs == 1 else MORE_CLASSES

    def features(rows: slice) -> Floats:
        return basis.features(task.rows[rows]) * task.known[rows]

    release = Release("Gram matrix", "moments", sensitivity=basis.mean_square, budget_share=GRAM_SHARE)
    gram = noisy_sum(site, release, RowTerms(lambda rows: (own := features(rows), own), symmetric=True))
    noise = gram.sd / basis.mean_square * basis.width / target.labelled
    clip = descent.clip * float(np.clip((NOISY / noise) ** 0.2, 0.5, 2))  # harder, the more noise there is
    whitening = site.shared(_whiten, gram, target.labelled, descent.ridge)
    steps, averaged = (descent.few_steps, 1) if noise > NOISY else (most_steps, 3)

    def whitened(rows: slice) -> Floats:
        if task.schema.rows * basis.width > MOST_KEPT_NUMBERS:
            return features(rows) @ whitening.matrix
        return site.cached(("whitened", rows.start), lambda: features(rows) @ whitening.matrix)

    def gradient_terms(position: Floats, rows: slice) -> tuple[Floats, Floats]:
        own = whitened(rows)
        labels = np.nan_to_num(task.labels[rows, 0])  # a row without a label has no features, and so adds nothing
        return own, -family.loss((own @ position + start).T, labels).gradient.T

    start, rates = _start(task, outputs, descent)
    path, velocity = [np.zeros((basis.width, outputs))], np.zeros((basis.width, outputs))
    release = Release(
        "gradients", "moments", sensitivity=clip * whitening.length, budget_share=(share - GRAM_SHARE) / steps
    )
    for _ in range(steps):
        gradient = noisy_sum(site, release, RowTerms(partial(gradient_terms, path[-1])))
        velocity = descent.momentum * velocity + rates * gradient.values
        path.append(path[-1] + velocity)
    weights = whitening.matrix @ np.mean(path[-averaged:], axis=0)
    weights[-1] += start / INTERCEPT
    slopes = weights[:-1] - (weights[:-1].mean(axis=1, keepdims=True) if outputs > 1 else 0)
    squares = np.sum(slopes * (gram.values[:-1, :-1] @ slopes)) / outputs / target.labelled
    return PrivatePredictor(basis, weights, _describe(target.kind, basis, steps)), 1.15 * max(float(squares), 0) ** 0.5


def _whiten(gram: Noisy, labels: int, ridge: float) -> _Whitening:
    sizes, axes = np.linalg.eigh(gram.values)
    sizes = np.maximum(sizes, 0)
    damped = sizes + 1 + ridge * gram.sd * np.sqrt(len(sizes) / 2)
    return _Whitening((axes / np.sqrt(damped)) @ axes.T, float(np.sqrt(max((sizes / damped).sum(), 0.1) / labels)))


def _start(task: Task, outputs: int, descent: Descent) -> tuple[Floats, Floats]:
    """The null model's scores, and each score's step. A rare class has less curvature, and so a longer step."""
    if (target := targets_of(task.schema)[0]).kind == "number":
        return np.zeros(1), np.full(1, descent.step)
    shares = target.counts / target.counts.sum()
    scores = np.log(shares) if outputs > 1 else np.log(shares[1:] / shares[0])
    return scores, descent.step / np.sqrt(shares * (1 - shares))[-outputs:] / (2 if outputs > 1 else 1)


def _describe(kind: str, basis: Basis, steps: int) -> str:
    return (
        f"The model was {'linear' if kind == 'number' else 'logistic'} regression on {len(basis.starts)} ramps between "
        f"noisy quantiles of the numbers, and {basis.width - 1 - len(basis.starts)} flags for categories and missing "
        f"cells. It took {steps} steps along sums of clipped gradients with noise, whitened by a noisy Gram matrix."
    )
