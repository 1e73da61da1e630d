"""TabFedSL at one site: pre-train the encoder on all rows by FedAvg, then fit the head on the labelled ones."""

import math
from dataclasses import replace
from hashlib import sha256

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.errors import RunFailed
from hedgerow.exchange.clipping import Clipping
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.base import Predictor
from hedgerow.models.tabfedsl.encoder import SubsetEncoder, encoder_inputs, input_order
from hedgerow.models.tabfedsl.fit.clustering import agree_neighbourhoods, cost_of_neighbourhoods
from hedgerow.models.tabfedsl.head import ColumnPieces, HeadFeatures, made_up_rows
from hedgerow.models.tabfedsl.plan import MOST_KEPT_NUMBERS, describe, head_steps, plan_encoder, plan_neighbourhoods
from hedgerow.models.tabfedsl.predictor import TabFedSLPredictor, TabFedSLScorePredictor
from hedgerow.models.tabfedsl.settings import TabFedSLSettings
from hedgerow.outcomes.task import Task
from hedgerow.regression.features import Design
from hedgerow.regression.ridge import LinearScore, cost_of_ridge, fit_ridge
from hedgerow.storage.records import Booleans, Floats, Integers, Singles, pack

LARGEST_SQUARED_ERROR, USUAL_LOSS_SHARE = 2.0, 0.25  # of a row's loss: for each input, and of that largest loss
LARGEST_WEIGHT = 1e6


def fit(site: Site, task: Task, settings: TabFedSLSettings, trainings: list[Booleans]) -> list[Predictor]:
    """Fits a model for each mask, as `Learner.fit` describes. They share the encoder, which sees no label."""
    encoder = site.shared(pretrain, site, task, settings) if settings.head != "columns" else None
    return fit_on_features(site, task, settings, trainings, site.shared(agree_features, site, task, settings, encoder))


def agree_features(site: Site, task: Task, settings: TabFedSLSettings, encoder: SubsetEncoder | None) -> HeadFeatures:
    """Agrees what the head reads beside the embedding, if there is one. No label is read."""
    schema = task.schema
    if not schema.targets:
        return HeadFeatures(encoder, None)
    features = HeadFeatures(encoder, _pieces(schema, settings))
    count, width = plan_neighbourhoods(schema, settings, sum(features.blocks))
    if not count:
        return features
    clipping = Clipping.agree(site, task.people, schema.rows, task.groups is not None, published=False)
    return replace(features, neighbourhoods=agree_neighbourhoods(site, task, clipping, count, width, settings.seed))


def fit_on_features(
    site: Site, task: Task, settings: TabFedSLSettings, trainings: list[Booleans], features: HeadFeatures
) -> list[Predictor]:
    """Fits a head for each mask, on features that are already agreed."""
    schema = task.schema
    recipe = site.cached("tabfedsl recipe", lambda: plan_encoder(schema, settings))
    description = describe(recipe, settings, len(features.neighbourhoods.centres) if features.neighbourhoods else 0)
    if not schema.targets:
        return [TabFedSLPredictor(features, (), description)] * len(trainings)
    centres, spreads = site.shared(features.units, schema, settings.seed)

    def standardised(rows: Rows) -> Floats:
        return (features.varying(schema, rows) - centres) / spreads

    def on_the_features(score: LinearScore) -> LinearScore:
        weights = (score.weights[:-1].T / spreads).T
        return replace(score, weights=np.concatenate([weights, [score.weights[-1] - centres @ weights]]))

    design = Design("head", standardised, features.blocks)
    fits = fit_ridge(site, task, trainings, design, head_steps(schema, settings), task.keeps_first)
    return [TabFedSLScorePredictor(features, (), description, tuple(map(on_the_features, own))) for own in fits]


def cost(schema: Schema, settings: TabFedSLSettings, fits: int) -> Cost:
    """Gives an upper bound of the cost. The head may converge early, and a site that sits a round out sends nothing."""
    recipe = plan_encoder(schema, settings)
    rounds, embedding_width = (0, 0) if settings.head == "columns" else (recipe.rounds, recipe.width)
    weights = 4 * recipe.weight_count if rounds else 0
    stages = [Cost(rounds, rounds * weights, weights)]
    if schema.targets:
        pieces = _pieces(schema, settings)
        others = embedding_width + (pieces.width if pieces else 0)
        count, width = plan_neighbourhoods(schema, settings, others)
        stages.append(cost_of_ridge(schema, others + width, fits, head_steps(schema, settings)))
        if count:
            stages.append(cost_of_neighbourhoods(schema, count))
    all_rounds, sizes, largest = zip(*stages, strict=True)
    return Cost(sum(all_rounds), sum(sizes), max(largest))


def _pieces(schema: Schema, settings: TabFedSLSettings) -> ColumnPieces | None:
    return ColumnPieces.of(schema, settings.seed) if settings.head != "embedding" else None


def pretrain(site: Site, task: Task, settings: TabFedSLSettings) -> SubsetEncoder:
    """Trains the autoencoder on every site's rows by FedAvg, and returns its encoder.

    Raises
    ------
    RunFailed
        If the weights run away.
    """
    schema, rows = task.schema, len(task.rows)
    recipe = plan_encoder(schema, settings)
    order = input_order(schema, recipe.published_order)
    clipping = Clipping.agree(site, task.people, schema.rows, task.groups is not None)
    # The most that crafted weights can do is to give a row one unit to itself, with an entry for each input.
    of_gradient = clipping.of_entries("gradient", 1 / math.sqrt(recipe.inputs), recipe.rounds * recipe.local_epochs)
    largest_loss = LARGEST_SQUARED_ERROR * recipe.inputs
    of_loss = clipping.of_entries("loss", USUAL_LOSS_SHARE * largest_loss)
    of_rows = Release("rows", "counts", per_row=clipping.person_rows)
    counted = max(site.perturbed(of_rows, round(clipping.shares.sum())), 1)

    def scaled(some: Rows) -> Singles:
        return encoder_inputs(schema, some, recipe.scaling, order)

    def find_means() -> Singles:
        return np.asarray(scaled(made_up_rows(schema, settings.seed)).mean(axis=0))

    means = site.cached("tabfedsl means", find_means) if recipe.centred else None

    def inputs(batch: Integers) -> Singles:
        if schema.rows * recipe.inputs > MOST_KEPT_NUMBERS:
            found = scaled(task.rows[batch])
        else:
            found = site.cached("tabfedsl inputs", lambda: scaled(task.rows))[batch]
        return found if means is None else found - means

    def train(weights: Singles, number: int, proximal_mu: float) -> tuple[Singles, float]:
        from hedgerow.models.tabfedsl.autoencoder import Autoencoder, GradientNoise, choose_hardware

        if not rows:
            return weights, 0.0
        generator, noise = np.random.default_rng([settings.seed, site.index, number]), None
        if site.perturbation:
            # Whatever changes a step must change its noise, or two updates could be subtracted.
            read = pack(
                (weights, task.row_hashes, clipping.shares, schema, repr((recipe, settings.seed, number, proximal_mu)))
            )
            draws = site.perturbation.uniforms(np.frombuffer(sha256(read).digest(), np.uint32), site.index, number)
            secret = np.random.default_rng((draws * 2**52).astype(np.uint64))
            noise = GradientNoise(site.noise(of_gradient), secret, clipping.shares, largest_loss)
        hardware = choose_hardware(settings.device, settings.precision)
        network = Autoencoder(recipe, weights, generator, hardware, proximal_mu, noise)
        loss = network.train(inputs, rows)
        trained = network.weights.cpu().numpy()
        if not (math.isfinite(loss) and np.abs(trained).max() < LARGEST_WEIGHT):
            raise RunFailed(
                f"The autoencoder's weights became NaN or ran away in FedAvg round {number}. "
                f"Lower learning-rate, which is {recipe.learning_rate:g}."
            )
        return trained, site.perturbed(of_loss, loss * rows, f"round {number}") / counted

    weights = site.fedavg(
        Release("autoencoder", "weights", exact="made from clipped gradients to which the site has added noise"),
        lambda: recipe.initial_weights(settings.seed),
        train,
        rows=counted,
        rounds=recipe.rounds,
        fraction=settings.participation,
        proximal_mu=settings.proximal_mu,
    )
    return SubsetEncoder.of(schema, recipe, weights, means)
