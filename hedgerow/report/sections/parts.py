"""The Jinja macros that several sections share. A template calls them as `parts.NAME`."""

# Past these, a page points to metrics.json.
MOST_ROWS = 200
MOST_TARGETS = 16

PARTS = """
{% macro heads() %}{% for title in varargs %}<th>{{ title }}</th>{% endfor %}{% endmacro %}

{% macro span(interval, write) %}
{% if interval %}<small>{{ write(interval[0]) }} to {{ write(interval[1]) }}</small>{% endif %}
{% endmacro %}

{# The first lines of a table, the next ones folded away, and a pointer to the rest. The caller writes one line. #}
{% macro long_table(entries, head, style="", noun="site") %}
{% set shown, fewest_folded = 13, 9 %}
{% set first = entries[:shown] if entries|length >= shown + fewest_folded else entries %}
<div class="scroll"><table class="{{ style }}"><thead><tr>{{ head }}</tr></thead>
<tbody>{% for entry in first %}{{ caller(entry) }}{% endfor %}</tbody></table></div>
{% if entries|length > first|length %}
{% set rest = entries[shown:most_rows] %}
<details><summary>{{ counted(rest|length, "more " ~ noun) }}</summary>
<div class="scroll"><table class="{{ style }}"><thead><tr>{{ head }}</tr></thead>
<tbody>{% for entry in rest %}{{ caller(entry) }}{% endfor %}</tbody></table></div></details>
{% if entries|length > most_rows %}
<p class="note">metrics.json has the other {{ counted(entries|length - most_rows) }}.</p>
{% endif %}
{% endif %}
{% endmacro %}

{# What the caller writes about each target. Of several, all but the first are folded away. #}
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

{% macro bound(scores, key) %}{{ "≥" if key in scores.get("lower_bounds", ()) else "" }}{% endmacro %}

{# One score in large type, with its interval. #}
{% macro tile(scores, key, suffix="") %}
{% set format = outcome.formats[key] %}
<div>{{ format.title }}{{ suffix }}<b>{{ bound(scores, key) }}{{ format.write(scores[key]) }}</b>
{{- span(scores.intervals.get(key), format.write) }}</div>
{% endmacro %}

{# A table of `ScoreLine`s with a column for each of the `keys`, and one for the events if `has_events`. #}
{% macro score_table(first_heading, lines, keys, noun, has_events=False, style="") %}
{% set head %}
{{ heads(first_heading, "Rows") }}{{ heads("Events") if has_events else "" }}
{% for key in keys %}{{ heads(outcome.formats[key].title) }}{% endfor %}
{% endset %}
{% call(line) long_table(lines, head, style, noun) %}
{% set scores = line.scores %}
<tr class="{{ 'total' if line.is_total else '' }}"><th>{{ line.title }}
{% if scores and scores.rows and scores.get("few_events") %}<span class="mark few">few events</span>{% endif %}</th>
{% if scores and scores.rows %}
<td>{{ counted(scores.rows) }}</td>
{% if has_events %}<td>{{ hidden if scores.events is none else counted(scores.events) }}</td>{% endif %}
{% for key in keys %}
{% set write = outcome.formats[key].write %}
<td>{{ bound(scores, key) }}{{ write(scores.get(key)) }}{{ span(scores.get("intervals", {}).get(key), write) }}</td>
{% endfor %}
{% else %}
<td colspan="{{ keys|length + (2 if has_events else 1) }}" class="quiet">
{% if not scores %}{{ line.absence }}{% elif scores.rows is none %}too few rows{% else %}no scored rows{% endif %}</td>
{% endif %}
</tr>
{% endcall %}
{% endmacro %}

{% macro setting_list(settings) %}
<details><summary>Every setting</summary><ul class="settings">
{% for key, value in settings.items() if value is not none and value != [] %}
<li><code>{{ key }} = {{ wording.setting(value) }}</code></li>
{% endfor %}
</ul></details>
{% endmacro %}
"""
