"""`report.html`: one file that needs no network and runs no script."""

from functools import partial
from typing import Any

from hedgerow.models.model import Model

__all__ = ["render"]

# Past these, the page points to metrics.json.
MOST_ROWS = 200
MOST_TARGETS = 16


def render(metrics: dict[str, Any], model: Model) -> str:
    """The page. Everything in it that came from a user's file is escaped."""
    from jinja2 import Environment, StrictUndefined

    from hedgerow.report import figures, plots, wording
    from hedgerow.report.methods import methods_paragraphs
    from hedgerow.report.style import STYLE
    from hedgerow.report.template import PAGE

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.globals |= {
        "fixed": figures.fixed,
        "rough": partial(figures.fixed, places=2),
        "signed": figures.signed,
        "percent": figures.percent,
        "counted": figures.counted,
        "size": figures.size,
        "plots": plots,
        "wording": wording,
        "style": STYLE,
        "most_rows": MOST_ROWS,
        "most_targets": MOST_TARGETS,
    }
    page = environment.from_string(PAGE)
    return page.render(metrics=metrics, schema=model.schema, methods=methods_paragraphs(metrics, model)).lstrip()
