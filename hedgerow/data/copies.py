"""Tell copies of a row from rows that agree by chance, as they do in a table of a few yes-or-no columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array

from hedgerow.data.cells import MOST_CODES
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

Hashes = NDArray[np.uint64]
LazyColumn = Callable[[], AnyArray]  # numbers, or hashes of words

_SELDOM = 0.02  # twins that chance gives a row whose twins are taken for copies
_USUALLY_SELDOM = 0.25  # twins for the average row, under which a table is varied enough to allow a row up to one
# A row that comes more often than both of these may be common by nature, as a row of zeros is.
_COMMON_ROWS = 10
_COMMON_SHARE = 0.05
# Rows repeat beyond chance if there are twice the expected repeats, which are only estimated, and five standard errors.
_TIMES_EXPECTED, _STANDARD_ERRORS = 2, 5
_LEAST_PATTERNS = 30  # distinct rows. Fewer may all come an even number of times by chance.
_NEARLY_CONSTANT = 0.9  # the chance that two rows agree in a column, beyond which it has too few near misses to count
_LEAST_COLUMNS = 2  # people share one value, however fine, through rounding, limits and shared sources
_NO_WORD = hash_array(np.array([""], dtype=object))[0]
_COLUMNS_TRIED = 8  # for near misses, which bounds the work
_DROPPED_BITS = 10  # of a number's 52, so that its last digits may have been rounded in saving


@dataclass(frozen=True)
class Copies:
    """A site's rows by their cells. None of this leaves the site.

    `hashes` are the same at any site. A `telling` row is one that chance would seldom repeat, so that its twins, here
    or elsewhere, are taken for copies. `found` says that more of those repeat here than chance explains.
    """

    hashes: Hashes
    telling: Booleans
    found: bool

    def __getitem__(self, rows: AnyArray) -> "Copies":
        return Copies(self.hashes[rows], self.telling[rows], self.found)

    @property
    def repeated(self) -> Booleans:
        """The telling rows that have a twin at this site."""
        return np.asarray(self.telling & pd.Index(self.hashes).duplicated(keep=False))

    @property
    def surplus(self) -> Booleans:
        """The copies that were found, without the first row of each set."""
        return np.asarray(self.found & self.telling & pd.Index(self.hashes).duplicated())


def find_copies(columns: Sequence[LazyColumn], rows: int, seed: int) -> Copies:
    """Find the rows that are copies of others in these columns, which are read one at a time.

    Each row is hashed, and is given the number of twins that chance would give it. A table that was stacked on itself
    shows at once. Otherwise the rows that chance would seldom repeat are picked out, and their repeats are counted.

    >>> noise = np.random.default_rng(0).normal(size=(2, 50))
    >>> int(find_copies([lambda: np.tile(noise[0], 2), lambda: np.tile(noise[1], 2)], 100, 0).surplus.sum())
    50
    >>> find_copies([lambda: np.sign(noise[0]), lambda: np.sign(noise[1])], 50, 0).found
    False
    """
    hashes = np.full(rows, seed, np.uint64)
    for place, column in enumerate(columns):
        hashes += _cells(column(), place)
    patterns, distinct = pd.factorize(hashes)
    sizes = np.bincount(patterns)[patterns]
    firsts = np.unique(patterns, return_index=True)[1]
    twins, evidence = _twins_by_chance(columns, sizes, len(distinct))
    if _is_multiplied(sizes[firsts], np.minimum(twins[firsts], 1)):
        return Copies(hash_array(hashes), np.ones(rows, dtype=bool), found=True)

    twins[evidence < _LEAST_COLUMNS] = np.inf
    telling = _telling_rows(columns, twins, sizes)
    repeats = np.count_nonzero(telling[firsts] & (sizes[firsts] > 1))
    if not repeats:
        return Copies(hash_array(hashes), telling, found=False)

    by_chance = np.maximum(twins[firsts], _twins_by_near_misses(columns, hashes[firsts], firsts))
    expected = np.minimum(by_chance, 1)[telling[firsts]].sum()
    found = repeats > _TIMES_EXPECTED * expected + _STANDARD_ERRORS * np.sqrt(expected)
    return Copies(hash_array(hashes), telling, bool(found))


def _twins_by_chance(columns: Sequence[LazyColumn], sizes: Integers, patterns: int) -> tuple[Floats, Integers]:
    """The twins that each row would have were the columns independent, and the columns that are evidence of that."""
    twins = np.full(len(sizes), float(patterns))
    evidence = np.zeros(len(sizes), np.int64)
    for place, column in enumerate(columns):
        if twins.max(initial=0) < 1e-9 and evidence.min(initial=_LEAST_COLUMNS) >= _LEAST_COLUMNS:
            break  # further columns could change no verdict
        values = column()
        chances = _chance_of_values(values, _cells(values, place), sizes)
        twins *= chances
        evidence += chances < 1
    return twins, evidence


def _telling_rows(columns: Sequence[LazyColumn], twins: Floats, sizes: Integers) -> Booleans:
    """Which rows chance would seldom repeat. A very common row counts only if it holds measurements."""
    is_varied = np.minimum(twins, 1).sum() < _USUALLY_SELDOM * len(twins)
    telling = twins < (1 if is_varied else _SELDOM)
    common = telling & (sizes > max(_COMMON_ROWS, _COMMON_SHARE * len(twins)))
    telling[common] = _hold_measurements(columns, common)
    return telling


def _cells(values: AnyArray, place: int) -> Hashes:
    """A hash of each cell. A row's is their sum, so that a column can be taken out again."""
    if values.dtype.kind == "f":
        bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
        values = (bits + np.uint64(1 << _DROPPED_BITS - 1)) >> np.uint64(_DROPPED_BITS)
    return np.asarray(hash_array(hash_array(values.astype(np.uint64)) + np.uint64(place + 1)))


def _chance_of_values(values: AnyArray, cells: Hashes, sizes: Integers) -> Floats:
    """How likely another row is to hold each row's value. `sizes` counts the rows that equal it in every column.

    Gaps are no evidence, since a row that lacks one value often lacks the others.
    """
    codes = pd.factorize(cells)[0]
    counts = np.bincount(codes)[codes]
    fineness = 1.0
    if values.dtype.kind == "f":
        steps = np.diff(np.unique(values[np.isfinite(values)]))
        if len(steps) >= MOST_CODES:  # a measurement could have taken the values in between too
            fineness = steps.min() / np.median(steps)
    gap = np.isnan(values) if values.dtype.kind == "f" else values == _NO_WORD
    return np.where(gap, 1, counts / len(codes) * np.where(counts == sizes, fineness, 1))


def _hold_measurements(columns: Sequence[LazyColumn], rows: Booleans) -> Booleans:
    """Which of these rows hold two different measurements. A row that is common by nature is all zeros or one code."""
    least, most = np.full((2, np.count_nonzero(rows)), np.nan)
    for column in columns if rows.any() else ():
        values = column()
        if values.dtype.kind == "f" and len(pd.unique(values)) > MOST_CODES:
            held = np.where(values[rows] == 0, np.nan, values[rows])
            least, most = np.fmin(least, held), np.fmax(most, held)
    return np.asarray(least < most)


def _is_multiplied(sizes: Integers, twins: Floats) -> bool:
    """Whether every distinct row comes a multiple of some number of times, and most of them just that often.

    Chance leaves some rows single. A designed experiment does not, but it holds all combinations of its values.
    """
    times = np.gcd.reduce(sizes)
    return bool(len(sizes) >= _LEAST_PATTERNS and times > 1 and np.mean(sizes == times) > 0.5 and twins.mean() < 0.75)


def _twins_by_near_misses(columns: Sequence[LazyColumn], patterns: Hashes, firsts: Integers) -> Floats:
    """The twins that chance gives each distinct row, however the columns depend on each other.

    Where rows agree by chance, many more agree in all columns but one. Copies have no such neighbours. Columns that
    cannot change alone, such as the indicators of one variable or a code and its label, are tried in pairs.
    """

    def cells_at(place: int) -> Hashes:
        return _cells(columns[place]()[firsts], place)

    def twins_without(cells: Hashes) -> Floats:
        alike = agreement(cells)
        if alike >= _NEARLY_CONSTANT:
            return np.zeros(len(cells))
        others = pd.factorize(patterns - cells)[0]
        return np.asarray((np.bincount(others)[others] - 1) * alike / (1 - alike))

    twins, bound = np.zeros(len(firsts)), []
    if len(columns) > 1:
        for place in sorted(range(len(columns)), key=lambda place: agreement(cells_at(place)))[:_COLUMNS_TRIED]:
            cells = cells_at(place)
            alone = twins_without(cells)
            twins = np.maximum(twins, alone)
            if not alone.any():
                bound.append(cells)
    for first, second in combinations(bound, 2) if len(columns) > 2 else ():
        twins = np.maximum(twins, twins_without(first + second))
    return twins


def agreement(cells: AnyArray) -> float:
    """The chance that two rows hold the same in a column without gaps."""
    shares = np.bincount(pd.factorize(cells)[0]) / len(cells)
    return float(shares @ shares)
