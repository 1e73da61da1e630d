"""Writes the cohort table as lines of text, as a journal prints it. The page and the terminal both show these."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from hedgerow.formatting import ABSENT, HIDDEN, counted, fixed, time_text
from hedgerow.jobs.describe.cohort import QUANTILES, Cell, Cohort, Figures, Group, by_column, decimals_for
from hedgerow.numerics.intervals import Json
from hedgerow.report import wording

_MOST_PLACES = 8  # past this, an exponent is easier to read
_ALIKE = 2e-4  # as a share of the later of two times
_NOISE_PLACES = 9  # so far below the last decimal, a value is the rounding error of a zero


@dataclass(frozen=True)
class CohortLine:
    """One line: its `label`, its `texts` for each group, and their standardised `difference`.

    A column's first line names it, and its further lines are `within` it.
    """

    label: str
    within: bool
    texts: list[str]
    difference: str = ""


def headings(groups: Sequence[Group]) -> list[str]:
    """Give each group's heading, with its number of rows."""
    return [f"{group.title} (n = {HIDDEN if group.rows is None else counted(group.rows)})" for group in groups]


def lines(
    cells: Sequence[Cell],
    groups: Sequence[Group],
    differences: Mapping[str, float | None] | None = None,
    units: Mapping[str, str] | None = None,
) -> Iterator[CohortLine]:
    """Give the lines of each column that these groups have figures of.

    Parameters
    ----------
    cells, groups
        The published figures, and the groups to show side by side.
    differences
        Each column's standardised difference. If it is given, only these columns are shown.
    units
        The unit of each column that has one.
    """
    decimals = {(cell.column, cell.group): max(cell.decimals, 0) for cell in cells if cell.decimals is not None}
    for column, by_group in by_column(cells).items():
        figures = [by_group.get(group.name, {}) for group in groups]
        if not any(figures) or (differences is not None and column not in differences):
            continue
        difference = "" if differences is None else fixed(differences[column], 2)
        places = [decimals.get((column, group.name)) for group in groups]
        first, *others = _lines_of(with_unit(column, (units or {}).get(column, "")), figures, places)
        yield CohortLine(first.label, False, first.texts, difference)
        yield from others


def curve_titles(cohort: Cohort, entry: Json, column: str) -> dict[str, str]:
    """Give the title of each curve of a `--by` column, or else of all the rows, by its group's name."""
    groups = cohort.by[column] if column else [cohort.everyone]
    return {group.name: group.title for group in groups if group.name in entry["curves"]}


def curves_name(entry: Json) -> str:
    """Say what one target's curves show."""
    name = "Survival" if entry["estimate"] == "survival" else "Cumulative incidence"
    return f"Weighted {name.lower()}" if entry["is_weighted"] else name


def curve_headings(entry: Json) -> list[str]:
    """Give the headings of the table beside one target's curves."""
    horizon = f"{time_text(entry['horizon'])} {entry['unit']}".strip()
    if entry["estimate"] == "survival":
        last = with_unit("Median time", entry["unit"]), f"Survival at {horizon}, % (95% interval)"
    else:
        last = "Competing events", f"Incidence by {horizon}, % (95% interval)"
    return ["Group", "Rows", "Events", *last]


def comparison(entry: Json, column: str) -> str:
    """Report the test between the curves of a `--by` column."""
    if entry["is_weighted"]:
        return "Weighted curves have no log-rank test. Compare the groups with train --method glm."
    test = wording.log_rank(entry["by"][column]["log_rank"])
    return test if entry["estimate"] == "survival" else f"{test} It compares the cause-specific hazards."


def with_unit(title: str, unit: str) -> str:
    """Add the unit to the title of some numbers, if they have one."""
    return f"{title} ({unit})" if unit else title


def curve_texts(curve: Json, decimals: int = 3) -> list[str]:
    """Give one curve's line of that table, after its name. Its estimates are known to so many `decimals`."""
    rows, events, competing = (
        HIDDEN if curve.get(key) is None else counted(curve[key]) for key in ("rows", "events", "competing")
    )
    third = competing if "competing" in curve else _median(curve["median_between"])
    return [rows, events, third, _at_horizon(curve, places=min(decimals - 2, 1))]


def _median(between: list[float] | None) -> str:
    """Write the two times that hold a median, or one if they agree in three digits.

    >>> _median([0.848733, 0.848734]), _median([305, 310]), _median([3941, 3941]), _median(None)
    ('0.849', '305 to 310', '3,941', 'not reached')
    """
    if between is None:
        return "not reached"
    low, high = between
    if low == high or high - low > _ALIKE * high:
        return " to ".join(dict.fromkeys(map(time_text, between)))
    return time_text(round((low + high) / 2, max(2 - math.floor(math.log10(high)), 0)))


def _at_horizon(curve: Json, places: int) -> str:
    if curve["at_horizon"] is None:
        return "not followed"
    keys = "cumulative_incidence" if "competing" in curve else "survival", "lower", "upper"
    estimate, lower, upper = (fixed(100 * curve["at_horizon"][key], places) for key in keys)
    return f"{estimate} ({lower} to {upper})"


def _lines_of(column: str, figures: list[Figures], decimals: list[int | None]) -> Iterator[CohortLine]:
    keys = dict.fromkeys(key for own in figures for key in own)
    levels = [level for level, statistic in keys if level and statistic == "count"]
    if levels:
        yield CohortLine(f"{column}, n (%)", False, [""] * len(figures))
        yield from (CohortLine(level, True, [_share(own, level) for own in figures]) for level in levels)
    elif ("", "mean") in keys:
        means = [
            _written(own, "{} ({})", _mean_places(figures, own) if places is None else places, "mean", "sd")
            for own, places in zip(figures, decimals, strict=True)
        ]
        yield CohortLine(f"{column}, mean (SD)", False, means)
        quartiles = [_written(own, "{} [{}, {}]", _quartile_places(figures, own), *QUANTILES) for own in figures]
        yield CohortLine("median [Q1, Q3]", True, quartiles)
    else:
        yield CohortLine(f"{column}, n recorded", False, [_count(own, "count") for own in figures])
    # A line that only hides zeros is left out.
    if figures[0].get(("", "missing")) != 0 and any(own.get(("", "missing"), 0) != 0 for own in figures):
        yield CohortLine("missing, n", True, [_count(own, "missing") for own in figures])


def _count(figures: Figures, statistic: str, level: str = "") -> str:
    value = figures.get((level, statistic))
    return HIDDEN if value is None else counted(round(value))


def _share(figures: Figures, level: str) -> str:
    percent = figures.get((level, "percent"))
    return _count(figures, "count", level) + ("" if percent is None else f" ({_percent(percent)})")


def _percent(percent: float) -> str:
    """Write one decimal. A share that is neither none nor all is not rounded to either."""
    if 0 < percent < 0.05:
        return "<0.1"
    return ">99.9" if 99.95 <= percent < 100 else f"{percent:.1f}"


def _mean_places(figures: list[Figures], own: Figures) -> int:
    """Choose decimals for two digits of the deviation in the first group, and in this one."""
    deviations = (group.get(("", "sd")) or 0 for group in (figures[0], own))
    return _needed(own, ("mean", "sd"), decimals_for(*deviations, otherwise=decimals_for(own.get(("", "mean")) or 0)))


def _quartile_places(figures: list[Figures], own: Figures) -> int:
    """Do the same for the range between the quartiles, which in a skewed column is far smaller than the deviation."""
    ranges = [(group.get(("", "q3")) or 0) - (group.get(("", "q1")) or 0) for group in (figures[0], own)]
    return _needed(own, QUANTILES, decimals_for(*ranges, otherwise=2))


def _needed(figures: Figures, statistics: Iterable[str], most: int) -> int:
    """The decimals, from one up to the `most`, past which these figures have only zeros, which may not be theirs."""
    values = [figures.get(("", statistic)) or 0 for statistic in statistics]
    return next((places for places in range(1, most) if all(round(each, places) == each for each in values)), most)


def _written(figures: Figures, form: str, places: int, *statistics: str) -> str:
    values = [figures.get(("", statistic)) for statistic in statistics]
    if values[0] is None:
        return ABSENT if figures.get(("", "count")) == 0 else HIDDEN
    return form.format(*(_number(value, places) for value in values))


def _number(value: float | None, places: int) -> str:
    """Write so many decimals, or more if the value would keep fewer than two digits and lose something by that.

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
