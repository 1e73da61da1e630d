"""One site's part in one regression: its rows as a sample, and the sums that it adds to the network's.

Each target has an *exact* regression of all its complete rows, which gives the coefficients. Beside it go *rough* ones,
which only predict: one for each fold, and one of all the rows that stands in if the exact one has no finite maximum.
A rough regression has a slight penalty, draws in wild values and stops early.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.models.glm.formula import Formula
from hedgerow.models.glm.predictor import Equation
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.families import Family, LikelihoodSums, Sample
from hedgerow.outcomes.task import Task
from hedgerow.regression.design import design_matrix, exposure_offsets
from hedgerow.regression.fit import ExactSearch, NewtonSearch, TrialSums
from hedgerow.regression.intervals import Intervals, LeftOutRows
from hedgerow.storage.records import Booleans, Floats, record

ROUGH_PENALTY = 0.01  # too slight to move a prediction, and enough to keep the weights finite under separation
ROUGH_STEPS = 6  # so that the folds take no more sums than an ordinary exact fit does
# Under an expected curvature, a step shrinks the next by some share and does not square it. So the search must go on
# until its step is already under the length at which the effects count as converged, 0.005 standard errors.
SCORING_TOLERANCE = 0.003
STEPS_ALONE = 50  # of a fit that takes no exchange, where steps are cheap
# Beyond this many deviations times the root of the rows, a value is nearly all of its column's sum of squares. So the
# sums with it drawn in show no more than the exact ones do.
WILD = 10
WILDEST = 1e10  # deviations; the squares of more would not fit in a masked sum
MOST_LEVERAGE = 0.9  # the sites' own intercepts are not in the covariance, so a leverage could otherwise pass 1


@record
class FinalSums:
    """The last sums of an exact regression, at its estimate. Only sites that bear on the coefficients are counted.

    Attributes
    ----------
    likelihood
        The loss and its derivatives.
    meat
        The middle of the sandwich estimate, or nothing if the errors cannot be robust.
    checks, level
        The family's `checks` and, if sites have their own intercepts, its `level_sums`.
    varying
        If rows come in groups: for each term, the sites at which it varies within groups.
    rows, units, events, sites
        The rows, their groups (or the rows again), the family's `events` among them, and the sites that hold them.
    """

    likelihood: LikelihoodSums
    meat: Floats
    checks: Floats
    level: Floats
    varying: Floats
    rows: float = 0.0
    units: float = 0.0
    events: float = 0.0
    sites: float = 0.0


@dataclass(frozen=True)
class SiteRegression:
    """One regression of one target, as one site sees it.

    Attributes
    ----------
    formula, task
        The model's terms, and the site's rows.
    place
        The target's place in the schema.
    training
        The rows whose labels the regression may use.
    exact
        Whether it gives the coefficients, or only predicts.
    kept_terms
        The terms that it may have, if it must do without some. The others are in no sum.
    """

    formula: Formula
    task: Task
    place: int
    training: Booleans
    exact: bool
    kept_terms: Booleans | None = None

    @property
    def schema(self) -> Schema:
        """The agreed columns and targets."""
        return self.task.schema

    @property
    def target(self) -> Any:
        """The target, as its kind of outcome describes it."""
        return self.schema.targets[self.place]

    @cached_property
    def family(self) -> Family:
        """The target's likelihood."""
        return kind_of(self.schema).family(self.target)

    @property
    def null_score(self) -> float:
        """Every row's score under the null model, which weights of zero stand for."""
        return kind_of(self.schema).null_score(self.target)

    @property
    def always_robust(self) -> bool:
        """Whether the errors are the sandwich's, whatever the fit shows."""
        return self.formula.settings.asks_robust_errors or self.formula.settings.group is not None

    @property
    def may_be_robust(self) -> bool:
        """Whether the final sums hold the sandwich's meat. Only they tell if counts are overdispersed."""
        return self.always_robust or (self.formula.settings.errors is None and self.family.may_be_overdispersed)

    @property
    def used(self) -> Booleans:
        """The training rows that have the target's label."""
        return np.asarray(self.training & self.task.known[:, self.place])

    def sample(self) -> Sample:
        """Gather the used rows, as the family reads them.

        Raises
        ------
        BadInput
            If a value is too far out for a sum to carry.
        """
        task, formula, used = self.task, self.formula, self.used
        assert task.table is not None
        rows, coded = task.rows[used], task.labels[:, self.place]
        wild = np.inf if self.exact else WILD * math.sqrt(self.schema.rows)
        inputs = design_matrix(self.schema, rows, formula.terms, wild=wild)
        too_wild = np.abs(inputs).max(axis=0, initial=0) > WILDEST
        if too_wild.any():
            raise _too_wild(formula.column(formula.terms[int(too_wild.argmax())]))
        if self.kept_terms is not None:
            inputs *= self.kept_terms
        labels = kind_of(self.schema).exact_labels(self.target, task.table, coded)[used]
        if self.family.has_identity_link:
            labels = np.where(np.abs(labels) > wild, labels.clip(*self.target.bounds), labels)
            if np.abs(labels).max(initial=0) > WILDEST:
                raise _too_wild(self.target.name)
        offsets = self.null_score + exposure_offsets(self.schema, rows, formula.exposure)
        groups = None if task.groups is None else task.groups[used]
        return Sample(inputs, offsets, labels, coded[used], groups, formula.stratified)

    def start(self) -> NewtonSearch:
        """Begin the search at the null model. The intercept has no penalty."""
        penalty, penalised = self.formula.settings.penalty, np.array([bool(term) for term in self.formula.terms])
        if self.exact:
            perfect_loss = -math.inf if penalty else self.family.perfect_loss
            search = ExactSearch.start(penalty * penalised, perfect_loss=perfect_loss)
            return search if self.family.has_canonical_link else replace(search, tolerance=SCORING_TOLERANCE)
        hessian_size = self.target.labelled * max(float(self.family.mean(np.array(self.null_score))), 1)
        size = 2.0 ** math.ceil(math.log2(hessian_size))  # dividing by a power of two loses no digit
        return NewtonSearch.start(max(penalty, ROUGH_PENALTY) * penalised, size=size, most_steps=ROUGH_STEPS)

    def trial_sums(self, search: NewtonSearch) -> list[TrialSums]:
        """Sum this site's likelihood at each of the search's trials."""
        sample = self.sample()
        with np.errstate(all="ignore"):
            return [
                TrialSums(self._likelihood(sample, weights), self._tally(sample, weights, is_first=search.best is None))
                for weights in search.trials
            ]

    def final_sums(self, weights: Floats) -> FinalSums:
        """Sum all that the errors and tests need, at the estimate."""
        sample, family, nothing = self.sample(), self.family, np.zeros(0)
        with np.errstate(all="ignore"):
            level = family.level_sums(sample, weights) if sample.stratified else nothing
            varying = _varies_within_groups(sample) if self.formula.settings.group else nothing
            if not family.informs(sample):
                zeros = LikelihoodSums.zeros(len(weights))
                meat = zeros.triangle if self.may_be_robust else nothing
                return FinalSums(zeros, meat, np.zeros(family.check_count(len(weights))), level, 0 * varying)
            return FinalSums(
                family.sums(sample, weights),
                family.meat(sample, weights) if self.may_be_robust else nothing,
                family.checks(sample, weights),
                level,
                varying,
                rows=float(len(sample.labels)),
                units=float(unit_count(sample)),
                events=float(family.events(sample).sum()),
                sites=1.0,
            )

    def solve_alone(self) -> NewtonSearch:
        """Fit this site's rows by themselves, in no exchange."""
        search = self.start()
        for _ in range(STEPS_ALONE):
            search = search.advance(self.trial_sums(search))
            if search.converged:
                break
        return search

    def adds_nothing(self, least_units: int) -> bool:
        """Whether the site has at least this many rows, or groups, and yet does not bear on the coefficients."""
        sample = self.sample()
        return unit_count(sample) >= least_units and not self.family.informs(sample)

    def equation(self, search: NewtonSearch, intervals: Intervals | None) -> Equation:
        """Make the equation that predicts at any site, from where a search has ended."""
        weights, level = self._predicting(search)
        if kind_of(self.schema).has_levels:
            level = level + self.null_score
        return Equation(weights, np.asarray(level), intervals)

    def left_out(self, search: NewtonSearch) -> Iterator[LeftOutRows]:
        """Give each row's score about as it would be from a fit without that row, for the prediction intervals.

        It gives no inputs, because sums of drawn-in columns, less the exact ones, would be single rows.
        """
        sample, (weights, level) = self.sample(), self._predicting(search)
        scores = sample.scores(weights) + level
        loss = self.family.loss(scores, sample.labels)
        variances = ((sample.inputs @ search.covariance()) * sample.inputs).sum(axis=1)
        variances = np.minimum(variances, MOST_LEVERAGE / np.maximum(loss.curvature, 1e-9))
        shifts = variances * loss.gradient / (1 - variances * loss.curvature)
        yield LeftOutRows(np.empty((0, len(scores))), scores + shifts - self.null_score, sample.coded)

    def _predicting(self, search: NewtonSearch) -> tuple[Floats, Floats]:
        """The weights, and the one level that stands in for the sites' own. That suits only weights that were tried."""
        if not self.formula.stratified:
            return search.estimate, np.zeros(())
        assert search.best is not None
        return search.weights, self.family.level(search.best.tally)

    def _likelihood(self, sample: Sample, weights: Floats) -> LikelihoodSums:
        """A trial that overflows gets a loss that rules it out."""
        if not self.family.informs(sample):
            return LikelihoodSums.zeros(len(weights))
        sums = self.family.sums(sample, weights)
        return sums if np.isfinite([sums.loss, sums.triangle.sum()]).all() else replace(sums, loss=math.inf)

    def _tally(self, sample: Sample, weights: Floats, is_first: bool) -> Floats:
        """The null Hessian that an `ExactSearch` starts from, or what a rough fit needs to predict at any site."""
        if self.exact and is_first:
            return self._likelihood(replace(self, exact=False).sample(), weights).triangle
        if not self.exact and sample.stratified:
            return self.family.level_sums(sample, weights)
        return np.zeros(0)


def unit_count(sample: Sample) -> int:
    """Count a sample's groups, or else its rows."""
    return len(sample.labels if sample.groups is None else np.unique(sample.groups))


def _too_wild(column: str) -> BadInput:
    return BadInput(
        f"The column {column!r} holds a value over {WILDEST:.0e} deviations from its others, which no sum can carry "
        "exactly. Correct it or, if it is a code, name it with --missing."
    )


def _varies_within_groups(sample: Sample) -> Floats:
    """Give 1 for each term of which most of the variance here lies within groups, and 0 for the others."""
    inputs = pd.DataFrame(sample.inputs)
    if sample.groups is None or inputs.empty:
        return np.zeros(sample.inputs.shape[1])
    within = ((inputs - inputs.groupby(sample.groups).transform("mean")) ** 2).sum()
    in_all = ((inputs - inputs.mean()) ** 2).sum()
    return np.asarray((2 * within > in_all) & (inputs.nunique() > 1), dtype=np.float64)
