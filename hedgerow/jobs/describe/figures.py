"""Write counts and statistics as the figures that are published."""

import math

import numpy as np

from hedgerow.data.encoding import MISSING, OTHER
from hedgerow.disclosure.published import Publication
from hedgerow.jobs.describe.cohort import QUANTILES, Cell, Figures, decimals_for
from hedgerow.jobs.describe.variables import Variable
from hedgerow.storage.records import Booleans, Floats

STATISTICS = ("mean", "sd", *QUANTILES)
_MORE_DECIMALS = 2  # for a mean that would otherwise keep fewer than two digits


def figures_of(variable: Variable, rows: Floats, hidden: Booleans, statistics: Floats, shown: Publication) -> Figures:
    """Work out one group's figures of a variable. Its statistics are not yet rounded.

    Parameters
    ----------
    variable
        The column.
    rows, hidden
        The group's rows in each slot, and which of those counts are small or may be.
    statistics
        If it is a measurement, its `STATISTICS`, with NaN for any that is not to be shown.
    shown
        How the run shows its counts. Percentages, and the mean of codes, follow from the counts as shown.
    """
    counts = np.where(hidden, np.nan, shown.large_counts(rows))
    has_only_few = hidden[:MISSING].any() and not (counts[:MISSING] > 0).any()
    known = math.nan if has_only_few else float(shown.large_counts(rows[:MISSING].sum()))
    if variable.kind == "codes":
        is_whole = not hidden[:MISSING].any() and not rows[OTHER]
        if is_whole and known:
            statistics = _of_codes(np.array(variable.keys), counts[:OTHER], rows[:OTHER])
    figures = {("", "count"): known, ("", "missing"): counts[MISSING]}
    if variable.kind in ("codes", "measurement"):
        figures |= {("", name): value for name, value in zip(STATISTICS, statistics, strict=True)}
    for level, count in zip(variable.levels, counts, strict=False):
        figures |= {(level, "count"): count, (level, "percent"): min(100 * count / known, 100) if known else math.nan}
    return {key: float(value) if math.isfinite(value) else None for key, value in figures.items()}


def rounded(figures: Figures, everyone: Figures) -> Figures:
    """Round a group's statistics as a paper prints them. More digits would give the number of rows behind them."""
    if ("", "mean") not in figures:
        return figures
    mean, deviation, _, first, third = (figures["", name] or 0.0 for name in STATISTICS)
    decimals = decimals_for(deviation, everyone["", "sd"] or 0.0, otherwise=decimals_for(mean))
    of_mean = int(np.clip(decimals_for(mean), decimals, decimals + _MORE_DECIMALS))
    of_quartiles = decimals_for(third - first, (everyone["", "q3"] or 0.0) - (everyone["", "q1"] or 0.0), otherwise=2)
    places = dict(zip(STATISTICS, (of_mean, decimals, *[of_quartiles] * len(QUANTILES)), strict=True))
    return {
        (level, name): value if value is None or name not in places else _half_up(value, places[name])
        for (level, name), value in figures.items()
    }


def as_cells(group: str, column: str, figures: Figures) -> list[Cell]:
    """Return one group's figures as cells."""
    return [Cell(group, column, level, statistic, value) for (level, statistic), value in figures.items()]


def _half_up(value: float, decimals: int) -> float:
    return round(value + 1e-9 * 10.0**-decimals, decimals) + 0.0


def _of_codes(values: Floats, shown: Floats, rows: Floats) -> Floats:
    """A mean would give the counts, so it is that of the counts as `shown`. The quartiles are those of the `rows`."""
    mean = np.average(values, weights=shown)
    deviation = math.sqrt(shown @ (values - mean) ** 2 / (shown.sum() - 1)) if shown.sum() > 1 else math.nan
    positions = np.array(list(QUANTILES.values())) * (rows.sum() - 1)
    below, above = (values[np.searchsorted(np.cumsum(rows), way(positions), "right")] for way in (np.floor, np.ceil))
    return np.array([mean, deviation, *(below + positions % 1 * (above - below))])
