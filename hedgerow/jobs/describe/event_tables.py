"""Count a follow-up in the cells of its grid, into halves that no site can read, and make the log-rank test of those.

Counts by time would give the status of anyone whose time is known. So would the numbers at risk at each event, to a
site that lines them up with its own rows. Both therefore stay in the halves of `exchange/arithmetic.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow.counting.times import CENSORED, EVENTS
from hedgerow.exchange.arithmetic import Arithmetic, Half, Long, Reading, Secret, Span, plus, times
from hedgerow.exchange.roles import Role
from hedgerow.exchange.shuffling import Shuffled
from hedgerow.jobs.describe.follow_up import COMPETING, ENTRIES, KINDS, UNIT, CurveCounter
from hedgerow.jobs.describe.time_grid import CurveGrid
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

POSITION_BITS = 8  # of a time's position within its cell
AT_RISK_BITS = 25  # of the fraction of a number at risk, once it is a factor
_WEIGHT_PARTS = 2**24  # of the usual weight
_TEST_BITS = 14  # of a cell's terms in the log-rank test
_TEST_BLUR = 1e-5  # of those terms. Exact sums of them could be solved for the events.


def at_risk(counts: AnyArray) -> AnyArray:
    """Give the rows at risk of each cell's events, from counts of shape (kinds, ..., cells).

    A row that enters in a cell is not, and one that is censored there is.

    >>> at_risk(np.array([[1, 0, 1], [1, 1, 0], [0, 0, 1], [0, 2, 0]])).tolist()
    [3, 1, 2]
    """
    return from_here_on(counts[:ENTRIES].sum(axis=0) - counts[ENTRIES])


def from_here_on(counts: AnyArray) -> AnyArray:
    """Add up each cell's count and those of all the later cells."""
    return np.asarray(np.cumsum(counts[..., ::-1], axis=-1)[..., ::-1])


@dataclass(frozen=True)
class EventTables:
    """One site's part in counting a follow-up on a grid. All the sites' rows are under `2**row_bits`."""

    counter: CurveCounter
    grid: CurveGrid
    row_bits: int

    @property
    def cells(self) -> int:
        """The number of the grid's cells."""
        return len(self.grid.edges)

    @cached_property
    def kinds(self) -> list[int]:
        """The kinds of count that this run has."""
        settings = self.counter.table.settings
        return [CENSORED, EVENTS] + [COMPETING] * bool(settings.competing) + [ENTRIES] * bool(settings.entry)

    @cached_property
    def measures(self) -> list[str]:
        """What this run adds up over each cell's rows."""
        measures = ["rows"]
        if self.counter.groups is not None:
            measures.append("units")
        if not self.grid.is_exact:
            measures.append("positions")
        if self.counter.table.settings.sampling_weight:
            measures += ["weights", "parts of weights", "squares", "parts of squares", "parts of parts of squares"]
        return measures

    def count(self, curves: Callable[[], Sequence[tuple[Booleans, Floats]]], count: int) -> "Counts":
        """Add up `count` curves, in one round. `curves` gives each one's rows, and their weights, which are about 1."""

        def own() -> Integers:
            return np.stack([self._terms(*curve) for curve in curves()], axis=2)

        shape = len(self.measures), len(self.kinds), count, self.cells + 1
        return Counts(self, count, *Arithmetic.begin(self.counter.site, "events of the curves", own, shape))

    def count_for_test(self, slots: Callable[[], Sequence[Booleans]], count: int) -> "LogRank":
        """Add up the events of `count` slots, and each one's rows at risk, in one round."""

        def own() -> Integers:
            counts = np.stack([self._by_cell(rows, 1.0, 1.0) for rows in slots()], axis=1)
            return np.asarray([counts[EVENTS].sum(axis=0), *at_risk(counts)], np.int64)[:, :-1]

        return LogRank(self, count, *Arithmetic.begin(self.counter.site, "log-rank test", own, (1 + count, self.cells)))

    def _terms(self, rows: Booleans, weights: Floats) -> Integers:
        counter = self.counter
        sums = {"rows": self._by_cell(rows, 1.0, 1.0), "units": self._by_cell(rows, UNIT * counter.shares, 0.0)}
        if "positions" in self.measures:
            sums["positions"] = self._by_cell(rows, *map(self._positions, (counter.own.times, counter.entries)))
        if "weights" in self.measures:
            # Each row is rounded by itself, so that the weight at risk is exactly 0 once all have left.
            # Its square has twice the digits, or that of a tiny weight would be far too large.
            rounded = np.ceil(weights * _WEIGHT_PARTS) / _WEIGHT_PARTS
            for name, rest in (("weights", rounded), ("squares", rounded**2)):
                while name in self.measures:
                    wholes = np.floor(rest)
                    sums[name] = self._by_cell(rows, wholes, wholes)
                    name, rest = f"parts of {name}", (rest - wholes) * _WEIGHT_PARTS
        return np.asarray(np.rint([sums[name][self.kinds] for name in self.measures]), np.int64)

    def _by_cell(self, rows: Booleans, of_exits: Floats | float, of_entries: Floats | float) -> Floats:
        """Add up some rows' figures, as (kinds, cells). One more cell holds all that follows the grid."""
        counter, size = self.counter, self.cells + 1
        exits, entries = self._cells
        sums = np.bincount(counter.kinds * size + exits, rows * of_exits, KINDS * size).reshape(KINDS, size) * 1.0
        sums[ENTRIES] = np.bincount(entries, (rows & (counter.entries > 0)) * of_entries, size)
        return np.asarray(sums, np.float64)

    @cached_property
    def _cells(self) -> Integers:
        return np.searchsorted(self.grid.edges, [self.counter.own.times, self.counter.entries])

    def _positions(self, moments: Floats) -> Floats:
        """How far each time lies through its cell."""
        places = np.interp(moments, self.grid.edges, np.arange(self.cells))
        return np.asarray(np.rint((places - np.ceil(places) + 1) * 2**POSITION_BITS))


@dataclass(frozen=True)
class Counts:
    """The totals of some `curves`, in halves."""

    tables: EventTables
    curves: int
    arithmetic: Arithmetic
    _half: Half

    def of(self, role: Role, measure: str) -> Long:
        """Give a half of one measure, as (kinds, curves, cells). One more cell holds all that follows the grid."""
        measures, found = self.tables.measures, np.zeros((KINDS, self.curves, self.tables.cells + 1), object)
        found[self.tables.kinds] = self._half(role)[measures.index(measure)]
        if f"parts of {measure}" in measures:
            found += self.of(role, f"parts of {measure}") // _WEIGHT_PARTS
        return found


@dataclass(frozen=True)
class LogRank:
    """The totals behind the test of so many `slots`, in halves. The times within one cell count as tied."""

    tables: EventTables
    slots: int
    arithmetic: Arithmetic
    _half: Half

    def show_sums(self) -> Reading:
        """Let the referee read each slot's expected events, and below them the sums behind their covariance.

        With `d` events among `n` rows at risk, a cell adds `d / n` times a slot's rows at risk to the first. To the
        second it adds the hypergeometric's `d (n - d) / (n - 1) / n**2` times the rows of two slots. It takes five
        rounds.
        """
        arithmetic, cells, bits = self.arithmetic, self.tables.cells, self.tables.row_bits
        table, span = Shuffled(arithmetic, "cells", 1, cells), Span(1, 2 * bits + _TEST_BITS)

        def bases(role: Role) -> Long:
            events, rows = self._half(role)[:1], self._half(role)[1:].sum(axis=0, keepdims=True)
            return np.array([rows, rows - events, plus(rows, role, -1.0)])

        _, factors = arithmetic.roles.site.together(
            lambda: table.send_keys(lambda role: self._half(role)[0]),
            lambda: table.factors("at risk", bases, (3,), Span(bits, AT_RISK_BITS)),
        )
        exact = table.powers("terms", factors, [[-1, 0, 0], [-2, 1, -1]], span, lambda: table.keys.astype(np.float64))

        def terms(role: Role, which: int) -> Long:
            blur = _TEST_BLUR * arithmetic.uniforms(role, f"blur {which}", (1, cells))
            return times(exact(role)[which], 1 + blur)

        rows = Secret(lambda role: self._half(role)[1:], (self.slots, cells), Span(bits))
        spreads = arithmetic.products("spreads", Secret(lambda role: terms(role, 1), (1, cells), span), rows)
        weights = Secret(lambda role: np.vstack([terms(role, 0), spreads(role)]), (1 + self.slots, cells), span)
        return arithmetic.show_inner_products("sums", "what a published test follows from", weights, rows)
