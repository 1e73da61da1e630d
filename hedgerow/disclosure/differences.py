"""Whether the totals of several runs can be added and subtracted so that only a few people are left.

A run has totals over some *sets* of rows: all that it used, and its subgroups. Take one column. Each cell, as a run
read it, has a *pattern*: a 0 or 1 for every set, which says whether that set's total holds it. A combination of the
totals, with coefficients c, holds the cells whose patterns x have x·c ≠ 0.

A site looks for patterns that are *common*: a combination that holds one of them holds `FEWEST_PEOPLE` there. Only a
*relation*, which is a combination that holds no site's common pattern, can therefore single anyone out. The sites learn
the relations by adding up random mixtures of their common patterns, which show their span and no count. A relation that
involves the new run is harmless if it holds nobody at all, as when two runs read the same rows.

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
from pandas.util import hash_array

from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.readings import Hashes, Reading, renamed_as
from hedgerow.storage.records import AnyArray, Booleans, Integers, record

FEWEST_PEOPLE = 5
BUCKETS = 8191  # of the hashed tables in which the sites count people, with noise

_PRIME = 2**31 - 1
_MOST_MULTIPLES = 2**12  # of the prime, added so that the size of a total does not show how many sites add to it
_CHANCES = 10  # noise lets four people pass for many once in 40 times this
_LARGEST_SQUARE = 30  # beside a larger crowd, the margin for the noise is small


class RowSet(NamedTuple):
    """The rows that a `run` summed or, if `division` is not -1, one `subgroup` of them. All three are places."""

    run: int
    division: int = -1
    subgroup: int = -1


@dataclass(frozen=True)
class Patterns:
    """The distinct patterns of one column at one site.

    Attributes
    ----------
    common
        Patterns that span all the common ones, one in each row.
    rare, holders
        The other patterns, each once for every person who has it, and those people.
    """

    common: Integers
    rare: Integers
    holders: Integers

    def with_common(self, people: Integers) -> "Patterns":
        """Take the patterns of these people as common, since many others in the network differ as they do."""
        is_common = np.isin(self.holders, people)
        common = _basis(np.vstack([self.common, self.rare[is_common]]))
        return Patterns(common, self.rare[~is_common], self.holders[~is_common])

    def mixed(self) -> Integers:
        """Make a square of random combinations of the common patterns. In a sum of these, only their span shows."""
        rng, size = np.random.default_rng(secrets.randbits(128)), self.common.shape[1]
        mixture = rng.integers(_PRIME, size=(size, len(self.common))) @ self.common % _PRIME
        return np.asarray(mixture + _PRIME * rng.integers(_MOST_MULTIPLES, size=mixture.shape))

    def residues(self, combinations: Integers) -> Integers:
        """Say how often each combination, one in each column, holds each rare pattern."""
        return np.asarray(self.rare @ combinations % _PRIME)


@record
class Relations:
    """The combinations that hold no common pattern, one in each column.

    Attributes
    ----------
    every
        A basis of them all.
    new
        Those that give a set of a new run from the sets of other runs.
    adds
        Whether a new run has a set that no relation gives.
    """

    every: Integers
    new: Integers
    adds: bool


@dataclass(frozen=True)
class Crowd:
    """The fewest people that a difference between runs may hold: `FEWEST_PEOPLE`, or the floor if that is higher."""

    least: int

    @classmethod
    def of(cls, *floors: int) -> "Crowd":
        """Make the crowd that satisfies all these floors."""
        return cls(max(FEWEST_PEOPLE, *floors))

    def is_reached(self, counts: AnyArray, noise: float) -> Booleans:
        """Say which noisy counts of people show a crowd."""
        return Floor(self.least).is_large(counts, noise, _CHANCES)

    def is_likely(self, counts: AnyArray, noise: float) -> Booleans:
        """Say which noisy counts do not show a crowd, but lie a standard deviation above one."""
        is_above = (counts >= self.least + noise) & (self.least <= _LARGEST_SQUARE)
        return np.asarray(is_above & ~self.is_reached(counts, noise))

    def squares(self, counts: Integers) -> Integers:
        """Make a random square for each of a site's counts, with that rank or with the full one of a crowd.

        Ranks add up over the sites. So the total shows a count under the crowd's size, and nothing of a larger one.
        """
        rng, shape = np.random.default_rng(secrets.randbits(128)), (len(counts), self.least, self.least)
        squares = np.zeros(shape, np.int64)
        for person in range(self.least):
            left, right = rng.integers(_PRIME, size=(2, *shape[:2])) * (person < counts)[:, None]
            squares = (squares + left[:, :, None] * right[:, None, :]) % _PRIME
        return np.asarray(squares + _PRIME * rng.integers(_MOST_MULTIPLES, size=shape))

    def is_filled(self, squares: Integers) -> Booleans:
        """Say which totals of the sites' `squares` are of a crowd. Fewer people never pass."""
        return np.array([len(_reduced(square)[1]) == self.least for square in squares])

    def vouch(self, counts: Integers, noise: float) -> Integers:
        """Raise a site's counts that are a crowd by themselves, so that noise does not hide it."""
        enough = 2 * Floor(self.least).threshold(noise, _CHANCES)
        return np.where(counts >= self.least, int(enough), counts)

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
        return [of([everyone] * len(readings)), *map(of, _aspects(readings, columns))]

    def _sorted_out(self, patterns: Integers, pattern_of: Integers, holders: Integers) -> Patterns:
        """Tell the common patterns from the rare. `pattern_of` and `holders` list who has which, each pair once."""
        is_frequent = np.bincount(pattern_of, minlength=len(patterns)) >= self.least
        frequent = _basis(patterns[is_frequent])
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
        return Patterns(common, patterns[pattern_of[~is_left]], holders[~is_left])


def relations_of(span: Integers, sets: Sequence[RowSet], first_new: int, counts_rows: bool = False) -> Relations:
    """Work out the relations between the sets.

    Parameters
    ----------
    span
        The common patterns, or any combinations of them that have the same span.
    sets
        The sets, those of the new runs last. A new set is expressed by the earliest ones that give it.
    first_new
        The place of the first run that has not yet been let pass.
    counts_rows
        Whether the patterns are of the rows themselves. A new run of few rows is then a relation by itself.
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
    return Relations(every, every[:, is_new], bool(is_new.sum() < (runs[used] >= first_new).sum()))


def singles_out(patterns: Sequence[Patterns], relations: Sequence[Relations]) -> bool:
    """Say whether a relation that involves a new run holds anyone at this site."""
    return any(own.residues(each.new).any() for own, each in zip(patterns, relations, strict=True))


def buckets_of(patterns: Sequence[Patterns], relations: Sequence[Relations]) -> tuple[Integers, Integers]:
    """Give the people whom any relation holds, and a bucket for each. Those whom all relations hold alike share one."""
    marks = []
    for place, (own, each) in enumerate(zip(patterns, relations, strict=True)):
        residues = own.residues(each.every)
        is_held = residues.any(axis=1)
        mark = np.full(is_held.sum(), place, np.uint64)
        for residue in residues[is_held].T:
            mark = hash_array(hash_array(mark) + residue.astype(np.uint64))
        marks.append(np.column_stack([own.holders[is_held], (mark % _PRIME).astype(np.int64)]))
    distinct = np.unique(np.vstack(marks), axis=0)
    people, person_of = np.unique(distinct[:, 0], return_inverse=True)
    return people, np.bincount(person_of, distinct[:, 1] % BUCKETS, len(people)).astype(np.int64) % BUCKETS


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
