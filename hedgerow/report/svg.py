"""The elements and axes from which `plots` builds inline SVG.

All text is escaped. Colours and fonts come from the page's style sheet, through each element's class.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from markupsafe import Markup

Point = tuple[float, float]

# Ticks are 1, 2 or 5 times a power of ten apart, and as close as they can be without passing this many steps.
_MOST_STEPS = 6
_KEPT_ENDING = 4  # letters


def element(name: str, *children: str, **attributes: str | float) -> Markup:
    """Build one element. The attributes `class_` and `text_anchor` are written as `class` and `text-anchor`."""
    written = Markup()
    for key, value in attributes.items():
        attribute = key.rstrip("_").replace("_", "-")
        written += Markup(' {}="{}"').format(attribute, value if isinstance(value, str) else round(value, 2))
    return Markup("<{0}{1}>{2}</{0}>").format(name, written, Markup().join(children))


def picture(description: str, width: float, height: float, *children: str, style: str = "plot") -> Markup:
    """Build a whole picture, with a description for screen readers."""
    return element("svg", *children, viewBox=f"0 0 {width} {height}", role="img", aria_label=description, class_=style)


def text(content: str, x: float, y: float, anchor: str = "middle", **attributes: str | float) -> Markup:
    """Place a label with its start, middle or end at a point."""
    return element("text", content, x=x, y=y, text_anchor=anchor, **attributes)


def tooltip(content: str) -> Markup:
    """Build the child that a browser shows while the pointer is over its parent."""
    return element("title", content)


def shortened(content: str, most: int) -> str:
    """Cut a label to at most so many letters. The middle goes, since names often differ only at their ends."""
    if len(content) <= most:
        return content
    return f"{content[: most - _KEPT_ENDING - 1]}\N{HORIZONTAL ELLIPSIS}{content[-_KEPT_ENDING:]}"


def round_ticks(*values: float) -> list[float]:
    """Choose about five evenly spaced round numbers that span the values.

    >>> round_ticks(3, 87, 40)
    [0.0, 20.0, 40.0, 60.0, 80.0, 100.0]
    """
    low, high = min(values), max(values)
    span = high - low or abs(high) or 1.0
    power = 10.0 ** math.floor(math.log10(span / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= _MOST_STEPS)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    return [step * index for index in range(first, last + 1)]


def stairs(points: Sequence[Sequence[float]]) -> list[Point]:
    """Give the corners of a line that keeps each point's height until the time of the next.

    >>> stairs([(0, 1), (5, 0.5)])
    [(0, 1), (5, 1), (5, 0.5)]
    """
    corners = [(points[0][0], points[0][1])]
    for time, height in points[1:]:
        corners += [(time, corners[-1][1]), (time, height)]
    return corners


@dataclass(frozen=True)
class Axes:
    """A plotting area that runs from the first tick to the last, and turns values into positions.

    Attributes
    ----------
    across
        The ticks of the horizontal axis.
    up
        The ticks of the upright axis.
    height
        The picture's height. Its `width`, and the four margins around the area, are in the same unit.
    """

    across: Sequence[float]
    up: Sequence[float]
    height: int = 300
    width: int = 320
    left: int = 56
    right: int = 12
    top: int = 10
    bottom: int = 40

    def x(self, value: float) -> float:
        share = (value - self.across[0]) / (self.across[-1] - self.across[0])
        return self.left + share * (self.width - self.left - self.right)

    def y(self, value: float) -> float:
        share = (value - self.up[0]) / (self.up[-1] - self.up[0])
        return self.height - self.bottom - share * (self.height - self.top - self.bottom)

    def line(self, points: Iterable[Point], style: str) -> Markup:
        """Join points with a line of the class `style`."""
        return element("polyline", points=" ".join(f"{self.x(x):.1f},{self.y(y):.1f}" for x, y in points), class_=style)

    def dot(self, point: Point, radius: float, *children: str) -> Markup:
        """Mark a point."""
        return element("circle", *children, cx=self.x(point[0]), cy=self.y(point[1]), r=radius, class_="dot")

    def draw(
        self, description: str, across: str, up: str, *marks: str, label: Callable[[float], str] = "{:.4g}".format
    ) -> Markup:
        """Build the picture of some marks over a labelled grid.

        Parameters
        ----------
        description
            What the picture shows, for screen readers.
        across
            The title of the horizontal axis.
        up
            The title of the upright axis.
        marks
            The elements to draw, the last on top.
        label
            Writes a tick of the upright axis.
        """
        left, right = self.across[0], self.across[-1]
        bottom, top = self.up[0], self.up[-1]
        grid = [self.line([(left, tick), (right, tick)], "grid") for tick in self.up]
        grid += [text(label(tick), self.left - 6, self.y(tick) + 4, "end") for tick in self.up]
        grid += [text(f"{tick:g}", self.x(tick), self.y(bottom) + 16) for tick in self.across]
        grid.append(text(across, self.x((left + right) / 2), self.height - 6))
        grid.append(text(up, -self.y((bottom + top) / 2), 11, transform="rotate(-90)"))
        return picture(description, self.width, self.height, *grid, *marks)
