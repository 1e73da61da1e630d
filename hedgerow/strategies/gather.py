"""Every node's small record, for every node."""

import numpy as np

from hedgerow.storage.records import AnyArray
from hedgerow.strategies.checks import check_values
from hedgerow.strategies.gossip import GossipStrategy


class Gather(GossipStrategy):
    """Records travel up and down a spanning tree. Each array comes back with a first axis that runs over the nodes.

    Vectors given to `take` may differ in length: the shorter ones are padded with zeros.

    Parameters
    ----------
    graph
        The links. It must be connected.
    node_ids
        Flower's id for each node of the graph. By default, the connected nodes in increasing order.
    names
        What errors call the nodes.

    Attributes
    ----------
    node_arrays
        Each node's result of the last round, by its Flower id.
    hops
        The neighbour-to-neighbour steps in one exchange.

    Examples
    --------
    `start` runs it on a Flower grid, as docs/extending.md shows. Here is one exchange by hand:

    >>> from hedgerow.strategies import Graph
    >>> strategy = Gather(Graph.ring(4))
    >>> for node, value in enumerate([0.0, 3.0, 6.0, 3.0]):
    ...     strategy.take(node, np.array([value]))
    >>> strategy.results()[0].tolist()
    [[0.0], [3.0], [6.0], [3.0]]
    """

    @property
    def hops(self) -> int:
        return 2 * self.graph.tree[2]

    def _check(self, node: int, values: AnyArray) -> None:
        check_values(self._name(node), values, None)

    def _play(self) -> list[AnyArray]:
        gathered = np.zeros((self.graph.size, max(map(len, self._values.values()))), self._values[0].dtype)
        for node, values in self._values.items():
            gathered[node, : len(values)] = values
        return [gathered] * self.graph.size
