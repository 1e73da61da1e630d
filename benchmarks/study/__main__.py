"""Print the tables of docs/benchmarks/study.md."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.study import cases, coverage, designs, layouts, survival
from benchmarks.study.cohort import cell_errors
from benchmarks.study.regression import deployed, federated, worst_errors, worst_joint_errors
from hedgerow.engines.embedded import run_job

Lines = Iterator[list[object]]
STUDIES = 1000


def coefficients(data: Path) -> Lines:
    yield ["Table", "Sites", "Regression", "Terms", "Fits", "Estimates", "Standard errors", "Rounds"]
    for name, models in cases.REGRESSIONS.items():
        frame = cases.read(data, name)
        for model in models:
            runs = [(keys, federated(frame, keys | {"folds": 0})) for keys in cases.variants(name, model)]
            errors = np.max([worst_errors(frame, *run) for run in runs], axis=0)
            entry, rounds = runs[0][1]["coefficients"][model["target"]], max(each["rounds"] for _, each in runs)
            sizes = len(runs[0][1]["sites"]), f"{entry['family']} of `{model['target']}`", len(entry["terms"])
            yield [f"`{name}`", *sizes, len(runs), *(f"{each:.0e}" for each in errors), rounds]


def splines(data: Path) -> Lines:
    yield ["Table", "Regression", "Terms", "Estimates", "Standard errors", "Covariances", "Joint tests", "Rounds"]
    for name, model in cases.SPLINES.items():
        frame = cases.read(data, name)
        runs = [(keys, federated(frame, keys | {"folds": 0})) for keys in list(cases.variants(name, model))[-2:]]
        errors = np.max([[*worst_errors(frame, *run), *worst_joint_errors(frame, *run)] for run in runs], axis=0)
        entry, rounds = runs[0][1]["coefficients"][model["target"]], [str(each["rounds"]) for _, each in runs]
        title = f"{entry['family']} of `{model['target']}`"
        yield [f"`{name}`", title, len(entry["terms"]), *(f"{each:.0e}" for each in errors), " and ".join(rounds)]


def glm_designs(data: Path) -> Lines:
    yield ["Table", "Regression", "Design", "Estimates", "Standard errors", "Rounds"]
    for name in ("indo-rct", "opt", "ncctg-lung"):
        for model in cases.REGRESSIONS[name]:
            plain = model | {"site-column": cases.SITE_COLUMNS[name], "folds": 0}
            for design, frame, keys in cases.designs(cases.read(data, name), plain):
                metrics = deployed(frame, keys)
                title = f"{metrics['coefficients'][model['target']]['family']} of `{model['target']}`"
                errors = (f"{each:.0e}" for each in worst_errors(frame, keys, metrics))
                yield [f"`{name}`", title, design, *errors, metrics["rounds"]]


def intervals(_: Path) -> Lines:
    yield ["Regression", *(f"`{term}`" for term in coverage.TRUTH)]
    for scenario in coverage.SCENARIOS:
        yield [scenario.title, *(f"{share:.1%}" for share in scenario.coverage(STUDIES))]


def refusals(_: Path) -> Lines:
    yield ["Design", f"Refused, of {STUDIES:,}"]
    for title, design in layouts.DESIGNS.items():
        yield [title, layouts.refusals(*design, STUDIES)]


def cohorts(data: Path) -> Lines:
    yield [
        *("Table", "Rounded to", "Cells shown", "Hidden", "Counts, in rows", "Means and deviations", "Quartiles"),
        *("Sites shown", "Rounds"),
    ]
    for name, keys in cases.COHORTS.items():
        frame = cases.read(data, name).drop(columns="cluster")
        result = run_job([frame], {"job": "describe", "site-column": cases.SITE_COLUMNS[name], "masking": True, **keys})
        cohort = result.cohort
        assert cohort is not None
        cells = cell_errors(frame, keys["by"], cohort.cells, cohort.quantile_errors)
        line = [f"`{name}`", cohort.rounded_to, cells["shown"], cells["hidden"], round(cells["counts"])]
        line += [f"{cells[kind]:.1f}; {cells[f'{kind}_in_deviations']:.2f}" for kind in ("means", "quartiles")]
        sites = f"{sum(site.rows is not None for site in cohort.sites)} of {len(cohort.sites)}"
        yield [*line, sites, result.metrics["rounds"]]


def curves(data: Path) -> Lines:
    yield [
        *("Study", "By", "Curves", "Points", "Most steps", "Survival", "Interval", "Medians that hold"),
        *("Log-rank", "Past follow-up", "Horizons given", "kB from a site"),
    ]
    for name, (keys, columns) in survival.REAL.items():
        frame = pd.read_csv(data / "multicentre" / f"{name}.csv.gz")
        for by in (None, *columns):
            yield [f"`{name}`", f"`{by}`" if by else "", *survival.summary([survival.compare(frame, keys, by)])]
    studies = [survival.simulated(seed) for seed in range(survival.STUDIES)]
    for by in (None, "arm"):
        found = [survival.compare(frame, keys, by) for frame, keys in studies]
        yield [f"{survival.STUDIES} simulated", f"`{by}`" if by else "", *survival.summary(found)]


def options(_: Path) -> Lines:
    yield ["Options", "Studies", "Points", "Estimate", "Interval", "Rounds"]
    for name in designs.DESIGNS:
        yield [name, *designs.summary([designs.compare(name, seed) for seed in range(survival.STUDIES)])]


def costs(_: Path) -> Lines:
    yield ["Regression", "Rounds", "kB from a site", "With `--folds 0`: rounds", "kB from a site"]
    for scenario in coverage.SCENARIOS[:4]:
        random = np.random.default_rng(0)
        rows = scenario.columns(random).drop(columns="group")
        rows = rows.assign(**scenario.labels(rows.assign(group=rows.index), "y", random))
        rows = rows.assign(**{f"x{at}": random.normal(size=len(rows)) for at in range(20 - len(coverage.TRUTH))})
        keys = {"target": "y", "site-column": "site", "site-effects": "fixed"}
        keys |= {"event": "y ended"} if scenario.outcome == "survival" else {"outcome": scenario.outcome}
        runs = federated(rows, keys), federated(rows, keys | {"folds": 0})
        yield [scenario.title, *(each for run in runs for each in (run["rounds"], round(run["bytes_per_site"] / 1e3)))]


TABLES = {
    table.__name__: table for table in (coefficients, splines, intervals, refusals, cohorts, curves, options, costs)
} | {"designs": glm_designs}


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--studies", type=int, default=survival.STUDIES, help="Simulated studies, for the curves.")
    arguments = parser.parse_args()
    survival.STUDIES = arguments.studies
    with threadpool_limits(1):
        for name in arguments.only:
            header, *lines = TABLES[name](arguments.data)
            print(datasets.markdown(header, lines), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
