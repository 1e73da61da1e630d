"""Trains the default at one site: a network and boosted trees in the same rounds, and then their blend.

The network is the paper's. It reads the inputs, the autoencoders' codes, ramps along each number and random features,
and its output weights are a ridge regression under the target's likelihood.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.formatting import counted
from hedgerow.models.base import Predictor
from hedgerow.models.rvfl import plan as planning
from hedgerow.models.rvfl.fit import paper
from hedgerow.models.rvfl.fit.blend import choose_blend
from hedgerow.models.rvfl.fit.network import FittedNetwork, fit_networks
from hedgerow.models.rvfl.plan import Plan
from hedgerow.models.rvfl.predictor import Blend, BlendPredictor
from hedgerow.models.rvfl.settings import RVFLSettings
from hedgerow.outcomes.task import Task
from hedgerow.regression.descent import Descent
from hedgerow.regression.gradients import Regression
from hedgerow.regression.intervals import LeftOutRows
from hedgerow.regression.ridge import Fit, fit_readout, left_out_rows, linear_score, read_out
from hedgerow.storage.records import Booleans, Floats
from hedgerow.trees.forest import Forest
from hedgerow.trees.growing import grow
from hedgerow.trees.tallies import are_common, by_lot

_GROUPS = Release("labelled groups", "counts", per_row=1)


def fit(site: Site, task: Task, settings: RVFLSettings, trainings: list[Booleans]) -> list[Predictor]:
    """Fits a model for each mask, as `Learner.fit` describes. They share the features, which read no label."""
    if not settings.uses_likelihood:
        return paper.fit(site, task, settings, trainings)
    plan = agree_plan(site, task, settings)
    held_out = site.cached("held out", lambda: by_lot(task, "held out", plan.held_out) & task.may_hold_out)
    # A row with many twins is both learned from and judged by, since its own label hardly moves its score.
    common = site.cached("common rows", lambda: are_common(task)) if plan.held_out else held_out
    targets = range(len(task.schema.targets))

    def grow_trees(number: int, target: int) -> Forest:
        fit, fits = number + (not task.keeps_first), len(trainings) + (not task.keeps_first)
        return grow(site, task, target, trainings[number], held_out, fit=fit, fits=fits, rounds=plan.tree_rounds)

    places = product(range(len(trainings)), targets if plan.held_out else ())
    networks, *forests = site.together(
        partial(fit_networks, site, task, plan, trainings, common | ~held_out),
        *(partial(site.shared, grow_trees, *place) for place in places),
    )

    def finish(number: int, target: int) -> Blend:
        first, last = networks[number].fits[target]
        if not forests:
            return Blend(read_out(last, task.keeps_first), None, 0.0)
        return _blend(first.state, last, forests[number * len(targets) + target], held_out | common)

    def finish_all(number: int) -> Predictor:
        network = networks[number].network
        blends = tuple(site.together(*(partial(site.shared, finish, number, target) for target in targets)))
        return BlendPredictor(network, blends, describe(plan, networks[number], blends))

    predictors = site.together(*(partial(finish_all, number) for number in range(len(trainings))))
    for _, last in (fits for each in networks for fits in each.fits):
        last.regression.release_features()
    return predictors


def cost(schema: Schema, settings: RVFLSettings, fits: int) -> Cost:
    """Gives an upper estimate of the cost of this many fits."""
    return (planning.cost if settings.uses_likelihood else paper.cost)(schema, settings, fits)


def agree_plan(site: Site, task: Task, settings: RVFLSettings) -> Plan:
    """Sizes the model. With `--group` that takes a sum."""
    group_size = _agree_group_size(site, task)
    return site.cached("rvfl plan", lambda: Plan.of(task.schema, settings, group_size, site.noise(_GROUPS) > 0))


def _agree_group_size(site: Site, task: Task) -> float:
    """Finds how many labelled rows the average group has. Without `--group` it is 1, and takes no sum."""
    if task.groups is None:
        return 1.0
    groups = site.sum(_GROUPS, lambda: len(np.unique(task.people[task.known.any(axis=1)])))
    return max(task.schema.labels / max(groups, 1), 1)


def _blend(first: Descent, fit: Fit, forest: Forest, held_out: Booleans) -> Blend:
    """Blends one target's network and trees. `first` is the network without the held-out rows, and `fit` with them."""
    whole, _, last = fit
    task, unseen = whole.task, replace(whole, training=whole.training & held_out & whole.task.may_hold_out)

    def both_scores(regression: Regression, state: Descent) -> tuple[Floats, Floats]:
        return regression.scores(state.weights), forest.scores(task.schema, task.rows[regression.read().places])

    on_network, on_trees = choose_blend(unseen, first, partial(both_scores, unseen, first), len(forest.trees) > 0)

    def blended(regression: Regression, state: Descent) -> Floats:
        network, trees = both_scores(regression, state)
        return on_network * network + on_trees * trees

    def left_out() -> Iterator[LeftOutRows]:
        return left_out_rows(unseen, blended(unseen, first)[0])

    guard = whole.refit_rates(last.guard, partial(blended, whole, last))
    score = linear_score(whole, last, fit_readout(whole, last, guard, left_out), on_network)
    return Blend(score, forest if on_trees else None, on_trees)


def describe(plan: Plan, fitted: FittedNetwork, blends: tuple[Blend, ...]) -> str:
    """Says what was fitted, for the report's methods paragraph."""
    settings, features = plan.settings, fitted.network.features
    read = ["the inputs, " + ("min-max scaled" if settings.inputs == "min-max" else "scaled by z-score and rank")]
    if settings.layers:
        layers = counted(settings.layers, "sparse autoencoder layer")
        read.append(f"the codes of {layers} of {settings.width} units, with {settings.connections} connections")
    if len(features.steps):
        read.append("a piecewise-linear encoding of the numbers")
    if features.factors:
        read.append(counted(len(features.factors), "principal component") + " of all the rows, labelled or not")
    if len(features.waves):
        read.append(f"{len(features.waves)} random features" + ", drawn along what a first fit found" * fitted.is_tuned)
    noun, steps = "classifier" if settings.outcome == "classes" else "model", max(each.score.sums for each in blends)
    title = blends[0].score.readout.likelihood.title
    sentences = [
        f"The {noun} was D-sdRVFL, a penalised {title}, which read {'; '.join(read)}.",
        f"Its weights were found from {counted(steps, 'gradient')} summed over the sites, with the penalties that the "
        "evidence supported.",
    ]
    if trees := sum(len(each.forest.trees) for each in blends if each.forest):
        sentences.append(f"It was blended with {counted(trees, 'boosted tree')}.")
    if plan.held_out:
        sentences.append(f"The blend and the calibration were chosen on {plan.held_out:.0%} of the training rows.")
    return " ".join(sentences)
