"""`--where`: inclusion criteria. Each compares one column with one value, and is parsed, never evaluated."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from hedgerow.data import cells
from hedgerow.data.cells import value_key
from hedgerow.data.dates import days_of
from hedgerow.data.notation import parse_numbers, units_of
from hedgerow.data.rows import codes_of, numbers_of, require_columns
from hedgerow.data.table import Table
from hedgerow.data.units import common_unit, require_unit
from hedgerow.errors import BadInput
from hedgerow.formatting import argument
from hedgerow.storage.records import Booleans, Floats

AnyTable = TypeVar("AnyTable", bound=Table)
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_SIGN = re.compile("|".join(COMPARISONS))
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
SINGLE_DIGITS, SINGLE_ERROR = 6, 7e-8  # single precision keeps six digits, to within a share of 2^-24
_SECOND_COMPARISON = re.compile(r"(\s(and|or)\s|[&|,;]).*\w\s*[<>=!]", re.IGNORECASE)


@dataclass(frozen=True)
class Criterion:
    """One comparison. `text` is how the user wrote it."""

    text: str
    column: str
    sign: str
    value: str

    @property
    def is_equality(self) -> bool:
        """Whether it names one value, and sets no limit."""
        return self.sign in ("=", "==", "!=")

    @property
    def is_date(self) -> bool:
        """Whether its value is a date."""
        return days_of(self.value) is not None

    def compare(self, left: Any, right: Any) -> Any:
        """Apply the sign to two numbers or arrays."""
        return COMPARISONS[self.sign](left, right)

    def met(self, table: Table) -> Booleans:
        """Which rows meet it. A row whose cell is missing meets none, not even `!=`.

        A date without a time stands for its whole day. A value that cannot be compared with the cells, such as a word
        with numbers or pounds with kilograms, is refused with `BadInput`.
        """
        return self._compared(table, self.compare)

    def names(self, table: Table) -> Booleans:
        """Which rows hold its very value, whatever its sign."""
        return self._compared(table, operator.eq)

    def compares_numbers(self, table: Table) -> bool:
        """Whether it takes this table's cells as numbers, as against words or dates."""
        if self._number(table) is None:
            return False
        kind = table[self.column].dtype.kind
        return self._kind_of_cells(table) == "f" if kind == "O" and self.is_equality else kind != "M"

    def _compared(self, table: Table, compare: Callable[[Any, Any], Any]) -> Booleans:
        filled, kind = table.filled(self.column), table[self.column].dtype.kind
        if not filled.any():
            return filled
        try:
            if self.compares_numbers(table):
                return np.asarray(filled & compare(*self._numbers(table)))
            takes_words = kind == "O" and self.is_equality
            if self.is_date and kind != "f" and (not takes_words or self._kind_of_cells(table) == "M"):
                days = numbers_of(table, self.column, "date")
                return np.asarray(filled & compare(days if ":" in self.value else np.floor(days), days_of(self.value)))
        except BadInput as error:
            raise BadInput(f"--where {self.text!r} cannot be applied. {error.public}", error.private) from error
        if takes_words:
            return np.asarray(filled & compare(codes_of(table, self.column, [value_key(self.value)]), 0))
        wanted = {"f": "a number such as 18.5", "M": "a date such as 2024-01-31"}
        raise BadInput(
            f"--where {self.text!r} compares the column {self.column!r} with {self.value!r}. It needs "
            + wanted.get(kind, "a number or a date such as 2024-01-31, since text takes only = and !=")
            + "."
        )

    def _kind_of_cells(self, table: Table) -> str:
        """A column that is no feature is kept as text, whatever it holds."""
        return cells.retype(table[self.column], table.conventions).dtype.kind

    def _number(self, table: Table) -> float | None:
        """The value as a number, if it is one, with or without a unit, or is the label of one."""
        text = table.labels(self.column).code_of(self.value)
        if _NUMBER.fullmatch(text):
            return float(text)
        if self._unit:
            return float(parse_numbers(pd.Series([text], dtype="str"), self.column, table.conventions)[0])
        return None

    @cached_property
    def _unit(self) -> str:
        if not re.search(r"\d", self.value) or _NUMBER.fullmatch(self.value):
            return ""
        return str(units_of(pd.Series([self.value], dtype="str"))[0])

    def _numbers(self, table: Table) -> tuple[Floats, float]:
        """The cells and the value, once their units are seen to agree."""
        values, limit = numbers_of(table, self.column), self._number(table)
        assert limit is not None
        if self._unit:
            require_unit(table, self.column, self._unit)
        elif abs(limit) >= 1 and common_unit(table, self.column) == "%":
            way_out = argument(f"{self.column}{self.sign}{self.value}%")
            raise BadInput(f"The column holds percentages, so give the value as one: --where {way_out}.")
        # A program that kept 1.2 in single precision exports 1.2000000477, which is at the limit and not above it.
        if limit % 1 and float(f"{limit:.{SINGLE_DIGITS}g}") == limit:
            values = np.where(np.isclose(values, limit, rtol=SINGLE_ERROR, atol=0), limit, values)
        return values, limit


def criteria_of(table: Table) -> list[Criterion]:
    """The run's criteria. A column's name may itself hold a sign, so each is split where the table has the name.

    >>> from hedgerow.data.table import load_table
    >>> from hedgerow.settings import Settings
    >>> table = load_table(pd.DataFrame({"pay": ["<=50K"], "BMI>30": [1]}), Settings(where=["pay=<=50K", "bmi>30 = 1"]))
    >>> [(each.column, each.sign, each.value) for each in criteria_of(table)]
    [('pay', '=', '<=50K'), ('bmi>30', '=', '1')]
    """
    return [_parse(text, table) for text in table.settings.where]


def included(table: AnyTable) -> AnyTable:
    """The rows that meet every criterion. The table remembers which rows each one left out."""
    if table.excluded:
        return table
    kept, excluded = np.ones(len(table), dtype=bool), []
    for criterion in criteria_of(table):
        met = table.meets(criterion)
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
    splits = [each for each in splits if each.column and each.value]
    if not splits:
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
