"""Agree one schema, in three rounds after the sites have introduced their columns."""

from collections.abc import Callable

import numpy as np

from hedgerow.data import histograms
from hedgerow.data.histograms import Cells
from hedgerow.data.rows import DATE_PARTS, numbers_of
from hedgerow.data.schema import Numeric, Schema
from hedgerow.data.table import Table
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema.categories import agree_categories
from hedgerow.jobs.schema.columns import ColumnPlan, Introduction, introduce, plan_columns
from hedgerow.outcomes import KINDS
from hedgerow.storage.records import Integers

__all__ = ["Introduction", "agree_schema", "introduce"]
Variable = tuple[str, str]  # a column and, for a date, which part of it


def agree_schema(site: Site, table: Table, introductions: Callable[[], dict[str, Introduction]]) -> Schema:
    """`introductions` gives every site's, by its name."""
    plan = site.shared(lambda: plan_columns(introductions(), table.settings))
    (numeric, rows, no_numbers), (categorical, no_categories), targets = site.together(
        lambda: site.shared(agree_numbers, site, table, plan),
        lambda: site.shared(agree_categories, site, table, plan.categories),
        lambda: site.shared(KINDS[table.settings.outcome].agree, site, table, plan.targets),
    )
    left_out = plan.left_out | no_numbers | no_categories
    if not numeric and not categorical:
        reasons = "".join(f" {name!r}: {reason}." for name, reason in list(left_out.items())[:5])
        raise BadInput(f"No column is left to learn from.{reasons}")
    return Schema(numeric, categorical, targets, rows, dict(sorted(left_out.items())))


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

    counts, rows = site.sum(Release("histograms", "counts", per_row=len(variables) + 1), own_counts)
    refined, start = [], 0
    for cells, bits in zip(grids, cuts(), strict=True):
        end = start + int((1 << bits).sum())
        refined.append(histograms.occupied(cells, bits, counts[start:end]))
        start = end
    return refined, rows
