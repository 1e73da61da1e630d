"""Apply the floor to the rows that are summed: what to merge in the saved model's fit, and in each fold's."""

from dataclasses import replace
from functools import partial

import numpy as np

from hedgerow.counting import numbers as histograms
from hedgerow.data.encoding import OTHER, Rows
from hedgerow.data.schema import Categorical, Numeric, Schema
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.merges import (
    NO_NUMBER,
    UNUSUAL,
    USUAL,
    Passes,
    blocks_of,
    kept_by_folds,
    merge_levels,
    merge_numbers,
)
from hedgerow.storage.records import Booleans, Floats, Integers, record

Merges = list[tuple[int, Integers]]  # a column's place, numeric ones first, and the mark that each of its marks becomes


@record
class Merging:
    """What changes in the labelled rows, in the unlabelled ones, and further in each fold's fit.

    `usual` has each numeric column's fullest cell. `blocks` has, for each target, the block of each (part, class).
    """

    usual: list[tuple[int, int]]
    labelled: Merges
    unlabelled: Merges
    folds: list[Merges]
    blocks: list[Integers]

    def apply(self, schema: Schema, rows: Rows, merges: Merges, where: Booleans) -> Rows:
        """The rows, with these merges made in some of them."""
        numeric = len(schema.numeric)
        numbers = rows.numbers.copy() if any(place < numeric for place, _ in merges) else rows.numbers
        codes = rows.codes.copy() if any(place >= numeric for place, _ in merges) else rows.codes
        for place, becomes in merges:
            if place < numeric:
                values = numbers[where, place]
                marks = marks_of(values, self.usual[place])
                fill = _filling(schema.numeric[place], self.usual[place], becomes)
                numbers[where, place] = np.where(becomes[marks] == marks, values, fill)
            else:
                codes[where, place - numeric] = becomes[codes[where, place - numeric] - OTHER] + OTHER
        return replace(rows, numbers=numbers, codes=codes) if merges else rows

    def omitted(self, strata: Integers, parts: Integers, fold: int) -> Booleans:
        """The rows that a fold's fit does without, since their class and part share a block with the fold."""
        omitted = np.zeros(len(strata), dtype=bool)
        for blocks, own in zip(self.blocks, strata.T, strict=False):
            known = own >= 0
            omitted[known] |= blocks[parts[known], own[known]] == blocks[fold, own[known]]
        return omitted


def marks_of(values: Floats, usual: tuple[int, int]) -> Integers:
    """The marks of a numeric column's rows."""
    return np.where(np.isnan(values), NO_NUMBER, np.where(histograms.is_within(values, usual), USUAL, UNUSUAL))


def plan_merging(
    schema: Schema, usual: list[tuple[int, int]], marks: list[Integers], classes: list[Integers]
) -> Merging:
    """From each column's holders, of shape (parts, marks), and each target's, of shape (parts, classes)."""
    floor, columns = schema.floor, list[Numeric | Categorical]([*schema.numeric, *schema.categorical])
    blocks = [np.column_stack([blocks_of(each, floor) for each in own[:-1].T]) for own in classes]

    def merges(counts: list[Integers], passes: Passes) -> Merges:
        found = enumerate(_merge(column, own, passes) for column, own in zip(columns, counts, strict=True))
        return [(place, new) for place, new in found if counts[place][:, new != np.arange(len(new))].any()]

    def whole(counts: Integers) -> Booleans:
        return ~Floor(floor).is_small(counts.sum(axis=0))

    def in_fold(fold: int, omits: bool, counts: Integers) -> Booleans:
        # Omitted rows join the part in the difference of totals, and may bring a mark that the part lacks.
        return np.asarray(kept_by_folds(counts, floor)[fold] & ~(omits & (counts[fold] == 0) & counts.any(axis=0)))

    parts = [own[:-1] for own in marks]
    labelled, unlabelled = merges(parts, whole), merges([own[-1:] for own in marks], whole)
    for place, becomes in labelled:
        parts[place] = parts[place] @ (becomes[:, None] == np.arange(len(becomes)))
    omitting = [any((own == own[fold]).sum() > own.shape[1] for own in blocks) for fold in range(len(parts[0]) - 1)]
    folds = [merges(parts, partial(in_fold, fold, omits)) for fold, omits in enumerate(omitting)]
    return Merging(usual, labelled, unlabelled, folds, blocks)


def _merge(column: Numeric | Categorical, counts: Integers, passes: Passes) -> Integers:
    if isinstance(column, Numeric):
        return merge_numbers(counts, passes, column.missing > 0, len(column.knots) == 2)
    return merge_levels(counts, passes, column.missing > 0)


def _filling(column: Numeric, usual: tuple[int, int], becomes: Integers) -> float:
    """What a merged row holds: nothing, the usual value where all rows get that, or else the median."""
    if becomes[USUAL] == NO_NUMBER:
        return np.nan
    if becomes[UNUSUAL] == USUAL:
        return float(column.knots[np.abs(column.knots - histograms.value_of(usual[0])).argmin()])
    return float(column.knots[np.abs(column.ranks - 0.5).argmin()])
