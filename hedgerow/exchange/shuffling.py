"""Let the referee work on some cells of a few tables in halves, without learning which cells they are.

Each cell has a whole number as its *key*. The left and the right site of `arithmetic.py` shuffle each table's cells. A
cell's position after the shuffle is its *place*. They cover all that they send of a cell by a random *lock*, and send
the lock times the key, modulo a prime. So the referee can *open* the cells whose key is not 0, and reads nothing of the
others. It answers for every cell, so the two do not learn which are open.

A number can be sent as a *factor*, which is multiplied by a random number of its own first. The referee takes powers
or logarithms of the factors, and the other two take the multipliers off the halves of those. A multiplier lies between
1/400 and 400. That leaves a rough size, so a factor should be a total whose rough size is no secret.

The multipliers are floats, with gaps between those that can be drawn. The referee could try each whole number, and see
which leaves such a multiplier. So a *jitter* fills the gaps. It is never taken off, and leaves eleven digits.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.exchange.arithmetic import (
    Arithmetic,
    Half,
    Long,
    Reading,
    Secret,
    Shape,
    Span,
    jittered,
    plus,
    residues,
    times,
)
from hedgerow.exchange.roles import PRIME, Lazy, Role, as_covers
from hedgerow.storage.records import AnyArray, Floats, Integers

MULTIPLIER_BITS = 9
LOG_OF_ZERO = -60.0
_LOCK_WORDS = 2
_SQUARINGS, _SERIES = 8, [1 / math.factorial(power) for power in range(12, -1, -1)]


@dataclass(frozen=True)
class Factors:
    """Some factors of each cell, along the first axis.

    Attributes
    ----------
    read
        Gives the referee those of the open cells.
    masks
        Gives the left or the right site the logarithms of their multipliers.
    shape
        The axes between the first and those of the cells.
    """

    read: Reading
    masks: Callable[[Role], Floats]
    shape: Shape

    def __add__(self, other: "Factors") -> "Factors":
        return Factors(
            lambda: np.concatenate([self.read(), other.read()]),
            lambda role: np.concatenate([self.masks(role), other.masks(role)]),
            self.shape,
        )


class Shuffled:
    """One site's part in some shuffled tables. Each exchange takes one round.

    A half has the axes (..., tables, cells). In what the referee reads and answers, one axis of all the tables' open
    cells stands for those two. A `shape` gives the axes before them.

    Parameters
    ----------
    arithmetic, name
        The computation, and what tells these tables from its others.
    tables, cells
        The number of tables, and of the cells in each.
    """

    def __init__(self, arithmetic: Arithmetic, name: str, tables: int, cells: int) -> None:
        self.arithmetic, self.name, self.tables, self.cells = arithmetic, name, tables, cells
        self._keys_and_locks: Lazy
        self._order = cache(self._draw_order)

    def send_keys(self, keys: Half) -> None:
        """Send the keys, which are under `PRIME`. That must be done by the time the referee reads anything."""

        def words(role: Role) -> Integers:
            own = residues(keys(role)).ravel()[self._order(role)]
            return np.vstack([own, own * self._locks(role) % PRIME])

        shape = 1 + _LOCK_WORDS, self.tables * self.cells
        sent = self.arithmetic.show_residues(f"{self.name}, keys", "some counts, and not their times", words, shape)
        self._keys_and_locks = cache(sent)

    @cached_property
    def places(self) -> Integers:
        """The places of the open cells, at the referee. They are numbered on from one table to the next."""
        return np.flatnonzero(self._keys_and_locks()[0])

    @property
    def keys(self) -> Integers:
        """The keys of those cells."""
        return np.asarray(self._keys_and_locks()[0, self.places])

    def cells_at(self, role: Role, places: Sequence[int]) -> Integers:
        """Give the left or the right site the cells at some places, numbered in the same way."""
        return np.asarray(self._order(role)[list(places)])

    def show(self, step: str, holds: str, half: Half, shape: Shape, span: Span) -> Reading:
        """Let the referee read some numbers of the open cells. `holds` says what they show, for the ledger."""
        step, size = f"{self.name}, {step}", self.tables * self.cells

        def shuffled(role: Role) -> Long:
            return np.asarray(half(role).reshape(*shape, size)[..., self._order(role)])

        def covers() -> Integers:
            return _covers(self._locks(Role.LEFT), np.arange(size), step, (span.pieces, *shape))

        pieces = self.arithmetic.send(step, holds, Secret(shuffled, (*shape, size), span), covers)
        return cache(partial(self.read, step, pieces, span))

    def read(self, step: str, pieces: Lazy, span: Span) -> Floats:
        """Open what `show` has sent."""
        inverses = np.array([pow(key, -1, PRIME) for key in self.keys.tolist()], np.int64)
        locks, covered = self._keys_and_locks()[1:, self.places] * inverses % PRIME, pieces()[..., self.places]
        return span.read(covered - _covers(locks, self.places, step, covered.shape[:-1]))

    def multiplied(self, role: Role, step: str, half: Long, shape: Shape) -> Long:
        """Multiply a half by random numbers, of which every cell has so many as `shape` says."""
        return jittered(times(half, _exp(self._masks(role, step, shape))), self._jitters(role, step, shape))

    def factors(self, step: str, half: Half, shape: Shape, span: Span) -> Factors:
        """Send some numbers as factors."""

        def multiplied(role: Role) -> Long:
            return self.multiplied(role, step, half(role), shape)

        read = self.show(step, "totals times random numbers", multiplied, shape, span.widened(MULTIPLIER_BITS))
        return Factors(read, lambda role: self._masks(role, step, shape), shape[1:])

    def exponentials(self, step: str, half: Half, shape: Shape, span: Span) -> Factors:
        """Send the numbers that have these logarithms as factors."""

        def masked(role: Role) -> Long:
            own = plus(half(role), role, self._masks(role, step, shape))
            return np.asarray(own + self._jitters(role, step, shape)) if role is Role.LEFT else own

        read = self.show(step, "totals times random numbers", masked, shape, span)
        return Factors(lambda: np.exp(read()), lambda role: self._masks(role, step, shape), shape[1:])

    def powers(self, step: str, factors: Factors, exponents: ArrayLike, span: Span, weights: Reading | None) -> Half:
        """Give halves of some products of the factors' powers, each times the referee's weight for its cell.

        `exponents` has a row for each product. A product is 0 in a cell that is not open, or if a factor in it is 0.
        """
        table = np.array(exponents)

        def own() -> Floats:
            return np.asarray(np.nan_to_num(np.exp(_log_products(table, factors))) * (weights() if weights else 1))

        wide = span.widened(MULTIPLIER_BITS * int(np.abs(table).sum(axis=1).max()))
        half = self._share(step, own, (len(table), *factors.shape), wide)
        return cache(lambda role: times(half(role), _exp(-np.tensordot(table, factors.masks(role), 1))))

    def logarithms(self, step: str, factors: Factors, exponents: ArrayLike, span: Span, weights: Reading) -> Half:
        """Do the same for the logarithms of such products, with weights of 0 or 1. That of 0 is about `LOG_OF_ZERO`."""
        table = np.array(exponents)

        def own() -> Floats:
            return np.asarray(np.nan_to_num(_log_products(table, factors), nan=LOG_OF_ZERO) * weights())

        half, of_weights = self.arithmetic.roles.site.together(
            lambda: self._share(step, own, (len(table), *factors.shape), span),
            lambda: self._share(f"{step}, weights", weights, factors.shape, Span(1)),
        )
        return cache(lambda role: half(role) - times(of_weights(role), np.tensordot(table, factors.masks(role), 1)))

    def _share(self, step: str, numbers: Reading, shape: Shape, span: Span) -> Half:
        size = self.tables * self.cells

        def pieces() -> Integers:
            found = np.zeros((span.pieces, *shape, size), np.int64)
            found[..., self.places] = span.write(numbers())
            return found

        half = self.arithmetic.share(f"{self.name}, {step}", pieces, (*shape, size), span)
        return lambda role: half(role)[..., np.argsort(self._order(role))].reshape(*shape, self.tables, self.cells)

    def _draw_order(self, role: Role) -> Integers:
        draws = self.arithmetic.draw(role, f"{self.name}, order", (self.tables, self.cells))
        return (np.argsort(draws, axis=1, kind="stable") + self.cells * np.arange(self.tables)[:, None]).ravel()

    def _locks(self, role: Role) -> Integers:
        return self.arithmetic.draw(role, f"{self.name}, locks", (_LOCK_WORDS, self.tables * self.cells)) % PRIME

    def _jitters(self, role: Role, step: str, shape: Shape) -> Long:
        return self.arithmetic.jitters(role, f"{self.name}, {step}, jitters", (*shape, self.tables, self.cells))

    def _masks(self, role: Role, step: str, shape: Shape) -> Floats:
        """Each is the sum of three draws, so that the least and the greatest, which would show a size, are rare."""
        draws = self.arithmetic.uniforms(role, f"{self.name}, {step}, masks", (3, *shape, self.tables, self.cells))
        return np.asarray(2 * draws.sum(axis=0))


def _covers(locks: Integers, places: Integers, step: str, shape: Shape) -> Integers:
    """Draw secret numbers from each cell's lock, as (*shape, cells)."""
    seeds = np.ascontiguousarray(np.vstack([locks, places]).T, "<u4").view(f"V{4 * (_LOCK_WORDS + 1)}").ravel()
    purpose, length = step.encode(), 8 * math.prod(shape)
    stream = b"".join([hashlib.shake_128(seed + purpose).digest(length) for seed in seeds.tolist()])
    return np.moveaxis(as_covers(np.frombuffer(stream, "<u8")).reshape(len(places), *shape), 0, -1)


def _log_products(exponents: AnyArray, factors: Factors) -> Floats:
    """The logarithm of each product, or NaN if a factor in it is not positive."""
    are_positive = factors.read() > 0
    logs = np.tensordot(exponents, np.log(np.where(are_positive, factors.read(), 1)), 1)
    return np.where(np.tensordot(np.abs(exponents), ~are_positive, 1) > 0, np.nan, logs)


def _exp(logs: Floats) -> Floats:
    """The exponential by the basic operations alone, so that it is the same on every processor."""
    found = np.polyval(_SERIES, logs / 2**_SQUARINGS)
    for _ in range(_SQUARINGS):
        found = found * found
    return np.asarray(found)
