"""Spreadsheets: which sheet holds the table, and its cells as text."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from hedgerow.data.cells import name_key, spell
from hedgerow.data.read.formats import HEAD_ROWS, TextTable, batched, format_suffix
from hedgerow.data.read.header import find_layout
from hedgerow.errors import BadInput

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
Cells = Sequence[Any]


def workbook(path: Path, given: Sequence[str], optional: Sequence[str], sheet: str | None, by_cell: bool) -> TextTable:
    """The workbook's one table, or the named sheet. A formula gives its last computed value."""
    cells = (_modern if format_suffix(path) in (".xlsx", ".xlsm") else _other)(path, sheet)
    width = max(map(len, cells), default=0)
    rows = [["" if cell is None else spell(cell) for cell in row] + [""] * (width - len(row)) for row in cells]
    layout = find_layout(rows[:HEAD_ROWS], given, optional, by_cell)
    body = rows[layout.start :]
    stored = {place for row in cells[layout.start :] for place, cell in enumerate(row) if _is_fraction(cell)}
    return TextTable(
        layout.names, lambda _: batched(iter(body)), lambda: enumerate(body, layout.start + 1), stored=frozenset(stored)
    )


def _is_fraction(cell: object) -> bool:
    return isinstance(cell, float) and not cell.is_integer()


def _modern(path: Path, sheet: str | None) -> list[Cells]:
    import openpyxl

    def rows(page: Any) -> Iterator[Cells]:
        page.reset_dimensions()  # Some programs write a wrong extent, which would cut the table short.
        yield from page.iter_rows(values_only=True)

    with warnings.catch_warnings(), path.open("rb") as stream:
        warnings.simplefilter("ignore", UserWarning)  # About styles and extensions that it skips.
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        except (KeyError, SyntaxError, ValueError) as error:
            raise BadInput("This is not an Excel workbook, or it is damaged. Save it again.") from error
        pages = {page.title: page for page in book.worksheets if page.sheet_state == "visible"}
        heads = {title: list(islice(rows(page), HEAD_ROWS)) for title, page in pages.items()}
        return list(rows(pages[_choose_sheet(heads, sheet)]))


def _other(path: Path, sheet: str | None) -> list[Cells]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with path.open("rb") as stream:
            book = CalamineWorkbook.from_filelike(stream)
        pages: dict[str, list[Cells]] = {
            page.name: [*book.get_sheet_by_name(page.name).to_python(skip_empty_area=False)]
            for page in book.sheets_metadata
            if page.visible == SheetVisibleEnum.Visible and page.typ == SheetTypeEnum.WorkSheet
        }
    except CalamineError as error:
        raise BadInput(
            "This is no workbook, or it is damaged or locked. Some programs export text under such a name: if it holds "
            "text, rename it to end in .txt. Otherwise open it in a spreadsheet and save it as .xlsx."
        ) from error
    return pages[_choose_sheet({title: rows[:HEAD_ROWS] for title, rows in pages.items()}, sheet)]


def _choose_sheet(heads: dict[str, list[Cells]], wanted: str | None) -> str:
    if not heads:
        raise BadInput("The workbook has no visible sheet.")
    for title in heads:
        if wanted and name_key(title) == name_key(wanted):
            return title
    tables = [
        title
        for title, rows in heads.items()
        if sum(sum(cell not in (None, "") for cell in row) > 1 for row in rows) > 1
    ]
    if len(tables) > 1:
        raise BadInput(f"The sheets {', '.join(map(repr, tables))} all hold a table. Choose one with --set sheet=NAME.")
    return tables[0] if tables else next(iter(heads))
