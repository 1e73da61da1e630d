"""The sentences that the report and the terminal draw from the metrics."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from hedgerow.errors import listing
from hedgerow.formatting import HIDDEN, counted, p_is
from hedgerow.jobs.describe.cohort import Cohort
from hedgerow.numerics.intervals import BLOCKS, Json
from hedgerow.outcomes import KINDS
from hedgerow.report import private

MODELS = {
    "model": "Joint model",
    "adapted": "Adapted to each site",
    "own": "Each site's own model",
    "logistic": "Federated logistic regression",
    "majority": "Majority class",
    "linear": "Federated linear model",
    "mean": "Mean of the labels",
    "overall": "Overall survival curve",
}
MOST_WARNED_TARGETS = 3
_VERDICTS = {
    "gain": "a gain",
    "mixed": "a mixed result",
    "no detectable gain": "no detectable gain",
    "loss": "a loss",
    "not measured": "not measured",
}
_WITHHELD = {
    "policy": " by its policy",
    "few": ": too few rows",
    "cover": ", so that subtraction reveals no other site",
}


def design(metrics: Json) -> str:
    """How the scores were held out, in a few words."""
    validation = metrics["validation"]
    names = {
        "none": "not validated",
        "hold-out": "a fifth of the labels held out",
        "folds": f"{validation.get('fits')}-fold cross-validation",
        "leave-site-out": f"each {'group of sites' if validation.get('fits', 0) < len(metrics['sites']) else 'site'} "
        "left out in turn",
    }
    return names[validation["design"]] + (", by group" if validation.get("groups") else "")


def other_models(metrics: Json, target: str) -> Json:
    """The scores that are shown beside the joint model's, by the names of MODELS."""
    adapted = {"adapted": metrics["adapted"][target]} if "adapted" in metrics else {}
    return adapted | dict(metrics.get("baselines", {}).get(target, {}))


def answer(joining: Json) -> tuple[str, str]:
    """Whether joining was worth it for one target: a headline, and the sentences behind it."""
    sites, together = joining["sites"], joining["all_sites"]["verdict"]
    if joining["verdict"] == "not measured":
        return "Not measured.", "There were too few held-out rows for a comparison."
    verdicts = [site["own_rows"]["verdict"] for site in sites.values()]
    gains, of_shown = verdicts.count("gain"), f"of {counted(len(sites), 'site')}"
    if joining["verdict"] != "gain":
        headline = {"mixed": "Mixed.", "loss": "No.", "no detectable gain": "No detectable gain."}[joining["verdict"]]
    elif together == "gain":
        headline = "Yes, for the sites taken together" + (f", and for {gains:,} {of_shown} singly." if gains else ".")
    else:
        headline = f"Yes, for {gains:,} {of_shown}."
    singly = f"One by one: {_tally(verdicts)}." if sites else "Every site's own scores are withheld."
    sentences = [f"Together: {_VERDICTS[together]}.", singly]
    if losers := [name for name, site in sites.items() if site["own_rows"]["verdict"] == "loss"]:
        sentences.append(f"Alone does better at {listing(losers, most=4)}.")
    if not joining["informative"]:
        sentences.append(
            "No gain is claimed, since within the sites the model does not detectably beat a constant guess."
        )
    if abroad := sum(site["all_rows"]["verdict"] == "gain" for site in sites.values()):
        sentences.append(f"At {counted(abroad, 'site')}, the joint model adds classes that the site has never seen.")
    return headline, " ".join(sentences)


def by_verdict(metrics: Json, target: str) -> list[str]:
    """The sites with a loss first and the withheld ones last, so that a long table folds no finding away."""
    ranks = {"loss": 0, "mixed": 0, "gain": 1}
    shown = metrics["joining"][target]["sites"]
    order = {name: ranks.get(site["own_rows"]["verdict"], 2) for name, site in shown.items()}
    return sorted(metrics["site_scores"], key=lambda name: order.get(name, 3))


def unanswered(metrics: Json) -> str:
    """Why there is no verdict."""
    if metrics["validation"]["design"] == "none":
        reason = (
            "validation was switched off with --folds 0"
            if metrics["settings"]["folds"] == 0
            else "it had too few labels"
        )
        reason = reason if metrics["settings"]["target"] else "it had no target"
        return f"Nothing was scored in this run, because {reason}."
    if len(metrics["sites"]) == 1:
        return "This run had one site, so there was nothing to join."
    return "The sites' own models were not fitted, because " + (
        "their method does not predict this outcome."
        if metrics["settings"]["baselines"]
        else "the run had baselines=false."
    )


def cautions(metrics: Json) -> list[str]:
    """What a reader should know before trusting the scores."""
    found = []
    unscored = [_unscored(metrics, target) for target in metrics["scores"]]
    for check in (unscored, *KINDS[metrics["settings"]["outcome"]].cautions(metrics)):
        sentences = list(filter(None, check))
        if (others := len(sentences) - MOST_WARNED_TARGETS) > 0:
            sentences[MOST_WARNED_TARGETS - 1] += f" The same holds for {counted(others, 'more target')}."
        found += sentences[:MOST_WARNED_TARGETS]
    validation = metrics["validation"]
    found += validation.get("notes", [])
    if (groups := validation.get("groups")) and groups == validation["rows"]:
        found.append(
            f"No two scored rows share a value of the group column {metrics['settings']['group']!r}, or the files lack "
            "it, so the intervals take the rows as independent."
        )
    elif groups and groups < BLOCKS:
        found.append(f"The scored rows fall in only {counted(groups, 'group')}, so the scores are rough.")
    name = KINDS[metrics["settings"]["outcome"]].linear_name
    if (linear := validation.get(name)) and not linear["converged"]:
        found.append(
            f"The {name} baseline had not converged within its {linear['sums']} exchanges, "
            f"so {'logistic regression' if name == 'logistic' else 'that model'} may do somewhat better than shown."
        )
    return found


def under_floor(metrics: Json) -> str:
    """The floor in words."""
    settings = metrics["settings"]
    return f"fewer than {settings['min-category-count']} {'groups' if settings['group'] else 'rows'}"


def withheld(metrics: Json, site: str) -> str:
    """What stands in place of a site's own figures."""
    reason = _WITHHELD.get(metrics.get("withheld", {}).get(site), "")
    parts = {"classes": ", in all or of a class", "survival": ", in all or with or without the event"}
    return f"withheld{reason}" + parts.get(metrics["settings"]["outcome"], "") * (reason == _WITHHELD["few"])


def hidden_note(metrics: Json) -> str:
    """What the mark in a table means."""
    if "privacy" in metrics:
        return private.about_cohort(metrics["cohort"]["margins"])
    if metrics["settings"]["min-category-count"] == 1:
        return ""
    return (
        f"{HIDDEN} is left out because it counts {under_floor(metrics)} (min-category-count), or would give such a "
        "count away by subtraction within its table."
    )


def inclusion(metrics: Json) -> str:
    """Whom `--where` left out. Each criterion counts among the rows that those before it kept."""
    if not (found := metrics.get("inclusion")):
        return ""
    steps = [
        f"{'some' if step['excluded'] is None else counted(step['excluded'])} by {step['where']!r}"
        for step in found["criteria"]
    ]
    excluded = steps[0] if len(steps) == 1 else f"{found['excluded']:,}: {', then '.join(steps)}"
    if found["kept"] is None:
        return f"Of the rows, the inclusion criteria excluded {excluded}."
    return f"Of {counted(found['rows'], 'row')}, the inclusion criteria kept {found['kept']:,} and excluded {excluded}."


def quantile_note(errors: Mapping[str, float]) -> str:
    """How near the medians and quartiles are."""
    rough = [f"{_rounded_up(error):g} for {name}" for name, error in errors.items() if error]
    if not rough:
        return "Medians and quartiles are exact." if errors else ""
    others = ", and the others are exact" * (len(rough) < len(errors))
    return f"Medians and quartiles come from histograms. They are within {', '.join(rough)}{others}."


def log_rank(test: Json | None) -> str:
    if test is None:
        return "There are too few groups or events for a log-rank test."
    freedom = counted(test["degrees_of_freedom"], "degree")
    return f"Log-rank test: chi-squared {test['chi_squared']:.2f} on {freedom} of freedom, {p_is(test['p_value'])}."


def curve_titles(cohort: Cohort, entry: Json, column: str) -> dict[str, str]:
    """The title of each curve of a `--by` column, or of all the rows, by its group."""
    groups = cohort.by[column] if column else [cohort.everyone]
    return {group.name: group.title for group in groups if group.name in entry["curves"]}


def _rounded_up(value: float) -> float:
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / step) * step


def setting(value: Any) -> str:
    """A setting as it would be typed."""
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _tally(verdicts: list[str]) -> str:
    counts = Counter(verdicts)
    return ", ".join(
        f"{phrase} at {counted(counts[name], 'site')}" for name, phrase in _VERDICTS.items() if counts[name]
    )


def _unscored(metrics: Json, target: str) -> str:
    if rows := metrics["scores"][target]["rows"]:
        return ""
    way_out = " With so few labels or groups, use --folds 5." if metrics["validation"]["design"] == "hold-out" else ""
    if rows is None:
        return f"The scores for {target!r} rest on {under_floor(metrics)}, so min-category-count hides them.{way_out}"
    return f"No scored row has a label for {target!r}.{way_out}"
