"""The job `describe`: settle the columns, and then make the cohort table beside the data check."""

from dataclasses import replace
from typing import cast

from hedgerow.data.cells import name_key
from hedgerow.data.rows import require_columns
from hedgerow.data.table import Table
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.jobs.check import Findings, review
from hedgerow.jobs.check.spellings import refuse_two_spellings
from hedgerow.jobs.check.subject import Subject
from hedgerow.jobs.describe.table import describe_cohort
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.preparing import include_rows, plan_of
from hedgerow.jobs.results import JobResult
from hedgerow.jobs.schema.settling import settle_columns


def describe_rows(site: Site, inputs: Inputs) -> JobResult:
    """Describe the rows of all the sites: overall, by subgroup and by site, with survival curves if there is a time.

    Raises
    ------
    BadInput
        If the columns or the criteria cannot be used, or the data check finds what would falsify a figure.
    """
    table = site.cached("described", lambda: described_table(inputs.table))
    table, plan = settle_columns(site, table, plan_of(site, inputs, table), fill_flags=True)
    settings = table.settings
    include_rows(site, inputs, table, plan, follow_ups=plan.targets)

    def check() -> Findings:
        return site.shared(review, site, Subject.of_plan(table, plan)).unless_false(settings)

    findings, result = site.together(check, lambda: describe_cohort(site, table, plan, inputs))
    levels = ((cell.column, cell.level) for cell in result.cohort.cells if cell.level)
    site.cached("spellings are clear", lambda: refuse_two_spellings(levels, table))
    return replace(cast(JobResult, result), findings=findings)


def described_table(table: Table) -> Table:
    """Give each column the role that suits a description.

    A target is a column like any other, unless it is a follow-up time. A `--by` column holds categories, even if
    another option ignores it or splits the sites by it.

    Raises
    ------
    BadInput
        If a target is absent, a status has no time, or `--by` names the follow-up.
    """
    settings, by = table.settings, set(map(name_key, table.settings.by))
    require_columns(table, settings.target, "which --target names")
    has_follow_up = bool(settings.status_columns)
    if has_follow_up and not settings.target:
        raise BadInput(f"{settings.status_option} needs the follow-up time too. Name its column with --target.")
    for name in settings.label_columns:
        if has_follow_up and name_key(name) in by:
            raise BadInput(f"{name!r} cannot be both --by and the follow-up. Choose another column for --by.")
    plain_targets = () if has_follow_up else settings.target
    roles = {
        "target": settings.target if has_follow_up else (),
        "use": (*settings.use, *plain_targets, *settings.by) if settings.use else (),
        "ignore": tuple(name for name in settings.ignore if name_key(name) not in by),
        "categorical": (*settings.categorical, *settings.by),
        "chosen": "" if name_key(settings.chosen) in by else settings.chosen,
        "site_column": None if name_key(settings.site_column or "") in by else settings.site_column,
    }
    kept_as_text = set(map(name_key, plain_targets)) - set(map(name_key, settings.categorical))
    retyped = {key: table.retyped(key) for key in kept_as_text}
    return replace(table, settings=settings.model_copy(update=roles), columns=table.columns | retyped)
