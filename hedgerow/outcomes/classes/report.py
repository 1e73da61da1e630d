"""What the report says about classes: its tables and figures, as Jinja macros, and its cautions."""

from hedgerow.errors import listing
from hedgerow.formatting import fixed, percent
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes.classes.scores import FEW_EVENTS

SITE_EFFECT = 0.05  # of AUC
LOW_SENSITIVITY = 0.5

MACROS = """
{% macro score_row(name, scores, binary, kind="") %}
<tr class="{{ kind }}"><th>{{ name }}
{% if scores and scores.rows and scores.few_events %}<span class="mark few">few events</span>{% endif %}</th>
{% if not scores or not scores.rows %}
<td colspan="{{ 9 if binary else 8 }}" class="quiet">
{{ "no scored rows" if scores else wording.withheld(metrics, name) }}</td>
{% else %}
<td>{{ counted(scores.rows) }}</td>
{% if binary %}<td>{{ hidden if scores.events is none else counted(scores.events) }}</td>{% endif %}
{% for key in ("accuracy", "balanced_accuracy") %}{{ score(scores, key, percent) }}{% endfor %}
{% for key in ("auc", "brier", "log_loss") %}{{ score(scores, key, fixed) }}{% endfor %}
{% for key in ("calibration_slope", "calibration_intercept") %}{{ score(scores, key, rough) }}{% endfor %}
{% endif %}
</tr>
{% endmacro %}

{% macro model_row(name, scores, kind="") %}
<tr class="{{ kind }}"><th>{{ wording.MODELS.get(name, name) }}</th>
{% for key in ("accuracy", "balanced_accuracy") %}<td>{{ percent(scores[key]) }}</td>{% endfor %}
{% for key in ("auc", "brier", "log_loss") %}<td>{{ fixed(scores[key]) }}</td>{% endfor %}
{% if scores.differences is undefined %}<td colspan="3"></td>{% else %}
{% for key in ("accuracy", "auc", "log_loss") %}
<td>{{ signed(scores.differences[key].value) }}{{ span(scores.differences[key].interval, signed) }}</td>
{% endfor %}
{% endif %}
</tr>
{% endmacro %}

{% macro baseline_table(target) %}
<div class="scroll"><table><thead><tr>
{{ heads("Model", "Accuracy", "Balanced accuracy", "AUC", "Brier score", "Log-loss") }}
{{ heads("Joint minus this: accuracy", "AUC", "Log-loss") }}
</tr></thead><tbody>
{{ model_row("model", metrics.scores[target], "total") }}
{% for name, scores in wording.other_models(metrics, target).items() %}{{ model_row(name, scores) }}{% endfor %}
</tbody></table></div>
{% endmacro %}

{% macro decision_table(details) %}
{% if details.by_threshold %}
{% set chosen = metrics.settings.threshold or 0.5 %}
<h3>Choosing a threshold</h3>
{% set head = heads("Threshold", "Sensitivity", "Specificity", "PPV", "NPV") %}
{% call(row) long_table(details.by_threshold, head, "tight") %}
<tr class="{{ 'chosen' if row.threshold == chosen else '' }}"><th>{{ rough(row.threshold) }}</th>
{% for key in ("sensitivity", "specificity", "ppv", "npv") %}
<td>{{ hidden if row.sensitivity is none and row.specificity is none else percent(row[key]) }}</td>
{% endfor %}</tr>
{% endcall %}
<p class="note">PPV and NPV, the predictive values, hold only at this prevalence.</p>
{% else %}
<h3>By class</h3>
{% call(row) long_table(details.by_class, heads("Class", "Rows", "Sensitivity", "PPV", "AUC"), "tight", "class") %}
<tr><th>{{ row["class"] }}</th><td>{{ hidden if row.rows is none else counted(row.rows) }}</td>
{% for key, form in (("sensitivity", percent), ("ppv", percent), ("auc", fixed)) %}
{% set column = details.confusion|map(attribute=details.classes.index(row["class"])) %}
{% set gaps = row.rows is none or key != "auc" and none in column %}
<td>{{ hidden if row[key] is none and gaps else form(row[key]) }}</td>
{% endfor %}</tr>
{% endcall %}
{% endif %}
{% endmacro %}

{% macro scores_of(target) %}
{% set scores, details = metrics.scores[target], metrics.details[target] %}
{% set binary = details.positive is not none %}
{% if scores.rows is none %}<p>{{ wording.under_floor(metrics)|capitalize }} were scored, too few to show.</p>
{% elif not scores.rows %}<p>No scored row has this label.</p>{% else %}
<div class="tiles">
{{ tile("Accuracy", scores, "accuracy", percent) }}{{ tile("AUC", scores, "auc", fixed) }}
{% if metrics.sites|length > 1 %}{{ tile("AUC within sites", scores, "auc_within_sites", fixed) }}{% endif %}
{{ tile("Brier score", scores, "brier", fixed) }}
{% if binary %}
{{ tile("Sensitivity", scores, "sensitivity", percent) }}{{ tile("Specificity", scores, "specificity", percent) }}
{% else %}{{ tile("Balanced accuracy", scores, "balanced_accuracy", percent) }}{% endif %}
</div>
<h3>The joint model, overall and by site</h3>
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
{% if metrics.baselines is defined %}<h3>Other models on the same rows</h3>{{ baseline_table(target) }}{% endif %}
<div class="figures">
<figure><h3>ROC curve</h3>{{ plots.roc(details) }}<figcaption>
{% for name in details.roc.sensitivities %}<i class="key {{ name }}"></i>{{ wording.MODELS.get(name, name) }}<br>
{%- else %}
The scored rows hold too few of a second class.
{% endfor %}
</figcaption></figure>
<figure><h3>Calibration</h3>{{ plots.calibration(details) }}
<figcaption>A calibrated model lies on the diagonal. The expected calibration error is
{{ fixed(scores.calibration_error) }}. The bars treat rows as independent.
{% if metrics.settings["min-category-count"] > 1 %}Bins with small counts are merged, or else left out.{% endif %}
</figcaption></figure>
<figure><h3>Confusion matrix</h3>{{ plots.confusion(details) }}
<figcaption>Shaded by the share of each true class.
{% if details.classes|length > plots.MOST_CLASSES %}These are the {{ plots.MOST_CLASSES }} commonest of
{{ details.classes|length }} classes.{% endif %}</figcaption></figure>
</div>
<div class="pair">
{{ importance_of(target, "Brier score") }}
{% if details.decision_curve is defined and details.decision_curve %}
<figure class="narrow"><h3>Decision curve</h3>{{ study_plots.decision_curve(details.decision_curve) }}<figcaption>
<i class="key model"></i>Act on the model<br><i class="key own"></i>Act on everyone<br>
The model is of use at the thresholds where it lies above that line and above zero, which is acting on nobody.
</figcaption></figure>
{% endif %}
<figure>{{ decision_table(details) }}</figure>
</div>
<p class="note">{{ wording.hidden_note(metrics) }}</p>
{% endif %}
{% endmacro %}

{% macro scores_of_all(targets) %}
<div class="tiles">{{ tile("Hamming loss", metrics.all_targets, "hamming_loss", fixed) }}
{{ tile("Exact match", metrics.all_targets, "exact_match", percent) }}
{{ tile("Semi-exact match", metrics.all_targets, "semi_exact_match", percent) }}</div>
<p class="note">Hamming loss is the share of labels predicted wrongly. Of the
{{ counted(metrics.all_targets.complete_rows, "row") }} with every label, an exact match has no mistake, and a
semi-exact match at most one.</p>
{% set head = heads("Target", "Rows", "Accuracy", "Hamming loss", "Balanced accuracy", "AUC", "Brier score") %}
{% call(target) long_table(targets, head, noun="target") %}
{% set scores = metrics.scores[target] %}
<tr><th>{{ target }}</th><td>{{ counted(scores.rows) }}</td>{{ score(scores, "accuracy", percent) }}
{{ score(scores, "hamming_loss", fixed) }}{{ score(scores, "balanced_accuracy", percent) }}
{{ score(scores, "auc", fixed) }}{{ score(scores, "brier", fixed) }}</tr>
{% endcall %}
{% endmacro %}
"""


def few_events(metrics: Json, target: str) -> str:
    sites = {name: site["scores"][target] for name, site in metrics["site_scores"].items() if site}
    sparse = [name for name, scores in sites.items() if scores["rows"] and scores["few_events"]]
    if not sparse and not (metrics["scores"][target]["rows"] and metrics["scores"][target]["few_events"]):
        return ""
    unit = "groups" if metrics["settings"]["group"] else "rows"
    where = f"At {listing(sparse, most=4)}" if sparse else "Over all the sites"
    return (
        f"{where}, a class of {target!r} has fewer than {FEW_EVENTS} scored {unit}. "
        "AUC, balanced accuracy and calibration are unreliable there."
    )


def site_effect(metrics: Json, target: str) -> str:
    overall, within = (metrics["scores"][target][name] for name in ("auc", "auc_within_sites"))
    if overall is None or within is None or overall - within < SITE_EFFECT:
        return ""
    return (
        f"The AUC for {target!r} is {fixed(overall)} overall but {fixed(within)} within sites. "
        "Part of the overall figure comes from telling the sites apart."
    )


def low_sensitivity(metrics: Json, target: str) -> str:
    sensitivity = metrics["scores"][target].get("sensitivity")
    if sensitivity is None or sensitivity >= LOW_SENSITIVITY:
        return ""
    found = f"only {percent(sensitivity, 0)}" if sensitivity else "none"
    return (
        f"At a threshold of {metrics['settings']['threshold'] or 0.5:g} the model finds {found} "
        f"of the rows where {target!r} is {metrics['details'][target]['positive']!r}. A lower --threshold finds more."
    )


def beaten(metrics: Json, target: str) -> str:
    for name, title in (("majority", "majority class"), ("logistic", "federated logistic regression")):
        baseline = metrics.get("baselines", {}).get(target, {}).get(name)
        if baseline and (interval := baseline["differences"]["log_loss"]["interval"]) and interval[0] > 0:
            return (
                f"For {target!r}, the baseline \N{LEFT DOUBLE QUOTATION MARK}{title}"
                f"\N{RIGHT DOUBLE QUOTATION MARK} has the better log-loss: {fixed(baseline['log_loss'])} "
                f"against {fixed(metrics['scores'][target]['log_loss'])}."
            )
    return ""
