"""Hold what `describe` gives against pandas and lifelines on the pooled rows."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from hedgerow.data.cells import spell
from hedgerow.jobs.describe.cohort import EVERYONE, QUANTILES, Cell


def pooled_value(rows: pd.DataFrame, cell: Cell) -> float:
    column = rows[cell.column]
    if cell.level:
        count = int((column.dropna().map(spell).str.strip() == cell.level).sum())
        return count if cell.statistic == "count" else 100 * count / column.count()
    if cell.statistic in QUANTILES:
        return column.quantile(QUANTILES[cell.statistic])
    statistics = {"count": column.count, "missing": lambda: column.isna().sum(), "mean": column.mean}
    # pandas' deviation of timestamps loses digits unless they are centred first.
    return statistics.get(cell.statistic, lambda: (column - column.median()).std())()


def cell_errors(frame: pd.DataFrame, by: str | None, cells: Iterable[Cell], stated: dict[str, float]) -> dict[str, Any]:
    """The worst errors of a table's cells.

    Counts are in rows. Means, deviations and quartiles are in their last digit, so 0.5 is exact, and also in their
    column's standard deviations. `of_stated` is a quartile's error besides its rounding, over the `stated` one.
    """
    groups = {EVERYONE: frame} | ({spell(name): rows for name, rows in frame.groupby(by)} if by else {})
    names = "counts", "means", "quartiles", "means_in_deviations", "quartiles_in_deviations", "of_stated"
    errors: dict[str, list[float]] = {name: [0.0] for name in names}
    cells = list(cells)
    for cell in (cell for cell in cells if cell.value is not None and cell.statistic != "percent"):
        error = abs(cell.value - pooled_value(groups[cell.group], cell))
        if cell.statistic in ("count", "missing"):
            errors["counts"].append(error)
            continue
        digit, kind = last_digit(cell.value), "quartiles" if cell.statistic in QUANTILES else "means"
        errors[kind].append(error / digit)
        errors[f"{kind}_in_deviations"].append(error / (frame[cell.column].std() or 1))
        if kind == "quartiles" and stated.get(cell.column):
            errors["of_stated"].append((error - digit / 2) / stated[cell.column])
    hidden = sum(cell.value is None for cell in cells)
    return {"shown": len(cells) - hidden, "hidden": hidden} | {name: max(own) for name, own in errors.items()}


def last_digit(value: float) -> float:
    """The size of a number's last digit, as it is written in a CSV file."""
    return next(10.0**-decimals for decimals in range(330) if round(value, decimals) == value)
