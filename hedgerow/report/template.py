"""The page, as a Jinja template. A Flower app bundle carries only Python files."""

from functools import cache, partial

from jinja2 import Environment, StrictUndefined, Template

from hedgerow import formatting
from hedgerow.report import plots, wording
from hedgerow.report.parts import PARTS
from hedgerow.report.style import STYLE

# Past these, the page points to metrics.json.
MOST_ROWS = 200
MOST_TARGETS = 16

PAGE = """
{% set targets = metrics.scores|list %}
{% set title %}
{% if schema.targets|length > 3 %}Predicting {{ schema.targets|length }} targets
{%- elif schema.targets %}Predicting {{ schema.targets|join(", ", attribute="name") }}
{%- else %}Learning without a target{% endif %} at {{ counted(metrics.sites|length, "site") }}
{%- endset %}
<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{{ title }}: Hedgerow report</title><style>{{ style }}</style></head>
<body><main>
<header><p class="kicker">Hedgerow validation report</p><h1>{{ title }}</h1>
<p class="quiet">{{ counted(schema.rows, "row") }} · {{ counted(schema.columns|length, "column") }} ·
{{ metrics.settings.method }} · {{ wording.design(metrics) }} · model <code>{{ metrics.model_id }}</code></p>
<nav><a href="#joining">Was joining worth it?</a><a href="#warnings">Warnings</a>
{% if targets %}<a href="#scores">Scores</a>{% endif %}
<a href="#network">Network and traffic</a><a href="#methods">Methods</a><a href="#audit">Audit trail</a></nav></header>

<section id="joining"><h2>Was joining worth it?</h2>
{% if metrics.joining is defined %}
{% if targets|length > 1 %}
{% call(target) long_table(targets, heads("Target") + '<th class="words">Answer</th><th></th>'|safe, noun="target") %}
{% set headline, detail = wording.answer(metrics.joining[target]) %}
<tr><th>{{ target }}</th><td class="words"><b>{{ headline }}</b></td><td class="words quiet">{{ detail }}</td></tr>
{% endcall %}
{% endif %}
{% call(target) each_target(targets) %}{{ joining_of(target) }}{% endcall %}
<p class="note">“Alone” is the model that a site fits from its own rows. “Joint” is the network's
{%- if metrics.validation.design == "leave-site-out" %}, fitted without the scored site's labels{% endif %}.
A site's own rows show what it gains today. Everyone's rows show how its model would cope with cases like the
other sites'. In each plot, better lies to the right. Changes are paired on the same held-out rows, with 95%
intervals. Verdicts allow for the number of comparisons, so an interval can just miss zero without one. “No detectable
gain” does not prove that there is none.</p>
{% else %}
<div class="answer"><strong>Not measured.</strong>{{ wording.unanswered(metrics) }}</div>
{% endif %}
</section>

<section id="warnings"><h2>Warnings</h2>
{% set warnings = metrics.warnings + wording.cautions(metrics) %}
{% if warnings %}<ul class="warnings">{% for warning in warnings %}<li>{{ warning }}</li>{% endfor %}</ul>{% else %}
<p>The checks on the data and the scores raised none.</p>
{% endif %}
</section>

{% if targets %}
<section id="scores"><h2>Held-out scores</h2>
{% if targets|length > 1 %}
{{ scores_of_all(targets) }}
{% endif %}
{% call(target) each_target(targets) %}{{ scores_of(target) }}{% endcall %}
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

<section id="methods"><h2>Methods</h2>
{% for heading, paragraph in methods.items() %}<p><b>{{ heading }}.</b> {{ paragraph }}</p>{% endfor %}
</section>

<section id="audit"><h2>Audit trail</h2>
<p>Model <code>{{ metrics.model_id }}</code>, from run <code>{{ metrics.run }}</code>, with
{% for name, version in metrics.versions.items() %}{{ name }} {{ version }}{{ "." if loop.last else ", " }}{% endfor %}
</p>
{% set head %}
<th>Site</th><th class="words">SHA-256 of its data</th><th class="words">Rows left out</th><th>Sent</th>
{% endset %}
{% call(site) long_table(metrics.sites, head) %}
<tr><th>{{ site.name }}</th><td class="words"><code>{{ site.fingerprint }}</code></td><td class="words">
{% for reason, count in metrics.rows_left_out.get(site.name, {}).items() %}{{ counted(count) }}: {{ reason }}<br>
{% else %}
{{ "withheld" if metrics.get("site_scores", {}).get(site.name, True) is none else "none reported" }}
{% endfor %}
</td><td>{{ size(site.bytes) }}</td></tr>
{% endcall %}
{% if metrics.left_out %}
<h3>Columns left out</h3>
{% call(column) long_table(metrics.left_out|list, heads("Column") + '<th class="words">Why</th>'|safe, noun="column") %}
<tr><th>{{ column }}</th><td class="words">{{ metrics.left_out[column] }}</td></tr>
{% endcall %}
{% endif %}
<details><summary>Settings</summary><ul class="settings">
{% for key, value in metrics.settings.items() if value is not none and value != [] %}
<li><code>{{ key }} = {{ wording.setting(value) }}</code></li>
{% endfor %}
</ul></details></section>
</main></body></html>
"""


@cache
def page(macros: str) -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.globals |= {
        "fixed": formatting.fixed,
        "rough": partial(formatting.fixed, places=2),
        "signed": formatting.signed,
        "percent": formatting.percent,
        "counted": formatting.counted,
        "size": formatting.size,
        "plots": plots,
        "wording": wording,
        "style": STYLE,
        "most_rows": MOST_ROWS,
        "most_targets": MOST_TARGETS,
    }
    return environment.from_string(PARTS + macros + PAGE)
