"""Which values to merge, so that no sum over rows, and no difference of two such sums, picks out a small count.

A model's sums are over all the rows, the labelled ones, and those that each fold's fit trains on. So the rows fall
into *parts*: one for each fold, one for labelled rows that are never scored, and a last one for unlabelled rows.

An *indicator* picks out some of a column's rows. A column of categories has one for each level, one for the unnamed
remainder and one for its missing cells. A column of numbers has one for its usual value, one for all its other values
and one for its missing cells. `jobs/schema/merging.py` applies these rules to a site's rows.
"""

from collections.abc import Callable

import numpy as np

from hedgerow.disclosure.floor import Floor, Groups, count_units
from hedgerow.storage.records import AnyArray, Booleans, Integers, record

Passes = Callable[[Integers], Booleans]  # from counts of shape (parts, indicators) to those that a sum may keep

USUAL, UNUSUAL, NO_NUMBER = range(3)  # the indicators of a column of numbers
REMAINDER, NO_CATEGORY, FIRST_LEVEL = range(3)  # those of a column of categories: see `level_indicators`


@record
class IndicatorCounts:
    """How often each of one column's indicators occurs.

    Attributes
    ----------
    unit_counts
        The units in each part that have each indicator, of shape (parts, indicators).
    rows
        The rows that have each indicator, in all the parts together.
    """

    unit_counts: Integers
    rows: Integers

    @staticmethod
    def of(indicators: Integers, size: int, parts: Integers, part_count: int, groups: Groups) -> "IndicatorCounts":
        """Count from each row's indicator, of `size` in all, and each row's part."""
        unit_counts = count_units(parts * size + indicators, part_count * size, groups)
        return IndicatorCounts(unit_counts.reshape(part_count, size), np.bincount(indicators, minlength=size))


def level_indicators(codes: AnyArray) -> AnyArray:
    """Turn a column's codes into its indicators: OTHER (-2) is the REMAINDER, and MISSING (-1) is NO_CATEGORY."""
    return codes + FIRST_LEVEL


def kept_overall(counts: Integers, floor: int) -> Booleans:
    """Say which indicators a sum over all of these parts may keep."""
    overall: Integers = counts.sum(axis=0)
    return ~Floor(floor).is_small(overall)


def kept_by_folds(counts: Integers, floor: int) -> Booleans:
    """Say which indicators the fit that leaves out each part may keep, as (parts, indicators).

    That fit's total differs from the saved model's by the part. The parts whose fits lack an indicator add up to what
    the others' leave over, so where they are small together, the smallest other part joins them.
    """
    is_small = Floor(floor).is_small
    kept: Booleans = ~is_small(counts) & ~is_small(counts.sum(axis=0) - counts)
    short = np.flatnonzero(is_small((counts * ~kept).sum(axis=0)))
    smallest_kept = np.where(kept & (counts > 0), counts, np.inf).argmin(axis=0)
    kept[smallest_kept[short], short] = False
    return kept


def blocks_of(counts: Integers, floor: int) -> Integers:
    """Give each part a block number, so that no block has a small count of one class. The smallest parts join first."""
    blocks, held = np.arange(len(counts)), np.flatnonzero(counts)
    waiting: list[int] = []
    for part in held[np.argsort(counts[held], kind="stable")]:
        waiting.append(part)
        if counts[waiting].sum() >= floor:
            blocks[waiting] = last_block = part
            waiting = []
    if waiting:
        blocks[waiting] = last_block if len(waiting) < len(held) else waiting[0]
    return blocks


def merge_levels(counts: Integers, passes: Passes, has_flag: bool) -> Integers:
    """Return the indicator that each of a categorical column's indicators becomes.

    Those that fail join the remainder, which has no feature of its own but is all rows less the others. If it fails in
    turn, it joins the commonest indicator. Missing cells stay apart only if the column `has_flag` for them.
    """
    indicators, failing = np.arange(counts.shape[1]), ~passes(counts)
    failing[REMAINDER] = True
    failing[NO_CATEGORY] |= not has_flag
    if passes(counts[:, failing].sum(axis=1, keepdims=True))[0]:
        return np.where(failing, REMAINDER, indicators)
    commonest = np.where(failing, -1, counts.sum(axis=0)).argmax()
    return np.where(failing, commonest, indicators)


def merge_numbers(counts: Integers, passes: Passes, has_flag: bool, two_valued: bool) -> Integers:
    """Return the indicator that each of a numeric column's indicators becomes."""
    usual, unusual, missing = passes(counts)
    keeps_missing = missing and has_flag
    if keeps_missing and not passes(counts[:, :NO_NUMBER].sum(axis=1, keepdims=True))[0]:
        return np.full(3, NO_NUMBER)
    varies = unusual and (usual or not two_valued)
    return np.array([USUAL, UNUSUAL if varies else USUAL, NO_NUMBER if keeps_missing else USUAL])
