"""A head: solve the classifier; then, in one exchange, blend its rivals, calibrate it and self-train."""

from collections.abc import Iterator

import numpy as np

from hedgerow.methods.rvfl.problem import Problem
from hedgerow.methods.rvfl.solvers import Solutions, solve_by_admm, solve_exactly
from hedgerow.methods.task import UNLABELLED
from hedgerow.models.calibration import blend, tally
from hedgerow.models.rvfl import self_training
from hedgerow.models.rvfl.backbone import Backbone, Layer
from hedgerow.models.rvfl.features import Features
from hedgerow.models.rvfl.predictor import Head
from hedgerow.models.rvfl.ridge import Sums, shares_of
from hedgerow.records import Floats, Integers
from hedgerow.settings.rvfl import RVFLSettings


def fit_head(problem: Problem, backbone: Backbone, features: Features, settings: RVFLSettings) -> Head:
    """Each target's weights are a blend of those of its best rivals."""
    site, slices = problem.site, problem.plan.slices
    solve = solve_exactly if settings.solver == "exact" else solve_by_admm
    solutions = site.shared(solve, problem, backbone, features, settings)
    totals, (nudge, shift) = site.together(
        lambda: site.sum("calibration", lambda: _tallies(problem, backbone, solutions)),
        lambda: _self_train(problem, backbone, solutions),
    )
    path, scores, curves = solutions.path, [], []
    for total, classes in zip(totals, slices, strict=True):
        shares, curve = blend(total, solutions.counts[classes])
        shares = shares @ solutions.rivals
        weights = np.tensordot(shares, path.weights[..., classes], axes=1) + nudge[:, classes]
        scores.append(Layer.of(weights.T, shares @ path.intercepts[:, classes] + shift[classes]))
        curves.append(curve)
    return Head(problem.plan.targets, solutions.features, tuple(scores), tuple(curves))


def _self_train(problem: Problem, backbone: Backbone, solutions: Solutions) -> tuple[Floats, Floats]:
    """What to add to the weights and intercepts. The rivals are not yet judged, so their mean does the guessing."""
    path, plan, kernel = solutions.path, problem.plan, backbone.kernel_slice
    nudge, shift = np.zeros(path.weights.shape[1:]), np.zeros(path.intercepts.shape[1:])
    if (stiffness := solutions.stiffness) is None:
        return nudge, shift

    def guessed() -> Iterator[tuple[Floats, Floats]]:
        for inputs, _ in problem.chunks(problem.unlabelled()):
            features = solutions.features(backbone, inputs)
            scores = features.T @ path.weights.mean(axis=0) + path.intercepts.mean(axis=0)
            yield np.vstack([features[kernel], np.clip(scores.T, -2, 2)]), self_training.guesses(scores, plan.slices)

    size = len(stiffness) + len(shift)
    sums = problem.site.sum("self-training", lambda: Sums.over(guessed(), size, len(shift)), problem.bound)
    nudge[kernel], shift = self_training.correction(sums, stiffness, plan.slices)
    return nudge, shift


def _tallies(problem: Problem, backbone: Backbone, solutions: Solutions) -> list[Floats]:
    """For each target, a tally for each rival."""
    tallies: list[list[Floats]] = [[] for _ in problem.plan.targets]
    for unseen, labels in _unseen_scores(problem, backbone, solutions):
        scores = np.tensordot(solutions.rivals, unseen, axes=1)
        for own, column, classes in zip(tallies, labels.T, problem.plan.slices, strict=True):
            known, counts = column != UNLABELLED, solutions.counts[classes]
            own.append(np.array([tally(each[known, classes], column[known], counts) for each in scores]))
    return [np.sum(own, axis=0) for own in tallies]


def _unseen_scores(problem: Problem, backbone: Backbone, solutions: Solutions) -> Iterator[tuple[Floats, Integers]]:
    """Chunks of (solutions, rows, classes) scores, each from weights that were fitted without that row."""
    for fold, path in enumerate(solutions.without):
        for inputs, labels in problem.chunks(problem.labelled() & (problem.task.inner_folds == fold)):
            yield path.scores(solutions.features(backbone, inputs)), labels
    if solutions.leverages:
        for inputs, labels in problem.chunks(problem.sampled()):
            features = solutions.features(backbone, inputs)
            own = np.minimum(np.vstack([each(features) for each in solutions.leverages]), 1 - 1e-6)[..., None]
            wanted = problem.wanted(labels, shares_of(solutions.counts, problem.plan.classes))
            yield (solutions.path.scores(features) - own * wanted) / (1 - own), labels
