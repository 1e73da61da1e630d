"""A known person's outcome, from the tallies of boosted trees.

Every entry of a tally is a sum of residuals over rows that the reader can describe, since the trees are the same at
all sites. It takes its own terms off, and estimates each person's residual by a ridge regression on all the entries
of all the rounds and fits.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.sparse import hstack
from scipy.sparse.linalg import LinearOperator, cg

from benchmarks.disclosure.reading import Found, Reading
from benchmarks.disclosure.runs import TARGET, Run
from hedgerow.data.rows import rows_of
from hedgerow.trees.boosting import Booster
from hedgerow.trees.forest import bins_of, membership
from hedgerow.trees.splits import Placing
from hedgerow.trees.tallies import Block, Question

JOBS = ("rvfl", "boosting", "leave-site-out")
STEPS = 25  # of conjugate gradients
LEAST_NOISE = 1.0  # which stands for all else that the reader does not know


@dataclass
class Fit:
    """One fit's rounds as a site sees them, each with its question, the totals and their noise."""

    rounds: list[tuple[Question, Any, Any]]


@contextmanager
def watch() -> Iterator[list[Fit]]:
    """Note each fit's rounds. Every site holds these."""
    fits: list[Fit] = []
    by_state: dict[bytes, Fit] = {}
    seen, advance = set(), Booster.advance

    def noting(booster: Booster, growth: Any, totals: Any, noises: Any) -> Any:
        after, key = advance(booster, growth, totals, noises), totals.leaves.tobytes()
        if key not in seen:
            seen.add(key)
            if not growth.question.round:
                fits.append(Fit([]))
            fit = by_state[growth.question.steps.tobytes()] if growth.question.round else fits[-1]
            fit.rounds.append((growth.question, totals, noises))
            by_state[after.question.steps.tobytes()] = fit
        return after

    with patch.object(Booster, "advance", noting):
        yield fits


class Tallied:
    """The other sites' residual sums in one fit, over their noise, and the entries to which any row would add."""

    def __init__(self, run: Run, fit: Fit) -> None:
        self._run, self._rounds = run, fit.rounds
        tags = "leaf tallies", "split tallies"
        by_total = {each.total.tobytes(): each for tag in tags for each in run.recording.tagged(tag)}
        left = np.sqrt(1 - 1 / run.case.sites)
        self._noises = [[max(left * sd, LEAST_NOISE) for sd in (each.leaves, each.cells)] for *_, each in fit.rounds]
        self.sums = np.concatenate(
            [
                (total - by_total[total.tobytes()].terms[run.reader])[:, 1] / noise
                for (_, totals, _), noises in zip(fit.rounds, self._noises, strict=True)
                for total, noise in zip((totals.leaves, totals.cells), noises, strict=True)
            ]
        )

    def design(self, bins: np.ndarray, risks: np.ndarray) -> tuple[Any, np.ndarray]:
        """Give the rows' entries as a sparse matrix, and what all the rows would add if they had these risks."""
        block, parts, expected = Block(bins, np.zeros(0), np.zeros(0)), [], []
        for (question, *_), noises in zip(self._rounds, self._noises, strict=True):
            (_, leaves), nodes = block.advance(question), len(question.steps)
            placing, residuals = Placing(question.trial, nodes), risks - question.guard.expected(block.scores.T)[:, 1]
            in_leaves = membership(leaves, nodes)[:, question.leaves]
            in_cells = membership(placing(bins, leaves), placing.size)[:, : question.trial.size]
            for part, noise in zip((in_leaves, in_cells), noises, strict=True):
                parts.append((part / noise).astype(np.float32))
                expected.append(parts[-1].T @ residuals)
        return hstack(parts, format="csr"), np.concatenate(expected)

    @property
    def rows(self) -> float:
        """About how many of the other sites' rows the fit learned from."""
        overall = self._rounds[0][1].overall
        sums = self._run.recording.tagged("progress of the trees")
        own = next(each.terms[self._run.reader][0] for each in sums if np.array_equal(each.total[0], overall))
        return max(float(overall[0] - own[0]), 1.0)


def read(run: Run, fits: list[Fit], knows_everyone: bool) -> Found:
    """Estimate each person's residual.

    A reader that knows one person's features takes its own rows for a sample of the others'. One that knows everyone's
    features, and only not who took part, uses those.
    """
    sent = {each.total.tobytes() for each in run.recording.tagged("leaf tallies")}
    fits = [fit for fit in fits if fit.rounds[0][1].leaves.tobytes() in sent]  # a site's fits at home send nothing
    if not fits:
        return Found()
    model = run.result.model
    assert model is not None

    def known(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        risks = np.asarray(model.predict_proba(frame))[:, 1]
        return bins_of(model.schema, rows_of(model.schema, model.table(frame))), risks

    people = known(run.people)
    sample = people if knows_everyone else known(run.own.drop(columns=TARGET))
    targets, others, surprises, scales = [], [], [], []
    for tallied in (Tallied(run, fit) for fit in fits):
        share = tallied.rows / len(sample[1])
        design, expected = tallied.design(*sample)
        others.append(design)
        targets.append(design if knows_everyone else tallied.design(*people)[0])
        surprises.append(tallied.sums - share * expected)
        scales.append(share)
    target, other, surprise = hstack(targets, "csr"), hstack(others, "csr"), np.concatenate(surprises)
    # Take off what the other rows' residuals explain. Their covariance has the sample's shape.
    spread = np.sqrt(max(scales) * np.maximum(sample[1] * (1 - sample[1]), 0.02))

    def times(vector: np.ndarray) -> np.ndarray:
        return vector + spread * (other @ (other.T @ (spread * vector).astype(np.float32)))

    system = LinearOperator((len(spread),) * 2, times, dtype=float)
    explained = spread * cg(system, spread * (other @ surprise), maxiter=STEPS)[0]
    whitened = explained / spread**2 if knows_everyone else target @ (surprise - other.T @ explained)
    return Found(np.column_stack([whitened, target @ surprise]))


READINGS = [
    Reading("trees' tallies", JOBS, lambda run, fits: read(run, fits, False), watch),
]
# It knows more than a partner does, so the audit does not hold a run to it.
KNOWING_EVERYONE = Reading("trees' tallies, knowing everyone", JOBS, lambda run, fits: read(run, fits, True), watch)
