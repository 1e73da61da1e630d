"""The first steps that the jobs share: matching columns, applying criteria and encoding rows."""

from collections.abc import Callable, Sequence

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.table import Table
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.site import Site
from hedgerow.jobs.contributors import count_contributors
from hedgerow.jobs.cost import cost_of_run
from hedgerow.jobs.earlier_runs import compare_with_earlier
from hedgerow.jobs.inclusion import admit_criteria, is_judged_first, labelled_rows
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.parts import Parts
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
    cost = site.shared(cost_of_run, agreement.schema, table.settings, 1 + agreement.use.design.fits, site.masked)
    try:
        return *site.cached("task", lambda: training_task(site, table, agreement)), cost
    except BadInput as error:  # such as a unit in too few rows to have been named
        raise error.about(f"Site {site.name!r}") from None


def include_rows(
    site: Site,
    inputs: Inputs,
    table: Table,
    plan: ColumnPlan | None,
    only: Callable[[Table], Booleans] | None = None,
    follow_ups: Sequence[str] = (),
    apart: Callable[[Table], Booleans] | None = None,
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
    follow_ups
        The times of which it draws curves.
    apart
        Marks those of its rows that the job will also sum by themselves.

    Raises
    ------
    BadInput
        If `--where` keeps few people, if too few sites have rows for the run, or if it would single people out beside
        earlier runs.
    """
    where = table.settings.where

    def admit_choice() -> None:
        used, score = (only or labelled_rows)(table), table.settings.score
        if score:
            used = used & table.filled(score)
        if where:
            admit_criteria(site, table, used)
        if inputs.counts_sites and (where or (only and plan)):
            if_incomplete = f"More sites need values of the --score {score!r}" if score else _ONLY_COMPLETE
            way_out = f"Widen {listing(where)}" if where else if_incomplete
            count_contributors(site, table, used, inputs.limits, way_out)

    def compare() -> bool:
        if inputs.memory is None:
            return False
        rows = site.cached("rows summed", lambda: only(table) if only else np.ones(len(table), bool))
        columns = _columns_summed(inputs, table, plan)
        parts = Parts(inputs.table, rows, columns if inputs.memory.is_exact else ())
        halves = [1 * apart(table)] if apart else []
        return compare_with_earlier(
            site, inputs.memory, inputs.contributions, table, rows, columns, parts, follow_ups, halves
        )

    if is_judged_first(table.settings, not all(each.accepts_any_risk for each in inputs.contributions.values())):
        withholds = site.once(compare)
        site.together(lambda: site.once(admit_choice), lambda: site.once(inputs.check_cells))
    else:
        _, withholds = site.together(lambda: site.once(admit_choice), lambda: site.once(compare))
    if withholds:
        site.withheld = site.withheld or "earlier runs"
    inputs.included.set()


def _columns_summed(inputs: Inputs, table: Table, plan: ColumnPlan | None) -> list[str]:
    names = [*table.settings.label_columns, *table.settings.design_columns, table.settings.chosen, *table.sources]
    if plan is not None:
        names += [*plan.numbers, *plan.dates, *plan.categories]
    if inputs.model is not None:
        schema = inputs.model.schema
        names += [*schema.columns, *(name for target in schema.targets for name in target.columns)]
    return sorted(set(map(name_key, names)))
