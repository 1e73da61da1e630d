"""The page, as a Jinja template and its style sheet. A Flower app bundle carries only Python files."""

from functools import cache, partial

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from hedgerow import formatting
from hedgerow.report import cohort_table, effects, outcome_plots, plots, private, study_plots, wording
from hedgerow.report.parts import PARTS

# Past these, the page points to metrics.json.
MOST_ROWS = 200
MOST_TARGETS = 16

STYLE = Markup("""
:root { --ink: #1d2a26; --quiet: #5b6964; --rule: #dde4e0; --wash: #f4f7f5; --green: #1f6f54; --amber: #a85f00;
  --blue: #3d6bb3; --red: #a8322d; }
* { box-sizing: border-box; }
body { margin: 0; background: #fff; color: var(--ink); overflow-wrap: break-word;
  font: 15px/1.5 -apple-system, BlinkMacSystemFont, "Segoe UI", Roboto, "Liberation Sans", Arial, sans-serif; }
main { max-width: 1080px; margin: 0 auto; padding: 32px 28px 64px; }
h1 { font-size: 28px; line-height: 1.2; margin: 4px 0 6px; }
h2 { font-size: 20px; margin: 36px 0 12px; padding-top: 14px; border-top: 2px solid var(--ink); }
h3 { font-size: 15px; margin: 24px 0 4px; }
h2, h3 { break-after: avoid; }
p, li { max-width: 52em; margin: 6px 0; }
a { color: var(--green); }
code { font: 12.5px ui-monospace, "DejaVu Sans Mono", Menlo, Consolas, monospace; overflow-wrap: anywhere; }
header + section h2 { margin-top: 20px; }
nav { display: flex; flex-wrap: wrap; gap: 2px 18px; margin-top: 10px; font-size: 13px; }
.kicker { margin: 0; color: var(--green); font-size: 12px; font-weight: 700; letter-spacing: .08em;
  text-transform: uppercase; }
.quiet, .note, small, figcaption { color: var(--quiet); }
.note, figcaption { font-size: 13px; max-width: 70em; }
.answer { padding: 12px 18px; border-left: 4px solid var(--quiet); background: var(--wash); }
.answer strong { display: block; font-size: 19px; }
.answer.gain { border-color: var(--green); }
.warnings { margin: 0; padding: 8px 18px 8px 34px; border-left: 4px solid var(--amber); background: #fdf8ef; }
.warnings li { max-width: none; }
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); gap: 12px; margin: 12px 0; }
.tiles div { padding: 10px 14px; background: var(--wash); font-size: 13px; }
.tiles b { display: block; font-size: 24px; line-height: 1.25; }
.scroll { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-size: 13.5px; font-variant-numeric: tabular-nums; }
th, td { padding: 5px 8px; border-bottom: 1px solid var(--rule); text-align: right; line-height: 1.3; }
td { white-space: nowrap; }
thead th { border-color: var(--quiet); color: var(--quiet); font-size: 12px; vertical-align: bottom; }
tbody th { min-width: 7em; max-width: 18em; font-weight: 500; overflow-wrap: anywhere; }
th:first-child, .words { text-align: left; white-space: normal; }
.middle { text-align: center; }
tr { break-inside: avoid; }
td small, .tiles small { display: block; font-size: 11.5px; }
.total th, .total td { background: var(--wash); font-weight: 700; }
.total small, .joining .total td { font-weight: 400; }
.chosen td, .chosen th { background: #e2f1ea; font-weight: 700; }
.tight th, .tight td { padding: 1.5px 8px; }
.tight tbody th { min-width: 0; }
.cohort { width: auto; min-width: min(560px, 100%); border-block: 1.5px solid var(--ink); margin-bottom: 8px; }
.cohort td { padding: 2px 12px; border: 0; }
.cohort thead th { padding: 5px 12px; color: var(--ink); }
.cohort td:first-child { min-width: 11em; max-width: 24em; text-align: left; white-space: normal;
  overflow-wrap: anywhere; }
.cohort .column td { padding-top: 5px; border-top: 1px solid var(--rule); }
.subgroups { margin-bottom: 18px; }
.joining { margin-top: 12px; }
.joining thead th:first-child { width: 25%; }
.joining thead th:nth-child(2) { width: 6%; }
.joining thead th:last-child { width: 140px; }
.joining td { padding-block: 3px; }
.mark { padding: 2px 9px; border-radius: 10px; background: #e9edeb; color: #46534e; font-size: 12px; font-weight: 600;
  white-space: nowrap; }
.mark.gain { background: var(--green); color: #fff; }
.mark.loss { background: #f8e3e1; color: var(--red); }
.mark.mixed, .mark.few { background: #faecd2; color: #7d4700; }
.mark.few { padding: 1px 6px; font-size: 11px; }
.figures, .pair { display: grid; gap: 8px 28px; }
.figures { grid-template-columns: repeat(auto-fill, minmax(min(280px, 100%), 1fr)); }
.pair { grid-template-columns: repeat(auto-fill, minmax(min(400px, 100%), 1fr)); }
figure { min-width: 0; margin: 0; break-inside: avoid; }
.narrow .plot { max-width: 360px; }
details { margin: 10px 0; }
summary { color: var(--green); font-weight: 600; cursor: pointer; }
details[open] > summary { margin-bottom: 8px; }
details.target { padding: 8px 0; margin: 0; border-bottom: 1px solid var(--rule); }
.settings { columns: 240px; padding: 0; list-style: none; }
.settings li { margin: 0; }
.plot { display: block; width: 100%; overflow: visible; }
.inline { width: 100px; height: 28px; vertical-align: middle; }
svg text { fill: var(--quiet); font-size: 11.5px; }
.forest { min-width: 640px; max-width: 960px; }
svg .term { fill: var(--ink); font-size: 13px; }
svg .strong { font-weight: 700; }
svg .small { font-size: 9px; }
svg .on-dark { fill: #fff; }
svg .on-light { fill: var(--ink); }
.grid { stroke: var(--rule); }
.reference { stroke: #97a39e; stroke-dasharray: 3 3; }
.link { stroke: #97a39e; }
.whisker { stroke: var(--green); stroke-width: 1.5; }
.dot, .bar { fill: var(--green); }
.curve { fill: none; stroke: currentColor; stroke-width: 1.3; stroke-linejoin: round; }
.curve.model { stroke-width: 2.4; }
.curve.thick { stroke-width: 2; }
.point { fill: currentColor; }
.band { fill: currentColor; opacity: .12; }
.curve.logistic { stroke-dasharray: 5 3; }
.model { color: var(--green); }
.own { color: var(--amber); }
.logistic { color: var(--blue); }
.key { display: inline-block; width: 18px; margin-right: 6px; border-top: 3px solid; vertical-align: middle; }
.key.logistic { border-top-style: dotted; }
@media print {
  body { zoom: .7; print-color-adjust: exact; }
  main { max-width: none; padding: 0; }
  nav { display: none; }
  details.target::details-content { content-visibility: visible; }
}
""")

PAGE = """
{% macro warnings_section() %}
<section id="warnings"><h2>Warnings</h2>
{% set warnings = metrics.warnings + wording.cautions(metrics) %}
{% if warnings %}<ul class="warnings">{% for warning in warnings %}<li>{{ warning }}</li>{% endfor %}</ul>{% else %}
<p>The checks on the data and the scores raised none.</p>
{% endif %}
</section>
{% endmacro %}

{% macro methods_section() %}
<section id="methods"><h2>Methods</h2>
{% for heading, paragraph in methods.items() %}<p><b>{{ heading }}.</b> {{ paragraph }}</p>{% endfor %}
</section>
{% endmacro %}

{% set targets = metrics.scores|list %}
{% set study = metrics.coefficients is defined %}
{% set verb = "Regression of" if study else "Predicting" %}
{% set title %}
{% if schema.targets|length > 3 %}{{ verb }} {{ schema.targets|length }} targets
{%- elif schema.targets %}{{ verb }} {{ schema.targets|join(", ", attribute="name") }}
{%- else %}Learning without a target{% endif %} at {{ counted(metrics.sites|length, "site") }}
{%- endset %}
{% call page_of(title) %}
<header><p class="kicker">Hedgerow {{ "study" if study else "validation" }} report</p><h1>{{ title }}</h1>
<p class="quiet">{{ counted(schema.rows, "row") }} · {{ counted(schema.columns|length, "column") }} ·
{{ metrics.settings.method }} · {{ wording.design(metrics) }} · model <code>{{ metrics.model_id }}</code></p>
{% if metrics.inclusion is defined %}<p>{{ wording.inclusion(metrics) }}</p>{% endif %}
<nav>
{% if study %}<a href="#estimates">Estimates</a><a href="#warnings">Warnings</a>
<a href="#methods">Methods</a>{% endif %}
<a href="#joining">Was joining worth it?</a>{% if not study %}<a href="#warnings">Warnings</a>{% endif %}
{% if targets %}<a href="#scores">Scores</a>{% endif %}
{% if metrics.subgroups is defined %}<a href="#subgroups">Subgroups</a>{% endif %}
<a href="#network">Network and traffic</a>{% if not study %}<a href="#methods">Methods</a>{% endif %}
<a href="#audit">Audit trail</a></nav></header>

{% if study %}
<section id="estimates"><h2>Estimates</h2>
{% call(target) each_target(metrics.coefficients|list) %}{{ estimates_of(target) }}{% endcall %}
</section>
{{ warnings_section() }}
{{ methods_section() }}
{% endif %}

<section id="joining"><h2>Was joining worth it?</h2>
{% if study %}<p>This and the scores judge the model's predictions. They have no bearing on its estimates.</p>
{% endif %}
{% if metrics.joining is defined %}
{% if targets|length > 1 %}
{% call(target) long_table(targets, heads("Target") + '<th class="words">Answer</th><th></th>'|safe, noun="target") %}
{% set headline, detail = wording.answer(metrics.joining[target]) %}
<tr><th>{{ target }}</th><td class="words"><b>{{ headline }}</b></td><td class="words quiet">{{ detail }}</td></tr>
{% endcall %}
{% endif %}
{% call(target) each_target(targets) %}{{ joining_of(target) }}{% endcall %}
<p class="note">Each site is judged on its own held-out rows. “Alone” is what it fits from its own labels. “Adapted” is
the network's model{% if metrics.validation.design == "leave-site-out" %}, fitted without that site's labels and then
{%- endif %} adapted to the same labels. Changes are paired, with 95% intervals. Verdicts allow for the number of
comparisons, so an interval can just miss zero without one. “No detectable gain” does not prove that there is none.</p>
{% else %}
<div class="answer"><strong>Not measured.</strong>{{ wording.unanswered(metrics) }}</div>
{% endif %}
</section>

{% if not study %}{{ warnings_section() }}{% endif %}

{% if targets %}
<section id="scores"><h2>Held-out scores</h2>
{% if targets|length > 1 %}
{{ scores_of_all(targets) }}
{% endif %}
{% call(target) each_target(targets) %}{{ scores_of(target) }}{% endcall %}
</section>
{% endif %}

{% if metrics.subgroups is defined %}
<section id="subgroups"><h2>Scores by subgroup</h2>
{% call(target) each_target(targets) %}
{% for column in metrics.subgroups %}{{ subgroup_table(target, column) }}{% endfor %}
{% endcall %}
<p class="note">The joint model on held-out rows, with 95% intervals. A subgroup with few rows or events is not shown,
and nor is another that would give it away by subtraction.</p>
</section>
{% endif %}

<section id="network"><h2>Network and traffic</h2>
<div class="tiles"><div>Flower rounds<b>{{ counted(metrics.rounds) }}</b></div>
<div>Neighbour hops<b>{{ counted(metrics.hops) }}</b></div>
<div>Most sent by a site<b>{{ size(metrics.bytes_per_site) }}</b></div>
<div>Seconds<b>{{ fixed(metrics.seconds, 1) }}</b></div>
<div>Exact sums<b>{{ "masked" if metrics.masked else "not masked" }}</b></div></div>
<div class="figures">
<figure><h3>Network</h3>{{ plots.network(metrics.sites|map(attribute="name")|list, metrics.network.links or []) }}
<figcaption>Topology “{{ metrics.network.topology }}”, with {{ counted(metrics.network.link_count, "link") }}
{{- ", too many to draw" if metrics.network.links is none else "" }}. Flower's server carries their messages.
</figcaption></figure>
<figure><h3>Traffic</h3>{{ plots.traffic(metrics.traffic) }}
<figcaption>The most that any site sent in each round.</figcaption></figure>
{% for tag, values in metrics.convergence.items() if values %}
<figure><h3>Convergence: {{ tag }}</h3>{{ plots.convergence(tag, values) }}
<figcaption>{{ "%.3g"|format(values[-1]) }} after {{ counted(values|length, "step") }}.</figcaption></figure>
{% else %}
<figure><h3>Convergence</h3><p class="note">The method iterated nothing across the sites, so there is no curve to
show.</p></figure>
{% endfor %}
</div></section>

{% if not study %}{{ methods_section() }}{% endif %}

{{ audit_trail() }}
{% endcall %}
"""


@cache
def page(source: str) -> Template:
    """A page, or some macros and then a page, that may use the macros of PARTS."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, optimized=False
    )  # it renders once
    environment.globals |= {
        "fixed": formatting.fixed,
        "rough": partial(formatting.fixed, places=2),
        "signed": formatting.signed,
        "percent": formatting.percent,
        "counted": formatting.counted,
        "size": formatting.size,
        "hidden": formatting.HIDDEN,
        "plots": plots,
        "outcome_plots": outcome_plots,
        "study_plots": study_plots,
        "table": cohort_table,
        "effects": effects,
        "significant": formatting.significant,
        "wording": wording,
        "private": private,
        "style": STYLE,
        "most_rows": MOST_ROWS,
        "most_targets": MOST_TARGETS,
    }
    return environment.from_string(PARTS + effects.MACROS + private.GUARANTEE + source)
