"""Agree the schema in rounds 2 to 4 of a run, after the sites have introduced their columns in round 1.

Each round sums a finer histogram of every column of numbers (`counting/numbers.py`). Beside those, `survey.py` counts
and names the categories and classes, and a target of another kind is agreed by its kind. Every site then draws the
same schema from the totals.

Here `unit_counts` count rows or, under `--group`, groups, while `units` are units of measurement. `survey.py` defines
the *parts* of the rows, and the *indicators* of a column.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hedgerow.counting.categories import are_too_rare
from hedgerow.counting.numbers import KeyRange, NumberCells, NumberColumn, NumberCounter, cell_budget, summarise
from hedgerow.data.cells import name_key
from hedgerow.data.encoding import input_names
from hedgerow.data.left_out import LeftOut, list_left_out
from hedgerow.data.schema import Categorical, Numeric, Schema
from hedgerow.data.table import Table
from hedgerow.disclosure.merges import (
    FIRST_LEVEL,
    NO_CATEGORY,
    NO_NUMBER,
    REMAINDER,
    IndicatorCounts,
    kept_overall,
    merge_levels,
)
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.site import Site
from hedgerow.formatting import counted
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.jobs.schema.labels import LOTS, LabelUse, OwnLabels
from hedgerow.jobs.schema.limits import Limits
from hedgerow.jobs.schema.merging import Merges, Merging, plan_merging
from hedgerow.jobs.schema.survey import CountedLevels, Screening, Survey, SurveyTotals
from hedgerow.jobs.validation.folds import USUAL_FOLDS, ValidationPlan
from hedgerow.outcomes import KINDS, kind_of
from hedgerow.storage.records import Integers, record

_CELLS_FOR_ESTIMATES = 256  # of a histogram. A regression with coefficients reads only a rough centre and scale.
_RESERVED_FEATURES = 2  # the intercept, and one feature of the method's own
_FEWEST_FEATURES = 4  # that any method can work with


@record
class Agreement:
    """The schema, and what else every site needs in order to train under it.

    Attributes
    ----------
    plan
        The columns and their types, as they were before anything was counted.
    schema
        The schema.
    merging
        What the floor merges in each fit.
    use
        How the labels are used.
    uses_unlabelled
        Whether the cap on features leaves room to use the unlabelled rows.
    warnings
        How the floor and the caps changed the saved model's rows.
    notes
        How they changed the folds' rows.
    spellings
        For estimates, how the files spell each column's levels, by their keys and in the order to show them.
    """

    plan: ColumnPlan
    schema: Schema
    merging: Merging
    use: LabelUse
    uses_unlabelled: bool
    warnings: list[str]
    notes: list[str]
    spellings: dict[str, dict[str, str]]


class _ColumnTotals(NamedTuple):
    """All that the three rounds sum. `histograms` and `usual` have an entry for each of the plan's `number_columns`."""

    screening: Screening
    survey: SurveyTotals
    histograms: list[NumberCells]
    usual: list[KeyRange]


class _KeptColumns(NamedTuple):
    """The columns that are kept, each with what the merging needs of it, and those that are not."""

    numeric: list[Numeric]
    categorical: list[Categorical]
    usual: list[KeyRange]
    unit_counts: list[Integers]
    left_out: dict[str, LeftOut]


def agree_schema(site: Site, table: Table, plan: ColumnPlan, limits: Limits, for_estimates: bool = False) -> Agreement:
    """Agree the schema with the other sites, in three rounds.

    Parameters
    ----------
    site
        This site.
    table
        Its rows.
    plan
        The columns and their types, which follow from the sites' introductions.
    limits
        This site's own limits.
    for_estimates
        Whether the run estimates effects. Its terms need the levels' spellings, but only rough scales.

    Returns
    -------
    Agreement
        The same at every site, since it follows from totals alone.

    Raises
    ------
    BadInput
        If a target cannot be learned, if no column is left, or if the cap on features leaves no room.
    """
    kind, survey = KINDS[table.settings.outcome], Survey(site, table, plan, limits, spell_levels=for_estimates)
    budget = _CELLS_FOR_ESTIMATES if for_estimates else cell_budget(len(plan.number_columns))
    if kind.has_levels:
        totals = _sum_columns(survey, budget)
        targets = kind.agree(site, table, plan.targets, [own.as_classes() for own in totals.survey.classes])
    else:
        totals, targets = site.together(
            lambda: _sum_columns(survey, budget), lambda: kind.agree(site, table, plan.targets, [])
        )
    if table.settings.status_columns:
        targets = tuple(replace(target, unit=plan.units.get(target.name, "")) for target in targets)
    return _conclude(survey, totals, targets)


def _sum_columns(survey: Survey, budget: int) -> _ColumnTotals:
    site, table, plan = survey.site, survey.table, survey.plan
    numbers = NumberCounter(site, table, OwnLabels(site, table, plan).groups, plan.number_columns)

    def first_histograms() -> tuple[list[NumberCells], list[KeyRange]]:
        refined = numbers.refine(site.shared(numbers.count_coarsely), budget)
        return [own.last for own in refined], [own.counted.fullest() for own in refined]

    (grids, usual), screening = site.together(lambda: site.shared(first_histograms), lambda: site.shared(survey.screen))
    histograms, totals = site.together(
        lambda: site.shared(numbers.count, grids), lambda: site.shared(survey.count, screening, usual)
    )
    return _ColumnTotals(screening, totals, histograms, usual)


def _conclude(survey: Survey, totals: _ColumnTotals, targets: tuple[Any, ...]) -> Agreement:
    plan, settings, screening = survey.plan, survey.table.settings, totals.screening
    features = _features(survey, totals)
    if not features.numeric and not features.categorical:
        raise BadInput(f"No column is left to learn from.{list_left_out(features.left_out)}")
    most_features, uses_unlabelled = _most_features(totals.survey.part_rows, screening.caps.max_features_per_row)
    measured = {column.column for column in features.numeric}
    schema = Schema(
        numeric=tuple(features.numeric),
        categorical=tuple(features.categorical),
        targets=targets,
        rows=screening.rows,
        left_out=features.left_out,
        floor=settings.min_category_count,
        most_features=most_features,
        units={name: unit for name, unit in plan.units.items() if name in measured},
    )
    _check_room(schema, screening.caps.max_features_per_row)
    merging = plan_merging(schema, features.usual, features.unit_counts, _counts_by_class(schema, totals.survey))

    use = screening.use
    wanted = ValidationPlan.choose(schema.labels, settings, survey.site.count) if targets else use.design
    warnings = _model_warnings(schema, merging, use.least_lots, uses_unlabelled, settings.derives_features)
    notes = _fold_notes(schema, merging, wanted.fits)
    spellings = {}
    if survey.spell_levels:
        spellings = {name: own.spellings() for name, own in zip(plan.categories, totals.survey.categories, strict=True)}
    return Agreement(plan, schema, merging, use, uses_unlabelled, warnings, notes, spellings)


def _features(survey: Survey, totals: _ColumnTotals) -> _KeptColumns:
    """Describe each column of the plan from its counts, or leave it out."""
    plan, settings = survey.plan, survey.table.settings
    floor, offsets = settings.min_category_count, set(map(name_key, settings.offsets))
    kept, left_out = _KeptColumns([], [], [], [], {}), dict(plan.left_out)

    numbers = zip(plan.number_columns, totals.histograms, totals.usual, totals.survey.numbers, strict=True)
    for column, cells, usual, counts in numbers:
        numeric = _numeric(column, cells, counts, floor, is_needed=name_key(column.name) in offsets)
        if isinstance(numeric, LeftOut):
            left_out.setdefault(column.name, numeric)
        else:
            kept.numeric.append(numeric)
            kept.usual.append(usual)
            kept.unit_counts.append(counts.unit_counts)
    for name, chosen, levels in zip(
        plan.categories, totals.screening.categories, totals.survey.categories, strict=True
    ):
        categorical = LeftOut("free_text") if chosen.identifiers else _categorical(name, levels, floor)
        if isinstance(categorical, LeftOut):
            left_out.setdefault(name, categorical)
        else:
            kept.categorical.append(categorical)
            kept.unit_counts.append(levels.counts.unit_counts)

    partly_kept = {column.column for column in kept.numeric}  # a date is left out only if all its parts are
    return kept._replace(left_out={name: left_out[name] for name in sorted(left_out.keys() - partly_kept)})


def _numeric(
    column: NumberColumn, cells: NumberCells, counts: IndicatorCounts, floor: int, is_needed: bool
) -> Numeric | LeftOut:
    """A column that `is_needed`, as an exposure is, stays even if it is constant."""
    if cells.unit_counts.sum() < floor:
        return LeftOut("few_values", floor)
    has_flag = counts.unit_counts[:, NO_NUMBER].sum() >= floor
    numeric = summarise(column, cells, int(counts.rows[NO_NUMBER]) if has_flag else 0, floor)
    if len(numeric.knots) > 1 or (has_flag and column.is_whole) or is_needed:
        return numeric
    if len(cells.counts) > 1:
        return LeftOut("nearly_constant", floor)
    return LeftOut("constant" if cells.shifts[0] == 0 else "narrow_range")


def _categorical(name: str, levels: CountedLevels, floor: int) -> Categorical | LeftOut:
    unit_counts, rows = levels.counts.unit_counts, levels.counts.rows
    if are_too_rare(named=rows[FIRST_LEVEL:].sum(), unnamed=rows[REMAINDER]):
        return LeftOut("rare_values", floor)
    has_flag = unit_counts[:, NO_CATEGORY].sum() >= floor
    becomes = merge_levels(unit_counts, lambda counts: kept_overall(counts, floor), has_flag)
    merged = np.bincount(becomes, rows, len(rows)).astype(np.int64)
    if np.count_nonzero(merged) == 1:
        return LeftOut("nearly_constant", floor) if (merged != rows).any() else LeftOut("constant")
    return Categorical(name, tuple(levels.keys), merged[FIRST_LEVEL:], int(merged[NO_CATEGORY]), int(merged[REMAINDER]))


def _counts_by_class(schema: Schema, totals: SurveyTotals) -> list[Integers]:
    """Each target's units as (parts, classes), in the schema's order. Other targets have their one indicator."""
    found = []
    for target, levels in zip(schema.targets, totals.classes, strict=False):
        spellings = levels.as_classes().spellings
        places = [FIRST_LEVEL + spellings.index(name) for name in kind_of(schema).levels(target)]
        found.append(levels.counts.unit_counts[:, places])
    return found + [counts.unit_counts[:, 1:] for counts in totals.other_targets]


def _most_features(part_rows: Integers, per_row: float | None) -> tuple[int | None, bool]:
    """The cap, from the smallest part, and whether the unlabelled rows are used: not if they would be that part."""
    if per_row is None:
        return None, True
    *labelled, unlabelled = part_rows.tolist()
    smallest = min(filter(None, labelled), default=unlabelled)
    return int(per_row * smallest), not 0 < unlabelled < smallest


def _check_room(schema: Schema, per_row: float | None) -> None:
    """The cap limits what a method adds. To drop the table's own columns instead would spoil the model unnoticed."""
    needed = max(len(input_names(schema)) + _RESERVED_FEATURES, _FEWEST_FEATURES)
    if schema.most_features is not None and schema.most_features < needed:
        raise BadInput(
            f"max-features-per-row={per_row:g} leaves room for {counted(schema.most_features, 'feature')}, and the "
            f"table's own columns need {needed:,}. Choose fewer columns with --use, label more rows, or use "
            "--folds 0, with which all the labelled rows count."
        )


def _model_warnings(
    schema: Schema, merging: Merging, least_lots: list[int], uses_unlabelled: bool, cap_matters: bool
) -> list[str]:
    """How the saved model's rows differ from the files'. None of these sentences gives a count under the floor."""
    rule, warnings = f"min-category-count={schema.floor}", []
    if merging.labelled:
        warnings.append(
            f"In {_merged_columns(schema, merging.labelled)}, some categories, missing cells or unusual values occur "
            f"in fewer labelled rows than {rule}, so they were merged with others for training."
        )
    set_aside = [target.name for target, lot in zip(schema.targets, least_lots, strict=True) if lot < LOTS]
    if set_aside:
        warnings.append(
            f"Fewer rows than {rule} may lack a usable label in {listing(set_aside)}. So that no difference of sums "
            "shows them, a few labelled rows were treated as unlabelled too."
        )
    if schema.most_features is not None and (cap_matters or not uses_unlabelled):
        unused = "" if uses_unlabelled else " The unlabelled rows were too few to be used under it."
        warnings.append(
            f"The rule max-features-per-row held the model to {schema.most_features:,} features, of which the table's "
            f"own columns take {len(input_names(schema)):,}.{unused}"
        )
    return warnings


def _fold_notes(schema: Schema, merging: Merging, wanted_fits: int) -> list[str]:
    """How the fits that are scored differ from the saved model's."""
    rule, fits, notes = f"min-category-count={schema.floor}", len(merging.folds), []
    too_few_to_hold_out = wanted_fits == 1 < fits and schema.labels < USUAL_FOLDS * schema.floor
    if fits < wanted_fits or too_few_to_hold_out:
        notes.append(f"The labels could not fill the usual folds to {rule}, so the run had {fits} folds.")
    if any(merging.folds):
        columns = _merged_columns(schema, *merging.folds)
        notes.append(f"Where a fold held fewer rows of a value than {rule}, that fold's fit merged it, in {columns}.")
    names = [
        target.name
        for target, blocks in zip(schema.targets, merging.blocks, strict=False)
        if (blocks != np.arange(len(blocks))[:, None]).any()
    ]
    if names and not kind_of(schema).has_levels:
        notes.append(
            f"Where a fold held fewer events, or labels other than 0, in {listing(names)} than {rule}, its fit left "
            "out further such rows. The saved model uses them, and may do better than the scores show."
        )
    elif names:
        notes.append(
            f"Where a fold held fewer rows of a class of {listing(names)} than {rule}, its fit left out further rows "
            "of that class. The saved model uses them, and may do better on rare classes than the scores show."
        )
    return notes


def _merged_columns(schema: Schema, *merges: Merges) -> str:
    names = [*(column.column for column in schema.numeric), *(column.name for column in schema.categorical)]
    return listing(dict.fromkeys(names[place] for own in merges for place, _ in own))
