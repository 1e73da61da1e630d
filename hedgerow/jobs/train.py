"""The job `train`: fit a predictor and its baselines on every fold, and score them."""

from dataclasses import replace
from functools import partial
from typing import Any

from hedgerow.data.table import Table
from hedgerow.exchange.site import Site
from hedgerow.jobs.check import agree_key, review
from hedgerow.jobs.check.subject import Subject
from hedgerow.jobs.check.swapped_labels import worse_than_chance
from hedgerow.jobs.complete_rows import (
    NO_EFFECTS,
    admitted_rows,
    beside_complete,
    count_complete,
    is_complete,
    refuse_merged_terms,
)
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.own_figures import agree_withheld_among
from hedgerow.jobs.preparing import include_rows, plan_of, prepare_task
from hedgerow.jobs.private import training
from hedgerow.jobs.results import JobResult
from hedgerow.jobs.schema import agree_schema
from hedgerow.jobs.schema.agreement import Agreement
from hedgerow.jobs.schema.settling import settle_columns
from hedgerow.jobs.validation import fit_and_score
from hedgerow.jobs.validation.by_subgroup import subgroup_warnings
from hedgerow.models.base import has_effects
from hedgerow.models.model import Model


def _agree_training(site: Site, inputs: Inputs) -> tuple[Table, Agreement, dict[str, Any]]:
    """The rows that training reads, their schema, and the metrics that count the others."""
    plan = plan_of(site, inputs, inputs.table)
    table, plan = settle_columns(site, inputs.table, plan, fill_flags=inputs.table.settings.estimates_effects)
    if not table.settings.estimates_effects:
        inclusion = include_rows(site, table, inputs.limits)
        return table, site.shared(agree_schema, site, table, plan, inputs.limits), inclusion | {"warnings": []}
    rows = site.cached("complete rows", lambda: admitted_rows(site, table, plan, inputs.admit))
    inclusion = include_rows(site, table, inputs.limits, partial(is_complete, plan=plan))
    (complete, dropped), agreement, withheld = site.together(
        lambda: site.shared(count_complete, site, table, plan),
        lambda: site.shared(agree_schema, site, rows, plan, inputs.limits),
        lambda: site.shared(agree_withheld_among, site, rows, "complete rows"),
    )
    site.withheld = site.withheld or withheld.get(site.name, "")
    if effects := has_effects(agreement.schema, table.settings):
        refuse_merged_terms(agreement, rows, complete)
    warnings = dropped + [NO_EFFECTS] * (not effects)
    return rows, agreement, beside_complete(inclusion, complete) | {"complete_rows": complete, "warnings": warnings}


def train_model(site: Site, inputs: Inputs) -> JobResult:
    if inputs.table.settings.epsilon is not None:
        model, metrics = training.train(site, inputs.table)
        return JobResult(model.schema, metrics, model=model)
    (table, agreement, counts), key = site.together(
        lambda: _agree_training(site, inputs), lambda: agree_key(site, inputs.table.settings)
    )
    settings = table.settings
    task, split, _ = prepare_task(site, table, agreement, inputs.limits)
    subject = Subject.of_schema(table, task.schema, settings.estimates_effects)
    findings, (predictor, metrics) = site.together(
        lambda: site.shared(review, site, subject, key, inputs.limits, task).unless_false(settings),
        lambda: fit_and_score(site, task, settings, split, inputs.limits),
    )
    warnings = [*metrics.get("warnings", []), *counts["warnings"], *worse_than_chance(metrics), *agreement.warnings]
    warnings += subgroup_warnings(metrics, settings)
    if "coefficients" in metrics:  # the faults of the estimates come before the data check's findings
        warnings, findings = [*warnings, *findings.warnings], replace(findings, warnings=())
    metrics |= counts | {"warnings": warnings, "validation": metrics["validation"] | {"notes": agreement.notes}}
    return JobResult(task.schema, metrics, findings, site.shared(Model.fitted, task.schema, predictor, settings))
