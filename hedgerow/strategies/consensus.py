"""Averaging with neighbours: one hop of it, or enough hops to agree.

Values have a row for each node, and a hop updates a row from its own and its neighbours' alone.
"""

import math
from collections.abc import Sequence

import numpy as np

from hedgerow.storage.records import AnyArray, Floats
from hedgerow.strategies.gossip import GossipStrategy
from hedgerow.strategies.graphs import Graph


class Mix(GossipStrategy):
    """Each node gets the Metropolis-weighted average of its own and its neighbours' values."""

    @property
    def hops(self) -> int:
        return int(self.graph.size > 1)

    def _play(self) -> list[AnyArray]:
        return list(mix(self.graph, self._stacked()))

    def _stacked(self) -> Floats:
        return np.stack([self._values[node] for node in range(self.graph.size)])


class Consensus(Mix):
    """Each node gets its own estimate of the sum (with `average`, the mean), by plain or Chebyshev consensus.

    It takes as many hops as the spectral gap needs to leave `tolerance` of the disagreement, up to `max_hops`.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        chebyshev: bool = False,
        tolerance: float = 1e-3,
        max_hops: int = 500,
        average: bool = False,
        node_ids: Sequence[int] = (),
        names: Sequence[str] = (),
    ) -> None:
        super().__init__(graph, node_ids=node_ids, names=names)
        self.chebyshev = chebyshev
        self.average = average
        self.hops_needed = hops_needed(graph, tolerance, chebyshev)
        self.max_hops = max_hops

    @property
    def hops(self) -> int:
        return min(self.hops_needed, self.max_hops)

    def _play(self) -> list[AnyArray]:
        rule = chebyshev_consensus if self.chebyshev else plain_consensus
        means = rule(self.graph, self._stacked(), self.hops)
        return list(means if self.average else means * self.graph.size)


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
