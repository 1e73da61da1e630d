"""The default on numbers, counts and follow-up times, against pooled peers that are tuned in the same run."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.metrics import mean_poisson_deviance, root_mean_squared_error
from sklearn.model_selection import GroupKFold, KFold
from sksurv.linear_model import CoxnetSurvivalAnalysis
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv
from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.log_loss.peers import encoded
from hedgerow.engines.embedded import train
from hedgerow.storage.records import Floats

SEEDS = (0, 1, 2)
FOLDS = 3
LARGE_ROWS = 2500  # a larger table is scored, and its peers are tuned, on one fold
PENALTIES = 10.0 ** np.arange(1, -5.1, -0.5)  # for each row
TREES, LEAVES, RATE = 400, (6, 24), 0.06
Frame = pd.DataFrame


@dataclass(frozen=True)
class Study:
    """A table whose target is `y`. It may have the columns `event`, `site`, `person` and `test`, a published split."""

    outcome: str
    frame: Frame
    config: dict[str, Any] = field(default_factory=dict)


def _study(outcome: str, path: str, names: dict[str, str], *unused: str) -> Callable[[Path], Study]:
    def read(folder: Path) -> Study:
        frame = datasets.read(path, folder).drop(columns=list(unused)).rename(columns=names).dropna(subset="y")
        if "site" not in frame:
            return Study(outcome, frame, {"sites": 5})
        frame = frame.assign(site=frame["site"].astype("str").fillna("none"))
        if "person" in frame:
            frame = frame.assign(age=pd.to_numeric(frame["age"].replace("> 89", "90"))).replace(-1, np.nan)
        if "type" in frame:
            frame = frame.assign(type="type " + frame["type"].astype(str))
        if "test" in frame:
            frame = frame.assign(test=frame["test"] == "test")
        return Study(outcome, frame, {"site-column": "site"} | ({"group": "person"} if "person" in frame else {}))

    return read


def _blog(folder: Path) -> Study:
    parts = [
        datasets.read(f"blogfeedback-{part}", folder).copy().assign(test=part == "test") for part in ("train", "test")
    ]
    return Study("count", pd.concat(parts, ignore_index=True).rename(columns={"comments": "y"}), {"sites": 5})


_TCGA = {"region": "site", "T": "y", "E": "event"}
_STROKE = "HOSPNUM", "dead14", "dead_or_dependent6m", "outcome6m"
_ICU = {"region": "site", "icu_days": "y", "uniquepid": "person"}
STUDIES = {
    "abalone": _study("number", "regression/abalone", {"rings": "y"}),
    "auto-mpg": _study("number", "regression/auto-mpg", {"mpg": "y"}),
    "cpu-activity": _study("number", "regression/cpu-activity", {"usr": "y"}),
    "opt": _study("number", "multicentre/opt", {"Clinic": "site", "V5.PD.avg": "y"}, "Birthweight", "GA.at.outcome"),
    "eicu-demo": _study("number", "multicentre/eicu-demo", _ICU, "hospitalid", "hospital_death"),
    "medpar": _study("count", "multicentre/medpar", {"provnum": "site", "los": "y"}, "died"),
    "blogfeedback": _blog,
    "tcga-brca": _study("survival", "multicentre/tcga-brca", _TCGA, "flamby_split"),
    "tcga-brca, FLamby's split": _study("survival", "multicentre/tcga-brca", _TCGA | {"flamby_split": "test"}),
    "ncctg-lung": _study("survival", "multicentre/ncctg-lung", {"inst": "site", "time": "y", "status": "event"}),
    "ist": _study("survival", "multicentre/ist", {"COUNTRY": "site", "days": "y", "died": "event"}, *_STROKE),
}


def splits(frame: Frame, seed: int) -> list[tuple[Frame, Frame]]:
    """Training and test rows. A person's rows stay together."""
    if "test" in frame:
        return [(frame[~frame["test"]].drop(columns="test"), frame[frame["test"]].drop(columns="test"))]
    folds = (GroupKFold if "person" in frame else KFold)(FOLDS, shuffle=True, random_state=seed)
    parts = [(frame.iloc[a], frame.iloc[b]) for a, b in folds.split(frame, groups=frame.get("person"))]
    return parts[:1] if len(frame) > LARGE_ROWS else parts


def loss(outcome: str, test: Frame, predicted: Floats) -> float:
    """The RMSE, the deviance, or minus the C-index."""
    if outcome == "survival":
        return -float(concordance_index_censored(test["event"] == 1, test["y"], predicted)[0])
    return float((root_mean_squared_error if outcome == "number" else mean_poisson_deviance)(test["y"], predicted))


def linear(outcome: str, training: Frame, test: Frame, chosen: int | None) -> list[Floats]:
    """Ridge, Poisson or Cox regression at each of the PENALTIES, or up to the chosen one."""
    inputs, unseen = encoded(*(each.drop(columns="event", errors="ignore") for each in (training, test)), fill=True)
    penalties = PENALTIES[: None if chosen is None else chosen + 1]
    if outcome == "survival":
        labels = Surv.from_arrays(training["event"] == 1, training["y"])
        weights = CoxnetSurvivalAnalysis(alphas=penalties, l1_ratio=1e-6, tol=1e-6).fit(inputs, labels).coef_
        return [unseen @ weights[:, min(at, weights.shape[1] - 1)] for at in range(len(penalties))]  # it may stop early
    if outcome == "number":
        return [Ridge(each * len(inputs)).fit(inputs, training["y"]).predict(unseen) for each in penalties]
    model = PoissonRegressor(solver="newton-cholesky", warm_start=True)
    return [model.set_params(alpha=each).fit(inputs, training["y"]).predict(unseen) for each in penalties]


def boosting(outcome: str, training: Frame, test: Frame, chosen: int | None) -> list[Floats]:
    """Every tenth stage at each number of LEAVES, or up to the chosen one."""
    (inputs, unseen), stages = encoded(training, test, fill=False), TREES // 10
    sizes = (
        [(each, TREES) for each in LEAVES]
        if chosen is None
        else [(LEAVES[chosen // stages], 10 * (chosen % stages + 1))]
    )
    found = []
    for leaves, trees in sizes:
        objective = "poisson" if outcome == "count" else "squared_error"
        model = HistGradientBoostingRegressor(
            loss=objective,
            max_iter=trees,
            max_leaf_nodes=leaves,
            learning_rate=RATE,
            early_stopping=False,
            random_state=0,
        )
        found += list(model.fit(inputs, training["y"]).staged_predict(unseen))[9::10]
    return found


def tuned(peer: Callable[..., list[Floats]], outcome: str, training: Frame, test: Frame, seed: int) -> float:
    """The test loss of the candidate that does best on folds of the training rows."""
    inner = [[loss(outcome, b, each) for each in peer(outcome, a, b, None)] for a, b in splits(training, seed)]
    return loss(outcome, test, peer(outcome, training, test, int(np.sum(inner, axis=0).argmin()))[-1])


def keys(study: Study, seed: int) -> dict[str, Any]:
    kind = {"event": "event"} if study.outcome == "survival" else {"outcome": study.outcome}
    return {"target": "y", "seed": seed, **kind, **study.config}


def default(study: Study, training: Frame, test: Frame, seed: int) -> tuple[float, float]:
    """The joint model's loss, before any site adapts it, and the share of the rows that its intervals cover."""
    found = train([training], keys(study, seed) | {"folds": 0, "baselines": False}).model.predict_table(test)
    if study.outcome == "survival":
        return loss(study.outcome, test, found["y_risk"].to_numpy()), np.nan
    covered = test["y"].between(found["y_lower"], found["y_upper"])
    return loss(study.outcome, test, found["y_predicted"].to_numpy()), float(covered.mean())


def peers(name: str, study: Study, training: Frame, test: Frame, seed: int) -> Iterator[float]:
    """The linear peer's loss and boosting's. Each is left out where it is not the one to beat, and would be slow."""
    yield np.nan if name == "blogfeedback" else tuned(linear, study.outcome, training, test, seed)
    yield np.nan if study.outcome == "survival" else tuned(boosting, study.outcome, training, test, seed)


def accuracy(name: str, study: Study) -> tuple[list[str], float]:
    @cache
    def of_peers(seed: int) -> Floats:
        return np.asarray(
            np.mean([list(peers(name, study, *pair, seed)) for pair in splits(study.frame, seed)], axis=0)
        )

    def of_seed(seed: int) -> list[float]:
        own = np.mean([default(study, *pair, seed) for pair in splits(study.frame, seed)], axis=0)
        return [
            *own,
            *of_peers(0 if name == "blogfeedback" else seed),
        ]  # its split is fixed, and boosting is slow on it

    by_seed = np.array(list(map(of_seed, SEEDS)))
    ours, covered, *others = means = by_seed.mean(axis=0)
    best = 2 + int(np.nanargmin(others))
    if study.outcome == "survival":
        gaps, form = np.append(by_seed[:, best] - by_seed[:, 0], means[best] - ours), "{:+.3f}".format
    else:
        gaps, form = np.append(by_seed[:, 0] / by_seed[:, best], ours / means[best]) - 1, "{:+.1%}".format
    scores = ["" if np.isnan(each) else f"{abs(each):.4g}" for each in (ours, *others)]
    against = f"{form(gaps[-1])} ({form(gaps[:-1].min())} to {form(gaps[:-1].max())})"
    return [name, *scores, against, "" if np.isnan(covered) else f"{covered:.1%}"], float(gaps[-1])


def costs(name: str, study: Study) -> list[str]:
    """A whole run with its folds and baselines, against the same with two classes, and against one site."""
    frame = splits(study.frame, 0)[0][0] if "test" in study.frame else study.frame
    cut = frame["event"] if study.outcome == "survival" else (frame["y"] > frame["y"].median()).astype(int)
    classes = frame.drop(columns="event", errors="ignore").assign(y=cut)

    def timed(table: Frame, config: dict[str, Any]) -> tuple[float, Any]:
        start = time.process_time()
        run = train([table], config)
        return time.process_time() - start, run

    ratios = []
    for seed in SEEDS:
        seconds, run = timed(frame, keys(study, seed))
        ratios.append(seconds / timed(classes, {"target": "y", "seed": seed, **study.config})[0])
    alone = {key: value for key, value in keys(study, SEEDS[-1]).items() if key not in ("sites", "site-column")}
    pooled = train([frame.drop(columns="site", errors="ignore")], alone | {"folds": 0}).model.predict(frame)
    apart = np.abs(run.model.predict(frame) - pooled).max() / pooled.std()
    spread = f"{np.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    return [name, str(len(run.tables)), str(run.metrics["rounds"]), spread, f"{apart:.0e}"]


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--costs", action="store_true", help="measure rounds, time and the distance from pooling")
    arguments = parser.parse_args()
    studies = ((name, STUDIES[name](arguments.data)) for name in arguments.only)
    with threadpool_limits(1):
        if arguments.costs:
            header = ["Table", "Sites", "Rounds", "Time over two classes", "Largest difference from one site"]
            print(datasets.markdown(header, [costs(*each) for each in studies]))
            return
        found = [(study.outcome, *accuracy(name, study)) for name, study in studies]
    header = ["Table", "Default", "Linear", "Boosting", "Against the better (range over seeds)", "Intervals cover"]
    print(datasets.markdown(header, [row for _, row, _ in found]))
    if gaps := [gap for outcome, _, gap in found if outcome == "number"]:
        print(f"\nMean over the numbers: {np.mean(gaps):+.1%}")


if __name__ == "__main__":
    main()
