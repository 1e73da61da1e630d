"""What one hop does. Values have a row for each node, and a row is updated from its own and its neighbours' alone."""

import math

import numpy as np

from hedgerow.storage.records import Floats
from hedgerow.strategies.graphs import Graph


def mix(graph: Graph, values: Floats) -> Floats:
    """x_i <- sum_j w_ij x_j. The sparse weights hold an entry only for a node itself and for its links."""
    return np.asarray(graph.weights @ values)


def plain_consensus(graph: Graph, values: Floats, hops: int) -> Floats:
    """Decentralised average consensus (D-sdRVFL, eq. 7). Disagreement shrinks by `graph.contraction` a hop."""
    for _ in range(hops):
        values = mix(graph, values)
    return values


def chebyshev_consensus(graph: Graph, values: Floats, hops: int) -> Floats:
    """Consensus in which a node also recalls its previous value.

    x(k+1) = s mix(x(k)) + (1 - s) x(k-1), with s <- 1 / (1 - c^2 s / 4) from s = 2, where c is the contraction.
    After k hops, at most 1 / T_k(1 / c) of the disagreement is left, T being the Chebyshev polynomial.
    """
    if hops == 0:
        return values
    previous, values, stride = values, mix(graph, values), 2.0
    for _ in range(hops - 1):
        stride = 1 / (1 - graph.contraction**2 * stride / 4)
        previous, values = values, stride * mix(graph, values) + (1 - stride) * previous
    return values


def hops_needed(graph: Graph, tolerance: float, chebyshev: bool) -> int:
    """How many hops leave at most `tolerance` of any disagreement. It is known beforehand, so no node decides."""
    if graph.contraction <= tolerance:
        return int(graph.size > 1)
    if chebyshev:
        return math.ceil(math.acosh(1 / tolerance) / math.acosh(1 / graph.contraction))
    return math.ceil(math.log(tolerance) / math.log(graph.contraction))
