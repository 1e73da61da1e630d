"""From a fit's last sums to its coefficients in the file's own units, with their errors and tests."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, ndtr, stdtr, stdtrit

from hedgerow.models.glm.cox import Cox
from hedgerow.models.glm.families import Linear, Rates
from hedgerow.models.glm.problem import Closing, Problem
from hedgerow.models.glm.search import Search, partners
from hedgerow.numerics.intervals import NORMAL_QUANTILE, UPPER_TAIL, Json
from hedgerow.numerics.sums import symmetric
from hedgerow.storage.records import Booleans, Floats

CONVERGED = 0.005  # the last step, in standard errors
SEPARATED = 1e6  # a term's variance over that under the null model
# Counts are overdispersed if their dispersion is above this, or significantly above 1. Either alone would leave
# intervals too narrow: the limit in a large study, and the test in a small one.
OVERDISPERSED, SIGNIFICANT = 1.2, 0.05
FIGURES = ("estimate", "std_error", "lower", "upper", "p_value", "ratio", "ratio_lower", "ratio_upper")


@dataclass(frozen=True)
class Effects:
    """`search` stands at the weights at which `closing` was summed."""

    problem: Problem
    search: Search
    closing: Closing

    @property
    def converged(self) -> bool:
        noise = max(2 * self.closing.sums.loss / max(self.closing.rows, 1), 1) if self._is_linear else 1
        return self.search.distance < CONVERGED * math.sqrt(noise)

    @property
    def perfect(self) -> bool:
        """Whether the separation is complete."""
        return self.closing.sums.loss < self.search.perfect

    @property
    def freedom(self) -> float:
        """The rows, less the coefficients and the sites' own intercepts."""
        own = self.closing.sites * (self.problem.family.stratified and not isinstance(self.problem.family, Cox))
        return round(self.closing.rows - int(self.search.free.sum()) - own)

    @cached_property
    def separated(self) -> Booleans:
        """The terms along which the likelihood has lost its curvature, so that their estimates are infinite."""
        fitted, null = (self._variances(self.search.covariance(sums)) for sums in (self.closing.sums, None))
        return np.asarray(self.search.free & ((fitted > SEPARATED * null) | self.perfect))

    @cached_property
    def units(self) -> Floats:
        """The formula's `to_file_units`, with what falls to a dropped term passed on to the terms that determine it.

        An interaction multiplies out into its columns' own terms, and one of those may have been dropped.
        """
        units, dropped = self.problem.formula.to_file_units, ~self.search.free
        if not units[np.ix_(dropped, ~dropped)].any():
            return units
        # Each column is a change of the weights that leaves every row's score as it is.
        idle = units @ (np.eye(len(units)) - self.search.covariance(None) @ self.search.null)[:, dropped]
        return np.asarray(units - idle @ np.linalg.solve(idle[dropped], units[dropped]))

    @cached_property
    def estimates(self) -> Floats:
        formula, family = self.problem.formula, self.problem.family
        estimates = family.unit * (self.units @ self.search.estimate)
        if not formula.stratified:
            mean_exposure = 1 if formula.exposure is None else formula.schema.numeric[formula.exposure].centre
            estimates[0] += family.origin - math.log(mean_exposure)
        return np.asarray(estimates)

    @property
    def overdispersed(self) -> bool:
        """Whether counts vary more than Poisson counts would."""
        dispersion = self.dispersion()
        return dispersion is not None and (dispersion["value"] > OVERDISPERSED or dispersion["p_value"] < SIGNIFICANT)

    @property
    def robust(self) -> bool:
        """Whether the standard errors are the sandwich's."""
        return self.problem.always_robust or (self.problem.may_be_robust and self.overdispersed)

    @cached_property
    def errors(self) -> Floats:
        """The sandwich has the usual correction for few groups and rows, except in Cox regression."""
        closing, covariance = self.closing, self.search.covariance(self.closing.sums)
        if (self.freedom < 1 and not isinstance(self.problem.family, Cox)) or (self.robust and closing.units < 2):
            return np.full(len(covariance), np.nan)
        if self.robust:
            covariance = covariance @ symmetric(closing.meat) @ covariance
            if not isinstance(self.problem.family, Cox):
                covariance *= closing.units / (closing.units - 1) * (closing.rows - 1) / self.freedom
        elif self._is_linear:
            covariance *= 2 * closing.sums.loss / self.freedom
        return np.asarray(self.problem.family.unit * np.sqrt(np.maximum(self._variances(covariance), 0)))

    @property
    def known(self) -> Booleans:
        """The terms whose estimates mean something."""
        return np.asarray(self.search.free & ~self.separated & self.converged)

    def aliases(self) -> dict[int, Booleans]:
        """For each term that was dropped, the terms that determine it."""
        free = self.search.free
        return {place: partners(self.search.null, free, place) for place in np.flatnonzero(~free).tolist()}

    def table(self) -> list[Json]:
        """A line of `coefficients.csv` for each term."""
        formula, family = self.problem.formula, self.problem.family
        freedom = self.freedom if self._is_linear and not self.robust else None
        lines = zip(formula.terms, self.estimates.tolist(), self.errors.tolist(), self.known, strict=True)
        return [
            {"term": formula.name(term), "column": formula.column(term) if term else None}
            | (wald(estimate, error, bool(family.ratio), freedom) if known else dict.fromkeys(FIGURES))
            for term, estimate, error, known in lines
        ]

    def dispersion(self) -> Json | None:
        """Pearson's statistic over its degrees of freedom, which is 1 for Poisson counts."""
        if not isinstance(self.problem.family, Rates) or self.freedom < 1 or not self.converged:
            return None
        statistic = float(self.closing.checks[0])
        return {"value": statistic / self.freedom, "p_value": float(chdtrc(self.freedom, statistic))}

    @property
    def tied_share(self) -> float:
        """In Cox regression, the mean share of an event's risk set that has the event at the same time."""
        is_cox = isinstance(self.problem.family, Cox)
        return float(self.closing.checks[-1] / max(self.closing.events, 1)) if is_cox else 0.0

    def proportional_hazards(self) -> Json | None:
        """Score tests of a trend over time in each column's coefficients, and in all (Grambsch and Therneau, 1994)."""
        if not isinstance(self.problem.family, Cox) or not self.known.any():
            return None
        formula, width = self.problem.formula, len(self.known)
        gradient, triangles = np.split(self.closing.checks[:-1], [width])
        once, twice = map(symmetric, np.split(triangles, 2))
        covariance = self.search.covariance(self.closing.sums)
        gradient = gradient - once @ covariance @ self.closing.sums.gradient
        variance, scales = twice - once @ covariance @ once, np.sqrt(np.maximum(np.diag(twice), 1e-30))

        def test(chosen: Booleans) -> Json | None:
            values, vectors = np.linalg.eigh((variance / np.outer(scales, scales))[np.ix_(chosen, chosen)])
            if not (freedom := int((kept := values > 1e-8).sum())):
                return None
            statistic = float(((gradient / scales)[chosen] @ vectors[:, kept]) ** 2 @ (1 / values[kept]))
            return {
                "chi_squared": statistic,
                "degrees_of_freedom": freedom,
                "p_value": float(chdtrc(freedom, statistic)),
            }

        columns = np.array([formula.column(term) for term in formula.terms])
        tests = {str(name): test(self.known & (columns == name)) for name in dict.fromkeys(columns[self.known])}
        return {"all": overall, "columns": tests} if (overall := test(self.known)) else None

    @property
    def _is_linear(self) -> bool:
        return isinstance(self.problem.family, Linear)

    def _variances(self, covariance: Floats) -> Floats:
        return np.asarray(((self.units @ covariance) * self.units).sum(axis=1))


def wald(estimate: float, error: float, has_ratio: bool, freedom: float | None = None) -> Json:
    """An estimate's 95% interval and test, from the normal distribution or, with its `freedom`, from Student's.

    >>> {name: round(value, 3) for name, value in wald(-0.705, 0.253, True).items() if "ratio" in name}
    {'ratio': 0.494, 'ratio_lower': 0.301, 'ratio_upper': 0.811}
    """
    margin = error * (NORMAL_QUANTILE if freedom is None else float(stdtrit(freedom, UPPER_TAIL)))
    distance = -abs(estimate) / error if error > 0 else math.nan
    ends = estimate, estimate - margin, estimate + margin
    ratios = [math.exp(each) if has_ratio and abs(each) < 700 else math.nan for each in ends]
    p_value = 2 * float(ndtr(distance) if freedom is None else stdtr(freedom, distance))
    figures = estimate, error, *ends[1:], p_value, *ratios
    return {name: value if math.isfinite(value) else None for name, value in zip(FIGURES, figures, strict=True)}


def heterogeneity(estimates: Floats, errors: Floats) -> Json | None:
    """Cochran's Q of the sites' estimates, Higgins's I squared, and DerSimonian and Laird's variance between sites.

    >>> heterogeneity(np.array([0.0, 2.0]), np.array([1.0, 1.0]))["i_squared"]
    0.5
    """
    if (freedom := len(estimates) - 1) < 1:
        return None
    weights = errors**-2
    q = float(weights @ (estimates - np.average(estimates, weights=weights)) ** 2)
    excess = max(q - freedom, 0)
    return {
        "q": q,
        "degrees_of_freedom": freedom,
        "p_value": float(chdtrc(freedom, q)),
        "i_squared": excess and excess / q,
        "tau_squared": excess / float(weights.sum() - weights @ weights / weights.sum()),
    }
