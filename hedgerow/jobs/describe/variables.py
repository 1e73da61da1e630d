"""The columns of the cohort table, each with the *slots* in which its rows are counted.

The slots are the column's named levels, then one for its other values, and last one for its missing cells. A
measurement has no levels, so all its values are others.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hedgerow.counting import numbers as histograms
from hedgerow.counting.numbers import Cells
from hedgerow.counting.quantiles import Bounds
from hedgerow.data.cells import name_key, natural, spell
from hedgerow.data.rows import require_columns
from hedgerow.data.table import Table
from hedgerow.errors import BadInput
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.storage.records import Booleans, Floats, Integers, record

OTHERS, MISSING = -2, -1
_MOST_CODES = 3  # the mean and deviation of so few values give the count of each
_LARGEST = 2.0**64


@record
class Variable:
    """`kind` is `category`, `measurement`, `date`, or `codes` for a column of very few numbers, its `values`.

    `has_others` and `has_missing` say whether the network has rows in the last two slots.
    """

    name: str
    kind: str
    levels: int
    values: Floats
    has_others: bool
    has_missing: bool = False

    @property
    def held(self) -> Booleans:
        return np.array([*[True] * self.levels, self.has_others, self.has_missing])

    @property
    def slots(self) -> int:
        return self.levels + 2

    @property
    def level_names(self) -> list[str]:
        """Those of codes. The names of categories come from the census."""
        return list(map(spell, self.values.tolist()))

    def slots_of(self, numbers: Floats) -> Integers:
        """Each row's slot, in a column that is not of categories."""
        levels = np.where(np.isin(numbers, self.values), np.searchsorted(self.values, numbers), self.levels)
        return np.where(np.isnan(numbers), self.levels + 1, levels)


def number_variable(name: str, coarse: Cells, decimals: int | None, floor: int) -> Variable:
    """From the column's first histogram. A code that is under the floor is not named."""
    bounds = Bounds.of(coarse, coarse, decimals)
    if len(coarse.starts) > _MOST_CODES or decimals is None or (bounds.low != bounds.high).any():
        return Variable(name, "measurement", 0, np.zeros(0), True)
    values = bounds.low[coarse.unit_counts >= floor] + 0.0
    return Variable(name, "codes", len(values), values, len(values) < len(coarse.starts))


def exponent_of(name: str, coarse: Cells) -> int:
    """A power of two above every value of a column."""
    largest = float(np.abs(histograms.values_of(coarse.starts)).max(initial=0))
    if largest >= _LARGEST:
        raise BadInput(f"The column {name!r} holds a number beyond {_LARGEST:.0e}. If it is a code, use --missing.")
    return math.frexp(largest)[1] + 1


def described_table(table: Table) -> Table:
    """The table with a role for each column that suits a description.

    A target is a column like any other, unless it is a follow-up time. A `--by` column holds categories.
    """
    settings, by = table.settings, set(map(name_key, table.settings.by))
    require_columns(table, settings.target, "which --target names")
    if settings.status_columns and not settings.target:
        raise BadInput(f"{settings.status_option} needs the follow-up time too. Name its column with --target.")
    plain = () if settings.status_columns else settings.target
    ignored = [name for name in settings.ignore if name_key(name) not in by]
    if both := [name for name in settings.label_columns if settings.status_columns and name_key(name) in by]:
        raise BadInput(f"{both[0]!r} cannot be both --by and the follow-up. Choose another column for --by.")
    keys = {
        "target": settings.target if settings.status_columns else (),
        "use": settings.use and (*settings.use, *plain, *settings.by),
        "ignore": tuple(ignored),
        "categorical": (*settings.categorical, *settings.by),
        "site_column": None if name_key(settings.site_column or "") in by else settings.site_column,
    }
    coded = set(map(name_key, settings.categorical))
    typed = {key: table.retyped(key) for key in set(map(name_key, plain)) - coded}
    return replace(table, settings=settings.model_copy(update=keys), columns=table.columns | typed)


def table_order(plan: ColumnPlan, first: Sequence[str]) -> list[str]:
    """The columns in the order in which the user named them, and the rest by name."""
    places = {key: place for place, key in enumerate(dict.fromkeys(map(name_key, first)))}
    names = [*plan.numbers, *plan.dates, *plan.categories]
    return sorted(names, key=lambda name: (places.get(name_key(name), len(places)), natural(name_key(name))))
