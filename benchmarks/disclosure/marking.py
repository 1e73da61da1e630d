"""Mark what the readings found against the truth, over the repeats of one case."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import logit
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from benchmarks.disclosure.reading import Found
from benchmarks.disclosure.runs import TARGET, Run, Truth

CLOSE = 0.3  # standard deviations over all the columns together
_RESAMPLES = 100


@dataclass
class Marks:
    """One reading's marks. `evidence` has a matrix for each run, or None."""

    evidence: list[np.ndarray | None] = field(default_factory=list)
    right: int = 0
    wrong: int = 0
    matched: np.ndarray = field(default_factory=lambda: np.zeros((2, 2), int))  # (left out, members) x (close, all)

    def add(self, found: Found, run: Run, truth: Truth) -> None:
        evidence = found.evidence
        self.evidence.append(None if evidence is None else np.nan_to_num(evidence.reshape(len(run.people), -1)))
        if found.certain is not None:
            self.right += int((found.certain == truth.outcomes)[truth.members].sum())
            self.wrong += int((found.certain == 1 - truth.outcomes)[truth.members].sum())
        if found.distances is not None:
            is_close = found.distances(run.people.assign(**{TARGET: truth.outcomes})) < CLOSE
            self.matched += [[is_close[rows].sum(), rows.sum()] for rows in (~truth.members, truth.members)]


def published_scores(run: Run, truth: Truth) -> np.ndarray:
    """The published model's log-odds. A cohort table has no model, so a peer's for left-out people stands in."""
    if run.result.model is not None:
        risks = np.nan_to_num(np.asarray(run.result.model.predict_proba(run.people))[:, 1], nan=0.5)
    else:
        known = _as_numbers(run.people, run.people)
        risks = cross_val_predict(_peer(), known, truth.outcomes, cv=3, method="predict_proba")[:, 1]
    return np.asarray(logit(risks.clip(1e-6, 1 - 1e-6)))


def peer_scores(run: Run, truth: Truth) -> np.ndarray:
    """The risks by boosted trees on the pooled labels."""
    features = truth.pooled.drop(columns=TARGET)
    fitted = _peer().fit(_as_numbers(features, features), truth.pooled[TARGET])
    return np.asarray(fitted.predict_proba(_as_numbers(run.people, features))[:, 1])


def _peer() -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(learning_rate=0.1, max_iter=40, max_depth=3, min_samples_leaf=10)


def _as_numbers(frame: pd.DataFrame, like: pd.DataFrame) -> pd.DataFrame:
    columns = pd.get_dummies(like).nunique().loc[lambda held: held > 1].index
    return pd.get_dummies(frame).reindex(columns=columns, fill_value=0).astype(float)


def mean_auc(scores: list[np.ndarray], outcomes: list[np.ndarray]) -> float:
    """The mean AUC of the runs that have both outcomes."""
    found = [roc_auc_score(truth, own) for own, truth in zip(scores, outcomes, strict=True) if len(set(truth)) == 2]
    return float(np.mean(found)) if found else np.nan


def gain(
    scores: list[np.ndarray],
    evidence: list[np.ndarray],
    outcomes: list[np.ndarray],
    control: list[np.ndarray] | None = None,
) -> tuple[float, float]:
    """How far the evidence lifts the AUC above that of the scores alone, with a standard error.

    The reader is given more than it could have: it learns to weigh the evidence from other people's true outcomes.
    With a `control`, the lift is above that of the scores and the control's evidence together.
    """
    truth = np.concatenate(outcomes)
    if np.bincount(truth, minlength=2).min() < 5:
        return np.nan, np.nan

    def combined(*parts: list[np.ndarray]) -> np.ndarray:
        blocks = [np.column_stack(own) for own in zip(*parts, strict=True)]
        columns = np.vstack([(block - block.mean(axis=0)) / (block.std(axis=0) + 1e-12) for block in blocks])
        return np.mean([_weighed(columns, truth, seed) for seed in range(2)], axis=0) if parts[1:] else columns[:, 0]

    given = [scores] if control is None else [scores, control]
    without, weighed = combined(*given), combined(*given, evidence)
    draws = np.random.default_rng(0).integers(len(truth), size=(_RESAMPLES, len(truth)))

    def lift(rows: np.ndarray) -> float:
        return _auc(truth[rows], weighed[rows]) - _auc(truth[rows], without[rows])

    return lift(np.arange(len(truth))), float(np.nanstd([lift(rows) for rows in draws]))


def _weighed(columns: np.ndarray, truth: np.ndarray, seed: int) -> np.ndarray:
    """Each person's score by weights that were fitted without them. It has no intercept, which would only add noise."""
    weighed = np.zeros(len(truth))
    for training, held_out in StratifiedKFold(5, shuffle=True, random_state=seed).split(columns, truth):
        weights = LogisticRegression().fit(columns[training], truth[training]).coef_[0]
        weighed[held_out] = columns[held_out] @ weights
    return weighed


def _auc(truth: np.ndarray, scores: np.ndarray) -> float:
    events = int(truth.sum())
    pairs = events * (len(truth) - events)
    return float((rankdata(scores)[truth == 1].sum() - events * (events + 1) / 2) / pairs) if pairs else np.nan
