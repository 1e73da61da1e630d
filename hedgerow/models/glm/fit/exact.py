"""The exchanges of an exact regression: its search, and the final sums from which its errors and tests follow."""

import math
from dataclasses import replace

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.glm.effects import Effects
from hedgerow.models.glm.fit.support import rare_pairs
from hedgerow.models.glm.site_regression import FinalSums, SiteRegression
from hedgerow.numerics.sums import narrowed, symmetric, widened
from hedgerow.regression.exact import ExactSearch, inverse, with_null_curvature
from hedgerow.storage.records import Floats

FINAL_SUMS = Release("regression errors", "moments", exact="the published estimates, errors and tests")
SANDWICH = Release("robust errors", "moments", exact="the published errors themselves")
TRENDS = Release("curvature over time", "moments", per_row=1)


def search_from(site: Site, regression: SiteRegression, guess: Floats, most_steps: int) -> ExactSearch:
    """Search for the estimate from some rough weights, in at most so many sums."""
    family = regression.family
    perfect_loss = -math.inf if regression.formula.settings.penalty or regression.is_weighted else family.perfect_loss
    start = regression.start_search(guess)
    return start.run(site, regression.search_sums, most_steps, perfect_loss, family.is_least_squares)


def find_effects(site: Site, regression: SiteRegression, search: ExactSearch) -> Effects:
    """Take the final sums at a search's estimate, which also give one more Newton step.

    They take one round. Robust errors take another, and terms without an estimate one or two.
    """
    weights, zeros = search.estimate, np.zeros(len(search.weights))

    def final_sums(at: Floats) -> FinalSums:
        final: FinalSums = narrowed(site.sum(FINAL_SUMS, lambda: widened(regression.final_sums(at))))
        return final

    def trends() -> list[Floats]:
        totals = site.sum(TRENDS, lambda: list(map(search.whitened, regression.trend_hessians(weights))))
        return list(map(search.unwhitened, totals))

    final, over_time, are_rare = site.together(
        lambda: final_sums(weights),
        trends if regression.family.has_time_trends and not regression.is_weighted else list,
        lambda: rare_pairs(site, regression),
    )
    hessian = symmetric(final.likelihood.triangle)
    null = with_null_curvature(
        site, hessian, search.usual, lambda: symmetric(regression.likelihood(zeros, tame=True).triangle)
    )
    effects = Effects(regression, search, weights, final, null, over_time, are_rare)
    if not effects.free.all():  # The terms that determine a dropped one take over its weight.
        settled = inverse(null, effects.free) @ null @ weights
        effects = replace(effects, weights=settled, final=final_sums(settled))
    if not effects.robust:
        return effects
    # The sandwich's middle would cross every term with the residuals. So only the variances themselves are summed, and
    # the covariances of terms that share a column, which the joint tests and the contrasts need.
    holds = 1.0 * regression.formula.holds[:, ~effects.exposed_columns]
    pairs = np.nonzero(np.triu(holds @ holds.T + np.eye(len(holds))))
    scales = np.sqrt(np.maximum(effects.variances(effects.covariance), 1e-300))
    effect = effects.to_file_units @ effects.covariance / scales[:, None]
    total = site.sum(SANDWICH, lambda: widened(regression.influences(effects.weights, effect)[pairs]))
    sandwich = np.full(effect.shape, np.nan)
    sandwich[pairs] = sandwich[pairs[::-1]] = narrowed(total)
    return replace(effects, sandwich=sandwich * np.outer(scales, scales))
