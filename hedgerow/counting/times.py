"""Count the events and the censored rows of a follow-up, in cells of time.

A *cell* holds the times above one edge and up to the next. A site's `OwnTimes` does all the counting, and the totals of
one count say where to cut the cells of the next. There are two rules for cutting, since what the totals show differs:

- A model gets *wide* cells, which do not give a patient's time away (`cut_octaves`). Each doubling of time is cut into
  at most eight, or 64 if it is crowded, and into no more than its rows could fill to twice the floor.
- A Kaplan-Meier curve is exact only if the events are in order, so it gets *fine* cells (`cut_finely`, `curve_grid`).
  The first have edges of two significant digits. Those that hold an event are cut into ten or more, and those in which
  an event is still not alone are cut once more. No cell is finer than the times are written.

`outcomes/survival/grid.py` makes a model's sums, and `jobs/describe/follow_up.py` those of a curve.

The floor counts *units*, which are rows or, under `--group`, groups.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from hedgerow.disclosure.floor import Floor, Groups, furthest, last_reached
from hedgerow.errors import BadInput
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

CENSORED, EVENTS = 0, 1  # the two rows of every count

OCTAVES = np.exp2(np.arange(-12, 49)).astype(np.float64)  # from two hours in years to beyond any time in milliseconds
MOST_PIECES = 8  # of an octave, which places a time to within about a twentieth
_MOST_CROWDED_PIECES, _CROWDED_SHARE = 64, 0.4  # as for ages at death, which nearly all lie in one octave

# The steps in which follow-up is recorded: parts of a year, and weeks, months, quarters and years in a finer unit.
_PARTS_OF_A_YEAR = 12, 10, 6, 4, 3, 2
_WHOLE_STEPS = 1, 2, 3, 4, 5, 6, 7, 10, 12, 13, 14, 24, 26, 28, 30, 52, 60, 90, 91, 180, 182, 360, 365
_MONTHS_IN_DAYS, _DAYS_A_MONTH = (1, 3, 4, 6, 12), 365.25 / 12
_MOST_MULTIPLES = 64  # of a step. Later times are few, and go back to wide cells.

FIRST_FINE_EDGES = np.array([0, *(float(f"{digits}e{power}") for power in range(-5, 15) for digits in range(10, 100))])
# The most cells that each cut may make. The first gives 400 cells, over four decades of times, two more digits. The
# second is smaller, since it is sent once for each subgroup.
_FIRST_CUT, _SECOND_CUT = 40_000, 10_000
_MOST_NEW_DIGITS = 3  # from one cut
_NARROWEST = 1e-13  # of a cell's upper edge, since a float has few digits more
_MOST_TICKS = 9  # after 0; more would crowd the numbers at risk
_CHECKS_BETWEEN_TICKS = 10  # a curve is drawn up to the last of these that the floor's number of its rows reach


@record
class CurveGrid:
    """The last fine cells, and the times at which a curve is read.

    Attributes
    ----------
    edges
        The upper edge of each cell.
    earliest
        The earliest time at which an event in each cell can lie.
    horizon
        The time at which survival is reported. It is one of the edges.
    ticks
        Round times for the axis and the numbers at risk.
    risk_times
        The times at which the rows at risk are counted: the ticks, some between them, and the horizon.
    """

    edges: Floats
    earliest: Floats
    horizon: float
    ticks: Floats
    risk_times: Floats


@dataclass(frozen=True)
class OwnTimes:
    """The rows of one site that have a follow-up time.

    Attributes
    ----------
    known
        Which of the site's rows those are.
    times
        Their times.
    events
        `EVENTS` where the event ended a row's follow-up, and else `CENSORED`.
    groups
        Their groups, if the run has groups.
    """

    known: Booleans
    times: Floats
    events: Integers
    groups: Groups

    @staticmethod
    def of(times: Floats, events: Floats, groups: Groups) -> "OwnTimes":
        """Keep the rows whose time is not NaN."""
        known = ~np.isnan(times)
        return OwnTimes(known, times[known], events[known].astype(np.int64), None if groups is None else groups[known])

    def cells(self, edges: Floats) -> Integers:
        """Return each row's cell, by the cells' upper edges."""
        return np.searchsorted(edges, self.times)

    def count_rows(self, cells: Integers, size: int) -> Integers:
        """Count the censored rows and the events in each of `size` cells, as (2, cells)."""
        return np.bincount(self.events * size + cells, minlength=2 * size).reshape(2, size)

    def count_units(self, cells: Integers, size: int) -> Integers:
        """Count the units in each of `size` cells. A group counts where its last row lies."""
        return furthest(cells, size, self.groups)


def at_risk(counts: AnyArray) -> AnyArray:
    """Return the rows that reach each cell, from counts of shape (..., censored and events, cells)."""
    ending = counts.sum(axis=-2)
    return np.asarray(np.cumsum(ending[..., ::-1], axis=-1)[..., ::-1])


def require_some_time(name: str, any_is_positive: bool) -> None:
    """Refuse a follow-up whose times are all 0."""
    if not any_is_positive:
        raise BadInput(f"The time {name!r} is 0 in every row. Name the column that holds the length of follow-up.")


def wide_cell_of(times: Floats, events: AnyArray, inner: Floats) -> Integers:
    """Return each row's cell between the `inner` edges, as a model reads it.

    An event on an edge happened by then, and a row that was censored on an edge has lived through the cell before it.
    """
    return np.where(events > 0, np.searchsorted(inner, times), np.searchsorted(inner, times, side="right"))


def first_wide_edges(horizon: float | None, whole: bool) -> Floats:
    """Return the octaves, and the horizon if there is one. A cell of `whole` numbers spans two or more."""
    return with_edge(OCTAVES[_least_width(whole) <= OCTAVES], horizon, whole)


def with_edge(edges: Floats, horizon: float | None, whole: bool) -> Floats:
    """Add the horizon to some wide cells' edges, in place of any so near that the cell between would be narrow."""
    if horizon is None:
        return edges
    width_there = np.diff([0, *edges, np.inf])[np.searchsorted(edges, horizon)]
    nearest = max(_least_width(whole), min(horizon / 2 / MOST_PIECES, width_there))
    return np.sort(np.append(edges[np.abs(edges - horizon) >= nearest], horizon))


def cut_octaves(octaves: Floats, unit_counts: Floats, floor: Floor, whole: bool) -> Floats:
    """Return the inner edges of the wide cells, from the units below each of the `octaves` and above the last."""
    edges = [octaves[:1]]
    for low, high, held in zip(octaves, octaves[1:], unit_counts[1:], strict=False):
        # A horizon may have made an octave short, and its cells are to be no narrower than a whole one's.
        is_crowded = held > _CROWDED_SHARE * np.log2(high / low) * unit_counts.sum()
        pieces = _MOST_CROWDED_PIECES if is_crowded else MOST_PIECES
        narrowest = max(_least_width(whole), high / 2 / pieces)
        most = min(pieces, floor.times_in(held / 2), (high - low) / narrowest)
        cuts = np.linspace(low, high, 1 + 2 ** int(np.log2(max(most, 1))))[1:-1]
        edges.append(np.append(np.floor(cuts) if whole else cuts, high))
    return np.concatenate(edges)


def _least_width(whole: bool) -> int:
    """A cell that held just one whole number would give it."""
    return 2 if whole else 0


@cache
def multiples() -> dict[float, Floats]:
    """Return, for each step in which times are recorded, all the ways in which its first multiples are written."""
    steps = np.arange(_MOST_MULTIPLES + 1, dtype=np.float64)
    written = {float(step): [step * steps] for step in _WHOLE_STEPS}
    for parts in _PARTS_OF_A_YEAR:
        scales = [10**decimals for decimals in (1, 2, 3, 4)]
        rounded = [way(steps * scale / parts) / scale for scale in scales for way in (np.floor, np.ceil)]
        written[1 / parts] = [steps / parts, *rounded]
    for months in _MONTHS_IN_DAYS:
        days = months * _DAYS_A_MONTH * steps
        by_calendar = [np.floor(days[1:]) + shift for shift in (-2, -1, 0, 1, 2)]
        written[months * _DAYS_A_MONTH] = [days, 30 * months * steps, *by_calendar]
    return {step: np.unique(np.concatenate(ways)) for step, ways in written.items()}


def misfits(times: Floats) -> Integers:
    """Return 1 for each step of `multiples` that some time within its range is no multiple of."""
    distinct = np.unique(times)
    fits = [np.isin(distinct[distinct <= own[-1]], own).all() for own in multiples().values()]
    return np.logical_not(fits).astype(np.int64)


def longest_step(summed_misfits: Booleans, whole: bool) -> float:
    """Return the longest step in which all the sites' times are recorded, or 0, from their `misfits`."""
    fitting = [step for step, misfit in zip(multiples(), summed_misfits, strict=True) if not misfit]
    return max([*fitting, float(whole)])


@record
class TimeCounts:
    """The follow-up of all the sites, in fine cells.

    Attributes
    ----------
    edges
        The upper edge of each cell.
    counts
        The censored rows and the events, of shape (2, cells).
    resolution
        Every time is a multiple of this, unless it is 0.
    """

    edges: Floats
    counts: Integers
    resolution: float

    def reached_by(self, rows: int) -> int:
        """Return the last cell that this many rows reach."""
        return last_reached(self.counts.sum(axis=0), rows)


def cut_finely(coarse: TimeCounts) -> Floats:
    """Return the edges of a curve's second count, from its first. They end with the longest follow-up."""
    edges = _cut(coarse, coarse.counts[EVENTS] > 0, _FIRST_CUT)
    return np.asarray(edges[edges <= coarse.edges[coarse.reached_by(1)]])


def curve_grid(fine: TimeCounts, horizon: float | None, floor: Floor, entries: Integers) -> CurveGrid:
    """Return a curve's last grid, from its second count. Without a `horizon`, it chooses one.

    Cells without an event are joined, since the order of censored rows among themselves changes nothing. `entries`
    counts the rows that come under observation in each cell, which must be put in order with its events too.
    """
    has_event, last = fine.counts[EVENTS] > 0, fine.reached_by(1)
    in_doubt = has_event & (fine.counts.sum(axis=0) + entries > 1)
    in_doubt[last] = has_event[last]  # or the last step would be rounded up well past the end of follow-up
    edges = _cut(fine, in_doubt, _SECOND_CUT)
    earliest = np.where(_are_exact(edges, fine.resolution), edges, np.append(0, edges[:-1]))
    may_have_event = has_event[np.searchsorted(fine.edges, edges)]
    bounds_an_event = may_have_event | np.append(may_have_event[1:], True)

    end = fine.edges[max([floor.last_cell(fine.counts.sum(axis=0)), *np.flatnonzero(has_event)[-1:]])]
    ticks = _round_times(max(end, horizon or 0) or fine.edges[last], fine.resolution)
    if horizon is None:
        horizon = _usual_horizon(fine, ticks, floor)
    between_ticks = np.linspace(0, ticks[-1], _CHECKS_BETWEEN_TICKS * (len(ticks) - 1) + 1).round(9)
    kept = np.union1d(edges[bounds_an_event], [horizon])
    earliest = np.minimum(earliest[np.searchsorted(edges, kept)], kept)
    return CurveGrid(kept, earliest, horizon, ticks, np.union1d(between_ticks, [*ticks, horizon]))


def _are_exact(edges: Floats, resolution: float) -> Booleans:
    """Which cells have room for only one time, their upper edge. The half is a margin for rounding."""
    return np.asarray(np.diff(edges, prepend=0) <= resolution * 1.5)


def _cut(cells: TimeCounts, wanted: Booleans, budget: int) -> Floats:
    """The edges once each wanted cell is cut into a power of ten of pieces, with at most `budget` pieces in all.

    If even ten each are too many, the latest cells are cut, since a wrong order matters most where few are at risk.
    """
    places = np.flatnonzero(wanted & ~_are_exact(cells.edges, cells.resolution))[-(budget // 10) :]
    pieces_each = budget // max(len(places), 1)
    digits = min(len(str(pieces_each)) - 1, _MOST_NEW_DIGITS)
    edges = [cells.edges]
    for place in places.tolist():
        low, high = cells.edges[place - 1 : place + 1]
        width = max((high - low) / 10**digits, cells.resolution, high * _NARROWEST)
        decimals = -round(math.log10(width))
        pieces = round((high - low) * 10.0**decimals)
        edges.append(np.linspace(low, high, pieces + 1)[1:-1].round(decimals))
    return np.unique(np.concatenate(edges))


def _round_times(end: float, resolution: float) -> Floats:
    """Round times from 0 that reach `end`.

    >>> _round_times(1022, 1).tolist(), _round_times(3, 1).tolist()
    ([0.0, 200.0, 400.0, 600.0, 800.0, 1000.0, 1200.0], [0.0, 1.0, 2.0, 3.0])
    """
    steps = (float(f"{factor}e{power}") for power in range(-6, 17) for factor in (1, 2, 5))
    step = next(step for step in steps if step >= resolution and step * _MOST_TICKS >= end)
    count = math.ceil(round(end / step, 9))
    return (step * np.arange(count + 1, dtype=np.float64)).round(9)


def _usual_horizon(fine: TimeCounts, ticks: Floats, floor: Floor) -> float:
    """The tick nearest to the median time, among those with no small count of events before it or after."""
    reached = floor.last_cell(fine.counts.sum(axis=0))
    followed = fine.edges[reached if _are_exact(fine.edges, fine.resolution)[reached] else reached - 1]
    candidates = ticks[(ticks > 0) & (ticks <= followed)]
    if not len(candidates):
        return float(followed)
    events = fine.counts[EVENTS]
    before = np.cumsum(events)[np.searchsorted(fine.edges, candidates, side="right") - 1]
    splits_off_few = floor.is_small(before) | floor.is_small(events.sum() - before)
    median = fine.edges[fine.reached_by(math.ceil(fine.counts.sum() / 2))]
    return float(candidates[np.lexsort([np.abs(candidates - median), splits_off_few])[0]])
