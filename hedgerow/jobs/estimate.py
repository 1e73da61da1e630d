"""The job that `train --method glm` selects: estimate effects, with their errors, from the complete rows."""

from dataclasses import replace
from functools import partial

from hedgerow.data.table import Table
from hedgerow.exchange.site import Site
from hedgerow.jobs.check import agree_key
from hedgerow.jobs.complete_rows import (
    NO_EFFECTS,
    admitted_rows,
    beside_complete,
    count_complete,
    is_complete,
    refuse_merged_terms,
)
from hedgerow.jobs.inclusion import admit_used
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.own_figures import agree_withheld_among
from hedgerow.jobs.preparing import include_rows, plan_of
from hedgerow.jobs.results import JobResult
from hedgerow.jobs.schema.agreement import Agreement, agree_schema
from hedgerow.jobs.schema.settling import settle_columns
from hedgerow.jobs.train import fit_and_review
from hedgerow.jobs.validation.cross_validation import fit_method
from hedgerow.models.glm.fit_solvers import estimate
from hedgerow.models.glm.terms import has_effects
from hedgerow.numerics.intervals import Json


def estimate_effects(site: Site, inputs: Inputs) -> JobResult:
    """Fit a regression to the complete rows, and give its coefficients beside the usual held-out scores."""
    (rows, agreement, counts), key = site.together(
        lambda: _agree_on_complete_rows(site, inputs), lambda: agree_key(site, inputs.table.settings)
    )
    fit = estimate if has_effects(agreement.schema) else fit_method
    result = fit_and_review(site, rows, agreement, key, inputs.limits, fit)
    warnings = (*result.warnings, *counts["warnings"])
    return replace(result, inclusion=counts.get("inclusion"), complete_rows=counts["complete_rows"], warnings=warnings)


def _agree_on_complete_rows(site: Site, inputs: Inputs) -> tuple[Table, Agreement, Json]:
    """The complete rows, their schema, and the metrics that count the other rows."""
    some_lack_rows = site.shared(
        lambda: any(own.contribution.lacks_complete_rows for own in inputs.introductions().values())
    )
    table, plan = settle_columns(site, inputs.table, plan_of(site, inputs, inputs.table), fill_flags=True)
    rows = site.cached("complete rows", lambda: admitted_rows(site, table, plan, inputs.admit))
    used = partial(is_complete, plan=plan)
    if some_lack_rows and site.masked and not table.settings.where:  # `include_rows` asks this of a run with criteria
        way_out = "Estimates use only complete rows, so leave out the columns that are often missing"
        site.once(admit_used, site, table, inputs.limits, used, way_out)
    inclusion = include_rows(site, table, inputs.limits, used)
    (complete, warnings), agreement, withheld = site.together(
        lambda: site.shared(count_complete, site, table, plan),
        lambda: site.shared(partial(agree_schema, for_estimates=True), site, rows, plan, inputs.limits),
        lambda: site.shared(agree_withheld_among, site, rows, "complete rows"),
    )
    site.withheld = site.withheld or withheld.get(site.name, "")
    if has_effects(agreement.schema):
        refuse_merged_terms(agreement, rows, complete)
    else:
        warnings = [*warnings, NO_EFFECTS]
    return rows, agreement, beside_complete(inclusion, complete) | {"complete_rows": complete, "warnings": warnings}
