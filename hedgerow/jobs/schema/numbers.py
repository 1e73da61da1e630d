"""Agree each numeric column's range, scale and quantiles from three summed histograms."""

import numpy as np

from hedgerow.counting import numbers as histograms
from hedgerow.counting.numbers import Cells
from hedgerow.data.left_out import LeftOut
from hedgerow.data.rows import numbers_of
from hedgerow.data.schema import Numeric
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Groups, count_units
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import Integers, record

Variable = tuple[str, str]  # a column and, for a date, which part of it
_FEW_CELLS = 256  # a regression with coefficients reads only a rough centre and scale


@record
class Histograms:
    """After two exchanges: the last grid to count, and each variable's fullest cell, which holds its usual value."""

    grids: list[Cells]
    usual: list[tuple[int, int]]


def first_histograms(site: Site, table: Table, variables: list[Variable], groups: Groups) -> Histograms:
    floor, budget = table.settings.min_category_count, histograms.cell_budget(len(variables))
    budget = _FEW_CELLS if table.settings.estimates_effects else budget
    coarse = site.shared(count_cells, site, table, variables, groups, [histograms.coarse_grid()] * len(variables))

    def own_moments() -> list[Integers]:
        runs = [cells.fullest() if histograms.has_moments(cells, floor) else (0, 0) for cells in coarse]
        return [histograms.moments(numbers_of(table, *each), run) for each, run in zip(variables, runs, strict=True)]

    grids = site.shared(lambda: [histograms.cut(cells, budget, floor) for cells in coarse])
    finer, moments = site.together(
        lambda: site.shared(count_cells, site, table, variables, groups, grids),
        lambda: site.sum(Release("fullest cells", "moments"), own_moments),
    )
    last = [
        histograms.zoomed(histograms.cut(cells, budget, floor), first, words, budget, floor)
        for cells, first, words in zip(finer, coarse, moments, strict=True)
    ]
    return Histograms(last, [cells.fullest() for cells in finer])


def count_cells(site: Site, table: Table, variables: list[Variable], groups: Groups, grids: list[Cells]) -> list[Cells]:
    """Each variable's occupied cells, in one exchange."""
    units = 1 if groups is None else 2  # rows, and groups

    def own_counts() -> Integers:
        counts = [np.empty((units, 0), np.int64)]
        for variable, grid in zip(variables, grids, strict=True):
            own = [histograms.count_rows(values := numbers_of(table, *variable), grid)]
            if groups is not None:
                own.append(count_units(histograms.cell_of(values, grid), len(grid.starts), groups))
            counts.append(np.array(own))
        return np.hstack(counts)

    total = site.sum(Release("histograms", "counts", per_row=units * len(variables)), own_counts)
    parts = np.hsplit(total, np.cumsum([len(grid.starts) for grid in grids], dtype=int))
    return [histograms.occupied(grid, part[0], part[-1]) for grid, part in zip(grids, parts, strict=False)]


def describe(variable: Variable, cells: Cells, missing: int, floor: int, needed: bool = False) -> Numeric | LeftOut:
    """The column, or why it is left out. `missing` is 0 unless the missing cells reach the floor.

    A column that is `needed` stays even if it is constant.
    """
    name, part = variable
    if cells.unit_counts.sum() < floor:
        return LeftOut("few_values", floor)
    whole = part in ("", "date")
    column = histograms.describe(name if whole else f"{name} ({part})", cells, missing, floor, name * bool(part), part)
    if len(column.knots) > 1 or (missing and whole) or needed:
        return column
    if len(cells.counts) > 1:
        return LeftOut("nearly_constant", floor)
    return LeftOut("constant" if cells.shifts[0] == 0 else "narrow_range")
