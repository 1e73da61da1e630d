"""The sentences with which a report and the terminal open: how well the predictions rank, and whether they are true."""

from collections.abc import Callable
from typing import NamedTuple

from hedgerow.formatting import counted, fixed, percent, rough, significant
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes import KINDS
from hedgerow.report.cautions import is_miscalibrated


class Headline(NamedTuple):
    """What a sentence is about, the sentence, and whether it reports a fault."""

    topic: str
    text: str
    is_fault: bool = False


def of_target(metrics: Json, target: str) -> list[Headline]:
    """Sum up one target's scores. A target without any gets no headline."""
    scores = metrics["scores"][target]
    if not scores["rows"]:
        return []
    found = _OF_OUTCOME.get(metrics["settings"]["outcome"], _of_any_kind)(metrics, target)
    return [each for each in (*found, Headline("At a new site", _at_a_new_site(metrics, target))) if each.text]


def about_score(metrics: Json) -> str:
    """Say how an existing score was read, or nothing if the run scored a model."""
    score = metrics.get("evaluation", {})
    if "column" not in score:
        return ""
    if score["scale"] != "points":
        reading = "a percentage" if score["scale"] == "percent" else "a probability"
        return f"{score['column']!r} is read as {reading}, and is scored as it stands."
    way_out = "" if metrics["settings"]["score-scale"] else " If it is a percentage, add --scale percent."
    return f"{score['column']!r} is read as points, of which more mean a higher risk.{way_out}"


def _figure(scores: Json, key: str, write: Callable[[float | None], str]) -> str:
    interval, bound = scores["intervals"].get(key), "at least " if key in scores.get("lower_bounds", ()) else ""
    return bound + write(scores[key]) + (f" ({write(interval[0])} to {write(interval[1])})" if interval else "")


def _sentence(metrics: Json, target: str, *keys: str) -> str:
    """List those of some scores that have a value, each with its interval."""
    scores, formats = metrics["scores"][target], KINDS[metrics["settings"]["outcome"]].formats
    parts = [
        f"{formats[key].name} {_figure(scores, key, formats[key].write)}" for key in keys if scores.get(key) is not None
    ]
    return ", ".join(parts) + "." if parts else "These rows cannot measure it."


def _of_classes(metrics: Json, target: str) -> list[Headline]:
    scores, is_binary = metrics["scores"][target], metrics["details"][target].get("positive") is not None
    ranking = Headline("Discrimination", _sentence(metrics, target, "auc", *(() if is_binary else ("accuracy",))))
    if scores["mean_probability"] is None:
        return [ranking, Headline("Calibration", "none to check, since points state no risk.")]
    stated = percent(scores["mean_probability"])
    if not is_binary:
        level = f"{stated} confident and {percent(scores['accuracy'])} right"
    elif scores["events"] is None:
        level = f"{stated} predicted"
    else:
        level = f"{stated} predicted and {percent(scores['events'] / scores['rows'])} observed"
    fits = [name for name in ("slope", "intercept") if scores[f"calibration_{name}"] is not None]
    text = ", ".join([level, *(f"{name} {_figure(scores, f'calibration_{name}', rough)}" for name in fits)])
    is_off = is_miscalibrated(metrics, target)
    return [ranking, Headline("Calibration", f"miscalibrated: {text}." if is_off else f"{text}.", is_off)]


def _of_quantities(metrics: Json, target: str) -> list[Headline]:
    scores, parts = metrics["scores"][target], []
    if scores["mean_error"] is not None:
        parts.append(f"mean error {_figure(scores, 'mean_error', significant)}")
    if scores["coverage"] is not None:
        parts.append(f"the 90% intervals cover {percent(scores['coverage'])}")
    return [
        Headline("Discrimination", _sentence(metrics, target, "r2", "rmse")),
        Headline("Calibration", ", and ".join(parts) + "." if parts else ""),
    ]


def _of_survival(metrics: Json, target: str) -> list[Headline]:
    scores, risks = metrics["scores"][target], ""
    if scores["observed_risk"] is not None:
        observed = _figure(scores, "observed_risk", percent)
        risks = f"by {scores['horizon']:g}, {percent(scores['mean_risk'])} predicted and {observed} observed."
    return [Headline("Discrimination", _sentence(metrics, target, "c_index")), Headline("Calibration", risks)]


def _of_any_kind(metrics: Json, target: str) -> list[Headline]:
    return [Headline("Scores", _sentence(metrics, target, *KINDS[metrics["settings"]["outcome"]].compared))]


def _at_a_new_site(metrics: Json, target: str) -> str:
    pooled, formats = metrics.get("meta_analysis", {}).get(target), KINDS[metrics["settings"]["outcome"]].formats
    if not pooled:
        return ""
    ranges = []
    for key, each in pooled.items():
        write = rough if formats[key].write is fixed else formats[key].write
        ranges.append(f"{formats[key].name} {' to '.join(map(write, each['prediction_interval']))}")
    sites = counted(max(each["sites"] for each in pooled.values()), "site")
    return f"{', '.join(ranges)} (95% prediction intervals from {sites})."


_OF_OUTCOME = {"classes": _of_classes, "number": _of_quantities, "count": _of_quantities, "survival": _of_survival}
