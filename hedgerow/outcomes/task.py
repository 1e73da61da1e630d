"""What a method is given at one site."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array

from hedgerow.data.copies import Copies
from hedgerow.data.encoding import Rows
from hedgerow.data.rows import chosen_rows, groups_of, require_columns, rows_of
from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.base import UNLABELLED
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

INNER_FOLDS = 5


@dataclass(frozen=True)
class Task:
    """A site's rows under the agreed schema.

    Attributes
    ----------
    schema
        The columns and targets that all sites agreed.
    rows
        The features. `standardise(schema, rows)` makes a matrix of them.
    labels
        An array of shape (rows, targets). Classes are numbered as in the schema, with -1 where a label is missing.
    groups
        A hash of each row's `--group`, if the run has one.
    seed
        The run's seed.
    copies
        Which rows are copies of each other, for the scores and the data check.
    table
        The same rows as the file has them.
    spellings
        For a method that names its terms: how the files spell each level, by its column and its key.
    keeps_first
        Whether a method's first mask gives the model to save. Otherwise every mask is a fold, and gets a fold's noise.

    Examples
    --------
    >>> from hedgerow.data.schema import Target
    >>> schema = Schema((), (), (Target("cured", ("no", "yes"), np.array([1, 1]), positive=1),), 3, {})
    >>> task = Task(schema, Rows(np.empty((3, 0)), np.empty((3, 0))), labels=np.array([[0], [-1], [1]]))
    >>> task.known[:, 0].tolist()
    [True, False, True]
    """

    schema: Schema
    rows: Rows
    labels: AnyArray
    groups: NDArray[np.uint64] | None = None
    seed: int = 0
    copies: Copies | None = None
    table: Table | None = None
    spellings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    keeps_first: bool = True

    def only(self, kept: Booleans) -> "Task":
        """Give the task of some of the rows, under the same schema."""
        return replace(
            self,
            rows=self.rows[kept],
            labels=self.labels[kept],
            groups=None if self.groups is None else self.groups[kept],
            copies=None if self.copies is None else self.copies[kept],
            table=None if self.table is None else self.table.take(np.flatnonzero(kept)),
        )

    @cached_property
    def strata(self) -> Integers:
        """Each label's stratum, of shape (rows, targets), or -1 where it is missing."""
        return strata_of(self.schema, self.labels)

    @cached_property
    def known(self) -> Booleans:
        """Which labels are given, of shape (rows, targets)."""
        return np.asarray(self.strata != UNLABELLED)

    @cached_property
    def may_hold_out(self) -> Booleans:
        """Which rows may judge a model: by a score, a calibration, an interval or a choice among fits.

        The others were chosen for labelling because a model doubted them (`--chosen`), so they only train.
        """
        return np.ones(len(self.rows), bool) if self.table is None else ~chosen_rows(self.table)

    @cached_property
    def row_hashes(self) -> NDArray[np.uint64]:
        """A seeded hash of each row's features, which is the same at whichever site holds the row."""
        return hash_columns(self.rows.numbers.T, self.rows.codes.T.astype(np.uint32), len(self.rows), self.seed)

    @property
    def hashes(self) -> NDArray[np.uint64]:
        """A seeded hash of each row's group, or else of its features."""
        return self.row_hashes if self.groups is None else self.groups

    @cached_property
    def people(self) -> Integers:
        """The number of each row's person, who is a group, a row with its copies, or else the row alone."""
        if self.groups is not None:
            return np.asarray(pd.factorize(self.groups)[0])
        alone = np.arange(len(self.rows))
        if self.copies is None or not self.copies.found:
            return alone
        return np.where(self.copies.telling, len(alone) + pd.factorize(self.copies.hashes)[0], alone)

    @cached_property
    def inner_folds(self) -> Integers:
        """Folds for a method's own choices, such as its penalty."""
        return (hash_array(self.hashes) % np.uint64(INNER_FOLDS)).astype(np.int64)


def hash_columns(numbers: Iterable[Floats], codes: Iterable[AnyArray], rows: int, seed: int) -> NDArray[np.uint64]:
    """A hash of each row of these columns."""
    hashes = np.full(rows, seed, dtype=np.uint64)
    for column in numbers:
        # Single precision, so that the last digit of a saved number does not move its row to another fold.
        single = np.nan_to_num(np.clip(column, -1e38, 1e38), nan=3e38).astype(np.float32) + np.float32(0)
        hashes = hash_array(hashes ^ single.view(np.uint32))
    for own in codes:
        hashes = hash_array(hashes ^ own)
    return hashes


def task_of(schema: Schema, table: Table) -> Task:
    """Reads a table's rows, labels and groups under an agreed schema."""
    # Rows to evaluate need not carry the group column. Their scores then warn that they were taken as independent.
    groups = groups_of(table) if table.settings.group and table.settings.group in table else None
    return Task(schema, rows_of(schema, table), labels_of(schema, table), groups, table.settings.seed, table=table)


def labels_of(schema: Schema, table: Table) -> AnyArray:
    """Each row's label for each target."""
    require_columns(table, [name for target in schema.targets for name in target.columns], "which is a target")
    labels = [kind_of(schema).encode(target, table) for target in schema.targets]
    return np.stack(labels, axis=1) if labels else np.empty((len(table), 0), np.int64)


def strata_of(schema: Schema, labels: AnyArray) -> Integers:
    """Each label's stratum, as (rows, targets), or UNLABELLED."""
    strata = [kind_of(schema).strata(target, labels[:, place]) for place, target in enumerate(schema.targets)]
    return np.stack(strata, axis=1) if strata else labels
