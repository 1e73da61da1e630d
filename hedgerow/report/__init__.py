"""`report.html`: one file that needs no network and runs no script."""

from typing import Any

from hedgerow.jobs.describe.cohort import Cohort
from hedgerow.models.model import Model
from hedgerow.outcomes import kind_of
from hedgerow.report import private


def render(metrics: dict[str, Any], model: Model) -> str:
    """The page. Everything in it that came from a user's file is escaped."""
    from hedgerow.report.methods import methods_paragraphs
    from hedgerow.report.template import PAGE, page

    if "privacy" in metrics:
        described = {
            "schema": model.schema,
            "outcome": kind_of(model.schema),
            "description": model.predictor.describe(),
        }
        return page(private.PAGE).render(metrics=metrics, **described).lstrip()
    outcome, methods = kind_of(model.schema), methods_paragraphs(metrics, model)
    template = page(outcome.report + PAGE)
    return template.render(metrics=metrics, schema=model.schema, outcome=outcome, methods=methods).lstrip()


def render_cohort(metrics: dict[str, Any], cohort: Cohort) -> str:
    """The page of `describe`."""
    from hedgerow.report.cohort_page import COHORT_PAGE
    from hedgerow.report.methods import cohort_paragraph
    from hedgerow.report.template import page

    return page(COHORT_PAGE).render(metrics=metrics, cohort=cohort, methods=cohort_paragraph(metrics)).lstrip()
