"""What a regression's reader must be told: its faults, each with the way out, and its Methods paragraph.

Nothing reads these sentences back, so any of them can be reworded without changing what a run does.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from hedgerow.errors import listing
from hedgerow.formatting import argument, counted, p_is
from hedgerow.models.glm.effects import FEW_GROUPS, SIGNIFICANT, Effects
from hedgerow.models.glm.formula import Formula
from hedgerow.models.glm.settings import GLMSettings
from hedgerow.outcomes.families import Family
from hedgerow.regression.design import Term
from hedgerow.regression.estimates import Estimates, ProportionalHazards, SilentSites
from hedgerow.regression.random_intercept import NODES
from hedgerow.storage.records import Booleans

EVENTS_PER_TERM = 10  # the usual rule of thumb
INFLATED = 100  # times the variance that a number's coefficient would have if it were unrelated to the other columns
SEPARATING_SHARE = 0.2  # of the largest separated coefficient; smaller ones were only dragged along
MOST_LISTED = 40  # columns in a sentence of the Methods paragraph


def warnings_of(effects: Effects, silent: SilentSites, sums: int) -> list[str]:
    """Word all that is amiss with one target's estimates, which took that many `sums`."""
    faults = [
        *_unconverged(effects, sums),
        *_separated(effects),
        *_collinear(effects),
        *_nearly_collinear(effects),
        *_too_few_events(effects),
        *_too_few_units(effects),
        *_unmet_assumptions(effects),
        *_untested(effects),
        *_silent_sites(effects.family, silent),
    ]
    return [f"For {effects.regression.target.name!r}, {fault}" for fault in faults]


def constant_within_sites(terms: Sequence[str], family: Family) -> str:
    """Say why these terms have no estimate once the sites are adjusted for, and give the ways out."""
    if family.has_intercept:
        compare = "To compare the sites by it, add --set site-effects=random."
    else:
        compare = (
            "Only a run of all the rows as one site can estimate it, but its interval then takes the sites to be "
            "alike in every other way."
        )
    return (
        f"there is no estimate for {listing(terms)}, which is constant within each site, so its effect cannot be told "
        f"from the sites' other differences. To be rid of it, leave its column out with --ignore. {compare}"
    )


def unproportional(hazards: ProportionalHazards, with_levels: Collection[str] = ()) -> Iterator[str]:
    """Name the columns that fail Bonferroni's bound or, if only the test of all the terms fails, the nearest to it.

    Only those `with_levels` can make the subgroups of `--by`.
    """
    p_values = {name: test.p_value for name, test in hazards.columns.items() if test}
    failed = {name: p_is(p_value) for name, p_value in p_values.items() if p_value < SIGNIFICANT / len(p_values)}
    if p_values and not failed and hazards.all.p_value < SIGNIFICANT:
        worst = min(p_values, key=p_values.__getitem__)
        failed = {worst: f"{p_is(p_values[worst])}, and for all the terms together {p_is(hazards.all.p_value)}"}
    for name, evidence in failed.items():
        way_out = (
            f"Look at its curves with `hedgerow describe --by {argument(name)}`, or fit its levels apart with --where."
            if name in with_levels
            else "Choose ranges of its values with --where, and draw their curves with `hedgerow describe`."
        )
        yield (
            f"the hazards of {name!r} may not be proportional ({evidence}), so its ratio is an average over "
            f"follow-up. {way_out}"
        )


def description(formula: Formula, family: Family, estimates: Sequence[Estimates]) -> str:
    """Write the sentences of the Methods paragraph on the model, given each target's estimates."""
    settings, schema = formula.settings, formula.schema
    sentences = [_what_was_fitted(formula, family), *_design(formula.settings)]
    references = [f"{column}={level}" for column, level in estimates[0].references.items()]
    if references:
        subject = "level was" if len(references) == 1 else "levels were"
        sentences.append(f"The reference {subject} {listing(references, MOST_LISTED)}.")
    for name, knots in formula.knots.items():
        places = ", ".join(f"{knot:.10g}" for knot in knots)
        sentences.append(f"The effect of {name!r} was a restricted cubic spline with knots at {places}.")
    maximised = "maximised by Newton's method on sums over the sites, which gives the estimates of the pooled rows."
    if settings.penalty:
        sentences.append(
            f"The likelihood had a ridge penalty of {settings.penalty:g} on the standardised terms, which draws the "
            f"estimates towards zero, so their intervals are approximate. It was {maximised}"
        )
    elif estimates[0].site_deviation and family.is_least_squares:
        sentences.append(f"The restricted likelihood (REML) was {maximised}")
    elif estimates[0].site_deviation:
        sentences.append(f"The likelihood, by adaptive Gauss-Hermite quadrature with {NODES} nodes, was {maximised}")
    elif not estimates[0].imputation:
        sentences.append(f"The likelihood, without a penalty, was {maximised}")
    tests = "from Student's t" if family.has_dispersion and estimates[0].errors == "model" else "Wald's"
    if estimates[0].imputation:
        sentences += _imputation(formula)
        tests = "from Student's t, on the degrees of freedom of Rubin's rules"
    elif estimates[0].site_deviation:
        tests = "from Student's t, on Satterthwaite's degrees of freedom"
    elif settings.group:
        tests += f" or, with under {FEW_GROUPS} degrees of freedom between groups, from Student's t on those"
    sentences.append(
        f"Standard errors are {_kind_of_errors(formula, estimates)}, and 95% intervals and two-sided p-values are "
        f"{tests}, with no allowance for the number of terms."
    )
    if any(test.df > 1 for test in estimates[0].tests):
        method = "the pooled Wald test D1" if estimates[0].imputation else "Wald's method"
        sentences.append(f"The terms of a column, or of an interaction, were also tested jointly, by {method}.")
    if any(column.part == "date" for column in schema.numeric):
        sentences.append("A date counts in days.")
    if any(each.proportional_hazards for each in estimates):
        sentences.append(
            "Proportional hazards were tested by score tests of a trend in each coefficient with the rank of time on "
            "an agreed grid."
        )
    if family.has_time_trends:
        if not (settings.entry or settings.competing):
            sentences.append("Risks are predicted from one baseline hazard for all the sites, on the agreed grid.")
    elif formula.stratified:
        sentences.append("The joint model predicts with one intercept, at which the mean prediction is the mean label.")
    elif estimates[0].site_deviation:
        sentences.append("The joint model predicts for a site whose intercept is the mean one.")
    if settings.outcome in ("number", "count"):
        sentences.append("A prediction's 90% interval comes from the residuals of rows left out of the fit.")
    if any(each.by_site and each.by_site.heterogeneity for each in estimates):
        sentences.append(
            f"Each consenting site also fitted the model alone, and their estimates for {settings.term!r} were "
            "compared by Cochran's Q."
        )
    return " ".join(sentences)


def _imputation(formula: Formula) -> list[str]:
    site = " and an intercept for each site" if formula.has_distinct_sites else ""
    return [
        f"Missing cells were taken to be missing at random, and were imputed {formula.settings.imputations} times by "
        "substantive-model-compatible chained equations (Bartlett et al., 2015), fitted to sums over the sites.",
        f"Each column's equation had the model's other terms{site}.",
        "It was a normal linear regression for a number, and a logistic one for each level of a category.",
        "Each cell was drawn from its equation times the likelihood of its row's outcome.",
        "The mean of the imputations' likelihoods was maximised by Newton's method on sums over the sites. Each "
        "imputation's estimate was one step from that maximum, and they were pooled by Rubin's rules.",
        "Predictions come from a regression of the rows as they are, with a term for each column's missing cells.",
    ]


def _what_was_fitted(formula: Formula, family: Family) -> str:
    clauses = [f"We fitted {family.title} on {listing(formula.factors, MOST_LISTED) or 'an intercept'}"]
    if formula.interactions:
        noun = "interaction" if len(formula.interactions) == 1 else "interactions"
        clauses.append(f"with the {noun} {listing(map(':'.join, formula.interactions), MOST_LISTED)}")
    if formula.settings.exposure:
        clauses.append(f"with the logarithm of {formula.settings.exposure!r} as an offset")
    if not family.has_intercept:
        clauses.append("stratified by site, with Efron's method for ties")
    elif formula.stratified:
        clauses.append("adjusted for site by a fixed intercept for each")
    elif formula.settings.site_effects == "random":
        clauses.append("with a normally distributed random intercept for each site")
    elif formula.sites > 1:
        clauses.append("without adjustment for site")
    return ", ".join(clauses) + "."


def _design(settings: GLMSettings) -> Iterator[str]:
    if settings.sampling_weight:
        yield f"Each row's likelihood was weighted by its sampling weight in {settings.weight!r}, taken as known."
    if settings.frequency_weight:
        yield f"Each row counted as many cases as its frequency in {settings.weight!r}."
    if settings.entry:
        pieces = f", so the rows of one {settings.group!r} may be pieces of one follow-up" if settings.group else ""
        yield f"Each row entered the risk sets after its time in {settings.entry!r}{pieces}."
    if settings.competing:
        yield (
            f"Follow-up was censored at the competing event {listing(settings.competing)} of "
            f"{settings.status_columns[0]!r}, so the hazard ratios are cause-specific."
        )


def _kind_of_errors(formula: Formula, estimates: Sequence[Estimates]) -> str:
    settings, kinds = formula.settings, {each.errors for each in estimates}
    if settings.group:
        return f"cluster-robust, by {settings.group!r} within each site"
    if settings.asks_robust_errors:
        return "robust (sandwich)"
    if kinds == {"model"}:
        return "model-based"
    if kinds == {"robust"}:
        return "robust (sandwich), since Pearson's statistic showed overdispersion"
    return "robust (sandwich) where Pearson's statistic showed overdispersion, and otherwise model-based"


def _unconverged(effects: Effects, sums: int) -> Iterator[str]:
    if effects.converged or effects.completely_separated:
        return
    errors = np.sqrt(np.maximum(np.diag(effects.covariance), 1e-300))
    moves = np.where([bool(term) for term in effects.formula.terms], np.abs(effects.step) / errors, 0)
    yield (
        f"the fit did not converge in {counted(sums, 'sum')}, so it has no estimates. It was still moving most in "
        f"{listing(_columns(effects, moves >= moves.max() / 2), 3)}. Look there for wild values or separation. "
        f"Allow more sums with --set exchanges={2 * sums + 10}, or add --set penalty=1."
    )


def _separated(effects: Effects) -> Iterator[str]:
    columns = _columns(effects, effects.separated, SEPARATING_SHARE)
    if not columns:
        return
    terms = _chosen(effects, effects.separated)
    drop = "drop the interaction, " if _has_interaction(terms) else ""
    yield (
        f"there is separation by {listing(columns, 3)}: among some rows the outcome is predicted perfectly, so there "
        f"is no finite estimate for {listing(map(effects.formula.name, terms))}. Join levels with --recode, {drop}"
        "leave the column out with --ignore, or add --set penalty=1. The saved model predicts with a slight penalty."
    )


def _collinear(effects: Effects) -> Iterator[str]:
    formula = effects.formula
    dropped: dict[tuple[str, ...], list[Term]] = defaultdict(list)  # by the names of the terms that determine them
    for place, determining in effects.aliases.items():
        others = tuple(formula.name(term) for term in _chosen(effects, determining) if term)
        dropped[others].append(formula.terms[place])
    if formula.stratified and () in dropped:
        yield constant_within_sites([formula.name(term) for term in dropped.pop(())], effects.family)
    for others, terms in dropped.items():
        cause = f"collinear with {listing(others, 4)}, whose estimates include it" if others else "constant"
        drop = ", or drop the interaction" if _has_interaction(terms) else ""
        yield (
            f"there is no estimate for {listing(map(formula.name, terms))}, which is {cause}. To be rid of it, leave "
            f"its column out with --ignore{drop}."
        )


def _nearly_collinear(effects: Effects) -> Iterator[str]:
    """Levels and interactions are tied to other terms by design, so only numbers are judged, against main effects."""
    terms = effects.formula.terms
    main = effects.free & np.array([len(term) < 2 for term in terms])
    numbers = main & np.array([bool(term) and term[0].level is None for term in terms])
    if not numbers.any() or effects.formula.settings.penalty:
        return
    null, inflation = effects.null[np.ix_(main, main)], np.zeros(len(terms))
    inflation[main] = np.diag(np.linalg.pinv(null, hermitian=True)) * np.diag(null)
    columns = _columns(effects, numbers & (inflation > INFLATED))
    if columns:
        yield (
            f"the model is nearly collinear in {listing(columns)}, which makes those estimates unstable. Leave one "
            "such column out with --ignore, or add --set penalty=1."
        )


def _too_few_events(effects: Effects) -> Iterator[str]:
    family, final = effects.family, effects.final
    columns = Counter(effects.formula.column(term) for term in _chosen(effects, effects.free) if term)
    if round(family.limiting_count(final.events, final.rows)) >= EVENTS_PER_TERM * columns.total():
        return
    way_out = "Choose fewer columns with --use, join levels with --recode" if columns.total() > 1 else "Add rows"
    many = [name for name, count in columns.most_common(3) if count > 1]
    source = f"The most terms come from {listing(many)}" if many else f"The terms are those of {listing(columns)}"
    yield (
        f"there are too few {family.event_noun} for the model's {counted(columns.total(), 'term')}: under "
        f"{EVENTS_PER_TERM} for each, so the estimates may be too large and their intervals wrong. {source}. "
        f"{way_out}, or add --set penalty=1."
    )


def _too_few_units(effects: Effects) -> Iterator[str]:
    formula, final, group = effects.formula, effects.final, effects.formula.settings.group
    if effects.spare_groups is not None:
        yield (
            f"{group!r} has few groups for the model's terms, so the intervals were widened to allow for that. More "
            "groups or fewer terms would narrow them."
        )
    if formula.stratified and effects.family.intercepts_bias_effects and final.rows < EVENTS_PER_TERM * final.sites:
        yield (
            f"the sites average under {EVENTS_PER_TERM} rows, so their own intercepts make the odds ratios too "
            "extreme. Join sites, or set site-effects=none."
        )


def _unmet_assumptions(effects: Effects) -> Iterator[str]:
    schema, dispersion = effects.formula.schema, effects.dispersion
    if dispersion and effects.overdispersed and not effects.robust:
        yield (
            f"the counts show overdispersion: they vary {dispersion.value:.2f} times as much as Poisson counts "
            "would. The intervals are too narrow. Leave out --set errors=model."
        )
    if effects.proportional_hazards:
        with_levels = [column.name for column in schema.numeric if len(column.knots) == 2]
        with_levels += [column.name for column in schema.categorical]
        yield from unproportional(effects.proportional_hazards, with_levels)


def _untested(effects: Effects) -> Iterator[str]:
    names = [name for name, exposed in zip(effects.formula.factors, effects.exposed_columns, strict=True) if exposed]
    if names and effects.robust:
        yield (
            f"there is no joint test of {listing(names)}. Few rows hold one of its levels together with a level of "
            "another column, and its robust covariances could give their outcomes. Join levels with --recode."
        )


def _silent_sites(family: Family, silent: SilentSites) -> Iterator[str]:
    """Sites that show no figures of their own are only counted."""
    if not silent.count:
        return
    which = [listing(silent.named)] if silent.named else []
    unnamed = silent.count - len(silent.named)
    if unnamed > 0:
        which.append(f"{counted(unnamed, 'site')} with few rows or withheld figures")
    has, adds = ("has", "adds") if silent.count == 1 else ("have", "add")
    yield (
        f"{counted(silent.count, 'site')} {has} {family.silent} among the complete rows, and so {adds} nothing to the "
        f"estimates: {' and '.join(which)}."
    )


def _chosen(effects: Effects, mask: Booleans) -> list[Term]:
    return [term for term, is_chosen in zip(effects.formula.terms, mask, strict=True) if is_chosen]


def _has_interaction(terms: Sequence[Term]) -> bool:
    return any(len(term) > 1 for term in terms)


def _columns(effects: Effects, mask: Booleans, least_share: float = 0) -> list[str]:
    """The columns of some terms, from that with the largest standardised coefficient down to a share of it."""
    terms, sizes = effects.formula.terms, np.abs(effects.weights)
    places = [place for place in np.argsort(-sizes, kind="stable") if mask[place] and terms[place]]
    large = [place for place in places if sizes[place] >= least_share * sizes[places[0]]]
    return list(dict.fromkeys(effects.formula.column(terms[place]) for place in large))
