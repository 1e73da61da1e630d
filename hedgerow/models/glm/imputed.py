"""A regression of imputed rows, and its estimates by Rubin's rules.

The imputations differ only in the imputed cells, so the differences of their exact sums would be those people's rows.
No sum of a single imputation is therefore exact. The regression maximises the *mean* of their likelihoods, and a noisy
sum of how far each one's gradient lies from that mean gives each one's estimate, by one Newton step. To first order,
the mean of those estimates is the regression's own.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.exchange.clipping import within
from hedgerow.models.glm.effects import Effects
from hedgerow.models.glm.site_regression import FinalSums, SiteRegression
from hedgerow.numerics import rubin
from hedgerow.numerics.sums import add_up
from hedgerow.outcomes.families import LikelihoodSums, Sample
from hedgerow.regression.design import design_matrix
from hedgerow.regression.estimates import Coefficient, Estimates, Imputation, ImputedTerm, SilentSites
from hedgerow.regression.exact import ExactSearch
from hedgerow.regression.rough import LONGEST_GRADIENT
from hedgerow.storage.records import Booleans, Floats, join, split

T = TypeVar("T")


def fields_of(instance: Any, kind: type) -> dict[str, Any]:
    """Give the fields that an instance has as one of this dataclass, from which a subclass can be made."""
    return {each.name: getattr(instance, each.name) for each in fields(kind)}


@dataclass(frozen=True, kw_only=True)
class _OneImputation(SiteRegression):
    """The regression with the gaps filled as in `rows`. `sample_of` gives the sample that has them unfilled."""

    rows: Rows
    sample_of: Callable[[bool, bool], Sample]

    def sample(self, tame: bool = False, clipped: bool = False) -> Sample:
        inputs = design_matrix(self.schema, self.rows, self.formula.terms, wild=self.wild if tame else np.inf)
        return replace(self.sample_of(tame, clipped), inputs=inputs)


@dataclass(frozen=True, kw_only=True)
class ImputedRegression(SiteRegression):
    """A regression whose exact sums are means over the imputations.

    Its checks of the terms read the rows with their gaps.

    Attributes
    ----------
    imputation
        Gives the used rows of one imputation, by its number.
    complete, complete_search
        The regression of the complete rows and its finished search, if their estimates may be given.
    """

    imputation: Callable[[int], Rows]
    complete: SiteRegression
    complete_search: ExactSearch | None

    def likelihood(self, weights: Floats, tame: bool = False, clipped: bool = False) -> LikelihoodSums:
        return self._mean(lambda each: each.likelihood(weights, tame, clipped))

    def final_sums(self, weights: Floats) -> FinalSums:
        return self._mean(lambda each: each.final_sums(weights))

    def trend_hessians(self, weights: Floats) -> list[Floats]:
        return self._mean(lambda each: each.trend_hessians(weights))

    def influences(self, weights: Floats, effect: Floats) -> Floats:
        return self._mean(lambda each: each.influences(weights, effect))

    def has_lone_row(self, weights: Floats, covariance: Floats, least_leverage: float) -> bool:
        return all(each.has_lone_row(weights, covariance, least_leverage) for each in self._imputations())

    def differences(self, weights: Floats, whitening: Floats) -> Floats:
        """Sum how far each imputation's gradient lies from their mean, as (imputations, whitened terms).

        The `whitening` must be such that a usual unit's gradient has entries of at most about 1. A longer one is
        clipped over all the imputations at once, since it is long only in the few that give it a rare level.
        """
        if not self.family.informs(self.sample()):
            return np.zeros((self.formula.settings.imputations, len(whitening)))

        def gradients(each: SiteRegression) -> Floats:
            with np.errstate(all="ignore"):
                return np.asarray(np.nan_to_num(self.family.unit_gradients(each.sample(), weights)) @ whitening.T)

        mean = self._mean(gradients)
        squares = self._mean(lambda each: ((gradients(each) - mean) ** 2).mean(axis=1))
        factors = within(np.sqrt(squares), LONGEST_GRADIENT)
        return np.array([factors @ (gradients(each) - mean) for each in self._imputations()])

    def _imputations(self) -> Iterator[SiteRegression]:
        samples: dict[tuple[bool, bool], Sample] = {}

        def sample_of(tame: bool, clipped: bool) -> Sample:
            if (tame, clipped) not in samples:
                samples[tame, clipped] = self.sample(tame, clipped)
            return samples[tame, clipped]

        common = fields_of(self, SiteRegression)
        for number in range(self.formula.settings.imputations):
            yield _OneImputation(**common, rows=self.imputation(number), sample_of=sample_of)

    def _mean(self, sums: Callable[[SiteRegression], T]) -> T:
        skeleton, arrays = split(add_up(map(sums, self._imputations())), numbers_too=True)
        return cast(T, join(skeleton, [np.asarray(each / self.formula.settings.imputations) for each in arrays]))


@dataclass(frozen=True, kw_only=True)
class PooledEffects(Effects):
    """The estimates of an `ImputedRegression`, whose errors and tests allow for the imputation.

    Attributes
    ----------
    within, between
        The coefficients' covariances within the imputations, and between them.
    complete
        The estimates of the complete rows, if they may be given.
    """

    within: Floats
    between: Floats
    complete: Effects | None

    @cached_property
    def covariances(self) -> Floats:
        return rubin.total_variance(self.within, self.between, self.formula.settings.imputations)

    def freedom_of(self, weights: Floats) -> float:
        return self._freedom(self._rise([weights]))

    def joint_covariances(self, chosen: Booleans) -> tuple[Floats, float]:
        """The test is D1, which takes the terms to lack the same share of their information. It needs no more."""
        rise = self._rise(np.eye(len(chosen))[chosen])
        return (1 + rise) * self.within[np.ix_(chosen, chosen)], self._freedom(rise, max(int(chosen.sum()), 1))

    def estimates(self, silent: SilentSites, own: Mapping[str, tuple[float, float] | None]) -> Estimates:
        complete, terms = self.complete, {}
        for place, term in enumerate(self.formula.terms):
            rise = self._rise([np.eye(len(self.weights))[place]])
            fraction = rubin.missing_information(rise, self._freedom(rise)) if self.has_estimate[place] else None
            alone = complete.coefficient(place) if complete and self._is_comparable(complete, place) else Coefficient()
            terms[self.formula.name(term)] = ImputedTerm(fraction, alone)
        rows = None if complete is None else round(complete.final.all_rows)
        imputation = Imputation(self.formula.settings.imputations, rows, terms)
        return replace(super().estimates(silent, own), imputation=imputation)

    @staticmethod
    def _is_comparable(complete: Effects, place: int) -> bool:
        """Complete rows that lack a reference level would be estimating another contrast."""
        return bool(complete.has_estimate[place]) and not any(own[place] for own in complete.aliases.values())

    def _rise(self, combinations: Sequence[Floats] | Floats) -> float:
        weights = np.reshape(combinations, (-1, len(self.weights)))
        used = weights.any(axis=0)
        within, between = (
            weights[:, used] @ each[np.ix_(used, used)] @ weights[:, used].T for each in (self.within, self.between)
        )
        if not (len(within) and np.isfinite(within).all() and (np.diag(within) > 0).all()):
            return math.nan
        return rubin.relative_rise(within, between, self.formula.settings.imputations)

    def _freedom(self, rise: float, terms: int = 1) -> float:
        return rubin.degrees_of_freedom(rise, self.formula.settings.imputations, self.allowance[1], terms)
