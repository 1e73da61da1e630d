"""One site's part in the four exchanges of `describe`.

1. The criteria are counted, and the sites share a hash key and their caps.
2. They count hashed categories, missing cells, and numbers in coarse cells. That settles the subgroups.
3. They name the levels, count each column's slots by subgroup, and count the numbers in finer cells.
4. They sum the measurements of each subgroup that has enough of them. A site that may adds its own figures.

A follow-up time is counted beside the last three, as `follow_up.py` says.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hedgerow.counting import numbers as histograms
from hedgerow.counting import quantiles
from hedgerow.counting.exact_moments import moment_words
from hedgerow.counting.numbers import Cells
from hedgerow.counting.quantiles import Bounds
from hedgerow.data.cells import name_key
from hedgerow.data.left_out import LeftOut
from hedgerow.data.rows import groups_of, numbers_of
from hedgerow.data.schema import MOST_LEVELS
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Groups, count_units
from hedgerow.disclosure.tables import shown_rows
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.describe.figures import Spread
from hedgerow.jobs.describe.follow_up import FollowUpCounter, TimeCounts
from hedgerow.jobs.describe.variables import Variable, exponent_of, number_variable, table_order
from hedgerow.jobs.inclusion import before_criteria, count_included
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.jobs.schema.limits import Limits, agree_caps
from hedgerow.jobs.schema.naming import Chosen, Naming
from hedgerow.jobs.schema.numbers import count_cells
from hedgerow.jobs.subgroups import Division, by_columns, check_subgroups
from hedgerow.numerics.intervals import Json
from hedgerow.storage.records import AnyArray, Booleans, Integers, record


@record
class Layout:
    """What two exchanges settle. `shown` says, for each `--by` column, which of its values are not pooled."""

    inclusion: Json
    secret: AnyArray
    rows: int
    variables: list[Variable]
    chosen: dict[str, Chosen]
    shown: dict[str, Booleans]
    coarse: dict[str, Cells]
    decimals: dict[str, int | None]
    times: list[TimeCounts]
    left_out: dict[str, LeftOut]

    def named(self, kind: str) -> list[str]:
        return [variable.name for variable in self.variables if variable.kind == kind]


@record
class Grid:
    """The cells in which a measurement is counted last, and a power of two above its values."""

    cells: Cells
    bounds: Bounds
    exponent: int


@dataclass(frozen=True)
class Counter:
    """`table` is a `described_table`."""

    site: Site
    table: Table
    plan: ColumnPlan
    limits: Limits

    @cached_property
    def groups(self) -> Groups:
        return self.site.cached("groups", lambda: groups_of(self.table))

    @property
    def floor(self) -> int:
        return self.table.settings.min_category_count

    @property
    def follow_ups(self) -> list[FollowUpCounter]:
        return [FollowUpCounter(self.site, self.table, self.groups, name) for name in self.plan.targets]

    def lay_out(self) -> Layout:
        """The first two exchanges."""
        site, table, plan = self.site, self.table, self.plan
        inclusion, secret, (most, _), extent = site.together(
            lambda: count_included(site, table),
            site.secret,
            lambda: agree_caps(site, self.limits, table.settings),
            lambda: site.sum(Release("table sizes", "counts"), self._own_extent),
        )
        numbers = [(name, "") for name in plan.numbers]
        found, (rows, missing, longer), cells, *times = site.together(
            lambda: self.naming(secret).choose(extent, min(most, MOST_LEVELS)),
            lambda: site.sum(Release("missing cells and decimals", "counts"), self._own_sizes),
            lambda: count_cells(site, table, numbers, self.groups, [histograms.coarse_grid()] * len(numbers)),
            *(each.count_coarsely for each in self.follow_ups),
        )
        chosen, coarse = dict(zip(plan.categories, found, strict=True)), dict(zip(plan.numbers, cells, strict=True))
        decimals = {name: quantiles.decimals_from(own) for name, own in zip(plan.numbers, longer, strict=True)}
        shown, spelling = {}, {name_key(name): name for name in plan.categories}
        for name in (spelling.get(name_key(each), each) for each in by_columns(table)):
            if name not in chosen:
                raise BadInput(f"--by {name!r} cannot make subgroups, since it is an identifier. Choose another.")
            check_subgroups(name, own := chosen[name], self.floor)
            shown[name] = shown_rows(np.append(own.unit_counts, own.others + missing[name])[:, None], self.floor)
        unnamed = [name for name, own in chosen.items() if own.unit_counts.sum() <= 0.05 * own.others and own.others]
        reason = LeftOut("rare_values", self.floor)
        variables = {
            name: Variable(name, "category", len(own.unit_counts), np.zeros(0), own.others > 0)
            for name, own in chosen.items()
        }
        variables |= {name: number_variable(name, own, decimals[name], self.floor) for name, own in coarse.items()}
        variables |= {name: Variable(name, "date", 0, np.zeros(0), True) for name in plan.dates}
        order = [name for name in table_order(plan, [*shown, *table.settings.use]) if name not in unnamed]
        left_out, key = plan.left_out | dict.fromkeys(unnamed, reason), np.frombuffer(secret, np.uint8)
        kept = [replace(variables[name], has_missing=missing[name] > 0) for name in order]
        return Layout(inclusion, key, rows, kept, chosen, shown, coarse, decimals, times, left_out)

    def naming(self, secret: bytes) -> Naming:
        return Naming(self.site, self.table, self.groups, self.plan.categories, self.limits.own_floor, secret)

    def slots(self, layout: Layout, variable: Variable) -> Integers:
        """Each row's slot."""
        if variable.kind == "category":
            return np.asarray(self._codes(layout, variable.name) % variable.slots)
        return variable.slots_of(numbers_of(self.table, variable.name, "date" * (variable.kind == "date")))

    def divisions(self, layout: Layout) -> list[Division]:
        """All the rows as one, and then by each `--by` column."""
        by = (Division.of(self._codes(layout, name), shown) for name, shown in layout.shown.items())
        return self.site.cached("divisions", lambda: [Division(np.zeros(len(self.table), np.int64), 0), *by])

    def subgroups(self, layout: Layout) -> list[tuple[Integers, int]]:
        """As `divisions`, with each row's slot and the number of slots. None is pooled, since a test reads them all."""
        variables = {variable.name: variable for variable in layout.variables}
        by = [(self.slots(layout, variables[name]), variables[name].slots) for name in layout.shown]
        return [(np.zeros(len(self.table), np.int64), 1), *by]

    def own_slots(self, layout: Layout) -> list[list[Integers]]:
        """For each variable and division, an array of shape (rows and holders, subgroups, slots)."""
        return [
            [self._count(own, variable.slots, division) for division in self.divisions(layout)]
            for variable in layout.variables
            for own in [self.slots(layout, variable)]
        ]

    def refine(self, layout: Layout) -> dict[str, Grid]:
        """Each measurement's last grid, after one exchange."""
        site, floor, names = self.site, self.floor, layout.named("measurement")
        coarse = [layout.coarse[name] for name in names]
        exponents = list(map(exponent_of, names, coarse))
        budget = histograms.cell_budget(len(names) * (1 + sum(int(own.sum()) for own in layout.shown.values())))

        def own_moments() -> list[Integers]:
            runs = [cells.fullest() if histograms.has_moments(cells, floor) else (0, 0) for cells in coarse]
            return [
                histograms.moments(numbers_of(self.table, name), run) for name, run in zip(names, runs, strict=True)
            ]

        grids = [histograms.cut(cells, budget, floor) for cells in coarse]
        finer, moments = site.together(
            partial(count_cells, site, self.table, [(name, "") for name in names], self.groups, grids),
            lambda: site.sum(Release("fullest cells", "moments"), own_moments),
        )
        found = {}
        for name, first, cells, words, exponent in zip(names, coarse, finer, moments, exponents, strict=True):
            last = histograms.zoomed(histograms.cut(cells, budget, floor), first, words, budget, floor)
            found[name] = Grid(last, Bounds.of(last, cells, layout.decimals[name]), exponent)
        return found

    def own_spread(self, name: str, grid: Grid, rows: Booleans | slice = slice(None)) -> Spread:
        values = numbers_of(self.table, name)[rows]
        cells, size = histograms.cell_of(values, grid.cells), len(grid.cells.starts)
        unit_counts = count_units(cells, size, None if self.groups is None else self.groups[rows])
        return Spread(count_units(cells, size, None), unit_counts, moment_words(values[cells >= 0], grid.exponent))

    def _codes(self, layout: Layout, name: str) -> Integers:
        return self.naming(layout.secret.tobytes()).codes(self.plan.categories.index(name), layout.chosen[name])

    def _count(self, slots: Integers, size: int, division: Division) -> Integers:
        cells, shape = division.places * size + slots, (division.count + 1, size)
        return np.array([count_units(cells, shape[0] * size, each).reshape(shape) for each in (None, self.groups)])

    def _own_extent(self) -> Integers:
        """Of all the rows, since it travels before the criteria have been held to the floor."""
        whole = before_criteria(self.table)
        return replace(self.naming(b""), table=whole, groups=groups_of(whole)).extent()

    def _own_sizes(self) -> tuple[int, dict[str, int], list[Integers]]:
        table, plan = self.table, self.plan
        missing = {
            name: int(count_units(table.filled(name).astype(np.int64), 2, self.groups)[0])
            for name in (*plan.numbers, *plan.dates, *plan.categories)
        }
        return len(table), missing, [quantiles.longer_than(numbers_of(table, name)) for name in plan.numbers]
