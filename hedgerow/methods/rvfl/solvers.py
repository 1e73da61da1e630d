"""The ridge classifier for several penalties, with what is needed to score rows whose labels it did not see."""

import operator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from hedgerow.methods.rvfl.admm import LocalSquares, minimise
from hedgerow.methods.rvfl.plan import Plan
from hedgerow.methods.rvfl.problem import Problem
from hedgerow.methods.task import INNER_FOLDS
from hedgerow.models.rvfl import self_training
from hedgerow.models.rvfl.backbone import Backbone
from hedgerow.models.rvfl.features import Features
from hedgerow.models.rvfl.relevance import judge, kernel_prior
from hedgerow.models.rvfl.ridge import Leverage, Moments, RidgePath, Sums, ridge_path
from hedgerow.models.triangles import symmetric
from hedgerow.records import Floats, record
from hedgerow.settings.rvfl import RVFLSettings

PAPER_PENALTIES = np.array([0.01, 0.1, 1, 10, 100])
# Multiples of the evidence's penalty. The evidence takes a group's rows as independent, and so chooses too little.
MULTIPLES = np.array([0.2, 0.5, 1.2, 3, 10])
GROUPED_MULTIPLES = np.array([0.3, 1, 3, 10, 30, 100, 300, 1000])
# The part of a rival that is a fit on the kernel alone.
KERNEL_SHARES = np.array([0, 0.3, 0.6])


@record
class Solutions:
    """Each row of `rivals` is a mixture of the `path`'s solutions.

    `without[k]` was fitted without inner fold k. Where there are none, `leverages` leave out single rows.
    `stiffness` is for self-training, if there is to be any.
    """

    features: Features
    counts: Floats
    path: RidgePath
    rivals: Floats
    without: list[RidgePath]
    leverages: list[Leverage]
    stiffness: Floats | None = None


def folds_left_out(plan: Plan, grouped: bool) -> int:
    """With groups, enough inner folds to hold the plan's sample. Without, single rows are left out instead."""
    return min(INNER_FOLDS, int(np.ceil(INNER_FOLDS * plan.sample))) if grouped else 0


def solve_exactly(problem: Problem, backbone: Backbone, features: Features, settings: RVFLSettings) -> Solutions:
    """Sum the moments once, and solve at every site. With groups, each fold that will be left out is summed apart."""
    grouped = problem.task.groups is not None
    folds = folds_left_out(problem.plan, grouped)

    def own_term() -> tuple[list[Sums], int]:
        rows = problem.labelled()
        part = np.minimum(problem.task.inner_folds, folds) if grouped else 0
        parts = [problem.sums(backbone, features, rows & (part == k)) for k in range(min(folds + 1, INNER_FOLDS))]
        return parts, problem.count_groups(rows)

    parts, groups = problem.site.sum("classifier", own_term, problem.bound)
    moments = reduce(operator.add, parts).centred(problem.plan.classes)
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
    others = (reduce(operator.add, parts[:fold] + parts[fold + 1 :]) for fold in range(folds))
    without = [_paths(sums.centred(problem.plan.classes).of(kept), priors, penalties)[0] for sums in others]
    mixtures = np.column_stack([1 - kernel_shares, kernel_shares])[:, : len(priors)]
    rivals = np.kron(mixtures, np.eye(len(penalties))).astype(float)
    return Solutions(features, moments.counts, path, rivals, without, [] if grouped else leverages, stiffness)


def _paths(moments: Moments, priors: list[Floats], penalties: Floats) -> tuple[RidgePath, list[Leverage]]:
    paths, leverages = zip(*(ridge_path(moments, prior, penalties) for prior in priors), strict=True)
    weights, intercepts = zip(*((path.weights, path.intercepts) for path in paths), strict=True)
    return RidgePath(np.concatenate(weights), np.concatenate(intercepts)), list(leverages)


def solve_by_admm(problem: Problem, backbone: Backbone, features: Features, settings: RVFLSettings) -> Solutions:
    """No Gram matrix leaves a site. A second solve, without one inner fold, serves to choose and calibrate."""
    site = problem.site
    penalties = PAPER_PENALTIES if settings.penalty is None else np.array([settings.penalty])
    solve = partial(_admm_path, problem, backbone, features, settings, penalties)
    counts, path, without = site.together(
        lambda: site.sum("classes", problem.count_classes),
        lambda: site.shared(solve, "classifier", False),
        lambda: site.shared(solve, "classifier without a fold", True),
    )
    return Solutions(features, counts, path, np.eye(len(penalties)), [without], [])


def _admm_path(
    problem: Problem,
    backbone: Backbone,
    features: Features,
    settings: RVFLSettings,
    penalties: Floats,
    tag: str,
    hold_out: bool,
) -> RidgePath:
    def local_squares() -> LocalSquares:
        rows = problem.labelled() & ~(hold_out & (problem.task.inner_folds == 0))
        sums = problem.sums(backbone, features, rows)
        return LocalSquares.of(symmetric(sums.triangle), np.tile(sums.cross, len(penalties)))

    local = problem.site.once(local_squares)
    penalised = np.arange(len(local.cross)) < len(local.cross) - 1  # the last weight is the intercept
    l2 = np.where(penalised[:, None], np.repeat(penalties, sum(problem.plan.classes)), 0.0)
    solved = minimise(problem.site, tag, local, l2=l2, steps=settings.admm_steps, tolerance=settings.admm_tolerance)
    weights = np.stack(np.hsplit(solved, len(penalties)))
    return RidgePath(weights[:, :-1], weights[:, -1])
