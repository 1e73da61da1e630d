"""`report.html`: one file that needs no network and runs no script."""

from typing import Any

from hedgerow.models.model import Model
from hedgerow.outcomes import kind_of


def render(metrics: dict[str, Any], model: Model) -> str:
    """The page. Everything in it that came from a user's file is escaped."""
    from hedgerow.report.methods import methods_paragraphs
    from hedgerow.report.template import page

    outcome, methods = kind_of(model.schema), methods_paragraphs(metrics, model)
    return page(outcome.report).render(metrics=metrics, schema=model.schema, outcome=outcome, methods=methods).lstrip()
