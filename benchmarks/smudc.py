"""dSMUDC on the paper's seven sets, under heavy noise, and with unlabelled rows. Baselines share every fold."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold

from benchmarks import datasets
from hedgerow.data.splits import hide_labels
from hedgerow.engines.embedded import train

TARGET_COUNTS = {"flare1": 3, "jura": 2, "emotions": 6, "water-quality": 14, "cal500": 174, "song": 3, "belae": 5}
NETWORK = {"sites": 10, "topology": "random", "links": 23}
SUFFIX = "_sd"
FOLDS = 5


@dataclass(frozen=True)
class Fold:
    """Training rows with some labels hidden, and test rows. Both carry their deviations."""

    training: pd.DataFrame
    test: pd.DataFrame
    targets: list[str]
    seed: int

    def unstated(self) -> "Fold":
        """The same noisy cells, without their deviations."""
        kept = [column for column in self.test if not column.endswith(SUFFIX)]
        return replace(self, training=self.training[kept], test=self.test[kept])

    def labelled_only(self) -> "Fold":
        return replace(self, training=self.training.dropna(subset=self.targets))

    def scores(self, predicted: Any) -> dict[str, float]:
        wrong = (np.asarray(predicted) != self.test[self.targets].to_numpy()).sum(axis=1)
        return {"hamming": wrong.mean() / len(self.targets), "exact": (wrong == 0).mean(), "semi": (wrong <= 1).mean()}


Learner = Callable[[Fold], dict[str, float]]


def table(name: str, folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A set's features, and its targets as text."""
    if name == "digits":
        pixels, digit = load_digits(return_X_y=True, as_frame=True)
        return pixels, digit.to_frame().astype(str)
    frame, count = datasets.read(name, folder), TARGET_COUNTS[name]
    features, targets = frame.iloc[:, :-count], frame.iloc[:, -count:]
    if name == "cal500":  # the paper does not name its ten labels
        targets = targets[targets.sum().nlargest(10).index]
    return ("level " + features.astype(str) if name == "flare1" else features), targets.astype(str)


def folds(
    name: str, folder: Path, seed: int, labelled: float, level: float, share: float, count: int = FOLDS
) -> Iterator[Fold]:
    """Add noise of this `level` to a `share` of the numeric cells, and keep the labels of some training rows."""
    features, targets = table(name, folder)
    rng, numbers = np.random.default_rng(seed), features.select_dtypes("number")
    deviations = (rng.random(numbers.shape) < share) * level * (numbers.max() - numbers.min()).to_numpy() / 4
    noisy = numbers + deviations * rng.standard_normal(numbers.shape)
    stated = [pd.DataFrame(deviations, columns=numbers.columns).add_suffix(SUFFIX)] if level else []
    frame = pd.concat([features.drop(columns=numbers.columns), noisy, *stated, targets], axis=1)
    for inside, outside in KFold(count, shuffle=True, random_state=seed).split(frame):
        training = frame.iloc[inside].copy()
        strata = training[targets.columns[0]].to_numpy() if targets.shape[1] == 1 else np.zeros(len(inside))
        training.loc[hide_labels(strata, labelled, seed), targets.columns] = None
        yield Fold(training, frame.iloc[outside], list(targets.columns), seed)


def smudc(prepare: Callable[[Fold], Fold] = lambda fold: fold, **keys: Any) -> Learner:
    def learn(fold: Fold) -> dict[str, float]:
        fold = prepare(fold)
        config = {"method": "smudc", "target": fold.targets, "seed": fold.seed, "folds": 0, "baselines": False}
        stated = any(column.endswith(SUFFIX) for column in fold.test)
        run = train([fold.training], config | {"sd-suffix": SUFFIX if stated else None} | keys)
        found = run.model.probabilities(fold.test)
        predicted = {t.name: np.array(t.classes)[found[t.name].argmax(axis=1)] for t in run.model.schema.targets}
        return fold.scores(pd.DataFrame(predicted)[fold.targets]) | {"rounds": run.metrics["rounds"]}

    return learn


def majority(fold: Fold) -> dict[str, float]:
    return fold.scores(fold.labelled_only().training[fold.targets].mode().iloc[[0]])


def forest(fold: Fold) -> dict[str, float]:
    """One pooled forest of 100 trees for each target."""
    fold = fold.unstated().labelled_only()
    inputs = pd.get_dummies(pd.concat([fold.training, fold.test]).drop(columns=fold.targets)).to_numpy(float)
    known, unseen = np.split(inputs, [len(fold.training)])
    model = RandomForestClassifier(random_state=fold.seed)
    return fold.scores(np.column_stack([model.fit(known, fold.training[t]).predict(unseen) for t in fold.targets]))


@dataclass(frozen=True)
class Experiment:
    sets: tuple[str, ...]
    learners: dict[str, Learner]
    labelled: float = 0.5
    level: float = 0.1
    share: float = 1.0


SEVEN = tuple(TARGET_COUNTS)
BASELINES = {"majority class": majority, "pooled forest": forest}
DIFFUSION = {**NETWORK, "solver": "diffusion"}
EXPERIMENTS = {
    "half": Experiment(
        SEVEN,
        BASELINES | {"default": smudc(**NETWORK), "diffusion": smudc(**DIFFUSION), "no noise": smudc(perturb=False)},
    ),
    "tenth": Experiment(
        SEVEN,
        BASELINES | {"default": smudc(**NETWORK), "labelled rows only": smudc(Fold.labelled_only)},
        labelled=0.1,
    ),
    "noise": Experiment(
        ("jura", "emotions"),
        {"pooled forest": forest, "unstated": smudc(Fold.unstated, **NETWORK), "stated": smudc(**NETWORK)},
        level=1.0,
        share=0.3,
    ),
    "digits": Experiment(
        ("digits",),
        {
            "pooled forest": forest,
            "labelled rows only": smudc(Fold.labelled_only, **NETWORK),
            "all rows": smudc(**NETWORK),
        },
        labelled=0.1,
        level=0.0,
    ),
}


def measure(experiment: Experiment, folder: Path, seeds: list[int]) -> pd.DataFrame:
    return pd.DataFrame(
        {"set": name, "seed": seed, "learner": learner, **learn(fold)}
        for name in experiment.sets
        for seed in seeds
        for fold in folds(name, folder, seed, experiment.labelled, experiment.level, experiment.share)
        for learner, learn in experiment.learners.items()
    )


def summary(results: pd.DataFrame) -> str:
    """Hamming loss by set, then the means over the sets, and the most rounds that any whole run took."""
    sets, rows = list(results["set"].unique()), []
    for learner, own in results.groupby("learner", sort=False):
        figures = [*own.groupby("set")["hamming"].mean()[sets], *own[["hamming", "exact", "semi"]].mean()]
        rounds = own["rounds"].max()
        rows.append([learner, *(f"{figure:.4f}" for figure in figures), "" if np.isnan(rounds) else int(rounds)])
    return datasets.markdown(["", *sets, "mean", "exact match", "semi-exact match", "most rounds"], rows)


def main() -> None:
    parser = datasets.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help=f"each gives its own noise and {FOLDS} folds")
    arguments = parser.parse_args()
    Path("runs").mkdir(exist_ok=True)
    for name in arguments.only:
        results = measure(EXPERIMENTS[name], arguments.data, arguments.seeds)
        results.to_csv(f"runs/smudc-{name}.csv", index=False)
        print(f"## {name}\n\n{summary(results)}\n", flush=True)


if __name__ == "__main__":
    main()
