"""Agree the classes of each target, and read a site's labels as them."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from hedgerow.data.cells import value_key
from hedgerow.data.encoding import OTHER
from hedgerow.data.rows import codes_of
from hedgerow.data.schema import MOST_CLASSES, Target
from hedgerow.data.table import Table
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import Integers

_MOST_DECIMAL_CLASSES = 12
_MOST_SINGLE_ROW_CLASSES = 50
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def check_target(table: Table, name: str) -> None:
    """Classes are named to the other sites, so a column of measurements or identifiers must not pass for them."""
    codes, keys = table.keys(name)
    if len(keys) > MOST_CLASSES:
        raise BadInput(f"The target {name!r} has over {MOST_CLASSES} classes, the limit. Group its values first.")
    if sum(bool(re.fullmatch(r"-?\d+\.\d+", key)) for key in keys) > _MOST_DECIMAL_CLASSES:
        raise BadInput(f"The target {name!r} holds continuous measurements, not classes. Group its values first.")
    if len(keys) == (codes >= 0).sum() > _MOST_SINGLE_ROW_CLASSES:
        raise BadInput(f"The target {name!r} has another value in every row, as an identifier does. Choose another.")


def agree_targets(site: Site, table: Table, names: Sequence[str]) -> tuple[Target, ...]:
    """One exchange names the classes, and one counts them."""

    def agree_names() -> list[list[str]]:
        named = site.gather(
            Release("class names", "names"), lambda: [sorted(map(str, table[name].dropna().unique())) for name in names]
        )
        by_target = zip(names, *filter(None, named.values()), strict=True)
        classes = [_classes(name, Counter(spelled for own in held for spelled in own)) for name, *held in by_target]
        _check_targets(names, classes, table.settings.positive)
        return classes

    def own_counts() -> list[Integers]:
        codes = (codes_of(table, name, list(map(value_key, own))) for name, own in zip(names, classes, strict=True))
        return [np.bincount(each[each >= 0], minlength=len(own)) for each, own in zip(codes, classes, strict=True)]

    classes = site.shared(agree_names)
    counts = site.sum(Release("class counts", "counts", per_row=len(names)), own_counts)
    described = zip(names, classes, counts, strict=True)
    return tuple(
        Target(name, tuple(own), tally, _positive(own, table.settings.positive)) for name, own, tally in described
    )


def labels_of(target: Target, table: Table) -> Integers:
    """Each row's class, or UNLABELLED."""
    labels = codes_of(table, target.name, [value_key(spelled) for spelled in target.classes])
    if (unknown := labels == OTHER).any():
        raise BadInput(
            f"{unknown.sum()} labels in {target.name!r} are none of the model's classes, "
            f"{listing(target.classes)}. Map them with --recode COL:OLD=NEW.",
            f"They are {listing(table[target.name][unknown].unique())}.",
        )
    return labels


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


def _check_targets(names: Sequence[str], classes: list[list[str]], positive: str | None) -> None:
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
