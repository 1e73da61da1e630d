"""A head: solve the classifier for several penalties; then, in one exchange, blend, calibrate and self-train."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.models.calibration import blend, tally
from hedgerow.models.rvfl import self_training
from hedgerow.models.rvfl.backbone import Backbone, Layer
from hedgerow.models.rvfl.features import Features
from hedgerow.models.rvfl.fit_admm import LocalSquares, minimise
from hedgerow.models.rvfl.fit_rows import Problem
from hedgerow.models.rvfl.inputs import CHUNK_ROWS
from hedgerow.models.rvfl.plan import KERNEL_SHARES, PAPER_PENALTIES
from hedgerow.models.rvfl.predictor import Head
from hedgerow.models.rvfl.relevance import judge, kernel_prior
from hedgerow.models.rvfl.ridge import Leverage, Moments, RidgePath, Sums, ridge_path, shares_of
from hedgerow.models.rvfl.settings import RVFLSettings
from hedgerow.numerics.leave_out import leave_out_shift, whole_groups
from hedgerow.numerics.sums import symmetric
from hedgerow.outcomes.base import UNLABELLED
from hedgerow.outcomes.task import INNER_FOLDS
from hedgerow.storage.records import Floats, Integers, record

# Multiples of the evidence's penalty. The evidence takes a group's rows as independent, and so chooses too little.
MULTIPLES = np.array([0.2, 0.5, 1.2, 3, 10])
GROUPED_MULTIPLES = np.array([0.3, 1, 3, 10, 30, 100, 300, 1000])


@record
class Solutions:
    """Each row of `candidates` is a mixture of the `path`'s solutions.

    `without` was fitted without the first inner fold. Where it was not, `leverages` leave out rows or groups.
    `stiffness` is for self-training, if there is to be any.
    """

    features: Features
    counts: Floats
    path: RidgePath
    candidates: Floats
    without: RidgePath | None
    leverages: list[Leverage]
    stiffness: Floats | None = None


def solve_exactly(problem: Problem, backbone: Backbone, features: Features, settings: RVFLSettings) -> Solutions:
    """Sum the moments once, and solve at every site."""

    def own_term() -> tuple[Sums, int]:
        rows = problem.labelled()
        return problem.sums(backbone, features, rows), problem.count_groups(rows)

    sums, groups = problem.site.sum(problem.moments("classifier"), own_term)
    moments, grouped = sums.centred(problem.plan.classes), problem.task.groups is not None
    if settings.penalty is None:
        judgement = judge(problem.inputs, backbone, features, moments, moments.rows / max(groups, 1), problem.draws)
        features = replace(features, rules=features.rules[judgement.kept_rules])
        kept, priors, penalties = judgement.kept, [judgement.fit.prior], GROUPED_MULTIPLES if grouped else MULTIPLES
    else:
        kept, penalties = np.arange(len(moments.gram)), np.array([settings.penalty])
        priors = [np.ones(len(kept))]
    moments, kernel_shares, stiffness = moments.of(kept), np.zeros(1), None
    if backbone.kernel:
        kernel = backbone.kernel_slice
        priors.append(kernel_prior(moments, kernel))
        kernel_shares = KERNEL_SHARES
        if problem.plan.unlabelled_sample:
            stiffness = moments.gram[kernel, kernel] + np.diag(self_training.PENALTY / priors[1][kernel])
    path, leverages = _paths(moments, priors, penalties)
    mixtures = np.column_stack([1 - kernel_shares, kernel_shares])[:, : len(priors)]
    candidates = np.kron(mixtures, np.eye(len(penalties))).astype(float)
    return Solutions(features, moments.counts, path, candidates, None, leverages, stiffness)


def _paths(moments: Moments, priors: list[Floats], penalties: Floats) -> tuple[RidgePath, list[Leverage]]:
    paths, leverages = zip(*(ridge_path(moments, prior, penalties) for prior in priors), strict=True)
    weights, intercepts = zip(*((path.weights, path.intercepts) for path in paths), strict=True)
    return RidgePath(np.concatenate(weights), np.concatenate(intercepts)), list(leverages)


def solve_by_admm(problem: Problem, backbone: Backbone, features: Features, settings: RVFLSettings) -> Solutions:
    """No Gram matrix leaves a site. A second solve, without one inner fold, serves to choose and calibrate."""
    site = problem.site
    penalties = PAPER_PENALTIES if settings.penalty is None else np.array([settings.penalty])

    def solve(tag: str, hold_out: bool) -> RidgePath:
        def local_squares() -> LocalSquares:
            rows = problem.labelled() & ~(hold_out & (problem.task.inner_folds == 0))
            sums = problem.sums(backbone, features, rows)
            return LocalSquares.of(symmetric(sums.triangle), np.tile(sums.cross, len(penalties)))

        local = site.once(local_squares)
        penalised = np.arange(len(local.cross)) < len(local.cross) - 1  # the last weight is the intercept
        l2 = np.where(penalised[:, None], np.repeat(penalties, sum(problem.plan.classes)), 0.0)
        solved = minimise(site, tag, local, l2=l2, steps=settings.admm_steps, tolerance=settings.admm_tolerance)
        weights = np.stack(np.hsplit(solved, len(penalties)))
        return RidgePath(weights[:, :-1], weights[:, -1])

    counts, path, without = site.together(
        lambda: site.sum(Release("classes", "counts", per_row=len(problem.plan.targets)), problem.count_classes),
        lambda: site.shared(solve, "classifier", False),
        lambda: site.shared(solve, "classifier without a fold", True),
    )
    return Solutions(features, counts, path, np.eye(len(penalties)), without, [])


def fit_head(problem: Problem, backbone: Backbone, features: Features, settings: RVFLSettings) -> Head:
    """Each target's weights are a blend of those of its best candidates."""
    site, slices = problem.site, problem.plan.slices
    solve = solve_exactly if settings.solver == "exact" else solve_by_admm
    solutions = site.shared(solve, problem, backbone, features, settings)
    totals, (nudge, shift) = site.together(
        lambda: site.sum(Release("calibration", "moments"), lambda: _tallies(problem, backbone, solutions)),
        lambda: _self_train(problem, backbone, solutions),
    )
    path, scores, curves = solutions.path, [], []
    for total, classes in zip(totals, slices, strict=True):
        shares, curve = blend(total, solutions.counts[classes])
        shares = shares @ solutions.candidates
        weights = np.tensordot(shares, path.weights[..., classes], axes=1) + nudge[:, classes]
        scores.append(Layer.of(weights.T, shares @ path.intercepts[:, classes] + shift[classes]))
        curves.append(curve)
    return Head(problem.plan.targets, solutions.features, tuple(scores), tuple(curves))


def _self_train(problem: Problem, backbone: Backbone, solutions: Solutions) -> tuple[Floats, Floats]:
    """What to add to the weights and intercepts. The candidates are not yet judged, so their mean does the guessing."""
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
    sums = problem.site.sum(problem.moments("self-training"), lambda: Sums.over(guessed(), size, len(shift)))
    nudge[kernel], shift = self_training.correction(sums, stiffness, plan.slices)
    return nudge, shift


def _tallies(problem: Problem, backbone: Backbone, solutions: Solutions) -> list[Floats]:
    """For each target, a tally for each candidate."""
    tallies: list[list[Floats]] = [[] for _ in problem.plan.targets]
    for unseen, labels in _unseen_scores(problem, backbone, solutions):
        scores = np.tensordot(solutions.candidates, unseen, axes=1)
        for own, column, classes in zip(tallies, labels.T, problem.plan.slices, strict=True):
            known, counts = column != UNLABELLED, solutions.counts[classes]
            own.append(np.array([tally(each[known, classes], column[known], counts) for each in scores]))
    return [np.sum(own, axis=0) for own in tallies]


def _unseen_scores(problem: Problem, backbone: Backbone, solutions: Solutions) -> Iterator[tuple[Floats, Integers]]:
    """Chunks of (solutions, rows, classes) scores, each from weights that were fitted without that row."""
    task, shares = problem.task, shares_of(solutions.counts, problem.plan.classes)
    if solutions.without is not None:
        for inputs, labels in problem.chunks(problem.labelled() & (task.inner_folds == 0)):
            yield solutions.without.scores(solutions.features(backbone, inputs)), labels
    elif task.groups is None:
        for inputs, labels in problem.chunks(problem.sampled()):
            features = solutions.features(backbone, inputs)
            own = np.minimum(np.vstack([each(features) for each in solutions.leverages]), 1 - 1e-6)[..., None]
            yield (solutions.path.scores(features) - own * problem.wanted(labels, shares)) / (1 - own), labels
    else:
        rows = np.flatnonzero(problem.labelled() & (task.inner_folds < INNER_FOLDS * problem.plan.sample))
        for batch in whole_groups(len(rows), task.groups[rows], CHUNK_ROWS):
            chosen = rows[batch]
            features = solutions.features(backbone, problem.inputs.encode(task.rows[chosen]))
            scores, labels = solutions.path.scores(features), task.labels[chosen][:, problem.plan.targets]
            whitened = (each for leverage in solutions.leverages for each in leverage.whitened(features))
            residuals = zip(whitened, problem.wanted(labels, shares) - scores, strict=True)
            yield scores - [leave_out_shift(*each, task.groups[chosen]) for each in residuals], labels
