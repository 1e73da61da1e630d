"""What the report says about follow-up times: its tables and figures, as Jinja macros, and its cautions."""

from hedgerow.errors import listing
from hedgerow.formatting import fixed, percent
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes.survival.scores import FEW_EVENTS

MISCALIBRATION = 1.1  # a ratio of risks that is worth a caution

MACROS = """
{% set titles = {"c_index": "C-index", "brier": "Brier score", "log_loss": "Log-loss", "observed_risk": "Observed risk",
  "calibration_ratio": "Observed over predicted"} %}
{% set forms = {"c_index": fixed, "brier": fixed, "log_loss": fixed, "observed_risk": percent,
  "calibration_ratio": rough} %}

{% macro scores_of(target) %}
{% set scores, details = metrics.scores[target], metrics.details[target] %}
{% call if_scored(scores) %}
{% set horizon = ("%g %s"|format(scores.horizon, scores.get("unit", "")))|trim %}
<div class="tiles">{{ tile("C-index", scores, "c_index", fixed) }}
{% for key in ("brier", "observed_risk", "calibration_ratio") %}
{{ tile(titles[key] ~ " by " ~ horizon, scores, key, forms[key]) }}
{% endfor %}
<div>Events<b>{{ hidden if scores.events is none else counted(scores.events) }}</b></div></div>
{{ site_table(target, titles|list, titles, forms) }}
<p class="note">Small figures are 95% intervals. The Brier score and the risks are those at the horizon,
{{ target }} = {{ horizon }}, weighted for censoring. The log-loss covers all of the follow-up.</p>
{{ model_table(target, ["c_index", "brier", "log_loss"], ["c_index", "brier", "log_loss"], titles, forms) }}
<div class="figures">
<figure><h3>Survival by risk group</h3>{{ outcome_plots.survival(details.curves, target, scores.horizon) }}
<figcaption>
{% for curve in details.curves %}<i class="key {{ outcome_plots.curve_style(loop.index0, loop.length) }}"></i>
{{- counted(curve.rows, "row") }} with a mean predicted risk of {{ percent(curve.risk, 0) }}<br>
{% else %}Too few events were scored for a curve.
{% endfor %}
Each curve steps at the ends of the model's intervals. The upright line is the horizon.</figcaption></figure>
<figure><h3>Calibration by {{ horizon }}</h3>{{ outcome_plots.risks(details.calibration) }}
<figcaption>Each dot is a group of rows with like risks, with its 95% interval. A calibrated model lies on the diagonal.
</figcaption></figure>
</div>
<div class="pair">{{ importance_of(target) }}</div>
{% endcall %}
{% endmacro %}

{% macro scores_of_all(targets) %}{{ target_table(targets, titles|list, titles, forms) }}{% endmacro %}
"""


def few_events(metrics: Json, target: str) -> str:
    sites = {name: site["scores"][target] for name, site in metrics["site_scores"].items() if site}
    sparse = [name for name, scores in sites.items() if scores["rows"] and scores["few_events"]]
    if not sparse and not (metrics["scores"][target]["rows"] and metrics["scores"][target]["few_events"]):
        return ""
    where = f"At {listing(sparse, most=4)}" if sparse else "Over all the sites"
    return f"{where}, {target!r} has fewer than {FEW_EVENTS} scored events. Its scores are unreliable there."


def miscalibrated(metrics: Json, target: str) -> str:
    scores = metrics["scores"][target]
    if scores["rows"] and scores["brier"] is None:
        return f"Too few rows of {target!r} are followed to the horizon of {scores['horizon']:g} to score it there."
    interval = scores["intervals"]["calibration_ratio"]
    if not interval or (interval[0] < MISCALIBRATION and interval[1] > 1 / MISCALIBRATION):
        return ""
    return (
        f"By a {target!r} of {scores['horizon']:g}, the model predicts a risk of {percent(scores['mean_risk'])} where "
        f"{percent(scores['observed_risk'])} is observed. `hedgerow adapt` corrects that for one site."
    )


def beaten(metrics: Json, target: str) -> str:
    for name, title in (("overall", "the overall survival curve"), ("linear", "the federated linear model")):
        baseline = metrics.get("baselines", {}).get(target, {}).get(name)
        if baseline and (interval := baseline["differences"]["log_loss"]["interval"]) and interval[0] > 0:
            return (
                f"For {target!r}, {title} has the better log-loss: {fixed(baseline['log_loss'])} against "
                f"{fixed(metrics['scores'][target]['log_loss'])}."
            )
    return ""
