"""Stata, SPSS and SAS store a date or a duration as a number, and only its display format says which it is."""

import re

import numpy as np
import pandas as pd

from hedgerow.data.cells import Column
from hedgerow.storage.records import Floats

_DAY = 86_400.0
_STATA_AND_SAS_EPOCH, _SPSS_EPOCH = np.datetime64("1960-01-01", "us"), np.datetime64("1582-10-14", "us")
_FIRST, _LAST = np.datetime64("0001-01-01", "us"), np.datetime64("9999-12-31", "us")
_LONGEST_CLOCK = 3660 * _DAY  # a longer one is a moment of which only the time of day is shown

_STATA = re.compile(r"%-?(?:t([cCdwmqh])|(d))(.*)")
_STATA_CLOCK = re.compile(r"(?:[Hh][Hh]|MM|mm|SS|ss|\.s+|[aA]\.?[mM]\.?|[-:._+ ]|!.)+")
_MONTHS_IN = {"m": 1, "q": 3, "h": 6}
_WEEKS = 52  # in each of Stata's years, whose last week takes the spare days
_JANUARIES = (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017)
_JULYS = (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015)
_AFTER_LEAP_SECONDS = np.array(  # the months that have followed one
    sorted([*(f"{year}-01" for year in _JANUARIES), *(f"{year}-07" for year in _JULYS)]), "datetime64[M]"
)

_SPSS_MOMENT = re.compile(r"([AEJS]?DATE|QYR|MOYR|WKYR|DATETIME|YMDHMS)[\d.]*")
_SPSS_CLOCK = re.compile(r"[DM]?TIME[\d.]*")

_SAS_DAY = re.compile(
    r"(DATE|DAY|DOWNAME|JULDAY|JULIAN|PDJUL[GI]|MONNAME|MONTH|MONYY|QTRR?|YEAR|YYMON|MINGUO|NENGO|HDATE|HEBDATE"
    r"|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|WEEKDAY|(YY)?WEEK[UVW]|(WEEK|WORD)DAT[EX]"
    r"|([BE]|IS)8601DA|NLDATE[A-Z]*|[A-Z]{3}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX))[\d.]*"
)
_SAS_MOMENT = re.compile(
    r"(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|WEEKV|YEAR|YYQC)|([BE]|IS)8601(D[NTXZ]|LX)|NLDATM[A-Z]*"
    r"|[A-Z]{3}DFDT)[\d.]*"
)
_SAS_CLOCK = re.compile(r"(TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|([BE]|IS)8601(T[MXZ]|LZ)|NLTIME|NLTIMAP)[\d.]*")


def stata_times(numbers: Column, display: str) -> "Column | None":
    """Convert a Stata column to dates or durations, if its format is of such. A week or month is its first day."""
    found = _STATA.fullmatch(display)
    if found is None:
        return None
    unit, details = found[1] or found[2], found[3]
    if unit in "cC":
        seconds = numbers / 1000 if unit == "c" else _without_leap_seconds(numbers / 1000)
        return _clock(seconds) if _STATA_CLOCK.fullmatch(details) else _moments(seconds, _STATA_AND_SAS_EPOCH)
    periods = np.floor(numbers.to_numpy(np.float64))
    if unit == "w":
        days = _days_to_month(12 * (periods // _WEEKS)) + 7 * (periods % _WEEKS)
    else:
        days = periods if unit == "d" else _days_to_month(periods * _MONTHS_IN[unit])
    return _moments(pd.Series(days * _DAY, name=numbers.name), _STATA_AND_SAS_EPOCH)


def is_business_day(display: str) -> bool:
    """Whether a format is Stata's %tb, whose numbers are dates only on a calendar that is kept in another file."""
    return display.startswith(("%tb", "%-tb"))


def _without_leap_seconds(seconds: Column) -> Column:
    """Stata's %tC counts the seconds that really passed, and a calendar's day has no room for the leap seconds."""
    on_the_calendar = (_AFTER_LEAP_SECONDS - _STATA_AND_SAS_EPOCH) / np.timedelta64(1, "s")
    as_counted = on_the_calendar + np.arange(len(on_the_calendar))
    return seconds - np.searchsorted(as_counted, seconds, side="right")


def spss_times(numbers: Column, display: str) -> "Column | None":
    """Convert an SPSS column to dates or durations, if its format is of such."""
    if _SPSS_MOMENT.fullmatch(display.upper()):
        return _moments(numbers, _SPSS_EPOCH)
    return _clock(numbers) if _SPSS_CLOCK.fullmatch(display.upper()) else None


def sas_times(numbers: Column, display: str) -> "Column | None":
    """Convert a SAS column to dates or durations, if its format is of such."""
    if _SAS_DAY.fullmatch(display.upper()):
        return _moments(numbers // 1 * _DAY, _STATA_AND_SAS_EPOCH)
    if _SAS_MOMENT.fullmatch(display.upper()):
        return _moments(numbers, _STATA_AND_SAS_EPOCH)
    return _clock(numbers) if _SAS_CLOCK.fullmatch(display.upper()) else None


def _days_to_month(months: Floats) -> Floats:
    """The days from the start of 1960 to the start of each month, which counts from there too."""
    whole = np.clip(np.nan_to_num(months), -12 * 1959, 12 * 8039).astype("timedelta64[M]")
    days = ((np.datetime64("1960-01") + whole).astype("datetime64[D]") - _STATA_AND_SAS_EPOCH) / np.timedelta64(1, "D")
    return np.where(np.isnan(months), np.nan, days)


def _moments(seconds: Column, epoch: np.datetime64) -> Column:
    """A number beyond the calendar becomes its first or last day, and so no date."""
    first, last = ((end - epoch) / np.timedelta64(1, "s") for end in (_FIRST, _LAST))
    milliseconds = np.round(np.clip(seconds.to_numpy(np.float64), first, last) * 1000)
    moments = epoch + np.nan_to_num(milliseconds).astype("timedelta64[ms]")
    return pd.Series(moments, name=seconds.name).mask(np.isnan(milliseconds))


def _clock(seconds: Column) -> Column:
    """As text such as 36:05:00, which is how every other format gives a duration."""

    def spelled(length: float) -> str:
        length = length if abs(length) <= _LONGEST_CLOCK else length % _DAY
        whole, microseconds = divmod(round(abs(length) * 1e6), 10**6)
        sign, fraction = "-" if length < 0 else "", f".{microseconds:06d}" if microseconds else ""
        return f"{sign}{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d}{fraction}"

    return seconds.where(np.isfinite(seconds)).map(spelled, na_action="ignore").astype("str")
