"""The commands `describe` and `evaluate` as functions, which simulate the sites and return DataFrames."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from hedgerow.data.table import Source
from hedgerow.engines.embedded import Sources, run_job
from hedgerow.engines.evaluation import evaluation_config, refuse_own_folder, score_config
from hedgerow.errors import BadInput
from hedgerow.estimators import inputs
from hedgerow.estimators.base import explaining_options
from hedgerow.jobs.results import RunResult
from hedgerow.models.model import Model, log_warnings
from hedgerow.run_folder import load
from hedgerow.run_folder.saving import write_model
from hedgerow.run_folder.tables import cell_table


def describe(data: Source | Sources, sites: Any = None, **settings: Any) -> pd.DataFrame:
    """Make the table of who was studied, as `hedgerow describe` does.

    Parameters
    ----------
    data
        A DataFrame or a file's path, or one for each site, in a list or by the sites' names.
    sites
        For one table: the name of its column of sites, each row's site, or a number of sites to deal the rows out to.
    **settings
        Any of the command's options, such as `by="arm"` or `derive={"old": "age>=65"}`. `out` writes its folder too.
        `weight` and `entry` name columns, and `competing` values of the `event` column.

    Returns
    -------
    DataFrame
        The table of `cohort.csv`, with NaN for a hidden figure. `attrs["metrics"]` holds what `metrics.json` does,
        with any curves under `survival`.

    Raises
    ------
    BadInput
        If a setting or a table is refused.

    Examples
    --------
    >>> table = describe(pd.DataFrame({"arm": ["control"] * 60 + ["drug"] * 40}))
    >>> table.query("column == 'arm' and statistic == 'percent'")[["level", "value"]].to_numpy().tolist()
    [['control', 60.0], ['drug', 40.0]]
    """
    result = _run("describe", data, sites, _keys(settings))
    assert result.cohort is not None
    return _with_metrics(cell_table(result.cohort.cells, "group"), result.metrics)


def evaluate(
    model: Any = None, data: Source | Sources | None = None, sites: Any = None, **settings: Any
) -> pd.DataFrame:
    """Validate a model, or an existing risk score, on labelled rows, as `hedgerow evaluate` does.

    Parameters
    ----------
    model
        A run folder's path, what `hedgerow.load` returns, or a fitted estimator. With `score`, leave it out.
    data, sites
        As for `describe`. The rows hold the model's targets, under the names that it was trained with.
    **settings
        Any of the command's options, such as `by="sex"` or `threshold=0.2`. `score` and `target` name an existing score
        and its outcome, and `scale` says what the score holds. `out` writes a report too.

    Returns
    -------
    DataFrame
        A line for each `target` and `group`: `all`, each site as `site=NAME`, and each subgroup as `COL=VALUE`. It has
        the `rows`, and each score with its 95% interval as `SCORE_lower` and `SCORE_upper`. A withheld figure is NaN.
        From three sites, the group `average site` has their meta-analysis, and `new site` its prediction interval.
        `attrs["metrics"]` holds what `metrics.json` does.

    Raises
    ------
    BadInput
        If the model, a setting or a table is refused.

    Examples
    --------
    >>> rows = pd.DataFrame({"risk": [0.2] * 100 + [0.6] * 100, "died": [0] * 80 + [1] * 80 + [0] * 40})
    >>> evaluate(rows, score="risk", target="died")[["group", "rows", "auc"]].round(2).to_numpy().tolist()
    [['all', 200, 0.71]]
    """
    keys = _keys(settings)
    if "score" in keys:
        if (model is None) == (data is None):
            raise BadInput("With score=, evaluate takes no model. Give it the rows alone, and any sites as sites=.")
        keys = {"score-scale" if key == "scale" else key: value for key, value in keys.items()}
        metrics = _run(
            "evaluate", model if data is None else data, sites, score_config(keys, is_deployed=False)
        ).metrics
    else:
        metrics = _score_model(model, data, sites, keys)

    sheets = {"all": metrics}
    if len(metrics["site_scores"]) > 1:
        sheets |= {f"site={name}": own for name, own in metrics["site_scores"].items()}
    for column, subgroups in metrics.get("subgroups", {}).items():
        sheets |= {f"{column}={value}": own for value, own in subgroups.items()}
    lines = [
        {"target": target, "group": group} | (_figures(sheet["scores"][target]) if sheet else {})
        for target in metrics["scores"]
        for group, sheet in sheets.items()
    ]
    for target, pooled in metrics.get("meta_analysis", {}).items():
        values = {key: each["value"] for key, each in pooled.items()}
        for group, ends in (("average site", "interval"), ("new site", "prediction_interval")):
            intervals = {key: each[ends] for key, each in pooled.items()}
            lines.append({"target": target, "group": group} | _figures(values | {"intervals": intervals}))
    return _with_metrics(pd.DataFrame(lines), metrics)


def _score_model(model: Any, data: Source | Sources | None, sites: Any, keys: dict[str, Any]) -> dict[str, Any]:
    if isinstance(model, str | PathLike):
        refuse_own_folder(Path(model), keys.get("out"))
    model = load(model) if isinstance(model, str | PathLike) else getattr(model, "model_", model)
    if not isinstance(model, Model) or data is None:
        raise BadInput(
            "evaluate needs a run folder, a loaded model or an estimator that has been fitted, and then the rows. For "
            "an existing score, give the rows with score= and target=."
        )
    rules: dict[str, Any] = {key: keys.pop(key) for key in ("missing", "recode", "derive", "real") if key in keys}
    with TemporaryDirectory() as folder:  # a run reads its model from a folder
        write_model(model, Path(folder))
        config = evaluation_config(model, rules, keys, is_deployed=False) | {"model": folder}
        return _run("evaluate", data, sites, config).metrics


def _keys(settings: dict[str, Any]) -> dict[str, Any]:
    given = {key.replace("_", "-"): inputs.plain(value) for key, value in settings.items() if value is not None}
    return {key: str(value) if isinstance(value, PathLike) else value for key, value in given.items()}


def _run(job: str, data: Source | Sources, sites: Any, config: dict[str, Any]) -> RunResult:
    sources: Sources = data if isinstance(data, Mapping | Sequence) and not isinstance(data, str) else [data]
    if isinstance(sites, str):
        config = config | {"site-column": sites}
    elif pd.api.types.is_integer(sites):
        config = config | {"sites": int(sites)}
    elif sites is not None:
        if not isinstance(data, pd.DataFrame):
            raise BadInput("sites can name each row's site only in one DataFrame. Give the name of a column instead.")
        sources = {name: data.iloc[rows] for name, rows in inputs.rows_by_site(sites, len(data)).items()}
    with explaining_options():
        return run_job(sources, config | {"job": job})


def _figures(scores: dict[str, Any]) -> dict[str, float | None]:
    figures = {}
    for name, value in scores.items():
        if value is None or type(value) in (int, float):
            figures[name] = value
            interval = scores.get("intervals", {}).get(name) or ()
            figures |= dict(zip((f"{name}_lower", f"{name}_upper"), interval, strict=False))
    return figures


def _with_metrics(table: pd.DataFrame, metrics: dict[str, Any]) -> pd.DataFrame:
    log_warnings(metrics["warnings"])
    table.attrs["metrics"] = metrics
    return table
