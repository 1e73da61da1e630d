"""Compare `site-effects=random` with independent fits of the pooled rows.

    python -m benchmarks.study.mixed DATA

The linear model's reference is statsmodels' `MixedLM`. The others' is a dense grid over each site's intercept, which
shares nothing with Hedgerow's quadrature.
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import logsumexp
from statsmodels.regression.mixed_linear_model import MixedLM
from statsmodels.tools.numdiff import approx_fprime

from hedgerow.engines.embedded import run_job
from hedgerow.run_folder.tables import coefficient_table

GRID = np.linspace(-7, 7, 701)  # of a standardised intercept
# The file, its site column, the target, its kind, and the columns.
CASES = [
    ("opt", "Clinic", "Birthweight", "number", ["Age", "BMI", "Group"]),
    ("opt", "Clinic", "V5.PD.avg", "number", ["Age", "Group"]),
    ("medpar", "provnum", "los", "number", ["hmo", "white", "age80"]),
    ("ist", "COUNTRY", "RSBP", "number", ["AGE", "SEX"]),
    ("medpar", "provnum", "died", "classes", ["hmo", "white", "age80"]),
    ("indo-rct", "site", "outcome", "classes", ["rx", "risk"]),
]


def design(rows: pd.DataFrame, terms: list[str]) -> np.ndarray:
    """Make the columns of terms that are named as in `coefficients.csv`."""
    columns = [np.ones(len(rows))]
    for name, _, level in (term.partition("=") for term in terms[1:]):
        columns.append(rows[name].astype(str).str.strip() == level if level else rows[name])
    return np.column_stack(columns).astype(float)


def linear_reference(inputs: np.ndarray, labels: np.ndarray, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Give the coefficients, their standard errors and the sites' deviation, by REML."""
    with warnings.catch_warnings(action="ignore"):
        fit = MixedLM(labels, inputs, sites).fit(method="powell", xtol=1e-10, ftol=1e-14)
    return fit.fe_params, fit.bse_fe, float(np.sqrt(fit.cov_re[0, 0]))


def grid_reference(
    inputs: np.ndarray, labels: np.ndarray, sites: np.ndarray, is_count: bool = False
) -> tuple[np.ndarray, np.ndarray, float]:
    """Give the same for a logistic or a Poisson regression, by maximum likelihood."""
    members = pd.get_dummies(sites).to_numpy(float)

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scores = inputs @ parameters[:-1] + parameters[-1] * GRID[:, None]
        cumulants = np.exp(scores) if is_count else np.logaddexp(0, scores)
        joint = (labels * scores - cumulants) @ members - GRID[:, None] ** 2 / 2
        totals = logsumexp(joint, axis=0)
        errors = (np.exp(scores - (not is_count) * cumulants) - labels) * (np.exp(joint - totals) @ members.T)
        return -totals.sum(), np.append(errors.sum(axis=0) @ inputs, GRID @ errors.sum(axis=1))

    start = np.append(np.zeros(inputs.shape[1]), 0.3)
    found = minimize(objective, start, jac=True, method="BFGS", options={"gtol": 1e-6}).x
    hessian = approx_fprime(found, lambda parameters: objective(parameters)[1], centered=True)
    return found[:-1], np.sqrt(np.diag(np.linalg.inv(hessian)))[:-1], float(abs(found[-1]))


def compare(
    rows: pd.DataFrame, site: str, target: str, outcome: str, columns: list[str], **keys: Any
) -> dict[str, Any]:
    """Fit both ways, and give the largest gaps in standard errors, both deviations, and the rounds."""
    config = {"method": "glm", "site-effects": "random", "site-column": site, "target": [target], "folds": 0}
    metrics = run_job([rows], config | {"outcome": outcome, "use": columns} | keys).metrics
    table, rows = coefficient_table(metrics), rows.dropna(subset=[site, target, *columns])
    fixed, positive = table[:-1], metrics["coefficients"][target]["positive"]
    labels = (rows[target] if positive is None else rows[target].astype(str) == positive).to_numpy(float)
    given = design(rows, list(fixed["term"])), labels, rows[site].to_numpy()
    estimates, errors, deviation = (
        linear_reference(*given) if outcome == "number" else grid_reference(*given, outcome == "count")
    )
    return {
        "estimates": float(np.abs((fixed["estimate"] - estimates) / errors).to_numpy().max()),
        "errors": float(np.abs(fixed["std_error"] / errors - 1).to_numpy().max()),
        "sd(site)": float(table["estimate"].iloc[-1]),
        "pooled": deviation,
        "rounds": metrics["rounds"],
    }


def main() -> None:
    """Print a line for each case."""
    for name, *case in CASES:
        found = compare(pd.read_csv(Path(sys.argv[1]) / "multicentre" / f"{name}.csv.gz"), *case)  # type: ignore[arg-type]
        print(name, case[1], *(f"{key} {value:.5g}" for key, value in found.items()), sep="  ", flush=True)


if __name__ == "__main__":
    main()
