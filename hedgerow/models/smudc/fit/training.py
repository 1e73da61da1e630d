"""Trains dSMUDC at one site: first the features, which need no labels, and then the classifiers of each fit."""

from functools import partial

import numpy as np

from hedgerow.exchange.clipping import Clipping, fits_per_row, left_out_shift
from hedgerow.exchange.site import Site
from hedgerow.models.base import Predictor
from hedgerow.models.smudc.fit.cost import check_limits
from hedgerow.models.smudc.fit.objective import Batch, Examples, Objective, margin_losses
from hedgerow.models.smudc.fit.paper import fit_published
from hedgerow.models.smudc.fit.solvers import HeldOut, calibrate, count_steps, descend
from hedgerow.models.smudc.fit.start import START_SHARE, choose_penalties, class_grams, solve_pairs
from hedgerow.models.smudc.fit.unlabelled import FeatureSpace, agree_space
from hedgerow.models.smudc.predictor import SMUDCPredictor
from hedgerow.models.smudc.settings import SMUDCSettings
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans, Floats


def fit(site: Site, task: Task, settings: SMUDCSettings, trainings: list[Booleans]) -> list[Predictor]:
    """Fits a model for each mask, as `Learner.fit` describes. They share the features.

    Raises
    ------
    BadInput
        If the table has too many classes or inputs.
    """
    check_limits(task.schema)
    published = settings.preset == "paper"
    clipping = Clipping.agree(site, task.people, task.schema.rows, task.groups is not None, published)
    space = site.shared(agree_space, site, task, clipping, settings)
    repeats = fits_per_row(len(trainings) + (not task.keeps_first))

    def fit_one(number: int, training: Booleans) -> SMUDCPredictor:
        if published:
            weights, slopes, offsets = fit_published(site, task, clipping, settings, space, training, number, repeats)
        else:
            examples = Examples(site, task, clipping, space, training, f"fit {number}", repeats)
            weights, slopes, offsets = fit_default(site, examples, settings, space)
        return SMUDCPredictor(space.feature_map, weights, slopes, offsets, _describe(settings, space, weights.shape[1]))

    return site.together(*(partial(site.shared, fit_one, *each) for each in enumerate(trainings)))


def _describe(settings: SMUDCSettings, space: FeatureSpace, pairs: int) -> str:
    if settings.preset == "paper":
        uncertainty, beside, unseen = "with its stated deviations", "", "held-out labels"
    else:
        uncertainty = "inferred from its stated deviations and its other cells"
        beside, unseen = ", which were read beside the columns", "approximate leave-one-out scores"
    cells = len(space.feature_map.codebook.counts)
    scales = "one scale" if settings.scales == 1 else f"{settings.scales} scales"
    steps = "hops of diffusion" if settings.solver == "diffusion" else "preconditioned gradient steps"
    sentences = [
        f"dSMUDC treated each row as a Gaussian, {uncertainty}.",
        f"A network-wide codebook of {cells} cells gave Gaussian features at {scales}{beside}.",
        f"The one-vs-one classifiers ({pairs} in all) minimised an expected exponential loss, by "
        f"{count_steps(settings)} {steps}.",
        f"Probabilities were calibrated on {unseen}.",
    ]
    return " ".join(sentences)


def fit_default(
    site: Site, examples: Examples, settings: SMUDCSettings, space: FeatureSpace
) -> tuple[Floats, Floats, Floats]:
    """Fits the default's classifiers: a least-squares start, then the solver, and then their calibration.

    Returns
    -------
    weights
        Those of each pair, as (features, pairs).
    slopes, offsets
        What turns each pair's score into its log odds.
    """
    pairs, grams = examples.pairs, site.shared(class_grams, site, examples)
    penalties = site.shared(choose_penalties, site, examples, space, grams, settings)[:, pairs.target]
    start, roots = site.shared(solve_pairs, pairs, grams, penalties)

    contested = pairs.contested(grams[:, -1])
    start = np.where(contested, start, 0.0)
    losses = partial(margin_losses, contested=contested)
    objective = Objective(examples, losses, penalties, site.count)
    weights = descend(site, objective, start, roots, settings, 1 - START_SHARE)

    counts = grams[:, -1]
    of_targets = np.array([counts[own].sum() for own in pairs.classes_of_target])
    own_shares = np.maximum(
        (counts[pairs.first] + counts[pairs.second]) / np.maximum(of_targets[pairs.target], 1), 1e-6
    )

    def held_out() -> HeldOut:
        for batch in examples.batches():
            pulls = -losses(batch, weights).slope
            scores = held_out_scores(batch, weights, pulls, roots, own_shares)
            yield scores, examples.judging_labels[batch.place], batch.shares

    return weights, *calibrate(site, examples, counts, held_out)


def held_out_scores(batch: Batch, weights: Floats, pulls: Floats, roots: Floats, own_shares: Floats) -> Floats:
    """Each row's scores had it, or its group, been left out: one Newton step from the fit, on the Gram matrices.

    The classes share one covariance, so a pair's matrix holds only `own_shares` of each of its rows' products.
    """
    scores = batch.features.means @ weights
    for pair, (root, share) in enumerate(zip(roots, own_shares, strict=True)):
        rows = np.flatnonzero(batch.signs[:, pair])
        whitened, groups = batch.features.means[rows] @ root.T, None if batch.groups is None else batch.groups[rows]
        shifts = left_out_shift(whitened * share**0.5, pulls[rows, pair, None] / share, groups, batch.shares[rows])
        scores[rows, pair] -= shifts[:, 0]
    return scores
