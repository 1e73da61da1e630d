"""`ADMM` minimises the nodes' squared errors plus `l1 |slopes|_1`, which is the Lasso of the pooled rows."""

import time

import numpy as np
from flwr.app import Array, ArrayRecord
from flwr.serverapp import ServerApp

from hedgerow.strategies import ADMM, Graph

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
    run = context.run_config
    ring = Graph.ring(count_nodes(grid))
    # A good first rho is near a node's number of rows. The strategy adapts it.
    strategy = ADMM(ring, l1=run["l1"], unpenalised=["intercept"], rho=100, link_failure=run["link-failure"])
    zeros = ArrayRecord({"slopes": Array(np.zeros(10)), "intercept": Array(np.zeros(1))})
    model = strategy.start(grid, zeros, num_rounds=run["rounds"]).arrays
    print("Slopes:", (model["slopes"].numpy().round(3) + 0).tolist())
    print("Intercept:", model["intercept"].numpy().round(3).item())
