"""A site's table: read, harmonised, and with each column's role known."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hedgerow.data import cells, read
from hedgerow.data.cells import Column, name_key, value_key
from hedgerow.data.expressions import derivations
from hedgerow.data.harmonise import Remarks, SiteReading, harmonise, wanted_columns
from hedgerow.data.labels import ValueLabels
from hedgerow.data.notation import STORED, Conventions
from hedgerow.data.rules import WHOLE_COLUMN, parse_real
from hedgerow.data.totals import totals_row
from hedgerow.errors import BadInput, PublicRefusal, listing
from hedgerow.settings import Settings
from hedgerow.settings.common import REGRESSION_OUTCOMES
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

if TYPE_CHECKING:
    from hedgerow.data.criteria import Criterion

Source = str | PathLike[str] | pd.DataFrame


@dataclass(frozen=True)
class Covariances:
    """A covariance matrix for each row, over the named columns."""

    columns: tuple[str, ...]
    matrices: Floats


@dataclass(frozen=True)
class Table:
    """Some rows of a file, read under a run's settings. `table[name]` gives a column, in any letter case.

    Selecting rows copies nothing. Simulated sites share one set of columns, and differ only in their `positions`.

    Attributes
    ----------
    source
        The file or DataFrame that was read.
    settings
        The run's settings, which give the columns their roles.
    columns
        Every row of each column of the source, by its name's key.
    positions
        Which of the source's rows this table holds.
    conventions
        How the source's numbers and dates were read.
    rows_left_out
        How many of its lines were no data, for each reason.
    covariances
        The uncertainty of each of its rows, if any was given.
    remarks
        What else the reading showed.
    excluded
        The positions that each criterion of `--where` left out, once they have been applied.
    """

    source: Source
    settings: Settings
    columns: dict[str, Column]
    positions: Integers
    conventions: Conventions
    rows_left_out: dict[str, int] = field(default_factory=dict)
    covariances: Covariances | None = None
    remarks: Remarks = field(default_factory=Remarks)
    excluded: tuple[Integers, ...] = ()
    _keyed: dict[str, tuple[Column, AnyArray, AnyArray]] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.positions)

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self.columns

    def __getitem__(self, name: str) -> Column:
        return self.columns[name_key(name)].take(self.positions)

    def take(self, rows: Integers) -> "Table":
        """Select some of this table's rows, by their places in it."""
        return replace(self, positions=self.positions[rows])

    def whole(self) -> "Table":
        """Return every row of the source, also those that other simulated sites hold or the criteria leave out."""
        return replace(self, positions=np.arange(len(next(iter(self.columns.values())))))

    def spelling(self, name: str) -> str:
        """Return a column's name as this table spells it."""
        return str(self.columns[name_key(name)].name).strip()

    def as_written(self, name: str) -> Column:
        """Return a column after the rules, but with any units, zeros, short years and dots that the file has."""
        return self.remarks.written.get(name_key(name), self.columns[name_key(name)]).take(self.positions)

    def labels(self, name: str) -> ValueLabels:
        """Return a column's value labels, which are false if it has none."""
        return self.remarks.labels.get(name_key(name), ValueLabels())

    def is_real(self, name: str, value: str = WHOLE_COLUMN) -> bool:
        """Whether `--real` vouches at this site for a whole column, or else for the key of one of its values."""
        return value in parse_real(self.settings.real, self.remarks.site, self.columns).get(name_key(name), ())

    def retyped(self, name: str) -> Column:
        """Return a whole column that was kept as text, as it would have been read otherwise."""
        labels, codes = self.labels(name), self.remarks.codes.get(name_key(name))
        if codes is None or not labels.annotate_numbers(codes):
            return cells.retype(self.columns[name_key(name)], self.conventions)
        labels.refuse_unclear(codes)
        return cells.retype(labels.measured(codes), STORED)

    @property
    def weight_column(self) -> str | None:
        """The column by which the file says that its rows are weighted, as SPSS's WEIGHT BY does."""
        return self.remarks.weight_column

    def row_name(self, row: int) -> str:
        """Name a row so that the user can find it: by the number that a spreadsheet shows, if the file opens in one."""
        position = int(self.positions[row])
        if not isinstance(self.source, pd.DataFrame):
            number = read.sheet_row(Path(self.source), self.settings.columns, self.conventions, position)
            if number is not None:
                return f"row {number}"
        return f"row {position + 1} of the data"

    def keys(self, name: str) -> tuple[Integers, list[str]]:
        """Read a column as categories.

        Returns
        -------
        codes
            Each row's place among the keys, or -1 if its cell is missing.
        keys
            The value keys that these rows hold, sorted.
        """
        column = self.columns[name_key(name)]
        if self._keyed.get(name, (None,))[0] is not column:  # sites dealt from one file do this once between them
            written = self.remarks.written.get(name_key(name), column)  # 3 months, where another site has 1 year too
            text = cells.words(written if column.dtype.kind == "f" else column).cat
            keys, places = np.unique(np.array(list(map(value_key, text.categories)), object), return_inverse=True)
            self._keyed[name] = column, np.append(places, -1).astype(np.int32)[text.codes], keys
        _, codes, keys = self._keyed[name]
        held = np.zeros(len(keys) + 1, dtype=bool)  # the last is for missing cells
        own = codes[self.positions]
        held[own] = True
        renumbered = np.append(np.cumsum(held[:-1]) - 1, -1)
        return renumbered[own], keys[held[:-1]].tolist()

    def meets(self, criterion: "Criterion") -> Booleans:
        """Say which rows meet a criterion of `--where`. A table that was read under a codebook does so cell by cell."""
        return criterion.met(self)

    def filled(self, name: str) -> Booleans:
        """Say which of a column's cells are not missing."""
        values = self.floats(name)
        if values is not None:
            return ~np.isnan(values)
        codes, _ = self.keys(name)
        return codes >= 0

    def floats(self, name: str) -> Floats | None:
        """Return a column's values if it was read as numbers, and else None."""
        column = self.columns[name_key(name)]
        return column.to_numpy(np.float64)[self.positions] if column.dtype.kind == "f" else None

    @cached_property
    def deviation_columns(self) -> dict[str, str]:
        """The key of the deviation column of each column that has one."""
        if not self.settings.sd_suffix:
            return {}
        ending, roles = name_key(self.settings.sd_suffix), self._roles()
        return {
            key.removesuffix(ending).strip(): key for key in self.columns if key.endswith(ending) and key not in roles
        }

    @property
    def features(self) -> list[str]:
        """The keys of the columns that a model may read."""
        others = self._roles() | set(self.deviation_columns.values())
        return [key for key in self.columns if key not in others]

    @property
    def sources(self) -> list[str]:
        """The keys of the file's columns that `--derive` reads."""
        return list(dict.fromkeys(key for each in derivations(self.settings.derive).values() for key in each.sources))

    def fingerprint(self) -> str:
        """Return the SHA-256 of the file, or of a DataFrame's cells."""
        if isinstance(self.source, pd.DataFrame):
            hashes = pd.util.hash_pandas_object(pd.DataFrame(self.columns, copy=False), index=False)
            return hashlib.sha256(hashes.to_numpy().tobytes()).hexdigest()
        with Path(self.source).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _roles(self) -> set[str]:
        return set(map(name_key, [*_without_values(self.settings), *_unused(self.columns, self.settings)]))


def load_table(
    source: Source,
    settings: Settings,
    text: Collection[str] = (),
    covariances: Covariances | None = None,
    site: SiteReading | None = None,
) -> Table:
    """Read a file or a DataFrame under the column settings.

    Parameters
    ----------
    source
        A path or a DataFrame.
    settings
        The run's settings.
    text
        Further columns that keep their spelling, and are never read as numbers or dates.
    covariances
        The uncertainty of each row, if any.
    site
        Whose table it is, and that site's own rules and conventions.

    Raises
    ------
    BadInput
        If the file cannot be read, can be read in two ways, or holds a row of totals.
    """
    from hedgerow.data.derived import with_derived  # which reads a table's columns

    site = site or SiteReading()
    reading = _ignoring_unused(source, settings)
    measured = settings.target if settings.outcome in REGRESSION_OUTCOMES else ()
    roles = [name for name in _without_values(reading) if name not in (*measured, *settings.design_columns)]
    wanted = wanted_columns(reading, site, [*text, *roles, *settings.categorical])
    conventions = site.conventions or Conventions.of(settings)

    def table_of(raw: read.RawTable) -> Table:
        columns, remarks = harmonise(raw, reading, site, wanted.words)
        positions = np.arange(raw.rows)
        return Table(source, settings, columns, positions, raw.conventions, raw.rows_left_out, covariances, remarks)

    if isinstance(source, pd.DataFrame):
        table = table_of(read.read_frame(source, wanted, conventions))
    else:
        raw = read.read_table(Path(source), settings.columns, wanted, conventions)
        with read.naming(Path(source)):
            table = table_of(raw)
            _refuse_totals(table)
    if table.remarks.spoiled:
        raise PublicRefusal(
            f"--recode gives {listing(sorted(table.remarks.spoiled))}, which holds numbers or dates, a value of "
            "another kind. Give it one like the others, or use --missing. For bands, use --derive with cut. If the "
            "numbers are all codes, add --categorical COL."
        )
    return with_derived(table, wanted.words)


def cells_in(source: Source, settings: Settings) -> Iterator[pd.DataFrame]:
    """Read the rows of `load_table` in parts, as they were typed."""
    if isinstance(source, pd.DataFrame):
        return iter([source])
    return read.read_cells(source, settings.columns, (), Conventions.of(settings))


def _refuse_totals(table: Table) -> None:
    row = totals_row(table.columns.values())
    if row is not None:
        which = {len(table) - 1: "The last row", 0: "The first row"}.get(row, "A row")
        raise BadInput(
            f"{which} holds the totals or means of the others. Delete that row.", f"It is {table.row_name(row)}."
        )


def _without_values(settings: Settings) -> list[str]:
    """The columns that are no features."""
    others = [settings.group, settings.site_column, settings.chosen]
    return [*settings.label_columns, *settings.design_columns, *settings.ignore, *filter(None, others)]


def _unused(names: Iterable[str], settings: Settings) -> list[str]:
    """The features among these columns that `use` leaves out. A column that is used keeps its deviations.

    Without `use`, they are those that a label is derived from, which would give it away.
    """
    if not settings.use:
        derived = derivations(settings.derive)
        labels = [derived[key] for key in map(name_key, settings.label_columns) if key in derived]
        return [name for name in names if any(name_key(name) in each.reads for each in labels)]
    used, ending = set(map(name_key, settings.use)), name_key(settings.sd_suffix or "")
    kept = used | set(map(name_key, [*settings.offsets, *_without_values(settings)]))
    return [n for n in names if name_key(n) not in kept and name_key(n).removesuffix(ending).strip() not in used]


def _ignoring_unused(source: Source, settings: Settings) -> Settings:
    """Nothing in a column that `use` leaves out may stop the reading, or draw a notice."""
    if not settings.use:
        return settings
    header = map(str, next(cells_in(source, settings)).columns)
    return settings.model_copy(update={"ignore": (*settings.ignore, *_unused(header, settings))})
