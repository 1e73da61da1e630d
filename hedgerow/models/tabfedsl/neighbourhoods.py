"""Features that vary slowly along the clusters of the unlabelled rows, so that a few labels spread through each.

Many *centres* cover the rows, and each is linked to its nearest others. The leading eigenvectors of that graph give the
centres coordinates (Belkin and Niyogi, 2004), and a row takes those of its nearest centres (Liu, He and Chang, 2010).
"""

import math

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.models.tabfedsl.encoder import encoder_inputs, input_order
from hedgerow.numerics.components import settled
from hedgerow.storage.records import Floats, Integers, Singles, record

MOST_INPUTS, MOST_AXES = 1024, 40
WHITENING = 0.1  # the power of its variance by which an axis is divided
CENTRES_OF_A_ROW, LINKS_OF_A_CENTRE = 5, 8
MOST_COORDINATES, CENTRES_PER_COORDINATE = 64, 4
WALK_STEPS = 6  # of a random walk on the graph. A coordinate is weighted by what is left of it after these.
SPREAD = 0.5  # the root mean square of a feature


def clustered_inputs(schema: Schema, rows: Rows) -> Singles:
    """The inputs by which rows are near or far. Their logarithms keep a long tail from deciding every distance."""
    order = input_order(schema)
    return encoder_inputs(schema, rows, "log", order[:: math.ceil(len(order) / MOST_INPUTS)])


@record(stored="Neighbourhoods")
class Neighbourhoods:
    """Gives a row the coordinates of its nearest centres.

    Attributes
    ----------
    mean, axes
        What turns a row's `clustered_inputs` into a point.
    centres
        The centres, as (centres, axes).
    coordinates
        Each centre's coordinates in the graph.
    """

    mean: Floats
    axes: Floats
    centres: Floats
    coordinates: Floats

    @property
    def width(self) -> int:
        """How many features it gives."""
        return int(self.coordinates.shape[1])

    def encode(self, schema: Schema, rows: Rows) -> Floats:
        """The rows' features, as (rows, width). Every row has the same length."""
        features = np.empty((len(rows), self.width))
        for place, chunk in rows.chunks():
            points = (clustered_inputs(schema, chunk) - self.mean) @ self.axes
            nearest, weights = _nearest(closeness(points, self.centres), CENTRES_OF_A_ROW)
            features[place] = np.einsum("rn,rnc->rc", weights, self.coordinates[nearest])
        return np.asarray(features * SPREAD / np.sqrt((features**2).mean(axis=1, keepdims=True) + 1e-18))


def principal_axes(covariance: Floats, edge: float) -> Floats:
    """Gives the leading axes of a covariance, above its noise's `edge`. Along them, a typical row has length 1."""
    variances, axes = np.linalg.eigh(covariance)
    cut = variances[-MOST_AXES - 1] if len(variances) > MOST_AXES else 0
    kept = variances > max(cut, edge) + 1e-9
    kept[-1] = True
    variances = np.maximum(variances[kept], 1e-9)
    return settled(axes[:, kept], variances**-WHITENING / math.sqrt((variances ** (1 - 2 * WHITENING)).sum()))


def closeness(points: Floats, centres: Floats) -> Floats:
    """Minus half of each point's squared distance from each centre, but for a constant of the point."""
    products = points @ centres.T
    products -= (centres**2).sum(axis=1) / 2
    return np.asarray(products)


def graph_coordinates(centres: Floats, most: int) -> Floats:
    """Gives the centres at most so many coordinates, in which those that a short walk connects are close."""
    near = closeness(centres, centres)
    np.fill_diagonal(near, -np.inf)
    links = np.zeros_like(near)
    np.put_along_axis(links, *_nearest(near, LINKS_OF_A_CENTRE), axis=1)
    links += links.T
    roots = np.sqrt(links.sum(axis=1))[:, None]
    values, vectors = np.linalg.eigh(links / roots / roots.T)
    kept = values > max(values[-most - 1], 0) + 1e-9
    kept[-1] = True
    return np.asarray(settled(vectors[:, kept], values[kept] ** WALK_STEPS) / roots)


def _nearest(near: Floats, count: int) -> tuple[Integers, Floats]:
    """Each row's nearest columns, with weights that add up to 1 and fall to 0 at the next nearest."""
    order = np.argpartition(near, -count - 1, axis=1)[:, -count - 1 :]
    values = np.take_along_axis(near, order, axis=1)
    leads = values[:, 1:] - values[:, :1] + 1e-12
    return order[:, 1:], leads / leads.sum(axis=1, keepdims=True)
