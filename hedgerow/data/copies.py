"""Tell copies of a row from rows that agree by chance, as they do in a table of a few yes-or-no columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array

from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

Hashes = NDArray[np.uint64]
LazyColumn = Callable[[], AnyArray]  # numbers, or hashes of words

_SELDOM, _USUALLY_SELDOM = 0.02, 0.25  # the twins that chance gives one row, and the average row
_COMMON_ROWS, _COMMON_SHARE = 10, 0.05
_FEW_VALUES = 12
_COLUMNS_TRIED = 8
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
    """Compare the rows in these columns, which are read one at a time.

    >>> noise = np.random.default_rng(0).normal(size=(2, 50))
    >>> int(find_copies([lambda: np.tile(noise[0], 2), lambda: np.tile(noise[1], 2)], 100, 0).surplus.sum())
    50
    >>> find_copies([lambda: np.sign(noise[0]), lambda: np.sign(noise[1])], 50, 0).found
    False
    """
    total = np.full(rows, seed, np.uint64)
    for place, column in enumerate(columns):
        total += _cells(column(), place)
    patterns, distinct = pd.factorize(total)
    sizes = np.bincount(patterns)[patterns]
    twins = np.full(rows, float(len(distinct)))  # that chance would give each row, were the columns independent
    for place, column in enumerate(columns):
        if twins.max(initial=0) < 1e-9:
            break
        twins *= _chance_of_values(values := column(), _cells(values, place), sizes)
    telling = twins < (1 if twins.sum() < _USUALLY_SELDOM * rows else _SELDOM)
    telling &= sizes <= max(_COMMON_ROWS, _COMMON_SHARE * rows)
    firsts = np.unique(patterns, return_index=True)[1]
    judged, found = telling[firsts], False
    if repeats := int(np.count_nonzero(judged & (sizes[firsts] > 1))):
        by_chance = np.maximum(twins[firsts], _twins_by_near_misses(columns, total[firsts], firsts))
        expected = float(np.minimum(by_chance, 1)[judged].sum())
        found = repeats > 2 * expected + 5 * np.sqrt(expected)
    return Copies(hash_array(total), telling, bool(found))


def _cells(values: AnyArray, place: int) -> Hashes:
    """A hash of each cell. A row's is their sum, so that a column can be taken out again."""
    if values.dtype.kind == "f":
        bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
        values = (bits + np.uint64(1 << _DROPPED_BITS - 1)) >> np.uint64(_DROPPED_BITS)
    return np.asarray(hash_array(hash_array(values.astype(np.uint64)) + np.uint64(place + 1)))


def _chance_of_values(values: AnyArray, cells: Hashes, sizes: Integers) -> Floats:
    """How likely another row is to hold each row's value. `sizes` counts the rows that equal it in every column."""
    codes = pd.factorize(cells)[0]
    counts = np.bincount(codes)[codes]
    fineness = 1.0
    if values.dtype.kind == "f" and len(gaps := np.diff(np.unique(values[np.isfinite(values)]))) >= _FEW_VALUES:
        fineness = gaps.min() / np.median(gaps)  # a measurement could have taken the values in between too
    return np.asarray(counts / len(codes) * np.where((counts == sizes) & (values == values), fineness, 1))


def _twins_by_near_misses(columns: Sequence[LazyColumn], patterns: Hashes, firsts: Integers) -> Floats:
    """The twins that chance gives each distinct row, however the columns depend on each other.

    Where rows agree by chance, many more agree in all columns but one. Copies have no such neighbours.
    """

    def agreement(place: int) -> float:
        shares = np.bincount(pd.factorize(columns[place]()[firsts], use_na_sentinel=False)[0]) / len(firsts)
        return float(shares @ shares)

    twins = np.zeros(len(firsts))
    for alike, place in sorted((agreement(place), place) for place in range(len(columns)))[:_COLUMNS_TRIED]:
        if alike < 0.9 and len(columns) > 1:
            others = pd.factorize(patterns - _cells(columns[place]()[firsts], place))[0]
            twins = np.maximum(twins, (np.bincount(others)[others] - 1) * alike / (1 - alike))
    return twins
