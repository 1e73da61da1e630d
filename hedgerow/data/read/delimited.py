"""Read CSV, TSV and their relatives: find the separator and the header, and refuse rows that do not fit."""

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
from hedgerow.data.read.header import COMMENT, Header, Row, check_width, find_header, nameless
from hedgerow.errors import BadInput

_SEPARATORS = "\t;,| "
_MOST_COMMENTS = 10_000  # lines above the header
_MOST_REPEATS = 999  # that Arrow's regular expressions allow
_CHARACTERS_JUDGED = 1_000_000  # for each separator, which bounds the work on a very wide file
# How far two readings are trusted beside a regular separator, which has 1.
# Prose has spaces, and a table of one column has no separator.
_TRUST_IN_SPACES, _TRUST_IN_ONE_COLUMN = 0.45, 0.3


def delimited(
    path: Path, given: Sequence[str], optional: Sequence[str], encoding: str | None, by_cell: bool
) -> TextTable:
    """Find the separator and the header from the first lines, whatever the file is called."""
    with open_text(path, encoding) as stream:
        comments, lines = _head(stream)
    separator = max(_SEPARATORS, key=lambda candidate: _regularity(lines, candidate))
    check_width(max((len(row) for _, row in _split(lines[:2], separator) if separator != " "), default=0))
    numbered: list[tuple[int, Row]] = [(line + 1, []) for line in range(comments)]
    numbered += _split(lines, separator, comments)
    header = find_header([row for _, row in numbered], given, optional, by_cell)
    skipped = numbered[header.start - 1][0] if header.start else 0
    padded = by_cell or separator == " " or any(f'{separator} "' in line for line in lines)

    def rows(left_out: Counter[str]) -> Iterator[tuple[int, Row]]:
        with open_text(path, encoding) as stream:
            yield from _even_rows(_split(islice(stream, skipped, None), separator, skipped), header, left_out)

    def batches(left_out: Counter[str]) -> Iterator[Batch]:
        """Arrow reads regular rows quickly. The csv module takes over at the first irregular one."""
        done = 0
        if not padded:
            with suppress(pa.ArrowInvalid):
                for batch in _regular_batches(path, separator, skipped, len(header.names), encoding):
                    done += len(batch[0])
                    yield batch
                return
        yield from batched(row for _, row in islice(rows(left_out), done, None))

    return TextTable(
        header.names,
        lambda left_out: _without_open_quotes(batches(left_out), separator),
        lambda: rows(Counter()),
        separator,
    )


def _head(stream: Iterator[str]) -> tuple[int, list[str]]:
    """How many lines are surely comments, and the first lines after them. Comments obey no rule of quoting."""
    opening: list[str] = []
    for line in stream:
        opening.append(line)
        if (line.strip() and not COMMENT.match(line)) or len(opening) > _MOST_COMMENTS:
            break
    lines = [*opening, *islice(stream, HEAD_ROWS)]
    marked = [place for place, line in enumerate(opening) if COMMENT.match(line)]
    later = lines[len(opening) :]
    if not marked or 2 * sum(bool(COMMENT.match(line)) for line in later) >= len(later):
        return 0, lines[:HEAD_ROWS]
    comments = marked[-1]  # all but the last, which may be the header
    if lines[marked[-1]].count('"') % 2:  # but no header has an unclosed quotation mark
        comments += 1
    return comments, lines[comments:]


def _split(lines: Iterable[str], separator: str, skipped: int = 0) -> Iterator[tuple[int, Row]]:
    """Rows, each with the number of the line on which it ends."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    last = skipped
    try:
        for row in reader:
            last = skipped + reader.line_num
            yield last, row
    except csv.Error as error:
        raise BadInput(
            f"A cell from line {last + 1} on has over {csv.field_size_limit()} characters, the limit. Look there for "
            "a quotation mark that is never closed."
        ) from error


def _without_open_quotes(batches: Iterator[Batch], separator: str) -> Iterator[Batch]:
    """Pass the batches on, and refuse a cell that has swallowed whole rows after an unclosed quotation mark."""
    for batch in batches:
        cell = rf"[^\n{separator}]*"
        further_cells = min(len(batch) - 1, _MOST_REPEATS)
        row = rf"\n{cell}(?:[{separator}]{cell}){{{further_cells}}}"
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
    count = min(50, 3 + _CHARACTERS_JUDGED // max(map(len, lines), default=1))
    try:
        rows = [row for _, row in _split(lines[:count], separator) if any(row)]
    except BadInput:  # The wrong separator leaves a wide row as one huge cell.
        return 0, 0
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return (_TRUST_IN_ONE_COLUMN if separator == "," else 0, 0)
    share = max(widths.values()) / len(rows)
    cells = [cell for row in rows for cell in row]
    others = "[\t;|]" if separator != " " else "[\t;|,]"
    clean = sum(not re.search(others, cell) for cell in cells) / len(cells)
    return share * clean * (_TRUST_IN_SPACES if separator == " " else 1), clean


def _regular_batches(path: Path, separator: str, skipped: int, width: int, encoding: str | None) -> Iterator[Batch]:
    names = [str(place) for place in range(width)]
    with open_bytes(path) as stream:
        reader = pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                column_names=names,
                skip_rows=skipped,
                use_threads=False,
                block_size=1 << 21,
                encoding=encoding or "utf8",
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        for batch in reader:
            yield batch.columns


def _even_rows(rows: Iterable[tuple[int, Row]], header: Header, left_out: Counter[str]) -> Iterator[tuple[int, Row]]:
    """Rows as wide as the header, numbered as a spreadsheet would. Notes below are passed over, and misfits refused."""
    width = len(header.names)
    needed = max(p + 1 for p, name in enumerate(header.names) if name != nameless(p))
    note: tuple[int, Row] | None = None
    for number, (line, row) in enumerate(rows, start=header.start + 1):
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
        yield number, [*row[:width], *[""] * (width - len(row))]
