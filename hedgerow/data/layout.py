"""Where the table starts in a file and what its columns are called, judged from its first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from hedgerow.data.cells import MISSING_MARKERS, name_key
from hedgerow.errors import BadInput

Row = Sequence[str]

ROW_NUMBERS = ""  # The name of the nameless first column that pandas and R write.
_ROWS_JUDGED = 60
_FIGURE = re.compile(r"[-+($€£\u2212]{0,2}[.,]?\d[-\d.,:/' \u00a0]*([eE][+-]?\d+)?[)%]?")


@dataclass(frozen=True)
class Layout:
    """``names`` has an entry for each cell of a row; ``start`` indexes the first row of data."""

    names: tuple[str, ...]
    start: int


def find_layout(head: Sequence[Row], given: Sequence[str], optional: Sequence[str] = ()) -> Layout:
    """Pass over titles and notes to the header, or to the data if the names are ``given``.

    A file without a header may lack all of the ``optional`` names, as one to predict lacks targets.
    """
    places = [place for place, row in enumerate(head) if any(map(str.strip, row))][:_ROWS_JUDGED]
    if not places:
        raise BadInput("the file is empty.")
    rows = [[cell.strip() for cell in head[place]] for place in places]
    first = _first_of_table(rows)
    top, body, place = rows[first], rows[first + 1 :], places[first]
    if given and not _shares_names(top, given):
        names = _fit_names(top, given, optional)
        return Layout(names, place + (_words_above_figures(top, body) > 1))
    if not given and _is_data(top, body):
        raise BadInput(
            f"row {place + 1} starts with {', '.join(top[:3])!r}, which looks like data and not "
            f"like column names. Add a header row, or name the {len(top)} columns in order with "
            "--set columns=NAME,NAME,..."
        )
    if body and _is_second_header(body[0], body[1:]) and body[0] != top:
        raise BadInput(
            f"rows {place + 1} and {places[first + 1] + 1} both look like headers; the second may "
            "hold units. Keep one row of column names."
        )
    return Layout(unique_names(top), place + 1)


def unique_names(cells: Sequence[object]) -> tuple[str, ...]:
    """Column names without stray spaces. A nameless column is called after its place."""
    names = [" ".join(str(cell).split()) for cell in cells]
    names = [
        name or (f"column {place + 1}" if place else ROW_NUMBERS)
        for place, name in enumerate(names)
    ]
    seen: dict[str, int] = {}
    for place, name in enumerate(names):
        earlier = seen.setdefault(name_key(name), place)
        if earlier != place:
            raise BadInput(
                f"columns {earlier + 1} and {place + 1} are both called {name!r}, letter case and "
                "spaces aside. Rename one of them."
            )
    return tuple(names)


def _first_of_table(rows: Sequence[Row]) -> int:
    """The first row that spans the table: titles, export details and group names leave gaps."""
    later = rows[len(rows) // 2 :]
    filled = Counter(place for row in later for place, cell in enumerate(row) if cell)
    usual = {place for place, count in filled.items() if 2 * count >= len(later)}
    for index, row in enumerate(rows):
        below = rows[index + 1 :]
        held = {place for place, cell in enumerate(row) if cell}
        spans = usual <= held | ({0} if len(usual) > 1 else set())
        wide = 2 * len(held & usual) > len(usual)
        if spans and len({row[place] for place in held}) == len(held) and len(row) > 1:
            return index
        # A row with gaps or repeats is the top of the table unless a header follows it.
        if wide and not (below and _words_above_figures(below[0], below[1:])):
            if len(below) < 2 or len(row) >= len(below[1]) - 1 and not _is_note(row, below[0]):
                return index
    return 0


def _is_note(row: Row, following: Row) -> bool:
    return len(row) < len(following) and not _is_data(following, [])


def _is_figure(cell: str) -> bool:
    return _FIGURE.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
    return cell.lower() not in MISSING_MARKERS and not _is_figure(cell)


def _columns_below(row: Row, body: Sequence[Row]) -> list[tuple[str, list[str]]]:
    """Each cell of ``row`` with the cells under it that are not missing."""
    columns = [[other[place] for other in body if place < len(other)] for place in range(len(row))]
    present = [[cell for cell in cells if cell.lower() not in MISSING_MARKERS] for cells in columns]
    return [(cell, cells) for cell, cells in zip(row, present, strict=True) if cells]


def _above_figures(row: Row, body: Sequence[Row]) -> list[tuple[str, list[str]]]:
    columns = _columns_below(row, body)
    return [
        (top, cells) for top, cells in columns if sum(map(_is_figure, cells)) > 0.7 * len(cells)
    ]


def _words_above_figures(row: Row, body: Sequence[Row]) -> int:
    return sum(_is_word(top) and top not in cells for top, cells in _above_figures(row, body))


def _is_second_header(row: Row, body: Sequence[Row]) -> bool:
    tops = [top for top, _ in _above_figures(row, body)]
    units = {top for top in tops if _is_word(top)}
    return len(units) > 1 and not any(map(_is_figure, tops)) and _words_above_figures(row, body) > 1


def _is_data(row: Row, body: Sequence[Row]) -> bool:
    """Whether a row resembles those under it. Names may be numbers, such as years or 0, 1, 2."""
    figures = [cell for cell in row if _is_figure(cell)]
    if any(_is_word(top) for top, _ in _above_figures(row, body)):
        return False
    counted = all(cell.isdecimal() and len(cell) < 9 for cell in figures)
    if len(figures) > 1 and counted and all(int(b) - int(a) == 1 for a, b in pairwise(figures)):
        return False
    worded = [(top, cells) for top, cells in _columns_below(row, body) if _is_word(top)]
    recurring = [top in cells for top, cells in worded if 2 * len(set(cells)) <= len(cells)]
    if recurring:
        return 2 * sum(recurring) >= len(recurring) + (not figures)
    return bool(figures)


def _shares_names(row: Row, names: Sequence[str]) -> bool:
    keys = set(map(name_key, names))
    return 2 * sum(name_key(cell) in keys for cell in row) > min(len(row), len(keys))


def _fit_names(row: Row, given: Sequence[str], optional: Sequence[str]) -> tuple[str, ...]:
    spare = set(map(name_key, optional))
    for names in (given, [name for name in given if name_key(name) not in spare]):
        if len(row) >= len(names) and not any(row[len(names) :]):
            return unique_names([*names, *row[len(names) :]])
    raise BadInput(
        f"its rows have {len(row)} cells, but the setting columns gives {len(given)} names. "
        "Give one name for each column, in order."
    )
