"""What a site sums about one model's predictions of a number or a count.

A sum over one row would be that row's label. So a site first joins its blocks and bins until each holds the floor.
"""

import numpy as np

from hedgerow.disclosure.tables import join_thin
from hedgerow.numerics.intervals import BLOCKS
from hedgerow.numerics.sums import sum_by
from hedgerow.outcomes.base import Predictions
from hedgerow.outcomes.families import Poisson
from hedgerow.outcomes.quantities.agreement import Quantity
from hedgerow.storage.records import Floats, Integers, record

# In standard deviations of the target: fine near zero, where a good model's residuals and a skewed target's means lie.
RESIDUAL_EDGES = 0.02 * np.sinh(np.linspace(-7.5, 7.5, 121))
PREDICTED_EDGES = 0.2 * np.sinh(np.linspace(-4.5, 4.5, 55))
SMALLEST_MEAN = 1e-9
_SLACK = 0.25  # an interval takes in a whole number that it misses by less than this


@record
class QuantityTally:
    """Sums by block, in standard deviations of the target and about its centre. `deviance` is 0 for a number.

    `scale` is that deviation. It is written as text, which a sum leaves alone.
    """

    scale: str
    rows: Integers
    covered: Integers
    squares: Floats
    absolutes: Floats
    errors: Floats
    labels: Floats
    label_squares: Floats
    deviance: Floats
    widths: Floats


@record
class QuantityDetail:
    """What the plots need. `units` are rows or, with `--group`, shares of groups."""

    by_prediction: Floats  # (units, rows, predictions, labels, squared residuals) by bin
    residuals: Floats  # (units, rows) by bin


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
            np.minimum(np.ceil(lower - _SLACK), np.floor(means)),
            np.maximum(np.floor(upper + _SLACK), np.ceil(means)),
        )
        shown = np.column_stack([means, *ends])
    return shown


def count(predictions: Predictions, is_baseline: bool) -> QuantityTally:
    """Tallies one model's predictions of one target.

    A baseline's absolute errors are summed whole. By block, those of a constant would single out rows.
    """
    target = predictions.target
    means, lower, upper = published(target, predictions.values).T
    truth = target.to_values(predictions.truth)
    blocks = join_thin(predictions.blocks, predictions.shares, predictions.floor, home=0)
    errors, labels = (truth - means) / target.scale, (truth - target.centre) / target.scale
    deviance = deviances(means, truth) if target.kind == "count" else np.zeros(len(truth))
    slack = 1e-9 * target.scale  # a label on an end is covered, whatever rounding did to it
    covered = np.bincount(blocks[(lower - slack <= truth) & (truth <= upper + slack)], minlength=BLOCKS)

    def by_block(values: Floats) -> Floats:
        return sum_by(blocks, values, BLOCKS)

    return QuantityTally(
        scale=repr(target.scale),
        rows=np.bincount(blocks, minlength=BLOCKS),
        covered=covered,
        squares=by_block(errors**2),
        absolutes=sum_by(np.zeros_like(blocks) if is_baseline else blocks, np.abs(errors), BLOCKS),
        errors=by_block(errors),
        labels=by_block(labels),
        label_squares=by_block(labels**2),
        deviance=by_block(deviance),
        widths=by_block((upper - lower) / target.scale),
    )


def detail(predictions: Predictions) -> QuantityDetail:
    """Bins the predictions and the residuals, for the plots."""
    target, size = predictions.target, len(PREDICTED_EDGES) + 1
    means = (published(target, predictions.values)[:, 0] - target.centre) / target.scale
    labels = (target.to_values(predictions.truth) - target.centre) / target.scale
    ones = np.ones(len(means))
    units = ones if predictions.shares is None else predictions.shares
    bins = join_thin(np.searchsorted(PREDICTED_EDGES, means), predictions.shares, predictions.floor, home=size // 2)
    cells = np.searchsorted(RESIDUAL_EDGES[1:-1], labels - means)
    return QuantityDetail(
        np.array([sum_by(bins, each, size) for each in (units, ones, means, labels, (labels - means) ** 2)]),
        np.array([sum_by(cells, each, len(RESIDUAL_EDGES) - 1) for each in (units, ones)]),
    )
