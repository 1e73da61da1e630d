"""A little SVG: elements that escape their text, and a pair of axes."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from markupsafe import Markup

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
