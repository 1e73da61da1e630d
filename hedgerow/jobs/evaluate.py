"""The job `evaluate`: score a saved model on the sites' labelled rows. It agrees no schema, since the model has one."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import cast

import numpy as np

from hedgerow.counting.noisy_counts import count_noise, row_weights, sum_units
from hedgerow.data.encoding import OTHER
from hedgerow.data.rows import chosen_rows
from hedgerow.data.schema import Target
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.scores import pull_of_crowd
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.site import Site
from hedgerow.formatting import counted, percent
from hedgerow.jobs.check import Findings, review
from hedgerow.jobs.check.subject import Subject
from hedgerow.jobs.inclusion import labelled_rows
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.lone_values import stop_for_lone_values
from hedgerow.jobs.preparing import include_rows
from hedgerow.jobs.results import DesignName, JobResult, Validation
from hedgerow.jobs.schema.columns import Introduction, columns_by_code
from hedgerow.jobs.schema.limits import NO_LIMITS, Limits
from hedgerow.jobs.subgroups import refuse_own_subgroup
from hedgerow.jobs.validation.by_subgroup import Subgroups, agree_subgroups, score_subgroups
from hedgerow.jobs.validation.scored_rows import Census, ScoredRows, take_census
from hedgerow.jobs.validation.scoring import JOINT, score_everywhere
from hedgerow.models.base import Predictor
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task, task_of
from hedgerow.settings import Settings
from hedgerow.storage.records import Booleans, Floats, Integers

_MOST_NAMED = 5  # columns in a warning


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
    include_rows(site, inputs, table, None, rows_to_score)
    site.once(stop_for_lone_values, site, inputs.guarding_memory, table, model.schema, False)

    # 2. Encode the rows under the model's schema.
    task = site.cached("task", lambda: task_of(model.schema, table))

    # 3. Check the data and, in the same rounds, score the rows.
    def check_data() -> Findings:
        subject = Subject.of_schema(table, model.schema, reports_features=False)
        return site.shared(review, site, subject, task, model.settings.recode).unless_false(settings)

    findings, validation, unseen = site.together(
        check_data,
        lambda: score_model(site, task, model.predictor, settings, limits),
        lambda: site.shared(_unseen_levels, site, task, settings),
    )
    warnings = [warning for target in model.schema.targets for warning in kind_of(model.schema).warnings(target)]
    if model.settings.where and not settings.where:
        warnings.append(
            f"The model was trained where {listing(model.settings.where)}, and every row was scored. Give the same "
            "--where to score only such rows."
        )
    return JobResult(
        model.schema,
        findings=findings,
        validation=replace(validation, is_adapted=model.is_adapted),
        scored_model_id=model.model_id,
        warnings=(*unseen, *warnings),
    )


def _require_chosen(sites: Iterable[Introduction], name: str) -> None:
    if not any(site.mentioned for site in sites):
        raise BadInput(f"--chosen names the column {name!r}, which no site has.")


def rows_to_score(table: Table) -> Booleans:
    """Mark the rows that have a label, and were not chosen for it by a model."""
    return labelled_rows(table) & ~chosen_rows(table)


def _unseen_levels(site: Site, task: Task, settings: Settings) -> list[str]:
    """Warn of the columns in which a noisy count shows scored rows with a level that the model does not know."""
    columns = task.schema.categorical
    if not columns:
        return []

    def own_counts() -> list[Integers]:
        weights = row_weights(task.groups, len(task.rows)) * (task.known.any(axis=1) & task.may_hold_out)
        return [weights @ (task.rows.codes == OTHER), weights.sum(keepdims=True)]

    counts, [total] = sum_units(site, "levels that the model does not know", task.groups, own_counts)
    is_large = Floor(settings.min_category_count).is_large(counts, count_noise(site), len(columns))
    shares = [
        f"{percent(min(max(counts[place] / max(total, 1), 0.01), 1), 0)} in {columns[place].name!r}"
        for place in np.argsort(-counts, kind="stable")[: is_large.sum()]
    ]
    if not shares:
        return []
    more = f", and some in {counted(len(shares) - _MOST_NAMED, 'more column')}" if len(shares) > _MOST_NAMED else ""
    return [
        f"Some scored rows hold an unseen level, which the model reads as none of those that it knows: about "
        f"{', '.join(shares[:_MOST_NAMED])}{more}. If it is another spelling of a known one, map it with --recode."
    ]


def score_model(
    site: Site, task: Task, predictor: Predictor, settings: Settings, limits: Limits = NO_LIMITS
) -> Validation:
    """Score a predictor on the task's labelled rows that are not chosen. If no site has one, it raises `BadInput`."""
    rows = np.flatnonzero(task.known.any(axis=1) & task.may_hold_out)
    # A label outside the model's classes goes unscored, and the classes of several targets can pick all but one person.
    is_picked = any(isinstance(target, Target) and target.has_unnamed for target in task.schema.targets)
    labelled = np.flatnonzero(rows_to_score(task.table)) if task.table is not None and is_picked else rows
    census, subgroups = survey_rows(site, task, settings, rows, labelled, limits)
    scored, kind = replace(ScoredRows.of(task, settings, rows, census), is_picked=is_picked), kind_of(task.schema)

    def answers() -> list[Floats]:
        found = scored.predict(lambda places: predictor.predict(task.schema, task.rows[places]))
        for place, known in enumerate(task.known[scored.rows].T if kind.has_family else ()):
            values = found[place][known]
            shifts = pull_of_crowd(kind.link(values), scored.floor)
            far_out = shifts.any(axis=0)
            if far_out.any():
                found[place][np.flatnonzero(known)[far_out]] = kind.shifted(values[far_out], shifts[:, far_out])
        return found

    return site.shared(score_answers, site, scored, answers, "saved model", settings, subgroups)


def survey_rows(
    site: Site, task: Task, settings: Settings, rows: Integers | None, labelled: Integers, limits: Limits
) -> tuple[Census, list[Subgroups]]:
    """Count the `labelled` rows, and agree the subgroups of the scored `rows`, or of all the task's.

    The count is exact, so the labelled rows must not depend on what is evaluated.

    Raises
    ------
    BadInput
        If no site has a labelled row.
    """
    census, subgroups = site.together(
        lambda: site.shared(take_census, site, task, settings, labelled),
        lambda: site.shared(agree_subgroups, site, task, rows, limits) if settings.by else [],
    )
    if not census.rows:
        names = listing([target.name for target in task.schema.targets] or settings.target)
        raise BadInput(
            f"No row has a label in {names}, other than any that are --chosen, so there is nothing to score. "
            "`predict` needs no labels."
        )
    return census, subgroups


def score_answers(
    site: Site,
    unanswered: ScoredRows,
    answers: Callable[[], list[Floats]],
    design: DesignName,
    settings: Settings,
    subgroups: list[Subgroups],
) -> Validation:
    """Score predictions that came from outside the run: overall, by site and by subgroup. Every sum has noise."""
    scored = replace(unanswered, answers={JOINT: site.once(answers)}, is_sent=True)
    validation, by_subgroup = site.together(
        lambda: score_everywhere(site, scored, design, bool(settings.group)),
        lambda: score_subgroups(site, scored, subgroups),
    )
    if scored.is_picked:
        most = max(scores["rows"] or 0 for scores in validation.overall.scores.values())
        groups = most if scored.census.units == scored.census.rows else validation.groups
        validation = replace(validation, rows=most or None, groups=validation.groups and groups)
    return replace(cast(Validation, validation), subgroups=by_subgroup)
