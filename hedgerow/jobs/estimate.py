"""The job that `train --method glm` selects: estimate effects, with their errors, from the complete rows.

It takes the steps of `jobs/train.py`, with two changes. The incomplete rows are set aside before the schema is agreed,
and the fit is a regression with coefficients. That fit has these steps, of which the mathematics is in `models/glm/`:

1. Hold each term to the floor.
2. Take Newton steps. A target's exact regression and those that only predict step in the same sums.
3. Beside those, fit the prediction intervals and let each consenting site estimate the named term alone.
4. In the round of the held-out scores, take the final sums, which give the errors and the tests.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from hedgerow.data.table import Table
from hedgerow.disclosure.withholding import withhold
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs import complete_rows
from hedgerow.jobs.check import agree_key
from hedgerow.jobs.contributors import count_informative
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.own_figures import agree_withheld_among
from hedgerow.jobs.preparing import include_rows, plan_of
from hedgerow.jobs.results import JobResult
from hedgerow.jobs.schema.agreement import Agreement
from hedgerow.jobs.schema.limits import Limits
from hedgerow.jobs.schema.settling import settle_columns
from hedgerow.jobs.train import fit_and_review
from hedgerow.jobs.validation.cross_validation import Fit, fit_method
from hedgerow.models.base import FinalFit, Fitting
from hedgerow.models.glm import wording
from hedgerow.models.glm.effects import Effects
from hedgerow.models.glm.floors import OwnEstimate, TermFloors, own_estimate
from hedgerow.models.glm.formula import Formula, has_effects
from hedgerow.models.glm.predictor import RegressionPredictor
from hedgerow.models.glm.settings import GLMSettings
from hedgerow.models.glm.site_regression import FinalSums, SiteRegression
from hedgerow.numerics.sums import narrowed, widened
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.guards import GuardedQuantity
from hedgerow.outcomes.task import Task
from hedgerow.regression.estimates import CompleteRows, SilentSites
from hedgerow.regression.fit import ExactSearch, NewtonSearch, Progress, TrialSums, take_steps
from hedgerow.regression.intervals import Intervals, fit_intervals
from hedgerow.storage.records import Booleans, record

# Intervals need the weights only roughly, so their two sums can travel with the last steps of a usual fit.
STEPS_BEFORE_INTERVALS = 4
# With an intercept for every m rows, log odds ratios are about m / (m - 1) times too large, however many the sites.
# Under 10 rows that is over a tenth, and from 10 sites it outweighs chance.
TINY_SITE = 10
MANY_SITES = 10

NO_EFFECTS = (
    "Only a target of two classes has odds ratios, so this run fitted a ridge regression that only predicts, and wrote "
    "no coefficients.csv. Join the classes into two with --recode, or add --outcome number or count. To predict from "
    "the incomplete rows too, add --set coefficients=false."
)


def estimate_effects(site: Site, inputs: Inputs) -> JobResult:
    """Fit a regression to the complete rows, and give its coefficients beside the usual held-out scores.

    A target of more than two classes has no coefficients, and gets a ridge regression of the same rows.

    Raises
    ------
    BadInput
        For all that training refuses, if too few rows are complete, or if a term is under the floor.
    """
    cases, check_key = site.together(
        lambda: _agree_on_complete_rows(site, inputs), lambda: agree_key(site, inputs.table.settings)
    )
    fit: Fit
    if has_effects(cases.agreement.schema):
        limits = inputs.limits if inputs.counts_sites else None
        fit, warnings = partial(fit_regressions, limits=limits), cases.warnings
    else:
        fit, warnings = fit_method, [*cases.warnings, NO_EFFECTS]
    result = fit_and_review(site, cases.rows, cases.agreement, check_key, inputs.limits, fit, reports_features=True)
    return replace(result, complete_rows=cases.counts, warnings=(*result.warnings, *warnings))


class _CompleteCases(NamedTuple):
    """A site's complete `rows`, and what the sites agreed and counted of theirs."""

    rows: Table
    agreement: Agreement
    counts: CompleteRows
    warnings: list[str]


def _agree_on_complete_rows(site: Site, inputs: Inputs) -> _CompleteCases:
    # Match the sites' columns, and set aside the rows that lack a value in one of them.
    table, plan = settle_columns(site, inputs.table, plan_of(site, inputs, inputs.table), fill_flags=True)
    rows = site.cached("complete rows", lambda: complete_rows.admitted_rows(site, table, plan, inputs.admit))

    include_rows(site, inputs, table, plan, only=partial(complete_rows.is_complete, plan=plan))

    # Count the rows, agree their schema, and settle who has too few of them to show figures of its own.
    (counts, warnings), agreement, withheld = site.together(
        lambda: site.shared(complete_rows.count_complete, site, table, plan),
        lambda: site.shared(complete_rows.agree_complete_schema, site, rows, plan, inputs.limits),
        lambda: site.shared(agree_withheld_among, site, rows, "complete rows"),
    )
    site.withheld = site.withheld or withheld.get(site.name, "")
    if has_effects(agreement.schema):
        complete_rows.refuse_merged_terms(agreement, rows, counts)
    return _CompleteCases(rows, agreement, counts, warnings)


def fit_regressions(
    site: Site, task: Task, settings: GLMSettings, trainings: list[Booleans], limits: Limits | None = None
) -> Fitting:
    """Fit each target's regression with coefficients, and one that predicts for each mask.

    Parameters
    ----------
    site, task, settings
        This site, its complete rows, and the run's keys.
    trainings
        The mask of all the rows, and then that of each fold's training rows.
    limits
        The site's policy, if the sites that add to the estimates must be counted.

    Returns
    -------
    Fitting
        Its `finish` takes the final sums, and gives the estimates.
    """
    formula, places = Formula(task.schema, settings, task.spellings, site.count), range(len(task.schema.targets))
    exact = [SiteRegression(formula, task, place, trainings[0], exact=True) for place in places]

    # 1. Refuse a term under the floor, or too few sites, and find the terms that a fold holds too few rows of.
    floors = TermFloors(exact, task.fits[-1].fold if task.fits else None)
    kept, _ = site.together(
        lambda: site.shared(_hold_terms_to_the_floor, site, floors),
        lambda: site.once(_admit_informative_sites, site, exact, limits),
    )
    rough = [
        SiteRegression(formula, task.for_fit(fit), place, training, exact=False, kept_terms=kept if fit else None)
        for fit, training in enumerate(trainings)
        for place in places
    ]
    regressions = [*exact, *rough]

    def own_sums(searches: Mapping[int, NewtonSearch]) -> list[list[TrialSums]]:
        return [regressions[place].trial_sums(search) for place, search in searches.items()]

    # 2 and 3. Take the Newton steps, with the sites' own estimates beside the first and the intervals beside the last.
    start = Progress([regression.start() for regression in regressions])
    early, own_estimates = site.together(
        lambda: take_steps(site, start, own_sums, min(STEPS_BEFORE_INTERVALS, settings.exchanges)),
        lambda: _own_estimates(site, exact),
    )
    last, intervals = site.together(
        lambda: take_steps(site, early, own_sums, settings.exchanges),
        lambda: site.shared(_fit_intervals, site, rough, early.searches[len(exact) :]),
    )

    fitted = zip(rough, last.searches[len(exact) :], intervals, strict=True)
    equations = [regression.equation(search, own) for regression, search, own in fitted]
    by_fit = [tuple(equations[first : first + len(exact)]) for first in range(0, len(equations), len(exact))]
    terms = tuple(formula.terms)
    predictors = [RegressionPredictor(terms, formula.exposure, own, last.sums, last.done, "") for own in by_fit]

    # 4. Leave the final sums for the round of the scores.
    def finish() -> FinalFit:
        final = _finish(site, exact, last.searches[: len(exact)], own_estimates, predictors[0])
        return final if kept.all() else replace(final, warnings=(*final.warnings, wording.FOLDS_LACK_AN_INTERACTION))

    return Fitting(list(predictors), partial(site.shared, finish))


def _admit_informative_sites(site: Site, exact: list[SiteRegression], limits: Limits | None) -> None:
    """With an intercept for each site, one that has a single class adds zeros, which hide no other site's sums."""
    if limits is None or not exact[0].formula.stratified or not exact[0].family.silent:
        return
    informs = np.array([regression.family.informs(regression.sample()) for regression in exact])
    has_rows = np.array([regression.used.any() for regression in exact])
    count_informative(site, informs, has_rows, limits)


def _hold_terms_to_the_floor(site: Site, floors: TermFloors) -> Booleans:
    """Give the terms that the folds' fits may have. It takes one exchange, or none if the schema has settled that."""
    if not floors.tables:
        return np.ones(len(floors.formula.terms), dtype=bool)
    return floors.kept_in_folds(site.sum(Release("rows of each term", "counts"), floors.own_counts))


def _own_estimates(site: Site, exact: list[SiteRegression]) -> list[tuple[float, float] | None]:
    """Give this site's estimate of the named term for each target, with its error, or None where it may not show it."""
    if exact[0].formula.named_term is None:
        return []

    def agree_who_shows(regression: SiteRegression) -> tuple[float, float] | None:
        """One exchange, so that a site that cannot show its estimate is joined by one that could."""
        # Every site must make this call, since the replay numbers the exchanges by the calls before them.
        own = site.once(lambda: OwnEstimate("few") if site.withheld else own_estimate(regression, site.floor))
        statuses = site.gather(Release("who shows estimates", "status"), own.status)
        withheld = withhold([status or "few" for status in statuses.values()])
        return None if own.status == "nothing" or site.index in withheld else (own.estimate, own.error)

    return site.together(*(partial(site.once, agree_who_shows, regression) for regression in exact))


def _fit_intervals(site: Site, rough: list[SiteRegression], searches: list[NewtonSearch]) -> list[Intervals | None]:
    """Fit each rough regression's prediction intervals, all in the same two sums."""

    def fit_one(regression: SiteRegression, search: NewtonSearch) -> Intervals | None:
        likelihood = kind_of(regression.schema).guarded(regression.target).plain()
        if not likelihood.has_intervals:
            return None
        likelihood = cast(GuardedQuantity, likelihood).at_level(regression.null_score)
        return fit_intervals(site, regression.schema, likelihood, partial(regression.left_out, search))

    return site.together(*(partial(fit_one, *pair) for pair in zip(rough, searches, strict=True)))


@record
class OwnReport:
    """What a consenting site says of itself, for each target: whether it adds nothing, and its own estimate."""

    adds_nothing: list[bool]
    estimates: list[tuple[float, float] | None]


def _finish(
    site: Site,
    exact: list[SiteRegression],
    searches: list[ExactSearch],
    own_estimates: list[tuple[float, float] | None],
    rough: RegressionPredictor,
) -> FinalFit:
    """Take the final sums, and work out the estimates, their warnings and the predictor to save.

    The lists run over the targets. `rough` is the predictor of the rough regressions of all the rows, whose equation
    stands in where an exact regression has no finite maximum.
    """
    formula, family = exact[0].formula, exact[0].family

    def own_sums() -> tuple[object, list[bool]]:
        final = [regression.final_sums(search.estimate) for regression, search in zip(exact, searches, strict=True)]
        return widened(final), [regression.adds_nothing(least_units=1) for regression in exact]

    def own_report() -> OwnReport:
        return OwnReport([regression.adds_nothing(site.floor) for regression in exact], own_estimates)

    has_reports = formula.stratified or formula.named_term is not None
    (totals, silent_counts), reports = site.together(
        lambda: site.sum(Release("regression errors", "moments"), own_sums),
        lambda: site.gather(Release("site estimates", "own figures"), own_report) if has_reports else {},
    )

    estimates, warnings, equations = {}, [], list(rough.equations)
    for place, (regression, search, final) in enumerate(zip(exact, searches, narrowed(totals), strict=True)):
        _check_site_effects(regression, search, final)
        effects = Effects.of(regression, search, final)
        named = [name for name, report in reports.items() if report and report.adds_nothing[place]]
        silent = SilentSites(int(silent_counts[place]), named)
        by_site = {name: report and report.estimates[place] for name, report in reports.items() if own_estimates}
        estimates[regression.target.name] = effects.estimates(silent, by_site)
        warnings += wording.warnings_of(effects, silent, rough.exchanges)
        if effects.converged and not effects.separated.any():
            equations[place] = regression.equation(effects.search, equations[place].intervals)
    predictor = replace(
        rough,
        equations=tuple(equations),
        converged=all(each.converged for each in estimates.values()),
        description=wording.description(formula, family, list(estimates.values())),
    )
    return FinalFit(predictor, estimates, tuple(warnings))


def _check_site_effects(regression: SiteRegression, search: ExactSearch, final: FinalSums) -> None:
    """Refuse a fit in which the sites' own intercepts leave no estimate, or bias every one."""
    formula, family, target = regression.formula, regression.family, regression.target.name
    if not round(final.sites):
        raise BadInput(
            f"Every site has {family.silent} in {target!r}, so with an intercept for each there is nothing to estimate "
            "from. Set site-effects=none."
        )
    if not formula.stratified or formula.settings.site_effects is not None:
        return
    if not search.free.any():
        names = [formula.name(term) for term in formula.terms]
        raise BadInput(f"For {target!r}, {wording.constant_within_sites(names, family)}")
    if family.intercepts_bias_effects and final.sites >= MANY_SITES and final.rows < TINY_SITE * final.sites:
        raise BadInput(
            f"The sites average under {TINY_SITE} rows, so an intercept for each would make the odds ratios of "
            f"{target!r} far too extreme. Join sites, or add --set site-effects=none."
        )
