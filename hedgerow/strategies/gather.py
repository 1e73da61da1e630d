"""Every node's small record, for every node."""

import numpy as np

from hedgerow.storage.records import AnyArray
from hedgerow.strategies.checks import check_values
from hedgerow.strategies.gossip import GossipStrategy


class Gather(GossipStrategy):
    """Records travel up and down a spanning tree. Each array comes back with a first axis that runs over the nodes.

    Vectors given to `take` may differ in length: the shorter ones are padded with zeros.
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
