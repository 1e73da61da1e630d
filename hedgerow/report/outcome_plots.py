"""The report's plots of numbers, counts and follow-up times. Each mark stands for a group of rows."""

import math
from collections.abc import Iterable, Sequence

from markupsafe import Markup

from hedgerow.formatting import counted
from hedgerow.numerics.intervals import NORMAL_QUANTILE, Json
from hedgerow.report.plots import Axes, element, round_ticks

_CURVE_STYLES = ("model", "logistic", "own")
_TOO_FEW = Markup('<p class="note">The scored rows are too few for this plot.</p>')


def observed(groups: Sequence[Json]) -> Markup:
    margins = [NORMAL_QUANTILE * _deviation(each) / math.sqrt(each["rows"]) for each in groups]
    return _against_predicted(groups, margins, "Mean prediction", "Mean observed", -math.inf, math.inf)


def risks(groups: Sequence[Json]) -> Markup:
    margins = [NORMAL_QUANTILE * each["error"] for each in groups]
    return _against_predicted(groups, margins, "Predicted risk", "Observed risk", 0, 1)


def residuals(groups: Sequence[Json]) -> Markup:
    if not groups:
        return _TOO_FEW
    middles = [each["observed"] - each["predicted"] for each in groups]
    ends = [
        (middle - _deviation(each), middle + _deviation(each)) for middle, each in zip(middles, groups, strict=True)
    ]
    axes = Axes(_ticks(each["predicted"] for each in groups), _ticks([0, *(end for pair in ends for end in pair)]))
    marks = [_dot(axes, *each) for each in zip(groups, middles, ends, strict=True)]
    zero = axes.line([(axes.across[0], 0), (axes.across[-1], 0)], "reference")
    return axes.draw("Residuals by prediction", "Mean prediction", "Residual", zero, *marks)


def histogram(bars: Sequence[Json]) -> Markup:
    if not (bars := [bar for bar in bars if bar["to"] > bar["from"]]):
        return _TOO_FEW
    rows = sum(bar["rows"] for bar in bars)
    heights = [bar["rows"] / rows / (bar["to"] - bar["from"]) for bar in bars]
    axes, marks = Axes(_ticks([bars[0]["from"], bars[-1]["to"]]), _ticks([0, *heights])), []
    for bar, height in zip(bars, heights, strict=True):
        x, y, title = axes.x(bar["from"]), axes.y(height), element("title", counted(bar["rows"], "row"))
        width = max(axes.x(bar["to"]) - x - 0.5, 0.5)
        marks.append(element("rect", title, x=x, y=y, width=width, height=axes.y(0) - y, class_="bar", opacity=0.7))
    return axes.draw("Spread of the residuals", "Observed minus predicted", "Density", *marks, label="{:.2g}".format)


def curve_style(place: int, count: int) -> str:
    """The lowest risk is green and the highest amber."""
    return _CURVE_STYLES[-1 if 0 < place == count - 1 else place]


def stairs(points: Sequence[Sequence[float]]) -> list[tuple[float, float]]:
    """The corners of a line that keeps each point's height until the time of the next.

    >>> stairs([(0, 1), (5, 0.5)])
    [(0, 1), (5, 1), (5, 0.5)]
    """
    corners = [(points[0][0], points[0][1])]
    for time, height in points[1:]:
        corners += [(time, corners[-1][1]), (time, height)]
    return corners


def survival(curves: Sequence[Json], name: str, horizon: float) -> Markup:
    if not curves:
        return _TOO_FEW
    times, shares = zip(*(point for curve in curves for point in curve["survival"]), strict=True)
    axes = Axes(_ticks([*times, horizon]), [tick for tick in _ticks([*shares, 0.9]) if tick < 1 + 1e-9])
    lines = [
        axes.line(stairs(each["survival"]), f"curve {curve_style(at, len(curves))}") for at, each in enumerate(curves)
    ]
    marker = axes.line([(horizon, axes.up[0]), (horizon, 1)], "reference")
    return axes.draw("Survival by risk group", name, "Share without the event", marker, *lines)


def _against_predicted(
    groups: Sequence[Json], margins: list[float], across: str, up: str, least: float, most: float
) -> Markup:
    if not groups:
        return _TOO_FEW
    pairs = zip((each["observed"] for each in groups), margins, strict=True)
    ends = [(max(value - margin, least), min(value + margin, most)) for value, margin in pairs]
    ticks = _ticks([*(each["predicted"] for each in groups), *(end for pair in ends for end in pair)])
    axes = Axes(ticks, ticks)
    marks = [_dot(axes, each, each["observed"], pair) for each, pair in zip(groups, ends, strict=True)]
    diagonal = axes.line([(ticks[0], ticks[0]), (ticks[-1], ticks[-1])], "reference")
    return axes.draw(f"{up} against {across.lower()}", across, up, diagonal, *marks)


def _dot(axes: Axes, group: Json, height: float, ends: tuple[float, float]) -> Markup:
    x, title = group["predicted"], element("title", counted(group["rows"], "row"))
    dot = element("circle", title, cx=axes.x(x), cy=axes.y(height), r=3.5, class_="dot")
    return axes.line([(x, end) for end in ends], "whisker") + dot


def _deviation(group: Json) -> float:
    return math.sqrt(max(group["rmse"] ** 2 - (group["observed"] - group["predicted"]) ** 2, 0))


def _ticks(values: Iterable[float]) -> list[float]:
    listed = list(values)
    return round_ticks(min(listed), max(listed))
