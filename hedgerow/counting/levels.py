"""Find the common values of categorical columns over the network. Nothing of a rare value leaves but a noisy count.

A list of hashed values would let a partner test a guess. So values are counted in *tables* of a fixed size, in the cell
that their hash gives, and every cell gets noise whether or not any row falls in it. There are three rounds:

1. The sites count all their values in a first table.
2. They count those whose cell is not nearly empty in a second, under another hash. Each site can now look up its own
   values, and a value is *shown large* if both of its cells are. A model cannot do without a class, so one that the
   first table leaves in doubt is *recounted* in that round, with so little noise that the recount decides.
3. The sites that hold their share of such a value offer its name, and all learn the union (`exchange/union.py`).

Values are compared by their *keys* (`value_key`), in which `Yes` and `yes.` are the same. Counts are of *units*, which
are rows or, under `--group`, groups.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array

from hedgerow.counting.noisy_counts import count_noise, row_weights, sum_units
from hedgerow.data.cells import in_order, name_key, words
from hedgerow.data.schema import MOST_LEVELS
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor, Groups, count_units, group_sizes
from hedgerow.disclosure.witnesses import witnesses
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.exchange.union import chunks_in, union, union_size
from hedgerow.storage.records import Booleans, Floats, Integers, record

_FIRST_CELLS = 2048
_CELLS_IN_A_MESSAGE = 2**21  # which makes the tables smaller where there are thousands of columns
# The second table has so many cells for each clear cell of the first that values seldom share one in both.
_CELLS_FOR_A_VALUE, _FEWEST_CELLS, _MOST_CELLS = 256, 1024, 32_768
_CLEAR = 3.5  # deviations of the noise, past which a cell is taken to hold rows
_UNITS_OF_A_RARE_VALUE = 4  # by which the rows outside the clear cells bound the rare values that noise could pass
# A recount is off by one in 7 draws of 100. With more thinly held labels than this, they may be no classes at all.
_RECOUNT, _MOST_RECOUNTED = Release("classes in doubt", "counts", per_row=0.135), 400
# Of chosen rows or a derived column, a recount would say who was chosen: `--where sick=yes --target age`.
_MOST_RECOUNTED_OF_A_CHOICE = 12
_MOST_JUST_UNDER = 3  # values that a recount shows just under the floor. Of more, some would pass it by chance.
_ROOM_FOR_TIES = 4  # values that tie with the last one wanted are named too, up to so many times the number wanted
_MOST_KEPT_WHOLE = 20_000  # values at all the sites, of a column whose every value is named

_LENGTHS = np.array([20, 60, 250, 1023])  # in bytes, to which a column's longest value is rounded up. None is longer.
_OFFER_BYTES = 24  # beside the key and its spelling
_OFFERS_OF_A_VALUE = 3  # on average, as sites spell it or rank it differently
_LEAST_NAMED_SHARE = 0.05  # of the unnamed rows. With fewer named ones, the levels say next to nothing of a column.

# Identifiers that occur once: there are too many values for a list of answers, and hardly any repeats.
_MOST_ANSWERS, _ROWS_OF_A_UNIQUE_VALUE = 20, 1.2
# Identifiers that repeat: there are many values, each in a few rows, and few rows hold a value that is common.
_MANY_VALUES, _ROWS_OF_A_PERSON, _ROWS_OF_A_COMMON_VALUE, _COMMON_SHARE = 50, 6, 18, 0.1
_ROWS_OF_A_RARE_CLASS = 4  # in place of a person's, since the user chose the target
_ROWS_OF_A_HIDDEN_VALUE = 2.5  # on average, of those whose cells are not clear


@record
class Levels:
    """One column's named values.

    Attributes
    ----------
    keys, spellings
        The values as they are compared, sorted, and as most rows spell them.
    counts
        The noisy count of each value's units.
    own_order
        The values' places in the files' own order of levels, with any others last. It is empty if no file has one.
    has_others
        Whether some row holds a value that is not named. It is exact.
    others, missing
        The noisy counts of the units that hold such a value, and of those that hold none.
    unnamed_values
        About how many values are not named. One that several sites hold counts at each.
    identifiers
        Whether the column seems to hold identifiers, so that no value was named.
    """

    keys: tuple[str, ...]
    spellings: tuple[str, ...]
    counts: Floats
    own_order: tuple[int, ...]
    has_others: bool
    others: float
    missing: float
    unnamed_values: float
    identifiers: bool

    @property
    def order(self) -> list[int]:
        """The values' places in the order to show them: the files' own, or else as they sort."""
        return list(self.own_order) or in_order(self.keys)

    @property
    def are_too_rare(self) -> bool:
        """Whether so few of the rows hold a named value that the column is of no use."""
        return self.has_others and (not self.keys or bool(self.counts.sum() <= _LEAST_NAMED_SHARE * self.others))


@record
class _Table:
    """A column's noisy counts by hash, less what an ordinary cell holds, and the deviation of such a cell's count."""

    counts: Floats
    spread: float
    background: float

    @staticmethod
    def of(totals: Floats, noise: float) -> "_Table":
        """Where thousands of rare values fill every cell, they count as further noise."""
        lower, median = np.quantile(totals, [0.16, 0.5]).tolist()
        background = max(median, 0.0)
        return _Table(totals - background, max(np.sqrt(noise**2 + background), median - lower), background)

    def clear(self) -> Floats:
        """The counts of the cells that clearly hold rows."""
        return np.asarray(self.counts[self.counts > _CLEAR * self.spread])


@record
class _Column:
    """What the first count shows of a column.

    Attributes
    ----------
    first
        The first table.
    values, units
        The distinct values at each site, added up, and the units that hold them.
    longest
        A bound on a value's bytes.
    most, keeps_all
        The most values to name, and whether rare ones are named too.
    second_size, recount_size
        The cells of the second table, and of the recount if the column has one.
    """

    first: _Table
    values: float
    units: float
    longest: int
    most: int
    keeps_all: bool
    second_size: int
    recount_size: int = 0

    @property
    def are_unique(self) -> bool:
        """Whether there are too many values for a list of answers, and hardly any repeats at its site."""
        return self.values > _MOST_ANSWERS and self.units < _ROWS_OF_A_UNIQUE_VALUE * self.values


@record
class _Rule:
    """Which values of a column are named: none of `identifiers`, and else those with `cutoff` in the `second` table.

    About `among` rare values could pass by chance. `offers` bounds the texts that the sites will offer. `recounted`
    says which cells of the recount reach the floor.
    """

    second: _Table
    recounted: Booleans
    cutoff: float
    among: float
    identifiers: bool
    offers: int


class _OwnValues(NamedTuple):
    """A site's values of one column: each row's code, and each code's key, its units, and whether it may leave."""

    codes: Integers
    keys: list[str]
    units: Integers
    allowed: Booleans


def message_sizes(levels: Sequence[int]) -> list[int]:
    """Estimate the numbers that a site sends in each round of `count_levels`, for columns of so many levels."""
    second = sum(_sized(_CELLS_FOR_A_VALUE * own, len(levels)) for own in levels)
    chunks = _OFFERS_OF_A_VALUE * (sum(levels) + _UNITS_OF_A_RARE_VALUE * len(levels)) * 2
    return [_sized(_FIRST_CELLS, len(levels)) * len(levels), second, _FEWEST_CELLS + union_size(chunks)]


def count_levels(
    site: Site,
    table: Table,
    groups: Groups,
    columns: Sequence[str],
    own_floor: int,
    most: int | Callable[[], int],
    floor: Floor,
    keep_all: Collection[str] = (),
    classes: Collection[str] = (),
    unspelled: Collection[str] = (),
) -> list[Levels]:
    """Name and count each column's common values, in three rounds.

    Parameters
    ----------
    site, table
        This site, and its rows.
    groups
        Each row's group, if the run has groups.
    columns
        The columns to count.
    own_floor
        The fewest of this site's own units that must hold a value before it is counted at all.
    most
        The most values to name in a column, or a function that agrees that number in one round.
    floor
        The fewest units that a named value may stand for. With a floor of 1, every value is named.
    keep_all
        The columns whose every value is named, whatever the floor.
    classes
        The columns that are targets. They may have more than `MOST_LEVELS` values, and rarer ones.
    unspelled
        The columns whose keys will do for their spellings.

    Returns
    -------
    list of Levels
        The same at every site, and in the order of the columns.

    Examples
    --------
    >>> from hedgerow.data.table import load_table
    >>> from hedgerow.settings import Settings
    >>> table = load_table(pd.DataFrame({"ward": ["West", "East", "EAST", "East", "West", "West", "X"]}), Settings())
    >>> [ward] = count_levels(Site.alone("north"), table, None, ["ward"], own_floor=1, most=10, floor=Floor(3))
    >>> ward.spellings, ward.counts.tolist(), ward.has_others
    (('East', 'West'), [3.0, 3.0], True)
    """
    counter = _Counter(site, table, groups, columns, own_floor, floor, keep_all, classes, unspelled)
    first = site.shared(counter.count_first, most)
    return counter.name(first, site.shared(counter.count_again, first))


@dataclass(frozen=True)
class _Counter:
    """One site's part in the three rounds. `count_levels` describes the attributes."""

    site: Site
    table: Table
    groups: Groups
    columns: Sequence[str]
    own_floor: int
    floor: Floor
    keep_all: Collection[str]
    classes: Collection[str]
    unspelled: Collection[str]

    def count_first(self, most: int | Callable[[], int]) -> list[_Column]:
        def own_counts(name: str) -> Integers:
            own = self._own(name)
            cells = _by_hash(own.keys, own.units * own.allowed, "first", _sized(_FIRST_CELLS, len(self.columns)))
            if self.groups is None or self._wants_all(name):
                return np.append(cells, [len(own.keys), own.units.sum()])
            shares = np.bincount(own.codes + 1, 1 / group_sizes(self.groups), len(own.keys) + 1)[1:]
            return np.append(cells, np.rint([shares.clip(max=1).sum(), shares.sum()]))  # a group adds 1 at most

        def are_longer(name: str) -> Booleans:
            keys = self._witnessed(name)
            return np.asarray(max(map(len, map(_encoded, keys)), default=0) > _LENGTHS[:-1])

        site = self.site
        totals, longer, most_values = site.together(
            lambda: sum_units(site, "counts by hash", None, lambda: list(map(own_counts, self.columns))),
            lambda: site.anywhere("long values", lambda: np.array(list(map(are_longer, self.columns)))),
            most if callable(most) else lambda: most,
        )
        found = []
        for name, total, own_longer in zip(self.columns, totals, longer, strict=True):
            values, units = total[-2:].tolist()
            keeps_all = self._wants_all(name) and most_values >= MOST_LEVELS and values <= _MOST_KEPT_WHOLE
            first = _Table.of(total[:-2], count_noise(site))
            cap = most_values if name in self.classes else min(most_values, MOST_LEVELS)
            size = _sized(_CELLS_FOR_A_VALUE * len(first.clear()) + 2 * _FIRST_CELLS * first.background, len(totals))
            column = _Column(first, values, units, int(_LENGTHS[own_longer.sum()]), cap, keeps_all, size)
            thin = units - first.clear().sum()
            may_doubt = name in self.classes and count_noise(site) and not self._wants_all(name)
            if may_doubt and thin <= self._most_recounted and not column.are_unique:
                column = replace(column, recount_size=_sized(_CELLS_FOR_A_VALUE * thin / 3, len(totals)))
            found.append(column)
        return found

    def count_again(self, columns: list[_Column]) -> list[_Rule]:
        def own_counts(name: str, column: _Column) -> Integers:
            own = self._own(name)
            counted = own.allowed & self._pass_first(own.keys, column)
            return _by_hash(own.keys, own.units * counted, "second", column.second_size)

        def own_recount(name: str, column: _Column) -> Integers:
            if not column.recount_size:
                return np.zeros(0, np.int64)
            own = self._own(name)
            counted = own.allowed & self._are_in_doubt(own.keys, column)
            return _by_hash(own.keys, own.units * counted, "recount", column.recount_size)

        def recount() -> list[Integers]:
            if not any(column.recount_size for column in columns):
                return [np.zeros(0, np.int64) for _ in columns]
            return self.site.sum(_RECOUNT, lambda: list(map(own_recount, self.columns, columns)))

        totals, recounts = self.site.together(
            lambda: sum_units(self.site, "counts by hash", None, lambda: list(map(own_counts, self.columns, columns))),
            recount,
        )
        tables = [_Table.of(total, count_noise(self.site)) for total in totals]
        return list(map(self._rule, self.columns, columns, tables, recounts))

    def name(self, columns: list[_Column], rules: list[_Rule]) -> list[Levels]:
        site, places = self.site, range(len(columns))

        def own_offers() -> Iterator[bytes]:
            for place in places:
                for offer in self._offers(self.columns[place], columns[place], rules[place]):
                    yield _encoded(json.dumps([place, *offer], ensure_ascii=False, separators=(",", ":")))

        def unnamed(place: int) -> Booleans:
            return np.isnan(self._counts_of(self._own(self.columns[place]).keys, columns[place], rules[place]))

        def has_unnamed(place: int) -> bool:
            keys = self._witnessed(self.columns[place])
            return bool(np.isnan(self._counts_of(keys, columns[place], rules[place])).any())

        def own_counts(place: int) -> Integers:
            return self._last_counts(self.columns[place], unnamed(place), columns[place].second_size)

        chunks = [
            rule.offers * chunks_in(_OFFER_BYTES + column.longest * (1 if name in self.unspelled else 2))
            for name, column, rule in zip(self.columns, columns, rules, strict=True)
        ]
        release = Release("names that reach the floor", "names", exact="names that noisy counts have shown common")
        texts, totals, has_others = site.together(
            lambda: union(site, release, own_offers, sum(chunks)),
            lambda: sum_units(site, "counts of named values", self.groups, lambda: list(map(own_counts, places))),
            lambda: site.anywhere("unnamed values", lambda: np.array(list(map(has_unnamed, places)))),
        )
        offers = defaultdict(list)
        for place, *offer in (json.loads(text.decode("utf-8", "surrogatepass")) for text in texts):
            offers[place].append(offer)
        return [self._levels(columns[at], rules[at], offers[at], totals[at], bool(has_others[at])) for at in places]

    def _own(self, name: str) -> _OwnValues:
        codes, keys = self.table.keys(name)
        units = count_units(codes, len(keys), self.groups)
        return _OwnValues(codes, keys, units, Floor(self.own_floor).is_large(units) & _are_short(keys))

    def _witnessed(self, name: str) -> list[str]:
        """The values from which the site answers a yes-or-no question about a column."""
        return witnesses(self.table, name).keys(name)[1]

    @property
    def _most_recounted(self) -> int:
        settings = self.table.settings
        is_a_choice = settings.where or settings.derive or settings.estimates_effects
        return _MOST_RECOUNTED_OF_A_CHOICE if is_a_choice else _MOST_RECOUNTED

    def _wants_all(self, name: str) -> bool:
        return name in self.keep_all or not self.floor.is_small(1)

    def _are_in_doubt(self, keys: list[str], column: _Column) -> Booleans:
        """Say which values are recounted. Most of those that one row holds fall short, so a guess at one is unsure."""
        counts = _look_up(column.first.counts, keys, "first")
        is_sure = self.floor.is_large(counts, column.first.spread, _MOST_RECOUNTED)
        return self.floor.is_large(counts + 1) & ~is_sure & (column.recount_size > 0)

    def _pass_first(self, keys: list[str], column: _Column) -> Booleans:
        counts, crowding = _look_up(column.first.counts, keys, "first"), column.first.spread - count_noise(self.site)
        return column.keeps_all | self.floor.is_large(counts, crowding) | self._are_in_doubt(keys, column)

    def _rule(self, name: str, column: _Column, second: _Table, recount: Integers) -> _Rule:
        falling, cutoff = np.sort(second.clear())[::-1], -np.inf
        if len(falling) > column.most and not (column.keeps_all and name in self.classes):
            cutoff = falling[column.most - 1]
            cutoff += np.count_nonzero(falling >= cutoff) > _ROOM_FOR_TIES * column.most
        among = 1 + max(column.units - falling.sum(), 0) / _UNITS_OF_A_RARE_VALUE
        rows_each = _ROWS_OF_A_RARE_CLASS if name in self.classes else _ROWS_OF_A_PERSON
        identifiers = name not in self.keep_all and _look_like_identifiers(column, second, rows_each)
        just_under = np.count_nonzero(self.floor.is_small(recount) & self.floor.is_large(recount + 1))
        recounted = self.floor.is_large(recount - (just_under > _MOST_JUST_UNDER))
        if column.keeps_all:
            offers = max(column.values, 0) + _OFFERS_OF_A_VALUE * (len(falling) + _CLEAR * second.spread)
        else:
            named = min(len(falling), _ROOM_FOR_TIES * column.most) + recounted.sum()
            offers = _OFFERS_OF_A_VALUE * (named + 2 * second.spread)
        return _Rule(second, recounted, float(cutoff), among, identifiers, 0 if identifiers else int(offers))

    def _counts_of(self, keys: list[str], column: _Column, rule: _Rule) -> Floats:
        """Estimate the network's units of some values from their two cells, with NaN for those that are not named."""
        first, second = _look_up(column.first.counts, keys, "first"), _look_up(rule.second.counts, keys, "second")
        noise = np.hypot(column.first.spread, rule.second.spread)
        agree = np.abs(first - second) <= _CLEAR * noise  # or else the greater cell holds another value too
        counts = np.where(agree, (first + second) / 2, np.minimum(first, second))
        is_large = np.where(
            agree,
            self.floor.is_large(counts, noise / 2, rule.among),
            self.floor.is_large(counts, rule.second.spread, rule.among),
        )
        if column.recount_size:
            in_doubt = self._are_in_doubt(keys, column)
            is_large = np.where(in_doubt, rule.recounted[_cells_of(keys, "recount", column.recount_size)], is_large)
            counts = np.where(in_doubt, self.floor.at_least(counts), counts)
        is_named = column.keeps_all | (is_large & self._pass_first(keys, column))
        return np.where(is_named & (second >= rule.cutoff) & _are_short(keys) & (not rule.identifiers), counts, np.nan)

    def _offers(self, name: str, column: _Column, rule: _Rule) -> Iterator[tuple[str, str | None, float | None]]:
        """The key and spelling of each value that this site names, and the rank of each that its file declares."""
        own, ranks = self._own(name), self.table.remarks.ranks.get(name_key(name), {})
        counts = self._counts_of(own.keys, column, rule)
        # Some site has an equal share of the rows. The others say nothing, which keeps a lone row's value at its site.
        share = 0 if column.keeps_all else (counts - _CLEAR * rule.second.spread) / (2 * self.site.count)
        spellings = self._spellings(name, own.codes, np.ones(len(own.codes), np.int64))
        commonest = dict(sorted(spellings, key=lambda pair: (spellings[pair], -len(pair[1]), pair[1])))
        for code in np.flatnonzero(own.allowed & ~np.isnan(counts) & (own.units >= share)).tolist():
            spelling = commonest.get(code, own.keys[code])
            yield own.keys[code], spelling if len(_encoded(spelling)) <= 2 * column.longest else own.keys[code], None
        for key, count in zip(ranks, self._counts_of(list(ranks), column, rule), strict=True):
            if not np.isnan(count):
                yield key, None, float(ranks[key])

    def _spellings(self, name: str, codes: Integers, weights: Integers) -> dict[tuple[int, str], float]:
        """The weights of this site's rows by their code and spelling. A row with a negative code is left out."""
        if name in self.unspelled:
            return {}
        column = self.table[name]
        places, written = pd.factorize(column if column.dtype.kind == "O" else words(self.table.as_written(name)))
        counted = (codes >= 0) & (places >= 0)
        in_pair, pairs = pd.factorize(codes[counted] * len(written) + places[counted])
        totals, texts = np.bincount(in_pair, weights[counted]).tolist(), list(map(str, written))
        return {
            (pair // len(texts), texts[pair % len(texts)]): own
            for pair, own in zip(pairs.tolist(), totals, strict=True)
        }

    def _last_counts(self, name: str, unnamed: Booleans, size: int) -> Integers:
        """The named rows by the hashes of spelling and key; the unnamed rows; the missing ones; the unnamed values."""
        own, weights = self._own(name), row_weights(self.groups, len(self.table))
        by_code = np.bincount(own.codes + 1, weights, len(own.keys) + 1)
        spellings = self._spellings(name, np.where(np.append(unnamed, True)[own.codes], -1, own.codes), weights)
        cells = _by_hash([text for _, text in spellings], np.array(list(spellings.values())), "spelling", size)
        if self.groups is not None:  # the first two tables count a group in full at each of its values
            cells += _by_hash(own.keys, by_code[1:] * ~unnamed, "share", size)
        one_each = np.minimum(by_code[1:], weights.max(initial=0))
        is_read = self.groups is not None or name not in self.unspelled
        return np.concatenate([cells if is_read else [], [by_code[1:] @ unnamed, by_code[0], one_each @ unnamed]])

    def _levels(self, column: _Column, rule: _Rule, offers: list[list[Any]], total: Floats, has_others: bool) -> Levels:
        cells, (others, missing, unnamed_values) = total[:-3], total[-3:].tolist()
        spellings, ranks = defaultdict(list), defaultdict(list)
        for key, spelling, rank in offers:
            if spelling is None:
                ranks[key].append(rank)
            else:
                spellings[key].append(spelling)
        named = sorted(spellings)
        counts = self._counts_of(named, column, rule)
        if self.groups is not None:
            counts = np.minimum(_look_up(cells, named, "share"), counts + _CLEAR * rule.second.spread)

        # Ties at the cap can be broken only now, since before the names were known their order followed a hash.
        kept, cut = (np.sort(part) for part in np.split(np.argsort(-counts, kind="stable"), [column.most]))
        keys = tuple(named[place] for place in kept)
        own_order = []
        if ranks.keys() & keys:
            own_order = sorted(in_order(keys), key=lambda place: np.mean(ranks.get(keys[place], np.inf)))
        return Levels(
            keys=keys,
            spellings=tuple(_commonest(spellings[key], cells) for key in keys),
            counts=np.maximum(counts[kept], 0),
            own_order=tuple(own_order),
            has_others=has_others or len(cut) > 0,
            others=float(others * has_others + counts[cut].sum()),
            missing=missing,
            unnamed_values=unnamed_values * has_others + len(cut),
            identifiers=rule.identifiers,
        )


def _sized(cells: float, columns: int) -> int:
    """The size of a table that should have so many cells, in a message for so many columns."""
    return int(min(np.clip(cells, _FEWEST_CELLS, _MOST_CELLS), _CELLS_IN_A_MESSAGE // max(columns, 1)))


def _look_like_identifiers(column: _Column, second: _Table, rows_each: int) -> bool:
    """Whether nearly every value occurs once, or there are many and all are rare, as the names of patients are."""
    clear, units = second.clear(), column.units
    # Among many tiny sites, each value counts at so many that `column.values` alone would mislead.
    few_repeat = 2 * clear[clear > _ROWS_OF_A_PERSON].sum() < units
    if few_repeat and column.are_unique:
        return True
    values = len(clear) + max(units - clear.sum(), 0) / _ROWS_OF_A_HIDDEN_VALUE
    few_are_common = clear[clear > _ROWS_OF_A_COMMON_VALUE].sum() < _COMMON_SHARE * units
    return bool(values >= _MANY_VALUES and units <= rows_each * values and few_are_common)


def _commonest(spellings: list[str], cells: Floats) -> str:
    """The spelling that most units use. The shorter wins a tie."""
    if len(spellings) == 1:
        return spellings[0]
    counts = dict(zip(spellings, _look_up(cells, spellings, "spelling").tolist(), strict=True))
    return max(spellings, key=lambda spelling: (counts[spelling], -len(spelling), spelling))


def _cells_of(texts: Sequence[str], table: str, size: int) -> Integers:
    """The hash is fixed, and not seeded, so that a run which is repeated gives no fresh noise to average."""
    hashes = hash_array(np.array(list(map(_encoded, texts)), dtype=object), hash_key=table.ljust(16), categorize=False)
    return np.asarray(hashes % np.uint64(size), np.int64)


def _by_hash(texts: Sequence[str], counts: Floats | Integers, table: str, size: int) -> Integers:
    return np.bincount(_cells_of(texts, table, size), counts, size).astype(np.int64)


def _look_up(counts: Floats, texts: Sequence[str], table: str) -> Floats:
    return np.asarray(counts[_cells_of(texts, table, len(counts))])


def _are_short(keys: Sequence[str]) -> Booleans:
    return np.array([len(_encoded(key)) <= _LENGTHS[-1] for key in keys], dtype=bool)


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
