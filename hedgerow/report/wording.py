"""The sentences that the pages and the terminal draw from a run's metrics.

They come in this order: the rows, the verdict on joining, a regression's estimates, the cohort table, private runs and
accepted labels. `cautions` has the warnings about scores, and `methods` the methods paragraphs. No code decides
anything by this text.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import Any

from hedgerow.disclosure.floor import Floor
from hedgerow.errors import listing
from hedgerow.formatting import ABSENT, HIDDEN, capitalised, counted, p_is, percent, significant
from hedgerow.jobs.results import Verdict
from hedgerow.numerics.intervals import Json

_MODELS = {
    "model": "Joint model",
    "adapted": "Adapted to each site",
    "own": "Each site's own model",
    "labelled_only": "Without the unlabelled rows",
    "logistic": "Federated logistic regression",
    "majority": "Majority class",
    "linear": "Federated linear model",
    "mean": "Mean of the labels",
    "overall": "Overall survival curve",
}
_VERDICTS: dict[Verdict, str] = {
    "gain": "a gain",
    "mixed": "a mixed result",
    "no detectable gain": "no detectable gain",
    "loss": "a loss",
    "not measured": "not measured",
}
# A headline and its explanation, for a site's own page.
SITE_ANSWERS: dict[Verdict, tuple[str, str]] = {
    "gain": ("Yes.", "The network's model, adapted to this site, does better here than the site's own model."),
    "loss": ("No.", "The site's own model does better here than the network's model, adapted to this site."),
    "mixed": ("Mixed.", "Each of the two models does better on one score."),
    "no detectable gain": ("No detectable gain.", "That does not prove that there is none."),
    "not measured": ("Not measured.", "This site had too few held-out rows for a comparison."),
}
# What a site's own page says of a column, by the kind of the data check's finding.
SITE_FINDINGS = {
    "lacks classes": "lacks classes that other sites have",
    "own classes": "has classes that no other site has",
    "swapped": "may have its classes swapped",
    "higher": "is far higher than elsewhere",
    "lower": "is far lower than elsewhere",
    "low values": "is on the low side of a gap between the sites",
    "high values": "is on the high side of a gap between the sites",
    "constant": "is constant",
    "own categories": "has categories that no other site has",
    "low codes": "may be coded differently",
    "high codes": "may be coded differently",
    "other endpoint": "names an endpoint that other sites do not",
    "two spellings": "seems to spell one level in two ways",
    "sentinel": "holds what looks like a code for a missing value",
    "two scales": "is on two scales",
    "criterion spelling": "lacks the value that --where names, and holds others",
    "merged classes": "has only one class after --recode",
    "reversed event": "may be the wrong way round",
    "missing": "is mostly missing",
}
_MOST_MISSING_COLUMNS = 5


def model_title(name: str) -> str:
    """Give the title of a model in a table. Another package's baseline goes by its own name."""
    return _MODELS.get(name, name)


def setting(value: Any) -> str:
    """Write a setting as it would be typed."""
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def has_floor(metrics: Json) -> bool:
    """Say whether the run hides small counts."""
    return Floor(metrics["settings"]["min-category-count"]).is_small(1)


def under_floor(metrics: Json) -> str:
    """Put the floor into words, such as "fewer than 3 rows"."""
    settings = metrics["settings"]
    return f"fewer than {settings['min-category-count']} {'groups' if settings['group'] else 'rows'}"


def hidden_note(metrics: Json) -> str:
    """Explain the mark that stands for a hidden figure in a table."""
    if not has_floor(metrics):
        return ""
    return f"{HIDDEN} is left out because it may rest on {under_floor(metrics)} (min-category-count)."


def cohort_note(metrics: Json) -> str:
    """Say how far the cohort table is exact, and explain its mark for a hidden figure if it has one."""
    cohort = metrics["cohort"]
    if "privacy" in metrics:
        return _about_noisy_cohort(cohort["margins"])
    sentences = [f"{hidden_note(metrics)} An outlier hides a mean."] if cohort["hides_figures"] else []
    if cohort["rounded_to"] > 1:
        noise = ", after noise of about two rows" if cohort["has_noisy_counts"] else ""
        sentences.append(
            f"So that subtraction gives no small count back, each count is rounded to the nearest "
            f"{cohort['rounded_to']}{noise}. Percentages follow from those counts, which may not sum to their total."
        )
    if cohort["weighted_by"]:
        sentences.append(f"Counts are of rows. Percentages and statistics are weighted by {cohort['weighted_by']!r}.")
    if cohort["has_noisy_means"]:
        sentences.append(
            "Some means and deviations bear noise of about one deviation over their number of rows, since they would "
            "otherwise give a few people's values."
        )
    return " ".join(sentences)


def about_score_tables(metrics: Json) -> str:
    """Say how far the counts in a model's tables and curves are exact."""
    if not metrics["settings"].get("perturb"):
        rounding = (
            f"A rate that needs such a count is shown as {ABSENT}. The rest are then rounded, and may not add up."
        )
        return f"{hidden_note(metrics)} {rounding}" if has_floor(metrics) else ""
    return (
        "So that nobody's outcome can be read from them, these tables and curves come from counts with noise of a few "
        "rows, in large groups of like predictions. Their counts are rounded."
    )


def withheld(metrics: Json, site: str) -> str:
    """Give the words that stand in place of a site's own figures."""
    match metrics.get("withheld", {}).get(site):
        case "policy":
            return "withheld by its policy"
        case "earlier runs":
            return "withheld: some site's own figures would single people out, alone or beside an earlier run's"
        case "few":
            return "withheld: too few rows"
    return "withheld"


def about_site_scores(metrics: Json) -> str:
    """Say why the sites' lines of a table of scores may not match its total, if they may not."""
    if not metrics["settings"].get("perturb") or len(metrics["site_scores"]) < 2:
        return ""
    return "For privacy, each site's scores have noise and counts may be rounded, so they may not match the total."


def withheld_sites(metrics: Json) -> list[str]:
    """Name the withheld sites, in one sentence for each reason."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in metrics["withheld"].items():
        by_reason.setdefault(reason, []).append(name)
    sentences = []
    for names in by_reason.values():
        subject = f"Site {listing(names)} is" if len(names) == 1 else f"Sites {listing(names)} are"
        sentences.append(f"{subject} {withheld(metrics, names[0])}.")
    return sentences


def inclusion(metrics: Json) -> str:
    """Say whom `--where` left out, if it was given. Each criterion counts among the rows that those before it kept."""
    if "inclusion" not in metrics:
        return ""
    found = metrics["inclusion"]
    steps = [
        f"{'few or none' if step['excluded'] is None else counted(step['excluded'])} by {step['where']!r}"
        for step in found["criteria"]
    ]
    is_rough = found.get("rounded") and any(step["excluded"] for step in found["criteria"])
    note = " These counts are approximate, since a few people lack a value." if is_rough else ""
    if found["kept"] is None:
        return f"Of the rows, the inclusion criteria excluded {', then '.join(steps)}.{note}"
    excluded = steps[0] if len(steps) == 1 else f"{found['excluded']:,}: {', then '.join(steps)}"
    rows = counted(found["rows"], "row")
    return f"Of {rows}, the inclusion criteria kept {found['kept']:,} and excluded {excluded}.{note}"


def dropped(metrics: Json) -> str:
    """Say how many rows a regression dropped as incomplete, and in which columns their cells were missing."""
    complete = metrics["complete_rows"]
    count, unlabelled = complete["dropped"], complete["unlabelled"]
    if count == 0:
        return "No row was dropped for a missing cell."
    subject = "A few rows were" if count is None else f"{counted(count, 'row')} {'was' if count == 1 else 'were'}"
    if count is None and "inclusion" in metrics:  # whether the criteria keep those few is not asked
        subject = "Few rows or none were"
    if count and None in (unlabelled, *complete["missing"].values()):
        subject = f"About {subject}"

    causes = {repr(name): cells for name, cells in complete["missing"].items()}
    if unlabelled or (unlabelled is None and count):  # beside a shown total, a hidden count is above zero
        causes = {"the target": unlabelled} | causes
    named = [name if cells is None else f"{name} ({cells:,})" for name, cells in causes.items()]
    where = f", in {', '.join(named[:_MOST_MISSING_COLUMNS])}" if named else ""
    if len(named) > _MOST_MISSING_COLUMNS:
        where += f" and {len(named) - _MOST_MISSING_COLUMNS} more"
    return f"{subject} dropped for a missing cell{where}."


def design(metrics: Json) -> str:
    """Say in a few words how the scored rows were held out."""
    validation = metrics["validation"]
    fits = validation.get("fits", 0)
    left_out = "group of sites" if fits < len(metrics["sites"]) else "site"
    phrase = {
        "none": "not validated",
        "hold-out": "a fifth of the labels held out",
        "folds": f"{fits}-fold cross-validation",
        "leave-site-out": f"each {left_out} left out in turn",
        "saved model": "a saved model, not refitted",
        "existing score": "an existing score, not refitted",
    }[validation["design"]]
    return f"{phrase}, by group" if validation.get("groups") else phrase


def response_title(metrics: Json, target: str, curve: Json) -> str:
    """Say what a response curve predicts."""
    if "class" in curve:
        return f"Probability of {curve['class']}"
    horizon = metrics["scores"][target].get("horizon")
    return f"Risk by {horizon:g}" if horizon else f"Predicted {target}"


def answer(joining: Json) -> tuple[str, str]:
    """Say whether joining was worth it for one target. Returns a headline, and the sentences behind it."""
    if joining["verdict"] == "not measured":
        return "Not measured.", "There were too few held-out rows for a comparison."
    sites, together = joining["sites"], joining["all_sites"]["verdict"]
    verdicts = Counter(site["own_rows"]["verdict"] for site in sites.values())
    gaining = f"{verdicts['gain']:,} of {counted(len(sites), 'site')}"
    if joining["verdict"] != "gain":
        headline, _ = SITE_ANSWERS[joining["verdict"]]
    elif together != "gain":
        headline = f"Yes, for {gaining}."
    elif verdicts["gain"]:
        headline = f"Yes, for the sites taken together, and for {gaining} singly."
    else:
        headline = "Yes, for the sites taken together."

    singly = [f"{words} at {counted(verdicts[name], 'site')}" for name, words in _VERDICTS.items() if verdicts[name]]
    losers = [name for name, site in sites.items() if site["own_rows"]["verdict"] == "loss"]
    with_new_classes = sum(site["all_rows"]["verdict"] == "gain" for site in sites.values())
    sentences = [f"Against each site's own model, over all the sites: {_VERDICTS[together]}."]
    sentences.append(f"Site by site: {', '.join(singly)}." if sites else "Every site's own scores are withheld.")
    if losers:
        sentences.append(f"Alone does better at {listing(losers, most=4)}.")
    if not joining["informative"]:
        sentences.append(
            "No gain is claimed, since the scores within the sites are too weak or too uncertain to rule out chance."
        )
    if with_new_classes:
        sentences.append(
            f"At {counted(with_new_classes, 'site')}, the joint model adds classes that the site has never seen."
        )
    return headline, " ".join(sentences)


def unanswered(metrics: Json) -> str:
    """Say why a run has no verdict on joining."""
    settings = metrics["settings"]
    if not settings["target"]:
        return "Nothing was scored in this run, because it had no target."
    if settings["folds"] == 0 and metrics["validation"]["design"] == "none":
        return "Nothing was scored in this run, because validation was switched off with --folds 0."
    if metrics["validation"]["design"] == "none":
        return "Nothing was scored in this run, because it had too few labels."
    if len(metrics["sites"]) == 1:
        return "This run had one site, so there was nothing to join."
    if not settings["baselines"]:
        return "The sites' own models were not fitted, because the run had baselines=false."
    return "The sites' own models were not fitted, because their method does not predict this outcome."


def adapting_answer(interval: list[float] | None, higher_is_better: bool) -> str:
    """Say whether `adapt` helped, from the interval of the change in a score."""
    if interval is None:
        return "These rows are too few to tell whether adapting helps."
    low, high = interval
    change = f"the 95% interval of the change is {low:+.3f} to {high:+.3f}"
    if low <= 0 <= high:
        return f"These rows cannot tell the two apart: {change}."
    if (low > 0) == higher_is_better:
        return f"Adapting helped: {change}."
    return f"Adapting did harm, so keep the joint model: {change}."


def measure(estimates: Json) -> str:
    """Name what a regression's figures are, such as "Odds ratio"."""
    return capitalised(estimates["ratio"] or "coefficient")


def regression_headline(metrics: Json, target: str) -> str:
    """Say which regression was fitted to a target, and on which rows."""
    estimates = metrics["coefficients"][target]
    outcome = target if estimates["positive"] is None else f"{target}={estimates['positive']}"
    designs = {"competing": "cause-specific", "entry": "with delayed entry", "weight": "weighted"}
    design = ", ".join(words for key, words in designs.items() if metrics["settings"].get(key))
    outcome += f" ({design})" if design else ""
    rows = counted(estimates["rows"], "row")
    if estimates["events"] is not None:
        rows += f" with {counted(estimates['events'], 'event')}"
    if len(metrics["sites"]) == 1:
        adjustment = ""
    elif estimates.get("site_deviation"):
        adjustment = ", with a random intercept for each site"
    elif not estimates["adjusted_for_site"]:
        adjustment = ", not adjusted for site"
    else:
        adjustment = ", stratified by site" if metrics["settings"]["outcome"] == "survival" else ", adjusted for site"
    return f"{capitalised(estimates['family'])} of {outcome}, on {rows}{adjustment}. {missing_cells(metrics)}"


def missing_cells(metrics: Json) -> str:
    """Say what became of a regression's missing cells."""
    count, columns = metrics["settings"].get("impute"), metrics["complete_rows"].get("imputed")
    if not count:
        return dropped(metrics)
    if not columns:
        return f"No cell was imputed. {dropped(metrics)}"
    named = [repr(name) if cells is None else f"{name!r} ({cells:,})" for name, cells in columns.items()]
    more = f" and {len(named) - _MOST_MISSING_COLUMNS} more" if len(named) > _MOST_MISSING_COLUMNS else ""
    return f"Cells were imputed {count} times, in {', '.join(named[:_MOST_MISSING_COLUMNS])}{more}. {dropped(metrics)}"


def about_imputation(imputation: Json) -> str:
    """Say what stands beside the imputed estimates."""
    meaning = "The missing information is the share of an estimate's variance that is due to the missing cells."
    if imputation["complete_rows"] is not None:
        return f"{meaning} The complete rows are the {imputation['complete_rows']:,} in which nothing was imputed."
    return (
        f"{meaning} The complete rows' estimates are not given: they, or their differences from these, would rest on "
        "too few rows or sites."
    )


def about_terms(estimates: Json) -> str:
    """Say what each term's effect is measured against."""
    sentences = ["A number's effect is for one more of its own unit."]
    levels = [f"{column}={level}" for column, level in estimates["references"].items()]
    if levels:
        sentences.append(f"Levels are compared with {listing(levels, 12)}.")
    if estimates["splines"]:
        sentences.append("A spline's effect is given at its knots, against about its median.")
    return " ".join(sentences)


def on_spline(spline: Json, value: float) -> str:
    """Write a value of a spline's column."""
    return str(date(1970, 1, 1) + timedelta(days=round(value))) if spline["is_date"] else f"{value:.10g}"


def about_spline(column: str, spline: Json) -> str:
    """Say what the plot of a spline shows."""
    knots = ", ".join(on_spline(spline, knot) for knot in spline["knots"])
    return (
        f"The effect of {column} against {on_spline(spline, spline['reference'])}, with its 95% interval at each "
        f"value. The marks on the axis are the knots, at {knots}."
    )


def assumptions(estimates: Json) -> list[str]:
    """Report the tests of a regression's assumptions."""
    sentences, deviation = [], estimates.get("site_deviation")
    if deviation and deviation["estimate"] is not None:
        scale = f", in the logarithm of the {estimates['ratio']}" if estimates["ratio"] else ""
        value, lower, upper = (significant(deviation[key]) for key in ("estimate", "lower", "upper"))
        sentences.append(
            f"The sites' intercepts have a standard deviation, sd(site), of {value} ({lower} to {upper}){scale}."
        )
    if estimates["dispersion"]:
        sentence = f"The dispersion is {estimates['dispersion']['value']:.2f}, where Poisson counts have 1."
        if estimates["errors"] != "model":
            sentence += " The intervals are robust, and so allow for overdispersion."
        sentences.append(sentence)
    if estimates["proportional_hazards"]:
        sentences.append(f"Test of proportional hazards: {_chi_squared(estimates['proportional_hazards']['all'])}.")
    return sentences


def heterogeneity(by_site: Json) -> str:
    """Say whether the sites that show their own estimates differ, and which sites do not show them."""
    test = by_site["heterogeneity"]
    sentence = "Too few sites show an estimate for a test of heterogeneity."
    if test:
        sentence = (
            f"Heterogeneity among the {test['degrees_of_freedom'] + 1} sites shown: I\N{SUPERSCRIPT TWO} = "
            f"{test['i_squared']:.0%}, Cochran's Q = {test['q']:.2f}, {p_is(test['p_value'])}."
        )
    hidden = [name for name, own in by_site["sites"].items() if not own]
    if not hidden:
        return sentence
    return (
        f"{sentence} Withheld by policy, for too few rows or events, or so that subtraction reveals no other site: "
        f"{listing(hidden)}."
    )


def log_rank(test: Json | None) -> str:
    """Report the log-rank test between the groups of a `--by` column."""
    if test is None:
        return "There are too few groups or events for a log-rank test."
    return f"Log-rank test: {_chi_squared(test)}."


def _chi_squared(test: Json) -> str:
    freedom = counted(test["degrees_of_freedom"], "degree")
    return f"chi-squared {test['chi_squared']:.2f} on {freedom} of freedom, {p_is(test['p_value'])}"


def quantile_note(errors: Mapping[str, float]) -> str:
    """Say how near the cohort table's medians and quartiles are to the exact ones."""
    rough = [f"{_rounded_up(error):g} for {name}" for name, error in errors.items() if error]
    if not rough:
        return "Medians and quartiles are exact to their digits." if errors else ""
    others = ", and the others are exact" if len(rough) < len(errors) else ""
    return f"Some medians and quartiles are not exact. They are within about {', '.join(rough)}{others}."


def _rounded_up(value: float) -> float:
    """Round up to two digits."""
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / step) * step


def about_noisy_scores(scores: Json, any_drowned: bool) -> str:
    """Say what to bear in mind about a private run's scores."""
    sentences = [
        "The scores come from noisy counts of a fifth of the rows, which the model was not trained on.",
        "Their 95% intervals include the noise.",
    ]
    if "rmse" in scores:
        sentences.append("It can hide a few large errors, so the true RMSE may lie well above the estimate.")
    if any_drowned:
        sentences.append("An estimate that it drowns is left out.")
    return " ".join(sentences)


def _about_noisy_cohort(margins: Json) -> str:
    within = f"a count is within {math.ceil(margins['count']):,} of the truth"
    means = [f"{own['all']:.2g} for {name}" for name, own in margins["mean"].items() if "all" in own]
    if means:
        within += f", and a mean of all rows within {', '.join(means)}"
    return (
        f"Every figure has noise. 19 times in 20, {within}. A subgroup's means are rougher, and metrics.json has their "
        f"margins. {HIDDEN} marks a figure that the noise would drown. Missing cells have a line only if they are more "
        "than a count's margin."
    )


def about_site_page(is_withheld: bool) -> str:
    """Say how private a site's own page is."""
    if is_withheld:
        shared = "The site's own figures were withheld from the coordinator and the other sites."
    else:
        shared = (
            "The site did not withhold its own figures, so the coordinator's report has those that reach the floor."
        )
    return (
        "This page was made at this site, and was not sent anywhere. It hides no small count, so it is as private as "
        f"the site's table. {shared}"
    )


def accepted_labels(target: str, accepted: int, rows: int, max_error: float, limits: Sequence[float]) -> str:
    """Say what `predict --max-error` accepted, or why it could accept nothing. `limits` are those of the tiers."""
    rate, least = f"{100 * max_error:g}%", min(limits, default=1)
    if accepted:
        return (
            f"Accepted {accepted:,} of the {counted(rows, 'label')} of {target!r}. With 95% confidence, their error "
            f"rate is at most {rate}, if these rows come from where the scored ones did."
        )
    if least <= max_error:
        return f"Accepted no label of {target!r}: no row here is both unflagged and sure enough for {rate}."
    return f"Accepted no label of {target!r} at {rate}. {least_error(least if least < 1 else None)}"


def least_error(least: float | None) -> str:
    """Say how low an error rate the held-out labels can vouch for, and what would lower it."""
    if least is None:
        return "The held-out labels are too few to bound any error rate. More random labels would give a bound."
    return f"The lowest rate that the held-out labels can vouch for is {percent(least)}. More random labels lower it."
