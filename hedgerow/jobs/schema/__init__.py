"""Agree one schema and its floors, in three rounds after the sites have introduced their columns.

Each round sums a finer histogram of every numeric column. Beside those, the first round shares a secret and the sites'
caps, the second counts the hashed categories and classes, and the third names those that passed and counts by fold.
Targets that are not classes are agreed in the same three rounds, by their kind.
"""

from dataclasses import replace

from hedgerow.counting.numbers import Cells
from hedgerow.data.table import Table
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema.agreement import Agreement, conclude
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.jobs.schema.limits import Limits
from hedgerow.jobs.schema.numbers import count_cells, first_histograms
from hedgerow.jobs.schema.survey import Counts, Screening, Survey
from hedgerow.outcomes import KINDS


def agree_schema(site: Site, table: Table, plan: ColumnPlan, limits: Limits) -> Agreement:
    """The `plan` follows from the sites' introductions, and `limits` are this site's own."""
    survey, kind = Survey(site, table, plan, limits), KINDS[table.settings.outcome]

    def columns() -> tuple[Screening, list[tuple[tuple[int, int], Cells]], Counts]:
        histograms, screening = site.together(
            lambda: site.shared(first_histograms, site, table, survey.variables, survey.groups),
            lambda: site.shared(survey.screen),
        )
        cells, counts = site.together(
            lambda: site.shared(count_cells, site, table, survey.variables, survey.groups, histograms.grids),
            lambda: site.shared(survey.count, screening, histograms.usual),
        )
        return screening, list(zip(histograms.usual, cells, strict=True)), counts

    if kind.has_levels:
        screening, cells, counts = columns()
        targets = kind.agree(site, table, plan.targets, counts.targets)
    else:
        (screening, cells, counts), targets = site.together(columns, lambda: kind.agree(site, table, plan.targets, []))
    if table.settings.status_columns:
        targets = tuple(replace(each, unit=plan.units.get(each.name, "")) for each in targets)
    return conclude(survey, screening, cells, counts, targets)
