"""The columns that a run reads, and the counts by which one site's column is compared with the other sites'.

The counts need no schema, so every job can ask for them. Numbers fall in the fixed cells of the first histogram.
Categories fall in buckets, by a hash whose key the coordinator lacks.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from hedgerow.data import histograms
from hedgerow.data.cells import name_key, value_key
from hedgerow.data.criteria import Criterion, criteria_of
from hedgerow.data.floors import Groups, count_holders
from hedgerow.data.rows import groups_of, numbers_of
from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.errors import BadInput
from hedgerow.jobs.own_figures import units_among
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.outcomes import KINDS, kind_of
from hedgerow.storage.records import Booleans, Floats, Integers

CELLS = histograms.coarse_grid()
CELL_STARTS = histograms.values_of(CELLS.starts)
BUCKETS = 1024  # two of a column's few levels then share one in about one run of 200, which only hides a difference
STATUS_LEVELS = ("censored", "event")


@dataclass(frozen=True)
class Column:
    """One column at one site.

    Attributes
    ----------
    name
        Its name, the same at every site.
    table
        The rows on which it is judged. For the column of a criterion, they end with the rows that were left out.
    kept
        How many of those rows the run uses.
    is_number
        Whether it is compared as numbers, or else as categories.
    decisive
        Whether a fault in it would falsify the run's figures.
    is_target, is_time
        Whether it holds labels, and whether those are lengths of follow-up.
    divides
        Whether `--by` or `--where` names it.
    status_of
        The follow-up time whose events it marks, if any.
    """

    name: str
    table: Table
    kept: int
    is_number: bool
    decisive: bool
    is_target: bool = False
    is_time: bool = False
    divides: bool = False
    status_of: str = ""

    def numbers(self) -> Floats:
        """Each row's number. A column that holds words at this site has none."""
        if not self.is_number:
            codes, levels = self.categories()
            values = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").to_numpy(np.float64)
            return np.append(values, np.nan)[codes] if np.isfinite(values).all() else np.full(len(codes), np.nan)
        try:
            return numbers_of(self.table, self.name)
        except BadInput:
            return np.full(len(self.table), np.nan)

    def categories(self) -> tuple[Integers, list[str]]:
        """Each row's place among the levels, or -1 if it is missing, and those levels."""
        if self.status_of:
            return KINDS["survival"].strata_to_deal(self.table, self.status_of), list(STATUS_LEVELS)
        return self.table.keys(self.name)


@dataclass(frozen=True)
class Subject:
    """What the data check looks at in one site's table.

    Attributes
    ----------
    table
        The rows that the run uses.
    numbers, dates, categories
        The features, or the columns that are described.
    reports_features
        Whether the run publishes figures of those, such as means or odds ratios. A model that only predicts is
        scored honestly whatever they hold.
    units
        The unit of each column of numbers that has one. None for a model that recorded no units.
    levels
        The keys of the categories and classes that are known to every site, by column.
    constant
        The columns that were left out as constant, which they may be only because two codes were read as one.
    """

    table: Table
    numbers: Sequence[str]
    dates: Sequence[str]
    categories: Sequence[str]
    reports_features: bool
    units: dict[str, str] | None
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    constant: Sequence[str] = ()

    @classmethod
    def of_plan(cls, table: Table, plan: ColumnPlan) -> Self:
        """The columns of a cohort table."""
        return cls(table, plan.numbers, plan.dates, plan.categories, True, plan.units)

    @classmethod
    def of_schema(cls, table: Table, schema: Schema, reports_features: bool) -> Self:
        """The columns of a model."""
        numbers = [column.name for column in schema.numeric if not column.part]
        dates = list(dict.fromkeys(column.column for column in schema.numeric if column.part))
        levels = {column.name: column.levels for column in schema.categorical}
        categories = list(levels)
        levels |= {target.name: tuple(map(value_key, kind_of(schema).levels(target))) for target in schema.targets}
        constant = [name for name, reason in schema.left_out.items() if "constant" in reason]
        return cls(table, numbers, dates, categories, reports_features, schema.units, levels, constant)

    @cached_property
    def criteria(self) -> list[Criterion]:
        """The criteria that compare numbers or categories."""
        return [criterion for criterion in criteria_of(self.table) if not criterion.is_date]

    @cached_property
    def columns(self) -> list[Column]:
        """Each column that is compared, once: the features, the targets, and those of `--where` and `--by`."""
        table, settings = self.table, self.table.settings
        found: dict[str, Column] = {}

        def add(name: str, is_number: bool, decisive: bool = True) -> Column:
            column = found.get(name_key(name), Column(name, table, len(table), is_number, decisive))
            found[name_key(name)] = replace(column, decisive=decisive)
            return found[name_key(name)]

        for name in self.numbers:
            add(name, True, self.reports_features)
        for name in self.categories:
            add(name, False, self.reports_features)
        for name in settings.target:
            column = add(name, not KINDS[settings.outcome].has_levels)
            found[name_key(name)] = replace(column, is_target=True, is_time=bool(settings.status_columns))
        for time, name in zip(settings.target, settings.status_columns, strict=False):
            found[name_key(name)] = replace(add(name, False), is_target=True, status_of=time)
        # A criterion may have left out just the rows that show a fault in its column.
        before_criteria = replace(table, positions=np.concatenate([table.positions, *table.excluded]))
        for criterion in sorted(self.criteria, key=lambda each: each.is_equality):
            column = add(criterion.column, not criterion.is_equality)
            if not column.status_of:
                found[name_key(column.name)] = replace(column, table=before_criteria, divides=True)
        for name in settings.by:
            found[name_key(name)] = replace(add(name, False), divides=True)
        return list(found.values())

    @property
    def names(self) -> list[str]:
        """Every column whose reading matters to the run."""
        names = [*(column.name for column in self.columns), *self.dates, *self.constant]
        return list({name_key(name): name for name in reversed(names)}.values())[::-1]


@dataclass(frozen=True)
class Tallier:
    """Counts one site's columns.

    Attributes
    ----------
    secret
        The key of the hash, which the sites share.
    least_sent
        A level is counted for the others only if this many rows, or groups, hold it: the floor of the site's policy.
    floor
        The fewest rows, or groups, behind anything that the site quotes.
    """

    secret: bytes
    least_sent: int
    floor: int
    _groups: dict[int, Groups] = field(default_factory=dict, repr=False)

    def groups(self, column: Column) -> Groups:
        """The group of each of the column's rows. Rows to evaluate need not have any."""
        table = column.table
        if len(table) not in self._groups:  # there are two sets of rows at most, and one holds the other
            has_groups = table.settings.group and table.settings.group in table
            self._groups[len(table)] = groups_of(table) if has_groups else None
        return self._groups[len(table)]

    def holders(self, column: Column, rows: Booleans) -> int:
        """How many rows, or groups, a mask selects."""
        return units_among(rows, self.groups(column))

    def buckets(self, levels: Sequence[str]) -> Integers:
        """The bucket of each level."""
        texts = (level.encode("utf-8", "surrogatepass") for level in levels)
        digests = (hashlib.blake2b(text, key=self.secret, digest_size=4).digest() for text in texts)
        return np.array([int.from_bytes(digest) % BUCKETS for digest in digests], np.int64)

    def count_levels(self, column: Column, least: int = 1) -> Integers:
        """The rows in each bucket, of the levels that `least` rows or groups hold. Free text has none."""
        codes, levels = column.categories()
        if len(levels) > BUCKETS:
            return np.zeros(BUCKETS, np.int64)
        rows = count_holders(codes, len(levels), None)
        rows[count_holders(codes, len(levels), self.groups(column)) < least] = 0
        return np.bincount(self.buckets(levels), rows, BUCKETS).astype(np.int64)

    def count(self, column: Column) -> Integers:
        """What the site adds to the network's counts of a column."""
        if column.is_number:
            return histograms.count_rows(column.numbers(), CELLS)
        return self.count_levels(column, self.least_sent)
