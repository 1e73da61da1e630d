"""Count each variable's cells in each line, so that the sites learn each count as it is published and no more.

A variable's *cells* are the rows that have a value (`KNOWN`), and then its slots.

1. The sites learn which cells reach the floor, by secret comparisons.
2. They learn whether any other cell of the whole table holds a row.
3. If none does, the table is published exactly, and they sum it. Otherwise they find each large cell's rounded count
   by further comparisons. A site could subtract its own rows from an exact one, and find that nobody else is there.
"""

from collections.abc import Sequence

import numpy as np

from hedgerow.data.encoding import MISSING, OTHER
from hedgerow.data.table import Table
from hedgerow.disclosure.published import Publication
from hedgerow.disclosure.tables import fewest_for_quartiles, fewest_shown
from hedgerow.disclosure.witnesses import rare_gaps, with_rare_gaps, witnesses
from hedgerow.exchange.comparisons import count_reached
from hedgerow.exchange.releases import Release
from hedgerow.jobs.describe.lines import Lines
from hedgerow.jobs.describe.searches import search
from hedgerow.jobs.describe.variables import Variable
from hedgerow.storage.records import Booleans, Floats, Integers, record

KNOWN = 0
_DOUBLINGS = 5 * 2 ** np.arange(28)  # multiples of the rounding, by which a line's size is first judged


@record
class Cells:
    """What the first step tells of one variable.

    Attributes
    ----------
    large, doubtful
        Which cells reach the floor, and which are small or empty, as (lines, cells). Any other is known to be empty.
    units
        The fewest units that each line may have with a value. Only a measurement has them.
    """

    large: Booleans
    doubtful: Booleans
    units: Integers


def own_counts(lines: Lines, variable: Variable, in_units: bool) -> Integers:
    """Count this site's rows, or its units, in a variable's cells, as (lines, cells)."""

    def count() -> Integers:
        slots = variable.slots_of(lines.table)
        known = np.where(slots == variable.slots + MISSING, -1, 0)
        return np.hstack([lines.count(known, 1, in_units), lines.count(slots, variable.slots, in_units)])

    return lines.site.cached(("cells", variable.name, in_units and lines.groups is not None), count)


def find_large_cells(lines: Lines, variables: Sequence[Variable]) -> list[Cells]:
    """Take the first step, in three rounds."""
    site, fewest = lines.site, fewest_shown(lines.floor, lines.noise)
    ends = np.cumsum([1 + each.slots for each in variables])
    measured = [end - 1 - each.slots for end, each in zip(ends, variables, strict=True) if each.distribution]
    doublings = Publication.of(lines.floor, noisy=True).least_shown_as(_DOUBLINGS)
    sizes = np.unique([fewest, fewest_for_quartiles(lines.floor, lines.noise), *doublings[doublings < lines.most_rows]])
    sizes = sizes[sizes >= fewest]

    def units() -> Integers:
        return lines.blurred(np.hstack([own_counts(lines, each, in_units=True) for each in variables]), "units")

    def compare(tag: str, places: Sequence[int], limits: Sequence[int]) -> Integers:
        ones = np.ones(len(lines) * len(places), np.int64)
        reached = count_reached(
            site, tag, lambda: units()[:, places].ravel(), np.outer(ones, limits), ones, "counts", lines.most_rows
        )
        return reached.reshape(len(lines), len(places))

    def own_cells() -> Booleans:
        return np.concatenate([_held_cells(lines.table, each) for each in variables])

    is_large, reached, held = site.together(
        lambda: compare("cells that reach the floor", range(ends[-1]), [fewest]) > 0,
        lambda: compare("sizes of the subgroups", measured, sizes.tolist()),
        lambda: site.anywhere("columns with gaps or rare values", own_cells),
    )
    held, fewest_units = np.split(held, ends[:-1]), iter(np.append(0, sizes)[reached].T)
    has_rest = [bool(own[OTHER:].any()) for own in held[: len(lines.by)]]
    found = []
    for place, large in enumerate(np.split(is_large, ends[:-1], axis=1)):
        possible = _possible(lines, place, held[place], has_rest)
        own_units = next(fewest_units) if variables[place].distribution else np.zeros(0, np.int64)
        found.append(Cells(possible & large, possible & ~large, own_units))
    return found


def agree_rounding(lines: Lines, variables: Sequence[Variable], cells: Sequence[Cells]) -> Publication:
    """Take the second step, in a round at most. A cell of everyone that is doubtful has been shown to hold a row."""

    def own() -> Booleans:
        pairs = zip(variables, cells, strict=True)
        has_small = any(own_counts(lines, each, in_units=True)[known.doubtful].any() for each, known in pairs)
        # The table's rows less the curves' would say whether `--where` keeps the only person without a follow-up.
        return np.array([has_small or rare_gaps(lines.table.whole(), *lines.table.settings.label_columns).any()])

    is_small_overall = any(each.doubtful[0].any() for each in cells)
    return Publication.of(lines.floor, noisy=is_small_overall or bool(lines.site.anywhere("a small cell", own)[0]))


def count_rows(lines: Lines, variables: Sequence[Variable], cells: Sequence[Cells], shown: Publication) -> list[Floats]:
    """Take the third step. It gives each variable's counts as they are shown, with NaN for a hidden one."""
    wanted = np.hstack([each.large for each in cells]) & lines.are_named[:, None]

    def own() -> Integers:
        return np.asarray(np.hstack([own_counts(lines, each, in_units=False) for each in variables])[wanted])

    def reached(is_open: Booleans, guesses: Integers) -> Integers:
        def terms() -> Integers:
            return lines.blurred(own(), "rows", in_rows=True)[is_open]

        ones = np.ones(len(guesses), np.int64)
        return count_reached(
            lines.site, "rounded counts", terms, shown.least_shown_as(guesses), ones, most=lines.most_rows
        )

    rows = np.where(np.hstack([each.doubtful for each in cells]) & (not shown.is_exact), np.nan, 0)
    if shown.is_exact:
        rows[wanted] = lines.site.sum(Release("counts by subgroup", "counts", exact="the published counts"), own)
    else:
        low, high = (np.full(wanted.sum(), end) for end in (1, lines.most_rows // shown.step + 1))
        rows[wanted] = shown.step * search(
            lines.site, "rounded counts", low, high, reached, cost=lines.most_rows.bit_length()
        )
    return np.split(rows, np.cumsum([1 + each.slots for each in variables])[:-1], axis=1)


def _held_cells(table: Table, variable: Variable) -> Booleans:
    """The cells that hold a row of this site. Someone with a rare cell counts whether or not `--where` keeps them."""
    slots = variable.slots_of(
        witnesses(table, variable.name) if variable.levels else with_rare_gaps(table, variable.name)
    )
    held = np.isin(np.arange(variable.slots), slots)
    return np.append(held[:MISSING].any(), held)


def _possible(lines: Lines, place: int, held: Booleans, has_rest: list[bool]) -> Booleans:
    """The cells that may hold rows. The first variables are the `--by` columns, and two are crossed only once."""
    possible = np.tile(held, (len(lines), 1))
    possible[~lines.are_named] &= np.c_[has_rest] > 0
    if place < len(lines.by):
        named = len(lines.by[place].levels)
        is_own_slot = np.arange(named + 1)[:, None] == np.arange(len(held) - 1).clip(0, named)
        possible[lines.divisions == place + 1] &= np.pad(is_own_slot, ((0, 0), (1, 0)))
        possible[lines.divisions > place + 1] = False
    return possible
