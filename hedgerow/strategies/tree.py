"""Up and down a spanning tree: the exact sum, and every node's small record for every node."""

from typing import Unpack

import numpy as np

from hedgerow.storage.records import AnyArray
from hedgerow.strategies.failures import tree_hops
from hedgerow.strategies.gossip import GossipStrategy, Options
from hedgerow.strategies.graphs import Graph
from hedgerow.strategies.replies import check_values


class TreeSum(GossipStrategy):
    """A node adds its children's subtotals to its own values and passes that on. The root's total travels back.

    Values are folded as they arrive, in the tree's order, so that neither memory nor rounding depends on the replies'
    timing.

    Parameters
    ----------
    graph
        The links. It must be connected.
    average
        Whether nodes get the mean and not the sum.
    **options
        As for `Mix`. A node repeats its message over a link that is down, which changes only the number of hops.

    Attributes
    ----------
    node_arrays
        Each node's result of the last round, by its Flower id.
    hops
        The neighbour-to-neighbour steps in one exchange.

    Examples
    --------
    `start` runs it on a Flower grid, as docs/strategies.md shows. Here is one exchange by hand:

    >>> import numpy as np
    >>> strategy = TreeSum(Graph.ring(4))
    >>> for node, value in enumerate([0.0, 3.0, 6.0, 3.0]):
    ...     strategy.take(node, np.array([value]))
    >>> np.concatenate(strategy.results()).round(1).tolist()
    [12.0, 12.0, 12.0, 12.0]
    """

    def __init__(self, graph: Graph, *, average: bool = False, **options: Unpack[Options]) -> None:
        super().__init__(graph, **options)
        self.average = average
        self._order, self._parents, _ = graph.tree
        self._folded = 0
        self._from_children: dict[int, AnyArray] = {}

    @property
    def hops(self) -> int:
        return tree_hops(self.graph, self.link_failure, self._rng())

    def take(self, node: int, values: AnyArray) -> None:
        super().take(node, values)
        while self._folded < self.graph.size and self._order[self._folded] in self._values:
            sender = self._order[self._folded]
            subtotal, parent = self._values.pop(sender), self._parents[sender]
            if sender in self._from_children:
                subtotal = subtotal + self._from_children.pop(sender)
            if parent in self._from_children:
                self._from_children[parent] += subtotal
            else:
                self._from_children[parent] = subtotal.copy()
            self._folded += 1

    def _play(self) -> list[AnyArray]:
        total, self._folded = self._from_children.pop(-1), 0
        return [total / self.graph.size if self.average else total] * self.graph.size


class Gather(GossipStrategy):
    """Records travel up and down a spanning tree. Each array comes back with a first axis that runs over the nodes.

    Vectors given to `take` may differ in length: the shorter ones are padded with zeros.

    Parameters
    ----------
    graph
        The links. It must be connected.
    **options
        As for `Mix`, except `accept_failures`.

    Attributes
    ----------
    node_arrays
        Each node's result of the last round, by its Flower id.
    hops
        The neighbour-to-neighbour steps in one exchange.

    Examples
    --------
    `start` runs it on a Flower grid, as docs/strategies.md shows. Here is one exchange by hand:

    >>> from hedgerow.strategies import Graph
    >>> strategy = Gather(Graph.ring(4))
    >>> for node, value in enumerate([0.0, 3.0, 6.0, 3.0]):
    ...     strategy.take(node, np.array([value]))
    >>> strategy.results()[0].tolist()
    [[0.0], [3.0], [6.0], [3.0]]
    """

    needs_every_node = True

    @property
    def hops(self) -> int:
        return tree_hops(self.graph, self.link_failure, self._rng())

    def _check(self, node: int, values: AnyArray) -> None:
        check_values(self._name(node), values, None)

    def _play(self) -> list[AnyArray]:
        gathered = np.zeros((self.graph.size, max(map(len, self._values.values()))), self._values[0].dtype)
        for node, values in self._values.items():
            gathered[node, : len(values)] = values
        return [gathered] * self.graph.size
