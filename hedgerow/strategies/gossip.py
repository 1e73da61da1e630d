"""What the strategies share: checks on replies, and one Flower round that plays out every hop of one exchange.

Flower's stock strategies let failed, misshapen and non-finite replies through.
"""

import logging
import time
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import TypedDict

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from hedgerow.errors import BadInput, RunFailed, listing
from hedgerow.storage.records import AnyArray
from hedgerow.strategies.graphs import Graph

CONNECT_SECONDS = 120


class Options(TypedDict, total=False):
    """The keyword arguments of `GossipStrategy`."""

    node_ids: Sequence[int]
    names: Sequence[str]
    link_failure: float
    seed: int


class GossipStrategy(Strategy):
    """Each node is sent only what it would have ended with, had the values travelled along the graph's links.

    A node replies to a train message with an `ArrayRecord` under "arrays". The next round brings it its own result.
    `node_ids` places Flower's nodes on the graph (by default in increasing order), and `names` serve in errors.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        node_ids: Sequence[int] = (),
        names: Sequence[str] = (),
        link_failure: float = 0.0,
        seed: int = 0,
    ) -> None:
        if not 0 <= link_failure < 1:
            raise BadInput(f"'link_failure' is a chance from 0 to below 1, and cannot be {link_failure}.")
        if apart := graph.unreachable():
            raise BadInput(f"The graph is disconnected: no path leads to the nodes {listing(apart)}.")
        self.graph = graph
        self.link_failure, self.seed, self.exchange = link_failure, seed, 1
        self.node_ids = list(node_ids)
        self.names = list(names)
        self.node_arrays: dict[int, ArrayRecord] = {}
        self._taken: set[int] = set()
        self._shape: tuple[int, ...] | None = None
        self._values: dict[int, AnyArray] = {}

    @property
    @abstractmethod
    def hops(self) -> int:
        """The neighbour-to-neighbour steps in one exchange."""

    @abstractmethod
    def _play(self) -> list[AnyArray]:
        """Each node's result, from `_values`."""

    def take(self, node: int, values: AnyArray) -> None:
        """Accept the vector of the graph's node `node`. The order of the calls does not affect the results."""
        if node in self._taken:
            raise RunFailed(f"Site {self._name(node)!r} replied twice.")
        self._check(node, values)
        self._taken.add(node)
        self._values[node] = values

    def results(self) -> list[AnyArray]:
        """End the exchange, and give each node's result."""
        if silent := [self._name(node) for node in range(self.graph.size) if node not in self._taken]:
            raise RunFailed(f"No reply came from site {listing(silent)}.")
        results = self._play()
        self._taken, self._shape, self._values = set(), None, {}
        self.exchange += 1
        return results

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.node_ids = self.node_ids or self._await_nodes(grid)
        config["server-round"] = server_round
        latest = self.node_arrays if server_round > 1 else {}
        return [
            Message(RecordDict({"arrays": latest.get(node_id, arrays), "config": config}), node_id, MessageType.TRAIN)
            for node_id in self.node_ids
        ]

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[ArrayRecord, MetricRecord]:
        """Returns the first node's result. `node_arrays` has every node's."""
        # The reply for a lost node comes from the SuperLink, so that node counts as silent.
        by_node = {self.node_ids.index(s): r for r in replies if (s := r.metadata.src_node_id) in self.node_ids}
        shapes: dict[str, tuple[int, ...]] = {}
        for node, reply in sorted(by_node.items()):
            check_succeeded(self._name(node), reply)
            arrays = {key: array.numpy() for key, array in sorted(reply.content.array_records["arrays"].items())}
            own_shapes = {key: array.shape for key, array in arrays.items()}
            if own_shapes != (shapes := shapes or own_shapes):
                raise RunFailed(f"Site {self._name(node)!r} sent the shapes {own_shapes} where others sent {shapes}.")
            self.take(node, np.concatenate([array.ravel() for array in arrays.values()], dtype=np.float64))
        self.exchange = server_round
        hops, results = self.hops, self.results()
        self.node_arrays = {node_id: _record(results[node], shapes) for node, node_id in enumerate(self.node_ids)}
        return self.node_arrays[self.node_ids[0]], MetricRecord({"hops": hops})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None

    def summary(self) -> None:
        logging.getLogger("flwr").info("\t└──> %d nodes, %d hops an exchange", self.graph.size, self.hops)

    def _rng(self) -> np.random.Generator:
        """Decides which links fail in this exchange."""
        return np.random.default_rng([self.seed, 5, self.exchange])

    def _check(self, node: int, values: AnyArray) -> None:
        check_values(self._name(node), values, self._shape)
        self._shape = values.shape

    def _name(self, node: int) -> str:
        return str((self.names or self.node_ids or range(self.graph.size))[node])

    def _await_nodes(self, grid: Grid) -> list[int]:
        deadline = time.monotonic() + CONNECT_SECONDS
        while len(node_ids := sorted(grid.get_node_ids())) < self.graph.size and time.monotonic() < deadline:
            time.sleep(0.2)
        if len(node_ids) != self.graph.size:
            raise RunFailed(f"The graph has {self.graph.size} nodes, but {len(node_ids)} are connected.")
        return node_ids


def _record(values: AnyArray, shapes: dict[str, tuple[int, ...]]) -> ArrayRecord:
    """Cut the last axis back into named arrays."""
    parts = np.split(values, np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])[:-1], axis=-1)
    named = zip(shapes.items(), parts, strict=True)
    return ArrayRecord({key: Array(part.reshape(values.shape[:-1] + shape)) for (key, shape), part in named})


def check_values(site: str, values: AnyArray, shape: tuple[int, ...] | None) -> None:
    """Stop the run unless a site's values are finite and, where a shape is expected, have it."""
    if shape is not None and values.shape != shape:
        raise RunFailed(f"Site {site!r} sent values of shape {values.shape} where {shape} was expected.")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise RunFailed(f"Site {site!r} sent NaN or infinite values.")


def check_succeeded(site: str, reply: Message) -> None:
    if reply.has_error():
        raise RunFailed(f"Site {site!r} failed: {reply.error.reason}")
