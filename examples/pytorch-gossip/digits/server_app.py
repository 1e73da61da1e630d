"""`Mix` in the place of `FedAvg`: each node averages its model with those of its two neighbours."""

import time

import torch
from flwr.app import ArrayRecord
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from digits.task import network
from hedgerow.strategies import Consensus, Graph, Mix

app = ServerApp()


def count_nodes(grid):
    """A simulation's nodes appear one by one, so wait until their number stands still."""
    count = 0
    while not (connected := len(list(grid.get_node_ids()))) or connected != count:
        count = connected
        time.sleep(1)
    return count


@app.main()
def main(grid, context):
    run, nodes = context.run_config, count_nodes(grid)
    ring, links = Graph.ring(nodes), {"link_failure": run["link-failure"], "seed": run["seed"]}
    strategy = {
        "mix": Mix(ring, **links),
        "consensus": Consensus(ring, average=True, **links),
        "fedavg": FedAvg(),
    }[run["strategy"]]
    torch.manual_seed(run["seed"])
    result = strategy.start(grid, ArrayRecord(network().state_dict()), num_rounds=run["rounds"])
    print(f"Mean accuracy of the nodes' models: {result.evaluate_metrics_clientapp[run['rounds']]['accuracy']:.2%}")
