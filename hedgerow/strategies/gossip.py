"""What the gossip strategies share: one Flower round that plays out every hop of one exchange."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, TypedDict

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from hedgerow.errors import BadInput, RunFailed, listing
from hedgerow.storage.records import AnyArray, Floats
from hedgerow.strategies.graphs import Graph
from hedgerow.strategies.layout import ArrayLayout
from hedgerow.strategies.places import Places
from hedgerow.strategies.replies import (
    AggregateMetrics,
    arrays_in,
    check_succeeded,
    check_values,
    lacks_evaluate,
    log,
    mean_metrics,
)

LEAST_EVALUATING = 2  # as in FedAvg
_FAILURES_STREAM, _EVALUATING_STREAM = 5, 6  # keep these draws apart from the others that a run makes from its seed


class Options(TypedDict, total=False):
    """The keyword arguments of `GossipStrategy`, which `Mix` describes."""

    node_ids: Sequence[int]
    names: Sequence[str]
    link_failure: float
    seed: int
    accept_failures: bool
    fraction_evaluate: float
    weighted_by_key: str
    arrayrecord_key: str
    configrecord_key: str
    train_metrics_aggr_fn: AggregateMetrics | None
    evaluate_metrics_aggr_fn: AggregateMetrics | None


class GossipStrategy(Strategy):
    """Each node is sent only what it would have ended with, had the values travelled along the graph's links.

    A node replies to a train message with an `ArrayRecord`, and evaluates and next trains on its own result. Without
    Flower's messages, `take` and `results` make one exchange. `exchange` numbers it, and so decides which links fail.
    """

    average = False
    needs_every_node: ClassVar[bool] = False

    def __init__(
        self,
        graph: Graph,
        *,
        node_ids: Sequence[int] = (),
        names: Sequence[str] = (),
        link_failure: float = 0.0,
        seed: int = 0,
        accept_failures: bool = False,
        fraction_evaluate: float = 1.0,
        weighted_by_key: str = "num-examples",
        arrayrecord_key: str = "arrays",
        configrecord_key: str = "config",
        train_metrics_aggr_fn: AggregateMetrics | None = None,
        evaluate_metrics_aggr_fn: AggregateMetrics | None = None,
    ) -> None:
        self.graph, self.node_ids, self.names = graph, list(node_ids), list(names)
        apart = graph.unreachable()
        if apart:
            raise BadInput(f"The graph is disconnected: no path leads to the nodes {listing(apart)}.")
        for argument, given in (("node_ids", self.node_ids), ("names", self.names)):
            if 0 < len(given) < graph.size:
                raise BadInput(f"The graph has {graph.size} nodes, but {argument!r} has only {len(given)}.")
        if not 0 <= link_failure < 1:
            raise BadInput(f"'link_failure' is a chance from 0 to below 1, and cannot be {link_failure}.")
        if accept_failures and self.needs_every_node:
            raise BadInput(f"{type(self).__name__} needs every node in every round, so it cannot accept failures.")
        self.link_failure, self.seed, self.accept_failures = link_failure, seed, accept_failures
        self.fraction_evaluate, self.weighted_by_key = fraction_evaluate, weighted_by_key
        self.arrayrecord_key, self.configrecord_key = arrayrecord_key, configrecord_key
        self.train_metrics_aggr_fn = train_metrics_aggr_fn or mean_metrics
        self.evaluate_metrics_aggr_fn = evaluate_metrics_aggr_fn or mean_metrics
        self.node_arrays: dict[int, ArrayRecord] = {}
        self.exchange = 1
        self._places: Places | None = None
        self._layout: ArrayLayout | None = None  # a strategy that keeps vectors between rounds fixes it
        self._nodes_evaluate, self._warned = True, False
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
        self._require(self._taken)
        results = self._play()
        self._taken, self._shape, self._values = set(), None, {}
        self.exchange += 1
        return results

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Make each node's train message. All start from `arrays`, and later go on from their own `node_arrays`."""
        if server_round == 1 or not self.node_arrays:
            if self._places or not self.node_ids:
                self._places = Places(grid, self.graph.size, self.names[: self.graph.size])
                self.node_ids = self._places.order({})
            self.node_arrays, self._nodes_evaluate = dict.fromkeys(self.node_ids, arrays), True
            self._begin(arrays)
        elif not self._warned and all(arrays is not own for own in self.node_arrays.values()):
            self._warned = True
            log.warning(
                "The arrays were replaced after aggregate_train, as Flower's wrappers for differential privacy do. "
                "That does not reach the nodes, which go on from their own results in `node_arrays`."
            )
        config["server-round"] = server_round
        return self._messages(self._to_train(config), config, MessageType.TRAIN, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Play out the exchange, and return the first node's result, with the nodes' metrics and "hops".

        Every node's result is then in `node_arrays`.
        """
        contents = self._trained(server_round, replies)
        if not contents:
            return None, None
        sent = {node: arrays_in(self._name(node), content, self.arrayrecord_key) for node, content in contents.items()}
        layout = self._layout or ArrayLayout.of(*sent.values())
        vectors = {node: layout.flatten(self._name(node), sent.pop(node)) for node in contents}
        self.exchange = server_round
        metrics = self.train_metrics_aggr_fn(list(contents.values()), self.weighted_by_key)
        metrics["hops"] = self.hops
        results = self._combine(vectors, metrics)
        records = {id(result): result for result in results.values()}  # a total that all nodes get is held once
        records_of = {key: layout.record(result) for key, result in records.items()}
        self.node_arrays = {
            node_id: records_of[id(results[node])] if node in results else self.node_arrays[node_id]
            for node, node_id in enumerate(self.node_ids)
        }
        return self.node_arrays[self.node_ids[0]], metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Ask a seeded sample of the nodes to evaluate, each its own result."""
        if not (self.fraction_evaluate and self._nodes_evaluate and self.node_arrays):
            return []
        size = max(int(self.graph.size * self.fraction_evaluate), LEAST_EVALUATING)
        sample = sorted(
            np.random.default_rng([self.seed, _EVALUATING_STREAM, server_round]).permutation(self.graph.size)[:size]
        )
        config["server-round"] = server_round
        own = {self.node_ids[node]: self.node_arrays[self.node_ids[node]] for node in sample}
        return self._messages(own, config, MessageType.EVALUATE, grid)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        """Combine the metrics of the nodes that evaluated. A ClientApp that cannot is not asked again."""
        by_node = self._by_node(replies)
        if by_node and all(r.has_error() and lacks_evaluate(r.error.reason or "") for r in by_node.values()):
            log.info("The ClientApp has no evaluate function, so the nodes do not evaluate.")
            self._nodes_evaluate = False
            return None
        contents = list(self._succeeded(by_node).values())
        return self.evaluate_metrics_aggr_fn(contents, self.weighted_by_key) if contents else None

    def summary(self) -> None:
        """Log the graph and the hops, as Flower's strategies log their settings."""
        log.info("\t├──> Graph: %d nodes, %d links", self.graph.size, len(self.graph.links))
        log.info("\t└──> Hops in an exchange: %d | link failure: %.2f", self.hops, self.link_failure)

    def _begin(self, arrays: ArrayRecord) -> None:
        """Start a run from these arrays."""

    def _to_train(self, config: ConfigRecord) -> Mapping[int, ArrayRecord]:
        """What each node trains from, by its id. It may add to the config."""
        return self.node_arrays

    def _combine(self, vectors: dict[int, Floats], metrics: MetricRecord) -> dict[int, Floats]:
        """Each node's result. A node that failed passes values on and adds none, and may be left without a result."""
        nodes = range(self.graph.size)
        if len(vectors) == self.graph.size:
            return dict(enumerate(self._exchange([vectors[node] for node in nodes])))
        # A last entry counts the nodes that are behind each result.
        nothing = np.zeros(len(next(iter(vectors.values()))) + 1)
        results = self._exchange([np.append(vectors[node], 1) if node in vectors else nothing for node in nodes])
        return {node: own[:-1] / (own[-1] if self.average else 1) for node, own in enumerate(results) if own[-1] > 0}

    def _exchange(self, vectors: Iterable[Floats]) -> list[Floats]:
        for node, vector in enumerate(vectors):
            self.take(node, vector)
        return self.results()

    def _messages(
        self, arrays: Mapping[int, ArrayRecord], config: ConfigRecord, kind: str, grid: Grid
    ) -> list[Message]:
        connected = set(grid.get_node_ids()) if self._places else set(arrays)
        return [
            Message(RecordDict({self.arrayrecord_key: own, self.configrecord_key: config}), node_id, kind)
            for node_id, own in arrays.items()
            if node_id in connected
        ]

    def _trained(self, server_round: int, replies: Iterable[Message]) -> dict[int, RecordDict]:
        """The replies' contents by the graph's nodes, once the nodes have taken the places that they claim."""
        replies = list(replies)
        if self._places:
            by_id = {self.node_ids[node]: reply for node, reply in self._by_node(replies).items()}
            self.node_ids = self._places.order(by_id)
            if server_round == 1 and self.graph.linked.sum() < self.graph.size * (self.graph.size - 1):
                self._places.warn_of_unplaced(by_id)
        by_node = self._by_node(replies)
        if not self.accept_failures:
            for node, reply in by_node.items():
                check_succeeded(self._name(node), reply)
            self._require(by_node)
        elif len(by_node) < self.graph.size:
            log.warning("No reply came from site %s.", listing(self._silent(by_node)))
        return self._succeeded(by_node)

    def _by_node(self, replies: Iterable[Message]) -> dict[int, Message]:
        """In the graph's order. The reply for a lost node comes from the SuperLink, so that node counts as silent."""
        by_id = {reply.metadata.src_node_id: reply for reply in replies}
        return {node: by_id[node_id] for node, node_id in enumerate(self.node_ids) if node_id in by_id}

    def _succeeded(self, replies: Mapping[int, Message]) -> dict[int, RecordDict]:
        for node, reply in replies.items():
            if reply.has_error():
                log.warning("Site %r failed: %s", self._name(node), reply.error.reason)
        return {node: reply.content for node, reply in replies.items() if not reply.has_error()}

    def _silent(self, answered: Iterable[int]) -> list[str]:
        return [self._name(node) for node in sorted(set(range(self.graph.size)).difference(answered))]

    def _require(self, answered: Iterable[int]) -> None:
        silent = self._silent(answered)
        if silent:
            raise RunFailed(f"No reply came from site {listing(silent)}.")

    def _rng(self) -> np.random.Generator:
        """Decides which links fail in this exchange."""
        return np.random.default_rng([self.seed, _FAILURES_STREAM, self.exchange])

    def _check(self, node: int, values: AnyArray) -> None:
        check_values(self._name(node), values, self._shape)
        self._shape = values.shape

    def _name(self, node: int) -> str:
        return str((self.names or self.node_ids or range(self.graph.size))[node])
