"""Agree the levels of each categorical column."""

import numpy as np

from hedgerow.data.encoding import OTHER
from hedgerow.data.rows import codes_of, groups_of
from hedgerow.data.schema import MOST_LEVELS, Categorical
from hedgerow.data.table import Table
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import Integers

_MOST_NAMED = 4 * MOST_LEVELS  # by one site, and counted across all of them


def agree_categories(
    site: Site, table: Table, names: tuple[str, ...]
) -> tuple[tuple[Categorical, ...], dict[str, str]]:
    """The categorical columns, and the columns left out."""

    def agree_levels() -> list[list[str]]:
        named = site.gather(Release("category names", "names"), lambda: [_common_levels(table, name) for name in names])
        return [sorted(set().union(*held)) for held in zip(*filter(None, named.values()), strict=True)]

    def own_counts() -> list[Integers]:
        columns = zip(names, levels, strict=True)
        return [np.bincount(codes_of(table, name, own) - OTHER, minlength=len(own) - OTHER) for name, own in columns]

    levels = site.shared(agree_levels)
    counts = site.sum(Release("category counts", "counts", per_row=len(names)), own_counts)
    columns = [_categorical(*parts) for parts in zip(names, levels, counts, strict=True)]
    least = table.settings.min_category_count
    left_out = {column.name: reason for column in columns if (reason := _reason_to_leave_out(column, least))}
    return tuple(column for column in columns if column.name not in left_out), left_out


def _common_levels(table: Table, name: str) -> list[str]:
    """Rare values stay home: a site names a category only if enough of its rows, or groups, hold it."""
    codes, keys = table.keys(name)
    if (groups := groups_of(table)) is not None:
        codes = np.unique(np.column_stack([codes, groups.view(np.int64)]), axis=0)[:, 0]
    counts = np.bincount(codes[codes >= 0], minlength=len(keys))
    commonest = np.argsort(-counts, kind="stable")[:_MOST_NAMED]
    return sorted(keys[code] for code in commonest if counts[code] >= table.settings.min_category_count)


def _categorical(name: str, levels: list[str], tally: Integers) -> Categorical:
    (other, missing), counts = tally[:-OTHER].tolist(), tally[-OTHER:]
    kept = np.sort(np.argsort(-counts, kind="stable")[:MOST_LEVELS])
    other += int(counts.sum() - counts[kept].sum())
    return Categorical(name, tuple(levels[place] for place in kept), counts[kept], missing, other)


def _reason_to_leave_out(column: Categorical, least: int) -> str:
    named = int(column.counts.sum())
    if named <= 0.05 * column.other or (len(column.levels) > 20 and column.counts.max() == 1):
        return f"its values are identifiers or free text, or too rare for min-category-count={least}"
    return "it is constant" if len(column.levels) == 1 and not column.missing and not column.other else ""
