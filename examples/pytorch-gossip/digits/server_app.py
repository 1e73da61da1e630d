"""`Mix` in the place of `FedAvg`: each node averages its model with those of its two neighbours."""

import torch
from flwr.app import ArrayRecord
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from digits.task import network
from hedgerow.strategies import Consensus, Graph, Mix

app = ServerApp()


@app.main()
def main(grid, context):
    run = context.run_config
    ring, links = Graph.ring(run["nodes"]), {"link_failure": run["link-failure"], "seed": run["seed"]}
    strategy = {
        "mix": Mix(ring, **links),
        "consensus": Consensus(ring, average=True, **links),
        "fedavg": FedAvg(min_train_nodes=run["nodes"], min_available_nodes=run["nodes"]),
    }[run["strategy"]]
    torch.manual_seed(run["seed"])
    result = strategy.start(grid, ArrayRecord(network().state_dict()), num_rounds=run["rounds"])
    print(f"Mean accuracy of the nodes' models: {result.evaluate_metrics_clientapp[run['rounds']]['accuracy']:.2%}")
