"""Files and DataFrames in one form: columns of float64, of datetime64 or of categories of text."""

import array
import csv
import lzma
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hedgerow.data import cells, formats
from hedgerow.data.cells import Column, name_key
from hedgerow.data.formats import Batch, Source
from hedgerow.data.layout import ROW_NUMBERS, unique_names
from hedgerow.data.notation import UNSTATED, Conventions, Mark, decimal_mark
from hedgerow.errors import BadInput

_PARQUET = (".parquet", ".pq")
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".json", ".jsonl", ".pkl", ".sav", ".dta")
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException, csv.Error)
_TOTALS = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_SAMPLE_CELLS = 20_000


def read_table(
    path: str | PathLike[str],
    names: Sequence[str] = (),
    text: Collection[str] | Literal[True] = (),
    conventions: Conventions = UNSTATED,
) -> pd.DataFrame:
    """Read a file without its blank rows. ``names`` serve if it has no header.

    Columns in ``text`` (all, if it is True) keep their spelling, so 007 stays 007. In every column
    the usual markers are missing. ``attrs["conventions"]`` has what the file showed of its own.
    """
    path = Path(path)
    with naming(path):
        if formats.format_suffix(path) in _PARQUET:
            return tidy(_parquet(path), text, conventions)
        frame = _gather(_source(path, names, (), conventions), text, conventions)
        _refuse_totals(frame)
        return frame


def read_cells(
    path: str | PathLike[str],
    names: Sequence[str] = (),
    optional: Sequence[str] = (),
    conventions: Conventions = UNSTATED,
) -> pd.DataFrame:
    """The rows of ``read_table`` with every cell as it was typed, to be written back."""
    path = Path(path)
    with naming(path):
        if formats.format_suffix(path) in _PARQUET:
            return _parquet(path)
        source = _source(path, names, optional, conventions)
        chunks = zip(*_data_batches(source), strict=True)
        columns = [pa.chunked_array(column).to_pandas() for column in chunks]
        return _frame(dict(zip(source.names, columns, strict=True)))


def tidy(
    frame: pd.DataFrame,
    text: Collection[str] | Literal[True] = (),
    conventions: Conventions = UNSTATED,
) -> pd.DataFrame:
    """Bring any DataFrame into the form of ``read_table``. Every row stays, in its place."""
    frame = frame.reset_index(drop=True).set_axis(unique_names(list(frame.columns)), axis=1)
    head = frame.head(_sample_rows(frame.shape[1]))
    sample = [
        column.dropna().astype("str") for _, column in head.items() if column.dtype.kind == "O"
    ]
    conventions = _with_mark(conventions, sample)
    return _typed({str(name): column for name, column in frame.items()}, text, conventions)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong with a file into one message that starts with its name."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from error
    except UnicodeDecodeError as error:
        raise BadInput(
            f"{path}: this is not UTF-8 text. Save it again as UTF-8 (in Excel, 'CSV UTF-8') or as "
            ".xlsx."
        ) from error
    except FileNotFoundError as error:
        raise BadInput(f"{path}: there is no such file.") from error
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror or error}.") from error
    except _DAMAGE as error:
        raise BadInput(
            f"{path}: the file is damaged, or is not what its name says ({error}). Save it again."
        ) from error


def _source(
    path: Path, names: Sequence[str], optional: Sequence[str], conventions: Conventions
) -> Source:
    suffix = formats.format_suffix(path)
    if suffix in _UNREAD:
        raise BadInput(f"{suffix} files are not read. Save the table as CSV, .xlsx or Parquet.")
    if suffix in (".xlsx", ".xlsm"):
        return formats.excel(path, names, optional, conventions.sheet)
    if suffix == ".arff":
        return formats.arff(path)
    return formats.delimited(path, names, optional)


def _parquet(path: Path) -> pd.DataFrame:
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    if named := [name for name in frame.index.names if name and name not in frame]:
        frame = frame.reset_index(named)
    blank = frame.isna().all(axis=1)
    if blank.all():
        raise BadInput("the table has no rows.")
    return (frame[~blank] if blank.any() else frame).reset_index(drop=True)


def _data_batches(source: Source) -> Iterator[Batch]:
    """Batches without blank rows, or the repeated headers that joining files leaves."""
    rows = 0
    for batch in source.batches():
        for unwanted in ([""] * len(batch), source.names):
            found = np.ones(len(batch[0]), dtype=bool)
            for column, cell in zip(batch, unwanted, strict=True):
                found &= np.asarray(pc.equal(pc.utf8_trim_whitespace(column), cell))
                if not found.any():
                    break
            else:
                batch = [column.filter(~found) for column in batch]  # noqa: PLW2901
        rows += len(batch[0])
        if len(batch[0]):
            yield batch
    if not rows:
        raise BadInput("the table has a header but no rows.")


def _gather(
    source: Source, text: Collection[str] | Literal[True], conventions: Conventions
) -> pd.DataFrame:
    """Read plain numbers straight into growing buffers, so that their text is never held whole."""
    worded = _text_columns(source.names, text)
    while True:
        figures = {name: array.array("d") for name in source.names if name not in worded}
        chunks: dict[str, list[pa.Array]] = {name: [] for name in worded}
        late = False
        for index, batch in enumerate(_data_batches(source)):
            if index == 0:
                sample = [column[: _sample_rows(len(batch))].to_pandas() for column in batch]
                conventions = _with_mark(conventions, sample)
            for name, column in zip(source.names, batch, strict=True):
                if name in figures:
                    if (values := _plain_numbers(column, conventions.decimal_mark)) is not None:
                        figures[name].frombytes(values)
                        continue
                    del figures[name]
                    late |= index > 0
                chunks.setdefault(name, []).append(column.dictionary_encode())
        if not late:  # Otherwise a column's first word came after its spelling was let go.
            break
        worded = set(chunks)
    columns = {
        name: pd.Series(np.frombuffer(figures[name]), name=name, copy=False)
        if name in figures
        else pa.chunked_array(chunks.pop(name)).to_pandas().rename(name)
        for name in source.names
    }
    return _typed(columns, text, conventions)


def _plain_numbers(column: pa.Array, mark: Mark | None) -> bytes | None:
    """The cells as doubles, or None if any needs more thought than Arrow's parser gives it."""
    if mark == "comma":
        if pc.any(pc.match_substring(column, ".")).as_py():
            return None
        column = pc.replace_substring(column, ",", ".")
    try:
        parsed = column.cast(pa.float64())
    except pa.ArrowInvalid:
        column = pc.utf8_trim_whitespace(column)
        missing = pc.is_in(pc.ascii_lower(column), pa.array(cells.MISSING_MARKERS))
        try:
            parsed = pc.if_else(missing, None, column).cast(pa.float64())
        except pa.ArrowInvalid:
            return None
    values = parsed.to_numpy(zero_copy_only=False)
    return None if np.isinf(values).any() else bytes(values.tobytes())


def _sample_rows(width: int) -> int:
    return max(20, _SAMPLE_CELLS // max(width, 1))


def _with_mark(conventions: Conventions, sample: Sequence[Column]) -> Conventions:
    """One column's 12,5 tells how to read another's 1,234."""
    if conventions.decimal_mark or not sample:
        return conventions
    texts = pd.concat(sample).drop_duplicates().str.strip()
    return replace(conventions, decimal_mark=decimal_mark(texts))


def _text_columns(names: Sequence[str], text: Collection[str] | Literal[True]) -> set[str]:
    keys = set(map(name_key, names if text is True else text))
    return {name for name in names if name_key(name) in keys}


def _typed(
    columns: dict[str, Column], text: Collection[str] | Literal[True], conventions: Conventions
) -> pd.DataFrame:
    columns.pop(ROW_NUMBERS, None)
    worded = _text_columns(list(columns), text)
    for name, column in columns.items():
        columns[name] = cells.words(column) if name in worded else cells.retype(column, conventions)
    frame = _frame(columns)
    frame.attrs["conventions"] = conventions
    return frame


def _frame(columns: dict[str, Column]) -> pd.DataFrame:
    """A frame over the same memory, without the empty columns that trailing separators make."""
    kept = {
        name: column
        for name, column in columns.items()
        if not re.fullmatch(r"(column \d+)?", name) or cells.words(column).count()
    }
    return pd.DataFrame(kept, copy=False)


def _refuse_totals(frame: pd.DataFrame) -> None:
    last = frame.iloc[-1]
    if not any(isinstance(cell, str) and _TOTALS.fullmatch(cell) for cell in last):
        return
    for _, column in frame.select_dtypes("float64").items():
        if column.iloc[-1] and np.isclose(column.iloc[:-1].sum(), column.iloc[-1], rtol=1e-3):
            raise BadInput("the last row holds totals of the rows above it. Delete that row.")
