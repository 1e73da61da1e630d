"""The form in which text arrives from a file, and the self-describing formats: ARFF, Parquet, Stata, SPSS, SAS."""

import bz2
import codecs
import gzip
import io
import lzma
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from hedgerow.data.cells import Column, spell
from hedgerow.data.read.header import Row, check_width, column_names
from hedgerow.errors import BadInput

Batch = list[pa.Array]
_DECOMPRESS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
STATISTICAL = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
_SCALE_STARTS, _SCALE_ENDS = (0, 1), (4, 5, 6, 7, 10, 100)  # 8, 9 and 99 more often mean no answer
_WESTERN = ("cp1252", "iso8859-1", "iso8859-15")  # unlike other scripts, their accents never form UTF-8 by chance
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
    """

    names: tuple[str, ...]
    batches: Callable[[Counter[str]], Iterator[Batch]]
    numbered: Callable[[], Iterator[tuple[int, Row]]] | None = None
    separator: str = ""
    stored: frozenset[int] = frozenset()


def format_suffix(path: Path) -> str:
    """The suffix that tells the format: `.csv` for `Rows.CSV.gz`."""
    return Path(path.stem if path.suffix.lower() in _DECOMPRESS else path).suffix.lower()


def open_bytes(path: Path) -> IO[bytes]:
    stream: IO[bytes] = _DECOMPRESS.get(path.suffix.lower(), open)(path, "rb")
    return stream


def text_encoding(path: Path, stated: str | None) -> str | None:
    """The `stated` encoding, which holds for all of a run's files, unless this one shows that it is UTF-8."""
    if stated is None:
        return None
    with open_bytes(path) as stream:
        if stream.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
            return None
    if codecs.lookup(stated).name in _WESTERN:
        with suppress(UnicodeError), open_text(path, None) as text:
            while text.read(1 << 20):
                pass
            return None
    return stated


def open_text(path: Path, encoding: str | None) -> IO[str]:
    name = codecs.lookup(encoding or "utf-8").name
    return io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig" if name == "utf-8" else name, newline="")


def batched(rows: Iterator[Row]) -> Iterator[Batch]:
    for first in rows:
        batch = [first, *islice(rows, _BATCH_CELLS // len(first))]
        yield [pa.array(cells, pa.string()) for cells in zip(*batch, strict=True)]


def arff(path: Path, encoding: str | None) -> TextTable:
    """Weka's format, dense or sparse. Types follow from the cells, as they do in a CSV twin."""
    import arff as liac

    with open_text(path, encoding) as stream:
        try:
            content = liac.load(stream)
        except liac.BadDataFormat as error:
            raise BadInput(
                f"Line {error.line} does not have one value for each attribute. Look there for a lost or stray comma, "
                "also at its end."
            ) from error
        except liac.ArffException as error:
            raise BadInput("This is not valid ARFF.", str(error)) from error
    rows = [["" if cell is None else spell(cell) for cell in row] for row in content["data"]]
    names = column_names([name for name, _ in content["attributes"]])
    return TextTable(names, lambda _: batched(iter(rows)), stored=frozenset(range(len(names))))


def parquet(path: Path) -> list[Column]:
    """The named columns, read one at a time so that the table is held once."""
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as stream:
        file = ParquetFile(stream)
        stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        check_width(len(stored))
        return [_as_column(file.read([name], use_threads=False).column(0)).rename(name) for name in stored]


def statistical(path: Path, encoding: str | None, scales: bool) -> list[Column]:
    """The named columns of a Stata, SPSS or SAS file. Labels stand for their codes, and missing codes are missing."""
    import pyreadstat

    suffix = format_suffix(path)
    options: dict[str, Any] = {"dates_as_pandas_datetime": True}
    if suffix == ".sas7bdat":  # SAS keeps value labels in a file of their own.
        catalogs = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
        options["catalog_file"] = next(filter(Path.is_file, catalogs), None)
    failures = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError)

    def read(**more: str) -> Any:
        with open_bytes(path) as stream:
            return getattr(pyreadstat, STATISTICAL[suffix])(stream, **options, **more)

    def decoded() -> Any:
        if not encoding or suffix == ".por":
            return read()
        with suppress(UnicodeError, *failures):  # The setting may be meant for another site's file.
            return read(encoding="utf-8")
        return read(encoding=codecs.lookup(encoding).name)

    try:
        frame, about = decoded()
    except failures as error:
        raise BadInput(
            f"This cannot be read as a {suffix} file. Save it again or, if its text is at fault, set the encoding.",
            f"({error})",
        ) from error
    columns = []
    for name, column in frame.items():
        if about.readstat_variable_types[name] == "float" and column.dtype == float:
            # Stata keeps 0.1 in single precision. Through its shortest spelling, it becomes the 0.1 of other formats.
            column = column.astype("float32").astype("str").astype("float64")
        columns.append(_labelled(column, about.variable_value_labels.get(name, {}), scales))
    return columns


def _labelled(column: Column, labels: dict[Any, str], scales: bool) -> Column:
    """A label stands for its code, unless it only anchors a scale, as "never" and "always" do from 1 to 7."""
    labels = {code: label for code, label in labels.items() if label.strip()}
    codes = [code for code in labels if not isinstance(code, str)]
    if scales and codes and column.dtype.kind in "iuf" and (bare := column[~column.isin(codes)]).nunique() > 1:
        low = max((code for code in codes if code < bare.min()), default=None)
        high = min((code for code in codes if code > bare.max()), default=None)
        if low in _SCALE_STARTS and high in _SCALE_ENDS:
            labels = {code: labels[code] for code in codes if not low <= code <= high}
    if not column.isin(list(labels)).any():
        return column
    return column.astype(object).map(lambda cell: labels.get(cell, cell))


def _as_column(values: pa.ChunkedArray) -> Column:
    # As floats, which pandas makes of integers with gaps, long identifiers would lose digits.
    exact = pa.types.is_integer(values.type) and values.null_count
    column: Column = values.to_pandas(date_as_object=False, types_mapper=pd.ArrowDtype if exact else None)
    return column
