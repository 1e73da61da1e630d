"""The job that `train --method glm` selects: estimate effects, with their errors, from the complete rows.

It takes the steps of `jobs/train.py`, with two changes. The incomplete rows are set aside before the schema is agreed,
and the fit is a regression with coefficients. That fit has these steps, of which the mathematics is in `models/glm/`:

1. Take noisy steps on rough regressions, which only predict: one of all the rows, and one for each fold. Beside the
   first of them, make sure that no term rests on a few rows, even once a site has subtracted its own.
2. From the rough regression of all the rows, search for the estimate in a few exact steps.
3. From the round of the held-out scores, take the final sums, which give the errors and the tests.

`--impute` first fills the gaps (`models/glm/fit/imputing.py`). A random intercept has a search of its own (`mixed.py`).
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar, cast

import numpy as np

from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs import complete_rows
from hedgerow.jobs.contributors import count_informative
from hedgerow.jobs.earlier_runs import Memory, stop_unless_approved
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.lone_values import stop_for_lone_values
from hedgerow.jobs.own_figures import why_withheld, withheld_table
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
from hedgerow.models.glm.fit.exact import find_effects, search_from
from hedgerow.models.glm.fit.imputing import find_pooled_effects, with_imputations
from hedgerow.models.glm.fit.lone_rows import (
    first_products,
    fits_one_row,
    may_fit_one_row,
    may_pick_out_one_row,
    picks_out_one_row,
)
from hedgerow.models.glm.fit.mixed import (
    SITES_TO_HIDE_AMONG,
    MixedSearch,
    admit_random_intercept,
    find_mixed_effects,
    search_mixed,
)
from hedgerow.models.glm.fit.support import Support, agree_group_limit, agree_usual_weight, cells_of, unit_counts
from hedgerow.models.glm.formula import Formula, has_effects
from hedgerow.models.glm.imputed import ImputedRegression
from hedgerow.models.glm.predictor import Equation, RegressionPredictor
from hedgerow.models.glm.settings import GLMSettings
from hedgerow.models.glm.site_regression import GroupLimit, SiteRegression, unit_count
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.guards import GuardedQuantity
from hedgerow.outcomes.task import Task
from hedgerow.regression.estimates import CompleteRows, SilentSites
from hedgerow.regression.exact import ExactSearch
from hedgerow.regression.intervals import fit_intervals
from hedgerow.regression.rough import ROUGH_STEPS, RoughFit, RoughRegression
from hedgerow.storage.records import Booleans, record

T = TypeVar("T")
Search = ExactSearch | MixedSearch

STEPS_BEFORE_EXACT = 3  # noisy ones, after which the noise is most of what is left between a rough fit and the estimate
STEPS_ALONE = 50  # of a fit that takes no exchange, where steps are cheap
ROWS_PER_TERM = 3  # of a site that gives its own estimate, as in DataSHIELD
# A site whose own estimate is infinite is shown with this penalty, or the sites would be chosen by their outcomes. It
# does about what adding a half to each cell of a table does.
OWN_PENALTY = 0.5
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
    cases = _agree_on_complete_rows(site, inputs)
    fit: Fit
    if has_effects(cases.agreement.schema):
        limits = inputs.limits if inputs.counts_sites else None
        fit = partial(fit_regressions, limits=limits, memory=inputs.guarding_memory, sizes=cases.sizes)
        fit = partial(fit, imputed=cases.counts.imputed, least_sites=inputs.least_sites)
        warnings = cases.warnings
    else:
        fit, warnings = fit_method, [*cases.warnings, NO_EFFECTS]
    result = fit_and_review(site, cases.rows, cases.agreement, inputs.limits, fit, reports_features=True)
    return replace(result, complete_rows=cases.counts, warnings=(*result.warnings, *warnings))


class _CompleteCases(NamedTuple):
    """A site's complete `rows`, and what the sites agreed and counted of theirs."""

    rows: Table
    agreement: Agreement
    counts: CompleteRows
    warnings: list[str]
    sizes: tuple[GroupLimit | None, float]


def _agree_on_complete_rows(site: Site, inputs: Inputs) -> _CompleteCases:
    # Match the sites' columns, and set aside the rows that lack a value in one of them.
    table, plan = settle_columns(site, inputs.table, plan_of(site, inputs, inputs.table), fill_flags=True)
    needed = complete_rows.needed_columns(site, table, plan)
    rows = site.cached("complete rows", lambda: complete_rows.admitted_rows(site, table, needed, inputs.admit))

    # A run that imputes also has totals of the rows in which nothing is imputed.
    apart = partial(complete_rows.is_complete, plan=plan) if table.settings.imputations else None
    include_rows(site, inputs, table, plan, only=partial(complete_rows.is_complete, plan=needed), apart=apart)

    # Count the rows and agree their schema. A site that has too few of them shows no figures of its own.
    (counts, warnings), imputed, agreement, limit, usual_weight = site.together(
        lambda: site.shared(complete_rows.count_complete, site, table, plan, needed),
        lambda: site.shared(complete_rows.count_imputed, site, rows, plan),
        lambda: site.shared(complete_rows.agree_complete_schema, site, rows, plan, inputs.limits),
        lambda: site.shared(agree_group_limit, site, rows),
        lambda: site.shared(agree_usual_weight, site, rows),
    )
    site.withheld = site.withheld or withheld_table(rows, Floor(site.floor))
    if has_effects(agreement.schema):
        complete_rows.refuse_merged_terms(agreement, rows, counts)
        site.once(stop_for_lone_values, site, inputs.guarding_memory, rows, agreement.schema, True)
    imputed = {name: cells for name, cells in imputed.items() if name in agreement.schema.columns}
    return _CompleteCases(rows, agreement, replace(counts, imputed=imputed), warnings, (limit, usual_weight))


def fit_regressions(
    site: Site,
    task: Task,
    settings: GLMSettings,
    trainings: list[Booleans],
    limits: Limits | None = None,
    memory: Memory | None = None,
    sizes: tuple[GroupLimit | None, float] = (None, 1.0),
    imputed: Collection[str] = (),
    least_sites: int = 1,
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
    memory
        A deployed site's memory, if the run must stop where one site could read another's rows from the estimates.
    sizes
        How much a group counts in a noisy total, and about the mean sampling weight.
    imputed, least_sites
        The columns to impute, and the fewest sites that any site's policy wants in a sum.

    Returns
    -------
    Fitting
        Its `finish` takes the final sums, and gives the estimates.
    """
    formula, places = Formula(task.schema, settings, task.spellings, site.count), range(len(task.schema.targets))
    predicting = replace(formula, gaps=imputed)
    regressions = [
        [SiteRegression(predicting, task, place, training, *sizes) for place in places] for training in trainings
    ]
    exact, folds = [replace(regression, formula=formula) for regression in regressions[0]], len(trainings) - 1
    if imputed:  # The rough regressions go without, since the imputed values have read the labels.
        exact = [with_imputations(site, regression, imputed, least_sites) for regression in exact]
    search_for = search_mixed if settings.site_effects == "random" else search_from
    fits, share = max(folds, 1), 1 - 1 / max(folds, 2)  # a row is in the fit of all the rows, and in all folds' but one

    def fit_fold(regression: SiteRegression) -> Equation:
        rough = regression.rough(share, fits)
        return _rough_equation(site, regression, rough, rough.start(), ROUGH_STEPS)

    def fit_all_rows(regression: SiteRegression) -> _Searched:
        predictor = regressions[0][regression.place]
        rough, early_steps = predictor.rough(1, fits), min(STEPS_BEFORE_EXACT, settings.exchanges - 1)
        early, (has_wild_values, exposed), _ = site.together(
            lambda: rough.advance(site, rough.start(), early_steps),
            lambda: site.shared(admit_terms, site, regression, memory),
            lambda: site.once(_admit_informative_sites, site, regression, limits, memory),
        )
        guess = early.weights[: len(formula.terms)] * (not has_wild_values)  # the rough fit drew those in
        # Unless it is to be saved, it takes one step fewer than a fold's, and so holds up the final sums less.
        steps_left = ROUGH_STEPS - early_steps - (not imputed)
        search, equation = site.together(
            lambda: search_for(site, regression, guess, settings.exchanges - early_steps),
            lambda: _rough_equation(site, predictor, rough, early, steps_left),
        )
        return _Searched(search, equation, early_steps + search.steps, exposed)

    def each_target(fit: Callable[[SiteRegression], T], own: list[SiteRegression]) -> list[T]:
        return site.together(*(partial(site.shared, fit, regression) for regression in own))

    searched, *by_fold = site.together(
        partial(each_target, fit_all_rows, exact), *(partial(each_target, fit_fold, own) for own in regressions[1:])
    )
    sums = max(each.sums for each in searched)
    predictors = [
        RegressionPredictor(tuple(predicting.terms), formula.exposure, tuple(equations), sums, True, "")
        for equations in ([each.rough for each in searched], *by_fold)
    ]
    searches = [each.search for each in searched]
    exact = [replace(regression, exposed=each.exposed) for regression, each in zip(exact, searched, strict=True)]
    return Fitting(list(predictors), partial(site.shared, _finish, site, exact, searches, predictors[0]))


@record
class _Searched:
    """A target's finished `search`, the equation of its `rough` regression, and the `sums` that the estimate took.

    `exposed` is as in `SiteRegression`.
    """

    search: Search
    rough: Equation
    sums: int
    exposed: tuple[int, ...]


def admit_terms(site: Site, regression: SiteRegression, memory: Memory | None) -> tuple[bool, tuple[int, ...]]:
    """Refuse terms that rest on a few rows, before any exact sum of them. It usually takes two to four rounds.

    Returns
    -------
    has_wild_values
        Whether some values are wild, though enough rows hold them.
    exposed
        As in `SiteRegression`.

    Raises
    ------
    BadInput
        If the rows are too few or, at sites with a `memory` that have not approved the risk, too few outside one site.
    """
    support = Support(regression)
    counts, products = site.together(lambda: support.count(site), lambda: first_products(site, regression))
    has_wild_values = support.require(counts)

    def describe(faults: Booleans) -> tuple[str, str]:
        cause, way_out = support.describe(faults, " outside one site")
        return f"{cause} That site could subtract its own rows from the estimates, and read those people's.", way_out

    def admit_others() -> Booleans:
        if memory is None:
            return np.zeros(0, bool)
        tag = "terms with few rows at the other sites"
        _, exposed = site.together(
            lambda: stop_unless_approved(site, memory, tag, lambda: support.faults_of_others(counts), describe),
            lambda: site.anywhere("rare pairs at the other sites", lambda: support.exposed_to_this_site(counts)),
        )
        return np.asarray(exposed)

    exposed, is_in_doubt = site.together(admit_others, lambda: may_pick_out_one_row(site, regression, products))
    if is_in_doubt and picks_out_one_row(site, regression, products):
        raise _gives_one_row(regression)
    return has_wild_values, tuple(np.flatnonzero(exposed).tolist())


def _rough_equation(
    site: Site, regression: SiteRegression, rough: RoughRegression, start: RoughFit, steps: int
) -> Equation:
    """Take a rough regression's last steps, and fit its one intercept and its prediction intervals."""
    fit = rough.advance(site, start, steps)
    level = rough.level(site, fit) if regression.formula.stratified else np.zeros(())
    likelihood, intervals = kind_of(regression.schema).guarded(regression.target).plain(), None
    if likelihood.has_intervals:
        likelihood = cast(GuardedQuantity, likelihood).at_level(regression.null_score)
        intervals = fit_intervals(site, regression.schema, likelihood, partial(regression.left_out, fit, level))
    return regression.equation(fit.weights, level, intervals)


def _admit_own_intercepts(site: Site, regression: SiteRegression, memory: Memory, are_few: bool) -> None:
    """Stop a random intercept where a partner could work out the mean outcome of a site that shows no figures.

    If the sites `are_few`, the estimates and the exact gradients give every intercept. Among many they give only that
    of a site under the floor, whose term changes with the variance as no other site's does.
    """
    risk = (
        "A site has very few complete rows, or keeps its own figures back. Under site-effects=random, a partner could "
        "work out its intercept, and so its people's mean outcome."
    )
    rows = int(regression.used.sum())
    is_exposed = Floor(site.floor).is_small(rows) or bool(are_few and rows and why_withheld(site, rows))
    way_out = "Run without that site, or set site-effects=fixed."
    tag = "an intercept to keep back"
    stop_unless_approved(site, memory, tag, lambda: np.array([is_exposed]), lambda _: (risk, way_out))


def _admit_informative_sites(
    site: Site, regression: SiteRegression, limits: Limits | None, memory: Memory | None
) -> None:
    """With an intercept for each site, one that has a single class adds zeros, which hide no other site's sums."""
    if regression.formula.settings.site_effects == "random":
        sites = admit_random_intercept(site, regression)
        if memory is not None:
            _admit_own_intercepts(site, regression, memory, sites < SITES_TO_HIDE_AMONG)
    if limits is not None and regression.formula.stratified and regression.family.silent:
        informs = regression.family.informs(regression.sample())
        count_informative(site, np.array([informs]), np.array([regression.used.any()]), limits)


def _own_estimate(site: Site, regression: SiteRegression) -> tuple[float, float] | None:
    """Fit the model to this site's rows alone, and give its estimate of the named term with its error.

    Whether it is given depends on the site's rows and columns. Its outcomes count only if they are all alike.
    """
    formula, sample, place = regression.formula, regression.sample(), regression.formula.named_term
    if place is None or why_withheld(site, unit_count(sample)) or not regression.family.informs(sample):
        return None
    cells = list(cells_of(regression, [factor.column(formula.schema) for factor in formula.terms[place]]))
    has_rare_cell = Floor(site.floor).is_small(unit_counts(regression, cells)).any()
    if has_rare_cell or unit_count(sample) < ROWS_PER_TERM * len(formula.terms):
        return None

    alone, regression = (
        Site.alone(site.name),
        replace(regression, limit=None),
    )  # nothing is sent, and so nothing clipped
    if picks_out_one_row(alone, regression, first_products(alone, regression)):
        return None

    def fitted(own: SiteRegression) -> Effects:
        return find_effects(alone, own, search_from(alone, own, np.zeros(len(formula.terms)), STEPS_ALONE))

    effects = fitted(regression)
    # A site that lacks a reference level would be estimating another contrast.
    if not effects.free[place] or any(determining[place] for determining in effects.aliases.values()):
        return None
    if not effects.has_estimate[place]:
        penalised = replace(formula, settings=formula.settings.model_copy(update={"penalty": OWN_PENALTY}))
        effects = fitted(replace(regression, formula=penalised))
    if not effects.has_estimate[place] or not effects.standard_errors[place] > 0 or fits_one_row(alone, effects):
        return None
    return float(effects.coefficients[place]), effects.effective_error(place)


@record
class OwnReport:
    """What a consenting site says of itself, for each target: whether it adds nothing, and its own estimate."""

    adds_nothing: list[bool]
    estimates: list[tuple[float, float] | None]


def _finish(site: Site, exact: list[SiteRegression], searches: list[Search], rough: RegressionPredictor) -> FinalFit:
    """Take the final sums, and work out the estimates, their warnings and the predictor to save.

    The lists run over the targets. `rough` is the predictor of the rough regressions of all the rows, whose equation
    stands in where an exact regression has no finite maximum, or has imputed rows.
    """
    formula, family = exact[0].formula, exact[0].family

    def own_report() -> OwnReport:
        samples = [regression.sample() for regression in exact]
        is_named = [Floor(site.floor).is_large(unit_count(each)) and not family.informs(each) for each in samples]
        return OwnReport(is_named, [_own_estimate(site, regression) for regression in exact])

    has_reports = formula.stratified or formula.named_term is not None
    reports, *found = site.together(
        lambda: site.gather(Release("site estimates", "own figures"), own_report) if has_reports else {},
        *(partial(_effects, site, *pair) for pair in zip(exact, searches, strict=True)),
    )

    estimates, warnings, equations = {}, [], list(rough.equations)
    for place, (regression, effects) in enumerate(zip(exact, found, strict=True)):
        _check_site_effects(effects)
        named = [name for name, report in reports.items() if report and report.adds_nothing[place]]
        silent = SilentSites(round(effects.final.silent_sites), named)
        by_site = {name: report and report.estimates[place] for name, report in reports.items()}
        estimates[regression.target.name] = effects.estimates(silent, by_site)
        warnings += wording.warnings_of(effects, silent, rough.exchanges)
        if effects.converged and not effects.separated.any() and not isinstance(regression, ImputedRegression):
            level = family.level(effects.final.level) if formula.stratified else np.zeros(())
            weights = effects.weights if formula.stratified else effects.estimate  # the level suits only the former
            equations[place] = regression.equation(weights, level, equations[place].intervals)
    predictor = replace(
        rough,
        equations=tuple(equations),
        converged=all(each.converged for each in estimates.values()),
        description=wording.description(formula, family, list(estimates.values())),
    )
    return FinalFit(predictor, estimates, tuple(warnings))


def _effects(site: Site, regression: SiteRegression, search: Search) -> Effects:
    """Take one target's final sums, and refuse estimates that would give a person's label."""
    if isinstance(search, MixedSearch):
        return find_mixed_effects(site, regression, search)
    find: Callable[[], Effects] = partial(find_effects, site, regression, search)
    if isinstance(regression, ImputedRegression):
        find = partial(find_pooled_effects, site, regression, search)
    effects, is_in_doubt = site.together(find, lambda: may_fit_one_row(site, regression, search))
    if is_in_doubt and fits_one_row(site, effects):
        raise _gives_one_row(regression)
    return cast(Effects, effects)


def _gives_one_row(regression: SiteRegression) -> BadInput:
    return BadInput(
        f"The estimates for {regression.target.name!r} would give one row's value exactly, or one group's, since some "
        "of the terms together pick out that row alone. Two columns may be alike in every other row, or one be "
        "constant within the sites but for that row. Leave such a column out with --ignore, or correct the row."
    )


def _check_site_effects(effects: Effects) -> None:
    """Refuse a fit in which the sites' own intercepts leave no estimate, or bias every one."""
    formula, family, final, target = effects.formula, effects.family, effects.final, effects.regression.target.name
    if not round(final.sites):
        raise BadInput(
            f"Every site has {family.silent} in {target!r}, so with an intercept for each there is nothing to estimate "
            "from. Set site-effects=none."
        )
    if not formula.stratified or formula.settings.site_effects is not None:
        return
    if not effects.free.any():
        names = [formula.name(term) for term in formula.terms]
        raise BadInput(f"For {target!r}, {wording.constant_within_sites(names, family)}")
    if family.intercepts_bias_effects and final.sites >= MANY_SITES and final.rows < TINY_SITE * final.sites:
        raise BadInput(
            f"The sites average under {TINY_SITE} rows, so an intercept for each would make the odds ratios of "
            f"{target!r} far too extreme. Join sites, or add --set site-effects=none."
        )
