"""Fit the pooled rows with statsmodels, and hold `glm`'s estimates and standard errors against it."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import chi2

from benchmarks.disclosure.runs import site_of
from hedgerow.data.cells import spell
from hedgerow.engines.embedded import run_as_deployed, run_job
from hedgerow.run_folder.tables import coefficient_table

Keys = Mapping[str, Any]


def federated(frame: pd.DataFrame, keys: Keys) -> dict[str, Any]:
    """The metrics of a masked run, whose sites are the values of the key `site-column`."""
    return run_job([frame], {"method": "glm", "masking": True, **keys}).metrics


def deployed(frame: pd.DataFrame, keys: Keys) -> dict[str, Any]:
    """The metrics of the same run at deployed sites, which have the default policy but ask for no approval."""
    column, keys = keys["site-column"], {key: value for key, value in keys.items() if key != "site-column"}
    with TemporaryDirectory() as folder:
        frames = [rows.drop(columns=column) for _, rows in frame.groupby(column, dropna=False)]
        sites = [site_of(Path(folder, f"site-{place}"), rows, place, {}) for place, rows in enumerate(frames)]
        return run_as_deployed(sites, {"method": "glm", **keys}).metrics


def spline_term(values: pd.Series, knots: list[float], order: int) -> pd.Series:
    """Harrell's restricted cubic spline term of this order, as his book writes it."""
    first, before, last = (np.maximum(values - knot, 0) ** 3 for knot in (knots[order - 1], *knots[-2:]))
    start, gap = knots[order - 1], knots[-1] - knots[-2]
    cubic = first - before * (knots[-1] - start) / gap + last * (knots[-2] - start) / gap
    return cubic / (knots[-1] - knots[0]) ** 2


def term_values(rows: pd.DataFrame, term: str, splines: Keys) -> pd.Series:
    """A term of `coefficients.csv`, read back from its name and from the `splines` of the metrics."""
    values = pd.Series(1.0, rows.index)
    for name, _, level in (part.partition("=") for part in term.split(":") if part != "intercept"):
        column = name.rstrip("'")
        if column != name:
            values *= spline_term(rows[column], splines[column]["knots"], len(name) - len(column))
        else:
            values *= rows[column].map(spell).str.strip() == level if level else rows[column]
    return values


def pooled(frame: pd.DataFrame, keys: Keys, terms: list[str], splines: Keys | None = None) -> pd.DataFrame:
    """statsmodels' estimate, standard error and covariances of each term. A site that adds nothing is left out."""
    import statsmodels.api as sm

    target, event, exposure = keys["target"], keys.get("event"), keys.get("exposure")
    rows = frame.dropna(subset=[target, *keys["use"], *filter(None, [exposure])])
    rows = rows.assign(_site=rows[keys["site-column"]].map(spell))
    if keys.get("weights") == "frequency":
        rows = rows.iloc[np.repeat(np.arange(len(rows)), rows[keys["weight"]])].reset_index(drop=True)
    weight = None if keys.get("weights") == "frequency" else keys.get("weight")
    if keys.get("competing"):
        rows = rows.assign(**{event: 1 * (rows[event] == 1)})
    kind = "survival" if event else keys.get("outcome", "classes")
    fixed = keys.get("site-effects", "fixed" if rows["_site"].nunique() > 1 else "none") == "fixed"
    if kind == "classes":
        rows = rows.assign(**{target: rows[target] == keys.get("positive", rows[target].max())})
    rows = rows.sort_values("_site", kind="stable")
    by_site = rows.groupby("_site")[target]
    if event:
        rows = rows[rows.groupby("_site").apply(_is_ever_at_risk, keys).explode().astype(bool).to_numpy()]
    elif fixed and kind != "number":
        rows = rows[by_site.transform("nunique") > 1 if kind == "classes" else by_site.transform("sum") > 0]
    inputs = pd.DataFrame({term: term_values(rows, term, splines or {}) for term in terms})
    groups = rows.groupby(["_site", keys["group"]]).ngroup().to_numpy() if keys.get("group") else None
    labels = rows[target].to_numpy(float)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if event and weight:
            return _weighted_cox(rows, inputs, keys)
        if event:
            # statsmodels has a row at risk at its very entry, and so would count a patient twice where two rows meet.
            entry = np.nextafter(rows[keys["entry"]].to_numpy(float), np.inf) if keys.get("entry") else None
            status, strata = rows[event].to_numpy(), rows["_site"].to_numpy()
            fitted = sm.PHReg(labels, inputs.to_numpy(), status, entry, strata, ties="efron").fit(groups=groups)
        else:
            design = np.hstack([inputs, *[pd.get_dummies(rows["_site"], dtype=float)] * fixed])
            errors = {"cov_type": "HC1"} if keys.get("errors") == "robust" or weight else {}
            errors = errors if groups is None else {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
            weights = rows[weight].to_numpy(float) if weight else np.ones(len(rows))
            if kind == "number":
                fitted = sm.WLS(labels, design, weights).fit(**errors)
            else:
                family = sm.families.Binomial() if kind == "classes" else sm.families.Poisson()
                at_risk = rows[exposure].to_numpy() if exposure else None
                model = sm.GLM(labels, design, family, exposure=at_risk, var_weights=weights)
                fitted = model.fit(tol=1e-12, **errors)
                is_overdispersed = kind == "count" and not errors and "errors" not in keys and _overdispersed(fitted)
                if is_overdispersed or errors == {"cov_type": "HC1"}:  # to which its GLM gives no correction
                    fitted = model.fit(tol=1e-12, cov_type="HC0")
                    return _table(fitted.params, fitted.cov_params() * fitted.nobs / fitted.df_resid, terms)
    return _table(fitted.params, fitted.cov_params(), terms)


def _is_ever_at_risk(rows: pd.DataFrame, keys: Keys) -> list[bool]:
    """statsmodels has no residual for a row that is in none of its site's risk sets."""
    times = rows[keys["target"]]
    events, entries = np.sort(times[rows[keys["event"]] == 1]), rows[keys["entry"]] if keys.get("entry") else -1
    return (np.searchsorted(events, times, "right") > np.searchsorted(events, entries, "right")).tolist()


def _weighted_cox(rows: pd.DataFrame, inputs: pd.DataFrame, keys: Keys) -> pd.DataFrame:
    """statsmodels' Cox regression takes no weights, and lifelines' does."""
    from lifelines import CoxPHFitter

    roles = {"duration_col": keys["target"], "event_col": keys["event"], "weights_col": keys["weight"]}
    table = pd.concat([inputs, rows[[*roles.values(), "_site"]]], axis=1)
    fitted = CoxPHFitter().fit(table, strata="_site", robust=True, fit_options={"precision": 1e-12}, **roles)
    return pd.DataFrame({"estimate": fitted.params_, "std_error": fitted.standard_errors_})


def _overdispersed(fitted: Any) -> bool:
    return bool(fitted.pearson_chi2 > min(1.2 * fitted.df_resid, chi2.ppf(0.95, fitted.df_resid)))


def _table(estimates: np.ndarray, covariance: np.ndarray, terms: list[str]) -> pd.DataFrame:
    """The terms come before the sites' intercepts."""
    covariance = covariance[: len(terms), : len(terms)]
    table = pd.DataFrame({"estimate": estimates[: len(terms)], "std_error": np.sqrt(np.diag(covariance))}, terms)
    table.attrs["covariance"] = covariance.tolist()
    return table


def worst_errors(frame: pd.DataFrame, keys: Keys, metrics: dict[str, Any]) -> tuple[float, float]:
    """The largest differences from statsmodels in an estimate and in a standard error, in standard errors."""
    found = coefficient_table(metrics).set_index("term")
    expected = pooled(frame, keys, list(found.index), metrics["coefficients"][keys["target"]]["splines"])
    errors = (found[expected.columns] - expected).abs().div(expected["std_error"], axis=0).max(skipna=False)
    return errors["estimate"], errors["std_error"]


def worst_joint_errors(frame: pd.DataFrame, keys: Keys, metrics: dict[str, Any]) -> tuple[float, float]:
    """The same in a covariance, as a share of the two errors' product, and in a joint test, as a share of it."""
    entry = metrics["coefficients"][keys["target"]]
    terms, columns = (np.array([term[key] for term in entry["terms"]]) for key in ("term", "column"))
    expected = pooled(frame, keys, terms.tolist(), entry["splines"])
    covariance, (estimates, errors) = np.array(expected.attrs["covariance"]), expected.to_numpy().T
    found = pd.DataFrame(entry["covariance"]).reindex(index=terms, columns=terms).to_numpy()
    misses = [0.0]
    for test in (test for test in entry["tests"] if test["statistic"] is not None):
        own = columns == test["term"]
        statistic = estimates[own] @ np.linalg.solve(covariance[np.ix_(own, own)], estimates[own])
        misses.append(abs(test["statistic"] / statistic - 1))
    return np.nanmax(np.abs(found - covariance) / np.outer(errors, errors)), max(misses)
