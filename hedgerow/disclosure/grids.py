"""How the floor shapes the grids that a model stores: the ends and knots of a number, and the intervals of a follow-up.

The counts here are estimates from noisy ones. A small table cannot spare all the rows that the noise would ask for at
an end, so the floor there is fitted to the table's size.
"""

import numpy as np

from hedgerow.disclosure.floor import Floor
from hedgerow.storage.records import AnyArray, Booleans, Floats

MOST_AT_AN_END = 0.1  # of a small table's rows, that the noise may cause to join a follow-up's first or last cell
_MOST_TRIMMED = 0.2  # of a small table's rows, at either end of a number
_FREQUENT_SHARE = 1 / 32  # a value that so many rows hold is a knot of its own
_NEARLY = 1 - 1e-5  # since sums of estimated counts are not exact


def tail_floor(floor: Floor, units: float, noise: float) -> Floor:
    """Give the floor at either end of a number that so many units have."""
    return Floor(min(floor.threshold(noise), max(_MOST_TRIMMED * units, floor.least - noise)))


def flag_floor(floor: Floor, noise: float) -> Floor:
    """Give the floor at either end of a flag. It is lower, since the values 0 and 1 give nothing away."""
    return Floor(max(floor.least - noise / 2, 0.5))


def inner_cells(counts: Floats, floor: Floor) -> tuple[int, int]:
    """Return the first and the last cell that is not among the few units at either end.

    >>> inner_cells(np.array([1.0, 5, 5, 1, 1]), Floor(3))
    (1, 2)
    """
    up_to, trimmed = np.cumsum(counts), floor.least * (1 - 1e-4)
    ranks = min(trimmed, up_to[-1] / 2), max(up_to[-1] - trimmed, up_to[-1] / 2)
    first, last = np.searchsorted(up_to, ranks).tolist()
    return first, last


def are_frequent(counts: AnyArray, floor: Floor, noise: float) -> Booleans:
    """Say which cells of a number hold so many units that each may be a knot."""
    return np.asarray(counts >= max(_FREQUENT_SHARE * counts.sum(), floor.threshold(noise)))


def follow_up_floor(floor: Floor, units: float, noise: float, within: float) -> Floor:
    """Give the floor on the cells of a follow-up that so many units have. Counts that add up to `within` reach it."""
    least = float(np.clip(MOST_AT_AN_END * units, floor.least, floor.threshold(noise)))
    return Floor(min(least, within) * _NEARLY)


def interval_bounds(events: AnyArray, floor: Floor, wanted: float) -> list[int]:
    """Return the bounds between which lie the floor in events, or more if `wanted`. What is left over joins the last.

    >>> interval_bounds(np.array([2.0, 1, 4, 1]), Floor(3), wanted=2)
    [0, 2, 4]
    """
    kept, waiting, least = [0], 0.0, max(floor.least, wanted) * _NEARLY
    for cell, held in enumerate(events.tolist()):
        waiting += held
        if waiting >= least:
            kept.append(cell + 1)
            waiting = 0
    return [*(kept[:-1] or [0]), len(events)]


def interval_ends(events: Floats, floor: Floor, most: int, at_horizon: int) -> list[int]:
    """Return up to `most` of a discrete follow-up's cells, by each of which the floor in further events has happened.

    Where those would be too many, an interval needs more events, unless it ends at the horizon or at the last event.
    """
    least, last = float(floor.least), int(np.flatnonzero(events)[-1])
    while True:
        ends, waiting = [], 0
        for cell, held in enumerate(events.tolist()):
            waiting += held
            if waiting >= (floor.least if cell in (at_horizon, last) else least):
                ends.append(cell)
                waiting = 0
        if len(ends) <= most:
            return ends
        least *= 1.2
