"""The floor: no feature of a sum, or of a difference of two sums, may mark some rows but fewer than it.

The sums are over all rows, the labelled ones, and those that each fold's fit trains on. So the rows fall into *parts*:
one for each fold, one for labelled rows that are never scored, and a last one for unlabelled rows. A *mark* is what an
indicator picks out: a category, the unnamed remainder, a missing cell, or a number other than a column's usual one.
Counts here are of rows or, where rows come in groups, of groups.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hedgerow.storage.records import AnyArray, Booleans, Integers, record

Groups = NDArray[np.uint64] | None
Passes = Callable[[Integers], Booleans]  # from counts of shape (parts, marks) to the marks that a sum may keep

USUAL, UNUSUAL, NO_NUMBER = range(3)  # a numeric column's marks
REMAINDER, NO_CATEGORY, FIRST_LEVEL = range(3)  # a categorical column's marks: its codes, counted from OTHER


@record
class Marks:
    """One column's holders, of shape (parts, marks), and the rows of each mark."""

    unit_counts: Integers
    rows: Integers

    @staticmethod
    def of(marks: Integers, size: int, parts: Integers, count: int, groups: Groups) -> "Marks":
        """From each row's mark, of `size`, and its part, of `count`."""
        unit_counts = count_units(parts * size + marks, count * size, groups)
        return Marks(unit_counts.reshape(count, size), np.bincount(marks, minlength=size))


def count_units(codes: AnyArray, size: int, groups: Groups) -> Integers:
    """How many rows, or groups, hold each code from 0 up. Negative codes are not counted."""
    if groups is not None:
        codes = pd.unique((pd.factorize(groups)[0] * size + codes)[codes >= 0]) % max(size, 1)
    return np.bincount(codes[codes >= 0], minlength=size)


def is_thin(counts: AnyArray, floor: int) -> Booleans:
    """Some, but fewer than the floor."""
    return np.asarray((counts > 1e-5) & (counts < floor - 1e-5))


def kept_by_folds(counts: Integers, floor: int) -> Booleans:
    """Which marks the fit that leaves out each part may keep, from the labelled parts' counts, as (parts, marks).

    That fit's total differs from the saved model's by the part. The parts whose fits lack a mark add up to what the
    others' leave over, so where they are thin together, the smallest other part joins them.
    """
    kept = ~is_thin(counts, floor) & ~is_thin(counts.sum(axis=0) - counts, floor)
    short = np.flatnonzero(is_thin((counts * ~kept).sum(axis=0), floor))
    kept[np.where(kept & (counts > 0), counts, np.inf).argmin(axis=0)[short], short] = False
    return kept


def blocks_of(counts: Integers, floor: int) -> Integers:
    """For one class, a block number for each part, such that no block is thin. The smallest parts are joined first."""
    blocks, held = np.arange(len(counts)), np.flatnonzero(counts)
    waiting: list[int] = []
    for part in held[np.argsort(counts[held], kind="stable")]:
        waiting.append(part)
        if counts[waiting].sum() >= floor:
            blocks[waiting], waiting, last = part, [], part
    if waiting and len(waiting) < len(held):
        blocks[waiting] = last
    elif waiting:
        blocks[waiting] = waiting[0]
    return blocks


def merge_levels(counts: Integers, passes: Passes, has_flag: bool) -> Integers:
    """The mark that each of a categorical column's marks becomes.

    Those that fail join the remainder, which has no feature of its own but is all rows less the others. If it fails in
    turn, it joins the commonest mark.
    """
    marks, failing = np.arange(counts.shape[1]), ~passes(counts)
    failing[[REMAINDER, NO_CATEGORY]] |= [True, not has_flag]
    if passes(counts[:, failing].sum(axis=1, keepdims=True))[0]:
        return np.where(failing, REMAINDER, marks)
    return np.where(failing, np.where(failing, -1, counts.sum(axis=0)).argmax(), marks)


def merge_numbers(counts: Integers, passes: Passes, has_flag: bool, two_valued: bool) -> Integers:
    """The mark that each of a numeric column's marks becomes."""
    usual, unusual, missing = passes(counts)
    if missing and has_flag and not passes(counts[:, :NO_NUMBER].sum(axis=1, keepdims=True))[0]:
        return np.full(3, NO_NUMBER)
    varies = unusual and (usual or not two_valued)
    return np.array([USUAL, UNUSUAL if varies else USUAL, NO_NUMBER if missing and has_flag else USUAL])
