"""Everything that decides how the subset autoencoder is shaped and trained."""

from dataclasses import dataclass
from itertools import pairwise
from math import ceil

import numpy as np
from numpy.typing import NDArray

from hedgerow.records import Singles

Shape = tuple[int, int]

LEAK = 0.01


@dataclass(frozen=True)
class Recipe:
    """The settings of one run with nothing left to follow from the table."""

    inputs: int
    scaling: str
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
        return sum((inputs + 1) * outputs for inputs, outputs in self.shapes)

    def initial_weights(self, seed: int) -> Singles:
        """Flat weights, each layer's matrix then its bias, uniform within 1 / sqrt(its inputs)."""
        generator = np.random.default_rng(seed)
        layers = [generator.uniform(-1, 1, (inputs + 1) * outputs) / np.sqrt(inputs) for inputs, outputs in self.shapes]
        return np.concatenate(layers, dtype=np.float32)
