"""The warning that the joint model's probabilities are off at some sites. It reads only the scores that they show."""

from scipy.special import ndtri

from hedgerow.errors import listing
from hedgerow.formatting import fixed, percent
from hedgerow.numerics.intervals import NORMAL_QUANTILE, Json

FALSE_ALARM_RATE = 0.05  # for a run, over all its sites and targets
# Each coefficient's ideal value, and the smallest departure from it that matters.
IDEAL = {"calibration_intercept": (0.0, 0.2), "calibration_slope": (1.0, 0.3)}
MOST_DESCRIBED = 3


def miscalibrated(metrics: Json, target: str) -> str:
    """The sentence, or nothing. Wald's tests of the intercept and the slope share one rate, by Bonferroni's rule."""
    sites = {name: site["scores"][target] for name, site in metrics["site_scores"].items() if site}
    if len(metrics["site_scores"]) == 1 and metrics["validation"]["design"] != "saved model":
        return ""  # the model was calibrated on this very site
    # Where the labels are noise, the folds' models differ mostly by what they left out, which gives a negative slope.
    ranking = metrics["scores"][target]["intervals"]["auc_within_sites"]
    has_slope = metrics["validation"]["design"] == "saved model" or (ranking and ranking[0] > 0.5)
    tests = [
        (abs(scores[key] - ideal) * 2 * NORMAL_QUANTILE / (interval[1] - interval[0]), name, key)
        for name, scores in sites.items()
        for key, (ideal, least) in IDEAL.items()
        if has_slope or key != "calibration_slope"
        if (interval := scores["intervals"][key]) and abs(scores[key] - ideal) >= least
    ]
    critical = -ndtri(FALSE_ALARM_RATE / 2 / len(IDEAL) / max(len(sites), 1) / len(metrics["scores"]))
    faults: dict[str, str] = {}
    for size, name, key in sorted(tests, reverse=True):
        if size > critical:
            faults.setdefault(name, key)
    if not faults:
        return ""
    described = [f"{name!r} ({_fault(sites[name], key)})" for name, key in faults.items()][:MOST_DESCRIBED]
    if others := list(faults)[MOST_DESCRIBED:]:
        described.append(listing(others, most=4))
    return f"The model is miscalibrated for {target!r} at {', '.join(described)}. {_remedy(metrics['validation'])}"


def _remedy(validation: Json) -> str:
    if validation.get("adapted"):
        return "It is already adapted to one site. Run `hedgerow adapt` again, on more of this site's labels."
    command = "hedgerow adapt" if validation["design"] == "saved model" else "predict --site"
    return f"Use the model that is adapted to the site, with `{command}`."


def _fault(scores: Json, key: str) -> str:
    if key == "calibration_slope":
        return f"too {'extreme' if scores[key] < 1 else 'cautious'}, with a slope of {fixed(scores[key], 2)}"
    predicted = percent(scores["mean_probability"], 0)
    if scores["events"] is None:
        return f"{predicted} confident, {percent(scores['accuracy'], 0)} right"
    return f"{predicted} predicted, {percent(scores['events'] / scores['rows'], 0)} observed"
