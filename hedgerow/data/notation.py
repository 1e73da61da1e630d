"""Numbers and dates as people write them.

Each function takes the distinct, stripped cells of one column and judges them together: a single
`31/01/2024` or `12,5` settles how its neighbours are read.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from hedgerow.errors import BadInput

Mark: TypeAlias = Literal["point", "comma"]
Order: TypeAlias = Literal["day-first", "month-first"]
Texts: TypeAlias = "pd.Series[str]"


@dataclass(frozen=True)
class Conventions:
    """The settings that settle what a file leaves open. They never overrule the file itself."""

    decimal_mark: Mark | None = None
    date_order: Order | None = None
    sheet: str | None = None


UNSTATED = Conventions()


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+|[1-9]\d?(?:[{thousands}]\d\d)+[{thousands}]\d{{3}}"
    return rf"-?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d{{1,3}})?"


_WITH_POINT = _number_pattern(".", ",")
_WITH_COMMA = _number_pattern(",", ".")
_CURRENCY = "[$€£¥₹]"
_UNIT = rf" ?(?:%|{_CURRENCY}|°[CF]?|[kmc]?[gm]|lbs?|ml)| [A-Za-zμ][A-Za-z/]{{0,7}}[23]?"


def _figures(texts: Texts) -> tuple[Texts, Texts]:
    """Split cells into a figure with a plain leading minus, and the unit or currency beside it."""
    if texts.str.contains(r"[^ -~]").any():
        texts = texts.str.normalize("NFKC").str.replace("[\u2212\u2013]", "-", regex=True)
        texts = texts.str.replace("\u2019", "'")
    texts = texts.str.replace(r"^\((.+)\)$", r"-\1", regex=True)
    texts = texts.str.replace(r"^(.*\d)-$", r"-\1", regex=True).str.removeprefix("+")
    texts = texts.str.replace(rf"^(-?)({_CURRENCY}) ?(.+)$", r"\1\3\2", regex=True)
    shape = rf"^(.*\d)({_UNIT})$"
    units = texts.str.replace(shape, r"\2", regex=True).where(texts.str.match(shape), "")
    return texts.str.replace(shape, r"\1", regex=True), units.str.strip()


def _mark_shown(point: "pd.Series[bool]", comma: "pd.Series[bool]") -> Mark | None:
    only_point, only_comma = (point & ~comma).sum(), (comma & ~point).sum()
    if only_point == only_comma == 0:
        return None
    return "comma" if only_comma > only_point else "point"


def decimal_mark(texts: Texts) -> Mark | None:
    """The decimal mark that these cells show, if any of them can be read in one way only."""
    figures, _ = _figures(texts)
    return _mark_shown(figures.str.fullmatch(_WITH_POINT), figures.str.fullmatch(_WITH_COMMA))


def parse_numbers(texts: Texts, column: str, mark: Mark | None) -> NDArray[np.float64]:
    """Each cell's value, or NaN. A unit is dropped if it is the column's usual one; 5% is 0.05."""
    figures, units = _figures(texts)
    point, comma = figures.str.fullmatch(_WITH_POINT), figures.str.fullmatch(_WITH_COMMA)
    mark = _mark_shown(point, comma) or mark
    doubtful = texts[point & comma & figures.str.contains(",")]
    if mark is None and len(doubtful) and point.mean() > 0.5:
        raise BadInput(
            f"The column {column!r} holds numbers in which the comma may mark thousands or decimals. Add "
            "--set decimal-mark=point if it marks thousands, or else --set decimal-mark=comma.",
            f"One is {doubtful.iloc[0]!r}.",
        )
    valid, ignored = (comma, "[. ']") if mark == "comma" else (point, "[, ']")
    named = units[valid & (units != "")]
    usual = named.mode().iloc[0] if len(named) else ""
    # Among percentages, a bare 5 could be 5% or 500%.
    valid &= (units == usual) | ((units == "") & ((usual != "%") | (figures == "0")))
    plain = figures.str.replace(ignored, "", regex=True).str.replace(",", ".")
    percent = units == "%"
    valid &= ~(percent & plain.str.contains("[eE]"))
    plain = plain.mask(percent, plain + "e-2").where(valid)
    # Arrow rounds correctly, so a number is the same double whichever format it was saved in.
    values: NDArray[np.float64] = np.array(pa.array(plain).cast(pa.float64()), dtype=np.float64)
    values[np.isinf(values)] = np.nan
    return values


_TIME = r"(?:(?:T|,? +)\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])? ?(?:Z|UTC|[+-]\d\d:?\d\d)?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_YEAR_FIRST = rf"^(\d{{4}})[-/.](\d{{1,2}})[-/.](\d{{1,2}})({_TIME})$"
_YEAR_LAST = rf"^(\d{{1,2}})[-/.](\d{{1,2}})[-/.](\d{{4}})({_TIME})$"
_NAMED_MONTH = rf"(?:[a-z]{{3,9}},? )?(?:{_DAY}[- /]{_MONTH}|{_MONTH} {_DAY}),?[- /]\d{{4}}{_TIME}"
_BEFORE_SHORT_YEAR = rf"(?i)^(\d\d?[-/](?:\d\d?|{_MONTH})[-/]|\d\d\.\d\d\.)"


def parse_dates(texts: Texts, column: str, order: Order | None) -> NDArray[np.datetime64]:
    """Each cell's moment, or NaT. Times with a zone become UTC; years 69 to 99 are in the 1900s."""
    for century, years in (("19", r"69|[7-9]\d"), ("20", r"\d\d")):
        short_year = rf"{_BEFORE_SHORT_YEAR}((?:{years}){_TIME})$"
        texts = texts.str.replace(short_year, rf"\1<{century}>\2", regex=True).str.replace(f"<{century}>", century)
    year_last = texts.str.match(_YEAR_LAST)
    dated = year_last | texts.str.match(_YEAR_FIRST) | texts.str.fullmatch(_NAMED_MONTH, case=False)
    if dated.mean() < 0.5:
        return np.full(len(texts), np.datetime64("NaT", "us"))
    day_first = year_last.any() and _date_order(texts[year_last], column, order) == "day-first"
    texts = texts.str.replace(_YEAR_LAST, r"\3-\2-\1\4" if day_first else r"\3-\1-\2\4", regex=True)
    texts = texts.str.replace(_YEAR_FIRST, r"\1-\2-\3\4", regex=True).where(dated)
    moments = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    # The slow parser would swap day and month to make 2024-13-01 fit.
    worded = moments.isna() & dated & ~texts.str.match(r"\d{4}-(?:1[3-9]|[2-9]\d)")
    rest = pd.to_datetime(texts[worded], format="mixed", errors="coerce", utc=True)
    return moments.fillna(rest.dt.as_unit("us")).dt.tz_localize(None).to_numpy()


def _date_order(texts: Texts, column: str, stated: Order | None) -> Order:
    first = texts.str.replace(_YEAR_LAST, r"\1", regex=True).astype(int)
    second = texts.str.replace(_YEAR_LAST, r"\2", regex=True).astype(int)
    day_first, month_first = (
        texts[(first > 12) & (second <= 12)],
        texts[(second > 12) & (first <= 12)],
    )
    if len(day_first) and len(month_first):
        raise BadInput(
            f"The column {column!r} has the day first in some dates and the month first in others. Write them in "
            "one way, best as 2024-01-31.",
            f"Two such are {day_first.iloc[0]!r} and {month_first.iloc[0]!r}.",
        )
    if len(month_first):
        return "month-first"
    if len(day_first) or (first == second).all():
        return "day-first"
    if stated:
        return stated
    raise BadInput(
        f"No date in the column {column!r} shows whether the day or the month comes first. Add "
        "--set date-order=day-first or --set date-order=month-first.",
        f"One is {texts[first != second].iloc[0]!r}.",
    )
