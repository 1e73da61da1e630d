"""Agree each numeric column's range, scale and quantiles from three summed histograms."""

import numpy as np

from hedgerow.data import histograms
from hedgerow.data.conform import DATE_PARTS, numbers_of
from hedgerow.data.histograms import Cells
from hedgerow.data.schema import Numeric
from hedgerow.data.table import Table
from hedgerow.methods.agreement.columns import ColumnPlan
from hedgerow.methods.site import Site
from hedgerow.records import Integers

Variable = tuple[str, str]  # a column and, for a date, which part of it


def agree_numbers(site: Site, table: Table, plan: ColumnPlan) -> tuple[tuple[Numeric, ...], int, dict[str, str]]:
    """The numeric columns, the network's number of rows, and the columns left out."""
    variables = [(name, "") for name in plan.numbers] + [(name, part) for name in plan.dates for part in DATE_PARTS]
    grids = [histograms.coarse_grid()] * len(variables)
    budgets = [1] + [histograms.cell_budget(len(variables))] * histograms.REFINEMENTS
    rows = 0
    for budget in budgets:
        grids, rows = site.shared(_refine, site, table, variables, grids, budget)
    numeric = []
    for (name, part), cells in zip(variables, grids, strict=True):
        missing = rows - int(cells.counts.sum())
        if len(cells.counts) > 1 or (missing and part in ("", "date")):
            full_name = name if part in ("", "date") else f"{name} ({part})"
            numeric.append(histograms.describe(full_name, cells, missing, name if part else "", part))
    kept = {column.column for column in numeric}
    return tuple(numeric), rows, {name: "it is constant" for name, _ in variables if name not in kept}


def _refine(
    site: Site, table: Table, variables: list[Variable], grids: list[Cells], budget: int
) -> tuple[list[Cells], int]:
    def cuts() -> list[Integers]:
        return [histograms.cuts(cells, budget) for cells in grids]

    def own_counts() -> tuple[Integers, int]:
        columns = zip(variables, grids, cuts(), strict=True)
        counts = [histograms.count(numbers_of(table, *variable), cells, bits) for variable, cells, bits in columns]
        return np.concatenate([np.empty(0, np.int64), *counts]), len(table)

    counts, rows = site.sum("histograms", own_counts)
    refined, start = [], 0
    for cells, bits in zip(grids, cuts(), strict=True):
        end = start + int((1 << bits).sum())
        refined.append(histograms.occupied(cells, bits, counts[start:end]))
        start = end
    return refined, rows
