"""Let the referee read some cells of a few tables of totals, without learning which cells they are.

A cell has a *key* and some *values*. The left and the right site of `roles.py` shuffle each table's cells, and add a
random pad to each value, modulo a prime. They also send the pad times the key. So the referee can take the pad off
wherever the key is not 0, and reads no value of any other cell. A cell's position after the shuffle is its *place*.

A cell may have two further kinds of total, which the referee never reads as they are:

- A *moment* is the sum of some measure over the rows that the key, or a value, counts. Every row's measure is shifted
  by one random number for the cell, so only the differences between the mean measures are left. A moment of no rows
  stays 0, so the referee can also count the cells that hold any.
- A *hidden* total gets a secret number added. The referee can have its weighted sum over the cells, and no more.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hedgerow.exchange.roles import PRIME, Halves, Lazy, Role, Roles, Words, random_words, small_numbers
from hedgerow.storage.records import Floats, Integers

_PAIR = Role.LEFT, Role.RIGHT
_HALF_WORD, _LOW_HALF = np.uint64(32), np.uint64(2**32 - 1)
_SUM_BITS = 61  # of a weighted sum in fixed point


@dataclass(frozen=True)
class Layout:
    """The shape of some tables. Their totals are laid out as (key and values and moments and hidden, tables, cells).

    Attributes
    ----------
    tables, cells
        The number of tables, and of the cells in each.
    values, moments, hidden
        How many of each a cell has. The first moment is of the key's rows, and the others are of the first values'.
    """

    tables: int
    cells: int
    values: int
    moments: int = 0
    hidden: int = 0

    def shape(self, totals_of_a_value: int) -> tuple[int, int, int]:
        """Give the shape of the totals, in which a value is one, or of what is sent for them, in which it is two."""
        return 1 + totals_of_a_value * self.values + self.moments + self.hidden, self.tables, self.cells


@dataclass(frozen=True)
class Cells:
    """What the referee reads of one table: the cells whose key is not 0, in the order of their `places`.

    Attributes
    ----------
    places, keys, values
        Their places, their keys, and their values as (values, cells).
    leads
        For each moment but the first, the mean measure of the key's rows less that of the value's, or 0 without any.
    """

    places: Integers
    keys: Integers
    values: Integers
    leads: Floats


@dataclass(frozen=True)
class Shuffled:
    """One site's part in some shuffled tables. Make it with `of`."""

    roles: Roles
    layout: Layout
    _halves: Halves
    _words: Lazy

    @staticmethod
    def of(roles: Roles, layout: Layout, terms: Lazy) -> "Shuffled":
        """Add up the sites' terms and pass them to the referee, in two rounds. Keys and values are under `PRIME`."""
        halves = roles.split("in halves", lambda: terms().ravel(), int(np.prod(layout.shape(1))))
        size = int(np.prod(layout.shape(2)))
        own = roles.terms({role: partial(_disguised, layout, halves, role) for role in _PAIR}, size)
        words = roles.tell_referee("shuffled", "counts", "some counts, and not their times", own, size)
        return Shuffled(roles, layout, halves, words)

    def read(self) -> list[Cells]:
        """Give each table's cells. Only the referee can."""
        layout, found = self.layout, []
        for words in self._words().reshape(layout.shape(2)).swapaxes(0, 1):
            places = np.flatnonzero(words[0] % PRIME)
            (keys,), padded, carriers, moments, _ = _parts(words[:, places] % PRIME, layout, 2)
            inverses = np.array([pow(key, -1, PRIME) for key in keys.tolist()], np.int64)
            values = (padded - carriers * inverses) % PRIME
            counts = values[: max(layout.moments - 1, 0)]
            crossed = (moments[:1].sum(axis=0) * counts - moments[1:] * keys + PRIME // 2) % PRIME - PRIME // 2
            found.append(Cells(places, keys, values, crossed / np.maximum(keys * counts, 1)))
        return found

    def cells_at(self, places: Sequence[Sequence[int]]) -> list[list[int]]:
        """Tell every site which cell lies at some places of each table. It takes one round."""

        def own() -> Integers:
            order = _order(self.layout, self._halves.seed(Role.LEFT))
            return np.concatenate([cells[list(wanted)] for cells, wanted in zip(order, places, strict=True)])

        sizes = [len(wanted) for wanted in places]
        cells = self.roles.announce("the cells", Role.LEFT, own, sum(sizes))
        return [own.tolist() for own in np.split(cells, np.cumsum(sizes)[:-1])]

    def weighted_sums(self, weights: Callable[[], tuple[Floats, float]]) -> Callable[[], tuple[Floats, Floats]]:
        """Let the referee sum the hidden totals of a single table, and the products of each two. It takes two rounds.

        The referee has each total plus a secret number. Its sums of those are off by terms that are linear in what it
        knows, and whose coefficients the other two know. So it splits what it knows into halves, and they add those.

        Parameters
        ----------
        weights
            Gives the referee's weights by place, for the totals and for their products, and a bound on every sum.

        Returns
        -------
        callable
            Gives the referee both sums, as (hidden,) and (hidden, hidden).
        """
        layout, roles = self.layout, self.roles

        def blurred() -> Words:
            return self._words().reshape(-1, layout.cells)[-layout.hidden :].view(np.uint64)

        def scale() -> float:
            return 2.0**_SUM_BITS / weights()[1]

        def known() -> Words:
            first, second = np.rint(weights()[0] * scale()).astype(np.uint64)
            return np.vstack([first, second, second * blurred()])

        size = 2 * (2 + layout.hidden) * layout.cells
        halves = roles.split("weights in halves", roles.terms({Role.REFEREE: lambda: _in_pieces(known())}, size), size)

        def excess(role: Role) -> Integers:
            own, secrets = _joined(halves.of(role)).reshape(-1, layout.cells), _secrets(layout, self._halves.seed(role))
            own, secrets = own if role is Role.LEFT else -own, secrets.reshape(-1, layout.cells).view(np.uint64)
            crossed = own[2:] @ secrets.T
            return _in_pieces(np.vstack([secrets @ own[0], crossed + crossed.T - (own[1] * secrets) @ secrets.T]))

        size = 2 * (1 + layout.hidden) * layout.hidden
        terms = roles.terms({role: partial(excess, role) for role in _PAIR}, size)
        excesses = roles.tell_referee("weighted", "counts", "what a published test follows from", terms, size)

        def sums() -> tuple[Floats, Floats]:
            totals = np.delete(known(), 1, axis=0) @ blurred().T - _joined(excesses()).reshape(-1, layout.hidden)
            found = totals.view(np.int64) / scale()
            return found[0], found[1:]

        return sums


def _disguised(layout: Layout, halves: Halves, role: Role) -> Integers:
    """The left or the right site's term of what the referee reads."""
    seed, is_left = halves.seed(role), role is Role.LEFT
    own = halves.of(role).reshape(layout.shape(1)) * (1 if is_left else -1)
    keys, values, _, moments, hidden = _parts(np.take_along_axis(own, _order(layout, seed)[None], axis=2), layout, 1)
    keys, values = keys % PRIME, values % PRIME

    def draw(purpose: str, count: int) -> Integers:
        return small_numbers(seed, purpose, count * keys.size).reshape(count, *keys.shape[1:]) % PRIME

    pads, counts = draw("pads", layout.values), np.vstack([keys, values])[: layout.moments]
    words = np.vstack([keys, values + pads * is_left, pads * keys, moments + draw("shifts", 1) * counts])
    # Without these, the carry in the sum of the two terms would say something of their sizes.
    words += draw("offsets", len(words)) * (1 if is_left else -1)
    return np.append(words % PRIME, hidden + _secrets(layout, seed) * is_left)


def _parts(totals: Integers, layout: Layout, totals_of_a_value: int) -> list[Integers]:
    """The keys, the values, any carriers of their pads, the moments and the hidden totals."""
    return np.split(totals, np.cumsum([1, layout.values, (totals_of_a_value - 1) * layout.values, layout.moments]))


def _order(layout: Layout, seed: Integers) -> Integers:
    return np.argsort(random_words(seed, "order", layout.tables * layout.cells).reshape(layout.tables, -1), axis=1)


def _secrets(layout: Layout, seed: Integers) -> Integers:
    shape = layout.hidden, layout.tables, layout.cells
    return small_numbers(seed, "hidden", int(np.prod(shape))).reshape(shape)


def _in_pieces(words: Words) -> Integers:
    """Cut words of 64 bits in two, so that secret numbers can hide them."""
    return np.append(words >> _HALF_WORD, words & _LOW_HALF).astype(np.int64)


def _joined(pieces: Integers) -> Words:
    high, low = pieces.view(np.uint64).reshape(2, -1)
    return np.asarray((high << _HALF_WORD) + low)
