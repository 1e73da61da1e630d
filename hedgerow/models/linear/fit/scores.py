"""Ridge regression of numbers, counts and follow-up times, which have one score for each row, on any features.

The penalty is the one that the evidence supports. It is chosen afresh from each step's sums, so it takes no exchange of
its own. A number is fitted in one step.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import ClassVar, Self, cast

import numpy as np

from hedgerow.data.encoding import CHUNK_ROWS, Rows, standardise
from hedgerow.data.schema import Schema
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.site import Site
from hedgerow.models.linear.predictor import LinearScore
from hedgerow.numerics import evidence
from hedgerow.numerics.evidence import NormalEquations
from hedgerow.numerics.leave_out import leave_out_shift, whole_groups
from hedgerow.numerics.sums import add_up, symmetric, triangle_of
from hedgerow.numerics.threads import matmul
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.families import LikelihoodSums
from hedgerow.outcomes.guards import GuardedFamily, GuardedQuantity
from hedgerow.outcomes.task import Task
from hedgerow.regression.fit import NewtonSearch, Progress, TrialSums, take_steps
from hedgerow.regression.intervals import INTERVAL_SUMS, LeftOutRows, Readout, fit_intervals, numbers_sent
from hedgerow.storage.records import Booleans, Floats, Integers, record

USUAL_STEPS = 6
# A step is measured by how far it moves the rows' scores, as a root mean square.
SHORT_STEP = 0.05  # a fit whose last step was shorter counts as converged
NEGLIGIBLE_STEP = 0.002  # is not worth another sum
LONGEST_STEP = 1.5  # under a logarithmic link, a longer one overshoots


@record
class EvidenceSearch(NewtonSearch):
    """A search that chooses its penalty from each sum, and so has no fixed objective along which to search a line.

    It takes every step, but no longer than LONGEST_STEP. Its loss is that of the step's weighted least squares, and the
    last weight is the intercept. Its `tally` has the rows, their groups, and then the likelihood's own tally.

    Attributes
    ----------
    likelihood
        The guarded family, with the noise or the baseline hazards that the last step left.
    blocks
        The widths of runs of features that are scaled as wholes.
    """

    _: KW_ONLY
    likelihood: GuardedFamily
    blocks: tuple[int, ...]

    near: ClassVar[float] = math.inf

    @property
    def estimate(self) -> Floats:
        """The weights after the last step."""
        return self.weights + self.step

    @property
    def group_size(self) -> float:
        """How many rows count as one observation."""
        assert self.best is not None
        rows, groups = self.best.tally[:2]
        return max(float(rows / max(groups, 1)), 1)

    def advance(self, totals: Sequence[TrialSums]) -> Self:
        """Take in the network's sums at the one trial, choose the penalty, and plan the next step."""
        (total,) = totals
        moved = self.moved_to(self.trials[0], total)
        ridge = evidence.solve(moved._normal_equations(), self.likelihood.noise, moved.group_size, blocks=self.blocks)
        likelihood = self.likelihood.advanced(total.tally[2:], ridge.noise)
        planned = replace(moved, penalties=np.append(ridge.penalties, 0), likelihood=likelihood).with_newton_step()
        if likelihood.is_linear:
            return replace(planned, distance=0.0, converged=True)
        length = moved._root_mean_square(planned.step)
        if length > LONGEST_STEP:
            planned = planned.with_step(planned.step * LONGEST_STEP / length)
        return replace(planned, distance=length / SHORT_STEP, converged=length <= NEGLIGIBLE_STEP)

    def _root_mean_square(self, step: Floats) -> float:
        """How far a step moves the rows' scores. The intercept's curvature is the rows' summed weight."""
        gram = symmetric(self.sums.triangle)
        return math.sqrt(max(float(step @ gram @ step), 0) / max(gram[-1, -1], 1e-12))

    def _normal_equations(self) -> NormalEquations:
        """The same sums as the products of the features and the working responses."""
        assert self.best is not None
        sums, weights, gram = self.sums, self.weights, symmetric(self.sums.triangle)
        products = gram @ weights - sums.gradient
        squares = 2 * sums.loss + weights @ (products - sums.gradient)
        return NormalEquations(np.concatenate([sums.triangle, products, [squares]]), float(self.best.tally[0]))


@dataclass(frozen=True)
class _LabelledRows:
    """One target's labelled rows in one fit, at one site. `features` gives an array of shape (rows, features)."""

    task: Task
    target: int
    training: Booleans
    features: Callable[[Rows], Floats]

    def trial_sums(self, search: EvidenceSearch) -> list[TrialSums]:
        """Sum the weighted least squares of the next step."""
        return [add_up(self._chunk_sums(search, *chunk) for chunk in self._chunks())]

    def left_out(self, search: EvidenceSearch) -> Iterator[LeftOutRows]:
        """Give each row's score as it would be from a fit without that row, or without its group."""
        task, likelihood, whitening = self.task, search.likelihood, search.whitening()
        for rows, features, labels in self._chunks():
            scores = search.estimate @ features
            if likelihood.is_linear:  # it was fitted in one step, with equal weights
                weights, residuals = np.ones(len(rows)), labels - scores
            else:
                weights, residuals = likelihood.working(scores, labels)
            roots, groups = np.sqrt(weights)[:, None], None if task.groups is None else task.groups[rows]
            shifts = leave_out_shift((whitening @ features).T * roots, residuals[:, None] / roots, groups) / roots
            yield LeftOutRows(standardise(task.schema, task.rows[rows]).T, scores - shifts[:, 0], labels)

    def _chunks(self) -> Iterator[tuple[Integers, Floats, Floats]]:
        """The rows of whole groups, with their features and a 1 as (features, rows), and with their labels."""
        task = self.task
        labelled = np.flatnonzero(self.training & task.known[:, self.target])
        for batch in whole_groups(len(labelled), None if task.groups is None else task.groups[labelled], CHUNK_ROWS):
            rows = labelled[batch]
            features = np.vstack([self.features(task.rows[rows]).T, np.ones(len(rows))])
            yield rows, features, task.labels[rows, self.target]

    def _chunk_sums(self, search: EvidenceSearch, rows: Integers, features: Floats, labels: Floats) -> TrialSums:
        scores = search.trials[0] @ features
        weights, residuals = search.likelihood.working(scores, labels)
        weighted = features * np.sqrt(weights)
        hessian = matmul(weighted, weighted.T)
        sums = LikelihoodSums(float(residuals**2 @ (1 / weights)) / 2, -features @ residuals, triangle_of(hessian))
        groups = len(rows if self.task.groups is None else np.unique(self.task.groups[rows]))
        return TrialSums(sums, np.append([len(rows), groups], search.likelihood.tally(scores[None], labels)[0]))


def fit_scores(
    site: Site,
    task: Task,
    trainings: list[Booleans],
    features: Callable[[Rows], Floats],
    most_sums: int,
    blocks: tuple[int, ...],
    with_intervals: bool = True,
) -> list[tuple[LinearScore, ...]]:
    """Fit each target's score, linear in some features, across the sites.

    Parameters
    ----------
    site, task
        This site, and its rows.
    trainings
        For each fit, the mask of the rows whose labels it may use.
    features
        Gives the features of some rows, as (rows, features).
    most_sums
        The most sums that a fit may take, those of its intervals included.
    blocks
        The widths of the runs into which the features fall. Each run is scaled as a whole before it is penalised.
    with_intervals
        Whether a number or a count gets prediction intervals. Without them, their sums go to further steps.

    Returns
    -------
    list of tuple of LinearScore
        For each mask, the score of each target.
    """
    schema = task.schema
    likelihoods = [kind_of(schema).guarded(target).plain() for target in schema.targets]
    interval_sums = INTERVAL_SUMS if with_intervals and likelihoods[0].has_intervals else 0
    fits = [
        _LabelledRows(task.for_fit(number), target, training, features)
        for number, training in enumerate(trainings)
        for target in range(len(likelihoods))
    ]

    def own_sums(searches: Mapping[int, EvidenceSearch]) -> list[list[TrialSums]]:
        return [fits[place].trial_sums(search) for place, search in searches.items()]

    def finish(rows: _LabelledRows, search: EvidenceSearch) -> LinearScore:
        intervals = None
        if interval_sums:
            likelihood, left_out = cast(GuardedQuantity, search.likelihood), partial(rows.left_out, search)
            intervals = fit_intervals(site, rows.task.schema, likelihood, left_out, search.group_size)
        readout = Readout(search.likelihood, intervals)
        return LinearScore(search.estimate, readout, search.steps + interval_sums, converged=search.distance <= 1)

    def fit_all() -> list[LinearScore]:
        unpenalised = np.zeros(sum(blocks) + 1)
        start = [EvidenceSearch.start(unpenalised, likelihood=likelihoods[rows.target], blocks=blocks) for rows in fits]
        last = take_steps(site, Progress(start), own_sums, max(most_sums - interval_sums, 1))
        return site.together(*(partial(finish, *pair) for pair in zip(fits, last.searches, strict=True)))

    found = site.shared(fit_all)
    return [tuple(found[first : first + len(likelihoods)]) for first in range(0, len(found), len(likelihoods))]


def cost_of_scores(schema: Schema, features: int, fits: int, most_sums: int) -> Cost:
    """Forecast the most rounds that `fit_scores` takes for that many features and fits, and its usual bytes."""
    likelihood = kind_of(schema).guarded(schema.targets[0])
    for_intervals = numbers_sent(schema) if likelihood.has_intervals else ()
    steps = 1 if likelihood.is_linear else max(most_sums - len(for_intervals), 1)
    for_a_step = (features + 2) * (features + 3) // 2  # the loss, the gradient and the triangle of the Hessian
    bytes_per_number = 8 * fits * len(schema.targets)
    return Cost(
        rounds=steps + len(for_intervals),
        bytes_per_site=bytes_per_number * (min(steps, USUAL_STEPS) * for_a_step + sum(for_intervals)),
        largest_message=bytes_per_number * max([for_a_step, *for_intervals]),
    )
