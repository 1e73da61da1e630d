"""Read a site's file as it is, before a run renames its columns or changes its cells.

The search for identifiers and a site's policy judge the file in this form, which no option of a run can change.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from hedgerow.data import cells
from hedgerow.data.cells import Column, name_key
from hedgerow.data.read import read_cells
from hedgerow.data.table import Table, load_table
from hedgerow.errors import BadInput
from hedgerow.storage.records import Floats

_ROWS_JUDGED = 2000  # enough to show a column's categories and range


def own_names(table: Table) -> dict[str, str] | None:
    """Return what the file's header calls each column, by the key that the run knows it by, or None if it has none."""
    names = {key: table.spelling(key) for key in _of_file(table) if key not in table.remarks.absent}
    if isinstance(table.source, pd.DataFrame) or not table.settings.columns:
        return names
    given = next(read_cells(table.source, table.settings.columns, (), table.conventions)).columns
    try:
        first = next(read_cells(table.source, (), (), table.conventions))
    except BadInput:
        return None
    if header_is_a_row([column for _, column in first.items()]):
        return None
    header = [*first.columns, *[""] * len(given)]
    return names | {name_key(new): own for new, own in zip(given, header, strict=False) if name_key(new) in names}


def columns_without_rules(table: Table) -> dict[str, Column]:
    """Read the file's columns as they are without the run's `missing`, `recode` and `derive`."""
    settings = table.settings
    if not settings.missing and not settings.recode:
        return _of_file(table)
    reading = {key: value for key, value in vars(table.conventions).items() if key in type(settings).model_fields}
    unset = dict.fromkeys(("missing", "recode", "derive", "target", "event", "censored"), ())
    plain = settings.model_copy(update=reading | unset | {"group": None})
    try:
        text = [key for key, column in table.columns.items() if column.dtype.kind == "O"]
        return load_table(table.source, plain, text).columns
    except BadInput:  # some column can be typed only with the rules' help
        return load_table(table.source, plain, list(table.columns)).columns


def _of_file(table: Table) -> dict[str, Column]:
    return {key: column for key, column in table.columns.items() if key not in table.remarks.derived}


def plain_numbers(values: "pd.Index[Any] | Column") -> Floats:
    """Read each value as a number, or NaN, whether it was read as one or as text."""
    return np.asarray(pd.to_numeric(np.asarray(values), errors="coerce"), dtype=np.float64)


def header_is_a_row(columns: list[Column]) -> bool:
    """Say whether a header is a row of data: as many names could be a cell of their column as could not.

    The reader takes a first row for a header if it has one word above numbers. What leaves a site needs more proof.

    >>> header_is_a_row([pd.Series([61, 48], name="unknown"), pd.Series([120, 145], name="131")])
    True
    """
    names = pd.Index([str(column.name) for column in columns])
    figures = plain_numbers(names)
    counted = figures[~np.isnan(figures)]
    if len(counted) > 2 and all(after - before == 1 for before, after in pairwise(counted)):  # years, or 0, 1, 2
        return False
    votes = [_vote(column.head(_ROWS_JUDGED), figure) for column, figure in zip(columns, figures, strict=True)]
    return 1 in votes and sum(votes) >= 0


def _vote(column: Column, figure: float) -> int:
    """1 if the column's name is like its cells, -1 if it is unlike them, and 0 if that cannot be told."""
    held = cells.words(column).cat.categories
    if name_key(column.name) in set(map(name_key, held)):
        return 1
    numbers = plain_numbers(held)
    numbers = numbers[~np.isnan(numbers)]
    if 2 * len(numbers) > len(held):
        if np.isnan(figure):
            return -1
        return int(numbers.min() - np.ptp(numbers) <= figure <= numbers.max() + np.ptp(numbers))
    return -1 if 0 < 5 * len(held) <= len(column) else 0
