"""Count each variable's slots in each line, so that no total holds a small count or gives one by subtraction.

1. The sites sum noisy counts. A cell that is not shown to be large is *doubtful*.
2. They learn whether any doubtful cell of the whole table holds a row, and which cells are *spread*: large even without
   any one site. That site could subtract its own rows from any other cell, and find that nobody else is in it.
3. If no doubtful cell holds a row, the table is published exactly, so they sum every cell exactly. Otherwise they sum
   only the parts, and *merge* the cells of a part that are not spread with its largest. The noisy counts then tell
   about how many rows those held, and give the other lines.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hedgerow.data.encoding import OTHER
from hedgerow.disclosure.stretches import large_elsewhere
from hedgerow.disclosure.tables import count_noisily
from hedgerow.exchange.releases import Release
from hedgerow.jobs.describe.lines import Lines
from hedgerow.jobs.describe.variables import Variable
from hedgerow.storage.records import Booleans, Floats, Integers, record


@record
class NoisyCounts:
    """One variable's noisy `rows`, and which cells are `large` and which `doubtful`, all as (lines, slots).

    A cell that is neither is known to be empty.
    """

    rows: Floats
    large: Booleans
    doubtful: Booleans


@record
class Counts:
    """What is known of one variable's cells.

    Attributes
    ----------
    rows, units, hidden
        The counts, as (lines, slots), and which are not to be shown. The rows are estimates unless the table is exact,
        and the units are 0 where they were not summed.
    summed
        The lines that were summed exactly.
    """

    rows: Floats
    units: Integers
    hidden: Booleans
    summed: Booleans


def count_with_noise(lines: Lines, variables: Sequence[Variable]) -> list[NoisyCounts]:
    """Take the first step, in one round."""
    site = lines.site

    def own(in_units: bool) -> list[Integers]:
        return [lines.count(each.slots_of(lines.table), each.slots, in_units) for each in variables]

    def own_slots() -> Booleans:
        return np.concatenate([np.isin(np.arange(each.slots), each.slots_of(lines.table)) for each in variables])

    rows_of_groups = Release("rows by subgroup", "counts", per_row=lines.group_size)
    (units, large), rows, held = site.together(
        lambda: count_noisily(site, "counts by subgroup", lines.floor, lambda: own(in_units=True)),
        lambda: None if lines.groups is None else site.sum(rows_of_groups, lambda: own(in_units=False)),
        lambda: site.anywhere("columns with gaps or rare values", own_slots),
    )
    held_slots = np.split(held, np.cumsum([each.slots for each in variables])[:-1])
    has_rest = [bool(own[OTHER:].any()) for own in held_slots[: len(lines.by)]]
    found = []
    for place, (own_rows, own_large) in enumerate(zip(rows or units, large, strict=True)):
        possible = _possible(lines, place, held_slots[place], has_rest)
        found.append(NoisyCounts(own_rows.astype(np.float64), possible & own_large, possible & ~own_large))
    return found


def count_exactly(
    lines: Lines, variables: Sequence[Variable], noisy: Sequence[NoisyCounts]
) -> tuple[list[Counts], bool]:
    """Take the other two steps, in two rounds. Also say whether a doubtful cell holds a row."""
    site = lines.site

    def own_units() -> list[Integers]:
        return [lines.count(each.slots_of(lines.table), each.slots, in_units=True) for each in variables]

    def own_small() -> Booleans:
        return np.array([any(own[known.doubtful].any() for own, known in zip(own_units(), noisy, strict=True))])

    def own_large() -> list[Integers]:
        return [own * known.large for own, known in zip(own_units(), noisy, strict=True)]

    (has_small,), spread = site.together(
        lambda: site.anywhere("a small cell", own_small),
        lambda: large_elsewhere(site, "large counts at several sites", lines.floor, own_large),
    )
    has_doubtful_subgroup = has_small and any(each.doubtful.any() for each in noisy[: len(lines.by)])
    plans = [_plan(lines, *own, has_small, has_doubtful_subgroup) for own in zip(noisy, spread, strict=True)]

    def own_counts(variable: Variable, plan: _Plan) -> Integers:
        counted_in = np.where(plan.merged, plan.largest[:, None], np.arange(variable.slots))
        counted_in = np.where(plan.summed[:, None], counted_in, -1)[lines.of_rows, variable.slots_of(lines.table)]
        return np.array([lines.count(counted_in, variable.slots, in_units) for in_units in (False, True)])

    release = Release("large counts by subgroup", "counts", exact="the table's counts, once shown to be large")
    totals = site.sum(release, lambda: [own_counts(*own) for own in zip(variables, plans, strict=True)])
    return [_completed(lines, *own) for own in zip(totals, noisy, plans, strict=True)], bool(has_small)


class _Plan(NamedTuple):
    """Which lines of one variable are `summed` exactly, and which cells are `merged` with their line's `largest`."""

    summed: Booleans
    merged: Booleans
    largest: Integers


def _plan(lines: Lines, noisy: NoisyCounts, spread: Booleans, has_small: bool, has_doubtful_subgroup: bool) -> _Plan:
    spread = spread & noisy.large
    may_be_largest = np.where(spread.any(axis=1, keepdims=True), spread, noisy.large)
    largest = np.where(may_be_largest, noisy.rows, -np.inf).argmax(axis=1)
    merged = (noisy.doubtful | (noisy.large & ~spread)) & has_small
    merged[np.arange(len(largest)), largest] &= ~noisy.large.any(axis=1)
    summed = noisy.large.any(axis=1) & (lines.are_parts | (not merged.any() and not has_doubtful_subgroup))
    return _Plan(summed, merged, largest)


def _possible(lines: Lines, place: int, held: Booleans, has_rest: list[bool]) -> Booleans:
    """The cells that may hold rows. The first variables are the `--by` columns, and two are crossed only once."""
    possible = np.tile(held, (len(lines), 1))
    possible[np.searchsorted(lines.divisions, np.arange(len(lines.by)) + 1, side="right") - 1] &= np.c_[has_rest] > 0
    if place < len(lines.by):
        named = len(lines.by[place].levels)
        possible[lines.divisions == place + 1] &= np.arange(named + 1)[:, None] == np.arange(len(held)).clip(0, named)
        possible[lines.divisions > place + 1] = False
    return possible


def _completed(lines: Lines, total: Integers, noisy: NoisyCounts, plan: _Plan) -> Counts:
    """Fill in, from the noisy counts, what was not summed exactly."""
    (exact_rows, units), (summed, merged, largest) = total, plan
    few = _in_merged_cells(exact_rows, noisy, plan)
    rows = np.where(summed[:, None], exact_rows + few, noisy.rows.clip(0) * (noisy.large | merged))
    rows[summed, largest[summed]] -= few[summed].sum(axis=1)
    hidden = (merged & noisy.doubtful) | lines.floor.is_small(units)
    if not summed[0] and lines.by:
        # The parts give everyone's count more closely than its own noisy count does, unless several are estimates.
        is_estimate = merged | (merged.any(axis=1, keepdims=True) & (np.arange(rows.shape[1]) == largest[:, None]))
        parts = lines.are_parts
        rows[0] = np.where(is_estimate[parts].sum(axis=0) > 2, noisy.rows[0], rows[parts].sum(axis=0))
        hidden[0] &= ~(noisy.large & ~hidden)[parts].any(axis=0)
    return Counts(np.maximum(rows, noisy.large), units, hidden, summed)


def _in_merged_cells(exact_rows: Integers, noisy: NoisyCounts, plan: _Plan) -> Floats:
    """Estimate the rows of each merged cell of the lines that were summed.

    Their number is estimated both by their own noisy counts and by what the largest cell holds beyond its noisy count.
    Clipping each of many cells first would add up to a large bias.
    """
    at_largest, cells = (np.arange(len(plan.largest)), plan.largest), plan.merged.sum(axis=1)
    by_own, by_largest = (noisy.rows * plan.merged).sum(axis=1), (exact_rows - noisy.rows)[at_largest]
    in_all = np.maximum(np.minimum((by_own + cells * by_largest) / (1 + cells), exact_rows[at_largest] - 1), 0)
    # The large cells keep their own estimates, and the doubtful ones share what is left.
    shift = (in_all - by_own) / np.maximum(cells, 1)
    large = np.maximum(noisy.rows + shift[:, None], 1) * (plan.merged & noisy.large)
    each = np.maximum(noisy.rows, 1e-9) * (plan.merged & noisy.doubtful)
    shares = each / np.maximum(each.sum(axis=1, keepdims=True), 1e-9)
    return np.asarray(large + np.maximum(in_all - large.sum(axis=1), 0)[:, None] * shares)
