"""The report's tables and figures for one target, as Jinja macros."""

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
{% for key, better in (("auc", 1), ("brier", -1)) %}
{% set change = entry.differences[key] %}
{% if change.value is none %}<td>{{ fixed(None) }}</td><td></td><td></td>{% else %}
<td>{{ fixed(entry[key]) }} → <b>{{ fixed(entry[key] + change.value) }}</b></td>
<td class="middle">{{ plots.difference(change, reach[key], better) }}</td>
<td>{{ signed(change.value) }}{{ span(change.interval, signed) }}</td>
{% endif %}
{% endfor %}
{% endmacro %}

{% macro joining_table(sites, view, together=None) %}
{% set entries = sites.values()|map(attribute=view)|list + ([together] if together else []) %}
{% set paired = entries|map(attribute="differences", default={})|select|list %}
{% set reach = {"auc": plots.reach(paired|map(attribute="auc")), "brier": plots.reach(paired|map(attribute="brier"))} %}
{% set head %}
{{ heads("Site", "Rows") }}
{% if paired %}
{% for score in ("AUC", "Brier score") %}
<th>{{ score }}<br>alone → joint</th><th class="middle">worse · better</th><th>Change</th>
{% endfor %}
{% else %}<th colspan="6" class="words">Best that its own model could do</th>{% endif %}
<th>Verdict</th>
{% endset %}
{% call(name) long_table(([None] if together else []) + metrics.site_scores|list, head, "joining") %}
<tr class="{{ 'total' if name is none else '' }}"><th>{{ "All sites" if name is none else name }}</th>
{% if name is not none and name not in sites %}<td colspan="8" class="quiet">withheld</td>{% else %}
{% set entry = together if name is none else sites[name][view] %}
<td>{{ counted(entry.rows) }}</td>
{% if entry.differences is defined %}{{ changes(entry, reach) }}
{% elif sites[name].classes_lacking %}
<td colspan="6" class="words">Accuracy {{ percent(entry.accuracy_ceiling) }} at most, as the site lacks
{{ counted(sites[name].classes_lacking, "class") }}</td>
{% else %}<td colspan="6" class="words quiet">No ceiling: the site holds every class</td>{% endif %}
<td>{{ mark(entry.verdict) }}</td>
{% endif %}
</tr>
{% endcall %}
{% endmacro %}

{% macro joining_of(target) %}
{% set joining = metrics.joining[target] %}
{% set headline, detail = wording.answer(joining) %}
<div class="answer {{ wording.outcome(joining).split()[0] }}"><strong>{{ headline }}</strong>{{ detail }}</div>
<h3>On each site's own rows</h3>
{{ joining_table(joining.sites, "own_rows", joining.all_sites) }}
{% if joining.sites %}
{% set views = joining.sites.values()|map(attribute="all_rows")|list %}
<h3>On everyone's rows</h3>
{% if views|selectattr("differences", "undefined")|list %}
<p class="note">A site's own model stays at home when sums are masked, or when there are too many sites or classes to
send it round. It is then judged only by the classes that it has never seen, against the joint model's accuracy of
{{ percent(metrics.scores[target].accuracy) }}.</p>
{% endif %}
{% if views|rejectattr("verdict", "eq", "not measured")|list %}{{ joining_table(joining.sites, "all_rows") }}{% else %}
<p class="note">That settles nothing here, so this view was not measured.</p>
{% endif %}
{% endif %}
{% endmacro %}

{% macro score_row(name, scores, binary, kind="") %}
<tr class="{{ kind }}"><th>{{ name }}
{% if scores and scores.rows and scores.few_events %}<span class="mark few">few events</span>{% endif %}</th>
{% if not scores or not scores.rows %}
<td colspan="{{ 9 if binary else 8 }}" class="quiet">
{{ "no scored rows" if scores else "withheld" }}</td>
{% else %}
<td>{{ counted(scores.rows) }}</td>{% if binary %}<td>{{ counted(scores.events) }}</td>{% endif %}
{% for key in ("accuracy", "balanced_accuracy") %}{{ score(scores, key, percent) }}{% endfor %}
{% for key in ("auc", "brier", "log_loss") %}{{ score(scores, key, fixed) }}{% endfor %}
{% for key in ("calibration_slope", "calibration_intercept") %}{{ score(scores, key, rough) }}{% endfor %}
{% endif %}
</tr>
{% endmacro %}

{% macro baseline_table(target) %}
<div class="scroll"><table><thead><tr>
{{ heads("Model", "Accuracy", "Balanced accuracy", "AUC", "Brier score", "Log-loss") }}
{{ heads("Joint minus this: accuracy", "AUC", "Brier score") }}
</tr></thead><tbody>
{% for name, scores in ({"model": metrics.scores[target]}.items()|list) + (metrics.baselines[target].items()|list) %}
<tr class="{{ 'total' if loop.first else '' }}"><th>{{ wording.MODELS[name] }}</th>
{% for key in ("accuracy", "balanced_accuracy") %}<td>{{ percent(scores[key]) }}</td>{% endfor %}
{% for key in ("auc", "brier", "log_loss") %}<td>{{ fixed(scores[key]) }}</td>{% endfor %}
{% if loop.first %}<td colspan="3"></td>{% else %}
{% for change in scores.differences.values() %}
<td>{{ signed(change.value) }}{{ span(change.interval, signed) }}</td>
{% endfor %}
{% endif %}
</tr>
{% endfor %}
</tbody></table></div>
{% endmacro %}

{% macro decision_table(details) %}
{% if details.by_threshold %}
{% set chosen = metrics.settings.threshold or 0.5 %}
<h3>Choosing a threshold</h3>
{% set head = heads("Threshold", "Sensitivity", "Specificity", "PPV", "NPV") %}
{% call(row) long_table(details.by_threshold, head, "tight") %}
<tr class="{{ 'chosen' if row.threshold == chosen else '' }}"><th>{{ rough(row.threshold) }}</th>
{% for key in ("sensitivity", "specificity", "ppv", "npv") %}<td>{{ percent(row[key]) }}</td>{% endfor %}</tr>
{% endcall %}
<p class="note">PPV and NPV, the predictive values, hold only at this prevalence.</p>
{% else %}
<h3>By class</h3>
{% call(row) long_table(details.by_class, heads("Class", "Rows", "Sensitivity", "PPV", "AUC"), "tight", "class") %}
<tr><th>{{ row["class"] }}</th><td>{{ counted(row.rows) }}</td><td>{{ percent(row.sensitivity) }}</td>
<td>{{ percent(row.ppv) }}</td><td>{{ fixed(row.auc) }}</td></tr>
{% endcall %}
{% endif %}
{% endmacro %}

{% macro scores_of(target) %}
{% set scores, details = metrics.scores[target], metrics.details[target] %}
{% set binary = details.positive is not none %}
{% if not scores.rows %}<p>No scored row has this label.</p>{% else %}
<div class="tiles">
{{ tile("Accuracy", scores, "accuracy", percent) }}{{ tile("AUC", scores, "auc", fixed) }}
{% if metrics.sites|length > 1 %}{{ tile("AUC within sites", scores, "auc_within_sites", fixed) }}{% endif %}
{{ tile("Brier score", scores, "brier", fixed) }}
{% if binary %}
{{ tile("Sensitivity", scores, "sensitivity", percent) }}{{ tile("Specificity", scores, "specificity", percent) }}
{% else %}{{ tile("Balanced accuracy", scores, "balanced_accuracy", percent) }}{% endif %}
</div>
<h3>Overall and by site</h3>
{% set head %}{{ heads("Site", "Rows", *(["Events"] if binary else [])) }}
{{ heads("Accuracy", "Balanced accuracy", "AUC", "Brier score", "Log-loss") }}
{{ heads("Calibration slope", "Calibration intercept") }}
{% endset %}
{% call(name) long_table([None] + (metrics.site_scores|list if metrics.sites|length > 1 else []), head) %}
{% if name is none %}{{ score_row("All sites", scores, binary, "total") }}{% else %}
{{ score_row(name, metrics.site_scores[name] and metrics.site_scores[name].scores[target], binary) }}
{% endif %}
{% endcall %}
<p class="note">Small figures are 95% intervals.
{% if binary %}An event is a row where {{ target }} is “{{ details.positive }}”.
{% else %}
AUC is the mean over the classes present, each against the rest. Calibration is that of the top class's probability.
{% endif %}
A slope below 1 means probabilities that are too extreme, and an intercept above 0 probabilities that are too low.</p>
{% if metrics.baselines is defined %}<h3>Baselines on the same rows</h3>{{ baseline_table(target) }}{% endif %}
<div class="figures">
<figure><h3>ROC curve</h3>{{ plots.roc(details) }}<figcaption>
{% for name in details.roc.sensitivities %}<i class="key {{ name }}"></i>{{ wording.MODELS[name] }}<br>{% else %}
The scored rows hold a single class.
{% endfor %}
</figcaption></figure>
<figure><h3>Calibration</h3>{{ plots.calibration(details) }}
<figcaption>A calibrated model lies on the diagonal. The expected calibration error is
{{ fixed(scores.calibration_error) }}. The bars treat rows as independent.</figcaption></figure>
<figure><h3>Confusion matrix</h3>{{ plots.confusion(details) }}
<figcaption>Shaded by the share of each true class.
{% if details.classes|length > plots.MOST_CLASSES %}These are the {{ plots.MOST_CLASSES }} commonest of
{{ details.classes|length }} classes.{% endif %}</figcaption></figure>
</div>
<div class="pair">
{% if metrics.importance is defined and metrics.importance[target].columns %}
{% set ranked = metrics.importance[target] %}
<figure><h3>Which columns matter</h3>{{ plots.importance(ranked.columns[:15]) }}
<figcaption>Each column was shuffled within its site, on {{ counted(ranked.rows, "held-out row") }}.
{% if ranked.columns|length < schema.columns|length %}Only the {{ ranked.columns|length }} of
{{ counted(schema.columns|length, "column") }} with the largest logistic coefficients were tried.{% endif %}
This shows what the model relies on, not what causes the outcome, and columns that say the same thing share the
credit.</figcaption></figure>
{% endif %}
<figure>{{ decision_table(details) }}</figure>
</div>
{% endif %}
{% endmacro %}
"""
