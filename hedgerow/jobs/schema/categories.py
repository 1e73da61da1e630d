"""From the counts of hashed values to each column's levels, and the columns that cannot have any."""

import numpy as np

from hedgerow.data.left_out import LeftOut
from hedgerow.data.schema import MOST_CLASSES, Categorical
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.merges import FIRST_LEVEL, NO_CATEGORY, REMAINDER, IndicatorCounts, merge_levels
from hedgerow.errors import BadInput
from hedgerow.jobs.schema.census import ValueCounts
from hedgerow.settings import Settings

_FEW_VALUES = 12
_RARE = 3
_MANY_VALUES, _ROWS_OF_A_PERSON = 50, 6


def looks_like_identifiers(counts: ValueCounts) -> bool:
    """Nearly every value occurs once, or there are many values and all are rare, as the names of patients are."""
    values, unit_counts = counts.extent
    in_common_values = counts.unit_counts[counts.unit_counts > 3 * _ROWS_OF_A_PERSON].sum()
    repeated = (
        values >= _MANY_VALUES and unit_counts <= _ROWS_OF_A_PERSON * values and 10 * in_common_values < unit_counts
    )
    return bool(repeated or (values > 20 and unit_counts < 1.2 * values))


def check_classes(name: str, counts: ValueCounts, numeric: bool, settings: Settings) -> None:
    """Refuse a target whose classes would each stand for a person or two."""
    values, unit_counts = counts.extent
    if len(counts.unit_counts) > MOST_CLASSES:
        hint = " If it is a measurement, add --outcome number." * numeric
        raise BadInput(
            f"The target {name!r} has {len(counts.unit_counts)} classes, and the limit is {MOST_CLASSES}.{hint}"
        )
    if numeric and values > _FEW_VALUES and 2 * np.count_nonzero(counts.unit_counts >= _RARE) < values:
        raise BadInput(
            f"The target {name!r} holds numbers, most of whose values are too rare to be classes. It looks like a "
            "measurement, and a model of its classes would give single rows' values back. Add --outcome number, "
            "or group its values first."
        )
    if not settings.keep_rare_classes and looks_like_identifiers(counts) and unit_counts < (_RARE + 1) * values:
        raise BadInput(
            f"The target {name!r} has many values, each in a few rows, as an identifier does. Choose another."
        )


def by_name(names: list[str], marks: IndicatorCounts, floor: int, most: int) -> tuple[list[str], IndicatorCounts]:
    """The `most` commonest levels that reach the floor, sorted by name. The others join the remainder."""
    unit_counts = marks.unit_counts.sum(axis=0)[FIRST_LEVEL:]
    commonest = sorted(np.flatnonzero(unit_counts >= floor), key=lambda level: (-unit_counts[level], names[level]))[
        :most
    ]
    kept = np.array(sorted(commonest, key=names.__getitem__), np.int64)
    becomes = np.append(np.arange(FIRST_LEVEL), np.full(len(names), REMAINDER))
    becomes[FIRST_LEVEL + kept] = FIRST_LEVEL + np.arange(len(kept))
    joined = becomes[:, None] == np.arange(FIRST_LEVEL + len(kept))
    return [names[level] for level in kept], IndicatorCounts(marks.unit_counts @ joined, marks.rows @ joined)


def describe(name: str, levels: list[str], marks: IndicatorCounts, floor: int) -> Categorical | LeftOut:
    """The column, or why it is left out."""
    rows, has_flag = marks.rows, marks.unit_counts[:, NO_CATEGORY].sum() >= floor
    if rows[FIRST_LEVEL:].sum() <= 0.05 * rows[REMAINDER]:
        return LeftOut("rare_values", floor)
    merged = merge_levels(marks.unit_counts, lambda counts: ~Floor(floor).is_small(counts.sum(axis=0)), has_flag)
    counts = np.bincount(merged, rows, len(rows)).astype(np.int64)
    if np.count_nonzero(counts) == 1:
        return LeftOut("nearly_constant", floor) if (counts != rows).any() else LeftOut("constant")
    return Categorical(name, tuple(levels), counts[FIRST_LEVEL:], int(counts[NO_CATEGORY]), int(counts[REMAINDER]))
