"""The least-squares model of the default's loss, from one Gram matrix for each class.

It chooses the penalties, starts both solvers, preconditions diffusion and gives the scores that calibration needs.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dtrtri

from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.smudc.fit.objective import Batch, Examples
from hedgerow.models.smudc.fit.unlabelled import FeatureSpace
from hedgerow.models.smudc.pairs import Pairs
from hedgerow.models.smudc.settings import SMUDCSettings
from hedgerow.numerics.leave_out import leave_out_shift
from hedgerow.numerics.sums import add_up, gram_triangle, symmetric
from hedgerow.storage.records import Floats, Integers

PENALTIES = 2.0 ** np.arange(7.5, -10, -1.5)
CONFIDENCE_WEIGHTS = (0.0, 300.0)
BIAS_PENALTY = 1e-4  # of the others': all but free, yet enough for a pair without labels
HANDICAP = 3.0  # rows' worth of squared error, by which a confidence weight must beat none


def class_grams(examples: Examples) -> Floats:
    """The triangle of each class's expected Gram matrix. It ends with the class's summed features, then its count."""

    def grams(batch: Batch) -> Floats:
        targets = zip(batch.labels.T, examples.pairs.classes, strict=True)
        members = [labels == label for labels, classes in targets for label in range(classes)]
        means, variances = batch.features.means, batch.features.variances
        return np.array([gram_triangle(means[own], None if variances is None else variances[own]) for own in members])

    return add_up(map(grams, examples.batches()))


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
    """Each target's penalty and confidence weight, by the leave-one-out error of a ridge fit to its classes."""
    strengths = PENALTIES if settings.penalty is None else np.array([settings.penalty])
    weights = CONFIDENCE_WEIGHTS if settings.confidence_weight is None else (settings.confidence_weight,)
    profiles = np.array([penalty_profile(space, weight) for weight in weights])
    candidates = (profiles[:, None] * strengths[:, None]).reshape(-1, examples.width)
    if len(candidates) == 1:
        return np.repeat(candidates.T, len(examples.pairs.classes), axis=1)

    def decompose() -> list[list[tuple[Floats, Floats]]]:
        totals = (symmetric(grams[own].sum(axis=0)) for own in examples.pairs.classes_of_target)
        return [[_diagonalise(gram, profile) for profile in profiles] for gram in totals]

    def errors(batch: Batch) -> tuple[Floats]:
        table = []
        for labels, own, ridges in zip(batch.labels.T, examples.pairs.classes_of_target, spectra, strict=True):
            table.append([e for ridge in ridges for e in _errors(batch, labels, grams[own], *ridge, strengths)])
        return (np.array(table),)

    spectra = site.shared(decompose)
    (total,) = site.sum(Release("penalty errors", "moments"), lambda: add_up(map(errors, examples.batches())))
    # A target with few labels chooses badly alone, so the other targets together have as much say.
    log_errors = np.log(total + 1e-3)
    labelled = np.array([max(grams[own, -1].sum(), 1) for own in examples.pairs.classes_of_target])
    log_errors[:, len(strengths) :] += HANDICAP / labelled[:, None]
    return np.asarray(candidates[np.round(log_errors + log_errors.mean(axis=0), 7).argmin(axis=1)].T)


def _diagonalise(gram: Floats, profile: Floats) -> tuple[Floats, Floats]:
    """Axes in which the Gram matrix is diagonal and the penalty is the identity."""
    root = np.sqrt(profile)
    spectrum, axes = np.linalg.eigh(gram / np.outer(root, root))
    return np.maximum(spectrum, 0), axes / root[:, None]


def _errors(
    batch: Batch, labels: Integers, grams: Floats, spectrum: Floats, axes: Floats, strengths: Floats
) -> Iterator[float]:
    rows = labels >= 0
    rotated, moments = batch.features.means[rows] @ axes, axes.T @ grams[:, -len(axes) :].T
    wanted, groups = np.eye(len(grams))[labels[rows]], None if batch.groups is None else batch.groups[rows]
    for strength in strengths:
        scale = 1 / np.sqrt(spectrum + strength)
        whitened = rotated * scale
        residuals = wanted - whitened @ (scale[:, None] * moments)
        yield float(((residuals + leave_out_shift(whitened, residuals, groups)) ** 2).sum())


def solve_pairs(pairs: Pairs, grams: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    """Each pair's least-squares weights, and the R for which R' R is the inverse of its penalised Gram matrix."""
    width = len(penalties)
    weights, roots = np.empty_like(penalties), np.empty((pairs.count, width, width))
    for pair, (first, second) in enumerate(zip(grams[pairs.first], grams[pairs.second], strict=True)):
        factor = np.linalg.cholesky(symmetric(first + second) + np.diag(penalties[:, pair]))
        roots[pair] = dtrtri(factor, lower=True)[0]
        weights[:, pair] = roots[pair].T @ (roots[pair] @ (first - second)[-width:])
    return weights, roots
