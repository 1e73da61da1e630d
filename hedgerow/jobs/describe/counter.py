"""One site's counts for the cohort table. `table.py` has the order of the rounds in which they are summed.

A column's rows are counted in *slots*: one for each named level, one for its other values, and one for its missing
cells. The floor counts *units*, which are rows or, under `--group`, groups.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hedgerow.counting import numbers
from hedgerow.counting.categories import CategoryCounter, ChosenValues, are_too_rare
from hedgerow.counting.numbers import Bounds, NumberCells, NumberColumn, NumberCounter
from hedgerow.data.cells import name_key, natural
from hedgerow.data.left_out import LeftOut
from hedgerow.data.rows import groups_of, numbers_of
from hedgerow.data.schema import MOST_LEVELS
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Groups, count_units
from hedgerow.disclosure.tables import shown_rows
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.describe.curves import CurveCounter, FirstCount
from hedgerow.jobs.describe.figures import MeasurementGrid, MeasurementSums
from hedgerow.jobs.describe.variables import Division, Variable
from hedgerow.jobs.inclusion import before_criteria
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.jobs.schema.limits import Limits, agree_caps
from hedgerow.jobs.subgroups import by_columns, check_subgroups
from hedgerow.storage.records import AnyArray, Booleans, Integers, record


@record
class CohortLayout:
    """What rounds 2 and 3 settle. The dicts go by the column's name.

    Attributes
    ----------
    secret
        The secret under which the sites hash their categories.
    rows
        The rows at all the sites.
    variables
        The columns of the table, in its order.
    chosen
        The values of each categorical column that will be named.
    shown
        For each `--by` column, which of those values are subgroups of their own. The others are pooled.
    coarse, decimals
        The first histogram of each column of numbers, and its decimals if it is rounded.
    follow_ups
        The first count of each follow-up time.
    left_out
        Why each other column is not described.
    """

    secret: AnyArray
    rows: int
    variables: list[Variable]
    chosen: dict[str, ChosenValues]
    shown: dict[str, Booleans]
    coarse: dict[str, NumberCells]
    decimals: dict[str, int | None]
    follow_ups: list[FirstCount]
    left_out: dict[str, LeftOut]


@record
class SlotCounts:
    """One variable's rows and units in each slot of each subgroup. Both have the shape (subgroups, slots)."""

    rows: Integers
    unit_counts: Integers


@dataclass(frozen=True)
class CohortCounter:
    """One site's part in the sums of `describe`.

    Attributes
    ----------
    site
        This site.
    table
        Its rows, as `described_table` gives them.
    plan
        The columns and their types.
    limits
        This site's own limits.
    """

    site: Site
    table: Table
    plan: ColumnPlan
    limits: Limits

    @property
    def groups(self) -> Groups:
        return self.site.cached("groups", lambda: groups_of(self.table))

    @property
    def floor(self) -> int:
        return self.table.settings.min_category_count

    @property
    def curves(self) -> list[CurveCounter]:
        """The counter of each follow-up time."""
        return [CurveCounter(self.site, self.table, self.groups, name) for name in self.plan.targets]

    def lay_out(self) -> CohortLayout:
        """Settle the table's columns and subgroups, in two rounds.

        Raises
        ------
        BadInput
            If a `--by` column cannot make subgroups.
        """
        site, table, plan = self.site, self.table, self.plan
        secret, caps, extent = site.together(
            site.secret,
            lambda: agree_caps(site, self.limits, table.settings),
            lambda: site.sum(Release("table sizes", "counts"), self._own_extent),
        )
        values, (rows, missing, longer), histograms, *follow_ups = site.together(
            lambda: self.categories(secret).choose(extent, min(caps.max_levels, MOST_LEVELS)),
            lambda: site.sum(Release("missing cells and decimals", "counts"), self._own_sizes),
            self._numbers(plan.numbers).count_coarsely,
            *(curve.count_coarsely for curve in self.curves),
        )
        chosen = dict(zip(plan.categories, values, strict=True))
        coarse = dict(zip(plan.numbers, histograms, strict=True))
        decimals = {name: numbers.decimals_from(own) for name, own in zip(plan.numbers, longer, strict=True)}
        shown = self._shown_subgroups(chosen, missing)

        left_out = dict(plan.left_out)
        variables = [
            *(
                Variable.of_numbers(name, coarse[name], decimals[name], self.floor, missing[name] > 0)
                for name in coarse
            ),
            *(Variable.of_dates(name, missing[name] > 0) for name in plan.dates),
        ]
        for name, own in chosen.items():
            if own.others and are_too_rare(named=own.unit_counts.sum(), unnamed=own.others):
                left_out[name], chosen[name] = LeftOut("rare_values", self.floor), own.unnamed()
            else:
                variables.append(Variable.of_categories(name, own, missing[name] > 0))
        variables = _in_table_order(variables, first=[*shown, *table.settings.use])
        key = np.frombuffer(secret, np.uint8)
        return CohortLayout(key, rows, variables, chosen, shown, coarse, decimals, follow_ups, left_out)

    def refine(self, layout: CohortLayout) -> dict[str, MeasurementGrid]:
        """Settle each measurement's last grid, in one round.

        Raises
        ------
        BadInput
            If a number is too large to be summed.
        """
        names = [variable.name for variable in layout.variables if variable.kind == "measurement"]
        exponents = [_exponent_above(name, layout.coarse[name]) for name in names]
        subgroups = sum(int(shown.sum()) for shown in layout.shown.values())
        budget = numbers.cell_budget(len(names) * (1 + subgroups))
        refined = self._numbers(names).refine([layout.coarse[name] for name in names], budget)
        return {
            name: MeasurementGrid(own.last, Bounds.of(own.last, own.counted, layout.decimals[name]), exponent)
            for name, own, exponent in zip(names, refined, exponents, strict=True)
        }

    def categories(self, secret: bytes) -> CategoryCounter:
        """Return the counter of the categorical columns."""
        return CategoryCounter(self.site, self.table, self.groups, self.plan.categories, self.limits.own_floor, secret)

    def slots(self, layout: CohortLayout, variable: Variable) -> Integers:
        """Return each row's slot of a variable."""
        if variable.kind == "category":
            codes = self._codes(layout, variable.name)
            return np.where(codes < 0, codes + variable.slots, codes)  # OTHER (-2) and MISSING (-1) are the last two
        return variable.slots_of(numbers_of(self.table, variable.name, "date" if variable.kind == "date" else ""))

    def everyone(self) -> Division:
        """Return all the rows as one subgroup."""
        return Division(np.zeros(len(self.table), np.int64), 1)

    def divisions(self, layout: CohortLayout) -> list[Division]:
        """Divide the rows by each `--by` column. A value that is not shown is pooled in a last subgroup."""

        def pooled(name: str, shown: Booleans) -> Division:
            codes, rest = self._codes(layout, name), len(shown)
            is_shown = np.append(shown, [False, False])[codes]  # nor are the other values and the missing cells
            return Division(np.where(is_shown, codes, rest), rest + 1)

        return self.site.cached("divisions", lambda: [pooled(name, shown) for name, shown in layout.shown.items()])

    def unpooled_divisions(self, layout: CohortLayout) -> list[Division]:
        """Return everyone, and then the rows by the slots of each `--by` column, as the log-rank test needs them."""
        variables = {variable.name: variable for variable in layout.variables}
        by = [Division(self.slots(layout, variables[name]), variables[name].slots) for name in layout.shown]
        return [self.everyone(), *by]

    def count_slots(self, layout: CohortLayout) -> dict[str, list[SlotCounts]]:
        """Count this site's rows in each variable's slots: among everyone, and then by each `--by` column."""
        divisions, found = [self.everyone(), *self.divisions(layout)], {}
        for variable in layout.variables:
            slots = self.slots(layout, variable)
            found[variable.name] = [self._count(slots, variable.slots, division) for division in divisions]
        return found

    def sum_measurement(
        self, name: str, grid: MeasurementGrid, rows: Booleans | slice = slice(None)
    ) -> MeasurementSums:
        """Count and sum this site's values of a measurement, in all its rows or in some."""
        values, groups = numbers_of(self.table, name)[rows], self.groups
        cells, size = numbers.cell_of(values, grid.cells), len(grid.cells.starts)
        unit_counts = count_units(cells, size, None if groups is None else groups[rows])
        words = numbers.moment_words(values[cells >= 0], grid.exponent)
        return MeasurementSums(count_units(cells, size, None), unit_counts, words)

    def _numbers(self, names: Sequence[str]) -> NumberCounter:
        return NumberCounter(self.site, self.table, self.groups, [NumberColumn(name) for name in names])

    def _codes(self, layout: CohortLayout, name: str) -> Integers:
        return self.categories(layout.secret.tobytes()).codes(self.plan.categories.index(name), layout.chosen[name])

    def _count(self, slots: Integers, slot_count: int, division: Division) -> SlotCounts:
        cells, size = division.places * slot_count + slots, division.size * slot_count
        rows, unit_counts = count_units(cells, size, None), count_units(cells, size, self.groups)
        return SlotCounts(rows.reshape(-1, slot_count), unit_counts.reshape(-1, slot_count))

    def _shown_subgroups(self, chosen: dict[str, ChosenValues], missing: dict[str, int]) -> dict[str, Booleans]:
        spellings, shown = {name_key(name): name for name in chosen}, {}
        for asked in by_columns(self.table):
            if name_key(asked) not in spellings:
                raise BadInput(f"--by {asked!r} cannot make subgroups, since it is an identifier. Choose another.")
            name = spellings[name_key(asked)]
            check_subgroups(name, chosen[name], self.floor)
            sizes = np.append(chosen[name].unit_counts, chosen[name].others + missing[name])
            shown[name] = shown_rows(sizes[:, None], self.floor)
        return shown

    def _own_extent(self) -> Integers:
        """Size the categories of all the rows, since this is sent before the criteria have been held to the floor."""
        whole = before_criteria(self.table)
        return replace(self.categories(b""), table=whole, groups=groups_of(whole)).extent()

    def _own_sizes(self) -> tuple[int, dict[str, int], list[Integers]]:
        """The rows, the units with a missing cell in each column, and the decimals of each column of numbers."""
        table, plan = self.table, self.plan
        missing = {
            name: int(count_units(table.filled(name).astype(np.int64), 2, self.groups)[0])
            for name in (*plan.numbers, *plan.dates, *plan.categories)
        }
        return len(table), missing, [numbers.longer_than(numbers_of(table, name)) for name in plan.numbers]


def _in_table_order(variables: list[Variable], first: Sequence[str]) -> list[Variable]:
    """The columns in the order in which the user named them, and the rest by name."""
    places = {key: place for place, key in enumerate(dict.fromkeys(map(name_key, first)))}
    keys = {variable.name: name_key(variable.name) for variable in variables}
    return sorted(variables, key=lambda each: (places.get(keys[each.name], len(places)), natural(keys[each.name])))


def _exponent_above(name: str, coarse: NumberCells) -> int:
    """The exponent of a power of two above every value of a column."""
    largest = float(np.abs(numbers.values_of(coarse.starts)).max(initial=0))
    if largest >= numbers.LARGEST:
        raise BadInput(
            f"The column {name!r} holds a number beyond {numbers.LARGEST:.0e}. If it is a code, use --missing."
        )
    return math.frexp(largest)[1] + 1
