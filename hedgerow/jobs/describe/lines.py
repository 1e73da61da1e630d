"""The groups of rows that the cohort table has figures of, which are called its *lines*.

The first line is everyone. Each `--by` column then *divides* the rows into a line for each of its named values, and a
last one for the rest, which is never shown. The lines of the first `--by` column, or else everyone, are the *parts*. In
a table with a small cell only they are summed exactly, since two exact totals of nearly the same rows could be
subtracted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow.data.rows import numbers_of
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor, Groups, count_units
from hedgerow.exchange.site import Site
from hedgerow.jobs.describe.variables import Variable
from hedgerow.storage.records import Booleans, Floats, Integers


@dataclass(frozen=True)
class Lines:
    """One site's rows, divided into the table's lines.

    Attributes
    ----------
    site, table, groups
        This site, its rows, and each row's group if the run has groups.
    by
        The `--by` columns.
    group_size
        The rows in the network's mean group, by which the noise on a sum over rows is scaled.
    """

    site: Site
    table: Table
    groups: Groups
    by: Sequence[Variable]
    group_size: float

    @property
    def floor(self) -> Floor:
        """The run's floor."""
        return Floor(self.table.settings.min_category_count)

    @cached_property
    def divisions(self) -> Integers:
        """Each line's division: 0 for everyone, and then the number of its `--by` column."""
        return np.repeat(np.arange(1 + len(self.by)), [1, *(len(column.levels) + 1 for column in self.by)])

    @property
    def are_parts(self) -> Booleans:
        """Which lines are the parts."""
        return np.asarray(self.divisions == min(len(self.by), 1))

    def __len__(self) -> int:
        return len(self.divisions)

    @property
    def of_rows(self) -> Integers:
        """Each row's line in each division, as (divisions, rows)."""

        def find() -> Integers:
            places = [np.minimum(column.slots_of(self.table), len(column.levels)) for column in self.by]
            firsts = np.searchsorted(self.divisions, np.arange(1 + len(self.by)))
            return np.asarray(np.array([np.zeros(len(self.table), np.int64), *places]) + firsts[:, None])

        return self.site.cached("lines", find)

    def count(self, slots: Integers, size: int, in_units: bool) -> Integers:
        """Count the rows, or the units, in each slot of each line. `slots` has each row's, perhaps by division."""
        cells = np.where(slots < 0, -1, self.of_rows * size + slots)
        counts = sum(count_units(own, len(self) * size, self.groups if in_units else None) for own in cells)
        return np.reshape(counts, (len(self), size))

    def values(self, name: str) -> list[tuple[Floats, Groups]]:
        """Give each line's values of a measurement in increasing order, with their groups."""
        numbers = numbers_of(self.table, name)
        order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
        chosen = [order[self.of_rows[division, order] == line] for line, division in enumerate(self.divisions)]
        return [(numbers[rows], None if self.groups is None else self.groups[rows]) for rows in chosen]
