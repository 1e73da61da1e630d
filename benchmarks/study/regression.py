"""Fit the pooled rows with statsmodels, and hold `glm`'s estimates and standard errors against it."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import chi2

from hedgerow.data.cells import spell
from hedgerow.engines.embedded import run_job
from hedgerow.run_folder.tables import coefficient_table

Keys = Mapping[str, Any]


def federated(frame: pd.DataFrame, keys: Keys) -> dict[str, Any]:
    """The metrics of a masked run, whose sites are the values of the key `site-column`."""
    return run_job([frame], {"method": "glm", "masking": True, **keys}).metrics


def term_values(rows: pd.DataFrame, term: str) -> pd.Series:
    """A term of `coefficients.csv`, read back from its name."""
    values = pd.Series(1.0, rows.index)
    for column, _, level in (part.partition("=") for part in term.split(":") if part != "intercept"):
        values *= rows[column].map(spell).str.strip() == level if level else rows[column]
    return values


def pooled(frame: pd.DataFrame, keys: Keys, terms: list[str]) -> pd.DataFrame:
    """statsmodels' estimate and standard error of each term. A site that adds nothing to them is left out."""
    import statsmodels.api as sm

    target, event, exposure = keys["target"], keys.get("event"), keys.get("exposure")
    rows = frame.dropna(subset=[target, *keys["use"], *filter(None, [exposure])])
    rows = rows.assign(_site=rows[keys["site-column"]].map(spell))
    kind = "survival" if event else keys.get("outcome", "classes")
    fixed = keys.get("site-effects", "fixed" if rows["_site"].nunique() > 1 else "none") == "fixed"
    if kind == "classes":
        rows = rows.assign(**{target: rows[target] == keys.get("positive", rows[target].max())})
    by_site = rows.groupby("_site")[target]
    if event:  # statsmodels has no residual for a row that is in no risk set
        rows = rows[rows[target] >= rows[target].where(rows[event] == 1).groupby(rows["_site"]).transform("min")]
    elif fixed and kind != "number":
        rows = rows[by_site.transform("nunique") > 1 if kind == "classes" else by_site.transform("sum") > 0]
    inputs = pd.DataFrame({term: term_values(rows, term) for term in terms})
    groups = rows.groupby(["_site", keys["group"]]).ngroup().to_numpy() if keys.get("group") else None
    labels = rows[target].to_numpy(float)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if event:
            model = sm.PHReg(
                labels, inputs.to_numpy(), rows[event].to_numpy(), strata=rows["_site"].to_numpy(), ties="efron"
            )
            fitted = model.fit(groups=groups)
        else:
            design = np.hstack([inputs, *[pd.get_dummies(rows["_site"], dtype=float)] * fixed])
            errors = {"cov_type": "HC1"} if keys.get("errors") == "robust" else {}
            errors = errors if groups is None else {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
            if kind == "number":
                fitted = sm.OLS(labels, design).fit(**errors)
            else:
                family = sm.families.Binomial() if kind == "classes" else sm.families.Poisson()
                at_risk = rows[exposure].to_numpy() if exposure else None
                model = sm.GLM(labels, design, family, exposure=at_risk)
                fitted = model.fit(tol=1e-12, **errors)
                if kind == "count" and not errors and "errors" not in keys and _overdispersed(fitted):
                    fitted = model.fit(tol=1e-12, cov_type="HC0")
                    return _table(fitted.params, fitted.bse * np.sqrt(fitted.nobs / fitted.df_resid), terms)
    return _table(fitted.params, fitted.bse, terms)


def _overdispersed(fitted: Any) -> bool:
    return bool(fitted.pearson_chi2 > min(1.2 * fitted.df_resid, chi2.ppf(0.95, fitted.df_resid)))


def _table(estimates: np.ndarray, errors: np.ndarray, terms: list[str]) -> pd.DataFrame:
    """The terms come before the sites' intercepts."""
    return pd.DataFrame({"estimate": estimates, "std_error": errors})[: len(terms)].set_axis(terms)


def worst_errors(frame: pd.DataFrame, keys: Keys, metrics: dict[str, Any]) -> tuple[float, float]:
    """The largest differences from statsmodels in an estimate and in a standard error, in standard errors."""
    found = coefficient_table(metrics).set_index("term")
    expected = pooled(frame, keys, list(found.index))
    errors = (found[expected.columns] - expected).abs().div(expected["std_error"], axis=0).max(skipna=False)
    return errors["estimate"], errors["std_error"]
