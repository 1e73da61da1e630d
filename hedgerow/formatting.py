"""Numbers and options as the report and the terminal write them."""

import shlex

ABSENT = "\N{EN DASH}"
HIDDEN = "*"  # a count under the floor, or one that would give such a count away


def fixed(value: float | None, places: int = 3) -> str:
    return ABSENT if value is None else f"{value:z.{places}f}".replace("-", "\N{MINUS SIGN}")


def significant(value: float | None) -> str:
    """For a figure in the user's own unit, whose size is not known beforehand.

    >>> significant(0.0123456), significant(3.14159), significant(123456.7)
    ('0.0123', '3.142', '123,457')
    """
    if value is None:
        return ABSENT
    return (f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:z.{3 + (abs(value) >= 1)}g}").replace(
        "-", "\N{MINUS SIGN}"
    )


def time_text(time: float) -> str:
    """
    >>> time_text(3941.0), time_text(12.3456789), time_text(2e7)
    ('3,941', '12.3457', '20,000,000')
    """
    return f"{time:,.0f}" if time >= 1e5 else f"{time:,.6g}"


def signed(value: float | None) -> str:
    return ABSENT if value is None else f"{value:+z.3f}".replace("-", "\N{MINUS SIGN}")


def percent(value: float | None, places: int = 1) -> str:
    return ABSENT if value is None else f"{value:.{places}%}"


def p_value(value: float | None) -> str:
    return ABSENT if value is None else "<0.001" if value < 0.001 else f"{value:.{2 if value >= 0.1 else 3}f}"


def p_is(value: float) -> str:
    """
    >>> p_is(0.0321), p_is(1e-9)
    ('p = 0.032', 'p < 0.001')
    """
    written = p_value(value)
    return f"p < {written[1:]}" if written.startswith("<") else f"p = {written}"


def counted(number: int | None, noun: str = "") -> str:
    """
    >>> counted(1, "site"), counted(1200, "row"), counted(3, "class"), counted(12)
    ('1 site', '1,200 rows', '3 classes', '12')
    """
    if number is None:
        return ABSENT
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{number:,} {noun if number == 1 else plural}" if noun else f"{number:,}"


def size(count: float) -> str:
    """
    >>> size(999), size(999_999), size(52_300_000)
    ('999 B', '1 MB', '52.3 MB')
    """
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} GB"


def argument(text: str) -> str:
    """Text that is safe to print, and to paste into a shell."""
    return shlex.quote("".join(character if character.isprintable() else "?" for character in text))
