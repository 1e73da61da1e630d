"""A head: solve the classifier, then choose among its penalties and calibrate it, in one exchange."""

from collections.abc import Iterator

import numpy as np

from hedgerow.methods.rvfl.problem import Problem
from hedgerow.methods.rvfl.solvers import Solutions, solve_by_admm, solve_exactly
from hedgerow.methods.task import UNLABELLED
from hedgerow.models.calibration import blend, tally
from hedgerow.models.rvfl.backbone import Backbone, Layer
from hedgerow.models.rvfl.features import Features
from hedgerow.models.rvfl.predictor import Head
from hedgerow.models.rvfl.ridge import shares_of
from hedgerow.records import Floats, Integers
from hedgerow.settings.rvfl import RVFLSettings


def fit_head(problem: Problem, backbone: Backbone, features: Features, settings: RVFLSettings) -> Head:
    """Each target's weights are a blend of those of its best penalties."""
    solve = solve_exactly if settings.solver == "exact" else solve_by_admm
    solutions = problem.site.shared(solve, problem, backbone, features, settings)
    totals = problem.site.sum("calibration", lambda: _tallies(problem, backbone, solutions))
    scores, curves = [], []
    for total, classes in zip(totals, problem.plan.slices, strict=True):
        shares, curve = blend(total, solutions.counts[classes])
        weights = np.tensordot(shares, solutions.path.weights[..., classes], axes=1)
        scores.append(Layer.of(weights.T, shares @ solutions.path.intercepts[:, classes]))
        curves.append(curve)
    return Head(problem.plan.targets, solutions.features, tuple(scores), tuple(curves))


def _tallies(problem: Problem, backbone: Backbone, solutions: Solutions) -> list[Floats]:
    """For each target, a tally for each penalty."""
    tallies: list[list[Floats]] = [[] for _ in problem.plan.targets]
    for scores, labels in _unseen_scores(problem, backbone, solutions):
        for own, column, classes in zip(tallies, labels.T, problem.plan.slices, strict=True):
            known, counts = column != UNLABELLED, solutions.counts[classes]
            own.append(np.array([tally(each[known, classes], column[known], counts) for each in scores]))
    return [np.sum(own, axis=0) for own in tallies]


def _unseen_scores(problem: Problem, backbone: Backbone, solutions: Solutions) -> Iterator[tuple[Floats, Integers]]:
    """Chunks of (penalties, rows, classes) scores, each from weights that were fitted without that row."""
    for fold, path in enumerate(solutions.without):
        for inputs, labels in problem.chunks(problem.labelled() & (problem.task.inner_folds == fold)):
            yield path.scores(solutions.features(backbone, inputs)), labels
    if solutions.leverage is not None:
        for inputs, labels in problem.chunks(problem.sampled()):
            features = solutions.features(backbone, inputs)
            own = np.minimum(solutions.leverage(features), 1 - 1e-6)[..., None]
            wanted = problem.wanted(labels, shares_of(solutions.counts, problem.plan.classes))
            yield (solutions.path.scores(features) - own * wanted) / (1 - own), labels
