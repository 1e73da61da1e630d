"""What adapting to a site is worth, and how often the verdict on joining and the calibration warning are right."""

import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from benchmarks import datasets
from benchmarks.studies import ALIKE, FUTILE, USEFUL, Study
from hedgerow.engines.embedded import train
from hedgerow.report import wording
from hedgerow.report.cautions import miscalibrated_sites

SEEDS = range(3)
FRESH_ROWS = 2000
Case = tuple[str, dict[str, pd.DataFrame], dict[str, Any]]


def natural_tables(folder: Path) -> Iterator[Case]:
    def case(name: str, site: str, target: str, *others: str, **keys: Any) -> Case:
        frame = datasets.read(name, folder / "multicentre")
        frames = {str(key): rows.drop(columns=[site, *others]) for key, rows in frame.groupby(site)}
        return f"`{name}`", frames, {"target": target, **keys}

    yield "Hospitals", datasets.hospitals(folder), {"target": "num"}
    yield (
        "Hospitals, five classes",
        {name: datasets.read(name, folder) for name in datasets.HOSPITALS},
        {"target": "num"},
    )
    yield case("ist", "COUNTRY", "dead_or_dependent6m", "HOSPNUM", "dead14", "outcome6m", "days", "died")
    untidy = {"recode": ["age:> 89=90"], "missing": ["-1"], "group": "uniquepid"}
    yield case("eicu-demo", "region", "hospital_death", "hospitalid", "icu_days", **untidy)
    yield case("indo-rct", "site", "outcome")
    yield case("medpar", "provnum", "died", "los", categorical=["type"])


def skewed_tables(folder: Path) -> Iterator[Case]:
    for split, name in product(("label-skew", "dirichlet"), ("credit-approval", "glass", "segment")):
        frame = datasets.read(name, folder)
        keys = {"target": frame.columns[-1], "sites": 5, "split": split, "min-category-count": 1}  # to show every site
        yield f"`{name}`, {split}", {name: frame}, keys


def _runs(case: Case, arguments: Namespace) -> tuple[list[dict[str, Any]], str]:
    _, frames, keys = case
    return [train(frames, keys | {"method": arguments.method, "seed": seed}).metrics for seed in SEEDS], keys["target"]


def _means(runs: list[dict[str, Any]], target: str, score: str) -> list[float]:
    """Of the joint model, the adapted one and the sites alone."""
    scores = [(run["scores"][target], run["adapted"][target], run["baselines"][target]["own"]) for run in runs]
    return list(np.mean([[each[score] for each in three] for three in scores], axis=0))


def _verdicts(runs: list[dict[str, Any]], target: str) -> str:
    counts = Counter(run["joining"][target]["verdict"] for run in runs)
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())


def natural(arguments: Namespace) -> str:
    rows = []
    for case in natural_tables(arguments.data):
        runs, target = _runs(case, arguments)
        joint, adapted, alone = means = _means(runs, target, "log_loss")
        changes = [f"{adapted / other - 1:+.1%}" for other in (joint, alone)]
        rows.append([case[0], len(case[1]), *(f"{mean:.4f}" for mean in means), *changes, _verdicts(runs, target)])
    header = ["Log-loss", "Sites", "Joint", "Adapted", "Alone", "Adapted against joint", "Against alone", "Verdicts"]
    return datasets.markdown(header, rows)


def skewed(arguments: Namespace) -> str:
    rows = []
    for case in skewed_tables(arguments.data):
        runs, target = _runs(case, arguments)
        sites = [site["own_rows"] for run in runs for site in run["joining"][target]["sites"].values()]
        signs = Counter(np.sign(site["differences"]["accuracy"]["value"]) for site in sites)
        means = (f"{100 * mean:.2f}" for mean in _means(runs, target, "accuracy"))
        rows.append([case[0], *means, f"{signs[1]}, {signs[0]}, {signs[-1]}", _verdicts(runs, target)])
    header = ["Accuracy, %", "Joint", "Adapted", "Alone", "Sites above, level, below", "Verdicts"]
    return datasets.markdown(header, rows)


def true_cut(study: Study, seeds: range) -> float:
    """The share by which pooling cuts the log-loss on fresh rows, by scikit-learn at its best penalties there."""

    def loss(training: pd.DataFrame, fresh: pd.DataFrame, penalty: float) -> float:
        model = LogisticRegression(C=1 / penalty).fit(training.to_numpy()[:, :-1], training["y"])
        return float(log_loss(fresh["y"], model.predict_proba(fresh.to_numpy()[:, :-1])))

    losses = []
    for seed in seeds:
        sites, fresh = list(study.draw(seed).values()), study.draw(seed, FRESH_ROWS)["site-00"]
        losses.append([[loss(rows, fresh, each) for each in (1, 3, 10, 30)] for rows in (pd.concat(sites), sites[0])])
    pooled, alone = np.mean(losses, axis=0).min(axis=1)
    return float(1 - pooled / alone)


def simulated(arguments: Namespace) -> str:
    rows, seeds = [], range(arguments.repeats)
    useful = {"One truth, 30 columns": USEFUL, "One truth, 8 columns": ALIKE}
    for name, study in (FUTILE | useful).items():
        keys = {"target": "y", "method": arguments.method}
        runs = [train(study.draw(seed), keys | {"seed": seed}).metrics for seed in seeds]
        joinings = [run["joining"]["y"] for run in runs]
        shares = [
            [wording.answer(each)[0].startswith("Yes") for each in joinings],
            [site["own_rows"]["verdict"] == "gain" for each in joinings for site in each["sites"].values()],
            [each["verdict"] in ("loss", "mixed") for each in joinings],
            [any(miscalibrated_sites(run, target) for target in run["scores"]) for run in runs],
        ]
        cut = f"{true_cut(study, seeds):.1%}" if name in useful else ""
        sizes = (
            ", ".join(map(str, study.sizes)) if len(set(study.sizes)) > 1 else f"{len(study.sizes)} of {study.sizes[0]}"
        )
        rows.append([name, sizes, cut, *(f"{sum(each)} of {len(each)}" for each in shares)])
        print(*rows[-1], sep=", ", file=sys.stderr, flush=True)
    header = ["Study", "Sites' rows", "True cut", "Yes", "A gain at one site", "No or Mixed", "Calibration warning"]
    return datasets.markdown(header, rows)


def main() -> None:
    parts = {part.__name__: part for part in (natural, skewed, simulated)}
    parser = datasets.parser(__doc__)
    parser.add_argument("--only", choices=parts, action="append", help="run these parts alone")
    parser.add_argument("--method", default="rvfl")
    parser.add_argument("--repeats", type=int, default=40, help="runs of each simulated study")
    arguments = parser.parse_args()
    for name in arguments.only or parts:
        print(parts[name](arguments), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
