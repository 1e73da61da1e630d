"""The job `evaluate`: score a saved model on the sites' labelled rows. It agrees no schema, since the model has one."""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import numpy as np

from hedgerow.data.rows import chosen_rows
from hedgerow.data.table import Table
from hedgerow.disclosure.scores import pull_of_crowd
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.site import Site
from hedgerow.jobs.check import Findings, review
from hedgerow.jobs.check.subject import Subject
from hedgerow.jobs.inclusion import labelled_rows
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.preparing import include_rows
from hedgerow.jobs.results import JobResult, Validation
from hedgerow.jobs.schema.columns import Introduction, columns_by_code
from hedgerow.jobs.schema.limits import NO_LIMITS, Limits
from hedgerow.jobs.subgroups import refuse_own_subgroup
from hedgerow.jobs.validation.by_subgroup import agree_subgroups, score_subgroups
from hedgerow.jobs.validation.scored_rows import ScoredRows, chooses_rows, take_census
from hedgerow.jobs.validation.scoring import JOINT, score_everywhere
from hedgerow.models.base import Predictor
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task, task_of
from hedgerow.settings import Settings
from hedgerow.storage.records import Booleans, Floats


def evaluate_model(site: Site, inputs: Inputs) -> JobResult:
    """Score the saved model overall, by site and by subgroup.

    Raises
    ------
    BadInput
        If no row has a label, or if the data check finds a fault that would falsify the scores.
    """
    assert inputs.model is not None
    table, settings, limits = inputs.table, inputs.table.settings, inputs.limits
    model = inputs.model.at_horizon(settings.horizon)

    # 1. Refuse columns that the sites code differently, and a choice of rows that would give people away.
    refuse_own_subgroup(site, table)
    site.shared(lambda: columns_by_code(inputs.introductions(), settings, {}))
    if settings.chosen not in ("", model.settings.chosen):
        site.shared(lambda: _require_chosen(inputs.introductions().values(), settings.chosen))
    include_rows(site, inputs, table, None, _to_score)

    # 2. Encode the rows under the model's schema.
    task = site.cached("task", lambda: task_of(model.schema, table))

    # 3. Check the data and, in the same rounds, score the rows.
    def check_data() -> Findings:
        subject = Subject.of_schema(table, model.schema, reports_features=False)
        return site.shared(review, site, subject, task, model.settings.recode).unless_false(settings)

    findings, validation = site.together(check_data, lambda: score_model(site, task, model.predictor, settings, limits))
    kind = kind_of(model.schema)
    return JobResult(
        model.schema,
        findings=findings,
        validation=validation,
        scored_model_id=model.model_id,
        warnings=tuple(warning for target in model.schema.targets for warning in kind.warnings(target)),
    )


def _require_chosen(sites: Iterable[Introduction], name: str) -> None:
    if not any(site.mentioned for site in sites):
        raise BadInput(f"--chosen names the column {name!r}, which no site has.")


def _to_score(table: Table) -> Booleans:
    return labelled_rows(table) & ~chosen_rows(table)


def score_model(
    site: Site, task: Task, predictor: Predictor, settings: Settings, limits: Limits = NO_LIMITS
) -> Validation:
    """Score a predictor on the task's labelled rows that are not chosen. If no site has one, it raises `BadInput`."""
    rows = np.flatnonzero(task.known.any(axis=1) & task.may_hold_out)
    # The census is exact, so it counts no rows that the model picked.
    counted = np.flatnonzero(_to_score(task.table)) if task.table is not None and chooses_rows(task) else rows
    census, subgroups = site.together(
        lambda: site.shared(take_census, site, task, settings, counted),
        lambda: site.shared(agree_subgroups, site, task, rows, limits) if settings.by else [],
    )
    if not census.rows:
        names = listing(target.name for target in task.schema.targets)
        raise BadInput(
            f"No row has a label in {names}, other than any that are --chosen, so there is nothing to score. "
            "`predict` needs no labels."
        )
    unanswered, kind = ScoredRows.of(task, settings, rows, census), kind_of(task.schema)

    def answers() -> list[Floats]:
        found = unanswered.predict(lambda places: predictor.predict(task.schema, task.rows[places]))
        for place, known in enumerate(task.known[unanswered.rows].T if kind.has_family else ()):
            values = found[place][known]
            shifts = pull_of_crowd(kind.link(values), unanswered.floor)
            far_out = shifts.any(axis=0)
            if far_out.any():
                found[place][np.flatnonzero(known)[far_out]] = kind.shifted(values[far_out], shifts[:, far_out])
        return found

    def validate() -> Validation:
        scored = replace(unanswered, answers={JOINT: site.once(answers)}, is_sent=True)
        validation, by_subgroup = site.together(
            lambda: score_everywhere(site, scored, "saved model", bool(settings.group)),
            lambda: score_subgroups(site, scored, subgroups),
        )
        if chooses_rows(task):
            most = max(scores["rows"] or 0 for scores in validation.overall.scores.values())
            validation = replace(validation, rows=most or None)
        return replace(cast(Validation, validation), subgroups=by_subgroup)

    return site.shared(validate)
