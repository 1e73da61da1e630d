"""The exchanges of a regression with a random intercept. `regression/random_intercept.py` has its likelihood.

No site's intercept is sent. But exact Hessians at two values of the variance would differ only by the sites' mean
inputs, and exact losses at many values could be solved for their mean residuals. So the search tries one point a round,
and only its last Hessian is exact. Among a few sites even the published figures come close to giving their intercepts,
so a site under the floor takes part only among many. Deployed sites stop even that (`jobs/estimate.py`).
"""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag, eigh

from hedgerow.disclosure.floor import Floor
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.formatting import counted
from hedgerow.models.glm.fit.exact import FINAL_SUMS
from hedgerow.models.glm.fit.support import rare_pairs
from hedgerow.models.glm.mixed import TAIL_STEP, MixedEffects, term_reaches
from hedgerow.models.glm.site_regression import FinalSums, SiteRegression
from hedgerow.numerics.sums import narrowed, symmetric, triangle_of, widened
from hedgerow.outcomes.families import LikelihoodSums
from hedgerow.regression.exact import DAMPING, STEP, ExactSearch, aliased, inverse, with_null_curvature
from hedgerow.regression.random_intercept import Marginal, Profile, marginal, own_intercept
from hedgerow.storage.records import Floats, record

SITES_TO_HIDE_AMONG = 10
SPARE_SITES = 2  # beyond the terms that are constant within sites, of which the intercept is one
TOLERANCE = 0.05  # standard errors. That step is still taken, and then the final sums give another.
SETTLED = 0.2  # standard errors, of that other step
LONGEST_STEP = 2.0  # in a usual row's log odds, or log rate
MOST_GROWTH = 20  # of the variance of a site's mean residual, in one step
LEAST_VARIANCE = 1e-7  # of an average site's sampling variance. It stands for zero, where the derivatives cancel.
_SEARCH_DAMPING = 1e-8  # of a term's usual curvature, so that a collinear one soon stops moving
_CURVATURES = Release("regression curvature", "moments", per_row=1, repeats=3)


@record
class MixedSearch:
    """The search for the weights and the variance, which is the same at every site.

    Attributes
    ----------
    fixed
        Has the weights, their Hessian so far, and the coordinates in which the next one bears noise.
    variance
        The intercepts' variance.
    sampling
        The variance that the rows alone give to the mean residual of a site of average size.
    scale
        The residual variance so far, or 1.
    steps, done
        The sums that the search has taken, and whether it needs no more.
    """

    fixed: ExactSearch
    variance: float
    sampling: float
    scale: float = 1.0
    steps: int = 0
    done: bool = False

    @property
    def parameters(self) -> Floats:
        """The weights, and then the variance."""
        return np.append(self.fixed.weights, self.variance)

    def step_from(self, profile: Profile) -> tuple[Floats, float]:
        """Give the next step in the parameters, and its length in standard errors."""
        whole, least = self.variance + self.sampling, LEAST_VARIANCE * self.sampling
        change = float(np.clip(profile.variance_step(not self.steps), least - self.variance, MOST_GROWTH * whole))
        step = profile.weight_step - profile.covariance @ profile.crossed * change * whole / (whole + max(change, 0))
        squares = step @ profile.total.hessian[:-1, :-1] @ step / profile.scale + change**2 * profile.information
        return np.append(step, change), math.sqrt(abs(squares))


def admit_random_intercept(site: Site, regression: SiteRegression) -> int:
    """Count the sites in one round, and refuse too few to estimate their variance from, or to hide a tiny one.

    Raises
    ------
    BadInput
        For those, and for rows in groups, which an identifier that repeats can make without `--group`.
    """
    formula, rows = regression.formula, int(regression.used.sum())
    if formula.settings.group:
        raise BadInput(
            f"site-effects=random takes each row to be another person's, and {formula.settings.group!r} ties rows "
            "together. Keep one row for each, or set site-effects=fixed."
        )

    def own_flags() -> Floats:
        inputs = regression.sample().inputs
        return np.append((inputs != inputs[:1]).any(axis=0), Floor(site.floor).is_small(rows))

    sites, (*varies, has_tiny_site) = site.together(
        lambda: site.sum(Release("sites that add to the estimates", "counts", exact="a count of sites"), int(rows > 0)),
        lambda: site.anywhere("terms that vary within a site, and tiny sites", lambda: own_flags() > 0),
    )
    constant = [formula.name(term) for term, own in zip(formula.terms, varies, strict=True) if not own]
    if sites < len(constant) + SPARE_SITES:
        columns = "" if len(constant) == 1 else f", since {listing(constant[1:])} is constant within each"
        raise BadInput(
            f"site-effects=random needs {len(constant) + SPARE_SITES} sites with complete rows{columns}, and this run "
            f"has {sites}. Add sites, {'leave such a column out, ' if columns else ''}or set site-effects=fixed."
        )
    if has_tiny_site and sites < SITES_TO_HIDE_AMONG:
        raise BadInput(
            f"A site has fewer complete rows than min-category-count. Among {counted(sites, 'site')}, "
            f"site-effects=random would give its intercept away, and so its people's outcomes. That takes "
            f"{SITES_TO_HIDE_AMONG} sites to hide. Run without that site, or set site-effects=fixed."
        )
    return int(sites)


def search_mixed(site: Site, regression: SiteRegression, guess: Floats, most_steps: int) -> MixedSearch:
    """Search for the estimate from some rough weights, in at most so many sums."""
    fixed, terms = replace(regression.start_search(guess), weights=guess), len(guess)
    sampling, reaches = site.count / fixed.usual[0], term_reaches(regression.formula)
    if regression.family.is_least_squares:  # its Hessians differ from the exact one only by the sites' means
        fixed = _as_precise_as_a_row(fixed, regression)

    def step(search: MixedSearch) -> MixedSearch:
        total, whitened = _summed(site, regression, search, is_final=False)
        fixed = search.fixed.with_curvature(whitened[: terms * (terms + 1) // 2], site.noise(_CURVATURES))
        curvature = fixed.curvature + np.diag(_SEARCH_DAMPING * fixed.usual)
        covariance, freedom = inverse(curvature, np.ones(terms, bool)), _freedom(regression, terms)
        profile = Profile(total, covariance, freedom)
        move, distance = search.step_from(profile)
        if not regression.family.has_identity_link:
            move[:-1] /= max(math.sqrt(move[:-1] ** 2 @ fixed.usual / fixed.usual[0]) / LONGEST_STEP, 1)
        # The steps along an exponential tail never end, but the curvature falls with each. Beside other directions that
        # are settled, a tail is left once it is short in standard errors, and the final step then shows it.
        falls, directions = eigh(search.fixed.curvature, curvature)
        is_falling = falls > 2
        along = (directions.T @ curvature @ move[:-1]) * is_falling
        tolerance = TOLERANCE + 2 * site.noise(_CURVATURES) / _as_precise_as_a_row(fixed, regression).precision
        done = distance < tolerance and not is_falling.any()
        if (reaches * np.abs(directions @ along) > TAIL_STEP).any() and not regression.family.has_identity_link:
            done = distance < SETTLED and distance**2 - float(along @ along) < tolerance**2 and not is_falling.all()
        moved = replace(fixed, weights=fixed.weights + move[:-1], curvature=curvature)
        variance = search.variance + float(move[-1])
        return MixedSearch(moved, variance, sampling, profile.scale, search.steps + 1, bool(done))

    start = MixedSearch(fixed, variance=sampling + 0.05, sampling=sampling)
    return site.loop("random intercept", step, start, most_steps, shared=True)


def find_mixed_effects(site: Site, regression: SiteRegression, search: MixedSearch) -> MixedEffects:
    """Take the final sums at a search's parameters, in one round, and one more step from them.

    Raises
    ------
    BadInput
        If counts vary so much more than their family says that the intervals would be too narrow.
    """
    family, terms = regression.family, len(search.fixed.weights)
    (total, _), final, are_rare = site.together(
        lambda: _summed(site, regression, search, is_final=True),
        lambda: narrowed(site.sum(FINAL_SUMS, lambda: widened(_own_counts(regression, search)))),
        lambda: rare_pairs(site, regression),
    )
    hessian = total.hessian[:-1, :-1]
    null = with_null_curvature(
        site, hessian, search.fixed.usual, lambda: symmetric(regression.likelihood(np.zeros(terms), tame=True).triangle)
    )
    free = ~aliased(null)
    profile = Profile(total, inverse(hessian + DAMPING * null, free), _freedom(regression, int(free.sum())))
    step, distance = search.step_from(profile)
    weights = search.fixed.weights + step[:-1]
    if not free.all():  # The terms that determine a dropped one take over its weight.
        weights = inverse(null, free) @ null @ weights
    variance = search.variance + float(step[-1])
    is_zero = variance < 2 * LEAST_VARIANCE * search.sampling

    hessian = hessian - total.squares * step[-1] * free.all()  # its noise would lend a collinear term some curvature
    if not is_zero and profile.curvature > 0:  # the errors allow for the variance's being estimated
        whole = profile.curvature + profile.crossed @ profile.covariance @ profile.crossed
        hessian = hessian - np.outer(profile.crossed, profile.crossed) / whole
    loss = total.loss + step @ (total.gradient + total.hessian @ step / 2) if family.is_least_squares else math.inf
    effects = MixedEffects(
        regression,
        search.fixed,
        weights,
        replace(final, likelihood=LikelihoodSums(float(loss), np.zeros(terms), triangle_of(hessian))),
        null,
        [],
        are_rare,
        profile=profile,
        variance=0.0 if is_zero else variance,
        has_settled=distance < SETTLED,
        last_step=step[:-1],
    )
    if effects.dispersion and effects.overdispersed and regression.formula.settings.errors is None:
        raise BadInput(
            f"The counts of {regression.target.name!r} vary {effects.dispersion.value:.2f} times as much as Poisson "
            "counts would, so the intervals of site-effects=random would be too narrow. Set site-effects=fixed, "
            "whose errors allow for that."
        )
    return effects


def _summed(site: Site, regression: SiteRegression, search: MixedSearch, is_final: bool) -> tuple[Marginal, Floats]:
    """Sum the marginal likelihood, in one round. Also give its Hessian as it travelled, unless that was exact."""
    fixed, whole, terms = search.fixed, search.variance + search.sampling, len(search.fixed.weights)
    axes = replace(fixed, curvature=block_diag(fixed.curvature, np.full((1, 1), site.count * search.scale / whole**2)))
    means = _as_precise_as_a_row(fixed, regression)
    guess, found = inverse(fixed.curvature, np.ones(terms, bool)), list[Marginal]()

    def own() -> Marginal:
        with np.errstate(all="ignore"):
            found[:] = found or [marginal(regression.family, regression.sample(), search.parameters)]
        return found[0]

    def exact_part() -> tuple[float, Floats, float, Floats]:
        # Only least squares needs the determinants' slope. With a good guess in it, the noise has little left to spoil.
        slope = own().precision - np.sum(guess * own().squares) if regression.family.is_least_squares else 0.0
        return own().loss, own().gradient, float(slope), triangle_of(own().hessian) if is_final else np.zeros(0)

    def noisy_part() -> list[Floats]:
        powers = [means.whitened(triangle_of(each)) for each in (own().squares * whole, own().cubes * whole**2)]
        return [*powers, np.zeros(0) if is_final else axes.whitened(triangle_of(own().hessian))]

    (loss, gradient, slope, triangle), (squares, cubes, whitened) = site.together(
        lambda: narrowed(site.sum(FINAL_SUMS if is_final else STEP, lambda: widened(exact_part()))),
        lambda: site.sum(_CURVATURES, noisy_part),
    )
    hessian = symmetric(triangle) if is_final else axes.unwhitened(whitened)
    squares, cubes = means.unwhitened(squares) / whole, means.unwhitened(cubes) / whole**2
    return Marginal(loss, gradient, hessian, squares, cubes, slope + np.sum(guess * squares)), whitened


def _as_precise_as_a_row(search: ExactSearch, regression: SiteRegression) -> ExactSearch:
    """Scale the noise to a usual row. An unusual one moves its site's means by far less than it adds to a Hessian."""
    return replace(search, precision=max(search.precision, regression.units))


def _own_counts(regression: SiteRegression, search: MixedSearch) -> FinalSums:
    """The final sums but for the likelihood. Pearson's statistic is taken at the site's most probable intercept."""
    family, sample, weights = regression.family, regression.sample(), search.fixed.weights
    intercept = own_intercept(family, sample.scores(weights), sample.labels, search.variance)
    checks = family.checks(replace(sample, offsets=sample.offsets + intercept), weights)
    return replace(regression.final_sums(weights), likelihood=LikelihoodSums.zeros(0), checks=checks)


def _freedom(regression: SiteRegression, terms: int) -> float | None:
    return regression.target.labelled - terms if regression.family.is_least_squares else None
