"""Tables and notices on the terminal."""

import sys
from collections.abc import Sequence
from typing import Any

_MOST_LEFT_OUT_SHOWN = 10  # the report lists them all
Line = tuple[str, ...]


def print_left_out(metrics: dict[str, Any]) -> None:
    for name, reason in list(metrics["left_out"].items())[:_MOST_LEFT_OUT_SHOWN]:
        print(f"Left out {name!r}: {reason}.", file=sys.stderr)


def print_table(header: Line, lines: Sequence[Line]) -> None:
    """Plain text that never wraps, with any control character in a user's name spelled out."""
    if not lines:
        return
    cells = [[cell if cell.isprintable() else repr(cell) for cell in line] for line in (header, *lines)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
    print()
