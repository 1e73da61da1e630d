"""Count the events and the censored rows of a follow-up, in cells of time.

A *cell* holds the times above one edge and up to the next. A site's `OwnTimes` does all the counting, and the totals of
one count say where to cut the cells of the next. A model gets *wide* cells, which do not give a patient's time away
(`cut_octaves`). Each doubling of time is cut into at most eight, or 64 if it is crowded, and into no more than its rows
could fill to twice the floor. `outcomes/survival/grid.py` makes a model's sums.

The floor counts *units*, which are rows or, under `--group`, groups.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from hedgerow.disclosure.floor import Floor, Groups, furthest
from hedgerow.errors import BadInput
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

CENSORED, EVENTS = 0, 1  # the two rows of every count

OCTAVES = np.exp2(np.arange(-12, 49)).astype(np.float64)  # from two hours in years to beyond any time in milliseconds
MOST_PIECES = 8  # of an octave, which places a time to within about a twentieth
_MOST_CROWDED_PIECES, _CROWDED_SHARE = 64, 0.4  # as for ages at death, which nearly all lie in one octave

# The steps in which follow-up is recorded: parts of a year, and weeks, months, quarters and years in a finer unit.
_PARTS_OF_A_YEAR = 12, 10, 6, 4, 3, 2
_WHOLE_STEPS = 1, 2, 3, 4, 5, 6, 7, 10, 12, 13, 14, 24, 26, 28, 30, 52, 60, 90, 91, 180, 182, 360, 365
_MONTHS_IN_DAYS, _DAYS_A_MONTH = (1, 3, 4, 6, 12), 365.25 / 12
_MOST_MULTIPLES = 64  # of a step. Later times are few, and go back to wide cells.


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
