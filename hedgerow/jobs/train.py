"""The job `train`: fit a predictor and its baselines on every fold, and score them."""

from typing import Any

from hedgerow.data.table import Table
from hedgerow.exchange.site import Site
from hedgerow.jobs.check import agree_key, review
from hedgerow.jobs.check.subject import Subject
from hedgerow.jobs.check.swapped_labels import worse_than_chance
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.preparing import include_rows, plan_of, prepare_task
from hedgerow.jobs.results import JobResult
from hedgerow.jobs.schema import agree_schema
from hedgerow.jobs.schema.agreement import Agreement
from hedgerow.jobs.schema.limits import Limits
from hedgerow.jobs.schema.settling import settle_columns
from hedgerow.jobs.validation import Fit, fit_and_score, fit_method
from hedgerow.jobs.validation.by_subgroup import subgroup_warnings
from hedgerow.models.model import Model


def _agree_training(site: Site, inputs: Inputs) -> tuple[Table, Agreement, dict[str, Any]]:
    """The rows that training reads, their schema, and the metrics that count the others."""
    table, plan = settle_columns(site, inputs.table, plan_of(site, inputs, inputs.table), fill_flags=False)
    inclusion = include_rows(site, table, inputs.limits)
    return table, site.shared(agree_schema, site, table, plan, inputs.limits), inclusion | {"warnings": []}


def train_model(site: Site, inputs: Inputs) -> JobResult:
    (table, agreement, counts), key = site.together(
        lambda: _agree_training(site, inputs), lambda: agree_key(site, inputs.table.settings)
    )
    return fit_and_review(site, table, agreement, counts, key, inputs.limits, fit_method, reports_features=False)


def fit_and_review(
    site: Site,
    table: Table,
    agreement: Agreement,
    counts: dict[str, Any],
    key: bytes,
    limits: Limits,
    fit: Fit,
    reports_features: bool,
) -> JobResult:
    """Fit and score a model of the agreed schema, with the data check in the same rounds."""
    settings = table.settings
    task, split, _ = prepare_task(site, table, agreement, limits)
    subject = Subject.of_schema(table, task.schema, reports_features)
    findings, (predictor, metrics) = site.together(
        lambda: site.shared(review, site, subject, key, limits, task).unless_false(settings),
        lambda: fit_and_score(site, task, settings, split, limits, fit),
    )
    warnings = [*metrics.get("warnings", []), *counts["warnings"], *worse_than_chance(metrics), *agreement.warnings]
    warnings += subgroup_warnings(metrics, settings)
    metrics |= counts | {"warnings": warnings, "validation": metrics["validation"] | {"notes": agreement.notes}}
    return JobResult(task.schema, metrics, findings, site.shared(Model.fitted, task.schema, predictor, settings))
