"""Count each variable's slots in each line, so that no total holds a small count or gives one by subtraction.

1. The sites sum noisy counts. A cell that is not shown to be large is *doubtful*.
2. They learn one fact: whether any doubtful cell of the whole table holds a row.
3. If none does, they sum every cell exactly. Otherwise they sum only the parts, and count the rows of a part's doubtful
   cells with its largest. The noisy counts then tell about how many those were, and give the other lines.
"""

from collections.abc import Sequence

import numpy as np

from hedgerow.data.encoding import OTHER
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


def has_small_cell(lines: Lines, variables: Sequence[Variable], noisy: Sequence[NoisyCounts]) -> bool:
    """Take the second step, in one round."""

    def own() -> Booleans:
        counts = (lines.count(each.slots_of(lines.table), each.slots, in_units=False) for each in variables)
        return np.array([any(own[known.doubtful].any() for own, known in zip(counts, noisy, strict=True))])

    return bool(lines.site.anywhere("a small cell", own)[0])


def count_exactly(
    lines: Lines, variables: Sequence[Variable], noisy: Sequence[NoisyCounts], has_small: bool
) -> list[Counts]:
    """Take the third step, in one round."""
    doubtful = [each.doubtful & has_small for each in noisy]
    has_doubtful_subgroup = any(own.any() for own in doubtful[: len(lines.by)])
    summed = [
        each.large.any(axis=1) & (lines.are_parts | (not own.any() and not has_doubtful_subgroup))
        for each, own in zip(noisy, doubtful, strict=True)
    ]
    largest = [np.where(each.large, each.rows, -np.inf).argmax(axis=1) for each in noisy]

    def own_counts(place: int) -> Integers:
        variable, slots = variables[place], np.arange(variables[place].slots)
        counted_in = np.where(noisy[place].large, slots, largest[place][:, None])
        counted_in = np.where(summed[place][:, None], counted_in, -1)[lines.of_rows, variable.slots_of(lines.table)]
        return np.array([lines.count(counted_in, variable.slots, in_units) for in_units in (False, True)])

    release = Release("large counts by subgroup", "counts", exact="the table's counts, once shown to be large")
    totals = lines.site.sum(release, lambda: [own_counts(place) for place in range(len(variables))])
    return [_completed(lines, *own) for own in zip(totals, noisy, doubtful, summed, largest, strict=True)]


def _possible(lines: Lines, place: int, held: Booleans, has_rest: list[bool]) -> Booleans:
    """The cells that may hold rows. The first variables are the `--by` columns, and two are crossed only once."""
    possible = np.tile(held, (len(lines), 1))
    possible[np.searchsorted(lines.divisions, np.arange(len(lines.by)) + 1, side="right") - 1] &= np.c_[has_rest] > 0
    if place < len(lines.by):
        named = len(lines.by[place].levels)
        possible[lines.divisions == place + 1] &= np.arange(named + 1)[:, None] == np.arange(len(held)).clip(0, named)
        possible[lines.divisions > place + 1] = False
    return possible


def _completed(
    lines: Lines, total: Integers, noisy: NoisyCounts, doubtful: Booleans, summed: Booleans, largest: Integers
) -> Counts:
    """Fill in, from the noisy counts, what was not summed exactly."""
    exact_rows, units = total
    few = _in_doubtful_cells(exact_rows, noisy, doubtful, summed, largest)
    rows = np.where(summed[:, None], exact_rows, noisy.rows * noisy.large) + few
    rows[summed, largest[summed]] -= few[summed].sum(axis=1)
    hidden = doubtful | lines.floor.is_small(units)
    if not summed[0] and lines.by:
        # The parts give everyone's count more closely than its own noisy count does, unless several are estimates.
        is_estimate = doubtful | (doubtful.any(axis=1, keepdims=True) & (np.arange(rows.shape[1]) == largest[:, None]))
        parts = lines.are_parts
        rows[0] = np.where(is_estimate[parts].sum(axis=0) > 2, noisy.rows[0], rows[parts].sum(axis=0))
        hidden[0] &= ~(noisy.large & ~hidden)[parts].any(axis=0)
    return Counts(np.maximum(rows, noisy.large), units, hidden, summed)


def _in_doubtful_cells(
    exact_rows: Integers, noisy: NoisyCounts, doubtful: Booleans, summed: Booleans, largest: Integers
) -> Floats:
    """Estimate the rows of each doubtful cell.

    Those of a summed line were counted with its largest cell. Their number is estimated both by their own noisy counts
    and by what that cell holds beyond its noisy count. Clipping each of many cells first would add up to a large bias.
    """
    at_largest, cells = (np.arange(len(largest)), largest), doubtful.sum(axis=1)
    by_own, by_largest = (noisy.rows * doubtful).sum(axis=1), (exact_rows - noisy.rows)[at_largest]
    in_all = np.maximum(np.minimum((by_own + cells * by_largest) / (1 + cells), exact_rows[at_largest] - 1), 0)
    each = np.maximum(noisy.rows, 1e-9) * doubtful
    shares = each / np.maximum(each.sum(axis=1, keepdims=True), 1e-9)
    return np.asarray(np.where(summed[:, None], in_all[:, None] * shares, noisy.rows.clip(0) * doubtful))
