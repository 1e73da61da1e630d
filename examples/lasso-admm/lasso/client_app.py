"""A node holds some of the 442 patients of scikit-learn's diabetes table, and solves a ridge problem on them."""

import numpy as np
from flwr.app import Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from sklearn.datasets import load_diabetes

from hedgerow.strategies import admm_step

app = ClientApp()


def own_rows(context):
    """The nodes get different age groups. The columns have unit variance, and the last is for the intercept."""
    columns, progression = load_diabetes(return_X_y=True)
    design = np.column_stack([columns * len(columns) ** 0.5, np.ones(len(columns))])
    by_age = np.array_split(columns[:, 0].argsort(stable=True), context.node_config["num-partitions"])
    own = by_age[context.node_config["partition-id"]]
    return design[own], progression[own]


@app.train()
def train(message, context):
    design, progression = own_rows(context)

    def solve(anchor, rho):
        """Minimise |design w - progression|^2 / 2 + rho |w - anchor|^2 / 2. The L1 penalty is the strategy's."""
        pulled = design.T @ progression + rho * np.concatenate(anchor)
        weights = np.linalg.solve(design.T @ design + rho * np.eye(len(pulled)), pulled)
        return [weights[:-1], weights[-1:]]

    return admm_step(message, context, solve)


@app.evaluate()
def evaluate(message, context):
    design, progression = own_rows(context)
    errors = design @ np.concatenate(message.content["arrays"].to_numpy_ndarrays()) - progression
    metrics = MetricRecord({"training-mse": float(np.mean(errors**2)), "num-examples": len(errors)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
