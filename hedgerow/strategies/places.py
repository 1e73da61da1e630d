"""Which of Flower's nodes stands at each node of a graph.

Flower's node ids are random, and a server cannot read a node's config. So a node says who it is in its replies. All
nodes start from the same arrays, so their places are first needed when those replies are in.
"""

import time
from collections.abc import Callable, Mapping, Sequence

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.serverapp import Grid

from hedgerow.errors import RunFailed, listing
from hedgerow.strategies.replies import log

CONNECT_SECONDS = 120
_KEY = "hedgerow-place"
_PATIENT_SECONDS = 3  # after which it says that it is waiting


def place_mod(message: Message, context: Context, call_next: Callable[[Message, Context], Message]) -> Message:
    """A Flower mod that lets a node's place in the graph follow the `partition-id` or `name` in its node config.

    It adds those two values to the node's replies, and nothing else. A strategy that was given `names` places the node
    by its name, and any other by its `partition-id`. Flower's own strategies ignore them. `admm_step` and
    `diffusion_step` add them too, so they need no mod.

    Examples
    --------
    >>> from flwr.app import ArrayRecord
    >>> from flwr.clientapp import ClientApp
    >>> import numpy as np
    >>> from hedgerow.engines.grid import EmbeddedGrid
    >>> from hedgerow.strategies import Gather, Graph
    >>> client = ClientApp(mods=[place_mod])
    >>> @client.train()
    ... def train(message, context):
    ...     arrays = ArrayRecord([np.array(context.node_config["partition-id"])])
    ...     return Message(RecordDict({"arrays": arrays}), reply_to=message)
    >>> with EmbeddedGrid(client, [{"partition-id": node} for node in (2, 0, 1)], {}) as grid:
    ...     result = Gather(Graph.star(3)).start(grid, ArrayRecord(), num_rounds=1)
    >>> result.arrays["0"].numpy().tolist()
    [0.0, 1.0, 2.0]
    """
    return with_place(call_next(message, context), context)


def with_place(reply: Message, context: Context) -> Message:
    """Add the node's `partition-id` and `name` to its reply, as far as it has them."""
    if reply.has_content():
        known = ConfigRecord({key: own for key, own in context.node_config.items() if key in ("partition-id", "name")})
        reply.content = RecordDict({**reply.content, _KEY: known})
    return reply


class Places:
    """The connected nodes of a grid, and the places that they have claimed so far."""

    def __init__(self, grid: Grid, size: int, names: Sequence[str]) -> None:
        self.node_ids, self.names = _await_nodes(grid, size), names
        registered = {node.name: node.node_id for node in grid.get_nodes()} if names else {}
        self.claims = dict(enumerate(registered[name] for name in names)) if set(registered) == set(names) else {}

    def order(self, replies: Mapping[int, Message]) -> list[int]:
        """List the node ids in the graph's order. Nodes that have claimed no place fill those that are left."""
        for node_id, reply in replies.items():
            place = None if node_id in self.claims.values() else self._claimed(node_id, reply)
            if place is None:
                continue
            other = self.claims.setdefault(place, node_id)
            if other != node_id:
                raise RunFailed(
                    f"The nodes {other} and {node_id} both claim place {place} in the graph. "
                    "Give each its own 'partition-id' or 'name'."
                )
        others = iter(sorted(set(self.node_ids).difference(self.claims.values())))
        return [self.claims[place] if place in self.claims else next(others) for place in range(len(self.node_ids))]

    def warn_of_unplaced(self, replies: Mapping[int, Message]) -> None:
        """Warn if some node has claimed no place, so that chance has decided who its neighbours are."""
        if any(reply.has_content() and node not in self.claims.values() for node, reply in replies.items()):
            log.warning(
                "Nodes are placed in the graph by their random ids. To place them by 'partition-id', or by 'name' and "
                "the strategy's `names`, use ClientApp(mods=[hedgerow.strategies.place_mod])."
            )

    def _claimed(self, node_id: int, reply: Message) -> int | None:
        said = reply.content.config_records.get(_KEY, ConfigRecord()) if reply.has_content() else ConfigRecord()
        if self.names and "name" in said:
            name = str(said["name"])
            if name not in self.names:
                raise RunFailed(f"Node {node_id} is named {name!r}, but the graph's nodes are {listing(self.names)}.")
            return self.names.index(name)
        place = said.get("partition-id")
        if place is None or (isinstance(place, int) and 0 <= place < len(self.node_ids)):
            return place
        raise RunFailed(
            f"Node {node_id} has the partition-id {place!r}, but the graph's nodes are 0 to {len(self.node_ids) - 1}."
        )


def _await_nodes(grid: Grid, size: int) -> list[int]:
    def shortfall() -> str:
        return (
            f"The graph has {size} nodes, but {len(node_ids)} are connected. "
            f'In a simulation, pass --federation-config "num-supernodes={size}" to flwr run.'
        )

    start, told = time.monotonic(), False
    node_ids = sorted(grid.get_node_ids())
    while len(node_ids) < size and time.monotonic() - start < CONNECT_SECONDS:
        if not told and time.monotonic() - start > _PATIENT_SECONDS:
            told = True
            log.warning("%s Waiting up to %d seconds for more.", shortfall(), CONNECT_SECONDS)
        time.sleep(0.2)
        node_ids = sorted(grid.get_node_ids())
    if len(node_ids) != size:
        raise RunFailed(shortfall())
    return node_ids
