"""The columns of the cohort table, each with the *slots* in which its rows are counted.

The slots are the column's named levels, then one for its other values, and last one for its missing cells. So the codes
OTHER (-2) and MISSING (-1) index those two. A measurement has no levels, and all its values are others.
"""

from typing import Literal, NamedTuple

import numpy as np

from hedgerow.counting.categories import ChosenValues
from hedgerow.counting.numbers import Bounds, NumberCells
from hedgerow.data.cells import spell
from hedgerow.storage.records import Booleans, Floats, Integers, record

VariableKind = Literal["category", "codes", "measurement", "date"]
FEW_VALUES = 3  # the mean and deviation of so few values give the count of each


class Division(NamedTuple):
    """A site's rows, divided into subgroups: each row's place among them, and their number."""

    places: Integers
    size: int


@record
class Variable:
    """One column of the cohort table.

    Attributes
    ----------
    name
        The column's name.
    kind
        What it holds. A column of very few distinct numbers holds `codes`, which are counted one by one.
    levels
        The number of its named levels.
    values
        The numbers that those levels are, in a column of codes.
    has_others, has_missing
        Whether the network has rows in each of the last two slots.
    """

    name: str
    kind: VariableKind
    levels: int
    values: Floats
    has_others: bool
    has_missing: bool

    @staticmethod
    def of_categories(name: str, chosen: ChosenValues, has_missing: bool) -> "Variable":
        return Variable(name, "category", len(chosen.keys), np.zeros(0), chosen.others > 0, has_missing)

    @staticmethod
    def of_dates(name: str, has_missing: bool) -> "Variable":
        return Variable(name, "date", 0, np.zeros(0), True, has_missing)

    @staticmethod
    def of_numbers(name: str, coarse: NumberCells, decimals: int | None, floor: int, has_missing: bool) -> "Variable":
        """Tell codes from a measurement by the column's first histogram. A code under the floor is not named."""
        bounds = Bounds.of(coarse, coarse, decimals)
        if len(coarse.starts) > FEW_VALUES or decimals is None or (bounds.low != bounds.high).any():
            return Variable(name, "measurement", 0, np.zeros(0), True, has_missing)
        values = bounds.low[coarse.unit_counts >= floor] + 0.0  # adding 0 makes -0 into 0
        return Variable(name, "codes", len(values), values, len(values) < len(coarse.starts), has_missing)

    @property
    def slots(self) -> int:
        return self.levels + 2

    @property
    def held(self) -> Booleans:
        """Which slots the network has rows in."""
        return np.append(np.ones(self.levels, bool), [self.has_others, self.has_missing])

    @property
    def code_names(self) -> dict[int, str]:
        """How each code is written, by its slot."""
        return dict(enumerate(map(spell, self.values.tolist())))

    def slots_of(self, numbers: Floats) -> Integers:
        """Return each row's slot, in a column that is not of categories."""
        levels = np.where(np.isin(numbers, self.values), np.searchsorted(self.values, numbers), self.levels)
        return np.where(np.isnan(numbers), self.levels + 1, levels)
