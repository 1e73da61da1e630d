"""The splits on which every contender is trained and scored."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import datasets
from benchmarks.peers.learner import FOLDS, Floats, Integers, Labelled
from hedgerow.data.splits import deal, hide_labels

DEALT_SETS = (*datasets.RVFL_SETS, "adult")
SEEDS = (0, 1, 2)
LABEL_SHARES = (1.0, 0.1)
TEST_SHARE = 0.25
TARGET = "class"
MOST_CODES = 5


@dataclass(frozen=True)
class Cell:
    """One experiment. The hospitals' split is "natural": their own."""

    dataset: str
    split: str
    labelled: float
    seed: int
    sites: int = 5

    def __str__(self) -> str:
        return f"{self.dataset}_{self.split}_{self.labelled}_{self.seed}_{self.sites}"


def cells() -> list[Cell]:
    layouts = [*product(DEALT_SETS, ("dirichlet", "iid")), ("hospitals", "natural")]
    return [Cell(*layout, share, seed) for seed in SEEDS for layout in layouts for share in LABEL_SHARES]


@dataclass(frozen=True)
class Case:
    """The training rows, with -1 for a hidden label, the site of each, and the test rows."""

    features: pd.DataFrame
    labels: Integers
    homes: list[Integers]
    test_features: pd.DataFrame
    test_labels: Integers
    classes: int
    seed: int

    def site_frames(self) -> list[pd.DataFrame]:
        """What Hedgerow gets: each site's rows as they are."""
        table = self.features.copy().assign(**{TARGET: np.where(self.labels < 0, np.nan, self.labels)})
        return [table.iloc[rows].reset_index(drop=True) for rows in self.homes]

    @cached_property
    def encoded(self) -> tuple[list[Labelled], Floats]:
        """What the peers get: each site's labelled rows, and the test rows, under an encoder fitted on the pool."""
        numeric = list(self.features.select_dtypes("number"))
        coded = [
            name for name in self.features if name not in numeric or 2 < self.features[name].nunique() <= MOST_CODES
        ]
        encoder = make_column_transformer(
            (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), numeric),
            (OneHotEncoder(handle_unknown="ignore", sparse_output=False), coded),
        )
        inputs = encoder.fit_transform(self.features).astype(np.float32)
        everyone = Labelled(inputs, self.labels, stratified_folds(self.labels, self.seed))
        sites = [everyone.where(rows[self.labels[rows] >= 0]) for rows in self.homes]
        return sites, encoder.transform(self.test_features).astype(np.float32)


def stratified_folds(labels: Integers, seed: int) -> Integers:
    """Deal each class round the folds. Unlike scikit-learn's, this takes classes of one row."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    folds = np.empty(len(labels), dtype=int)
    folds[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % FOLDS
    return folds


def load(cell: Cell, folder: Path) -> Case:
    """Test rows and hidden labels depend on the seed alone, so a pooled model is the same under either split."""
    if cell.dataset == "hospitals":
        parts = list(datasets.hospitals(folder).values())
    else:
        names = ["adult-train", "adult-test"] if cell.dataset == "adult" else [cell.dataset]
        parts = [datasets.read(name, folder) for name in names]
    table = pd.concat(parts, ignore_index=True)
    origin = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    features, (labels, classes) = table.iloc[:, :-1], pd.factorize(table.iloc[:, -1], sort=True)
    if cell.dataset == "adult":
        train, test = np.flatnonzero(origin == 0), np.flatnonzero(origin == 1)
    else:
        strata = origin * len(classes) + labels
        train, test = train_test_split(
            np.arange(len(table)), test_size=TEST_SHARE, stratify=strata, random_state=cell.seed
        )
    if cell.split == "natural":
        homes = [np.flatnonzero(origin[train] == site) for site in range(len(parts))]
    else:
        homes = deal(labels[train], cell.sites, cell.split, cell.seed)  # unlabelled rows are skewed too
    shown = np.where(hide_labels(labels[train], cell.labelled, cell.seed), -1, labels[train])
    return Case(features.iloc[train], shown, homes, features.iloc[test], labels[test], len(classes), cell.seed)
