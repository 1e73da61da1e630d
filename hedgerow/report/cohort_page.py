"""The page that `describe` writes, as a Jinja template. Its tables are plain, so that they paste into a manuscript."""

COHORT_PAGE = """
{% macro cohort_table(cells, groups, differences=None) %}
<div class="scroll"><table class="cohort"><thead><tr><th>Characteristic</th>
{% for heading in table.headings(groups) %}<th>{{ heading }}</th>{% endfor %}
{% if differences is not none %}<th>SMD</th>{% endif %}</tr></thead><tbody>
{% for line in table.lines(cells, groups, differences, cohort.units) %}
<tr class="{{ 'within' if line.within else 'column' }}"><td>{{ "\N{EM SPACE}" * line.within }}{{ line.label }}</td>
{% for text in line.texts %}<td>{{ text }}</td>{% endfor %}
{% if differences is not none %}<td>{{ line.difference }}</td>{% endif %}</tr>
{% endfor %}
</tbody></table></div>
{% endmacro %}

{% macro curves_of(name, entry, column) %}
{% set titles = wording.curve_titles(cohort, entry, column) %}
<figure><h3>Survival over {{ name }}{{ ", by " ~ column if column else "" }}</h3>
{{ study_plots.kaplan_meier(entry, titles, table.with_unit(name, entry.unit)) }}
<figcaption>{% if column %}{{ wording.log_rank(entry.by[column].log_rank) }} The test reads every row that has a
value of {{ column }}, whether or not its group is drawn. {% endif %}
{% if titles|length > study_plots.MOST_CURVES %}The {{ study_plots.MOST_CURVES }} largest groups are drawn. {% endif %}
{% if titles|length <= study_plots.MOST_BANDS %}Shading is the 95% interval. {% endif %}
A curve steps after several events, and is the Kaplan-Meier estimate at the foot of each step. Where it falls by over
10 points at times that cannot be shown, the line breaks off, and a dot marks the next estimate. The upright line is the
horizon. survival.csv has every step.</figcaption>
{% call(group) long_table(titles|list, heads(*table.curve_headings(entry)), "tight", "group") %}
<tr><th>{{ titles[group] }}</th>
{% for text in table.curve_texts(entry.curves[group], entry.horizon) %}<td>{{ text }}</td>{% endfor %}</tr>
{% endcall %}
</figure>
{% endmacro %}

{% set title = "Who was studied at " ~ counted(metrics.sites|length, "site") %}
{% set shown_sites = cohort.sites|selectattr("rows", "ne", None)|list %}
{% call page_of(title) %}
<header><p class="kicker">Hedgerow cohort table</p><h1>{{ title }}</h1>
<p class="quiet">{% if metrics.privacy is defined %}
About {{ counted(cohort.everyone.rows, "person" if metrics.settings.group else "row") }}
{% else %}{{ wording.inclusion(metrics) or counted(cohort.everyone.rows, "row") }}{% endif %}</p></header>
{% if metrics.warnings %}
<ul class="warnings">{% for warning in metrics.warnings %}<li>{{ warning }}</li>{% endfor %}</ul>
{% endif %}
{{ guarantee(metrics.privacy) if metrics.privacy is defined else "" }}

<section id="cohort"><h2>Cohort</h2>
{% for column, groups in cohort.by.items() if metrics.cohort.by[column].standardised_differences %}
<h3>By {{ column }}</h3>
{{ cohort_table(cohort.cells, [cohort.everyone] + groups, metrics.cohort.by[column].standardised_differences) }}
{% else %}
{{ cohort_table(cohort.cells, [cohort.everyone]) }}
{% endfor %}
<p class="note">Percentages are of the rows that have a value.
{{ "" if metrics.privacy is defined else "Values too rare to name have no line." }}
{% if cohort.by %}SMD is the standardised mean difference, averaged over the pairs of groups shown. {% endif %}
{{ wording.hidden_note(metrics) }} {{ wording.quantile_note(cohort.quantile_errors) }}</p>
</section>

{% if metrics.survival is defined and metrics.survival.values()|selectattr("curves")|list %}
<section id="survival"><h2>Survival</h2><div class="pair">
{% for name, entry in metrics.survival.items() if entry.curves %}
{% for column, division in entry.by.items() if division.groups %}{{ curves_of(name, entry, column) }}{% endfor %}
{{ curves_of(name, entry, "") }}
{% endfor %}
</div></section>
{% endif %}

{% if cohort.sites %}
<section id="sites"><h2>By site</h2>
{% if shown_sites %}
<details><summary>The figures of {{ counted(shown_sites|length, "site") }}</summary>
{{ cohort_table(cohort.site_cells, shown_sites) }}</details>
{% endif %}
<p class="note">A site gives a column whole or not at all, and where one keeps it back, so does another. A site that
lies within one subgroup gives none.
{% if metrics.withheld %}Withheld altogether, by policy, for having few rows, or to cover such a site:
{{ metrics.withheld|join(", ") }}.{% endif %}</p>
</section>
{% endif %}

<section id="methods"><h2>Methods</h2><p>{{ methods }}</p></section>
{{ audit_trail() }}
{% endcall %}
"""
