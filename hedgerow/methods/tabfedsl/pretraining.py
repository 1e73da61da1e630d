"""Train the encoder on every row, labelled or not (TabFedSL, algorithms 1 and 2)."""

import math

import numpy as np

from hedgerow.errors import RunFailed
from hedgerow.methods.site import Site
from hedgerow.methods.tabfedsl.plan import plan_encoder
from hedgerow.methods.task import Task
from hedgerow.models.tabfedsl.encoder import SubsetEncoder, encoder_inputs, input_order
from hedgerow.records import Integers, Singles
from hedgerow.settings.tabfedsl import TabFedSLSettings

# Past this many numbers over all sites, encoded rows are made afresh for each pass instead of being kept.
MOST_KEPT_NUMBERS = 2**27


def pretrain(site: Site, task: Task, settings: TabFedSLSettings) -> SubsetEncoder:
    schema = task.schema
    recipe, order = plan_encoder(schema, settings), input_order(schema)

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
        "autoencoder",
        lambda: recipe.initial_weights(settings.seed),
        train,
        rows=len(task.rows),
        rounds=recipe.rounds,
        fraction=settings.participation,
        proximal_mu=settings.proximal_mu,
    )
    return SubsetEncoder.of(schema, recipe, weights)
