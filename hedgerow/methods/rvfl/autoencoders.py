"""The stacked sparse autoencoders: a random layer `Z`, and a decoder that minimises `|ZU - H|^2 / 2 + l1 |U|_1`."""

from dataclasses import replace
from functools import partial

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.methods.rvfl.admm import LocalSquares, minimise
from hedgerow.methods.site import Site
from hedgerow.models.rvfl.backbone import MOST_FEATURE, Backbone, Layer, link_names, sigmoid
from hedgerow.models.rvfl.draws import Draws
from hedgerow.models.rvfl.inputs import Inputs
from hedgerow.records import Floats
from hedgerow.settings.rvfl import RVFLSettings


def stack(site: Site, rows: Rows, inputs: Inputs, bare: Backbone, settings: RVFLSettings, draws: Draws) -> Backbone:
    """Train the layers in turn on every row, labelled or not."""
    backbone = bare
    for depth in range(1, settings.layers + 1):
        backbone = site.shared(_add_layer, site, rows, inputs, backbone, settings, draws / depth)
    return backbone


def _add_layer(
    site: Site, rows: Rows, inputs: Inputs, backbone: Backbone, settings: RVFLSettings, draws: Draws
) -> Backbone:
    tag = f"autoencoder {len(backbone.encoders) + 1}"
    products = partial(_products, rows, inputs, backbone, site.shared(_random_layer, inputs, backbone, settings, draws))
    if settings.solver == "exact":
        local = LocalSquares.of(*site.sum(tag, products, inputs.schema.rows * MOST_FEATURE))
        site = Site.alone(site.name)
    else:
        local = site.once(lambda: LocalSquares.of(*products()))
    l1 = settings.sparsity * inputs.schema.rows
    decoder = minimise(site, tag, local, l1=l1, steps=settings.admm_steps, tolerance=settings.admm_tolerance)
    return replace(backbone, encoders=(*backbone.encoders, Layer.of(decoder, np.zeros(len(decoder)))))


def _random_layer(inputs: Inputs, backbone: Backbone, settings: RVFLSettings, draws: Draws) -> Layer:
    names = [f"code {number}" for number in range(backbone.code_size)]
    if backbone.dense or not backbone.encoders:
        names = link_names(inputs) + names
    weights = draws.normal(settings.width, names) / np.sqrt(len(names))
    return Layer.of(weights, (draws / "biases").normal(settings.width)[:, 0])


def _products(rows: Rows, inputs: Inputs, backbone: Backbone, random: Layer) -> tuple[Floats, Floats]:
    """`Z'Z` and `Z'H`, all that the decoder needs of the rows."""
    gram, cross = np.zeros((len(random),) * 2), np.zeros(random.weights.shape)
    for encoded, _ in inputs.chunks(rows, np.arange(len(rows))):
        read = backbone.top(backbone.link(encoded))
        hidden = sigmoid(random(read))
        gram += hidden @ hidden.T
        cross += hidden @ read.T
    return gram, cross
