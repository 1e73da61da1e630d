"""The trained encoder, and the noisy views that it is trained on. Both need only NumPy.

A view is x' = (1 - m) x + m c under a Bernoulli mask m (TabFedSL, eq 1).
"""

import re
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from hedgerow.data.cells import name_key
from hedgerow.data.encoding import Rows, clipped, indicators, input_columns, min_max, standardise
from hedgerow.data.schema import Schema
from hedgerow.models.tabfedsl.recipe import LEAK, Recipe
from hedgerow.numerics.threads import matmul
from hedgerow.storage.records import Floats, Integers, Singles, record

BLANK = -1  # in an order of inputs, a place that always holds 0


def input_order(schema: Schema, published: bool = False) -> Integers:
    """By column name, with `x2` before `x10`, so that numbered neighbours and a column's levels share a subset.

    The `published` order is SubTab's. The numbers come last, and a constant column keeps its place as a blank. Subsets
    share their weights, so without the blanks an image's subsets would no longer start at the same place in a line.
    """
    names = input_columns(schema)
    blanks = [name for name, reason in schema.left_out.items() if published and reason.is_constant]
    first = {column.name for column in schema.categorical if published}
    keys = [
        (name not in first, re.sub(r"\d+", lambda digits: digits[0].zfill(20), name_key(name)))
        for name in names + blanks
    ]
    order = np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)
    return np.where(order < len(names), order, BLANK)


def quantile_scale(schema: Schema, rows: Rows) -> Floats:
    """Each number's place among its column's knots, from 0 to 1, then the indicators.

    A long tail cannot swamp the other columns, and a very frequent value takes one step only.
    """
    numbers = np.asfortranarray(clipped(schema, rows))
    for values, column in zip(numbers.T, schema.numeric, strict=True):
        values[:] = np.interp(values, column.knots, np.linspace(0, 1, len(column.knots)))
    return np.hstack([numbers, indicators(schema, rows)])


def log_scale(schema: Schema, rows: Rows) -> Floats:
    """Each number's sign(x) log(1 + |x|), from 0 to 1 over its column's range, then the indicators. It suits counts."""
    ends = np.array([(column.low, column.high) for column in schema.numeric]).reshape(-1, 2).T
    (low, high), numbers = (np.sign(values) * np.log1p(np.abs(values)) for values in (ends, clipped(schema, rows)))
    return np.hstack([(numbers - low) / np.where(high > low, high - low, 1), indicators(schema, rows)])


SCALINGS = {"quantile": quantile_scale, "standard": standardise, "min-max": min_max, "log": log_scale}


def encoder_inputs(schema: Schema, rows: Rows, scaling: str, order: Integers) -> Singles:
    """Scales rows and puts their inputs in this order, as a (rows, inputs) matrix."""
    inputs = np.empty((len(rows), len(order)), np.float32)
    for place, chunk in rows.chunks():
        inputs[place] = SCALINGS[scaling](schema, chunk)[:, order]
    inputs[:, order == BLANK] = 0
    return inputs


@record(stored="SubsetEncoder")
class SubsetEncoder:
    """The trained encoder, which embeds a row as the mean of its outputs over subsets of the inputs.

    Attributes
    ----------
    scaling
        The name of the inputs' scaling.
    order
        The input at each position.
    subsets
        A row of positions for each subset.
    in_place
        Whether a subset keeps its place in the whole row, and so has weights of its own.
    layers
        Each layer's matrix and bias.
    means
        What is subtracted from the input at each position, if anything.
    """

    scaling: str
    order: Integers
    subsets: Integers
    in_place: bool
    layers: tuple[tuple[Singles, Singles], ...]
    means: Singles | None = None

    @staticmethod
    def of(schema: Schema, recipe: Recipe, weights: Singles, means: Singles | None = None) -> "SubsetEncoder":
        """Keep the encoder's part of the autoencoder's flat weights."""
        layers, start = [], 0
        for inputs, outputs in recipe.layers["encoder"]:
            layer = weights[start : start + (inputs + 1) * outputs].reshape(inputs + 1, outputs)
            layers.append((layer[:-1], layer[-1]))
            start += layer.size
        order = input_order(schema, recipe.published_order)
        return SubsetEncoder(recipe.scaling, order, recipe.subset_columns, recipe.in_place, tuple(layers), means)

    @property
    def width(self) -> int:
        """How many numbers an embedding has."""
        return len(self.layers[-1][1])

    def embed(self, schema: Schema, rows: Rows) -> Singles:
        """Each row's mean, over its clean subsets, of the encoder's output."""
        embedding = np.empty((len(rows), self.width), np.float32)
        for place, chunk in rows.chunks():
            inputs = encoder_inputs(schema, chunk, self.scaling, self.order)
            if self.means is not None:
                inputs -= self.means
            mean = reduce(np.add, (self._activations(inputs, slice(run[0], run[-1] + 1)) for run in self.subsets))
            mean /= len(self.subsets)
            # A deep encoder's last layer is linear, so it is applied once, after the mean.
            embedding[place] = mean @ self.layers[-1][0] + self.layers[-1][1] if len(self.layers) > 1 else mean
        return embedding

    def _activations(self, inputs: Singles, subset: slice) -> Singles:
        units = inputs[:, subset]
        for depth, (matrix, bias) in enumerate(self.layers[:-1] or self.layers):
            units = matmul(units, matrix[subset] if self.in_place and depth == 0 else matrix)
            units += bias
            np.maximum(units, LEAK * units, out=units)
        return units


def bernoulli(generator: np.random.Generator, share: float, count: int) -> NDArray[np.bool_]:
    """Draws a mask with this share true. Each draw takes 16 raw bits, which is far quicker than a random float."""
    bits = generator.bit_generator.random_raw(count // 4 + 1).view(np.uint16)[:count]
    return np.asarray(bits < round(share * 2**16))


def noisy_views(batch: Singles, recipe: Recipe, generator: np.random.Generator) -> Singles:
    """The batch's subsets as (subsets, rows, encoder inputs). In place, each is the whole row with zeros outside it."""
    runs = [slice(run[0], run[-1] + 1) for run in recipe.subset_columns]
    subsets = np.array([batch[:, run] for run in runs], order="C")
    if recipe.noise != "none":
        _corrupt(subsets, recipe, generator)
    if not recipe.in_place:
        return subsets
    views = np.zeros((len(runs), *batch.shape), np.float32)
    for view, run, subset in zip(views, runs, subsets, strict=True):
        view[:, run] = subset
    return views


def _corrupt(subsets: Singles, recipe: Recipe, generator: np.random.Generator) -> None:
    """Replaces or disturbs a random share of the subsets' cells, in place, with the recipe's kind of noise."""
    _, rows, columns = subsets.shape
    cells = subsets.reshape(-1)
    masked = np.flatnonzero(bernoulli(generator, recipe.noise_share, cells.size))
    if recipe.noise == "gaussian":
        cells[masked] += recipe.noise_sd * generator.standard_normal(len(masked), np.float32)
    elif recipe.noise == "swap":
        donors = generator.integers(rows, size=len(masked))
        cells[masked] = cells[masked + (donors - masked // columns % rows) * columns]
    else:
        cells[masked] = 0
