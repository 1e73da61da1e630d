"""Flower's FedAvg and FedProx, with seeded sampling, ordered replies and checks."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, FedProx

from hedgerow.errors import RunFailed
from hedgerow.exchange.fixed_point import Vector, read_total
from hedgerow.exchange.protocol import batches, sample_size, weighted_update
from hedgerow.storage.records import AnyArray
from hedgerow.strategies.replies import check_succeeded, check_values

_STREAM = 4  # keeps the sample's draws apart from the others that a run makes from its seed


class CheckedFedAvg(FedAvg):
    """Sites reply with flat "weights" and the metrics "num-examples" and "loss", or with all three masked.

    Call `enrol` before the first round.
    """

    def enrol(self, names: Mapping[int, str], length: int, seed: int, masked: bool) -> None:
        """Give the sites' names by node id, in the sites' order, and the number of weights."""
        self.names, self.length, self.seed, self.masked = names, length, seed, masked

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        node_ids = list(self.names)
        size = sample_size(self.fraction_train, len(node_ids), self.masked)
        generator = np.random.default_rng([self.seed, _STREAM, server_round])
        choices = batches(len(node_ids), self.masked)
        sample: list[int] = []
        for batch in generator.permutation(len(choices)):
            if len(sample) < size:
                sample += choices[batch]
        config["server-round"] = server_round
        content = RecordDict({self.arrayrecord_key: arrays, self.configrecord_key: config})
        return [Message(content, node_ids[site], f"{MessageType.TRAIN}.fedavg") for site in sorted(sample)]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        ordered = {name: by_node[node_id] for node_id, name in self.names.items() if node_id in by_node}
        for name, reply in ordered.items():
            check_succeeded(name, reply)
        if self.masked:
            return self._unmask(ordered)
        if not sum(self._checked_rows(name, reply) for name, reply in ordered.items()):
            raise RunFailed(f"No site trained on any row in FedAvg round {server_round}.")
        return super().aggregate_train(server_round, list(ordered.values()))

    def _checked_rows(self, name: str, reply: Message) -> int:
        check_values(name, _weights(reply), (self.length,))
        metrics = reply.content.metric_records["metrics"]
        rows, loss = metrics.get("num-examples"), metrics.get("loss")
        if not (isinstance(rows, int) and rows >= 0 and isinstance(loss, float) and math.isfinite(loss)):
            raise RunFailed(f"Site {name!r} reported {rows} rows and a loss of {loss}.")
        return rows

    def _unmask(self, replies: Mapping[str, Message]) -> tuple[ArrayRecord, MetricRecord]:
        blank = Vector(masked_sites=len(replies))
        layout = weighted_update(blank, np.zeros(self.length), 0, 0.0)
        total = blank.values()
        for name, reply in replies.items():
            words = _weights(reply)
            check_values(name, words, total.shape)
            total += words
        weighted, rows, loss = read_total(total, layout)
        if rows <= 0:
            raise RunFailed("No site trained on any row in a FedAvg round.")
        mean = Array((weighted / rows).astype(np.float32))
        return ArrayRecord({"weights": mean}), MetricRecord({"loss": loss / rows})


class CheckedFedProx(FedProx, CheckedFedAvg):
    """As `CheckedFedAvg`, and tells the sites the weight of the proximal term."""


def _weights(reply: Message) -> AnyArray:
    return reply.content.array_records["arrays"]["weights"].numpy()
