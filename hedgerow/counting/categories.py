"""Count the values of categorical columns over the network, and name only those that reach the floor.

The schema, the cohort table and the scores by subgroup all take the same three sums:

1. The sites sum how many distinct values they hold (`CategoryCounter.extent`), which sizes the next sum.
2. They sum their counts under the values' *fingerprints*, which are hashes under a secret that the coordinator lacks
   (`CategoryCounter.count`). From those totals, every site chooses the same values (`CategoryCounts.choose`).
3. They sum the names of the chosen values (`CategoryCounter.names`). Under masking, nobody learns who holds them.

Values are compared by their *keys* (`value_key`), in which `Yes` and `yes.` are the same. Where a value is shown to
people, its *spellings* are counted too, and the commonest is used.

The floor counts *units*, which are rows or, under `--group`, groups.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from hedgerow.data.cells import in_order, name_key, value_key, words
from hedgerow.data.encoding import MISSING, OTHER
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Groups, count_units
from hedgerow.errors import BadInput
from hedgerow.exchange import sketch
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.exchange.sketch import Fingerprint
from hedgerow.storage.records import Booleans, Integers, record

# These two bound the size of the table of fingerprints.
_MOST_VALUES_AT_A_SITE = 4096  # in one column
_MOST_VALUES_IN_ALL = 500_000

_ROOM_FOR_TIES = 4  # values that tie with the last one wanted are named too, up to so many times the number wanted
_SPELLINGS_OF_A_VALUE = 4  # on average, such as Yes, yes, YES and yes.
_RANK_STEPS, _HIGHEST_RANK = 100, 1e9  # ranks are summed as whole numbers, of hundredths
_LEAST_NAMED_SHARE = 0.05  # of the unnamed rows. With fewer named ones, the levels say next to nothing of a column.

# Identifiers that occur once: there are too many values for a list of answers, and hardly any repeats.
_MOST_ANSWERS, _ROWS_OF_A_UNIQUE_VALUE = 20, 1.2
# Identifiers that repeat: there are many values, each in a few rows, and few rows hold a value that is common.
_MANY_VALUES, _ROWS_OF_A_PERSON, _ROWS_OF_A_COMMON_VALUE, _COMMON_SHARE = 50, 6, 18, 0.1


@record
class ValueCounts:
    """The network's counts of one column's keys, or of its spellings, with the commonest first.

    Attributes
    ----------
    fingerprints
        The fingerprint of each value.
    unit_counts
        The units that hold each value.
    withheld_values
        The values that sites kept out of the count, as their policies ask. Each site's are added up.
    withheld_units
        The units that hold those.
    """

    fingerprints: Integers
    unit_counts: Integers
    withheld_values: int
    withheld_units: int

    @property
    def units(self) -> int:
        """The units that have a value, whether it was counted or withheld."""
        return int(self.unit_counts.sum()) + self.withheld_units

    @property
    def distinct(self) -> int:
        """About how many values there are.

        A value that several sites withheld is counted at each, so those count only if they hold most of the rows.
        """
        mostly_withheld = self.withheld_units > self.unit_counts.sum()
        return len(self.unit_counts) + (self.withheld_values if mostly_withheld else 0)

    @property
    def look_like_identifiers(self) -> bool:
        """Whether nearly every value occurs once, or there are many and all are rare, as the names of patients are."""
        distinct, units = self.distinct, self.units
        if distinct > _MOST_ANSWERS and units < _ROWS_OF_A_UNIQUE_VALUE * distinct:
            return True
        in_common_values = int(self.unit_counts[self.unit_counts > _ROWS_OF_A_COMMON_VALUE].sum())
        all_are_rare = units <= _ROWS_OF_A_PERSON * distinct and in_common_values / _COMMON_SHARE < units
        return distinct >= _MANY_VALUES and all_are_rare

    def least_to_name(self, floor: int, most: int) -> int:
        """Return the units that a value needs to reach the floor and be among the `most` commonest, or tie with one."""
        least = floor
        if len(self.unit_counts) > most:
            least = max(floor, int(self.unit_counts[most - 1]))
        too_many_ties = np.count_nonzero(self.unit_counts >= least) > _ROOM_FOR_TIES * most
        return least + 1 if too_many_ties else least


@record
class ChosenValues:
    """The values of one column that will be named, with the commonest first.

    Attributes
    ----------
    keys
        The fingerprints of their keys.
    unit_counts
        The units that hold each.
    spellings
        The fingerprints of the spellings that will be named.
    others
        The units that hold any other value.
    identifiers
        Whether the column seems to hold identifiers, so that no value was chosen.
    """

    keys: Integers
    unit_counts: Integers
    spellings: Integers
    others: int
    identifiers: bool = False

    def unnamed(self, identifiers: bool = False) -> "ChosenValues":
        """Return the same column with none of its values to be named."""
        others = self.others + int(self.unit_counts.sum())
        return ChosenValues(self.keys[:0], self.unit_counts[:0], self.spellings[:0], others, identifiers)


@record
class CategoryCounts:
    """The network's counts of one column, by key and by spelling. The latter are empty unless they were asked for."""

    keys: ValueCounts
    spellings: ValueCounts

    def choose(self, floor: int, most: int) -> ChosenValues:
        """Choose the `most` commonest values that reach the floor, with any that tie with those."""
        least = self.keys.least_to_name(floor, most)
        chosen = self.keys.unit_counts >= least
        unit_counts = self.keys.unit_counts[chosen]
        # A spelling needs as many units as a value does, or it could name a value that was not chosen.
        least_spelled = self.spellings.least_to_name(least, _SPELLINGS_OF_A_VALUE * most)
        spellings = self.spellings.fingerprints[self.spellings.unit_counts >= least_spelled]
        others = self.keys.units - int(unit_counts.sum())
        return ChosenValues(self.keys.fingerprints[chosen], unit_counts, spellings, others)

    def choose_unless_identifiers(self, floor: int, most: int) -> ChosenValues:
        """Choose as `choose` does, but nothing from a column that looks like identifiers."""
        chosen = self.choose(floor, most)
        return chosen.unnamed(identifiers=True) if self.keys.look_like_identifiers else chosen


@record
class ValueNames:
    """What one column's chosen values are called.

    Attributes
    ----------
    spellings
        How most rows spell each key, in the order in which the values were chosen. A value whose every
        spelling is under the floor is spelled as its key.
    ranks
        Where the sites' files put each key, for those that any file gives a place of its own.
    """

    spellings: dict[str, str]
    ranks: dict[str, float]

    @property
    def keys(self) -> list[str]:
        return list(self.spellings)

    def own_order(self, keys: Sequence[str]) -> list[int]:
        """Return the places of some keys in the files' order, with any others last, or nothing if they have none."""
        if not any(key in self.ranks for key in keys):
            return []
        return sorted(in_order(keys), key=lambda place: self.ranks.get(keys[place], np.inf))

    def order(self, keys: Sequence[str]) -> list[int]:
        """Return the places of some keys in the order to show them: the files' own, or else as they sort."""
        return self.own_order(keys) or in_order(keys)

    def by_place(self) -> dict[int, str]:
        """Return each value's spelling by its place among the chosen, in the order to show them."""
        keys = self.keys
        return {place: self.spellings[keys[place]] for place in self.order(keys)}


def are_too_rare(named: int, unnamed: int) -> bool:
    """Say whether so few of a column's rows hold a named value that the column is of no use."""
    return named <= _LEAST_NAMED_SHARE * unnamed


class _Question(NamedTuple):
    """A column whose keys, or whose spellings, are counted. A fingerprint includes the place of its question."""

    column: str
    asks_spellings: bool


class _OwnValues(NamedTuple):
    """One site's answer to a question: each row's code, and each code's text, its units, and whether it may leave."""

    codes: Integers
    texts: list[bytes]
    unit_counts: Integers
    offered: Booleans


@dataclass(frozen=True)
class CategoryCounter:
    """One site's part in counting and naming the values of some columns.

    Attributes
    ----------
    site
        This site.
    table
        Its rows.
    groups
        Each row's group, if the run has groups.
    columns
        The columns to count. Every list that a method takes or returns is in their order.
    own_floor
        The fewest of this site's own units that must hold a value before it is counted at all.
    secret
        The sites' shared key to the fingerprints. `extent` does not need it.
    unspelled
        The columns whose keys will do, so that their spellings are not counted.
    """

    site: Site
    table: Table
    groups: Groups
    columns: Sequence[str]
    own_floor: int
    secret: bytes = b""
    unspelled: Collection[str] = ()

    def extent(self) -> Integers:
        """Return this site's term of the first sum: the values that it counts, and those and their units withheld."""
        sizes = []
        for question in self._questions:
            own = self._own_values(question)
            withheld = ~own.offered
            sizes.append([own.offered.sum(), withheld.sum(), own.unit_counts[withheld].sum()])
        return np.array(sizes, np.int64).reshape(-1, 3)

    def count(self, extent: Integers) -> list[CategoryCounts]:
        """Count every column's values in one exchange, in which no name leaves the site.

        Parameters
        ----------
        extent
            The sum of every site's `extent`.

        Raises
        ------
        BadInput
            If the sites hold more values than a message has room for.
        """
        questions, values = self._questions, int(extent[:, 0].sum())
        if values > _MOST_VALUES_IN_ALL:
            widest = questions[int(extent[:, 0].argmax())].column
            raise BadInput(
                f"The sites hold too many categories to count, most in {widest!r}. Leave it out with --ignore."
            )

        def own_table() -> Integers:
            counts = {fingerprint: units for fingerprint, _, units in self._offered()}
            return sketch.encode(self.secret, counts, sketch.cells_for(values))

        total = self.site.sum(Release("counts of hashed values", "counts"), own_table)
        by_question: dict[int, dict[Fingerprint, int]] = defaultdict(dict)
        for fingerprint, units in sketch.decode(self.secret, total, len(questions)).items():
            by_question[fingerprint.column][fingerprint] = units
        answers = {
            question: _commonest_first(by_question[place], *extent[place, 1:].tolist())
            for place, question in enumerate(questions)
        }
        not_asked = _commonest_first({}, 0, 0)
        return [
            CategoryCounts(answers[_Question(name, False)], answers.get(_Question(name, True), not_asked))
            for name in self.columns
        ]

    def choose(self, extent: Integers, most: int) -> list[ChosenValues]:
        """Count the values, and choose each column's `most` commonest under the run's floor. Identifiers get none."""
        floor = self.table.settings.min_category_count
        return [counts.choose_unless_identifiers(floor, most) for counts in self.count(extent)]

    def names(self, chosen: Sequence[ChosenValues]) -> list[ValueNames]:
        """Learn what each column's chosen values are called, in one exchange."""
        wanted = [Fingerprint(*row) for own in chosen for row in (*own.keys.tolist(), *own.spellings.tolist())]

        def own_names() -> tuple[Integers, Integers]:
            held = {fingerprint: (text, units) for fingerprint, text, units in self._offered()}
            texts = sketch.spell((each.length, *held.get(each, (b"", 0))) for each in wanted)
            declared = dict(self._declared_ranks())
            ranks = [(1, declared[each]) if each in declared else (0, 0) for each in wanted]
            return texts, np.array(ranks, np.int64).reshape(-1, 2)

        texts, ranks = self.site.sum(Release("names that reach the floor", "names"), own_names)
        answers = zip(sketch.read(texts, [each.length for each in wanted]), ranks.tolist(), strict=True)
        found = []
        for own in chosen:
            keys = list(islice(answers, len(own.keys)))
            commonest = _commonest_spellings({text: units for (text, units), _ in islice(answers, len(own.spellings))})
            spellings = {key: commonest.get(key, key) for (key, _), _ in keys}
            mean_ranks = {key: rank / files for (key, _), (files, rank) in keys if files}
            found.append(ValueNames(spellings, mean_ranks))
        return found

    def codes(self, place: int, chosen: ChosenValues) -> Integers:
        """Return each row's place among the chosen values of the column at `place`, or MISSING or OTHER."""
        codes, keys = self.table.keys(self.columns[place])
        places = {Fingerprint(*row): at for at, row in enumerate(chosen.keys.tolist())}
        by_code = [places.get(sketch.fingerprint(self.secret, place, _encoded(key)), OTHER) for key in keys]
        return np.array([*by_code, MISSING], np.int64)[codes]

    @property
    def _questions(self) -> list[_Question]:
        """The keys come first, so that their question has the place of its column."""
        spellings = [_Question(name, True) for name in self.columns if name not in self.unspelled]
        return [*(_Question(name, False) for name in self.columns), *spellings]

    def _declared_ranks(self) -> Iterator[tuple[Fingerprint, int]]:
        """Where this site's file puts each level that it declares, whether or not any row holds it."""
        for place, name in enumerate(self.columns):
            for key, rank in self.table.remarks.ranks.get(name_key(name), {}).items():
                text = _encoded(key)
                if len(text) <= sketch.LONGEST_TEXT:
                    steps = round(_RANK_STEPS * min(max(rank, -_HIGHEST_RANK), _HIGHEST_RANK))
                    yield sketch.fingerprint(self.secret, place, text), steps

    def _offered(self) -> Iterator[tuple[Fingerprint, bytes, int]]:
        """The fingerprint, text and units of every value that this site lets be counted."""
        for place, question in enumerate(self._questions):
            own = self._own_values(question)
            for code in np.flatnonzero(own.offered):
                text = own.texts[code]
                yield sketch.fingerprint(self.secret, place, text), text, int(own.unit_counts[code])

    def _own_values(self, question: _Question) -> _OwnValues:
        if question.asks_spellings:
            column = self.table[question.column]
            is_text = column.dtype.kind == "O"
            codes, written = pd.factorize(column if is_text else words(self.table.as_written(question.column)))
            values = list(written)
        else:
            codes, values = self.table.keys(question.column)
        texts = [_encoded(value) for value in values]
        unit_counts = count_units(codes, len(texts), self.groups)
        lengths = np.array([len(text) for text in texts])
        offered = (unit_counts >= self.own_floor) & (lengths <= sketch.LONGEST_TEXT)
        offered[np.argsort(-unit_counts, kind="stable")[_MOST_VALUES_AT_A_SITE:]] = False
        return _OwnValues(codes, texts, unit_counts, offered)


def _encoded(value: object) -> bytes:
    return str(value).encode("utf-8", "surrogatepass")


def _commonest_first(counts: dict[Fingerprint, int], withheld_values: int, withheld_units: int) -> ValueCounts:
    ordered = sorted(counts, key=lambda fingerprint: (-counts[fingerprint], fingerprint))
    fingerprints = np.array(ordered, np.int64).reshape(-1, len(Fingerprint._fields))
    unit_counts = np.array([counts[fingerprint] for fingerprint in ordered], np.int64)
    return ValueCounts(fingerprints, unit_counts, withheld_values, withheld_units)


def _commonest_spellings(unit_counts: dict[str, int]) -> dict[str, str]:
    """The spelling of each key that most units use. The shorter wins a tie."""
    best_last = sorted(unit_counts, key=lambda spelling: (unit_counts[spelling], -len(spelling), spelling))
    return {value_key(spelling): spelling for spelling in best_last}
