"""The section that writes a regression as an equation."""

from hedgerow.report.sections.frame import Section

EQUATION = Section(
    "equation",
    "The equation",
    """
<p>This is what <code>hedgerow predict</code> computes with the joint model. It is for a row of any site, so one
constant or baseline stands for those of all the sites. Cells are taken after the run's rules and derived columns.</p>
{% call(target) parts.each_target(equations|list) %}
{% set equation = equations[target] %}
{% if equation.has_gaps %}
<p>It predicts rows with missing cells too, and was fitted to the rows as they are. So its coefficients are not the
estimates, which come from the imputed rows.</p>
{% endif %}
<p class="answer"><code>{{ equation.prediction }}</code></p>
<details{{ " open" if equation.summands|length < 30 else "" }}><summary>The score and its variables</summary>
<p><code>score = {% for summand in equation.summands %}{{ summand }}<br>{% endfor %}</code></p>
<div class="scroll"><table class="tight"><thead><tr><th>Variable</th><th class="words">Meaning</th>
<th>If the cell is missing</th></tr></thead><tbody>
{% for name, meaning, missing in equation.variables %}
<tr><th>{{ name }}</th><td class="words">{{ meaning }}</td><td>{{ missing }}</td></tr>
{% endfor %}
</tbody></table></div>
{% if equation.references %}
<p class="note">The reference categories have no variable: {{ equation.references|join(", ") }}. A category that is not
named here counts as a missing cell.</p>
{% endif %}
</details>
{% if equation.baseline %}
<h3>Baseline survival</h3>
<p>{{ equation.note }}</p>
<table class="cohort"><thead><tr>{{ parts.heads("Time t", "S(t)") }}</tr></thead><tbody>
{% for time, survival in equation.baseline %}<tr><td>{{ time }}</td><td>{{ survival }}</td></tr>{% endfor %}
</tbody></table>
{% endif %}
{% endcall %}
""",
)
