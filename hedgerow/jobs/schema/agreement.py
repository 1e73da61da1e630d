"""Agree the schema in three rounds, after the sites have introduced their columns.

Side by side, the sites find how each column of numbers is distributed (`counting/distributions.py`) and name the common
categories and classes (`counting/levels.py`). A target of another kind is agreed by its kind. Every site then draws the
same schema from the totals. Those have noise, but for the numbers of rows and of labels.

Counts are of *units*, which are rows or, under `--group`, groups. `plan.units` are units of measurement.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from hedgerow.counting.distributions import (
    NARROW_MARGIN,
    WIDE_MARGIN,
    Distribution,
    NumberColumn,
    cell_budget,
    count_numbers,
)
from hedgerow.counting.levels import Levels, count_levels
from hedgerow.counting.noisy_counts import as_rows, count_noise
from hedgerow.data.cells import name_key
from hedgerow.data.encoding import input_names
from hedgerow.data.left_out import LeftOut, list_left_out
from hedgerow.data.schema import Categorical, Numeric, Schema
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.formatting import counted
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.jobs.schema.labels import LabelUse, OwnLabels, TableSizes
from hedgerow.jobs.schema.limits import Limits, agree_caps
from hedgerow.jobs.validation.folds import ValidationPlan
from hedgerow.outcomes import KINDS
from hedgerow.outcomes.base import NamedLevels
from hedgerow.storage.records import record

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
    use
        How the labels are used.
    uses_unlabelled
        Whether the cap on features leaves room to use the unlabelled rows.
    warnings
        How the caps changed the saved model.
    notes
        How the scored rows differ from those that were asked for.
    spellings
        For estimates, how the files spell each column's levels, by their keys and in the order to show them.
    """

    plan: ColumnPlan
    schema: Schema
    use: LabelUse
    uses_unlabelled: bool
    warnings: list[str]
    notes: list[str]
    spellings: dict[str, dict[str, str]]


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
    settings, labels = table.settings, OwnLabels(site, table, plan)
    kind, floor = KINDS[settings.outcome], Floor(settings.min_category_count)
    classes = plan.targets if kind.has_levels else ()
    budget = _CELLS_FOR_ESTIMATES if for_estimates else cell_budget(len(plan.number_columns))

    def name_levels() -> list[Levels]:
        return count_levels(
            site,
            table,
            labels.groups,
            plan.categories + classes,
            limits.own_floor,
            lambda: agree_caps(site, limits, settings).max_levels,
            floor,
            keep_all=classes if settings.keep_rare_classes else (),
            classes=classes,
            unspelled=() if for_estimates else plan.categories,
        )

    sizes, caps, numbers, levels, targets = site.together(
        labels.count,
        lambda: agree_caps(site, limits, settings),
        lambda: site.shared(count_numbers, site, table, labels.groups, plan.number_columns, budget),
        lambda: site.shared(name_levels),
        lambda: () if kind.has_levels else kind.agree(site, table, plan.targets, []),
    )
    noise, categories = count_noise(site), dict(zip(plan.categories, levels, strict=False))
    if kind.has_levels:
        labelled = zip(levels[len(categories) :], sizes.labelled_rows.tolist(), strict=True)
        targets = kind.agree(site, table, classes, [as_classes(*own, sizes.rows, floor, noise) for own in labelled])
    if settings.status_columns:
        targets = tuple(replace(target, unit=plan.units.get(target.name, "")) for target in targets)

    offsets = set(map(name_key, settings.offsets))
    features = [
        (column.name, _numeric(column, own, sizes.rows, floor, len(numbers), name_key(column.name) in offsets))
        for column, own in zip(plan.number_columns, numbers, strict=True)
    ]
    described = [
        (name, _categorical(name, own, sizes.rows, floor, noise, len(categories), for_estimates))
        for name, own in categories.items()
    ]
    use = labels.use(sizes, [name for name, own in categories.items() if not own.identifiers])
    most_features, uses_unlabelled = _most_features(sizes, use.design, caps.max_features_per_row)
    schema = _schema(plan, [*features, *described], targets, sizes.rows, settings.min_category_count, most_features)
    _check_room(schema, caps.max_features_per_row)

    warnings, notes, spellings = _cap_warnings(schema, uses_unlabelled, settings.derives_features), [], {}
    if targets and use.design.piles < ValidationPlan.choose(schema.labels, settings, site.count).piles:
        notes.append(f"The labels could not fill the usual folds, so the run had {use.design.fits} folds.")
    if sizes.choosing_sites:
        notes.append(f"The rows marked 'chosen' in {settings.chosen!r} trained the model, and none of them was scored.")
    if for_estimates:
        spellings = {name: {own.keys[at]: own.spellings[at] for at in own.order} for name, own in categories.items()}
    return Agreement(plan, schema, use, uses_unlabelled, warnings, notes, spellings)


def _schema(
    plan: ColumnPlan,
    features: list[tuple[str, Numeric | Categorical | LeftOut]],
    targets: tuple[Any, ...],
    rows: int,
    floor: int,
    most_features: int | None,
) -> Schema:
    numeric = tuple(own for _, own in features if isinstance(own, Numeric))
    categorical = tuple(own for _, own in features if isinstance(own, Categorical))
    measured = {column.column for column in numeric}  # a date is left out only if all its parts are
    causes = {name: own for name, own in reversed(features) if isinstance(own, LeftOut)} | plan.left_out
    left_out = {name: causes[name] for name in sorted(causes.keys() - measured)}
    if not numeric and not categorical:
        raise BadInput(f"No column is left to learn from.{list_left_out(left_out)}")
    units = {name: unit for name, unit in plan.units.items() if name in measured}
    return Schema(numeric, categorical, targets, rows, left_out, floor, most_features, units)


def _numeric(
    column: NumberColumn, found: Distribution, rows: int, floor: Floor, columns: int, is_needed: bool
) -> Numeric | LeftOut:
    """Describe one of so many columns, or leave it out. One that `is_needed`, as an exposure is, may be constant."""
    has_flag = floor.is_large(found.missing, found.noise, columns)
    if not floor.is_large(found.filled, found.noise if has_flag else 0):
        return LeftOut("few_values", int(floor.least))
    knots, ranks = found.knots(floor)
    if len(knots) == 1 and not (has_flag and column.is_whole) and not is_needed:
        return LeftOut("nearly_constant", int(floor.least)) if found.varies else LeftOut("constant")
    centre, scale = found.centre_and_scale(floor)
    missing = int(as_rows(np.array([found.missing, found.filled]), rows, 1)[0]) if has_flag else 0
    name = column.name if column.is_whole else f"{column.name} ({column.part})"
    source, scale = column.name if column.part else "", scale if len(knots) > 1 else 1.0
    # A model reads a year of two digits by its range of dates, which must therefore not reach much too far.
    low, high = found.range(floor, NARROW_MARGIN if column.part else WIDE_MARGIN)
    return Numeric(name, centre, scale, low, high, knots, ranks, missing, source, column.part)


def _categorical(
    name: str, levels: Levels, rows: int, floor: Floor, noise: float, columns: int, for_estimates: bool
) -> Categorical | LeftOut:
    """Describe one of so many columns, or leave it out. A few unnamed or missing rows are spread over the counts."""
    if levels.identifiers:
        return LeftOut("free_text")
    if levels.are_too_rare or not levels.keys:
        return LeftOut("rare_values", int(floor.least))
    rest = np.array([levels.missing, levels.others])
    is_shown = floor.is_large(rest, noise, columns)
    if len(levels.keys) == 1 and not is_shown.any():
        return LeftOut("nearly_constant", int(floor.least)) if levels.has_others else LeftOut("constant")
    is_shown[1] |= for_estimates and levels.has_others  # which is then refused, so that no model holds the count
    least = np.append(is_shown, np.ones(len(levels.keys), np.int64))
    counts = as_rows(np.append(rest * is_shown, levels.counts), rows, least)
    return Categorical(name, levels.keys, counts[2:], int(counts[0]), int(counts[1]))


def as_classes(levels: Levels, labelled: int, rows: int, floor: Floor, noise: float) -> NamedLevels:
    """Share the labelled rows among the classes. A few that have no label, or an unnamed one, are shared too."""
    others = levels.others if floor.is_large(levels.others, noise) else 0
    least = np.append(0, np.ones(len(levels.keys), np.int64))
    counts = as_rows(np.append(others, levels.counts), floor.unless_few_lack(labelled, rows), least)
    unnamed_values = round(levels.unnamed_values) if others > levels.counts.sum() else 0
    return NamedLevels(levels.keys, levels.spellings, counts[1:], levels.has_others, levels.own_order, unnamed_values)


def _most_features(sizes: TableSizes, design: ValidationPlan, per_row: float | None) -> tuple[int | None, bool]:
    """The cap, from the rows of a fold, and whether the unlabelled rows are used: not if they are fewer than those."""
    if per_row is None:
        return None, True
    labelled = int(sizes.labelled_rows.max(initial=0))
    unlabelled = sizes.rows - labelled
    smallest = labelled // design.piles or unlabelled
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


def _cap_warnings(schema: Schema, uses_unlabelled: bool, cap_matters: bool) -> list[str]:
    if schema.most_features is None or (uses_unlabelled and not cap_matters):
        return []
    unused = "" if uses_unlabelled else " The unlabelled rows were too few to be used under it."
    return [
        f"The rule max-features-per-row held the model to {schema.most_features:,} features, of which the table's "
        f"own columns take {len(input_names(schema)):,}.{unused}"
    ]
