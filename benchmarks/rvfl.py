"""D-sdRVFL against pooled tree ensembles, and against itself under another split."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import StratifiedKFold, train_test_split

from benchmarks.datasets import RVFL_SETS, hospitals, markdown, parser, read
from hedgerow.engines.embedded import train
from hedgerow.storage.records import Floats

Table = list[list[object]]
Learner = Callable[[pd.DataFrame, pd.DataFrame], pd.DataFrame]
CALIBRATION_BINS = 15


def federated(**config: Any) -> Learner:
    """The product. Like every learner here, it returns a column of probabilities for each class."""

    def learn(training: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
        target = str(training.columns[-1])
        model = train([training], {"target": target, "folds": 0, "baselines": False, **config}).model
        return pd.DataFrame(model.probabilities(test)[target], columns=model.schema.targets[0].classes)

    return learn


def pooled(estimator: Any) -> Learner:
    """A scikit-learn model with its default settings, on all the labelled rows and one-hot categories."""

    def learn(training: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
        training = training.dropna(subset=training.columns[-1])
        encoded = pd.get_dummies(pd.concat([training, test]).iloc[:, :-1]).to_numpy(float)
        estimator.fit(encoded[: len(training)], training.iloc[:, -1].astype(str))
        return pd.DataFrame(estimator.predict_proba(encoded[len(training) :]), columns=estimator.classes_)

    return learn


BOOSTING = {"Pooled boosting": pooled(HistGradientBoostingClassifier(random_state=0))}
FOREST = {"Pooled random forest": pooled(RandomForestClassifier(random_state=0))}


def correct(probabilities: pd.DataFrame, test: pd.DataFrame) -> Floats:
    return np.asarray(probabilities.idxmax(axis=1).to_numpy() == test.iloc[:, -1].astype(str).to_numpy(), dtype=float)


def calibration_error(probabilities: pd.DataFrame, test: pd.DataFrame) -> float:
    """The mean gap between confidence and accuracy, over equal bins of confidence."""
    confidence = probabilities.max(axis=1).to_numpy()
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, correct(probabilities, test) - confidence)).sum() / len(test))


def fold_accuracies(learn: Learner, frame: pd.DataFrame) -> Iterator[float]:
    for training, test in StratifiedKFold(5, shuffle=True, random_state=0).split(frame, frame.iloc[:, -1]):
        yield 100 * correct(learn(frame.iloc[training], frame.iloc[test]), frame.iloc[test]).mean()


def on_six_sets(learners: dict[str, Learner], folder: Path) -> Table:
    table: Table = [["Accuracy, %", *RVFL_SETS, "Mean", "Without glass"]]
    for name, learn in learners.items():
        scores = pd.Series({each: np.mean(list(fold_accuracies(learn, read(each, folder)))) for each in RVFL_SETS})
        table.append([name, *(f"{score:.2f}" for score in (*scores, scores.mean(), scores.drop("glass").mean()))])
    return table


def default(folder: Path) -> Table:
    return on_six_sets({"Default": federated(sites=5), **BOOSTING, **FOREST}, folder)


def adult(folder: Path) -> Table:
    training, test = read("adult-train", folder), read("adult-test", folder)
    kept, _ = train_test_split(training.index, train_size=0.01, stratify=training["income"], random_state=0)
    few = training.assign(income=training["income"].where(training.index.isin(kept)))
    table: Table = [["Adult", "Labels", "Accuracy, %", "Calibration error"]]
    for labels, frame in (("all", training), ("1%", few)):
        for name, learn in {"Default": federated(sites=10, topology="ring"), **BOOSTING}.items():
            found = learn(frame, test)
            table.append(
                [name, labels, f"{100 * correct(found, test).mean():.2f}", f"{calibration_error(found, test):.3f}"]
            )
    return table


def splits(folder: Path) -> Table:
    table: Table = [["One site against ten skewed", "Same prediction, %", "Largest change in a probability"]]
    for name in ("adult-train", "credit-approval", "glass", "segment"):
        training, test = train_test_split(read(name, folder), test_size=0.2, random_state=0)
        one, ten = (
            federated(min_category_count=1, **config)(training, test)
            for config in ({}, {"sites": 10, "split": "label-skew", "topology": "ring"})
        )
        same = (one.idxmax(axis=1) == ten.idxmax(axis=1)).mean()
        table.append([name, f"{100 * same:.2f}", f"{(one - ten).abs().to_numpy().max():.0e}"])
    return table


def traffic(folder: Path) -> Table:
    """Whole default runs, with their folds, baselines, data check and scores."""
    care = read("eicu-demo", folder / "multicentre").drop(columns=["region", "hospitalid", "icu_days"])
    care["age"] = pd.to_numeric(care["age"].replace("> 89", "90"))
    runs = {
        "hospitals": (hospitals(folder), {"target": "num"}),
        "eicu-demo": ([care], {"target": "hospital_death", "group": "uniquepid", "missing": ["-1"], "sites": 4}),
        "adult": ([read("adult-train", folder)], {"target": "income", "sites": 5}),
    }
    table: Table = [["Table", "Rounds", "MB from a site"]]
    for name, (frames, config) in runs.items():
        metrics = train(frames, config | {"masking": True}).metrics
        table.append([name, metrics["rounds"], f"{metrics['bytes_per_site'] / 1e6:.1f}"])
    return table


def main() -> None:
    parts = {part.__name__: part for part in (default, adult, splits, traffic)}
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = arguments.parse_args()
    Path("runs/rvfl").mkdir(parents=True, exist_ok=True)
    for name in options.only:
        header, *rows = table = parts[name](options.data)
        Path(f"runs/rvfl/{name}.json").write_text(json.dumps(table, indent=1))
        print(markdown(header, rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
