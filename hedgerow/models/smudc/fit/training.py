"""Trains dSMUDC at one site: first the features, which need no labels, and then the classifiers of each fit."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.base import Predictor
from hedgerow.models.smudc.fit.cost import check_limits
from hedgerow.models.smudc.fit.objective import Batch, Examples, Objective, margin_losses
from hedgerow.models.smudc.fit.paper import fit_published
from hedgerow.models.smudc.fit.solvers import Solution, calibrate, diffuse, newton
from hedgerow.models.smudc.fit.start import choose_penalties, class_grams, solve_pairs
from hedgerow.models.smudc.fit.unlabelled import FeatureSpace, agree_space
from hedgerow.models.smudc.predictor import SMUDCPredictor
from hedgerow.models.smudc.settings import SMUDCSettings
from hedgerow.numerics.leave_out import leave_out_shift
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans, Floats, Integers


def fit(site: Site, task: Task, settings: SMUDCSettings, trainings: list[Booleans]) -> list[Predictor]:
    """Fits a model for each mask, as `Learner.fit` describes. They share the features.

    Raises
    ------
    BadInput
        If the table has too many classes or inputs.
    """
    check_limits(task.schema)
    space = site.shared(agree_space, site, task, settings)

    def fit_one(task: Task, training: Booleans) -> SMUDCPredictor:
        if settings.preset == "paper":
            solution, slopes, offsets = fit_published(site, task, settings, space.feature_map, training)
        else:
            solution, slopes, offsets = fit_default(site, task, settings, space, training)
        description = _describe(settings, settings.solver_for(site.masked), space, solution)
        return SMUDCPredictor(space.feature_map, solution.weights, slopes, offsets, description)

    return site.together(*(partial(site.shared, fit_one, task.for_fit(at), rows) for at, rows in enumerate(trainings)))


def _describe(settings: SMUDCSettings, solver: str, space: FeatureSpace, solution: Solution) -> str:
    if settings.preset == "paper":
        uncertainty, beside, unseen = "with its stated deviations", "", "held-out labels"
    else:
        uncertainty = "inferred from its stated deviations and its other cells"
        beside, unseen = ", which were read beside the columns", "approximate leave-one-out scores"
    cells = len(space.feature_map.codebook.counts)
    scales = "one scale" if settings.scales == 1 else f"{settings.scales} scales"
    steps = "Newton steps" if solver == "newton" else "hops of diffusion"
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
    site: Site, task: Task, settings: SMUDCSettings, space: FeatureSpace, training: Booleans
) -> tuple[Solution, Floats, Floats]:
    """Fits the default's classifiers: a least-squares start, then the solver, and then their calibration.

    Returns
    -------
    solution
        The weights.
    slopes, offsets
        What turns each pair's score into its log odds.
    """
    examples = Examples(site, task, space.feature_map, training)
    pairs = examples.pairs
    grams = site.shared(lambda: site.sum(Release("class Gram matrices", "moments"), lambda: class_grams(examples)))
    penalties = site.shared(choose_penalties, site, examples, space, grams, settings)[:, pairs.target]
    start, roots = site.shared(solve_pairs, pairs, grams, penalties)

    contested = pairs.contested(grams[:, -1])
    start = np.where(contested, start, 0.0)
    losses = partial(margin_losses, contested=contested)
    objective = Objective(examples, losses, penalties, site.count)
    if settings.solver_for(site.masked) == "newton":
        solution = newton(site, objective, start, settings.steps, settings.tolerance)
    else:
        solution = diffuse(site, objective, start, roots, settings.steps, settings.tolerance, settings.link_failure)

    def held_out() -> Iterator[tuple[Floats, Integers]]:
        for batch in examples.batches():
            pulls = -losses(batch, solution.weights).slope
            yield held_out_scores(batch, solution.weights, pulls, roots), batch.labels

    return solution, *calibrate(site, pairs, grams[:, -1], held_out)


def held_out_scores(batch: Batch, weights: Floats, pulls: Floats, roots: Floats) -> Floats:
    """Each row's scores had it, or its group, been left out: one Newton step from the fit, on the Gram matrices."""
    scores = batch.features.means @ weights
    for pair, root in enumerate(roots):
        rows = np.flatnonzero(batch.signs[:, pair])
        whitened, groups = batch.features.means[rows] @ root.T, None if batch.groups is None else batch.groups[rows]
        scores[rows, pair] -= leave_out_shift(whitened, pulls[rows, pair, None], groups)[:, 0]
    return scores
