"""The tables that the report has for any kind of outcome, as Jinja macros."""

PARTS = """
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

{% macro joining_table(sites, view, together=None) %}
{% set entries = sites.values()|map(attribute=view)|list + ([together] if together else []) %}
{% set paired = entries|map(attribute="differences", default={})|select|list %}
{% set reach = plots.reaches(paired, outcome.deciding) %}
{% set head %}
{{ heads("Site", "Rows") }}
{% if paired %}
{% for score, _ in outcome.deciding.values() %}
<th>{{ score }}<br>alone → joint</th><th class="middle">worse · better</th><th>Change</th>
{% endfor %}
{% else %}<th colspan="6" class="words">Best that its own model could do</th>{% endif %}
<th>Verdict</th>
{% endset %}
{% call(name) long_table(([None] if together else []) + metrics.site_scores|list, head, "joining") %}
<tr class="{{ 'total' if name is none else '' }}"><th>{{ "All sites" if name is none else name }}</th>
{% if name is not none and name not in sites %}<td colspan="8" class="quiet">
{{ wording.withheld(metrics, name) }}</td>{% else %}
{% set entry = together if name is none else sites[name][view] %}
<td>{{ counted(entry.rows) }}</td>
{% if entry.differences is defined %}{{ changes(entry, reach) }}
{% elif sites[name].classes_lacking %}
<td colspan="6" class="words">Accuracy {{ percent(entry.accuracy_ceiling) }} at most, as the site lacks
{{ counted(sites[name].classes_lacking, "class") }}</td>
{% else %}<td colspan="6" class="words quiet">No ceiling: the site holds every class</td>{% endif %}
<td>{{ mark(entry.verdict) }}</td>
{% endif %}
</tr>
{% endcall %}
{% endmacro %}

{% macro joining_of(target) %}
{% set joining = metrics.joining[target] %}
{% set headline, detail = wording.answer(joining) %}
<div class="answer {{ wording.outcome(joining).split()[0] }}"><strong>{{ headline }}</strong>{{ detail }}</div>
<h3>On each site's own rows</h3>
{{ joining_table(joining.sites, "own_rows", joining.all_sites) }}
{% if joining.sites %}
{% set views = joining.sites.values()|map(attribute="all_rows")|list %}
<h3>On everyone's rows</h3>
{% if views|selectattr("differences", "undefined")|list %}
<p class="note">A site's own model stays at home when sums are masked, or when the models are too many or too large
to send round.{% if views|selectattr("accuracy_ceiling", "defined")|list %} It is then judged only by the classes that
it has never seen, against the joint model's accuracy of {{ percent(metrics.scores[target].accuracy) }}.{% endif %}</p>
{% endif %}
{% if views|rejectattr("verdict", "eq", "not measured")|list %}{{ joining_table(joining.sites, "all_rows") }}{% else %}
<p class="note">That settles nothing here, so this view was not measured.</p>
{% endif %}
{% endif %}
{% endmacro %}

"""
