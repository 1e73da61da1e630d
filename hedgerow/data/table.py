"""A site's table: read, harmonised, and with each column's role known."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from hedgerow.data import cells, read
from hedgerow.data.cells import Column, name_key, value_key
from hedgerow.data.notation import Conventions
from hedgerow.data.rules import EVERY_COLUMN, apply_rules, parse_rules
from hedgerow.data.schema import MOST_COLUMNS
from hedgerow.errors import BadInput
from hedgerow.settings import Settings
from hedgerow.storage.records import AnyArray, Floats, Integers

Source = str | PathLike[str] | pd.DataFrame


@dataclass(frozen=True)
class Covariances:
    """A covariance matrix for each row, over the named columns."""

    columns: tuple[str, ...]
    matrices: Floats


@dataclass(frozen=True)
class Table:
    """Columns by their name's key. Simulated sites share one set of columns and differ in `positions`."""

    source: Source
    settings: Settings
    columns: dict[str, Column]
    positions: Integers
    conventions: Conventions
    rows_left_out: dict[str, int] = field(default_factory=dict)
    covariances: Covariances | None = None
    _keyed: dict[str, tuple[Column, AnyArray, AnyArray]] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.positions)

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self.columns

    def __getitem__(self, name: str) -> Column:
        return self.columns[name_key(name)].take(self.positions)

    def take(self, rows: Integers) -> "Table":
        return replace(self, positions=self.positions[rows])

    def spelling(self, name: str) -> str:
        """A column's name as this table spells it."""
        return str(self.columns[name_key(name)].name).strip()

    def keys(self, name: str) -> tuple[Integers, list[str]]:
        """A column as categories: each row's place (-1 if missing) among the sorted value keys that it holds."""
        column = self.columns[name_key(name)]
        if self._keyed.get(name, (None,))[0] is not column:  # sites dealt from one file do this once between them
            text = cells.words(column).cat
            keys, places = np.unique(np.array(list(map(value_key, text.categories)), object), return_inverse=True)
            self._keyed[name] = column, np.append(places, -1).astype(np.int32)[text.codes], keys
        _, codes, keys = self._keyed[name]
        held, places = np.unique(np.append(codes[self.positions], -1), return_inverse=True)
        return places[:-1] - 1, keys[held[1:]].tolist()

    def floats(self, name: str) -> Floats | None:
        """A column's values, if it was read as numbers."""
        column = self.columns[name_key(name)]
        return column.to_numpy(np.float64)[self.positions] if column.dtype.kind == "f" else None

    @cached_property
    def deviation_columns(self) -> dict[str, str]:
        """The key of the deviation column of each column that has one."""
        if not (suffix := self.settings.sd_suffix):
            return {}
        ending, roles = name_key(suffix), self._roles()
        return {
            key.removesuffix(ending).strip(): key for key in self.columns if key.endswith(ending) and key not in roles
        }

    @property
    def features(self) -> list[str]:
        """The keys of the columns that a model may read."""
        others = self._roles() | set(self.deviation_columns.values())
        return [key for key in self.columns if key not in others]

    def fingerprint(self) -> str:
        """The SHA-256 of the file, or of a DataFrame's cells."""
        if isinstance(self.source, pd.DataFrame):
            hashes = pd.util.hash_pandas_object(pd.DataFrame(self.columns, copy=False), index=False)
            return hashlib.sha256(hashes.to_numpy().tobytes()).hexdigest()
        with Path(self.source).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _roles(self) -> set[str]:
        return set(map(name_key, _without_values(self.settings)))


def load_table(
    source: Source, settings: Settings, text: Collection[str] = (), covariances: Covariances | None = None
) -> Table:
    """Read a file or a DataFrame under the column settings. Columns in `text` keep their spelling."""
    rules = parse_rules(settings.missing, settings.recode)
    worded = set(map(name_key, [*text, *_without_values(settings), *settings.categorical]))
    conventions = Conventions(settings.decimal_mark, settings.date_order, settings.sheet)
    if isinstance(source, pd.DataFrame):
        frame = read.tidy(source, {*worded, *rules}, conventions)
    else:
        frame = read.read_table(source, settings.columns, {*worded, *rules}, conventions)
    if frame.shape[1] > MOST_COLUMNS:
        raise BadInput(f"The table has {frame.shape[1]} columns, and the limit is {MOST_COLUMNS}.")
    conventions = frame.attrs["conventions"]
    columns = {name_key(name): column for name, column in frame.items()}
    targets = set(map(name_key, settings.target))
    for key, column in columns.items():
        changes = rules.get(EVERY_COLUMN, {}) | rules.get(key, {})
        changed = apply_rules(column, changes) if changes else column
        if key in targets:
            _refuse_doubtful_na(changed)
        if key in worded:
            columns[key] = cells.words(changed)
        elif changes:
            columns[key] = cells.retype(changed, conventions)
    left_out = dict(frame.attrs.get("rows_left_out", {}))
    return Table(source, settings, columns, np.arange(len(frame)), conventions, left_out, covariances)


def _refuse_doubtful_na(target: Column) -> None:
    """Among codes such as EU and AS, NA may well be a class, whose labels would all be lost."""
    codes = target.cat.categories
    if "NA" in codes and len(codes) > 2 and codes.str.fullmatch("[A-Z]{2}").all():
        raise BadInput(
            f"The classes of {target.name!r} are two-letter codes, so its NA may be one of them or a missing label. "
            "Give that class another name with --recode COL:NA=NAME, or else add --missing COL=NA."
        )


def _without_values(settings: Settings) -> list[str]:
    """The columns that are no features."""
    return [*settings.target, *settings.ignore, *([settings.group] if settings.group else [])]
