"""Spreadsheets: which sheet holds the table, and its cells as text."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

from hedgerow.data.cells import name_key, spell
from hedgerow.data.notation import Conventions
from hedgerow.data.read.formats import HEAD_ROWS, TextTable, batched
from hedgerow.data.read.header import find_header
from hedgerow.errors import BadInput

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
Cells = Sequence[Any]
_FIRST_YEARS = (1900, 1904)  # of a workbook's two calendars


def workbook(path: Path, given: Sequence[str], optional: Sequence[str], conventions: Conventions) -> TextTable:
    """Read the workbook's one table, or the named sheet. A formula gives its last computed value."""
    cells = _read_sheet(path, conventions.sheet)
    if not conventions.as_release_0_2:
        columns = (_with_durations(column, conventions.by_cell) for column in zip(*cells, strict=True))
        cells = list(zip(*columns, strict=True))
    rows = [list(map(spell, row)) for row in cells]
    header = find_header(rows[:HEAD_ROWS], given, optional, conventions.by_cell)
    body = rows[header.start :]
    stored = {place for row in cells[header.start :] for place, cell in enumerate(row) if _is_fraction(cell)}
    return TextTable(
        header.names, lambda _: batched(iter(body)), lambda: enumerate(body, header.start + 1), stored=frozenset(stored)
    )


def _with_durations(column: Cells, by_cell: bool) -> Cells:
    """Under a format such as h:mm, 24 hours or more arrive as a moment at the start of the calendar.

    They are told from dates by their time of day, or by that of others in a column that has no later date.
    """
    if by_cell:
        return [_duration(cell) if _is_early(cell) and _has_time(cell) else cell for cell in column]
    days = [cell for cell in column if isinstance(cell, date)]
    if not days or not all(map(_is_early, days)) or not any(map(_has_time, column)):
        return column
    return [_duration(cell) if isinstance(cell, date) else cell for cell in column]


def _is_early(cell: object) -> bool:
    return isinstance(cell, date) and cell.year in _FIRST_YEARS


def _has_time(cell: object) -> bool:
    return isinstance(cell, time | timedelta) or (isinstance(cell, datetime) and cell.time() != time())


def _duration(day: date) -> timedelta:
    """The calendar of 1900 starts at day 1, and counts a 29 February that never was."""
    moment = day if isinstance(day, datetime) else datetime.combine(day, time())
    uncounted = 0 if day.year != 1900 else 1 if day.month < 3 else 2
    return moment - datetime(day.year, 1, 1) + timedelta(days=uncounted)


def _is_fraction(cell: object) -> bool:
    return isinstance(cell, float) and not cell.is_integer()


def _read_sheet(path: Path, sheet: str | None) -> list[Cells]:
    from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

    def rows(title: str, most: int | None = None) -> list[Cells]:
        page = book.get_sheet_by_name(title, load_merged_cells=False)
        found = page.to_python(skip_empty_area=False, nrows=most, preserve_errors=True)
        return [[cell.value if isinstance(cell, CellError) else cell for cell in row] for row in found]

    try:
        with path.open("rb") as stream:
            book = CalamineWorkbook.from_filelike(stream)
        titles = [
            page.name
            for page in book.sheets_metadata
            if page.visible == SheetVisibleEnum.Visible and page.typ == SheetTypeEnum.WorkSheet
        ]
        if len(titles) == 1:
            return rows(titles[0])
        return rows(_choose_sheet({title: rows(title, HEAD_ROWS) for title in titles}, sheet))
    except CalamineError as error:
        raise BadInput(
            "This is no workbook, or it is damaged or locked. Some programs export text under such a name: if it holds "
            "text, rename it to end in .txt. Otherwise open it in a spreadsheet and save it as .xlsx."
        ) from error


def _choose_sheet(heads: dict[str, list[Cells]], wanted: str | None) -> str:
    if not heads:
        raise BadInput("The workbook has no visible sheet.")
    for title in heads:
        if wanted and name_key(title) == name_key(wanted):
            return title
    tables = [title for title, rows in heads.items() if sum(sum(cell != "" for cell in row) > 1 for row in rows) > 1]
    if len(tables) > 1:
        raise BadInput(f"The sheets {', '.join(map(repr, tables))} all hold a table. Choose one with --set sheet=NAME.")
    return tables[0] if tables else next(iter(heads))
