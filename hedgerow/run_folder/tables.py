"""The CSV files of a run folder. A figure that is suppressed, or that cannot be estimated, is an empty cell."""

from pathlib import Path
from typing import Any

import pandas as pd

from hedgerow.data.writing import write_csv
from hedgerow.jobs.describe.cohort import Cell, Cohort
from hedgerow.run_folder.ownership import COHORT, SITE_COHORTS, SURVIVAL


def write_cohort(cohort: Cohort, metrics: dict[str, Any], folder: Path) -> None:
    """`cohort.csv` and, where there are any, the sites' own cells and the steps of the survival curves."""
    write_csv(_cells(cohort.cells, "group"), folder / COHORT)
    if cohort.site_cells:
        write_csv(_cells(cohort.site_cells, "site"), folder / SITE_COHORTS)
    steps = [
        {"target": target, "group": group} | step
        for target, entry in metrics.get("survival", {}).items()
        for group, curve in entry["curves"].items()
        for step in curve["steps"]
    ]
    if steps:
        write_csv(pd.DataFrame(steps), folder / SURVIVAL)


def _cells(cells: list[Cell], first: str) -> pd.DataFrame:
    rows = [(cell.group, cell.column, cell.level, cell.statistic, cell.value) for cell in cells]
    return pd.DataFrame(rows, columns=[first, "column", "level", "statistic", "value"]).astype({"value": float})
