"""The stacked sparse autoencoders, which read every row and no label.

Each has a random layer `Z`, and a decoder that minimises `|ZU - H|^2 / 2 + l1 |U|_1`, where `H` is its input.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hedgerow.exchange.clipping import Clipping, Units
from hedgerow.exchange.site import Site
from hedgerow.models.rvfl.backbone import Backbone, Layer, link_names, sigmoid
from hedgerow.models.rvfl.fit.admm import LocalSquares, minimise
from hedgerow.models.rvfl.fit.products import Chunk, Products
from hedgerow.models.rvfl.inputs import Draws, InputEncoding, made_up_inputs
from hedgerow.models.rvfl.settings import RVFLSettings
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Floats, Singles


def stack(
    site: Site,
    task: Task,
    clipping: Clipping,
    inputs: InputEncoding,
    bare: Backbone,
    settings: RVFLSettings,
    draws: Draws,
) -> Backbone:
    """Trains the autoencoders in turn, and returns the backbone with their encoders."""

    def add_layer(backbone: Backbone, depth: int) -> Backbone:
        tag, random = f"autoencoder {depth}", site.shared(_random_layer, inputs, backbone, settings, draws / depth)

        def sides(encoded: Singles) -> tuple[Floats, Floats]:
            read = backbone.top(backbone.link(encoded))
            return sigmoid(random(read)), read

        def chunks() -> Iterator[Chunk]:
            for encoded, rows in inputs.chunks(task.rows, np.arange(len(task.rows))):
                yield *sides(encoded), rows

        def squares() -> LocalSquares:
            hidden, read = map(Units.of, sides(made_up_inputs(inputs, draws)))
            products = Products(site, clipping, tag, hidden, read)
            gram, cross = products.summed(chunks()) if settings.solver == "exact" else products.own(chunks())
            return LocalSquares.of(gram[:-1, :-1], cross[:-1])  # the decoder has no intercept

        solver = Site.alone(site.name) if settings.solver == "exact" else site
        l1, local = settings.sparsity * task.schema.rows, site.once(squares)
        decoder = minimise(solver, tag, local, l1=l1, steps=settings.admm_steps, tolerance=settings.admm_tolerance)
        return replace(backbone, encoders=(*backbone.encoders, Layer.of(decoder, np.zeros(len(decoder)))))

    backbone = bare
    for depth in range(1, settings.layers + 1):
        backbone = site.shared(add_layer, backbone, depth)
    return backbone


def _random_layer(inputs: InputEncoding, backbone: Backbone, settings: RVFLSettings, draws: Draws) -> Layer:
    names = [f"code {number}" for number in range(backbone.code_size)]
    if backbone.dense or not backbone.encoders:
        names = link_names(inputs) + names
    weights = draws.normal(settings.width, names) / np.sqrt(len(names))
    return Layer.of(weights, (draws / "biases").normal(settings.width)[:, 0])
