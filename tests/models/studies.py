"""Small studies whose sites differ. One site has a single row, and one has no event."""

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.study.regression import federated
from hedgerow.run_folder.tables import coefficient_table
from tests.outcomes.tables import KEYS

FAMILIES = ["classes", "number", "count", "survival"]


def keys_of(family):
    return KEYS.get(family, {"target": "y"}) | {"site-column": "site", "use": ["dose", "age", "ward"], "folds": 0}


def study(family, rows=300, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "site": ["lone", *["quiet"] * 8, *random.choice(list("abc"), rows - 9)],
            "dose": random.normal(size=rows).round(3),
            "age": random.integers(20, 90, rows).astype(float),
            "ward": random.choice(["North", "South", "East"], rows),
            "pair": np.arange(rows) // 2,
        }
    )
    score = 0.8 * frame["dose"] + 0.5 * (frame["ward"] == "North") + frame["site"].map({"a": 0.5, "b": -0.5}).fillna(0)
    loud = ~frame["site"].isin(["lone", "quiet"])
    if family == "classes":
        return frame.assign(y=((random.random(rows) < expit(score)) & loud).astype(float))
    if family == "number":
        return frame.assign(y=50 + 10 * score + 4 * random.normal(size=rows))
    if family == "count":
        return frame.assign(y=random.poisson(3 * np.exp(score)) * loud.astype(float))
    ends, lost = np.ceil(30 * random.exponential(size=rows) / np.exp(score)), random.integers(10, 90, rows)
    return frame.assign(y=np.minimum(ends, lost), died=((ends <= lost) & loud).astype(int))


def fit(frame, keys):
    """The coefficients by their terms, with the run's warnings as one text in `attrs`."""
    metrics = federated(frame, keys)
    table = coefficient_table(metrics).set_index("term")
    table.attrs = {"warnings": " ".join(metrics["warnings"]), "rounds": metrics["rounds"]}
    return table
