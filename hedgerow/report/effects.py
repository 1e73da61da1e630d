"""What the report and the terminal say about a regression's coefficients."""

from collections.abc import Iterator

from hedgerow.errors import listing
from hedgerow.formatting import ABSENT, counted, fixed, p_is, p_value
from hedgerow.numerics.intervals import Json
from hedgerow.report.wording import under_floor

MACROS = """
{% macro estimates_of(target) %}
{% set entry = metrics.coefficients[target] %}
<p>{{ effects.headline(metrics, target) }}</p>
{% set terms = entry.terms|selectattr("column")|list %}
<figure><div class="scroll">
{{ study_plots.forest(effects.forest_lines(entry, terms), entry.ratio, effects.measure(entry)) }}</div>
<figcaption>Bars are 95% intervals{{ ", on a logarithmic scale" if entry.ratio else "" }}. A number's effect is for one
more of its own unit.{{ effects.references(entry) }}
{% if terms|length > study_plots.MOST_TERMS %}These are the first {{ study_plots.MOST_TERMS }} terms. {% endif %}
coefficients.csv has every figure.</figcaption></figure>
{% for sentence in effects.checks(entry) %}<p>{{ sentence }}</p>{% endfor %}
{% if entry.by_site is defined %}
<figure><h3>{{ entry.by_site.term }} at each site</h3>
<div class="scroll">{{ study_plots.forest(effects.site_lines(entry), entry.ratio, effects.measure(entry)) }}</div>
<figcaption>{{ effects.heterogeneity(entry.by_site) }}</figcaption></figure>
{% endif %}
{% endmacro %}
"""


def measure(entry: Json) -> str:
    return str(entry["ratio"] or "coefficient").capitalize()


def headline(metrics: Json, target: str) -> str:
    """What was fitted, and to which rows."""
    entry = metrics["coefficients"][target]
    outcome = target if entry["positive"] is None else f"{target}={entry['positive']}"
    events = "" if entry["events"] is None else f" with {counted(entry['events'], 'event')}"
    title = entry["family"][0].upper() + entry["family"][1:]
    rows = counted(entry["rows"], "row")
    return f"{title} of {outcome}, on {rows}{events}{_adjustment(metrics, entry)}. {dropped(metrics)}"


def _adjustment(metrics: Json, entry: Json) -> str:
    if len(metrics["sites"]) == 1:
        return ""
    if not entry["adjusted_for_site"]:
        return ", not adjusted for site"
    return ", stratified by site" if metrics["settings"]["outcome"] == "survival" else ", adjusted for site"


def dropped(metrics: Json) -> str:
    """How many rows were not complete."""
    complete = metrics["complete_rows"]
    if complete["dropped"] == 0:
        return "No row was dropped for a missing cell."
    few = under_floor(metrics).replace("groups", "rows")
    rows = f"{few.capitalize()} were" if complete["dropped"] is None else counted(complete["dropped"], "row")
    verb = "" if complete["dropped"] is None else " was" if complete["dropped"] == 1 else " were"
    # Beside a shown total, a hidden count of unlabelled rows is above zero.
    unlabelled = complete["unlabelled"] or (complete["unlabelled"] is None and complete["dropped"])
    counts = {"the target": complete["unlabelled"]} if unlabelled else {}
    counts |= {repr(name): count for name, count in complete["missing"].items()}
    parts = [name if count is None else f"{name} ({count:,})" for name, count in counts.items()]
    where = f", in {', '.join(parts[:5])}" + f" and {len(parts) - 5} more" * (len(parts) > 5) if parts else ""
    return f"{rows}{verb} dropped for a missing cell{where}."


def written(figures: Json | None, has_ratio: bool) -> str:
    """An estimate and its interval, with digits enough to tell them apart.

    >>> written({"ratio": 1.00031, "ratio_lower": 1.00012, "ratio_upper": 1.0005}, True)
    '1.0003 (1.0001 to 1.0005)'
    """
    keys = ("ratio", "ratio_lower", "ratio_upper") if has_ratio else ("estimate", "lower", "upper")
    value, low, high = (None,) * 3 if figures is None else (figures[key] for key in keys)
    if value is None or low is None or high is None:
        return "no estimate" if value is None else f"{value:.3g} (no interval)"
    places = next(
        (places for places in range(0 if high - low >= 100 else 2, 13) if high - low >= 3 * 10.0**-places), 13
    )
    if (has_ratio and (high >= 1e5 or low < 10.0**-places)) or (not has_ratio and (places > 6 or abs(value) >= 1e9)):
        return f"{value:.3g} ({low:.3g} to {high:.3g})"
    return f"{fixed(value, places)} ({fixed(low, places)} to {fixed(high, places)})"


def forest_lines(entry: Json, terms: list[Json]) -> list[Json]:
    """Each term's figures, with the texts that stand beside its mark."""
    return [_line(entry, term["term"], term) for term in terms]


def site_lines(entry: Json) -> list[Json]:
    joint = next(term for term in entry["terms"] if term["term"] == entry["by_site"]["term"])
    sites = [_line(entry, name, own) for name, own in entry["by_site"]["sites"].items() if own]
    return [_line(entry, "All sites together", joint) | {"total": True}, *sites]


def references(entry: Json) -> str:
    levels = [f"{column}={level}" for column, level in entry["references"].items()]
    return f" Levels are compared with {listing(levels, 12)}." if levels else ""


def checks(entry: Json) -> Iterator[str]:
    """The tests of the model's assumptions."""
    if dispersion := entry["dispersion"]:
        allowance = "" if entry["errors"] == "model" else " The intervals are robust, and so allow for overdispersion."
        yield f"The dispersion is {dispersion['value']:.2f}, where Poisson counts have 1.{allowance}"
    if hazards := entry["proportional_hazards"]:
        test, freedom = hazards["all"], counted(hazards["all"]["degrees_of_freedom"], "degree")
        statistic = f"chi-squared {test['chi_squared']:.2f} on {freedom} of freedom"
        yield f"Test of proportional hazards: {statistic}, {p_is(test['p_value'])}."


def heterogeneity(by_site: Json) -> str:
    """Whether the sites that show their estimates differ, and which do not show them."""
    hidden, test = [name for name, own in by_site["sites"].items() if not own], by_site["heterogeneity"]
    sentence = "Too few sites show an estimate for a test of heterogeneity."
    if test:
        sentence = (
            f"Heterogeneity among the {test['degrees_of_freedom'] + 1} sites shown: I\N{SUPERSCRIPT TWO} = "
            f"{test['i_squared']:.0%}, Cochran's Q = {test['q']:.2f}, {p_is(test['p_value'])}."
        )
    reasons = "by policy, for too few rows or events, or so that subtraction reveals no other site"
    return sentence + f" Withheld {reasons}: {listing(hidden)}." * bool(hidden)


def _line(entry: Json, label: str, figures: Json) -> Json:
    p = ABSENT if figures["estimate"] is None else p_value(figures["p_value"])
    return figures | {"label": label, "text": written(figures, bool(entry["ratio"])), "p": p}
