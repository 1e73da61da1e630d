"""Work out Kaplan and Meier's estimate, or Aalen and Johansen's beside a competing event, on totals in halves.

The referee helps with two shuffled tables of each curve (`exchange/shuffling.py`), and cannot match their cells.

- In the *order* it reads how many events a cell has and how many came before, and whether the curve has reached a half.
  That is all that it needs to choose the steps.
- In the *heap* it takes logarithms and powers of the numbers at risk, which it gets as factors. No factor is ever the
  weight of a cell's events: that is the difference of two, the weight at risk before them and after.

It reads the figures themselves only at the steps, and about as finely as they are published.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress, product

import numpy as np

from hedgerow.counting.times import CENSORED, EVENTS
from hedgerow.exchange.arithmetic import Half, Long, Reading, Secret, Span, jittered, plus, times
from hedgerow.exchange.roles import Role
from hedgerow.exchange.shuffling import MULTIPLIER_BITS, Factors, Shuffled
from hedgerow.jobs.describe.event_tables import AT_RISK_BITS, POSITION_BITS, Counts, at_risk, from_here_on
from hedgerow.jobs.describe.follow_up import COMPETING, ENTRIES, UNIT
from hedgerow.storage.records import Floats, Integers

VARIANCE_BLUR = 0.01  # as a share. An exact variance would give the number at risk at each event of a step.
_ROUNDING = 1e-8  # by which a curve may miss a round value that it should have exactly
_HORIZON_MARK = 2**30  # is added to the key of the horizon's cell, which is thus always open
_FINE = 36  # bits of the fraction of an estimate or a variance
_SHIFT_BITS = 30  # of the number that hides a mean position


@dataclass(frozen=True)
class Life:
    """What the referee knows of one curve's *moments*, which are its cells with events and that of the horizon.

    A *cut* at `i` ends a step with the moment before `i`.

    Attributes
    ----------
    places, events, unit_events
        Each moment's place, its events, and what those count for the floor.
    horizon
        The cut at the horizon.
    crossings
        The cuts at which the curve reaches a half and passes it, if it does.
    is_emptied
        Whether everyone at risk had an event before some later rows entered.
    """

    places: Integers
    events: Floats
    unit_events: Floats
    horizon: int
    crossings: list[int]
    is_emptied: bool


@dataclass(frozen=True)
class Point:
    """What the referee reads of a curve at one moment.

    Attributes
    ----------
    fall, variance
        The share that has had the event, as the middle of a narrow range, and about its variance.
    others, entries
        The rows that have left without the event by then, and those that entered late but earlier than that.
    """

    fall: float
    variance: float
    others: float
    entries: float


class LifeTables:
    """One site's part in the arithmetic of some curves. Call `prepare`, and then the other methods in their order."""

    def __init__(self, counts: Counts) -> None:
        tables = counts.tables
        self._counts, self._arithmetic, self._site = counts, counts.arithmetic, tables.counter.site
        self._order, self._heap = (
            Shuffled(counts.arithmetic, name, counts.curves, tables.cells) for name in ("order", "heap")
        )
        self._bits, self._is_weighted = tables.row_bits, "weights" in tables.measures
        self._has_competing, self._has_entries = COMPETING in tables.kinds, ENTRIES in tables.kinds
        # The kinds of row that may precede the events of their own cell
        self._movable = [kind for kind in tables.kinds if kind in (CENSORED, ENTRIES) and not tables.grid.is_exact]
        # Few may be at risk in cell after cell, if rows enter late or their weights differ.
        piled = tables.cells.bit_length() if self._has_entries or self._is_weighted else 0
        self._logs, self._sums, self._shares = Span(7 + piled, _FINE), Span(2 + piled, _FINE), Span(1, _FINE)

    def prepare(self) -> None:
        """Find every cell's hazards, in two rounds, and in two more beside a competing event."""
        _, _, self._running, factors, precede, later = self._site.together(
            lambda: self._order.send_keys(self._marked_events),
            lambda: self._heap.send_keys(lambda role: self._of(role, "rows")[[EVENTS, COMPETING]].sum(axis=0)),
            self._show_running,
            self._send_at_risk,
            self._show_leads,
            self._send_later,
        )

        def chosen() -> Floats:
            """Which of each open cell's arrangements is the true one."""
            is_true = (self._arrangements[:, :, None] == precede()).all(axis=1)
            return np.asarray(is_true & (factors.read()[0] > 0), np.float64)

        def emptied() -> Integers:
            is_last = (chosen() * (factors.read()[1] <= 0)).any(axis=0)
            return np.asarray(self._heap.places[is_last & (later() > 0)] // self._heap.cells)

        self._emptied = emptied
        self._log_factors, self._greenwood = self._site.together(
            lambda: self._find_log_factors(factors, chosen), lambda: self._find_greenwood(factors, chosen)
        )
        if self._has_competing:
            self._parts = self._find_parts()

    def show_lives(self) -> Callable[[], list[Life]]:
        """Let the referee read what it chooses the steps by, in one round."""
        levels = np.array([0.5 + _ROUNDING, 0.5 - _ROUNDING])[:, None, None]

        def gaps(role: Role) -> Long:
            if self._has_competing:
                own, terms = -np.cumsum(self._parts(role)[0], axis=-1), 1 - levels
            else:
                own, terms = np.cumsum(self._log_factors(role)[0], axis=-1), -np.log(levels)
            return self._order.multiplied(role, "median", plus(np.array([own, own]), role, terms), (2,))

        span = Span(self._logs.most, 30).widened(MULTIPLIER_BITS)
        signs = self._order.show("median", "where a curve reaches a half", gaps, (2,), span)
        return lambda: [self._life(curve, signs()) for curve in range(self._counts.curves)]

    def find_estimates(self) -> None:
        """Find every moment's estimate and variance, in two rounds, which may run beside `show_lives`."""
        self._estimates = self._find_incidence() if self._has_competing else self._find_survival()

    def show_points(self, places: Sequence[int], ranges: int) -> Callable[[], list[Point]]:
        """Let the referee read the curves at some places, in one round. A fall is put in one of so many `ranges`."""
        arithmetic, count = self._arithmetic, len(places)

        def picked(role: Role, half: Long) -> Long:
            return np.asarray(half.reshape(len(half), -1)[:, self._order.cells_at(role, places)])

        def falls(role: Role) -> Long:
            return np.asarray(plus(picked(role, self._estimates(role))[0], role, _ROUNDING) * ranges)

        def variances(role: Role) -> Long:
            blur = VARIANCE_BLUR * arithmetic.uniforms(role, "blur", (count,))
            return times(picked(role, self._estimates(role))[1], 1 + blur)

        def rows(role: Role) -> Long:
            own = self._of(role, "rows")
            return picked(role, np.array([np.cumsum(own[CENSORED] + own[COMPETING], axis=-1), _before(own[ENTRIES])]))

        floors, blurred, counts = self._site.together(
            lambda: arithmetic.show_floors("estimates", falls, count),
            lambda: arithmetic.show("variances", "published intervals", Secret(variances, (count,), self._sums)),
            lambda: arithmetic.show("rows", "the steps' counts, unrounded", Secret(rows, (2, count), Span(self._bits))),
        )

        def read() -> list[Point]:
            figures = np.vstack([np.minimum((floors() + 0.5) / ranges, 1), blurred().clip(0), counts()])
            return [Point(*own) for own in figures.T.tolist()]

        return read

    def cells_at(self, places: Sequence[int]) -> list[int]:
        """Tell every site which cells of the grid lie at some places, in one round."""

        def own() -> Integers:
            return self._order.cells_at(Role.LEFT, places) % self._order.cells

        return list(self._arithmetic.roles.announce("the cells", Role.LEFT, own, len(places)).tolist())

    def _of(self, role: Role, measure: str) -> Long:
        return self._counts.of(role, measure)[..., :-1]

    def _marked_events(self, role: Role) -> Long:
        grid = self._counts.tables.grid
        return plus(self._of(role, "rows")[EVENTS], role, _HORIZON_MARK * (grid.edges == grid.horizon))

    def _show_running(self) -> Reading:
        """The events up to each moment and, with groups, up to it in units."""
        measures = [name for name in ("rows", "units") if name in self._counts.tables.measures]

        def running(role: Role) -> Long:
            return np.cumsum([self._of(role, name)[EVENTS] for name in measures], axis=-1)

        span = Span(self._bits + UNIT.bit_length() * ("units" in measures))
        return self._order.show("events", "the running count of events", running, (len(measures),), span)

    def _life(self, curve: int, signs: Floats) -> Life:
        order, running = self._order, self._running()
        own = np.flatnonzero(order.places // order.cells == curve)
        own = own[np.lexsort([order.keys[own] >= _HORIZON_MARK, running[0, own]])]
        events, *units = np.diff(running[:, own], axis=1, prepend=0)
        horizon = int(order.keys[own].argmax()) + 1
        crossings = [int(is_below.argmax()) + 1 for is_below in signs[:, own] <= 0 if is_below.any()]
        unit_events = units[0] / UNIT if units else events
        return Life(order.places[own], events, unit_events, horizon, crossings, curve in self._emptied())

    @property
    def _arrangements(self) -> Integers:
        """For each way in which a cell's rows may lie, whether each movable kind precedes the events."""
        return np.array(list(product([0, 1], repeat=len(self._movable))), np.int64)

    def _show_leads(self) -> Reading:
        """Whether each movable kind precedes a cell's events, by their mean positions. If they are tied, it does not.

        The positions get a multiplier and a shift, so that little but their order is left.
        """
        heap, movable = self._heap, self._movable
        if not movable:
            return lambda: np.zeros((0, len(heap.places)))

        def sums(role: Role) -> Long:
            rows, positions = (
                np.array([own[EVENTS] + own[COMPETING], *own[movable]])
                for own in (self._of(role, "rows"), self._of(role, "positions"))
            )
            positions[1:] += rows[1:] // 4
            widest, shape = rows << _SHIFT_BITS - 1, rows.shape[1:]
            shifts = times(widest, self._arithmetic.uniforms(role, "shifts", shape))
            shifts += jittered(widest, self._arithmetic.jitters(role, "shifts, jitters", shape)) - widest
            return np.vstack([rows[1:], heap.multiplied(role, "positions", positions, ()) + shifts])

        span = Span(self._bits + _SHIFT_BITS, MULTIPLIER_BITS + POSITION_BITS)
        read = heap.show("positions", "the order of rows that share a cell", sums, (2 * len(movable) + 1,), span)

        def precede() -> Floats:
            rows, of_events, of_others = np.split(read(), [len(movable), len(movable) + 1])
            return np.asarray((rows > 0) & (of_others / np.maximum(rows, 1) < of_events / heap.keys), np.float64)

        return precede

    def _send_at_risk(self) -> Factors:
        """The weight at risk, what is left after all the events and after those of interest, and the same of squares.

        Each is sent for every arrangement. The third needs a competing event, and the squares need weights.
        """
        measures = ["weights", "squares"] if self._is_weighted else ["rows"]

        def bases(role: Role) -> Long:
            found = []
            for counts in (self._counts.of(role, name) for name in measures):
                moves = [counts[kind] if kind == ENTRIES else -counts[kind] for kind in self._movable]
                rows = at_risk(counts)
                before = np.array([sum(compress(moves, way), rows) for way in self._arrangements])
                spared = before - counts[EVENTS]
                found += [before, spared - counts[COMPETING], spared] if self._has_competing else [before, spared]
            return np.array(found)[..., :-1]

        # The weights of a curve add up to a few times its rows.
        span = Span(2 * (self._bits + 5), 40) if self._is_weighted else Span(self._bits, AT_RISK_BITS)
        shape = len(measures) * (2 + self._has_competing), len(self._arrangements)
        return self._heap.factors("at risk", bases, shape, span)

    def _send_later(self) -> Reading:
        """The rows that leave after each cell. Where nobody is left at risk, they have yet to enter."""
        if not self._has_entries:
            return lambda: np.zeros(len(self._heap.places))

        def later(role: Role) -> Long:
            return from_here_on(self._counts.of(role, "rows")[:ENTRIES].sum(axis=0))[:, 1:]

        return self._heap.factors("later rows", later, (), Span(self._bits, AT_RISK_BITS)).read

    def _exponents(self) -> tuple[Integers, Integers]:
        """The exponents that pick each weight from the factors at risk, and each sum of squares."""
        weights = 2 + self._has_competing
        picks = np.eye(weights * (1 + self._is_weighted), dtype=np.int64)
        return picks[:weights], picks[weights:]

    def _find_log_factors(self, factors: Factors, chosen: Reading) -> Half:
        """The logarithm of the share that each cell spares of all events, and of those of interest."""
        weights, _ = self._exponents()
        logs = self._heap.logarithms("logarithms", factors, weights[1:] - weights[0], Span(7, 48), chosen)
        return cache(lambda role: logs(role).sum(axis=1))

    def _find_greenwood(self, factors: Factors, chosen: Reading) -> Half:
        """The variances of those logarithms.

        With `n` rows at risk and `s` spared, that is Greenwood's `1/s - 1/n`. With weights, a row pulls a hazard by its
        weight times its residual. If the squared weights add up to `N` and `S`, it is then `N/n² + S/s² - 2 S/(s n)`.
        """
        weights, squares = self._exponents()
        exponents = (
            np.vstack([squares - 2 * weights, squares[1:] - weights[1:] - weights[0]]) if len(squares) else -weights
        )
        powers = self._heap.powers("variances", factors, exponents, self._shares, chosen)

        def terms(role: Role) -> Long:
            before, after, crossed = np.split(powers(role).sum(axis=1), [1, len(weights)])
            return np.asarray(before + after - 2 * crossed if self._is_weighted else after - before)

        return cache(terms)

    def _find_survival(self) -> Half:
        order = self._order
        survival, sums = self._site.together(
            lambda: order.exponentials("survival", lambda role: self._log_factors(role).cumsum(-1), (1,), self._logs),
            lambda: order.factors("sums", lambda role: self._greenwood(role).cumsum(-1), (1,), self._sums),
        )
        powers = order.powers("estimates", survival + sums, [[1, 0], [2, 1]], self._shares, None)
        return cache(lambda role: np.array([plus(-powers(role)[0], role, 1.0), powers(role)[1]]))

    def _find_parts(self) -> Half:
        """Each cell's part in the cumulative incidence, and in three sums of its variance by the delta method.

        The part is the share that is free of events before the cell, less that share once its own events are gone.
        """

        def logs(role: Role) -> Long:
            of_any, of_interest = self._log_factors(role)
            return np.array([_before(of_any), _before(of_any) + of_interest])

        def sums(role: Role) -> Long:
            before = _before(self._greenwood(role))
            return np.array([*before, before[1] + self._greenwood(role)[1]])

        shares, running = self._site.together(
            lambda: self._heap.exponentials("shares", logs, (2,), self._logs),
            lambda: self._heap.factors("sums", sums, (3,), self._sums),
        )
        free, left, of_any, earlier, through = np.eye(5, dtype=np.int64)
        pairs = [
            (free, left),
            (free + of_any, left + of_any),
            (left + through, left + earlier),
            (2 * left + through, 2 * left + earlier),
        ]
        powers = self._heap.powers("parts", shares + running, np.vstack(pairs), self._shares, None)
        return cache(lambda role: powers(role)[::2] - powers(role)[1::2])

    def _find_incidence(self) -> Half:
        """A cell adds its own variance to the curve's, and twice the covariance of its part with the earlier ones."""

        def pulls(role: Role) -> Long:
            _, through_free, through_hazard, _ = self._parts(role)
            return np.asarray(2 * _before(through_free - through_hazard) + through_free)

        shape = self._heap.tables, self._heap.cells
        parts = Secret(lambda role: self._parts(role)[0], shape, self._shares)
        products = self._arithmetic.products("covariances", parts, Secret(pulls, shape, self._sums))
        return cache(lambda role: np.cumsum([self._parts(role)[0], self._parts(role)[3] + products(role)], axis=-1))


def _before(terms: Long) -> Long:
    """Add up the terms of all the earlier cells."""
    return np.asarray(np.cumsum(terms, axis=-1) - terms)
