"""The least-squares model of the default's loss, from one Gram matrix for each class.

It chooses the penalties, starts both solvers, preconditions diffusion and gives the scores that calibration needs.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.linalg import block_diag
from scipy.linalg.lapack import dtrtri
from scipy.special import softmax

from hedgerow.exchange.clipping import flattened, left_out_shift, summed_losses
from hedgerow.exchange.site import Site
from hedgerow.models.smudc.fit.objective import Batch, Examples
from hedgerow.models.smudc.fit.unlabelled import FeatureSpace
from hedgerow.models.smudc.pairs import Pairs
from hedgerow.models.smudc.settings import SMUDCSettings
from hedgerow.numerics.sums import add_up, symmetric, triangle_of
from hedgerow.storage.records import Booleans, Floats, Integers

PENALTIES = 2.0 ** np.arange(7.5, -4, -1.5)  # weaker ones would only fit the noise
CONFIDENCE_WEIGHTS = (0.0, 300.0)
BIAS_PENALTY = 1e-4  # of the others': all but free, yet enough for a pair without labels
START_SHARE = 1 / 3  # of what a reader may learn of a label. The solver's gradients have the rest.
USUAL_PENALTY, PENALTY_DOUBT = 4.0, 1.5  # the doubt is a standard deviation of its logarithm
USUAL_ERROR = 0.2  # how far a row's squared error varies between penalties
ERROR_DOUBT = 0.5  # a difference in the summed errors that says little, even without noise


def class_grams(site: Site, examples: Examples) -> Floats:
    """The triangle of each class's expected Gram matrix. It ends with the class's summed features, then its count.

    So many products of one class's rows would tell a known row's class through any bearable noise. So the sites
    sum only each class's features and each target's Gram matrix, and give all classes one covariance.
    """
    pairs, clipping = examples.pairs, examples.clipping

    def members(batch: Batch) -> list[Booleans]:
        targets = zip(batch.labels.T, pairs.classes, strict=True)
        return [labels == label for labels, classes in targets for label in range(classes)]

    def grams() -> Floats:
        batches = examples.batches()
        return add_up(np.array([examples.gram(batch, rows) for rows in batch.labels.T >= 0]) for batch in batches)

    def class_sums() -> Floats:
        return add_up((members(batch) * batch.weights) @ batch.features.means for batch in examples.batches())

    repeats = examples.repeats * len(pairs.classes)
    of_grams = clipping.of_products("Gram matrices", examples.length, examples.width, repeats)
    of_sums = examples.of_labels("class sums", 1.0, 1 / START_SHARE)
    pooled, sums = site.together(partial(site.sum, of_grams, grams), partial(site.sum, of_sums, class_sums))
    targets = zip(pooled, pairs.classes_of_target, strict=True)
    return np.vstack([_with_one_covariance(symmetric(gram), sums[own], site.noise(of_grams)) for gram, own in targets])


def _with_one_covariance(gram: Floats, sums: Floats, noise: float) -> Floats:
    """The triangles of classes that have these summed features, share one covariance, and add up to `gram`."""
    sums = sums + (gram[-1] - sums.sum(axis=0)) / len(sums)
    sums[:, -1] = np.maximum(sums[:, -1].round(6), float(noise > 0))  # noise cannot show that a class has no label
    counts = np.maximum(sums[:, -1], 1e-9)
    between = sums[:, :, None] * sums[:, None] / counts[:, None, None]
    within = block_diag(flattened((gram - between.sum(axis=0))[:-1, :-1], noise), [0.0])
    return np.array(
        [triangle_of(own + count / counts.sum() * within) for own, count in zip(between, counts, strict=True)]
    )


def penalty_profile(space: FeatureSpace, confidence_weight: float) -> Floats:
    """Each feature's relative penalty.

    A cell's label confidence is the mean score of its rows, and every row, labelled or not, is drawn towards the
    confidences of its cells (eq 22). That costs a feature its variance within cells.
    """
    profile = 1 + confidence_weight * space.within_cells
    return np.append(profile * max((space.variances / profile).sum(), 1e-6), BIAS_PENALTY)


def choose_penalties(
    site: Site, examples: Examples, space: FeatureSpace, grams: Floats, settings: SMUDCSettings
) -> Floats:
    """Each target's penalties: a mean of candidates, weighted by the leave-one-out errors of their ridge fits."""
    strengths = PENALTIES if settings.penalty is None else np.array([settings.penalty])
    weights = CONFIDENCE_WEIGHTS if settings.confidence_weight is None else (settings.confidence_weight,)
    profiles = np.array([penalty_profile(space, weight) for weight in weights])
    candidates = (profiles[:, None] * strengths[:, None]).reshape(-1, examples.width)
    if len(candidates) == 1:
        return np.repeat(candidates.T, len(examples.pairs.classes), axis=1)

    def decompose() -> list[list[tuple[Floats, Floats]]]:
        totals = (symmetric(grams[own].sum(axis=0)) for own in examples.pairs.classes_of_target)
        return [[_diagonalise(gram, profile) for profile in profiles] for gram in totals]

    def errors(batch: Batch) -> Floats:
        table = []
        for labels, own, ridges in zip(batch.labels.T, examples.pairs.classes_of_target, spectra, strict=True):
            by_row = [e for ridge in ridges for e in _errors(batch, labels, grams[own], *ridge, strengths)]
            table.append(summed_losses(np.array(by_row), batch.shares[labels >= 0], USUAL_ERROR))
        return np.array(table)

    spectra = site.shared(decompose)
    release = examples.clipping.of_losses("penalty errors", len(candidates) * examples.repeats, USUAL_ERROR)
    total = site.sum(release, lambda: add_up(map(errors, examples.batches())))
    # A target with few labels chooses badly alone, so all the targets together have as much say.
    doubt = 2 * math.hypot(site.noise(release), ERROR_DOUBT)
    surprise = np.tile(np.log(strengths / USUAL_PENALTY) / PENALTY_DOUBT, len(profiles)) ** 2 / 2
    shares = softmax(-(total + total.mean(axis=0)) / doubt - surprise, axis=1)
    return np.asarray(np.exp(shares @ np.log(candidates)).T)


def _diagonalise(gram: Floats, profile: Floats) -> tuple[Floats, Floats]:
    """Axes in which the Gram matrix is diagonal and the penalty is the identity."""
    root = np.sqrt(profile)
    spectrum, axes = np.linalg.eigh(gram / np.outer(root, root))
    return np.maximum(spectrum, 0), axes / root[:, None]


def _errors(
    batch: Batch, labels: Integers, grams: Floats, spectrum: Floats, axes: Floats, strengths: Floats
) -> Iterator[Floats]:
    """For each strength, the labelled rows' squared errors had each been left out."""
    rows = labels >= 0
    rotated, moments = batch.features.means[rows] @ axes, axes.T @ grams[:, -len(axes) :].T
    wanted, groups = np.eye(len(grams))[labels[rows]], None if batch.groups is None else batch.groups[rows]
    for strength in strengths:
        scale = 1 / np.sqrt(spectrum + strength)
        whitened = rotated * scale
        residuals = wanted - whitened @ (scale[:, None] * moments)
        yield ((residuals + left_out_shift(whitened, residuals, groups, batch.shares[rows])) ** 2).sum(axis=1)


def solve_pairs(pairs: Pairs, grams: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    """Each pair's least-squares weights, and the R for which R' R is the inverse of its penalised Gram matrix."""
    width = len(penalties)
    weights, roots = np.empty_like(penalties), np.empty((pairs.count, width, width))
    for pair, (first, second) in enumerate(zip(grams[pairs.first], grams[pairs.second], strict=True)):
        roots[pair] = inverse_root(symmetric(first + second), penalties[:, pair])
        weights[:, pair] = roots[pair].T @ (roots[pair] @ (first - second)[-width:])
    return weights, roots


def inverse_root(gram: Floats, penalties: Floats) -> Floats:
    """The R for which R' R is the inverse of the penalised Gram matrix."""
    return np.asarray(dtrtri(np.linalg.cholesky(gram + np.diag(penalties)), lower=True)[0])
