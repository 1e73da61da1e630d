"""The tables, sites and seeds that the benchmarks of few labels share."""

import argparse
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import datasets
from hedgerow.engines.embedded import Run, train

TABLES = ("waveform", "segment", "musk-2", "credit-approval", "bank", "adult-train")
SITES = 5
MOST_ROWS, MOST_TEST_ROWS = 3000, 4000


@dataclass(frozen=True)
class Trial:
    """One seed's `rows`, of which row i is at site i modulo 5, its `test` rows, and the `keys` of its runs."""

    rows: pd.DataFrame
    test: pd.DataFrame
    keys: dict[str, Any]
    _accuracies: dict[int, float] = field(default_factory=dict)

    @staticmethod
    def of(frame: pd.DataFrame, keys: dict[str, Any]) -> "Trial":
        """Shuffle a table whose last column is the target. The sites get at most three quarters of it."""
        frame = frame.astype({frame.columns[-1]: str}).sample(frac=1, random_state=keys["seed"]).copy()
        cut = min(len(frame) * 3 // 4, MOST_ROWS)
        return Trial(frame[:cut].reset_index(drop=True), frame[cut : cut + MOST_TEST_ROWS], keys)

    @property
    def target(self) -> str:
        return self.rows.columns[-1]

    def first(self, labels: int) -> np.ndarray:
        """Give the reasons of a table whose first rows have labels."""
        return np.where(self.rows.index < labels, "random", "")

    def seen(self, reasons: np.ndarray) -> pd.DataFrame:
        """Give the rows with only the labels that have a reason."""
        return self.rows.assign(**{self.target: self.rows[self.target].where(reasons != ""), "label_reason": reasons})

    def fit(self, reasons: np.ndarray, scored: bool = False, apart: bool = False) -> Run:
        """Train on the labels that have a reason.

        The default's model is the same however the rows are split, and one site takes a quarter of the time. So its
        rows are kept `apart` at five sites only on request.
        """
        return self._train(self.seen(reasons), scored, apart)

    def accuracy(self, run: Run) -> float:
        """Score a run's model on the test rows."""
        return float((run.model.predict(self.test).astype(str) == self.test[self.target]).mean())

    def at_random(self, labels: int) -> float:
        """Give the test accuracy from so many random labels."""
        if labels not in self._accuracies:
            self._accuracies[labels] = self.accuracy(self.fit(self.first(labels)))
        return self._accuracies[labels]

    def without_unlabelled(self, labels: int) -> float:
        """Give the test accuracy from files that hold only those labelled rows."""
        return self.accuracy(self._train(self.rows[:labels]))

    def _train(self, frame: pd.DataFrame, scored: bool = False, apart: bool = False) -> Run:
        config = self.keys | {"target": self.target, "baselines": False}
        sites = SITES if apart or self.keys["method"] != "rvfl" else 1
        return train([frame[site::sites] for site in range(sites)], config if scored else config | {"folds": 0})


def parser(description: str | None) -> argparse.ArgumentParser:
    """Make the arguments that choose the trials."""
    arguments = datasets.parser(description)
    arguments.add_argument("--tables", nargs="+", default=TABLES)
    arguments.add_argument("--seeds", type=int, default=5)
    arguments.add_argument("--first-seed", type=int, default=0, help="start later, to leave the usual seeds unseen")
    arguments.add_argument("--method", default="rvfl")
    return arguments


def tabulate(given: argparse.Namespace, parts: Sequence[Callable[[Trial], dict[str, float]]]) -> None:
    """Print each part's figures in per cent, as the mean over the seeds, with a line for each table."""
    logging.getLogger("hedgerow").setLevel(logging.ERROR)
    found: list[list[dict[str, Any]]] = [[] for _ in parts]
    for name in given.tables:
        frame = datasets.read(name, given.data)
        for seed in range(given.first_seed, given.first_seed + given.seeds):
            trial = Trial.of(frame, {"seed": seed, "method": given.method})
            for own, part in zip(found, parts, strict=True):
                own.append({"Table": name} | part(trial))
    for own in found:
        means = 100 * pd.DataFrame(own).groupby("Table", sort=False).mean()
        means.loc["Mean"] = means.mean()
        lines = ([name, *(f"{each:z.1f}" for each in line)] for name, line in means.iterrows())
        print(datasets.markdown(["Table", *means], lines), end="\n\n", flush=True)
