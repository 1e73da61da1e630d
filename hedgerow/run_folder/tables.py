"""Writes the CSV files of a run folder. A figure that is suppressed, or that cannot be estimated, is an empty cell."""

from pathlib import Path
from typing import Any

import pandas as pd

from hedgerow.data.writing import write_csv
from hedgerow.jobs.describe.cohort import Cell, Cohort
from hedgerow.run_folder.ownership import COEFFICIENTS, COHORT, CONTRASTS, COVARIANCE, SITE_COHORTS, SURVIVAL, TESTS

_FIGURES = ["estimate", "std_error", "lower", "upper", "p_value", "ratio", "ratio_lower", "ratio_upper"]


def coefficient_table(metrics: dict[str, Any]) -> pd.DataFrame:
    """Give the content of `coefficients.csv`. Imputation adds columns, such as the complete rows' estimates."""
    table = _table_of(metrics, "terms", ["term"], _FIGURES)
    for entry in metrics.get("coefficients", {}).values():
        if entry.get("imputation"):  # such a run has one target
            terms = [entry["imputation"]["terms"][name] for name in table["term"]]
            added = {"missing_information": [term["missing_information"] for term in terms]}
            added |= {f"complete_{figure}": [term["complete"][figure] for term in terms] for figure in _FIGURES[:5]}
            table = table.join(pd.DataFrame(added, dtype=float))
    return table


def joint_test_table(metrics: dict[str, Any]) -> pd.DataFrame:
    """Give the content of `tests.csv`."""
    return _table_of(metrics, "tests", ["term"], ["statistic", "df", "p_value"]).astype({"df": int})


def contrast_table(metrics: dict[str, Any]) -> pd.DataFrame:
    """Give the content of `contrasts.csv`."""
    return _table_of(metrics, "contrasts", ["term", "within"], ["at", *_FIGURES])


def covariance_table(metrics: dict[str, Any]) -> pd.DataFrame:
    """Give the content of `covariance.csv`."""
    rows = [
        (target, term, other, value)
        for target, entry in metrics.get("coefficients", {}).items()
        for term, own in entry["covariance"].items()
        for other, value in own.items()
    ]
    return pd.DataFrame(rows, columns=["target", "term", "other_term", "covariance"])


def write_coefficients(metrics: dict[str, Any], folder: Path) -> None:
    """Write `coefficients.csv`, if the run estimated any, and those of the tables that go with it that have rows."""
    makers = {
        COEFFICIENTS: coefficient_table,
        TESTS: joint_test_table,
        CONTRASTS: contrast_table,
        COVARIANCE: covariance_table,
    }
    for name, make in makers.items() if "coefficients" in metrics else ():
        table = make(metrics)
        if len(table):
            write_csv(table, folder / name)


def _table_of(metrics: dict[str, Any], key: str, names: list[str], figures: list[str]) -> pd.DataFrame:
    entries = metrics.get("coefficients", {})
    rows = [{"target": target} | row for target, entry in entries.items() for row in entry[key]]
    return pd.DataFrame(rows, columns=["target", *names, *figures]).astype(dict.fromkeys(figures, float))


def write_cohort(cohort: Cohort, metrics: dict[str, Any], folder: Path) -> None:
    """Write `cohort.csv` and, where there are any, the sites' own cells and the steps of the survival curves."""
    write_csv(cell_table(cohort.cells, "group"), folder / COHORT)
    if cohort.site_cells:
        write_csv(cell_table(cohort.site_cells, "site"), folder / SITE_COHORTS)
    steps = [
        {"target": target, "group": group} | step
        for target, entry in metrics.get("survival", {}).items()
        for group, curve in entry["curves"].items()
        for step in curve["steps"]
    ]
    if steps:
        write_csv(pd.DataFrame(steps), folder / SURVIVAL)


def cell_table(cells: list[Cell], first: str) -> pd.DataFrame:
    """Give the cells of a cohort table, with their group or site in a column of the name `first`."""
    rows = [(cell.group, cell.column, cell.level, cell.statistic, cell.value) for cell in cells]
    return pd.DataFrame(rows, columns=[first, "column", "level", "statistic", "value"]).astype({"value": float})
