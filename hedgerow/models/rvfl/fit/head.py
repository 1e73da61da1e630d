"""Fits the default's head in two exchanges: a Newton step (`step_output_weights`), and a blend of its solutions."""

from dataclasses import replace
from functools import partial

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.models.rvfl import blending
from hedgerow.models.rvfl.backbone import Backbone, Layer
from hedgerow.models.rvfl.features import FeatureKind, Features, FeatureSubset
from hedgerow.models.rvfl.fit.rows import Linearise, TargetFit
from hedgerow.models.rvfl.fit.search import FeatureSearch, Guess, moments_of
from hedgerow.models.rvfl.predictor import ScoreHead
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
from hedgerow.numerics.sums import add_up
from hedgerow.outcomes.guards import GuardedQuantity
from hedgerow.regression.intervals import Intervals, Readout, Spread
from hedgerow.storage.records import AnyArray, Floats, Integers, Singles, record

FEWEST_LANDMARKS = 16  # a kernel on fewer is left out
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


def fit_head(problem: TargetFit, bare: Backbone, backbone: Backbone, found: FeatureSearch) -> ScoreHead:
    """Fits the head of one target, whatever its kind of outcome.

    Where predictions have intervals, their two sums ride on the same two exchanges. The blend is not known by then, so
    the intervals are those of the full model at the evidence's penalty.

    Parameters
    ----------
    problem
        The target's rows at this site.
    bare
        The backbone without its layers, which the search's small fits read.
    backbone
        The trained backbone, which the full model reads.
    found
        Where the search ended.
    """
    assert found.guess is not None
    site, schema, family = problem.site, problem.task.schema, found.guess.family
    linearise = partial(found.guess.linearise, bare)
    candidates, spread = site.together(
        partial(site.shared, step_output_weights, problem, backbone, found, linearise),
        partial(site.shared, _fit_spread, problem, bare, found.guess),
    )
    path, centre = candidates.path, candidates.centre
    design = FeatureSubset(backbone, candidates.features, candidates.read)
    solutions_per_model = len(_multiples(problem))
    linear_share = _usual_linear_share(problem, found.growth)
    factors, costs = blending.grid(len(candidates.leverages), solutions_per_model, linear_share)
    # The full model's solutions follow the linear one's, and its second is the one that the intervals read.
    full = solutions_per_model + 1

    def term(scores: Floats, labels: AnyArray, inputs: Singles) -> tuple[Floats, Integers | None]:
        residuals = None if spread is None else spread.tally(schema, inputs, scores[full, 0], labels)
        return blending.tally(family, scores, centre, labels, factors), residuals

    totals, residuals = site.sum(
        Release("losses of the blends", "moments"),
        lambda: add_up(term(*chunk) for chunk in problem.unseen_scores(design, linearise, path, candidates.leverages)),
    )
    shares = blending.posterior(family, totals, costs, candidates.group_size)
    chosen = shares @ factors
    weights = np.tensordot(chosen, path.weights, axes=1)
    intercepts = chosen @ (path.intercepts - centre) + centre
    intervals = None
    if spread is not None and residuals is not None:
        intervals = Intervals.of(spread, residuals)
        weights = np.hstack([weights, path.weights[full]])
        intercepts = np.append(intercepts, path.intercepts[full])
    layer = Layer.of(design.widened(weights).T, intercepts)
    readout = Readout(family.fitted(shares @ totals), intervals)
    return ScoreHead(problem.plan.target, candidates.features, layer, readout)


def _fit_spread(problem: TargetFit, bare: Backbone, guess: Guess) -> Spread | None:
    """Fits the size of the last small fit's residuals, if predictions have intervals."""
    family, schema = guess.family, problem.task.schema
    if not isinstance(family, GuardedQuantity):
        return None

    def own_term() -> tuple[NormalEquations, int]:
        rows = problem.labelled()
        terms = (
            Spread.sums(schema, family, inputs, guess(bare, inputs)[0], labels)
            for inputs, labels in problem.chunks(rows)
        )
        return add_up(terms), problem.count_groups(rows)

    total, groups = problem.site.sum(Release("sizes of the residuals", "moments"), own_term)
    return Spread.of(family, total, max(total.rows / max(groups, 1), 1))


def _usual_linear_share(problem: TargetFit, growth: float) -> float:
    """The share that the blend expects of the linear model. Unless of classes, it is high if features did not pay."""
    if problem.has_classes:
        return blending.USUAL_LINEAR_SHARE
    return float(np.interp(growth, [0, PLAIN_GROWTH], [blending.PLAIN_LINEAR_SHARE, blending.USUAL_LINEAR_SHARE]))


def step_output_weights(
    problem: TargetFit, backbone: Backbone, found: FeatureSearch, linearise: Linearise
) -> Candidates:
    """Takes the Newton step that gives the output weights, from the scores of the search's last small fit.

    The step is a weighted ridge regression. One sum gives its moments, and every site then solves it alike for the
    linear model, the full model and perhaps the kernel alone, each at several penalties.

    Parameters
    ----------
    problem
        The target's rows at this site.
    backbone
        The trained backbone.
    found
        Where the search ended.
    linearise
        Gives rows' weights and working responses at the scores that the step starts from.
    """
    kinds = found.features.kinds(backbone)
    landmarks = problem.plan.landmarks.at(found.growth)
    if landmarks < min(FEWEST_LANDMARKS, problem.plan.landmarks.most):
        landmarks = 0
    # The kernel's first features depend on its first landmarks alone, so the later ones can be left out.
    unread = np.flatnonzero(kinds == FeatureKind.KERNEL)[landmarks:]
    design = FeatureSubset(backbone, found.features, np.delete(np.arange(len(kinds)), unread))
    rows = problem.labelled()
    sums, groups = problem.site.sum(
        problem.moments("classifier" if problem.has_classes else "full model"),
        lambda: (problem.sums(design, linearise, rows), problem.count_groups(rows)),
    )
    moments = moments_of(problem, sums)
    group_size = max(moments.rows / max(groups, 1), 1)
    judgement = judge(problem.inputs, design, moments, group_size, found.growth, problem.draws)
    features = replace(found.features, rules=found.features.rules[judgement.kept_rules])
    read = design.read[: len(judgement.kept)]  # the rules come last
    design, moments = FeatureSubset(backbone, features, read), moments.of(judgement.kept)
    priors = [prior_of_kind(problem.inputs, design, moments, FeatureKind.LINK), judgement.fit.prior]
    if FeatureKind.KERNEL in design.kinds:
        priors.append(prior_of_kind(problem.inputs, design, moments, FeatureKind.KERNEL))
    paths, leverages = zip(*(ridge_path(moments, prior, _multiples(problem)) for prior in priors), strict=True)
    weights, intercepts = zip(*((path.weights, path.intercepts) for path in paths), strict=True)
    path = RidgePath(np.concatenate(weights), np.concatenate(intercepts))
    return Candidates(features, read, path, list(leverages), moments.centre, group_size)


def _multiples(problem: TargetFit) -> Floats:
    """The multiples of the evidence's penalty at which each model is solved."""
    if problem.task.groups is not None:
        return GROUPED_MULTIPLES
    return HAZARD_MULTIPLES if problem.outcome == "survival" else MULTIPLES
