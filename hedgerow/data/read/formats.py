"""The form in which text arrives from a file, and the self-describing formats ARFF and Parquet."""

import bz2
import codecs
import gzip
import io
import lzma
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from hedgerow.data.cells import Column, spell
from hedgerow.data.labels import Ranks, ValueLabels, ranks_of
from hedgerow.data.read.header import Row, check_width, column_names
from hedgerow.errors import BadInput
from hedgerow.storage.records import Booleans

Batch = list[pa.Array]
_DECOMPRESS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# The library would cut 1.9 to 1 in an integer, which Weka reads as any number, and it refuses a date.
_ARFF_TYPE = re.compile(r"""(?i)^(\s*@attribute\s+(?:'.*'|".*?"|\S+)\s+)(?:(integer)|date(?:\s.*)?)\s*$""")
_WESTERN = ("cp1252", "iso8859-1", "iso8859-15")  # unlike other scripts, their accents never form UTF-8 by chance
_SQLITE = b"SQLite format 3\0"
HEAD_ROWS = 200
_BATCH_CELLS = 200_000


@dataclass(frozen=True)
class TextTable:
    """A table that can be read more than once.

    Attributes
    ----------
    names
        A name for each cell of a row.
    batches
        Gives the rows, column by column, and counts those that it passes over, by reason.
    numbered
        Gives the same rows one by one, each with its number in a spreadsheet, if the format has such.
    separator
        What stands between the cells of a text file.
    stored
        The places of the columns in which the file holds numbers as numbers, so that a point is decimal.
    ranks
        The order of levels that the file declares, by the column's name.
    """

    names: tuple[str, ...]
    batches: Callable[[Counter[str]], Iterator[Batch]]
    numbered: Callable[[], Iterator[tuple[int, Row]]] | None = None
    separator: str = ""
    stored: frozenset[int] = frozenset()
    ranks: dict[str, Ranks] = field(default_factory=dict)


@dataclass(frozen=True)
class Declarations:
    """What a file of Stata, SPSS or SAS says about its columns, each of which goes by its name.

    Attributes
    ----------
    labels
        The value labels. A column that has any holds its codes.
    unknown
        Of each column that may be a flag, which cells held a code that is declared missing, and so are not blank.
    business_days
        The columns that count days on a calendar which the file does not hold.
    weight_column
        The column by which the rows are weighted, if any.
    """

    labels: dict[str, ValueLabels] = field(default_factory=dict)
    unknown: dict[str, Booleans] = field(default_factory=dict)
    business_days: tuple[str, ...] = ()
    weight_column: str | None = None


@dataclass(frozen=True)
class StoredTable:
    """A table whose columns come with their names and types, and with what else the file declares."""

    columns: list[Column]
    declared: Declarations = field(default_factory=Declarations)


def format_suffix(path: Path) -> str:
    """The suffix that tells the format: `.csv` for `Rows.CSV.gz`."""
    return Path(path.stem if path.suffix.lower() in _DECOMPRESS else path).suffix.lower()


def open_bytes(path: Path) -> IO[bytes]:
    """Open a file, and unpack it if its name says that it is compressed."""
    stream: IO[bytes] = _DECOMPRESS.get(path.suffix.lower(), open)(path, "rb")
    return stream


def refuse_database(path: Path) -> None:
    """Refuse an SQLite file, whatever it is called. It holds any number of tables, so it needs a query."""
    with open_bytes(path) as stream:
        if stream.read(len(_SQLITE)) == _SQLITE:
            raise BadInput(
                "This is an SQLite database, and not one table. Export the table as CSV. A deployed site can instead "
                "be given `--database sqlite:///FILE --query 'SELECT ...'`, or those two keys in its site.toml."
            )


def text_encoding(path: Path, stated: str | None, by_cell: bool) -> str | None:
    """Choose the `stated` encoding, which holds for all of a run's files, unless this one shows that it is UTF-8.

    Where each cell is judged by itself, only a byte order mark shows that.
    """
    if stated is None:
        return None
    with open_bytes(path) as stream:
        if stream.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
            return None
    if codecs.lookup(stated).name in _WESTERN and not by_cell:
        with suppress(UnicodeError), open_text(path, None) as text:
            while text.read(1 << 20):
                pass
            return None
    return stated


def open_text(path: Path, encoding: str | None) -> IO[str]:
    """Open a file as text without its byte order mark. The encoding is UTF-8 unless one is given."""
    name = codecs.lookup(encoding or "utf-8").name
    return io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig" if name == "utf-8" else name, newline="")


def batched(rows: Iterator[Row]) -> Iterator[Batch]:
    """Turn rows into batches of columns."""
    for first in rows:
        batch = [first, *islice(rows, _BATCH_CELLS // len(first))]
        yield [pa.array(cells, pa.string()) for cells in zip(*batch, strict=True)]


def arff(path: Path, encoding: str | None, as_release_0_2: bool) -> TextTable:
    """Read Weka's format, dense or sparse. Types follow from the cells, as they do in a CSV twin."""
    import arff as liac

    with open_text(path, encoding) as stream:
        try:
            content = liac.load(stream if as_release_0_2 else (_ARFF_TYPE.sub(_readable_type, line) for line in stream))
        except liac.BadDataFormat as error:
            raise BadInput(
                f"Line {error.line} does not have one value for each attribute. Look there for a lost or stray comma, "
                "also at its end."
            ) from error
        except liac.ArffException as error:
            raise BadInput("This is not valid ARFF.", str(error)) from error
    rows = [["" if cell is None else spell(cell) for cell in row] for row in content["data"]]
    names = column_names([name for name, _ in content["attributes"]])
    types = zip(names, (declared for _, declared in content["attributes"]), strict=True)
    ranks = {name: ranks_of(declared) for name, declared in types if isinstance(declared, list)}
    return TextTable(names, lambda _: batched(iter(rows)), stored=frozenset(range(len(names))), ranks=ranks)


def _readable_type(attribute: re.Match[str]) -> str:
    return attribute[1] + ("numeric" if attribute[2] else "string")


def parquet(path: Path, as_release_0_2: bool) -> list[Column]:
    """Read a Parquet file's columns one at a time, so that the table is held once."""
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as stream:
        # In nanoseconds, the year 9999 wraps round to 1816.
        file = ParquetFile(stream, coerce_int96_timestamp_unit="ns" if as_release_0_2 else "us")
        stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        check_width(len(stored))
        return [_as_column(file.read([name], use_threads=False).column(0)).rename(name) for name in stored]


def _as_column(values: pa.ChunkedArray) -> Column:
    # As floats, which pandas makes of integers with gaps, long identifiers would lose digits.
    exact = pa.types.is_integer(values.type) and values.null_count
    column: Column = values.to_pandas(date_as_object=False, types_mapper=pd.ArrowDtype if exact else None)
    return column
