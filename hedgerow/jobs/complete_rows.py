"""A method that estimates effects uses complete rows, and refuses a term that the floor would merge.

The other rows are set aside before the schema is agreed. So no total holds them, and no difference of two totals can.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hedgerow.data.cells import name_key, spell
from hedgerow.data.rows import numbers_of, require_columns
from hedgerow.data.schema import MOST_LEVELS
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.tables import hidden_cells
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.formatting import argument, counted
from hedgerow.jobs.inclusion import labelled_rows
from hedgerow.jobs.schema.agreement import Agreement
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes.regression import refuse_rows
from hedgerow.storage.records import Booleans, Integers

_ONLY_PREDICT = "A model that only predicts needs none of this: add --set coefficients=false."
_MANY_DROPPED = 0.1
NO_EFFECTS = (
    "Only a target of two classes has odds ratios, so this run fitted a ridge regression that only predicts, and wrote "
    "no coefficients.csv. Join the classes into two with --recode, or add --outcome number or count. To predict from "
    "the incomplete rows too, add --set coefficients=false."
)


def is_complete(table: Table, plan: ColumnPlan) -> Booleans:
    """The rows that have a label, and a value in every column of the plan."""
    return np.asarray(np.all([labelled_rows(table), *map(table.filled, _columns(plan))], axis=0))


def admitted_rows(site: Site, table: Table, plan: ColumnPlan, admit: Callable[[Table], None]) -> Table:
    """The complete rows. The policy applies anew without the rows that lack a value, as they are never used."""
    rows = table.take(np.flatnonzero(np.all([np.ones(len(table), bool), *map(table.filled, _columns(plan))], axis=0)))
    try:
        admit(rows)
    except BadInput as error:
        way_out = "Estimates use only complete rows, so leave out the columns that are often missing there."
        raise BadInput(f"{error.public} {way_out}", error.private).about(f"Site {site.name!r}") from None
    return rows.take(np.flatnonzero(labelled_rows(rows)))


def check_offsets(table: Table) -> None:
    """An offset is a logarithm."""
    require_columns(table, table.settings.offsets, "which --exposure names")
    for name in table.settings.offsets:
        way_out = f"Correct them, or leave them out with --where {argument(f'{name}>0')}."
        faulty = labelled_rows(table) & (numbers_of(table, name) <= 0)
        refuse_rows(table, name, faulty, f"The --exposure {name!r} is zero or negative in some rows. {way_out}")


def count_complete(site: Site, table: Table, plan: ColumnPlan) -> tuple[Json, list[str]]:
    """The key `complete_rows` of the metrics, and its warnings, in one exchange.

    A count under the floor is None, and so is one that would give it back by subtraction from the rows dropped.
    """
    names, floor = _columns(plan), table.settings.min_category_count

    def own_counts() -> tuple[int, int, int, Integers, int]:
        labelled, complete = labelled_rows(table), is_complete(table, plan)
        gaps = np.array([(labelled & ~table.filled(name)).sum() for name in names], np.int64)
        return len(table), int(labelled.sum()), int(complete.sum()), gaps, int(labelled.any() and not complete.any())

    rows, labelled, complete, gaps, emptied = site.sum(Release("complete rows", "counts"), own_counts)
    missing = {names[place]: int(gaps[place]) for place in np.argsort(-gaps, kind="stable") if gaps[place]}
    if complete < min(floor, labelled):
        raise BadInput(
            f"Estimates use complete rows, and {'none is' if floor == 1 else f'fewer than {floor} are'} complete. The "
            f"most cells are missing in {listing(missing, 4)}. Choose columns with --use or --ignore. {_ONLY_PREDICT}"
        )

    causes = [rows - labelled, *missing.values()]
    unlabelled, *by_column = (
        None if hidden else count for count, hidden in zip(causes, hidden_cells(np.array(causes), floor), strict=True)
    )
    counts = {
        "rows": complete,
        "dropped": None if Floor(floor).is_small(rows - complete) else rows - complete,
        "unlabelled": None if Floor(floor).is_small(labelled - complete) else unlabelled,
        "missing": dict(zip(missing, by_column, strict=True)),
        "sites_without_any": emptied,
    }
    return counts, _dropped_warnings(counts, labelled - complete) if max(missing.values(), default=0) >= floor else []


def beside_complete(inclusion: Json, complete: Json) -> Json:
    """The metrics of `--where`, without the totals from which the complete rows would leave a suppressed count."""
    if not inclusion or complete["dropped"] is not None:
        return inclusion
    return {"inclusion": inclusion["inclusion"] | {"rows": None, "kept": None}}


def _dropped_warnings(complete: Json, lost: int) -> list[str]:
    """If the rows `lost` to missing cells, as against missing labels, are many or a whole site's."""
    emptied = complete["sites_without_any"]
    if lost < _MANY_DROPPED * (lost + complete["rows"]) and not emptied:
        return []
    nowhere = f" {counted(emptied, 'site')} {'has' if emptied == 1 else 'have'} none." * bool(emptied)
    return [
        f"Missing cells leave only {counted(complete['rows'], 'complete row')}, which may be unlike the others."
        f"{nowhere} The most cells are missing in {listing(complete['missing'], 3)}. Leave such columns out with "
        f"--ignore. {_ONLY_PREDICT}"
    ]


def refuse_merged_terms(agreement: Agreement, table: Table, complete: Json) -> None:
    """A merged or capped term would change what the others mean, unnoticed."""
    schema, floor = agreement.schema, agreement.schema.floor
    later = {name: reason for name, reason in schema.left_out.items() if name not in agreement.plan.left_out}
    if text := [name for name, reason in later.items() if reason.is_free_text and name in complete["missing"]]:
        raise BadInput(
            f"The column {listing(text)} holds identifiers or free text, so it has no term, but its missing cells "
            "would drop rows. Leave it out with --ignore."
        )
    most = min(table.settings.max_levels or MOST_LEVELS, MOST_LEVELS)
    if crowded := [column.name for column in schema.categorical if column.other and len(column.levels) >= most]:
        limit = f"the limit of {most}" if most == MOST_LEVELS else f"max-levels={most}"
        raise BadInput(
            f"The column {listing(crowded)} has too many levels: more than {limit}. Join levels with --recode "
            f"COL:OLD=NEW, or leave the column out with --ignore. {_ONLY_PREDICT}"
        )
    names = [*(column.name for column in schema.numeric), *(column.name for column in schema.categorical)]
    merged = [names[place] for place, _ in agreement.merging.labelled]
    rare = [name for name in merged if name in schema.columns]  # a date's month, weekday and hour are no terms
    rare += [column.name for column in schema.categorical if column.other]
    rare += [name for name, reason in later.items() if reason.is_under_floor]
    if rare := list(dict.fromkeys(rare)):
        unit = "groups" if table.settings.group else "complete rows"
        raise BadInput(
            f"A term of {listing(rare, 20)} is under the floor: a level, or the values unlike the usual one, occur in "
            f"fewer {unit} than min-category-count={floor}, or a site's policy keeps it unnamed. Join it to another "
            f"with --recode COL:OLD=NEW, or leave the column out with --ignore. {_ONLY_PREDICT}",
            _rare_levels(agreement, table, rare),
        )


def _rare_levels(agreement: Agreement, table: Table, rare: list[str]) -> str:
    """Those that this site's own file holds. Like any quoted cell, they stay at a deployed site."""
    whole = replace(table, positions=np.arange(len(next(iter(table.columns.values())))))
    whole = whole.take(np.flatnonzero(is_complete(whole, agreement.plan)))
    levels, terms = {column.name: column.levels for column in agreement.schema.categorical}, []
    for name in (name for name in agreement.plan.categories if name in rare):
        (codes, keys), written = whole.keys(name_key(name)), whole.as_written(name)
        # A column with one level that reaches the floor is not in the schema.
        named = levels.get(name, [keys[np.bincount(codes).argmax()]] if keys else [])
        firsts = np.unique(codes, return_index=True)[1]
        terms += [
            f"{name}={spell(written.iloc[at]).strip()}"
            for at, key in zip(firsts, keys, strict=True)
            if key not in named
        ]
    return f"The rare levels include {listing(terms)}." if terms else ""


def _columns(plan: ColumnPlan) -> list[str]:
    return [*plan.numbers, *plan.dates, *plan.categories]
