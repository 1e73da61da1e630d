"""A penalised linear score on any features, under a target's likelihood, at one sum for each Newton step.

A number takes one step. The penalty is the one that the evidence supports, so choosing it takes no exchange.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hedgerow.data.encoding import CHUNK_ROWS, Rows, standardise
from hedgerow.data.schema import Schema
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.linear.predictor import LinearScore
from hedgerow.numerics import evidence
from hedgerow.numerics.evidence import NormalEquations, Ridge
from hedgerow.numerics.leave_out import leave_out_shift, whole_groups
from hedgerow.numerics.sums import add_up
from hedgerow.outcomes import likelihoods_of
from hedgerow.outcomes.guards import GuardedFamily, GuardedQuantity
from hedgerow.outcomes.task import Task
from hedgerow.regression.intervals import Intervals, Readout, Spread, numbers_sent
from hedgerow.storage.records import Booleans, Floats, Integers, record

USUAL_STEPS = 6
INTERVAL_SUMS = 2
# The root mean square, over the rows, of a step in the scores.
SETTLED, FINISHED, LONGEST = 0.05, 0.002, 1.5


@record
class _Search:
    """`moved` is the length of the last step."""

    likelihood: GuardedFamily
    ridge: Ridge | None
    steps: int = 0
    moved: float = np.inf
    group_size: float = 1.0

    @property
    def done(self) -> bool:
        return self.moved <= FINISHED

    def scores(self, features: Floats) -> Floats:
        return np.zeros(features.shape[1]) if self.ridge is None else self.ridge(features)


@dataclass(frozen=True)
class _Problem:
    """One target's labelled rows in one fit. `features` gives an array of shape (rows, features)."""

    site: Site
    task: Task
    target: int
    training: Booleans
    features: Callable[[Rows], Floats]
    blocks: tuple[int, ...]

    @property
    def rows(self) -> Integers:
        return np.flatnonzero(self.training & self.task.known[:, self.target])

    def chunks(self) -> Iterator[tuple[Integers, Floats, Floats]]:
        """The rows of whole groups, with their features as (features, rows) and their labels."""
        task, rows = self.task, self.rows
        for batch in whole_groups(len(rows), None if task.groups is None else task.groups[rows], CHUNK_ROWS):
            chosen = rows[batch]
            yield chosen, self.features(task.rows[chosen]).T, task.labels[chosen, self.target]

    def inputs(self, rows: Integers) -> Floats:
        return standardise(self.task.schema, self.task.rows[rows]).T


def fit_scores(
    site: Site,
    task: Task,
    trainings: list[Booleans],
    features: Callable[[Rows], Floats],
    exchanges: int,
    blocks: tuple[int, ...] = (),
    with_intervals: bool = True,
) -> list[tuple[LinearScore, ...]]:
    """Each fit's score for each target. `blocks` are the widths of runs of features that are scaled as wholes.

    Nobody reads a baseline's `intervals`, so it does without them and spends its sums on steps.
    """
    likelihoods = [each.plain() for each in likelihoods_of(task.schema)]
    with_intervals = with_intervals and isinstance(likelihoods[0], GuardedQuantity)
    steps = max(exchanges - INTERVAL_SUMS * with_intervals, 1)
    fits = (
        partial(
            _fit,
            _Problem(site, task.for_fit(number), target, training, features, blocks),
            likelihood,
            steps,
            with_intervals,
        )
        for number, training in enumerate(trainings)
        for target, likelihood in enumerate(likelihoods)
    )
    found = site.together(*(partial(site.shared, each) for each in fits))
    return [tuple(found[start : start + len(likelihoods)]) for start in range(0, len(found), len(likelihoods))]


def cost_of_scores(schema: Schema, width: int, fits: int, exchanges: int) -> Cost:
    """An upper estimate of the rounds, and the bytes of a usual run."""
    likelihood, problems = likelihoods_of(schema)[0], 8 * fits * len(schema.targets)
    after = numbers_sent(schema) if isinstance(likelihood, GuardedQuantity) else ()
    steps, step = 1 if likelihood.is_linear else max(exchanges - len(after), 1), (width + 2) * (width + 3) // 2
    return Cost(
        steps + len(after), problems * (min(steps, USUAL_STEPS) * step + sum(after)), problems * max([step, *after])
    )


def _fit(problem: _Problem, likelihood: GuardedFamily, steps: int, with_intervals: bool) -> LinearScore:
    search = problem.site.loop("regression", partial(_step, problem), _Search(likelihood, None), steps, shared=True)
    assert search.ridge is not None
    intervals = _intervals(problem, search, search.ridge) if with_intervals else None
    weights = np.append(search.ridge.weights, search.ridge.intercept)
    sums = search.steps + INTERVAL_SUMS * with_intervals
    return LinearScore(weights, Readout(search.likelihood, intervals), sums, search.moved <= SETTLED)


def _step(problem: _Problem, search: _Search) -> _Search:
    likelihood, groups = search.likelihood, problem.task.groups

    def term(features: Floats, labels: Floats) -> tuple[NormalEquations, Floats]:
        weights, residuals = likelihood.working(scores := search.scores(features), labels)
        return NormalEquations.of(features, weights, scores + residuals / weights), likelihood.tally(
            scores[None], labels
        )

    def own_term() -> tuple[NormalEquations, Floats, int]:
        units = len(problem.rows if groups is None else np.unique(groups[problem.rows]))
        return *add_up(term(features, labels) for _, features, labels in problem.chunks()), units

    sums, tally, units = problem.site.sum(Release("regression step", "moments"), own_term)
    group_size = max(sums.rows / max(units, 1), 1)
    ridge = evidence.solve(sums, likelihood.noise, group_size, blocks=problem.blocks)
    if likelihood.is_linear:
        return _Search(likelihood.advanced(tally[0], ridge.noise), ridge, 1, 0.0, group_size)
    last = (
        np.zeros(len(ridge.weights) + 1)
        if search.ridge is None
        else np.append(search.ridge.weights, search.ridge.intercept)
    )
    step = np.append(ridge.weights, ridge.intercept) - last
    moved = sums.size_of(step)
    *weights, intercept = last + step * min(LONGEST / max(moved, FINISHED), 1)
    ridge = replace(ridge, weights=np.array(weights), intercept=float(intercept))
    return _Search(likelihood.advanced(tally[0], ridge.noise), ridge, search.steps + 1, moved, group_size)


def _intervals(problem: _Problem, search: _Search, ridge: Ridge) -> Intervals:
    site, schema, likelihood, groups = problem.site, problem.task.schema, search.likelihood, problem.task.groups
    assert isinstance(likelihood, GuardedQuantity)

    def left_out() -> Iterator[tuple[Floats, Floats, Floats]]:
        for rows, features, labels in problem.chunks():
            scores = ridge(features)
            # A number was fitted in one step, with equal weights.
            weights, residuals = (
                (np.ones(len(rows)), labels - scores) if likelihood.is_linear else likelihood.working(scores, labels)
            )
            roots = np.sqrt(weights)[:, None]
            own = None if groups is None else groups[rows]
            shifts = leave_out_shift(ridge.whitened(features) * roots, residuals[:, None] / roots, own) / roots
            yield problem.inputs(rows), scores - shifts[:, 0], labels

    sizes = site.sum(
        Release("sizes of the residuals", "moments"),
        lambda: add_up(Spread.sums(schema, likelihood, *chunk) for chunk in left_out()),
    )
    spread = site.shared(Spread.of, likelihood, sizes, search.group_size)
    release = Release("left-out residuals", "counts", per_row=1)
    return Intervals.of(spread, site.sum(release, lambda: add_up(spread.tally(schema, *chunk) for chunk in left_out())))
