"""Where the table starts in a file and what its columns are called, judged from its first rows."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from hedgerow.data.cells import MISSING_MARKERS, name_key
from hedgerow.data.notation import is_unit
from hedgerow.data.schema import MOST_COLUMNS
from hedgerow.errors import BadInput

Row = Sequence[str]

COMMENT = re.compile(r"\s*(#|//|%|\*)")
_ROWS_JUDGED = 60  # enough to see what each column holds, under any titles
_SURVEY_KEY = re.compile(r"""\{["']ImportId["']:""")  # Qualtrics puts these under the questions' texts
_SURVEY_WORDS = ("Response", "Open-Ended Response")  # and SurveyMonkey these
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|no|nr|number|row|index|name|patient|subject|case|record|year))$|[a-z]I[dD]$")
_FIGURE = re.compile(r"[-+($€£\u2212]{0,2}[.,]?\d[-\d.,:/' \u00a0]*([eE][+-]?\d+)?[)%]?")


@dataclass(frozen=True)
class Header:
    """A table's `names`, one for each cell of a row and perhaps repeated, and the place at which its rows `start`."""

    names: tuple[str, ...]
    start: int


def find_header(
    head: Sequence[Row], given: Sequence[str], optional: Sequence[str] = (), by_cell: bool = False
) -> Header:
    """Pass over titles and notes to the header, or to the data if the names are `given`.

    A file without a header may lack all of the `optional` names, as one to predict lacks targets. With `by_cell`,
    no row of odd cells is taken for a second header.
    """
    places = [place for place, row in enumerate(head) if any(map(str.strip, row))][:_ROWS_JUDGED]
    if not places:
        raise BadInput("The file is empty.")
    rows = [[cell.strip() for cell in head[place]] for place in places]
    comments = _comments(rows)
    first = comments + _first_of_table(rows[comments:])
    top, place = rows[first], places[first]
    check_width(len(top))
    body = [row for row in rows[first + 1 :] if row != top]
    if _is_one_short(top, body) and (not given or _shares_names(top, given)):
        top = _with_row_names(top, body)
    if given and not _shares_names(top, given):
        names = _fit_names(top, given, optional)
        return Header(names, place + _is_second_header(top, body))
    if not given and _is_data(top, body):
        raise BadInput(
            f"Row {place + 1} looks like data and not like column names. Add a header row, or name the {len(top)} "
            "columns in order with --set columns=NAME,NAME,NAME and so on.",
            f"The row starts {', '.join(top[:3])!r}.",
        )
    if by_cell:
        return Header(column_names(top), place + 1)
    for below, row in enumerate(rows[first + 1 : first + 3], start=first + 1):
        if all(_SURVEY_KEY.match(cell) for cell in row if cell):
            return Header(column_names(top), places[below] + 1)
    if body and (
        _is_second_header(body[0], body[1:]) or _is_wording(body[0], body[1:]) or _is_subheading(top, body[0], body[1:])
    ):
        raise BadInput(
            f"Rows {place + 1} and {places[first + 1] + 1} both look like headers; the second may "
            "hold units or the texts of questions. Keep one row of column names."
        )
    return Header(column_names(top), place + 1)


def check_width(columns: int) -> None:
    """Refuse a table that is too wide, before any work is spent on its cells."""
    if columns > MOST_COLUMNS:
        raise BadInput(f"The table has {columns} columns, and the limit is {MOST_COLUMNS}.")


def nameless(place: int) -> str:
    """What a column is called if its header cell is empty."""
    return f"(column {place + 1})"


def column_names(cells: Sequence[object]) -> tuple[str, ...]:
    """A header's cells without stray spaces, and with a name for each empty one."""
    check_width(len(cells))
    return tuple(" ".join(str(cell).split()) or nameless(place) for place, cell in enumerate(cells))


def unique_names(cells: Sequence[object], ignored: Collection[str] = ()) -> tuple[str, ...]:
    """Name the columns, and refuse a name that comes twice unless it is `ignored`. The later is then nameless."""
    names, spare = list(column_names(cells)), set(map(name_key, ignored))
    seen: dict[str, int] = {}
    for place, name in enumerate(names):
        earlier = seen.setdefault(name_key(name), place)
        if earlier != place and name_key(name) not in spare:
            raise BadInput(
                f"Columns {earlier + 1} and {place + 1} have the same name, letter case and spaces aside. Rename one "
                "of them, or leave both out with --ignore.",
                f"The name is {name!r}.",
            )
        names[place] = name if earlier == place else nameless(place)
    return tuple(names)


def _comments(rows: Sequence[Row]) -> int:
    """How many rows at the top are comments. The last such row may be the header itself, as NumPy writes it."""
    count = len(list(takewhile(lambda row: COMMENT.match(row[0]), rows)))
    if not count or len(rows) - count < 2:
        return 0
    last, following, *body = rows[count - 1 :]
    if COMMENT.match(rows[-1][0]) and COMMENT.match(rows[-2][0]):  # the sign starts values too, as in #12
        return 0
    data_follow = not _heads_figures(following, body) and _is_data(following, body)
    is_header = len(last) == len(following) and data_follow
    return count - 1 if is_header else count


def _first_of_table(rows: Sequence[Row]) -> int:
    """The first row that spans the table: titles, export details and group names leave gaps or repeat themselves."""
    used = {place for row in rows[len(rows) // 2 :] for place, cell in enumerate(row) if cell}
    for index, (row, following) in enumerate(pairwise(rows)):
        held = {place for place, cell in enumerate(row) if cell}
        if 2 * len(held & used) <= len(used):
            continue
        complete = used <= held | {0} and len({row[place] for place in held}) == len(held)
        narrower = len(row) < len(following) and not _is_one_short(row, rows[index + 1 :])
        if complete or not (narrower or _heads_figures(following, rows[index + 2 :])):
            return index
    return len(rows) - 1 if len(rows[-1]) > len(rows[0]) else 0


def _is_one_short(row: Row, body: Sequence[Row]) -> bool:
    """Whether a row names all but one of the columns of the data under it."""
    wider = [other for other in body if len(other) == len(row) + 1]
    if len(wider) <= 0.9 * len(body) or not any(other[-1] for other in wider):
        return False
    return len(row) > 1 and all(row) and not _is_figure(row[-1]) and _is_data(body[0], body[1:])


def _with_row_names(top: Row, body: Sequence[Row]) -> list[str]:
    """R's write.table gives the row names no header cell. Unless they plainly come first, any name may be lost."""
    firsts, seconds = zip(*(row[:2] for row in body if len(row) > 1), strict=True)
    counted = all(map(str.isdecimal, firsts)) and all(int(a) < int(b) for a, b in pairwise(firsts))
    worded = all(map(_is_word, firsts)) and len(set(firsts)) == len(firsts)
    names_the_first = _ID_NAME.search(top[0]) and len(set(seconds)) < len(seconds)
    if names_the_first or not (counted or worded):
        raise BadInput(
            f"The header has {len(top)} names, one fewer than the rows have cells. Add the lacking name. If the "
            "first column holds R's row names, write the file with row.names = FALSE."
        )
    return ["", *top]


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


def _is_wording(row: Row, body: Sequence[Row]) -> bool:
    """Whether a row has words that no answer repeats over all the figures and the recurring answers below it."""
    if any(map(_is_figure, row)):
        return False
    figures = _above_figures(row, body)
    recurring = [(top, cells) for top, cells in _columns_below(row, body) if 5 * len(set(cells)) <= len(cells)]
    telling = [(top, cells) for top, cells in (*figures, *(c for c in recurring if c not in figures)) if top]
    if len(telling) < 2 or not all(_is_word(top) and top not in cells for top, cells in telling):
        return False
    # Two rare answers can meet in a first row by chance, but they are no longer than the others.
    longer = sum(len(top) > max(map(len, cells)) + 3 for top, cells in telling)
    return len(telling) > 3 or longer > 1


def _is_subheading(header: Row, row: Row, body: Sequence[Row]) -> bool:
    """Whether a row gives units in place of numbers, or a survey's options in place of a respondent."""
    if any(_is_figure(cell) and "/" not in cell for cell in row):  # 0/1 lists codes
        return False
    if any(is_unit(top) and top not in cells for top, cells in _above_figures(row, body)):
        return True
    if row[0] or len(body) < 5 or not all(other[0] for other in body):
        return False
    options = any(cell and not name for name, cell in zip(header, row, strict=False))
    return options or any(top in _SURVEY_WORDS and top not in cells for top, cells in _columns_below(row, body))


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
            return column_names([*names, *row[len(names) :]])
    raise BadInput(
        f"The rows have {len(row)} cells, but the setting columns gives {len(given)} names. "
        "Give one name for each column, in order."
    )
