"""Each site's own column of the cohort table. The site writes it as it is published, before it leaves.

A site is shown by its number of rows alone. If any site has a small count or is not shown, every site adds a little
noise to its counts and rounds them, so that the total less the others gives nothing back.
"""

from collections.abc import Sequence

import numpy as np

from hedgerow.data.encoding import MISSING
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.published import Publication
from hedgerow.disclosure.tables import fewest_for_quartiles, is_dominated
from hedgerow.exchange.releases import Release
from hedgerow.jobs.describe import figures
from hedgerow.jobs.describe.cohort import Cell
from hedgerow.jobs.describe.counts import KNOWN, own_counts
from hedgerow.jobs.describe.lines import Lines
from hedgerow.jobs.describe.moments import unit_squares
from hedgerow.jobs.describe.quartiles import SHARES
from hedgerow.jobs.describe.variables import EVERY_ROW, Variable
from hedgerow.jobs.own_figures import why_withheld
from hedgerow.storage.records import Booleans, Floats, Integers, record

_MOST_SITES = 100  # every site receives every other's column
_BEFORE_ROUNDING = Release("a site's own counts", "counts", per_row=0.5)  # the rounding does the rest


@record
class SiteColumn:
    """What one site shows: its rows, and its figures."""

    rows: int
    cells: list[Cell]


def must_round(lines: Lines, variables: Sequence[Variable]) -> bool:
    """Learn, in one round, whether any site is not shown, has a small count, or could be subtracted from a subgroup."""

    def own() -> Booleans:
        has_small = any(Floor(lines.site.floor).is_small(_count(lines, each, True)).any() for each in variables)
        is_within_a_subgroup = any(len(np.unique(own)) == 1 for own in lines.of_rows[1:])
        return np.array([has_small or is_within_a_subgroup or not _is_shown(lines)])

    return _are_wanted(lines, variables) and bool(lines.site.anywhere("a site's small cell", own)[0])


def gather_columns(lines: Lines, variables: Sequence[Variable], rounds: bool) -> dict[str, SiteColumn | None]:
    """Gather every site's column by the site's name, or None where a site is not shown. It takes one round."""
    site, floor = lines.site, Floor(lines.site.floor)
    shown = Publication.of(floor, noisy=rounds)

    def own_column() -> SiteColumn | None:
        if not _is_shown(lines):
            return None
        cells = []
        for variable in variables:
            rows, hidden = _count(lines, variable, False), floor.is_small(_count(lines, variable, True))
            if rounds:
                rows[1:] = np.where(rows[1:] > 0, site.perturbed(_BEFORE_ROUNDING, rows[1:], variable.name).clip(1), 0)
                rows[KNOWN] = rows[1:MISSING].sum()
            counts = np.where(hidden, np.nan, shown.large_counts(rows))
            own = figures.figures_of(variable, counts, _statistics(lines, variable, floor))
            cells += figures.as_cells(site.name, variable.name, figures.rounded(own, own))
        return SiteColumn(int(shown.large_counts(len(lines.table))), cells)

    return site.gather(Release("cohort table", "own figures"), own_column) if _are_wanted(lines, variables) else {}


def _are_wanted(lines: Lines, variables: Sequence[Variable]) -> bool:
    return 1 < lines.site.count <= _MOST_SITES and bool(variables) and not lines.are_weighted


def _is_shown(lines: Lines) -> bool:
    return not why_withheld(lines.site, int(_count(lines, EVERY_ROW, in_units=True)[KNOWN]))


def _count(lines: Lines, variable: Variable, in_units: bool) -> Integers:
    return np.array(own_counts(lines, variable, in_units)[0])


def _statistics(lines: Lines, variable: Variable, floor: Floor) -> Floats:
    statistics = np.full(len(figures.STATISTICS), np.nan)
    if variable.kind != "measurement":
        return statistics
    rows = lines.rows_by_value(variable.name)[0]
    values, groups = lines.numbers(variable.name)[rows], None if lines.groups is None else lines.groups[rows]
    squares = unit_squares(values - np.median(values), groups) if len(values) else values
    if len(values) > 1 and not is_dominated(squares, floor):
        statistics[:2] = values.mean(), (values - np.median(values)).std(ddof=1)
    if len(squares) >= fewest_for_quartiles(floor):
        statistics[2:] = np.quantile(values, SHARES)
    return statistics
