"""Count how many of some totals reach their limits, without any site learning the totals.

A rounded count, a mean to its printed digits and a quartile are all such counts. So the sites can learn a published
figure exactly, and nothing finer. It takes three sums, in which the first three sites have a role each:

1. The *left* and the *right* site each add a secret number to their terms. Each then holds one half of every total,
   and the halves differ by that total. In the same way they agree a seed that no other site can read.
2. From the seed, they multiply each half less its limit by a random positive number, and shuffle the comparisons of
   each *bundle*. The *referee* adds a secret of its own, so that it alone can read the sum of the halves.
3. The referee sees a sign for each comparison, but not which one it belongs to, nor the size behind it. It counts the
   signs of each bundle, and passes that on.

Two of those three sites could together read the totals. A network of two has no referee, and so `is_exposed`.
"""

import hashlib
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from hedgerow.exchange.releases import Kind, Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import Integers

T = TypeVar("T")
Words = NDArray[np.uint64]

LARGEST_GAP = 2**42  # between a total and its limit. Times the largest multiplier, it fits a signed word.
_MULTIPLIER_SIZES = 16  # A multiplier has from 5 to 20 bits, each as likely, which hides the size of a gap.
_SECRET_BITS = 50  # far more than a total has, and few enough for a float to add them exactly
_SEED_WORDS = 8
_LEFT, _RIGHT, _REFEREE = range(3)


def count_reached(
    site: Site, tag: str, terms: Callable[[], Integers], limits: Integers, sizes: Integers, kind: Kind = "moments"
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

    def tally(is_reached: NDArray[np.bool_]) -> Integers:
        return np.bincount(bundles[is_reached], minlength=len(sizes))

    def in_the_open() -> Integers:
        totals = site.sum(Release(tag, kind, exact="no third site or no noise can keep them secret"), terms)
        return tally((totals[:, None] >= limits).ravel())

    def in_secret() -> Integers:
        secret = site.once(_draw_secret, site, tag)
        halves = _split(site, tag, terms, len(limits), secret)
        scrambled = Release(f"{tag}, scrambled", kind, exact="one site reads signs, in no order")
        gaps = _scramble(site, scrambled, halves, limits, bundles, secret)
        release = Release(f"{tag}, the result", "counts", exact="little more than a published figure")
        return site.sum(release, lambda: tally(gaps() >= 0) if site.index == _REFEREE else np.zeros_like(sizes))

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


def _scramble(
    site: Site, release: Release, halves: Callable[[], Integers], limits: Integers, bundles: Integers, secret: Integers
) -> Callable[[], Integers]:
    """Take the second step. The result gives the referee a number with the sign of each total less its limit."""

    def cover() -> Integers:
        return _small_numbers(secret, "cover", 2 * limits.size)

    def own() -> Integers:
        if site.index not in (_LEFT, _RIGHT):
            return cover() if site.index == _REFEREE else np.zeros(2 * limits.size, np.int64)
        seed, own_halves = np.split(halves(), [_SEED_WORDS])
        for_sizes, for_jitter, for_order, offsets = _words(seed, "scrambling", 4 * limits.size).reshape(4, -1)
        multipliers = ((for_sizes >> np.uint64(44)) | np.uint64(2**19)) >> (for_sizes % np.uint64(_MULTIPLIER_SIZES))
        if site.index == _LEFT:  # The jitter keeps the sign, and leaves no product to factorise.
            words = multipliers * (own_halves[:, None] - limits).ravel().view(np.uint64) + for_jitter % multipliers
            words += offsets
        else:
            words = -(multipliers * np.repeat(own_halves, limits.shape[1]).view(np.uint64) + offsets)
        shuffled = words[np.lexsort((for_order, bundles))]
        return np.append(shuffled >> np.uint64(32), shuffled & np.uint64(2**32 - 1)).astype(np.int64)

    def gaps() -> Integers:
        high, low = (total - cover()).view(np.uint64).reshape(2, -1)
        return np.asarray((high << np.uint64(32)) + low).view(np.int64)

    total = site.sum(release, own)
    return gaps


def _words(seed: Integers, purpose: str, count: int) -> Words:
    stream = hashlib.shake_128(seed.astype("<i8").tobytes() + purpose.encode())
    return np.frombuffer(stream.digest(8 * count), "<u8")


def _small_numbers(seed: Integers, purpose: str, count: int) -> Integers:
    return (_words(seed, purpose, count) >> np.uint64(64 - _SECRET_BITS)).astype(np.int64)
