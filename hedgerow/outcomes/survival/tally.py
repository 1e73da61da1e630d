"""What a site counts about one model's predictions of a follow-up time. Tallies add across sites.

Rows are counted by *stretch*: an interval of the grid, or either part of the one that the horizon cuts. Where times
are discrete, the censored rows of a stretch left before its events, and a further stretch follows the last interval.
"""

import math
from dataclasses import replace

import numpy as np

from hedgerow.numerics.intervals import BLOCKS
from hedgerow.numerics.sums import sum_by
from hedgerow.outcomes.base import Predictions
from hedgerow.outcomes.guards import SMALLEST
from hedgerow.outcomes.survival.grid import ROUNDING, FollowUp
from hedgerow.outcomes.survival.hazards import exposures
from hedgerow.storage.records import AnyArray, Floats, Integers, record

BINS, BASELINE_BINS, COARSE_BINS, COARSE_STRETCHES = 256, 128, 16, 6
# Log hazard ratios are binned evenly in asinh(ratio / KNEE): finely near 0, where a weak model crowds them.
KNEE, REACH = 0.3, 4.0


@record
class SurvivalTally:
    """Sums by block, and histograms of the risks. The axis of length 2 is censored rows, then events."""

    rows: Integers  # (blocks,)
    log_loss: Floats  # (blocks,)
    risks: Floats  # (blocks,)
    ends: Integers  # (blocks, stretches before the horizon, 2)
    squares: Floats  # (blocks, those stretches and one more): of the events in each, and of the rows that passed it
    fine: Integers  # (stretches, 2, bins), for the C-index itself
    coarse: Integers  # (blocks, fewer stretches, 2, fewer bins), for its variance
    discrete: int  # above 0 if the times are


@record
class SurvivalDetail:
    """What the plots need beyond the histogram."""

    risks: Floats  # (bins,)
    units: Floats | None  # the histogram again in shares of groups, if there are groups


def null_hazards(counts: Floats) -> Floats:
    """Gives each interval's hazard under the null model, from the counts of `grid.count`.

    Each interval holds about the same share of the events, which stands in where a site has few.
    """
    events, exposure = np.split(counts[1:], 2)
    return np.asarray((events + (events.sum() + 0.5) / (events.sum() + len(events))) / (exposure + 1))


def by_horizon(target: FollowUp, hazards: Floats) -> Floats:
    """The cumulative hazard at the horizon."""
    return np.asarray(hazards @ exposures(target.position(target.horizon).reshape(1, 1), target.intervals)[0])


def risks_of(target: FollowUp, hazards: Floats) -> Floats:
    """Each row's chance of the event by the horizon, from its hazards."""
    return -np.expm1(-by_horizon(target, hazards))


def cumulative(hazards: Floats, labels: Floats) -> Floats:
    """The events that each row's hazards expect over its follow-up."""
    return np.asarray(np.einsum("ij,ij->i", hazards, exposures(labels, hazards.shape[1])))


def log_losses(values: Floats, truth: Floats) -> Floats:
    """Minus each row's log-likelihood under these hazards, with time measured in intervals."""
    at_the_end = values[np.arange(len(truth)), np.nan_to_num(truth[:, 0]).astype(np.int64)]
    return np.asarray(cumulative(values, truth) - truth[:, 1] * np.log(np.maximum(at_the_end, SMALLEST)))


def stretch_ends(target: FollowUp) -> Floats:
    """The time at which each stretch ends. One is empty if the horizon is an edge of the grid."""
    return np.sort(np.append(target.edges[1:], target.horizon))


def before_horizon(target: FollowUp) -> int:
    """How many stretches end by the horizon."""
    return min(int(target.position(target.horizon)) + 1, stretch_count(target) - 1)


def stretch_count(target: FollowUp) -> int:
    """How many stretches the rows are counted in."""
    return target.intervals + (2 if target.discrete else 1)


def count(predictions: Predictions, bins: int) -> SurvivalTally:
    """Tallies one model's predictions of one target, with this many bins of risk."""
    target, blocks, labels = predictions.target, predictions.blocks, predictions.truth
    stretch, events, fine = _cells(predictions, bins)
    passed, before, risks = labels[:, 2] > 0, before_horizon(target), risks_of(target, predictions.values)
    squares = np.where(passed, risks**2, events * (1 - risks) ** 2)
    coarse, stretches = min(bins, COARSE_BINS), stretch_count(target)
    return SurvivalTally(
        rows=np.bincount(blocks, minlength=BLOCKS),
        log_loss=sum_by(blocks, log_losses(predictions.values, labels), BLOCKS),
        risks=sum_by(blocks, risks, BLOCKS),
        ends=_histogram((blocks[~passed], stretch[~passed], events[~passed]), (BLOCKS, before, 2)),
        squares=_histogram((blocks, np.minimum(stretch, before)), (BLOCKS, before + 1), squares),
        fine=_histogram((stretch, events, fine), (stretches, 2, bins)),
        coarse=_histogram(
            (blocks, stretch * COARSE_STRETCHES // stretches, events, fine * coarse // bins),
            (BLOCKS, COARSE_STRETCHES, 2, coarse),
        ),
        discrete=int(target.discrete),
    )


def detail(predictions: Predictions) -> SurvivalDetail:
    """Sums the risks in each bin, for the plots."""
    cells, shape = _cells(predictions, BINS), (stretch_count(predictions.target), 2, BINS)
    units = None if predictions.shares is None else _histogram(cells, shape, predictions.shares)
    return SurvivalDetail(sum_by(cells[2], risks_of(predictions.target, predictions.values), BINS), units)


def _cells(predictions: Predictions, bins: int) -> tuple[Integers, Integers, Integers]:
    """Each row's stretch, event and bin of risk."""
    target, (position, events, passed) = predictions.target, predictions.truth.astype(np.int64).T
    before = before_horizon(target)
    if target.discrete:
        position = (predictions.truth[:, 0] + 2 * ROUNDING).astype(np.int64)
    stretch = np.where(passed > 0, np.maximum(position + 1, before), np.minimum(position, before - 1))
    ranked = target if target.position(target.horizon) else replace(target, horizon=target.edges[-1])  # no risk yet
    ratios = by_horizon(ranked, predictions.values) / by_horizon(ranked, null_hazards(target.counts))
    place = (np.arcsinh(np.log(np.maximum(ratios, SMALLEST)) / KNEE) / REACH + 1) / 2
    return stretch, events, np.clip(place * bins, 0, bins - 1).astype(np.int64)


def _histogram(cells: tuple[Integers, ...], shape: tuple[int, ...], values: Floats | None = None) -> AnyArray:
    flat, size = np.ravel_multi_index(cells, shape), math.prod(shape)
    return (np.bincount(flat, minlength=size) if values is None else sum_by(flat, values, size)).reshape(shape)
