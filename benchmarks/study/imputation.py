"""Measure the bias and coverage of `--impute` in simulated studies, and compare it with MICE on a real table's rows.

    python -m benchmarks.study.imputation coverage --studies 500
    python -m benchmarks.study.imputation pooled --data DATA

Each study has three sites, whose sums bear the usual noise. Its confounder is missing at random in 30% of the rows, and
most often in the treated who did badly, so the complete rows are biased. For speed, the studies share one schema, and
their sites are threads that keep no journal.
"""

import argparse
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Barrier
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit
from statsmodels.imputation.mice import MICEData

from hedgerow.data.table import load_table
from hedgerow.engines.embedded import run_job, train
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site, evaluated
from hedgerow.models.glm.effects import Effects
from hedgerow.models.glm.fit.exact import find_effects, search_from
from hedgerow.models.glm.fit.imputing import find_pooled_effects, with_imputations
from hedgerow.models.glm.formula import Formula
from hedgerow.models.glm.site_regression import SiteRegression
from hedgerow.models.model import Model
from hedgerow.numerics.sums import add_up
from hedgerow.outcomes.task import task_of
from hedgerow.run_folder.tables import coefficient_table

TRUTH = {"treated": -0.5, "severity": 0.7, "age": 0.3, "smoker=yes": 0.5, "marker": -0.4, "treated:severity": 0.7}
OUTCOMES: dict[str, dict[str, Any]] = {
    "classes": {},
    "number": {"outcome": "number"},
    "interaction": {"outcome": "number", "interaction": ["treated:severity"]},
    "count": {"outcome": "count", "exposure": "years"},
    "overdispersed": {"outcome": "count", "exposure": "years"},
    "survival": {"event": ["died"]},
}
LABORATORY = ["albumin", "bilirubin", "ph"]


def study(seed: int, outcome: str = "classes", rows: int = 600, several: bool = False) -> pd.DataFrame:
    """Make up a study. With `several`, a category and a second number have gaps too."""
    rng = np.random.default_rng(seed)
    site, age = rng.choice(3, rows, p=[0.5, 0.3, 0.2]), rng.normal(size=rows)
    treated = 1 * (rng.random(rows) < expit(0.3 * age))
    severity = 0.5 * site + 0.4 * age + 0.8 * treated + rng.normal(size=rows) - 0.9
    columns = {"treated": treated, "severity": severity, "age": age}
    if several:
        columns |= {
            "smoker=yes": rng.random(rows) < expit(0.5 * severity),
            "marker": 0.6 * severity + rng.normal(size=rows),
        }
    scores = 0.3 * (site - 1) + sum(TRUTH[name] * values for name, values in columns.items())
    frame = pd.DataFrame({"site": site, **columns})
    if outcome == "survival":
        times, ends = rng.exponential(np.exp(-scores)), rng.uniform(0.2, 2, rows)
        frame["y"], frame["died"] = 365 * np.minimum(times, ends), 1 * (times < ends)
        did_badly = times < ends
    elif "exposure" in OUTCOMES[outcome]:
        frame["years"] = rng.lognormal(0, 1, rows)
        frailties = rng.gamma(2, 1 / 2, rows) if outcome == "overdispersed" else 1
        frame["y"] = rng.poisson(3 * frame["years"] * frailties * np.exp(scores))
        did_badly = (frame["y"] > 3 * frame["years"]).to_numpy()
    else:
        scores += (outcome == "interaction") * TRUTH["treated:severity"] * treated * severity
        frame["y"] = 1 * (rng.random(rows) < expit(scores)) if outcome == "classes" else scores + rng.normal(size=rows)
        did_badly = frame["y"].to_numpy() > 0
    frame["severity"] = frame["severity"].mask(rng.random(rows) < expit(-1.55 + 2.3 * did_badly * treated + 0.3 * age))
    if several:
        frame["smoker"] = (
            frame.pop("smoker=yes").map({True: "yes", False: "no"}).mask(rng.random(rows) < expit(did_badly - 1.5))
        )
        frame["marker"] = frame["marker"].mask(rng.random(rows) < expit(age - 0.5))
    return frame


def estimates(frame: pd.DataFrame, outcome: str = "classes", imputations: int = 10, **keys: Any) -> pd.DataFrame:
    """Run a made-up study, and give its `coefficients.csv` by term."""
    return coefficient_table(run_job([frame], _config(outcome, imputations) | keys).metrics).set_index("term")


@dataclass(eq=False, kw_only=True)
class _ThreadSite(Site):
    """A site that waits for the others at each sum. All of them share the list of `terms` and the `barrier`."""

    terms: list[Any]
    barrier: Barrier
    sums: int = 0

    def _exchange(self, route: str, release: Release, payload: Any) -> Any:
        assert route == "sum" and self.perturbation
        term, self.sums = evaluated(payload), self.sums + 1
        if release.per_row:
            term = self.perturbation.share(release, term, str(self.sums), self.index, self.count)
        self.terms[self.sums % 2 * self.count + self.index] = term  # a quick site may be one sum ahead
        self.barrier.wait(timeout=120)
        return add_up(self.terms[self.sums % 2 * self.count :][: self.count])


def quick_estimates(frame: pd.DataFrame, model: Model, seed: int) -> pd.DataFrame:
    """Give a study's estimates, with imputation and without, under the schema and the settings of another's model."""
    table, terms, barrier = load_table(frame, model.settings.model_copy(update={"seed": seed})), [None] * 6, Barrier(3)
    formula = Formula(model.schema, table.settings, {}, 3)  # type: ignore[arg-type]

    def at_site(index: int) -> list[Effects]:
        noise = Perturbation(str(seed).encode(), rehearsed=True)
        site = _ThreadSite(str(index), index, 3, floor=3, perturbation=noise, terms=terms, barrier=barrier)
        task = task_of(model.schema, table.take(np.flatnonzero(frame["site"] == index)))
        whole = SiteRegression(formula, task, 0, np.ones(len(task.rows), bool))
        # Wanting more sites than there are skips the complete rows' checks.
        imputed = with_imputations(site, whole, frame.columns[frame.isna().any()], least_sites=4)
        search = search_from(site, imputed.complete, np.zeros(len(formula.terms)), 20)
        pooled = find_pooled_effects(site, imputed, search_from(site, imputed, search.estimate, 20))
        return [pooled, find_effects(site, imputed.complete, search)]

    with ThreadPoolExecutor(3) as pool:
        found, *_ = pool.map(at_site, range(3))
    return pd.DataFrame(
        {"rows": rows, "term": formula.name(term)} | asdict(effects.coefficient(place))
        for rows, effects in zip(("imputed", "complete"), found, strict=True)
        for place, term in enumerate(formula.terms)
    )


def coverage(studies: int, outcome: str, several: bool) -> Iterator[pd.DataFrame]:
    """Give each term's bias and spread in standard errors, and its intervals' coverage, after each 100 studies."""
    model, tables = train([study(studies, outcome, several=several)], _config(outcome, 5)).model, []
    for seed in range(studies):
        tables.append(quick_estimates(study(seed, outcome, several=several), model, seed))
        if len(tables) % 100 and len(tables) < studies:
            continue
        found = pd.concat(tables, ignore_index=True)
        truth = found["term"].map(TRUTH)
        found = found.assign(bias=found["estimate"] - truth, covers=truth.between(found["lower"], found["upper"]))
        groups = found.groupby(["rows", "term"])
        error = groups["std_error"].mean()
        figures = {"bias": groups["bias"].mean() / error, "spread": groups["estimate"].std() / error}
        yield pd.DataFrame(figures | {"coverage": groups["covers"].mean(), "studies": groups["estimate"].count()})


def _config(outcome: str, imputations: int) -> dict[str, Any]:
    config = {"method": "glm", "impute": imputations, "site-column": "site", "target": ["y"], "folds": 0}
    return config | OUTCOMES[outcome]


def pooled_mice(frame: pd.DataFrame, target: str, terms: list[str], imputations: int, normal: bool) -> pd.DataFrame:
    """Pool logistic regressions of statsmodels' imputations, which match predicted means unless they are `normal`.

    Every column of the frame is a number, and is in the model.
    """
    np.random.seed(0)
    data, fits = (_NormalMICE if normal else MICEData)(frame), []
    data.update_all(10)
    for _ in range(imputations):
        data.update_all(3)
        fits.append(sm.Logit(data.data[target], sm.add_constant(data.data.drop(columns=target))).fit(disp=False))
    points, variances = pd.DataFrame([fit.params for fit in fits]), pd.DataFrame([fit.bse**2 for fit in fits])
    total = variances.mean() + (1 + 1 / imputations) * points.var()
    return pd.DataFrame({"estimate": points.mean(), "std_error": np.sqrt(total)}).loc[terms]


class _NormalMICE(MICEData):  # type: ignore[misc]
    """Draws from the fitted normal distribution, as the method `norm` of R's mice does."""

    def impute(self, vname: str) -> None:
        *_, inputs, _, _ = self.get_split_data(vname)
        errors = np.random.normal(size=len(inputs)) * np.sqrt(self.results[vname].scale)
        self.data.iloc[self.ix_miss[vname], self.data.columns.get_loc(vname)] = inputs @ self.params[vname] + errors


def against_pooled(data: Path, imputations: int) -> pd.DataFrame:
    """Fit deaths in `eicu-demo` on three laboratory values, by Hedgerow and by MICE on the pooled rows."""
    terms, target = ["heartrate", "vent", *LABORATORY], "hospital_death"
    rows = pd.read_csv(data / "multicentre" / "eicu-demo.csv.gz")[["region", target, *terms]].replace(-1, np.nan)
    rows = rows.dropna(subset=["region", target, "vent"]).reset_index(drop=True)
    config = {"method": "glm", "impute": imputations, "site-column": "region", "target": [target], "folds": 0}
    table = coefficient_table(run_job([rows], config).metrics).set_index("term")
    found = {"Hedgerow": table.loc[terms, ["estimate", "std_error", "complete_estimate", "missing_information"]]}
    with warnings.catch_warnings(action="ignore"):
        for name, normal in (("normal draws", True), ("matching", False)):
            found[name] = pooled_mice(
                pd.get_dummies(rows, drop_first=True, dtype=float), target, terms, imputations, normal
            )
    return pd.concat(found, axis=1)


def main() -> None:
    """Print one of the two tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["coverage", "pooled"])
    parser.add_argument("--studies", type=int, default=500)
    parser.add_argument("--outcome", choices=list(OUTCOMES), default="classes")
    parser.add_argument("--several", action="store_true", help="Let a category and a second number have gaps too.")
    parser.add_argument("--imputations", type=int, default=100, help="Of the real table.")
    parser.add_argument("--data", type=Path)
    given = parser.parse_args()
    if given.table == "coverage":
        for table in coverage(given.studies, given.outcome, given.several):
            print(table.round(3).to_string(), flush=True)
    else:
        print(against_pooled(given.data, given.imputations).round(4).to_string())


if __name__ == "__main__":
    main()
