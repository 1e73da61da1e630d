"""The columns of the cohort table, each with the *slots* in which its rows are counted.

The slots are the column's named levels, then one for its other values, and last one for its missing cells. So the codes
OTHER (-2) and MISSING (-1) index those two. A measurement has no levels, and all its values are others.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from hedgerow.counting.distributions import Distribution, NumberColumn, cell_budget, count_numbers
from hedgerow.counting.levels import count_levels
from hedgerow.data.cells import name_key, natural, spell
from hedgerow.data.left_out import LeftOut
from hedgerow.data.rows import codes_of, numbers_of
from hedgerow.data.schema import MOST_LEVELS
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor, Groups
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.jobs.schema.limits import Limits, agree_caps
from hedgerow.jobs.subgroups import MOST_SUBGROUPS, by_columns
from hedgerow.storage.records import Integers, record

FEW_VALUES = 3  # the mean and deviation of so few values give the count of each


@record
class Variable:
    """One column of the cohort table.

    Attributes
    ----------
    name, kind
        Its name, and what it holds. A column of very few distinct numbers holds `codes`, which are counted one by one.
        The variable `EVERY_ROW` is no column, and only counts the rows.
    keys, levels
        Its named values in the order to show them, as they are compared and as they are written.
    distribution
        A measurement's noisy histogram.
    """

    name: str
    kind: Literal["category", "codes", "measurement", "date", "rows"]
    keys: tuple[str, ...] | tuple[float, ...] = ()
    levels: tuple[str, ...] = ()
    distribution: Distribution | None = None

    @property
    def slots(self) -> int:
        """The number of its slots."""
        return len(self.levels) + 2

    def slots_of(self, table: Table) -> Integers:
        """Give each row's slot."""
        if self.kind == "rows":
            return np.zeros(len(table), np.int64)
        if self.kind == "category":
            return codes_of(table, self.name, [str(key) for key in self.keys]) % self.slots
        numbers, named = numbers_of(table, self.name, "date" if self.kind == "date" else ""), len(self.levels)
        levels = np.where(np.isin(numbers, self.keys), np.searchsorted(self.keys, numbers), named)
        return np.where(np.isnan(numbers), named + 1, levels)


EVERY_ROW = Variable("", "rows")


@record
class Variables:
    """The table's columns in its order, of which the first `by` make subgroups, and why each other is `left_out`."""

    columns: list[Variable]
    by: int
    left_out: dict[str, LeftOut]


def agree_variables(site: Site, table: Table, groups: Groups, plan: ColumnPlan, limits: Limits) -> Variables:
    """Name the levels and find the numbers' distributions, in three rounds of noisy counts.

    Raises
    ------
    BadInput
        If a `--by` column cannot make subgroups.
    """
    settings, numbers = table.settings, [NumberColumn(name) for name in plan.numbers]
    floor = Floor(settings.min_category_count)

    def most_levels() -> int:
        return min(agree_caps(site, limits, settings).max_levels, MOST_LEVELS)

    levels, distributions = site.together(
        lambda: count_levels(site, table, groups, plan.categories, limits.own_floor, most_levels, floor),
        lambda: count_numbers(site, table, groups, numbers, cell_budget(len(numbers))),
    )
    by, by_key = by_columns(table), dict(zip(map(name_key, plan.categories), levels, strict=True))
    for name in by:
        own = by_key.get(name_key(name))
        if own is None:
            raise BadInput(f"--by {name!r} cannot make subgroups, since it is an identifier. Choose another.")
        if not own.keys and not own.has_others:
            raise BadInput(f"--by {name!r} is empty in every row. Choose another column.")
        if not 0 < len(own.keys) <= MOST_SUBGROUPS or (own.has_others and own.others > own.counts.sum()):
            raise BadInput(
                f"--by {name!r} has too many values, or too rare ones for min-category-count={floor.least}, to make "
                "subgroups. Join them with --recode, or choose the rows of each with --where."
            )

    columns = [_of_numbers(*pair, floor) for pair in zip(plan.numbers, distributions, strict=True)]
    columns += [Variable(name, "date") for name in plan.dates]
    left_out = dict(plan.left_out)
    for name, own in zip(plan.categories, levels, strict=True):
        if own.are_too_rare:
            left_out[name] = LeftOut("rare_values", settings.min_category_count)
        else:
            keys, spellings = (tuple(each[place] for place in own.order) for each in (own.keys, own.spellings))
            columns.append(Variable(name, "category", keys, spellings))
    return Variables(_in_table_order(columns, first=[*by, *settings.use]), len(by), left_out)


def _of_numbers(name: str, distribution: Distribution, floor: Floor) -> Variable:
    """Tell codes from a measurement. A rare code is not named, unless it is 0 or 1, which give nothing away."""
    low, counts, noise = distribution.low, distribution.counts, distribution.noise
    is_common = floor.is_large(counts, noise) | np.isin(low, (0, 1))
    is_code = is_common & (low == distribution.high) & (distribution.decimals is not None)
    if not 0 < is_code.sum() <= FEW_VALUES or floor.is_large(counts[~is_code].sum(), noise):
        return Variable(name, "measurement", distribution=distribution)
    values = (low[is_code] + 0.0).tolist()  # adding 0 makes -0 into 0
    return Variable(name, "codes", tuple(values), tuple(map(spell, values)))


def _in_table_order(variables: list[Variable], first: Sequence[str]) -> list[Variable]:
    """The columns in the order in which the user named them, and the rest by name."""
    places = {key: place for place, key in enumerate(dict.fromkeys(map(name_key, first)))}
    keys = {variable.name: name_key(variable.name) for variable in variables}
    return sorted(variables, key=lambda each: (places.get(keys[each.name], len(places)), natural(keys[each.name])))
