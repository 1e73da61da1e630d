"""Hold what `describe` gives against pandas and lifelines on the pooled rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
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
    """The worst relative error of the exact cells, and that of the quantiles as a share of the `stated` one."""
    groups = {EVERYONE: frame} | ({spell(name): rows for name, rows in frame.groupby(by)} if by else {})
    exact, quantiles, in_deviations, suppressed = [0.0], [0.0], [0.0], 0
    for cell in cells:
        if cell.value is None:
            suppressed += 1
            continue
        error = abs(cell.value - (expected := pooled_value(groups[cell.group], cell)))
        if cell.statistic in QUANTILES:
            quantiles.append(error / (stated[cell.column] + 1e-12 * max(abs(expected), 1e-300)))
            in_deviations.append(error / (frame[cell.column].std() or 1))
        else:
            exact.append(error / max(abs(expected), 1e-9))
    return {
        "shown": len(exact) + len(quantiles) - 2,
        "suppressed": suppressed,
        "exact": np.max(exact),
        "of_stated": np.max(quantiles),
        "in_deviations": np.max(in_deviations),
    }
