"""The plots' look. A published figure is a hollow mark, Hedgerow's is a filled one, and one not run has none."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")
Values = Sequence[float | None]
_HOLLOW: dict[str, Any] = {"marker": "D", "markerfacecolor": "none", "markersize": 7, "linestyle": ""}


@contextmanager
def figure(path: Path, rows: int, columns: int, **sharing: Any) -> Iterator[Any]:
    """A grid of axes, which is saved with one legend for all."""
    drawing = Figure(figsize=(11, 1.2 + 2.5 * rows), layout="constrained")
    yield drawing.subplots(rows, columns, squeeze=False, **sharing)
    entries = {}
    for axes in drawing.axes:
        axes.grid(color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if any(line.get_marker() == _HOLLOW["marker"] for axes in drawing.axes for line in axes.lines):
        entries["As published"] = Line2D([], [], color="0.3", **_HOLLOW)
    drawing.legend(entries.values(), entries, loc="outside lower center", ncols=len(entries), frameon=False)
    drawing.savefig(path, dpi=90)


def curve(axes: Axes, places: Sequence[float], values: Values, colour: str, label: str) -> None:
    heights = np.array(values, float)
    run = ~np.isnan(heights)
    axes.plot(np.array(places)[run], heights[run], color=colour, marker="o", markersize=4, label=label)


def published(axes: Axes, xs: Any, ys: Any, colour: str) -> None:
    axes.plot(np.array(xs, float), np.array(ys, float), color=colour, **_HOLLOW)


def marks(axes: Axes, xs: Any, ys: Any, colour: str, label: str) -> None:
    axes.plot(np.array(xs, float), ys, "o", color=colour, markersize=5, label=label)


def beside(
    axes: Axes, names: Sequence[str], series: Mapping[str, tuple[Values, Values]], first_colour: int = 0
) -> None:
    """A row for each name. Each series has its published figures, then Hedgerow's, and a line joins the two."""
    for number, (label, both) in enumerate(series.items()):
        (theirs, ours), colour = np.array(both, float), COLOURS[first_colour + number]
        heights = np.arange(len(names)) + 0.6 * (number - (len(series) - 1) / 2) / len(series)
        axes.hlines(heights, theirs, ours, color=colour, alpha=0.3)
        published(axes, theirs, heights, colour)
        marks(axes, ours, heights, colour, label)
    axes.set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
