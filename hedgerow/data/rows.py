"""Bring a table into the schema's terms: rows, labels and groups."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hedgerow.data import cells
from hedgerow.data.cells import name_key
from hedgerow.data.encoding import MISSING, OTHER, Rows
from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.errors import BadInput, listing, suggestion
from hedgerow.storage.records import Floats, Integers

DATE_PARTS = ("date", "month", "weekday", "hour")


def require_columns(table: Table, names: Sequence[str], role: str) -> None:
    """Refuse a table that lacks any of the names. `role` says what needs them."""
    if absent := [name for name in names if name not in table]:
        held = [table.spelling(key) for key in table.columns]
        hint = suggestion(absent[0], held)
        raise BadInput(
            f"There is no column {listing(absent)}, {role}.", f"{hint} The columns are {listing(held)}.".strip()
        )


def numbers_of(table: Table, name: str, part: str = "") -> Floats:
    """A numeric column, or a part of a date column. A cell that is neither missing nor readable is refused."""
    if not part and (plain := table.floats(name)) is not None:
        return plain
    column = table[name]
    if part:
        moments = pd.DatetimeIndex(cells.dates(column, table.conventions))
        days = (moments - pd.Timestamp(0)) / pd.Timedelta(days=1)
        parts = (days, moments.month, moments.day_of_week, moments.hour)
        values = np.asarray(parts[DATE_PARTS.index(part)], dtype=np.float64)
    else:
        values = cells.numbers(column, table.conventions)
    if len(strays := np.flatnonzero(np.isnan(values) & column.notna().to_numpy())):
        raise BadInput(
            f"The column {table.spelling(name)!r} is read as {'dates' if part else 'numbers'}, but {len(strays)} of "
            "its cells cannot be. Correct them, or name them with --missing COL=VALUE.",
            f"The first is {cells.spell(column.iloc[strays[0]])!r}, in row {table.positions[strays[0]] + 1}.",
        )
    return values


def codes_of(table: Table, name: str, levels: Sequence[str]) -> Integers:
    """Each row's place among the value keys `levels`, or MISSING or OTHER."""
    codes, keys = table.keys(name)
    places = {level: place for place, level in enumerate(levels)}
    lookup: Integers = np.array([*(places.get(key, OTHER) for key in keys), MISSING])
    return lookup[codes]


def rows_of(schema: Schema, table: Table) -> Rows:
    """The features of every row."""
    require_columns(table, schema.columns, "which the model reads")
    numbers = np.empty((len(table), len(schema.numeric)))
    for place, numeric in enumerate(schema.numeric):
        numbers[:, place] = numbers_of(table, numeric.column, numeric.part)
    codes = np.empty((len(table), len(schema.categorical)), dtype=np.int32)
    for place, categorical in enumerate(schema.categorical):
        codes[:, place] = codes_of(table, categorical.name, categorical.levels)
    return Rows(numbers, codes, _deviations(schema, table), _covariances(schema, table))


def groups_of(table: Table) -> NDArray[np.uint64] | None:
    """A seeded hash of each row's group, the same at any site. A row with no group is a group of its own."""
    if (name := table.settings.group) is None:
        return None
    require_columns(table, [name], "which --group names")
    codes, keys = table.keys(name)
    hashes = pd.util.hash_array(np.array([*keys, ""], dtype=object), hash_key=f"{table.settings.seed:016d}")[codes]
    return np.where(codes < 0, pd.util.hash_array(hashes ^ table.positions.astype(np.uint64)), hashes)


def deviations_of(table: Table, key: str) -> Floats:
    """The standard deviations of the column `key`. An empty cell means a certain value."""
    name = table.spelling(table.deviation_columns[key])
    if key not in table:
        raise BadInput(
            f"The column {name!r} ends in the --sd-suffix, but there is no column {key!r} for it to describe."
        )
    deviations = np.nan_to_num(numbers_of(table, name))
    if len(negative := np.flatnonzero(deviations < 0)):
        row = table.positions[negative[0]] + 1
        raise BadInput(f"The column {name!r} holds a negative standard deviation. Correct it.", f"See row {row}.")
    return deviations


def _deviations(schema: Schema, table: Table) -> Floats | None:
    if not (stated := table.deviation_columns):
        return None
    deviations = np.zeros((len(table), len(schema.numeric)))
    for place, column in enumerate(schema.numeric):
        if (key := name_key(column.name)) in stated:
            deviations[:, place] = deviations_of(table, key)
    return deviations


def _covariances(schema: Schema, table: Table) -> Floats | None:
    if table.covariances is None:
        return None
    given = {name_key(name): place for place, name in enumerate(table.covariances.columns)}
    places = np.array([given.get(name_key(column.name), -1) for column in schema.numeric], dtype=np.int64)
    chosen: Floats = table.covariances.matrices[np.ix_(table.positions, places, places)]
    return chosen * np.outer(places >= 0, places >= 0)
