"""The cohort table as lines of text, laid out as a journal prints it. The page and the terminal both show these."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hedgerow.formatting import ABSENT, HIDDEN, counted, fixed, time_text
from hedgerow.jobs.describe.cohort import QUANTILES, Cell, Cohort, Figures, Group, by_column
from hedgerow.jobs.describe.curves import WIDEST_FALL
from hedgerow.numerics.intervals import Json

_MOST_PLACES = 8
_NOISE_PLACES = 9  # so far below the last decimal, a value is the rounding error of a zero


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
    cells: Sequence[Cell],
    groups: Sequence[Group],
    differences: Mapping[str, float | None] | None = None,
    units: Mapping[str, str] | None = None,
) -> Iterator[Line]:
    """The columns that these groups have figures of. With `differences`, only the columns that it names."""
    for column, by_group in by_column(cells).items():
        figures = [by_group.get(group.name, {}) for group in groups]
        if not any(figures) or (differences is not None and column not in differences):
            continue
        difference = "" if differences is None else fixed(differences[column], 2)
        first, *others = _lines_of(with_unit(column, (units or {}).get(column, "")), figures)
        yield Line(first.label, False, first.texts, difference)
        yield from others


def curve_titles(cohort: Cohort, entry: Json, column: str) -> dict[str, str]:
    """Give the title of each curve of a `--by` column, or else of all the rows, by its group's name."""
    groups = cohort.by[column] if column else [cohort.everyone]
    return {group.name: group.title for group in groups if group.name in entry["curves"]}


def curve_headings(entry: Json) -> list[str]:
    """The headings of the table beside one target's survival curves."""
    horizon = f"{time_text(entry['horizon'])} {entry['unit']}".strip()
    return [
        "Group",
        "Rows",
        "Events",
        with_unit("Median time", entry["unit"]),
        f"Survival at {horizon}, % (95% interval)",
    ]


def with_unit(title: str, unit: str) -> str:
    """The title of some numbers, and their unit if they have one."""
    return f"{title} ({unit})" if unit else title


def curve_texts(curve: Json, horizon: float) -> list[str]:
    """One curve's line of that table, after its name."""
    events = HIDDEN if curve["events"] is None else counted(curve["events"])
    if (step := curve["at_horizon"]) is None:
        survival = _between_steps(curve["steps"], horizon) if curve["reaches_horizon"] else "not followed"
    else:
        survival = "{:.1f} ({:.1f} to {:.1f})".format(*(100 * step[key] for key in ("survival", "lower", "upper")))
    median = " to ".join(dict.fromkeys(map(time_text, curve["median_between"] or ())))
    return [counted(curve["rows"]), events, median or "not reached", survival]


def _between_steps(steps: list[Json], time: float) -> str:
    """What the published steps tell of survival at a time that is none of them."""
    before = [1.0, *(step["survival"] for step in steps if step["time"] < time)][-1]
    after = next(step["survival"] for step in steps if step["time"] > time)
    if before - after > WIDEST_FALL:
        return "too few events"
    return f"between {100 * after:.1f} and {100 * before:.1f}"


def _lines_of(column: str, figures: list[Figures]) -> Iterator[Line]:
    keys = dict.fromkeys(key for own in figures for key in own)
    levels = [level for level, statistic in keys if level and statistic == "count"]
    if levels:
        yield Line(f"{column}, n (%)", False, [""] * len(figures))
        yield from (Line(level, True, [_share(own, level) for own in figures]) for level in levels)
    elif ("", "mean") in keys:
        means = [_written(own, "{} ({})", _mean_places(figures, own), "mean", "sd") for own in figures]
        yield Line(f"{column}, mean (SD)", False, means)
        quartiles = [_written(own, "{} [{}, {}]", _quartile_places(figures, own), *QUANTILES) for own in figures]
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
    return _count(figures, "count", level) + ("" if percent is None else f" ({_percent(percent)})")


def _percent(percent: float) -> str:
    """A share that is neither none nor all is not rounded to either."""
    return "<0.1" if 0 < percent < 0.05 else ">99.9" if 99.95 <= percent < 100 else f"{percent:.1f}"


def _mean_places(figures: list[Figures], own: Figures) -> int:
    """Decimals for two digits of the deviation in the first group, and in this one."""
    return max(_places(group.get(("", "sd")) or group.get(("", "mean"))) for group in (figures[0], own))


def _quartile_places(figures: list[Figures], own: Figures) -> int:
    """The same for the range between the quartiles, which in a skewed column is far smaller than the deviation."""
    ranges = [(group.get(("", "q3")) or 0) - (group.get(("", "q1")) or 0) for group in (figures[0], own)]
    return max(map(_places, ranges)) if any(ranges) else _mean_places(figures, own)


def _places(size: float | None) -> int:
    """Decimals enough for two digits of a size, and at least one unless it is large."""
    if not size or abs(size) >= 100:
        return 0
    return max(1, 1 - math.floor(math.log10(abs(size))))


def _written(figures: Figures, form: str, places: int, *statistics: str) -> str:
    values = [figures.get(("", statistic)) for statistic in statistics]
    if values[0] is None:
        return ABSENT if figures.get(("", "count")) == 0 else HIDDEN
    return form.format(*(_number(value, places) for value in values))


def _number(value: float | None, places: int) -> str:
    """With more decimals if it would else keep fewer than two digits, and lose something by that.

    >>> _number(0.36, 0), _number(3.0, 0), _number(0.004, 1), _number(57.26, 1), _number(2.5e-12, 13)
    ('0.36', '3', '0.004', '57.3', '2.5e-12')
    """
    if value is None:
        return ABSENT
    if abs(value) < 10.0 ** -(places + _NOISE_PLACES):
        return fixed(0, min(places, _MOST_PLACES))
    while abs(value) < 10.0 ** (1 - places) and not math.isclose(round(value, places), value):
        places += 1
    if places <= _MOST_PLACES:
        return fixed(value, places)
    digits = max(places + 1 + math.floor(math.log10(abs(value))), 2)
    return f"{value:.{digits}g}"
