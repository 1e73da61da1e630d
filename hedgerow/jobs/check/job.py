"""The job `check`: agree the schema, forecast what training would cost, and compare the sites."""

from hedgerow.exchange.site import Site
from hedgerow.jobs.check import review
from hedgerow.jobs.check.subject import Subject
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.preparing import include_rows, plan_of, prepare_task
from hedgerow.jobs.results import JobResult
from hedgerow.jobs.schema.agreement import agree_schema
from hedgerow.jobs.schema.settling import settle_columns


def check_sites(site: Site, inputs: Inputs) -> JobResult:
    """Make the first steps of `train`, with their refusals, and return what the data check finds."""
    plan = plan_of(site, inputs, inputs.table)
    table, plan = settle_columns(site, inputs.table, plan, fill_flags=inputs.table.settings.estimates_effects)
    include_rows(site, inputs, table, plan)
    agreement = site.shared(agree_schema, site, table, plan, inputs.limits, table.settings.estimates_effects)
    task, _, cost = prepare_task(site, table, agreement)
    subject = Subject.of_schema(table, task.schema, table.settings.estimates_effects)
    findings = site.shared(review, site, subject, task)
    return JobResult(
        task.schema,
        findings=findings,
        forecast=cost,
        warnings=tuple(agreement.warnings),
    )
