"""Count how many of some totals reach their limits, without any site learning the totals.

A rounded count, a mean to its printed digits and a quartile are all such counts. So the sites can learn a published
figure exactly, and nothing finer. It takes three of the sums of `roles.py`:

1. The totals are split into halves.
2. The left and the right site multiply each half less its limit by a random positive number, and shuffle the
   comparisons of each *bundle*. Only the referee can add up the two.
3. The referee sees a sign for each comparison, but not which of its bundle it belongs to. It counts the signs of each
   bundle, and passes that on.

Such a product hides a size well but not wholly, and a count must not be guessed at all. So counts are compared as Lin
and Tzeng do: one half exceeds the other if they agree up to some bit, where it has a 1 and the other a 0. The referee
gets a word for each bit, which is 0 if that holds and otherwise random.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from hedgerow.exchange.releases import Kind, Release
from hedgerow.exchange.roles import PRIME, Role, Roles, random_words, small_numbers
from hedgerow.exchange.site import Site
from hedgerow.storage.records import AnyArray, Booleans, Integers

T = TypeVar("T")

LARGEST_GAP = 2**42  # between a total and its limit. Times the largest multiplier, it fits a product's three pieces.
_PIECES, _PIECE_BITS = 3, 32
# A multiplier loses three draws from its bits: two of its own, and one of its bundle's. So the least and the greatest
# sizes, which would show a gap's, are rare, and the mean size in a bundle says little.
_MULTIPLIER_BITS, _BITS_LOST = 50, 16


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
        roles = Roles.begin(site, tag)
        halves = roles.split("in halves", terms, len(limits))
        code = _Scaled(bundles) if most is None else _Bitwise(bundles, (most + 1).bit_length())

        def write(role: Role) -> Integers:
            is_left = role is Role.LEFT
            return code.write((halves.of(role)[:, None] - limits * is_left).ravel(), halves.seed(role), is_left)

        own = roles.terms({role: partial(write, role) for role in (Role.LEFT, Role.RIGHT)}, len(code))
        words = roles.tell_referee("scrambled", kind, "signs, in no order", own, len(code))
        return roles.announce("the result", Role.REFEREE, lambda: tally(code.read(words())), len(sizes))

    if not limits.size:
        return np.zeros(len(sizes), np.int64)
    return site.shared(in_secret if site.perturbation and site.count >= len(Role) else in_the_open)


def blurred(site: Site, release: Release, term: T, draw: str) -> T:
    """Add this site's share of a working total's noise to a term, once for all the comparisons that are made of it."""
    return site.perturbation.share(release, term, draw, site.index, site.count) if site.perturbation else term


@dataclass(frozen=True)
class _Scaled:
    """Writes a comparison as one long number, in pieces, which has the sign of the total less its limit."""

    bundles: Integers

    def __len__(self) -> int:
        return _PIECES * len(self.bundles)

    def write(self, halves: Integers, seed: Integers, is_left: bool) -> Integers:
        for_size, for_bits, for_jitter, for_order = small_numbers(seed, "scrambling", 4 * len(halves)).reshape(4, -1)
        of_bundle = small_numbers(seed, "bundles", self.bundles[-1] + 1)[self.bundles]
        lost = for_bits % _BITS_LOST + for_bits // _BITS_LOST % _BITS_LOST + of_bundle % _BITS_LOST
        # About 2 to this power. Both sites need the very same number, and processors differ in a true power's last bit.
        power = for_size / 2**_MULTIPLIER_BITS
        multipliers = ((1 + power * (2 + power) / 3) * 2 ** (_MULTIPLIER_BITS - 1)).astype(np.int64) >> lost
        # No factor is 0, which would stand out. The jitter keeps the sign, and leaves nothing to factorise.
        products = multipliers.astype(object) * (4 * halves + 2 * is_left)
        products += (for_jitter % (2 * multipliers) - multipliers) * is_left
        offsets = _long(random_words(seed, "offsets", len(self)).reshape(_PIECES, -1) >> np.uint64(_PIECE_BITS))
        words = ((products + offsets) * (1 if is_left else -1))[np.lexsort((for_order, self.bundles))]
        return np.array(
            [(words >> _PIECE_BITS * piece) & (2**_PIECE_BITS - 1) for piece in range(_PIECES)], np.int64
        ).ravel()

    def read(self, words: Integers) -> Booleans:
        low, middle, high = words.reshape(_PIECES, -1)
        highest = high + ((middle + (low >> _PIECE_BITS)) >> _PIECE_BITS)
        return np.asarray(highest % 2**_PIECE_BITS < 2 ** (_PIECE_BITS - 1))


def _long(pieces: AnyArray) -> AnyArray:
    return np.asarray(sum(own.astype(object) << _PIECE_BITS * place for place, own in enumerate(pieces)))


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
            starts += 1 + PRIME // 2 * (starts & (places < self.bits))
        for_sizes, offsets, for_order = small_numbers(seed, "scrambling", 3 * len(self)).reshape(3, -1)
        words = (1 + for_sizes % (PRIME - 1)) * (starts.ravel() % PRIME) + offsets
        order = np.lexsort((for_order, self.bundles.repeat(len(places))))
        return np.asarray((words if is_left else -words)[order] % PRIME)

    def read(self, words: Integers) -> Booleans:
        return np.asarray(words % PRIME == 0)
