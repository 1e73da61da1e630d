"""Finds the *factors*: the few directions along which many columns vary together. No label is read.

A few labels cannot weigh each column by itself, least of all under noise. But columns that vary together often measure
one thing, and an outcome is more likely to follow that thing than any one column's error. The unlabelled rows show
which columns those are. The evidence then decides how far the factors are trusted, as it does for every block.
"""

from dataclasses import replace

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.exchange.clipping import Clipping
from hedgerow.exchange.site import Site
from hedgerow.models.rvfl.backbone import Layer, bare_backbone
from hedgerow.models.rvfl.features import FACTOR_SPREAD
from hedgerow.models.rvfl.inputs import Draws, inputs_of, made_up_inputs
from hedgerow.models.rvfl.plan import MOST_FACTORS, Plan
from hedgerow.models.rvfl.predictor import Network
from hedgerow.numerics.components import settled
from hedgerow.outcomes.task import Task
from hedgerow.regression.covariance import Covariance, agree_covariance
from hedgerow.regression.features import Design
from hedgerow.storage.records import Floats, record

LEAST_VARIANCE = 1.2  # of a factor, where one column has 1. What it has beyond the least is its *excess*.
EXCESS_POWER = 0.25  # of its excess, which a factor is expected to explain in proportion to
SHARE_PER_EXCESS, MOST_SHARE = 0.2, 8.0  # of what all the inputs are expected to explain
RADIUS_SHARE = 0.05  # of what the factors are


@record
class Factors:
    """The `layer` that gives the factors from the link, if there are any, and the `share` that is expected of them."""

    layer: Layer | None = None
    share: float = 0.0

    def added_to(self, network: Network) -> Network:
        """Give the network that reads them too."""
        return replace(network, features=replace(network.features, factors=self.layer))

    def extended(self, design: Design) -> Design:
        """Give that network's design, from that of its other features. The factors and their radius are two blocks."""
        if self.layer is None:
            return design
        assert design.shares is not None and design.columns is not None
        return replace(
            design,
            blocks=(*design.blocks, len(self.layer), 1),
            shares=(*design.shares, self.share, RADIUS_SHARE * self.share),
            columns=np.append(design.columns, np.full(len(self.layer) + 1, -1)),
        )


def agree_factors(site: Site, task: Task, plan: Plan) -> Factors:
    """Find the factors in one sum, if the plan has any."""
    if not plan.has_factors(task.schema):
        return Factors()
    inputs, draws = inputs_of(task.schema, plan.settings.inputs), Draws(str(plan.settings.seed))
    backbone = bare_backbone(inputs, draws, dense=False)

    def read(rows: Rows) -> Floats:
        return backbone.link(inputs.encode(rows)).T

    clipping = Clipping.agree(site, task.people, task.schema.rows, task.groups is not None, published=False)
    return factors_of(agree_covariance(site, task, clipping, read, backbone.link(made_up_inputs(inputs, draws)).T))


def factors_of(covariance: Covariance) -> Factors:
    """Take the principal components that are larger than independent columns, sampling and noise would make them."""
    variances, axes = np.linalg.eigh(covariance.matrix)
    column = max(variances.mean(), 1)  # above 1 where several inputs share a place in the link
    by_chance = (1 + np.sqrt(max(variances.sum(), 0) / column / covariance.people)) ** 2  # Marchenko and Pastur's edge
    least = column * max(by_chance, LEAST_VARIANCE) + covariance.edge
    excess = (variances - max(least, variances[:-MOST_FACTORS].max(initial=0))) / column
    kept = excess > 1e-6
    if not kept.any():
        return Factors()
    parts = excess[kept] ** EXCESS_POWER
    weights = settled(axes[:, kept], FACTOR_SPREAD * np.sqrt(parts / parts.mean() / variances[kept])).T
    layer = Layer.of(weights, -weights @ covariance.mean)
    return Factors(layer, min(SHARE_PER_EXCESS * float(excess[kept].sum()), MOST_SHARE))
