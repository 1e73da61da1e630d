"""A deployed site's own `report.html`, from figures that never left it."""

from functools import cache
from typing import Any

from jinja2 import Environment, StrictUndefined, Template

from hedgerow import formatting
from hedgerow.outcomes.base import OutcomeKind
from hedgerow.report import effects, wording
from hedgerow.report.template import MOST_ROWS, STYLE

_ANSWERS = {
    "gain": "Yes. The network's model, adapted to this site, does better here than the site's own model.",
    "loss": "No. The site's own model does better here than the network's model, adapted to this site.",
    "mixed": "Mixed. Each of the two models does better on one score.",
    "no detectable gain": "No detectable gain. That does not prove that there is none.",
    "not measured": "Not measured. This site had too few held-out rows for a comparison.",
}
_FINDINGS = {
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
    "sentinel": "holds what looks like a code for a missing value",
    "two scales": "is on two scales",
    "criterion spelling": "lacks the value that --where names, and holds others",
    "merged classes": "has only one class after --recode",
    "reversed event": "may be the wrong way round",
    "missing": "is mostly missing",
}

_PAGE = """\
{% macro cell(scores, key) %}
{% set interval = scores.get("intervals", {}).get(key) %}
<td>{{ number(scores.get(key)) }}
{%- if interval %}<small>{{ number(interval[0]) }} to {{ number(interval[1]) }}</small>{% endif %}</td>
{% endmacro %}
{% macro line(title, rows, scores, style="") %}
<tr class="{{ style }}"><th>{{ title }}</th><td>{{ counted(rows) }}</td>
{% for key in outcome.headings %}{{ cell(scores, key) }}{% endfor %}</tr>
{% endmacro %}
<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{{ site }}: Hedgerow site report</title><style>{{ style }}</style></head>
<body><main>
<header><p class="kicker">Hedgerow site report</p><h1>{{ site }}</h1>
<p class="quiet">{{ job }} · run <code>{{ run }}</code>{% if model_id %} · model <code>{{ model_id }}</code>{% endif %}
{% if sites %} · with {{ sites|reject("eq", site)|join(", ") or "no other site" }}{% endif %}</p>
<p>This page was made at this site, and was not sent anywhere. It hides no small count, so it is as private as the
site's table. {{ "The site's own figures were withheld from the coordinator and the other sites." if withheld else
"The site did not withhold its own figures, so the coordinator's report has those that reach the floor." }}
</p></header>

{% if privacy %}
<section id="privacy"><h2>Privacy guarantee</h2><p>{{ privacy.statement }}</p>
<p class="note">The network's figures on this page have noise, and this site's own have none.</p></section>
{% endif %}

{% for target, entry in coefficients.items() %}
<section><h2>The network's estimates for {{ target }}</h2>
<table class="tight"><thead><tr><th>Term</th><th>{{ effects.measure(entry) }} (95% interval)</th><th>p</th></tr></thead>
<tbody>{% for term in effects.forest_lines(entry, (entry.terms|selectattr("column")|list)[:most_rows]) %}
<tr><th>{{ term.label }}</th><td>{{ term.text }}</td><td>{{ term.p }}</td></tr>
{% endfor %}</tbody></table>
<p class="note">A number's effect is for one more of its own unit.{{ effects.references(entry) }}
coefficients.csv, beside this page, has every term.</p></section>
{% endfor %}

{% if joining %}
<section id="joining"><h2>Was joining worth it for this site?</h2>
{% for target, entry in joining.items() %}
{% set headline, _, detail = answers[entry.verdict].partition(". ") %}
<div class="answer {{ entry.verdict.split()[0] }}">
<strong>{{ target ~ ": " if joining|length > 1 else "" }}{{ headline }}.</strong>{{ detail }}
{% for key, (title, least) in outcome.deciding.items() if entry.differences[key].value is not none %}
{% set change = entry.differences[key] %}
{{ title }} on {{ counted(entry.rows, "held-out row") }} is {{ fixed(entry[key]) }} alone and
{{ fixed(entry[key] + change.value) }} after joining, where {{ "higher" if least > 0 else "lower" }} is better.
{% if change.interval %}The change has a 95% interval of {{ change.interval|map("signed")|join(" to ") }}.{% endif %}
{% endfor %}
</div>
{% endfor %}
</section>
{% endif %}

{% if scores %}
<section id="scores"><h2>{{ "Scores" if job == "evaluate" or not held_out else "Held-out scores" }}</h2>
{% if not held_out %}<p>The run held none of this site's labels out. The model was fitted to the rows that are scored
here, so new rows will score worse.</p>{% endif %}
{% for target, own in scores.items() %}
<h3>{{ target }}</h3>
<div class="scroll"><table><thead><tr><th>Model</th><th>Rows</th>
{% for title in outcome.headings.values() %}<th>{{ title[0]|upper }}{{ title[1:] }}</th>{% endfor %}</tr></thead><tbody>
{{ line("Joint model, at this site", own.rows, own, "total") }}
{% if target in adapted %}{{ line("Adapted to this site", own.rows, adapted[target]) }}{% endif %}
{% for name, other in baselines.get(target, {}).items() %}
{{ line("This site's own model" if name == "own" else models.get(name, name), own.rows, other) }}
{% endfor %}
{% if target in network.scores %}
{{ line("Joint model, at all sites", network.scores[target].rows, network.scores[target], "total") }}
{% endif %}
</tbody></table></div>
{% endfor %}
</section>
{% endif %}

{% if cohort %}
<section id="cohort"><h2>Who was studied</h2><div class="pair">
{% for title, lines in (("At this site", cohort.own), ("At all sites", cohort.network)) if lines %}
<figure><h3>{{ title }}</h3><table class="tight"><tbody>
{% for label, text in lines %}<tr><th>{{ label }}</th><td>{{ text }}</td></tr>{% endfor %}
</tbody></table></figure>
{% endfor %}
</div></section>
{% endif %}

<section id="table"><h2>This site's table</h2>
<div class="tiles"><div>Rows<b>{{ counted(rows) }}</b>
{% if job != "evaluate" %}<small>of {{ counted(network.rows) }} in the network</small>{% endif %}</div>
{% for target, count in (labels.items()|list)[:4] %}
<div>Labels of {{ target }}<b>{{ counted(count) }}</b></div>{% endfor %}
{% if sent %}<div>Sent under masks<b>{{ size(sent.masked) }}</b></div>
<div>Sent without masks<b>{{ size(sent.not_masked) }}</b></div>{% endif %}</div>
{% if findings or rows_left_out or outside_codebook %}<ul class="warnings">
{% for note in outside_codebook %}<li>{{ note }}</li>{% endfor %}
{% for kind, found in findings.items() %}{% for column, detail in found.items() %}
<li>At this site, {{ column }} {{ phrases.get(kind, kind) }} ({{ detail }}).</li>
{% endfor %}{% endfor %}
{% for reason, count in rows_left_out.items() %}<li>{{ counted(count, "row") }} left out: {{ reason }}.</li>{% endfor %}
</ul>{% endif %}
{% set gaps = missing|dictsort(by="value", reverse=true)|selectattr(1)|list %}
{% if gaps %}<h3>Missing cells</h3>
<table class="tight"><thead><tr><th>Column</th><th>Cells</th><th>Share</th></tr></thead><tbody>
{% for column, count in gaps[:most_rows] %}
<tr><th>{{ column }}</th><td>{{ counted(count) }}</td><td>{{ percent(count / rows) }}</td></tr>
{% endfor %}</tbody></table>
{% else %}<p>No cell is missing in the columns that the run used.</p>{% endif %}
</section>

<section id="network"><h2>The network's warnings</h2>
{% if warnings %}<ul class="warnings">{% for warning in warnings %}<li>{{ warning }}</li>{% endfor %}</ul>
{% else %}<p>The checks on the data and the scores raised none.</p>{% endif %}
<details><summary>Settings</summary><ul class="settings">
{% for key, value in settings.items() if value is not none and value != [] %}
<li><code>{{ key }} = {{ setting(value) }}</code></li>
{% endfor %}
</ul></details></section>
</main></body></html>
"""


def render_site(figures: dict[str, Any], outcome: OutcomeKind) -> str:
    """The page. Everything in it that came from a file or from the coordinator is escaped."""
    return _page().render(figures, outcome=outcome, number=_number, style=STYLE, most_rows=MOST_ROWS).lstrip()


@cache
def _page() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, optimized=False
    )
    environment.filters["signed"] = formatting.signed
    helpers = {name: getattr(formatting, name) for name in ("counted", "fixed", "percent", "size")}
    words = {"answers": _ANSWERS, "phrases": _FINDINGS, "models": wording.MODELS, "setting": wording.setting}
    return environment.from_string(_PAGE, helpers | words | {"effects": effects})


def _number(value: float | None) -> str:
    """A score in the target's own unit may be of any size."""
    return formatting.fixed(value) if not value or 0.01 <= abs(value) < 100 else formatting.significant(value)
