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
{% for sentence in wording.assumptions(estimates) %}<p>{{ sentence }}</p>{% endfor %}
{% if estimates.get("by_site") %}
<figure><h3>{{ estimates.by_site.term }} at each site</h3>
<div class="scroll">{{ plots.forest(tables.site_estimate_lines(estimates), is_ratio, measure) }}</div>
<figcaption>{{ wording.heterogeneity(estimates.by_site) }}</figcaption></figure>
{% endif %}
{% endcall %}
""",
)
