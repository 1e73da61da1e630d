"""The plots of an existing score's points, of the scores site by site, and of a model's response to each column."""

from collections.abc import Callable, Sequence

import numpy as np
from markupsafe import Markup

from hedgerow.formatting import counted
from hedgerow.numerics.intervals import Json, wilson
from hedgerow.report.svg import Axes, element, picture, round_ticks, shortened, text, tooltip
from hedgerow.report.tables import ScoreLine

MOST_SITES = 40
_IDEALS: dict[str, float] = {
    "calibration_slope": 1,
    "calibration_intercept": 0,
    "calibration_ratio": 1,
    "mean_error": 0,
}
_SPACING = 17
_DAYS_A_YEAR = 365.2425
_STYLES = ("model", "logistic", "cutoff")  # of the curves of up to three cut-offs


def risk_by_points(groups: Sequence[Json], column: str) -> Markup:
    """Draw the observed share of events in each group of like points."""
    spans = [wilson(group["observed"], group["rows"]) for group in groups]
    axes = Axes(round_ticks(*(group["score"] for group in groups)), round_ticks(0, *(high for _, high in spans)))
    marks = []
    for group, span in zip(groups, spans, strict=True):
        marks.append(axes.line([(group["score"], end) for end in span], "whisker"))
        marks.append(axes.dot((group["score"], group["observed"]), 3.5, tooltip(counted(group["rows"], "row"))))
    return axes.draw("Observed risk by points", shortened(column, 36), "Observed share", *marks)


def drawn_cutoffs(lines: Sequence[Json]) -> list[tuple[str, Json]]:
    """Choose up to three cut-offs from the upper half, each with the style of its curve."""
    usable = [line for line in lines if None not in (line["sensitivity"], line["specificity"])]
    last = len(usable) - 1
    places = sorted({last // 2, (3 * last + 1) // 4, last}) if usable else []
    return [(style, usable[place]) for style, place in zip(_STYLES, places, strict=False)]


def benefit_of_cutoffs(lines: Sequence[Json], prevalence: float) -> Markup:
    """Draw the net benefit of acting from each of the `drawn_cutoffs`, and of acting on everyone."""
    rules = [("own", prevalence, 1 - prevalence)]
    for style, line in drawn_cutoffs(lines):
        rules.append((style, line["sensitivity"] * prevalence, (1 - line["specificity"]) * (1 - prevalence)))
    last_useful = max(found / max(found + alarms, 1e-9) for _, found, alarms in rules)
    axes = Axes(round_ticks(0, min(last_useful + 0.05, 1)), round_ticks(-prevalence / 10, prevalence))
    end, lowest = axes.across[-1], axes.up[0]
    marks = [axes.line([(0, 0), (end, 0)], "reference")]
    for style, found, alarms in rules:
        thresholds = np.linspace(0, min((found - lowest) / (found - lowest + alarms), end, 0.999), 30).tolist()
        marks.append(axes.line([(at, found - alarms * at / (1 - at)) for at in thresholds], f"curve thick {style}"))
    return axes.draw("Decision curve", "Threshold probability", "Net benefit", *marks)


def across_sites(lines: Sequence[ScoreLine], key: str, pooled: Json, title: str) -> Markup:
    """Draw one score at each of the largest sites, above their mean and the range for a new site."""
    shown = [(line.title, line.scores) for line in lines if line.scores and line.scores["intervals"].get(key)]
    shown = sorted(shown, key=lambda each: -each[1]["rows"])[:MOST_SITES]
    values, (low, high) = [scores[key] for _, scores in shown], pooled["prediction_interval"]
    # Three sites give a range that would squeeze all else, so it is cut at the edge of the plot.
    reach = 2 * max(np.ptp(values), pooled["interval"][1] - pooled["interval"][0])
    ends = max(low, pooled["value"] - reach), min(high, pooled["value"] + reach)
    ticks = round_ticks(*values, *ends, _IDEALS.get(key, float(pooled["value"])))
    foot = _SPACING * (len(shown) + 2) + 8
    axes = Axes(ticks, (0, 1), left=104)

    def x(value: float) -> float:
        return axes.x(min(max(value, ticks[0]), ticks[-1]))

    def row(place: float, label: str, interval: Sequence[float], style: str = "") -> list[Markup]:
        y = _SPACING * (place + 0.5)
        line = element("line", x1=x(interval[0]), x2=x(interval[1]), y1=y, y2=y, class_=f"whisker {style}")
        return [text(shortened(label, 14), 96, y + 4, "end", class_=f"on-light {style}"), line]

    marks = [element("line", x1=x(tick), x2=x(tick), y1=0, y2=foot, class_="grid") for tick in ticks]
    marks += [text(f"{tick:.3g}", x(tick), foot + 14) for tick in ticks[:: 1 + len(ticks) // 8]]
    if key in _IDEALS:
        marks.append(element("line", x1=x(_IDEALS[key]), x2=x(_IDEALS[key]), y1=0, y2=foot, class_="reference"))
    for place, (name, scores) in enumerate(shown):
        marks += row(place, name, scores["intervals"][key])
        marks.append(element("circle", cx=x(scores[key]), cy=_SPACING * (place + 0.5), r=3, class_="dot"))
    marks += row(len(shown) + 0.3, "Average site", pooled["interval"], "strong")
    marks.append(element("circle", cx=x(pooled["value"]), cy=_SPACING * (len(shown) + 0.8), r=5, class_="dot"))
    marks += row(len(shown) + 1.3, "A new site", pooled["prediction_interval"], "strong")
    return picture(f"{title} by site", axes.width, foot + 20, *marks)


def response_ticks(curves: Sequence[Json]) -> list[float]:
    """Choose the scale that a target's response curves share, so that their sizes can be compared."""
    return round_ticks(*(value for curve in curves for value in curve["predicted"]))


def response(curve: Json, ticks: Sequence[float], title: str) -> Markup:
    """Draw the mean prediction against one column: as a line for a number, and as a dot for each level."""
    description, predicted = f"The prediction by {curve['column']}", curve["predicted"]
    if "levels" in curve:
        return _response_to_levels(description, curve["levels"], predicted, ticks, title)
    to_axis: Callable[[float], float] = (lambda days: 1970 + days / _DAYS_A_YEAR) if curve["part"] == "date" else float
    points = list(zip(map(to_axis, curve["values"]), predicted, strict=True))
    axes = Axes(round_ticks(*(at for at, _ in points)), ticks, height=220, right=22)
    marks = axes.line(points, "curve model"), *(axes.dot(point, 2.5) for point in points)
    label = curve["column"] if curve["part"] in ("", "date") else f"{curve['column']} ({curve['part']})"
    return axes.draw(description, shortened(label, 36), shortened(title, 26), *marks)


def _response_to_levels(
    description: str, levels: Sequence[str], predicted: Sequence[float], ticks: Sequence[float], title: str
) -> Markup:
    axes, foot = Axes(ticks, (0, 1), height=220, left=124, right=16), 180
    marks = [text(shortened(title, 26), axes.x((ticks[0] + ticks[-1]) / 2), axes.height - 6)]
    marks += [element("line", x1=axes.x(tick), x2=axes.x(tick), y1=10, y2=foot, class_="grid") for tick in ticks]
    marks += [text(f"{tick:.4g}", axes.x(tick), foot + 16) for tick in ticks[:: 1 + len(ticks) // 5]]
    for place, (level, value) in enumerate(zip(levels, predicted, strict=True)):
        y = 10 + (foot - 10) * (place + 0.5) / len(levels)
        marks.append(text(shortened(level, 17), 116, y + 4, "end", class_="on-light"))
        marks.append(element("circle", tooltip(level), cx=axes.x(value), cy=y, r=4, class_="dot"))
    return picture(description, axes.width, axes.height, *marks)
