"""Bring a table into the schema's terms: rows, labels and groups."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hedgerow.data import cells
from hedgerow.data.cells import name_key, value_key
from hedgerow.data.dates import is_placeholder, last_year_around
from hedgerow.data.encoding import MISSING, OTHER, Rows
from hedgerow.data.flags import BLANK, blanks
from hedgerow.data.notation import STORED
from hedgerow.data.notices import Doubt
from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.data.units import require_unit, unit_doubt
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


def numbers_of(table: Table, name: str, part: str = "", last_year: int | None = None) -> Floats:
    """A numeric column, or a part of a date column. A cell that is neither missing nor readable is refused.

    Under the reading rule `strays-missing`, a minority of such cells count as missing. Two-digit years lie
    in the hundred years up to `last_year`, if that is given. Where value labels are words, the numbers are their codes.
    """
    if not part and (plain := table.floats(name)) is not None:
        return plain
    column, conventions = table[name], table.conventions
    if not part and (labels := table.labels(name)) and cells.retype(column, conventions).dtype.kind != "f":
        column, conventions = labels.measured(table.remarks.codes[name_key(name)]).take(table.positions), STORED
    if part:
        conventions = replace(conventions, last_year=last_year)
        moments = pd.DatetimeIndex(cells.dates(column, conventions))
        if last_year and name_key(name) in table.remarks.written:  # The whole column settles its order of days.
            moments = pd.DatetimeIndex(cells.dates(table.remarks.written[name_key(name)], conventions)[table.positions])
        days = (moments - pd.Timestamp(0, unit="s")) / pd.Timedelta(days=1)
        parts = (days, moments.month, moments.day_of_week, moments.hour)
        values = np.asarray(parts[DATE_PARTS.index(part)], dtype=np.float64)
    else:
        values = cells.numbers(column, conventions)
    strays = np.flatnonzero(np.isnan(values) & column.notna().to_numpy())
    forgiven = column.count() // 2 if "strays-missing" in table.settings.reading_rules else 0
    if len(strays) > forgiven:
        way_out = "Correct them, or name them with --missing COL=VALUE."
        if part and column.dtype.kind == "f":
            way_out = "If they are a spreadsheet's serial numbers, format them as dates and save the file again."
        elif not part and column.dtype.kind == "M":
            way_out = "They are dates. If the model learned a spreadsheet's serial numbers, train it again on dates."
        raise BadInput(
            f"The column {table.spelling(name)!r} is read as {'dates' if part else 'numbers'}, but {len(strays)} of "
            f"its cells cannot be. {way_out}",
            f"The first is {cells.spell(column.iloc[strays[0]])!r}, in {table.row_name(strays[0])}.",
        )
    return np.where(is_placeholder(moments.to_numpy(), conventions), np.nan, values) if part else values


def codes_of(table: Table, name: str, levels: Sequence[str]) -> Integers:
    """Each row's place among the value keys `levels`, or MISSING or OTHER.

    A cell with a value label is found by that label, or else by its code. A blank cell is missing, unless the
    `levels` are those of a flag.
    """
    codes, keys = table.keys(name)
    places = {level: place for place, level in enumerate(levels)}
    lookup: Integers = np.array([*(places.get(key, OTHER) for key in keys), MISSING])
    found = lookup[codes]
    if labels := table.labels(name):
        own = table.remarks.codes[name_key(name)].cat
        by_code = [
            places.get(value_key(code), OTHER) if labels.is_only_code(code) else OTHER for code in own.categories
        ]
        by_label = [places.get(value_key(labels.label_of(code)), OTHER) for code in own.categories]
        for other_name in (by_label, by_code):
            found = np.where(found == OTHER, np.array([*other_name, OTHER])[own.codes][table.positions], found)
    if BLANK in places:
        found[blanks(table, name)] = places[BLANK]
    for dot in places.keys() & set(cells.DOTS):  # A model of release 0.1.0 may have learned it as a category.
        found[(table.as_written(name).astype("str").str.lower() == dot).to_numpy()] = places[dot]
    return found


def rows_of(schema: Schema, table: Table) -> Rows:
    """The features of every row."""
    require_columns(table, schema.columns, "which the model reads")
    for name, unit in (schema.units or {}).items():
        require_unit(table, name, unit)
    numbers = np.empty((len(table), len(schema.numeric)))
    last_years = {c.column: last_year_around(c.column, c.low, c.high) for c in schema.numeric if c.part == "date"}
    for place, numeric in enumerate(schema.numeric):
        numbers[:, place] = numbers_of(table, numeric.column, numeric.part, last_years.get(numeric.column))
    codes = np.empty((len(table), len(schema.categorical)), dtype=np.int32)
    for place, categorical in enumerate(schema.categorical):
        codes[:, place] = codes_of(table, categorical.name, categorical.levels)
    return Rows(numbers, codes, _deviations(schema, table), _covariances(schema, table))


def doubts(
    table: Table, columns: Sequence[str], measured: Sequence[str], units: Mapping[str, str] | None
) -> list[tuple[Doubt, str]]:
    """Each kind of notice that these `columns` draw, with its column. The `measured` ones are held to their `units`."""
    names = {name_key(name): name for name in columns}
    found = [(kind, names[key]) for kind, key in table.remarks.notices if key in names]
    if units is not None:
        by_unit = [(unit_doubt(table, name, units.get(name, "")), name) for name in measured]
        found += [(kind, name) for kind, name in by_unit if kind]
    return found


def groups_of(table: Table) -> NDArray[np.uint64] | None:
    """A seeded hash of each row's group, the same at any site. A row with no group is a group of its own."""
    if (name := table.settings.group) is None:
        return None
    require_columns(table, [name], "which --group names")
    codes, keys = table.keys(name)
    if table.settings.empty_group is None and not table.conventions.by_cell and (codes < 0).any():
        _refuse_merged_cells(table, name)
    hashes = pd.util.hash_array(np.array([*keys, ""], dtype=object), hash_key=f"{table.settings.seed:016d}")[codes]
    return np.where(codes < 0, pd.util.hash_array(hashes ^ table.positions.astype(np.uint64)), hashes)


def _refuse_merged_cells(table: Table, name: str) -> None:
    """Merged cells name each group once and leave the rest empty. A few gaps among repeated names draw a notice."""
    column = table.columns[name_key(name)]  # whole, if the file was dealt out
    if column.nunique() >= 0.9 * column.count() or column.count() < 0.8 * len(column):
        raise BadInput(
            f"The --group column {table.spelling(name)!r} has empty cells, as merged cells leave, so one group's rows "
            "could be both learned from and scored. Add --set empty-group=above if such a row belongs to the group "
            "above it, or --set empty-group=alone if it is a group of its own.",
            f"{column.isna().sum()} of {len(column)} cells are empty.",
        )


def deviations_of(table: Table, key: str) -> Floats:
    """The standard deviations of the column `key`. An empty cell means a certain value."""
    name = table.spelling(table.deviation_columns[key])
    if key not in table:
        raise BadInput(
            f"The column {name!r} ends in the --sd-suffix, but there is no column {key!r} for it to describe."
        )
    deviations = np.nan_to_num(numbers_of(table, name))
    if len(negative := np.flatnonzero(deviations < 0)):
        row = table.row_name(negative[0])
        raise BadInput(f"The column {name!r} holds a negative standard deviation. Correct it.", f"See {row}.")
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
