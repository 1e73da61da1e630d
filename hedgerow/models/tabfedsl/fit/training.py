"""TabFedSL at one site: pre-train the encoder on all rows by FedAvg, then fit the head on the labelled ones."""

import math
from functools import partial

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.errors import RunFailed
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.base import Predictor
from hedgerow.models.tabfedsl.encoder import SubsetEncoder, encoder_inputs, input_order
from hedgerow.models.tabfedsl.fit.head import HeadRows, fit_heads
from hedgerow.models.tabfedsl.head import SHARPENINGS, ColumnPieces, HeadFeatures
from hedgerow.models.tabfedsl.plan import MOST_KEPT_NUMBERS, describe, head_size, plan_encoder, plan_head
from hedgerow.models.tabfedsl.predictor import TabFedSLPredictor, TabFedSLScorePredictor
from hedgerow.models.tabfedsl.settings import TabFedSLSettings
from hedgerow.outcomes.task import Task
from hedgerow.regression.features import Design
from hedgerow.regression.ridge import cost_of_ridge, fit_ridge
from hedgerow.storage.records import Booleans, Integers, Singles


def fit(site: Site, task: Task, settings: TabFedSLSettings, trainings: list[Booleans]) -> list[Predictor]:
    """Fits a model for each mask, as `Learner.fit` describes. They share the encoder, which sees no label."""
    encoder = site.shared(pretrain, site, task, settings) if settings.head != "columns" else None
    return fit_on_encoder(site, task, settings, trainings, encoder)


def fit_on_encoder(
    site: Site, task: Task, settings: TabFedSLSettings, trainings: list[Booleans], encoder: SubsetEncoder | None
) -> list[Predictor]:
    """Fits a head for each mask, on an encoder that is already trained, or on the columns alone."""
    schema = task.schema
    recipe = site.cached("tabfedsl recipe", lambda: plan_encoder(schema, settings))
    if not schema.targets:
        return [TabFedSLPredictor(HeadFeatures(encoder, None), (), describe(recipe, settings, []))] * len(trainings)
    features = HeadFeatures(encoder, site.shared(_pieces, schema, settings))
    if settings.outcome == "number":
        blocks = tuple(filter(None, [features.embedding_width, features.width - 1 - features.embedding_width]))
        fits = fit_ridge(site, task, trainings, Design("head", partial(features.varying, schema), blocks), steps=10)
        return [TabFedSLScorePredictor(features, (), describe(recipe, settings, []), own) for own in fits]
    plan = plan_head(schema, settings, features.width)
    heads = site.shared(fit_heads, HeadRows(site, task, features, trainings), plan)
    return [
        TabFedSLPredictor(features, tuple(head.weights for head in own), describe(recipe, settings, list(own)))
        for own in zip(*heads, strict=True)
    ]


def cost(schema: Schema, settings: TabFedSLSettings, fits: int) -> Cost:
    """Gives an upper bound of the cost. The head may converge early, and a site that sits a round out sends nothing."""
    recipe = plan_encoder(schema, settings)
    rounds, embedding_width = (0, 0) if settings.head == "columns" else (recipe.rounds, recipe.width)
    messages = [4 * recipe.weight_count] * rounds
    if schema.targets:
        pieces = _pieces(schema, settings)
        width = embedding_width + (pieces.width if pieces else 0) + 1
        if settings.outcome == "number":
            head = cost_of_ridge(schema, width - 1, fits, steps=10)
            sent, largest = sum(messages) + head.bytes_per_site, max([*messages, head.largest_message])
            return Cost(len(messages) + head.rounds, sent, largest)
        plan = plan_head(schema, settings, width)
        # Each output's weights travel with a curvature and at most one loss.
        final = 8 * fits * head_size(schema, width + 2)
        search = final * len(plan.penalties) * len(plan.shares) * plan.folds
        messages += [4 * width * (width + 1), *[final] * plan.final_steps]
        validation = search // head_size(schema, width + 2) * len(schema.targets) * len(SHARPENINGS)
        messages += [*[search] * plan.search_steps, validation] if plan.folds else []
    return Cost(len(messages), sum(messages), max(messages, default=0))


def _pieces(schema: Schema, settings: TabFedSLSettings) -> ColumnPieces | None:
    return ColumnPieces.of(schema, settings.seed) if settings.head != "embedding" else None


def pretrain(site: Site, task: Task, settings: TabFedSLSettings) -> SubsetEncoder:
    """Trains the autoencoder on every site's rows by FedAvg, and returns its encoder.

    Raises
    ------
    RunFailed
        If the loss stops being finite.
    """
    schema = task.schema
    recipe = plan_encoder(schema, settings)
    order = input_order(schema, recipe.published_order)

    def inputs(batch: Integers) -> Singles:
        if schema.rows * recipe.inputs > MOST_KEPT_NUMBERS:
            return encoder_inputs(schema, task.rows[batch], recipe.scaling, order)
        return site.cached("tabfedsl inputs", lambda: encoder_inputs(schema, task.rows, recipe.scaling, order))[batch]

    def train(weights: Singles, number: int, proximal_mu: float) -> tuple[Singles, float]:
        from hedgerow.models.tabfedsl.autoencoder import Autoencoder, choose_hardware

        generator = np.random.default_rng([settings.seed, site.index, number])
        hardware = choose_hardware(settings.device, settings.precision)
        network = Autoencoder(recipe, weights, generator, hardware, proximal_mu)
        loss = network.train(inputs, len(task.rows))
        trained = network.weights.cpu().numpy()
        if not (math.isfinite(loss) and np.isfinite(trained).all()):
            raise RunFailed(
                f"The autoencoder's loss became NaN or infinite in FedAvg round {number}. "
                f"Lower learning-rate, which is {recipe.learning_rate:g}."
            )
        return trained, loss

    weights = site.fedavg(
        Release("autoencoder", "weights"),
        lambda: recipe.initial_weights(settings.seed),
        train,
        rows=len(task.rows),
        rounds=recipe.rounds,
        fraction=settings.participation,
        proximal_mu=settings.proximal_mu,
    )
    return SubsetEncoder.of(schema, recipe, weights)
