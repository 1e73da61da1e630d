"""From counts and sums to cells, with those suppressed that are under the floor or would give such a count away."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from hedgerow.counting.exact_moments import mean_and_deviation
from hedgerow.counting.quantiles import Bounds, quantile
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.tables import hidden_cells, hidden_table, shown_rows
from hedgerow.jobs.describe.cohort import QUANTILES, Figures
from hedgerow.jobs.describe.variables import MISSING, OTHERS, Variable
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

STATISTICS = ("mean", "sd", *QUANTILES)
NO_FIGURES: Figures = dict.fromkeys(("", name) for name in STATISTICS)
_FEW_CELLS = 3


@record
class Spread:
    """A measurement among some rows: its rows and holders in each cell of a grid, and its `moment_words`."""

    rows: Integers
    unit_counts: Integers
    words: Integers


def hidden_margin(unit_counts: Integers, floor: int, pooled: Booleans | None) -> Booleans:
    """Which slots of a column's counts over all the rows are hidden. A `--by` column hides its `pooled` levels."""
    if pooled is None or not pooled.any():
        return hidden_cells(unit_counts, floor)
    return hidden_cells(unit_counts, floor, np.append(pooled, unit_counts[OTHERS:] > 0))


def hidden_by_group(unit_counts: Integers, floor: int, margin: Booleans) -> Booleans:
    """Which slots of each group are hidden. The last group and the other values are never printed, and go first."""
    worth = unit_counts + 1.0
    worth[:, MISSING] += unit_counts.sum()  # hiding it would take the percentages too
    worth[-1] = worth[:, OTHERS] = 0
    return hidden_table(unit_counts, floor, margin, worth)


def count_figures(variable: Variable, levels: dict[int, str], rows: Integers, hidden: Booleans, floor: int) -> Figures:
    """What follows from one group's rows in each slot. `levels` has the name of each level's slot, in their order."""
    known = None if hidden[MISSING] else int(rows[:MISSING].sum())
    figures: Figures = {("", "count"): known, ("", "missing"): None if known is None else int(rows[MISSING])}
    if variable.kind == "codes":
        whole = known and not hidden.any() and not rows[OTHERS]
        figures |= _of_codes(variable.values, rows[:OTHERS], floor) if whole else NO_FIGURES
    for slot, name in levels.items():
        count = None if hidden[slot] else int(rows[slot])
        figures |= {
            (name, "count"): count,
            (name, "percent"): 100 * count / known if known and count is not None else None,
        }
    return figures


def spread_figures(spread: Spread, bounds: Bounds, exponent: int, floor: int) -> tuple[Figures, float]:
    """A measurement's statistics, and the greatest error of its quantiles."""
    if not (rows := int(spread.rows.sum())):
        return NO_FIGURES, 0.0
    mean, deviation = mean_and_deviation(spread.words, rows, exponent)
    return _statistics(mean, deviation, bounds, spread.rows, int(spread.unit_counts.sum()), floor)


def telling_counts(unit_counts: Integers, floor: int) -> list[int]:
    """The counts that a mean and a deviation rest on, from the holders of each distinct value or cell.

    Those are the holders in all, and those who differ from a value that is common. The two give the latter's values.
    Of very few values they give the count of each, and then the rarest stands in for those who differ.
    """
    held, total = np.sort(unit_counts[unit_counts > 0]), int(unit_counts.sum())
    if len(held) < 2 or held[-1] < floor:
        return [total, total * (len(held) > 1)]
    return [total, int(held[0]) if len(held) <= _FEW_CELLS else total - int(held[-1])]


def shown_spreads(groups: Sequence[Spread], whole: Spread, floor: int) -> Booleans:
    """Which groups' statistics may be given beside those of all the rows."""
    rest = np.maximum(whole.unit_counts - sum(group.unit_counts for group in groups), 0)
    shown = shown_rows(
        np.array([telling_counts(own, floor) for own in (*(g.unit_counts for g in groups), rest)]), floor
    )
    while shown.any() and is_telling(
        sum((g.unit_counts for g, on in zip(groups, shown, strict=True) if not on), rest), floor
    ):
        shown[np.where(shown, [group.unit_counts.sum() for group in groups], np.inf).argmin()] = False
    return shown


def is_telling(unit_counts: AnyArray, floor: int) -> bool:
    """Whether a mean and a deviation would give away a count under the floor."""
    return any(Floor(floor).is_small(count) for count in telling_counts(unit_counts, floor))


def in_table_order(figures: Figures) -> Iterator[tuple[str, str, float | None]]:
    """The whole column's figures first, and then each level's."""
    for (level, statistic), value in sorted(figures.items(), key=lambda item: bool(item[0][0])):
        yield level, statistic, value


def _of_codes(values: Floats, rows: Integers, floor: int) -> Figures:
    mean, count = float(np.average(values, weights=rows)), int(rows.sum())
    deviation = math.sqrt(rows @ (values - mean) ** 2 / (count - 1)) if count > 1 else math.nan
    return _statistics(mean, deviation, Bounds(values, values), rows, count, floor)[0]


def _statistics(
    mean: float, deviation: float, bounds: Bounds, rows: Integers, unit_counts: int, floor: int
) -> tuple[Figures, float]:
    """Five statistics of a handful of rows would give each value, so quantiles need over twice the floor."""
    figures = NO_FIGURES | {("", "mean"): mean, ("", "sd"): None if math.isnan(deviation) else deviation}
    if floor > 1 and unit_counts <= 2 * floor:
        return figures, 0.0
    found = {name: quantile(bounds, rows, share) for name, share in QUANTILES.items()}
    figures |= {("", name): value for name, (value, _) in found.items()}
    return figures, max(error for _, error in found.values())
