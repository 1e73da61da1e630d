"""Draw the schema from the counts, hold it to the sites' caps, and give each site the task that follows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hedgerow.counting.numbers import Cells
from hedgerow.data.cells import name_key
from hedgerow.data.encoding import input_names
from hedgerow.data.left_out import LeftOut, list_left_out
from hedgerow.data.schema import Numeric, Schema
from hedgerow.disclosure.merges import FIRST_LEVEL, NO_NUMBER, IndicatorCounts
from hedgerow.errors import BadInput
from hedgerow.formatting import counted
from hedgerow.jobs.schema import categories, numbers
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.jobs.schema.merging import Merging, plan_merging
from hedgerow.jobs.schema.survey import Counts, LabelUse, Screening, Survey
from hedgerow.jobs.schema.wording import fold_notes, model_warnings
from hedgerow.jobs.validation.folds import Design, Folds, Split
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Fold, Task, task_of
from hedgerow.storage.records import Integers, record

_FEWEST_FEATURES = 4
_RESERVED_FEATURES = 2  # the intercept, and one feature of the method's own


@record
class Agreement:
    """The schema, and what else every site needs in order to train under it.

    `warnings` say how the floor and the caps changed the saved model's rows, and `notes` how they changed the folds'.
    """

    plan: ColumnPlan
    schema: Schema
    merging: Merging
    use: LabelUse
    uses_unlabelled: bool
    warnings: list[str]
    notes: list[str]
    spellings: dict[str, dict[str, str]]


class _Number(NamedTuple):
    column: Numeric
    usual: tuple[int, int]
    marks: IndicatorCounts


def conclude(
    survey: Survey,
    screening: Screening,
    cells: list[tuple[tuple[int, int], Cells]],
    counts: Counts,
    targets: tuple[Any, ...],
) -> Agreement:
    """The same at every site, since it follows from totals alone. `cells` has each variable's fullest one, and all."""
    plan, floor, use = survey.plan, survey.floor, screening.use
    most_features, uses_unlabelled = _most_features(counts.part_rows, screening.max_features_per_row)
    left_out = plan.left_out | dict.fromkeys(screening.identifiers, LeftOut("free_text"))
    numeric, offsets = [], set(map(name_key, survey.table.settings.offsets))
    for variable, (usual, own), marks in zip(survey.variables, cells, counts.numbers, strict=True):
        missing = int(marks.rows[NO_NUMBER]) * int(marks.unit_counts[:, NO_NUMBER].sum() >= floor)
        if isinstance(
            column := numbers.describe(variable, own, missing, floor, name_key(variable[0]) in offsets), LeftOut
        ):
            left_out.setdefault(variable[0], column)
        else:
            numeric.append(_Number(column, usual, marks))
    categorical = []
    for name, (names, own_marks) in zip(plan.categories, counts.categories, strict=True):
        levels, marks = categories.by_name(names, own_marks, floor, len(names))
        if isinstance(described := categories.describe(name, levels, marks, floor), LeftOut):
            left_out.setdefault(name, described)
        else:
            categorical.append((described, marks))
    kept = {each.column.column for each in numeric}  # a date is left out only if all its parts are
    left_out = {name: reason for name, reason in sorted(left_out.items()) if name not in kept}
    if not numeric and not categorical:
        raise BadInput(f"No column is left to learn from.{list_left_out(left_out)}")
    columns = tuple(each.column for each in numeric), tuple(column for column, _ in categorical)
    units = {name: unit for name, unit in plan.units.items() if name in kept}
    schema = Schema(*columns, targets, screening.rows, left_out, floor=floor, most_features=most_features, units=units)
    _check_room(schema, screening.max_features_per_row)
    unit_counts = [each.marks.unit_counts for each in numeric] + [marks.unit_counts for _, marks in categorical]
    classes = [
        own.unit_counts[:, [FIRST_LEVEL + levels.spellings.index(name) for name in kind_of(schema).levels(target)]]
        for target, levels, own in zip(targets, counts.targets, counts.classes, strict=False)
    ]
    classes += [own.unit_counts[:, 1:] for own in counts.classes[len(classes) :]]
    merging = plan_merging(schema, [each.usual for each in numeric], unit_counts, classes)
    wanted = Design.choose(schema.labels, survey.table.settings, survey.site.count) if targets else use.design
    cap_matters = survey.table.settings.derives_features
    warnings = model_warnings(schema, merging, use.least_lots, uses_unlabelled, cap_matters)
    notes = fold_notes(schema, merging, wanted.fits)
    return Agreement(plan, schema, merging, use, uses_unlabelled, warnings, notes, counts.spellings)


def _most_features(part_rows: Integers, per_row: float | None) -> tuple[int | None, bool]:
    """The cap, from the smallest part. Unlabelled rows that would be the smallest part are not used at all."""
    if per_row is None:
        return None, True
    *labelled, unlabelled = part_rows.tolist()
    smallest = min(filter(None, labelled), default=unlabelled)
    return int(per_row * smallest), not 0 < unlabelled < smallest


def _check_room(schema: Schema, per_row: float | None) -> None:
    """The cap limits what a method adds. To drop the table's own columns instead would spoil the model unnoticed."""
    inputs = len(input_names(schema))
    if schema.most_features is not None and schema.most_features < max(inputs + _RESERVED_FEATURES, _FEWEST_FEATURES):
        raise BadInput(
            f"max-features-per-row={per_row:g} leaves room for {counted(schema.most_features, 'feature')}, and the "
            f"table's own columns need {max(inputs + _RESERVED_FEATURES, _FEWEST_FEATURES):,}. Choose fewer columns "
            "with --use, label more rows, or use --folds 0, with which all the labelled rows count."
        )


def training_task(survey: Survey, agreement: Agreement) -> tuple[Task, Split]:
    """A site's rows as they are summed, with the task of each fit, and their folds."""
    schema, merging = agreement.schema, agreement.merging
    copies = survey.copies(agreement.use)
    task = replace(task_of(schema, survey.table), copies=copies, spellings=agreement.spellings)
    known = survey.known(agreement.use, list(task.strata.T))
    labelled, labels = np.asarray(known.any(axis=0)), kind_of(schema).hidden(task.labels, ~known.T)
    split, marks = survey.split(agreement.use, labelled), survey.marks(known)
    rows = merging.apply(schema, task.rows, merging.labelled, labelled)
    whole = replace(task, rows=merging.apply(schema, rows, merging.unlabelled, ~labelled), labels=labels)
    if not agreement.uses_unlabelled:
        groups = None if task.groups is None else task.groups[labelled]
        whole = replace(task, rows=rows[labelled], labels=labels[labelled], groups=groups, copies=copies[labelled])
        whole = replace(whole, table=survey.table.take(np.flatnonzero(labelled)))
        split = Split(split.design, *(Folds(each.of_rows[labelled], each.count) for each in (split.folds, split.local)))
        marks, labelled = [own[labelled] for own in marks], labelled[labelled]
    parts, count = split.parts(labelled), split.design.fits + 1
    fits = [
        replace(whole, rows=merging.apply(schema, whole.rows, merges, labelled), fold=Fold(fold, parts, count, whole))
        for fold, merges in enumerate(merging.folds)
    ]
    strata = np.transpose(marks) if marks else whole.strata
    omitted = {fold: merging.omitted(strata, parts, fold) for fold in range(len(fits))}
    return replace(whole, fits=(whole, *fits)), replace(split, folds=replace(split.folds, omitted=omitted))
