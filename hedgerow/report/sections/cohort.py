"""The sections that `describe` writes. Their tables are plain, so that they paste into a manuscript."""

from hedgerow.report.sections.frame import Section

_TABLE = """
{% macro table_of(cells, groups, differences=None) %}
<div class="scroll"><table class="cohort"><thead><tr><th>Characteristic</th>
{% for heading in cohort_table.headings(groups) %}<th>{{ heading }}</th>{% endfor %}
{% if differences is not none %}<th>SMD</th>{% endif %}</tr></thead><tbody>
{% for line in cohort_table.lines(cells, groups, differences, cohort.units) %}
<tr class="{{ 'within' if line.within else 'column' }}">
<td>{{ "\N{EM SPACE}" if line.within else "" }}{{ line.label }}</td>
{% for text in line.texts %}<td>{{ text }}</td>{% endfor %}
{% if differences is not none %}<td>{{ line.difference }}</td>{% endif %}</tr>
{% endfor %}
</tbody></table></div>
{% endmacro %}
"""

COHORT = Section(
    "cohort",
    "Cohort",
    _TABLE
    + """
{% for column, groups in cohort.by.items() if metrics.cohort.by[column].standardised_differences %}
<h3>By {{ column }}</h3>
{{ table_of(cohort.cells, [cohort.everyone] + groups, metrics.cohort.by[column].standardised_differences) }}
{% else %}
{{ table_of(cohort.cells, [cohort.everyone]) }}
{% endfor %}
<p class="note">Percentages are of the rows that have a value.
{{ "" if metrics.privacy is defined else "Values too rare to name have no line." }}
{% if cohort.by %}SMD is the standardised mean difference, averaged over the pairs of groups shown. {% endif %}
{{ wording.cohort_note(metrics) }} {{ wording.quantile_note(cohort.quantile_errors) }}</p>
""",
)

SURVIVAL = Section(
    "survival",
    "Survival",
    """
{% macro curves_of(name, entry, column) %}
{% set titles = cohort_table.curve_titles(cohort, entry, column) %}
<figure><h3>{{ cohort_table.curves_name(entry) }} over {{ name }}{{ ", by " ~ column if column else "" }}</h3>
{{ plots.kaplan_meier(entry, titles, cohort_table.with_unit(name, entry.unit)) }}
<figcaption>{% if column %}{{ cohort_table.comparison(entry, column) }} {% endif %}
{% if column and entry.by[column].log_rank %}The test reads every row that has a value of {{ column }}, whether or not
its group is drawn. {% endif %}
{% if titles|length > plots.MOST_CURVES %}The {{ plots.MOST_CURVES }} largest groups are drawn. {% endif %}
{% if titles|length <= plots.MOST_BANDS %}Shading is the 95% interval. {% endif %}
A curve steps after several events, and is the
{{ "Kaplan-Meier" if entry.estimate == "survival" else "Aalen-Johansen" }}
estimate at the end of each step. Where it moves by over 10 points at times that cannot be shown, the line breaks off,
and a dot marks the next estimate. The upright line is the
horizon. survival.csv has every step.
{% if entry.rounded_to > 1 %}Counts are rounded to the nearest {{ entry.rounded_to }}.{% endif %}</figcaption>
{% call(group) parts.long_table(titles|list, parts.heads(*cohort_table.curve_headings(entry)), "tight", "group") %}
<tr><th>{{ titles[group] }}</th>
{% for text in cohort_table.curve_texts(entry.curves[group], entry.decimals) %}<td>{{ text }}</td>{% endfor %}</tr>
{% endcall %}
</figure>
{% endmacro %}

<div class="pair">
{% for name, entry in metrics.survival.items() if entry.curves %}
{% for column, division in entry.by.items() if division.groups %}{{ curves_of(name, entry, column) }}{% endfor %}
{{ curves_of(name, entry, "") }}
{% endfor %}
</div>
""",
)

BY_SITE = Section(
    "sites",
    "By site",
    _TABLE
    + """
{% set shown = cohort.sites|selectattr("rows", "ne", None)|list %}
{% if shown %}
<details><summary>The figures of {{ counted(shown|length, "site") }}</summary>
{{ table_of(cohort.site_cells, shown) }}</details>
{% endif %}
<p class="note">If any site has a small count or is not shown, every site's counts bear a little noise and are rounded.
{% if metrics.withheld %}Withheld, by policy or for having few rows:
{{ metrics.withheld|join(", ") }}.{% endif %}</p>
""",
)
