"""Chooses and counts the complete rows, from which `jobs/estimate.py` estimates effects.

The other rows are set aside before the schema is agreed. So no total holds them, and no difference of two totals can.
Under `--impute`, a row counts as complete if its missing cells can be imputed.
An estimate also needs every term as the user meant it, so a term that the floor would merge is refused here.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import compress

import numpy as np

from hedgerow.data.cells import name_key, spell
from hedgerow.data.rows import numbers_of, refuse_rows, require_columns
from hedgerow.data.schema import MOST_LEVELS
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.gaps import are_widespread, crowd_floor
from hedgerow.disclosure.published import Publication
from hedgerow.disclosure.witnesses import with_rare_gaps
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.formatting import argument, counted
from hedgerow.jobs.inclusion import are_large, count_large, labelled_rows, units_among
from hedgerow.jobs.schema.agreement import Agreement, agree_schema
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.jobs.schema.limits import Limits
from hedgerow.outcomes.survival.grid import TooFewEvents
from hedgerow.outcomes.survival.reading import features_without_events
from hedgerow.regression.estimates import CompleteRows
from hedgerow.storage.records import Booleans, Integers

MANY_DROPPED = 0.1  # of the labelled rows; a complete-case analysis that loses fewer is seldom much biased
_ONLY_PREDICT = "A model that only predicts needs none of this: add --set coefficients=false."


def is_complete(table: Table, plan: ColumnPlan) -> Booleans:
    """Mark the rows that have a label, and a value in every column of the plan."""
    return labelled_rows(table) & _has_every_value(table, plan)


def needed_columns(site: Site, table: Table, plan: ColumnPlan) -> ColumnPlan:
    """Give the part of the plan in which a missing cell drops a row here. Without `--impute`, that is all of it.

    With it, that is the exposure, and the columns that few people lack here and few in all. It takes one round.
    """
    settings, names = table.settings, _columns(plan)
    if not settings.imputations:
        return plan

    def lacking(rows: Booleans) -> Integers:
        return np.array([units_among(table, rows & ~table.filled(name)) for name in names], np.int64)

    def keeping(needed: Collection[str]) -> ColumnPlan:
        kinds = plan.numbers, plan.dates, plan.categories
        numbers, dates, categories = (tuple(name for name in own if name in needed) for own in kinds)
        return replace(plan, numbers=numbers, dates=dates, categories=categories)

    needed = {name for name in names if name_key(name) in map(name_key, settings.offsets)}
    floor = crowd_floor(settings.min_category_count)
    are_many = are_widespread(
        site, "people who lack a value", floor, lambda: lacking(is_complete(table, keeping(needed)))
    )

    def settled() -> ColumnPlan:
        while True:  # the rows that one column drops can leave few who lack another
            are_few = crowd_floor(site.floor).is_small(lacking(is_complete(table, keeping(needed)))) & ~are_many
            if not are_few.any():
                return keeping(needed)
            needed.update(compress(names, are_few))

    return site.cached("needed columns", settled)


def count_imputed(site: Site, rows: Table, plan: ColumnPlan) -> dict[str, int | None]:
    """Count the missing cells of the columns in which the used rows have any, in two rounds. A few are None."""
    names = _columns(plan)
    if not rows.settings.imputations:
        return {}

    def marks() -> list[Booleans]:
        return [~rows.filled(name) for name in names]

    is_large, occur = site.together(
        lambda: are_large(site, "cells to impute", rows, marks),
        lambda: site.anywhere("cells to impute", lambda: np.any(marks(), axis=1)),
    )
    # With `--where`, the counts of two runs could differ by one known person.
    counts = count_large(site, "cells to impute", marks, is_large, exactly=not rows.settings.where)
    shown = Publication.of(Floor(rows.settings.min_category_count), noisy=bool(rows.settings.where))
    found = [(name, count and shown.count(count)) for name, count in compress(zip(names, counts, strict=True), occur)]
    return dict(sorted(found, key=lambda pair: -(pair[1] or 0)))


def admitted_rows(site: Site, table: Table, plan: ColumnPlan, admit: Callable[[Table], None]) -> Table:
    """Take the complete rows, once the site's policy has been applied anew without the rows that lack a value.

    Raises
    ------
    BadInput
        If `admit` refuses what is left.
    """
    rows = table.take(np.flatnonzero(_has_every_value(table, plan)))
    try:
        admit(rows)
    except BadInput as error:
        way_out = "Estimates use only complete rows, so leave out the columns that are often missing there."
        raise BadInput(f"{error.public} {way_out}", error.private).about(f"Site {site.name!r}") from None
    left_out = (replace(table, positions=positions) for positions in table.excluded)
    excluded = tuple(each.positions[is_complete(each, plan)] for each in left_out)
    return replace(rows.take(np.flatnonzero(labelled_rows(rows))), excluded=excluded)


def check_offsets(table: Table) -> None:
    """Refuse an `--exposure` column that is absent, or that has no logarithm in some labelled row."""
    require_columns(table, table.settings.offsets, "which --exposure names")
    for name in table.settings.offsets:
        way_out = f"Correct them, or leave them out with --where {argument(f'{name}>0')}."
        faulty = labelled_rows(table) & (numbers_of(table, name) <= 0)
        refuse_rows(table, name, faulty, f"The --exposure {name!r} is zero or negative in some rows. {way_out}")


def count_complete(site: Site, table: Table, plan: ColumnPlan, needed: ColumnPlan) -> tuple[CompleteRows, list[str]]:
    """Count the network's complete rows and missing cells, in two rounds. `needed` is from `needed_columns`.

    Returns
    -------
    CompleteRows
        A count of a few people is None. The dropped rows and their other causes are then rounded.
    list of str
        A warning, if missing cells cost many rows.

    Raises
    ------
    BadInput
        If missing cells leave too few rows.
    """
    names = _columns(plan)

    def marks(rows: Table = table) -> list[Booleans]:
        labelled, complete = labelled_rows(rows), is_complete(rows, needed)
        gaps = [labelled & ~rows.filled(name) & (name in _columns(needed)) for name in names]
        return [complete, labelled & ~complete, ~complete, ~labelled, *gaps]

    def occur_here() -> Booleans:
        return np.array([rows.any() for rows in marks(with_rare_gaps(table, *table.settings.target, *names))])

    def is_emptied() -> int:
        return int(labelled_rows(table).any() and not is_complete(table, needed).any())

    is_large, occur, emptied_sites = site.together(
        lambda: are_large(site, "complete rows", table, marks),
        lambda: site.anywhere("missing cells", occur_here),
        lambda: site.sum(Release("sites without a complete row", "counts", exact="a count of sites"), is_emptied),
    )
    # Beside a small count, exact large ones would say whether the criteria keep its few people. So would those
    # of two runs at deployed sites, which remember only the complete rows.
    are_exact = not (table.settings.where and (site.has_secrets or (occur & ~is_large)[2:].any()))
    used, dropped_rows = site.together(
        lambda: count_large(site, "complete rows", lambda: marks()[:1], is_large[:1]),
        lambda: count_large(site, "incomplete rows", lambda: marks()[1:], is_large[1:], are_exact),
    )
    complete, incomplete, *left_out = (own if any_ else 0 for own, any_ in zip(used + dropped_rows, occur, strict=True))
    shown = Publication.of(Floor(table.settings.min_category_count), noisy=None in left_out or not are_exact)
    dropped, unlabelled, *gaps = (count and shown.count(count) for count in left_out)
    by_column = sorted(zip(names, gaps, strict=True), key=lambda pair: -(pair[1] or 0))
    missing = {name: count for name, count in by_column if count != 0}
    if complete is None and not missing:
        raise BadInput("Too few rows have a label, at all the sites together, to estimate effects. Add rows or sites.")
    if not complete and missing:
        raise BadInput(
            f"Estimates use complete rows, and too few are complete. The most cells are missing in "
            f"{listing(missing, 4)}. Choose columns with --use or --ignore. {_ONLY_PREDICT}"
        )
    counts = CompleteRows(complete, dropped, unlabelled, missing, int(emptied_sites))
    costs_many = incomplete and (incomplete >= MANY_DROPPED * (complete + incomplete) or emptied_sites > 0)
    return counts, [_dropped_warning(counts)] if costs_many and not table.settings.imputations else []


def hides_a_count(counts: CompleteRows) -> bool:
    """Say whether a count of dropped rows is hidden, so that the others are rounded and no exact total may be shown."""
    return None in (counts.dropped, counts.unlabelled, *counts.missing.values())


def agree_complete_schema(site: Site, rows: Table, plan: ColumnPlan, limits: Limits) -> Agreement:
    """Agree the schema of the complete rows.

    Raises
    ------
    BadInput
        For all that `agree_schema` refuses. If events are too few, it says that dropped rows may have held them.
    """
    try:
        return agree_schema(site, rows, plan, limits, for_estimates=True)
    except TooFewEvents as error:
        lacking = features_without_events(rows, error.status)
        raise BadInput(
            f"Estimates use complete rows, and among those the column {error.status!r} has {error.shortage}. If a "
            f"feature is missing where the event happened, leave it out with --ignore. If none is, {error.advice}.",
            f"Most events have no value in {listing(lacking)}." if lacking else "",
        ) from None


def refuse_merged_terms(agreement: Agreement, table: Table, complete: CompleteRows) -> None:
    """Refuse a schema that has merged, capped or left out a term, which would change what the others mean.

    Raises
    ------
    BadInput
        If a column has a term under the floor or too many levels, or if one without a term has dropped rows.
    """
    schema = agreement.schema
    lost = {name: reason for name, reason in schema.left_out.items() if name not in agreement.plan.left_out}

    free_text = [name for name, reason in lost.items() if reason.is_free_text and name in complete.missing]
    if free_text:
        raise BadInput(
            f"The column {listing(free_text)} holds identifiers or free text, so it has no term, but its missing cells "
            "would drop rows. Leave it out with --ignore."
        )

    most_levels = min(table.settings.max_levels or MOST_LEVELS, MOST_LEVELS)
    crowded = [column.name for column in schema.categorical if column.other and len(column.levels) >= most_levels]
    if crowded:
        limit = f"the limit of {most_levels}" if most_levels == MOST_LEVELS else f"max-levels={most_levels}"
        raise BadInput(
            f"The column {listing(crowded)} has too many levels: more than {limit}. Join levels with --recode "
            f"COL:OLD=NEW, or leave the column out with --ignore. {_ONLY_PREDICT}"
        )

    rare = [column.name for column in schema.categorical if column.other]
    rare += [name for name, reason in lost.items() if reason.is_under_floor]
    if rare:
        unit = "groups" if table.settings.group else "complete rows"
        raise BadInput(
            f"A term of {listing(dict.fromkeys(rare), 20)} is under the floor: a level, or the values unlike the usual "
            f"one, occur in too few {unit} to clearly reach min-category-count={schema.floor}, or a site's policy "
            f"keeps it unnamed. "
            f"Join it to another with --recode COL:OLD=NEW, or leave the column out with --ignore. {_ONLY_PREDICT}",
            _rare_levels(agreement, table, rare),
        )


def _dropped_warning(complete: CompleteRows) -> str:
    sentences = [f"Missing cells leave only {counted(complete.rows, 'complete row')}, which may be unlike the others."]
    emptied = complete.sites_without_any
    if emptied:
        sentences.append(f"{counted(emptied, 'site')} {'has' if emptied == 1 else 'have'} none.")
    sentences.append(f"The most cells are missing in {listing(complete.missing, 3)}.")
    return " ".join(
        [*sentences, "Impute them with --impute 20, or leave such columns out with --ignore.", _ONLY_PREDICT]
    )


def _rare_levels(agreement: Agreement, table: Table, rare: list[str]) -> str:
    """Name the rare levels that this site's own file holds. Like any quoted cell, they stay at a deployed site."""
    whole = replace(table, positions=np.arange(len(next(iter(table.columns.values())))))
    whole = whole.take(np.flatnonzero(is_complete(whole, agreement.plan) | bool(table.settings.imputations)))
    levels = {column.name: column.levels for column in agreement.schema.categorical}
    terms = []
    for name in (name for name in agreement.plan.categories if name in rare):
        filled = whole.take(np.flatnonzero(whole.filled(name)))
        codes, keys = filled.keys(name_key(name))
        written, first_rows = filled.as_written(name), np.unique(codes, return_index=True)[1]
        # A column with one level that reaches the floor is not in the schema.
        common = levels.get(name, [keys[np.bincount(codes).argmax()]] if keys else [])
        for row, key in zip(first_rows, keys, strict=True):
            if key not in common:
                terms.append(f"{name}={spell(written.iloc[row]).strip()}")
    return f"The rare levels include {listing(terms)}." if terms else ""


def _has_every_value(table: Table, plan: ColumnPlan) -> Booleans:
    return np.asarray(np.all([np.ones(len(table), bool), *map(table.filled, _columns(plan))], axis=0))


def _columns(plan: ColumnPlan) -> list[str]:
    return [*plan.numbers, *plan.dates, *plan.categories]
