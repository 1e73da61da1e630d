"""Trains dSMUDC at one site: first the features, which need no labels, and then the classifiers of each fit."""

from functools import partial

import numpy as np

from hedgerow.exchange.clipping import Clipping, fits_per_row
from hedgerow.exchange.site import Site
from hedgerow.models.base import Predictor
from hedgerow.models.smudc.fit.cost import check_limits
from hedgerow.models.smudc.fit.objective import Batch, Examples, Objective, margin_losses
from hedgerow.models.smudc.fit.paper import fit_published
from hedgerow.models.smudc.fit.solvers import HeldOut, Solution, calibrate, descend, diffuse, newton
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
    clipping = Clipping.agree(site, task.people, task.schema.rows, task.groups is not None)
    space, repeats = site.shared(agree_space, site, task, clipping, settings), fits_per_row(len(trainings))

    def fit_one(number: int, training: Booleans) -> SMUDCPredictor:
        if settings.preset == "paper":
            solution, slopes, offsets = fit_published(site, task, clipping, settings, space, training, number, repeats)
        else:
            examples = Examples(site, task, clipping, space, training, f"fit {number}", repeats)
            solution, slopes, offsets = fit_default(site, examples, settings, space)
        description = _describe(settings, space, solution, clipping.is_active)
        return SMUDCPredictor(space.feature_map, solution.weights, slopes, offsets, description)

    return site.together(*(partial(site.shared, fit_one, *each) for each in enumerate(trainings)))


def _describe(settings: SMUDCSettings, space: FeatureSpace, solution: Solution, noisy: bool) -> str:
    if settings.preset == "paper":
        uncertainty, beside, unseen = "with its stated deviations", "", "held-out labels"
    else:
        uncertainty = "inferred from its stated deviations and its other cells"
        beside, unseen = ", which were read beside the columns", "approximate leave-one-out scores"
    cells = len(space.feature_map.codebook.counts)
    scales = "one scale" if settings.scales == 1 else f"{settings.scales} scales"
    steps = "preconditioned gradient steps" if noisy else "Newton steps"
    if settings.solver == "diffusion":
        steps = "hops of diffusion"
    sentences = [
        f"dSMUDC treated each row as a Gaussian, {uncertainty}.",
        f"A network-wide codebook of {cells} cells gave Gaussian features at {scales}{beside}.",
        f"The one-vs-one classifiers ({solution.weights.shape[1]} in all) minimised an expected exponential loss, by "
        f"{solution.steps} {steps}.",
        f"Probabilities were calibrated on {unseen}.",
    ]
    if solution.residual >= settings.tolerance:
        sentences.append("The solver stopped short of its tolerance: a larger `steps` would bring it closer.")
    return " ".join(sentences)


def fit_default(
    site: Site, examples: Examples, settings: SMUDCSettings, space: FeatureSpace
) -> tuple[Solution, Floats, Floats]:
    """Fits the default's classifiers: a least-squares start, then the solver, and then their calibration.

    Returns
    -------
    solution
        The weights.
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
    if examples.clipping.is_active:
        solution = descend(site, objective, start, roots, settings, 1 - START_SHARE)
    elif settings.solver == "diffusion":
        solution = diffuse(site, objective, start, roots, settings.steps, settings.tolerance, settings.link_failure)
    else:
        solution = newton(site, objective, start, settings.steps, settings.tolerance)

    def held_out() -> HeldOut:
        for batch in examples.batches():
            pulls = -losses(batch, solution.weights).slope
            scores = held_out_scores(examples.clipping, batch, solution.weights, pulls, roots)
            yield scores, examples.judging_labels[batch.place], batch.shares

    return solution, *calibrate(site, examples, grams[:, -1], held_out)


def held_out_scores(clipping: Clipping, batch: Batch, weights: Floats, pulls: Floats, roots: Floats) -> Floats:
    """Each row's scores had it, or its group, been left out: one Newton step from the fit, on the Gram matrices."""
    scores = batch.features.means @ weights
    for pair, root in enumerate(roots):
        rows = np.flatnonzero(batch.signs[:, pair])
        whitened, groups = batch.features.means[rows] @ root.T, None if batch.groups is None else batch.groups[rows]
        scores[rows, pair] -= clipping.leave_out_shift(whitened, pulls[rows, pair, None], groups)[:, 0]
    return scores
