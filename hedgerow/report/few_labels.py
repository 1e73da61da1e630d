"""The sentences about few labels: what the unlabelled rows added, and what more labels would give."""

from hedgerow.formatting import counted
from hedgerow.jobs.validation.baselines import LABELLED_ONLY
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes import KINDS
from hedgerow.settings import method_named


def unlabelled_answer(metrics: Json, target: str) -> tuple[str, str]:
    """Give a headline on whether the unlabelled rows helped, and the figures behind it."""
    settings = metrics["settings"]
    kind, rival = KINDS[settings["outcome"]], metrics.get("baselines", {}).get(target, {}).get(LABELLED_ONLY)
    if method_named(settings["method"]).without_unlabelled is None:
        return "Not measured.", f"The method {settings['method']} is not one that learns from them."
    if not settings["baselines"] or settings["preset"] == "paper":
        return "Not measured.", "That takes a further fit, which baselines=false and preset=paper leave out."
    if rival is None:
        return "Not measured.", "They are fewer than half as many as the labelled rows."

    deciding, changes = next(iter(kind.deciding)), []
    for key in ("accuracy" if "accuracy" in rival else kind.compared[0], deciding):
        change, score = rival["differences"].get(key, {}), kind.formats[key]
        if change.get("value") is not None:
            interval = " to ".join(map(score.write_change, change["interval"] or ()))
            within = f" (95% interval {interval})" if interval else ""
            changes.append(f"{score.name} by {score.write_change(change['value'])}{within}")
    low, high = rival["differences"][deciding]["interval"] or (None, None)
    if low is None or high is None:
        return "Not measured.", "Too few rows were scored."
    unclear = f"No detectable difference in {kind.formats[deciding].name}."
    headline = "Yes." if high < 0 else "No, they did harm." if low > 0 else unclear
    return headline, f"Against the same method without them, they changed {' and '.join(changes)}."


def more_labels(metrics: Json, target: str) -> str:
    """Say what twice the labels would be likely to give."""
    formats = KINDS[metrics["settings"]["outcome"]].formats
    now, twice, *_ = metrics["learning_curve"][target]
    changes = [
        f"{formats[key].name} from {formats[key].write(now[key])} to about {formats[key].write(twice[key])}"
        for key in now
        if key in formats
    ]
    return f"Twice the labels, {counted(twice['labels'])} in all, would be likely to take {' and '.join(changes)}."
