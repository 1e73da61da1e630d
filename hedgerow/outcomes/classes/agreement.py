"""Agrees the classes of each target, and reads a site's labels as them."""

import re
from collections.abc import Sequence

import numpy as np

from hedgerow.data.cells import MOST_CODES, value_key
from hedgerow.data.encoding import OTHER
from hedgerow.data.rows import codes_of
from hedgerow.data.schema import MOST_CLASSES, Target
from hedgerow.data.table import Table
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.site import Site
from hedgerow.formatting import argument
from hedgerow.outcomes.base import UNLABELLED, NamedLevels
from hedgerow.outcomes.classes.event_class import event_class
from hedgerow.storage.records import Integers

_MOST_DECIMAL_CLASSES = 12  # a scale in half points has about so many, and more are measurements
_MOST_SINGLE_ROW_CLASSES = 50  # a site may label one row of each class, but more such values are identifiers
_LABELS_OF_A_CLASS = 3  # a value that fewer hold stands for a person or two
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def check_target(table: Table, name: str) -> None:
    """Refuses a column of measurements or identifiers as a target, since classes are named to the other sites.

    Raises
    ------
    BadInput
        If the column has too many values, many decimal ones, or another in every row.
    """
    codes, keys = table.keys(name)
    numeric = all(map(_NUMBER.fullmatch, keys))
    way_out = "Add --outcome number, or group its values first." if numeric else "Group its values first."
    if len(keys) > MOST_CLASSES:
        raise BadInput(f"The target {name!r} has over {MOST_CLASSES} classes, the limit. {way_out}")
    if sum(bool(re.fullmatch(r"-?\d+\.\d+", key)) for key in keys) > _MOST_DECIMAL_CLASSES:
        raise BadInput(
            f"The target {name!r} holds continuous measurements, not classes. Add --outcome number, or group its "
            "values first."
        )
    if len(keys) == (codes >= 0).sum() > _MOST_SINGLE_ROW_CLASSES:
        hint = " If it is a measurement, add --outcome number." if numeric else ""
        raise BadInput(
            f"The target {name!r} has another value in every row, as an identifier does. Choose another.{hint}"
        )


def agree_targets(site: Site, table: Table, names: Sequence[str], levels: list[NamedLevels]) -> tuple[Target, ...]:
    """Makes each target's record from its values that reach the floor. It takes no exchange.

    Classes are spelled as most rows spell them. Numbers stand by size, and words in the files' own order or else
    alphabetically.

    Raises
    ------
    BadInput
        If the labels leave no two classes to tell apart, or if `--positive` names none of them.
    """
    targets, settings = [], table.settings
    for name, own in zip(names, levels, strict=True):
        if not own.keys and not own.has_unnamed:
            raise BadInput(f"No site has a label in the target {name!r}. Label some rows first.")
        _check_classes(name, own)
        order = _class_order(own)
        classes = [own.spellings[place] for place in order]
        targets.append(
            Target(name, tuple(classes), own.rows[order], _positive(classes, settings.positive), own.has_unnamed)
        )
    too_few = [each for each in targets if each.has_unnamed and len(each.classes) < 2]
    can_learn = all(each.classes for each in targets) and any(len(each.classes) > 1 for each in targets)
    if too_few and not can_learn:
        raise BadInput(
            f"The target {too_few[0].name!r} has fewer than two classes that clearly reach min-category-count="
            f"{settings.min_category_count}. Label more rows, join rare classes with --recode, or add --set "
            "keep-rare-classes=true where every site's policy allows it."
        )
    _check_targets(names, [list(each.classes) for each in targets], settings.positive)
    return tuple(targets)


def _check_classes(name: str, levels: NamedLevels) -> None:
    """Refuse a target whose classes would each stand for a person or two. Only the network can tell."""
    if len(levels.keys) >= MOST_CLASSES and levels.has_unnamed:
        raise BadInput(f"The target {name!r} has over {MOST_CLASSES} classes, the limit. Group its values first.")
    values = len(levels.keys) + levels.unnamed_values
    if values <= MOST_CODES or 2 * np.count_nonzero(levels.rows >= _LABELS_OF_A_CLASS) >= values:
        return
    if levels.unnamed_values or all(map(_NUMBER.fullmatch, levels.keys)):
        raise BadInput(
            f"The target {name!r} has many values, most of them too rare to be classes, as a measurement or an "
            "identifier does. A model of them would give single rows' values back. If it is a measurement, add "
            "--outcome number. Otherwise group its values first."
        )


def _class_order(levels: NamedLevels) -> list[int]:
    """Numbers by size, and words in the files' own order or else alphabetically."""
    if all(map(_NUMBER.fullmatch, levels.keys)):
        return sorted(range(len(levels.keys)), key=lambda place: float(levels.keys[place]))
    return list(levels.order or range(len(levels.keys)))


def labels_of(target: Target, table: Table) -> Integers:
    """Reads each row's class, or UNLABELLED.

    Raises
    ------
    BadInput
        If a label is none of the target's classes, unless some were too rare to be named.
    """
    labels = codes_of(table, target.name, [value_key(spelled) for spelled in target.classes])
    unknown = labels == OTHER
    if unknown.any() and not target.has_unnamed:
        raise BadInput(
            f"Some labels in {target.name!r} are none of the model's classes, "
            f"{listing(target.classes)}. Map them with --recode COL:OLD=NEW.",
            f"They are {listing(table[target.name][unknown].unique())}.",
        )
    return np.where(unknown, UNLABELLED, labels)


def _check_targets(names: Sequence[str], classes: list[list[str]], positive: str | None) -> None:
    if classes and all(len(own) == 1 for own in classes):
        raise BadInput(
            f"The target {names[0]!r} has only one class, {classes[0][0]!r}, at all sites. Label rows of another. "
            "Cells such as NA, N/A, null and ? count as unlabelled, and 1.1 and 1.10 as one class. If that hides a "
            f"class, give it a name of its own, as in --recode {argument(f'{names[0]}:NA=NAME')}."
        )
    if positive is not None and not any(value_key(positive) in map(value_key, own) for own in classes if len(own) == 2):
        found = "; ".join(f"{name!r} has {listing(own)}" for name, own in zip(names, classes, strict=True))
        raise BadInput(f"--positive {positive!r} must be a class of a target with two classes: {found}.")


def _positive(classes: list[str], positive: str | None) -> int:
    keys = [value_key(spelled) for spelled in classes]
    if positive is not None and value_key(positive) in keys:
        return keys.index(value_key(positive))
    return event_class(classes)
