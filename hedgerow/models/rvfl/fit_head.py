"""The default's classifier, in two exchanges: a Newton step on all the rows and features, and then the blend."""

from dataclasses import replace
from functools import partial

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.models.calibration import Curve
from hedgerow.models.rvfl import blending
from hedgerow.models.rvfl.backbone import Backbone, Layer
from hedgerow.models.rvfl.features import Features, Kind
from hedgerow.models.rvfl.fit_rows import Design, Linearise, Problem
from hedgerow.models.rvfl.fit_search import Search
from hedgerow.models.rvfl.predictor import Head
from hedgerow.models.rvfl.relevance import judge, prior_of_kind
from hedgerow.models.rvfl.ridge import GROUPED_MULTIPLES, MULTIPLES, Leverage, RidgePath, ridge_path
from hedgerow.numerics.losses import Loss
from hedgerow.numerics.sums import add_up
from hedgerow.storage.records import Floats, Integers, record

FEWEST_LANDMARKS = 16


@record
class Candidates:
    """Each model's solutions in turn, with its `leverages`. They read some of `features`."""

    features: Features
    read: Integers
    path: RidgePath
    leverages: list[Leverage]
    centre: Floats
    group_size: float


def fit_head(problem: Problem, bare: Backbone, backbone: Backbone, found: Search) -> Head:
    assert found.guess is not None
    site, linearise = problem.site, partial(found.guess.linearise, bare)
    candidates = site.shared(_solve, problem, backbone, found, linearise)
    path, centre, design = candidates.path, candidates.centre, Design(backbone, candidates.features, candidates.read)
    factors, costs = blending.grid(len(candidates.leverages), len(_multiples(problem)))

    def own_term() -> Loss:
        chunks = problem.unseen_scores(design, linearise, path, candidates.leverages)
        return add_up(blending.tally(scores, centre, labels, factors) for scores, labels in chunks)

    total = site.sum(Release("losses of the blends", "moments"), own_term)
    chosen, shift = blending.choose(total, factors, costs, candidates.group_size)
    weights = design.widened(np.tensordot(chosen, path.weights, axes=1)).T
    scores = np.column_stack([weights, chosen @ (path.intercepts - centre) + centre + shift])
    classes = problem.plan.classes
    if len(scores) == 1:  # the first of two classes has a score of zero
        scores = np.vstack([np.zeros_like(scores), scores])[:classes]
    layer, softmax = Layer.of(scores[:, :-1], scores[:, -1]), Curve(1.0, 0.0, np.zeros(classes))
    return Head((problem.plan.target,), candidates.features, (layer,), (softmax,))


def _solve(problem: Problem, backbone: Backbone, found: Search, linearise: Linearise) -> Candidates:
    """Sum the moments once, and solve at every site."""
    kinds, landmarks = found.features.kinds(backbone), problem.plan.landmarks.at(found.growth)
    # The kernel's first features depend on its first landmarks alone.
    unread = np.flatnonzero(kinds == Kind.KERNEL)[
        landmarks if landmarks >= min(FEWEST_LANDMARKS, problem.plan.landmarks.most) else 0 :
    ]
    design, rows = Design(backbone, found.features, np.delete(np.arange(len(kinds)), unread)), problem.labelled()
    sums, groups = problem.site.sum(
        problem.moments("classifier"), lambda: (problem.sums(design, linearise, rows), problem.count_groups(rows))
    )
    moments = sums.moments()
    group_size = max(moments.rows / max(groups, 1), 1)
    judgement = judge(problem.inputs, design, moments, group_size, found.growth, problem.draws)
    features = replace(found.features, rules=found.features.rules[judgement.kept_rules])
    read = design.read[: len(judgement.kept)]  # the rules come last
    design, moments = Design(backbone, features, read), moments.of(judgement.kept)
    priors = [prior_of_kind(problem.inputs, design, moments, Kind.LINK), judgement.fit.prior]
    if Kind.KERNEL in design.kinds:
        priors.append(prior_of_kind(problem.inputs, design, moments, Kind.KERNEL))
    paths, leverages = zip(*(ridge_path(moments, prior, _multiples(problem)) for prior in priors), strict=True)
    weights, intercepts = zip(*((path.weights, path.intercepts) for path in paths), strict=True)
    path = RidgePath(np.concatenate(weights), np.concatenate(intercepts))
    return Candidates(features, read, path, list(leverages), moments.centre, group_size)


def _multiples(problem: Problem) -> Floats:
    return MULTIPLES if problem.task.groups is None else GROUPED_MULTIPLES
