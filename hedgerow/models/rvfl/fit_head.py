"""The default's head, in two exchanges: a Newton step on all the rows and features, and then the blend."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import softmax

from hedgerow.exchange.releases import Release
from hedgerow.models.calibration import Curve
from hedgerow.models.rvfl import blending
from hedgerow.models.rvfl.backbone import Backbone, Layer
from hedgerow.models.rvfl.features import Features, Kind
from hedgerow.models.rvfl.fit_rows import Design, Linearise, Problem
from hedgerow.models.rvfl.fit_search import Search, moments_of
from hedgerow.models.rvfl.predictor import Head, ScoreHead
from hedgerow.models.rvfl.relevance import judge, prior_of_kind
from hedgerow.models.rvfl.ridge import (
    GROUPED_MULTIPLES,
    HAZARD_MULTIPLES,
    MULTIPLES,
    Leverage,
    RidgePath,
    ridge_path,
)
from hedgerow.numerics.evidence import NormalEquations
from hedgerow.numerics.losses import Loss
from hedgerow.numerics.sums import add_up
from hedgerow.outcomes.guards import GuardedQuantity
from hedgerow.outcomes.survival.hazards import Hazards
from hedgerow.regression.intervals import Intervals, Readout, Spread
from hedgerow.storage.records import AnyArray, Floats, Integers, Singles, record

FEWEST_LANDMARKS = 16
PLAIN_GROWTH = 0.25  # below it, the blend of a score leans towards the linear model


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
        return add_up(blending.tally(scores, centre, labels, factors) for scores, labels, _ in chunks)

    total = site.sum(Release("losses of the blends", "moments"), own_term)
    chosen, shift = blending.choose(total, factors, costs, candidates.group_size)
    weights = design.widened(np.tensordot(chosen, path.weights, axes=1)).T
    scores = np.column_stack([weights, chosen @ (path.intercepts - centre) + centre + shift])
    classes = problem.plan.classes
    if len(scores) == 1:  # the first of two classes has a score of zero
        scores = np.vstack([np.zeros_like(scores), scores])[:classes]
    layer, softmax = Layer.of(scores[:, :-1], scores[:, -1]), Curve(1.0, 0.0, np.zeros(classes))
    return Head((problem.plan.target,), candidates.features, (layer,), (softmax,))


def fit_score_head(problem: Problem, bare: Backbone, backbone: Backbone, found: Search) -> ScoreHead:
    """For an outcome that is not classes. The two sums of the prediction intervals ride on the same two exchanges.

    The blend is not known by then, so the intervals are those of the full model at the evidence's penalty.
    """
    assert found.guess is not None and found.guess.likelihood is not None
    site, schema, guess, likelihood = problem.site, problem.task.schema, found.guess, found.guess.likelihood
    linearise = partial(guess.linearise, bare)

    def sizes() -> tuple[NormalEquations, int]:
        assert isinstance(likelihood, GuardedQuantity)
        rows = problem.labelled()
        terms = (Spread.sums(schema, likelihood, each, guess(bare, each)[0], own) for each, own in problem.chunks(rows))
        return add_up(terms), problem.count_groups(rows)

    def fit_spread() -> Spread | None:
        if not isinstance(likelihood, GuardedQuantity):
            return None
        total, groups = site.sum(Release("sizes of the residuals", "moments"), sizes)
        return Spread.of(likelihood, total, max(total.rows / max(groups, 1), 1))

    candidates, spread = site.together(
        partial(site.shared, _solve, problem, backbone, found, linearise), partial(site.shared, fit_spread)
    )
    path, centre, design = candidates.path, candidates.centre, Design(backbone, candidates.features, candidates.read)
    multiples = _multiples(problem)
    usual = np.interp(found.growth, [0, PLAIN_GROWTH], [blending.PLAIN_LINEAR_SHARE, blending.USUAL_LINEAR_SHARE])
    (factors, costs), full = blending.grid(len(candidates.leverages), len(multiples), float(usual)), len(multiples) + 1

    def term(scores: Floats, labels: AnyArray, inputs: Singles) -> tuple[Floats, Integers | None]:
        blends = likelihood.tally(factors @ (scores[:, 0] - centre) + centre, labels)
        return blends, spread and spread.tally(schema, inputs, scores[full, 0], labels)

    totals, residuals = site.sum(
        Release("losses of the blends", "moments"),
        lambda: add_up(term(*chunk) for chunk in problem.unseen_scores(design, linearise, path, candidates.leverages)),
    )
    posterior = softmax(-likelihood.losses(totals) / min(candidates.group_size, blending.MOST_DESIGN_EFFECT) - costs)
    chosen = np.array([posterior @ factors, np.arange(factors.shape[1]) == full])[: 1 + (spread is not None)]
    weights = design.widened((chosen @ path.weights[..., 0]).T).T
    layer = Layer.of(weights, chosen @ (path.intercepts[:, 0] - centre) + centre)
    intervals = None if residuals is None else Intervals.of(spread, residuals)
    readout = Readout(likelihood.fitted(posterior @ totals), intervals)
    return ScoreHead(problem.plan.target, candidates.features, layer, readout)


def _solve(problem: Problem, backbone: Backbone, found: Search, linearise: Linearise) -> Candidates:
    """Sum the moments once, and solve at every site."""
    kinds, landmarks = found.features.kinds(backbone), problem.plan.landmarks.at(found.growth)
    # The kernel's first features depend on its first landmarks alone.
    unread = np.flatnonzero(kinds == Kind.KERNEL)[
        landmarks if landmarks >= min(FEWEST_LANDMARKS, problem.plan.landmarks.most) else 0 :
    ]
    design, rows = Design(backbone, found.features, np.delete(np.arange(len(kinds)), unread)), problem.labelled()
    sums, groups = problem.site.sum(
        problem.moments("classifier" if problem.likelihood is None else "full model"),
        lambda: (problem.sums(design, linearise, rows), problem.count_groups(rows)),
    )
    moments = moments_of(problem, sums)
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
    if problem.task.groups is not None:
        return GROUPED_MULTIPLES
    return HAZARD_MULTIPLES if isinstance(problem.likelihood, Hazards) else MULTIPLES
