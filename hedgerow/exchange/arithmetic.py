"""Compute with totals that stay in halves, so that no site reads them.

The left and the right site of `roles.py` each hold a *half* of a number, which is the left half less the right one. A
half is a long integer in fixed point. Each of the two can by itself add its halves up, or multiply them by a number
that both know. For anything else they send the number to the referee in disguise, and it sends back new halves.

A half is far larger than its number. So the two must multiply by exactly the same floats, whatever their processors.
Those floats may come only from the four basic operations, which every processor rounds alike.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hedgerow.exchange.roles import PRIME, Lazy, Role, Roles, small_numbers
from hedgerow.exchange.site import Site
from hedgerow.storage.records import Floats, Integers

Long = NDArray[np.object_]  # of Python's integers
Half = Callable[[Role], Long]
Reading = Callable[[], Floats]  # which only the referee can call
Shape = tuple[int, ...]

_POINT = 128  # the bits of a half's fraction
_PIECE_BITS = 32  # so few that a secret number hides them
_PAD_BITS = 20  # by which a pad is longer than what it hides
_UNIFORM_BITS = 40  # so few that small multiples of such numbers add up exactly
_FRACTION_BITS = 28  # that decide how a number is rounded
_JITTER_BITS = 40  # below a secret number of 50 bits, which leaves a jitter under 2**-38


@dataclass(frozen=True)
class Span:
    """The size of some numbers: they are under `2**most`, and are needed to `2**-fine`. They travel in *pieces*.

    Examples
    --------
    >>> span = Span(most=4, fine=40)
    >>> span.pieces, span.read(span.write(np.array([-2.75]))).tolist()
    (2, [-2.75])
    """

    most: int
    fine: int = 0

    @property
    def pieces(self) -> int:
        """How many pieces hold a number with its sign."""
        return math.ceil((self.most + self.fine + 1) / _PIECE_BITS)

    @property
    def point(self) -> int:
        """The bits of the fraction in those pieces."""
        return self.pieces * _PIECE_BITS - 1 - self.most

    def widened(self, bits: int) -> "Span":
        """Make room for a factor of up to `2**bits`, or its inverse."""
        return Span(self.most + bits, self.fine + bits)

    def write(self, numbers: Floats) -> Integers:
        """Cut numbers into pieces, which go along a new first axis."""
        return _cut(_long(numbers * 2.0**self.point), self.pieces)

    def read(self, pieces: Integers) -> Floats:
        """Put numbers together from their pieces."""
        return _signed(_joined(pieces), self.pieces).astype(np.float64) * 2.0**-self.point


@dataclass(frozen=True)
class Secret:
    """Some numbers in halves, with the `shape` and the `span` that every site knows."""

    half: Half
    shape: Shape
    span: Span


def times(half: Long, factors: ArrayLike) -> Long:
    """Multiply a half by floats that both of its holders know."""
    return np.asarray(half * _long(np.multiply(factors, 2.0**_POINT)) >> _POINT)


def plus(half: Long, role: Role, terms: ArrayLike) -> Long:
    """Add floats to a number, by way of this role's half."""
    return np.asarray(half + _long(np.multiply(terms, 2.0**_POINT))) if role is Role.LEFT else half


def jittered(half: Long, jitters: Long) -> Long:
    """Multiply a half by 1 plus some of `Arithmetic.jitters`."""
    return np.asarray(half + (half * jitters >> _POINT))


def residues(half: Long) -> Integers:
    """Give a half's whole part, modulo the prime."""
    return np.asarray((half >> _POINT) % PRIME, np.int64)


@dataclass(frozen=True)
class Arithmetic:
    """One site's part in a computation on halves. Make it with `begin`, and give each step a name of its own."""

    roles: Roles
    _seed: Callable[[Role], Integers]

    @staticmethod
    def begin(site: Site, tag: str, terms: Lazy, shape: Shape) -> tuple["Arithmetic", Half]:
        """Add up every site's whole terms into halves, in one round."""
        roles = Roles.begin(site, tag)
        halves = roles.split("in halves", lambda: terms().ravel(), math.prod(shape))

        def half(role: Role) -> Long:
            return np.asarray(halves.of(role).reshape(shape).astype(object) << _POINT)

        return Arithmetic(roles, cache(halves.seed)), cache(half)

    def draw(self, role: Role, purpose: str, shape: Shape) -> Integers:
        """Draw secret numbers that the left and the right site have in common."""
        return small_numbers(self._seed(role), purpose, math.prod(shape)).reshape(shape)

    def uniforms(self, role: Role, purpose: str, shape: Shape) -> Floats:
        """Draw such numbers between -1 and 1."""
        return np.asarray(self.draw(role, purpose, shape) % 2 ** (_UNIFORM_BITS + 1) / 2**_UNIFORM_BITS - 1)

    def jitters(self, role: Role, purpose: str, shape: Shape) -> Long:
        """Draw numbers in fixed point that are random to the last bit, and span a few gaps between `uniforms`."""
        first, second, low = self.draw(role, purpose, (3, *shape))
        return np.asarray(((first - second).astype(object) << _JITTER_BITS) + low % 2**_JITTER_BITS)

    def send(self, step: str, holds: str, secret: Secret, cover: Lazy | None = None) -> Lazy:
        """Give the referee the pieces of some numbers, with the left site's `cover` added. It takes one round."""

        def whole(role: Role) -> Long:
            return _shifted(secret.half(role), secret.span.point - _POINT)

        return self._send(step, holds, whole, (secret.span.pieces, *secret.shape), cover)

    def show(self, step: str, holds: str, secret: Secret) -> Reading:
        """Let the referee read some numbers. `holds` says what they show, for the ledger."""
        pieces = self.send(step, holds, secret)
        return lambda: secret.span.read(pieces())

    def show_residues(self, step: str, holds: str, words: Callable[[Role], Integers], shape: Shape) -> Lazy:
        """Let the referee read the left site's words less the right one's, modulo the prime."""

        def own(role: Role) -> Integers:
            # Without these, the carry in the sum of the two terms would say something of their sizes.
            offsets = self.draw(role, f"{step}, offsets", shape)
            return np.asarray((words(role) + offsets) * _sign(role) % PRIME)

        total = self._tell(step, holds, own, shape)
        return lambda: total() % PRIME

    def share(self, step: str, pieces: Lazy, shape: Shape, span: Span) -> Half:
        """Split the pieces of the referee's numbers into halves. It takes one round."""
        whole = self._split(step, pieces, (span.pieces, *shape))
        return lambda role: _shifted(whole(role), _POINT - span.point)

    def show_floors(self, step: str, half: Half, count: int) -> Lazy:
        """Let the referee read the whole parts of `count` positive numbers, and nothing of their fractions.

        That is the difference of the halves' whole parts, less 1 if the left fraction is the smaller. There is exactly
        one bit at which the fractions first differ, and the left site knows what would follow if it were any given
        one. So each bit has a pair of words. The pair is 0 and the answer at that bit, and is random at the others.
        """
        places = np.arange(_FRACTION_BITS + 1)
        shape = 2, count, len(places)

        def words(role: Role) -> Integers:
            own, is_left = half(role), role is Role.LEFT
            fractions = np.asarray((own >> _POINT - _FRACTION_BITS) % 2**_FRACTION_BITS, np.int64)
            starts = ((2 * fractions[:, None] + is_left) >> places) ^ is_left  # with a last bit, so that they differ
            found = (1 + self.draw(role, step, shape) % (PRIME - 1)) * starts
            found[1] += residues(own)[:, None] - (starts & is_left)
            order = np.argsort(self.draw(role, f"{step}, order", shape[1:]), axis=1, kind="stable")
            return np.take_along_axis(found, order[None], axis=2)

        shown = self.show_residues(step, "published figures", words, shape)

        def read() -> Integers:
            tests, answers = shown()
            return np.asarray(answers[np.arange(count), tests.argmin(axis=1)])

        return read

    def products(self, step: str, first: Secret, second: Secret) -> Half:
        """Multiply numbers, in two rounds. The referee multiplies them with pads on, and the others take those off."""
        left, right = _Padded(self, f"{step}, first", first), _Padded(self, f"{step}, second", second)
        of_left, of_right = self.roles.site.together(left.send, right.send)
        shape = left.pieces + right.pieces, *np.broadcast_shapes(first.shape, second.shape)
        whole = self._split(step, lambda: _cut(of_left() * of_right(), shape[0]), shape)

        def half(role: Role) -> Long:
            products = whole(role) - left.excess(role, right, np.multiply)
            return _shifted(products, _POINT - first.span.fine - second.span.fine)

        return half

    def show_inner_products(self, step: str, holds: str, first: Secret, second: Secret) -> Reading:
        """Let the referee read the inner product of each row of one matrix with each of another, in one round."""
        left, right = _Padded(self, f"{step}, first", first), _Padded(self, f"{step}, second", second)
        shape = left.pieces + right.pieces + 1, first.shape[0], second.shape[0]
        of_left, of_right, excess = self.roles.site.together(
            left.send,
            right.send,
            lambda: self._send(step, holds, lambda role: left.excess(role, right, np.inner), shape),
        )

        def read() -> Floats:
            whole = _signed(np.inner(of_left(), of_right()) - _joined(excess()), shape[0])
            return whole.astype(np.float64) * 2.0 ** -(first.span.fine + second.span.fine)

        return read

    def _send(self, step: str, holds: str, whole: Half, shape: Shape, cover: Lazy | None = None) -> Lazy:
        """Add up two halves, modulo what the pieces along the first axis of `shape` can hold."""

        def own(role: Role) -> Integers:
            pieces = _cut(whole(role) & 2 ** (shape[0] * _PIECE_BITS) - 1, shape[0])
            pieces = (pieces + self.draw(role, f"{step}, offsets", shape)) * _sign(role)
            for place in range(1, shape[0]):
                pieces[place] += pieces[place - 1] >> _PIECE_BITS
            return np.asarray(pieces % 2**_PIECE_BITS + (cover() if cover and role is Role.LEFT else 0))

        return self._tell(step, holds, own, shape)

    def _tell(self, step: str, holds: str, own: Callable[[Role], Integers], shape: Shape) -> Lazy:
        def flat(role: Role) -> Integers:
            return own(role).ravel()

        terms = self.roles.terms({role: partial(flat, role) for role in (Role.LEFT, Role.RIGHT)}, math.prod(shape))
        total = self.roles.tell_referee(step, "counts", holds, terms, math.prod(shape))
        return lambda: total().reshape(shape)

    def _split(self, step: str, pieces: Lazy, shape: Shape) -> Half:
        terms = self.roles.terms({Role.REFEREE: lambda: pieces().ravel()}, math.prod(shape))
        halves = self.roles.split(f"{step} in halves", terms, math.prod(shape))
        return lambda role: _joined(halves.of(role).reshape(shape))


@dataclass(frozen=True)
class _Padded:
    """Numbers, as whole multiples of what their span needs, that the referee gets with far larger pads added."""

    arithmetic: Arithmetic
    step: str
    secret: Secret

    @property
    def pieces(self) -> int:
        return Span(self.secret.span.most + _PAD_BITS, self.secret.span.fine).pieces

    def send(self) -> Callable[[], Long]:
        shape = self.pieces, *self.secret.shape
        pieces = self.arithmetic._send(self.step, "nothing but random numbers", self._padded, shape)
        return lambda: _signed(_joined(pieces()), self.pieces)

    def excess(self, role: Role, other: "_Padded", product: Callable[[Long, Long], Long]) -> Long:
        """A half of what the pads add to a product."""
        return np.asarray(
            product(self._whole(role), other._pads(role)) + product(self._pads(role), other._padded(role))
        )

    def _whole(self, role: Role) -> Long:
        return _shifted(self.secret.half(role), self.secret.span.fine - _POINT)

    def _padded(self, role: Role) -> Long:
        return self._whole(role) + self._pads(role) if role is Role.LEFT else self._whole(role)

    def _pads(self, role: Role) -> Long:
        """Each is the sum of two, so that no padded number lies at an end of their range."""
        draws = self.arithmetic.draw(role, f"{self.step}, pads", (2, self.pieces, *self.secret.shape))
        return np.asarray(_joined((draws % 2**_PIECE_BITS).sum(axis=0)) >> 3)


def _sign(role: Role) -> int:
    return 1 if role is Role.LEFT else -1


def _long(numbers: ArrayLike) -> Long:
    return np.asarray(np.frompyfunc(int, 1, 1)(numbers), object)


def _shifted(numbers: Long, bits: int) -> Long:
    return np.asarray(numbers << bits if bits > 0 else numbers >> -bits)


def _cut(numbers: Long, count: int) -> Integers:
    """The last piece takes the sign, and all that is left."""
    pieces = []
    for _ in range(count - 1):
        pieces.append(numbers & 2**_PIECE_BITS - 1)
        numbers = numbers >> _PIECE_BITS
    return np.array([*pieces, numbers], np.int64)


def _joined(pieces: Integers) -> Long:
    numbers = pieces[-1].astype(object)
    for piece in pieces[-2::-1]:
        numbers = (numbers << _PIECE_BITS) + piece.astype(object)
    return np.asarray(numbers)


def _signed(numbers: Long, pieces: int) -> Long:
    middle = 2 ** (pieces * _PIECE_BITS - 1)
    return np.asarray((numbers + middle) % (2 * middle) - middle)
