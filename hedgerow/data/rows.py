"""Read a table's columns as numbers, codes and groups, and all its features under a schema (`rows_of`)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hedgerow.data import cells
from hedgerow.data.cells import Column, name_key, value_key
from hedgerow.data.dates import is_placeholder, last_year_around
from hedgerow.data.encoding import MISSING, OTHER, Rows
from hedgerow.data.expressions import derivations
from hedgerow.data.flags import BLANK, blanks
from hedgerow.data.notation import STORED
from hedgerow.data.notices import Doubt
from hedgerow.data.rules import parse_rules
from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.data.units import require_unit, unit_doubt
from hedgerow.errors import BadInput, listing, suggestion
from hedgerow.settings.common import CHOSEN
from hedgerow.storage.records import Booleans, Floats, Integers

DATE_PARTS = ("date", "month", "weekday", "hour")  # the first is the whole date, in days from 1970

# The empty cells of a --group column look merged if nearly all its names differ, or if too few cells are filled.
_DISTINCT_IF_MERGED, _FILLED_UNLESS_MERGED = 0.9, 0.8


def require_columns(table: Table, names: Sequence[str], role: str) -> None:
    """Refuse a table that lacks any of the names. `role` says what needs them."""
    absent = [name for name in names if name not in table]
    for derived in filter(None, map(derivations(table.settings.derive).get, map(name_key, absent))):
        require_columns(table, derived.sources, f"which --derive {derived.name!r} reads")
    if absent:
        held = [table.spelling(key) for key in table.columns]
        hint = suggestion(absent[0], held)
        raise BadInput(
            f"There is no column {listing(absent)}, {role}.", f"{hint} The columns are {listing(held)}.".strip()
        )


def refuse_rows(table: Table, name: str, faulty: Booleans, message: str) -> None:
    """Refuse a table that has `faulty` rows. Which they are, and what they hold, stays at the site."""
    rows = np.flatnonzero(faulty)
    if not len(rows):
        return
    cell = table[name].iloc[rows[:1]].dropna().tolist()
    value = f"{cells.spell(cell[0])!r}, " if cell else ""
    raise BadInput(message, f"The first is {value}in {table.row_name(rows[0])}.")


def numbers_of(table: Table, name: str, part: str = "", last_year: int | None = None) -> Floats:
    """Read a column as numbers, with NaN where a cell is missing. Where its value labels are words, read their codes.

    Parameters
    ----------
    table
        The rows to read.
    name
        The column.
    part
        For a column of dates, which of the `DATE_PARTS` to read.
    last_year
        The end of the hundred years in which two-digit years lie, if a model knows it.

    Raises
    ------
    BadInput
        If a cell is neither missing nor readable. The reading rule `strays-missing` forgives a minority.
    """
    if part:
        return _date_part(table, name, part, last_year)
    plain = table.floats(name)
    if plain is not None:
        return plain
    column, conventions, labels = table[name], table.conventions, table.labels(name)
    if labels and cells.retype(column, conventions).dtype.kind != "f":
        column, conventions = labels.measured(table.remarks.codes[name_key(name)]).take(table.positions), STORED
    values = cells.numbers(column, conventions)
    _refuse_strays(table, name, column, np.isnan(values), as_dates=False)
    return values


def _date_part(table: Table, name: str, part: str, last_year: int | None) -> Floats:
    column, conventions = table[name], replace(table.conventions, last_year=last_year)
    moments = pd.DatetimeIndex(cells.dates(column, conventions))
    if last_year and name_key(name) in table.remarks.written:  # The whole column settles its order of days.
        moments = pd.DatetimeIndex(cells.dates(table.remarks.written[name_key(name)], conventions)[table.positions])
    days = (moments - pd.Timestamp(0, unit="s")) / pd.Timedelta(days=1)
    parts = dict(zip(DATE_PARTS, (days, moments.month, moments.day_of_week, moments.hour), strict=True))
    values = np.asarray(parts[part], dtype=np.float64)
    _refuse_strays(table, name, column, np.isnan(values), as_dates=True)
    return np.where(is_placeholder(moments.to_numpy(), conventions), np.nan, values)


def _refuse_strays(table: Table, name: str, column: Column, unread: Booleans, as_dates: bool) -> None:
    """Refuse a column in which some cells are filled, but could not be read."""
    strays = np.flatnonzero(unread & column.notna().to_numpy())
    forgiven = column.count() // 2 if "strays-missing" in table.settings.reading_rules else 0
    if len(strays) <= forgiven:
        return
    way_out = "Correct them, replace them with --recode COL:OLD=NEW, or name them with --missing COL=VALUE."
    if as_dates and column.dtype.kind == "f":
        way_out = "If they are a spreadsheet's serial numbers, format them as dates and save the file again."
    elif not as_dates and column.dtype.kind == "M":
        way_out = "They are dates. If the model learned a spreadsheet's serial numbers, train it again on dates."
    raise BadInput(
        f"The column {table.spelling(name)!r} is read as {'dates' if as_dates else 'numbers'}, but {len(strays)} of "
        f"its cells cannot be. {way_out}",
        f"The first is {cells.spell(column.iloc[strays[0]])!r}, in {table.row_name(strays[0])}.",
    )


def codes_of(table: Table, name: str, levels: Sequence[str]) -> Integers:
    """Return each row's place among the value keys `levels`, or MISSING or OTHER.

    A cell with a value label is found by that label, or else by its code. A blank cell is missing, unless the
    `levels` are those of a flag.
    """
    codes, keys = table.keys(name)
    # The keys of earlier releases may start with an apostrophe that only guards a spreadsheet.
    places = {value_key(level) if level[:1] == "'" else level: place for place, level in enumerate(levels)}
    lookup: Integers = np.array([*(places.get(key, OTHER) for key in keys), MISSING])
    found = lookup[codes]
    labels = table.labels(name)
    if labels:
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
    """Read the features of every row under a schema.

    Raises
    ------
    BadInput
        If a column is absent or in another unit, or a cell cannot be read as its column's type.
    """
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
    """List each doubt about these `columns`, with its column. The `measured` ones are held to their `units`."""
    names = {name_key(name): name for name in columns}
    found = [(kind, names[key]) for kind, key in table.remarks.notices if key in names]
    if units is not None:
        by_unit = [(unit_doubt(table, name, units.get(name, "")), name) for name in measured]
        found += [(kind, name) for kind, name in by_unit if kind]
    return found


def groups_of(table: Table) -> NDArray[np.uint64] | None:
    """Hash each row's `--group`, alike at every site, or return None if the run has none.

    A row whose cell is empty is a group of its own.

    Raises
    ------
    BadInput
        If the column is absent, or its empty cells look like merged ones and no setting says what they mean.
    """
    name = table.settings.group
    if name is None:
        return None
    require_columns(table, [name], "which --group names")
    codes, keys = table.keys(name)
    if table.settings.empty_group is None and not table.conventions.by_cell and (codes < 0).any():
        _refuse_merged_cells(table, name)
    hashes = pd.util.hash_array(np.array([*keys, ""], dtype=object), hash_key=f"{table.settings.seed:016d}")[codes]
    alone = pd.util.hash_array(hashes ^ table.positions.astype(np.uint64))
    return np.where(codes < 0, alone, hashes)


def chosen_rows(table: Table) -> Booleans:
    """Mark the rows that were chosen for labelling by a model, and so are no fair sample. A file may have none.

    Raises
    ------
    BadInput
        If a rule of the run makes rows chosen, by which it could take any few people out of the scores.
    """
    settings, key = table.settings, name_key(table.settings.chosen)
    if not key or key not in table:
        return np.zeros(len(table), bool)
    if key in table.remarks.derived:
        raise BadInput(f"--derive cannot make the --chosen column {settings.chosen!r}. Write it in the file itself.")
    for column, changes in parse_rules((), settings.recode).items():
        if f"/{column}".endswith(f"/{key}") and CHOSEN in map(value_key, changes.values()):
            raise BadInput(
                f"--recode cannot make rows {CHOSEN!r}. Write that in the column {settings.chosen!r} itself."
            )
    codes, keys = table.keys(key)
    return np.asarray(codes == keys.index(CHOSEN)) if CHOSEN in keys else np.zeros(len(table), bool)


def _refuse_merged_cells(table: Table, name: str) -> None:
    """Merged cells name each group once and leave the rest empty. A few gaps among repeated names draw a notice."""
    column = table.columns[name_key(name)]  # whole, if the file was dealt out
    filled = column.count()
    if column.nunique() >= _DISTINCT_IF_MERGED * filled or filled < _FILLED_UNLESS_MERGED * len(column):
        raise BadInput(
            f"The --group column {table.spelling(name)!r} has empty cells, as merged cells leave, so one group's rows "
            "could be both learned from and scored. Add --set empty-group=above if such a row belongs to the group "
            "above it, or --set empty-group=alone if it is a group of its own.",
            f"{column.isna().sum()} of {len(column)} cells are empty.",
        )


def deviations_of(table: Table, key: str) -> Floats:
    """Read the stated standard deviations of the column `key`. An empty cell means a certain value.

    Raises
    ------
    BadInput
        If the table lacks that column, or a deviation is negative.
    """
    name = table.spelling(table.deviation_columns[key])
    if key not in table:
        raise BadInput(
            f"The column {name!r} ends in the --sd-suffix, but there is no column {key!r} for it to describe."
        )
    deviations = np.nan_to_num(numbers_of(table, name))
    negative = np.flatnonzero(deviations < 0)
    if len(negative):
        row = table.row_name(negative[0])
        raise BadInput(f"The column {name!r} holds a negative standard deviation. Correct it.", f"See {row}.")
    return deviations


def _deviations(schema: Schema, table: Table) -> Floats | None:
    if not table.deviation_columns:
        return None
    deviations = np.zeros((len(table), len(schema.numeric)))
    for place, column in enumerate(schema.numeric):
        if name_key(column.name) in table.deviation_columns:
            deviations[:, place] = deviations_of(table, name_key(column.name))
    return deviations


def _covariances(schema: Schema, table: Table) -> Floats | None:
    if table.covariances is None:
        return None
    given = {name_key(name): place for place, name in enumerate(table.covariances.columns)}
    places = np.array([given.get(name_key(column.name), -1) for column in schema.numeric], dtype=np.int64)
    chosen: Floats = table.covariances.matrices[np.ix_(table.positions, places, places)]
    return chosen * np.outer(places >= 0, places >= 0)
