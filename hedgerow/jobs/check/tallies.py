"""The counts by which one site's column is compared with the other sites'.

They need no schema, so every job can ask for them. Numbers fall in the fixed cells of the first histogram. Categories
fall in buckets, by a hash. The rows of a group share one count, so that the same noise hides a person
however many rows they have.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow.counting import numbers as histograms
from hedgerow.data.cells import MOST_CODES
from hedgerow.data.criteria import Criterion
from hedgerow.data.rows import groups_of, numbers_of
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor, Groups, count_units, group_sizes
from hedgerow.exchange.releases import Release
from hedgerow.jobs.check.subject import CheckedColumn, Subject
from hedgerow.jobs.own_figures import units_among
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

COUNTS = Release("checkup counts", "counts", per_row=1)
RUNS = Release("checkup runs of labels", "counts", per_row=1)
VOTES = Release("checkup votes", "moments", per_row=1)
CELLS = histograms.coarse_grid()
CELL_STARTS = histograms.values_of(CELLS.starts)
BUCKETS = 1024  # two of a column's few levels then share one in about one column of 200, which can hide a difference
CRITERION_BUCKETS = 2**15  # a criterion's column may have hundreds of levels, and a shared bucket would drop a site


@record
class ColumnCounts:
    """One column's counts, which add up over sites.

    Attributes
    ----------
    rows
        The rows in each cell or bucket.
    statuses
        Of a column that marks events: the censored rows and the events in each cell of time.
    criteria
        For each criterion with = or !=, if the column has few levels: the rows in each bucket, and those of them at
        the sites that hold the criterion's value.
    """

    rows: Integers
    statuses: Integers | None
    criteria: list[Integers]


@dataclass(frozen=True)
class Tallier:
    """Counts one column at one site.

    Attributes
    ----------
    column, groups
        The column, and the group of each of its rows.
    floor
        The fewest rows, or groups, behind anything that the site quotes.
    """

    column: CheckedColumn
    groups: Groups
    floor: Floor

    @cached_property
    def numbers(self) -> Floats:
        """Each row's number, or NaN."""
        return self.column.numbers()

    @cached_property
    def categories(self) -> tuple[Integers, list[str]]:
        """Each row's place among the levels, or -1, and those levels."""
        return self.column.categories()

    @cached_property
    def quotable_levels(self) -> Booleans:
        """Which levels are held by enough rows, or groups, to be quoted."""
        codes, levels = self.categories
        return self.floor.is_large(count_units(codes, len(levels), self.groups))

    @cached_property
    def _shares(self) -> Floats | None:
        """What each row counts, if rows come in groups."""
        return None if self.groups is None else np.asarray(1 / group_sizes(self.groups), np.float64)

    @property
    def equalities(self) -> list[Criterion]:
        """The column's criteria with = or !=."""
        return [criterion for criterion in self.column.criteria if criterion.is_equality]

    @property
    def has_few_levels(self) -> bool:
        """Whether the column's values are a list, and so neither measurements nor free text."""
        return 0 < len(self.categories[1]) <= (BUCKETS if np.isnan(self.numbers).all() else MOST_CODES)

    def count(self, rows: Booleans) -> int:
        """How many rows, or groups, a mask selects."""
        return units_among(rows, self.groups)

    def are_many(self, rows: Booleans) -> bool:
        """Whether a mask selects enough rows, or groups, for the site to say anything of them."""
        return self.floor.is_large(self.count(rows))

    def buckets(self, levels: Sequence[str], size: int = BUCKETS) -> Integers:
        """The bucket of each level."""
        return buckets_of(levels, size)

    def count_levels(self, size: int = BUCKETS) -> Floats:
        """The rows in each bucket. Free text has none."""
        codes, levels = self.categories
        if len(levels) > BUCKETS:
            return np.zeros(size)
        return self._count(np.append(self.buckets(levels, size), 0)[codes], codes >= 0, size)

    def count_rows(self) -> Floats:
        """The rows in each cell, or in each bucket."""
        return self._count_numbers(self.numbers) if self.column.is_number else self.count_levels()

    def count_statuses(self) -> Floats:
        """Of a column that marks events: the censored rows and the events in each cell of time."""
        times, codes = numbers_of(self.column.table, self.column.status_of), self.categories[0]
        return np.array([self._count_numbers(np.where(codes == code, times, np.nan)) for code in (0, 1)])

    def tally(self) -> ColumnCounts:
        """The site's term of the network's counts."""
        statuses = _whole(self.count_statuses()) if self.column.status_of else None
        return ColumnCounts(_whole(self.count_rows()), statuses, list(map(self._count_beside, self.equalities)))

    def _count_beside(self, criterion: Criterion) -> Integers:
        counts = np.zeros((2, CRITERION_BUCKETS), np.int64)
        if self.has_few_levels:
            counts[0] = _whole(self.count_levels(CRITERION_BUCKETS))
            counts[1] = counts[0] * self.are_many(criterion.names(self.column.table))
        return counts

    def _count_numbers(self, values: Floats) -> Floats:
        given = ~np.isnan(values)
        return self._count(histograms.cell_of(np.where(given, values, 0), CELLS), given, len(CELL_STARTS))

    def _count(self, cells: Integers, counted: Booleans, size: int) -> Floats:
        shares = None if self._shares is None else self._shares[counted]
        return np.bincount(cells[counted], shares, size).astype(np.float64)


def _whole(counts: AnyArray) -> Integers:
    return np.asarray(np.rint(counts), np.int64)


def buckets_of(levels: Sequence[str], size: int) -> Integers:
    """The bucket of each level among `size` buckets, by a fixed hash. Another would give a repeat new noise."""
    texts = (level.encode("utf-8", "surrogatepass") for level in levels)
    digests = (hashlib.blake2b(text, digest_size=4).digest() for text in texts)
    return np.array([int.from_bytes(digest) % size for digest in digests], np.int64)


def talliers_of(subject: Subject, floor: Floor) -> Iterator[Tallier]:
    """A tallier for each column in turn, so that only one column's values are held at a time."""
    usual = groups_if_any(subject.table)
    for column in subject.columns:
        groups = groups_if_any(column.table) if column.criteria else usual
        yield Tallier(column, groups, floor)


def groups_if_any(table: Table) -> Groups:
    """Each row's group, or None if the table has no such column, as rows to evaluate need not."""
    group = table.settings.group
    return groups_of(table) if group is not None and group in table else None
