"""Each site's own columns of the cohort table. They travel unmasked, so the site suppresses them before they leave.

A site gives a column's counts whole or not at all, and likewise its statistics. Where it keeps them back, another site
does too, so that the total minus the shown sites has no small count.
"""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from hedgerow.data.rows import numbers_of
from hedgerow.disclosure.floor import count_units
from hedgerow.disclosure.withholding import floor_status, withhold
from hedgerow.exchange.protocol import FloorStatus
from hedgerow.exchange.releases import Release
from hedgerow.jobs.describe import figures
from hedgerow.jobs.describe.cohort import Cell
from hedgerow.jobs.describe.counter import CohortCounter, CohortLayout
from hedgerow.jobs.describe.figures import MeasurementGrid
from hedgerow.jobs.describe.variables import Variable
from hedgerow.storage.records import Booleans, Integers, record

_MOST_SITES = 100  # every site receives every other's column
_STATUSES: tuple[FloorStatus, ...] = get_args(FloorStatus)  # each travels as its place here, in one byte


@record
class SiteColumn:
    """What one site shows: its rows, its figures, and the greatest error of each measurement's quartiles."""

    rows: int
    cells: list[Cell]
    quantile_errors: dict[str, float]


@dataclass(frozen=True)
class SiteColumns:
    """One site's part in giving the table a column for each site. Each public method is one round, or none."""

    counter: CohortCounter
    layout: CohortLayout

    def agree(self) -> Booleans:
        """Agree whether this site may show the counts, and the statistics, of each variable, as (variables, 2)."""
        site = self.counter.site
        if not self._are_wanted:
            return np.zeros((0, 2), dtype=bool)
        said = site.gather(Release("who shows which columns", "status"), self._own_statuses)
        by_figure = np.array(list(said.values())).reshape(site.count, -1).T.tolist()
        shows = [site.index not in withhold([_STATUSES[code] for code in codes]) for codes in by_figure]
        return np.array(shows, dtype=bool).reshape(-1, 2)

    def gather(
        self, shows: Booleans, levels: dict[str, dict[int, str]], grids: dict[str, MeasurementGrid]
    ) -> dict[str, SiteColumn | None]:
        """Gather every site's column by the site's name, or None where a site withholds all of it.

        Parameters
        ----------
        shows
            What `agree` returned.
        levels
            The names of each variable's levels, by their slots.
        grids
            The last grid of each measurement.
        """
        if not self._are_wanted:
            return {}
        release = Release("cohort table", "own figures")
        return self.counter.site.gather(release, lambda: self._own_column(shows, levels, grids))

    @property
    def _are_wanted(self) -> bool:
        return 1 < self.counter.site.count <= _MOST_SITES and bool(self.layout.variables)

    def _own_column(
        self, shows: Booleans, levels: dict[str, dict[int, str]], grids: dict[str, MeasurementGrid]
    ) -> SiteColumn:
        counter, site, cells, errors = self.counter, self.counter.site, [], {}
        for variable, (shows_counts, shows_statistics) in zip(self.layout.variables, shows, strict=True):
            name, hidden = variable.name, np.full(variable.slots, not shows_counts)
            rows = np.bincount(counter.slots(self.layout, variable), minlength=variable.slots)
            found = figures.count_figures(variable, levels[name], rows, hidden, site.floor)
            if name in grids and shows_statistics:
                sums = counter.sum_measurement(name, grids[name])
                statistics, errors[name] = figures.measurement_figures(sums, grids[name], site.floor)
                found |= statistics
            elif name in grids:
                found |= figures.NO_STATISTICS
            cells += figures.as_cells(site.name, name, found)
        return SiteColumn(len(counter.table), cells, errors)

    def _own_statuses(self) -> Integers:
        """A site that lies within one subgroup could be subtracted from it, so it stands as one with few rows."""
        counter, variables = self.counter, self.layout.variables
        is_within_a_subgroup = any(len(np.unique(each.places)) == 1 for each in counter.divisions(self.layout))
        if counter.site.withheld or is_within_a_subgroup:
            return np.full((len(variables), 2), _STATUSES.index("few"), np.uint8)
        pairs = [(self._status_of_counts(each), self._status_of_statistics(each)) for each in variables]
        return np.array([[_STATUSES.index(status) for status in pair] for pair in pairs], np.uint8)

    def _status_of_counts(self, variable: Variable) -> FloorStatus:
        unit_counts = count_units(self.counter.slots(self.layout, variable), variable.slots, self.counter.groups)
        return floor_status(unit_counts[variable.held].tolist(), self.counter.site.floor)

    def _status_of_statistics(self, variable: Variable) -> FloorStatus:
        if variable.kind != "measurement":
            return "nothing"
        groups, floor = self.counter.groups, self.counter.site.floor
        values = numbers_of(self.counter.table, variable.name)
        distinct, codes = np.unique(values, return_inverse=True)
        by_value = count_units(np.where(np.isnan(values), -1, codes), len(distinct), groups)
        with_a_value = count_units(np.where(np.isnan(values), -1, 0), 1, groups)
        return floor_status([*with_a_value.tolist(), *figures.telling_counts(by_value, floor)], floor)
