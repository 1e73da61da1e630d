"""Count some columns' values under their hashes, and then learn how the files spell those that reach the floor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hedgerow.data.cells import value_key
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Groups
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema.categories import looks_like_identifiers
from hedgerow.jobs.schema.census import Census, Question, ValueCounts
from hedgerow.storage.records import Integers, record


@record
class Chosen:
    """One column's values that will be named, commonest first: their fingerprints, holders and spellings' fingerprints.

    `others` are the holders of its remaining values. A column of `identifiers` has no value chosen.
    """

    keys: Integers
    unit_counts: Integers
    spellings: Integers
    others: int
    identifiers: bool

    @property
    def unnamed(self) -> "Chosen":
        """The same column, with none of its values to be named."""
        others = self.others + int(self.unit_counts.sum())
        return Chosen(self.keys[:0], self.unit_counts[:0], self.spellings[:0], others, self.identifiers)


@dataclass(frozen=True)
class Naming:
    """One site's part. The sum of `extent` and the sites' secret come first, then `choose`, and then `names`."""

    site: Site
    table: Table
    groups: Groups
    columns: Sequence[str]
    own_floor: int
    secret: bytes = b""

    def extent(self) -> Integers:
        """This site's term of the sum that sizes the table of hashed values."""
        return self._census.extent()

    def choose(self, extent: Integers, most: int) -> list[Chosen]:
        """One exchange, in which no name leaves the site."""
        counts, count = self._census.count(extent), len(self.columns)
        return [self._chosen(*pair, most) for pair in zip(counts[:count], counts[count:], strict=True)]

    def names(self, chosen: Sequence[Chosen]) -> list[list[tuple[int, str]]]:
        """One exchange, which gives each column's names in the order to show them, with their places.

        A value whose every spelling is under the floor is spelled as its key.
        """
        found = self._census.names([*(each.keys for each in chosen), *(each.spellings for each in chosen)])
        columns = []
        for own, spellings in zip(found, found[len(chosen) :], strict=False):
            keys = list(own.unit_counts)
            names = spelled(keys, spellings.unit_counts)
            columns.append([(place, names[place]) for place in own.order(keys)])
        return columns

    def codes(self, place: int, chosen: Chosen) -> Integers:
        """Each row's place among a column's chosen values, or MISSING or OTHER."""
        return self._census.codes(place, chosen.keys)

    @property
    def _census(self) -> Census:
        questions = [Question(name, spelled) for spelled in (False, True) for name in self.columns]
        return Census(self.site, self.table, self.groups, questions, self.own_floor, self.secret)

    def _chosen(self, keys: ValueCounts, spellings: ValueCounts, most: int) -> Chosen:
        floor = self.table.settings.min_category_count
        unit_counts = keys.unit_counts[: len(named := keys.commonest(floor, most))]
        least = (
            unit_counts[-1] if len(keys.unit_counts) > most and len(unit_counts) else 0
        )  # no spelling of a value that is cut
        written = spellings.commonest(max(floor, least), 4 * most)
        chosen = Chosen(
            named, unit_counts, written, keys.extent[1] - int(unit_counts.sum()), looks_like_identifiers(keys)
        )
        return chosen.unnamed if chosen.identifiers else chosen


def spelled(keys: Sequence[str], spellings: Mapping[str, int]) -> list[str]:
    """Each key as most rows spell it."""
    by_rows = sorted(spellings, key=lambda each: (spellings[each], -len(each), each))
    commonest = {value_key(each): each for each in by_rows}
    return [commonest.get(key, key) for key in keys]
