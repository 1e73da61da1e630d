"""The cohort table as lines of text, laid out as a journal prints it. The page and the terminal both show these."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hedgerow.formatting import ABSENT, HIDDEN, counted, fixed
from hedgerow.jobs.describe.cohort import Cell, Figures, Group, by_column

_MOST_PLACES = 8


@dataclass(frozen=True)
class Line:
    """A line is `within` the column that the last line without that mark names."""

    label: str
    within: bool
    texts: list[str]
    difference: str = ""


def headings(groups: Sequence[Group]) -> list[str]:
    return [f"{group.title} (n = {HIDDEN if group.rows is None else counted(group.rows)})" for group in groups]


def lines(
    cells: Sequence[Cell], groups: Sequence[Group], differences: Mapping[str, float | None] | None = None
) -> Iterator[Line]:
    """The columns that these groups have figures of. With `differences`, only the columns that it names."""
    for column, by_group in by_column(cells).items():
        figures = [by_group.get(group.name, {}) for group in groups]
        if not any(figures) or (differences is not None and column not in differences):
            continue
        difference = "" if differences is None else fixed(differences[column], 2)
        first, *others = _lines_of(column, figures)
        yield Line(first.label, False, first.texts, difference)
        yield from others


def _lines_of(column: str, figures: list[Figures]) -> Iterator[Line]:
    keys = dict.fromkeys(key for own in figures for key in own)
    levels = [level for level, statistic in keys if level and statistic == "count"]
    if levels:
        yield Line(f"{column}, n (%)", False, [""] * len(figures))
        yield from (Line(level, True, [_share(own, level) for own in figures]) for level in levels)
    elif ("", "mean") in keys:
        places = _places(figures)
        yield Line(f"{column}, mean (SD)", False, [_written(own, "{} ({})", places, "mean", "sd") for own in figures])
        quartiles = [_written(own, "{} [{}, {}]", places, "median", "q1", "q3") for own in figures]
        yield Line("median [Q1, Q3]", True, quartiles)
    else:
        yield Line(f"{column}, n recorded", False, [_count(own, "count") for own in figures])
    # A line that only hides zeros is left out.
    if figures[0].get(("", "missing")) != 0 and any(own.get(("", "missing"), 0) != 0 for own in figures):
        yield Line("missing, n", True, [_count(own, "missing") for own in figures])


def _count(figures: Figures, statistic: str, level: str = "") -> str:
    value = figures.get((level, statistic))
    return HIDDEN if value is None else counted(round(value))


def _share(figures: Figures, level: str) -> str:
    percent = figures.get((level, "percent"))
    return _count(figures, "count", level) + ("" if percent is None else f" ({percent:.1f})")


def _places(figures: list[Figures]) -> int:
    """Decimals enough for two digits of the deviation, and at least one unless that is large."""
    sizes = [abs(size) for name in ("sd", "mean") for own in figures if (size := own.get(("", name)))]
    size = sizes[0] if sizes else 1.0
    return 0 if size >= 100 else max(1, 1 - math.floor(math.log10(size)))


def _written(figures: Figures, form: str, places: int, *statistics: str) -> str:
    values = [figures.get(("", statistic)) for statistic in statistics]
    if values[0] is None:
        return ABSENT if figures.get(("", "count")) == 0 else HIDDEN
    texts = (fixed(value, places) if value is None or places <= _MOST_PLACES else f"{value:.3g}" for value in values)
    return form.format(*texts)
