"""The report's plots, as inline SVG that takes its colours from the page's style."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from hedgerow.formatting import HIDDEN, counted, signed, size
from hedgerow.numerics.intervals import Json, wilson

MOST_CLASSES = 20
MOST_NUMBERED_CLASSES = 10
MOST_NAMED_SITES = 12
MOST_POINTS = 300
Label = Callable[[float], str]


def element(name: str, *children: str, **attributes: str | float) -> Markup:
    """`class_` and `text_anchor` stand for `class` and `text-anchor`."""
    written = Markup().join(
        Markup(' {}="{}"').format(
            key.rstrip("_").replace("_", "-"), value if isinstance(value, str) else round(value, 2)
        )
        for key, value in attributes.items()
    )
    return Markup("<{0}{1}>{2}</{0}>").format(name, written, Markup().join(children))


def picture(description: str, width: float, height: float, *children: str, kind: str = "plot") -> Markup:
    return element("svg", *children, viewBox=f"0 0 {width} {height}", role="img", aria_label=description, class_=kind)


def text(content: str, x: float, y: float, anchor: str = "middle", **attributes: str | float) -> Markup:
    return element("text", content, x=x, y=y, text_anchor=anchor, **attributes)


def shortened(content: str, most: int) -> str:
    """Cut from the middle, since names often differ only at their ends."""
    return content if len(content) <= most else f"{content[: most - 5]}\N{HORIZONTAL ELLIPSIS}{content[-4:]}"


def round_ticks(low: float, high: float) -> list[float]:
    """About five round numbers that span the range."""
    span = high - low or abs(high) or 1.0
    power = 10.0 ** math.floor(math.log10(span / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 6)
    first = math.floor(low / step)
    return [step * index for index in range(first, max(math.ceil(high / step), first + 1) + 1)]


@dataclass(frozen=True)
class Axes:
    """A plotting area that runs from the first tick to the last, in a picture 320 wide."""

    across: Sequence[float]
    up: Sequence[float]
    height: int = 300

    WIDTH, LEFT, RIGHT, TOP, BOTTOM = 320, 56, 12, 10, 40

    def x(self, value: float) -> float:
        share = (value - self.across[0]) / (self.across[-1] - self.across[0])
        return self.LEFT + share * (self.WIDTH - self.LEFT - self.RIGHT)

    def y(self, value: float) -> float:
        share = (value - self.up[0]) / (self.up[-1] - self.up[0])
        return self.height - self.BOTTOM - share * (self.height - self.TOP - self.BOTTOM)

    def line(self, points: Iterable[tuple[float, float]], kind: str) -> Markup:
        return element("polyline", points=" ".join(f"{self.x(x):.1f},{self.y(y):.1f}" for x, y in points), class_=kind)

    def draw(self, description: str, across: str, up: str, *marks: str, label: Label = "{:.4g}".format) -> Markup:
        """The grid, its labels and the marks. `label` writes the upright axis's ticks."""
        (left, *_, right), (bottom, *_, top) = self.across, self.up
        grid = [self.line([(left, tick), (right, tick)], "grid") for tick in self.up]
        grid += [text(label(tick), self.LEFT - 6, self.y(tick) + 4, "end") for tick in self.up]
        grid += [text(f"{tick:g}", self.x(tick), self.y(bottom) + 16) for tick in self.across]
        grid.append(text(across, self.x((left + right) / 2), self.height - 6))
        grid.append(text(up, -self.y((bottom + top) / 2), 11, transform="rotate(-90)"))
        return picture(description, self.WIDTH, self.height, *grid, *marks)


UNIT = Axes((0, 0.25, 0.5, 0.75, 1), (0, 0.25, 0.5, 0.75, 1))
DIAGONAL = UNIT.line([(0, 0), (1, 1)], "reference")


def reaches(paired: Sequence[Json], scores: Iterable[str]) -> dict[str, float]:
    return {score: _reach(each[score] for each in paired) for score in scores}


def _reach(differences: Iterable[Json]) -> float:
    """The half-width of a column of interval plots. One wild interval does not squeeze the rest."""
    shown = [each for each in differences if each["value"] is not None]
    ends = [max(map(abs, each["interval"] or [0])) for each in shown]
    widest = min(max(ends), 2.5 * float(np.median(ends))) if ends else 0
    return max(widest, 0.01, *(1.1 * abs(each["value"]) for each in shown))


def difference(paired: Json, half_width: float, better: int) -> Markup:
    """A difference and its interval. Whichever sign is `better` points to the right."""

    def x(value: float) -> float:
        return 50 + 46 * min(max(better * value / half_width, -1), 1)

    marks = [element("line", x1=50, x2=50, y1=0, y2=28, class_="reference")]
    if paired["value"] is not None:
        low, high = paired["interval"] or (paired["value"],) * 2
        marks.append(element("line", x1=x(low), x2=x(high), y1=14, y2=14, class_="whisker"))
        marks.append(element("circle", cx=x(paired["value"]), cy=14, r=3.5, class_="dot"))
    return picture(f"Difference {signed(paired['value'])}", 100, 28, *marks, kind="inline")


def roc(details: Json) -> Markup:
    rates, curves = details["roc"]["false_positive_rates"], details["roc"]["sensitivities"]
    order = sorted(curves, key=lambda name: name == "model")  # the joint model is drawn last, on top
    lines = [UNIT.line([(0, 0), *zip(rates, curves[name], strict=True)], f"curve {name}") for name in order]
    return UNIT.draw("ROC curves", "1 \N{MINUS SIGN} specificity", "Sensitivity", DIAGONAL, *lines)


def calibration(details: Json) -> Markup:
    bins, marks = details["reliability"], [DIAGONAL]
    most = max((each["rows"] for each in bins), default=1)
    for each in bins:
        x, ends = each["predicted"], wilson(each["observed"], each["rows"])
        marks.append(UNIT.line([(x, end) for end in ends], "whisker"))
        radius, title = 2.5 + 3.5 * math.sqrt(each["rows"] / most), element("title", counted(each["rows"], "row"))
        marks.append(element("circle", title, cx=UNIT.x(x), cy=UNIT.y(each["observed"]), r=radius, class_="dot"))
    names = ("Predicted probability", "Observed share") if details["by_threshold"] else ("Confidence", "Share correct")
    return UNIT.draw("Calibration", *names, *marks)


def confusion(details: Json) -> Markup:
    """Each cell is shaded by its share of its true class. Of many classes, the commonest are drawn."""
    given = np.array(details["confusion"], dtype=float)
    counts, hidden = np.nan_to_num(given).astype(int), np.isnan(given)
    sizes = np.array([row["rows"] or 0 for row in details["by_class"]] or counts.sum(axis=1))
    kept = np.sort(np.argsort(-sizes, kind="stable")[:MOST_CLASSES])
    names = [shortened(details["classes"][index], 12) for index in kept]
    longest, numbered = max(map(len, names)), len(kept) <= MOST_NUMBERED_CLASSES
    left, slanted = 26 + 6.5 * longest, longest * len(kept) > 32
    side = min(310 - left, 256 - (5 * longest if slanted else 0))
    cell, top = side / len(kept), 10
    marks = [text("Predicted", left + side / 2, 294), text("True", -top - side / 2, 11, transform="rotate(-90)")]
    for place, (true, name) in enumerate(zip(kept, names, strict=True)):
        middle, small = (place + 0.5) * cell, "" if numbered else "small"
        marks.append(text(name, left - 5, top + middle + 4, "end", class_=small))
        turn = f"translate({left + middle:.1f} {top + side + 13:.1f})" + (
            f" rotate({-45 if numbered else -70})" if slanted else ""
        )
        marks.append(text(name, 0, 0, "end" if slanted else "middle", transform=turn, class_=small))
        for column, count in enumerate(counts[true, kept].tolist()):
            share, x, y = count / max(int(sizes[true]), 1), left + column * cell, top + place * cell
            shade = 0.04 + 0.96 * share**0.75
            marks.append(element("rect", x=x, y=y, width=cell - 1, height=cell - 1, class_="bar", opacity=shade))
            if hidden[true, kept[column]]:
                marks.append(text(HIDDEN, x + cell / 2, y + cell / 2 + 5, class_="on-light"))
            elif numbered and count:
                style = f"font-size:{min(15, 1.5 * cell / max(len(str(count)), 3)):.1f}px"
                tone = "on-dark" if shade > 0.6 else "on-light"
                marks.append(text(str(count), x + cell / 2, y + cell / 2 + 3, class_=tone, style=style))
    return picture("Confusion matrix", 320, 300, *marks)


def importance(columns: Sequence[Json], rise: str = "brier_rise", loss: str = "Brier score") -> Markup:
    ends = [end for column in columns for end in column["interval"] or [column[rise]]]
    least, most = min(0, *ends), max(0.001, *ends)
    height = 22 * len(columns)

    def x(value: float) -> float:
        return 150 + 310 * (value - least) / (most - least)

    marks = [text(f"Rise in {loss} when the column is shuffled", 305, height + 36)]
    for tick in (tick for tick in round_ticks(least, most) if least <= tick <= most):
        marks.append(element("line", x1=x(tick), x2=x(tick), y1=0, y2=height, class_="grid"))
        marks.append(text(f"{tick:.3g}", x(tick), height + 15))
    for place, column in enumerate(columns):
        y, (start, end) = 22 * place + 11, sorted([x(0), x(column[rise])])
        low, high = column["interval"] or (0, 0)
        marks.append(text(shortened(column["column"], 20), 142, y + 4, "end", class_="on-light"))
        marks.append(element("rect", x=start, y=y - 7, width=end - start, height=14, class_="bar", opacity=0.45))
        marks.append(element("line", x1=x(low), x2=x(high), y1=y, y2=y, class_="whisker"))
    return picture("Which columns matter", 480, height + 44, *marks)


def network(names: Sequence[str], links: Sequence[Sequence[int]]) -> Markup:
    """The sites round a circle, with their links."""
    named = len(names) <= MOST_NAMED_SITES
    angles = (np.arange(len(names)) + 0.5) * math.tau / len(names)
    across, down = np.sin(angles), -np.cos(angles)
    radius = (70 if named else 100) * (len(names) > 1)
    xs, ys = (160 + radius * across).tolist(), (110 + radius * down).tolist()
    path = "".join(f"M{xs[a]:.1f} {ys[a]:.1f}L{xs[b]:.1f} {ys[b]:.1f}" for a, b in links)
    marks = [element("path", d=path, class_="link", stroke_width=min(1.5, 12 / math.sqrt(len(links) + 1)))]
    for name, x, y, outward, downward in zip(names, xs, ys, across, down, strict=True):
        marks.append(element("circle", cx=x, cy=y, r=min(6, max(1, 150 / len(names))), class_="dot"))
        if named:
            room = int((160 - abs(x - 160) - 10) / 6.4)  # letters of DejaVu Sans, the widest likely font
            anchor = "start" if outward > 0.1 else "end" if outward < -0.1 else "middle"
            marks.append(text(shortened(name, room), x + 11 * outward, y + 4 + 14 * downward, anchor))
    return picture("The sites and their links", 320, 220, *marks)


def traffic(rounds: Sequence[Json]) -> Markup:
    """The most that any site sent in each round or, of very many rounds, in each stretch of them."""
    stride = math.ceil(len(rounds) / MOST_POINTS)
    sent = [max(each["bytes"] for each in rounds[start : start + stride]) for start in range(0, len(rounds), stride)]
    axes = Axes(round_ticks(0, max(len(rounds) + 0.5, 4)), round_ticks(0, max(sent)), 220)
    width = 0.8 * (axes.x(stride) - axes.x(0))
    bars = []
    for place, count in enumerate(sent):
        title = element("title", f"{rounds[place * stride]['what']}: {size(count)}")
        x, y = axes.x(place * stride + 1) - width / 2, axes.y(count)
        bars.append(element("rect", title, x=x, y=y, width=width, height=axes.y(0) - y, class_="bar"))
    return axes.draw("Traffic by round", "Round", "", *bars, label=size)


def convergence(tag: str, values: Sequence[float]) -> Markup:
    """On a logarithmic axis if the values span more than two powers of ten."""
    points = [(step, value) for step, value in enumerate(values, start=1) if math.isfinite(value)]
    points = points[:: -math.ceil(len(points) / MOST_POINTS) or 1] or [(1, 0.0)]  # from the end, to keep the last
    positive = [value for _, value in points if value > 0]
    logarithmic = bool(positive) and max(positive) > 100 * min(positive)
    if logarithmic:
        points = [(step, math.log10(max(value, min(positive)))) for step, value in points]
    heights = [value for _, value in points]
    low, high = min(heights), max(heights)
    axes = Axes(round_ticks(0, max(len(values), 4)), round_ticks(min(low, high - 4) if logarithmic else low, high), 220)
    last = element("circle", cx=axes.x(points[0][0]), cy=axes.y(points[0][1]), r=3, class_="dot")
    label = (lambda power: f"1e{round(power)}") if logarithmic else "{:.4g}".format
    return axes.draw(f"Convergence of {tag}", "Step", "", axes.line(points, "curve model"), last, label=label)
