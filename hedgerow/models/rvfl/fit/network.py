"""Fits the default's network: its features, and its output weights for every mask and target.

The fits share one set of features, which reads no label. If the first steps of a fit show that the waves explain much,
it draws its own along the directions that they found, and goes on with those.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.exchange.clipping import Clipping
from hedgerow.exchange.site import Site
from hedgerow.models.rvfl.backbone import bare_backbone
from hedgerow.models.rvfl.features import Features, draw_waves, steps_of
from hedgerow.models.rvfl.fit import tuning
from hedgerow.models.rvfl.fit.autoencoders import stack
from hedgerow.models.rvfl.fit.factors import Factors, agree_factors
from hedgerow.models.rvfl.inputs import Draws, inputs_of
from hedgerow.models.rvfl.plan import FIRST_STEPS, Plan
from hedgerow.models.rvfl.predictor import Network
from hedgerow.outcomes.task import Task
from hedgerow.regression.features import Design
from hedgerow.regression.ridge import Fit, repeats_of, start_fits
from hedgerow.storage.records import Booleans

# What the inputs, codes, waves and ramps are expected to explain before any label is read, at first and once tuned. A
# low share brings more noise, and on a small table such features tell people apart more than they predict.
SHARES, TUNED_SHARES = (1.0, 0.02, 0.15, 0.3), (1.0, 0.02, 0.5, 0.3)
SMALL_SHARES, SMALL_TUNED_SHARES = (1.0, 0.02, 0.03, 0.3), (1.0, 0.02, 0.15, 0.3)


class FittedNetwork(NamedTuple):
    """One mask's `network`, whether it `is_tuned`, and each target's `fits` without the held-out rows and with them."""

    network: Network
    is_tuned: bool
    fits: list[tuple[Fit, Fit]]


def fit_networks(
    site: Site, task: Task, plan: Plan, trainings: list[Booleans], learning: Booleans
) -> list[FittedNetwork]:
    """Fits a network to each mask of `trainings`: to its `learning` rows first, and then to all of them."""
    network, factors = agree_features(site, task, plan)
    schema, network = task.schema, factors.added_to(network)
    shares, tuned_shares = (SHARES, TUNED_SHARES) if plan.held_out else (SMALL_SHARES, SMALL_TUNED_SHARES)
    design = factors.extended(design_of("network", schema, network, shares))
    masks, targets = [training & learning for training in trainings], len(schema.targets)
    of_fits = partial(repeats_of, schema, fits=len(masks), first_is_kept=task.keeps_first)
    starts = start_fits(site, task, design, masks, of_fits(plan.steps + plan.last_steps))

    are_tuned = [False] * len(masks)

    def descended(fits: list[Fit], steps: int) -> list[Fit]:
        return site.together(*(partial(fit.descended, steps) for fit in fits))

    def fit_mask(number: int) -> FittedNetwork:
        own, first_steps = network, min(FIRST_STEPS, plan.steps)
        fits = descended(starts[number * targets : (number + 1) * targets], first_steps - 1)
        repeats = of_fits(1)[number]  # of any one sum of this mask
        searches = [partial(site.shared, tuning.find_pairs, fit, network, repeats) for fit in fits]
        pairs = site.together(*searches) if plan.has_pairs else []
        is_tuned = are_tuned[number] = bool(plan.tuned_steps) and tuning.pays(fits, pairs)
        if all(are_tuned):
            starts[0].regression.release_features()
        if is_tuned:
            own = site.shared(tuning.tuned, network, plan, fits, pairs)
            tuned = factors.extended(design_of(f"network {number + 1}, tuned", schema, own, tuned_shares))
            gradients, earlier = plan.tuned_steps + plan.last_steps, [fit.state for fit in fits]
            fits = start_fits(site, task, tuned, [masks[number]], [repeats * gradients], earlier)
        fits = descended(fits, plan.tuned_steps - 1 if is_tuned else plan.steps - first_steps)
        last_steps, kept = plan.last_steps, fits[0].regression.kept_share
        if last_steps and kept < 1:  # the held-out rows must judge the network of all the others, and not of a sample
            last_steps, fits = 0, descended([_widened(fit, 1 / kept, masks[number]) for fit in fits], last_steps)
        whole = [_widened(fit, 1 / (1 - plan.held_out), trainings[number]) for fit in fits]
        return FittedNetwork(own, is_tuned, list(zip(fits, descended(whole, last_steps), strict=True)))

    return site.together(*(partial(fit_mask, number) for number in range(len(masks))))


def _widened(fit: Fit, times: float, training: Booleans) -> Fit:
    """The same fit, about to go on with all the `training` rows, which are so many `times` those that it has read."""
    regression = replace(fit.regression, training=training, is_sampled=False)
    return Fit(regression, fit.spectrum, fit.state.on_more_rows(times - 1))


def agree_features(site: Site, task: Task, plan: Plan) -> tuple[Network, Factors]:
    """Agrees the features that read no label: the network's, and any factors to add to them."""
    network, factors = site.together(
        *(partial(site.shared, agree, site, task, plan) for agree in (_agree_network, agree_factors))
    )
    return network, factors


def _agree_network(site: Site, task: Task, plan: Plan) -> Network:
    """Trains the autoencoders on every row, labelled or not, and draws the other features."""
    settings = plan.settings
    inputs, draws = inputs_of(task.schema, settings.inputs), Draws(str(settings.seed))
    backbone = bare_backbone(inputs, draws, settings.connections == "dense")
    if settings.layers:
        clipping = Clipping.agree(site, task.people, task.schema.rows, task.groups is not None)
        backbone = stack(site, task, clipping, inputs, backbone, settings, draws / "autoencoders")
    features = Features.of(draw_waves(inputs, plan.first_waves, draws), steps_of(inputs, plan.ramps))
    return Network(settings.inputs, backbone, features)


def design_of(name: str, schema: Schema, network: Network, shares: tuple[float, ...]) -> Design:
    """The network's features. An input and its ramps share their column's penalty."""
    inputs, backbone, features = inputs_of(schema, network.scaling), network.backbone, network.features
    blocks = backbone.link_size, backbone.code_size, len(features.waves), len(features.steps)
    columns = np.full(sum(blocks), -1)
    if backbone.link_size == len(inputs.names):
        columns[: backbone.link_size] = inputs.column
    columns[sum(blocks[:-1]) :] = inputs.column[features.steps[:, 0, 0].astype(np.int64)]
    return Design(name, partial(network, schema), blocks, shares, columns)
