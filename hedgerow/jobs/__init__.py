"""What a site does from start to end, for `train`, `check` and `evaluate`."""

from collections.abc import Callable
from typing import Any

from hedgerow.data.rows import groups_of, labels_of, rows_of
from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.exchange.site import Site
from hedgerow.jobs import check as checkup
from hedgerow.jobs import validation
from hedgerow.jobs.cost import cost_of_run
from hedgerow.jobs.schema import Introduction, agree_schema
from hedgerow.jobs.validation import scoring
from hedgerow.models.base import method_named
from hedgerow.models.model import Model
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import record

Introductions = Callable[[], dict[str, Introduction]]


@record
class JobResult:
    """What every site ends with."""

    schema: Schema
    metrics: dict[str, Any]
    findings: checkup.Findings | None = None
    model: Model | None = None


def train(site: Site, table: Table, introductions: Introductions) -> JobResult:
    settings = table.settings
    schema = site.shared(agree_schema, site, table, introductions)
    site.shared(cost_of_run, schema, settings, site.count)
    task = site.cached("task", lambda: task_of(schema, table))
    (predictor, metrics), findings = site.together(
        lambda: validation.fit_and_score(site, task, settings, method_named(settings.method).fit),
        lambda: site.shared(checkup.review, site, task, settings),
    )
    return JobResult(schema, metrics, findings, site.shared(Model.fitted, schema, predictor, settings))


def check(site: Site, table: Table, introductions: Introductions) -> JobResult:
    schema = site.shared(agree_schema, site, table, introductions)
    forecast = site.shared(cost_of_run, schema, table.settings, site.count)
    findings = site.shared(checkup.review, site, site.cached("task", lambda: task_of(schema, table)), table.settings)
    return JobResult(schema, {"forecast": forecast}, findings)


def evaluate(site: Site, table: Table, model: Model) -> JobResult:
    task = site.cached("task", lambda: task_of(model.schema, table))
    metrics = scoring.score_model(site, task, model.predictor, table.settings)
    return JobResult(model.schema, metrics | {"model_id": model.model_id})


def task_of(schema: Schema, table: Table) -> Task:
    # Rows to evaluate need not carry the group column. Their scores then warn that they were taken as independent.
    groups = groups_of(table) if table.settings.group and table.settings.group in table else None
    return Task(schema, rows_of(schema, table), labels_of(schema, table), groups, table.settings.seed)
