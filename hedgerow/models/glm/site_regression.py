"""One site's part in one regression: its rows as a sample, and the sums that it adds to the network's.

Each target has an *exact* regression of all its complete rows, which gives the coefficients. Beside it go *rough* ones,
from noisy sums, which only predict: one for each fold, and one of all the rows. That one gives the exact regression its
start, and stands in if it has no finite maximum. A rough regression has a slight penalty and draws in wild values.

Estimates from imputed rows cannot predict a row that has gaps. So under `--impute` the rough regressions have a term
for each column's missing cells, and that of all the rows is the saved model.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from hedgerow.data.schema import Schema
from hedgerow.data.weights import weights_of
from hedgerow.disclosure.tables import DOMINANCE
from hedgerow.disclosure.weights import HEAVIEST
from hedgerow.errors import BadInput
from hedgerow.exchange.clipping import person_weights
from hedgerow.models.glm.formula import Formula
from hedgerow.models.glm.predictor import Equation
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.families import Family, LikelihoodSums, Sample
from hedgerow.outcomes.survival.reading import read_entries
from hedgerow.outcomes.task import Task
from hedgerow.regression.design import Absence, Factor, design_matrix, exposure_offsets
from hedgerow.regression.exact import ExactSearch
from hedgerow.regression.intervals import Intervals, LeftOutRows
from hedgerow.regression.rough import RoughFit, RoughRegression
from hedgerow.storage.records import Booleans, Floats, record

ROUGH_PENALTY = 0.01  # too slight to move a prediction, and enough to keep the weights finite under separation
LEVEL_SPREAD = 0.5  # of every level's indicator in a rough regression, so that a rare one's rows stay under the noise
HEAVIEST_NOISY = 4.0  # times the usual sampling weight, for which a row counts at most in a total that bears noise
WILDEST = 1e6  # deviations; the squares of more would not fit in a masked sum
MOST_LEVERAGE = 0.9  # the sites' own intercepts are not in the covariance, so a leverage could otherwise pass 1


@record
class FinalSums:
    """The last sums of an exact regression, at its estimate.

    Attributes
    ----------
    likelihood
        The loss and its derivatives.
    checks, level
        The family's `checks` and, if sites have their own intercepts, its `level_sums`.
    varying
        If rows come in groups: for each term, the sites at which it varies within groups.
    all_rows, all_events
        The rows, and the family's `events` among them.
    rows, units, events, sites
        Of the sites that bear on the coefficients: their rows, groups (or rows again), events and number.
    silent_sites
        The other sites that have rows.
    """

    likelihood: LikelihoodSums
    checks: Floats
    level: Floats
    varying: Floats
    all_rows: float
    all_events: float
    rows: float = 0.0
    units: float = 0.0
    events: float = 0.0
    sites: float = 0.0
    silent_sites: float = 0.0


@record
class GroupLimit:
    """In a noisy total a group counts for at most so many `rows`, which leaves about the share `kept` of all rows."""

    rows: float
    kept: float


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
    limit
        If rows come in groups, how much one of them counts in a noisy total.
    usual_weight
        About the mean sampling weight, by which all are divided.
    exposed
        The places of the columns that have a rare pair of levels once some site has subtracted its own rows.
    """

    formula: Formula
    task: Task
    place: int
    training: Booleans
    limit: GroupLimit | None = None
    usual_weight: float = 1.0
    exposed: tuple[int, ...] = ()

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
    def is_weighted(self) -> bool:
        """Whether the rows have sampling weights, under which no test that trusts the model's variance holds."""
        return self.formula.settings.sampling_weight is not None

    @property
    def has_own_level(self) -> bool:
        """Whether each site's own intercept, or its baseline hazard, takes up whatever is constant there."""
        return self.formula.stratified or not self.family.has_intercept

    @property
    def units(self) -> float:
        """About how many rows are summed or, with groups, how many of the largest groups they would make."""
        return float(self.target.labelled * self._limit.kept / self._limit.rows)

    @property
    def wild(self) -> float:
        """The deviations from its centre at which one value would dominate its column's sums."""
        return math.sqrt(DOMINANCE * self.schema.rows)

    @property
    def used(self) -> Booleans:
        """The training rows that have the target's label."""
        return np.asarray(self.training & self.task.known[:, self.place])

    @property
    def labels(self) -> Floats:
        """The used rows' labels, with nothing drawn in or rounded."""
        assert self.task.table is not None
        coded = self.task.labels[:, self.place]
        return np.asarray(kind_of(self.schema).exact_labels(self.target, self.task.table, coded)[self.used])

    def sample(self, tame: bool = False, clipped: bool = False) -> Sample:
        """Gather the used rows, as the family reads them.

        In a `tame` sample, wild values are drawn in. In a `clipped` one, a group counts for no more than its `limit`,
        and a row for no more than a few usual weights.

        Raises
        ------
        BadInput
            If a value is too far out for a sum to carry.
        """
        task, formula, used = self.task, self.formula, self.used
        rows, coded, wild = task.rows[used], task.labels[:, self.place], self.wild if tame else np.inf
        inputs = design_matrix(self.schema, rows, formula.terms, unknown_as_average=True, wild=wild)
        too_wild = np.abs(inputs).max(axis=0, initial=0) > WILDEST
        if too_wild.any():
            raise _too_wild(formula.column(formula.terms[int(too_wild.argmax())]))
        labels = self.labels
        if self.family.has_identity_link:
            labels = np.where(np.abs(labels) > wild, labels.clip(*self.target.bounds), labels)
            if np.abs(labels).max(initial=0) > WILDEST:
                raise _too_wild(self.target.name)
        elif tame and self.family.has_log_link and self.family.has_intercept:  # or one count would move a site's level
            labels = np.minimum(labels, self.target.bounds[1])
        offsets = self.null_score + exposure_offsets(self.schema, rows, formula.exposure)
        groups = None if task.groups is None else task.groups[used]
        shares = self._weights(clipped)
        if clipped and self.limit:
            shares = shares * person_weights(task.people, used, self.limit.rows)[used]
        entries = None if task.table is None else read_entries(task.table, self.target.name)
        entries = None if entries is None else entries[used]
        return Sample(inputs, offsets, labels, coded[used], groups, formula.stratified, shares, entries)

    def rough(self, share: float, fits: int) -> RoughRegression:
        """Set up the rough regression of about this share of the labelled rows, as one of so many that read a row."""
        terms = self.formula.terms
        means = np.array([math.prod(self._moments(factor)[0] for factor in term) for term in terms])
        spreads = self._spreads
        basis = np.diag(1 / spreads)
        if not self.formula.stratified:
            basis[0, 1:] = -(means / spreads)[1:]
        penalties = self._penalties(max(self.formula.settings.penalty, ROUGH_PENALTY))
        limit, tame = self._limit, partial(self.sample, tame=True, clipped=True)
        rows = share * limit.kept * self.target.labelled
        return RoughRegression(self.family, tame, basis, penalties, rows, self.null_curvature, fits, limit.rows)

    def start_search(self, guess: Floats) -> ExactSearch:
        """Begin the search for the estimate at some rough weights."""
        penalty, rows = self.formula.settings.penalty, self.target.labelled
        squares = np.array([math.prod(self._moments(factor)[1] for factor in term) for term in self.formula.terms])
        usual = rows * self.null_curvature * squares
        return ExactSearch.start(guess, self._penalties(penalty), usual, self.units, self.limit is not None)

    def plain_curvature(self) -> Floats:
        """Guess the null model's Hessian as if the terms were unrelated, and no level were rare."""
        return np.diag(self.target.labelled * self._limit.kept * self.null_curvature * self._spreads**2)

    def search_sums(self, weights: Floats) -> LikelihoodSums:
        """Give the `likelihood`, with a Hessian that is clipped by group unless it is to be summed exactly."""
        sums = self.likelihood(weights)
        if self.limit is None or self.family.is_least_squares:
            return sums
        return replace(sums, triangle=self.likelihood(weights, clipped=True).triangle / self.limit.kept)

    def likelihood(self, weights: Floats, tame: bool = False, clipped: bool = False) -> LikelihoodSums:
        """Sum this site's likelihood. Weights at which it overflows get a loss that rules them out."""
        sample = self.sample(tame, clipped)
        if not self.family.informs(sample):
            return LikelihoodSums.zeros(len(weights))
        with np.errstate(all="ignore"):
            sums = self.family.sums(sample, weights)
            return sums if np.isfinite([sums.loss, sums.triangle.sum()]).all() else replace(sums, loss=math.inf)

    def final_sums(self, weights: Floats) -> FinalSums:
        """Sum all that the errors and tests need, at the estimate."""
        sample, family, nothing = self.sample(), self.family, np.zeros(0)
        rows, events = float(len(sample.labels)), float(family.events(sample).sum())
        with np.errstate(all="ignore"):
            level = family.level_sums(sample, weights) if sample.stratified else nothing
            varying = _varies_within_groups(sample) if self.formula.settings.group else nothing
            if not family.informs(sample):
                zeros, checks = LikelihoodSums.zeros(len(weights)), np.zeros(family.check_count(len(weights)))
                return FinalSums(zeros, checks, level, 0 * varying, rows, events, silent_sites=float(rows > 0))
            likelihood = family.sums(sample, weights)
            checks = family.checks(sample, weights) * (not self.is_weighted)
        units = float(unit_count(sample))
        return FinalSums(likelihood, checks, level, varying, rows, events, rows, units, events, sites=1.0)

    def trend_hessians(self, weights: Floats) -> list[Floats]:
        """Sum the two Hessians of the test of a trend over time. Both are near zero, so clipping costs little."""
        sample = self.sample(clipped=True)
        if not self.family.informs(sample):
            return [LikelihoodSums.zeros(len(weights)).triangle] * 2
        return self.family.trend_hessians(sample, weights)

    def influences(self, weights: Floats, effect: Floats) -> Floats:
        """Sum the products of what each unit's gradient does to the coefficients, which is `effect` times it."""
        sample = self.sample()
        if not self.family.informs(sample):
            return np.zeros(effect.shape)
        with np.errstate(all="ignore"):
            influences = self.family.unit_gradients(sample, weights) @ effect.T
            return np.asarray(influences.T @ influences)

    def has_lone_row(self, weights: Floats, covariance: Floats, least_leverage: float) -> bool:
        """Whether some row here has at least this leverage. Cox's rows have none of their own."""
        sample = self.sample()
        if not self.family.has_intercept or not self.family.informs(sample):
            return False
        with np.errstate(all="ignore"):
            return bool((self.family.leverages(sample, weights, covariance) > least_leverage).any())

    def design(self, clipped: bool = False) -> Floats:
        """Give inputs whose products are the null model's Hessian, and from which leverages follow without any label.

        A site's own intercept takes up their mean, as Cox's baseline does.
        """
        sample = self.sample(tame=True, clipped=clipped)
        if not self.family.informs(sample):
            return sample.inputs[:0]
        centre = np.average(sample.inputs, axis=0, weights=sample.shares) if self.has_own_level else 0
        return np.asarray((sample.inputs - centre) * np.sqrt(self.null_curvature * sample.shares)[:, None])

    def picks_out_a_row(self, covariance: Floats, least_leverage: float) -> bool:
        """Whether some row of the `design` has at least this leverage, given the inverse of the network's products.

        A group's leverage is the largest share of any combination of the terms that lies within its rows.
        """
        inputs, own_level = self.design(), self.has_own_level
        leverages = ((inputs @ covariance) * inputs).sum(axis=1)
        if (leverages > least_leverage * (1 - own_level / max(len(inputs), 2))).any():
            return True
        if self.task.groups is None or not len(inputs):
            return False
        members = pd.factorize(self.task.groups[self.used])[0]
        level = own_level / len(inputs) if members.any() else 0  # a site's only group is hidden in its intercept
        inputs, covariance = (
            np.pad(inputs, ((0, 0), (0, 1)), constant_values=1),
            block_diag(covariance, np.full((1, 1), level)),
        )
        least = least_leverage + (1 - least_leverage) * level * np.bincount(members)  # beyond the intercept's part
        for group in np.flatnonzero(np.bincount(members, leverages + level) > least):
            rows = inputs[members == group]
            if np.linalg.eigvals(covariance @ rows.T @ rows).real.max() > least[group]:
                return True
        return False

    def equation(self, weights: Floats, level: Floats, intervals: Intervals | None) -> Equation:
        """Make the equation that predicts at any site. `level` stands in for the sites' own intercepts."""
        if kind_of(self.schema).has_levels:
            level = level + self.null_score
        return Equation(weights, np.asarray(level), intervals)

    def left_out(self, fit: RoughFit, level: Floats) -> Iterator[LeftOutRows]:
        """Give each row's score about as it would be from a fit without that row, for the prediction intervals."""
        sample = self.sample(tame=True)
        scores = sample.scores(fit.weights) + level
        loss = self.family.loss(scores, sample.labels)
        variances = ((sample.inputs @ fit.covariance) * sample.inputs).sum(axis=1)
        variances = np.minimum(variances, MOST_LEVERAGE / np.maximum(loss.curvature, 1e-9))
        shifts = variances * loss.gradient / (1 - variances * loss.curvature)
        weights = person_weights(self.task.people, self.used & self.task.may_hold_out)[self.used]
        weights = weights * self._weights(clipped=True)
        yield LeftOutRows(np.empty((0, len(scores))), scores + shifts - self.null_score, sample.coded, weights)

    @property
    def _limit(self) -> GroupLimit:
        return self.limit or GroupLimit(1.0, 1.0)

    @property
    def null_curvature(self) -> float:
        """The curvature of a usual row's loss under the null model. In Cox's, only events have any."""
        if not self.family.has_intercept:
            return max(float(self.target.events), 1) / float(self.target.labelled)
        score = np.array([self.null_score])
        return float(self.family.loss(score, self.family.mean(score)).curvature[0])

    @property
    def _spreads(self) -> Floats:
        def spread(factor: Factor) -> float:
            return 1 if factor.level is None and not isinstance(factor, Absence) else LEVEL_SPREAD

        return np.array([math.prod(map(spread, term)) for term in self.formula.terms])

    def _weights(self, clipped: bool) -> Floats:
        """The used rows' sampling weights over the usual one, or else ones."""
        weights = None if self.task.table is None else weights_of(self.task.table)
        if weights is None:
            return np.ones(self.used.sum())
        weights = weights[self.used] / self.usual_weight
        if weights.max(initial=0) > HEAVIEST:
            raise _too_wild(self.formula.settings.weight or "")
        return np.minimum(weights, HEAVIEST_NOISY) if clipped else weights

    def _penalties(self, penalty: float) -> Floats:
        return penalty * np.array([bool(term) for term in self.formula.terms], np.float64)  # an intercept has none

    def _moments(self, factor: Factor) -> tuple[float, float]:
        """About the mean of a factor, and its variance."""
        if isinstance(factor, Absence):
            columns = self.schema.numeric if factor.level is None else self.schema.categorical
            share = min(columns[factor.place].missing / self.schema.rows, 1.0)
        elif factor.level is None:
            return 0.0, 1.0
        else:
            counts = self.schema.categorical[factor.place].counts + 0.5
            share = float(counts[factor.level] / counts.sum())
        return share, share * (1 - share)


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
