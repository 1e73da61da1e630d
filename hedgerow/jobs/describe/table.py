"""Make the cohort table and the survival curves, in rounds 2 to 5 of a run. Round 1 has the introductions.

2. The sites count the rows that meet the criteria, and share a secret and their caps.
3. They count hashed categories, missing cells, and numbers in coarse cells. That settles the subgroups.
4. They name the levels, count each column's slots by subgroup, and count the numbers in finer cells.
5. They sum the measurements of each subgroup that has enough of them. A site that may adds its own figures.

A follow-up time is counted beside the last three, as `curves.py` says.

A column's rows are counted in *slots*: one for each named level, one for its other values, and one for its missing
cells. The floor counts *units*, which are rows or, under `--group`, groups.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from hedgerow.counting.categories import ValueNames
from hedgerow.counting.times import CurveGrid
from hedgerow.data.cells import value_key
from hedgerow.data.encoding import MISSING, OTHER
from hedgerow.data.left_out import list_left_out
from hedgerow.data.schema import Schema
from hedgerow.disclosure.tables import shown_rows
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.jobs.describe import figures
from hedgerow.jobs.describe.by_site import SiteColumn, SiteColumns
from hedgerow.jobs.describe.cohort import EVERYONE, Cell, Cohort, Figures, Group
from hedgerow.jobs.describe.counter import CohortCounter, CohortLayout, SlotCounts
from hedgerow.jobs.describe.curves import CurveCounts, Subgroups, curve_warnings, draw_curves
from hedgerow.jobs.describe.figures import MeasurementGrid, MeasurementSums
from hedgerow.jobs.describe.variables import Variable
from hedgerow.jobs.results import JobResult
from hedgerow.jobs.subgroups import pooled_note
from hedgerow.numerics.intervals import Json
from hedgerow.storage.records import Booleans, record


@record
class _SubgroupCounts:
    """The names of the categories, each variable's counts, and the last grids of the measurements and the times."""

    names: dict[str, ValueNames]
    counts: dict[str, list[SlotCounts]]
    grids: dict[str, MeasurementGrid]
    curve_grids: list[CurveGrid]


@record
class _SubgroupSums:
    """One measurement among everyone, and for each `--by` column among each subgroup that is summed."""

    everyone: MeasurementSums
    by: list[list[MeasurementSums]]


def describe_cohort(counter: CohortCounter) -> JobResult:
    """Describe the rows of all the sites. The result is the same at every site.

    Raises
    ------
    BadInput
        If no column is left to describe, or if a `--by` column or a follow-up time cannot be used.
    """
    site = counter.site
    layout = site.shared(counter.lay_out)
    if not layout.variables and not layout.follow_ups:
        raise BadInput(f"No column is left to describe.{list_left_out(layout.left_out)}")
    totals, shows = site.together(
        lambda: site.shared(_count_subgroups, counter, layout), lambda: site.once(SiteColumns(counter, layout).agree)
    )
    return site.shared(_CohortTable(counter, layout, totals).finish, shows)


def _count_subgroups(counter: CohortCounter, layout: CohortLayout) -> _SubgroupCounts:
    site, categories = counter.site, counter.categories(layout.secret.tobytes())
    names, counts, grids, *curve_grids = site.together(
        lambda: categories.names(list(layout.chosen.values())),
        lambda: site.sum(Release("counts by subgroup", "counts"), lambda: counter.count_slots(layout)),
        lambda: counter.refine(layout),
        *(partial(curve.refine, first) for curve, first in zip(counter.curves, layout.follow_ups, strict=True)),
    )
    return _SubgroupCounts(dict(zip(layout.chosen, names, strict=True)), counts, grids, curve_grids)


@dataclass(frozen=True)
class _CohortTable:
    """The last round, and the cells that follow from the totals."""

    counter: CohortCounter
    layout: CohortLayout
    totals: _SubgroupCounts

    @cached_property
    def levels(self) -> dict[str, dict[int, str]]:
        """The names of each variable's levels by their slots, in the order to show them."""
        names = self.totals.names
        return {
            variable.name: names[variable.name].by_place() if variable.kind == "category" else variable.code_names
            for variable in self.layout.variables
        }

    @cached_property
    def by(self) -> Subgroups:
        """Each `--by` column's subgroups by their slots. Names that could be confused start with their column's."""
        found: Subgroups = {}
        for column, shown in self.layout.shown.items():
            levels, rows = self.levels[column], self.totals.counts[column][0].rows[0]
            is_plain = len(self.layout.shown) == 1 and EVERYONE not in map(value_key, levels.values())
            hidden = self._hidden_overall(column)[:OTHER] | ~shown
            found[column] = {
                slot: Group(name if is_plain else f"{column}={name}", name, None if hidden[slot] else int(rows[slot]))
                for slot, name in levels.items()
            }
        return found

    def finish(self, shows: Booleans) -> JobResult:
        """Make the last round's sums, and draw everything from them. `shows` is what this site may show of its own."""
        counter, site, layout = self.counter, self.counter.site, self.layout
        curves = zip(counter.curves, self.totals.curve_grids, strict=True)
        sums, site_columns, *curve_counts = site.together(
            lambda: site.sum(Release("measurements by subgroup", "moments"), self._own_sums),
            lambda: SiteColumns(counter, layout).gather(shows, self.levels, self.totals.grids),
            *(partial(curve.count, grid, counter.unpooled_divisions(layout)) for curve, grid in curves),
        )
        cohort = self._cohort(sums, site_columns)
        survival, about_curves = self._survival(curve_counts)
        return JobResult(
            Schema((), (), (), layout.rows, dict(sorted(layout.left_out.items())), counter.floor),
            cohort=cohort,
            cohort_summary=cohort.summary(),
            survival=survival,
            warnings=(*self._hidden_subgroups(), *about_curves),
        )

    def _cohort(self, sums: dict[str, _SubgroupSums], site_columns: dict[str, SiteColumn | None]) -> Cohort:
        shown_columns = [column for column in site_columns.values() if column is not None]
        cells: list[Cell] = []
        errors = {variable.name: 0.0 for variable in self.layout.variables if variable.kind == "codes"}
        for variable in self.layout.variables:
            name, by_group = variable.name, self._count_figures(variable)
            if name in sums:
                statistics, error = self._statistics(name, sums[name])
                by_group = {
                    group: own | statistics.get(group, figures.NO_STATISTICS) for group, own in by_group.items()
                }
                errors[name] = max([error, *(column.quantile_errors.get(name, 0.0) for column in shown_columns)])
            for group, own in by_group.items():
                cells += figures.as_cells(group, name, own)

        by = {column: list(groups.values()) for column, groups in self.by.items()}
        group_names = [EVERYONE, *(group.name for groups in by.values() for group in groups)]
        places = {name: place for place, name in enumerate(group_names)}
        return Cohort(
            everyone=Group(EVERYONE, "All", self.layout.rows),
            by=by,
            cells=sorted(cells, key=lambda cell: places[cell.group]),
            sites=[Group(name, name, None if own is None else own.rows) for name, own in site_columns.items()],
            site_cells=[cell for column in shown_columns for cell in column.cells],
            quantile_errors=errors,
            units={name: unit for name, unit in self.counter.plan.units.items() if unit != "%"},  # read as fractions
        )

    def _hidden_overall(self, name: str) -> Booleans:
        """Which of a variable's slots are hidden among everyone. Ties go by name, as slots follow a secret hash."""
        levels, shown = list(self.levels[name]), self.layout.shown.get(name)
        slots, unit_counts = [*levels, OTHER, MISSING], self.totals.counts[name][0].unit_counts[0]
        pooled = None if shown is None else ~shown[levels]
        hidden = np.zeros(len(slots), dtype=bool)
        hidden[slots] = figures.hidden_overall(unit_counts[slots], self.counter.floor, pooled)
        return hidden

    def _count_figures(self, variable: Variable) -> dict[str, Figures]:
        """A variable's counts and percentages, by the group's name."""
        name, floor, levels = variable.name, self.counter.floor, self.levels[variable.name]
        everyone, *divided = self.totals.counts[name]
        overall, slots = self._hidden_overall(name), [*levels, OTHER, MISSING]
        found = {EVERYONE: figures.count_figures(variable, levels, everyone.rows[0], overall, floor)}
        for (column, groups), counts in zip(self.by.items(), divided, strict=True):
            if column == name:  # Two --by columns are crossed only once, or one table could fill the other's gaps.
                break
            shown, unit_counts = _sized(groups), counts.unit_counts
            with_rest = np.vstack([unit_counts[shown], unit_counts.sum(axis=0) - unit_counts[shown].sum(axis=0)])
            hidden = np.ones(unit_counts.shape, dtype=bool)
            hidden[np.ix_(shown, slots)] = figures.hidden_by_subgroup(with_rest[:, slots], floor, overall[slots])[:-1]
            for slot, group in groups.items():
                found[group.name] = figures.count_figures(variable, levels, counts.rows[slot], hidden[slot], floor)
        return found

    def _summed(self, name: str) -> list[list[int]]:
        """For each `--by` column, the slots of the subgroups whose values of a measurement may be summed."""
        found = []
        for groups, counts in zip(self.by.values(), self.totals.counts[name][1:], strict=True):
            shown, measured = _sized(groups), counts.unit_counts[:, OTHER]
            with_rest = np.append(measured[shown], measured.sum() - measured[shown].sum())
            safe = shown_rows(with_rest[:, None], self.counter.floor)
            found.append([slot for slot, is_safe in zip(shown, safe, strict=True) if is_safe and measured[slot]])
        return found

    def _own_sums(self) -> dict[str, _SubgroupSums]:
        counter, found = self.counter, {}
        for name, grid in self.totals.grids.items():
            has_enough = self.totals.counts[name][0].unit_counts[0, OTHER] >= counter.floor
            everyone = counter.sum_measurement(name, grid, slice(None) if has_enough else slice(0))
            by = [
                [counter.sum_measurement(name, grid, division.places == slot) for slot in slots]
                for division, slots in zip(counter.divisions(self.layout), self._summed(name), strict=True)
            ]
            found[name] = _SubgroupSums(everyone, by)
        return found

    def _statistics(self, name: str, sums: _SubgroupSums) -> tuple[dict[str, Figures], float]:
        """A measurement's statistics in the groups that may show them, and the greatest error of their quartiles."""
        grid, floor = self.totals.grids[name], self.counter.floor
        shown = {} if figures.is_telling(sums.everyone.unit_counts, floor) else {EVERYONE: sums.everyone}
        for groups, slots, subgroups in zip(self.by.values(), self._summed(name), sums.by, strict=True):
            for place in np.flatnonzero(figures.shown_statistics(subgroups, sums.everyone, floor)):
                shown[groups[slots[place]].name] = subgroups[place]
        found = {group: figures.measurement_figures(own, grid, floor) for group, own in shown.items()}
        greatest_error = max((error for _, error in found.values()), default=0.0)
        return {group: statistics for group, (statistics, _) in found.items()}, greatest_error

    def _survival(self, curve_counts: list[list[CurveCounts]]) -> tuple[Json, list[str]]:
        """Each follow-up time's entry in the metrics, and the warnings about them."""
        counter, entries, warnings = self.counter, {}, []
        horizon_was_asked = counter.table.settings.horizon is not None
        counted = zip(counter.curves, self.layout.follow_ups, self.totals.curve_grids, curve_counts, strict=True)
        for curve, first, grid, counts in counted:
            entry = {"event": curve.status, "unit": counter.plan.units.get(curve.name, "")}
            entries[curve.name] = entry | draw_curves(grid, counts, self.by, counter.floor, horizon_was_asked)
            warnings += curve_warnings(curve.name, entries[curve.name], first.untimed, self.by, counter.floor)
        return entries, warnings

    def _hidden_subgroups(self) -> list[str]:
        hidden = {column: [g.title for g in groups.values() if g.rows is None] for column, groups in self.by.items()}
        return [pooled_note(column, titles, self.counter.floor) for column, titles in hidden.items() if titles]


def _sized(groups: dict[int, Group]) -> list[int]:
    """The slots of the subgroups whose sizes are shown."""
    return [slot for slot, group in groups.items() if group.rows is not None]
