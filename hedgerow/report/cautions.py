"""Checks a model's scores, and words what a reader should know before trusting them.

A check takes the metrics and a target's name. It gives one warning about that target, or an empty string.
"""

from collections.abc import Callable
from functools import partial

from scipy.special import ndtri

from hedgerow.errors import listing
from hedgerow.formatting import counted, fixed, percent
from hedgerow.jobs.results import EXTERNAL, Validation
from hedgerow.numerics.intervals import NORMAL_QUANTILE, Json
from hedgerow.outcomes import KINDS
from hedgerow.outcomes.scorer import FEW_EVENTS
from hedgerow.report import wording
from hedgerow.settings import Settings

Check = Callable[[Json, str], str]

# The smallest faults that would change how someone uses a model, and so are worth a warning.
_SITE_EFFECT = 0.05  # of AUC
_FEW_GROUPS = 20
_LOW_SENSITIVITY = 0.5
_LEAST_COVERAGE = 0.87  # of a 90% prediction interval
_RISK_RATIO = 1.1  # observed over predicted, or the reverse
_CALIBRATION = {"calibration_intercept": (0.0, 0.2), "calibration_slope": (1.0, 0.3)}  # the ideal, and how far from it
_FALSE_ALARM_RATE = 0.05  # of miscalibration, for a run, over all its sites and targets
# Held-out scores of mere noise tend to fall a little under a half, so a site's AUC must be clearly under it: below
# this value, and by twice its 95% margin.
_REVERSED_AUC = 0.35
_REVERSED_SCORE = 0.45  # nothing is held out from an existing score

# Past these, a warning counts what it does not name.
_MOST_TARGETS = 3
_MOST_DESCRIBED_SITES = 3
_MOST_REVERSED_SITES = 5


def score_warnings(validation: Validation, settings: Settings) -> list[str]:
    """Word the faults of the data that only the scores show. `metrics.json` keeps them among its `warnings`."""
    return [*_worse_than_chance(validation), *_unscored_subgroups(validation, settings)]


def _worse_than_chance(validation: Validation) -> list[str]:
    aucs = {target: scores.get("auc") for target, scores in validation.overall.scores.items()}
    backwards = [target for target, auc in aucs.items() if auc is not None and auc < _REVERSED_SCORE]
    if backwards and validation.design == "existing score":
        return [
            f"Higher values of the score go with fewer events of {listing(backwards)}. If that is how it is meant, "
            "turn it round with --derive, as in 'risk=-SCORE' or 'risk=1-SCORE', or name the event with --positive."
        ]
    reversed_sites: dict[str, list[str]] = {}
    for site, sheet in validation.sites.items():
        for target, scores in sheet.scores.items() if sheet else ():
            auc, interval = scores.get("auc"), scores.get("intervals", {}).get("auc")
            if auc is not None and interval and auc < _REVERSED_AUC and auc + 2 * (interval[1] - auc) < 0.5:
                reversed_sites.setdefault(target, []).append(f"{site!r} (AUC {auc:.2f})")
    return [
        f"The model ranks the target {target!r} far worse than chance at site "
        f"{', '.join(sites[:_MOST_REVERSED_SITES])}. Check whether its classes are swapped there."
        for target, sites in reversed_sites.items()
    ]


def _unscored_subgroups(validation: Validation, settings: Settings) -> list[str]:
    if settings.by and validation.design == "none":
        return ["Nothing was scored, so --by has no effect. Use --folds 5, or `hedgerow describe --by`."]
    found = []
    for column, subgroups in validation.subgroups.items():
        hidden = [name for name, scores in subgroups.items() if scores is None]
        if hidden:
            found.append(
                f"Of --by {column!r}, {listing(hidden)} {'has' if len(hidden) == 1 else 'have'} too few scored rows to "
                "be shown. Joining rare values to another with --recode may avoid that."
            )
    return found


def cautions(metrics: Json) -> list[str]:
    """Word the limits of the scores themselves. The report, the terminal and `evaluate` add them to the warnings."""
    found = []
    for check in (_unscored, *_CHECKS.get(metrics["settings"]["outcome"], (_beaten,))):
        answers = [check(metrics, target) for target in metrics["scores"]]
        sentences = [answer for answer in answers if answer]
        others = len(sentences) - _MOST_TARGETS
        found += sentences[:_MOST_TARGETS]
        if others > 0:
            found[-1] += f" The same holds for {counted(others, 'more target')}."
    found += metrics["validation"].get("notes", [])
    return found + [sentence for sentence in (_few_groups(metrics), _unconverged_baseline(metrics)) if sentence]


def _few_groups(metrics: Json) -> str:
    groups = metrics["validation"].get("groups")
    if groups and groups == metrics["validation"]["rows"]:
        return (
            f"No two scored rows share a value of the group column {metrics['settings']['group']!r}, or the files lack "
            "it, so the intervals take the rows as independent."
        )
    if groups and groups < _FEW_GROUPS:
        return f"The scored rows fall in only {counted(groups, 'group')}, so the scores are rough."
    return ""


def _unconverged_baseline(metrics: Json) -> str:
    name = KINDS[metrics["settings"]["outcome"]].linear_name
    fit = metrics["validation"].get(name)
    if not fit or fit["converged"]:
        return ""
    return (
        f"The {name} baseline had not converged within its {fit['sums']} exchanges, "
        f"so {'logistic regression' if name == 'logistic' else 'that model'} may do somewhat better than shown."
    )


def _unscored(metrics: Json, target: str) -> str:
    rows = metrics["scores"][target]["rows"]
    if rows:
        return ""
    way_out = " With so few labels or groups, use --folds 5." if metrics["validation"]["design"] == "hold-out" else ""
    if rows is None:
        floor = wording.under_floor(metrics)
        return f"The scores for {target!r} rest on {floor}, so min-category-count hides them.{way_out}"
    return f"No scored row has a label for {target!r}.{way_out}"


def _beaten(metrics: Json, target: str, key: str = "") -> str:
    """Warn if a baseline across the sites is clearly better on the deciding score, or on a `key` that follows it."""
    kind = KINDS[metrics["settings"]["outcome"]]
    deciding, smallest_gain = next(iter(kind.deciding.items()))
    key = key or deciding
    score = kind.formats[key]
    for name in (kind.null_name, kind.linear_name):
        baseline = metrics.get("baselines", {}).get(target, {}).get(name)
        interval = baseline and baseline["differences"][key]["interval"]
        if interval and all(end / smallest_gain < 0 for end in interval):
            return (
                f"For {target!r}, the baseline “{wording.model_title(name).lower()}” has the better {score.name}: "
                f"{score.write(baseline[key])} against {score.write(metrics['scores'][target][key])}."
            )
    return ""


def _site_scores(metrics: Json, target: str) -> dict[str, Json]:
    return {name: site["scores"][target] for name, site in metrics["site_scores"].items() if site}


def _where_events_are_few(metrics: Json, target: str) -> str:
    """Start a sentence with the sites that have few events, if any has."""
    sparse = [name for name, scores in _site_scores(metrics, target).items() if scores["rows"] and scores["few_events"]]
    if sparse:
        return f"At {listing(sparse, most=4)}"
    overall = metrics["scores"][target]
    return "Over all the sites" if overall["rows"] and overall["few_events"] else ""


def _few_of_a_class(metrics: Json, target: str) -> str:
    where = _where_events_are_few(metrics, target)
    if not where:
        return ""
    unit = "groups" if metrics["settings"]["group"] else "rows"
    return (
        f"{where}, a class of {target!r} has fewer than {FEW_EVENTS} scored {unit}. "
        "AUC, balanced accuracy and calibration are unreliable there."
    )


def _few_events(metrics: Json, target: str) -> str:
    where = _where_events_are_few(metrics, target)
    if not where:
        return ""
    return f"{where}, {target!r} has fewer than {FEW_EVENTS} scored events. Its scores are unreliable there."


def _site_effect(metrics: Json, target: str) -> str:
    overall, within = metrics["scores"][target]["auc"], metrics["scores"][target].get("auc_within_sites")
    if len(metrics["site_scores"]) == 1 or overall is None or within is None or overall - within < _SITE_EFFECT:
        return ""
    of_within = metrics["scores"][target]["intervals"]["auc_within_sites"]
    if of_within and of_within[1] > overall:  # among few rows, noise alone makes such a gap
        return ""
    return (
        f"The AUC for {target!r} is {fixed(overall)} overall but {fixed(within)} within sites. "
        "Part of the overall figure comes from telling the sites apart."
    )


def _low_sensitivity(metrics: Json, target: str) -> str:
    sensitivity = metrics["scores"][target].get("sensitivity")
    decides_nothing = metrics["validation"]["design"] == "existing score" and not metrics["settings"]["threshold"]
    if sensitivity is None or sensitivity >= _LOW_SENSITIVITY or decides_nothing:
        return ""
    found = f"only {percent(sensitivity, 0)}" if round(sensitivity, 2) else "next to none"
    return (
        f"At a threshold of {metrics['settings']['threshold'] or 0.5:g} the model finds {found} "
        f"of the rows where {target!r} is {metrics['details'][target]['positive']!r}. A lower --threshold finds more."
    )


def miscalibrated_sites(metrics: Json, target: str) -> dict[str, str]:
    """Find the sites at which the probabilities of classes are off, among those that show their scores.

    Wald's tests of the calibration intercept and slope share one rate of false alarms, by Bonferroni's rule.

    Returns
    -------
    dict
        The key of the score that is furthest off at each such site. The worst site comes first.
    """
    is_external = metrics["validation"]["design"] in EXTERNAL
    if len(metrics["site_scores"]) == 1 and not is_external:
        return {}  # the model was calibrated on this very site
    # Where the labels are noise, the folds' models differ mostly by what they left out, which gives a negative slope.
    ranking = metrics["scores"][target]["intervals"].get("auc_within_sites")
    has_slope = is_external or (ranking and ranking[0] > 0.5)
    tested = list(_CALIBRATION) if has_slope else ["calibration_intercept"]
    return _faults(_site_scores(metrics, target), tested, len(metrics["scores"]))


def is_miscalibrated(metrics: Json, target: str) -> bool:
    """Say whether the probabilities of a saved model or an existing score are off over all the rows."""
    return bool(_overall_fault(metrics, target))


def _overall_fault(metrics: Json, target: str) -> str:
    if metrics["validation"]["design"] not in EXTERNAL:
        return ""
    return _faults({"": metrics["scores"][target]}, list(_CALIBRATION), len(metrics["scores"])).get("", "")


def _faults(sites: dict[str, Json], tested: list[str], targets: int) -> dict[str, str]:
    tests = []
    for site, scores in sites.items():
        for key in tested:
            ideal, tolerance = _CALIBRATION[key]
            interval = scores["intervals"][key]
            if interval and abs(scores[key] - ideal) >= tolerance:
                error = (interval[1] - interval[0]) / (2 * NORMAL_QUANTILE)
                tests.append((abs(scores[key] - ideal) / error, site, key))
    test_count = len(_CALIBRATION) * max(len(sites), 1) * targets
    critical = -ndtri(_FALSE_ALARM_RATE / 2 / test_count)
    faults: dict[str, str] = {}
    for statistic, site, key in sorted(tests, reverse=True):
        if statistic > critical:
            faults.setdefault(site, key)
    return faults


def _miscalibrated_classes(metrics: Json, target: str) -> str:
    faults, scores = miscalibrated_sites(metrics, target), _site_scores(metrics, target)
    overall = _overall_fault(metrics, target)
    if not faults and not overall:
        return ""
    worst, others = list(faults)[:_MOST_DESCRIBED_SITES], list(faults)[_MOST_DESCRIBED_SITES:]
    described = [f"{site!r} ({_calibration_fault(scores[site], faults[site])})" for site in worst]
    if others:
        described.append(f"and also at {listing(others, most=4)}")
    places = [f"at {', '.join(described)}"] if faults else []
    if overall and (len(metrics["site_scores"]) > 1 or not faults):
        places.insert(0, f"over all the rows ({_calibration_fault(metrics['scores'][target], overall)})")
    is_score = metrics["validation"]["design"] == "existing score"
    if is_score:
        remedy = "Recalibrate it before its values are read as risks there."
    elif metrics["validation"].get("adapted"):
        remedy = "It is already adapted to one site. Run `hedgerow adapt` again, on more of this site's labels."
    else:
        command = "hedgerow adapt" if metrics["validation"]["design"] == "saved model" else "predict --site"
        remedy = f"Use the model that is adapted to the site, with `{command}`."
    return f"The {'score' if is_score else 'model'} is miscalibrated for {target!r} {', and '.join(places)}. {remedy}"


def _calibration_fault(scores: Json, key: str) -> str:
    if key == "calibration_slope":
        return f"too {'extreme' if scores[key] < 1 else 'cautious'}, with a slope of {fixed(scores[key], 2)}"
    predicted = percent(scores["mean_probability"], 0)
    if "sensitivity" not in scores:
        return f"{predicted} confident, {percent(scores['accuracy'], 0)} right"
    if scores["events"] is None:
        return f"{predicted} predicted, and few events"
    return f"{predicted} predicted, {percent(scores['events'] / scores['rows'], 0)} observed"


def _miscalibrated_risks(metrics: Json, target: str) -> str:
    scores = metrics["scores"][target]
    if scores["rows"] and scores["brier"] is None:
        return f"Too few rows of {target!r} are followed to the horizon of {scores['horizon']:g} to score it there."
    interval = scores["intervals"]["calibration_ratio"]
    if not interval or (interval[0] < _RISK_RATIO and interval[1] > 1 / _RISK_RATIO):
        return ""
    return (
        f"By a {target!r} of {scores['horizon']:g}, the model predicts a risk of {percent(scores['mean_risk'])} where "
        f"{percent(scores['observed_risk'])} is observed. `hedgerow adapt` corrects that for one site."
    )


def _poor_coverage(metrics: Json, target: str) -> str:
    scores = metrics["scores"][target]
    interval = scores["intervals"]["coverage"]
    if not interval or interval[1] >= _LEAST_COVERAGE:
        return ""
    return (
        f"The 90% prediction intervals of {target!r} cover only {percent(scores['coverage'], 0)} of the scored rows. "
        "These rows differ from those that the model was fitted on, so read its intervals as too narrow for them."
    )


def _few_dominate(metrics: Json, target: str) -> str:
    if not metrics["scores"][target].get("lower_bounds"):
        return ""
    return (
        f"A few rows of {target!r} lie so far out that its exact scores would give their values away. The scores "
        "marked ≥, which metrics.json lists under `lower_bounds`, have those rows drawn in, and the true ones are "
        "higher. If they are errors, name them with --missing. If not, consider a target on the log scale."
    )


# Each kind of outcome's checks, in the order of their warnings. A kind that is not listed gets only `_beaten`.
_CHECKS: dict[str, tuple[Check, ...]] = {
    "classes": (_few_of_a_class, _site_effect, _low_sensitivity, _beaten, _miscalibrated_classes),
    "number": (_few_dominate, _poor_coverage, partial(_beaten, key="rmse")),
    "count": (_few_dominate, _poor_coverage, _beaten),
    "survival": (_few_events, _miscalibrated_risks, _beaten),
}
