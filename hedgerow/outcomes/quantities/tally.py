"""What is worked out for each row's prediction of a number or a count."""

import numpy as np

from hedgerow.outcomes.families import Poisson
from hedgerow.outcomes.quantities.agreement import Quantity
from hedgerow.storage.records import Floats

SMALLEST_MEAN = 1e-9
NORMAL_END = 1.645  # of a 90% interval, in standard deviations
SLACK = 0.25  # an interval takes in a whole number that it misses by less than this


def deviances(means: Floats, counts: Floats) -> Floats:
    """Each row's Poisson deviance."""
    return 2 * Poisson().loss(np.log(np.maximum(means, SMALLEST_MEAN)), counts).value


def published(target: Quantity, values: Floats) -> Floats:
    """Turns predictions into the means and ends that the user sees, in the file's own unit.

    A count's ends are whole, and no end is negative unless a label was.
    """
    shown = target.to_values(values)
    shown = shown if target.signed else np.maximum(shown, 0)
    if target.kind == "count":
        means, lower, upper = shown.T
        ends = (
            np.minimum(np.ceil(lower - SLACK), np.floor(means)),
            np.maximum(np.floor(upper + SLACK), np.ceil(means)),
        )
        shown = np.column_stack([means, *ends])
    return shown
