"""Every plot of the pages, drawn as inline SVG from the figures of `metrics.json`.

No mark stands for a single row. The plots come in this order: classes, numbers and counts, follow-up times, estimates
and comparisons, and the network. Bare numbers are positions and sizes within a picture.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from hedgerow.formatting import HIDDEN, counted, percent, signed, size, time_text
from hedgerow.numerics.intervals import NORMAL_QUANTILE, Json, wilson
from hedgerow.report.svg import Axes, Point, element, picture, round_ticks, shortened, stairs, text, tooltip
from hedgerow.report.tables import EstimateLine, ScoreLine

# The most that each plot can show and still be read.
MOST_CLASSES = 20
MOST_NUMBERED_CLASSES = 10
MOST_CURVES = 8
MOST_BANDS = 3
MOST_TERMS = 80
MOST_RANKED_COLUMNS = 15
MOST_NAMED_SITES = 12
MOST_POINTS = 300

_TOO_FEW = Markup('<p class="note">The scored rows are too few for this plot.</p>')
_LETTER_WIDTH = 6.5  # in DejaVu Sans, the widest font that a reader is likely to have
_UNIT_SQUARE = Axes((0, 0.25, 0.5, 0.75, 1), (0, 0.25, 0.5, 0.75, 1))
_DIAGONAL = _UNIT_SQUARE.line([(0, 0), (1, 1)], "reference")

# Curves differ in colour and in dashes, so that they can be told apart in print.
_COLOURS = ("#1f6f54", "#a85f00", "#3d6bb3", "#a8322d", "#7a4fa3", "#00838f", "#6b6b00", "#555555")
_DASHES = ("none", "7 3", "2 3", "9 3 2 3")
_AT_RISK_SPACING = 17
_FOREST_SPACING = 22
_DAYS_A_YEAR = 365.2425
_WIDEST_RATIO = 100  # a forest plot cuts its intervals here, so that one wild term does not squeeze the rest
_WIDEST_INTERVAL = 2.5  # times the median reach, for the same reason in a column of differences


def roc(details: Json) -> Markup:
    """Draw the ROC curves of the joint model and its baselines."""
    rates, curves = details["roc"]["false_positive_rates"], details["roc"]["sensitivities"]
    order = sorted(curves, key=lambda name: name == "model")  # the joint model is drawn last, on top
    lines = [_UNIT_SQUARE.line([(0, 0), *zip(rates, curves[name], strict=True)], f"curve {name}") for name in order]
    return _UNIT_SQUARE.draw("ROC curves", "1 \N{MINUS SIGN} specificity", "Sensitivity", _DIAGONAL, *lines)


def calibration(details: Json) -> Markup:
    """Draw each group's observed share against its predicted one."""
    groups = details["reliability"]
    spans = [wilson(group["observed"], group["rows"]) for group in groups]
    if details["by_threshold"]:
        return _against_predicted(groups, spans, "Predicted probability", "Observed share", 0)
    return _against_predicted(groups, spans, "Confidence", "Share correct")


def confusion(details: Json) -> Markup:
    """Draw the confusion matrix of the commonest classes. Each cell is shaded by its share of its true class."""
    counts = details["confusion"]
    sizes = [line["rows"] or 0 for line in details["by_class"]] or [sum(filter(None, line)) for line in counts]
    kept = sorted(sorted(range(len(sizes)), key=lambda place: -sizes[place])[:MOST_CLASSES])
    names = [shortened(details["classes"][place], 12) for place in kept]

    longest = max(map(len, names))
    is_numbered = len(kept) <= MOST_NUMBERED_CLASSES
    is_slanted = longest * len(kept) > 32  # the names would not fit side by side
    left, top = 26 + _LETTER_WIDTH * longest, 10
    side = min(310 - left, 256 - 5 * longest if is_slanted else 256)
    cell = side / len(kept)
    style = "" if is_numbered else "small"

    marks = [text("Predicted", left + side / 2, 294), text("True", -top - side / 2, 11, transform="rotate(-90)")]
    for line, (true, name) in enumerate(zip(kept, names, strict=True)):
        middle = (line + 0.5) * cell
        below = f"translate({left + middle:.1f} {top + side + 13:.1f})"
        if is_slanted:
            below += f" rotate({-45 if is_numbered else -70})"
        marks.append(text(name, left - 5, top + middle + 4, "end", class_=style))
        marks.append(text(name, 0, 0, "end" if is_slanted else "middle", transform=below, class_=style))
        for column, predicted in enumerate(kept):
            corner = left + column * cell, top + line * cell
            marks += _confusion_cell(counts[true][predicted], sizes[true], corner, cell, is_numbered)
    return picture("Confusion matrix", 320, 300, *marks)


def _confusion_cell(count: int | None, class_rows: int, corner: Point, side: float, is_numbered: bool) -> list[Markup]:
    x, y = corner
    share = (count or 0) / max(class_rows, 1)
    shade = 0.04 + 0.96 * share**0.75  # an empty cell stays visible, and a small share is exaggerated a little
    marks = [element("rect", x=x, y=y, width=side - 1, height=side - 1, class_="bar", opacity=shade)]
    if count is None:
        marks.append(text(HIDDEN, x + side / 2, y + side / 2 + 5, class_="on-light"))
    elif is_numbered and count:
        font_size = min(15, 1.5 * side / max(len(str(count)), 3))
        tone = "on-dark" if shade > 0.6 else "on-light"
        style = f"font-size:{font_size:.1f}px"
        marks.append(text(str(count), x + side / 2, y + side / 2 + 3, class_=tone, style=style))
    return marks


def decision_curve(points: Sequence[Json]) -> Markup:
    """Draw the net benefit by threshold, down to a little below that of acting on nobody."""
    if len(points) < 2:
        return _TOO_FEW
    prevalence = points[0]["treat_all"]
    highest = max(prevalence, 0.01)
    last_useful = max((each["threshold"] for each in points if each["model"] > 0), default=0)
    axes = Axes(round_ticks(0, min(last_useful + 0.1, 1)), round_ticks(-highest / 10, highest))
    end, lowest = axes.across[-1], axes.up[0]
    model = [(each["threshold"], max(each["model"], lowest)) for each in points if each["threshold"] <= end]
    # Acting on everyone is a known curve of the prevalence, so it is drawn between the thresholds too.
    leaves_plot = (prevalence - lowest) / (1 - lowest)
    thresholds = np.linspace(0, min(leaves_plot, end, 0.999), 30).tolist()
    everyone = [(threshold, (prevalence - threshold) / (1 - threshold)) for threshold in thresholds]
    marks = [
        axes.line([(0, 0), (end, 0)], "reference"),
        axes.line(everyone, "curve own"),
        axes.line(model, "curve model"),
        *(axes.dot(point, 2.5) for point in model),
    ]
    return axes.draw("Decision curve", "Threshold probability", "Net benefit", *marks)


def observed_means(groups: Sequence[Json]) -> Markup:
    """Draw the mean label of each group of like predictions against its mean prediction."""
    margins = [NORMAL_QUANTILE * _residual_deviation(group) / math.sqrt(group["rows"]) for group in groups]
    return _against_predicted(groups, _spans(groups, margins), "Mean prediction", "Mean observed")


def residuals(groups: Sequence[Json]) -> Markup:
    """Draw each group's mean residual, with one standard deviation to either side."""
    if not groups:
        return _TOO_FEW
    means = [group["observed"] - group["predicted"] for group in groups]
    deviations = map(_residual_deviation, groups)
    spans = [(mean - deviation, mean + deviation) for mean, deviation in zip(means, deviations, strict=True)]
    across = round_ticks(*(group["predicted"] for group in groups))
    axes = Axes(across, round_ticks(0, *(end for span in spans for end in span)))
    marks = [_group_mark(axes, group, mean, span) for group, mean, span in zip(groups, means, spans, strict=True)]
    zero = axes.line([(across[0], 0), (across[-1], 0)], "reference")
    return axes.draw("Residuals by prediction", "Mean prediction", "Residual", zero, *marks)


def residual_histogram(bars: Sequence[Json]) -> Markup:
    """Draw bars of unequal widths, whose areas are their shares of the rows."""
    bars = [bar for bar in bars if bar["to"] > bar["from"]]
    if not bars:
        return _TOO_FEW
    rows = sum(bar["rows"] for bar in bars)
    densities = [bar["rows"] / rows / (bar["to"] - bar["from"]) for bar in bars]
    axes = Axes(round_ticks(bars[0]["from"], bars[-1]["to"]), round_ticks(0, *densities))
    marks = []
    for bar, density in zip(bars, densities, strict=True):
        x, y = axes.x(bar["from"]), axes.y(density)
        width = max(axes.x(bar["to"]) - x - 0.5, 0.5)
        title = tooltip(counted(bar["rows"], "row"))
        marks.append(element("rect", title, x=x, y=y, width=width, height=axes.y(0) - y, class_="bar", opacity=0.7))
    return axes.draw("Spread of the residuals", "Observed minus predicted", "Density", *marks, label="{:.2g}".format)


def observed_risks(groups: Sequence[Json]) -> Markup:
    """Draw the observed risk by the horizon of each group of like risks against its predicted one."""
    margins = [NORMAL_QUANTILE * group["error"] for group in groups]
    return _against_predicted(groups, _spans(groups, margins, 0, 1), "Predicted risk", "Observed risk")


def _spans(
    groups: Sequence[Json], margins: list[float], least: float = -math.inf, most: float = math.inf
) -> list[Point]:
    return [
        (max(group["observed"] - margin, least), min(group["observed"] + margin, most))
        for group, margin in zip(groups, margins, strict=True)
    ]


def _against_predicted(groups: Sequence[Json], spans: list[Point], across: str, up: str, *included: float) -> Markup:
    """Draw observed against predicted with their intervals, on a scale that also holds the `included` values."""
    if not groups:
        return _TOO_FEW
    ticks = round_ticks(*included, *(group["predicted"] for group in groups), *(end for span in spans for end in span))
    axes = Axes(ticks, ticks)
    marks = [_group_mark(axes, group, group["observed"], span) for group, span in zip(groups, spans, strict=True)]
    diagonal = axes.line([(ticks[0], ticks[0]), (ticks[-1], ticks[-1])], "reference")
    return axes.draw(f"{up} against {across.lower()}", across, up, diagonal, *marks)


def _group_mark(axes: Axes, group: Json, height: float, span: Point) -> Markup:
    whisker = axes.line([(group["predicted"], end) for end in span], "whisker")
    return whisker + axes.dot((group["predicted"], height), 3.5, tooltip(counted(group["rows"], "row")))


def _residual_deviation(group: Json) -> float:
    bias = group["observed"] - group["predicted"]
    return math.sqrt(max(group["rmse"] ** 2 - bias**2, 0))


@dataclass(frozen=True)
class _SurvivalCurve:
    """One curve to draw: the corners of its unbroken `pieces`, the outline of its `band`, and its numbers at risk."""

    title: str
    pieces: list[list[Point]]
    band: list[Point]
    at_risk: Sequence[int | None]


def kaplan_meier(entry: Json, titles: Mapping[str, str], time: str) -> Markup:
    """Draw a cohort's survival curves above their numbers at risk.

    Parameters
    ----------
    entry
        One target's entry under `survival` in the metrics.
    titles
        The title of each group to draw. Of too many, the largest are drawn.
    time
        The title of the horizontal axis.
    """
    groups, key = entry["curves"], entry["estimate"]
    largest = sorted(titles, key=lambda name: -groups[name]["rows"])[:MOST_CURVES]
    curves = []
    for name, title in titles.items():
        if name in largest:
            band = _band(groups[name], key) if len(titles) <= MOST_BANDS else []
            curves.append(_SurvivalCurve(title, _pieces(groups[name], key), band, groups[name]["at_risk"]))
    description = "Kaplan-Meier curves" if key == "survival" else "Cumulative incidence curves"
    ticks = entry["ticks"]
    return _survival_plot(description, curves, ticks, ticks[-1], entry["horizon"], time, rises=key != "survival")


def risk_groups(details: Json, time: str, horizon: float) -> Markup:
    """Draw the observed survival of the rows with low, middling and high risk, above their numbers at risk."""
    groups = details["curves"]
    if not groups:
        return _TOO_FEW
    curves = [
        _SurvivalCurve(f"Risk {percent(group['risk'], 0)}", [stairs(group["survival"])], [], group["at_risk"])
        for group in groups
    ]
    times = details["at_risk_times"]
    end = max(horizon, times[-1], *(group["survival"][-1][0] for group in groups))
    return _survival_plot("Survival by risk group", curves, times, end, horizon, time)


def _survival_plot(
    description: str,
    curves: Sequence[_SurvivalCurve],
    ticks: Sequence[float],
    end: float,
    horizon: float,
    time: str,
    rises: bool = False,
) -> Markup:
    """Draw curves from time 0 to `end`, with a line of numbers at risk for each under the `ticks`."""
    shares = [share for curve in curves for line in (*curve.pieces, curve.band) for _, share in line]
    lowest = min([0.9, *shares])
    start = 0 if lowest < 0.6 else lowest  # curves that stay high are magnified
    span = (0, max([0.05, *shares])) if rises else (start, 1)
    heights = [tick for tick in round_ticks(*span) if tick < 1 + 1e-9]
    axes = Axes((0, end), heights, width=560, left=146, right=22)

    marks = _ruled_axes(axes, ticks, time, "With the event (%)" if rises else "Without the event (%)")
    marks.append(axes.line([(horizon, heights[0]), (horizon, heights[-1])], "reference"))
    marks.append(text("Number at risk", 0, axes.height + 6, "start", class_="on-light strong"))
    for place, curve in enumerate(curves):
        y = axes.height + 6 + _AT_RISK_SPACING * (place + 1)
        own = [axes.line(curve.band, "band")] if curve.band else []
        key = element("line", x1=0, x2=20, y1=y - 4, y2=y - 4, class_="curve thick")
        lines = [axes.line(piece, "curve thick") for piece in curve.pieces]
        own.append(element("g", *lines, key, stroke_dasharray=_DASHES[place % len(_DASHES)]))
        for piece in curve.pieces[1:]:
            resumed, share = piece[0]
            own.append(element("circle", cx=axes.x(resumed), cy=axes.y(share), r=3, fill="currentColor"))
        own.append(element("text", tooltip(curve.title), shortened(curve.title, 14), x=25, y=y, class_="on-light"))
        for tick, rows in zip(ticks, curve.at_risk, strict=True):
            own.append(text(HIDDEN if rows is None else counted(rows), axes.x(tick), y, class_="on-light"))
        marks.append(element("g", *own, style=f"color:{_COLOURS[place]}"))
    return picture(description, axes.width, axes.height + 14 + _AT_RISK_SPACING * len(curves), *marks)


def _ruled_axes(axes: Axes, ticks: Sequence[float], time: str, title: str) -> list[Markup]:
    """Draw the two axes of a survival plot as a journal does, with ticks and no grid."""
    end, bottom, top = axes.across[-1], axes.up[0], axes.up[-1]
    left, foot = axes.x(0), axes.y(bottom)
    rules = [f"M{left} {axes.y(top):.1f}V{foot}H{axes.x(end)}"]
    marks = []
    for height in axes.up:
        rules.append(f"M{left} {axes.y(height):.1f}h-4")
        marks.append(text(f"{100 * height:.3g}", left - 7, axes.y(height) + 4, "end", class_="on-light"))
    for tick in ticks:
        rules.append(f"M{axes.x(tick):.1f} {foot}v4")
        marks.append(text(time_text(tick), axes.x(tick), foot + 17, class_="on-light"))
    marks.append(element("path", d="".join(rules), fill="none", stroke="currentColor"))
    marks.append(text(shortened(time, 50), axes.x(end / 2), axes.height - 6, class_="on-light"))
    middle = axes.y((bottom + top) / 2)
    marks.append(text(title, -middle, left - 40, transform="rotate(-90)", class_="on-light"))
    return marks


def _pieces(curve: Json, key: str) -> list[list[Point]]:
    """Give the corners of a curve's line, which breaks off at each gap and ends with its follow-up."""
    pieces = [[(0.0, float(key == "survival"))]]
    for step in curve["steps"]:
        if step["time"] in curve["gaps"]:
            pieces.append([])
        pieces[-1].append((step["time"], step[key]))
    _, last_share = pieces[-1][-1]
    pieces[-1].append((curve["followed_until"], last_share))
    return [stairs(piece) for piece in pieces]


def _band(curve: Json, key: str) -> list[Point]:
    """Outline a curve's intervals. Across a gap the band holds both the interval before and the one after."""
    start, near, far = (1.0, "upper", "lower") if key == "survival" else (0.0, "lower", "upper")
    behind, ahead = [(0.0, start)], [(0.0, start)]
    for step in curve["steps"]:
        previous_time, _ = behind[-1]
        ahead.append((previous_time if step["time"] in curve["gaps"] else step["time"], step[far]))
        behind.append((step["time"], step[near]))
    for side in (behind, ahead):
        side.append((curve["followed_until"], side[-1][1]))
    return [*stairs(behind), *reversed(stairs(ahead))]


def forest(lines: Sequence[EstimateLine], is_ratio: bool, measure: str) -> Markup:
    """Draw a mark and an interval for each estimate, between its label and its figures.

    Parameters
    ----------
    lines
        The estimates. Only the first MOST_TERMS are drawn.
    is_ratio
        Whether they are logarithms of ratios, and so need a logarithmic scale.
    measure
        What the figures are, such as "Odds ratio".
    """
    lines = lines[:MOST_TERMS]
    left, right, figures_end, width = 300, 620, 840, 900
    bottom = 26 + _FOREST_SPACING * len(lines)
    low, high = _forest_range(lines, is_ratio)

    def x(value: float) -> float:
        return left + (right - left) * min(max((value - low) / (high - low), 0), 1)

    marks = [text(f"{measure} (95% interval)", figures_end, 14, "end"), text("p", width, 14, "end")]
    for value, label in _forest_ticks(low, high, is_ratio):
        style = "grid" if value else "reference"
        marks.append(element("line", x1=x(value), x2=x(value), y1=22, y2=bottom, class_=style))
        marks.append(text(label, x(value), bottom + 15))
    for place, line in enumerate(lines):
        y = 26 + _FOREST_SPACING * (place + 0.5)
        style = "term strong" if line.is_total else "term"
        marks.append(element("text", tooltip(line.label), shortened(line.label, 40), x=0, y=y + 4, class_=style))
        marks.append(text(line.text, figures_end, y + 4, "end", class_=style))
        marks.append(text(line.p, width, y + 4, "end", class_=style))
        if line.interval is not None:
            lower, upper = line.interval
            marks.append(element("line", x1=x(lower), x2=x(upper), y1=y, y2=y, class_="whisker"))
            if lower < low:  # an arrow marks an interval that is cut short
                marks.append(element("path", d=f"M{left} {y}l7 -4v8z", class_="dot"))
            if upper > high:
                marks.append(element("path", d=f"M{right} {y}l-7 -4v8z", class_="dot"))
        if line.estimate is not None and low <= line.estimate <= high:
            marks.append(element("rect", x=x(line.estimate) - 3.5, y=y - 3.5, width=7, height=7, class_="dot"))
    return picture("Forest plot", width, bottom + 22, *marks, style="plot forest")


def spline(curves: Mapping[str, Sequence[Json]], about: Json, column: str, is_ratio: bool, measure: str) -> Markup:
    """Draw a spline's effect and its band, in each subgroup.

    Parameters
    ----------
    curves
        The contrasts along the curve, by their subgroup.
    about, column
        The spline's entry in the metrics, and its column.
    is_ratio, measure
        As for `forest`.
    """
    curves = dict(list(curves.items())[:MOST_CURVES])
    has_bands, points = len(curves) <= MOST_BANDS, [point for own in curves.values() for point in own]
    spans = [(each["lower"], each["upper"]) if has_bands else None for each in points]
    lines = [EstimateLine("", each["estimate"], span, "", "") for each, span in zip(points, spans, strict=True)]
    low, high = _forest_range(lines, is_ratio)

    def across(value: float) -> float:
        return 1970 + value / _DAYS_A_YEAR if about["is_date"] else value

    def line(own: Sequence[Json], key: str) -> list[Point]:
        return [(across(each["at"]), min(max(each[key], low), high)) for each in own]

    ticks = round_ticks(*(across(each["at"]) for each in points))
    axes, marks = Axes(ticks, (low, high), width=440), []
    for value, label in _forest_ticks(low, high, is_ratio):
        marks.append(axes.line([(ticks[0], value), (ticks[-1], value)], "grid" if value else "reference"))
        marks.append(text(label, axes.left - 6, axes.y(value) + 4, "end"))
    foot = axes.y(low)
    marks += [text(f"{tick:g}", axes.x(tick), foot + 16) for tick in ticks]
    marks += [element("path", d=f"M{axes.x(across(at)):.1f} {foot - 6}l3 6h-6z", class_="dot") for at in about["knots"]]
    marks.append(text(shortened(column, 50), axes.x((ticks[0] + ticks[-1]) / 2), axes.height - 6))
    marks.append(text(measure if is_ratio else "Difference", -axes.y((low + high) / 2), 11, transform="rotate(-90)"))
    for place, (within, own) in enumerate(curves.items()):
        y = axes.height + _AT_RISK_SPACING * (place + 0.8)
        band = [axes.line(line(own, "lower") + line(own[::-1], "upper"), "band")] if has_bands else []
        key = [element("line", x1=axes.left, x2=axes.left + 20, y1=y - 4, y2=y - 4, class_="curve thick")]
        drawn = axes.line(line(own, "estimate"), "curve thick"), *(key if within else ())
        dashed = element("g", *drawn, stroke_dasharray=_DASHES[place % len(_DASHES)])
        title = text(shortened(within, 50), axes.left + 26, y, "start", class_="on-light")
        marks.append(element("g", *band, dashed, title, style=f"color:{_COLOURS[place]}"))
    legend = 0 if "" in curves else _AT_RISK_SPACING * len(curves) + 4
    return picture(f"The effect of {column}", axes.width, axes.height + legend, *marks)


def _forest_range(lines: Sequence[EstimateLine], is_ratio: bool) -> Point:
    """Choose the ends of the scale, which always holds the value of no effect."""
    values = [0.0]
    for line in lines:
        if line.estimate is not None:
            values += [line.estimate, *(line.interval or ())]
    low, high = min(values), max(values)
    if is_ratio:
        low, high = max(low, -math.log(_WIDEST_RATIO)), min(high, math.log(_WIDEST_RATIO))
    margin = 0.08 * (high - low) or 1.0
    return low - margin, high + margin


def _forest_ticks(low: float, high: float, is_ratio: bool) -> list[tuple[float, str]]:
    """Choose each tick's value and label. The wider a range of ratios, the further apart they are."""
    if not is_ratio:
        return [(tick, f"{tick:.4g}") for tick in round_ticks(low, high) if low <= tick <= high]
    if high - low <= 1.6:  # about fivefold
        ratios = round_ticks(math.exp(low), math.exp(high))
    elif high - low < 6:  # about 400-fold
        ratios = [factor * 10.0**power for power in range(-2, 3) for factor in (1, 2, 5)]
    else:
        ratios = [10.0**power for power in range(-2, 3)]
    ticks = [(round(math.log(ratio), 14), f"{ratio:.10g}") for ratio in ratios if ratio > 0]
    return [(value, label) for value, label in ticks if low <= value <= high]


def importance(columns: Sequence[Json], rise: str, loss: str) -> Markup:
    """Draw a bar for each of the first columns. `rise` is the key of its length, and `loss` names what rises."""
    columns = columns[:MOST_RANKED_COLUMNS]
    ends = [end for column in columns for end in column["interval"] or [column[rise]]]
    least, most = min(0, *ends), max(0.001, *ends)
    height = 22 * len(columns)

    def x(value: float) -> float:
        return 150 + 310 * (value - least) / (most - least)

    marks = [text(f"Rise in {loss} when the column is shuffled", 305, height + 36)]
    for tick in round_ticks(least, most):
        if least <= tick <= most:
            marks.append(element("line", x1=x(tick), x2=x(tick), y1=0, y2=height, class_="grid"))
            marks.append(text(f"{tick:.3g}", x(tick), height + 15))
    for place, column in enumerate(columns):
        y = 22 * place + 11
        start, end = sorted([x(0), x(column[rise])])
        low, high = column["interval"] or (0, 0)
        marks.append(text(shortened(column["column"], 20), 142, y + 4, "end", class_="on-light"))
        marks.append(element("rect", x=start, y=y - 7, width=end - start, height=14, class_="bar", opacity=0.45))
        marks.append(element("line", x1=x(low), x2=x(high), y1=y, y2=y, class_="whisker"))
    return picture("Which columns matter", 480, height + 44, *marks)


def reaches(lines: Sequence[ScoreLine], keys: Iterable[str]) -> dict[str, float]:
    """Choose, for each score, the half-width that the `difference` plots of these lines share."""
    return {key: _reach([line.scores["differences"][key] for line in lines if line.scores]) for key in keys}


def _reach(differences: Sequence[Json]) -> float:
    shown = [each for each in differences if each["value"] is not None]
    ends = [max(map(abs, each["interval"] or [0])) for each in shown]
    widest = min(max(ends), _WIDEST_INTERVAL * float(np.median(ends))) if ends else 0
    return max(widest, 0.01, *(1.1 * abs(each["value"]) for each in shown))


def difference(paired: Json, half_width: float, higher_is_better: bool) -> Markup:
    """Draw a difference and its interval, small enough for a table's cell. Better lies to the right."""
    direction = 1 if higher_is_better else -1

    def x(value: float) -> float:
        return 50 + 46 * min(max(direction * value / half_width, -1), 1)

    value = paired["value"]
    low, high = paired["interval"] or (value, value)
    marks = [
        element("line", x1=50, x2=50, y1=0, y2=28, class_="reference"),
        element("line", x1=x(low), x2=x(high), y1=14, y2=14, class_="whisker"),
        element("circle", cx=x(value), cy=14, r=3.5, class_="dot"),
    ]
    return picture(f"Difference {signed(value)}", 100, 28, *marks, style="inline")


def network(names: Sequence[str], links: Sequence[Sequence[int]]) -> Markup:
    """Draw the sites round a circle, with their links."""
    is_named = len(names) <= MOST_NAMED_SITES
    radius = 70 if is_named else 100
    if len(names) == 1:
        radius = 0
    angles = (np.arange(len(names)) + 0.5) * math.tau / len(names)
    across, down = np.sin(angles), -np.cos(angles)
    xs, ys = (160 + radius * across).tolist(), (110 + radius * down).tolist()

    path = "".join(f"M{xs[a]:.1f} {ys[a]:.1f}L{xs[b]:.1f} {ys[b]:.1f}" for a, b in links)
    marks = [element("path", d=path, class_="link", stroke_width=min(1.5, 12 / math.sqrt(len(links) + 1)))]
    for name, x, y, outward, downward in zip(names, xs, ys, across, down, strict=True):
        marks.append(element("circle", cx=x, cy=y, r=min(6, max(1, 150 / len(names))), class_="dot"))
        if is_named:
            letters = int((150 - abs(x - 160)) / _LETTER_WIDTH)
            anchor = "start" if outward > 0 else "end"
            if abs(outward) <= 0.1:
                anchor = "middle"
            marks.append(text(shortened(name, letters), x + 11 * outward, y + 4 + 14 * downward, anchor))
    return picture("The sites and their links", 320, 220, *marks)


def traffic(rounds: Sequence[Json]) -> Markup:
    """Draw the most that any site sent in each round or, of very many rounds, in each stretch of them."""
    stride = math.ceil(len(rounds) / MOST_POINTS)
    sent = [max(each["bytes"] for each in rounds[start : start + stride]) for start in range(0, len(rounds), stride)]
    axes = Axes(round_ticks(0, 4, len(rounds) + 0.5), round_ticks(0, *sent), height=220)
    width = 0.8 * (axes.x(stride) - axes.x(0))
    bars = []
    for place, count in enumerate(sent):
        title = tooltip(f"{rounds[place * stride]['what']}: {size(count)}")
        x, y = axes.x(place * stride + 1) - width / 2, axes.y(count)
        bars.append(element("rect", title, x=x, y=y, width=width, height=axes.y(0) - y, class_="bar"))
    return axes.draw("Traffic by round", "Round", "", *bars, label=size)


def convergence(tag: str, values: Sequence[float]) -> Markup:
    """Draw an iteration's residual by step, on a logarithmic axis if it spans more than two powers of ten."""
    points = [(step, value) for step, value in enumerate(values, start=1) if math.isfinite(value)] or [(1, 0.0)]
    stride = math.ceil(len(points) / MOST_POINTS)
    points = points[::-stride]  # thinned from the end, to keep the last step
    positive = [value for _, value in points if value > 0]
    is_logarithmic = bool(positive) and max(positive) > 100 * min(positive)
    if is_logarithmic:
        points = [(step, math.log10(max(value, min(positive)))) for step, value in points]
    heights = [value for _, value in points]
    if is_logarithmic:
        heights.append(max(heights) - 4)  # so that the ticks are whole powers
    axes = Axes(round_ticks(0, 4, len(values)), round_ticks(*heights), height=220)
    label = (lambda power: f"1e{round(power)}") if is_logarithmic else "{:.4g}".format
    marks = axes.line(points, "curve model"), axes.dot(points[0], 3)
    return axes.draw(f"Convergence of {tag}", "Step", "", *marks, label=label)
