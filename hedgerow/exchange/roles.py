"""Three roles, by which the sites work on totals that none of them may read.

The first three sites are the *left*, the *right* and the *referee*. The left and the right site each hold one *half* of
every total, and share a seed that no other site can read. They disguise their halves by that seed, and send them so
that only the referee can add them up. Each step is a sum. `comparisons.py` and `arithmetic.py` are built from them.

Any two of the three could together read the totals. In a network of one or two, the last site has several roles.
"""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from hedgerow.exchange.releases import Kind, Release
from hedgerow.exchange.site import Site
from hedgerow.storage.records import Integers

Words = NDArray[np.uint64]
Lazy = Callable[[], Integers]

PRIME = 2**31 - 1  # over four times any count
_SECRET_BITS = 50  # far more than a total has, and few enough for a float to add them exactly
_SEED_WORDS = 8


class Role(IntEnum):
    """A role, by the place of the site that has it."""

    LEFT = 0
    RIGHT = 1
    REFEREE = 2


@dataclass(frozen=True)
class Halves:
    """Some totals, each of which is the left half less the right one. Only a role's site can read its half."""

    _masked: Integers
    _pad: Callable[[Role], Integers]

    def of(self, role: Role) -> Integers:
        """Give the left or the right halves."""
        return self._with_seed(role)[_SEED_WORDS:]

    def seed(self, role: Role) -> Integers:
        """Give the seed, which is the same for both roles."""
        return self._with_seed(role)[:_SEED_WORDS]

    def _with_seed(self, role: Role) -> Integers:
        return self._masked - self._pad(role) if role is Role.LEFT else self._pad(role)


@dataclass(frozen=True)
class Roles:
    """One site's part in one piece of secret work, which the ledger calls `tag`. Make it with `begin`."""

    site: Site
    tag: str
    _secret: Integers

    @staticmethod
    def begin(site: Site, tag: str) -> "Roles":
        """Draw this site's secret, which a deployed site never uses again."""
        return Roles(site, tag, site.once(_draw_secret, site, tag))

    def split(self, step: str, terms: Lazy, size: int) -> Halves:
        """Add up `size` terms of every site, into halves."""

        def pad(role: Role) -> Integers:
            return as_covers(random_words(self._secret, f"{step} {role.name}", _SEED_WORDS + size))

        def own() -> Integers:
            pads = [pad(role) for role in (Role.LEFT, Role.RIGHT) if self.has(role)]
            return sum(pads, np.append(np.zeros(_SEED_WORDS, np.int64), terms()))

        release = Release(f"{self.tag}, {step}", "counts", exact="hidden by two sites' secret numbers")
        return Halves(self.site.sum(release, own), pad)

    def tell_referee(self, step: str, kind: Kind, holds: str, terms: Lazy, size: int) -> Lazy:
        """Add up `size` terms of every site, so that only the referee can call for the totals.

        The totals must be far smaller than the secret numbers. `holds` says what they show, for the ledger.
        """

        def cover() -> Integers:
            return as_covers(random_words(self._secret, step, size))

        release = Release(f"{self.tag}, {step}", kind, exact=f"one site reads {holds}")
        total = self.site.sum(release, lambda: terms() + cover() if self.has(Role.REFEREE) else terms())
        return lambda: total - cover()

    def announce(self, step: str, role: Role, result: Lazy, size: int) -> Integers:
        """Pass some numbers from the site with a role to every site."""
        release = Release(f"{self.tag}, {step}", "counts", exact="little more than a published figure")
        return self.site.sum(release, self.terms({role: result}, size))

    def terms(self, by_role: Mapping[Role, Lazy], size: int) -> Lazy:
        """Make the terms of a sum to which only some roles add."""
        return lambda: sum((own() for role, own in by_role.items() if self.has(role)), np.zeros(size, np.int64))

    def has(self, role: Role) -> bool:
        """Say whether this site has a role."""
        return self.site.index == min(role, self.site.count - 1)


def is_exposed(site: Site) -> bool:
    """Say whether a real partner could read the totals, since the run has noise but no third site to be its referee."""
    return site.count == len(Role) - 1 and site.has_secrets


def random_words(seed: Integers, purpose: str, count: int) -> Words:
    """Draw words of 64 bits from a seed."""
    stream = hashlib.shake_128(seed.astype("<i8").tobytes() + purpose.encode())
    return np.frombuffer(stream.digest(8 * count), "<u8")


def small_numbers(seed: Integers, purpose: str, count: int) -> Integers:
    """Draw secret numbers from a seed."""
    return (random_words(seed, purpose, count) >> np.uint64(64 - _SECRET_BITS)).astype(np.int64)


def as_covers(words: Words) -> Integers:
    """Make secret numbers to hide totals by. They are rarely near an end of their range, where a total would show."""
    spare = np.uint64(64 - _SECRET_BITS)
    high_bits = (words << np.uint64(_SECRET_BITS)) >> spare
    return np.asarray(((words >> spare) + high_bits) >> np.uint64(1)).astype(np.int64)


def _draw_secret(site: Site, tag: str) -> Integers:
    if site.perturbation is None:
        return np.zeros(_SEED_WORDS, np.int64)
    place = site.index if site.count > 1 else int(Role.RIGHT)  # so a simulation's seed is the same for any number
    return np.asarray(site.perturbation.fresh((_SEED_WORDS,), f"{tag} at {place}") * 2.0**_SECRET_BITS, np.int64)
