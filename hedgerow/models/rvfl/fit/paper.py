"""The paper's classifier: ridge regression on one-hot labels for several penalties, blended and calibrated."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.models.rvfl.backbone import Backbone, Layer
from hedgerow.models.rvfl.calibration import blend, tally
from hedgerow.models.rvfl.features import Features, FeatureSubset, Focus, draw_waves
from hedgerow.models.rvfl.fit.admm import LocalSquares, minimise
from hedgerow.models.rvfl.fit.floors import floored_steps
from hedgerow.models.rvfl.fit.rows import TargetFit
from hedgerow.models.rvfl.likelihood import Working, unweighted
from hedgerow.models.rvfl.predictor import RidgeHead
from hedgerow.models.rvfl.ridge import PAPER_PENALTIES, Leverage, RidgePath, ridge_path
from hedgerow.models.rvfl.settings import RVFLSettings
from hedgerow.numerics.sums import add_up, symmetric
from hedgerow.storage.records import Floats, Integers, Singles, record


@record
class Solutions:
    """The ridge solutions at each penalty, with what it takes to score them on rows that they have not seen.

    Attributes
    ----------
    counts
        The network's rows of each class.
    path
        The solutions on all the training rows.
    without
        Under ADMM, the solutions without the first inner fold.
    leverages
        Otherwise, what leaves single rows or groups out of `path`.
    """

    counts: Floats
    path: RidgePath
    without: RidgePath | None
    leverages: list[Leverage]


def fixed_features(problem: TargetFit) -> Features:
    """Draws the features of a head that does not search. They read no label."""
    waves = draw_waves(problem.inputs, problem.plan.waves.least, Focus.even(problem.inputs), problem.draws / 0)
    return Features.of(waves, floored_steps(problem, problem.plan.steps))


def fit_ridge(problem: TargetFit, backbone: Backbone, features: Features, settings: RVFLSettings) -> RidgeHead:
    """Fits the paper's head of one target, exactly or by ADMM, and calibrates it in one more sum."""
    site, design = problem.site, FeatureSubset.whole(backbone, features)
    penalties = PAPER_PENALTIES if settings.penalty is None else np.array([settings.penalty])
    solve = _solve_exactly if settings.solver == "exact" else partial(_solve_by_admm, settings)
    solutions = site.shared(solve, problem, design, penalties)

    def own_term() -> Floats:
        chunks = _unseen_scores(problem, design, solutions)
        return add_up(np.array([tally(each.T, labels, solutions.counts) for each in own]) for own, labels in chunks)

    shares, curve = blend(site.sum(Release("calibration", "moments"), own_term), solutions.counts)
    scores = Layer.of(np.tensordot(shares, solutions.path.weights, axes=1).T, shares @ solutions.path.intercepts)
    return RidgeHead((problem.plan.target,), features, (scores,), (curve,))


def _one_hot(problem: TargetFit, inputs: Singles, labels: Integers) -> Working:
    return unweighted((np.arange(problem.plan.classes)[:, None] == labels).astype(np.float64))


def _solve_exactly(problem: TargetFit, design: FeatureSubset, penalties: Floats) -> Solutions:
    own_term = partial(problem.sums, design, partial(_one_hot, problem), problem.labelled())
    sums = problem.site.sum(problem.moments("classifier"), own_term)
    path, leverage = ridge_path(sums.moments(), np.ones(len(design.read)), penalties)
    return Solutions(sums.cross[-1].round(), path, None, [leverage])


def _solve_by_admm(settings: RVFLSettings, problem: TargetFit, design: FeatureSubset, penalties: Floats) -> Solutions:
    """Solves the ridge regressions by ADMM, so that no Gram matrix leaves a site.

    A second solve, without one inner fold, serves to choose the penalty and to calibrate.
    """
    site, classes = problem.site, problem.plan.classes

    def solve(tag: str, hold_out: bool) -> RidgePath:
        def local_squares() -> LocalSquares:
            rows = problem.labelled() & ~(hold_out & (problem.task.inner_folds == 0))
            sums = problem.sums(design, partial(_one_hot, problem), rows)
            return LocalSquares.of(symmetric(sums.triangle), np.tile(sums.cross, len(penalties)))

        local = site.once(local_squares)
        penalised = np.arange(len(local.cross)) < len(local.cross) - 1  # the last weight is the intercept
        l2 = np.where(penalised[:, None], np.repeat(penalties, classes), 0.0)
        solved = minimise(site, tag, local, l2=l2, steps=settings.admm_steps, tolerance=settings.admm_tolerance)
        weights = np.stack(np.hsplit(solved, len(penalties)))
        return RidgePath(weights[:, :-1], weights[:, -1])

    def count_classes() -> Floats:
        labels = problem.task.labels[problem.labelled(), problem.plan.target]
        return np.bincount(labels, minlength=classes).astype(np.float64)

    counts, path, without = site.together(
        lambda: site.sum(Release("classes", "counts"), count_classes),
        lambda: site.shared(solve, "classifier", False),
        lambda: site.shared(solve, "classifier without a fold", True),
    )
    return Solutions(counts, path, without, [])


def _unseen_scores(
    problem: TargetFit, design: FeatureSubset, solutions: Solutions
) -> Iterator[tuple[Floats, Integers]]:
    without = solutions.without
    if without is None:
        unseen = problem.unseen_scores(design, partial(_one_hot, problem), solutions.path, solutions.leverages)
        return ((scores, labels) for scores, labels, _ in unseen)
    chunks = problem.chunks(problem.labelled() & (problem.task.inner_folds == 0))
    return ((without.scores(design(inputs)), labels) for inputs, labels in chunks)
