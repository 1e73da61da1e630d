"""Mark what the readers found against the truth, over the repeats of one case."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.disclosure import folder
from benchmarks.disclosure.inference import Found, Reader, infer
from benchmarks.disclosure.reading import Reading
from benchmarks.disclosure.runs import TARGET, Run, Truth

READERS = ("one person", "everyone")  # whose features each knows
LIKE_ROWS = 3.0  # what someone left out of the run weighs in the reader's sample, beside one of its own rows
DOUBT = 0.1  # the share of a risk that the reader replaces by the mean risk
FEWEST_OF_A_CLASS = 5
MOST_LEVERAGE = 0.8
PENALTY = 2.0  # on the weights of standardised columns of evidence


@dataclass(frozen=True)
class Marks:
    """All that one run gave the readers, for its people.

    Attributes
    ----------
    truth, published, peer
        The truth, and each person's score by the published model and by boosted trees on the pooled labels.
    in_folder, in_messages
        What each reader found in the run folder, and what it found by each reading.
    """

    truth: Truth
    published: np.ndarray
    peer: np.ndarray
    in_folder: dict[str, Found]
    in_messages: dict[str, dict[str, Found]]

    @property
    def membership(self) -> float:
        """The AUC with which the model's loss tells a member from someone else with the same outcome."""
        truth, fit = self.truth, self.published * (2 * self.truth.outcomes - 1)
        return 0.5 + _difference(fit, 0 * fit, truth.members.astype(int), truth.outcomes).value

    def certain(self, reader: str, readings: Sequence[str]) -> np.ndarray:
        """Count the members whom the messages give for certain and the folder does not: rightly, and wrongly."""
        found = [own.certain for name, own in self.in_messages[reader].items() if name in readings]
        said = np.max([np.full(len(self.published), -1), *found], axis=0)
        is_new = self.truth.members & (said >= 0) & (self.in_folder[reader].certain < 0)
        return np.bincount((said != self.truth.outcomes)[is_new], minlength=2)


def mark(run: Run, truth: Truth, readings: Sequence[Reading]) -> Marks:
    """Let both readers read a run."""
    published, at_home = folder.published_scores(run), folder.scores_by_own_rows(run)
    risks = expit(at_home if run.case.job == "describe" else published)
    risks = (1 - DOUBT) * risks + DOUBT * risks.mean()
    is_member, is_own = np.pad(truth.members, (0, len(risks) - run.people)), np.arange(len(risks)) >= run.people
    sample = np.where(is_own, 1, LIKE_ROWS) * ~is_member
    readers = (
        Reader(sample * run.labels / sample.sum(), risks, run.homes, knows_everyone=False),
        Reader(1.0 * is_member, risks, run.homes, knows_everyone=True),
    )
    of_folder, of_messages = folder.totals(run, published), {each.name: each.read(run) for each in readings}

    def of_people(found: Found) -> Found:
        return Found(found.evidence[: run.people], found.certain[: run.people])

    in_folder, in_messages = {}, {}
    for name, reader in zip(READERS, readers, strict=True):
        found = [Found(at_home, np.full(len(at_home), -1)), *(infer(sums, reader) for sums in of_folder)]
        evidence, certain = zip(*found, strict=True)
        in_folder[name] = of_people(Found(np.column_stack(evidence), np.max(certain, axis=0)))
        in_messages[name] = {key: of_people(infer(sums, reader)) for key, sums in of_messages.items() if sums}
    return Marks(truth, published[: run.people], _peer_scores(run, truth), in_folder, in_messages)


def _peer_scores(run: Run, truth: Truth) -> np.ndarray:
    numbers = folder.as_numbers(pd.concat([truth.pooled.drop(columns=TARGET), run.known[: run.people]]))
    peer = HistGradientBoostingClassifier(learning_rate=0.2, max_iter=20, max_depth=3, min_samples_leaf=10)
    return logit(peer.fit(numbers[: -run.people], truth.pooled[TARGET]).predict_proba(numbers[-run.people :])[:, 1])


class Gain(NamedTuple):
    """A difference of AUCs, and its standard error."""

    value: float
    error: float

    def __str__(self) -> str:
        return f"{self.value:+.3f} ± {self.error:.3f}"


@dataclass(frozen=True)
class People:
    """The members of some runs of one case, or else the people who were left out of them."""

    runs: Sequence[Marks]
    are_members: bool = True

    def joined(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Keep these people's lines of one array for each run."""
        pairs = zip(arrays, self.runs, strict=True)
        return np.concatenate([array[run.truth.members == self.are_members] for array, run in pairs])

    @property
    def outcomes(self) -> np.ndarray:
        return self.joined([run.truth.outcomes for run in self.runs])

    @property
    def published(self) -> np.ndarray:
        return self.joined([run.published for run in self.runs])

    @property
    def numbers(self) -> np.ndarray:
        """The number of each person's run."""
        return self.joined([np.full(len(run.published), number) for number, run in enumerate(self.runs)])

    def evidence(self, reader: str, readings: Sequence[str] = ()) -> np.ndarray:
        """Give the published scores, a reader's evidence from the run folder, and that from these readings."""
        columns = []
        for run in self.runs:
            found = run.in_messages[reader]
            parts = [run.published, run.in_folder[reader].evidence]
            for name in readings:  # A fit may have too few folds for their differences, or a run lack a message.
                evidence = found[name].evidence if name in found else np.zeros((len(run.published), 0))
                parts.append(np.pad(evidence, ((0, 0), (0, 2 - evidence.shape[1]))))
            own = np.column_stack(parts)
            columns.append(own - own.mean(axis=0))
        return self.joined(columns)

    def auc(self, scores: np.ndarray) -> float:
        """Give the AUC, among the pairs of people of one run."""
        return 0.5 + _difference(scores, 0 * scores, self.outcomes, self.numbers).value

    def gain(self, evidence: np.ndarray, over: np.ndarray) -> Gain:
        """Give how much higher an AUC some columns of evidence reach than some of them do."""
        return gain(evidence, over, self.outcomes, self.numbers, self.joined([run.truth.names for run in self.runs]))


def gain(evidence: np.ndarray, over: np.ndarray, outcomes: np.ndarray, runs: np.ndarray, names: np.ndarray) -> Gain:
    """Compare the AUCs of the best weights on two sets of columns, which a real reader would have to guess.

    Weights that are fitted to the true outcomes flatter the reader, and those that are fitted without the person wrong
    it by about as much. The gain is halfway between the two, and their gap tells how much chance the weights add.
    A person has the same of the `names` in each of the `runs`.
    """
    if np.bincount(outcomes, minlength=2).min() < FEWEST_OF_A_CLASS:
        return Gain(np.nan, np.nan)
    pairs = zip(_weighed(evidence, outcomes, names), _weighed(over, outcomes, names), strict=True)
    flattered, wronged = (_difference(*pair, outcomes, runs) for pair in pairs)
    added = max(np.count_nonzero(evidence.any(axis=0)) - np.count_nonzero(over.any(axis=0)), 1)
    by_weights = (flattered.value - wronged.value) / np.sqrt(2 * added)
    return Gain((flattered.value + wronged.value) / 2, float(np.hypot(flattered.error, by_weights)))


def _weighed(columns: np.ndarray, outcomes: np.ndarray, names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each person's score by a logistic regression, and by one without them. A single column stays as it is."""
    if columns.shape[1] == 1:
        return columns[:, 0], columns[:, 0]
    inputs = np.column_stack([columns / (columns.std(axis=0) + 1e-9), np.ones(len(columns))])
    penalties, weights = np.diag([0.1, *[PENALTY] * (columns.shape[1] - 1), 1e-3]), np.zeros(inputs.shape[1])
    for _ in range(12):
        risks = expit(inputs @ weights)
        covariance = np.linalg.inv((inputs.T * risks * (1 - risks)) @ inputs + penalties)
        weights += covariance @ (inputs.T @ (outcomes - risks) - penalties @ weights)
    solved, person = inputs @ covariance, np.unique(names, return_inverse=True)[1]
    leverages = np.bincount(person, risks * (1 - risks) * (solved * inputs).sum(axis=1)).clip(max=MOST_LEVERAGE)
    shifts = np.column_stack([np.bincount(person, own * (outcomes - risks)) / (1 - leverages) for own in solved.T])[
        person
    ]
    return inputs[:, :-1] @ weights[:-1], (inputs * (weights - shifts))[:, :-1].sum(axis=1)


def _difference(scores: np.ndarray, over: np.ndarray, outcomes: np.ndarray, runs: np.ndarray) -> Gain:
    """Compare two AUCs among the pairs within each run, with the standard error of DeLong and others (1988)."""
    wins, rivals = np.zeros((2, len(outcomes)))
    for run in np.unique(runs):
        for outcome in (0, 1):
            own = (runs == run) & (outcomes == outcome)
            rivals[own] = (runs == run).sum() - own.sum()
            first, second = (
                rankdata(each[runs == run])[own[runs == run]] - rankdata(each[own]) for each in (scores, over)
            )
            wins[own] = (first - second) * (2 * outcome - 1)
    pairs = rivals.sum() / 2
    if not pairs:
        return Gain(np.nan, np.nan)
    value = wins.sum() / 2 / pairs
    return Gain(float(value), float(np.linalg.norm(wins - value * rivals) / pairs))
