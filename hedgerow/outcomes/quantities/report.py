"""What the report says about numbers and counts: its tables and figures, as Jinja macros, and its cautions."""

from hedgerow.formatting import percent, significant
from hedgerow.numerics.intervals import Json

LEAST_COVERAGE = 0.87

MACROS = """
{% set shown = (["deviance"] if metrics.settings.outcome == "count" else []) + ["rmse", "mae", "r2"] %}
{% set titles = {"deviance": "Poisson deviance", "rmse": "RMSE", "mae": "MAE", "r2": "R squared",
  "mean_error": "Mean error", "coverage": "90% intervals cover"} %}
{% set forms = {"deviance": significant, "rmse": significant, "mae": significant, "r2": fixed,
  "mean_error": significant, "coverage": percent} %}

{% macro scores_of(target) %}
{% set scores, details = metrics.scores[target], metrics.details[target] %}
{% call if_scored(scores) %}
<div class="tiles">{% for key in shown + ["coverage"] %}
{{ tile(titles[key], scores, key, forms[key]) }}{% endfor %}</div>
{{ site_table(target, shown + ["mean_error", "coverage"], titles, forms) }}
<p class="note">Small figures are 95% intervals. The mean error is observed minus predicted. The prediction intervals
are {{ significant(scores.interval_width) }} wide on average. The relative squared error is the mean squared error over
the variance of all the labels.</p>
{{ model_table(target, shown, [shown[0], "r2"], titles, forms) }}
<div class="figures">
<figure><h3>Predicted against observed</h3>{{ outcome_plots.observed(details.by_prediction) }}
<figcaption>Each dot is a group of rows with like predictions, with the 95% interval of its mean. No single row is
drawn. A calibrated model lies on the diagonal.</figcaption></figure>
<figure><h3>Residuals by prediction</h3>{{ outcome_plots.residuals(details.by_prediction) }}
<figcaption>Observed minus predicted in the same groups: the mean, and one standard deviation to either side.
</figcaption></figure>
<figure><h3>Spread of the residuals</h3>{{ outcome_plots.histogram(details.residuals) }}
<figcaption>A bar's area is its share of the rows. The two outer bars stop at the median of their tails.
</figcaption></figure>
</div>
<div class="pair">{{ importance_of(target) }}</div>
{% endcall %}
{% endmacro %}

{% macro scores_of_all(targets) %}{{ target_table(targets, shown + ["coverage"], titles, forms) }}{% endmacro %}
"""


def poor_coverage(metrics: Json, target: str) -> str:
    scores = metrics["scores"][target]
    if not (interval := scores["intervals"]["coverage"]) or interval[1] >= LEAST_COVERAGE:
        return ""
    return (
        f"The 90% prediction intervals of {target!r} cover only {percent(scores['coverage'], 0)} of the scored rows. "
        "These rows differ from those that the model was fitted on, so read its intervals as too narrow for them."
    )


def beaten(metrics: Json, target: str) -> str:
    key, score = ("deviance", "deviance") if metrics["settings"]["outcome"] == "count" else ("rmse", "RMSE")
    for name, title in (("mean", "the mean of the labels"), ("linear", "the federated linear model")):
        baseline = metrics.get("baselines", {}).get(target, {}).get(name)
        if baseline and (interval := baseline["differences"][key]["interval"]) and interval[0] > 0:
            return (
                f"For {target!r}, {title} has the better {score}: {significant(baseline[key])} against "
                f"{significant(metrics['scores'][target][key])}."
            )
    return ""
