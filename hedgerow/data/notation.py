"""Numbers and their units as people write them.

Each function takes the distinct, stripped cells of one column and judges them together: a single `12,5` settles how
its neighbours are read.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from hedgerow.errors import BadInput
from hedgerow.settings.common import Mark, Order, Settings

Texts: TypeAlias = "pd.Series[str]"
Flags: TypeAlias = "pd.Series[bool]"


@dataclass(frozen=True)
class Conventions:
    """What settles the reading of a file, and of a column whose own cells leave it open.

    Attributes
    ----------
    decimal_mark, date_order, sheet, encoding
        The settings of these names.
    shown_mark
        The decimal mark that the file's other columns agree on. It yields to the setting.
    doubts_points
        Whether the file comes from where a thousand is written 1.000, as semicolons suggest.
    last_year
        The end of the hundred years in which two-digit years lie, once a model knows it.
    by_cell
        Whether each cell is judged by itself, as differential privacy needs. All under the header is then data.
    earlier_release
        Whether the table is for a model that release 0.2.0, or an earlier one, saved.
    """

    decimal_mark: Mark | None = None
    date_order: Order | None = None
    sheet: str | None = None
    encoding: str | None = None
    shown_mark: Mark | None = None
    doubts_points: bool = False
    last_year: int | None = None
    by_cell: bool = False
    earlier_release: bool = False

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Return the conventions that a run's settings state."""
        stated = settings.decimal_mark, settings.date_order, settings.sheet, settings.encoding
        return cls(*stated, earlier_release="release-0.2" in settings.reading_rules)

    @property
    def as_release_0_2(self) -> bool:
        """Whether files are read as release 0.2.0 read them, for a stored model. That reading is not cell by cell."""
        return self.earlier_release and not self.by_cell


UNSTATED = Conventions()
STORED = Conventions("point")  # for numbers that a file held as numbers
EITHER_WAY = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # a decimal, or a number of thousands


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+|[1-9]\d?(?:[{thousands}]\d\d)+[{thousands}]\d{{3}}"
    return rf"-?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d{{1,3}})?"


_WITH_POINT = _number_pattern(".", ",")
_WITH_COMMA = _number_pattern(",", ".")
_BARE = "-?[0-9.,]*|[A-Za-z][A-Za-z _/.-]*"  # a figure or a word, with nothing beside it
_CURRENCY = "[$€£¥₹]"
_SYMBOL = rf"%|{_CURRENCY}|°[CF]?|[kmc]?[gm]|ml|(?i:kgs?|lbs?|mmhg|bpm|[mμunp]?(?:mol|g)/[dm]?l)"
_UNIT = rf" ?(?:{_SYMBOL})| [A-Za-zμ][A-Za-z/]{{0,13}}[23]?"
_SURE_UNIT = rf"{_SYMBOL}|[a-zμ]+/(?:[dmμ]?l|min|[hs]|m[23]?|kg|day)|μg|min|hour|day|week|month|year|yr"
_DURATION = re.compile(
    r"(?:(?P<days>-?\d{1,6}) days?(?P<comma>,)? )?(?P<sign>[-+])?"
    r"(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d(?:\.\d{1,9})?)",
    re.ASCII,
)
_MINUTES_A_DAY = 1440


def _durations_as_numbers(texts: Texts) -> Texts:
    """A clock's 1:30:00 in minutes, and pandas' 2 days 12:00:00 in days, with an exponent in place of a decimal mark.

    Without its seconds, 1:30 could as well be minutes and seconds, or a titre, and stays as it is.
    """

    def number(text: str) -> str:
        found = _DURATION.fullmatch(text)
        if found is None:
            return text
        clock = 60 * int(found["hours"]) + int(found["minutes"]) + Fraction(found["seconds"]) / 60
        minutes = _MINUTES_A_DAY * int(found["days"] or 0) + (-clock if found["sign"] == "-" else clock)
        in_days = found["days"] is not None and not found["comma"]
        value, unit = (minutes / _MINUTES_A_DAY, "day") if in_days else (minutes, "min")
        return f"{round(value * 10**15)}e-15 {unit}"

    return texts.map(number).astype("str") if texts.str.contains(r":\d\d:").any() else texts


def _figures(texts: Texts) -> tuple[Texts, Texts]:
    """Split cells into a figure with a plain leading minus, and the unit or currency beside it."""
    if texts.str.fullmatch(_BARE).all():  # as in most columns, and each step below costs a millisecond
        return texts, texts.str.slice(0, 0)
    texts = _durations_as_numbers(texts)
    if texts.str.contains(r"[^ -~]").any():
        texts = texts.str.normalize("NFKC").str.replace("[\u2212\u2013]", "-", regex=True)
        texts = texts.str.replace("\u2019", "'")
    texts = texts.str.replace(r"^\((.+)\)$", r"-\1", regex=True)
    texts = texts.str.replace(r"^(.*\d)-$", r"-\1", regex=True).str.removeprefix("+")
    texts = texts.str.replace(rf"^(-?)({_CURRENCY}) ?(.+)$", r"\1\3\2", regex=True)
    shape = rf"^(.*\d)({_UNIT})\.?$"
    named = texts.str.match(shape)
    if not named.any():
        return texts, texts.str.slice(0, 0)
    units = texts.str.replace(shape, r"\2", regex=True).where(named, "").str.strip().str.lower()
    singular = units.str.replace(r"^([a-z]{2,})s$", r"\1", regex=True).str.replace(r"^u(mol|g)\b", r"μ\1", regex=True)
    return texts.str.replace(shape, r"\1", regex=True), singular.replace({"°c": "°C", "°f": "°F", "inche": "inch"})


def units_of(texts: Texts) -> Texts:
    """Return the word or symbol beside each number, in lower case and in the singular. Other cells have none.

    >>> units_of(pd.Series(["120 lbs", "$5", "7", "n/a"])).tolist()
    ['lb', '$', '', '']
    """
    figures, units = _figures(texts)
    if (units == "").all():
        return units
    return units.where(figures.str.fullmatch(_WITH_POINT) | figures.str.fullmatch(_WITH_COMMA), "")


def true_units(texts: Texts) -> Texts:
    """Return `units_of`, less the words that label a code. A unit is well known, or stands beside several numbers.

    >>> true_units(pd.Series(["0 No", "3 beats", "4 beats", "5 kg"])).tolist()
    ['', 'beat', 'beat', 'kg']
    """
    units = units_of(texts)
    if (units == "").all():
        return units
    several = _figures(texts)[0].groupby(units).transform("nunique") > 1
    return units.where(several | units.str.fullmatch(_SURE_UNIT, case=False), "")


def is_unit(text: str) -> bool:
    """Say whether a cell is a well-known unit and nothing else.

    >>> is_unit("(years)"), is_unit("mg/dL"), is_unit("M"), is_unit("unknown")
    (True, True, False, False)
    """
    return text not in ("M", "G") and re.fullmatch(rf"[(\[]?(?:{_SURE_UNIT})s?[)\]]?", text, re.IGNORECASE) is not None


def _mark_shown(point: Flags, comma: Flags) -> Mark | None:
    only_point, only_comma = (point & ~comma).sum(), (comma & ~point).sum()
    if only_point == only_comma == 0:
        return None
    return "comma" if only_comma > only_point else "point"


def looks_like_lists(texts: Texts) -> bool:
    """Say whether every comma could join the numbers of ticked boxes, as in 1,3, which are listed in rising order."""
    joined = texts[texts.str.contains(",")]
    if joined.empty or not texts.str.fullmatch(r"[1-9]\d?(?:,[1-9]\d?)?").all():
        return False
    parts = joined.str.split(",", expand=True).astype(int)
    return bool((parts[0] < parts[1]).all() and parts[1].max() <= 20)


def shared_mark(columns: Sequence[Texts]) -> Mark | None:
    """Return the decimal mark that a file's columns of numbers show, or None if they show none or disagree."""
    if not columns:
        return None
    cells = pd.concat(columns, keys=range(len(columns))).droplevel(1)
    figures, _ = _figures(cells)
    readable = pd.DataFrame({"point": figures.str.fullmatch(_WITH_POINT), "comma": figures.str.fullmatch(_WITH_COMMA)})
    shares = readable[figures.str.contains(r"\d")].groupby(level=0).mean()
    point, comma = shares["point"] == 1, shares["comma"] == 1
    numeric = readable.any(axis=1).groupby(level=0).mean().reindex(shares.index) > 0.5
    shows_point = (numeric & point & ~comma).any()
    shows_comma = any(not looks_like_lists(columns[place]) for place in shares.index[numeric & comma & ~point])
    if shows_point == shows_comma:
        return None
    return "point" if shows_point else "comma"


def is_open(texts: Texts) -> bool:
    """Say whether the column's values depend on a decimal mark that none of its cells shows."""
    figures, _ = _figures(texts)
    shown = _mark_shown(figures.str.fullmatch(_WITH_POINT), figures.str.fullmatch(_WITH_COMMA))
    return shown is None and bool(figures.str.fullmatch(EITHER_WAY).any())


def column_mark(texts: Texts, column: str, conventions: Conventions) -> Mark:
    """Settle a column's decimal mark: from its own cells, or else the setting, or else the file's other columns.

    Raises
    ------
    BadInput
        If none of those settles whether a mark stands for thousands or for decimals.
    """
    figures, _ = _figures(texts)
    point, comma = figures.str.fullmatch(_WITH_POINT), figures.str.fullmatch(_WITH_COMMA)
    mark = _mark_shown(point, comma) or conventions.decimal_mark
    if mark:
        return mark
    doubtful = point & comma & figures.str.contains("[.,]")
    written: Mark = "comma" if figures[doubtful].str.contains(",").any() else "point"
    shown = conventions.shown_mark
    usual_points = written == "point" and shown != "comma" and not conventions.doubts_points
    if not doubtful.any() or point.mean() <= 0.5 or usual_points:
        return "point"
    if shown and not _sizes_object(figures, as_decimals=shown == written):
        return shown
    other = "point" if written == "comma" else "comma"
    raise BadInput(
        f"The column {column!r} holds numbers in which the {written} may mark thousands or decimals. Add "
        f"--set decimal-mark={other} if it marks thousands, or else --set decimal-mark={written}.",
        f"One is {texts[doubtful].iloc[0]!r}.",
    )


def _sizes_object(figures: Texts, as_decimals: bool) -> bool:
    """Whether the unmarked numbers speak against a reading: 1,250 is hardly 1.25 beside 950, or 1250 beside 2."""
    bare = figures[figures.str.fullmatch(r"-?[1-9]\d*")].astype(float).abs()
    marked = figures[figures.str.fullmatch(EITHER_WAY)].str.replace(",", ".").astype(float).abs()
    if as_decimals:
        return bool(bare.median() >= 100 and bare.median() > 3 * marked.median())
    return bool(len(marked) >= 5 and bare.max() <= marked.max() + 1 < 100)


def parse_numbers(texts: Texts, column: str, conventions: Conventions) -> NDArray[np.float64]:
    """Read each cell as a number, or NaN. A unit is dropped if it is the column's usual one, and 5% is 0.05."""
    return _values(*_figures(texts), column_mark(texts, column, conventions), None)


def parse_each_number(
    texts: Texts, unit: str, conventions: Conventions, expected: tuple[float, float]
) -> NDArray[np.float64]:
    """Do as `parse_numbers`, but for each cell by itself. Where no setting settles 1,234, the `expected` range may.

    >>> parse_each_number(pd.Series(["1,234", "12,5", "7 kg", "7 lb"]), "kg", UNSTATED, (0, 20)).tolist()
    [1.234, 12.5, 7.0, nan]
    """
    figures, units = _figures(texts)
    unit = _figures(pd.Series([f"1 {unit}"]))[1][0]
    point = _values(figures, units, "point", unit)
    doubtful = figures.str.contains("[.,]" if conventions.doubts_points or conventions.decimal_mark == "comma" else ",")
    if not doubtful.any():
        return point
    comma = np.where(doubtful, _values(figures, units, "comma", unit), np.nan)
    point_fits, comma_fits = ((expected[0] <= values) & (values <= expected[1]) for values in (point, comma))
    usual = figures.str.contains(",") & conventions.doubts_points
    by_comma = np.where(point_fits == comma_fits, usual, comma_fits)
    if conventions.decimal_mark:
        by_comma[:] = conventions.decimal_mark == "comma"
    return np.where(np.isnan(point) | (by_comma & ~np.isnan(comma)), comma, point)


def _values(figures: Texts, units: Texts, mark: Mark, usual: str | None) -> NDArray[np.float64]:
    pattern, ignored = (_WITH_COMMA, "[. ']") if mark == "comma" else (_WITH_POINT, "[, ']")
    valid = figures.str.fullmatch(pattern) & figures.str.isascii()  # other scripts have digits too
    if usual is None:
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
