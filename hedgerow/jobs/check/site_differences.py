"""How one site's column differs from the rest. A site subtracts its own counts from the total, and judges at home."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from hedgerow.data.cells import MOST_CODES, name_key, spell
from hedgerow.data.rules import parse_rules
from hedgerow.data.table import Table
from hedgerow.errors import listing
from hedgerow.jobs.check.chance import BY_CHANCE, LEAST_ROWS, lacks, shares_differ
from hedgerow.jobs.check.findings import Kind, Oddity
from hedgerow.jobs.check.missing_codes import LARGE_CODE, is_usual_code
from hedgerow.jobs.check.scales import lie_apart, like_another_unit, quantiles, rough, share_above, without_zero
from hedgerow.jobs.check.subject import CheckedColumn
from hedgerow.storage.records import Booleans, Floats, Integers

_CODE, _NEGATIVE_CODE = re.compile(r"-?\d+"), re.compile(r"-\d+")
_USUAL = 0.8  # a site is not odd for always holding what this share of the other sites' rows hold
_COMMON_LEVEL = 0.05  # of the rows; sites differ in their rarer levels by nature
_TWO_LEVELS_TWICE = 4  # levels in a network that spells a yes and a no in two ways, whatever their shares
_MOST_SHARED_LEVELS = 2  # between two spellings of one list, such as "other" and "unknown"
_THIN = 0.25  # of a level's share at the other sites
_OWN_SHARE = 0.25  # of a site's rows, in categories that are found nowhere else


@dataclass(frozen=True)
class SiteLevels:
    """A site's levels of one column: their `names`, their `buckets`, and whether each is `quotable` under the floor."""

    names: Sequence[str]
    buckets: Integers
    quotable: Booleans

    def among(self, chosen: Booleans) -> tuple[str, ...]:
        """The quotable levels in the chosen buckets."""
        return tuple(compress(self.names, self.quotable & chosen[self.buckets]))


def of_numbers(
    column: CheckedColumn, values: Floats, own: Floats, rest: Floats, event_ratio: float
) -> Iterator[Oddity]:
    """Find a column that is constant here, or far from the other sites'. `own` and `rest` are counts by cell."""
    only = np.nanmin(values)
    if only == np.nanmax(values) and not (column.is_time and only > 0):  # one whole year may be all the follow-up
        if _is_unusual(own, rest):
            detail = f"always {spell(only)}"
            yield Oddity(Kind.CONSTANT, column.name, detail, (spell(only),), _means_not_measured(only, own, rest))
        return
    own, rest = without_zero(own), without_zero(rest)
    if min(own.sum(), rest.sum()) >= LEAST_ROWS and lie_apart(column, own, rest):
        kind = Kind.HIGHER if share_above(own, rest) > 0.5 else Kind.LOWER
        detail = f"about {rough(np.nanmedian(values[values != 0]))} against {rough(quantiles(rest, [0.5])[0])}"
        yield Oddity(kind, column.name, detail, is_fault=like_another_unit(column, values, own, rest, event_ratio))


def _is_unusual(own: Floats, rest: Floats) -> bool:
    """Whether the other sites vary where this one has a single value."""
    return bool(rest[own > 0].sum() <= _USUAL * rest.sum()) and lacks(own, rest)


def _means_not_measured(only: float, own: Floats, rest: Floats) -> bool:
    """Whether a site's one value is 0 or a usual code, and far from the measurements of the other sites."""
    if only != 0 and not (is_usual_code(only) and (only < 0 or only >= LARGE_CODE)):
        return False
    elsewhere = np.where(own > 0, 0, rest)
    if np.count_nonzero(elsewhere) < 3 or elsewhere.sum() < _USUAL * rest.sum():
        return False
    low, high = quantiles(elsewhere, [0.1, 0.9])
    if only == 0:  # Counts and doses reach down to 0, and a site may well have no other.
        return bool(low > high / 3 and low > MOST_CODES)
    return bool(only < 0 < low or only > 2 * high)


def of_categories(name: str, levels: SiteLevels, own: Floats, rest: Floats) -> Iterator[Oddity]:
    """Find a column that has categories of its own here, or only one. `own` and `rest` are counts by bucket."""
    if own[rest == 0].sum() >= _OWN_SHARE * own.sum() and lacks(rest, own):
        found = levels.among(rest == 0)
        # Sites that share some words and differ in others do so by nature. Codes from 0 and from 1 overlap too.
        is_whole = own[rest > 0].sum() < _OWN_SHARE * own.sum() and np.count_nonzero(own[rest == 0]) > 1
        is_whole = is_whole and np.count_nonzero(own[rest > 0]) <= _MOST_SHARED_LEVELS
        is_fault = (is_whole or all(level.isdigit() for level in levels.names)) and is_respelled(own, rest)
        yield Oddity(Kind.OWN_CATEGORIES, name, _nowhere_else(found), found, is_fault)
    elif np.count_nonzero(own) == 1 and levels.quotable.any() and _is_unusual(own, rest):
        yield Oddity(Kind.CONSTANT, name, f"always {listing(levels.among(own > 0))}", levels.among(own > 0))


def of_classes(
    column: CheckedColumn, levels: SiteLevels, agreed: SiteLevels, own: Floats, rest: Floats
) -> Iterator[Oddity]:
    """Find a target that lacks some of the `agreed` classes at this site, or has classes of its own."""
    name = column.name
    may_be_shifted = run_unbroken(levels.names) and not _lie_within(levels.among(rest == 0), levels.names)
    respelled = is_respelled(own, rest) and (may_be_shifted or not is_skewed(own, rest))
    changes = _renumbering(levels, agreed.among(rest > 0)) if respelled else ()
    absent = agreed.among((own == 0) & (rest > 0))
    if absent and lacks(own, rest):
        held = levels.among(own > 0)
        only = f"only {listing(held)}; " if len(held) == np.count_nonzero(own) else ""
        # A rule that suits one site's codes may have merged both classes of another.
        is_merged = np.count_nonzero(own) == 1 and name_key(name) in _recoded(column.table)
        kind = Kind.MERGED_CLASSES if is_merged else Kind.LACKS_CLASSES
        yield Oddity(kind, name, f"{only}never {listing(absent)}", is_fault=respelled or is_merged, changes=changes)
    if lacks(rest, own):
        found = levels.among(rest == 0)
        if found and not respelled and all(_NEGATIVE_CODE.fullmatch(level) for level in found):
            yield Oddity(Kind.SENTINEL, name, ", ".join(found), found, is_fault=True)
        else:
            yield Oddity(Kind.OWN_CLASSES, name, _nowhere_else(found), found, respelled, changes)


def _lie_within(some: Sequence[str], numbers: Sequence[str]) -> bool:
    """Whether each of some numbered levels has a neighbour on both sides. A shift would leave one at an end."""
    return bool(some) and all({str(int(each) - 1), str(int(each) + 1)} <= set(numbers) for each in some)


def _renumbering(levels: SiteLevels, elsewhere: Sequence[str]) -> tuple[str, ...]:
    """The changes that give a site's numbered classes the other sites' numbers, in the same order."""
    is_numbered = all(_CODE.fullmatch(name) for name in (*levels.names, *elsewhere))
    if not (is_numbered and levels.quotable.all() and len(levels.names) == len(elsewhere)):
        return ()
    pairs = zip(sorted(levels.names, key=int), sorted(elsewhere, key=int), strict=True)
    return tuple(f"{old}={new}" for old, new in pairs if old != new)


def _recoded(table: Table) -> set[str]:
    """The keys of the columns in which a rule for every site has changed a value here."""
    rules = parse_rules((), table.settings.recode)
    return {key for key, changes in rules.items() if changes.keys() & table.remarks.matched.get(key, ())}


def _nowhere_else(levels: Sequence[str]) -> str:
    return f"{listing(levels, most=4) or 'rare values'} nowhere else"


def common(counts: Floats) -> Booleans:
    """Which levels hold a good share of the rows."""
    return np.asarray(counts >= _COMMON_LEVEL * counts.sum())


def is_respelled(own: Floats, rest: Floats) -> bool:
    """Whether the levels that only this site has could stand, one for one, for the levels that only it lacks.

    Levels that belong to a site by nature, such as its wards, are fewer than all the other sites' together.

    >>> is_respelled(np.array([0, 0, 40, 60]), np.array([90, 110, 0, 0]))
    True
    >>> is_respelled(np.array([0, 0, 0, 0, 40, 60]), np.array([45, 55, 50, 50, 0, 0]))
    False
    """
    if not 2 <= np.count_nonzero(own) <= MOST_CODES or not (lacks(own, rest) and lacks(rest, own)):
        return False
    only_here, only_elsewhere = (own > 0) & (rest == 0), (rest > 0) & (own == 0)
    # A level may be just common on one side and just rare on the other.
    common_here, common_elsewhere = (only_here & common(own)).sum(), (only_elsewhere & common(rest)).sum()
    return bool(0 < common_here <= only_elsewhere.sum() and 0 < common_elsewhere <= only_here.sum())


def is_skewed(own: Floats, rest: Floats) -> bool:
    """Whether a site has few rows of some common levels among many, so that it may well lack others by nature.

    >>> is_skewed(np.array([60, 2, 0, 30, 8]), np.array([0, 90, 90, 60, 60]))
    True
    """
    total = own + rest
    is_thin = common(total) & (own > 0) & (own / own.sum() < total / total.sum() / 2)
    return bool(np.count_nonzero(total) > _TWO_LEVELS_TWICE and is_thin.any())


def shares_are_skewed(own: Floats, rest: Floats) -> bool:
    """Whether a site has far fewer of a level than the others do, among several that it spells as they do.

    >>> shares_are_skewed(np.array([0, 219, 8, 46]), np.array([300, 81, 292, 254]))
    True
    """
    own, rest = (counts[(own > 0) & (rest > 0)] for counts in (own, rest))
    if len(own) <= _MOST_SHARED_LEVELS:
        return False
    is_thin = common(rest) & (own / own.sum() < _THIN * rest / rest.sum())
    return bool(is_thin.any()) and shares_differ(*(np.bincount(is_thin, counts, 2) for counts in (own, rest)))


def may_differ_by_nature(levels: SiteLevels, own: Floats, rest: Floats) -> bool:
    """Whether a site's classes are words, and it shares enough of them for skew to explain the rest."""
    is_numbered = any(_CODE.fullmatch(name) for name in levels.names)
    return not is_numbered and int(np.count_nonzero((own > 0) & (rest > 0))) >= _MOST_SHARED_LEVELS


def run_unbroken(names: Sequence[str]) -> bool:
    """Whether some levels are numbers that skip none, as shifted codes are. A code such as 9 may stand apart."""
    return all(name.isdecimal() for name in names) and 2 not in np.diff(sorted(map(int, names)))


def spelled_otherwise(own: Floats, rest: Floats, beside: Booleans) -> Booleans:
    """Find the buckets of the levels by which a site that lacks a criterion's value may mean that value.

    Parameters
    ----------
    own, rest
        The rows in each bucket, here and elsewhere.
    beside
        The buckets of the levels that are found at the sites which hold the value.
    """
    foreign, absent = (own > 0) & ~beside, beside & (own == 0)
    in_network, foreign_share = np.count_nonzero(own + rest), own[foreign].sum() / own.sum()
    # A column tells the sites apart by nature if they have one level each, or many that are not just two spellings.
    is_shared = beside.sum() > 1 and (own[beside].any() or in_network <= max(MOST_CODES, 2 * beside.sum() + 2))
    # Or all levels but one are under the floor, there as here.
    is_lone = beside.sum() == (foreign & common(own)).sum() == 1 and np.count_nonzero(own) > MOST_CODES
    if not ((is_shared or is_lone) and foreign.any() and rest[absent].any()):
        return np.zeros_like(foreign)
    pair = [np.argmax(own * foreign), np.argmax(rest * absent)]  # the likeliest two spellings of one level
    least_share = min(_COMMON_LEVEL, rest[pair[1]] / rest.sum() / 3)
    stands_in = foreign_share >= least_share and (foreign & common(own)).sum() <= absent.sum()
    all_by_chance = ((rest[~beside].sum() + 1) / (rest.sum() + 1)) ** own.sum()
    beyond_chance = lacks(own, np.where(beside, rest, 0)) or (not own[beside].any() and all_by_chance < BY_CHANCE)
    return foreign if stands_in and (beyond_chance or shares_differ(own[pair], rest[pair])) else np.zeros_like(foreign)
