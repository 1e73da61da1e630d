"""The sections on the scores of a model, or of an existing risk score.

The tables follow from the scores that a kind of outcome declares, so every kind gets them. A built-in kind also has a
template here that adds its headline scores, its first plots, a note under its table of sites, and any further figures.
"""

from hedgerow.report.sections.frame import Section

# What any kind gets. A kind's own template comes after this one, and defines again the macros that it has more for.
_ANY_KIND = """
{% macro tiles(scores, details) %}
{% for key in outcome.compared %}{{ parts.tile(scores, key) }}{% endfor %}
{% endmacro %}
{% macro first_figures(target, scores, details) %}{% endmacro %}
{% macro note(target, scores, details) %}{% endmacro %}
{% macro figures(target, scores, details) %}{% endmacro %}
"""

_CLASSES = """
{% macro tiles(scores, details) %}
{{ parts.tile(scores, "auc") }}
{% if metrics.sites|length > 1 %}{{ parts.tile(scores, "auc_within_sites") }}{% endif %}
{% if details.positive is none %}{{ parts.tile(scores, "accuracy") }}{% endif %}
{% if details.by_cutoff is undefined %}
{% for key in ("calibration_slope", "calibration_intercept", "brier") %}{{ parts.tile(scores, key) }}{% endfor %}
{% endif %}
{% endmacro %}

{% macro first_figures(target, scores, details) %}
<div class="figures">
<figure><h3>ROC curve</h3>{{ plots.roc(details) }}<figcaption>
{% if details.roc.sensitivities %}The AUC is the area under this curve: the chance that a row of a class is ranked above
a row outside it. Guessing gives 0.5.{% else %}The scored rows hold too few of a second class.{% endif %}
</figcaption></figure>
{% if details.by_cutoff is defined %}{{ of_points(scores, details) }}{% else %}
<figure><h3>Calibration</h3>{{ plots.calibration(details) }}
<figcaption>Each dot is an equal share of the rows, with a 95% interval that takes them as independent. True
probabilities lie on the diagonal.</figcaption></figure>
{% if details.decision_curve %}
<figure><h3>Net benefit</h3>{{ plots.decision_curve(details.decision_curve) }}<figcaption>
<i class="key model"></i>Act on the prediction<br><i class="key own"></i>Act on everyone<br>
The prediction is of use where its curve lies above both acting on everyone and zero, which is acting on nobody.
</figcaption></figure>
{% endif %}
{% endif %}
</div>
{% endmacro %}

{% macro of_points(scores, details) %}
{% if details.by_score %}
<figure><h3>Observed risk</h3>{{ score_plots.risk_by_points(details.by_score, metrics.evaluation.column) }}
<figcaption>Each dot is an equal share of the rows, as far as ties allow, with its 95% interval.</figcaption></figure>
{% endif %}
{% if scores.events %}
<figure><h3>Net benefit</h3>{{ score_plots.benefit_of_cutoffs(details.by_cutoff, scores.events / scores.rows) }}
<figcaption>{% for style, line in score_plots.drawn_cutoffs(details.by_cutoff) %}
<i class="key {{ style }}"></i>Act from {{ "%g"|format(line.cutoff) }}<br>{% endfor %}
<i class="key own"></i>Act on everyone<br>At each threshold, the highest line is the best of these rules.
</figcaption></figure>
{% endif %}
{% endmacro %}

{% macro note(target, scores, details) %}
{% if details.positive is none %}
AUC is the mean over the classes present, each against the rest. Calibration is that of the top class's probability.
{% else %}
An event is a row where {{ target }} is “{{ details.positive }}”.
{% endif %}
{% if details.by_cutoff is undefined %}
A slope below 1 means probabilities that are too extreme, and an intercept above 0 probabilities that are too low.
{% endif %}
{% endmacro %}

{% macro by_threshold(details) %}
{% set chosen, is_points = metrics.settings.threshold or 0.5, details.by_cutoff is defined %}
<h3>Choosing a {{ "cut-off" if is_points else "threshold" }}</h3>
{% set head = parts.heads("At least" if is_points else "Threshold", "Sensitivity", "Specificity", "PPV", "NPV") %}
{% call(line) parts.long_table(details.by_cutoff if is_points else details.by_threshold, head, "tight") %}
<tr class="{{ 'chosen' if line.get('threshold') == chosen else '' }}">
<th>{{ "%g"|format(line.cutoff) if is_points else fixed(line.threshold, 2) }}</th>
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
<div class="pair">
<figure>{{ by_class(details) if details.positive is none else by_threshold(details) }}</figure>
{% if details.confusion is defined %}
<figure class="narrow"><h3>Confusion matrix</h3>{{ plots.confusion(details) }}
<figcaption>Shaded by the share of each true class.
{% if details.classes|length > plots.MOST_CLASSES %}These are the {{ plots.MOST_CLASSES }} commonest of
{{ details.classes|length }} classes.{% endif %}</figcaption></figure>
{% endif %}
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

{% macro first_figures(target, scores, details) %}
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

{% macro first_figures(target, scores, details) %}
<div class="pair">
<figure><h3>Survival by risk group</h3>{{ plots.risk_groups(details, target, scores.horizon) }}
{% if details.curves %}
<figcaption>Each group is named by its mean predicted risk at the horizon, which is the upright line. A curve steps at
the ends of the model's intervals. {{ wording.about_score_tables(metrics) }}</figcaption>
{% endif %}</figure>
<figure class="narrow"><h3>Calibration by {{ horizon(scores) }}</h3>{{ plots.observed_risks(details.calibration) }}
<figcaption>Each dot is a group of rows with like risks, with its 95% interval. A calibrated model lies on the diagonal.
</figcaption></figure>
</div>
{% endmacro %}
"""

_OF_OUTCOME = {"classes": _CLASSES, "number": _QUANTITIES, "count": _QUANTITIES, "survival": _SURVIVAL}

_SUMMARY = """
{% if metrics.scores|length > 1 %}
{{ parts.score_table("Target", tables.target_lines(metrics), tables.score_keys(metrics), "target") }}
{% endif %}
{% call(target) parts.each_target(metrics.scores|list) %}
{% set scores, details = metrics.scores[target], metrics.get("details", {}).get(target, {}) %}
{% if scores.rows is none %}<p>{{ wording.under_floor(metrics)|capitalize }} were scored, too few to show.</p>
{% elif not scores.rows %}<p>No scored row has this label.</p>
{% else %}
{% set lines = headlines.of_target(metrics, target) %}
<div class="answer {{ 'fault' if lines|selectattr('is_fault')|list else '' }}">
{% for line in lines %}<p><b>{{ line.topic }}:</b> {{ line.text }}</p>{% endfor %}</div>
<div class="tiles">{{ tiles(scores, details) }}</div>
{{ first_figures(target, scores, details) }}
{% endif %}
{% endcall %}
"""

_SCORES = """
{% macro across_sites(target, pooled) %}
<div class="figures">
{% for key, each in pooled.items() %}
{% set format = outcome.formats[key] %}
<figure><h3>{{ format.title }}</h3>
{{ score_plots.across_sites(tables.site_lines(metrics, target), key, each, format.title) }}
<figcaption>The average of {{ counted(each.sites, "site") }} is {{ format.write(each.value) }}
({{ format.write(each.interval[0]) }} to {{ format.write(each.interval[1]) }}), and I² is
{{ percent(each.i_squared, 0) }}. A new site can expect {{ format.write(each.prediction_interval[0]) }} to
{{ format.write(each.prediction_interval[1]) }}.</figcaption></figure>
{% endfor %}
</div>
<p class="note">These are random-effects meta-analyses of the sites that show the score, with 95% intervals, which are
cut at the edges of a plot. I² is the share of the sites' spread that chance does not explain.</p>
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

{% if metrics.scores|length > 1 %}
{% if metrics.all_targets is defined %}
<div class="tiles">{% for key in ("hamming_loss", "exact_match", "semi_exact_match") %}
{{ parts.tile(metrics.all_targets, key) }}{% endfor %}</div>
<p class="note">Hamming loss is the share of labels predicted wrongly. Of the
{{ counted(metrics.all_targets.complete_rows, "row") }} with every label, an exact match has no mistake, and a
semi-exact match at most one.</p>
{% endif %}
{% endif %}

{% call(target) parts.each_target(metrics.scores|list) %}
{% set scores, details = metrics.scores[target], metrics.get("details", {}).get(target, {}) %}
{% if scores.rows %}
{% set lines = [tables.overall_line(metrics, target)] + tables.site_lines(metrics, target) %}
{{ parts.score_table("Site", lines, tables.score_keys(metrics), "site", details.get("positive") is not none) }}
<p class="note">Small figures are 95% intervals. {{ note(target, scores, details) }}
{{ wording.about_site_scores(metrics) }}</p>
{% if target in metrics.get("meta_analysis", ()) %}{{ across_sites(target, metrics.meta_analysis[target]) }}{% endif %}
{% if metrics.baselines is defined %}{{ rivals(target) }}{% endif %}
{{ figures(target, scores, details) }}
{% else %}<p>It has no scores to show.</p>
{% endif %}
{% endcall %}
"""


def summary(outcome: str) -> Section:
    """Give the section that opens a report on predictions, for the kind of outcome with this name."""
    return Section("summary", "Discrimination and calibration", _ANY_KIND + _OF_OUTCOME.get(outcome, "") + _SUMMARY)


def scores_by_site(outcome: str, title: str) -> Section:
    """Give the section that has the scores in full, for the kind of outcome with this name."""
    return Section("scores", title, _ANY_KIND + _OF_OUTCOME.get(outcome, "") + _SCORES)


COLUMNS = Section(
    "columns",
    "What the model relies on",
    """
{% call(target) parts.each_target(metrics.importance|list) %}
{% set ranked, curves = metrics.importance[target], metrics.get("response_curves", {}).get(target) %}
{% if ranked.columns %}
<div class="pair"><figure>
{{ plots.importance(ranked.columns, outcome.rise_name, outcome.formats[outcome.loss_score].name) }}</figure>
<p class="note">Each column was shuffled within its site, on {{ counted(ranked.rows, "held-out row") }}. The lines are
95% intervals.
{% if ranked.columns|length < schema.columns|length %}A first, smaller trial chose {{ ranked.columns|length }} of the
{{ counted(schema.columns|length, "column") }} to be measured.
{% endif %}
This shows what the model relies on, and not what causes the outcome. Columns that say the same thing share the
credit.</p></div>
{% else %}<p>Too few rows were scored to tell.</p>{% endif %}
{% if curves %}
{% set ticks = score_plots.response_ticks(curves) %}
<div class="figures">{% for curve in curves %}
<figure><h3>{{ curve.column }}</h3>
{{ score_plots.response(curve, ticks, wording.response_title(metrics, target, curve)) }}</figure>
{% endfor %}</div>
<p class="note">Each plot shows how the saved model's mean prediction changes when one column alone does. The mean is
over made-up rows with typical values of the other columns, so it shows nobody's row. Trust its shape more than its
level.</p>
{% endif %}
{% endcall %}
""",
)

SUBGROUPS = Section(
    "subgroups",
    "Scores by subgroup",
    """
{% call(target) parts.each_target(metrics.scores|list) %}
{% set keys = tables.score_keys(metrics, outcome.subgroup_scores)|select("in", metrics.scores[target])|list %}
{% for column in metrics.subgroups %}
{% set lines = [tables.overall_line(metrics, target, "All")] + tables.subgroup_lines(metrics, target, column) %}
{{ parts.score_table(column, lines, keys, "subgroup", style="subgroups") }}
{% endfor %}
{% endcall %}
<p class="note">Small figures are 95% intervals. A subgroup with few rows is not shown.</p>
""",
)

NOISY_SCORES = Section(
    "scores",
    "Scores",
    """
{% set scores = metrics.scores.values()|first %}
{% set drowned = tables.drowned_scores(scores) %}
{% set shown = dict(scores, **dict.fromkeys(drowned)) %}
<div class="tiles">{% for key in tables.noisy_keys(scores) %}{{ parts.tile(shown, key) }}{% endfor %}</div>
<p class="note">{{ wording.about_noisy_scores(scores, drowned|length > 0) }}
{{ outcome.decision_rule(schema, metrics.settings.threshold)|join(" ") }}
A private run has no folds, no baselines and no figures of single sites.</p>
""",
)
