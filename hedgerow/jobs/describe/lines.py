"""The groups of rows that the cohort table has figures of, which are called its *lines*.

The first line is everyone. Each `--by` column then *divides* the rows into a line for each of its named values, and a
last one for the rest, which is never shown. The lines of the first `--by` column, or else everyone, are the *parts*.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from hedgerow.data.rows import numbers_of
from hedgerow.data.table import Table
from hedgerow.data.weights import weights_of
from hedgerow.disclosure.floor import Floor, Groups, count_units, group_sizes
from hedgerow.exchange.comparisons import blurred
from hedgerow.exchange.releases import Release
from hedgerow.exchange.roles import is_exposed
from hedgerow.exchange.site import Site
from hedgerow.jobs.describe.variables import Variable
from hedgerow.numerics.sums import sum_by
from hedgerow.storage.records import Booleans, Floats, Integers

T = TypeVar("T")
MOST_COMPARISONS = 2**20  # in one round, of one kind of figure
_FEWEST_PIECES, _MOST_PIECES = 32, 256
_UNITS = Release("counts by subgroup", "counts", per_row=1)


@dataclass(frozen=True)
class Lines:
    """One site's rows, divided into the table's lines.

    Attributes
    ----------
    site, table, groups
        This site, its rows, and each row's group if the run has groups.
    by
        The `--by` columns.
    group_size, most_rows
        About the rows in the network's mean group, and a bound on all its rows.
    measurements
        The number of the table's measurements.
    usual_weights
        In a run with sampling weights, about each line's mean weight.
    """

    site: Site
    table: Table
    groups: Groups
    by: Sequence[Variable]
    group_size: float
    most_rows: int
    measurements: int
    usual_weights: Floats | None = None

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

    @property
    def are_named(self) -> Booleans:
        """Which lines are not the rest of a `--by` column."""
        return np.append(True, np.diff(self.divisions[1:], append=0) == 0)

    @property
    def are_weighted(self) -> bool:
        """Whether the run has sampling weights."""
        return self.table.settings.sampling_weight is not None

    @property
    def pieces(self) -> int:
        """How many pieces one search may cut a bracket into. A wide table has fewer, and so takes more rounds."""
        return int(np.clip(MOST_COMPARISONS // max(len(self) * self.measurements, 1), _FEWEST_PIECES, _MOST_PIECES))

    @property
    def noise(self) -> float:
        """The noise on a count of units before it is compared. There is none where the comparisons are secret."""
        return self.site.noise(_UNITS) * (is_exposed(self.site) and self.floor.is_small(1))

    def blurred(self, counts: T, draw: str, in_rows: bool = False) -> T:
        """Add this site's share of that `noise` to some counts. For counts of rows, it follows its largest group."""
        if not self.noise:
            return counts
        largest = group_sizes(self.groups).max(initial=1) if in_rows and self.groups is not None else 1
        return blurred(self.site, replace(_UNITS, per_row=float(largest)), counts, draw)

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

    def weights(self, line: int) -> Floats:
        """Give each row's weight, on a scale on which those of this line are about 1."""
        weights = weights_of(self.table)
        if weights is None or self.usual_weights is None:
            return np.ones(len(self.table))
        return np.asarray(weights / self.usual_weights[line])

    def weigh(self, slots: Integers, size: int) -> Floats:
        """Add up the weights in each slot of each line."""
        members = [self.of_rows[division] == line for line, division in enumerate(self.divisions)]
        return np.array([sum_by(slots[own], self.weights(line)[own], size) for line, own in enumerate(members)])

    def numbers(self, name: str) -> Floats:
        """Give each row's value of a measurement."""
        return numbers_of(self.table, name)

    def rows_by_value(self, name: str) -> list[Integers]:
        """Give each line's rows that have a value of a measurement, in increasing order of that value."""
        numbers = self.numbers(name)
        order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
        return [order[self.of_rows[division, order] == line] for line, division in enumerate(self.divisions)]
