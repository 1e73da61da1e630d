"""Count how many of some totals reach their limits, without any site learning the totals.

A rounded count, a mean to its printed digits and a quartile are all such counts. So the sites can learn a published
figure exactly, and nothing finer. It takes three sums, in which the first three sites have a role each:

1. The *left* and the *right* site each add a secret number to their terms. Each then holds one half of every total,
   and the halves differ by that total. In the same way they agree a seed that no other site can read.
2. From the seed, they multiply each half less its limit by a random positive number, and shuffle the comparisons of
   each *bundle*. The *referee* adds a secret of its own, so that it alone can read the sum of the halves.
3. The referee sees a sign for each comparison, but not which of its bundle it belongs to. It counts the signs of each
   bundle, and passes that on.

Such a product hides a size only roughly, and a small one shows that a total is just at its limit. That would give a
count away. So counts are compared as Lin and Tzeng do: one half exceeds the other if they agree up to some bit, where
it has a 1 and the other a 0. The referee gets a word for each bit, which is 0 if that holds and otherwise random.

Two of those three sites could together read the totals. A network of two has no referee, and so `is_exposed`.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from hedgerow.exchange.releases import Kind, Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import Booleans, Integers

T = TypeVar("T")
Words = NDArray[np.uint64]

LARGEST_GAP = 2**42  # between a total and its limit. Times the largest multiplier, it fits a signed word.
_MULTIPLIER_SIZES = 16  # A multiplier has from 5 to 20 bits, each as likely, which hides the size of a gap.
_SECRET_BITS = 50  # far more than a total has, and few enough for a float to add them exactly
_SEED_WORDS = 8
_PRIME = 2**31 - 1  # over four times any count or its limit
_LEFT, _RIGHT, _REFEREE = range(3)


def count_reached(
    site: Site,
    tag: str,
    terms: Callable[[], Integers],
    limits: Integers,
    sizes: Integers,
    kind: Kind = "moments",
    most: int | None = None,
) -> Integers:
    """Compare some totals with public limits, and give only how many comparisons of each bundle hold.

    Parameters
    ----------
    site, tag
        This site, and a few words for the ledger.
    terms
        Gives this site's term of each total. No total may be further than `LARGEST_GAP` from its limits.
    limits
        The limits of each total, as (totals, limits).
    sizes
        The number of totals in each bundle. A bundle's totals are consecutive.
    kind
        What the result tells of. A deployed site remembers a run for good once `moments` have left without noise.
    most
        If the totals are counts, a bound on them. The referee then learns nothing but the result, and each comparison
        takes a word for each of the bound's bits.

    Returns
    -------
    ndarray
        For each bundle, the number of pairs of a total and a limit in which the total is at least the limit.

    Examples
    --------
    >>> totals, limits = np.array([29, 21, 7]), np.array([[10, 20], [20, 30], [0, 9]])
    >>> count_reached(Site.alone("north"), "ages", lambda: totals, limits, np.array([1, 2])).tolist()
    [2, 2]
    """
    bundles = np.repeat(np.arange(len(sizes)), np.asarray(sizes) * limits.shape[1])

    def tally(is_reached: Booleans) -> Integers:
        return np.bincount(bundles.repeat(len(is_reached) // len(bundles))[is_reached], minlength=len(sizes))

    def in_the_open() -> Integers:
        totals = site.sum(Release(tag, kind, exact="no third site or no noise can keep them secret"), terms)
        return tally((totals[:, None] >= limits).ravel())

    def in_secret() -> Integers:
        secret = site.once(_draw_secret, site, tag)
        halves = _split(site, tag, terms, len(limits), secret)
        scrambled = Release(f"{tag}, scrambled", kind, exact="one site reads signs, in no order")
        code = _Scaled(bundles) if most is None else _Bitwise(bundles, (most + 1).bit_length())
        words = _scramble(site, scrambled, halves, limits, code, secret)
        release = Release(f"{tag}, the result", "counts", exact="little more than a published figure")
        return site.sum(release, lambda: tally(code.read(words())) if site.index == _REFEREE else np.zeros_like(sizes))

    if not limits.size:
        return np.zeros(len(sizes), np.int64)
    return site.shared(in_secret if site.perturbation and site.count > _REFEREE else in_the_open)


def is_exposed(site: Site) -> bool:
    """Say whether a real partner reads the totals of `count_reached`, so that their terms must be `blurred` first."""
    return site.count == _REFEREE and site.perturbation is not None and not site.perturbation.rehearsed


def blurred(site: Site, release: Release, term: T, draw: str) -> T:
    """Add this site's share of a working total's noise to a term, once for all the comparisons that are made of it."""
    return site.perturbation.share(release, term, draw, site.index, site.count) if site.perturbation else term


def _draw_secret(site: Site, tag: str) -> Integers:
    assert site.perturbation is not None
    return np.asarray(site.perturbation.fresh((_SEED_WORDS,), f"{tag} at {site.index}") * 2.0**_SECRET_BITS, np.int64)


def _split(site: Site, tag: str, terms: Callable[[], Integers], size: int, secret: Integers) -> Callable[[], Integers]:
    """Take the first step. The result gives the left or the right site's halves, which start with the seed."""

    def pad() -> Integers:
        return _small_numbers(secret, "halves", _SEED_WORDS + size)

    def own() -> Integers:
        return np.append(np.zeros(_SEED_WORDS, np.int64), terms()) + (pad() if site.index in (_LEFT, _RIGHT) else 0)

    total = site.sum(Release(f"{tag}, in halves", "counts", exact="hidden by two sites' secret numbers"), own)
    return lambda: total - pad() if site.index == _LEFT else pad()


@dataclass(frozen=True)
class _Scaled:
    """Writes a comparison as one word of 64 bits, in two pieces, which has the sign of the total less its limit."""

    bundles: Integers

    def __len__(self) -> int:
        return 2 * len(self.bundles)

    def write(self, halves: Integers, seed: Integers, is_left: bool) -> Integers:
        for_sizes, for_jitter, for_order, offsets = _words(seed, "scrambling", 4 * len(halves)).reshape(4, -1)
        multipliers = ((for_sizes >> np.uint64(44)) | np.uint64(2**19)) >> (for_sizes % np.uint64(_MULTIPLIER_SIZES))
        words = multipliers * halves.view(np.uint64) + offsets
        # The jitter keeps the sign, and leaves no product to factorise.
        shuffled = (words + for_jitter % multipliers if is_left else -words)[np.lexsort((for_order, self.bundles))]
        return np.append(shuffled >> np.uint64(32), shuffled & np.uint64(2**32 - 1)).astype(np.int64)

    def read(self, words: Integers) -> Booleans:
        high, low = words.view(np.uint64).reshape(2, -1)
        return np.asarray(((high << np.uint64(32)) + low).view(np.int64) >= 0)


@dataclass(frozen=True)
class _Bitwise:
    """Writes a comparison as `bits` words and one more. If it holds, one of them is a multiple of the prime."""

    bundles: Integers
    bits: int

    def __len__(self) -> int:
        return len(self.bundles) * (self.bits + 1)

    def write(self, halves: Integers, seed: Integers, is_left: bool) -> Integers:
        places = np.arange(self.bits + 1)
        starts = (halves[:, None] + is_left) >> places  # with the 1, to reach a limit is to exceed it
        if not is_left:  # The last word stands for all the higher bits, in which the halves differ by 1 at most.
            starts += 1 + _PRIME // 2 * (starts & (places < self.bits))
        for_sizes, offsets, for_order = _small_numbers(seed, "scrambling", 3 * len(self)).reshape(3, -1)
        words = (1 + for_sizes % (_PRIME - 1)) * (starts.ravel() % _PRIME) + offsets
        order = np.lexsort((for_order, self.bundles.repeat(len(places))))
        return np.asarray((words if is_left else -words)[order] % _PRIME)

    def read(self, words: Integers) -> Booleans:
        return np.asarray(words % _PRIME == 0)


def _scramble(
    site: Site,
    release: Release,
    halves: Callable[[], Integers],
    limits: Integers,
    code: _Scaled | _Bitwise,
    secret: Integers,
) -> Callable[[], Integers]:
    """Take the second step. The result gives the referee the sum of the left and the right site's words."""

    def cover() -> Integers:
        return _small_numbers(secret, "cover", len(code))

    def own() -> Integers:
        if site.index not in (_LEFT, _RIGHT):
            return cover() if site.index == _REFEREE else np.zeros(len(code), np.int64)
        (seed, own_halves), is_left = np.split(halves(), [_SEED_WORDS]), site.index == _LEFT
        return code.write((own_halves[:, None] - limits * is_left).ravel(), seed, is_left)

    total = site.sum(release, own)
    return lambda: total - cover()


def _words(seed: Integers, purpose: str, count: int) -> Words:
    stream = hashlib.shake_128(seed.astype("<i8").tobytes() + purpose.encode())
    return np.frombuffer(stream.digest(8 * count), "<u8")


def _small_numbers(seed: Integers, purpose: str, count: int) -> Integers:
    return (_words(seed, purpose, count) >> np.uint64(64 - _SECRET_BITS)).astype(np.int64)
