"""Notice rows that are unlike any the model learned from. They are still predicted, and flagged."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hedgerow.data.cells import name_key
from hedgerow.data.encoding import MISSING, OTHER, Rows
from hedgerow.data.notices import Doubt, sentence
from hedgerow.data.rows import doubts
from hedgerow.data.rules import parse_rules
from hedgerow.data.schema import Numeric, Schema
from hedgerow.data.table import Table
from hedgerow.data.units import has_units
from hedgerow.errors import listing
from hedgerow.storage.records import Booleans

JUMP = 0.2  # in the share of missing cells
STANDARD_ERRORS = 3  # by which that share may rise by chance
_MOST_NAMED = 5
_WARNINGS = {
    "unseen category": "a category that the model does not know, which counts as none of those it does",
    "out of range": "a value far outside the range seen in training",
    "missing": "a missing cell in a column that was missing far less often in training",
}


@dataclass(frozen=True)
class Inspection:
    """A flag for each row, empty if nothing is amiss, and a counted warning for each kind of flag."""

    flags: NDArray[np.object_]
    warnings: tuple[str, ...]


def inspect(schema: Schema, rows: Rows, table: Table | None = None) -> Inspection:
    """Looks for unseen categories, values far out of range and a jump in missing cells.

    Parameters
    ----------
    schema
        The model's.
    rows
        The rows to predict.
    table
        The table that they came from, if doubts about how it was read are wanted too.
    """
    flags = np.full(len(rows), "", dtype=object)
    counts: dict[str, dict[str, int]] = {kind: {} for kind in _WARNINGS}
    struck = {kind: np.zeros(len(rows), dtype=bool) for kind in _WARNINGS}
    for kind, column, found in _findings(schema, rows):
        if found.any():
            _flag(flags, found, f"{kind}: {column}")
            counts[kind][column] = int(found.sum())
            struck[kind] |= found
    warnings = [
        f"{struck[kind].sum():,} of {len(rows):,} rows hold {_WARNINGS[kind]}: {_by_column(columns)}."
        for kind, columns in counts.items()
        if columns
    ]
    if table is not None:
        warnings += table_warnings(schema, table)
        for column in [name for kind, name in _doubts(schema, table) if kind == Doubt.NEW_UNIT]:
            _flag(flags, has_units(table, column), f"new unit: {column}")
    return Inspection(flags, tuple(warnings))


def table_warnings(schema: Schema, table: Table) -> list[str]:
    """The doubts about how the model's columns were read, and the rules that are left unapplied."""
    found = [sentence(kind, name) for kind, name in _doubts(schema, table)]
    endings = ("/", *(f"/{name_key(name)}" for name in schema.columns))
    rules = {} if table.remarks.site else parse_rules(table.settings.missing, table.settings.recode)
    limited = [rule for rule in rules if rule.endswith(endings) and rule not in table]
    if limited:
        found.append(
            f"The model's rules for {listing(limited)} hold at one site, and were not applied. If these rows come "
            "from there, repeat them without the site's name, in --missing or --recode."
        )
    return found


def _doubts(schema: Schema, table: Table) -> list[tuple[Doubt, str]]:
    measured = [column.name for column in schema.numeric if not column.part]
    return doubts(table, schema.columns, measured, schema.units)


def _flag(flags: NDArray[np.object_], found: Booleans, text: str) -> None:
    flags[found & (flags != "")] += "; "
    flags[found] += text


def _findings(schema: Schema, rows: Rows) -> Iterator[tuple[str, str, Booleans]]:
    for numeric, values in zip(schema.numeric, rows.numbers.T, strict=True):
        if numeric.name == numeric.column:  # and not a date's month, weekday or hour
            least, most = usual_range(numeric)
            yield "out of range", numeric.name, (values < least) | (values > most)
            yield "missing", numeric.name, _unexpected(np.isnan(values), numeric.missing / schema.rows)
    for categorical, codes in zip(schema.categorical, rows.codes.T, strict=True):
        yield "unseen category", categorical.name, codes == OTHER
        yield "missing", categorical.name, _unexpected(codes == MISSING, categorical.missing / schema.rows)


def usual_range(column: Numeric) -> tuple[float, float]:
    """Widen a column's range by half at each end but, if no value came near zero, only to a quarter of the least."""
    margin = (column.high - column.low) / 2
    least = column.low - margin
    if not column.part and 0 < column.high < 20 * column.low:
        least = max(least, column.low / 4)
    return least, column.high + margin


def _unexpected(missing: Booleans, usual: float) -> Booleans:
    """The missing cells, if training had none or their share has at least doubled, and by more than chance allows."""
    count = max(len(missing), 1)
    allowed = max(JUMP, usual, STANDARD_ERRORS * np.sqrt(usual * (1 - usual) / count))
    return missing & (usual == 0 or missing.sum() / count - usual > allowed)


def _by_column(counts: dict[str, int]) -> str:
    commonest = sorted(counts, key=lambda name: -counts[name])
    named = ", ".join(f"{counts[name]:,} in {name!r}" for name in commonest[:_MOST_NAMED])
    return named + (f" and some in {listing(commonest[_MOST_NAMED:], 3)}" if len(counts) > _MOST_NAMED else "")
