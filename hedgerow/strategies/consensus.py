"""Averaging with neighbours: one hop of it, or enough hops to agree."""

from collections.abc import Sequence

import numpy as np

from hedgerow.storage.records import AnyArray, Floats
from hedgerow.strategies import hops
from hedgerow.strategies.gossip import GossipStrategy
from hedgerow.strategies.graphs import Graph


class Mix(GossipStrategy):
    """Each node gets the Metropolis-weighted average of its own and its neighbours' values."""

    @property
    def hops(self) -> int:
        return int(self.graph.size > 1)

    def _play(self) -> list[AnyArray]:
        return list(hops.mix(self.graph, self._stacked()))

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
        self.hops_needed = hops.hops_needed(graph, tolerance, chebyshev)
        self.max_hops = max_hops

    @property
    def hops(self) -> int:
        return min(self.hops_needed, self.max_hops)

    def _play(self) -> list[AnyArray]:
        rule = hops.chebyshev_consensus if self.chebyshev else hops.plain_consensus
        means = rule(self.graph, self._stacked(), self.hops)
        return list(means if self.average else means * self.graph.size)
