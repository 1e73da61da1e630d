"""Trains D-sdRVFL at one site: the label-free layers and the feature search side by side, and then the heads.

Each sparse autoencoder has a random layer `Z`, and a decoder that minimises `|ZU - H|^2 / 2 + l1 |U|_1`.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.base import Predictor
from hedgerow.models.rvfl.backbone import MOST_FEATURE, Backbone, Kernel, Layer, bare_backbone, link_names, sigmoid
from hedgerow.models.rvfl.cost import batches
from hedgerow.models.rvfl.cost import cost as cost_of_default
from hedgerow.models.rvfl.description import describe
from hedgerow.models.rvfl.fit import paper
from hedgerow.models.rvfl.fit.admm import LocalSquares, minimise
from hedgerow.models.rvfl.fit.head import fit_head
from hedgerow.models.rvfl.fit.rows import TargetFit
from hedgerow.models.rvfl.fit.search import FeatureSearch, search
from hedgerow.models.rvfl.inputs import Draws, InputEncoding, inputs_of
from hedgerow.models.rvfl.likelihood import unweighted
from hedgerow.models.rvfl.plan import within_cap
from hedgerow.models.rvfl.predictor import Head, RVFLPredictor
from hedgerow.models.rvfl.ridge import GramSums
from hedgerow.models.rvfl.settings import RVFLSettings
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans, Floats


def fit(site: Site, task: Task, settings: RVFLSettings, trainings: list[Booleans]) -> list[Predictor]:
    """Fits a model for each mask, as `Learner.fit` describes. They share the backbone, which reads no label."""
    if not settings.uses_likelihood:
        return paper.fit(site, task, settings, trainings)
    inputs = inputs_of(task.schema, settings.inputs)
    draws = Draws(str(settings.seed))
    in_turn = batches(task.schema, settings, len(trainings))
    plans = [plan for batch in in_turn for plan in batch]
    settings = within_cap(task.schema, settings)
    bare = site.shared(bare_backbone, inputs, draws, settings.connections == "dense")
    landmarks = max(plan.landmarks.most for plan in plans)

    def label_free() -> Backbone:
        stacked, kernel = site.together(
            partial(site.shared, stack, site, task.rows, inputs, bare, settings, draws / "autoencoders"),
            partial(site.shared, place_landmarks, site, task.rows, inputs, bare, landmarks, draws / "landmarks"),
        )
        return replace(bare, encoders=stacked.encoders, kernel=kernel)

    def features(problem: TargetFit) -> FeatureSearch:
        return search(problem, bare)

    def head(problem: TargetFit, backbone: Backbone, found: FeatureSearch) -> Head:
        return fit_head(problem, bare, backbone, found)

    def trained(earlier: Backbone | None) -> Backbone:
        return earlier or site.shared(label_free)

    backbone, heads = None, []
    for batch in in_turn:
        problems = [
            TargetFit(site, task.for_fit(number), inputs, plan, training, draws)
            for plan in batch
            for number, training in enumerate(trainings)
        ]
        backbone, *found = site.together(
            partial(trained, backbone),
            *(partial(site.shared, features, problem) for problem in problems),
        )
        pairs = zip(problems, found, strict=True)
        heads += site.together(*(partial(site.shared, head, problem, backbone, own) for problem, own in pairs))
    assert backbone is not None
    by_fit = [tuple(heads[number :: len(trainings)]) for number in range(len(trainings))]
    return [RVFLPredictor(settings.inputs, backbone, own, describe(settings, plans, backbone, own)) for own in by_fit]


def cost(schema: Schema, settings: RVFLSettings, fits: int) -> Cost:
    """Gives an upper estimate of the cost of this many fits."""
    return (cost_of_default if settings.uses_likelihood else paper.cost)(schema, settings, fits)


def stack(
    site: Site, rows: Rows, inputs: InputEncoding, bare: Backbone, settings: RVFLSettings, draws: Draws
) -> Backbone:
    """Trains the autoencoders in turn on every row, labelled or not, and returns the backbone with their encoders."""
    backbone = bare
    for depth in range(1, settings.layers + 1):
        backbone = site.shared(_add_layer, site, rows, inputs, backbone, settings, draws / depth)
    return backbone


def _add_layer(
    site: Site, rows: Rows, inputs: InputEncoding, backbone: Backbone, settings: RVFLSettings, draws: Draws
) -> Backbone:
    tag = f"autoencoder {len(backbone.encoders) + 1}"
    products = partial(_products, rows, inputs, backbone, site.shared(_random_layer, inputs, backbone, settings, draws))
    if settings.solver == "exact":
        local = LocalSquares.of(*site.sum(Release(tag, "moments", bound=inputs.schema.rows * MOST_FEATURE), products))
        site = Site.alone(site.name)
    else:
        local = site.once(lambda: LocalSquares.of(*products()))
    l1 = settings.sparsity * inputs.schema.rows
    decoder = minimise(site, tag, local, l1=l1, steps=settings.admm_steps, tolerance=settings.admm_tolerance)
    return replace(backbone, encoders=(*backbone.encoders, Layer.of(decoder, np.zeros(len(decoder)))))


def _random_layer(inputs: InputEncoding, backbone: Backbone, settings: RVFLSettings, draws: Draws) -> Layer:
    names = [f"code {number}" for number in range(backbone.code_size)]
    if backbone.dense or not backbone.encoders:
        names = link_names(inputs) + names
    weights = draws.normal(settings.width, names) / np.sqrt(len(names))
    return Layer.of(weights, (draws / "biases").normal(settings.width)[:, 0])


def _products(rows: Rows, inputs: InputEncoding, backbone: Backbone, random: Layer) -> tuple[Floats, Floats]:
    """`Z'Z` and `Z'H`, all that the decoder needs of the rows."""
    gram, cross = np.zeros((len(random),) * 2), np.zeros(random.weights.shape)
    for encoded, _ in inputs.chunks(rows, np.arange(len(rows))):
        read = backbone.top(backbone.link(encoded))
        hidden = sigmoid(random(read))
        gram += hidden @ hidden.T
        cross += hidden @ read.T
    return gram, cross


def place_landmarks(
    site: Site, rows: Rows, inputs: InputEncoding, bare: Backbone, count: int, draws: Draws
) -> Kernel | None:
    """Draws the kernel's landmarks from a Gaussian with the shape of the network's rows, in one sum."""
    if not count:
        return None

    def own_term() -> GramSums:
        links = (bare.link(encoded) for encoded, _ in inputs.chunks(rows, np.arange(len(rows))))
        return GramSums.over((link, unweighted(np.zeros((0, link.shape[1])))) for link in links)

    release = Release("covariance", "moments", bound=inputs.schema.rows * MOST_FEATURE**2)
    moments = site.sum(release, own_term).moments()
    return Kernel.drawn(moments.means, moments.gram / moments.rows, draws.normal(count, link_names(inputs)))
