"""Writes the CSV files of a run folder. A figure that is suppressed, or that cannot be estimated, is an empty cell."""

from pathlib import Path
from typing import Any

import pandas as pd

from hedgerow.data.writing import write_csv
from hedgerow.jobs.describe.cohort import Cell, Cohort
from hedgerow.run_folder.ownership import COEFFICIENTS, COHORT, SITE_COHORTS, SURVIVAL

_FIGURES = ["estimate", "std_error", "lower", "upper", "p_value", "ratio", "ratio_lower", "ratio_upper"]


def coefficient_table(metrics: dict[str, Any]) -> pd.DataFrame:
    """Give the content of `coefficients.csv`."""
    entries = metrics.get("coefficients", {})
    rows = [{"target": target} | term for target, entry in entries.items() for term in entry["terms"]]
    return pd.DataFrame(rows, columns=["target", "term", *_FIGURES]).astype(dict.fromkeys(_FIGURES, float))


def write_coefficients(metrics: dict[str, Any], folder: Path) -> None:
    """Write `coefficients.csv`, if the run estimated any."""
    if "coefficients" in metrics:
        write_csv(coefficient_table(metrics), folder / COEFFICIENTS)


def write_cohort(cohort: Cohort, metrics: dict[str, Any], folder: Path) -> None:
    """Write `cohort.csv` and, where there are any, the sites' own cells and the steps of the survival curves."""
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
