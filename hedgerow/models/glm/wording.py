"""What a regression's reader must be told: its faults, each with the way out, and its Methods paragraph."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from hedgerow.errors import listing
from hedgerow.formatting import argument, counted, p_is
from hedgerow.models.glm.cox import Cox
from hedgerow.models.glm.effects import SIGNIFICANT, Effects
from hedgerow.models.glm.families import Family, Linear, Logistic
from hedgerow.models.glm.terms import Formula
from hedgerow.numerics.intervals import Json
from hedgerow.storage.records import Booleans

EVENTS_PER_TERM = 10
FEW_GROUPS = 30
INFLATED = 100  # times the variance that a number's coefficient would have if it were unrelated to the other columns
HEAVY_TIES = 0.1  # the sandwich's variance falls short by about the tied share


def warnings_of(effects: Effects, steps: int) -> list[str]:
    target = effects.problem.family.target.name
    checks = (
        _unconverged(effects, steps),
        _separated(effects),
        _collinear(effects),
        _too_few(effects),
        _unmet(effects),
    )
    return [f"For {target!r}, {sentence}" for check in checks for sentence in check]


def silent_sites(family: Family, count: int, named: Sequence[str]) -> list[str]:
    """The sites that add nothing to the coefficients. Those that show no figures of their own are only counted."""
    if not count or not family.silent:
        return []
    unnamed = f"{counted(count - len(named), 'site')} with few rows or withheld figures"
    which = " and ".join(filter(None, [listing(named), unnamed * (count > len(named))]))
    return [
        f"For {family.target.name!r}, {counted(count, 'site')} {'has' if count == 1 else 'have'} {family.silent} among "
        f"the complete rows, and so {'adds' if count == 1 else 'add'} nothing to the estimates: {which}."
    ]


def _columns(effects: Effects, terms: Booleans, share: float = 0) -> list[str]:
    """The columns of these terms, from that with the largest standardised coefficient down to a `share` of it."""
    formula, sizes = effects.problem.formula, np.abs(effects.search.weights)
    places = [at for at in np.argsort(-sizes, kind="stable") if terms[at] and formula.terms[at]]
    return list(
        dict.fromkeys(formula.column(formula.terms[at]) for at in places if sizes[at] >= share * sizes[places[0]])
    )


def _unconverged(effects: Effects, steps: int) -> Iterator[str]:
    if not effects.converged and not effects.perfect:
        search = effects.search
        moving = np.abs(search.step) / np.sqrt(np.maximum(np.diag(search.covariance(search.sums)), 1e-300))
        moving *= [bool(term) for term in effects.problem.formula.terms]
        yield (
            f"the fit did not converge in {counted(steps, 'sum')}, so it has no estimates. It was still moving most in "
            f"{listing(_columns(effects, moving >= moving.max() / 2), 3)}. Look there for wild values or separation. "
            f"Allow more sums with --set exchanges={2 * steps + 10}, or add --set penalty=1."
        )


def _separated(effects: Effects) -> Iterator[str]:
    if columns := _columns(effects, effects.separated, 0.2):
        formula = effects.problem.formula
        terms = [formula.name(term) for term, gone in zip(formula.terms, effects.separated, strict=True) if gone]
        crossed = any(len(term) > 1 for term, gone in zip(formula.terms, effects.separated, strict=True) if gone)
        yield (
            f"there is separation by {listing(columns, 3)}: among some rows the outcome is predicted perfectly, so "
            f"there is no finite estimate for {listing(terms)}. Join levels with --recode, "
            f"{'drop the interaction, ' * crossed}leave the column out with --ignore, or add --set penalty=1. The "
            "saved model predicts with a slight penalty."
        )


def constant_within_sites(terms: Sequence[str], family: Family) -> str:
    """Why these terms have no estimate once the sites are adjusted for, and the ways out."""
    one_site = "Only a run of all the rows as one site can estimate it"
    compare = one_site if isinstance(family, Cox) else "To compare the sites by it, add --set site-effects=none"
    return (
        f"there is no estimate for {listing(terms)}, which is constant within each site, so its effect cannot be told "
        f"from the sites' other differences. To be rid of it, leave its column out with --ignore. {compare}, but its "
        "interval then takes the sites to be alike in every other way."
    )


def _collinear(effects: Effects) -> Iterator[str]:
    formula, search = effects.problem.formula, effects.search
    dropped: dict[str, list[str]] = {}
    between_sites: list[str] = []
    for place, others in effects.aliases().items():
        names = [formula.name(term) for term, on in zip(formula.terms, others, strict=True) if on and term]
        cause = f"collinear with {listing(names, 4)}, whose estimates include it" if names else "constant"
        if formula.stratified and not names:
            between_sites.append(formula.name(formula.terms[place]))
            continue
        dropped.setdefault(cause, []).append(formula.name(formula.terms[place]))
    if between_sites:
        yield constant_within_sites(between_sites, effects.problem.family)
    for cause, names in dropped.items():
        way_out = "leave its column out with --ignore" + ", or drop the interaction" * any(
            ":" in name for name in names
        )
        yield f"there is no estimate for {listing(names)}, which is {cause}. To be rid of it, {way_out}."
    main = search.free & np.array([len(term) < 2 for term in formula.terms])
    numbers = main & np.array([bool(term) and term[0].level is None for term in formula.terms])
    if numbers.any() and not formula.settings.penalty:
        null, inflation = search.null[np.ix_(main, main)], np.zeros(len(main))
        inflation[main] = np.diag(np.linalg.pinv(null, hermitian=True)) * np.diag(null)
        if close := _columns(effects, numbers & (inflation > INFLATED)):
            yield (
                f"the model is nearly collinear in {listing(close)}, which makes those estimates unstable. Leave one "
                "such column out with --ignore, or add --set penalty=1."
            )


def _too_few(effects: Effects) -> Iterator[str]:
    formula, family, closing = effects.problem.formula, effects.problem.family, effects.closing
    columns = Counter(
        formula.column(term) for term, on in zip(formula.terms, effects.search.free, strict=True) if on and term
    )
    events = min(closing.events, closing.rows - closing.events) if isinstance(family, Logistic) else closing.events
    if round(events) < EVENTS_PER_TERM * columns.total():
        what = "rows" if isinstance(family, Linear) else "events"
        way_out = "Choose fewer columns with --use, join levels with --recode" if columns.total() > 1 else "Add rows"
        many = [name for name, count in columns.most_common(3) if count > 1]
        source = f"The most terms come from {listing(many)}" if many else f"The terms are those of {listing(columns)}"
        yield (
            f"there are too few {what} for the model's {counted(columns.total(), 'term')}: under {EVENTS_PER_TERM} for "
            f"each, so the estimates may be too large and their intervals wrong. {source}. {way_out}, or add "
            "--set penalty=1."
        )
    if (group := formula.settings.group) and closing.units < FEW_GROUPS:
        yield f"{group!r} has under {FEW_GROUPS} groups, so the cluster-robust intervals are too narrow. Add groups."
    if family.stratified and isinstance(family, Logistic) and closing.rows < EVENTS_PER_TERM * closing.sites:
        yield (
            f"the sites average under {EVENTS_PER_TERM} rows, so their own intercepts make the odds ratios too "
            "extreme. Join sites, or set site-effects=none."
        )


def _unmet(effects: Effects) -> Iterator[str]:
    dispersion = effects.dispersion()
    if dispersion and effects.overdispersed and not effects.robust:
        yield (
            f"the counts show overdispersion: they vary {dispersion['value']:.2f} times as much as Poisson counts "
            "would. The intervals are too narrow. Leave out --set errors=model."
        )
    if hazards := effects.proportional_hazards():
        schema = effects.problem.schema
        two_valued = [column.name for column in schema.numeric if len(column.knots) == 2]
        yield from unproportional(hazards, [*two_valued, *(column.name for column in schema.categorical)])
    if effects.robust and effects.tied_share > HEAVY_TIES:
        way_out = "" if effects.problem.formula.settings.group else ", or set errors=model"
        yield f"so many events are tied that the robust intervals are too narrow. Give the times more finely{way_out}."


def unproportional(hazards: Json, with_levels: Collection[str] = ()) -> Iterator[str]:
    """The columns that fail Bonferroni's bound or, if only the test of all the terms fails, the one nearest to it.

    Only those `with_levels` can make the subgroups of `--by`.
    """
    tests = {name: test["p_value"] for name, test in hazards["columns"].items() if test}
    failed = {name: p_is(p_value) for name, p_value in tests.items() if p_value < SIGNIFICANT / len(tests)}
    if tests and not failed and (overall := hazards["all"]["p_value"]) < SIGNIFICANT:
        worst = min(tests, key=tests.__getitem__)
        failed = {worst: f"{p_is(tests[worst])}, and for all the terms together {p_is(overall)}"}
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


def _errors(formula: Formula, entries: Sequence[Json]) -> str:
    settings, kinds = formula.settings, {entry["errors"] for entry in entries}
    if settings.group:
        return f"cluster-robust, by {settings.group!r} within each site"
    if settings.errors == "robust":
        return "robust (sandwich)"
    if kinds == {"model"}:
        return "model-based"
    if kinds == {"robust"}:
        return "robust (sandwich), since Pearson's statistic showed overdispersion"
    return "robust (sandwich) where Pearson's statistic showed overdispersion, and otherwise model-based"


def description(formula: Formula, family: Family, entries: Sequence[Json]) -> str:
    """The sentences of the Methods paragraph on the model."""
    settings, schema = formula.settings, formula.schema
    sentences = [f"We fitted {family.title} on {listing(formula.factors, 40) or 'an intercept'}"]
    if formula.interactions:
        pairs = listing(map(":".join, formula.interactions), 40)
        sentences[0] += f", with the interaction{'s' * (len(formula.interactions) > 1)} {pairs}"
    if settings.exposure:
        sentences[0] += f", with the logarithm of {settings.exposure!r} as an offset"
    if isinstance(family, Cox):
        sentences[0] += ", stratified by site, with Efron's method for ties"
    elif formula.stratified:
        sentences[0] += ", adjusted for site by a fixed intercept for each"
    elif formula.sites > 1:
        sentences[0] += ", without adjustment for site"
    sentences[0] += "."
    if references := entries[0]["references"]:
        levels = listing((f"{column}={level}" for column, level in references.items()), 40)
        sentences.append(f"The reference {'level was' if len(references) == 1 else 'levels were'} {levels}.")
    sentences.append(
        (
            f"The likelihood had a ridge penalty of {settings.penalty:g} on the standardised terms, which draws the "
            "estimates towards zero, so their intervals are approximate. It was"
            if settings.penalty
            else "The likelihood, without a penalty, was"
        )
        + " maximised by Newton's method on sums over the sites, which gives the estimates of the pooled rows."
    )
    tests = "from Student's t" if isinstance(family, Linear) and entries[0]["errors"] == "model" else "Wald's"
    sentences.append(
        f"Standard errors are {_errors(formula, entries)}, and 95% intervals and two-sided p-values are {tests}, with "
        "no allowance for the number of terms."
    )
    if any(column.part == "date" for column in schema.numeric):
        sentences.append("A date counts in days.")
    if isinstance(family, Cox):
        sentences.append(
            "Proportional hazards were tested by score tests of a trend in each coefficient with the rank of time on "
            "the grid. Risks are predicted from one baseline hazard for all the sites, on that grid."
        )
    elif formula.stratified:
        sentences.append("The joint model predicts with one intercept, at which the mean prediction is the mean label.")
    if family.target.kind in ("number", "count"):
        sentences.append("A prediction's 90% interval comes from the residuals of rows left out of the fit.")
    if any(entry.get("by_site", {}).get("heterogeneity") for entry in entries):
        sentences.append(
            f"Each consenting site also fitted the model alone, and their estimates for {settings.term!r} were "
            "compared by Cochran's Q."
        )
    return " ".join(sentences)
