"""An ordinary ClientApp, which also serves Flower's FedAvg. Only the mod is Hedgerow's."""

import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from digits.task import accuracy, images, network, share, train_epoch
from hedgerow.strategies import place_mod

app = ClientApp(mods=[place_mod])


@app.train()
def train(message, context):
    node, run = context.node_config["partition-id"], context.run_config
    pixels, labels = share(*images(run["seed"])[0], node, context.node_config["num-partitions"], run["split"])
    model = network(message.content["arrays"])
    torch.manual_seed(hash((run["seed"], node, message.content["config"]["server-round"])))
    metrics = MetricRecord({"loss": train_epoch(model, pixels, labels), "num-examples": len(labels)})
    return Message(RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}), reply_to=message)


@app.evaluate()
def evaluate(message, context):
    """Every node scores its model on the same test rows, so that a model which knows only its own digits shows."""
    pixels, labels = images(context.run_config["seed"])[1]
    score = accuracy(network(message.content["arrays"]), pixels, labels)
    metrics = MetricRecord({"accuracy": score, "num-examples": len(labels)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
