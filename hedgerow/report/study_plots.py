"""The plots of a study: Kaplan-Meier curves, the forest plot and the decision curve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from hedgerow.formatting import counted
from hedgerow.numerics.intervals import Json
from hedgerow.report.plots import Axes, element, picture, round_ticks, shortened, text

MOST_CURVES, MOST_BANDS = 8, 3
_COLOURS = ("#1f6f54", "#a85f00", "#3d6bb3", "#a8322d", "#7a4fa3", "#00838f", "#6b6b00", "#555555")
_DASHES = ("none", "7 3", "2 3", "9 3 2 3")
_LINE = 17


@dataclass(frozen=True)
class _WideAxes(Axes):
    WIDTH, LEFT, RIGHT, TOP, BOTTOM = 520, 122, 22, 10, 40


def kaplan_meier(curves: Json, titles: Mapping[str, str], time: str) -> Markup:
    """The curves that `titles` names, above the numbers still at risk after some times of their grid."""
    largest = sorted(titles, key=lambda name: -curves[name]["rows"])[:MOST_CURVES]
    drawn = {name: curves[name] for name in titles if name in largest}
    steps = [step for curve in drawn.values() for step in curve["steps"]]
    times, banded = sorted({0.0, *(step["time"] for step in steps)}), len(titles) <= MOST_BANDS
    lowest = min(0.9, *(step["lower" if banded else "survival"] for step in steps))
    heights = [tick for tick in round_ticks(0 if lowest < 0.4 else lowest, 1) if tick < 1 + 1e-9]
    axes = _WideAxes((0, times[-1]), heights, 280)
    ticks = [0.0]
    for each in times:  # times of the grid, since only those have a number at risk
        if axes.x(each) - axes.x(ticks[-1]) >= 40:
            ticks.append(each)
    marks = [axes.line([(0, height), (times[-1], height)], "grid") for height in heights]
    marks += [text(f"{height:.0%}", axes.LEFT - 6, axes.y(height) + 4, "end") for height in heights]
    marks += [text(f"{tick:.6g}", axes.x(tick), axes.y(heights[0]) + 16) for tick in ticks]
    marks.append(text(shortened(time, 50), axes.x(times[-1] / 2), axes.height - 8))
    marks.append(text("Share without the event", -axes.y((heights[0] + 1) / 2), 70, transform="rotate(-90)"))
    marks.append(text("At risk after", 0, axes.height + 6, "start"))
    for place, (name, curve) in enumerate(drawn.items()):
        style, y = f"color:{_COLOURS[place]}", axes.height + 6 + _LINE * (place + 1)
        dashes, own = _DASHES[place % len(_DASHES)], []
        if banded:
            outline = [*_points(curve, "upper"), *reversed(_points(curve, "lower"))]
            own.append(axes.line(outline, "band"))
        key = element("line", x1=0, x2=16, y1=y - 4, y2=y - 4, class_="curve thick")
        own.append(element("g", axes.line(_points(curve, "survival"), "curve thick"), key, stroke_dasharray=dashes))
        own += [
            element("circle", cx=axes.x(x), cy=axes.y(at), r=2, class_="point") for x, at in _points(curve, "survival")
        ]
        own.append(text(shortened(titles[name], 13), 20, y, "start", class_="on-light"))
        for tick in ticks:
            at_risk = next((step["at_risk"] for step in curve["steps"] if step["time"] > tick), 0)
            own.append(text(counted(at_risk), axes.x(tick), y, class_="on-light"))
        marks.append(element("g", *own, style=style))
    return picture("Kaplan-Meier curves", axes.WIDTH, axes.height + 14 + _LINE * len(drawn), *marks)


def _points(curve: Json, key: str) -> list[tuple[float, float]]:
    """They are joined straight, since a step across a wide interval would overstate survival within it."""
    return [(0.0, 1.0), *((step["time"], step[key]) for step in curve["steps"])]


def decision_curve(points: Sequence[Json]) -> Markup:
    """Net benefit by threshold, down to a little below that of treating nobody."""
    if len(points) < 2:
        return Markup('<p class="note">The scored rows are too few for this plot.</p>')
    top = max(points[0]["treat_all"], 0.01)
    useful = max((each["threshold"] for each in points if each["model"] > 0), default=0)
    axes = Axes(round_ticks(0, min(useful + 0.1, 1)), round_ticks(-top / 10, top))
    shown = [each for each in points if each["threshold"] <= axes.across[-1]]
    # Treating everyone is a known curve of the prevalence, so it is drawn between the thresholds too.
    prevalence, lowest = points[0]["treat_all"], axes.up[0]
    everyone = np.linspace(0, min((prevalence - lowest) / (1 - lowest), axes.across[-1], 0.999), 30).tolist()
    model = [(each["threshold"], max(each["model"], lowest)) for each in shown]
    marks = [
        axes.line([(0, 0), (axes.across[-1], 0)], "reference"),
        axes.line([(at, (prevalence - at) / (1 - at)) for at in everyone], "curve own"),
        axes.line(model, "curve model"),
        *(element("circle", cx=axes.x(x), cy=axes.y(y), r=2.5, class_="dot") for x, y in model),
    ]
    return axes.draw("Decision curve", "Threshold probability", "Net benefit", *marks)
