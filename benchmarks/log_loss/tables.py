"""The real and generated tables, and their training and test rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, make_friedman1
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold

from benchmarks import datasets

FOLDS = 3
LARGE_ROWS = 4000  # a larger table is scored, and its peers are tuned, on one fold
RAREST_CLASS = 15  # rows. A rarer class is left out, so that every fold has every class.


@dataclass(frozen=True)
class Study:
    """A table whose target is `y`, with its natural sites in `site` if it has any, and its people in `person`."""

    frame: pd.DataFrame
    outcome: str = "classes"

    def splits(self, seed: int) -> list[tuple["Study", "Study"]]:
        """Give pairs of training and test rows. A person's rows stay together."""
        frame = self.frame
        by_rows = StratifiedKFold if self.outcome == "classes" else KFold
        folds = (GroupKFold if "person" in frame else by_rows)(FOLDS, shuffle=True, random_state=seed)
        pairs = [
            (replace(self, frame=frame.iloc[training]), replace(self, frame=frame.iloc[test]))
            for training, test in folds.split(frame, frame["y"], frame.get("person"))
        ]
        return pairs[:1] if len(frame) > LARGE_ROWS else pairs

    @property
    def features(self) -> pd.DataFrame:
        """The columns that a model may read."""
        return self.frame.drop(columns=["y", "site", "person"], errors="ignore")


Read = Callable[[Path], Study]


def _study(frame: pd.DataFrame, target: str, outcome: str = "classes") -> Study:
    frame = frame.dropna(subset=target).rename(columns={target: "y"})
    if outcome == "classes":
        frame = frame[frame.groupby("y")["y"].transform("size") >= RAREST_CLASS]
        frame = frame.assign(y=pd.factorize(frame["y"], sort=True)[0])
    return Study(frame.reset_index(drop=True), outcome)


def _multicentre(name: str, site: str, target: str, *others: str, outcome: str = "classes") -> Read:
    def read(folder: Path) -> Study:
        frame = datasets.read(name, folder / "multicentre").drop(columns=list(others)).rename(columns={site: "site"})
        return _study(frame.assign(site=frame["site"].fillna("none").astype(str)), target, outcome)

    return read


def _stroke(target: str) -> Read:
    outcomes = {"dead14", "dead_or_dependent6m", "outcome6m", "days", "died"}
    return _multicentre("ist", "COUNTRY", target, "HOSPNUM", *outcomes - {target})


def _intensive_care(folder: Path) -> Study:
    frame = _multicentre("eicu-demo", "region", "hospital_death", "hospitalid", "icu_days")(folder).frame
    frame = frame.assign(age=pd.to_numeric(frame["age"].replace("> 89", "90")))
    return Study(frame.replace(-1, np.nan).rename(columns={"uniquepid": "person"}))


def _hospitals(folder: Path) -> Study:
    return _study(pd.concat(frame.assign(site=name) for name, frame in datasets.hospitals(folder).items()), "num")


def _last(name: str, targets: int = 1, outcome: str = "classes") -> Read:
    """A table that ends with its targets, of which the last is predicted."""

    def read(folder: Path) -> Study:
        frame = datasets.read(name, folder)
        return _study(frame.drop(columns=frame.columns[-targets:-1]), frame.columns[-1], outcome)

    return read


def _rare_events(folder: Path) -> Study:
    frame = _last("adult-train")(folder).frame
    events = frame[frame["y"] == 1].sample((frame["y"] == 0).sum() // 49, random_state=0)
    return Study(pd.concat([frame[frame["y"] == 0], events]).sort_index())


def _blog_comments(folder: Path) -> Study:
    frame = datasets.read("blogfeedback-train", folder).sample(15_000, random_state=0)
    return _study(frame.assign(comments=frame["comments"] > 0), "comments")


def _generated(inputs: np.ndarray, labels: np.ndarray, outcome: str = "classes") -> Study:
    return _study(pd.DataFrame(inputs.round(4)).add_prefix("x").assign(y=labels), "y", outcome)


def thresholds(rows: int = 12_000) -> Study:
    """Two classes that follow rules of two and three thresholds, on 7 of 20 skewed columns."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=(rows, 20)).T
    rules = [(x[0] > 0.5) & (x[1] < 0), (x[2] > 1.2) | (x[3] < -1.5), (abs(x[4]) < 0.6) & (x[5] > -0.3) & (x[6] < 0.8)]
    risks = expit(np.array([4.5, 3.5, 4.0]) @ rules - 3)
    return _generated(np.exp(x.T), generator.random(rows) < risks)


def _smooth(_: Path) -> Study:
    generator = np.random.default_rng(0)
    x = generator.normal(size=(9000, 12)).T
    risks = expit(1.5 * x[0] * x[1] + 2 * np.sin(1.5 * x[2]) + x[3] ** 2 - 1 + x[4] * np.tanh(2 * x[5]))
    return _generated(x.T, generator.random(len(risks)) < risks)


def _many_classes(_: Path) -> Study:
    """Each of 26 classes is three clouds in 8 dimensions, which 16 coarse columns measure."""
    generator = np.random.default_rng(0)
    clouds = generator.integers(3 * 26, size=15_000)
    hidden = generator.normal(size=(3 * 26, 8))[clouds] + 0.45 * generator.normal(size=(len(clouds), 8))
    return _generated(np.rint(4 * np.arcsinh(hidden @ generator.normal(size=(8, 16)) / 2)), clouds % 26)


def _counts(_: Path) -> Study:
    generator = np.random.default_rng(0)
    x = generator.normal(size=(6000, 10)).T
    rates = np.exp(0.4 * x[0] + 0.8 * (x[1] > 0.7) * (x[2] > 0) - 0.5 * abs(x[3]) + 1)
    return _generated(x.T, generator.poisson(rates), "count")


DEVELOPED: dict[str, Read] = {
    "hospitals": _hospitals,
    "ist-14-days": _stroke("dead14"),
    "ist-6-months": _stroke("dead_or_dependent6m"),
    "eicu-demo": _intensive_care,
    "indo-rct": _multicentre("indo-rct", "site", "outcome"),
    "bank": _last("bank"),
    "credit-approval": _last("credit-approval"),
    "adult": _last("adult-train"),
    "adult-2%-events": _rare_events,
    "segment": _last("segment"),
    "jura": _last("jura", targets=2),
    "emotions": _last("emotions", targets=6),
    "abalone": _last("regression/abalone", outcome="number"),
    "thresholds": lambda _: thresholds(),
    "smooth": _smooth,
    "26-classes": _many_classes,
    "friedman": lambda _: _generated(*make_friedman1(6000, noise=1, random_state=0), "number"),
    "counts": _counts,
    "musk-2": _last("musk-2"),
    "glass": _last("glass"),
    "cpu-activity": _last("regression/cpu-activity", outcome="number"),
    "auto-mpg": _last("regression/auto-mpg", outcome="number"),
    "opt": _multicentre("opt", "Clinic", "V5.PD.avg", "Birthweight", "GA.at.outcome", outcome="number"),
}
# These played no part in the design of the default or of the trees.
SET_ASIDE: dict[str, Read] = {
    "waveform": _last("waveform"),
    "blogfeedback": _blog_comments,
    "medpar": _multicentre("medpar", "provnum", "died", "los"),
    "medpar-days": _multicentre("medpar", "provnum", "los", "died", outcome="count"),
    "water-quality": _last("water-quality", targets=14),
    "song": _last("song", targets=3),
    "belae": _last("belae", targets=5),
    "digits": lambda _: _generated(*load_digits(return_X_y=True)),
    "breast-cancer": lambda _: _generated(*load_breast_cancer(return_X_y=True)),
    "diabetes": lambda _: _generated(*load_diabetes(return_X_y=True, scaled=False), "number"),
}
STUDIES = DEVELOPED | SET_ASIDE
