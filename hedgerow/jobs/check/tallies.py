"""The counts by which one site's column is compared with the other sites'.

They need no schema, so every job can ask for them. Numbers fall in the fixed cells of the first histogram. Categories
fall in buckets, by a hash whose key the coordinator lacks.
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
from hedgerow.disclosure.floor import Groups, count_units
from hedgerow.jobs.check.subject import CheckedColumn, Subject
from hedgerow.jobs.own_figures import units_among
from hedgerow.storage.records import Booleans, Floats, Integers, record

CELLS = histograms.coarse_grid()
CELL_STARTS = histograms.values_of(CELLS.starts)
BUCKETS = 1024  # two of a column's few levels then share one in about one run of 200, which can hide a difference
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
        For each criterion with = or !=, if the column has few levels: the rows in each bucket, and the sites that hold
        both a level of that bucket and the criterion's value.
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
    key
        The key of the hash, which the sites share.
    least_sent
        A level is counted for the others only if this many rows, or groups, hold it: the floor of the site's policy.
    floor
        The fewest rows, or groups, behind anything that the site quotes.
    """

    column: CheckedColumn
    groups: Groups
    key: bytes
    least_sent: int
    floor: int

    @cached_property
    def numbers(self) -> Floats:
        """Each row's number, or NaN."""
        return self.column.numbers()

    @cached_property
    def categories(self) -> tuple[Integers, list[str]]:
        """Each row's place among the levels, or -1, and those levels."""
        return self.column.categories()

    @cached_property
    def level_unit_counts(self) -> Integers:
        """The rows, or groups, that hold each level."""
        codes, levels = self.categories
        return count_units(codes, len(levels), self.groups)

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

    def buckets(self, levels: Sequence[str], size: int = BUCKETS) -> Integers:
        """The bucket of each level."""
        return buckets_of(levels, self.key, size)

    def count_levels(self, least: int = 1, size: int = BUCKETS) -> Integers:
        """The rows in each bucket, of the levels that `least` rows or groups hold. Free text has none."""
        codes, levels = self.categories
        if len(levels) > BUCKETS:
            return np.zeros(size, np.int64)
        rows = np.where(self.level_unit_counts >= least, count_units(codes, len(levels), None), 0)
        return np.bincount(self.buckets(levels, size), rows, size).astype(np.int64)

    def tally(self) -> ColumnCounts:
        """The site's term of the network's counts."""
        column = self.column
        rows = histograms.count_rows(self.numbers, CELLS) if column.is_number else self.count_levels(self.least_sent)
        statuses = count_statuses(column) if column.status_of else None
        return ColumnCounts(rows, statuses, list(map(self._count_beside, self.equalities)))

    def _count_beside(self, criterion: Criterion) -> Integers:
        counts = np.zeros((2, CRITERION_BUCKETS), np.int64)
        if self.has_few_levels:
            counts[0] = self.count_levels(self.least_sent, CRITERION_BUCKETS)
            if criterion.names(self.column.table).any():
                counts[1] = self.count_levels(self.floor, CRITERION_BUCKETS) > 0
        return counts


def buckets_of(levels: Sequence[str], key: bytes, size: int) -> Integers:
    """The bucket of each level among `size` buckets, by a hash under the key that the sites share."""
    texts = (level.encode("utf-8", "surrogatepass") for level in levels)
    digests = (hashlib.blake2b(text, key=key, digest_size=4).digest() for text in texts)
    return np.array([int.from_bytes(digest) % size for digest in digests], np.int64)


def count_statuses(status: CheckedColumn) -> Integers:
    """The censored rows and the events in each cell of time."""
    times, codes = numbers_of(status.table, status.status_of), status.categories()[0]
    return np.array([histograms.count_rows(times[codes == code], CELLS) for code in (0, 1)])


def talliers_of(subject: Subject, key: bytes, least_sent: int, floor: int) -> Iterator[Tallier]:
    """A tallier for each column in turn, so that only one column's values are held at a time."""
    usual = groups_if_any(subject.table)
    for column in subject.columns:
        groups = groups_if_any(column.table) if column.criteria else usual
        yield Tallier(column, groups, key, least_sent, floor)


def groups_if_any(table: Table) -> Groups:
    """Each row's group, or None if the table has no such column, as rows to evaluate need not."""
    group = table.settings.group
    return groups_of(table) if group is not None and group in table else None
