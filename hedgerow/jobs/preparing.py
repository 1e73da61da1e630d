"""The first steps that the jobs share: matching columns, applying criteria and encoding rows."""

from collections.abc import Callable

from hedgerow.data.table import Table
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.site import Site
from hedgerow.jobs.contributors import count_contributors
from hedgerow.jobs.cost import cost_of_run
from hedgerow.jobs.inclusion import admit_criteria, labelled_rows
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.schema.agreement import Agreement
from hedgerow.jobs.schema.columns import ColumnPlan, plan_columns
from hedgerow.jobs.schema.tasks import training_task
from hedgerow.jobs.subgroups import refuse_own_subgroup
from hedgerow.jobs.validation.folds import Split
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans

_ONLY_COMPLETE = "Estimates use only complete rows, so leave out the columns that are often missing"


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
    site: Site, inputs: Inputs, table: Table, plan: ColumnPlan | None, only: Callable[[Table], Booleans] | None = None
) -> None:
    """Refuse a run whose choice of rows would give a few people, or one site, away. Call it before any sum of them.

    Parameters
    ----------
    site, inputs
        This site, and what its job was given.
    table, plan
        Its rows as the job will read them, and the columns. A job with a saved model has no plan.
    only
        Marks the rows that the job will sum, if it sets the others aside.

    Raises
    ------
    BadInput
        If `--where` keeps few people, or too few sites have rows for the run.
    """
    where = table.settings.where

    def admit_choice() -> None:
        used = (only or labelled_rows)(table)
        if where:
            admit_criteria(site, table, used)
        if inputs.counts_sites and (where or (only and plan)):
            way_out = f"Widen {listing(where)}" if where else _ONLY_COMPLETE
            count_contributors(site, table, used, inputs.limits, way_out)

    site.once(admit_choice)
    inputs.included.set()
