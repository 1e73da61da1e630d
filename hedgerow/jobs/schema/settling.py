"""Readings that no site can settle from its own file: which columns are flags, and which go by their codes.

A flag has one value where it is ticked, and is blank elsewhere. Its blanks are an answer and not a gap. Only the
network can tell, since a small site may hold just one of a column's several answers.
"""

from dataclasses import replace

import numpy as np

from hedgerow.data import cells
from hedgerow.data.cells import name_key, natural
from hedgerow.data.flags import BLANK, blanks, holds_only_ticks
from hedgerow.data.notation import STORED
from hedgerow.data.table import Table
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.inclusion import before_criteria
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.storage.records import Integers


def settle_columns(site: Site, table: Table, plan: ColumnPlan, fill_flags: bool) -> tuple[Table, ColumnPlan]:
    """The site's table and the plan, as the network reads them.

    Parameters
    ----------
    site
        This site. There is one exchange, and only if `fill_flags` is set and some site has what may be a flag.
    table
        Its table.
    plan
        What follows from the sites' introductions.
    fill_flags
        Whether the blanks of a flag become a level. A model that only predicts has an input for missing cells anyway.
    """
    flags = site.shared(_agree_flags, site, table, plan) if fill_flags and plan.may_have_flags else []
    if not flags and not plan.by_code:
        return table, plan
    settled = site.cached("settled columns", lambda: _with_blanks(_by_codes(table, plan), flags))
    categories = sorted({*plan.categories, *flags}, key=lambda name: natural(name_key(name)))
    numbers = tuple(name for name in plan.numbers if name not in flags)
    return settled, replace(plan, numbers=numbers, categories=tuple(categories))


def _agree_flags(site: Site, table: Table, plan: ColumnPlan) -> list[str]:
    """Blanks that are too few to be a level stay missing."""
    offsets = set(map(name_key, table.settings.offsets))
    names = [name for name in (*plan.numbers, *plan.categories) if name_key(name) not in offsets]

    def own_counts() -> Integers:
        rows = before_criteria(table)  # the rows that the criteria keep have not yet been held to the floor
        return np.array([[not holds_only_ticks(rows, name), blanks(rows, name).sum()] for name in names], np.int64)

    totals = site.sum(Release("blank cells", "counts"), own_counts).tolist()
    floor = table.settings.min_category_count
    return [name for name, (varied, blank) in zip(names, totals, strict=True) if not varied and blank >= floor]


def _with_blanks(table: Table, flags: list[str]) -> Table:
    """The blanks come first among the levels, so that they are the reference."""
    columns, ranks = dict(table.columns), dict(table.remarks.ranks)
    for key in map(name_key, flags):
        filled = cells.words(columns[key]).astype(object).mask(blanks(table.whole(), key), BLANK)
        columns[key], ranks[key] = cells.words(filled), {BLANK: 0.0}
    return replace(table, columns=columns, remarks=replace(table.remarks, ranks=ranks))


def _by_codes(table: Table, plan: ColumnPlan) -> Table:
    """Labels give way to their codes where another site has the column as bare codes, or as a measurement."""
    columns = dict(table.columns)
    for name in plan.by_code:
        if labels := table.labels(name):
            codes = table.remarks.codes[name_key(name)]
            as_number = name in plan.numbers
            columns[name_key(name)] = cells.retype(labels.measured(codes), STORED) if as_number else cells.words(codes)
    return replace(table, columns=columns)
