"""Files and DataFrames in one form: named columns, of numbers where that is beyond doubt and otherwise of text."""

import lzma
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hedgerow.data import cells
from hedgerow.data.cells import Column, name_key
from hedgerow.data.labels import Ranks, ValueLabels, ranks_of
from hedgerow.data.notation import UNSTATED, Conventions, shared_mark
from hedgerow.data.read import formats
from hedgerow.data.read.delimited import delimited
from hedgerow.data.read.formats import Batch, Declarations, StoredTable, TextTable
from hedgerow.data.read.header import column_names, nameless, unique_names
from hedgerow.data.read.plain_numbers import gather_columns
from hedgerow.data.read.precision import from_single, from_widened
from hedgerow.data.read.statistical import STATISTICAL, statistical
from hedgerow.data.read.workbooks import WORKBOOKS, workbook
from hedgerow.errors import BadInput
from hedgerow.storage.records import Booleans

_PARQUET = (".parquet", ".pq")
_UNREAD = (".numbers", ".zip", ".json", ".jsonl", ".pkl", ".rds", ".rdata", ".rda", ".sas7bcat")
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)
_SAMPLE_CELLS = 20_000
_ENDS_KEPT_BY_0_2 = ("0", "1", "4", "5", "6", "7", "10", "100")  # of a scale: release 0.2.0 kept them under any label
_MARK = "\ufeff"  # the byte order mark, which joining files leaves before each repeated header


@dataclass(frozen=True)
class Wanted:
    """How the caller wants the columns, by their names' keys.

    Attributes
    ----------
    words
        Columns that are no numbers, whatever they look like. They keep their spelling: 007 stays 007.
    spelled
        Columns that keep their spelling too, but may turn out to be numbers.
    all_spelled
        Whether that goes for every column.
    ignored
        Names that the header may repeat.
    """

    words: Collection[str] = ()
    spelled: Collection[str] = ()
    all_spelled: bool = False
    ignored: Collection[str] = ()

    def keeps(self, name: str) -> bool:
        """Whether the column of this name keeps its spelling."""
        return self.all_spelled or name_key(name) in self.words or name_key(name) in self.spelled


@dataclass(frozen=True)
class RawTable:
    """A table before any rule has been applied, and before its text has been judged.

    Attributes
    ----------
    columns
        By name, each of numbers, of moments, or of categories of text in which only empty cells are missing.
    rows
        How many rows there are.
    conventions
        The caller's, with what the file itself shows.
    stored
        The columns whose numbers were stored as numbers, so that a point in them is decimal.
    rows_left_out
        How many rows were passed over, by reason.
    ranks
        The file's own order of a column's cells, by name, where it has one.
    declared
        The value labels, and what else a statistics package's file says about its columns.
    """

    columns: dict[str, Column]
    rows: int
    conventions: Conventions
    stored: Collection[str] = ()
    rows_left_out: dict[str, int] = field(default_factory=dict)
    ranks: dict[str, Ranks] = field(default_factory=dict)
    declared: Declarations = field(default_factory=Declarations)


def read_table(path: Path, names: Sequence[str], wanted: Wanted, conventions: Conventions) -> RawTable:
    """Read a file without its blank rows. `names` serve if it has no header."""
    with naming(path):
        if _is_columnar(path):
            return _from_columns(_columnar(path, conventions), wanted, conventions)
        return _from_text(_open(path, names, (), conventions), wanted, conventions)


def read_frame(frame: pd.DataFrame, wanted: Wanted, conventions: Conventions) -> RawTable:
    """Bring any DataFrame into the form of `read_table`. Every row stays, in its place."""
    return _from_columns(
        StoredTable([column for _, column in frame.reset_index(drop=True).items()]), wanted, conventions
    )


def read_cells(
    path: str | PathLike[str],
    names: Sequence[str] = (),
    optional: Sequence[str] = (),
    conventions: Conventions = UNSTATED,
) -> Iterator[pd.DataFrame]:
    """Read the rows of `read_table` in parts, with every column and cell as it was typed, to be written back.

    A file without a header may lack the `optional` names.
    """
    path = Path(path)
    with naming(path):
        if _is_columnar(path):
            stored = _columnar(path, conventions)
            columns = [_as_shown(column, stored.declared.labels.get(str(column.name))) for column in stored.columns]
            yield pd.concat(columns, axis=1, keys=column_names([column.name for column in columns]))
            return
        table = _open(path, names, optional, conventions)
        header = _header(table)
        for batch in _data_batches(table, Counter()):
            yield pa.table(batch, names=list(map(str, range(len(batch))))).to_pandas().set_axis(header, axis=1)


def has_semicolons(path: Path, names: Sequence[str], optional: Sequence[str], conventions: Conventions) -> bool:
    """Say whether semicolons part the cells of `read_cells`. In such a file, 1.250 is not taken for a decimal."""
    with naming(path):
        return not _is_columnar(path) and _open(path, names, optional, conventions).separator == ";"


def sheet_row(path: Path, names: Sequence[str], conventions: Conventions, position: int) -> int | None:
    """Find the number that a spreadsheet shows beside a row of `read_table`, if the format opens in one.

    Only a refusal needs it, so the file is read again rather than a number kept for every row.
    """
    if _is_columnar(path):
        return None
    table = _open(path, names, (), conventions)
    if table.numbered is None:
        return None
    passed_over = ([""] * len(table.names), _header(table))
    typed = ((number, [cell.strip().lstrip(_MARK) for cell in row]) for number, row in table.numbered())
    numbers = (number for number, row in typed if row not in passed_over)
    return next(islice(numbers, position, None), None)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong with a file into one message that starts with its name."""
    try:
        yield
    except BadInput as error:
        raise BadInput(error.public, error.private, owner=str(path)) from error
    except UnicodeError as error:
        raise BadInput(
            f"{path} is not UTF-8 text, or not in the encoding that was set. Name its encoding, as in --set "
            "encoding=cp1252 or --set encoding=utf-16, or save it as UTF-8 (in Excel, 'CSV UTF-8') or as .xlsx. If it "
            "is no text, give its name the ending of its format, such as .xpt for SAS transport, .sav or .dta."
        ) from error
    except FileNotFoundError as error:
        raise BadInput(f"There is no file {path}.") from error
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror or error}.") from error
    except _DAMAGE as error:
        raise BadInput(f"{path} is damaged, or is not what its name says. Save it again.", f"({error})") from error


def may_have_labels(path: Path) -> bool:
    """Whether the file's format can give its codes value labels."""
    return formats.format_suffix(path) in STATISTICAL


def _is_columnar(path: Path) -> bool:
    return formats.format_suffix(path) in (*_PARQUET, *STATISTICAL)


def _columnar(path: Path, conventions: Conventions) -> StoredTable:
    if formats.format_suffix(path) in _PARQUET:
        table = StoredTable(formats.parquet(path, conventions.as_release_0_2))
    else:
        table = statistical(path, conventions)
    if not conventions.as_release_0_2:
        table = replace(table, columns=list(map(from_widened, table.columns)))
    blank = np.logical_and.reduce([column.isna() for column in table.columns])
    if blank.all():
        raise BadInput("The table has no rows.")
    if not blank.any():
        return table
    unknown = {name: rows[~blank] for name, rows in table.declared.unknown.items()}
    columns = [column[~blank].reset_index(drop=True) for column in table.columns]
    return StoredTable(columns, replace(table.declared, unknown=unknown))


def _as_shown(column: Column, labels: ValueLabels | None) -> Column:
    return labels.named(column).astype("str") if labels and not labels.annotate_numbers(column) else column


def _open(path: Path, names: Sequence[str], optional: Sequence[str], conventions: Conventions) -> TextTable:
    suffix = formats.format_suffix(path)
    if suffix in _UNREAD:
        raise BadInput(f"Hedgerow does not read {suffix} files. Save the table as CSV, .xlsx or Parquet.")
    formats.refuse_database(path)
    encoding = formats.text_encoding(path, conventions.encoding, conventions.by_cell)
    if suffix == ".arff":
        return formats.arff(path, encoding, conventions.as_release_0_2)
    if len(names) == 1:
        names = names[0].split(",")
    if suffix in WORKBOOKS:
        return workbook(path, names, optional, conventions)
    return delimited(path, names, optional, encoding, conventions.by_cell)


def _header(table: TextTable) -> list[str]:
    """The names as the file has them, empty ones included."""
    return ["" if name == nameless(place) else name for place, name in enumerate(table.names)]


def _data_batches(table: TextTable, left_out: Counter[str]) -> Iterator[Batch]:
    """Batches without blank rows, or the repeated headers that joining files leaves."""
    rows = 0
    for batch in table.batches(left_out):
        blank, header = _rows_equal_to(batch, [""] * len(batch)), _rows_equal_to(batch, _header(table))
        left_out += Counter({"a repeated header": int((header & ~blank).sum())})
        kept = ~(blank | header)
        rows += int(kept.sum())
        if kept.any():
            yield batch if kept.all() else [column.filter(kept) for column in batch]
    if not rows:
        raise BadInput("The table has a header but no rows.")


def _rows_equal_to(batch: Batch, row: Sequence[str]) -> Booleans:
    equal = np.ones(len(batch[0]), dtype=bool)
    for column, cell in zip(batch, row, strict=True):
        equal &= np.asarray(pc.equal(pc.utf8_ltrim(pc.utf8_trim_whitespace(column), _MARK), cell))
        if not equal.any():
            break
    return equal


def _from_text(table: TextTable, wanted: Wanted, conventions: Conventions) -> RawTable:
    names = unique_names(table.names, wanted.ignored)
    stored = {names[place] for place in table.stored}
    first = [part[: _sample_rows(len(names))] for part in next(_data_batches(table, Counter()))]
    sample = [
        part.filter(pc.match_substring(part, ",")) if name in stored else part  # Only a person types a comma there.
        for name, typed, part in zip(names, table.names, first, strict=True)
        if name_key(typed) not in wanted.words
    ]
    conventions = replace(_with_mark(conventions, sample), doubts_points=table.separator == ";")
    shows_point = table.separator == "," and conventions.shown_mark == "point"
    if conventions.decimal_mark == "comma" and (table.separator in (",", "") if conventions.by_cell else shows_point):
        conventions = replace(conventions, decimal_mark=None)  # The setting is for another site's semicolons.
    spelled = {name for name, typed in zip(names, table.names, strict=True) if wanted.keeps(typed)}
    columns = None
    while columns is None:
        left_out: Counter[str] = Counter()
        columns = gather_columns(names, _data_batches(table, left_out), spelled, stored, conventions)
    rows = len(columns[names[0]])
    return RawTable(
        _named(table.names, columns, wanted, conventions),
        rows,
        conventions,
        stored,
        dict(left_out),
        ranks=table.ranks,
    )


def _from_columns(table: StoredTable, wanted: Wanted, conventions: Conventions) -> RawTable:
    if conventions.as_release_0_2:
        table = _with_labels_as_cells(table)
    columns = table.columns if conventions.as_release_0_2 else list(map(from_single, table.columns))
    header = column_names([column.name for column in columns])
    named = dict(zip(unique_names(header, wanted.ignored), columns, strict=True))
    ranks = {name: labels.ranks() for name, labels in table.declared.labels.items()}
    if conventions.by_cell:  # each cell is judged by itself, and a stored number is spelled with a point
        conventions = replace(conventions, decimal_mark=None)
    else:  # since the categories of a column may have been taken from its cells
        ranks |= {name: ranks_of(column.cat.categories) for name, column in named.items() if _has_own_order(column)}
    typed = _samples_of_text(named, wanted)
    stored = named.keys() - typed.keys()
    conventions = _with_mark(conventions, list(typed.values()))
    rows = max(map(len, columns), default=0)
    return RawTable(_named(header, named, wanted, conventions), rows, conventions, stored, {}, ranks, table.declared)


def _with_labels_as_cells(table: StoredTable) -> StoredTable:
    """The table as release 0.2.0 read it, whose rules knew categories by their labels alone."""
    labels = table.declared.labels
    shown = [_as_shown(column, labels.get(str(column.name))) for column in table.columns]
    scales = {column.name for column in shown if column.dtype.kind == "f"}
    kept = {name: replace(own, real=_ENDS_KEPT_BY_0_2) for name, own in labels.items() if name in scales}
    return StoredTable(shown, Declarations(kept))


def _samples_of_text(columns: dict[str, Column], wanted: Wanted) -> dict[str, pa.Array]:
    """The first cells of each column that holds no stored number, and whose text may spell numbers."""
    samples = {}
    for name, column in columns.items():
        if column.dtype.kind == "O" and name_key(name) not in wanted.words:
            head = column.head(_sample_rows(len(columns))).dropna().tolist()
            if not any(isinstance(cell, float) for cell in head):
                samples[name] = pa.array(list(map(str, head)), pa.string())
    return samples


def _has_own_order(column: Column) -> bool:
    """Whether someone chose the order of a column's categories. Otherwise pandas puts Ward 10 before Ward 9."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return False
    return bool(column.cat.ordered or not column.cat.categories.is_monotonic_increasing)


def _sample_rows(width: int) -> int:
    return max(20, _SAMPLE_CELLS // max(width, 1))


def _with_mark(conventions: Conventions, sample: Sequence[pa.Array]) -> Conventions:
    """Add the decimal mark that the sample shows, since one column's 12,5 tells how to read another's 1,234."""
    marked = [part for part in sample if pc.any(pc.match_substring_regex(part, r"[.,]\d")).as_py()]
    present = [pc.utf8_trim_whitespace(part).unique() for part in marked]
    return replace(
        conventions, shown_mark=shared_mark([part.filter(pc.not_equal(part, "")).to_pandas() for part in present])
    )


def _named(
    header: Sequence[str], columns: dict[str, Column], wanted: Wanted, conventions: Conventions
) -> dict[str, Column]:
    """Name the columns, and bring their text into one form.

    Nameless columns go if they are empty, as trailing separators make them, or first, as row numbers are. Where
    each cell is judged by itself they all go, or one filled cell would decide.
    """
    kept = {}
    for place, (typed, name) in enumerate(zip(header, list(columns), strict=True)):
        column = columns.pop(name).rename(name)
        if name != typed:  # the second column of a name that --ignore covers
            continue
        if name == nameless(place) and (place == 0 or conventions.by_cell or not cells.words(column).count()):
            continue
        if wanted.keeps(name) or column.dtype.kind not in "iufM":
            column = cells.spellings(column)
            if not conventions.as_release_0_2:
                column = _without_nuls(column)
        kept[name] = column
    return kept


def _without_nuls(text: Column) -> Column:
    """Replace the NULs with which exports of fixed width pad their cells, as others do with spaces."""
    if not text.cat.categories.str.contains("\0", regex=False).any():
        return text
    return cells.spellings(text.astype("str").str.replace("\0", " "))
