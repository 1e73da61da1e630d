"""Hold the survival curves of `describe` against lifelines on the pooled rows' exact times."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hedgerow.data.cells import spell
from hedgerow.engines.embedded import run_job
from hedgerow.jobs.describe.cohort import EVERYONE

STUDIES = 200
REAL: dict[str, tuple[dict[str, Any], tuple[str, ...]]] = {
    "ist": ({"site-column": "COUNTRY", "target": "days", "event": "died", "horizon": 14}, ("STYPE", "RXASP")),
    "tcga-brca": ({"site-column": "region", "target": "T", "event": "E", "horizon": 1825}, ("region",)),
    "ncctg-lung": ({"site-column": "inst", "target": "time", "event": "status", "horizon": 365}, ("sex", "ph.ecog")),
}


@dataclass(frozen=True)
class Comparison:
    """One run against lifelines. The errors are the largest over its curves."""

    entry: dict[str, Any]
    survival_error: float
    interval_error: float
    at_risk_error: float
    medians_hold: list[bool]
    log_rank_error: float | None  # as a share of the exact statistic
    overrun: float  # how far a curve passes its last time, as a share of that time
    bytes_per_site: int


def simulated(seed: int) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A study of 40 to 2,000 patients in two to four unlike arms, with times in days, months, years or unrounded."""
    random = np.random.default_rng(seed)
    rows, arms = round(40 * 50 ** random.random()), random.integers(2, 5)
    arm = random.choice(arms, rows, p=random.dirichlet(np.full(arms, 5)))
    event = 800 * np.exp(random.normal(0, 0.7, arms))[arm] * random.weibull(random.uniform(0.6, 2), rows)
    leaving = random.exponential(random.uniform(500, 4000), rows)
    if random.random() < 0.5:
        leaving = np.minimum(leaving, random.uniform(700, 2000, rows))
    days = np.minimum(event, leaving)
    times = (np.ceil(days), (days / 30.4375).round(1), np.ceil(days / 365), days)[seed % 4]
    frame = pd.DataFrame({"time": times, "died": (event <= leaving).astype(int), "arm": arm})
    keys = {"site-column": "site", "target": "time", "event": "died"}
    horizon = {"horizon": (365, 12, 1, 365)[seed % 4]} if seed % 8 >= 4 else {}
    return frame.assign(site=random.integers(0, 3, rows)), keys | horizon


def compare(frame: pd.DataFrame, keys: dict[str, Any], by: str | None) -> Comparison:
    """Describe a study, masked, and measure each published point, median and test."""
    from lifelines import KaplanMeierFitter
    from lifelines.statistics import multivariate_logrank_test

    time, event = keys["target"], keys["event"]
    frame = frame[list(dict.fromkeys(filter(None, [time, event, keys["site-column"], by])))]
    metrics = run_job([frame], {"job": "describe", "masking": True, **keys, **({"by": by} if by else {})}).metrics
    entry, frame = metrics["survival"][time], frame.dropna(subset=time)
    groups = {EVERYONE: frame} | ({spell(name): rows for name, rows in frame.groupby(by)} if by else {})
    errors, medians = [np.zeros(4)], []
    for name, curve in entry["curves"].items():
        times = groups[name][time]
        fitted = KaplanMeierFitter().fit(times, groups[name][event])
        points = filter(None, [*curve["steps"], curve["at_horizon"]])
        steps = pd.DataFrame(list(points), columns=["time", "survival", "lower", "upper"], dtype=float)
        exact = pd.concat([fitted.survival_function_, fitted.confidence_interval_], axis=1)
        gaps = np.abs(steps.to_numpy()[:, 1:] - exact.reindex(steps["time"], method="ffill").to_numpy())
        shown = [(tick, rows) for tick, rows in zip(entry["ticks"], curve["at_risk"], strict=True) if rows is not None]
        at_risk = max(abs((times >= tick).sum() - rows) for tick, rows in shown)
        overrun = curve["followed_until"] / times.max() - 1
        errors.append(np.array([gaps[:, 0].max(initial=0), gaps[:, 1:].max(initial=0), at_risk, overrun]))
        low, high = curve["median_between"] or (np.inf, np.inf)
        # lifelines' own median overlooks a curve at exactly a half, if its product rounds to just above that.
        median = exact.index[exact.iloc[:, 0] <= 0.5 + 1e-12].min()
        medians.append(bool(low <= np.nan_to_num(median, nan=np.inf) <= high))
    log_rank = None
    if by:
        known = frame.dropna(subset=by)
        statistic = multivariate_logrank_test(known[time], known[by], known[event]).test_statistic
        log_rank = abs(entry["by"][by]["log_rank"]["chi_squared"] / statistic - 1)
    survival, interval, at_risk, overrun = np.max(errors, axis=0).tolist()
    return Comparison(entry, survival, interval, at_risk, medians, log_rank, overrun, metrics["bytes_per_site"])


def summary(runs: Sequence[Comparison]) -> list[object]:
    """The cells of one line of the benchmark's table."""
    curves = [curve for run in runs for curve in run.entry["curves"].values()]
    steps, medians = [len(curve["steps"]) for curve in curves], [held for run in runs for held in run.medians_hold]
    tests = [run.log_rank_error for run in runs if run.log_rank_error is not None]
    followed = [curve["at_horizon"] is not None for curve in curves if curve["reaches_horizon"]]
    return [
        *(len(curves), sum(steps), max(steps)),
        f"{max(run.survival_error for run in runs):.0e}",
        f"{max(run.interval_error for run in runs):.0e}",
        f"{sum(medians)} of {len(medians)}",
        f"{max(tests):.0e}" if tests else "",
        f"{max(run.overrun for run in runs):.0e}",
        f"{sum(followed)} of {len(followed)}",
        round(max(run.bytes_per_site for run in runs) / 1e3),
    ]
