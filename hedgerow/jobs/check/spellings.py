"""Find one level under two spellings, such as `non-smoker` and `nonsmoker`, or `F` and `female`.

Letter case and stray spaces never count, since a value's key drops them. The spellings here are likely to mean the same
too, but not surely, so the user is given the rules that would join them.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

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
_RANGE = re.compile(r"\b([ivx]+[a-c]?|[a-z])[-_ ]+(?=([ivx]+[a-c]?|[a-z])\b)")  # nor is I-II the same as III
_SHORT_FOR = {
    **dict.fromkeys(["m", "man"], "male"),
    **dict.fromkeys(["f", "woman"], "female"),
    **dict.fromkeys(["y", "true"], "yes"),
    **dict.fromkeys(["n", "false"], "no"),
    **dict.fromkeys(["pos", "+"], "positive"),
    **dict.fromkeys(["neg", "-"], "negative"),
}


def bare_spelling(level: str) -> str:
    """A level's key without accents, spaces or the marks that join words.

    >>> [bare_spelling(level) for level in ("non-smoker", "type 2", "zürich", "day -1", "er+ pr-")]
    ['nonsmoker', 'type2', 'zurich', 'day-1', 'er+pr-']
    """
    plain = _ACCENTS.sub("", unicodedata.normalize("NFD", level))
    return _JOINTS.sub("", _GAPS.sub("", _RANGE.sub(r"\1~", plain)))


def _by_meaning(levels: Collection[str], beside_digits: Collection[str] = ()) -> list[list[str]]:
    """Group the spellings that seem to mean one level. 0 and 1 mean no and yes only among `beside_digits`."""
    short_for = dict(_SHORT_FOR) if len(levels) <= MOST_CODES else {}  # among many codes, M need not be male
    digits = {level for level in beside_digits if level.isdigit()}
    if digits <= {"0", "1"}:
        words = {short_for.get(level, level) for level in beside_digits}
        short_for |= {digit: word for digit, word in (("0", "no"), ("1", "yes")) if digit in digits and word in words}
    spellings = defaultdict(list)
    for level in sorted(levels):
        spellings[short_for.get(value_key(level)) or bare_spelling(value_key(level))].append(level)
    return [names for names in spellings.values() if len(names) > 1]


def two_spellings(column: CheckedColumn, levels: SiteLevels, agreed: Mapping[str, float]) -> Iterator[Oddity]:
    """Yield an oddity if a site holds a level that has another spelling, there or among the `agreed` levels.

    A level counts only if one of its spellings reaches the floor, and only such spellings are quoted. `agreed` has
    about how many rows hold each. A site that has only the usual spelling finds nothing, so that the others are named.
    """
    held = set(levels.names)
    quotable = {
        *agreed,
        *(name for name, is_quotable in zip(levels.names, levels.quotable, strict=True) if is_quotable),
    }
    chosen = {value_key(criterion.value) for criterion in column.criteria}
    details, changes = [], []
    for names in _by_meaning(held.union(agreed), beside_digits=held):
        quoted = [name for name in names if name in quotable]
        if not quoted or held.isdisjoint(names):
            continue
        kept = max(quoted, key=lambda name: (name in chosen, agreed.get(name, 0), len(name), name))
        if kept in agreed and held.intersection(names) == {kept}:
            continue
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
    by_column = defaultdict(set)
    for column, level in levels:
        by_column[column].add(level)
    real = [key for key, values in parse_real(table.settings.real, "", table.columns).items() if WHOLE_COLUMN in values]
    for column, held in by_column.items():
        if any(f"/{key}".endswith(f"/{name_key(column)}") for key in real):  # for the network, or for any site
            continue
        rules = []
        for names in _by_meaning(held):
            *others, kept = sorted(names, key=len)
            old = ",".join(map(escaped, others))
            rules.append("--recode " + argument(f"{escaped(column)}:{old}={escaped(kept)}"))
        if rules:
            raise BadInput(
                f"The sites seem to spell a level of {column!r} in two ways. If the spellings mean the same, add "
                f"{' '.join(rules)}. If they differ, add --real {argument(escaped(column))}."
            )
