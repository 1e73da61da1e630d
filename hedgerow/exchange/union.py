"""Learn the union of the sites' sets of texts, and not who holds which.

The texts are cut into chunks, which go into an invertible Bloom lookup table (Goodrich and Mitzenmacher, 2011). For
each chunk a site adds a random weight, and that weight times the chunk's words, to one cell in each of `_ROWS` rows.
Tables add up modulo a prime, so they can be masked. In the total, a cell that holds a single chunk gives it back by
division, and taking that one out frees further cells. The summed weights are random, so they do not count the holders.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
from pandas.util import hash_array

from hedgerow.errors import RunFailed
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import AnyArray, Integers

_PRIME = 2**31 - 1
_ROWS = 5  # with fewer, two chunks would share all their cells too often
_WORD_BYTES, _CHUNK_BYTES, _NAME_BYTES = 3, 24, 6
# A cell's words: the weight, a check, the hash that names the text, the chunk's place in it, and the chunk.
_WORDS = 3 + (_NAME_BYTES + _CHUNK_BYTES) // _WORD_BYTES
_BYTE_VALUES = 256 ** np.arange(_WORD_BYTES)


def chunks_in(length: int) -> int:
    """Give the chunks that a text of so many bytes takes."""
    return -(-length // _CHUNK_BYTES)


def union_size(most_chunks: int) -> int:
    """Give the numbers in a table for at most so many chunks, whose decoding fails about once in a million."""
    return _ROWS * (128 + int(0.35 * most_chunks)) * _WORDS


def union(site: Site, release: Release, own: Callable[[], Iterable[bytes]], most_chunks: int) -> list[bytes]:
    """Give every text that any site offers, in one exchange.

    Parameters
    ----------
    site, release
        This site, and the declaration of the texts.
    own
        Returns this site's texts, which are not empty and do not end in a zero byte.
    most_chunks
        A bound on the chunks of all the distinct texts, which is the same at every site.

    Returns
    -------
    list of bytes
        The distinct texts, sorted.

    Raises
    ------
    RunFailed
        If the texts take far more chunks than the bound, and else about once in a million calls.

    Examples
    --------
    >>> union(Site.alone("north"), Release("wards", "names", exact="names"), lambda: [b"west", b"east"], 2)
    [b'east', b'west']
    """

    def own_table() -> Integers:
        words = np.vstack([np.empty((0, _WORDS), np.int64), *map(_words_of, sorted(set(own())))])
        draws = site.perturbation.uniforms(words, release.tag)[: len(words)] if site.perturbation else 0.0
        weights = np.ones(len(words), np.int64) + np.asarray(draws * (_PRIME - 1), np.int64)
        return _added(np.zeros(union_size(most_chunks), np.int64).reshape(-1, _WORDS), words, weights)

    chunks = defaultdict(list)
    for place, *words in sorted(_decode(site.sum(release, own_table))[:, 2:].tolist()):
        written = b"".join(word.to_bytes(_WORD_BYTES, "little") for word in words)
        chunks[written[:_NAME_BYTES]].append((place, written[_NAME_BYTES:]))
    return sorted(b"".join(chunk for _, chunk in parts).rstrip(b"\0") for parts in chunks.values())


def _words_of(text: bytes) -> Integers:
    """The words of each of a text's chunks, with a weight of 1."""
    name, starts = hashlib.blake2b(text, digest_size=_NAME_BYTES).digest(), range(0, len(text), _CHUNK_BYTES)
    written = b"".join(name + text[start : start + _CHUNK_BYTES].ljust(_CHUNK_BYTES, b"\0") for start in starts)
    words = np.frombuffer(written, np.uint8).reshape(len(starts), -1, _WORD_BYTES) @ _BYTE_VALUES
    words = np.column_stack([np.arange(len(starts)), words])
    return np.column_stack([np.ones(len(starts), np.int64), _check(words), words])


def _decode(total: Integers) -> Integers:
    """The words of every chunk in a sum of tables."""
    table, found = total % _PRIME, [np.empty((0, _WORDS), np.int64)]
    while table.any():
        held = table[table[:, 0] > 0]
        inverses = np.array([pow(weight, -1, _PRIME) for weight in held[:, 0].tolist()], np.int64)
        words = held * inverses[:, None] % _PRIME
        is_alone = words[:, 1] == _check(words[:, 2:])
        if not is_alone.any():
            raise RunFailed("The categories could not be named, as happens by chance about once in a million runs.")
        words, firsts = np.unique(words[is_alone], axis=0, return_index=True)
        table = _added(table, words, -held[is_alone][firsts, 0])
        found.append(words)
    return np.vstack(found)


def _hashes(words: Integers) -> AnyArray:
    hashes = np.ones(len(words), np.uint64)
    for column in words.T.astype(np.uint64):
        hashes = hash_array(hashes ^ column)
    return hashes


def _check(words: Integers) -> Integers:
    return (_hashes(words) % np.uint64(_PRIME)).astype(np.int64)


def _added(table: Integers, words: Integers, weights: Integers) -> Integers:
    hashes, cells = _hashes(words), len(table) // _ROWS
    for row in range(_ROWS):
        places = (hash_array(hashes + np.uint64(row)) % np.uint64(cells)).astype(np.int64)
        np.add.at(table, row * cells + places, words * weights[:, None] % _PRIME)
    return table % _PRIME
