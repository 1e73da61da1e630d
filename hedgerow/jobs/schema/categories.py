"""Agree the levels of each categorical column and the classes of each target."""

import re
from collections import Counter

import numpy as np

from hedgerow.data.cells import value_key
from hedgerow.data.encoding import OTHER
from hedgerow.data.rows import codes_of, groups_of
from hedgerow.data.schema import MOST_CLASSES, MOST_LEVELS, Categorical, Target
from hedgerow.data.table import Table
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.storage.records import Integers

_MOST_NAMED = 4 * MOST_LEVELS  # by one site, and counted across all of them
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def agree_categories(
    site: Site, table: Table, plan: ColumnPlan
) -> tuple[tuple[Categorical, ...], tuple[Target, ...], dict[str, str]]:
    """The categorical columns, the targets, and the columns left out."""
    levels, classes = site.shared(_names, site, table, plan)
    keys = [*levels, *([value_key(spelled) for spelled in own] for own in classes)]
    counts: list[Integers] = site.sum(
        "category counts",
        lambda: [
            np.bincount(codes_of(table, name, own) - OTHER, minlength=len(own) - OTHER)
            for name, own in zip((*plan.categories, *plan.targets), keys, strict=True)
        ],
    )
    columns = [_categorical(*parts) for parts in zip(plan.categories, levels, counts, strict=False)]
    least = table.settings.min_category_count
    left_out = {column.name: reason for column in columns if (reason := _reason_to_leave_out(column, least))}
    targets = tuple(
        Target(name, tuple(own), tally[-OTHER:], _positive(own, table.settings.positive))
        for name, own, tally in zip(plan.targets, classes, counts[len(levels) :], strict=True)
    )
    return tuple(column for column in columns if column.name not in left_out), targets, left_out


def _names(site: Site, table: Table, plan: ColumnPlan) -> tuple[list[list[str]], list[list[str]]]:
    def own_names() -> tuple[list[list[str]], list[list[str]]]:
        classes = [sorted(map(str, table[name].dropna().unique())) for name in plan.targets]
        return [_common_levels(table, name) for name in plan.categories], classes

    named = site.gather("categories and classes", own_names)
    levels = [sorted({key for own, _ in named for key in own[place]}) for place in range(len(plan.categories))]
    classes = [
        _classes(name, Counter(spelled for _, own in named for spelled in own[place]))
        for place, name in enumerate(plan.targets)
    ]
    _check_targets(plan.targets, classes, table.settings.positive)
    return levels, classes


def _common_levels(table: Table, name: str) -> list[str]:
    """Rare values stay home: a site names a category only if enough of its rows, or groups, hold it."""
    codes, keys = table.keys(name)
    if (groups := groups_of(table)) is not None:
        codes = np.unique(np.column_stack([codes, groups.view(np.int64)]), axis=0)[:, 0]
    counts = np.bincount(codes[codes >= 0], minlength=len(keys))
    commonest = np.argsort(-counts, kind="stable")[:_MOST_NAMED]
    return sorted(keys[code] for code in commonest if counts[code] >= table.settings.min_category_count)


def _classes(name: str, spellings: Counter[str]) -> list[str]:
    """Each class as most sites spell it, in numeric or else alphabetical order."""
    by_key = {value_key(spelled): spelled for spelled in sorted(spellings, key=lambda s: (spellings[s], -len(s), s))}
    if not by_key:
        raise BadInput(f"No site has a label in the target {name!r}. Label some rows first.")
    if len(by_key) > MOST_CLASSES:
        raise BadInput(f"The target {name!r} has {len(by_key)} classes, and the limit is {MOST_CLASSES}.")
    if not all(map(_NUMBER.fullmatch, by_key)):
        return [by_key[key] for key in sorted(by_key)]
    return [by_key[key] for key in sorted(by_key, key=float)]


def _check_targets(names: tuple[str, ...], classes: list[list[str]], positive: str | None) -> None:
    if classes and all(len(own) == 1 for own in classes):
        raise BadInput(
            f"The target {names[0]!r} has only one class, {classes[0][0]!r}, at all sites. Label rows of another."
        )
    if positive is not None and not any(value_key(positive) in map(value_key, own) for own in classes if len(own) == 2):
        found = "; ".join(f"{name!r} has {listing(own)}" for name, own in zip(names, classes, strict=True))
        raise BadInput(f"--positive {positive!r} must be a class of a target with two classes: {found}.")


def _positive(classes: list[str], positive: str | None) -> int:
    keys = [value_key(spelled) for spelled in classes]
    return keys.index(value_key(positive)) if positive is not None and value_key(positive) in keys else len(keys) - 1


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
