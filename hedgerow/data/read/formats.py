"""The form in which text arrives from a file, and the formats other than delimited text: ARFF, Excel and Parquet."""

import bz2
import gzip
import io
import lzma
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hedgerow.data.cells import Column, name_key, spell
from hedgerow.data.read.header import Row, find_layout, unique_names
from hedgerow.errors import BadInput

Batch = list[pa.Array]
_DECOMPRESS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
HEAD_ROWS = 200
_BATCH_CELLS = 200_000


@dataclass(frozen=True)
class TextTable:
    """A table that can be read more than once. `batches` counts the rows that it passes over, by reason."""

    names: tuple[str, ...]
    batches: Callable[[Counter[str]], Iterator[Batch]]
    separator: str = ""


def format_suffix(path: Path) -> str:
    """The suffix that tells the format: `.csv` for `Rows.CSV.gz`."""
    return Path(path.stem if path.suffix.lower() in _DECOMPRESS else path).suffix.lower()


def open_bytes(path: Path) -> IO[bytes]:
    stream: IO[bytes] = _DECOMPRESS.get(path.suffix.lower(), open)(path, "rb")
    return stream


def open_text(path: Path) -> IO[str]:
    return io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig", newline="")


def batched(rows: Iterator[Row]) -> Iterator[Batch]:
    for first in rows:
        batch = [first, *islice(rows, _BATCH_CELLS // len(first))]
        yield [pa.array(cells, pa.string()) for cells in zip(*batch, strict=True)]


def arff(path: Path) -> TextTable:
    """Weka's format, dense or sparse. Types follow from the cells, as they do in a CSV twin."""
    import arff as liac

    with open_text(path) as stream:
        try:
            content = liac.load(stream)
        except liac.ArffException as error:
            raise BadInput("This is not valid ARFF.", str(error)) from error
    rows = [["" if cell is None else spell(cell) for cell in row] for row in content["data"]]
    names = unique_names([name for name, _ in content["attributes"]])
    return TextTable(names, lambda _: batched(iter(rows)))


def excel(path: Path, given: Sequence[str], optional: Sequence[str], sheet: str | None) -> TextTable:
    """The workbook's one table, or the named sheet. A formula gives its last computed value."""
    import openpyxl

    with warnings.catch_warnings(), path.open("rb") as stream:
        warnings.simplefilter("ignore", UserWarning)  # About styles and extensions that it skips.
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        except (KeyError, SyntaxError, ValueError) as error:
            raise BadInput("This is not an Excel workbook, or it is damaged. Save it again.") from error
        pages = {page.title: page for page in book.worksheets if page.sheet_state == "visible"}
        heads = {title: list(islice(_sheet_rows(page), HEAD_ROWS)) for title, page in pages.items()}
        rows = list(_sheet_rows(pages[_choose_sheet(heads, sheet)]))
    width = max(map(len, rows), default=0)
    rows = [[*row, *[""] * (width - len(row))] for row in rows]
    layout = find_layout(rows[:HEAD_ROWS], given, optional)
    return TextTable(layout.names, lambda _: batched(iter(rows[layout.start :])))


def _sheet_rows(page: Any) -> Iterator[Row]:
    page.reset_dimensions()  # Some programs write a wrong extent, which would cut the table short.
    for row in page.iter_rows(values_only=True):
        yield ["" if cell is None else spell(cell) for cell in row]


def _choose_sheet(heads: dict[str, list[Row]], wanted: str | None) -> str:
    for title in heads:
        if wanted and name_key(title) == name_key(wanted):
            return title
    tables = [title for title, rows in heads.items() if sum(sum(map(bool, row)) > 1 for row in rows) > 1]
    if len(tables) > 1:
        raise BadInput(f"The sheets {', '.join(map(repr, tables))} all hold a table. Choose one with --set sheet=NAME.")
    return tables[0] if tables else next(iter(heads))


def parquet(path: Path) -> dict[str, Column]:
    """The columns without blank rows, read one at a time so that the table is held once."""
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as stream:
        file = ParquetFile(stream)
        stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        names = unique_names(stored)
        columns = [_as_column(file.read([name], use_threads=False).column(0)) for name in stored]
    blank = np.logical_and.reduce([column.isna() for column in columns])
    if blank.all():
        raise BadInput("The table has no rows.")
    if blank.any():
        columns = [column[~blank].reset_index(drop=True) for column in columns]
    return dict(zip(names, columns, strict=True))


def _as_column(values: pa.ChunkedArray) -> Column:
    # As floats, which pandas makes of integers with gaps, long identifiers would lose digits.
    exact = pa.types.is_integer(values.type) and values.null_count
    column: Column = values.to_pandas(date_as_object=False, types_mapper=pd.ArrowDtype if exact else None)
    return column
