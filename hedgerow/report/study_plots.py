"""The plots of a study: Kaplan-Meier curves, the forest plot and the decision curve."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from hedgerow.formatting import HIDDEN, counted, time_text
from hedgerow.numerics.intervals import Json
from hedgerow.report.outcome_plots import stairs
from hedgerow.report.plots import Axes, element, picture, round_ticks, shortened, text

MOST_CURVES, MOST_BANDS = 8, 3
_COLOURS = ("#1f6f54", "#a85f00", "#3d6bb3", "#a8322d", "#7a4fa3", "#00838f", "#6b6b00", "#555555")
_DASHES = ("none", "7 3", "2 3", "9 3 2 3")
MOST_TERMS = 80
_LINE, _FOREST_LINE = 17, 22


@dataclass(frozen=True)
class _WideAxes(Axes):
    WIDTH, LEFT, RIGHT, TOP, BOTTOM = 560, 146, 22, 10, 40


def kaplan_meier(entry: Json, titles: Mapping[str, str], time: str) -> Markup:
    """The curves of one target that `titles` names, as steps, above their numbers at risk at round times."""
    curves, ticks = entry["curves"], entry["ticks"]
    largest = sorted(titles, key=lambda name: -curves[name]["rows"])[:MOST_CURVES]
    drawn, banded = {name: curves[name] for name in titles if name in largest}, len(titles) <= MOST_BANDS
    shares = [step["lower" if banded else "survival"] for curve in drawn.values() for step in curve["steps"]]
    lowest = min([0.9, *shares])
    heights = [tick for tick in round_ticks(0 if lowest < 0.6 else lowest, 1) if tick < 1 + 1e-9]
    axes = _WideAxes(ticks, heights, 300)
    marks = _survival_axes(axes, time)
    marks.append(axes.line([(entry["horizon"], heights[0]), (entry["horizon"], 1)], "reference"))
    marks.append(text("Number at risk", 0, axes.height + 6, "start", class_="on-light strong"))
    for place, (name, curve) in enumerate(drawn.items()):
        y, own = axes.height + 6 + _LINE * (place + 1), []
        if banded:
            own.append(axes.line(_band(curve), "band"))
        key = element("line", x1=0, x2=20, y1=y - 4, y2=y - 4, class_="curve thick")
        pieces = _pieces(curve)
        lines = [axes.line(piece, "curve thick") for piece in pieces]
        own.append(element("g", *lines, key, stroke_dasharray=_DASHES[place % len(_DASHES)]))
        for (at, share), *_ in pieces[1:]:
            own.append(element("circle", cx=axes.x(at), cy=axes.y(share), r=3, fill="currentColor"))
        title = element("title", titles[name])
        own.append(element("text", title, shortened(titles[name], 14), x=25, y=y, class_="on-light"))
        for tick, rows in zip(ticks, curve["at_risk"], strict=True):
            own.append(text(HIDDEN if rows is None else counted(rows), axes.x(tick), y, class_="on-light"))
        marks.append(element("g", *own, style=f"color:{_COLOURS[place]}"))
    return picture("Kaplan-Meier curves", axes.WIDTH, axes.height + 14 + _LINE * len(drawn), *marks)


def _survival_axes(axes: Axes, time: str) -> list[Markup]:
    """Two ruled axes with their ticks and titles."""
    end, bottom = axes.across[-1], axes.up[0]
    left, low = axes.x(0), axes.y(bottom)
    rules, marks = [f"M{left} {axes.y(1):.1f}V{low}H{axes.x(end)}"], []
    for height in axes.up:
        rules.append(f"M{left} {axes.y(height):.1f}h-4")
        marks.append(text(f"{100 * height:.3g}", left - 7, axes.y(height) + 4, "end", class_="on-light"))
    for tick in axes.across:
        rules.append(f"M{axes.x(tick):.1f} {low}v4")
        marks.append(text(time_text(tick), axes.x(tick), low + 17, class_="on-light"))
    marks.append(element("path", d="".join(rules), fill="none", stroke="currentColor"))
    marks.append(text(shortened(time, 50), axes.x(end / 2), axes.height - 6, class_="on-light"))
    middle = -axes.y((bottom + 1) / 2)
    marks.append(text("Without the event (%)", middle, left - 40, transform="rotate(-90)", class_="on-light"))
    return marks


def _pieces(curve: Json) -> list[list[tuple[float, float]]]:
    """The corners of the line, which breaks off at each gap and ends with the curve's follow-up."""
    pieces = [[(0.0, 1.0)]]
    for step in curve["steps"]:
        if step["time"] in curve["gaps"]:
            pieces.append([])
        pieces[-1].append((step["time"], step["survival"]))
    pieces[-1].append((curve["followed_until"], pieces[-1][-1][1]))
    return [stairs(piece) for piece in pieces]


def _band(curve: Json) -> list[tuple[float, float]]:
    """The outline of the intervals. Across a gap it reaches from the upper end before to the lower end after."""
    upper, lower = [(0.0, 1.0)], [(0.0, 1.0)]
    for step in curve["steps"]:
        lower.append((upper[-1][0] if step["time"] in curve["gaps"] else step["time"], step["lower"]))
        upper.append((step["time"], step["upper"]))
    top, bottom = (stairs([*side, (curve["followed_until"], side[-1][1])]) for side in (upper, lower))
    return [*top, *reversed(bottom)]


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


def forest(lines: Sequence[Json], ratio: str | None, measure: str) -> Markup:
    """A mark and an interval for each line, between its label and its figures. An arrow marks an interval cut short."""
    lines, left, right = lines[:MOST_TERMS], 300, 620
    low, high, ticks = _forest_scale([each for each in lines if each["estimate"] is not None], bool(ratio))
    bottom = 26 + _FOREST_LINE * len(lines)

    def x(value: float) -> float:
        return left + (right - left) * min(max((value - low) / (high - low), 0), 1)

    marks = [text(f"{measure} (95% interval)", 840, 14, "end"), text("p", 900, 14, "end")]
    for value, label in ticks:
        marks.append(
            element("line", x1=x(value), x2=x(value), y1=22, y2=bottom, class_="grid" if value else "reference")
        )
        marks.append(text(label, x(value), bottom + 15))
    for place, line in enumerate(lines):
        y, tone = 26 + _FOREST_LINE * (place + 0.5), "term" + " strong" * line.get("total", False)
        marks.append(
            element("text", element("title", line["label"]), shortened(line["label"], 40), x=0, y=y + 4, class_=tone)
        )
        marks += [text(line["text"], 840, y + 4, "end", class_=tone), text(line["p"], 900, y + 4, "end", class_=tone)]
        if line["lower"] is not None:
            marks.append(element("line", x1=x(line["lower"]), x2=x(line["upper"]), y1=y, y2=y, class_="whisker"))
            cut = [(left, 7)] * (line["lower"] < low) + [(right, -7)] * (line["upper"] > high)
            marks += [element("path", d=f"M{at} {y}l{back} -4v8z", class_="dot") for at, back in cut]
        if line["estimate"] is not None and low <= line["estimate"] <= high:
            marks.append(element("rect", x=x(line["estimate"]) - 3.5, y=y - 3.5, width=7, height=7, class_="dot"))
    return picture("Forest plot", 900, bottom + 22, *marks, kind="plot forest")


def _forest_scale(lines: Sequence[Json], logarithmic: bool) -> tuple[float, float, list[tuple[float, str]]]:
    """The ends, which span no effect, and the ticks. No ratio beyond 100 squeezes the rest."""
    ends = [0.0, *(line[key] for line in lines for key in ("estimate", "lower", "upper") if line[key] is not None)]
    low, high = (
        (max(min(ends), -math.log(100)), min(max(ends), math.log(100))) if logarithmic else (min(ends), max(ends))
    )
    margin = 0.08 * (high - low) or 1.0
    low, high = low - margin, high + margin
    if not logarithmic:
        return low, high, [(tick, f"{tick:.4g}") for tick in round_ticks(low, high) if low <= tick <= high]
    ratios = round_ticks(math.exp(low), math.exp(high))
    if high - low > 1.6:
        ratios = [factor * 10.0**power for power in range(-2, 3) for factor in ((1, 2, 5) if high - low < 6 else (1,))]
    ticks = [(round(math.log(each), 14), f"{each:.10g}") for each in ratios if each > 0]
    return low, high, [tick for tick in ticks if low <= tick[0] <= high]
