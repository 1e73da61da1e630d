"""The section that says whether joining was worth it, for the sites together and for each."""

from hedgerow.report.sections.frame import Section

JOINING = Section(
    "joining",
    "Was joining worth it?",
    """
{% macro gains_of(target) %}
{% set lines = tables.joining_lines(metrics, target) %}
{% set reaches = plots.reaches(lines, outcome.deciding) %}
{% set head %}
{{ parts.heads("Site", "Rows") }}
{% for key in outcome.deciding %}
<th>{{ outcome.formats[key].title }}<br>alone → adapted</th><th class="middle">worse · better</th><th>Change</th>
{% endfor %}
<th>Verdict</th>
{% endset %}
{% call(line) parts.long_table(lines, head, "joining") %}
{% set gain = line.scores %}
<tr class="{{ 'total' if line.is_total else '' }}"><th>{{ line.title }}</th>
{% if gain is none %}
<td colspan="{{ 2 + 3 * outcome.deciding|length }}" class="quiet">{{ line.absence }}</td>
{% else %}
<td>{{ counted(gain.rows) }}</td>
{% for key, smallest_gain in outcome.deciding.items() %}
{% set change = gain.differences[key] %}
{% if change.value is none %}<td>{{ fixed(None) }}</td><td></td><td></td>{% else %}
<td>{{ fixed(gain[key]) }} → <b>{{ fixed(gain[key] + change.value) }}</b></td>
<td class="middle">{{ plots.difference(change, reaches[key], smallest_gain > 0) }}</td>
<td>{{ signed(change.value) }}{{ parts.span(change.interval, signed) }}</td>
{% endif %}
{% endfor %}
<td><span class="mark {{ gain.verdict|replace(' ', '-') }}">{{ gain.verdict }}</span></td>
{% endif %}
</tr>
{% endcall %}
{% endmacro %}

{% if metrics.coefficients is defined %}
<p>This and the scores judge the model's predictions. They have no bearing on its estimates.</p>
{% endif %}
{% if metrics.joining is undefined %}
<div class="answer"><strong>Not measured.</strong>{{ wording.unanswered(metrics) }}</div>
{% else %}
{% set targets = metrics.joining|list %}
{% if targets|length > 1 %}
{% set head %}<th>Target</th><th class="words">Answer</th><th></th>{% endset %}
{% call(target) parts.long_table(targets, head, noun="target") %}
{% set headline, detail = wording.answer(metrics.joining[target]) %}
<tr><th>{{ target }}</th><td class="words"><b>{{ headline }}</b></td><td class="words quiet">{{ detail }}</td></tr>
{% endcall %}
{% endif %}
{% call(target) parts.each_target(targets) %}
{% set headline, detail = wording.answer(metrics.joining[target]) %}
<div class="answer {{ metrics.joining[target].verdict|replace(' ', '-') }}">
<strong>{{ headline }}</strong>{{ detail }}</div>
{{ gains_of(target) }}
{% endcall %}
<p class="note">Each site is judged on its own held-out rows. “Alone” is what it fits from its own labels. “Adapted” is
the network's model{% if metrics.validation.design == "leave-site-out" %}, fitted without that site's labels and then
{%- endif %} adapted to the same labels. Changes are paired, with 95% intervals. Verdicts allow for the number of
comparisons, so an interval can just miss zero without one. “No detectable gain” does not prove that there is none.</p>
{% endif %}
""",
)
