"""What a small count is, and what is counted.

The floor is the setting `min-category-count`. It counts *units*: rows or, in a run with `--group`, groups of rows.
"""

from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from hedgerow.storage.records import AnyArray, Booleans, Integers

Groups = NDArray[np.uint64] | None  # a hash of each row's group, or None where each row is a unit of its own

# A row may count as one over the size of its group, and sums of such fractions are not exact.
ROUNDING = 1e-5
_CHANCE_TO_PASS = 0.025  # that noise makes the largest small count look large


@dataclass(frozen=True)
class Floor:
    """The fewest units that a count may stand for, unless it is zero.

    Attributes
    ----------
    least
        That number of units.

    Examples
    --------
    >>> Floor(3).is_small(np.array([0, 0.5, 2, 3])).tolist()
    [False, True, True, False]
    >>> Floor(1).is_small(0.5)
    False
    """

    least: float

    @overload
    def is_small(self, counts: float) -> bool: ...
    @overload
    def is_small(self, counts: AnyArray) -> Booleans: ...
    def is_small(self, counts: Any) -> Any:
        """Say whether a count, or each of an array, is above zero and under the floor.

        A floor of 1 hides nothing, not even a part of a group.
        """
        return (self.least > 1) & (counts > ROUNDING) & (counts < self.least - ROUNDING)

    @overload
    def is_large(self, counts: float, noise: float = ..., among: float = ...) -> bool: ...
    @overload
    def is_large(self, counts: AnyArray, noise: float = ..., among: float = ...) -> Booleans: ...
    def is_large(self, counts: Any, noise: float = 0.0, among: float = 1) -> Any:
        """Say whether a count, or each of an array, shows that it reaches the floor.

        Parameters
        ----------
        counts, noise
            The counts, and the standard deviation of their noise.
        among
            How many counts are tried, if not even one small count among them all may pass.

        Examples
        --------
        >>> Floor(3).is_large(np.array([3, 5, 6]), noise=2).tolist(), Floor(3).is_large(3)
        ([False, False, True], True)
        """
        return counts >= self.threshold(noise, among) - ROUNDING

    def unless_few_lack(self, part: int, whole: int) -> int:
        """Give an exact count as it may be shown beside its whole: as that whole, if the rest is small."""
        return whole if part and self.is_small(whole - part) else part

    def threshold(self, noise: float = 0.0, among: float = 1) -> float:
        """Give the least count that `is_large` accepts."""
        return max(self.least, self.least - 1 - noise * float(ndtri(_CHANCE_TO_PASS / max(among, 1))))

    def for_noise(self, noise: float, among: float = 1) -> "Floor":
        """Give the floor that counts with this noise must reach, as `is_large` judges them."""
        return Floor(self.threshold(noise, among))

    def at_least(self, counts: AnyArray) -> AnyArray:
        """Raise noisy counts that are known to reach the floor, so that they do."""
        return np.asarray(np.maximum(counts, self.least))

    def times_in(self, units: float) -> float:
        """Give how many times so many units could fill the floor."""
        return units / self.least

    def share_of(self, units: float) -> float:
        """Give the floor as a share of so many units."""
        return self.least / units

    def last_cell(self, unit_counts: AnyArray) -> int:
        """Return the highest cell that, with those above it, holds the floor, or 0 if none does."""
        return last_reached(unit_counts, self.least)


def strictest(*floors: int) -> int:
    """Return the floor that applies where several do, such as a run's and a policy's."""
    return max(floors)


def group_sizes(groups: NDArray[np.uint64]) -> Integers:
    """Give the number of rows in each row's group."""
    places, _ = pd.factorize(groups)
    return np.asarray(np.bincount(places)[places])


def count_units(codes: AnyArray, size: int, groups: Groups) -> Integers:
    """Count the units that hold each code. A group holds every code that one of its rows does.

    Parameters
    ----------
    codes
        Each row's code, from 0 to `size - 1`. A row with a negative code is not counted.
    size
        The number of codes.
    groups
        Each row's group, if the run has groups.
    """
    counted = codes >= 0
    if groups is None:
        return np.bincount(codes[counted], minlength=size)
    group_and_code = pd.factorize(groups)[0] * size + codes
    return np.bincount(pd.unique(group_and_code[counted]) % max(size, 1), minlength=size)


def furthest(cells: Integers, size: int, groups: Groups) -> Integers:
    """Count the units that have each of `size` cells as their highest, so that no group is counted in two cells."""
    if groups is not None:
        highest_first = np.argsort(-cells, kind="stable")
        _, firsts = np.unique(groups[highest_first], return_index=True)
        cells = cells[highest_first][firsts]
    return np.bincount(cells[cells >= 0], minlength=size)


def last_reached(unit_counts: AnyArray, units: float) -> int:
    """Return the highest cell that, with those above it, holds so many units, or 0 if none does."""
    reaching = np.cumsum(unit_counts[::-1]) >= units
    return max(int(np.count_nonzero(reaching)) - 1, 0)
