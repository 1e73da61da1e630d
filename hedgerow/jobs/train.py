"""The job `train`: agree a schema, fit a predictor and its baselines on every fold, and score them.

Every site runs these functions on its own rows. `site.together` lets steps share their rounds, and `site.shared` keeps
a step's result, so that the replay of a later round does not work it out again.
"""

from dataclasses import replace

from hedgerow.data.table import Table
from hedgerow.exchange.site import Site
from hedgerow.jobs.check import Findings, review
from hedgerow.jobs.check.subject import Subject
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.lone_values import stop_for_lone_values
from hedgerow.jobs.preparing import include_rows, plan_of, prepare_task
from hedgerow.jobs.results import JobResult
from hedgerow.jobs.schema.agreement import Agreement, agree_schema
from hedgerow.jobs.schema.limits import Limits
from hedgerow.jobs.schema.settling import settle_columns
from hedgerow.jobs.validation.cross_validation import Fit, fit_and_score, fit_method
from hedgerow.jobs.validation.shared_rows import refuse_shared_rows
from hedgerow.models.model import Model


def train_model(site: Site, inputs: Inputs) -> JobResult:
    """Train one model across the sites, and score it on held-out rows.

    Raises
    ------
    BadInput
        If the sites' tables do not agree, if the run would cost too much, or if the data check finds a fault that
        would falsify its figures.
    """
    # 1. Match the sites' columns by name, and settle how each is read.
    plan = plan_of(site, inputs, inputs.table)
    table, plan = settle_columns(site, inputs.table, plan, fill_flags=False)
    # 2. Refuse a choice of rows that would give a few people away.
    include_rows(site, inputs, table, plan)
    # 3. Agree the categories, scales, classes and folds.
    agreement = site.shared(agree_schema, site, table, plan, inputs.limits)
    site.once(stop_for_lone_values, site, inputs.guarding_memory, table, agreement.schema, False)
    return fit_and_review(site, table, agreement, inputs.limits)


def fit_and_review(
    site: Site,
    table: Table,
    agreement: Agreement,
    limits: Limits,
    fit: Fit = fit_method,
    reports_features: bool = False,
) -> JobResult:
    """Take the steps of training that follow the schema. The job that estimates effects takes them too.

    Parameters
    ----------
    site, table
        This site, and the rows that it trains on.
    agreement
        The schema and the folds that the sites agreed.
    limits
        What the site's policy lets it count.
    fit
        The function that fits the predictors.
    reports_features
        Whether the run reports each feature's effect, so that a fault in a feature falsifies a figure too.
    """
    settings = table.settings

    # 4. Encode the rows under the schema, and deal them to the folds.
    task, split, _ = prepare_task(site, table, agreement)

    # 5. Check the data, and stop at a fault that would falsify the figures.
    def check_data() -> Findings:
        subject = Subject.of_schema(table, task.schema, reports_features)
        return site.shared(review, site, subject, task).unless_false(settings)

    def check_folds() -> None:
        if site.has_secrets and site.count > 1 and split.design.fits and not settings.group:
            site.once(refuse_shared_rows, site, task)

    # 6. In the same rounds, fit the method and its baselines on every fold, and score the rows that each held out.
    findings, (final, validation), _ = site.together(
        check_data, lambda: fit_and_score(site, task, settings, split, limits, fit), check_folds
    )

    # 7. Keep the predictor that saw every label.
    return JobResult(
        task.schema,
        model=site.shared(Model.fitted, task.schema, final.predictor, settings, validation.bounds),
        findings=findings,
        validation=replace(validation, notes=tuple(agreement.notes)),
        estimates=final.estimates,
        warnings=(*final.warnings, *agreement.warnings),
    )
