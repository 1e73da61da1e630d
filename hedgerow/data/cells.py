"""What a cell means: missing, a number, a date or a word, and when two spellings are the same."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from string import ascii_lowercase
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hedgerow.data.dates import parse_dates
from hedgerow.data.notation import UNSTATED, Conventions, Texts, parse_numbers, true_units, units_of

Column: TypeAlias = "pd.Series[Any]"

MOST_CODES = 12  # a column with more distinct numbers than this holds measurements

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
DOTS = (".", "._", *(f".{letter}" for letter in ascii_lowercase))  # how Stata and SAS write a missing value
# "None" is left out on purpose: it is a common answer, as in "complications: None".
MISSING_MARKERS = ("", "na", "n/a", "nan", "null", "?", "<na>", "nat", *_SPREADSHEET_ERRORS, *DOTS)

_PLAIN_NUMBER = re.compile(r"[+-]?(\d+(\.\d*|,(\d\d?|\d{4,}))?|\.\d+)(e[+-]?\d{1,3})?", re.ASCII)
_PADDED = re.compile(r"[+-]?(0\d+([.,]\d*)?|\.?\d.*\.)")
_FINAL_ZEROS = re.compile(r"[+-]?\d*[.,]\d*[1-9]0+|\d+[eE]\d+")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u00ad"))


def name_key(name: object) -> str:
    """Return the form in which column names compare: case, accents' encoding and stray spaces aside.

    >>> name_key(" Blood  Pressure ")
    'blood pressure'
    """
    text = str(name)
    if not text.isascii():  # which is rare, and many times slower
        text = unicodedata.normalize("NFKC", text).translate(_INVISIBLE)
    return " ".join(unguarded(text).casefold().split())


def unguarded(text: str) -> str:
    """Drop an apostrophe that only keeps a spreadsheet from running a cell, as those that Hedgerow writes do.

    >>> unguarded("'+2 (agitated)"), unguarded("'t Hooft")
    ('+2 (agitated)', "'t Hooft")
    """
    return text[1:] if text[:1] == "'" and text[1:].lstrip().startswith(("-", "+", "=", "@")) else text


def value_key(value: object) -> str:
    """Return the form in which categories and classes compare. Long whole numbers keep every digit.

    >>> [value_key(value) for value in (1, 1.0, "01", "1,0", " Yes", "yes.", "1.50", "...")]
    ['1', '1', '1', '1', 'yes', 'yes', '1.5', '...']
    """
    key = name_key(value)
    key = key.rstrip(". ") or key
    figure = key.replace("\u2212", "-")
    if not _PLAIN_NUMBER.fullmatch(figure):
        return key
    number = Decimal(figure.replace(",", "."))
    digits = f"{number:f}" if number else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def is_number(text: str) -> bool:
    """Say whether a text is a number as programs write them, so that `float` reads it."""
    return "," not in text and _PLAIN_NUMBER.fullmatch(text) is not None


def natural(key: str) -> list[tuple[int, str]]:
    """Return a sort key that puts x2 before x10."""
    return [(len(part) if place % 2 else 0, part) for place, part in enumerate(re.split(r"(\d+)", key))]


def in_order(values: Sequence[str]) -> list[int]:
    """Return the places of some values, in numeric order if all are numbers, and else in alphabetical order.

    >>> in_order(["10", "-1", "2.5"]), in_order(["Ward 10", "ward 9"])
    ([1, 2, 0], [1, 0])
    """
    keys = list(map(value_key, values))
    if all(map(_PLAIN_NUMBER.fullmatch, keys)):
        return sorted(range(len(keys)), key=lambda place: float(keys[place]))
    return sorted(range(len(keys)), key=lambda place: natural(keys[place]))


def padding(text: str, coded: bool) -> str:
    """Return the text if `value_key` drops zeros or a stop from it that may tell it from another, and else nothing.

    Final zeros, and codes such as 2E1, count only in a `coded` column. The zeros that programs add to 1.0 never do.

    >>> [padding(text, coded=True) for text in ("0117", "1.10", "2.49.", "117", "1.0", "0.5", "yes.")]
    ['0117', '1.10', '2.49.', '', '', '', '']
    """
    return text if _PADDED.fullmatch(text) or (coded and _FINAL_ZEROS.fullmatch(text)) else ""


def spell(value: object) -> str:
    """Write a value as a person would type it: 3 and not 3.0, a date without its midnight."""
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0") if value else "0"  # -0.0 equals 0.0, so they must be spelled alike
    if hasattr(value, "isoformat"):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def words(column: Column, also_missing: tuple[str, ...] = ()) -> Column:
    """Read any column as categories of stripped text, in which the usual markers are missing."""
    return _categories(column, {*MISSING_MARKERS, *also_missing})


def spellings(column: Column) -> Column:
    """Read a column as `words` does, but with only empty cells missing, so that a rule can still name a marker."""
    return _categories(column, {""})


def _categories(column: Column, missing: set[str]) -> Column:
    if column.dtype == object:  # Cells may be unhashable, and 1 would be taken for True.
        column = column.map(spell, na_action="ignore")
    if isinstance(column.dtype, pd.DatetimeTZDtype):  # In its zone, the end of 9999 may lie beyond Python's calendar.
        column = _in_utc(column, margin_days=2).dt.tz_localize("UTC").dt.tz_convert(column.dtype.tz)
    codes, values = pd.factorize(column)
    # Plain Python, since most columns have few values, and each call of pandas' text methods costs a millisecond.
    places: dict[str, int] = {}
    texts = (
        spell(value).strip() for value in (values.tolist() if isinstance(values.dtype, pd.StringDtype) else values)
    )
    merged = [-1 if text.lower() in missing else places.setdefault(text, len(places)) for text in texts]
    categories = pd.Categorical.from_codes(np.array([*merged, -1])[codes], pd.Index(list(places), dtype="str"))
    return pd.Series(categories, index=column.index, name=column.name)


def _in_utc(column: Column, margin_days: int = 0) -> Column:
    """Moments without their zone. Any beyond the years 1 to 9999 come within them, by at least the margin."""
    moments = pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy()
    if np.datetime_data(moments.dtype)[0] != "ns":  # which reach only from 1677 to 2262
        first, last = np.array(["0001-01-01", "9999-12-31T23:59:59"], moments.dtype)
        margin = np.timedelta64(margin_days, "D")
        moments = np.clip(moments, first + margin, last - margin)
    return pd.Series(moments, index=column.index, name=column.name)


def numbers(column: Column, conventions: Conventions = UNSTATED) -> NDArray[np.float64]:
    """Read a column as numbers, with NaN wherever a cell is not a finite number."""
    if column.dtype.kind in "iuf":
        values = column.to_numpy(dtype=np.float64, na_value=np.nan)
        return np.where(np.isinf(values), np.nan, values)
    codes, levels = distinct(column)
    values = parse_numbers(levels, str(column.name), conventions)
    return np.append(values, np.nan).take(codes)


def dates(column: Column, conventions: Conventions = UNSTATED) -> NDArray[np.datetime64]:
    """Read a column as moments, with NaT wherever a cell is not a date."""
    if column.dtype.kind == "M":
        return _in_utc(column).dt.as_unit("us").to_numpy()
    codes, levels = distinct(column)
    moments = parse_dates(levels, str(column.name), conventions)
    return np.append(moments, np.datetime64("NaT", "us")).take(codes)


def retype(column: Column, conventions: Conventions = UNSTATED) -> Column:
    """Read a column as float64 or datetime64 if every cell that is not missing allows, and else as words."""
    if column.dtype.kind == "M":
        return pd.Series(dates(column), index=column.index, name=column.name)
    if column.dtype.kind in "iuf":
        values = column.astype(np.float64)
        return words(values) if np.isinf(values).any() else values
    column = words(column)
    if not column.cat.categories.str.contains("[0-9\uff10-\uff19]").all():
        return column
    for parse in (numbers, dates):
        parsed = pd.Series(parse(column, conventions), index=column.index, name=column.name)
        if parsed.count() == column.count():
            levels = pd.Series(column.cat.categories, dtype="str")
            has_labelled_codes = parse is numbers and (units_of(levels) != true_units(levels)).any()  # such as "0 No"
            return column if has_labelled_codes else parsed
    return column


def distinct(column: Column) -> tuple[NDArray[np.integer[Any]], Texts]:
    """Return each row's place (-1 if missing) among the column's distinct texts, and those texts."""
    text = words(column).cat
    return text.codes.to_numpy(), pd.Series(text.categories, dtype="str")
