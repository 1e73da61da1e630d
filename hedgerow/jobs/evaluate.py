"""The job `evaluate`: score a saved model on the sites' labelled rows."""

from hedgerow.exchange.site import Site
from hedgerow.jobs.check import agree_key, review
from hedgerow.jobs.check.subject import Subject
from hedgerow.jobs.check.swapped_labels import worse_than_chance
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.preparing import include_rows
from hedgerow.jobs.results import JobResult
from hedgerow.jobs.schema.columns import columns_by_code
from hedgerow.jobs.subgroups import refuse_own_subgroup
from hedgerow.jobs.validation.by_subgroup import subgroup_warnings
from hedgerow.jobs.validation.saved_model import score_model
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import task_of


def evaluate_model(site: Site, inputs: Inputs) -> JobResult:
    assert inputs.model is not None
    table, model = inputs.table, inputs.model.at_horizon(inputs.table.settings.horizon)
    refuse_own_subgroup(site, table)
    site.shared(lambda: columns_by_code(inputs.introductions(), table.settings, {}))  # for its refusals
    inclusion, key = site.together(
        lambda: include_rows(site, table, inputs.limits), lambda: agree_key(site, table.settings)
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
