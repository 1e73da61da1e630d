"""Read and apply `--missing` and `--recode`, the rules that bring the sites' spellings together, and read `--real`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import pairwise

import numpy as np
import pandas as pd

from hedgerow.data import cells
from hedgerow.data.cells import Column, name_key, padding, value_key
from hedgerow.data.labels import hints_at_no_answer
from hedgerow.data.notation import EITHER_WAY, Conventions, column_mark, parse_numbers
from hedgerow.errors import BadInput

EVERY_COLUMN = ""  # the column's key in a rule that names no column
# What `--real COL` and `--real COL=` vouch for. No value has such a key, since keys are in lower case.
WHOLE_COLUMN, EMPTY_CELLS = "WHOLE COLUMN", "EMPTY CELLS"
Changes = dict[str, str]
Rules = dict[str, Changes]

# A backslash makes a separator part of a name or value, and the = of a value such as <=50K separates nothing.
_EQUALS, _COLON, _COMMA = (
    re.compile(rf"(?<![{before}\\]){mark}") for before, mark in (("<>!", "="), ("", ":"), ("", ","))
)
_BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_FIGURE = re.compile(r"[-+\u2212]?[\d.,' ]*\d[\d.,]*([eE][-+]?\d+)?")
_DECIMAL = re.compile(r"-?\d*[.,]\d+")
_MIDNIGHT = re.compile(r"(?<=\d)[ t]00:00(:00)?$")
_CODE = re.compile(r"-\d+|0|(9+[678]?|88+|777+)([.,][09]+)?|9999-\d\d-\d\d|\W+")
_PLAIN = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


def parse_rules(missing: Iterable[str], recode: Iterable[str]) -> Rules:
    """Read the options `--missing` and `--recode`, and refuse one that is malformed or contradicts another.

    The result has, for each column's key, the new text of each old value as it was typed. Empty text means missing.

    >>> parse_rules(["chol=0", "-9"], ["num:2,3=1"])
    {'chol': {'0': ''}, '': {'-9': ''}, 'num': {'2': '1', '3': '1'}}
    >>> parse_rules(["Drugs (choice=Aspirin)=Skipped"], [])
    {'drugs (choice=aspirin)': {'Skipped': ''}}
    """
    rules: Rules = defaultdict(dict)
    for rule in missing:
        *column, value = map(_unescaped, _split(rule, _EQUALS, most=1))
        rules[name_key("".join(column))][value] = ""
    for rule in recode:
        name, change, *_ = *_split(rule, _COLON, most=1), ""
        sides = _split(change, _EQUALS, most=1)
        if not name.strip() or len(sides) != 2:
            raise BadInput(f"--recode {rule!r} is not of the form [SITE/]COL:OLD[,OLD]...=NEW.")
        changes, new = rules[name_key(_unescaped(name))], _unescaped(sides[1])
        for old in map(_unescaped, _split(sides[0], _COMMA)):
            if value_key(changes.setdefault(old, new)) != value_key(new):
                raise BadInput(f"--recode {rule!r} gives {old!r} a second meaning. Keep one rule for it.")
    return dict(rules)


def parse_real(real: Iterable[str], site: str, columns: Collection[str]) -> dict[str, set[str]]:
    """Read the options `--real`, as they apply to one site that has these columns.

    The result has, for each column's key, the keys of the values that are vouched for, WHOLE_COLUMN or EMPTY_CELLS.

    >>> parse_real(["age=99.0", "b/weight", "c/height", "days="], "B", ["age", "weight", "height", "days"])
    {'age': {'99'}, 'weight': {'WHOLE COLUMN'}, 'c/height': {'WHOLE COLUMN'}, 'days': {'EMPTY CELLS'}}
    """
    declared: dict[str, set[str]] = defaultdict(set)
    for text in real:
        name, vouched = text, WHOLE_COLUMN
        if _without_site(name_key(text), site, columns) not in columns:  # a column's name may itself hold an =
            name, *values = map(_unescaped, _split(text, _EQUALS, most=1))
            if values:
                vouched = value_key(values[0]) or EMPTY_CELLS
        declared[_without_site(name_key(name), site, columns)].add(vouched)
    return dict(declared)


def escaped(text: str) -> str:
    """A name or a value as a rule must spell it."""
    return re.sub(r"[=:,]", r"\\\g<0>", text)


def _split(text: str, separator: re.Pattern[str], most: int | None = None) -> list[str]:
    """Split at the first `most` separators. Those in brackets belong to a name, as in `Sex (1=male, 2=female)`."""
    blanked = _BRACKETED.sub(lambda bracketed: "_" * len(bracketed[0]), text)
    cuts = [found.start() for found in separator.finditer(blanked)][:most]
    return [text[start + 1 : end] for start, end in pairwise([-1, *cuts, len(text)])]


def _unescaped(text: str) -> str:
    return re.sub(r"\\([=:,])", r"\1", text).strip()


def at_site(rules: Rules, site: str, columns: Collection[str] = ()) -> dict[str, str]:
    """The column that each rule for `SITE/COL` means at this site. One of the `columns` that is really named so wins.

    >>> at_site(parse_rules(["b/age=0", "c/age=1", "b/min=2"], []), "B", ["age", "b/min"])
    {'b/age': 'age'}
    """
    meant = {key: _without_site(key, site, columns) for key in rules}
    return {key: column for key, column in meant.items() if column != key}


def _without_site(key: str, site: str, columns: Collection[str]) -> str:
    if not site or key in columns:
        return key
    return key.removeprefix(f"{name_key(site)}/").strip()


def needs_spelling(changes: Changes) -> bool:
    """Whether some value, such as 007 or 5%, cannot be recognised once its column has been read as numbers."""
    return any(
        re.search(r"\d", old) and (not _PLAIN.fullmatch(old) or re.fullmatch(EITHER_WAY, old)) for old in changes
    )


def apply_rules(column: Column, changes: Changes, coded: bool, conventions: Conventions) -> Column:
    """Make all changes at once, so that swapping two values works.

    Parameters
    ----------
    column
        Text, if any change needs its spelling or gives a new value.
    changes
        The new text for each old value.
    coded
        Whether the column is known to hold categories, among which 1.1 and 1.10 may differ.
    conventions
        How the column writes its numbers.
    """
    if column.dtype.kind in "iuf":
        named = column.isin([float(old) for old in changes if _PLAIN.fullmatch(old)])
        return column.mask(named) if named.any() else column
    text = cells.spellings(column).cat
    levels = list(text.categories)
    matches = _matches(levels, changes, coded, conventions, str(column.name))
    found = {level: changes[olds[0]] for level, olds in matches.items()}
    if not found and "" not in changes:
        return column
    if not coded:
        found = _with_columns_mark(found, levels, conventions, str(column.name))
    blank = changes.get("", "")
    spellings = [
        found.get(level, blank if level.lower() in cells.MISSING_MARKERS and blank else level) for level in levels
    ]
    lookup = np.array([*spellings, blank], dtype=object)
    return cells.spellings(pd.Series(lookup[text.codes], name=column.name, dtype="str"))


def cells_named(column: Column, changes: Changes, coded: bool, conventions: Conventions) -> Counter[str]:
    """Count the cells that each old value among the `changes` names, if any. It takes the arguments of `apply_rules`.

    >>> cells_named(pd.Series(["Yes", "no", "yes"]), {"yes": "1", "y": "1", "": "0"}, True, Conventions())
    Counter({'yes': 2})
    """
    named: Counter[str] = Counter()
    blanks = int(column.isna().sum())
    if column.dtype.kind in "iuf":
        named.update({old: int((column == float(old)).sum()) for old in changes if _PLAIN.fullmatch(old)})
    else:
        text = cells.spellings(column)
        counts, blanks = text.value_counts().to_dict(), int(text.isna().sum())
        levels = list(text.cat.categories)
        for level, olds in _matches(levels, changes, coded, conventions, str(column.name)).items():
            named.update(dict.fromkeys(olds, counts[level]))
        blanks += sum(counts[level] for level in levels if level.lower() in cells.MISSING_MARKERS)
    if "" in changes:
        named[""] = max(named[""], blanks)
    return +named


def stands_for_no_value(text: str) -> bool:
    """Say whether a cell is one of the usual ways to write that a value is missing, and so describes nobody.

    >>> [stands_for_no_value(text) for text in ("", "-9", "999.9", "0", "Not known", "--", "301", "kuru")]
    [True, True, True, True, True, True, False, False]
    """
    text = text.strip().lower()
    return text in cells.MISSING_MARKERS or bool(_CODE.fullmatch(text)) or hints_at_no_answer(text)


def _with_columns_mark(found: Changes, levels: list[str], conventions: Conventions, column: str) -> Changes:
    """Spell new decimals as the column does, since one rule serves sites that write 0.5 and sites that write 0,5."""
    decimals = {new for new in found.values() if _DECIMAL.fullmatch(new) and not re.fullmatch(EITHER_WAY, new)}
    kept = pd.Series([level for level in levels if level not in found], dtype="str", name=column)
    if not decimals or not kept.str.contains(r"\d[.,]\d").any() or cells.retype(kept, conventions).dtype.kind != "f":
        return found
    mark = "," if column_mark(kept, column, conventions) == "comma" else "."
    return {old: re.sub("[.,]", mark, new) if new in decimals else new for old, new in found.items()}


def _matches(
    levels: list[str], changes: Changes, coded: bool, conventions: Conventions, column: str
) -> dict[str, list[str]]:
    """The old values that name each level, letter for letter or as another spelling. They agree on its new text."""
    worded = any(new and not _FIGURE.fullmatch(new) for new in changes.values())
    values = {} if coded or worded else _values(levels, list(changes), conventions, column)
    keys = {
        text: values[text] if text in values else _MIDNIGHT.sub("", value_key(text)) for text in (*levels, *changes)
    }
    named = defaultdict(list)
    for old in changes:
        named[keys[old]].append(old)
    alike = [level for level in levels if keys[level] in named]
    pads = {text: padding(text, coded=not values) for text in (*alike, *changes)}
    unpadded = {keys[level] for level in alike if not pads[level]}
    found = {}
    for level in alike:
        # 1 stands for 01 too, unless the column tells them apart. 01 stands only for itself.
        olds = [old for old in named[keys[level]] if pads[old] == pads[level]]
        if not olds and keys[level] not in unpadded:
            olds = [old for old in named[keys[level]] if not pads[old]]
        if level in changes:
            olds = [level, *(old for old in olds if changes[old] == changes[level])]
        if len({changes[old] for old in olds}) == 1:
            found[level] = olds
    return found


def _values(levels: list[str], olds: list[str], conventions: Conventions, column: str) -> dict[str, float]:
    """The number that each level and old value stands for, if the levels that no rule names are all numbers."""
    figures = [old for old in olds if _FIGURE.fullmatch(old)]
    if not figures:
        return {}
    named = set(map(value_key, olds)) - set(map(value_key, figures))
    rest = [level for level in levels if level.lower() not in cells.MISSING_MARKERS and value_key(level) not in named]
    others = pd.Series([level for level in rest if level not in olds], dtype="str", name=column)
    if cells.retype(others, conventions).dtype.kind != "f":
        return {}
    settled = Conventions(column_mark(others, column, conventions) if others.str.contains("[.,]").any() else None)
    if settled.decimal_mark is None:
        settled = Conventions(conventions.decimal_mark or conventions.shown_mark or "point")
    values = dict(zip(others, parse_numbers(others, column, settled), strict=True))
    for old in figures:  # each by itself, since the rules need not write their numbers alike
        is_whole = _PLAIN.fullmatch(old) and "." not in old
        values[old] = float(old) if is_whole else parse_numbers(pd.Series([old], dtype="str"), column, settled)[0]
    return {text: float(value) for text, value in values.items() if not np.isnan(value)}
