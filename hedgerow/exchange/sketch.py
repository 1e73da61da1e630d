"""Count values without naming them, in an invertible Bloom lookup table (Goodrich and Mitzenmacher, 2011).

A value stands in the table by its fingerprint, a hash under a key that only the sites have. Each site adds its count,
and its count times the fingerprint, to one cell in each of `_ROWS` rows. Tables add up, so they can be masked. In the
total, a cell that holds a single fingerprint gives it back by division, and taking that one out frees further cells.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from pandas.util import hash_array

from hedgerow.errors import RunFailed
from hedgerow.storage.records import Integers

LONGEST_TEXT = 2**10 - 1  # bytes
_PRIME = 2**31 - 1
_ROWS = 5  # with fewer, two values would share all their cells too often


class Fingerprint(NamedTuple):
    """A value's keyed hash, with its column's place and its length in bytes."""

    column: int
    length: int
    first: int
    second: int


def fingerprint(secret: bytes, column: int, text: bytes) -> Fingerprint:
    """Hash a column's value under the sites' secret."""
    digest = int.from_bytes(hashlib.blake2b(b"%d:%s" % (column, text), key=secret, digest_size=16).digest())
    return Fingerprint(column, len(text), digest % _PRIME, (digest >> 64) % _PRIME)


def cells_for(values: int) -> int:
    """Size a table's rows for at most this many distinct values, so that decoding fails about once in a million."""
    return 128 + int(0.35 * values)


def encode(secret: bytes, counts: Mapping[Fingerprint, int], cells: int) -> Integers:
    """Put a site's counts in a table. Each cell has a count, and the three words of fingerprints times counts."""
    words = [(1, each.first, each.second, _seal(secret, each)) for each in counts]
    table = np.zeros((_ROWS * cells, 4), np.int64)
    return _added(table, np.array(words, np.int64).reshape(-1, 4), np.array(list(counts.values()), np.int64))


def decode(secret: bytes, total: Integers, columns: int) -> dict[Fingerprint, int]:
    """Recover every fingerprint in a sum of tables with its summed count, or raise `RunFailed` if that fails."""
    found: dict[Fingerprint, int] = {}
    table = total % _PRIME
    while table[:, 0].any():
        held = np.flatnonzero(table[:, 0])
        words = table[held] * _inverses(table[held, 0])[:, None] % _PRIME
        at_home = (_places(words, len(table)) == held).any(axis=0)
        _, first = np.unique(words[at_home], axis=0, return_index=True)
        words, counts = words[at_home][first], table[held[at_home][first], 0]
        opened = [_unseal(secret, *each) for each in words[:, 1:].tolist()]
        alone = np.array([each.column < columns for each in opened], dtype=bool)
        if not alone.any():
            raise RunFailed("The categories could not be counted, as happens by chance about once in a million runs.")
        found |= {opened[place]: int(counts[place]) for place in np.flatnonzero(alone)}
        table = _added(table, words[alone], -counts[alone])
    return found


def spell(texts: Iterable[tuple[int, bytes, int]]) -> Integers:
    """Write each (length, text, count) as the count, then the bytes times it. A site that lacks a text gives 0."""
    parts = [count * np.array([1, *text.ljust(size, b"\0")], np.int64) for size, text, count in texts]
    return np.concatenate([np.empty(0, np.int64), *parts])


def read(total: Integers, lengths: list[int]) -> Iterator[tuple[str, int]]:
    """Recover the texts, with their summed counts, in a sum of `spell`'s results."""
    for part in np.split(total, np.cumsum(np.array(lengths, np.int64) + 1))[:-1]:
        yield (part[1:] // part[0]).astype(np.uint8).tobytes().decode("utf-8", "surrogatepass"), int(part[0])


def _pad(secret: bytes, first: int, second: int) -> int:
    return int.from_bytes(hashlib.blake2b(b"pad %d %d" % (first, second), key=secret, digest_size=8).digest())


def _seal(secret: bytes, value: Fingerprint) -> int:
    """The column and the length, which only a holder of the key can read."""
    return (_pad(secret, value.first, value.second) + value.column * (LONGEST_TEXT + 1) + value.length) % _PRIME


def _unseal(secret: bytes, first: int, second: int, sealed: int) -> Fingerprint:
    return Fingerprint(*divmod((sealed - _pad(secret, first, second)) % _PRIME, LONGEST_TEXT + 1), first, second)


def _places(words: Integers, size: int) -> Integers:
    """Each fingerprint's cell in each row, as (rows, fingerprints)."""
    joined, cells = (words[:, 1] << 31 | words[:, 2]).astype(np.uint64), size // _ROWS
    hashes = np.array([hash_array(hash_array(joined) + np.uint64(row)) % np.uint64(cells) for row in range(_ROWS)])
    return np.asarray(hashes.astype(np.int64) + cells * np.arange(_ROWS)[:, None])


def _added(table: Integers, words: Integers, counts: Integers) -> Integers:
    for places in _places(words, len(table)):
        np.add.at(table, places, words * counts[:, None] % _PRIME)
    return table % _PRIME


def _inverses(counts: Integers) -> Integers:
    distinct, places = np.unique(counts, return_inverse=True)
    return np.array([pow(count, -1, _PRIME) for count in distinct.tolist()], np.int64)[places]
