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
from hedgerow.exchange.clipping import Clipping
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.site import Site
from hedgerow.formatting import counted
from hedgerow.models.base import Predictor
from hedgerow.models.rvfl import plan as planning
from hedgerow.models.rvfl.backbone import bare_backbone
from hedgerow.models.rvfl.features import Features, draw_waves, steps_of
from hedgerow.models.rvfl.fit import paper
from hedgerow.models.rvfl.fit.autoencoders import stack
from hedgerow.models.rvfl.fit.blend import choose_blend
from hedgerow.models.rvfl.inputs import Draws, inputs_of
from hedgerow.models.rvfl.plan import Plan
from hedgerow.models.rvfl.predictor import Blend, BlendPredictor, Network
from hedgerow.models.rvfl.settings import RVFLSettings
from hedgerow.outcomes.task import Task
from hedgerow.regression.descent import Descent
from hedgerow.regression.features import Design
from hedgerow.regression.gradients import Regression
from hedgerow.regression.intervals import LeftOutRows
from hedgerow.regression.ridge import fit_readout, fit_ridge, left_out_rows, linear_score, start_regressions
from hedgerow.storage.records import Booleans, Floats
from hedgerow.trees.forest import Forest
from hedgerow.trees.growing import grow
from hedgerow.trees.tallies import are_common, by_lot

# What the inputs, codes, waves and ramps are expected to explain before any label is read. A low share brings more
# noise, and on a table too small for trees, such features tell people apart more than they predict.
SHARES, SMALL_SHARES = (1.0, 0.02, 0.07, 0.3), (1.0, 0.02, 0.03, 0.15)


def fit(site: Site, task: Task, settings: RVFLSettings, trainings: list[Booleans]) -> list[Predictor]:
    """Fits a model for each mask, as `Learner.fit` describes. They share the features, which read no label."""
    if not settings.uses_likelihood:
        return paper.fit(site, task, settings, trainings)
    plan = site.cached("rvfl plan", lambda: Plan.of(task.schema, settings))
    if plan.held_out:
        network, blends = _fit_with_trees(site, task, plan, trainings)
    else:
        network = site.shared(_agree_network, site, task, plan)
        fits = fit_ridge(site, task, trainings, _design(task.schema, network, SMALL_SHARES), plan.steps)
        blends = [tuple(Blend(score, None, 0.0) for score in scores) for scores in fits]
    return [BlendPredictor(network, own, _describe(plan, network, own)) for own in blends]


def cost(schema: Schema, settings: RVFLSettings, fits: int) -> Cost:
    """Gives an upper estimate of the cost of this many fits."""
    return (planning.cost if settings.uses_likelihood else paper.cost)(schema, settings, fits)


def _agree_network(site: Site, task: Task, plan: Plan) -> Network:
    """Trains the autoencoders on every row, labelled or not, and draws the other features."""
    settings = plan.settings
    inputs, draws = inputs_of(task.schema, settings.inputs), Draws(str(settings.seed))
    backbone = bare_backbone(inputs, draws, settings.connections == "dense")
    if settings.layers:
        clipping = Clipping.agree(site, task.people, task.schema.rows, task.groups is not None)
        backbone = stack(site, task, clipping, inputs, backbone, settings, draws / "autoencoders")
    features = Features.of(draw_waves(inputs, plan.waves, draws), steps_of(inputs, plan.ramps))
    return Network(settings.inputs, backbone, features)


def _design(schema: Schema, network: Network, shares: tuple[float, ...]) -> Design:
    """The network's features. An input and its ramps share their column's penalty."""
    inputs, backbone, features = inputs_of(schema, network.scaling), network.backbone, network.features
    blocks = backbone.link_size, backbone.code_size, len(features.waves), len(features.steps)
    columns = np.full(sum(blocks), -1)
    if backbone.link_size == len(inputs.names):
        columns[: backbone.link_size] = inputs.column
    columns[sum(blocks[:-1]) :] = inputs.column[features.steps[:, 0, 0].astype(np.int64)]
    return Design("network", partial(network, schema), blocks, shares, columns)


def _fit_with_trees(
    site: Site, task: Task, plan: Plan, trainings: list[Booleans]
) -> tuple[Network, list[tuple[Blend, ...]]]:
    """Fits the network and the trees side by side without some held-out rows, which then choose their blend."""
    targets = len(task.schema.targets)
    held_out = site.cached("held out", lambda: by_lot(task, "held out", plan.held_out) & task.may_hold_out)
    # A row with many twins is both learned from and judged by, since its own label hardly moves its score.
    common = site.cached("common rows", lambda: are_common(task))

    def fit_network() -> tuple[Network, list[tuple[Regression, Descent, Descent]]]:
        network = site.shared(_agree_network, site, task, plan)
        design = _design(task.schema, network, SHARES)
        without = [training & (common | ~held_out) for training in trainings]
        regressions, spectrum, starts = start_regressions(site, task, design, without, plan.steps + plan.last_steps)

        def descend(regression: Regression, start: Descent, training: Booleans) -> tuple[Regression, Descent, Descent]:
            first, whole = regression.descend(start, spectrum, plan.steps - 1), replace(regression, training=training)
            return whole, first, whole.descend(first.on_other_rows(), spectrum, plan.last_steps)

        masks = [training for training in trainings for _ in range(targets)]
        fits = zip(regressions, starts, masks, strict=True)
        return network, site.together(*(partial(descend, *each) for each in fits))

    def grow_trees(number: int, target: int) -> Forest:
        training = trainings[number]
        return grow(site, task, target, training, held_out, fit=number, fits=len(trainings), rounds=plan.tree_rounds)

    places = product(range(len(trainings)), range(targets))
    (network, fits), *forests = site.together(fit_network, *(partial(site.shared, grow_trees, *at) for at in places))
    pairs = zip(fits, forests, strict=True)
    blends = site.together(*(partial(site.shared, _blend, *own, forest, held_out | common) for own, forest in pairs))
    return network, [tuple(blends[first : first + targets]) for first in range(0, len(blends), targets)]


def _blend(whole: Regression, first: Descent, last: Descent, forest: Forest, held_out: Booleans) -> Blend:
    """Blends one target's network and trees. `first` is the network without the held-out rows, and `last` with them."""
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


def _describe(plan: Plan, network: Network, blends: tuple[Blend, ...]) -> str:
    """Says what was fitted, for the report's methods paragraph."""
    settings, features = plan.settings, network.features
    read = ["the inputs, " + ("min-max scaled" if settings.inputs == "min-max" else "scaled by z-score and rank")]
    if settings.layers:
        layers = counted(settings.layers, "sparse autoencoder layer")
        read.append(f"the codes of {layers} of {settings.width} units, with {settings.connections} connections")
    if len(features.steps):
        read.append("a piecewise-linear encoding of the numbers")
    if len(features.waves):
        read.append(f"{len(features.waves)} random features")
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
