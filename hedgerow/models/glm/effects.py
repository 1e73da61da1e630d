"""From a regression's final sums to its coefficients in the file's own units, with their errors and tests."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, ndtr, stdtr, stdtrit

from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.published import Publication
from hedgerow.models.glm.contrasts import contrasts, joint_tests, splines
from hedgerow.models.glm.formula import Formula
from hedgerow.models.glm.site_regression import FinalSums, SiteRegression
from hedgerow.numerics.intervals import NORMAL_QUANTILE, UPPER_TAIL
from hedgerow.numerics.sums import symmetric
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.families import Family
from hedgerow.regression.design import to_file_units
from hedgerow.regression.estimates import (
    Coefficient,
    Dispersion,
    ErrorKind,
    Estimates,
    Heterogeneity,
    ProportionalHazards,
    ScoreTest,
    SilentSites,
    SiteEstimates,
    TermEstimate,
)
from hedgerow.regression.exact import DAMPING, ExactSearch, aliased, determining_terms, inverse
from hedgerow.storage.records import Booleans, Floats

CONVERGED = 0.02  # standard errors. A last step under this leaves next to nothing, since its Hessian is exact.
SEPARATED = 1e5  # a term's variance over that under the null model, which only a lost curvature reaches
# Counts are overdispersed if their dispersion is above this, or significantly above 1. Either alone would leave
# intervals too narrow: the limit in a large study, and the test in a small one.
OVERDISPERSED = 1.2
SIGNIFICANT = 0.05
FEW_GROUPS = 30  # to spare; with fewer, the sandwich's variance is noticeably too small
MOST_CROSSED_TERMS = 256  # in a wider model, covariances are given only within columns
LARGEST_LOG_RATIO = 700  # the exponential of much more overflows


@dataclass(frozen=True)
class Effects:
    """Works out one target's estimates, errors and tests.

    Attributes
    ----------
    regression
        The exact regression.
    search
        Its finished search.
    weights, final
        The weights at which the final sums were taken, and the network's total of those.
    null
        The final Hessian, with the null model's curvature in the directions that have next to none.
    trends
        For follow-up times, the two Hessians of the test of proportional hazards. The second is less the plain one.
        Under sampling weights there is no such test.
    rare_pairs
        For each two columns, whether a level of one and a level of the other have only a few rows in common.
    sandwich
        If the errors are robust, the coefficients' covariances before any correction. Those not summed are NaN.
    """

    regression: SiteRegression
    search: ExactSearch
    weights: Floats
    final: FinalSums
    null: Floats
    trends: list[Floats]
    rare_pairs: Booleans
    sandwich: Floats | None = None

    @cached_property
    def free(self) -> Booleans:
        """The terms that are fitted. The others, which earlier terms determine, stay at zero."""
        return np.asarray((self.search.penalties > 0) | ~aliased(self.null))

    @cached_property
    def covariance(self) -> Floats:
        """The inverse of the objective's Hessian."""
        hessian = symmetric(self.final.likelihood.triangle) + DAMPING * self.null
        return inverse(hessian + np.diag(self.search.penalties), self.free)

    @cached_property
    def step(self) -> Floats:
        """The Newton step that is left."""
        return np.asarray(-self.covariance @ self._gradient)

    @property
    def estimate(self) -> Floats:
        """The weights of the standardised terms."""
        return self.weights + self.step

    @property
    def formula(self) -> Formula:
        """The model's terms."""
        return self.regression.formula

    @property
    def family(self) -> Family:
        """The target's likelihood."""
        return self.regression.family

    @property
    def converged(self) -> bool:
        """Whether the step that is left is negligible."""
        variance = 2 * self.final.likelihood.loss / max(self.final.rows, 1) if self.family.has_dispersion else 1
        return bool(-self.step @ self._gradient < CONVERGED**2 * max(variance, 1))

    @property
    def completely_separated(self) -> bool:
        """Whether every row is predicted rightly, so that the separation is complete."""
        if self.formula.settings.penalty or self.regression.is_weighted:
            return False
        return self.final.likelihood.loss < self.family.perfect_loss

    @property
    def degrees_of_freedom(self) -> int:
        """The residual degrees of freedom: the rows, less the coefficients and the sites' own intercepts."""
        intercepts = self.final.sites if self.formula.stratified and self.family.has_intercept else 0
        return round(self.final.rows - int(self.free.sum()) - intercepts)

    @cached_property
    def separated(self) -> Booleans:
        """The terms along which the likelihood has lost its curvature, so that their estimates are infinite."""
        fitted, null = self.variances(self.covariance), self.variances(self._null_covariance)
        return np.asarray(self.free & ((fitted > SEPARATED * null) | self.completely_separated))

    @property
    def has_estimate(self) -> Booleans:
        """The terms whose estimates mean something."""
        return np.asarray(self.free & ~self.separated & self.converged)

    @cached_property
    def aliases(self) -> dict[int, Booleans]:
        """For each term that was dropped, the terms that determine it."""
        null, free = self.null, self.free
        return {place: determining_terms(null, free, place) for place in np.flatnonzero(~free).tolist()}

    @cached_property
    def coefficients(self) -> Floats:
        """Each term's estimate, in the file's own units."""
        formula, regression = self.formula, self.regression
        origin, unit = kind_of(formula.schema).label_scale(regression.target)
        coefficients = unit * (self.to_file_units @ self.estimate)
        if not formula.stratified:
            mean_exposure = 1 if formula.exposure is None else formula.schema.numeric[formula.exposure].centre
            coefficients[0] += origin + unit * regression.null_score - math.log(mean_exposure)
        return np.asarray(coefficients)

    @cached_property
    def covariances(self) -> Floats:
        """Those of the `coefficients`. The sandwich has the usual correction for few groups and rows, except Cox's."""
        final, units, counts_rows = self.final, self.to_file_units, self.family.has_intercept
        matrix = units @ self.covariance @ units.T if self.sandwich is None else self.sandwich
        if (counts_rows and self.degrees_of_freedom < 1) or (self.robust and final.units < 2):
            return np.full(matrix.shape, np.nan)
        if self.robust and counts_rows:
            matrix = matrix * final.units / (final.units - 1) * (final.rows - 1) / self.degrees_of_freedom
        elif not self.robust and self.family.has_dispersion:
            matrix = matrix * 2 * final.likelihood.loss / self.degrees_of_freedom
        _, unit = kind_of(self.formula.schema).label_scale(self.regression.target)
        return np.asarray(unit**2 * matrix)

    @cached_property
    def standard_errors(self) -> Floats:
        """Each term's standard error."""
        return np.asarray(np.sqrt(np.maximum(np.diag(self.covariances), 0)))

    @cached_property
    def exposed_columns(self) -> Booleans:
        """The categories whose robust covariances could be solved for the residuals of a rare pair of levels."""
        has_several = [len(own) > 1 and own[0].level is not None for own in self.formula.factors.values()]
        is_rare = self.rare_pairs.any(axis=1) | np.isin(np.arange(len(has_several)), self.regression.exposed)
        return np.asarray(is_rare & np.array(has_several, bool))

    @property
    def spare_groups(self) -> int | None:
        """The groups less the coefficients that use one up, if rows come in groups and that leaves few.

        An intercept uses one up, and so does a term that varies more between groups than within them at most sites.
        """
        if not self.formula.settings.group:
            return None
        coefficients = self.final.rows - self.degrees_of_freedom
        within_groups = (self.free & (2 * self.final.varying > self.final.sites)).sum()
        spare = round(self.final.units - coefficients + within_groups)
        return max(spare, 1) if spare < FEW_GROUPS else None

    @cached_property
    def allowance(self) -> tuple[float, int | None]:
        """The factor that widens the errors, and the degrees of freedom if tests are Student's and not the normal's.

        With few groups, both rest on the spare ones.
        """
        spare = self.spare_groups
        if spare is not None:
            return math.sqrt(max((self.final.units - 1) / spare, 1)), spare
        return 1.0, self.degrees_of_freedom if self.family.has_dispersion and not self.robust else None

    def coefficient(self, place: int) -> Coefficient:
        """Give one term's estimate with its interval and test."""
        weights = 1.0 * (np.arange(len(self.weights)) == place)
        return self.with_interval(float(self.coefficients[place]), float(self.standard_errors[place]), weights)

    def freedom_of(self, weights: Floats) -> float | None:
        """Give the degrees of freedom of this combination of the coefficients, or None for a normal interval."""
        return self.allowance[1]

    def joint_covariances(self, chosen: Booleans) -> tuple[Floats, float | None]:
        """Give the covariances by which these terms are tested together, and the degrees of freedom of their F test."""
        return self.covariances[np.ix_(chosen, chosen)], self.allowance[1]

    def with_interval(self, estimate: float, error: float, weights: Floats) -> Coefficient:
        """Add the interval and the test to a combination of the coefficients, which has these `weights`."""
        found = wald(estimate, self.allowance[0] * error, bool(self.family.ratio), self.freedom_of(weights))
        return found if found.std_error is None else replace(found, std_error=error)

    def effective_error(self, place: int) -> float:
        """Give the standard error with which a normal interval would allow for few groups, as `coefficient` does."""
        found = self.coefficient(place)
        if self.spare_groups is None or found.upper is None or found.estimate is None:
            return float(self.standard_errors[place])
        return (found.upper - found.estimate) / NORMAL_QUANTILE

    @property
    def robust(self) -> bool:
        """Whether the standard errors are the sandwich's."""
        return self.regression.always_robust or (self.formula.settings.errors is None and self.overdispersed)

    @property
    def dispersion(self) -> Dispersion | None:
        """Pearson's statistic over its degrees of freedom, for a family that may be overdispersed."""
        if not self.family.may_be_overdispersed or self.regression.is_weighted:
            return None
        if self.degrees_of_freedom < 1 or not self.converged:
            return None
        statistic = float(self.final.checks[0])
        return Dispersion(statistic / self.degrees_of_freedom, float(chdtrc(self.degrees_of_freedom, statistic)))

    @property
    def overdispersed(self) -> bool:
        """Whether the labels vary more than their family says."""
        dispersion = self.dispersion
        return dispersion is not None and (dispersion.value > OVERDISPERSED or dispersion.p_value < SIGNIFICANT)

    @cached_property
    def proportional_hazards(self) -> ProportionalHazards | None:
        """Score tests of a trend over time in each column's coefficients, and in all (Grambsch and Therneau, 1994)."""
        known = self.has_estimate
        if not self.trends or not known.any():
            return None
        # The sums under the trend and under its square are the blocks of a model with a term that changes with time.
        trend_gradient, (cross_hessian, excess) = self.final.checks, self.trends
        trend_hessian = symmetric(self.final.likelihood.triangle) + excess
        projection = cross_hessian @ self.covariance
        scales = np.sqrt(np.maximum(np.diag(trend_hessian), 1e-30))
        score = (trend_gradient - projection @ self.final.likelihood.gradient) / scales
        variance = (trend_hessian - projection @ cross_hessian) / np.outer(scales, scales)
        overall = _score_test(score, variance, known)
        if overall is None:
            return None
        columns = np.array([self.formula.column(term) for term in self.formula.terms])
        names = dict.fromkeys(columns[known].tolist())
        return ProportionalHazards(
            overall, {name: _score_test(score, variance, known & (columns == name)) for name in names}
        )

    def estimates(self, silent: SilentSites, own: Mapping[str, tuple[float, float] | None]) -> Estimates:
        """Gather all that is reported.

        Parameters
        ----------
        silent
            The sites that add nothing.
        own
            Each site's estimate of the named term with its error, or None where it shows none. It is read only if
            the run names a term.
        """
        formula, target = self.formula, self.regression.target
        rows, events = round(self.final.all_rows), round(self.final.all_events)
        counted = [events, rows - events] if target.kind in ("classes", "survival") else []
        is_exact = Publication.of(Floor(formula.schema.floor), counted).is_exact
        return Estimates(
            family=self.family.title,
            ratio=self.family.ratio or None,
            positive=target.classes[target.positive] if target.kind == "classes" else None,
            rows=rows,
            events=events if counted and is_exact else None,
            converged=self.converged,
            adjusted_for_site=formula.stratified,
            errors=self._error_kind(),
            terms=self._terms(),
            tests=joint_tests(self),
            contrasts=contrasts(self),
            splines=splines(self),
            covariance=self._shown_covariances(),
            references={
                column.name: formula.level_name(place, formula.references[place])
                for place, column in enumerate(formula.schema.categorical)
            },
            dispersion=self.dispersion,
            proportional_hazards=self.proportional_hazards,
            sites_adding_nothing=silent,
            by_site=self._by_site(own),
        )

    def _terms(self) -> list[TermEstimate]:
        formula, terms = self.formula, []
        for place, term in enumerate(formula.terms):
            coefficient = self.coefficient(place) if self.has_estimate[place] else Coefficient()
            terms.append(TermEstimate(formula.name(term), formula.column(term) if term else None, coefficient))
        return terms

    def _shown_covariances(self) -> dict[str, dict[str, float]]:
        """Those between two columns would show how many rows hold a rare pair of their levels."""
        holds, names = 1.0 * self.formula.holds, list(map(self.formula.name, self.formula.terms))
        is_crossed = (holds @ self.rare_pairs @ holds.T == 0) & (len(names) <= MOST_CROSSED_TERMS)
        is_shown = (is_crossed | (holds @ holds.T > 0)) & np.isfinite(self.covariances) & self.has_estimate
        return {
            names[place]: {names[at]: float(self.covariances[place, at]) for at in np.flatnonzero(is_shown[place])}
            for place in np.flatnonzero(self.has_estimate)
        }

    def _by_site(self, own: Mapping[str, tuple[float, float] | None]) -> SiteEstimates | None:
        if self.formula.named_term is None:
            return None
        has_ratio = bool(self.family.ratio)
        sites = {name: None if pair is None else wald(*pair, has_ratio) for name, pair in own.items()}
        estimates, errors = np.reshape([pair for pair in own.values() if pair is not None], (-1, 2)).T
        term = self.formula.name(self.formula.terms[self.formula.named_term])
        return SiteEstimates(term, sites, heterogeneity(estimates, errors))

    def _error_kind(self) -> ErrorKind:
        if self.formula.settings.group:
            return "cluster-robust"
        return "robust" if self.robust else "model"

    @property
    def _gradient(self) -> Floats:
        return self.final.likelihood.gradient + self.search.penalties * self.weights

    @cached_property
    def _null_covariance(self) -> Floats:
        return inverse(self.null + np.diag(self.search.penalties), self.free)

    @cached_property
    def to_file_units(self) -> Floats:
        """The design's `to_file_units`, with what falls to a dropped term passed on to the terms that determine it.

        An interaction multiplies out into its columns' own terms, and one of those may have been dropped.
        """
        units, dropped = to_file_units(self.formula.schema, self.formula.terms), ~self.free
        if not units[np.ix_(dropped, ~dropped)].any():
            return units
        # Each column is a change of the weights that leaves every row's score as it is.
        idle = units @ (np.eye(len(units)) - self._null_covariance @ self.null)[:, dropped]
        return np.asarray(units - idle @ np.linalg.solve(idle[dropped], units[dropped]))

    def variances(self, covariance: Floats) -> Floats:
        """The variances of the coefficients, from a covariance of the fitted weights."""
        return np.asarray(((self.to_file_units @ covariance) * self.to_file_units).sum(axis=1))


def wald(estimate: float, error: float, has_ratio: bool, freedom: float | None = None) -> Coefficient:
    """Give an estimate's 95% interval and test, from the normal distribution or, with its `freedom`, from Student's.

    >>> found = wald(-0.705, 0.253, has_ratio=True)
    >>> [round(value, 3) for value in (found.ratio, found.ratio_lower, found.ratio_upper)]
    [0.494, 0.301, 0.811]
    """
    quantile = NORMAL_QUANTILE if freedom is None else float(stdtrit(freedom, UPPER_TAIL))
    lower, upper = estimate - quantile * error, estimate + quantile * error
    statistic = abs(estimate) / error if error > 0 else math.nan
    p_value = 2 * float(ndtr(-statistic) if freedom is None else stdtr(freedom, -statistic))
    ratios = [
        math.exp(value) if has_ratio and abs(value) < LARGEST_LOG_RATIO else math.nan
        for value in (estimate, lower, upper)
    ]
    figures = estimate, error, lower, upper, p_value, *ratios
    return Coefficient(*(value if math.isfinite(value) else None for value in figures))


def heterogeneity(estimates: Floats, errors: Floats) -> Heterogeneity | None:
    """Measure how much more some sites' estimates differ than their errors explain. It takes two sites or more.

    >>> heterogeneity(np.array([0.0, 2.0]), np.array([1.0, 1.0])).i_squared
    0.5
    """
    freedom = len(estimates) - 1
    if freedom < 1:
        return None
    weights = errors**-2
    q = float(weights @ (estimates - np.average(estimates, weights=weights)) ** 2)
    excess = max(q - freedom, 0)
    return Heterogeneity(
        q=q,
        degrees_of_freedom=freedom,
        p_value=float(chdtrc(freedom, q)),
        i_squared=excess / q if excess else 0,
        tau_squared=excess / float(weights.sum() - weights @ weights / weights.sum()),
    )


def _score_test(score: Floats, variance: Floats, chosen: Booleans) -> ScoreTest | None:
    """Test the chosen entries of a standardised score, in the directions in which it varies by more than rounding."""
    values, vectors = np.linalg.eigh(variance[np.ix_(chosen, chosen)])
    varies = values > 1e-8
    freedom = int(varies.sum())
    if not freedom:
        return None
    statistic = float((score[chosen] @ vectors[:, varies]) ** 2 @ (1 / values[varies]))
    return ScoreTest(statistic, freedom, float(chdtrc(freedom, statistic)))
