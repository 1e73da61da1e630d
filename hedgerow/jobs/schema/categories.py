"""From the counts of hashed values to each column's levels, and the columns that cannot have any."""

import numpy as np

from hedgerow.data.floors import FIRST_LEVEL, NO_CATEGORY, REMAINDER, Marks, is_thin, merge_levels
from hedgerow.data.schema import MOST_CLASSES, Categorical
from hedgerow.errors import BadInput
from hedgerow.jobs.schema.census import ValueCounts
from hedgerow.settings import Settings

_FEW_VALUES = 12
_RARE = 3
_MANY_VALUES, _ROWS_OF_A_PERSON = 50, 6


def looks_like_identifiers(counts: ValueCounts) -> bool:
    """Nearly every value occurs once, or there are many values and all are rare, as the names of patients are."""
    values, holders = counts.extent
    in_common_values = counts.holders[counts.holders > 3 * _ROWS_OF_A_PERSON].sum()
    repeated = values >= _MANY_VALUES and holders <= _ROWS_OF_A_PERSON * values and 10 * in_common_values < holders
    return bool(repeated or (values > 20 and holders < 1.2 * values))


def check_classes(name: str, counts: ValueCounts, numeric: bool, settings: Settings) -> None:
    """Refuse a target whose classes would each stand for a person or two."""
    values, holders = counts.extent
    if len(counts.holders) > MOST_CLASSES:
        hint = " If it is a measurement, add --outcome number." * numeric
        raise BadInput(f"The target {name!r} has {len(counts.holders)} classes, and the limit is {MOST_CLASSES}.{hint}")
    if numeric and values > _FEW_VALUES and 2 * np.count_nonzero(counts.holders >= _RARE) < values:
        raise BadInput(
            f"The target {name!r} holds numbers, most of whose values are too rare to be classes. It looks like a "
            "measurement, and a model of its classes would give single rows' values back. Add --outcome number, "
            "or group its values first."
        )
    if not settings.keep_rare_classes and looks_like_identifiers(counts) and holders < (_RARE + 1) * values:
        raise BadInput(
            f"The target {name!r} has many values, each in a few rows, as an identifier does. Choose another."
        )


def by_name(names: list[str], marks: Marks, floor: int, most: int) -> tuple[list[str], Marks]:
    """The `most` commonest levels that reach the floor, sorted by name. The others join the remainder."""
    holders = marks.holders.sum(axis=0)[FIRST_LEVEL:]
    commonest = sorted(np.flatnonzero(holders >= floor), key=lambda level: (-holders[level], names[level]))[:most]
    kept = np.array(sorted(commonest, key=names.__getitem__), np.int64)
    becomes = np.append(np.arange(FIRST_LEVEL), np.full(len(names), REMAINDER))
    becomes[FIRST_LEVEL + kept] = FIRST_LEVEL + np.arange(len(kept))
    joined = becomes[:, None] == np.arange(FIRST_LEVEL + len(kept))
    return [names[level] for level in kept], Marks(marks.holders @ joined, marks.rows @ joined)


def describe(name: str, levels: list[str], marks: Marks, floor: int) -> Categorical | str:
    """The column, or why it is left out."""
    rows, has_flag = marks.rows, marks.holders[:, NO_CATEGORY].sum() >= floor
    if rows[FIRST_LEVEL:].sum() <= 0.05 * rows[REMAINDER]:
        return f"its values are identifiers or free text, or too rare for min-category-count={floor}"
    merged = merge_levels(marks.holders, lambda counts: ~is_thin(counts.sum(axis=0), floor), has_flag)
    counts = np.bincount(merged, rows, len(rows)).astype(np.int64)
    if np.count_nonzero(counts) == 1:
        return (
            f"it is constant, but for fewer rows than min-category-count={floor}"
            if (counts != rows).any()
            else "it is constant"
        )
    return Categorical(name, tuple(levels), counts[FIRST_LEVEL:], int(counts[NO_CATEGORY]), int(counts[REMAINDER]))
