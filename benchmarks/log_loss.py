"""The default's held-out log-loss on real tables, against pooled logistic regression and pooled boosting."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, StratifiedKFold
from threadpoolctl import threadpool_limits

from benchmarks import datasets
from hedgerow.engines.embedded import train
from hedgerow.storage.records import Floats

SEEDS = (0, 1, 2)
FOLDS = 3
LARGE_ROWS = 10_000  # a larger table is scored, and its peers are tuned, on one fold
INVERSE_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1, 10)
TREES, LEAVES, RATE = 400, 8, 0.06


@dataclass(frozen=True)
class Study:
    """A table whose target is `y`, with its natural sites in `site` if it has any, and its people in `person`."""

    frame: pd.DataFrame
    config: dict[str, Any] = field(default_factory=dict)


def _multicentre(name: str, site: str, target: str, *others: str) -> Callable[[Path], Study]:
    def read(folder: Path) -> Study:
        frame = datasets.read(name, folder / "multicentre").drop(columns=list(others)).dropna(subset=target)
        return Study(frame.rename(columns={site: "site", target: "y"}).assign(site=lambda f: f["site"].astype(str)))

    return read


def _stroke(target: str) -> Callable[[Path], Study]:
    outcomes = {"dead14", "dead_or_dependent6m", "outcome6m", "days", "died"}
    return _multicentre("ist", "COUNTRY", target, "HOSPNUM", *outcomes - {target})


def _intensive_care(folder: Path) -> Study:
    frame = _multicentre("eicu-demo", "region", "hospital_death", "hospitalid", "icu_days")(folder).frame
    frame = frame.assign(age=pd.to_numeric(frame["age"].replace("> 89", "90")), site=frame["site"].fillna("none"))
    return Study(frame.replace(-1, np.nan).rename(columns={"uniquepid": "person"}), {"group": "person"})


def _hospitals(folder: Path) -> Study:
    frames = [frame.assign(site=name) for name, frame in datasets.hospitals(folder).items()]
    return Study(pd.concat(frames, ignore_index=True).rename(columns={"num": "y"}))


def _dealt(name: str, events: float | None = None) -> Callable[[Path], Study]:
    def read(folder: Path) -> Study:
        frame = datasets.read(name, folder)
        frame = frame.rename(columns={frame.columns[-1]: "y"})
        if events is not None:
            common = frame["y"] == frame["y"].mode()[0]
            kept = frame[~common].sample(round(common.sum() * events / (1 - events)), random_state=0)
            frame = pd.concat([frame[common], kept]).sort_index()
        return Study(frame, {"sites": 5})

    return read


STUDIES = {
    "hospitals": _hospitals,
    "ist, 14 days": _stroke("dead14"),
    "ist, six months": _stroke("dead_or_dependent6m"),
    "eicu-demo": _intensive_care,
    "indo-rct": _multicentre("indo-rct", "site", "outcome"),
    "medpar": _multicentre("medpar", "provnum", "died", "los"),
    "bank": _dealt("bank"),
    "credit-approval": _dealt("credit-approval"),
    "adult": _dealt("adult-train"),
    "adult, 2% events": _dealt("adult-train", events=0.02),
}


def splits(frame: pd.DataFrame, seed: int) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    """Training and test rows. A person's rows stay together."""
    folds = (GroupKFold if "person" in frame else StratifiedKFold)(FOLDS, shuffle=True, random_state=seed)
    parts = [(frame.iloc[a], frame.iloc[b]) for a, b in folds.split(frame, frame["y"], frame.get("person"))]
    return parts[:1] if len(frame) > LARGE_ROWS else parts


def encoded(training: pd.DataFrame, test: pd.DataFrame, fill: bool) -> tuple[Floats, Floats]:
    """One-hot categories and standardised numbers. With `fill`, a missing number is the mean, and gets a flag."""
    both = pd.concat([training, test]).drop(columns=["y", "site", "person"], errors="ignore")
    numbers = both.select_dtypes("number")
    seen = numbers[: len(training)]
    scaled = (numbers - seen.mean()) / seen.std().replace(0, 1)
    parts = [scaled.fillna(0), scaled.isna().loc[:, seen.isna().any()]] if fill else [scaled.loc[:, seen.count() > 0]]
    parts += [pd.get_dummies(column, dummy_na=True) for _, column in both.drop(columns=numbers.columns).items()]
    matrix = np.hstack([part.to_numpy(float) for part in parts])
    return matrix[: len(training)], matrix[len(training) :]


def logistic(training: pd.DataFrame, test: pd.DataFrame, seed: int) -> Floats:
    def path(fitted: pd.DataFrame, scored: pd.DataFrame, strengths: Any) -> list[Floats]:
        (inputs, unseen), model = encoded(fitted, scored, fill=True), LogisticRegression(max_iter=2000, warm_start=True)
        return [model.set_params(C=each).fit(inputs, fitted["y"]).predict_proba(unseen) for each in strengths]

    best = _tune(training, seed, lambda fitted, scored: path(fitted, scored, INVERSE_PENALTIES))
    return path(training, test, [INVERSE_PENALTIES[best]])[0]


def boosting(training: pd.DataFrame, test: pd.DataFrame, seed: int) -> Floats:
    def path(fitted: pd.DataFrame, scored: pd.DataFrame, trees: int) -> list[Floats]:
        inputs, unseen = encoded(fitted, scored, fill=False)
        model = HistGradientBoostingClassifier(
            max_iter=trees, max_leaf_nodes=LEAVES, learning_rate=RATE, early_stopping=False, random_state=seed
        )
        return list(model.fit(inputs, fitted["y"]).staged_predict_proba(unseen))

    return path(training, test, 1 + _tune(training, seed, lambda fitted, scored: path(fitted, scored, TREES)))[-1]


def _tune(training: pd.DataFrame, seed: int, path: Callable[[pd.DataFrame, pd.DataFrame], list[Floats]]) -> int:
    """The place on the path with the least log-loss on folds of the training rows."""
    losses = []
    for fitted, scored in splits(training, seed):
        labels = np.searchsorted(np.unique(fitted["y"]), scored["y"])
        losses.append(-np.log(np.array(path(fitted, scored))[:, np.arange(len(labels)), labels] + 1e-15).sum(axis=1))
    return int(np.sum(losses, axis=0).argmin())


def default(training: pd.DataFrame, test: pd.DataFrame, seed: int, config: dict[str, Any]) -> Floats:
    """The joint model, before any site adapts it."""
    sites = {"site-column": "site"} if "site" in training else {}
    model = train([training], {"target": "y", "folds": 0, "baselines": False, "seed": seed, **sites, **config}).model
    return model.probabilities(test)["y"]


def measure(study: Study) -> Floats:
    """The log-loss of the default, logistic regression and boosting, for each seed."""

    def losses(training: pd.DataFrame, test: pd.DataFrame, seed: int) -> list[float]:
        found = (
            default(training, test, seed, study.config),
            logistic(training, test, seed),
            boosting(training, test, seed),
        )
        return [log_loss(test["y"], each) for each in found]

    return np.array([np.mean([losses(*pair, seed) for pair in splits(study.frame, seed)], axis=0) for seed in SEEDS])


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES))
    arguments = parser.parse_args()
    rows, gaps = [], []
    with threadpool_limits(1):
        for name in arguments.only:
            by_seed = measure(STUDIES[name](arguments.data))
            means = by_seed.mean(axis=0)
            each = 100 * (by_seed[:, 0] / by_seed[:, 1 + means[1:].argmin()] - 1)
            gaps.append(100 * (means[0] / means[1:].min() - 1))
            rows.append(
                [name, *(f"{x:.4f}" for x in means), f"{gaps[-1]:+.1f}% ({each.min():+.1f} to {each.max():+.1f})"]
            )
    header = ["Log-loss", "Default", "Logistic", "Boosting", "Against the better (range over seeds)"]
    print(datasets.markdown(header, [*rows, ["Mean", "", "", "", f"{np.mean(gaps):+.1f}%"]]))


if __name__ == "__main__":
    main()
