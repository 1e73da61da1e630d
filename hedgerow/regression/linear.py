"""A fitted linear score."""

from collections.abc import Callable, Sequence

import numpy as np

from hedgerow.data.encoding import Rows, standardise
from hedgerow.data.schema import Schema
from hedgerow.outcomes import kind_of
from hedgerow.regression.intervals import Readout
from hedgerow.storage.records import Floats, record


@record(stored="LinearScore")
class LinearScore:
    """One target's `weights`, which end with the intercept. They were fitted in `sums` exchanges."""

    weights: Floats
    readout: Readout
    sums: int
    converged: bool


def predict(
    schema: Schema, rows: Rows, scores: Sequence[LinearScore], features: Callable[[Rows], Floats] | None
) -> list[Floats]:
    """Each target's predictions. Without `features`, the scores read the standardised inputs."""
    results = [kind_of(schema).blank(target, len(rows)) for target in schema.targets]
    for place, chunk in rows.chunks():
        inputs = standardise(schema, chunk)
        read = inputs if features is None else features(chunk)
        for result, score in zip(results, scores, strict=True):
            result[place] = score.readout(
                schema, inputs.T, np.atleast_2d(read @ score.weights[:-1] + score.weights[-1])
            )
    return results
