"""Scores each subgroup of `--by` that a noisy count shows to be large enough."""

from dataclasses import replace
from functools import partial

import numpy as np

from hedgerow.counting.levels import count_levels
from hedgerow.data.rows import codes_of
from hedgerow.data.schema import MOST_LEVELS
from hedgerow.disclosure.floor import Floor, count_units
from hedgerow.disclosure.withholding import has_enough
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema.limits import Limits, agree_caps
from hedgerow.jobs.subgroups import MOST_SUBGROUPS, by_columns
from hedgerow.jobs.validation.scored_rows import ScoredRows
from hedgerow.jobs.validation.scoring import JOINT, score
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Integers, record


@record
class Subgroups:
    """The subgroups of one `--by` column.

    Attributes
    ----------
    column, keys
        Its name, and its named values as they are compared.
    places
        By each value's spelling and in the order to show them, its place among the keys.
    units
        For each key, the noisy count of its scored units.
    """

    column: str
    keys: tuple[str, ...]
    places: dict[str, int]
    units: Integers


def agree_subgroups(site: Site, task: Task, rows: Integers | None, limits: Limits) -> list[Subgroups]:
    """Name the values of each `--by` column, and count the scored `rows` that hold each. It takes four rounds.

    With None for the rows, about all of them are scored. The counts that name the values then do, which saves a round.

    Raises
    ------
    BadInput
        If a column is empty, or if its values are too many or mostly too rare to name.
    """
    table = task.table
    assert table is not None
    columns, floor = by_columns(table), Floor(table.settings.min_category_count)

    def most_levels() -> int:
        return min(agree_caps(site, limits, table.settings).max_levels, MOST_LEVELS)

    named = count_levels(site, table, task.groups, columns, limits.own_floor, most_levels, floor)
    for column, levels in zip(columns, named, strict=True):
        if not levels.keys and not levels.has_others:
            raise BadInput(f"--by {column!r} is empty in every row. Choose another column.")
        is_mostly_unnamed = levels.has_others and (not levels.keys or levels.others > levels.counts.sum())
        if levels.identifiers or len(levels.keys) > MOST_SUBGROUPS or is_mostly_unnamed:
            raise BadInput(
                f"--by {column!r} has too many values, or too rare ones for min-category-count={floor.least}, to make "
                "subgroups. Join them with --recode, or choose the rows of each with --where."
            )

    def own_counts() -> list[Integers]:
        groups = None if task.groups is None else task.groups[rows]
        codes = [codes_of(table, column, levels.keys)[rows] for column, levels in zip(columns, named, strict=True)]
        return [count_units(own, len(levels.keys), groups) for own, levels in zip(codes, named, strict=True)]

    if rows is None:
        counts = [np.rint(levels.counts).astype(np.int64) for levels in named]
    else:
        counts = site.sum(Release("scored rows by subgroup", "counts", per_row=1), own_counts)
    return [
        Subgroups(column, levels.keys, {levels.spellings[place]: place for place in levels.order}, units)
        for column, levels, units in zip(columns, named, counts, strict=True)
    ]


def score_subgroups(
    site: Site, scored: ScoredRows, agreed: list[Subgroups]
) -> dict[str, dict[str, dict[str, Json] | None]]:
    """Give each target's scores by column and subgroup, or None where the rows are too few. It takes two rounds."""
    joint = replace(scored, answers={JOINT: scored.answers[JOINT]})

    def of_subgroup(codes: Integers, place: int, units: int) -> dict[str, Json] | None:
        if units < 1 or not has_enough(units, scored.floor):
            return None
        size = units * scored.census.rows / max(scored.census.units, 1)
        scores = score(site, joint[np.flatnonzero(codes == place)], size).scores
        return scores if any(each["rows"] for each in scores.values()) else None

    def of_column(subgroups: Subgroups) -> dict[str, dict[str, Json] | None]:
        assert scored.task.table is not None
        codes = codes_of(scored.task.table, subgroups.column, subgroups.keys)[scored.rows]
        places = subgroups.places
        found = site.together(*(partial(of_subgroup, codes, at, int(subgroups.units[at])) for at in places.values()))
        return dict(zip(places, found, strict=True))

    by_column = site.together(*(partial(of_column, subgroups) for subgroups in agreed))
    return {subgroups.column: scores for subgroups, scores in zip(agreed, by_column, strict=True)}
