"""CSV, TSV and their relatives."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hedgerow.data.read.formats import HEAD_ROWS, Batch, TextTable, batched, open_bytes, open_text
from hedgerow.data.read.header import Layout, Row, find_layout, nameless
from hedgerow.errors import BadInput

_SEPARATORS = "\t;,| "


def delimited(path: Path, given: Sequence[str], optional: Sequence[str]) -> TextTable:
    """Find the separator and the header from the first lines, whatever the file is called."""
    with open_text(path) as stream:
        lines = list(islice(stream, HEAD_ROWS))
    separator = max(_SEPARATORS, key=lambda candidate: _regularity(lines, candidate))
    numbered = list(_split(lines, separator))
    layout = find_layout([row for _, row in numbered], given, optional)
    skipped = numbered[layout.start - 1][0] if layout.start else 0
    padded = separator == " " or any(f'{separator} "' in line for line in lines)

    def batches(left_out: Counter[str]) -> Iterator[Batch]:
        """Arrow reads regular rows quickly. The csv module takes over at the first irregular one."""
        done = 0
        if not padded:
            with suppress(pa.ArrowInvalid):
                for batch in _regular_batches(path, separator, skipped, len(layout.names)):
                    done += len(batch[0])
                    yield batch
                return
        with open_text(path) as stream:
            rows = _even_rows(islice(_split(stream, separator), layout.start, None), layout, left_out)
            yield from batched(islice(rows, done, None))

    return TextTable(layout.names, lambda left_out: _without_open_quotes(batches(left_out), separator), separator)


def _split(lines: Iterable[str], separator: str) -> Iterator[tuple[int, Row]]:
    """Rows, each with the number of the line on which it ends."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    last = 0
    try:
        for row in reader:
            yield (last := reader.line_num), row
    except csv.Error as error:
        raise BadInput(
            f"A cell from line {last + 1} on has over {csv.field_size_limit()} characters, the limit. Look there for "
            "a quotation mark that is never closed."
        ) from error


def _without_open_quotes(batches: Iterator[Batch], separator: str) -> Iterator[Batch]:
    """A quotation mark that is never closed swallows the rows after it, and no parser objects."""
    for batch in batches:
        row = rf"\n[^\n{separator}]*(?:[{separator}][^\n{separator}]*){{{min(len(batch) - 1, 999)}}}"
        for column in batch:
            if b"\n" in bytes(column.buffers()[2] or b"") and len(batch) > 1:
                swallowing = column.filter(pc.match_substring_regex(column, rf"{row}(?:{row}\n|\n$)"))
                if len(swallowing):
                    raise BadInput(
                        "A quotation mark is never closed, so that whole rows have run into one cell. Remove it.",
                        f"The cell starts {swallowing[0].as_py()[:40]!r}.",
                    )
        yield batch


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
    with open_bytes(path) as stream:
        reader = pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=skipped, use_threads=False, block_size=1 << 21),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        for batch in reader:
            yield batch.columns


def _even_rows(rows: Iterable[tuple[int, Row]], layout: Layout, left_out: Counter[str]) -> Iterator[Row]:
    """Rows as wide as the header. Notes under the table are passed over; other misfits are refused."""
    width = len(layout.names)
    needed = max(p + 1 for p, name in enumerate(layout.names) if name != nameless(p))
    note: tuple[int, Row] | None = None
    for line, row in rows:
        if len(row) != width and not any(map(str.strip, row)):
            continue
        if len(row) == 1 < needed:
            note = note or (line, row)
            left_out["a note under the table"] += 1
            continue
        if note or len(row) < needed or any(map(str.strip, row[width:])):
            line, row = note or (line, row)
            raise BadInput(
                f"Line {line} has {len(row)} cells where the table has {needed} columns. Look "
                "there for a lost or stray separator or quotation mark; text that holds the "
                "separator needs quotation marks around it."
            )
        yield [*row[:width], *[""] * (width - len(row))]
