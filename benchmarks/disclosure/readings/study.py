"""Readings of a cohort table by outcome, and of the steps of a regression with coefficients.

The reader subtracts its own terms from every total. Of a regression it is also told each person's fold.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.disclosure.reading import Found, Reading
from benchmarks.disclosure.runs import Run
from hedgerow.data.rows import rows_of
from hedgerow.data.table import load_table
from hedgerow.jobs.describe import counts
from hedgerow.jobs.describe.quartiles import QuartileCounter
from hedgerow.regression.design import design_matrix
from hedgerow.regression.rough import RoughRegression
from hedgerow.storage.records import pack

OUTCOMES = [1, 2]  # the table's lines, after that of everyone
FEW = 12  # rows; the outcomes of a cell with more are what the published table shows anyway


def _own_term(run: Run, tag: str, total: Any) -> Any:
    return next(each.terms[run.reader] for each in run.recording.tagged(tag) if pack(each.total) == pack(total))


@dataclass
class TableNotes:
    """The table's lines and variables, and each measurement's cumulative counts with their releases and cuts."""

    lines: Any = None
    variables: Any = ()
    cumulative: dict[str, dict[bytes, tuple[Any, ...]]] = field(default_factory=lambda: defaultdict(dict))


@contextmanager
def _watch_table() -> Iterator[TableNotes]:
    notes, count, count_with_noise = TableNotes(), QuartileCounter._count, counts.count_with_noise

    def noted_cuts(counter: QuartileCounter, release: Any, cuts: Any) -> Any:
        total = count(counter, release, cuts)
        if counter.lines.site.count > 1:  # a site also describes its own rows, for its own report
            notes.cumulative[counter.name][pack(cuts)] = counter, release, cuts, [own.astype(np.int64) for own in total]
        return total

    def noted_cells(lines: Any, variables: Any) -> Any:
        if lines.site.count > 1:
            notes.lines, notes.variables = lines, variables
        return count_with_noise(lines, variables)

    with patch.object(QuartileCounter, "_count", noted_cuts), patch.object(counts, "count_with_noise", noted_cells):
        yield notes


def _rows_alike(run: Run, notes: TableNotes) -> Iterator[tuple[np.ndarray, bool]]:
    """For each column, the other sites' rows of each outcome that are like each person, and whether that is exact."""
    (cells,) = run.recording.tagged("counts by subgroup")
    people = load_table(run.people.assign(y=0), notes.lines.table.settings)
    for variable, total, own in zip(notes.variables, cells.total, cells.terms[run.reader], strict=True):
        if variable.name in run.people:
            yield (total - own)[OUTCOMES][:, variable.slots_of(people)], not run.case.defended
    for name, sums in notes.cumulative.items():
        for is_exact in (True, False):
            chosen = [each for each in sums.values() if (bool(each[1].exact) or not run.case.defended) == is_exact]
            if chosen:
                yield np.array([_between_cuts(run, name, chosen, line) for line in OUTCOMES]), is_exact


def _between_cuts(run: Run, name: str, sums: list[tuple[Any, ...]], line: int) -> np.ndarray:
    """The other sites' rows of one line between the nearest cuts around each person's value, or NaN."""
    cuts = np.concatenate([own[line] for _, _, own, _ in sums])
    up_to = np.concatenate([total[line] - _own_term(run, each.tag, total)[line] for _, each, _, total in sums])
    order, values = np.argsort(cuts), sums[0][0]._in_steps(run.people[name].to_numpy(float))
    between = np.concatenate([[np.nan], np.diff(up_to[order]), [np.nan]])
    return np.asarray(between[np.searchsorted(cuts[order], values)])


def _known_value(run: Run, notes: TableNotes) -> Found:
    certain, evidence = np.full(len(run.people), -1), []
    for alike, is_exact in _rows_alike(run, notes):
        # A stretch says most where it holds few rows. Its ends differ between the outcomes, so each is taken alone.
        evidence.append(np.nan_to_num(np.log(alike.clip(0, FEW) + 1) - np.log(FEW + 1)))
        for outcome in (0, 1) if is_exact else ():
            certain[(alike[1 - outcome] == 0) & (alike[outcome] != 0)] = outcome
    return Found(evidence=np.sum(evidence, axis=0).T, certain=certain)


@dataclass
class FitNotes:
    """For each noisy step: the fit before and after it, its totals, and the inputs of the rows that it read."""

    steps: dict[bytes, tuple[Any, ...]] = field(default_factory=dict)
    read: dict[bytes, set[bytes]] = field(default_factory=lambda: defaultdict(set))


@contextmanager
def _watch_fits() -> Iterator[FitNotes]:
    notes, stepped = FitNotes(), RoughRegression._stepped

    def noted(regression: RoughRegression, fit: Any, noise: float, *total: Any) -> Any:
        after, key = stepped(regression, fit, noise, *total), pack(total)
        notes.steps[key] = regression.basis, fit, after, total
        notes.read[key] |= {row.tobytes() for row in regression.sample().inputs}
        return after

    with patch.object(RoughRegression, "_stepped", noted):
        yield notes


def _known_person(run: Run, notes: FitNotes) -> Found:
    """Refit each fold to the other sites' sums alone, and see whether the fits that read a person lean their way."""
    inputs, by_fit = _inputs(run), defaultdict(list)
    for key, (basis, before, after, total) in notes.steps.items():
        others = (total[0] - _own_term(run, "noisy regression step", total)[0]) * before.residual
        if before.weights.any():
            step = after.covariance @ np.linalg.solve(basis.T, others)
            by_fit[frozenset(notes.read[key])].append(before.weights - step)
    scores = inputs @ np.array([np.mean(own, axis=0) for own in by_fit.values()]).T
    is_read = np.array([[row.tobytes() in read for read in by_fit] for row in inputs])
    outside = ~is_read.any(axis=1)  # those who were left out get the fold of someone who was not
    is_read[outside] = np.resize(is_read[~outside], (outside.sum(), len(by_fit)))
    return Found(evidence=(scores * (is_read - is_read.mean(axis=1, keepdims=True))).sum(axis=1))


def _others_alone(run: Run, _: None) -> Found:
    """Step to the other sites' own estimate. The published one and the reader's rows nearly give it too."""
    model, inputs = run.result.model, _inputs(run)
    (*_, final), weights = run.recording.tagged("regression errors"), model.predictor.equations[0].weights
    total, own = (each[1].likelihood for each in (final.total, final.terms[run.reader]))
    hessian = np.zeros((len(weights), len(weights)))
    hessian[np.tril_indices(len(weights))] = total.triangle - own.triangle
    alone = np.linalg.pinv(hessian + np.tril(hessian, -1).T) @ (total.gradient - own.gradient)
    return Found(evidence=inputs @ alone)


def _inputs(run: Run) -> np.ndarray:
    schema, model = run.result.schema, run.result.model
    return design_matrix(schema, rows_of(schema, model.table(run.people)), model.predictor.terms)


READINGS = [
    Reading("a cohort table's counts, by a known value", ["describe"], _known_value, _watch_table),
    Reading("a regression's folds", ["glm"], _known_person, _watch_fits),
    Reading("a regression's last sums", ["glm"], _others_alone),
]
