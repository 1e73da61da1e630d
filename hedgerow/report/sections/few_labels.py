"""The section on what the unlabelled rows added, and on what more labels would give."""

from hedgerow.report.sections.frame import Section

FEW_LABELS = Section(
    "labels",
    "Unlabelled rows, and more labels",
    """
{% call(target) parts.each_target(metrics.learning_curve|list) %}
{% set points = metrics.learning_curve[target] %}
{% set keys = points[0]|select("in", outcome.formats)|list %}
{% set headline, detail = few_labels.unlabelled_answer(metrics, target) %}
<h3>Did the unlabelled rows help?</h3>
<div class="answer"><strong>{{ headline }}</strong>{{ detail }}</div>
<h3>Learning curve</h3>
<p>{{ few_labels.more_labels(metrics, target) }}</p>
<div class="scroll"><table class="tight"><thead><tr><th>Labels</th><th></th>
{% for key in keys %}<th>{{ outcome.formats[key].title }}</th>{% endfor %}</tr></thead><tbody>
{% for point in points %}
<tr class="{{ '' if point.is_forecast else 'total' }}"><th>{{ counted(point.labels) }}</th>
<td class="quiet">{{ "forecast" if point.is_forecast else "measured" }}</td>
{% for key in keys %}<td>{{ outcome.formats[key].write(point[key]) }}</td>{% endfor %}</tr>
{% endfor %}
</tbody></table></div>
{% endcall %}
<p class="note">The forecast is rough and often cautious, and is for labels drawn at random. It
follows from how much better the model does on the rows that it learned from than on held-out ones.
<code>hedgerow suggest</code> picks rows that usually teach more than random ones.</p>
""",
)
