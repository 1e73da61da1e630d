"""The unit that stands beside a column's numbers. It belongs to the schema, so that 120 lb never passes for 120 kg."""

import numpy as np
import pandas as pd

from hedgerow.data import cells
from hedgerow.data.cells import name_key
from hedgerow.data.notation import true_units, units_of
from hedgerow.data.notices import Doubt
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor, strictest
from hedgerow.errors import BadInput, listing
from hedgerow.storage.records import Booleans

LEAST_ROWS_TO_NAME = 5  # at one site, behind a unit or a label that it names to the others
_MOSTLY = 0.8  # of a column's cells have a unit if it holds measurements, and not words that start with a number


def row_units(table: Table, name: str, labels_too: bool = True) -> "pd.Categorical[str]":
    """Each row's unit, which is missing where the cell has none. A code's label counts only with `labels_too`."""
    codes, texts = cells.distinct(table.as_written(name))
    units = units_of(texts) if labels_too else true_units(texts)
    places, names = pd.factorize(units.mask(units == ""))
    return pd.Categorical.from_codes(np.append(places, -1)[codes], names)


def common_unit(table: Table, name: str) -> str:
    """The unit of a column of numbers, if so many rows hold it that it may be named to other sites; else nothing."""
    if not has_units(table, name).any():
        return ""
    counts = row_units(table, name).value_counts()
    floor = Floor(strictest(LEAST_ROWS_TO_NAME, table.settings.min_category_count))
    return str(counts.idxmax()) if floor.is_large(counts.max()) else ""


def require_unit(table: Table, name: str, unit: str) -> None:
    """Refuse a column in which any cell has another unit than the schema's. A bare number passes."""
    named = has_units(table, name)
    if not named.any():
        return
    others = np.flatnonzero(named & (row_units(table, name) != unit))
    if len(others):
        raise BadInput(
            f"The column {table.spelling(name)!r} is in {unit!r}, but {len(others)} of its cells are in another unit. "
            f"Convert them to {unit!r} or, if the unit is the same, spell it so.",
            f"The first is {table.as_written(name).iloc[others[0]]!r}, in {table.row_name(others[0])}.",
        )


def unit_doubt(table: Table, name: str, unit: str) -> Doubt | None:
    """The doubt about a column whose cells may not be in the schema's `unit`, if there is one."""
    if not unit:
        return Doubt.NEW_UNIT if has_units(table, name).any() else None
    return Doubt.NO_UNIT if 2 * has_units(table, name).sum() < (table[name].dropna() != 0).sum() else None


def has_units(table: Table, name: str) -> Booleans:
    """Which rows have a unit, or any other word, beside their number."""
    plain = name_key(name) not in table.remarks.written and table.columns[name_key(name)].dtype.kind != "O"
    return np.zeros(len(table), bool) if plain else row_units(table, name).codes >= 0


def refuse_mixed_units(table: Table, name: str) -> None:
    """Refuse a column of measurements in several units, which would otherwise pass for categories or free text."""
    units, column = row_units(table, name, labels_too=False), table[name]
    if len(units.categories) > 1 and units.notna().sum() >= _MOSTLY * column.count():
        raise BadInput(
            f"The column {table.spelling(name)!r} holds numbers in more than one unit. Convert them to one or, if they "
            "are codes, pass --categorical COL.",
            f"The units are {listing(units.categories)}.",
        )
