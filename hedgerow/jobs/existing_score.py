"""The job that `evaluate --score` selects: validate a column of risk scores as it stands, with no model and no fit.

The score takes the place of a model's predictions, and is scored as a saved model is (`jobs/evaluate.py`). Whoever
derives it could aim it at one person. So every total that depends on it has noise, even the number of rows that have
it, and a value far from all the others is drawn in (`validation/score_scale.py`).
"""

from dataclasses import replace
from typing import cast

import numpy as np

from hedgerow.counting.levels import Levels, count_levels
from hedgerow.counting.noisy_counts import count_noise
from hedgerow.data.cells import name_key
from hedgerow.data.encoding import Rows
from hedgerow.data.rows import groups_of, numbers_of, require_columns
from hedgerow.data.schema import Schema, Target
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.scores import printed
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.site import Site
from hedgerow.formatting import argument
from hedgerow.jobs.check import Findings, review
from hedgerow.jobs.check.subject import Subject
from hedgerow.jobs.evaluate import rows_to_score, score_answers, survey_rows
from hedgerow.jobs.job import Inputs
from hedgerow.jobs.preparing import include_rows, plan_of
from hedgerow.jobs.results import JobResult, Validation
from hedgerow.jobs.schema.agreement import as_classes
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.jobs.schema.limits import Limits, agree_caps
from hedgerow.jobs.schema.settling import settle_columns
from hedgerow.jobs.validation.by_subgroup import Subgroups
from hedgerow.jobs.validation.score_scale import ScoreScale, agree_scale
from hedgerow.jobs.validation.scored_rows import Census, ScoredRows
from hedgerow.outcomes import KINDS
from hedgerow.outcomes.task import Task, labels_of
from hedgerow.storage.records import Floats


def evaluate_score(site: Site, inputs: Inputs) -> JobResult:
    """Score the column that `--score` names against the labels: overall, by site and by subgroup.

    Raises
    ------
    BadInput
        If the score holds no numbers that vary, if a target has other than two classes, or if the data check finds a
        fault that would falsify the figures.
    """
    # 1. Match the sites' columns, and refuse a score or a choice of rows that would give people away.
    table, plan = settle_columns(site, inputs.table, plan_of(site, inputs, inputs.table), fill_flags=False)
    settings, limits, floor = table.settings, inputs.limits, Floor(table.settings.min_category_count)
    name = _name_of_score(table, plan)
    include_rows(site, inputs, table, plan, rows_to_score)
    labelled = site.cached("labelled rows", lambda: table.take(np.flatnonzero(rows_to_score(table))))
    site.cached("scored rows are admitted", lambda: inputs.admit(table.take(np.flatnonzero(table.filled(name)))))

    # 2. Side by side: check the data, count the labelled rows, name the classes and find the score's scale.
    def check_data() -> Findings:
        own = () if name_key(name) in table.remarks.derived else (name,)  # a derived score's sources are checked
        return site.shared(review, site, Subject(table, own, (), (), True, plan.units)).unless_false(settings)

    bare = site.cached("task without labels", lambda: _task_without_labels(labelled))
    findings, (census, subgroups), levels, scale = site.together(
        check_data,
        lambda: survey_rows(site, bare, settings, None, np.arange(len(labelled)), limits),
        lambda: site.shared(_name_classes, site, bare, plan, limits),
        lambda: site.shared(agree_scale, site, labelled, name, plan.units.get(name, "")),
    )
    named = [as_classes(own, census.rows, census.rows, floor, count_noise(site)) for own in levels]
    kind = KINDS[settings.outcome]
    schema = Schema((), (), kind.agree(site, table, plan.targets, named), census.rows, {}, settings.min_category_count)
    _require_two_classes(schema)

    # 3. Score the rows that have both a label and a score.
    validation = site.shared(_validate, site, bare, schema, scale, census, subgroups)
    return JobResult(
        schema,
        findings=findings,
        validation=validation,
        score=scale.summary(),
        warnings=(*scale.warnings(), *(warning for target in schema.targets for warning in kind.warnings(target))),
    )


def with_score(table: Table) -> Table:
    """Give the table as it is, once it is seen to hold a score that is not made from a target.

    Raises
    ------
    BadInput
        If the score's column is absent, or is derived from a target.
    """
    name = table.settings.score or ""
    require_columns(table, [name], "which --score names")
    derived = table.remarks.derived.get(name_key(name))
    read = [target for target in table.settings.target if derived and name_key(target) in derived.reads]
    if read:
        raise BadInput(
            f"The --score {name!r} is derived from the target {listing(read)}. Derive it from other columns."
        )
    return table


def _name_of_score(table: Table, plan: ColumnPlan) -> str:
    given = table.settings.score or ""
    for name in plan.numbers:
        if name_key(name) == name_key(given):
            return name
    for name, cause in plan.left_out.items():
        if name_key(name) == name_key(given):
            raise BadInput(f"The --score {given!r} cannot be validated, since {cause}. Name another column.")
    example = argument("points=1 if CONDITION else 0")
    raise BadInput(f"The --score {given!r} does not hold numbers. Make it with --recode, or with --derive {example}.")


def _task_without_labels(table: Table) -> Task:
    rows, labels = Rows(np.empty((len(table), 0)), np.empty((len(table), 0), np.int32)), np.empty((len(table), 0))
    return Task(Schema((), (), (), 0, {}), rows, labels, groups_of(table), table.settings.seed, table=table)


def _name_classes(site: Site, task: Task, plan: ColumnPlan, limits: Limits) -> list[Levels]:
    table = cast(Table, task.table)
    settings = table.settings
    return count_levels(
        site,
        table,
        task.groups,
        plan.targets,
        limits.own_floor,
        lambda: agree_caps(site, limits, settings).max_levels,
        Floor(settings.min_category_count),
        keep_all=plan.targets if settings.keep_rare_classes else (),
        classes=plan.targets,
    )


def _require_two_classes(schema: Schema) -> None:
    for target in schema.targets:
        if len(target.classes) != 2:
            raise BadInput(
                f"--score needs a target with two classes, and {target.name!r} has {listing(target.classes)}. Join "
                f"them into two with --recode {argument(f'{target.name}:OLD=NEW')}."
            )


def _validate(
    site: Site, bare: Task, schema: Schema, scale: ScoreScale, census: Census, subgroups: list[Subgroups]
) -> Validation:
    table = cast(Table, bare.table)
    # The scorer lays its bins around the classes' frequencies. It gets those that the score expects, as of a model.
    expecting = replace(schema, targets=tuple(_expecting(target, scale.typical) for target in schema.targets))
    task = replace(bare, schema=expecting, labels=labels_of(schema, table))
    values = numbers_of(table, scale.column)
    rows = np.flatnonzero(task.known.any(axis=1) & ~np.isnan(values))
    share = scale.share_filled
    census = replace(census, rows=round(share * census.rows), units=round(share * census.units))
    scored = replace(ScoredRows.of(task, table.settings, rows, census), is_picked=True, only_ranks=scale.is_points)

    def answers() -> list[Floats]:
        risks = scale.probabilities(values[scored.rows])[:, None]
        return [np.where(np.arange(2) == target.positive, risks, 1 - risks) for target in schema.targets]

    validation = score_answers(site, scored, answers, "existing score", table.settings, subgroups)
    if not scale.is_points:
        return validation
    details = {target: scale.in_points(own) for target, own in (validation.overall.details or {}).items()}
    overall = replace(validation.overall, details=printed(details, scored.floor, count_noise(site)))
    return replace(validation, overall=overall)


def _expecting(target: Target, risk: float) -> Target:
    shares = np.where(np.arange(2) == target.positive, risk, 1 - risk)
    return replace(target, counts=np.rint(shares * target.labelled).astype(np.int64))
