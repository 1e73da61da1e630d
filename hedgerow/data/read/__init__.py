"""Files and DataFrames in one form: columns of float64, of datetime64 or of categories of text."""

import array
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hedgerow.data import cells
from hedgerow.data.cells import Column, name_key
from hedgerow.data.notation import UNSTATED, Conventions, Mark, decimal_mark
from hedgerow.data.read import formats
from hedgerow.data.read.delimited import delimited
from hedgerow.data.read.formats import Batch, TextTable
from hedgerow.data.read.header import nameless, unique_names
from hedgerow.errors import BadInput
from hedgerow.storage.records import Booleans, Floats

Worded = Collection[str]

_PARQUET = (".parquet", ".pq")
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".json", ".jsonl", ".pkl", ".sav", ".dta")
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)
_TOTALS = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_SAMPLE_CELLS = 20_000
_POINT_OR_THOUSANDS = r"-?[1-9]\d{0,2}\.\d{3}"


def read_table(
    path: str | PathLike[str], names: Sequence[str] = (), text: Worded = (), conventions: Conventions = UNSTATED
) -> pd.DataFrame:
    """Read a file without its blank rows. `names` serve if it has no header.

    Columns in `text` keep their spelling, so 007 stays 007 and NA stays NA. In the others the usual markers are
    missing. The frame's `attrs` hold the `conventions` that the file showed, and `rows_left_out` by reason.
    """
    path = Path(path)
    with naming(path):
        if formats.format_suffix(path) in _PARQUET:
            return _tidy_columns(formats.parquet(path), text, conventions)
        frame = _gather(_open(path, names, (), conventions), text, conventions)
        _refuse_totals(frame)
        return frame


def read_cells(
    path: str | PathLike[str],
    names: Sequence[str] = (),
    optional: Sequence[str] = (),
    conventions: Conventions = UNSTATED,
) -> Iterator[pd.DataFrame]:
    """The rows of `read_table` in parts, with every column and cell as it was typed, to be written back.

    A file without a header may lack the `optional` names.
    """
    path = Path(path)
    with naming(path):
        if formats.format_suffix(path) in _PARQUET:
            yield pd.DataFrame(formats.parquet(path), copy=False)
            return
        table = _open(path, names, optional, conventions)
        header = ["" if name == nameless(place) else name for place, name in enumerate(table.names)]
        for batch in _data_batches(table, Counter()):
            yield pa.table(batch, names=table.names).to_pandas().set_axis(header, axis=1)


def tidy(frame: pd.DataFrame, text: Worded = (), conventions: Conventions = UNSTATED) -> pd.DataFrame:
    """Bring any DataFrame into the form of `read_table`. Every row stays, in its place."""
    columns = [column for _, column in frame.reset_index(drop=True).items()]
    return _tidy_columns(dict(zip(unique_names(list(frame.columns)), columns, strict=True)), text, conventions)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong with a file into one message that starts with its name."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{path}: {error.public}", error.private) from error
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8') or as .xlsx.") from error
    except FileNotFoundError as error:
        raise BadInput(f"There is no file {path}.") from error
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror or error}.") from error
    except _DAMAGE as error:
        raise BadInput(f"{path} is damaged, or is not what its name says. Save it again.", f"({error})") from error


def _open(path: Path, names: Sequence[str], optional: Sequence[str], conventions: Conventions) -> TextTable:
    suffix = formats.format_suffix(path)
    if suffix in _UNREAD:
        raise BadInput(f"Hedgerow does not read {suffix} files. Save the table as CSV, .xlsx or Parquet.")
    if suffix == ".arff":
        return formats.arff(path)
    if len(names) == 1:
        names = names[0].split(",")
    if suffix in (".xlsx", ".xlsm"):
        return formats.excel(path, names, optional, conventions.sheet)
    return delimited(path, names, optional)


def _data_batches(table: TextTable, left_out: Counter[str]) -> Iterator[Batch]:
    """Batches without blank rows, or the repeated headers that joining files leaves."""
    rows = 0
    for batch in table.batches(left_out):
        blank, header = _rows_equal_to(batch, [""] * len(batch)), _rows_equal_to(batch, table.names)
        left_out += Counter({"a repeated header": int(header.sum())})
        kept = ~(blank | header)
        rows += int(kept.sum())
        if kept.any():
            yield batch if kept.all() else [column.filter(kept) for column in batch]
    if not rows:
        raise BadInput("The table has a header but no rows.")


def _rows_equal_to(batch: Batch, row: Iterable[str]) -> Booleans:
    equal = np.ones(len(batch[0]), dtype=bool)
    for column, cell in zip(batch, row, strict=True):
        equal &= np.asarray(pc.equal(pc.utf8_trim_whitespace(column), cell))
        if not equal.any():
            break
    return equal


def _gather(table: TextTable, text: Worded, conventions: Conventions) -> pd.DataFrame:
    worded = _text_columns(table.names, text)
    first = next(_data_batches(table, Counter()))
    parts = zip(table.names, first, strict=True)
    sample = {name: part[: _sample_rows(len(first))].to_pandas() for name, part in parts if name not in worded}
    conventions = _with_mark(conventions, list(sample.values()))
    if table.separator == ";" and conventions.decimal_mark is None:
        _refuse_doubtful_points(sample)
    mark = conventions.decimal_mark if table.separator else "point"  # other formats store their numbers as numbers
    columns = None
    while columns is None:
        left_out: Counter[str] = Counter()
        columns = _read_columns(table.names, _data_batches(table, left_out), worded, mark)
    frame = _typed(columns, text, conventions)
    frame.attrs["rows_left_out"] = dict(left_out)
    return frame


def _read_columns(
    names: Sequence[str], batches: Iterator[Batch], worded: set[str], mark: Mark | None
) -> dict[str, Column] | None:
    """Parse plain numbers straight into growing buffers, so that their text is never held whole.

    Other columns join `worded`. If one does so after its earlier spellings were let go, the result is None: read again.
    """
    figures = {name: array.array("d") for name in names if name not in worded}
    parts: dict[str, list[pa.Array]] = {name: [] for name in names}
    whole = True
    for batch in batches:
        for name, column in zip(names, batch, strict=True):
            if name in figures and (values := _plain_numbers(column, mark)) is not None:
                figures[name].frombytes(values.tobytes())
                continue
            whole &= not figures.pop(name, None)
            worded.add(name)
            parts[name].append(column.dictionary_encode())
    if not whole:
        return None
    return {
        name: pa.chunked_array(parts.pop(name)).to_pandas()
        if name in worded
        else pd.Series(np.frombuffer(figures[name]), copy=False)
        for name in names
    }


def _plain_numbers(column: pa.Array, mark: Mark | None) -> Floats | None:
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
    values: Floats = parsed.to_numpy(zero_copy_only=False)
    return None if np.isinf(values).any() else values


def _sample_rows(width: int) -> int:
    return max(20, _SAMPLE_CELLS // max(width, 1))


def _with_mark(conventions: Conventions, sample: Sequence[Column]) -> Conventions:
    """One column's 12,5 tells how to read another's 1,234."""
    shown = decimal_mark(pd.concat(sample).drop_duplicates().str.strip()) if sample else None
    return replace(conventions, decimal_mark=shown or conventions.decimal_mark)


def _refuse_doubtful_points(sample: dict[str, Column]) -> None:
    """Semicolons come from countries that write a thousand as 1.000."""
    for name, column in sample.items():
        if len(doubtful := column[column.str.strip().str.fullmatch(_POINT_OR_THOUSANDS)]):
            raise BadInput(
                f"The column {name!r} holds numbers in which the point may mark thousands or decimals. Add "
                "--set decimal-mark=comma if it marks thousands, or else --set decimal-mark=point.",
                f"One is {doubtful.iloc[0]!r}.",
            )


def _text_columns(names: Sequence[str], text: Worded) -> set[str]:
    keys = set(map(name_key, text))
    return {name for name in names if name_key(name) in keys}


def _tidy_columns(columns: dict[str, Column], text: Worded, conventions: Conventions) -> pd.DataFrame:
    rows, worded = _sample_rows(len(columns)), _text_columns(list(columns), text)
    texts = [column for name, column in columns.items() if column.dtype.kind == "O" and name not in worded]
    sample = [column.head(rows).dropna().astype("str") for column in texts]
    return _typed(columns, text, _with_mark(conventions, sample))


def _typed(columns: dict[str, Column], text: Worded, conventions: Conventions) -> pd.DataFrame:
    """Nameless columns go if they are empty, as trailing separators make them, or first, as row numbers are."""
    worded = _text_columns(list(columns), text)
    typed = {}
    for place, name in enumerate(list(columns)):
        column = columns.pop(name).rename(name)
        if name != nameless(place) or (place > 0 and cells.words(column).count()):
            typed[name] = cells.spellings(column) if name in worded else cells.retype(column, conventions)
    frame = pd.DataFrame(typed, copy=False)
    frame.attrs["conventions"] = conventions
    return frame


def _refuse_totals(frame: pd.DataFrame) -> None:
    if not any(isinstance(cell, str) and _TOTALS.fullmatch(cell) for cell in frame.iloc[-1]):
        return
    for _, column in frame.select_dtypes("float64").items():
        if len(frame) > 2 and column.iloc[-1] and np.isclose(column.iloc[:-1].sum(), column.iloc[-1], rtol=1e-3):
            raise BadInput("The last row holds the totals of the rows above it. Delete that row.")
