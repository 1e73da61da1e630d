"""Noisy views of a batch: x' = (1 - m) x + m c under a Bernoulli mask m (TabFedSL, eq 1)."""

import numpy as np
from numpy.typing import NDArray

from hedgerow.models.tabfedsl.recipe import Recipe
from hedgerow.records import Singles


def bernoulli(generator: np.random.Generator, share: float, count: int) -> NDArray[np.bool_]:
    """Each draw takes 16 raw bits, which is several times quicker than a random float."""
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
    """Noise is drawn for the masked cells only."""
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
