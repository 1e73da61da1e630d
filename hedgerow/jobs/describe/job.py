"""The job `describe`: the cohort table and survival curves."""

from hedgerow.data.schema import Schema
from hedgerow.exchange.site import Site
from hedgerow.jobs.check import Findings, agree_key, review
from hedgerow.jobs.check.subject import Subject
from hedgerow.jobs.describe import describe_cohort
from hedgerow.jobs.describe.counting import Counter
from hedgerow.jobs.describe.variables import described_table
from hedgerow.jobs.inclusion import (
    admit_criteria,
)
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.preparing import plan_of
from hedgerow.jobs.results import JobResult
from hedgerow.jobs.schema.settling import settle_columns


def describe_rows(site: Site, inputs: Inputs) -> JobResult:
    table = site.cached("described", lambda: described_table(inputs.table))
    table, plan = settle_columns(site, table, plan_of(site, inputs, table), fill_flags=True)

    def check() -> Findings:
        _, key = site.together(
            lambda: site.once(admit_criteria, site, table, inputs.limits), lambda: agree_key(site, table.settings)
        )
        return site.shared(review, site, Subject.of_plan(table, plan), key, inputs.limits).unless_false(table.settings)

    findings, (cohort, metrics) = site.together(
        check, lambda: describe_cohort(Counter(site, table, plan, inputs.limits))
    )
    schema = Schema((), (), (), cohort.everyone.rows or 0, metrics["left_out"], table.settings.min_category_count)
    return JobResult(
        schema,
        findings=findings,
        cohort=cohort,
        cohort_summary=metrics["cohort"],
        survival=metrics.get("survival"),
        inclusion=metrics.get("inclusion"),
        warnings=tuple(metrics["warnings"]),
    )
