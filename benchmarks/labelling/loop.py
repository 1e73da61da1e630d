"""Whether the rows that `suggest` picks teach more than random ones, and whether the scores then stay honest.

Five sites start with 80 random labels between them, and label four batches of 40. The model of those 240 labels is
compared with those of 240 and 400 random ones, on a quarter of the table that no site holds.
"""

import logging
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import datasets
from hedgerow.cli.labelling import RANDOM_SHARE
from hedgerow.data.rows import rows_of
from hedgerow.engines.embedded import Run, train
from hedgerow.models.suggesting import next_rows

TABLES = ("waveform", "segment", "musk-2", "credit-approval", "bank", "adult-train")
SITES, FIRST, BATCH, BATCHES = 5, 80, 40, 4
MOST_ROWS = 8000  # of a table


def fit(frame: pd.DataFrame, reasons: np.ndarray, keys: dict[str, Any], folds: int = 0) -> Run:
    """Train on the labels that have a reason. Row i is at site i modulo 5."""
    target = frame.columns[-1]
    seen = frame.assign(**{target: frame[target].where(reasons != ""), "label_reason": reasons})
    config = keys | {"target": target, "folds": folds, "baselines": False}
    return train([seen[site::SITES] for site in range(SITES)], config)


def compare(frame: pd.DataFrame, keys: dict[str, Any]) -> list[float]:
    """Give the test accuracy from suggested labels and from random ones, and how the former's own score errs."""
    target = frame.columns[-1]
    frame = frame.astype({target: str}).sample(frac=1, random_state=keys["seed"])[:MOST_ROWS]
    test, frame = frame[: len(frame) // 4], frame[len(frame) // 4 :].reset_index(drop=True)

    def first(labels: int) -> np.ndarray:
        return np.where(frame.index < labels, "random", "")

    def accuracy(run: Run) -> float:
        return float((run.model.predict(test).astype(str) == test[target]).mean())

    reasons = first(FIRST)
    for _ in range(BATCHES):
        model = fit(frame, reasons, keys).model
        for site in range(SITES):
            own = reasons[site::SITES]
            table = model.table(frame.assign(**{target: frame[target].where(reasons != "")})[site::SITES])
            guide = model, rows_of(model.schema, table)
            drawn, chosen = next_rows(table, (own != "")[:, None], BATCH // SITES, RANDOM_SHARE, guide)
            own[drawn], own[chosen] = "random", "chosen"
    last = fit(frame, reasons, keys, folds=5)
    found, scores = accuracy(last), last.metrics["scores"][target]
    low, high = scores["intervals"]["accuracy"]
    at_random = [accuracy(fit(frame, first(labels), keys)) for labels in (FIRST + BATCHES * BATCH, 400)]
    return [found, *at_random, scores["accuracy"] - found, low <= found <= high]


def main() -> None:
    """Print a line for each table, as the mean over the seeds."""
    parser = datasets.parser(__doc__)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--method", default="rvfl")
    given = parser.parse_args()
    logging.getLogger("hedgerow").setLevel(logging.ERROR)
    found = {}
    for name in given.tables:
        frame = datasets.read(name, given.data)
        found[name] = np.mean(
            [compare(frame, {"seed": at, "method": given.method}) for at in range(given.seeds)], axis=0
        )
    found["Mean"] = np.mean(list(found.values()), axis=0)
    header = ["Table", "240 suggested", "240 random", "400 random", "Reported less true", "Intervals that cover"]
    print(datasets.markdown(header, ([name, *(f"{100 * each:.1f}" for each in own)] for name, own in found.items())))


if __name__ == "__main__":
    main()
