"""The section on a regression's coefficients."""

from hedgerow.report.sections.frame import Section

ESTIMATES = Section(
    "estimates",
    "Estimates",
    """
{% call(target) parts.each_target(metrics.coefficients|list) %}
{% set estimates = metrics.coefficients[target] %}
{% set terms, is_ratio, measure = tables.term_lines(estimates), estimates.ratio is string, wording.measure(estimates) %}
<p>{{ wording.regression_headline(metrics, target) }}</p>
<figure><div class="scroll">{{ plots.forest(terms, is_ratio, measure) }}</div>
<figcaption>Bars are 95% intervals{{ ", on a logarithmic scale" if is_ratio else "" }}.
{{ wording.about_terms(estimates) }}
{% if terms|length > plots.MOST_TERMS %}These are the first {{ plots.MOST_TERMS }} terms. {% endif %}
coefficients.csv has every figure.</figcaption></figure>
{% for column, spline in estimates.splines.items() if tables.spline_curves(estimates, column) %}
{% if loop.first %}<div class="pair">{% endif %}
<figure><h3>The effect of {{ column }}</h3>
{{ plots.spline(tables.spline_curves(estimates, column), spline, column, is_ratio, measure) }}
<figcaption>{{ wording.about_spline(column, spline) }} contrasts.csv has the curve.</figcaption></figure>
{% if loop.last %}</div>{% endif %}
{% endfor %}
{% set within, tests = tables.within_subgroup_lines(estimates), tables.joint_test_lines(estimates) %}
{% if within %}
<figure><h3>Within subgroups</h3><div class="scroll">{{ plots.forest(within, is_ratio, measure) }}</div>
<figcaption>These come from the one model. Whether they differ is judged by the test of the interaction, and not by
their own p-values. contrasts.csv has every figure.</figcaption></figure>
{% endif %}
{% if tests %}
<h3>Joint tests</h3>
{% call(test) parts.long_table(tests, parts.heads("Term", "Chi-squared", "Degrees of freedom", "p"), noun="test") %}
<tr><th>{{ test[0] }}</th>{% for figure in test[1:] %}<td>{{ figure }}</td>{% endfor %}</tr>
{% endcall %}
<p class="note">Each tests whether all of a term's coefficients are zero.
{% if estimates.contrasts|selectattr("within")|first is defined %}A column that is part of an interaction is tested
at the other column's reference level, or at 0.{% endif %}</p>
{% endif %}
{% set imputed = tables.imputation_lines(estimates) %}
{% if imputed %}
<h3>With and without imputation</h3>
{% call(line) parts.long_table(imputed, parts.heads("Term", "Imputed", "Complete rows", "Missing information"),
noun="term") %}
<tr><th>{{ line[0] }}</th>{% for figure in line[1:] %}<td>{{ figure }}</td>{% endfor %}</tr>
{% endcall %}
<p class="note">{{ wording.about_imputation(estimates.imputation) }}</p>
{% endif %}
{% for sentence in wording.assumptions(estimates) %}<p>{{ sentence }}</p>{% endfor %}
{% if estimates.get("by_site") %}
<figure><h3>{{ estimates.by_site.term }} at each site</h3>
<div class="scroll">{{ plots.forest(tables.site_estimate_lines(estimates), is_ratio, measure) }}</div>
<figcaption>{{ wording.heterogeneity(estimates.by_site) }}</figcaption></figure>
{% endif %}
{% endcall %}
""",
)
