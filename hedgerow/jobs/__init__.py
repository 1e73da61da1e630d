"""What a site can be asked to do, from start to end. Each job is declared once, in `JOBS`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from hedgerow.data.criteria import side_columns
from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.jobs import patients
from hedgerow.jobs.check import Findings, agree_key, review
from hedgerow.jobs.check.subject import Subject
from hedgerow.jobs.check.swapped_labels import worse_than_chance
from hedgerow.jobs.complete_rows import (
    NO_EFFECTS,
    admitted_rows,
    beside_complete,
    check_offsets,
    count_complete,
    is_complete,
    refuse_merged_terms,
)
from hedgerow.jobs.cost import cost_of_run
from hedgerow.jobs.describe import describe_cohort
from hedgerow.jobs.describe.cohort import Cohort
from hedgerow.jobs.describe.counting import Counter
from hedgerow.jobs.describe.private import describe_privately
from hedgerow.jobs.describe.variables import described_table
from hedgerow.jobs.inclusion import (
    admit_criteria,
    before_criteria,
    check_side_columns,
    count_included,
    keeps_too_few,
    labelled_rows,
)
from hedgerow.jobs.own_figures import agree_withheld_among
from hedgerow.jobs.row_layout import check_rows
from hedgerow.jobs.schema import agree_schema
from hedgerow.jobs.schema.agreement import Agreement, training_task
from hedgerow.jobs.schema.columns import ColumnPlan, Introduction, columns_by_code, introduce, plan_columns
from hedgerow.jobs.schema.identifiers import Identifiers
from hedgerow.jobs.schema.limits import Limits
from hedgerow.jobs.schema.settling import settle_columns
from hedgerow.jobs.schema.survey import Survey
from hedgerow.jobs.schema.value_labels import codings_of
from hedgerow.jobs.subgroups import refuse_own_subgroup
from hedgerow.jobs.validation import fit_and_score
from hedgerow.jobs.validation.by_subgroup import subgroup_warnings
from hedgerow.jobs.validation.folds import Split
from hedgerow.jobs.validation.saved_model import score_model
from hedgerow.models.base import has_effects
from hedgerow.models.model import Model
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task, task_of
from hedgerow.private import training
from hedgerow.settings import Launch
from hedgerow.storage.records import Booleans, record


@dataclass(frozen=True)
class Inputs:
    """What a job reads at one site: the rows that meet `--where`. `introductions` gives every site's, by its name.

    A job that reads fewer rows puts them to `admit`, which refuses what the site's policy does not allow.
    """

    table: Table
    model: Model | None
    introductions: Callable[[], dict[str, Introduction]]
    limits: Limits
    admit: Callable[[Table], None]


@record
class JobResult:
    """What every site ends with."""

    schema: Schema
    metrics: dict[str, Any]
    findings: Findings | None = None
    model: Model | None = None
    cohort: Cohort | None = None


@dataclass(frozen=True)
class Job:
    """`reads` is the key of `site.toml` that names its file. With `needs_model`, it gets the run's `model`.

    `roles` gives the table as the job sees it.
    """

    name: str
    work: Callable[[Site, Inputs], JobResult | None]
    reads: Literal["data", "evaluation-data"] = "data"
    needs_model: bool = False
    writes_folder: bool = False
    roles: Callable[[Table], Table] = lambda table: table

    def introduce(self, inputs: Inputs, identifiers: Callable[[Table], Identifiers]) -> Introduction:
        """What a site says in the first round. A wrong file is refused here, before any site has sent a statistic."""
        # Of a few kept rows, each column's kind and each refusal would tell of someone's record. So the kinds are
        # those of all the rows, and labels and layout, which `--where` may be there to mend, are not judged yet.
        is_thin = len(inputs.table) > 0 and keeps_too_few(inputs.table)
        table = before_criteria(inputs.table) if is_thin else inputs.table
        judged = replace(table, positions=table.positions[:0]) if is_thin else table
        if side_columns(table):
            check_side_columns(table, identifiers(table))
        if inputs.model is None:
            check_offsets(table)
            introduction = introduce(self.roles(table), identifiers(table), judge_labels=not is_thin)
        else:
            task_of(inputs.model.schema, judged)
            introduction = Introduction({}, {}, (), False, {}, {}, codings=codings_of(table, ()))
        repeated = patients.repeated_identifier(judged, identifiers(table))
        check_rows(judged, repeated, draws_curves=self.name == "describe")
        return replace(introduction, repeated=repeated)

    def run(self, site: Site, inputs: Inputs) -> JobResult | None:
        """Do the job's `work`, with the rows in groups if the run names none and a site's identifier repeats."""
        settings = inputs.table.settings
        if settings.group is not None or settings.epsilon is not None:
            return self.work(site, inputs)
        found = site.shared(
            lambda: {name: own.repeated for name, own in inputs.introductions().items() if own.repeated}
        )
        if not found:
            return self.work(site, inputs)
        group = site.cached("group", lambda: patients.agreed_group(found))
        table = site.cached("grouped", lambda: patients.grouped(inputs.table, group, found.get(site.name, "")))
        if site.name not in found and group in inputs.table:  # another site named the column
            inputs.admit(table)
        if (result := self.work(site, replace(inputs, table=table))) is None:
            return None
        warnings = [patients.grouping_notice(group, result.cohort is not None), *result.metrics["warnings"]]
        return replace(result, metrics=result.metrics | {"warnings": warnings, "settings": {"group": group}})

    def folder(self, launch: Launch, run_id: int, embedded: bool) -> Path | None:
        """Where the result is saved. Only a caller in the same process can take it without a folder."""
        if not self.writes_folder or (embedded and launch.out is None):
            return None
        return Path(launch.out or f"runs/flower-{run_id}")


def _plan(site: Site, inputs: Inputs, table: Table) -> ColumnPlan:
    """It comes before any exchange, since the introductions arrive with one message only."""
    refuse_own_subgroup(site, table)
    return site.shared(lambda: plan_columns(inputs.introductions(), table.settings))


def _prepare(site: Site, table: Table, agreement: Agreement, limits: Limits) -> tuple[Task, Split, dict[str, int]]:
    """Refuse a run that would cost too much, and bring the site's rows under the schema."""
    cost = site.shared(cost_of_run, agreement.schema, table.settings, 1 + agreement.use.design.fits)
    survey = Survey(site, table, agreement.plan, limits)
    try:
        return *site.cached("task", lambda: training_task(survey, agreement)), cost
    except BadInput as error:  # such as a unit in too few rows to have been named
        raise error.about(f"Site {site.name!r}") from None


def _include(
    site: Site, table: Table, limits: Limits, used: Callable[[Table], Booleans] = labelled_rows
) -> dict[str, Any]:
    """Refuse criteria that cannot be applied, and count the rows that they keep."""
    _, inclusion = site.together(
        lambda: site.once(admit_criteria, site, table, limits), lambda: site.shared(count_included, site, table, used)
    )
    return dict(inclusion)


def _agree_training(site: Site, inputs: Inputs) -> tuple[Table, Agreement, dict[str, Any]]:
    """The rows that training reads, their schema, and the metrics that count the others."""
    plan = _plan(site, inputs, inputs.table)
    table, plan = settle_columns(site, inputs.table, plan, fill_flags=inputs.table.settings.estimates_effects)
    if not table.settings.estimates_effects:
        inclusion = _include(site, table, inputs.limits)
        return table, site.shared(agree_schema, site, table, plan, inputs.limits), inclusion | {"warnings": []}
    rows = site.cached("complete rows", lambda: admitted_rows(site, table, plan, inputs.admit))
    inclusion = _include(site, table, inputs.limits, partial(is_complete, plan=plan))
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


def _train(site: Site, inputs: Inputs) -> JobResult:
    if inputs.table.settings.epsilon is not None:
        model, metrics = training.train(site, inputs.table)
        return JobResult(model.schema, metrics, model=model)
    (table, agreement, counts), key = site.together(
        lambda: _agree_training(site, inputs), lambda: agree_key(site, inputs.table.settings)
    )
    settings = table.settings
    task, split, _ = _prepare(site, table, agreement, inputs.limits)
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


def _check(site: Site, inputs: Inputs) -> JobResult:
    table, plan = settle_columns(site, inputs.table, _plan(site, inputs, inputs.table), fill_flags=False)
    inclusion = _include(site, table, inputs.limits)
    agreement, key = site.together(
        lambda: site.shared(agree_schema, site, table, plan, inputs.limits), lambda: agree_key(site, table.settings)
    )
    task, _, cost = _prepare(site, table, agreement, inputs.limits)
    subject = Subject.of_schema(table, task.schema, table.settings.estimates_effects)
    findings = site.shared(review, site, subject, key, inputs.limits, task)
    return JobResult(task.schema, {"forecast": cost, **inclusion, "warnings": agreement.warnings}, findings)


def _evaluate(site: Site, inputs: Inputs) -> JobResult:
    assert inputs.model is not None
    table, model = inputs.table, inputs.model.at_horizon(inputs.table.settings.horizon)
    refuse_own_subgroup(site, table)
    site.shared(lambda: columns_by_code(inputs.introductions(), table.settings, {}))  # for its refusals
    inclusion, key = site.together(
        lambda: _include(site, table, inputs.limits), lambda: agree_key(site, table.settings)
    )
    task = site.cached("task", lambda: task_of(model.schema, table))
    subject, saved = Subject.of_schema(table, model.schema, reports_features=False), model.settings.recode
    findings, metrics = site.together(
        lambda: site.shared(review, site, subject, key, inputs.limits, task, saved).unless_false(table.settings),
        lambda: score_model(site, task, model.predictor, table.settings, inputs.limits),
    )
    unnamed = [each for target in model.schema.targets for each in kind_of(model.schema).warnings(target)]
    warnings = [*worse_than_chance(metrics), *unnamed, *subgroup_warnings(metrics, table.settings)]
    return JobResult(model.schema, metrics | inclusion | {"model_id": model.model_id, "warnings": warnings}, findings)


def _describe(site: Site, inputs: Inputs) -> JobResult:
    if inputs.table.settings.epsilon is not None:
        cohort, metrics = describe_privately(site, inputs.table)
        return JobResult(Schema((), (), (), cohort.everyone.rows or 0, metrics["left_out"]), metrics, cohort=cohort)
    table = site.cached("described", lambda: described_table(inputs.table))
    table, plan = settle_columns(site, table, _plan(site, inputs, table), fill_flags=True)

    def check() -> Findings:
        _, key = site.together(
            lambda: site.once(admit_criteria, site, table, inputs.limits), lambda: agree_key(site, table.settings)
        )
        return site.shared(review, site, Subject.of_plan(table, plan), key, inputs.limits).unless_false(table.settings)

    findings, (cohort, metrics) = site.together(
        check, lambda: describe_cohort(Counter(site, table, plan, inputs.limits))
    )
    schema = Schema((), (), (), cohort.everyone.rows or 0, metrics["left_out"], table.settings.min_category_count)
    return JobResult(schema, metrics, findings, cohort=cohort)


JOBS = {
    "train": Job("train", _train, writes_folder=True),
    "check": Job("check", _check),
    "evaluate": Job("evaluate", _evaluate, reads="evaluation-data", needs_model=True),
    "describe": Job("describe", _describe, writes_folder=True, roles=described_table),
}
