"""Write counts and statistics as the figures that are published."""

import math

import numpy as np

from hedgerow.data.encoding import MISSING, OTHER
from hedgerow.jobs.describe.cohort import QUANTILES, Cell, Figures, decimals_for
from hedgerow.jobs.describe.variables import Variable
from hedgerow.storage.records import Floats

STATISTICS = ("mean", "sd", *QUANTILES)


def figures_of(variable: Variable, counts: Floats, statistics: Floats, shares: Floats | None = None) -> Figures:
    """Work out one group's figures of a variable. Its statistics are not yet rounded.

    Parameters
    ----------
    variable
        The column.
    counts
        The group's rows with a value and then in each slot, as they are shown, with NaN for a hidden count.
        Percentages, and the statistics of codes, follow from these, since they would otherwise give the exact ones.
    statistics
        If it is a measurement, its `STATISTICS`, with NaN for any that is not to be shown.
    shares
        With sampling weights, each slot's share of them.
    """
    known, slots = counts[0], counts[1:]
    whole = np.nansum(slots[:MISSING])
    weighted = slots if shares is None else np.where(np.isnan(slots), np.nan, shares * whole)
    if variable.kind == "codes" and whole and whole == slots[:OTHER].sum() and slots[OTHER] == 0:
        statistics = _of_codes(np.array(variable.keys), weighted[:OTHER])
    figures = {("", "count"): known, ("", "missing"): slots[MISSING]}
    if variable.kind in ("codes", "measurement"):
        figures |= {("", name): value for name, value in zip(STATISTICS, statistics, strict=True)}
    for level, count, part in zip(variable.levels, slots, weighted, strict=False):
        figures |= {(level, "count"): count, (level, "percent"): 100 * part / whole if whole else math.nan}
    return {key: float(value) if math.isfinite(value) else None for key, value in figures.items()}


def rounded(figures: Figures, everyone: Figures, moments_too: bool = True) -> Figures:
    """Round a group's statistics as a paper prints them. More digits would give the number of rows behind them."""
    if ("", "mean") not in figures:
        return figures
    mean, deviation, _, first, third = (figures["", name] or 0.0 for name in STATISTICS)
    of_moments = decimals_for(deviation, everyone["", "sd"] or 0.0, otherwise=decimals_for(mean))
    of_quartiles = quartile_decimals(third - first, (everyone["", "q3"] or 0.0) - (everyone["", "q1"] or 0.0))
    places = dict.fromkeys(QUANTILES, of_quartiles) | dict.fromkeys(("mean", "sd") * moments_too, of_moments)
    return {
        (level, name): value if value is None or name not in places else half_up(value, places[name])
        for (level, name), value in figures.items()
    }


def quartile_decimals(between: float, between_of_all: float) -> int:
    """Give the decimals of a group's quartiles, from the range between them and that of all the rows."""
    return decimals_for(between, between_of_all, otherwise=2)


def half_up(value: float, decimals: int) -> float:
    """Round a figure, with a half going up."""
    return round(float(value) + 1e-9 * 10.0 ** -int(decimals), int(decimals)) + 0.0


def as_cells(group: str, column: str, figures: Figures, decimals: int | None = None) -> list[Cell]:
    """Return one group's figures as cells. `decimals` are those of its mean."""
    return [Cell(group, column, *key, value, decimals if key[1] == "mean" else None) for key, value in figures.items()]


def _of_codes(values: Floats, rows: Floats) -> Floats:
    mean = np.average(values, weights=rows)
    deviation = math.sqrt(rows @ (values - mean) ** 2 / (rows.sum() - 1)) if rows.sum() > 1 else math.nan
    positions = np.array(list(QUANTILES.values())) * (rows.sum() - 1)
    below, above = (
        values[np.searchsorted(np.cumsum(rows)[:-1], way(positions), "right")] for way in (np.floor, np.ceil)
    )
    return np.array([mean, deviation, *(below + positions % 1 * (above - below))])
