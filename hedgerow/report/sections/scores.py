"""The sections on a model's scores.

The tables follow from the scores that a kind of outcome declares, so every kind gets them. A built-in kind also has a
template here that adds its headline scores, a note under its table of sites, and its plots.
"""

from hedgerow.report.sections.frame import Section

# What any kind gets. A kind's own template comes after this one, and defines again the macros that it has more for.
_ANY_KIND = """
{% macro tiles(scores, details) %}
{% for key in outcome.compared %}{{ parts.tile(scores, key) }}{% endfor %}
{% endmacro %}
{% macro note(target, scores, details) %}{% endmacro %}
{% macro figures(target, scores, details) %}<div class="pair">{{ importance(target) }}</div>{% endmacro %}
"""

_CLASSES = """
{% macro tiles(scores, details) %}
{{ parts.tile(scores, "accuracy") }}{{ parts.tile(scores, "auc") }}
{% if metrics.sites|length > 1 %}{{ parts.tile(scores, "auc_within_sites") }}{% endif %}
{{ parts.tile(scores, "brier") }}
{% if details.positive is none %}{{ parts.tile(scores, "balanced_accuracy") }}
{% else %}{{ parts.tile(scores, "sensitivity") }}{{ parts.tile(scores, "specificity") }}{% endif %}
{% endmacro %}

{% macro note(target, scores, details) %}
{% if details.positive is none %}
AUC is the mean over the classes present, each against the rest. Calibration is that of the top class's probability.
{% else %}
An event is a row where {{ target }} is “{{ details.positive }}”.
{% endif %}
A slope below 1 means probabilities that are too extreme, and an intercept above 0 probabilities that are too low.
{% endmacro %}

{% macro by_threshold(details) %}
{% set chosen = metrics.settings.threshold or 0.5 %}
<h3>Choosing a threshold</h3>
{% set head = parts.heads("Threshold", "Sensitivity", "Specificity", "PPV", "NPV") %}
{% call(line) parts.long_table(details.by_threshold, head, "tight") %}
<tr class="{{ 'chosen' if line.threshold == chosen else '' }}"><th>{{ fixed(line.threshold, 2) }}</th>
{% for key in ("sensitivity", "specificity", "ppv", "npv") %}
<td>{{ percent(line[key]) }}</td>
{% endfor %}</tr>
{% endcall %}
<p class="note">PPV and NPV, the predictive values, hold only at this prevalence.</p>
{% endmacro %}

{% macro by_class(details) %}
<h3>By class</h3>
{% set head = parts.heads("Class", "Rows", "Sensitivity", "PPV", "AUC") %}
{% call(line) parts.long_table(details.by_class, head, "tight", "class") %}
<tr><th>{{ line["class"] }}</th><td>{{ hidden if line.rows is none else counted(line.rows) }}</td>
{% for key, write in (("sensitivity", percent), ("ppv", percent), ("auc", fixed)) %}
<td>{{ write(line[key]) }}</td>
{% endfor %}</tr>
{% endcall %}
{% endmacro %}

{% macro acceptance(bound) %}
<h3>Labels that can be accepted unchecked</h3>
{% if bound.by_error[-1].share %}
<div class="scroll"><table><thead><tr><th>Error rate at most</th>
{% for line in bound.by_error %}<th>{{ "%g%%"|format(100 * line.max_error) }}</th>{% endfor %}</tr></thead>
<tbody><tr><th>Rows accepted</th>
{% for line in bound.by_error %}<td>{{ percent(line.share, 0) if line.share else "none" }}</td>{% endfor %}
</tr></tbody></table></div>
{% endif %}
<p class="note"><code>predict --max-error</code> accepts the most confident labels, whose error rate together is within
the limit with 95% confidence, on rows like the scored ones. {{ wording.least_error(bound.least_error) }}</p>
{% endmacro %}

{% macro figures(target, scores, details) %}
<div class="figures">
<figure><h3>ROC curve</h3>{{ plots.roc(details) }}<figcaption>
{% for name in details.roc.sensitivities %}<i class="key {{ name }}"></i>{{ wording.model_title(name) }}<br>
{%- else %}
The scored rows hold too few of a second class.
{% endfor %}
</figcaption></figure>
<figure><h3>Calibration</h3>{{ plots.calibration(details) }}
<figcaption>A calibrated model lies on the diagonal. The expected calibration error is
{{ fixed(scores.calibration_error) }}. The bars treat rows as independent.
</figcaption></figure>
<figure><h3>Confusion matrix</h3>{{ plots.confusion(details) }}
<figcaption>Shaded by the share of each true class.
{% if details.classes|length > plots.MOST_CLASSES %}These are the {{ plots.MOST_CLASSES }} commonest of
{{ details.classes|length }} classes.{% endif %}</figcaption></figure>
</div>
<div class="pair">
{{ importance(target) }}
{% if details.decision_curve %}
<figure class="narrow"><h3>Decision curve</h3>{{ plots.decision_curve(details.decision_curve) }}<figcaption>
<i class="key model"></i>Act on the model<br><i class="key own"></i>Act on everyone<br>
The model is of use at the thresholds where it lies above that line and above zero, which is acting on nobody.
</figcaption></figure>
{% endif %}
<figure>{{ by_threshold(details) if details.by_threshold else by_class(details) }}</figure>
</div>
<p class="note">{{ wording.about_score_tables(metrics) }}</p>
{% if metrics.acceptance is defined %}{{ acceptance(metrics.acceptance[target]) }}{% endif %}
{% endmacro %}
"""

_QUANTITIES = """
{% macro tiles(scores, details) %}
{% for key in outcome.compared %}{{ parts.tile(scores, key) }}{% endfor %}{{ parts.tile(scores, "coverage") }}
{% endmacro %}

{% macro note(target, scores, details) %}
The mean error is observed minus predicted. The prediction intervals are {{ significant(scores.interval_width) }} wide
on average. The relative squared error is the mean squared error over the variance of all the labels.
{% endmacro %}

{% macro figures(target, scores, details) %}
<div class="figures">
<figure><h3>Predicted against observed</h3>{{ plots.observed_means(details.by_prediction) }}
<figcaption>Each dot is a group of rows with like predictions, with the 95% interval of its mean. No single row is
drawn. A calibrated model lies on the diagonal.</figcaption></figure>
<figure><h3>Residuals by prediction</h3>{{ plots.residuals(details.by_prediction) }}
<figcaption>Observed minus predicted in the same groups: the mean, and one standard deviation to either side.
</figcaption></figure>
<figure><h3>Spread of the residuals</h3>{{ plots.residual_histogram(details.residuals) }}
<figcaption>A bar's area is its share of the rows. The two outer bars take in all that lies beyond them.
</figcaption></figure>
</div>
<div class="pair">{{ importance(target) }}</div>
{% endmacro %}
"""

_SURVIVAL = """
{% macro horizon(scores) %}{{ ("%g %s"|format(scores.horizon, scores.get("unit", "")))|trim }}{% endmacro %}

{% macro tiles(scores, details) %}
{{ parts.tile(scores, "c_index") }}
{% for key in ("brier", "observed_risk", "calibration_ratio") %}
{{ parts.tile(scores, key, " by " ~ horizon(scores)) }}
{% endfor %}
<div>Events<b>{{ hidden if scores.events is none else counted(scores.events) }}</b></div>
{% endmacro %}

{% macro note(target, scores, details) %}
The Brier score and the risks are those at the horizon, {{ target }} = {{ horizon(scores) }}, weighted for censoring.
The log-loss covers all of the follow-up.
{% endmacro %}

{% macro figures(target, scores, details) %}
<div class="pair">
<figure><h3>Survival by risk group</h3>{{ plots.risk_groups(details, target, scores.horizon) }}
{% if details.curves %}
<figcaption>Each group is named by its mean predicted risk at the horizon, which is the upright line. A curve steps at
the ends of the model's intervals. {{ wording.about_score_tables(metrics) }}</figcaption>
{% endif %}</figure>
<figure class="narrow"><h3>Calibration by {{ horizon(scores) }}</h3>{{ plots.observed_risks(details.calibration) }}
<figcaption>Each dot is a group of rows with like risks, with its 95% interval. A calibrated model lies on the diagonal.
</figcaption></figure>
{{ importance(target) }}
</div>
{% endmacro %}
"""

_OF_OUTCOME = {"classes": _CLASSES, "number": _QUANTITIES, "count": _QUANTITIES, "survival": _SURVIVAL}

_SCORES = """
{% macro importance(target) %}
{% if metrics.importance is defined and metrics.importance[target].columns %}
{% set ranked = metrics.importance[target] %}
<figure><h3>Which columns matter</h3>
{{ plots.importance(ranked.columns, outcome.rise_name, outcome.formats[outcome.loss_score].name) }}
<figcaption>Each column was shuffled within its site, on {{ counted(ranked.rows, "held-out row") }}.
{% if ranked.columns|length < schema.columns|length %}Only the {{ ranked.columns|length }} of
{{ counted(schema.columns|length, "column") }} with the largest {{ outcome.linear_name }} coefficients were tried.
{% endif %}
This shows what the model relies on, not what causes the outcome, and columns that say the same thing share the
credit.</figcaption></figure>
{% endif %}
{% endmacro %}

{% macro rivals(target) %}
{% set lines = tables.rival_lines(metrics, target) %}
{% set paired = outcome.compared|select("in", lines[0].scores.differences)|list %}
<h3>Other models on the same rows</h3>
<div class="scroll"><table><thead><tr><th>Model</th>
{% for key in outcome.compared %}<th>{{ outcome.formats[key].title }}</th>{% endfor %}
{% for key in paired %}<th>{{ "Joint minus this: " if loop.first else "" }}{{ outcome.formats[key].title }}</th>
{% endfor %}</tr></thead><tbody>
{% for line in [tables.overall_line(metrics, target, "Joint model")] + lines %}
<tr class="{{ 'total' if line.is_total else '' }}"><th>{{ line.title }}</th>
{% for key in outcome.compared %}<td>{{ outcome.formats[key].write(line.scores[key]) }}</td>{% endfor %}
{% for key in paired %}
{% if line.is_total %}<td></td>{% else %}
{% set change, write = line.scores.differences[key], outcome.formats[key].write_change %}
<td>{{ write(change.value) }}{{ parts.span(change.interval, write) }}</td>
{% endif %}
{% endfor %}</tr>
{% endfor %}
</tbody></table></div>
{% endmacro %}

{% set keys = outcome.compared + outcome.further_scores %}
{% if metrics.scores|length > 1 %}
{% if metrics.all_targets is defined %}
<div class="tiles">{% for key in ("hamming_loss", "exact_match", "semi_exact_match") %}
{{ parts.tile(metrics.all_targets, key) }}{% endfor %}</div>
<p class="note">Hamming loss is the share of labels predicted wrongly. Of the
{{ counted(metrics.all_targets.complete_rows, "row") }} with every label, an exact match has no mistake, and a
semi-exact match at most one.</p>
{% endif %}
{{ parts.score_table("Target", tables.target_lines(metrics), keys, "target") }}
{% endif %}

{% call(target) parts.each_target(metrics.scores|list) %}
{% set scores, details = metrics.scores[target], metrics.get("details", {}).get(target, {}) %}
{% if scores.rows is none %}<p>{{ wording.under_floor(metrics)|capitalize }} were scored, too few to show.</p>
{% elif not scores.rows %}<p>No scored row has this label.</p>
{% else %}
<div class="tiles">{{ tiles(scores, details) }}</div>
<h3>The joint model, overall and by site</h3>
{% set lines = [tables.overall_line(metrics, target)] + tables.site_lines(metrics, target) %}
{{ parts.score_table("Site", lines, keys, "site", has_events=details.get("positive") is not none) }}
<p class="note">Small figures are 95% intervals. {{ note(target, scores, details) }}</p>
{% if metrics.baselines is defined %}{{ rivals(target) }}{% endif %}
{{ figures(target, scores, details) }}
{% endif %}
{% endcall %}
"""


def held_out_scores(outcome: str) -> Section:
    """Give the section on the held-out scores, for the kind of outcome with this name."""
    return Section("scores", "Held-out scores", _ANY_KIND + _OF_OUTCOME.get(outcome, "") + _SCORES)


SUBGROUPS = Section(
    "subgroups",
    "Scores by subgroup",
    """
{% call(target) parts.each_target(metrics.scores|list) %}
{% set keys = (outcome.subgroup_scores or outcome.compared)|select("in", metrics.scores[target])|list %}
{% for column in metrics.subgroups %}
{% set lines = [tables.overall_line(metrics, target, "All")] + tables.subgroup_lines(metrics, target, column) %}
{{ parts.score_table(column, lines, keys, "subgroup", style="subgroups") }}
{% endfor %}
{% endcall %}
<p class="note">The joint model on held-out rows, with 95% intervals. A subgroup with few rows is not shown.</p>
""",
)

NOISY_SCORES = Section(
    "scores",
    "Scores",
    """
{% set scores = metrics.scores.values()|first %}
{% set drowned = tables.drowned_scores(scores) %}
{% set shown = dict(scores, **dict.fromkeys(drowned)) %}
<div class="tiles">{% for key in scores.intervals %}{{ parts.tile(shown, key) }}{% endfor %}</div>
<p class="note">{{ wording.about_noisy_scores(scores, drowned|length > 0) }}
{{ outcome.decision_rule(schema, metrics.settings.threshold)|join(" ") }}
A private run has no folds, no baselines and no figures of single sites.</p>
""",
)
