"""Whether the totals of several runs can be added and subtracted so that only a few people are left.

A run has totals over some *sets* of rows: all that it used, and its subgroups. Take one column. Each cell, as a run
read it, has a *pattern*: a 0 or 1 for every set, which says whether that set's total holds it. A combination of the
totals, with coefficients c, holds the cells whose patterns x have x·c ≠ 0.

A site looks for patterns that are *common*: a combination that holds one of them holds `FEWEST_PEOPLE` there. Only a
*relation*, which is a combination that holds no site's common pattern, can therefore single anyone out. The sites learn
the relations by adding up random mixtures of their common patterns, which show their span and no count. A relation that
involves the new run is harmless if it holds nobody at all, as when two runs read the same rows.

A site can subtract its own rows, and so has more relations: those that hold no *other* site's common pattern.

The arithmetic is modulo a prime, so that it is exact.
"""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hedgerow.disclosure.floor import Floor, count_units
from hedgerow.disclosure.readings import Hashes, Reading, renamed_as
from hedgerow.storage.records import AnyArray, Booleans, Integers, record

FEWEST_PEOPLE, FEWEST_APART = 5, 3  # in all, and without any one site

_PRIME = 2**31 - 1
_MOST_MULTIPLES = 2**12  # of the prime, added so that the size of a total does not show how many sites add to it
_CHANCES = 10  # noise lets four people pass for many once in 40 times this


class RowSet(NamedTuple):
    """The rows that a `run` summed or, if `division` is not -1, one `subgroup` of them. All three are places."""

    run: int
    division: int = -1
    subgroup: int = -1


@record
class Relations:
    """The combinations that hold no common pattern.

    Attributes
    ----------
    new
        Those that give a set of a new run from the sets of other runs, one in each column.
    adds
        Whether a new run has a set that no relation gives.
    """

    new: Integers
    adds: bool


@dataclass(frozen=True)
class Patterns:
    """The patterns of one column at one site.

    Attributes
    ----------
    common
        Patterns that span all the common ones, one in each row.
    listed, holders
        Every pattern, once for each person who has it but for no more than a crowd, and those people.
    """

    common: Integers
    listed: Integers
    holders: Integers

    def with_common(self, is_common: Booleans) -> "Patterns":
        """Take some listed patterns as common, since many others in the network differ as they do."""
        return Patterns(_basis(np.vstack([self.common, self.listed[is_common]])), self.listed, self.holders)

    def mixed(self, seed: Sequence[int]) -> Integers:
        """Make a square of random combinations of the common patterns. In a sum of these, only their span shows."""
        return _mixture(self.common, np.random.default_rng(seed))

    @staticmethod
    def mixed_relations(span: Integers) -> Integers:
        """Make such a square of the relations that a span of patterns leaves."""
        return _mixture(_null_space(span)[0].T, np.random.default_rng(secrets.randbits(128)))

    def hidden(self, exposing: Integers) -> Integers:
        """Span the patterns that are hidden here: the common ones, and those that no `exposing` relation holds."""
        return np.vstack([self.common, _null_space(exposing)[0].T])

    def is_held(self, relations: Relations) -> bool:
        """Say whether a relation that involves a new run holds anyone here."""
        return bool((self.listed @ relations.new % _PRIME).any())

    def buckets(self, exposing: Integers, size: int) -> Integers:
        """Give each listed person's bucket, or -1 if no relation holds them. Those who are held alike share one.

        A row of `exposing` is a random relation, so nobody can arrange for two kinds of people to share a bucket.
        """
        residues = self.listed @ (exposing[0] % _PRIME) % _PRIME
        return np.where(residues > 0, residues % size, -1)

    def count(self, exposing: Integers, size: int) -> Integers:
        """Count the people in each of the `buckets`."""
        return count_units(self.buckets(exposing, size), size, self.holders.astype(np.uint64))


@dataclass(frozen=True)
class Crowd:
    """The fewest people that hide one another.

    Attributes
    ----------
    least
        The fewest in all.
    apart
        The fewest that must be left once any one site has subtracted its own, unless nobody is.

    Examples
    --------
    Three sites add their `capped` counts up. The people are *spread* if one of the totals reaches its limit.

    >>> crowd = Crowd.of(3)
    >>> def is_spread(*counts):
    ...     return bool((sum(crowd.capped(np.array([each]), 3) for each in counts) >= crowd.limits).any())
    >>> is_spread(40, 1, 1), is_spread(40, 2, 1), is_spread(2, 2, 1), is_spread(2, 1, 1)
    (False, True, True, False)
    """

    least: int
    apart: int = FEWEST_APART

    @classmethod
    def of(cls, *floors: int) -> "Crowd":
        """Make the crowd that satisfies all these floors."""
        return cls(max(FEWEST_PEOPLE, *floors), max(FEWEST_APART, *floors))

    def is_whole(self, counts: AnyArray) -> Booleans:
        """Say which of one site's counts are a crowd by themselves."""
        return np.asarray(counts >= self.least)

    def is_thin(self, counts: Integers) -> Booleans:
        """Say which of one site's counts are of somebody, and yet no crowd by themselves."""
        return (counts > 0) & ~self.is_whole(counts)

    def as_counts(self, are_crowds: Booleans) -> Integers:
        """Give the fewest people that each of some sets holds, if it is known only which are crowds."""
        return self.least * are_crowds.astype(np.int64)

    @property
    def limits(self) -> Integers:
        """What each total of `capped` counts must reach. No site adds more than the cap, so the rest is the others'."""
        return np.maximum(self._caps + self.apart, self.least)

    def capped(self, counts: Integers, sites: int) -> Integers:
        """Give each of a site's counts under a few caps. Two sites read each other's, so they leave small ones out."""
        return np.minimum((counts * (sites > 2 or counts >= self.apart))[:, None], self._caps).ravel()

    @property
    def _caps(self) -> Integers:
        return np.unique(np.minimum(2 ** np.arange(self.apart.bit_length() + 1), self.apart))

    def is_reached(self, counts: AnyArray, noise: float) -> Booleans:
        """Say which noisy counts of people show a crowd."""
        return Floor(self.least).is_large(counts, noise, _CHANCES)

    def vouch(self, counts: Integers, noise: float) -> Integers:
        """Raise a site's counts that are a crowd by themselves, so that noise does not hide it."""
        enough = 2 * Floor(self.least).threshold(noise, _CHANCES)
        return np.where(self.is_whole(counts), int(enough), counts)

    def patterns(
        self, readings: Sequence[Reading], sets: Sequence[RowSet], people: Integers, columns: Sequence[str]
    ) -> list[Patterns]:
        """Find a site's patterns in everything that the runs may have totals of.

        Parameters
        ----------
        readings, sets
            How each run read the site's rows, and the sets of rows.
        people
            Whose each row is, as a number from 0.
        columns
            The columns to compare.

        Returns
        -------
        list of Patterns
            Those of the rows themselves and then, for each column, those of its filled cells, values and levels.
        """
        membership = np.zeros(len(people), np.int64)
        for reading in readings:
            for codes in (reading.rows, *reading.divisions):
                membership = _crossed(membership, np.where(reading.rows, codes + 1, 0))
        found: dict[bytes, Patterns] = {}

        def of(values: list[AnyArray | None]) -> Patterns:
            versions, version_of = _versions(values)
            if len(versions) == 1:  # all that matters then is where it is filled, which many columns share
                versions = [versions[0] != 0]
            key = hashlib.sha256(b"".join(each.tobytes() for each in [version_of, *versions])).digest()
            if key not in found:
                found[key] = self._sorted_out(*_cells(readings, sets, people, membership, versions, version_of))
            return found[key]

        everyone = np.ones(len(people), bool)
        rows: list[AnyArray | None] = [everyone if reading.counts_rows else None for reading in readings]
        return [of(rows), *map(of, _aspects(readings, columns))]

    def _sorted_out(self, patterns: Integers, pattern_of: Integers, holders: Integers) -> Patterns:
        """Tell the common patterns from the rare. `pattern_of` and `holders` list who has which, each pair once."""
        is_frequent = np.bincount(pattern_of, minlength=len(patterns)) >= self.least
        frequent = _basis(patterns[is_frequent])
        is_listed = pd.Series(pattern_of).groupby(pattern_of).cumcount().to_numpy() < self.least
        listed = patterns[pattern_of[is_listed]], holders[is_listed]
        residues = patterns @ _null_space(frequent)[0] % _PRIME
        is_open = np.asarray(residues.any(axis=1))[pattern_of]
        pattern_of, holders = pattern_of[is_open], holders[is_open]
        # Take away people who span the rest, time after time. A combination that still holds someone afterwards has
        # held one of those who were taken each time, and so a crowd.
        is_left = np.ones(len(holders), bool)
        for _ in range(self.least - 1):
            spanning = _reduced(residues[pattern_of[is_left]].T)[1]
            is_left &= ~np.isin(holders, holders[is_left][spanning])
        common = _basis(np.vstack([frequent, patterns[pattern_of[is_left]]]))
        return Patterns(common, *listed)


def relations_of(span: Integers, counts_rows: bool, sets: Sequence[RowSet], first_new: int) -> Relations:
    """Work out the relations between the sets.

    Parameters
    ----------
    span
        The common patterns, or any combinations of them that have the same span.
    counts_rows
        Whether the patterns are of the rows themselves. A new run of few rows is then a relation by itself.
    sets
        The sets, those of the new runs last. A new set is expressed by the earliest ones that give it.
    first_new
        The place of the first run that has not yet been let pass.
    """
    runs = np.array([each.run for each in sets])
    # What one run's sets give among themselves, such as a subgroup that is too small, is for that run to hide.
    is_used = np.zeros(len(sets), bool)
    for run in np.unique(runs):
        own = np.flatnonzero(runs == run)
        is_used[own[_reduced(span[:, own])[1]]] = True
        is_used[own[0]] |= counts_rows
    used = np.flatnonzero(is_used)
    basis, free = _null_space(span[:, used])
    every = np.zeros((len(sets), len(free)), np.int64)
    every[used] = basis
    is_new = runs[used[free]] >= first_new
    return Relations(every[:, is_new], bool(is_new.sum() < (runs[used] >= first_new).sum()))


def _aspects(readings: Sequence[Reading], columns: Sequence[str]) -> Iterator[list[AnyArray | None]]:
    """Give each column three times: where it is filled, its values, and its levels whatever a run calls them."""
    for name in columns:
        values: list[AnyArray | None] = [reading.columns.get(name) for reading in readings]
        filled = {id(own): own != 0 for own in values if own is not None}
        yield [filled.get(id(own)) for own in values]
        summed = [own if reading.has_values else None for own, reading in zip(values, readings, strict=True)]
        yield summed
        *_, last = summed
        others = {id(own): own for own in summed if own is not None and own is not last}
        renamed = {} if last is None else {key: renamed_as(own, last) for key, own in others.items()}
        yield [renamed.get(id(own), own) for own in summed]


def _versions(values: Sequence[AnyArray | None]) -> tuple[list[AnyArray], Integers]:
    """Give the distinct arrays, and each run's place among them. That is -1 for a run that did not read the column."""
    versions: list[AnyArray] = []
    places = {id(None): -1}
    for own in values:
        if own is not None and id(own) not in places:
            equal = (place for place, other in enumerate(versions) if np.array_equal(own, other))
            places[id(own)] = next(equal, len(versions))
            if places[id(own)] == len(versions):
                versions.append(own)
    return versions, np.array([places[id(own)] for own in values])


def _cells(
    readings: Sequence[Reading],
    sets: Sequence[RowSet],
    people: Integers,
    membership: Integers,
    versions: Sequence[Hashes],
    version_of: Integers,
) -> tuple[Integers, Integers, Integers]:
    """Give one column's patterns, and two arrays that list which of them each person has.

    A cell that runs read in two ways has two patterns, each with the sets of the runs that read it in that way.
    """
    patterns, pairs, known = [np.zeros((0, len(sets)), np.int64)], [np.zeros(0, np.int64)], 0
    for place, own in enumerate(versions):
        agrees = [own == other for other in versions]
        rows = np.flatnonzero((own != 0) & ~np.any(agrees[:place], axis=0))
        kinds = membership[rows]
        for later in agrees[place + 1 :]:
            kinds = _crossed(kinds, later[rows])
        example = np.full(kinds.max(initial=-1) + 1, -1)
        example[kinds] = rows
        was_read = np.array([*(each[example] for each in agrees), np.zeros(len(example), bool)])[version_of]
        found = [was_read[each.run] & _members(readings[each.run], each, example) for each in sets]
        patterns.append(np.array(found, np.int64).T * (example >= 0)[:, None])
        pairs.append((known + kinds) * len(people) + people[rows])
        known += len(example)
    pattern_of, holders = np.divmod(pd.unique(np.concatenate(pairs)), max(len(people), 1))
    return np.vstack(patterns), pattern_of, holders


def _members(reading: Reading, row_set: RowSet, rows: Integers) -> Booleans:
    if not 0 <= row_set.division < len(reading.divisions):  # a site that had no part in a run has none
        return reading.rows[rows]
    return np.asarray(reading.rows[rows] & (reading.divisions[row_set.division][rows] == row_set.subgroup))


def _crossed(first: Integers, second: NDArray[Any]) -> Integers:
    """Number the distinct pairs of two codes from 0."""
    return np.asarray(pd.factorize(first * (int(second.max(initial=0)) + 1) + second)[0])


def _mixture(vectors: Integers, rng: np.random.Generator) -> Integers:
    """Make a square of random combinations of some vectors. They are multiplied in halves, or would overflow."""
    size = vectors.shape[1]
    weights, (high, low) = rng.integers(_PRIME, size=(size, len(vectors))), np.divmod(vectors, 2**16)
    mixture = ((weights @ high % _PRIME) * 2**16 + weights @ low) % _PRIME
    return np.asarray(mixture + _PRIME * rng.integers(_MOST_MULTIPLES, size=mixture.shape))


def _reduced(matrix: Integers) -> tuple[Integers, list[int]]:
    """Give a matrix's reduced row echelon form, and its pivots: the earliest columns that span all the others."""
    rows, pivots = matrix % _PRIME, []
    for top in range(len(rows)):
        candidates = np.flatnonzero(rows[top:].any(axis=0))
        if not len(candidates):
            break
        pivot = int(candidates[0])
        first = top + np.flatnonzero(rows[top:, pivot])[0]
        rows[[top, first]] = rows[[first, top]]
        leading = rows[top] * pow(int(rows[top, pivot]), -1, _PRIME) % _PRIME
        changed = np.flatnonzero(rows[:, pivot])
        rows[changed] = (rows[changed] - rows[changed, pivot, None] * leading) % _PRIME
        rows[top] = leading
        pivots.append(pivot)
    return rows[: len(pivots)], pivots


def _basis(patterns: Integers) -> Integers:
    """Choose patterns that span them all. They stay zeros and ones, so no product with them overflows."""
    return patterns[_reduced(patterns.T)[1]]


def _null_space(matrix: Integers) -> tuple[Integers, Integers]:
    """Give a basis of the null space in columns, and for each the last column of the matrix that it involves."""
    rows, pivots = _reduced(matrix)
    free = np.delete(np.arange(matrix.shape[1]), pivots)
    basis = np.zeros((matrix.shape[1], len(free)), np.int64)
    basis[free, np.arange(len(free))] = 1
    basis[pivots] = -rows[:, free] % _PRIME
    return basis, free
