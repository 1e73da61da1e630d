"""Delimited text, ARFF and Excel, each turned into the same thing: named columns of text."""

import bz2
import csv
import gzip
import io
import lzma
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv

from hedgerow.data.cells import name_key, spell
from hedgerow.data.layout import Layout, Row, find_layout, unique_names
from hedgerow.errors import BadInput

Batch = list[pa.Array]
_DECOMPRESS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS = "\t;,| "
_HEAD_LINES = 200
_BATCH_CELLS = 200_000


@dataclass(frozen=True)
class Source:
    """A table that can be read more than once, in batches that have an array for each name."""

    names: tuple[str, ...]
    batches: Callable[[], Iterator[Batch]]


def format_suffix(path: Path) -> str:
    """The suffix that tells the format: ``.csv`` for ``Rows.CSV.gz``."""
    return Path(path.stem if path.suffix.lower() in _DECOMPRESS else path).suffix.lower()


def _open_bytes(path: Path) -> IO[bytes]:
    stream: IO[bytes] = _DECOMPRESS.get(path.suffix.lower(), open)(path, "rb")
    return stream


def _open_text(path: Path) -> IO[str]:
    return io.TextIOWrapper(_open_bytes(path), encoding="utf-8-sig", newline="")


def delimited(path: Path, given: Sequence[str], optional: Sequence[str]) -> Source:
    """CSV, TSV and their relatives, whatever the file is called."""
    with _open_text(path) as stream:
        lines = list(islice(stream, _HEAD_LINES))
    separator = max(_SEPARATORS, key=lambda candidate: _regularity(lines, candidate))
    numbered = list(_split(lines, separator))
    layout = find_layout([row for _, row in numbered], given, optional)
    skipped = numbered[layout.start - 1][0] if layout.start else 0
    padded = separator == " " or any(f'{separator} "' in line for line in lines)

    def carefully(done: int) -> Iterator[Batch]:
        with _open_text(path) as stream:
            rows = islice(_split(stream, separator, strict=True), layout.start, None)
            yield from _batched(islice(_even_rows(rows, layout), done, None))

    def batches() -> Iterator[Batch]:
        """Arrow reads regular rows quickly. The csv module takes over at the first irregular one."""
        done = 0
        if not padded:
            try:
                for batch in _regular_batches(path, separator, skipped, len(layout.names)):
                    done += len(batch[0])
                    yield batch
                return
            except pa.ArrowInvalid:
                pass
        yield from carefully(done)

    return Source(layout.names, batches)


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[tuple[int, Row]]:
    """Rows, each with the number of the line on which it ends."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        yield reader.line_num, row


def _regularity(lines: Sequence[str], separator: str) -> tuple[float, float]:
    """How well a separator cuts the lines into rows of one width; then how clean the cells are."""
    rows = [row for _, row in _split(lines[:50], separator) if any(row)]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return (0.3 if separator == "," else 0, 0)  # A table of one column.
    share = max(widths.values()) / len(rows)
    cells = [cell for row in rows for cell in row]
    others = "[\t;|]" if separator != " " else "[\t;|,]"
    clean = sum(not re.search(others, cell) for cell in cells) / len(cells)
    return share * clean * (0.45 if separator == " " else 1), clean


def _regular_batches(path: Path, separator: str, skipped: int, width: int) -> Iterator[Batch]:
    names = [str(place) for place in range(width)]
    with _open_bytes(path) as stream:
        reader = pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                column_names=names, skip_rows=skipped, use_threads=False, block_size=1 << 21
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        for batch in reader:
            yield batch.columns


def _even_rows(rows: Iterable[tuple[int, Row]], layout: Layout) -> Iterator[Row]:
    """Rows as wide as the header. Notes under the table are passed over; other misfits are refused."""
    width = len(layout.names)
    needed = max(p + 1 for p, name in enumerate(layout.names) if name != f"column {p + 1}")
    note: tuple[int, Row] | None = None
    for line, row in rows:
        if len(row) != width and not any(map(str.strip, row)):
            continue
        if len(row) == 1 < needed:
            note = note or (line, row)
            continue
        if note or len(row) < needed or any(map(str.strip, row[width:])):
            line, row = note or (line, row)
            raise BadInput(
                f"line {line} has {len(row)} cells where the table has {needed} columns. Look "
                "there for a lost or stray separator or quotation mark; text that holds the "
                "separator needs quotation marks around it."
            )
        yield [*row[:width], *[""] * (width - len(row))]


def _batched(rows: Iterator[Row]) -> Iterator[Batch]:
    for first in rows:
        batch = [first, *islice(rows, _BATCH_CELLS // len(first))]
        yield [pa.array(cells, pa.string()) for cells in zip(*batch, strict=True)]


def arff(path: Path) -> Source:
    """Weka's format, dense or sparse. Types follow from the cells, as they do in a CSV twin."""
    import arff as liac

    with _open_text(path) as stream:
        try:
            content = liac.load(stream)
        except liac.ArffException as error:
            raise BadInput(f"this is not valid ARFF: {error}") from error
    rows = [["" if cell is None else spell(cell) for cell in row] for row in content["data"]]
    names = unique_names([name for name, _ in content["attributes"]])
    return Source(names, lambda: _batched(iter(rows)))


def excel(path: Path, given: Sequence[str], optional: Sequence[str], sheet: str | None) -> Source:
    """The workbook's one table, or the named sheet. A formula gives its last computed value."""
    import openpyxl

    with warnings.catch_warnings(), path.open("rb") as stream:
        warnings.simplefilter("ignore", UserWarning)  # About styles and extensions that it skips.
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        pages = {page.title: page for page in book.worksheets if page.sheet_state == "visible"}
        heads = {
            title: list(islice(_sheet_rows(page), _HEAD_LINES)) for title, page in pages.items()
        }
        rows = list(_sheet_rows(pages[_choose_sheet(heads, sheet)]))
    width = max(map(len, rows), default=0)
    rows = [[*row, *[""] * (width - len(row))] for row in rows]
    layout = find_layout(rows[:_HEAD_LINES], given, optional)
    return Source(layout.names, lambda: _batched(iter(rows[layout.start :])))


def _sheet_rows(page: Any) -> Iterator[Row]:
    page.reset_dimensions()  # Some programs write a wrong extent, which would cut the table short.
    for row in page.iter_rows(values_only=True):
        yield ["" if cell is None else spell(cell) for cell in row]


def _choose_sheet(heads: dict[str, list[Row]], wanted: str | None) -> str:
    for title in heads:
        if wanted and name_key(title) == name_key(wanted):
            return title
    tables = [
        title for title, rows in heads.items() if sum(sum(map(bool, row)) > 1 for row in rows) > 1
    ]
    if len(tables) > 1:
        raise BadInput(
            f"the sheets {', '.join(map(repr, tables))} all hold a table. Choose one with "
            "--set sheet=NAME."
        )
    return tables[0] if tables else next(iter(heads))
