"""`--where`: inclusion criteria. Each compares one column with one value, and is parsed, never evaluated."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hedgerow.data import cells
from hedgerow.data.cells import value_key
from hedgerow.data.rows import codes_of, numbers_of, require_columns
from hedgerow.data.table import Table
from hedgerow.errors import BadInput
from hedgerow.storage.records import Booleans, Floats

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_SIGN = re.compile("|".join(_COMPARISONS))
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?", re.ASCII)
_SECOND_COMPARISON = re.compile(r"(\s(and|or)\s|[&|,;]).*\w\s*[<>=!]", re.IGNORECASE)


@dataclass(frozen=True)
class Criterion:
    """One comparison. `text` is how the user wrote it."""

    text: str
    column: str
    sign: str
    value: str

    def met(self, table: Table) -> Booleans:
        """Which rows meet it. A row whose cell is missing meets none, not even `!=`."""
        compare, kind = _COMPARISONS[self.sign], table[self.column].dtype.kind
        if not (filled := table.filled(self.column)).any():
            return filled
        if self.sign in ("=", "==", "!=") and kind == "O":
            return np.asarray(filled & compare(codes_of(table, self.column, [value_key(self.value)]), 0))
        if kind != "M" and _NUMBER.fullmatch(self.value):
            return np.asarray(filled & compare(self._values(table, ""), float(self.value)))
        if kind != "f" and (moment := _days(self.value)) is not None:
            days = self._values(table, "date")
            return np.asarray(filled & compare(days if ":" in self.value else np.floor(days), moment))
        wanted = {"f": "a number such as 18.5", "M": "a date such as 2024-01-31"}
        raise BadInput(
            f"--where {self.text!r} compares the column {self.column!r} with {self.value!r}. It needs "
            + wanted.get(kind, "a number or a date such as 2024-01-31, since text takes only = and !=")
            + "."
        )

    def _values(self, table: Table, part: str) -> Floats:
        try:
            return numbers_of(table, self.column, part)
        except BadInput as error:
            raise BadInput(f"--where {self.text!r} cannot be applied. {error.public}", error.private) from None


def criteria_of(table: Table) -> list[Criterion]:
    """The run's criteria. A column's name may itself hold a sign, so each is split where the table has the name.

    >>> from hedgerow.data.table import load_table
    >>> from hedgerow.settings import Settings
    >>> table = load_table(pd.DataFrame({"pay": ["<=50K"], "BMI>30": [1]}), Settings(where=["pay=<=50K", "bmi>30 = 1"]))
    >>> [(each.column, each.sign, each.value) for each in criteria_of(table)]
    [('pay', '=', '<=50K'), ('bmi>30', '=', '1')]
    """
    return [_parse(text, table) for text in table.settings.where]


def included(table: Table) -> Table:
    """The rows that meet every criterion. The table remembers which rows each one left out."""
    if table.excluded:
        return table
    kept, excluded = np.ones(len(table), dtype=bool), []
    for criterion in criteria_of(table):
        met = criterion.met(table.as_compared())
        excluded.append(table.positions[kept & ~met])
        kept &= met
    return replace(table, positions=table.positions[kept], excluded=tuple(excluded)) if excluded else table


def side_columns(table: Table) -> list[str]:
    """The columns that choose or divide the rows. They are read even if they are no features."""
    return [*(criterion.column for criterion in criteria_of(table)), *table.settings.by]


def _parse(text: str, table: Table) -> Criterion:
    splits = [
        Criterion(text, text[: sign.start()].strip(), sign[0], text[sign.end() :].strip())
        for sign in _SIGN.finditer(text)
    ]
    if not (splits := [each for each in splits if each.column and each.value]):
        raise BadInput(f"--where {text!r} is not a comparison such as 'age>=18'. The signs are < <= = != >= and >.")
    found = next((each for each in reversed(splits) if each.column in table), splits[0])
    require_columns(table, [found.column], "which --where names")
    if len(found.value) > 1 and found.value[0] == found.value[-1] in "\"'" and found.value[0] not in found.value[1:-1]:
        found = replace(found, value=found.value[1:-1])
    elif _SECOND_COMPARISON.search(found.value):
        raise BadInput(f"--where {text!r} holds more than one comparison. Give each a --where of its own.")
    if found.value.strip().lower() in cells.MISSING_MARKERS:
        raise BadInput(
            f"--where {text!r} compares with a missing cell, which meets no criterion. Give such cells a value first, "
            "with --recode COL:=VALUE."
        )
    return found


def _days(text: str) -> float | None:
    moment = pd.to_datetime(text, errors="coerce") if _DATE.fullmatch(text) else pd.NaT
    return None if pd.isna(moment) else float((moment - pd.Timestamp(0, unit="s")) / pd.Timedelta(days=1))
