"""Recipes that follow from the table's shape."""

from dataclasses import replace
from math import ceil, log, log2

from hedgerow.models.tabfedsl.recipe import Recipe

# TabFedSL gives the rounds, learning rate, temperature and dropout. The rest is SubTab's.
ADULT = Recipe(
    inputs=105,
    scaling="standard",
    subsets=5,
    overlap=0.25,
    in_place=False,
    width=1024,
    depth=2,
    projection_width=1024,
    noise="gaussian",
    noise_share=0.25,
    noise_sd=0.15,
    dropout=0.2,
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
BLOG = replace(ADULT, inputs=280, scaling="quantile", subsets=7, overlap=0.75)
MNIST = replace(
    BLOG,
    inputs=784,
    scaling="min-max",
    subsets=4,
    width=784,
    depth=1,
    projection_width=784,
    noise="swap",
    noise_share=0.2,
    contrastive_loss=True,
    batch_size=32,
)


def paper_recipe(inputs: int) -> Recipe:
    """The published settings of whichever of the paper's three tables is nearest in width."""
    return replace(min(ADULT, BLOG, MNIST, key=lambda recipe: abs(log(inputs / recipe.inputs))), inputs=inputs)


def default_recipe(inputs: int, rows: int) -> Recipe:
    """A round is dear in a deployment, so a small table gets few rounds, of several epochs each."""
    rounds = min(max(min(rows // 1000, 2_400_000 // rows), 4), 20)
    return Recipe(
        inputs=inputs,
        scaling="quantile",
        subsets=4,
        overlap=0.75,
        in_place=True,
        width=min(max(2 ** ceil(log2(1.5 * inputs)), 128), 1024),
        depth=1,
        projection_width=128,
        noise="swap",
        noise_share=0.2,
        noise_sd=0.15,
        dropout=0.0,
        reconstruction_loss=True,
        contrastive_loss=True,
        distance_loss=True,
        temperature=0.1,
        batch_size=128,
        learning_rate=0.003,
        local_epochs=min(ceil(100_000 / (rows * rounds)), 10),
        rounds=rounds,
    )
