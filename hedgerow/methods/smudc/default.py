"""The default fit: signed margins, with the penalties and the calibration chosen from left-out rows."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hedgerow.methods.site import Site
from hedgerow.methods.smudc.calibrating import calibrate
from hedgerow.methods.smudc.diffusion import diffuse
from hedgerow.methods.smudc.examples import Batch, Examples
from hedgerow.methods.smudc.least_squares import choose_penalties, class_grams, leave_out_shift, solve_pairs
from hedgerow.methods.smudc.newton import Solution, newton
from hedgerow.methods.smudc.objective import Objective, margin_losses
from hedgerow.methods.smudc.space import Space
from hedgerow.methods.task import Task
from hedgerow.records import Booleans, Floats, Integers
from hedgerow.settings.smudc import SMUDCSettings


def fit_default(
    site: Site, task: Task, settings: SMUDCSettings, space: Space, training: Booleans
) -> tuple[Solution, Floats, Floats]:
    """The weights, and each pair's slope and offset."""
    examples = Examples(site, task, space.feature_map, training)
    pairs = examples.pairs
    grams = site.shared(lambda: site.sum("class Gram matrices", lambda: class_grams(examples)))
    penalties = site.shared(choose_penalties, site, examples, space, grams, settings)[:, pairs.target]
    start, roots = site.shared(solve_pairs, pairs, grams, penalties)

    contested = pairs.contested(grams[:, -1])
    start, losses = start * contested, partial(margin_losses, contested=contested)
    objective = Objective(examples, losses, penalties, site.count)
    if settings.solver_for(site.masked) == "newton":
        solution = newton(site, objective, start, settings.steps, settings.tolerance)
    else:
        solution = diffuse(site, objective, start, roots, settings.steps, settings.tolerance)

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
