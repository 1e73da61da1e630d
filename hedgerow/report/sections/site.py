"""The sections of a deployed site's own page. They read `site`, the content of its `figures.json`."""

from hedgerow.report.sections.frame import Section

ESTIMATES = Section(
    "estimates",
    "The network's estimates",
    """
{% for target, estimates in site.coefficients.items() %}
<h3>{{ target }}</h3>
<table class="tight"><thead><tr>{{ parts.heads("Term", wording.measure(estimates) ~ " (95% interval)", "p") }}</tr>
</thead><tbody>{% for term in tables.term_lines(estimates)[:most_rows] %}
<tr><th>{{ term.label }}</th><td>{{ term.text }}</td><td>{{ term.p }}</td></tr>
{% endfor %}</tbody></table>
<p class="note">{{ wording.about_terms(estimates) }} coefficients.csv, beside this page, has every term.</p>
{% endfor %}
""",
)

JOINING = Section(
    "joining",
    "Was joining worth it for this site?",
    """
{% for target, gain in site.joining.items() %}
{% set headline, detail = wording.SITE_ANSWERS[gain.verdict] %}
<div class="answer {{ gain.verdict|replace(' ', '-') }}">
<strong>{{ target ~ ": " if site.joining|length > 1 else "" }}{{ headline }}</strong>{{ detail }}
{% for key, smallest_gain in outcome.deciding.items() if gain.differences[key].value is not none %}
{% set change = gain.differences[key] %}
{{ outcome.formats[key].title }} on {{ counted(gain.rows, "held-out row") }} is {{ fixed(gain[key]) }} alone and
{{ fixed(gain[key] + change.value) }} after joining, where {{ "higher" if smallest_gain > 0 else "lower" }} is better.
{% if change.interval %}
The change has a 95% interval of {{ signed(change.interval[0]) }} to {{ signed(change.interval[1]) }}.
{% endif %}
{% endfor %}
</div>
{% endfor %}
""",
)

SCORES = Section(
    "scores",
    "Scores",
    """
{% if not site.held_out %}<p>The run held none of this site's labels out. The model was fitted to the rows that are
scored here, so new rows will score worse.</p>{% endif %}
{% for target in site.scores %}
<h3>{{ target }}</h3>
{{ parts.score_table("Model", tables.own_site_lines(site, target), outcome.compared, "model") }}
{% endfor %}
""",
)

COHORT = Section(
    "cohort",
    "Who was studied",
    """
<div class="pair">
{% for title, lines in (("At this site", site.cohort.own), ("At all sites", site.cohort.network)) if lines %}
<figure><h3>{{ title }}</h3><table class="tight"><tbody>
{% for label, text in lines %}<tr><th>{{ label }}</th><td>{{ text }}</td></tr>{% endfor %}
</tbody></table></figure>
{% endfor %}
</div>
""",
)

TABLE = Section(
    "table",
    "This site's table",
    """
<div class="tiles"><div>Rows<b>{{ counted(site.rows) }}</b>
{% if site.job != "evaluate" %}<small>of {{ counted(site.network.rows) }} in the network</small>{% endif %}</div>
{% for target, count in (site.labels.items()|list)[:4] %}
<div>Labels of {{ target }}<b>{{ counted(count) }}</b></div>{% endfor %}
{% if site.sent %}<div>Sent under masks<b>{{ size(site.sent.masked) }}</b></div>
<div>Sent without masks<b>{{ size(site.sent.not_masked) }}</b></div>{% endif %}</div>
{% if site.findings or site.rows_left_out or site.outside_codebook %}<ul class="warnings">
{% for note in site.outside_codebook %}<li>{{ note }}</li>{% endfor %}
{% for kind, found in site.findings.items() %}{% for column, detail in found.items() %}
<li>At this site, {{ column }} {{ wording.SITE_FINDINGS.get(kind, kind) }} ({{ detail }}).</li>
{% endfor %}{% endfor %}
{% for reason, count in site.rows_left_out.items() %}
<li>{{ counted(count, "row") }} left out: {{ reason }}.</li>
{% endfor %}
</ul>{% endif %}
{% set gaps = site.missing|dictsort(by="value", reverse=true)|selectattr(1)|list %}
{% if gaps %}<h3>Missing cells</h3>
<table class="tight"><thead><tr>{{ parts.heads("Column", "Cells", "Share") }}</tr></thead><tbody>
{% for column, count in gaps[:most_rows] %}
<tr><th>{{ column }}</th><td>{{ counted(count) }}</td><td>{{ percent(count / site.rows) }}</td></tr>
{% endfor %}</tbody></table>
{% else %}<p>No cell is missing in the columns that the run used.</p>{% endif %}
""",
)

SETTINGS = Section("settings", "Settings", "{{ parts.setting_list(site.settings) }}")
