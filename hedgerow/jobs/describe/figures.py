"""Turn counts and sums into the figures of the cohort table, and suppress those that would give a small count away.

A column's rows are counted in *slots*: one for each named level, one for its other values, and one for its missing
cells. The floor counts *units*, which are rows or, under `--group`, groups.
"""

import math
from collections.abc import Sequence

import numpy as np

from hedgerow.counting.numbers import Bounds, NumberCells, mean_and_deviation, quantile
from hedgerow.data.encoding import MISSING, OTHER
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.tables import hidden_cells, hidden_table, shown_rows
from hedgerow.jobs.describe.cohort import QUANTILES, Cell, Figures
from hedgerow.jobs.describe.variables import FEW_VALUES, Variable
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

NO_STATISTICS: Figures = dict.fromkeys(("", name) for name in ("mean", "sd", *QUANTILES))


@record
class MeasurementGrid:
    """The `cells` in which a measurement is counted last, and their `bounds`. Its values are below `2 ** exponent`."""

    cells: NumberCells
    bounds: Bounds
    exponent: int


@record
class MeasurementSums:
    """A measurement among some rows: its rows and its units in each cell of its grid, and its `moment_words`."""

    rows: Integers
    unit_counts: Integers
    words: Integers


def hidden_overall(unit_counts: Integers, floor: int, pooled: Booleans | None) -> Booleans:
    """Say which slots of a column's counts over all the rows are hidden. A `--by` column hides its `pooled` levels."""
    if pooled is None or not pooled.any():
        return hidden_cells(unit_counts, floor)
    return hidden_cells(unit_counts, floor, np.append(pooled, unit_counts[OTHER:] > 0))


def hidden_by_subgroup(unit_counts: Integers, floor: int, overall: Booleans) -> Booleans:
    """Say which slots of each subgroup are hidden, given those that are hidden `overall`.

    The last subgroup and the other values are never printed, so they are given up first.
    """
    worth = unit_counts + 1.0
    worth[:, MISSING] += unit_counts.sum()  # hiding it would take the percentages too
    worth[-1] = worth[:, OTHER] = 0
    return hidden_table(unit_counts, floor, overall, worth)


def count_figures(variable: Variable, levels: dict[int, str], rows: Integers, hidden: Booleans, floor: int) -> Figures:
    """Work out the figures that follow from one group's counts.

    Parameters
    ----------
    variable
        The column.
    levels
        The name of each level by its slot, in the order to show them.
    rows
        The group's rows in each slot.
    hidden
        Which slots are suppressed.
    floor
        The floor.
    """
    known = None if hidden[MISSING] else int(rows[:MISSING].sum())
    figures: Figures = {("", "count"): known, ("", "missing"): None if known is None else int(rows[MISSING])}
    if variable.kind == "codes":
        all_are_shown = known and not hidden.any() and not rows[OTHER]
        figures |= _statistics_of_codes(variable.values, rows[:OTHER], floor) if all_are_shown else NO_STATISTICS
    for slot, name in levels.items():
        count = None if hidden[slot] else int(rows[slot])
        figures[name, "count"] = count
        figures[name, "percent"] = 100 * count / known if known and count is not None else None
    return figures


def measurement_figures(sums: MeasurementSums, grid: MeasurementGrid, floor: int) -> tuple[Figures, float]:
    """Return a measurement's mean, deviation and quartiles, and the greatest error of the quartiles."""
    rows = int(sums.rows.sum())
    if not rows:
        return NO_STATISTICS, 0.0
    mean, deviation = mean_and_deviation(sums.words, rows, grid.exponent)
    return _statistics(mean, deviation, grid.bounds, sums.rows, int(sums.unit_counts.sum()), floor)


def telling_counts(unit_counts: Integers, floor: int) -> list[int]:
    """Return the two counts that a mean and a deviation rest on, from the units of each distinct value or cell.

    The first is of all the units. The second is of those that differ from a common value, since the two statistics
    give their values. Of very few values they give the count of each, and then the second is the rarest's.
    """
    held, total = np.sort(unit_counts[unit_counts > 0]), int(unit_counts.sum())
    if len(held) < 2:
        return [total, 0]
    if held[-1] < floor:
        return [total, total]
    return [total, int(held[0]) if len(held) <= FEW_VALUES else total - int(held[-1])]


def is_telling(unit_counts: AnyArray, floor: int) -> bool:
    """Say whether a mean and a deviation would give away a count under the floor."""
    return any(Floor(floor).is_small(count) for count in telling_counts(unit_counts, floor))


def shown_statistics(subgroups: Sequence[MeasurementSums], everyone: MeasurementSums, floor: int) -> Booleans:
    """Say which subgroups' statistics may be given beside everyone's, from which the others' could be worked out."""
    by_subgroup = np.array([own.unit_counts for own in subgroups], np.int64)
    by_subgroup = by_subgroup.reshape(len(subgroups), len(everyone.unit_counts))
    rest = np.maximum(everyone.unit_counts - by_subgroup.sum(axis=0), 0)
    shown = shown_rows(np.array([telling_counts(own, floor) for own in (*by_subgroup, rest)]), floor)
    while shown.any() and is_telling(rest + by_subgroup[~shown].sum(axis=0), floor):
        smallest = np.where(shown, by_subgroup.sum(axis=1), np.inf).argmin()
        shown[smallest] = False
    return shown


def as_cells(group: str, column: str, figures: Figures) -> list[Cell]:
    """Return one group's figures as cells, with the whole column's first and then each level's."""
    ordered = sorted(figures, key=lambda level_and_statistic: level_and_statistic[0] != "")
    return [Cell(group, column, level, statistic, figures[level, statistic]) for level, statistic in ordered]


def _statistics_of_codes(values: Floats, rows: Integers, floor: int) -> Figures:
    mean, count = float(np.average(values, weights=rows)), int(rows.sum())
    deviation = math.sqrt(rows @ (values - mean) ** 2 / (count - 1)) if count > 1 else math.nan
    figures, _ = _statistics(mean, deviation, Bounds(values, values), rows, count, floor)
    return figures


def _statistics(
    mean: float, deviation: float, bounds: Bounds, rows: Integers, units: int, floor: int
) -> tuple[Figures, float]:
    figures = NO_STATISTICS | {("", "mean"): mean, ("", "sd"): None if math.isnan(deviation) else deviation}
    if floor > 1 and units <= 2 * floor:  # five statistics of a handful of rows would give each value
        return figures, 0.0
    found = {name: quantile(bounds, rows, share) for name, share in QUANTILES.items()}
    figures |= {("", name): value for name, (value, _) in found.items()}
    return figures, max(error for _, error in found.values())
