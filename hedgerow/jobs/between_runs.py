"""Search for people whom the totals of a new run and of earlier ones would single out together.

`disclosure/differences.py` has the mathematics, and `earlier_runs.py` chooses what is compared. A pass has four steps:

1. The sites add up the spans of their common patterns, which give the relations between the totals.
2. Each takes its own span out again. They add up the relations that are then left, which are those that a site could
   use once it has subtracted its own rows.
3. They learn whether any of these relations holds somebody who is not hidden, but not where, nor how many.
4. If so, they find the kinds of people who are spread over the sites (`crowds.py`). The next pass takes them as
   common.
"""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hedgerow.disclosure.differences import Crowd, Patterns, Relations, RowSet, relations_of
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.crowds import are_spread
from hedgerow.storage.records import Booleans, Integers, record

_MOST_PASSES = 3
_ALL_BUCKETS, _FEWEST_BUCKETS, _MOST_BUCKETS = 2**15, 128, 512  # for the kinds of people: in all, and in one aspect
_OVERLAP = Release("how the runs overlap", "counts", exact="only which totals of many people follow from others")
_WITHOUT_ONE = Release("how they overlap without a site", "counts", exact=_OVERLAP.exact)


@record
class Overlap:
    """What a search has found.

    Attributes
    ----------
    relations
        Those among the network's totals, for each aspect.
    singles_out
        Whether somebody is left between the runs, and not hidden.
    newly_common
        For each aspect, which of this site's listed people the last pass found to be spread. It is None if no site's
        were.
    """

    relations: list[Relations]
    singles_out: bool
    newly_common: list[Booleans] | None = None


@dataclass(frozen=True)
class Search:
    """One search, at one site.

    Attributes
    ----------
    site, crowd
        This site, and the fewest people that are enough.
    sets, first_new
        The sets of rows that the runs have totals of, and the place of the first run that has not yet been let pass.
    patterns
        Gives this site's patterns in each *aspect*, which is one thing that the runs may have totals of.
    counts_rows
        Whether the first aspect is the rows themselves.
    """

    site: Site
    crowd: Crowd
    sets: Sequence[RowSet]
    first_new: int
    patterns: Callable[[], list[Patterns]]
    counts_rows: bool = False

    def run(self) -> Overlap:
        """Take the passes. The first has three rounds, and each further one six."""
        common: list[list[Booleans]] = []
        while True:
            found = self.site.once(self._take_pass, common)
            if found.newly_common is None:
                return found
            common.append(found.newly_common)

    def _take_pass(self, common: list[list[Booleans]]) -> Overlap:
        site, seed = self.site, self.site.once(_new_seed)

        def patterns() -> list[Patterns]:
            if not common:
                return self.patterns()
            return [
                own.with_common(np.any(marks, axis=0)) for own, *marks in zip(self.patterns(), *common, strict=True)
            ]

        def mixtures() -> Integers:
            return np.array([own.mixed([*seed, place]) for place, own in enumerate(patterns())])

        def relations(spans: Sequence[Integers]) -> list[Relations]:
            are_rows = (self.counts_rows and not place for place in range(len(spans)))
            return [relations_of(*pair, self.sets, self.first_new) for pair in zip(spans, are_rows, strict=True)]

        spans = site.sum(_OVERLAP, mixtures)
        exposing = site.sum(_WITHOUT_ONE, lambda: np.array(list(map(Patterns.mixed_relations, spans - mixtures()))))
        overall = site.shared(relations, spans)

        def is_anyone_held() -> Booleans:
            here = patterns()
            at_home = relations([own.hidden(each) for own, each in zip(here, exposing, strict=True)])
            return np.array([any(map(Patterns.is_held, here * 2, overall + at_home))])

        (is_held,) = site.anywhere("whether anyone is singled out", is_anyone_held)
        if not is_held or len(common) + 1 == _MOST_PASSES or site.count == 1:
            return Overlap(overall, bool(is_held))

        size = int(np.clip(_ALL_BUCKETS // len(spans), _FEWEST_BUCKETS, _MOST_BUCKETS))

        def own_counts() -> Integers:
            return np.concatenate([own.count(each, size) for own, each in zip(patterns(), exposing, strict=True)])

        is_spread = are_spread(site, self.crowd, "people between the runs", len(spans) * size, own_counts)
        if not is_spread.any():
            return Overlap(overall, True)
        tables = np.pad(is_spread.reshape(-1, size), ((0, 0), (0, 1)))
        aspects = zip(self.patterns(), exposing, tables, strict=True)
        return Overlap(overall, True, [table[own.buckets(each, size)] for own, each, table in aspects])


def _new_seed() -> list[int]:
    return [secrets.randbits(32) for _ in range(4)]
