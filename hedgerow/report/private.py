"""The report of a differentially private training run. The guarantee comes first."""

import math

from hedgerow.formatting import HIDDEN
from hedgerow.numerics.intervals import Json

TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auc": "AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R squared",
}
ABOUT_SIMULATION = (
    "This run was a simulation. The guarantee does not cover the sites' own files, in the folder beside this one."
)

COHORT_METHODS = (
    "No rows were pooled. The sites agreed their columns, ranges and categories in a codebook, and clipped their "
    "numbers to its ranges. They added discrete Gaussian noise from OpenDP to their counts, to their sums of values "
    "and squares, and to the histograms of 64 cells that give the medians and quartiles."
)


def is_drowned(scores: Json, key: str) -> bool:
    """Whether a score's interval is so wide that its estimate would only mislead.

    >>> [is_drowned({"auc": auc, "intervals": {"auc": [0.8, 1.0]}}, "auc") for auc in (0.9, 1.0)]
    [False, True]
    """
    low, high = scores["intervals"][key]
    if key in ("rmse", "mae"):
        return bool(high > 3 * low)
    widest = 0.1 if scores[key] == 1 else 1 if key == "r2" else 0.6  # noise can push an estimate to its limit
    return bool(high - low > widest)


def about_scores(scores: Json) -> str:
    """What to bear in mind about a private run's scores."""
    drowned = any(is_drowned(scores, key) for key in scores["intervals"])
    return (
        "The scores come from noisy counts of the training rows, so they may be a little too good. Their 95% intervals "
        "include the noise."
        + " It can hide a few large errors, so the true RMSE may lie well above the estimate." * ("rmse" in scores)
        + " An estimate that it drowns is left out." * drowned
    )


def about_cohort(margins: Json) -> str:
    """How far the noise may have moved the figures of a cohort table."""
    means = [f"{own['all']:.2g} for {name}" for name, own in margins["mean"].items() if "all" in own]
    return (
        f"Every figure has noise. 19 times in 20, a count is within {math.ceil(margins['count']):,} of the truth"
        + (f", and a mean of all rows within {', '.join(means)}" if means else "")
        + f". A subgroup's means are rougher, and metrics.json has their margins. {HIDDEN} marks a figure that the "
        "noise would drown. Missing cells have a line only if they are more than a count's margin."
    )


GUARANTEE = """
{% macro guarantee(privacy) %}
<section id="privacy"><h2>Privacy guarantee</h2>
<div class="answer gain"><strong>{{ "Epsilon %g, delta %g"|format(privacy.epsilon, privacy.delta) }}</strong>
{{ privacy.statement }}</div>
<p class="note">The loss is rho = {{ "%g"|format(privacy.rho) }} in zero-concentrated differential privacy, spent on
{% for tag, share in privacy.shares.items() %}
{{ tag }} ({{ percent(share, 0) }}){{ "." if loop.last else "," }}
{% endfor %}
{{ "The sites shared the noise under their masks." if privacy.shared_noise else "Each site added all the noise." }}
{{ "" if metrics.deployed else private.ABOUT_SIMULATION }}</p></section>
{% endmacro %}
"""

PAGE = """
{% set target, scores = metrics.scores.items()|first %}
{% set title %}Predicting {{ target }} at {{ counted(metrics.sites|length, "site") }}{% endset %}
{% call page_of(title) %}
<header><p class="kicker">Hedgerow report, with differential privacy</p><h1>{{ title }}</h1>
<p class="quiet">About {{ counted(schema.rows, "person" if metrics.settings.group else "row") }} ·
{{ counted(schema.columns|length, "column") }} · model <code>{{ metrics.model_id }}</code></p></header>
{{ guarantee(metrics.privacy) }}

<section id="scores"><h2>Scores</h2>
<div class="tiles">{% for key in scores.intervals %}
{{ tile(private.TITLES[key], dict(scores, **{key: None}) if private.is_drowned(scores, key) else scores, key,
 significant if key in ("rmse", "mae") else fixed) }}
{% endfor %}</div>
<p class="note">{{ private.about_scores(scores) }}
{{ outcome.decision_rule(schema, metrics.settings.threshold)|join(" ") }}
A private run has no folds, no baselines and no figures of single sites.</p>
{% if metrics.warnings %}
<ul class="warnings">{% for warning in metrics.warnings %}<li>{{ warning }}</li>{% endfor %}</ul>
{% endif %}
</section>

<section id="methods"><h2>Methods</h2>
<p>The sites agreed their columns, ranges and categories in a codebook beforehand. They clipped what each row adds to a
sum, and added discrete Gaussian noise from OpenDP before sending it. {{ description }} The run took
{{ counted(metrics.rounds, "round") }}, and a site sent at most {{ size(metrics.bytes_per_site) }}.</p></section>

{{ audit_trail() }}
{% endcall %}
"""
