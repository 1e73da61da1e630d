"""Runs a peer under one of Flower's stock strategies."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import Strategy

from benchmarks.peers.learner import Fitted, Floats, Labelled, Learner
from hedgerow.engines.grid import EmbeddedGrid


@dataclass(frozen=True, kw_only=True)
class Federated(Learner):
    """A learner given as Flower wants it: a strategy, a first model and a site's step."""

    def strategy(self, sites: int) -> Strategy:
        raise NotImplementedError

    def start(self, width: int, classes: int, seed: int) -> ArrayRecord:
        raise NotImplementedError

    def train(self, model: ArrayRecord, site: Labelled, config: ConfigRecord) -> ArrayRecord:
        raise NotImplementedError

    def probabilities(self, model: ArrayRecord, inputs: Floats) -> Floats:
        raise NotImplementedError

    def reply(self, message: Message, site: Labelled) -> Message:
        content = message.content
        model = self.train(content.array_records["arrays"], site, content.config_records["config"])
        weight = MetricRecord({"num-examples": len(site)})
        return Message(RecordDict({"arrays": model, "metrics": weight}), reply_to=message)

    def fit(self, sites: Sequence[Labelled], classes: int, seed: int) -> Fitted:
        sites = [site for site in sites if len(site)]
        if len(sites) < 2:
            raise ValueError("Flower's strategies wait for ever unless two sites hold labels")
        app = ClientApp()
        sent: Counter[int] = Counter()
        models: dict[int, ArrayRecord] = {}

        @app.train()
        def train(message: Message, context: Context) -> Message:
            index = int(context.node_config["partition-id"])
            reply = self.reply(message, sites[index])
            sent[index] += reply.content.array_records["arrays"].count_bytes()
            return reply

        random.seed(seed)  # the stock strategies order the sites with the global generator
        with EmbeddedGrid(app, [{"partition-id": i} for i in range(len(sites))], {}) as grid:
            result = self.strategy(len(sites)).start(
                grid,
                self.start(sites[0].inputs.shape[1], classes, seed),
                self.rounds,
                train_config=ConfigRecord({"classes": classes, "seed": seed}),
                evaluate_fn=models.__setitem__,
            )
        if len(result.train_metrics_clientapp) < self.rounds:
            raise RuntimeError(f"no site answered in some round of {self}")
        return Fitted(
            lambda inputs, rounds: (self.probabilities(models[r], inputs) for r in rounds),
            max(sent.values()),
        )
