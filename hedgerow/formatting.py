"""Writes numbers and options as the pages and the terminal show them. A value of None is written as ABSENT."""

import shlex
from collections.abc import Callable

ABSENT = "\N{EN DASH}"
HIDDEN = "*"  # a count under the floor, or one that would give such a count away
_MINUS = "\N{MINUS SIGN}"
_SMALLEST_P = 0.001  # journals print no smaller one


def fixed(value: float | None, places: int = 3) -> str:
    """Write a number with so many decimals."""
    return ABSENT if value is None else f"{value:z.{places}f}".replace("-", _MINUS)


def rough(value: float | None) -> str:
    """Write a number with two decimals."""
    return fixed(value, 2)


def significant(value: float | None) -> str:
    """Write three or four digits of a figure in the user's own unit, whose size is not known beforehand.

    >>> significant(0.0123456), significant(3.14159), significant(123456.7)
    ('0.0123', '3.142', '123,457')
    """
    if value is None:
        return ABSENT
    digits = 4 if abs(value) >= 1 else 3
    written = f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:z.{digits}g}"
    return written.replace("-", _MINUS)


def signed(value: float | None, write: Callable[[float], str] = fixed) -> str:
    """Write a change with its sign. One that rounds to zero counts as positive.

    >>> signed(0.25), signed(-0.0001), signed(1234.5, significant)
    ('+0.250', '+0.000', '+1,234')
    """
    if value is None:
        return ABSENT
    magnitude = write(abs(value))
    return f"{_MINUS}{magnitude}" if value < 0 and magnitude != write(0) else f"+{magnitude}"


def time_text(time: float) -> str:
    """Write a follow-up time with up to six digits, and never with an exponent if it is long.

    >>> time_text(3941.0), time_text(12.3456789), time_text(2e7)
    ('3,941', '12.3457', '20,000,000')
    """
    return f"{time:,.0f}" if time >= 1e5 else f"{time:,.6g}"


def percent(value: float | None, places: int = 1) -> str:
    """Write a share as a percentage."""
    return ABSENT if value is None else f"{value:.{places}%}"


def p_value(value: float | None) -> str:
    """Write a p-value for a table's cell."""
    if value is None:
        return ABSENT
    if value < _SMALLEST_P:
        return f"<{_SMALLEST_P}"
    return f"{value:.2f}" if value >= 0.1 else f"{value:.3f}"


def p_is(value: float) -> str:
    """Write a p-value for a sentence.

    >>> p_is(0.0321), p_is(1e-9)
    ('p = 0.032', 'p < 0.001')
    """
    return f"p < {_SMALLEST_P}" if value < _SMALLEST_P else f"p = {p_value(value)}"


def counted(number: int | None, noun: str = "") -> str:
    """Write a count, with its noun in the singular or the plural.

    >>> counted(1, "site"), counted(1200, "row"), counted(3, "class"), counted(12)
    ('1 site', '1,200 rows', '3 classes', '12')
    """
    if number is None:
        return ABSENT
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{number:,} {noun if number == 1 else plural}" if noun else f"{number:,}"


def size(count: float) -> str:
    """Write a number of bytes with three digits.

    >>> size(999), size(999_999), size(52_300_000)
    ('999 B', '1 MB', '52.3 MB')
    """
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} GB"


def capitalised(text: str) -> str:
    """Raise the first letter. Unlike `str.capitalize`, it leaves the others as they are."""
    return text[:1].upper() + text[1:]


def argument(text: str) -> str:
    """Quote text so that it is safe to print, and to paste into a shell."""
    return shlex.quote("".join(character if character.isprintable() else "?" for character in text))
