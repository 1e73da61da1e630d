"""`--missing` and `--recode`: rules that bring the sites' spellings together."""

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from hedgerow.data import cells
from hedgerow.data.cells import Column, name_key, value_key
from hedgerow.errors import BadInput

EVERY_COLUMN = ""
Rules = dict[str, dict[str, str]]

# A backslash makes a separator part of a name or value, and the = of a value such as <=50K separates nothing.
_EQUALS, _COLON, _COMMA = (
    re.compile(rf"(?<![{before}\\]){mark}") for before, mark in (("<>!", "="), ("", ":"), ("", ","))
)


def parse_rules(missing: Iterable[str], recode: Iterable[str]) -> Rules:
    """For each column's key, the new text of each old value's key. Empty text means missing.

    >>> parse_rules(["chol=0", "-9"], ["num:2,3=1"])
    {'chol': {'0': ''}, '': {'-9': ''}, 'num': {'2': '1', '3': '1'}}
    """
    rules: Rules = defaultdict(dict)
    for rule in missing:
        *column, value = map(_unescaped, _EQUALS.split(rule, maxsplit=1))
        rules[name_key("".join(column))][value_key(value)] = ""
    for rule in recode:
        name, change, *_ = *_COLON.split(rule, maxsplit=1), ""
        if not name.strip() or len(sides := _EQUALS.split(change, maxsplit=1)) != 2:
            raise BadInput(f"--recode {rule!r} is not of the form COL:OLD[,OLD]...=NEW.")
        changes, new = rules[name_key(_unescaped(name))], _unescaped(sides[1]).strip()
        for old in map(_unescaped, _COMMA.split(sides[0])):
            if value_key(changes.setdefault(value_key(old), new)) != value_key(new):
                raise BadInput(f"--recode {rule!r} gives {old!r} a second meaning. Keep one rule for it.")
    return dict(rules)


def _unescaped(text: str) -> str:
    return re.sub(r"\\([=:,])", r"\1", text)


def apply_rules(column: Column, changes: dict[str, str]) -> Column:
    """All changes at once, so that swapping two values works. A column that a rule names must be text."""
    if column.dtype.kind == "f":
        return column.mask(column.isin(cells.numbers(pd.Series(list(changes), dtype="str"))))
    text = cells.spellings(column).cat
    keys = [value_key(level) for level in text.categories]
    if "" not in changes and changes.keys().isdisjoint(keys):
        return column
    blank = changes.get("", "")
    changes = dict.fromkeys(cells.MISSING_MARKERS, blank) | changes
    spellings = [changes.get(key, level) for key, level in zip(keys, text.categories, strict=True)]
    lookup = np.array([*spellings, blank], dtype=object)
    return cells.spellings(pd.Series(lookup[text.codes], name=column.name, dtype="str"))
