"""Make the cohort table and the survival curves.

Three rounds settle the variables. In four more the sites *survey* the table: they find its large cells, its outliers
and whether it is rounded. The counts, the means and the curves are then found side by side, in six rounds. Quartiles
may take longer, so those of the lines that are plainly large do not wait for the survey.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from hedgerow.counting.distributions import Distribution
from hedgerow.data.cells import value_key
from hedgerow.data.left_out import list_left_out
from hedgerow.data.rows import groups_of
from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.disclosure.differences import Crowd
from hedgerow.disclosure.floor import Groups
from hedgerow.disclosure.published import Publication
from hedgerow.disclosure.tables import fewest_for_quartiles
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.describe import by_site, counts, figures
from hedgerow.jobs.describe.by_site import SiteColumn
from hedgerow.jobs.describe.cohort import EVERYONE, Cell, Cohort, Figures, Group
from hedgerow.jobs.describe.counts import KNOWN, Cells
from hedgerow.jobs.describe.curves import curve_warnings, find_curves, name_curves
from hedgerow.jobs.describe.follow_up import CurveCounter
from hedgerow.jobs.describe.lines import Lines
from hedgerow.jobs.describe.moments import Fences, MomentCounter, Moments
from hedgerow.jobs.describe.quartiles import QuartileCounter, Quartiles
from hedgerow.jobs.describe.variables import EVERY_ROW, Variable, agree_variables
from hedgerow.jobs.describe.weights import usual_weights, weighted_shares
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.results import JobResult
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.storage.records import Booleans, Floats, record

T = TypeVar("T")
_MARGIN = 10  # deviations of its noise, by which the count of rows is never short


def describe_cohort(site: Site, table: Table, plan: ColumnPlan, inputs: Inputs) -> JobResult:
    """Describe the rows of all the sites. The result is the same at every site.

    Raises
    ------
    BadInput
        If no column is left to describe, or if a `--by` column or a follow-up time cannot be used.
    """
    groups, floor = site.cached("groups", lambda: groups_of(table)), table.settings.min_category_count
    curves = [CurveCounter(site, table, groups, name) for name in plan.targets]
    variables, (group_size, most_rows), *follow_ups = site.together(
        lambda: site.shared(agree_variables, site, table, groups, plan, inputs.limits),
        lambda: site.shared(_measure_table, site, table, groups),
        *(partial(site.shared, curve.survey) for curve in curves),
    )
    if not variables.columns and not curves:
        raise BadInput(f"No column is left to describe.{list_left_out(variables.left_out)}")

    measurements = sum(each.kind == "measurement" for each in variables.columns)
    lines = Lines(site, table, groups, variables.columns[: variables.by], group_size, most_rows, measurements)
    counter = _TableCounter(lines, variables.columns)

    def stop_for_a_few(curve: CurveCounter) -> None:
        asked = inputs.contributions.values()
        if inputs.memory is not None and not all(each.accepts_any_risk for each in asked):
            curve.stop_for_a_few(lines.by, inputs.memory, Crowd.of(floor, *(each.floor for each in asked)))

    def after_survey() -> list[Any]:
        survey, are_early, weights, *_ = site.together(
            lambda: site.shared(counter.survey),
            counter.plainly_large,
            lambda: site.shared(usual_weights, lines) if lines.are_weighted else None,
            *(partial(site.shared, stop_for_a_few, curve) for curve in curves),
        )
        weighed = replace(lines, usual_weights=weights)
        return site.together(
            lambda: site.shared(replace(counter, lines=weighed).count, survey, are_early),
            *(
                partial(site.shared, find_curves, *own, weighed, survey.shown)
                for own in zip(curves, follow_ups, strict=True)
            ),
        )

    early, (totals, *found_curves) = site.together(lambda: site.shared(counter.early_quartiles), after_survey)

    def publish() -> JobResult:
        written = _WrittenTable(lines, variables.columns, totals.with_quartiles(early))
        units = {name: unit for name, unit in plan.units.items() if unit != "%"}  # those were read as fractions
        cohort, survival, warnings = replace(written.cohort(), units=units), {}, []
        for curve, follow_up, own in zip(curves, follow_ups, found_curves, strict=True):
            entry = name_curves(own, cohort.by)
            survival[curve.name] = {"event": curve.status, "unit": plan.units.get(curve.name, "")} | entry
            warnings += curve_warnings(curve.name, survival[curve.name], follow_up.untimed, cohort.by, floor)
        left_out = dict(sorted(variables.left_out.items()))
        return JobResult(
            Schema((), (), (), cohort.everyone.rows or 0, left_out, floor),
            cohort=cohort,
            cohort_summary=replace(cohort, cells=written.cells(are_rounded=False)).summary(),
            survival=survival,
            warnings=tuple(warnings),
        )

    return site.shared(publish)


def _measure_table(site: Site, table: Table, groups: Groups) -> tuple[float, int]:
    """About the rows in the network's mean group, and a bound on all its rows."""
    release = Release("rows and groups", "counts", per_row=1)
    rows, units = site.sum(release, lambda: (len(table), len(table if groups is None else np.unique(groups))))
    group_size = 1.0 if groups is None else max(rows / max(units, 1), 1.0)
    return group_size, int(max(rows, 0) + _MARGIN * site.noise(release))


@record
class _Totals:
    """All that was summed for the table.

    Attributes
    ----------
    counts
        Each variable's counts as they are shown, and last those of `EVERY_ROW`.
    shares
        With sampling weights, each variable's shares of them.
    shown
        How the counts are rounded.
    moments, quartiles
        Each measurement's, by its name.
    site_columns
        What each site shows of its own.
    """

    counts: list[Floats]
    shares: list[Floats] | None
    shown: Publication
    moments: dict[str, Moments]
    quartiles: dict[str, Quartiles]
    site_columns: dict[str, SiteColumn | None]

    def with_quartiles(self, early: list[Quartiles]) -> "_Totals":
        """Add each measurement's quartiles that were found early, which are of other lines."""
        joined = {
            name: Quartiles(np.fmax(own.values, other.values), np.fmax(own.errors, other.errors))
            for (name, own), other in zip(self.quartiles.items(), early, strict=True)
        }
        return replace(self, quartiles=joined)


@record
class _Survey:
    """What the sites know before any figure.

    Attributes
    ----------
    cells, shown, rounds_sites
        Each variable's cells, how their counts are rounded, and whether the sites' own are in any case.
    fences, dominated
        Those of each measurement.
    """

    cells: list[Cells]
    shown: Publication
    rounds_sites: bool
    fences: list[Fences]
    dominated: list[Booleans]


@dataclass(frozen=True)
class _TableCounter:
    """One site's part in the sums of the table."""

    lines: Lines
    columns: list[Variable]

    def survey(self) -> _Survey:
        lines, site, variables = self.lines, self.lines.site, [*self.columns, EVERY_ROW]
        summers = self._counters(MomentCounter)
        cells, fences, rounds_sites = site.together(
            lambda: site.shared(counts.find_large_cells, lines, variables),
            lambda: self._side_by_side(each.fences for each in summers.values()),
            lambda: by_site.must_round(lines, self.columns),
        )
        fenced = zip(summers.items(), fences, strict=True)
        shown, dominated = site.together(
            lambda: site.shared(counts.agree_rounding, lines, variables, cells),
            lambda: self._side_by_side(partial(each.dominated, own, cells[place]) for (place, each), own in fenced),
        )
        return _Survey(cells, shown, rounds_sites, fences, dominated)

    def early_quartiles(self) -> list[Quartiles]:
        pairs = zip(self._counters(QuartileCounter).values(), self.plainly_large(), strict=True)
        return self._side_by_side(partial(each.find, wanted, 2) for each, wanted in pairs)

    def count(self, survey: _Survey, early: Booleans) -> _Totals:
        lines, site, variables = self.lines, self.lines.site, [*self.columns, EVERY_ROW]
        cells, shown, summers = survey.cells, survey.shown, self._counters(MomentCounter)

        def count_and_weigh() -> tuple[list[Floats], list[Floats] | None]:
            rows = site.shared(counts.count_rows, lines, variables, cells, shown)
            return rows, site.shared(weighted_shares, lines, variables, rows, shown) if lines.are_weighted else None

        fewest = fewest_for_quartiles(lines.floor, lines.noise)
        late = zip(self._counters(QuartileCounter).items(), ~early & lines.are_named, strict=True)
        known = zip(summers.items(), survey.fences, survey.dominated, strict=True)
        (rows, shares), moments, quartiles, site_columns = site.together(
            count_and_weigh,
            lambda: self._side_by_side(
                partial(each.summarise, own, cells[at], out, shown) for (at, each), own, out in known
            ),
            lambda: self._side_by_side(
                partial(each.find, own & (cells[at].units >= fewest), 1) for (at, each), own in late
            ),
            lambda: by_site.gather_columns(lines, self.columns, survey.rounds_sites or not shown.is_exact),
        )
        names = [each.name for each in summers.values()]
        moments, quartiles = (dict(zip(names, each, strict=True)) for each in (moments, quartiles))
        return _Totals(rows, shares, shown, moments, quartiles, site_columns)

    def plainly_large(self) -> Booleans:
        """Which lines have enough of each measurement at one site alone. With weights, all must wait for the survey."""
        lines, measured = self.lines, [each for each in self.columns if each.distribution]

        def own() -> Booleans:
            units = np.array([counts.own_counts(lines, each, in_units=True)[:, KNOWN] for each in measured])
            return np.asarray((units >= fewest_for_quartiles(lines.floor, lines.noise)) & lines.are_named)

        if lines.are_weighted or not measured:
            return np.zeros((len(measured), len(lines)), bool)
        return lines.site.anywhere("enough values at one site", own)

    def _counters(self, kind: Callable[[Lines, str, Distribution], T]) -> dict[int, T]:
        """One for each measurement, by its place among the columns."""
        columns = enumerate(self.columns)
        return {place: kind(self.lines, each.name, each.distribution) for place, each in columns if each.distribution}

    def _side_by_side(self, steps: Iterable[Callable[[], T]]) -> list[T]:
        return self.lines.site.together(*(partial(self.lines.site.shared, step) for step in steps))


@dataclass(frozen=True)
class _WrittenTable:
    """The cells that follow from the totals."""

    lines: Lines
    columns: list[Variable]
    totals: _Totals

    @property
    def shown(self) -> Publication:
        return self.totals.shown

    @cached_property
    def groups(self) -> dict[int, Group]:
        """The lines that are shown. Names that could be confused start with their column's."""
        sizes, by = self.totals.counts[-1], self.lines.by
        names = {0: (EVERYONE, "All")}
        for division, column in enumerate(by, 1):
            is_plain = len(by) == 1 and EVERYONE not in map(value_key, column.levels)
            for line, level in zip(np.flatnonzero(self.lines.divisions == division), column.levels, strict=False):
                names[int(line)] = level if is_plain else f"{column.name}={level}", level
        rows = [None if np.isnan(size) else int(size) for size in sizes[:, KNOWN]]
        return {line: Group(*own, rows[line]) for line, own in names.items()}

    def cells(self, are_rounded: bool) -> list[Cell]:
        """Every group's cells. A `--by` column has none in its own subgroups, or in those of a later one."""
        cells = []
        for line, group in self.groups.items():
            for place, variable in enumerate(self.columns):
                if place >= len(self.lines.by) or self.lines.divisions[line] <= place:
                    own, moments = self._figures(place, line), self.totals.moments.get(variable.name)
                    own = figures.rounded(own, self._figures(place, 0), moments is None) if are_rounded else own
                    decimals = None if moments is None else int(moments.decimals[line])
                    cells += figures.as_cells(group.name, variable.name, own, decimals)
        return cells

    def cohort(self) -> Cohort:
        by = {
            column.name: [group for line, group in self.groups.items() if self.lines.divisions[line] == division]
            for division, column in enumerate(self.lines.by, 1)
        }
        errors = {variable.name: 0.0 for variable in self.columns if variable.kind == "codes" and self.shown.is_exact}
        for name, quartiles in self.totals.quartiles.items():
            errors[name] = float(f"{np.nan_to_num(quartiles.errors[list(self.groups)]).max():.2g}")
        sites = self.totals.site_columns
        return Cohort(
            everyone=self.groups[0],
            by=by,
            cells=self.cells(are_rounded=True),
            sites=[Group(name, name, None if own is None else own.rows) for name, own in sites.items()],
            site_cells=[cell for own in sites.values() if own is not None for cell in own.cells],
            quantile_errors=errors,
            rounded_to=self.shown.step,
            has_noisy_counts=bool(self.lines.noise) and not self.shown.is_exact,
            weighted_by=self.lines.table.settings.sampling_weight,
            has_noisy_means=any(own.is_noisy for own in self.totals.moments.values()),
        )

    def _figures(self, place: int, line: int) -> Figures:
        variable, own, totals = self.columns[place], self.totals.counts[place], self.totals
        statistics = np.full(len(figures.STATISTICS), np.nan)
        if variable.name in totals.moments:
            statistics = np.append(
                totals.moments[variable.name].values[line], totals.quartiles[variable.name].values[line]
            )
        shares = None if totals.shares is None else totals.shares[place][line]
        return figures.figures_of(variable, own[line], statistics, shares)
