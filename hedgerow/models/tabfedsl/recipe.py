"""How the subset autoencoder is shaped and trained, and the recipes that follow from a table's shape."""

from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil, log, log2

import numpy as np
from numpy.typing import NDArray

from hedgerow.storage.records import Singles

Shape = tuple[int, int]

LEAK = 0.01  # PyTorch's default slope of LeakyReLU below zero
# The default takes a round for so many rows, within limits.
ROWS_PER_ROUND, FEWEST_ROUNDS, MOST_ROUNDS = 1000, 4, 20
# The rows of all its passes together. A large table is held to the most by fewer rounds, which bounds the time, and a
# small one is brought towards the fewest by more epochs in a round.
FEWEST_ROWS_SEEN, MOST_ROWS_SEEN, MOST_LOCAL_EPOCHS = 100_000, 2_400_000, 10


@dataclass(frozen=True)
class Recipe:
    """How one run's autoencoder is shaped and trained. docs/settings.md describes most fields, as keys."""

    inputs: int
    published_order: bool
    scaling: str
    centred: bool
    subsets: int
    overlap: float
    in_place: bool
    width: int
    depth: int
    projection_width: int
    noise: str
    noise_share: float
    noise_sd: float
    dropout: float
    reconstruction_loss: bool
    contrastive_loss: bool
    distance_loss: bool
    temperature: float
    batch_size: int
    learning_rate: float
    local_epochs: int
    rounds: int

    @property
    def subset_columns(self) -> NDArray[np.intp]:
        """One row of input positions for each subset.

        The inputs are cut into equal runs, and each run reaches back into the one before it (the
        first reaches forward). Every input is in a subset, whether or not the cut comes out even.
        """
        run = ceil(self.inputs / self.subsets)
        size = min(self.inputs, run + int(self.overlap * run))
        ends = np.arange(1, self.subsets + 1) * self.inputs // self.subsets
        return np.maximum(ends - size, 0)[:, None] + np.arange(size)

    @property
    def layers(self) -> dict[str, list[Shape]]:
        """The (inputs, outputs) of each layer, by part. A part that no loss reads has none."""
        hidden = [self.width] * self.depth
        projects = self.contrastive_loss or self.distance_loss
        sizes = {
            "encoder": [self.inputs if self.in_place else self.subset_columns.shape[1], *hidden],
            "decoder": [*hidden, self.inputs] if self.reconstruction_loss else [],
            "projection": [self.width, *[self.projection_width] * 2] if projects else [],
        }
        return {part: list(pairwise(units)) for part, units in sizes.items()}

    @property
    def shapes(self) -> list[Shape]:
        """Every layer in the order of the flat weights, the encoder's first."""
        return [shape for part in self.layers.values() for shape in part]

    @property
    def weight_count(self) -> int:
        """How many weights the autoencoder has, with its biases."""
        return sum((inputs + 1) * outputs for inputs, outputs in self.shapes)

    def initial_weights(self, seed: int) -> Singles:
        """Flat weights, each layer's matrix then its bias, uniform within 1 / sqrt(its inputs)."""
        generator = np.random.default_rng(seed)
        layers = [generator.uniform(-1, 1, (inputs + 1) * outputs) / np.sqrt(inputs) for inputs, outputs in self.shapes]
        return np.concatenate(layers, dtype=np.float32)


# TabFedSL gives the rounds, learning rate and temperature. The rest is from the configuration files of SubTab, which
# hold the dropout rate that TabFedSL quotes, and switch it off.
ADULT = Recipe(
    inputs=105,
    published_order=True,
    scaling="standard",
    centred=False,
    subsets=5,
    overlap=0.25,
    in_place=False,
    width=1024,
    depth=2,
    projection_width=1024,
    noise="gaussian",
    noise_share=0.3,
    noise_sd=0.15,
    dropout=0.0,
    reconstruction_loss=True,
    contrastive_loss=False,
    distance_loss=True,
    temperature=0.1,
    batch_size=256,
    learning_rate=0.001,
    local_epochs=1,
    rounds=20,
)
# SubTab says min-max, under which long-tailed counts shrink far below the noise and its own control is out of reach.
BLOG = replace(ADULT, inputs=280, scaling="log", subsets=7, overlap=0.75)
MNIST = replace(
    BLOG,
    inputs=784,
    scaling="min-max",
    subsets=4,
    width=784,
    depth=1,
    projection_width=784,
    noise="swap",
    noise_sd=0.1,
    contrastive_loss=True,
    batch_size=32,
)


def paper_recipe(inputs: int) -> Recipe:
    """The published settings of whichever of the paper's three tables is nearest in width."""
    return replace(min(ADULT, BLOG, MNIST, key=lambda recipe: abs(log(inputs / recipe.inputs))), inputs=inputs)


def default_recipe(inputs: int, rows: int) -> Recipe:
    """Sizes the default's recipe to a table. Rounds are dear, so a small table gets few, of several epochs each."""
    rounds = min(rows // ROWS_PER_ROUND, MOST_ROWS_SEEN // rows, MOST_ROUNDS)
    rounds = max(rounds, FEWEST_ROUNDS)
    return replace(
        MNIST,
        inputs=inputs,
        published_order=False,
        scaling="quantile",
        centred=True,
        in_place=True,
        width=min(max(2 ** ceil(log2(1.5 * inputs)), 128), 1024),
        projection_width=128,
        noise_share=0.2,
        noise_sd=0.15,
        batch_size=128,
        learning_rate=0.003,
        local_epochs=min(ceil(FEWEST_ROWS_SEEN / (rows * rounds)), MOST_LOCAL_EPOCHS),
        rounds=rounds,
    )
