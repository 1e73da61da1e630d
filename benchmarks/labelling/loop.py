"""Whether the rows that `suggest` picks teach more than random ones, and whether the scores then stay honest.

Five sites start with 80 random labels between them, and label four batches of 40. The model of those 240 labels is
compared with those of 240 and 400 random ones, on rows that no site holds.
"""

import numpy as np

from benchmarks.labelling.trials import SITES, Trial, parser, tabulate
from hedgerow.cli.labelling import RANDOM_SHARE
from hedgerow.data.rows import rows_of
from hedgerow.errors import BadInput
from hedgerow.models.suggesting import next_rows

FIRST, BATCH, BATCHES = 80, 40, 4


def _label_batch(trial: Trial, reasons: np.ndarray) -> None:
    """Let each site label its part of a batch. If a class is too rare for any model yet, they draw it at random."""
    try:
        model, seen = trial.fit(reasons).model, trial.seen(reasons)
    except BadInput:
        reasons[np.flatnonzero(reasons == "")[:BATCH]] = "random"
        return
    for site in range(SITES):
        own, table = reasons[site::SITES], model.table(seen[site::SITES])
        guide = model, rows_of(model.schema, table)
        drawn, chosen = next_rows(table, (own != "")[:, None], BATCH // SITES, RANDOM_SHARE, guide)
        own[drawn], own[chosen] = "random", "chosen"


def compare(trial: Trial) -> dict[str, float]:
    """Give the test accuracy from suggested labels and from random ones, and how the former's own score errs."""
    reasons = trial.first(FIRST)
    for _ in range(BATCHES):
        _label_batch(trial, reasons)
    last = trial.fit(reasons, scored=True, apart=True)
    found, scores = trial.accuracy(last), last.metrics["scores"][trial.target]
    low, high = scores["intervals"]["accuracy"]
    return {
        "240 suggested": found,
        "240 random": trial.at_random(FIRST + BATCHES * BATCH),
        "400 random": trial.at_random(400),
        "Reported less true": scores["accuracy"] - found,
        "Intervals that cover": float(low <= found <= high),
    }


if __name__ == "__main__":
    tabulate(parser(__doc__).parse_args(), [compare])
