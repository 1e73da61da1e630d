"""The exact sum, up and down a spanning tree."""

from collections.abc import Sequence

from hedgerow.storage.records import AnyArray
from hedgerow.strategies.gossip import GossipStrategy
from hedgerow.strategies.graphs import Graph


class TreeSum(GossipStrategy):
    """A node adds its children's subtotals to its own values and passes that on. The root's total travels back.

    Values are folded as they arrive, in the tree's order, so that neither memory nor rounding depends on the replies'
    timing. With `average`, nodes get the mean.
    """

    def __init__(
        self, graph: Graph, *, average: bool = False, node_ids: Sequence[int] = (), names: Sequence[str] = ()
    ) -> None:
        super().__init__(graph, node_ids=node_ids, names=names)
        self.average = average
        self._order, self._parents, self._depth = graph.tree
        self._folded = 0
        self._from_children: dict[int, AnyArray] = {}

    @property
    def hops(self) -> int:
        return 2 * self._depth

    def take(self, node: int, values: AnyArray) -> None:
        super().take(node, values)
        while self._folded < self.graph.size and (sender := self._order[self._folded]) in self._values:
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
