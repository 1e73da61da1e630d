"""A fixed grid of coarse cells for any column of numbers, and the decimals to which a column is written.

A float's bits, read as an integer, keep its order. That integer is its *key*, and a *cell* is a run of keys.
"""

import numpy as np

from hedgerow.storage.records import Floats, Integers, record

SMALLEST, LARGEST = 2.0**-64, 2.0**64  # a smaller magnitude counts as 0, and a larger one as the largest
_COARSE_SHIFT = 50  # keeps a float's exponent and two more bits, which gives four cells to each doubling
_MOST_DECIMALS = 3  # values with more are taken as unrounded


@record
class NumberCells:
    """Disjoint cells in increasing order. Each `starts` at a key, and holds at most `2 ** shift` keys."""

    starts: Integers
    shifts: Integers

    @property
    def ends(self) -> Integers:
        """The key after the last of each cell."""
        return self.starts + (1 << self.shifts)


def coarse_grid() -> NumberCells:
    """Return the fixed first grid: both signs from `SMALLEST` to `LARGEST`, and a cell for zero."""
    low, high = _keys(np.array([SMALLEST, LARGEST])) >> _COARSE_SHIFT
    positive = np.arange(low, high + 1) << _COARSE_SHIFT
    starts = np.concatenate([-positive[::-1], [0], positive])
    return NumberCells(starts, np.where(starts == 0, 0, _COARSE_SHIFT))


def cell_of(values: Floats, cells: NumberCells) -> Integers:
    """Return each value's cell, or -1 where it is missing."""
    places = np.searchsorted(cells.starts, _keys(np.nan_to_num(values)), side="right") - 1
    return np.where(np.isnan(values), -1, places)


def values_of(keys: Integers) -> Floats:
    """Return the numbers that these keys stand for."""
    values: Floats = np.abs(keys).view(np.float64) * np.sign(keys)
    return values


def _keys(values: Floats) -> Integers:
    magnitudes = np.minimum(np.abs(values), LARGEST)
    return np.where(magnitudes < SMALLEST, 0, magnitudes.view(np.int64)) * np.sign(values).astype(np.int64)


def longer_than(values: Floats) -> Integers:
    """Return 1 for each number of decimals, from 0 up, that some value exceeds. `decimals_from` reads the sum."""
    known = values[np.abs(values) < 1e100]  # without NaN, and without what would overflow
    scales = 10.0 ** np.arange(_MOST_DECIMALS + 1)
    return np.array([(np.rint(known * scale) / scale != known).any() for scale in scales], np.int64)


def decimals_from(longer: Integers) -> int | None:
    """Return the decimals that suffice for a column, or None if it is unrounded, from the sum of `longer_than`."""
    return None if longer.all() else int(np.argmin(longer > 0))
