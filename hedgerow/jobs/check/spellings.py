"""Find one level under two spellings, such as `non-smoker` and `nonsmoker`, or `F` and `female`.

Letter case and stray spaces never count, since a value's key drops them. The spellings here are likely to mean the same
too, but not surely, so the user is given the rules that would join them.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from hedgerow.data.cells import MOST_CODES, name_key, value_key
from hedgerow.data.rules import WHOLE_COLUMN, escaped, parse_real
from hedgerow.data.table import Table
from hedgerow.errors import BadInput, listing
from hedgerow.formatting import argument
from hedgerow.jobs.check.findings import Kind, Oddity
from hedgerow.jobs.check.site_differences import SiteLevels
from hedgerow.jobs.check.subject import CheckedColumn

_ACCENTS = re.compile(r"(?<=[a-z])[\u0300-\u036f]+")
# A space between digits, or a hyphen before one, changes the meaning: 1 2 is not 12, and day -1 is not day 1.
_GAPS = re.compile(r"(?<!\d)[ _]|[ _](?!\d)")
_JOINTS = re.compile(r"(?<=[^\W\d])[-.'](?=[^\W\d])")
_SHORT_FOR = {
    **dict.fromkeys(["m", "man"], "male"),
    **dict.fromkeys(["f", "woman"], "female"),
    **dict.fromkeys(["y", "true", "1"], "yes"),
    **dict.fromkeys(["n", "false", "0"], "no"),
    **dict.fromkeys(["pos", "+"], "positive"),
    **dict.fromkeys(["neg", "-"], "negative"),
}


def bare_spelling(level: str) -> str:
    """A level's key without accents, spaces or the marks that join words.

    >>> [bare_spelling(level) for level in ("non-smoker", "type 2", "zürich", "day -1", "er+ pr-")]
    ['nonsmoker', 'type2', 'zurich', 'day-1', 'er+pr-']
    """
    plain = _ACCENTS.sub("", unicodedata.normalize("NFD", level))
    return _JOINTS.sub("", _GAPS.sub("", plain))


def two_spellings(column: CheckedColumn, levels: SiteLevels, agreed: Collection[str]) -> Iterator[Oddity]:
    """Yield an oddity if a site holds a level that has another spelling, there or among the `agreed` levels.

    A level counts only if one of its spellings reaches the floor, and only such spellings are quoted.
    """
    held = set(levels.names)
    quotable = {
        *agreed,
        *(name for name, is_quotable in zip(levels.names, levels.quotable, strict=True) if is_quotable),
    }
    spellings = defaultdict(list)
    for name in sorted(held.union(agreed)):
        # Among many codes, M is no longer likely to be short for male. Another site's codes are compared as a whole.
        may_be_short = name in held and len(held) <= MOST_CODES
        spellings[_SHORT_FOR[name] if may_be_short and name in _SHORT_FOR else bare_spelling(name)].append(name)
    chosen = {value_key(criterion.value) for criterion in column.criteria}
    details, changes = [], []
    for names in spellings.values():
        quoted = [name for name in names if name in quotable]
        is_one_word = len(set(map(bare_spelling, names))) == 1
        if len(names) < 2 or not quoted or len(held.intersection(names)) < (1 if is_one_word else 2):
            continue
        kept = max(quoted, key=lambda name: (name in chosen, len(name), name))
        changes += [f"{escaped(name)}={escaped(kept)}" for name in quoted if name != kept]
        if len(quoted) < len(names):
            changes.append(f"OLD={escaped(kept)}")
        details.append(listing(quoted) if len(quoted) == len(names) else f"{listing(quoted)} and a rare spelling")
    if details:
        yield Oddity(Kind.TWO_SPELLINGS, column.name, "; ".join(details[:3]), is_fault=True, changes=tuple(changes))


def refuse_two_spellings(levels: Iterable[tuple[str, str]], table: Table) -> None:
    """Refuse a cohort table in which the sites spell one level differently. It takes pairs of a column and a level.

    `describe` learns the network's levels only after the data check, which has judged each site's own by then.
    """
    spellings: dict[tuple[str, str], set[str]] = defaultdict(set)
    for column, level in levels:
        spellings[column, bare_spelling(value_key(level))].add(level)
    real = parse_real(table.settings.real, "", table.columns)
    for (column, _), names in spellings.items():
        if len(names) > 1 and WHOLE_COLUMN not in real.get(name_key(column), ()):
            kept, *others = sorted(names)
            rule = f"{escaped(column)}:{','.join(map(escaped, others))}={escaped(kept)}"
            raise BadInput(
                f"The column {column!r} seems to spell one level in two ways: {listing([kept, *others])}. If they mean "
                f"the same, add --recode {argument(rule)}. If they differ, add --real {argument(escaped(column))}."
            )
