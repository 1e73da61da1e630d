"""Apply the floor to the rows that are summed: what to merge in the saved model's fit, and in each fold's.

The rules are in `disclosure/merges.py`. A *part* is the rows of one fold, or those never scored, or the unlabelled
ones. An *indicator* picks out some of a column's rows, such as one level's. Where a part has too few rows of a class,
it is joined with other parts into a *block*. The schema does not change, so a level that is merged simply gets no
weight in that fit.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from hedgerow.counting.numbers import KeyRange, is_within, value_of
from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Categorical, Numeric, Schema
from hedgerow.disclosure.merges import (
    FIRST_LEVEL,
    NO_NUMBER,
    UNUSUAL,
    USUAL,
    Passes,
    blocks_of,
    kept_by_folds,
    kept_overall,
    level_indicators,
    merge_levels,
    merge_numbers,
)
from hedgerow.storage.records import Booleans, Floats, Integers, record

# For each column that changes: its place, with the numeric ones first, and what each of its indicators becomes.
Merges = list[tuple[int, Integers]]


@record
class Merging:
    """What the floor changes in the rows. It is the same at every site.

    Attributes
    ----------
    usual
        The cell that holds each numeric column's usual value.
    labelled, unlabelled
        The merges in the labelled rows, and in the unlabelled ones.
    folds
        The further merges in each fold's fit.
    blocks
        For each target, the block of each part and class. A fold's fit does without its fold's whole blocks.
    """

    usual: list[KeyRange]
    labelled: Merges
    unlabelled: Merges
    folds: list[Merges]
    blocks: list[Integers]

    def apply(self, schema: Schema, rows: Rows, merges: Merges, where: Booleans) -> Rows:
        """Return the rows, with these merges made in those that `where` selects."""
        if not merges:
            return rows
        first_categorical = len(schema.numeric)
        numbers = rows.numbers.copy() if any(place < first_categorical for place, _ in merges) else rows.numbers
        codes = rows.codes.copy() if any(place >= first_categorical for place, _ in merges) else rows.codes
        for place, becomes in merges:
            if place < first_categorical:
                values = numbers[where, place]
                indicators = indicators_of(values, self.usual[place])
                filling = _filling(schema.numeric[place], self.usual[place], becomes)
                numbers[where, place] = np.where(becomes[indicators] == indicators, values, filling)
            else:
                column = place - first_categorical
                codes[where, column] = becomes[level_indicators(codes[where, column])] - FIRST_LEVEL
        return replace(rows, numbers=numbers, codes=codes)

    def omitted(self, strata: Integers, parts: Integers, fold: int) -> Booleans:
        """Say which rows a fold's fit does without, since their class and part share a block with the fold."""
        omitted = np.zeros(len(strata), dtype=bool)
        for blocks, classes in zip(self.blocks, strata.T, strict=False):
            known = classes >= 0
            omitted[known] |= blocks[parts[known], classes[known]] == blocks[fold, classes[known]]
        return omitted


def indicators_of(values: Floats, usual: KeyRange) -> Integers:
    """Return the indicator of each row of a numeric column."""
    return np.where(np.isnan(values), NO_NUMBER, np.where(is_within(values, usual), USUAL, UNUSUAL))


def plan_merging(schema: Schema, usual: list[KeyRange], by_column: list[Integers], by_class: list[Integers]) -> Merging:
    """Work out every merge from the network's counts.

    Parameters
    ----------
    schema
        The agreed schema.
    usual
        The cell that holds each numeric column's usual value.
    by_column
        Each column's units, of shape (parts, indicators), with the numeric columns first.
    by_class
        Each target's units, of shape (parts, classes).
    """
    floor, columns = schema.floor, list[Numeric | Categorical]([*schema.numeric, *schema.categorical])

    def merges(counts: list[Integers], passes: Passes) -> Merges:
        found = []
        for place, (column, own) in enumerate(zip(columns, counts, strict=True)):
            becomes = _merge(column, own, passes)
            if own[:, becomes != np.arange(len(becomes))].any():
                found.append((place, becomes))
        return found

    # The last part is that of the unlabelled rows, and the one before it is never scored.
    in_labelled = [own[:-1] for own in by_column]
    labelled = merges(in_labelled, partial(kept_overall, floor=floor))
    unlabelled = merges([own[-1:] for own in by_column], partial(kept_overall, floor=floor))
    for place, becomes in labelled:
        in_labelled[place] = in_labelled[place] @ (becomes[:, None] == np.arange(len(becomes)))

    blocks = [np.column_stack([blocks_of(counts, floor) for counts in own[:-1].T]) for own in by_class]
    folds = []
    for fold in range(len(in_labelled[0]) - 1):
        omits_rows = any((own == own[fold]).sum() > own.shape[1] for own in blocks)
        folds.append(merges(in_labelled, partial(_kept_in_fold, fold=fold, omits_rows=omits_rows, floor=floor)))
    return Merging(usual, labelled, unlabelled, folds, blocks)


def _kept_in_fold(counts: Integers, fold: int, omits_rows: bool, floor: int) -> Booleans:
    kept = kept_by_folds(counts, floor)[fold]
    if omits_rows:  # They join the part in the difference of totals, and may bring an indicator that the part lacks.
        kept &= (counts[fold] > 0) | ~counts.any(axis=0)
    return np.asarray(kept)


def _merge(column: Numeric | Categorical, counts: Integers, passes: Passes) -> Integers:
    if isinstance(column, Numeric):
        return merge_numbers(counts, passes, has_flag=column.missing > 0, two_valued=len(column.knots) == 2)
    return merge_levels(counts, passes, has_flag=column.missing > 0)


def _filling(column: Numeric, usual: KeyRange, becomes: Integers) -> float:
    """What a merged row holds: nothing, the usual value where all rows get that, or else the median."""
    if becomes[USUAL] == NO_NUMBER:
        return np.nan
    if becomes[UNUSUAL] == USUAL:
        return float(column.knots[np.abs(column.knots - value_of(usual[0])).argmin()])
    return float(column.knots[np.abs(column.ranks - 0.5).argmin()])
