"""The two ways of giving up on federation: pool the rows, or stay alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

from benchmarks.peers.learner import Fitted, Floats, Integers, Labelled, Learner, pool


def widen(probabilities: Floats, seen: Integers, classes: int) -> Floats:
    """Give the classes that a model never saw a column of zeros."""
    every = np.zeros((len(probabilities), classes))
    every[:, seen] = probabilities
    return every


@dataclass(frozen=True, kw_only=True)
class Boosting(Learner):
    """scikit-learn's histogram boosting on the pooled rows; a round is an iteration."""

    leaves: int
    least_leaf_rows: int
    column_share: float = 1.0

    def fit(self, sites: Sequence[Labelled], classes: int, seed: int) -> Fitted:
        rows = pool(sites)
        model = HistGradientBoostingClassifier(
            max_iter=self.rounds,
            max_leaf_nodes=self.leaves,
            min_samples_leaf=self.least_leaf_rows,
            max_features=self.column_share,
            early_stopping=False,
            random_state=seed,
        ).fit(rows.inputs, rows.labels)

        def probabilities(inputs: Floats, rounds: Sequence[int]) -> Iterator[Floats]:
            for done, answers in enumerate(model.staged_predict_proba(inputs), start=1):
                if done in rounds:
                    yield widen(answers, model.classes_, classes)

        return Fitted(probabilities)


@dataclass(frozen=True, kw_only=True)
class Forest(Learner):
    """A random forest on the pooled rows; a round is a tree."""

    least_leaf_rows: int = 1
    column_share: float | None = None

    def shortened(self) -> list["Forest"]:
        return [self]  # more trees never hurt

    def fit(self, sites: Sequence[Labelled], classes: int, seed: int) -> Fitted:
        rows = pool(sites)
        model = RandomForestClassifier(
            self.rounds,
            min_samples_leaf=self.least_leaf_rows,
            max_features=self.column_share or "sqrt",
            random_state=seed,
        ).fit(rows.inputs, rows.labels)
        return Fitted(lambda inputs, _: [widen(model.predict_proba(inputs), model.classes_, classes)])
