"""Where the table starts in a file and what its columns are called, judged from its first rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from hedgerow.data.cells import MISSING_MARKERS, name_key
from hedgerow.data.schema import MOST_COLUMNS
from hedgerow.errors import BadInput

Row = Sequence[str]

_ROWS_JUDGED = 60
_FIGURE = re.compile(r"[-+($€£\u2212]{0,2}[.,]?\d[-\d.,:/' \u00a0]*([eE][+-]?\d+)?[)%]?")


@dataclass(frozen=True)
class Layout:
    """`names` has an entry for each cell of a row; `start` indexes the first row of data."""

    names: tuple[str, ...]
    start: int


def find_layout(head: Sequence[Row], given: Sequence[str], optional: Sequence[str] = ()) -> Layout:
    """Pass over titles and notes to the header, or to the data if the names are `given`.

    A file without a header may lack all of the `optional` names, as one to predict lacks targets.
    """
    places = [place for place, row in enumerate(head) if any(map(str.strip, row))][:_ROWS_JUDGED]
    if not places:
        raise BadInput("The file is empty.")
    rows = [[cell.strip() for cell in head[place]] for place in places]
    first = _first_of_table(rows)
    top, place = rows[first], places[first]
    if len(top) > MOST_COLUMNS:
        raise BadInput(f"The table has {len(top)} columns, and the limit is {MOST_COLUMNS}.")
    body = [row for row in rows[first + 1 :] if row != top]
    if given and not _shares_names(top, given):
        names = _fit_names(top, given, optional)
        return Layout(names, place + _is_second_header(top, body))
    if not given and _is_data(top, body):
        raise BadInput(
            f"Row {place + 1} looks like data and not like column names. Add a header row, or name the {len(top)} "
            "columns in order with --set columns=NAME,NAME,NAME and so on.",
            f"The row starts {', '.join(top[:3])!r}.",
        )
    if body and _is_second_header(body[0], body[1:]):
        raise BadInput(
            f"Rows {place + 1} and {places[first + 1] + 1} both look like headers; the second may "
            "hold units. Keep one row of column names."
        )
    return Layout(unique_names(top), place + 1)


def nameless(place: int) -> str:
    """What a column is called if its header cell is empty."""
    return f"(column {place + 1})"


def unique_names(cells: Sequence[object]) -> tuple[str, ...]:
    """Column names without stray spaces."""
    names = [" ".join(str(cell).split()) for cell in cells]
    names = [name or nameless(place) for place, name in enumerate(names)]
    seen: dict[str, int] = {}
    for place, name in enumerate(names):
        earlier = seen.setdefault(name_key(name), place)
        if earlier != place:
            raise BadInput(
                f"Columns {earlier + 1} and {place + 1} are both called {name!r}, letter case and "
                "spaces aside. Rename one of them."
            )
    return tuple(names)


def _first_of_table(rows: Sequence[Row]) -> int:
    """The first row that spans the table: titles, export details and group names leave gaps or repeat themselves."""
    used = {place for row in rows[len(rows) // 2 :] for place, cell in enumerate(row) if cell}
    for index, (row, following) in enumerate(pairwise(rows)):
        held = {place for place, cell in enumerate(row) if cell}
        if 2 * len(held & used) <= len(used):
            continue
        complete = used <= held | {0} and len({row[place] for place in held}) == len(held)
        if complete or not (len(row) < len(following) or _heads_figures(following, rows[index + 2 :])):
            return index
    return len(rows) - 1 if len(rows[-1]) > len(rows[0]) else 0


def _is_figure(cell: str) -> bool:
    return _FIGURE.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
    return cell.lower() not in MISSING_MARKERS and not _is_figure(cell)


def _columns_below(row: Row, body: Sequence[Row]) -> list[tuple[str, list[str]]]:
    """Each cell of `row` with the cells under it that are not missing."""
    columns = [[other[place] for other in body if place < len(other)] for place in range(len(row))]
    present = [[cell for cell in cells if cell.lower() not in MISSING_MARKERS] for cells in columns]
    return [(cell, cells) for cell, cells in zip(row, present, strict=True) if cells]


def _above_figures(row: Row, body: Sequence[Row]) -> list[tuple[str, list[str]]]:
    columns = _columns_below(row, body)
    return [(top, cells) for top, cells in columns if sum(map(_is_figure, cells)) > 0.7 * len(cells)]


def _heads_figures(row: Row, body: Sequence[Row]) -> bool:
    """Whether most columns of figures have a word in this row, and a word that no other row has."""
    columns = _above_figures(row, body)
    return 2 * sum(_is_word(top) and top not in cells for top, cells in columns) > len(columns)


def _is_second_header(row: Row, body: Sequence[Row]) -> bool:
    tops = [top for top, _ in _above_figures(row, body)]
    return len(set(filter(_is_word, tops))) > 1 and not any(map(_is_figure, tops)) and _heads_figures(row, body)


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
        f"The rows have {len(row)} cells, but the setting columns gives {len(given)} names. "
        "Give one name for each column, in order."
    )
