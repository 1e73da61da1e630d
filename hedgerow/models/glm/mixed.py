"""The estimates of a regression with a random intercept for each site."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from hedgerow.models.glm.effects import OVERDISPERSED, SIGNIFICANT, Effects
from hedgerow.models.glm.formula import Formula
from hedgerow.numerics.intervals import UPPER_TAIL
from hedgerow.outcomes import kind_of
from hedgerow.regression.design import Factor
from hedgerow.regression.estimates import Coefficient, Estimates, SilentSites, TermEstimate
from hedgerow.regression.random_intercept import Profile
from hedgerow.storage.records import Booleans, Floats

SITE_DEVIATION = "sd(site)"
TAIL_STEP = 0.7  # in log odds or log rates. Along an exponential tail, every Newton step moves some row's by 1.
TAIL_ERROR = 30.0  # of the same, beyond which a term's standard error shows that it is part of such a tail


def term_reaches(formula: Formula) -> Floats:
    """Give about the largest size that each standardised term has in any row."""

    def reach(factor: Factor) -> float:
        if factor.level is not None:
            return 1.0
        column = formula.schema.numeric[factor.place]
        return float(np.abs(factor.standardised(column, np.array([column.low, column.high]))).max())

    return np.array([math.prod(map(reach, term)) for term in formula.terms])


@dataclass(frozen=True, kw_only=True)
class MixedEffects(Effects):
    """Estimates whose `final` sums are those of the likelihood with the variance profiled out.

    Attributes
    ----------
    profile
        The likelihood of the variance, one short step from the estimate.
    variance
        The estimate of the intercepts' variance.
    last_step, has_settled
        That step in the weights, and whether it was short in standard errors.
    """

    profile: Profile
    variance: float
    last_step: Floats
    has_settled: bool

    @property
    def converged(self) -> bool:
        return self.has_settled

    @cached_property
    def separated(self) -> Booleans:
        """The search does not follow a tail to its end. There, a step that is short in errors is long in the scores."""
        reaches = term_reaches(self.formula)
        is_tail = reaches * np.abs(self.last_step) > TAIL_STEP
        if not (is_tail.any() and self.has_settled) or self.family.has_identity_link:
            return super().separated
        is_tail |= reaches**2 * np.diag(self.covariance) > TAIL_ERROR**2
        return np.asarray(super().separated | (self.free & (np.abs(self.to_file_units) @ is_tail > 0)))

    @property
    def robust(self) -> bool:
        return False

    @property
    def overdispersed(self) -> bool:
        """No robust errors could take over, so it takes both a large dispersion and a significant one."""
        dispersion = self.dispersion
        return dispersion is not None and dispersion.value > OVERDISPERSED and dispersion.p_value < SIGNIFICANT

    def freedom_of(self, weights: Floats) -> float:
        """Satterthwaite's, which are about the sites' number for a column that varies only between them."""
        profile, direction = self.profile, weights @ self.to_file_units
        pulls = profile.covariance @ direction
        growth = pulls @ profile.total.squares @ pulls / max(float(direction @ pulls), 1e-300)  # of its log variance
        inverse = growth**2 / (2 * profile.information) + 1 / max(profile.freedom or 1e9, 1)
        return max(1 / float(inverse), 1.0)

    def joint_covariances(self, chosen: Booleans) -> tuple[Floats, float]:
        """A joint test has the degrees of freedom of its worst term."""
        return super().joint_covariances(chosen)[0], min(map(self.freedom_of, np.eye(len(chosen))[chosen]), default=1)

    @cached_property
    def site_deviation(self) -> Coefficient:
        """The intercepts' standard deviation. Its interval takes the sites' mean residuals to vary as chi-squared."""
        if not self.converged or self.completely_separated:
            return Coefficient()
        profile, variance = self.profile, self.variance
        scale = 2 * self.final.likelihood.loss / max(profile.freedom, 1) if profile.freedom else 1
        unit = kind_of(self.formula.schema).label_scale(self.regression.target)[1] * math.sqrt(scale)
        whole = max(profile.sampling_variance, variance)
        freedom = max(2 * whole**2 * profile.information, 1)
        ends = whole * freedom / chdtri(freedom, [1 - UPPER_TAIL, UPPER_TAIL]) - (whole - variance)
        lower, upper = (unit * np.sqrt(np.maximum(ends, 0))).tolist()
        deviation, error = unit * math.sqrt(variance), None
        if variance and profile.curvature > 0:
            # By the delta method, on the logarithm of the variance times the residual one.
            growth = 1 / variance + (profile.data_slope / self.final.likelihood.loss if profile.freedom else 0)
            spread = growth**2 * profile.scale / profile.curvature + (2 / profile.freedom if profile.freedom else 0)
            error = deviation * math.sqrt(spread) / 2
        return Coefficient(deviation, error, lower, upper)

    def estimates(self, silent: SilentSites, own: Mapping[str, tuple[float, float] | None]) -> Estimates:
        found = super().estimates(silent, own)
        terms = [*found.terms, TermEstimate(SITE_DEVIATION, None, self.site_deviation)]
        return replace(found, adjusted_for_site=True, terms=terms, site_deviation=self.site_deviation)
