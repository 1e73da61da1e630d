"""The tables that the report has for any kind of outcome, as Jinja macros."""

PARTS = """
{% macro page_of(title) %}
<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{{ title }}: Hedgerow report</title><style>{{ style }}</style></head>
<body><main>
{{ caller() }}
</main></body></html>
{% endmacro %}

{% macro audit_trail() %}
<section id="audit"><h2>Audit trail</h2>
<p>{% if metrics.model_id is defined %}Model <code>{{ metrics.model_id }}</code>, from run{% else %}Run{% endif %}
 <code>{{ metrics.run }}</code>, with
{% for name, version in metrics.versions.items() %}{{ name }} {{ version }}{{ "." if loop.last else ", " }}{% endfor %}
</p>
{% if metrics.privacy is defined %}
<p>The sites were {{ metrics.sites|join(", ", attribute="name") }}.</p>
{% else %}
{% set head %}
<th>Site</th><th class="words">SHA-256 of its data</th><th class="words">Rows left out</th><th>Sent</th>
{% endset %}
{% call(site) long_table(metrics.sites, head) %}
<tr><th>{{ site.name }}</th><td class="words"><code>{{ site.fingerprint }}</code></td><td class="words">
{% for reason, count in metrics.rows_left_out.get(site.name, {}).items() %}{{ counted(count) }}: {{ reason }}<br>
{% else %}
{{ "withheld" if site.bytes is none else "none reported" }}
{% endfor %}
</td><td>{{ "withheld" if site.bytes is none else size(site.bytes) }}</td></tr>
{% endcall %}
{% endif %}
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
{% endmacro %}

{% macro span(interval, form) %}
{% if interval %}<small>{{ form(interval[0]) }} to {{ form(interval[1]) }}</small>{% endif %}
{% endmacro %}

{% macro score(scores, name, form) %}
<td>{{ form(scores[name]) }}{{ span(scores.intervals[name], form) }}</td>
{% endmacro %}

{% macro tile(title, scores, name, form) %}
<div>{{ title }}<b>{{ form(scores[name]) }}</b>{{ span(scores.intervals.get(name), form) }}</div>
{% endmacro %}

{% macro mark(verdict) %}<span class="mark {{ verdict.split()[0] }}">{{ verdict }}</span>{% endmacro %}

{# The first rows of a long table, the next ones folded away, and a pointer to the rest. #}
{% macro long_table(entries, head, kind="", noun="site", shown=13) %}
{% set first = entries[:shown] if entries|length > shown + 8 else entries %}
<div class="scroll"><table class="{{ kind }}"><thead><tr>{{ head }}</tr></thead>
<tbody>{% for entry in first %}{{ caller(entry) }}{% endfor %}</tbody></table></div>
{% if entries|length > first|length %}
{% set rest = entries[shown:most_rows] %}
<details><summary>{{ counted(rest|length, "more " ~ noun) }}</summary>
<div class="scroll"><table class="{{ kind }}"><thead><tr>{{ head }}</tr></thead>
<tbody>{% for entry in rest %}{{ caller(entry) }}{% endfor %}</tbody></table></div></details>
{% if entries|length > most_rows %}
<p class="note">metrics.json has the other {{ counted(entries|length - most_rows) }}.</p>
{% endif %}
{% endif %}
{% endmacro %}

{% macro heads() %}{% for title in varargs %}<th>{{ title }}</th>{% endfor %}{% endmacro %}

{% macro each_target(names) %}
{% for name in names[:most_targets] %}
{% if names|length == 1 %}{{ caller(name) }}{% else %}
<details class="target"{{ " open" if loop.first else "" }}><summary>{{ name }}</summary>{{ caller(name) }}</details>
{% endif %}
{% endfor %}
{% if names|length > most_targets %}
<p class="note">metrics.json has the detail of the other {{ counted(names|length - most_targets, "target") }}.</p>
{% endif %}
{% endmacro %}

{% macro if_scored(scores) %}
{% if scores.rows is none %}<p>{{ wording.under_floor(metrics)|capitalize }} were scored, too few to show.</p>
{% elif not scores.rows %}<p>No scored row has this label.</p>{% else %}{{ caller() }}{% endif %}
{% endmacro %}

{# The next three show the scores `keys`, each under its one of `titles` and written by its one of `forms`. #}
{% macro site_table(target, keys, titles, forms) %}
<h3>The joint model, overall and by site</h3>
{% set head %}{{ heads("Site", "Rows") }}{% for key in keys %}{{ heads(titles[key]) }}{% endfor %}{% endset %}
{% call(name) long_table([None] + (metrics.site_scores|list if metrics.sites|length > 1 else []), head) %}
{% set own = metrics if name is none else metrics.site_scores[name] %}
<tr class="{{ 'total' if name is none else '' }}"><th>{{ "All sites" if name is none else name }}</th>
{% if own and own.scores[target].rows %}
<td>{{ counted(own.scores[target].rows) }}</td>
{% for key in keys %}{{ score(own.scores[target], key, forms[key]) }}{% endfor %}
{% else %}
<td colspan="{{ 1 + keys|length }}" class="quiet">
{{ "no scored rows" if own else wording.withheld(metrics, name) }}</td>
{% endif %}
</tr>
{% endcall %}
{% endmacro %}

{% macro subgroup_table(target, column) %}
{% set groups, shown = metrics.subgroups[column], outcome.subgroup_scores or outcome.headings %}
{% set keys = shown|select("in", metrics.scores[target])|list %}
{% set head %}{{ heads(column, "Rows") }}{% for key in keys %}{{ heads(shown[key]) }}{% endfor %}{% endset %}
{% call(name) long_table([None] + groups|list, head, "subgroups", "subgroup") %}
{% set own = metrics if name is none else groups[name] %}
<tr class="{{ 'total' if name is none else '' }}"><th>{{ "All" if name is none else name }}
{% if own and own.scores[target].get("few_events") %}<span class="mark few">few events</span>{% endif %}</th>
{% if own and own.scores[target].rows %}
<td>{{ counted(own.scores[target].rows) }}</td>
{% for key in keys %}
{% set form = significant if key in ("rmse", "mae", "mean_error") else fixed %}
<td>{{ form(own.scores[target][key]) }}{{ span(own.scores[target].intervals.get(key), form) }}</td>
{% endfor %}
{% else %}
<td colspan="{{ 1 + keys|length }}" class="quiet">{{ "no scored rows" if own else "not shown" }}</td>
{% endif %}
</tr>
{% endcall %}
{% endmacro %}

{% macro model_table(target, keys, compared, titles, forms) %}
{% if metrics.baselines is defined %}
<h3>Other models on the same rows</h3>
<div class="scroll"><table><thead><tr>{{ heads("Model") }}{% for key in keys %}{{ heads(titles[key]) }}{% endfor %}
{% for key in compared %}{{ heads("Joint minus this: " * loop.first ~ titles[key]) }}{% endfor %}</tr></thead><tbody>
{% for name, scores in dict(model=metrics.scores[target], **wording.other_models(metrics, target)).items() %}
<tr class="{{ 'total' if loop.first else '' }}"><th>{{ wording.MODELS.get(name, name) }}</th>
{% for key in keys %}<td>{{ forms[key](scores[key]) }}</td>{% endfor %}
{% for key in compared %}
<td>{% if name != "model" %}{{ forms[key](scores.differences[key].value) }}
{{- span(scores.differences[key].interval, forms[key]) }}{% endif %}</td>
{% endfor %}</tr>
{% endfor %}
</tbody></table></div>
{% endif %}
{% endmacro %}

{% macro target_table(targets, keys, titles, forms) %}
{% set head %}{{ heads("Target", "Rows") }}{% for key in keys %}{{ heads(titles[key]) }}{% endfor %}{% endset %}
{% call(target) long_table(targets, head, noun="target") %}
<tr><th>{{ target }}</th><td>{{ counted(metrics.scores[target].rows) }}</td>
{% for key in keys %}{{ score(metrics.scores[target], key, forms[key]) }}{% endfor %}</tr>
{% endcall %}
{% endmacro %}

{% macro importance_of(target, loss=None) %}
{% if metrics.importance is defined and metrics.importance[target].columns %}
{% set ranked = metrics.importance[target] %}
{% set loss = loss or (outcome.deciding.values()|first)[0]|lower %}
<figure><h3>Which columns matter</h3>{{ plots.importance(ranked.columns[:15], outcome.rise_name, loss) }}
<figcaption>Each column was shuffled within its site, on {{ counted(ranked.rows, "held-out row") }}.
{% if ranked.columns|length < schema.columns|length %}Only the {{ ranked.columns|length }} of
{{ counted(schema.columns|length, "column") }} with the largest {{ outcome.linear_name }} coefficients were tried.
{% endif %}
This shows what the model relies on, not what causes the outcome, and columns that say the same thing share the
credit.</figcaption></figure>
{% endif %}
{% endmacro %}

{% macro changes(entry, reach) %}
{% for key, (_, least) in outcome.deciding.items() %}
{% set change = entry.differences[key] %}
{% if change.value is none %}<td>{{ fixed(None) }}</td><td></td><td></td>{% else %}
<td>{{ fixed(entry[key]) }} → <b>{{ fixed(entry[key] + change.value) }}</b></td>
<td class="middle">{{ plots.difference(change, reach[key], 1 if least > 0 else -1) }}</td>
<td>{{ signed(change.value) }}{{ span(change.interval, signed) }}</td>
{% endif %}
{% endfor %}
{% endmacro %}

{% macro joining_of(target) %}
{% set joining = metrics.joining[target] %}
{% set headline, detail = wording.answer(joining) %}
<div class="answer {{ joining.verdict.split()[0] }}"><strong>{{ headline }}</strong>{{ detail }}</div>
{% set entries = joining.sites.values()|map(attribute="own_rows")|list + [joining.all_sites] %}
{% set reach = plots.reaches(entries|map(attribute="differences")|list, outcome.deciding) %}
{% set head %}
{{ heads("Site", "Rows") }}
{% for score, _ in outcome.deciding.values() %}
<th>{{ score }}<br>alone → adapted</th><th class="middle">worse · better</th><th>Change</th>
{% endfor %}
<th>Verdict</th>
{% endset %}
{% call(name) long_table([None] + wording.by_verdict(metrics, target), head, "joining") %}
<tr class="{{ 'total' if name is none else '' }}"><th>{{ "All sites" if name is none else name }}</th>
{% if name is not none and name not in joining.sites %}
<td colspan="{{ 2 + 3 * outcome.deciding|length }}" class="quiet">{{ wording.withheld(metrics, name) }}</td>
{% else %}
{% set entry = joining.all_sites if name is none else joining.sites[name].own_rows %}
<td>{{ counted(entry.rows) }}</td>{{ changes(entry, reach) }}<td>{{ mark(entry.verdict) }}</td>
{% endif %}
</tr>
{% endcall %}
{% endmacro %}

"""
