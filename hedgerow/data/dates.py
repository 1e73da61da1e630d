"""Dates as people and statistics packages write them.

Each function takes the distinct, stripped cells of one column and judges them together: a single `31/01/2024` settles
how its neighbours are read.
"""

import math
import re
from datetime import date

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hedgerow.data.notation import UNSTATED, Conventions, Flags, Texts
from hedgerow.errors import BadInput
from hedgerow.settings.common import Order

_TIME = r"(?:(?:T|,? +)\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])? ?(?:Z|UTC|[+-]\d\d:?\d\d)?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_YEAR_FIRST = rf"^(\d{{4}})[-/.](\d{{1,2}})[-/.](\d{{1,2}})({_TIME})$"
_YEAR_LAST = rf"^(\d{{1,2}})[-/.](\d{{1,2}})[-/.](\d{{4}})({_TIME})$"
_NAMED_MONTH = rf"(?:[a-z]{{3,9}},? )?(?:{_DAY}[- /]{_MONTH}|{_MONTH} {_DAY}),?[- /]\d{{4}}{_TIME}"
_SHORT_YEAR = rf"(?i)^(\d\d?[-/](?:\d\d?|{_MONTH})[-/]|\d\d\.\d\d\.|\d\d? {_MONTH} |{_MONTH} \d\d?, )(\d\d)({_TIME})$"
_PACKED = rf"(?i)^(\d\d?)({_MONTH})(\d\d|\d{{4}})(?:[: ](\d\d?:.*))?$"  # 05mar2021 and 05MAR21:08:30:00
_STATA_MONTH, _SAS_MONTH = r"^((?:19|20)\d\d)m(0?[1-9]|1[0-2])$", r"^([A-Za-z]{3})((?:19|20)\d\d)$"  # 2021m3, MAR2021
_COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)$"  # 20240131
_IN_AN_OPTION = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?", re.ASCII)
_BIRTH = re.compile(r"birth|born|(^|[\W_])dob|geb|naiss|nacim|nasc", re.IGNORECASE)
_YEARS_AHEAD = 10  # as far as a two-digit year may lie in the future, as a due date does
# Databases write 9999-12-31, 2999-12-31 or 4712-12-31 for "not yet", and 0001-01-01 or SPSS's day 0 for "unknown".
EARLIEST, LATEST = np.datetime64("1583-01-01"), np.datetime64("2900-01-01")
_BREAK = 3  # so many years without a date end a run of years


def parse_dates(texts: Texts, column: str, conventions: Conventions) -> NDArray[np.datetime64]:
    """Read each cell as a moment, or NaT. Times with a zone become UTC. An open order of day and month is refused."""
    texts = _with_centuries(_unpacked(texts), column, conventions.last_year)
    year_last = texts.str.match(_YEAR_LAST)
    dated = _dated(texts)
    if dated.mean() < 0.5:
        return np.full(len(texts), np.datetime64("NaT", "us"))
    day_first = year_last.any() and _date_order(texts[year_last], column, conventions.date_order) == "day-first"
    return _moments(texts, dated, bool(day_first))


def parse_each_date(texts: Texts, order: Order | None, last_day: float) -> NDArray[np.float64]:
    """Read each cell by itself, as its day from 1970 or NaN. Without an `order`, 01/02/2024 is none.

    >>> parse_each_date(pd.Series(["1970-01-03 08:00", "13/01/70", "01/02/1970", "soon"]), None, 365).tolist()
    [2.0, 12.0, nan, nan]
    """
    last_year = min(max(1970 + math.floor(last_day / 365.25) + _YEARS_AHEAD, 1100), 9999)
    texts = _with_centuries(_unpacked(texts), "", last_year).str.replace(rf"{_TIME}$", "", regex=True)
    by_day, by_month = (_days(_moments(texts, _dated(texts), day_first)) for day_first in (True, False))
    settled = {"day-first": by_day, "month-first": by_month, None: np.where(by_day == by_month, by_day, np.nan)}[order]
    return np.where(np.isnan(by_day), by_month, np.where(np.isnan(by_month), by_day, settled))


def is_placeholder(moments: NDArray[np.datetime64], conventions: Conventions = UNSTATED) -> NDArray[np.bool_]:
    """Which moments stand for no date at all, as 9999-12-31 does."""
    days = moments.astype("datetime64[D]")
    return np.asarray((days < EARLIEST) | (days >= LATEST)) & (not conventions.as_release_0_2)


def days_from_1970(moments: NDArray[np.datetime64]) -> NDArray[np.float64]:
    """Turn moments into days, with NaN for a missing one."""
    return np.asarray((moments - np.datetime64(0, "D")) / np.timedelta64(1, "D"))


def _days(moments: NDArray[np.datetime64]) -> NDArray[np.float64]:
    return np.where(is_placeholder(moments), np.nan, days_from_1970(moments))


def _dated(texts: Texts) -> Flags:
    return texts.str.match(_YEAR_LAST) | texts.str.match(_YEAR_FIRST) | texts.str.fullmatch(_NAMED_MONTH, case=False)


def _moments(texts: Texts, dated: Flags, day_first: bool) -> NDArray[np.datetime64]:
    texts = texts.str.replace(_YEAR_LAST, r"\3-\2-\1\4" if day_first else r"\3-\1-\2\4", regex=True)
    texts = texts.str.replace(_YEAR_FIRST, r"\1-\2-\3\4", regex=True).where(dated)
    moments = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    # The slow parser would swap day and month to make 2024-13-01 fit.
    worded = moments.isna() & dated & ~texts.str.match(r"\d{4}-(?:1[3-9]|[2-9]\d)")
    rest = pd.to_datetime(texts[worded], format="mixed", errors="coerce", utc=True)
    return moments.fillna(rest.dt.as_unit("us")).dt.tz_localize(None).to_numpy()


def has_short_years(texts: Texts) -> bool:
    """Whether any date leaves its century open."""
    return bool(_unpacked(texts).str.match(_SHORT_YEAR).any())


def this_year() -> int:
    """The present year, on which the century of a two-digit year depends."""
    return date.today().year


def last_year_around(column: str, first_day: float, last_day: float) -> int:
    """The end of the hundred years that are centred on a model's dates, which count days from 1970.

    They reach no further into the future than the model's dates do, or than `_last_year` would let them.
    """
    first, last = (1970 + math.floor(day / 365.25) for day in (first_day, last_day))
    ahead = this_year() + (0 if _BIRTH.search(column) else _YEARS_AHEAD)
    return max(last, min((first + last + 1) // 2 + 49, ahead))


def _unpacked(texts: Texts) -> Texts:
    texts = texts.str.replace(_STATA_MONTH, r"\1-\2-1", regex=True).str.replace(_SAS_MONTH, r"1 \1 \2", regex=True)
    texts = texts.str.replace(_COMPACT, r"\1-\2-\3", regex=True)
    return texts.str.replace(_PACKED, r"\1 \2 \3 \4", regex=True).str.strip()


def _with_centuries(texts: Texts, column: str, last_year: int | None) -> Texts:
    short = texts.str.match(_SHORT_YEAR)
    if not short.any():
        return texts
    before, digits, after = (texts[short].str.replace(_SHORT_YEAR, rf"\{part}", regex=True) for part in (1, 2, 3))
    years = digits.astype(int)
    last = last_year or _last_year(set(years), column)
    return texts.mask(short, before + (last - (last - years) % 100).astype("str") + after)


def _last_year(held: set[int], column: str) -> int:
    """The end of the hundred years in which a column's two-digit years lie.

    That is this year, unless it would cut an unbroken run of years in two. Such a run reaches a little into the
    future, as due dates do, or else lies a century back, as the births of the very old do.
    """

    def end_of_run(step: int) -> int:
        year = now + (step < 0)
        while abs(year - now) < 100 and any((year + step * gap) % 100 in held for gap in range(1, _BREAK + 1)):
            year += step
        return year

    now = this_year()
    first, last = end_of_run(-1), end_of_run(1)
    if first > now or last == now or last - first >= 100:
        return now
    return last if last <= now + _YEARS_AHEAD and not _BIRTH.search(column) else first - 1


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


def days_of(text: str) -> float | None:
    """Read a date that an option gives, such as 2024-01-31, as days from 1970. Any other text gives None."""
    moment = pd.to_datetime(text, errors="coerce") if _IN_AN_OPTION.fullmatch(text) else pd.NaT
    return None if pd.isna(moment) else float((moment - pd.Timestamp(0, unit="s")) / pd.Timedelta(days=1))
