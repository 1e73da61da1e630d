"""How one run read a site's rows, in a form that can be set beside other runs', even after the file was edited.

A *reading* says which rows the run summed, in which subgroups, and has a short hash of each cell as the run read it.
So it does not matter whether a cell was changed by a rule, by an edit or by anything else.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array

from hedgerow.data import cells
from hedgerow.data.cells import Column, value_key
from hedgerow.data.schema import MOST_CLASSES
from hedgerow.storage.records import Booleans, Integers

Hashes = NDArray[np.uint16]  # one for each row, which is 0 for a missing cell

_HASHES = 2**16 - 1
_MOST_PAIRED_IN_ORDER = 20


@dataclass(frozen=True)
class Reading:
    """One run's reading of a site's rows. Each array has an entry for every row that the site has ever numbered.

    Attributes
    ----------
    rows
        Which of them the run summed.
    columns
        The cells of each column that it read, by the file's own name.
    divisions
        For each `--by` column, every row's place among the subgroups that are large, or -1.
    has_values
        Whether it has totals of those cells, and not only counts of the filled ones.
    levels
        For each of its criteria that sets levels apart, the file's own name for the column and the rows that meet it.
    counted
        The file's own names for the columns whose levels its result counts, or has sums by.
    counts_rows
        Whether its number of rows could tell something beside the new run's.
    """

    rows: Booleans
    columns: Mapping[str, Hashes]
    divisions: tuple[Integers, ...] = ()
    has_values: bool = True
    levels: tuple[tuple[str, Booleans], ...] = ()
    counted: tuple[str, ...] = ()
    counts_rows: bool = True

    def within(self, other: "Reading", level: int) -> Integers:
        """Give a division whose one subgroup is a level that the other run names. It is empty unless it is counted."""
        if level >= len(other.levels):  # the site had no part in that run
            return np.full(len(self.rows), -1)
        name, is_met = other.levels[level]
        return np.where(is_met & (name in self.counted), 0, -1)


def hashes_of(column: Column) -> Hashes:
    """Hash a column's cells. A number has the same hash whether it was read as a number or as a category.

    Examples
    --------
    >>> as_numbers, as_text = hashes_of(pd.Series([2.0, None])), hashes_of(pd.Series(["2", None], dtype="category"))
    >>> bool((as_numbers == as_text).all()), int(as_text[1])
    (True, 0)
    """
    if column.dtype.kind == "M":
        values = column.to_numpy("datetime64[s]")
        return _shortened(hash_array(values), np.isnat(values))
    if column.dtype.kind in "iuf":
        numbers = column.to_numpy(np.float64) + 0.0  # adding 0 makes -0 into 0
        return _shortened(hash_array(numbers), np.isnan(numbers))
    text = cells.words(column).cat
    keys = np.array([*map(value_key, text.categories), ""], dtype=object)
    numbers = np.asarray(pd.to_numeric(keys, errors="coerce"), np.float64) + 0.0
    hashes = np.where(np.isnan(numbers), hash_array(keys), hash_array(numbers))
    return _shortened(hashes[text.codes], text.codes.to_numpy() < 0)


def mixed(hashes: Hashes, others: Hashes) -> Hashes:
    """Hash each cell together with another of its row. A missing cell stays missing, and a 0 changes nothing."""
    both = _shortened(hash_array(hashes.astype(np.uint64) * (_HASHES + 1) + others), hashes == 0)
    return np.where(others == 0, hashes, both)


def renamed_as(own: Hashes, other: Hashes) -> NDArray[np.int64]:
    """Give each level the name of the other reading's level that it shares most rows with. No two get one name.

    Examples
    --------
    >>> renamed_as(np.array([7, 7, 7, 8, 8, 0]), np.array([1, 1, 2, 2, 2, 0])).tolist()
    [1, 1, 1, 2, 2, 0]
    """
    names = np.arange(_HASHES + 1)
    if max(len(pd.unique(own)), len(pd.unique(other))) <= MOST_CLASSES + 1:  # no run names more, and one is the blank
        names[1:] += _HASHES
        pairs = (own.astype(np.int64) * len(names) + other)[(own != 0) & (other != 0)]
        taken = set()
        for pair in pd.Series(pairs).value_counts().index:
            old, new = divmod(pair, len(names))
            if names[old] > _HASHES and new not in taken:
                names[old] = new
                taken.add(new)
    return np.asarray(names[own])


def match_rows(old: Mapping[str, Hashes], new: Mapping[str, Hashes]) -> Integers:
    """Find the rows of a file in its earlier version, however they have been sorted, edited, added or deleted.

    Parameters
    ----------
    old, new
        The cells of the two versions, by column.

    Returns
    -------
    ndarray
        Each new row's place in the old version, or -1.
    """
    places = np.full(len(next(iter(new.values()))), -1)
    names = [name for name in new if name in old and _has_mostly_stayed(old[name], new[name])]
    if not names:
        return places
    old_left, new_left = np.arange(len(old[names[0]])), np.arange(len(places))
    old_keys, new_keys = (sum(_salted(version[name], name) for name in names) for version in (old, new))

    def pair(old_by: NDArray[np.uint64], new_by: NDArray[np.uint64]) -> None:
        nonlocal old_left, new_left
        found = pd.Index(_made_distinct(old_by)).get_indexer(pd.Index(_made_distinct(new_by)))
        places[new_left[found >= 0]] = old_left[found[found >= 0]]
        old_left, new_left = np.delete(old_left, found[found >= 0]), new_left[found < 0]

    # First the rows that are as they were, then those with one edited cell, and last a few with more, in their order.
    pair(np.asarray(old_keys), np.asarray(new_keys))
    for name in names if len(names) > 1 else ():
        pair(
            np.asarray(old_keys)[old_left] - _salted(old[name][old_left], name),
            np.asarray(new_keys)[new_left] - _salted(new[name][new_left], name),
        )
    if max(len(old_left), len(new_left)) <= _MOST_PAIRED_IN_ORDER:
        pair(np.zeros(len(old_left), np.uint64), np.zeros(len(new_left), np.uint64))
    return places


def _shortened(hashes: NDArray[np.uint64], is_missing: Booleans) -> Hashes:
    return np.asarray(np.where(is_missing, 0, hashes % _HASHES + 1), np.uint16)


def _has_mostly_stayed(old: Hashes, new: Hashes) -> bool:
    """A column that was converted, or drawn anew, says nothing of which row is which."""
    common = np.minimum(np.bincount(old, minlength=_HASHES + 1), np.bincount(new, minlength=_HASHES + 1)).sum()
    return bool(2 * common > min(len(old), len(new)))


def _salted(hashes: Hashes, name: str) -> NDArray[np.uint64]:
    return hash_array(hashes + hash_array(np.array([name], dtype=object)))


def _made_distinct(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Tell equal rows apart by their order."""
    return np.asarray(hash_array(keys) + pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy(np.uint64))
