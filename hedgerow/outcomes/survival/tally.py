"""What is worked out for each row's prediction of a follow-up time.

Rows are counted by *stretch*: an interval of the grid, or either part of the one that the horizon cuts. Where times
are discrete, the censored rows of a stretch left before its events, and a further stretch follows the last interval.
"""

from dataclasses import replace

import numpy as np

from hedgerow.outcomes.guards import SMALLEST
from hedgerow.outcomes.survival.grid import ROUNDING, FollowUp
from hedgerow.outcomes.survival.hazards import exposures
from hedgerow.storage.records import Floats, Integers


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


def stretches_of(target: FollowUp, labels: Floats) -> tuple[Integers, Integers]:
    """Give the stretch in which each row's follow-up ends, and 1 if an event ends it."""
    position, events, passed = labels.astype(np.int64).T
    before = before_horizon(target)
    if target.discrete:
        position = (labels[:, 0] + 2 * ROUNDING).astype(np.int64)
    return np.where(passed > 0, np.maximum(position + 1, before), np.minimum(position, before - 1)), events


def log_ratios(target: FollowUp, hazards: Floats) -> Floats:
    """Give the logarithm of each row's cumulative hazard at the horizon, over the null model's."""
    ranked = target if target.position(target.horizon) else replace(target, horizon=target.edges[-1])  # no risk yet
    ratios = by_horizon(ranked, hazards) / by_horizon(ranked, null_hazards(target.counts))
    return np.asarray(np.log(np.maximum(ratios, SMALLEST)))
