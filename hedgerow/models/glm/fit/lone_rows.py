"""Find a row that the terms together pick out, so that the estimates would give its label.

`support.py` counts the rows of each term and of each two columns. Any other combination shows in a row's *leverage*,
which is the share of its fitted score that its own label decides. It is sought before the first exact step, from the
terms alone. A row that outweighs the others only at the estimate, as a huge count can, is found before anything is
published.
"""

import math
from dataclasses import replace

import numpy as np

from hedgerow.disclosure.floor import Floor
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.glm.effects import Effects
from hedgerow.models.glm.site_regression import SiteRegression
from hedgerow.numerics.sums import narrowed, symmetric, triangle_of, widened
from hedgerow.regression.exact import MOST_ROWS, ExactSearch, aliased, inverse
from hedgerow.storage.records import Booleans, Floats

_HIGH_LEVERAGE, _FULL_LEVERAGE = 0.6, 0.99
_DOUBTFUL_LEVERAGE = 0.5  # which the noise leaves to a row that is fitted exactly
_CLEAR_OF_NOISE = 2  # times the noise's largest eigenvalue, from which no direction is overrated by half
_FIRST_MOST_ROWS = 2  # usual rows' worth, that one adds to the products before wild values have been refused
_NOISY_DESIGN = Release("products of the terms", "moments", per_row=1)
_EXACT_DESIGN = Release("products of the terms, in doubt", "moments", exact="the pairs of the matrix behind the errors")


def first_products(site: Site, regression: SiteRegression) -> ExactSearch:
    """Sum the products of the terms with noise, in one round. The result has them as its curvature.

    No term is scaled up for being rare, so this sum is safe before the terms' rows have been counted.
    """
    search = regression.start_search(np.zeros(len(regression.formula.terms)))
    if not Floor(regression.schema.floor).is_small(1):
        return search
    plain = replace(search, curvature=regression.plain_curvature(), precision=regression.units)
    return replace(_sharpened(site, regression, plain, _FIRST_MOST_ROWS), precision=search.precision)


def may_pick_out_one_row(site: Site, regression: SiteRegression, first: ExactSearch) -> bool:
    """Say, from `first_products`, whether `picks_out_one_row` need be asked. It takes one round, or none."""
    if not Floor(regression.schema.floor).is_small(1):
        return False
    spreads = np.sqrt(np.diag(regression.plain_curvature()))
    least = np.linalg.eigvalsh(first.curvature / np.outer(spreads, spreads))[0] * regression.units
    largest_of_noise = 2 * site.noise(_NOISY_DESIGN) * math.sqrt(len(spreads))
    if least <= max(_CLEAR_OF_NOISE * largest_of_noise, 1):
        return True
    return _has_row(site, regression, first.curvature, np.ones(len(spreads), bool), _DOUBTFUL_LEVERAGE)


def picks_out_one_row(site: Site, regression: SiteRegression, first: ExactSearch) -> bool:
    """Say whether the terms together pick out one row, whose label an exact gradient would give. No sum holds a label.

    It goes on from `first_products`. It takes two rounds, and two more if the noise leaves a doubt.
    """
    if not Floor(regression.schema.floor).is_small(1):
        return False

    def own_products() -> Floats:
        inputs = regression.design()
        return np.asarray(widened(triangle_of(inputs.T @ inputs)))

    rough = _sharpened(site, regression, first, MOST_ROWS)
    if not _has_row(site, regression, rough.curvature, np.ones(len(rough.weights), bool), _DOUBTFUL_LEVERAGE):
        return False
    products = symmetric(narrowed(site.sum(_EXACT_DESIGN, own_products)))
    return _has_row(site, regression, products, ~aliased(products), _FULL_LEVERAGE)


def may_fit_one_row(site: Site, regression: SiteRegression, search: ExactSearch) -> bool:
    """Say, from a search's noisy Hessian, whether `fits_one_row` need be asked. It takes one round."""
    if search.has_groups and not regression.family.is_least_squares:  # its Hessian is too rough to tell
        return True
    covariance = inverse(search.curvature, np.ones(len(search.weights), bool))
    return _has_leverage(site, regression, search.estimate, covariance, _HIGH_LEVERAGE)


def fits_one_row(site: Site, effects: Effects) -> bool:
    """Say whether the estimates reproduce one row's label, as they do if two columns differ only in that row."""
    if effects.separated.any() or not effects.converged:  # the last rows before a separation all have such a leverage
        return False
    return _has_leverage(site, effects.regression, effects.weights, effects.covariance, _FULL_LEVERAGE)


def _sharpened(site: Site, regression: SiteRegression, guess: ExactSearch, most_rows: float) -> ExactSearch:
    """Sum the terms' products in the coordinates of a guess at them. Clipping can only raise a leverage."""

    def own_products() -> Floats:
        inputs = guess.clipped(regression.design(clipped=True), most_rows)
        return guess.whitened(triangle_of(inputs.T @ inputs))

    return guess.with_curvature(site.sum(_NOISY_DESIGN, own_products), site.noise(_NOISY_DESIGN))


def _has_row(site: Site, regression: SiteRegression, products: Floats, free: Booleans, least: float) -> bool:
    def own() -> Booleans:
        return np.array([regression.picks_out_a_row(inverse(products, free), least)])

    return bool(site.anywhere("a row that the terms pick out", own)[0])


def _has_leverage(site: Site, regression: SiteRegression, weights: Floats, covariance: Floats, least: float) -> bool:
    if not regression.family.has_intercept:  # Cox's rows have no fitted label
        return False

    def own() -> Booleans:
        return np.array([Floor(regression.schema.floor).is_small(regression.has_lone_row(weights, covariance, least))])

    return bool(site.anywhere("a row of high leverage", own)[0])
