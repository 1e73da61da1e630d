"""The Flower app that runs one federated peer under `flwr run`, noting when each round ends.

The run config names a folder with the encoded rows. Test rows are scored after the last
round, so that scoring costs the peer no time.
"""

import importlib
import json
import time
from functools import cache
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from benchmarks.peers.federated import Federated
from benchmarks.peers.learner import Labelled

client = ClientApp()
server = ServerApp()


def learner_of(context: Context) -> Federated:
    """Imported by name, so that a perceptron does not wait for XGBoost to load."""
    module, name, settings = json.loads(str(context.run_config["learner"]))
    learner: Federated = getattr(importlib.import_module(module), name)(**settings)
    return learner


@cache
def read(folder: str, name: str) -> Labelled:
    with np.load(Path(folder, f"{name}.npz")) as arrays:
        return Labelled(**arrays)


@client.train()
def train(message: Message, context: Context) -> Message:
    site = read(str(context.run_config["folder"]), f"site-{context.node_config['partition-id']}")
    return learner_of(context).reply(message, site)


@server.main()
def main(grid: Grid, context: Context) -> None:
    learner, folder = learner_of(context), str(context.run_config["folder"])
    test = read(folder, "test")
    classes = int(test.labels.max()) + 1
    rounds: list[tuple[float, ArrayRecord]] = []
    learner.strategy(int(context.run_config["sites"])).start(
        grid,
        learner.start(test.inputs.shape[1], classes, seed=0),
        learner.rounds,
        train_config=ConfigRecord({"classes": classes, "seed": 0}),
        evaluate_fn=lambda _, model: rounds.append((time.time(), model)),
    )
    course = [
        (ended, np.mean(learner.probabilities(model, test.inputs).argmax(axis=1) == test.labels))
        for ended, model in rounds[1:]
    ]
    Path(folder, "course.json").write_text(json.dumps(course))
