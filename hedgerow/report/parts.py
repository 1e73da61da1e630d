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
