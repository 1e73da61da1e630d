"""Each site's own columns of the cohort table. They travel unmasked, so the site suppresses them before they leave.

A site gives a column's counts whole or not at all, and likewise its statistics. Where it keeps them back, another site
does too, so that the total minus the shown sites has no small count.
"""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from hedgerow.data.rows import numbers_of
from hedgerow.disclosure.floor import count_units
from hedgerow.exchange.releases import Release
from hedgerow.exchange.withholding import FloorStatus, floor_status, withhold
from hedgerow.jobs.describe import figures
from hedgerow.jobs.describe.cohort import Cell
from hedgerow.jobs.describe.counting import Counter, Grid, Layout
from hedgerow.jobs.describe.variables import Variable
from hedgerow.storage.records import Booleans, Integers, record

MOST_SITES = 100
_FLOOR_STATUSES: tuple[FloorStatus, ...] = get_args(FloorStatus)


@record
class SiteColumn:
    """What one site shows."""

    rows: int
    cells: list[Cell]
    quantile_errors: dict[str, float]


@dataclass(frozen=True)
class OwnFigures:
    """One site's part."""

    counter: Counter
    layout: Layout

    @property
    def wanted(self) -> bool:
        return 1 < self.counter.site.count <= MOST_SITES and bool(self.layout.variables)

    def own_unit_counts(self, variable: Variable) -> Integers:
        return count_units(self.counter.slots(self.layout, variable), variable.slots, self.counter.groups)

    def agree(self) -> Booleans:
        """Which counts and statistics this site may show, as (variables, 2)."""
        site = self.counter.site
        if not self.wanted:
            return np.zeros((0, 2), dtype=bool)
        said = site.gather(Release("who shows which columns", "status"), self._floor_statuses)
        floor_statuses = np.array(list(said.values())).reshape(site.count, -1).T.tolist()
        shows = [site.index not in withhold([_FLOOR_STATUSES[code] for code in own]) for own in floor_statuses]
        return np.array(shows, dtype=bool).reshape(-1, 2)

    def column(self, shows: Booleans, levels: dict[str, dict[int, str]], grids: dict[str, Grid]) -> SiteColumn:
        counter, cells, errors = self.counter, [], {}
        for variable, (counts, statistics) in zip(self.layout.variables, shows, strict=True):
            name, hidden = variable.name, np.full(variable.slots, not counts)
            rows = np.bincount(counter.slots(self.layout, variable), minlength=variable.slots)
            found = figures.count_figures(variable, levels[name], rows, hidden, counter.site.floor)
            if name in grids and statistics:
                grid = grids[name]
                spread = counter.own_spread(name, grid)
                more, errors[name] = figures.spread_figures(spread, grid.bounds, grid.exponent, counter.site.floor)
                found |= more
            elif name in grids:
                found |= figures.NO_FIGURES
            cells += [Cell(counter.site.name, name, *each) for each in figures.in_table_order(found)]
        return SiteColumn(len(counter.table), cells, errors)

    def _floor_statuses(self) -> Integers:
        """A site that lies within one subgroup could be subtracted from it, so it stands as one with few rows."""
        counter, floor = self.counter, self.counter.site.floor
        divisions = counter.divisions(self.layout)[1:]
        if counter.site.withheld or any(len(np.unique(each.places)) == 1 for each in divisions):
            return np.full((len(self.layout.variables), 2), _FLOOR_STATUSES.index("few"), np.uint8)
        pairs = [
            (floor_status(self.own_unit_counts(variable)[variable.held].tolist(), floor), self._of_statistics(variable))
            for variable in self.layout.variables
        ]
        return np.array([list(map(_FLOOR_STATUSES.index, pair)) for pair in pairs], np.uint8)

    def _of_statistics(self, variable: Variable) -> FloorStatus:
        if variable.kind != "measurement":
            return "nothing"
        values, floor = numbers_of(self.counter.table, variable.name), self.counter.site.floor
        distinct, codes = np.unique(values, return_inverse=True)
        unit_counts = count_units(np.where(np.isnan(values), -1, codes), len(distinct), self.counter.groups)
        present = count_units(np.where(np.isnan(values), -1, 0), 1, self.counter.groups)
        return floor_status([*present.tolist(), *figures.telling_counts(unit_counts, floor)], floor)
