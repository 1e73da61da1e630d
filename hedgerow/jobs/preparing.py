"""The first steps that the jobs share: matching columns, applying criteria and encoding rows."""

from collections.abc import Callable
from typing import cast

from hedgerow.data.table import Table
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.jobs.cost import cost_of_run
from hedgerow.jobs.inclusion import (
    admit_criteria,
    count_included,
    labelled_rows,
)
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.results import Inclusion
from hedgerow.jobs.schema.agreement import Agreement
from hedgerow.jobs.schema.columns import ColumnPlan, plan_columns
from hedgerow.jobs.schema.limits import Limits
from hedgerow.jobs.schema.tasks import training_task
from hedgerow.jobs.subgroups import refuse_own_subgroup
from hedgerow.jobs.validation.folds import Split
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans


def plan_of(site: Site, inputs: Inputs, table: Table) -> ColumnPlan:
    """It comes before any exchange, since the introductions arrive with one message only."""
    refuse_own_subgroup(site, table)
    return site.shared(lambda: plan_columns(inputs.introductions(), table.settings))


def prepare_task(site: Site, table: Table, agreement: Agreement) -> tuple[Task, Split, dict[str, int]]:
    """Refuse a run that would cost too much, and bring the site's rows under the schema."""
    cost = site.shared(cost_of_run, agreement.schema, table.settings, 1 + agreement.use.design.fits)
    try:
        return *site.cached("task", lambda: training_task(site, table, agreement)), cost
    except BadInput as error:  # such as a unit in too few rows to have been named
        raise error.about(f"Site {site.name!r}") from None


def include_rows(
    site: Site, table: Table, limits: Limits, used: Callable[[Table], Booleans] = labelled_rows
) -> Inclusion | None:
    """Refuse criteria that cannot be applied, and count the rows that they keep."""
    _, inclusion = site.together(
        lambda: site.once(admit_criteria, site, table, limits, used),
        lambda: site.shared(count_included, site, table, used),
    )
    return cast(Inclusion | None, inclusion)
