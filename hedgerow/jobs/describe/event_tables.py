"""Show the referee the order of a curve's events, and not their times.

A curve is exact only if it is known how many rows were at risk at each event. But counts by time would give the status
of anyone whose time is known. So each curve's counts go to the referee as a shuffled table (`exchange/shuffling.py`),
whose keys are the events of any kind. It reads the cells with an event, and orders them by the rows that left before.

- Where a cell has room for several times, a row's position in it is the measure of the table's moments. That tells
  whether the cell's other rows came before its events.
- With sampling weights the values include running sums of them. These get noise, of at most a thousandth of the weight
  at risk, which blurs a single event's weight and does not add up along the curve.
- The log-rank test has a table of all its rows, in which each subgroup's number at risk is a hidden total.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow.counting.times import CENSORED, EVENTS
from hedgerow.exchange.roles import Roles
from hedgerow.exchange.shuffling import Cells, Layout, Shuffled
from hedgerow.jobs.describe.follow_up import COMPETING, ENTRIES, KINDS, UNIT, CurveCounter, SlotTotals
from hedgerow.jobs.describe.life_tables import Hazards
from hedgerow.jobs.describe.time_grid import CurveGrid
from hedgerow.numerics.intervals import divide
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

HORIZON = -1  # in place of a cell's place
_POSITIONS = 256  # within a cell
_MOST_UNITS = 256  # that a site counts in one cell, which is more than any floor needs
_WEIGHT_PARTS, _LOW_PARTS = 2**12, 2**16  # of the usual weight, and of those in the lower of a weight's two values
_WEIGHT_SUMS = "events", "competing", "at risk", "squares of events", "squares at risk"
# The noise on each, as a share of what is at risk, and at most as a number of mean rows.
_WEIGHT_NOISE, _MOST_WEIGHT_NOISE = np.array([0.001, 0.001, 0.003, 0.001, 0.1]), np.array([0.3, 0.3, 3, 0.3, 100])


@dataclass(frozen=True)
class Life:
    """One curve's follow-up as the referee knows it, in *stretches*. Each is a cell with events, or lies between two.

    Attributes
    ----------
    counts, unit_events
        The rows of each kind, as (kinds, stretches), and what the events count for the floor.
    places
        The place of the cell that each stretch is, or `HORIZON` if it ends there.
    weighted
        With sampling weights, the hazards.
    """

    counts: Floats
    unit_events: Floats
    places: Integers
    weighted: Hazards | None


def at_risk(counts: AnyArray) -> AnyArray:
    """Give the rows at risk of each stretch's events, from counts of shape (kinds, stretches).

    A row that enters in a stretch is not, and one that is censored there is.

    >>> at_risk(np.array([[1, 0, 1], [1, 1, 0], [0, 0, 1], [0, 2, 0]])).tolist()
    [3, 1, 2]
    """
    return np.asarray(np.cumsum((counts[:ENTRIES].sum(axis=0) - counts[ENTRIES])[::-1])[::-1])


def hazards_of(counts: AnyArray) -> Hazards:
    """Give the hazards of some counts."""
    rows = at_risk(counts).astype(np.float64)
    event, competing = (np.nan_to_num(divide(counts[kind], rows)).clip(0, 1) for kind in (EVENTS, COMPETING))
    return Hazards(event, competing, rows)


@dataclass(frozen=True)
class EventTables:
    """Writes one site's terms of a follow-up's tables, and reads their totals at the referee."""

    counter: CurveCounter
    grid: CurveGrid

    def layout(self, curves: int) -> Layout:
        """Give the shape of so many curves' tables."""
        return Layout(curves, len(self.grid.edges), len(self._values), len(self._moments))

    def terms(self, rows: Booleans, weights: Floats) -> Integers:
        """Give the term of some rows' table, as (totals, cells). Their `weights` are about 1."""
        counts, counter = self._by_cell(rows, 1.0, 1.0), self.counter
        exits = counts[:ENTRIES].sum(axis=0)
        values = {
            "censored": counts[CENSORED],
            "entries": counts[ENTRIES],
            "competing": counts[COMPETING],
            "exits before": np.cumsum(exits) - exits,
            "entries before": np.cumsum(counts[ENTRIES]) - counts[ENTRIES],
            "units": UNIT * self._by_cell(rows, counter.shares, 0.0)[EVENTS].clip(max=_MOST_UNITS),
        }
        if counter.table.settings.sampling_weight:
            for name, sums in zip(_WEIGHT_SUMS, self._weight_sums(rows, weights, at_risk(counts)), strict=True):
                values[f"{name}, high"], values[f"{name}, low"] = np.divmod(np.rint(sums * _WEIGHT_PARTS), _LOW_PARTS)
        positions = self._by_cell(rows, *map(self._positions, (counter.own.times, counter.entries)))
        positions[EVENTS] += positions[COMPETING]
        totals = [counts[EVENTS] + counts[COMPETING], *map(values.__getitem__, self._values), *positions[self._moments]]
        return np.asarray(np.rint(np.array(totals)[:, :-1]), np.int64)

    def read(self, cells: Cells, totals: SlotTotals) -> Life:
        """Put a table's cells in order, between the start and the end that its slot's totals give."""
        order = np.argsort(cells.values[self._values.index("exits before")])
        values, keys = dict(zip(self._values, cells.values[:, order], strict=True)), cells.keys[order]
        names = "censored", "competing", "entries", "entries before"
        censored, competing, entries, entries_before = (values.get(name, 0 * keys) for name in names)
        within = np.array([censored, keys - competing, competing, entries])
        after = np.cumsum(within, axis=1)
        after[CENSORED] = values["exits before"] + keys + censored - np.cumsum(keys)
        after[ENTRIES] = entries_before + entries
        summed_rows = totals.rows[-1] @ [1, 1, 1, -1] + entries_before - values["exits before"]
        for kind, leads in zip(self._moments[1:], cells.leads[:, order], strict=True):
            within[kind] -= np.rint(within[kind] * _share_before(leads)).astype(np.int64)

        bounds = np.c_[np.stack([after - within, after], axis=2).reshape(KINDS, -1), totals.rows[-1]]
        places = np.append(cells.places[order].repeat(2), 0)
        before, by_horizon = totals.rows[:2, [EVENTS, COMPETING]].sum(axis=1)
        horizon = 2 * int(np.searchsorted(np.cumsum(keys), by_horizon, "right"))
        if before < by_horizon:
            places[horizon - 1] = HORIZON
        else:
            bounds, places = np.insert(bounds, horizon, totals.rows[1], axis=1), np.insert(places, horizon, HORIZON)
        counts = np.diff(bounds, axis=1, prepend=0)
        has_events, unit_events = counts[EVENTS] + counts[COMPETING] > 0, counts[EVENTS].copy()
        if "units" in values:
            unit_events[has_events] = values["units"] / UNIT
        if not self.counter.table.settings.sampling_weight:
            return Life(counts, unit_events, places, None)
        weighted = np.zeros((3, len(places)))
        weighted[:, has_events] = _weighted_hazards(values, within, at_risk(counts)[has_events], summed_rows)
        return Life(counts, unit_events, places, Hazards(*weighted))

    def log_rank_sums(
        self, tag: str, slots: Callable[[], Sequence[Booleans]], count: int, totals: Callable[[], Sequence[SlotTotals]]
    ) -> Callable[[], tuple[Floats, Floats]]:
        """Give the referee the excess of events in each of `count` slots, and its covariance. It takes four rounds.

        The times within one cell count as tied.
        """

        def own() -> Integers:
            counts = np.array([self._by_cell(rows, 1.0, 1.0) for rows in slots()])
            rows = np.array([at_risk(each) for each in counts])
            return np.asarray([counts[:, EVENTS].sum(axis=0), rows.sum(axis=0), *rows], np.int64)[:, :-1]

        layout = Layout(1, len(self.grid.edges), values=1, hidden=count)
        table = Shuffled.of(Roles.begin(self.counter.site, tag), layout, own)

        def weights() -> tuple[Floats, float]:
            (cells,), found = table.read(), np.zeros((2, layout.cells))
            events, (rows,) = cells.keys, cells.values.astype(np.float64)
            spread = events * (rows - events) / np.maximum(rows - 1, 1)  # the hypergeometric's, with ties
            found[:, cells.places] = events / rows, spread / rows**2
            return found, events.sum() + 1.0

        sums = table.weighted_sums(weights)

        def read() -> tuple[Floats, Floats]:
            expected, products = sums()
            events = np.array([each.rows[-1, EVENTS] for each in totals()])
            return events - expected, np.diag(products.sum(axis=1)) - products

        return read

    @cached_property
    def _values(self) -> list[str]:
        """The values that this run needs. The first are those that have moments."""
        settings = self.counter.table.settings
        names = ["censored", *["entries", "entries before"] * bool(settings.entry), "exits before"]
        names += ["competing"] * bool(settings.competing) + ["units"] * (self.counter.groups is not None)
        sums = [name for name in _WEIGHT_SUMS if settings.competing or name != "competing"]
        return names + [f"{name}, {part}" for name in sums for part in ("high", "low")] * bool(settings.sampling_weight)

    @property
    def _moments(self) -> list[int]:
        return [] if self.grid.is_exact else [EVENTS, CENSORED, *[ENTRIES] * bool(self.counter.table.settings.entry)]

    def _by_cell(self, rows: Booleans, of_exits: Floats | float, of_entries: Floats | float) -> Floats:
        """Add up some rows' figures, as (kinds, cells). One more cell holds all that follows the grid."""
        counter, size = self.counter, len(self.grid.edges) + 1
        exits, entries = self._cells
        sums = np.bincount(counter.kinds * size + exits, rows * of_exits, KINDS * size).reshape(KINDS, size) * 1.0
        sums[ENTRIES] = np.bincount(entries, (rows & (counter.entries > 0)) * of_entries, size)
        return np.asarray(sums, np.float64)

    @cached_property
    def _cells(self) -> Integers:
        return np.searchsorted(self.grid.edges, [self.counter.own.times, self.counter.entries])

    def _positions(self, times: Floats) -> Floats:
        """How far each time lies through its cell."""
        places = np.interp(times, self.grid.edges, np.arange(len(self.grid.edges)))
        return np.asarray(np.rint((places - np.ceil(places) + 1) * _POSITIONS))

    def _weight_sums(self, rows: Booleans, weights: Floats, rows_at_risk: Floats) -> Floats:
        site = self.counter.site
        plain, squared = (self._by_cell(rows, own, own) for own in (weights, weights**2))
        events = np.cumsum([plain[EVENTS], plain[COMPETING], squared[EVENTS] + squared[COMPETING]], axis=1)
        sums = np.array([*events[:2], at_risk(plain), events[2], at_risk(squared)])
        if site.perturbation:
            most = _MOST_WEIGHT_NOISE[:, None] / np.maximum(rows_at_risk, 1) / np.sqrt(site.count)
            draws = np.sqrt(12) * (site.perturbation.uniforms(sums, "weights at risk").reshape(sums.shape) - 0.5)
            sums += draws * np.minimum(_WEIGHT_NOISE[:, None], most) * sums[[2, 2, 2, 4, 4]]
        return sums.clip(0)


def _share_before(leads: Floats) -> Floats:
    """The share of a cell's other rows that precede its events. It is right for one of each, and where all are tied."""
    return np.asarray((0.5 + leads).clip(0, 1) * (leads != 0))


def _weighted_hazards(values: dict[str, Integers], counts: Integers, rows: Floats, summed_rows: Floats) -> Floats:
    """The `Hazards` of the cells with events. The weights at risk were summed over rows that may differ by a few."""
    sums = {name: values.get(f"{name}, high", 0) * _LOW_PARTS + values.get(f"{name}, low", 0) for name in _WEIGHT_SUMS}

    def rises(name: str, is_held: Booleans) -> Floats:
        return np.asarray(np.diff(np.maximum.accumulate(sums[name] * is_held), prepend=0) / _WEIGHT_PARTS)

    more = rows / np.maximum(summed_rows, 1) / _WEIGHT_PARTS
    by_kind = np.array([rises("events", counts[EVENTS] > 0), rises("competing", counts[COMPETING] > 0)])
    events = counts[EVENTS] + counts[COMPETING]
    weight = np.maximum(sums["at risk"] * more * (events < rows), by_kind.sum(axis=0))
    hazards = np.nan_to_num(divide(by_kind, weight))
    # A row pulls a hazard by its weight times its residual, and the squares of those pulls give the variance.
    either = hazards.sum(axis=0)
    pulls = rises("squares of events", events > 0) * (1 - 2 * either) + sums["squares at risk"] * more * either**2
    equal_rows = divide(either * (1 - either) * weight**2, pulls)
    return np.array([*hazards, np.where(equal_rows > 0, equal_rows, rows)])
