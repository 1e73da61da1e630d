"""Learn which values the network holds often enough, before any site names one.

Two exchanges count the values by their fingerprints. A third sums the names of those that passed the floor, so that
under masking nobody learns which sites hold them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from hedgerow.data.cells import in_order, name_key, words
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Groups, count_units
from hedgerow.errors import BadInput
from hedgerow.exchange import sketch
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.exchange.sketch import Fingerprint
from hedgerow.storage.records import Booleans, Integers, record

_MOST_COUNTED = 4096  # by one site in one column
_MOST_IN_ALL = 500_000
_RANK_STEPS, _HIGHEST_RANK = 100, 1e9  # ranks are summed as whole numbers, of hundredths


@dataclass(frozen=True)
class Question:
    """A column whose values are counted: by their keys or, if `spelled`, as they were written."""

    name: str
    spelled: bool = False


@record
class ValueCounts:
    """One column's values, commonest first: their fingerprints, and their holders in the network.

    `withheld` has the number of values, and of holders, that sites kept out under their own policies.
    """

    fingerprints: Integers
    unit_counts: Integers
    withheld: Integers

    @property
    def extent(self) -> tuple[int, int]:
        """About how many values and holders the column has.

        A value that several sites withheld is counted at each, so those count only if they hold most of the rows.
        """
        (values, unit_counts), counted = self.withheld.tolist(), int(self.unit_counts.sum())
        return len(self.unit_counts) + values * (unit_counts > counted), counted + unit_counts

    def commonest(self, floor: int, most: int) -> Integers:
        """The fingerprints that reach the floor and are among the `most` commonest, or tie with those."""
        least = max(floor, self.unit_counts[most - 1] if len(self.unit_counts) > most else 0)
        if np.count_nonzero(self.unit_counts >= least) > 4 * most:
            least += 1
        return np.asarray(self.fingerprints[self.unit_counts >= least])


@record
class Names:
    """A question's chosen values, in the order of their fingerprints.

    `ranks` say where the sites' files put each value, for those that any file gives a place of its own.
    """

    unit_counts: dict[str, int]
    ranks: dict[str, float]

    def own_order(self, keys: Sequence[str]) -> list[int]:
        """The places of some of these values in the files' order, with any others last. Empty if there is no order."""
        if not any(key in self.ranks for key in keys):
            return []
        return sorted(in_order(keys), key=lambda place: self.ranks.get(keys[place], np.inf))

    def order(self, keys: Sequence[str]) -> list[int]:
        """The places of some of these values in the order to show them: the files' own, or else as they sort."""
        return self.own_order(keys) or in_order(keys)


@dataclass(frozen=True)
class Census:
    """One site's part. Each question is known by its place."""

    site: Site
    table: Table
    groups: Groups
    questions: Sequence[Question]
    own_floor: int
    secret: bytes = b""

    def extent(self) -> Integers:
        """For each question: the values that this site counts, and the values and holders that it withholds."""
        sizes = []
        for place in range(len(self.questions)):
            _, _, unit_counts, offered = self._own(place)
            sizes.append([offered.sum(), (~offered).sum(), unit_counts[~offered].sum()])
        return np.array(sizes, np.int64).reshape(-1, 3)

    def count(self, extent: Integers) -> list[ValueCounts]:
        """Every question's counts, in one exchange, given the sum of `extent`."""
        if (values := int(extent[:, 0].sum())) > _MOST_IN_ALL:
            widest = self.questions[int(extent[:, 0].argmax())].name
            raise BadInput(
                f"The sites hold too many categories to count, most in {widest!r}. Leave it out with --ignore."
            )

        def own_table() -> Integers:
            counts = {each: count for place in range(len(extent)) for each, _, count in self._offered(place)}
            return sketch.encode(self.secret, counts, sketch.cells_for(values))

        total = self.site.sum(Release("counts of hashed values", "counts"), own_table)
        found = defaultdict(list)
        for each, count in sketch.decode(self.secret, total, len(extent)).items():
            found[each.column].append((-count, *each))
        rows = [np.array(sorted(found[place]), np.int64).reshape(-1, 5) for place in range(len(extent))]
        return [ValueCounts(own[:, 1:], -own[:, 0], sizes[1:]) for own, sizes in zip(rows, extent, strict=True)]

    def names(self, chosen: Sequence[Integers]) -> list[Names]:
        """The names of each question's chosen fingerprints, in one exchange."""
        wanted = [Fingerprint(*each) for own in chosen for each in own.tolist()]

        def own_names() -> tuple[Integers, Integers]:
            held = {each: (text, count) for place in range(len(chosen)) for each, text, count in self._offered(place)}
            declared = {each: rank for place in range(len(chosen)) for each, rank in self._ranks(place)}
            ranks = [(1, declared[each]) if each in declared else (0, 0) for each in wanted]
            texts = sketch.spell((each.length, *held.get(each, (b"", 0))) for each in wanted)
            return texts, np.array(ranks, np.int64).reshape(-1, 2)

        texts, ranks = self.site.sum(Release("names that reach the floor", "names"), own_names)
        rows = zip(sketch.read(texts, [each.length for each in wanted]), ranks.tolist(), strict=True)
        found = []
        for own in chosen:
            names = Names({}, {})
            for (text, unit_counts), (files, rank) in islice(rows, len(own)):
                names.unit_counts[text] = unit_counts
                if files:
                    names.ranks[text] = rank / files
            found.append(names)
        return found

    def codes(self, place: int, chosen: Integers) -> Integers:
        """Each row's place among the chosen fingerprints, or -1 if its cell is empty, or -2."""
        codes, texts, _, _ = self._own(place)
        places = {Fingerprint(*each): at for at, each in enumerate(chosen.tolist())}
        found = [places.get(sketch.fingerprint(self.secret, place, text), -2) for text in texts]
        return np.array([*found, -1], np.int64)[codes]

    def _ranks(self, place: int) -> Iterator[tuple[Fingerprint, int]]:
        """Where this site's file puts each level that it declares, whether or not any row holds it."""
        question = self.questions[place]
        ranks = {} if question.spelled else self.table.remarks.ranks.get(name_key(question.name), {})
        for key, rank in ranks.items():
            text = key.encode("utf-8", "surrogatepass")
            if len(text) <= sketch.LONGEST_TEXT:
                steps = round(_RANK_STEPS * min(max(rank, -_HIGHEST_RANK), _HIGHEST_RANK))
                yield sketch.fingerprint(self.secret, place, text), steps

    def _offered(self, place: int) -> Iterator[tuple[Fingerprint, bytes, int]]:
        _, texts, unit_counts, offered = self._own(place)
        for code in np.flatnonzero(offered):
            yield sketch.fingerprint(self.secret, place, texts[code]), texts[code], int(unit_counts[code])

    def _own(self, place: int) -> tuple[Integers, list[bytes], Integers, Booleans]:
        """Each row's code, and each code's text, its holders here, and whether this site lets it be counted."""
        question = self.questions[place]
        codes, values = self._spellings(question.name) if question.spelled else self.table.keys(question.name)
        texts = [str(value).encode("utf-8", "surrogatepass") for value in values]
        unit_counts = count_units(codes, len(texts), self.groups)
        offered = (unit_counts >= self.own_floor) & (np.array(list(map(len, texts))) <= sketch.LONGEST_TEXT)
        offered[np.argsort(-unit_counts, kind="stable")[_MOST_COUNTED:]] = False
        return codes, texts, unit_counts, offered

    def _spellings(self, name: str) -> tuple[Integers, list[str]]:
        column = self.table[name]
        codes, values = pd.factorize(column if column.dtype.kind == "O" else words(self.table.as_written(name)))
        return codes, list(values)
