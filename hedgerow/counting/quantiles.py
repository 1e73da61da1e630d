"""Quantiles from a summed histogram, each with the most that it can differ from that of the pooled rows."""

import numpy as np

from hedgerow.counting.numbers import Cells, values_of
from hedgerow.storage.records import Floats, Integers, record

MOST_DECIMALS = 3


@record
class Bounds:
    """The least and the greatest value that each cell of a grid can hold."""

    low: Floats
    high: Floats

    @staticmethod
    def of(grid: Cells, within: Cells, decimals: int | None) -> "Bounds":
        """Every value lies `within` the occupied cells of an earlier grid, and may be known to have few `decimals`.

        A cell that has room for only one such value then gives it exactly.
        """
        parent = np.maximum(np.searchsorted(within.starts, grid.starts, side="right") - 1, 0)
        ends = (within.starts + (1 << within.shifts))[parent]
        ends[:-1] = np.minimum(ends[:-1], grid.starts[1:])
        low, high = values_of(grid.starts), values_of(np.maximum(ends - 1, grid.starts))
        if decimals is None:
            return Bounds(low, high)
        scale = 10.0**decimals
        first, last = np.rint(low * scale), np.rint(high * scale)
        first, last = (first + (first / scale < low)) / scale, (last - (last / scale > high)) / scale
        return Bounds(np.where(first <= last, first, low), np.where(first <= last, last, high))


def longer_than(values: Floats) -> Integers:
    """1 for each number of decimals, from 0 up, that some value exceeds."""
    known = values[np.abs(values) < 1e100]
    scales = 10.0 ** np.arange(MOST_DECIMALS + 1)
    return np.array([(np.rint(known * scale) / scale != known).any() for scale in scales], np.int64)


def decimals_from(longer: Integers) -> int | None:
    """The decimals that suffice for a column, from the sum of `longer_than`."""
    return None if longer.all() else int(np.argmin(longer > 0))


def quantile(bounds: Bounds, counts: Integers, share: float) -> tuple[float, float]:
    """The value between the two nearest ranks, as pandas defines it, and its greatest error.

    >>> quantile(Bounds(np.array([1.0, 2, 4]), np.array([1.0, 2, 8])), np.array([2, 2, 1]), 0.5)
    (2.0, 0.0)
    """
    below = np.cumsum(counts)
    rank = share * (below[-1] - 1)
    ranks, weights = np.array([np.floor(rank), np.ceil(rank)]), np.array([1 - rank % 1, rank % 1])
    cells = np.searchsorted(below, ranks, side="right")
    along, widths = (ranks - (below - counts)[cells] + 0.5) / counts[cells], (bounds.high - bounds.low)[cells]
    first, second = bounds.low[cells] + along * widths
    return float(first + weights[1] * (second - first)), float(weights @ (np.maximum(along, 1 - along) * widths))
