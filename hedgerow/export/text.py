"""Read cells of text in ONNX, as `data/cells.py` reads them: as categories, numbers or dates.

ONNX cannot change a text's case or spacing. So a category is found by a regular expression of all its spellings.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, partial

import numpy as np

from hedgerow.data.cells import MISSING_MARKERS, is_number, name_key
from hedgerow.export.graph import Tensor, where

_SPACES = r"\t-\r\x1c-\x20\x{85}\pZ"
_INVISIBLE = r"\x{feff}\x{200b}\x{ad}"
_LONGEST_SYMBOL = 4  # characters that one may stand for, as the Roman numeral 8 does
_FIGURE = r"[-+]?(\d+\.?\d*|\.\d+)"
_EXPONENT = r"[eE][-+]?[0-2]?\d?\d"
_DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])([ T]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,6})?)?)?"
_MONTH_LENGTHS = np.array([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_DAYS_BEFORE_1970 = 719_162  # from the year 1


def is_one_of(cells: Tensor, texts: Iterable[str], any_case: bool = False) -> Tensor:
    """Mark the cells that are one of these texts, but for the spaces around them."""
    choices = "|".join(map(_literal, texts))
    return _matches(cells, f"{'(?i)' if any_case else ''}[{_SPACES}]*({choices})[{_SPACES}]*")


def is_missing(cells: Tensor) -> Tensor:
    """Mark the cells that are empty, or hold one of the usual markers."""
    return is_one_of(cells, MISSING_MARKERS, any_case=True)


def has_key(cells: Tensor, key: str) -> Tensor:
    """Mark the cells whose `value_key` is this one."""
    stops = "." + _spellings()["."] if key.strip(". ") else ""
    before, after = f"[{_SPACES}{_INVISIBLE}]*", f"[{_SPACES}{_INVISIBLE}{stops}]*"
    if not is_number(key):
        return _matches(cells, before + _pattern(unicodedata.normalize("NFD", key)) + after)
    whole, _, fraction = key.removeprefix("-").partition(".")
    minus = r"\-\x{2212}"
    sign = f"[{minus}]" if key[0] == "-" else f"[+{minus}]?" if key == "0" else r"\+?"
    # Three digits after a comma may be thousands, so such a cell is no number.
    zeros = [f"0{{{count - len(fraction)}}}" for count in (1, 2) if count >= len(fraction)]
    after_comma = "|".join([*zeros, f"0{{{max(4 - len(fraction), 0)},}}"])
    decimals = rf"(\.{fraction}0*|,{fraction}({after_comma})){'' if fraction else '?'}"
    is_plain = _matches(cells, f"{before}{sign}0*{_pattern(whole)}{decimals}{after}")
    if whole == "0":
        is_plain |= _matches(cells, rf"{before}{sign}\.{fraction or '0'}0*{after}")
    return is_plain | _parsed(cells, _FIGURE + _EXPONENT).equals(float(key))


def numbers(cells: Tensor) -> Tensor:
    """Read numbers as programs write them. Any other cell gives NaN."""
    return _parsed(cells, f"{_FIGURE}({_EXPONENT})?")


def date_parts(cells: Tensor) -> dict[str, Tensor]:
    """Read dates such as 2024-01-31 or 2024-01-31 08:30:00 as their `DATE_PARTS`. Any other cell gives NaN."""
    is_date = _matches(cells, f" *{_DATE} *")
    first, rest = _split(where(is_date, cells, "1970-01-01").followed_by("T"), "T", 2)
    date, time = _split(first.followed_by(" ").followed_by(rest).followed_by(" 0:0"), "", 2)
    year, month, day = (each.cast() for each in _split(date, "-", 3))
    hour, minute, second = (each.cast() for each in _split(time.followed_by(":0"), ":", 3))

    def leap_days(years: Tensor) -> Tensor:
        return (years / 4).op("Floor") - (years / 100).op("Floor") + (years / 400).op("Floor")

    leap, months = leap_days(year) - leap_days(year - 1), month.cast(np.int64)
    is_date &= day <= months.look_up(_MONTH_LENGTHS) + month.equals(2).cast() * leap
    in_year = (months - 1).look_up(_MONTH_LENGTHS.cumsum()) + (month > 2).cast() * leap + day - 1
    days = 365 * (year - 1) + leap_days(year - 1) + in_year - _DAYS_BEFORE_1970
    parts = {
        "date": (86400 * days + 3600 * hour + 60 * minute + second) / 86400,
        "month": month,
        "weekday": days + 3 - 7 * ((days + 3) / 7).op("Floor"),
        "hour": hour,
    }
    return {name: where(is_date, values, np.nan) for name, values in parts.items()}


def _split(cells: Tensor, mark: str, count: int) -> list[Tensor]:
    """The first parts of cells that have at least so many. Without a `mark`, they are split at runs of spaces."""
    parts = cells.op("StringSplit", **({"delimiter": mark} if mark else {}))
    integers = partial(cells.graph.constant, dtype=np.int64)
    # Gather would fail where there are no rows, and so no parts.
    slices = (parts.op("Slice", integers([place]), integers([place + 1]), integers([2])) for place in range(count))
    return [each.op("Reshape", integers([-1, 1])) for each in slices]


def _parsed(cells: Tensor, pattern: str) -> Tensor:
    is_figure = _matches(cells, f" *{pattern} *")
    [stripped] = _split(where(is_figure, cells, "0"), "", 1)
    return where(is_figure, stripped.cast(), np.nan)


def _matches(cells: Tensor, pattern: str) -> Tensor:
    return cells.op("RegexFullMatch", pattern=pattern)


def _literal(text: str) -> str:
    return "".join(each if each.isascii() and each.isalnum() else rf"\x{{{ord(each):x}}}" for each in text)


@cache
def _pattern(key: str) -> str:
    """Match every spelling of a decomposed key. Exactly one of a spelling's characters covers the key's middle."""
    if not key:
        return ""
    middle, ways = len(key) // 2, []
    for start in range(max(middle + 1 - _LONGEST_SYMBOL, 0), middle + 1):
        for end in range(middle + 1, min(start + _LONGEST_SYMBOL, len(key)) + 1):
            part = key[start:end]
            characters = _spellings().get(part, "") + (_literal(part) if len(part) == 1 else "")
            if characters:
                one = f"[{_SPACES}][{_SPACES}{_INVISIBLE}]*" if part == " " else f"[{characters}][{_INVISIBLE}]*"
                ways.append(_pattern(key[:start]) + one + _pattern(key[end:]))
    return ways[0] if len(ways) == 1 else f"(?:{'|'.join(ways)})"


@cache
def _spellings() -> dict[str, str]:
    """For each decomposed key that single characters have, those characters, ready for a pair of square brackets."""
    found: dict[str, str] = defaultdict(str)
    for character in map(chr, range(0x10000)):
        key = unicodedata.normalize("NFD", name_key(character))
        if key != character:
            found[key] += _literal(character)
    return dict(found)
