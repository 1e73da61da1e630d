"""What a site does from start to end, for `train`, `check` and `evaluate`."""

from collections.abc import Callable
from typing import Any

from hedgerow.data.conform import groups_of, labels_of, rows_of
from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.errors import BadInput
from hedgerow.methods import checkup, scoring, validation
from hedgerow.methods.agreement import Introduction, agree_schema
from hedgerow.methods.site import Site
from hedgerow.methods.task import Forecast, Task, method_named
from hedgerow.models.model import Model
from hedgerow.records import record
from hedgerow.settings import Settings

Introductions = Callable[[], dict[str, Introduction]]

_ROUNDS_AROUND_A_METHOD = 6  # introductions 1, schema 3, scores 1, collecting the model 1


@record
class Outcome:
    """What every site ends with."""

    schema: Schema
    metrics: dict[str, Any]
    findings: checkup.Findings | None = None
    model: Model | None = None


def train(site: Site, table: Table, introductions: Introductions) -> Outcome:
    settings = table.settings
    schema = site.shared(agree_schema, site, table, introductions)
    site.shared(_forecast, site, schema, settings)
    task = site.cached("task", lambda: task_of(schema, table))
    (predictor, metrics), findings = site.together(
        lambda: validation.fit_and_score(site, task, settings, method_named(settings.method).fit),
        lambda: site.shared(checkup.review, site, task, settings),
    )
    return Outcome(schema, metrics, findings, site.shared(Model.fitted, schema, predictor, settings))


def check(site: Site, table: Table, introductions: Introductions) -> Outcome:
    schema = site.shared(agree_schema, site, table, introductions)
    forecast = site.shared(_forecast, site, schema, table.settings)
    findings = site.shared(checkup.review, site, site.cached("task", lambda: task_of(schema, table)), table.settings)
    return Outcome(schema, {"forecast": forecast}, findings)


def evaluate(site: Site, table: Table, model: Model) -> Outcome:
    task = site.cached("task", lambda: task_of(model.schema, table))
    metrics = scoring.score_model(site, task, model.predictor, table.settings)
    return Outcome(model.schema, metrics | {"model_id": model.model_id})


def task_of(schema: Schema, table: Table) -> Task:
    # Rows to evaluate need not carry the group column. Their scores then warn that they were taken as independent.
    groups = groups_of(table) if table.settings.group and table.settings.group in table else None
    return Task(schema, rows_of(schema, table), labels_of(schema, table), groups, table.settings.seed)


def _forecast(site: Site, schema: Schema, settings: Settings) -> dict[str, int]:
    """The method's own traffic and the whole run's rounds. A message that will be too large is refused now."""
    fits = validation.count_fits(schema, settings, site.count)
    rounds, total, largest = method_named(settings.method).forecast(schema, settings, fits)
    if largest > settings.max_message_mb * 1e6:
        raise BadInput(
            f"This run would send a message of {largest / 1e6:.3g} MB, and 'max-message-mb' is "
            f"{settings.max_message_mb:g}. Use fewer folds, targets or columns, or raise the limit."
        )
    return Forecast(rounds + _ROUNDS_AROUND_A_METHOD, total, largest)._asdict()
