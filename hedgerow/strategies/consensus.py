"""Averaging with neighbours: one hop of it, or enough hops to agree.

Values have a row for each node, and a hop updates a row from its own and its neighbours' alone.
"""

import math
from itertools import islice
from typing import Unpack

import numpy as np

from hedgerow.errors import BadInput
from hedgerow.storage.records import AnyArray, Floats
from hedgerow.strategies.failures import contraction, weights_by_hop
from hedgerow.strategies.gossip import GossipStrategy, Options
from hedgerow.strategies.graphs import Graph


class Mix(GossipStrategy):
    """Each node gets the Metropolis-weighted average of its own and its neighbours' values.

    That is one hop of `x_i <- sum_j w_ij x_j`, with the weights of `Graph.weights`. It keeps the network's mean.

    It stands in for Flower's `FedAvg`, with the same ClientApp. The arrays keep their order and their types, except
    that integers come back as float64, as they do there. Each node trains and evaluates a model of its own, and every
    node counts equally, whatever its number of rows.

    Parameters
    ----------
    graph
        The links. It must be connected.
    node_ids
        Flower's id for each node of the graph. Without it, the nodes are placed by name or by `partition-id`, which
        `place_mod` reports, and failing that in increasing order of id.
    names
        The name of each node of the graph. Errors use it, and a Flower node that has one of them takes that place.
    link_failure
        The chance that a link is down in a hop. Both its ends then keep its weight for themselves.
    seed
        Decides which links fail, and which nodes evaluate.
    accept_failures
        Whether a round goes on, as FedAvg's does, when some nodes fail or stay silent. They then add nothing, and the
        result is that of the others. By default the run stops with `RunFailed`, which names the node.
    fraction_evaluate, weighted_by_key, arrayrecord_key, configrecord_key
        As in Flower's `FedAvg`, except that `weighted_by_key` weights only the metrics.
    train_metrics_aggr_fn, evaluate_metrics_aggr_fn
        As in Flower's `FedAvg`.

    Attributes
    ----------
    node_arrays
        Each node's result of the last round, by its Flower id, in the graph's order. `start` returns the first.
    hops
        The neighbour-to-neighbour steps in one exchange.

    Examples
    --------
    `start` runs it on a Flower grid, as docs/strategies.md shows. Here is one exchange by hand:

    >>> strategy = Mix(Graph.ring(4))
    >>> for node, value in enumerate([0.0, 3.0, 6.0, 3.0]):
    ...     strategy.take(node, np.array([value]))
    >>> np.concatenate(strategy.results()).round(1).tolist()
    [2.0, 3.0, 4.0, 3.0]
    """

    average = True

    @property
    def hops(self) -> int:
        return int(self.graph.size > 1)

    def _play(self) -> list[AnyArray]:
        return list(self._mix(self._stacked()))

    def _mix(self, values: Floats) -> Floats:
        """x_i <- sum_j w_ij x_j, `hops` times. The weights hold an entry only for a node itself and for its links."""
        for weights in islice(weights_by_hop(self.graph, self.link_failure, self._rng()), self.hops):
            values = np.asarray(weights @ values)
        return values

    def _stacked(self) -> Floats:
        return np.stack([self._values[node] for node in range(self.graph.size)])


class Consensus(Mix):
    """Each node gets its own estimate of the sum (with `average`, the mean), by plain or Chebyshev consensus.

    It takes as many hops as the spectral gap needs to leave `tolerance` of the disagreement, up to `max_hops`.

    Plain consensus repeats `Mix` (D-sdRVFL, equation 7).

    Parameters
    ----------
    graph
        The links. It must be connected.
    chebyshev
        Whether a node also recalls its previous value, which takes fewer hops on a sparse graph. It is refused
        if links fail, because it can then diverge.
    tolerance
        The share of the nodes' first disagreement that may be left.
    max_hops
        The most hops to take, even if `hops_needed` is more.
    average
        Whether nodes get the mean and not the sum.
    **options
        As for `Mix`. Links that fail take more hops, and `tolerance` then holds as a root mean square.

    Attributes
    ----------
    node_arrays
        Each node's result of the last round, by its Flower id, in the graph's order. `start` returns the first.
    hops
        The neighbour-to-neighbour steps in one exchange.
    hops_needed
        The hops that `tolerance` asks for.

    Examples
    --------
    `start` runs it on a Flower grid, as docs/strategies.md shows. Here is one exchange by hand:

    >>> strategy = Consensus(Graph.ring(4), average=True)
    >>> for node, value in enumerate([0.0, 3.0, 6.0, 3.0]):
    ...     strategy.take(node, np.array([value]))
    >>> np.concatenate(strategy.results()).round(1).tolist()
    [3.0, 3.0, 3.0, 3.0]
    """

    def __init__(
        self,
        graph: Graph,
        *,
        chebyshev: bool = False,
        tolerance: float = 1e-3,
        max_hops: int = 500,
        average: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(graph, **options)
        if not (tolerance > 0 and max_hops >= 0):
            raise BadInput(f"Consensus cannot reach a 'tolerance' of {tolerance} in {max_hops} hops.")
        if chebyshev and self.link_failure:
            raise BadInput("Chebyshev consensus can diverge when links fail. With 'link_failure', use plain consensus.")
        self.chebyshev = chebyshev
        self.average = average
        self.hops_needed = hops_needed(graph, tolerance, chebyshev, self.link_failure)
        self.max_hops = max_hops

    @property
    def hops(self) -> int:
        return min(self.hops_needed, self.max_hops)

    def _play(self) -> list[AnyArray]:
        values = self._stacked()
        means = chebyshev_consensus(self.graph, values, self.hops) if self.chebyshev else self._mix(values)
        return list(means if self.average else means * self.graph.size)


def chebyshev_consensus(graph: Graph, values: Floats, hops: int) -> Floats:
    """Consensus in which a node also recalls its previous value.

    x(k+1) = s W x(k) + (1 - s) x(k-1), with s <- 1 / (1 - c^2 s / 4) from s = 2, where c is the contraction.
    After k hops, at most 1 / T_k(1 / c) of the disagreement is left, T being the Chebyshev polynomial.
    """
    if hops == 0:
        return values
    previous, values, stride = values, np.asarray(graph.weights @ values), 2.0
    for _ in range(hops - 1):
        stride = 1 / (1 - graph.contraction**2 * stride / 4)
        previous, values = values, stride * (graph.weights @ values) + (1 - stride) * previous
    return values


def hops_needed(graph: Graph, tolerance: float, chebyshev: bool, link_failure: float = 0.0) -> int:
    """Work out how many hops leave at most `tolerance` of any disagreement. No node has to decide when to stop."""
    left = contraction(graph, link_failure)
    if left <= tolerance:
        return int(graph.size > 1)
    if chebyshev:
        return math.ceil(math.acosh(1 / tolerance) / math.acosh(1 / left))
    return math.ceil(math.log(tolerance) / math.log(left))
