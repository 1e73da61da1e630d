"""Count the events and the censored rows of a follow-up finely enough to put them in order, in three exchanges.

A *cell* holds the times above one edge and up to the next. The first cells have edges of two significant digits. Those
that hold an event are cut into ten or more, and those in which an event still has company are cut once more. No cell is
cut finer than the times are written, so whole days end in a cell each. Only the last count is by subgroup.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow.counting import quantiles
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor, Groups, count_units
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.numerics.sums import sum_by
from hedgerow.outcomes.regression import refuse_rows, require_labels
from hedgerow.outcomes.survival import reading
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

FIRST_EDGES = np.array([0, *(float(f"{digits}e{power}") for power in range(-5, 15) for digits in range(10, 100))])
# The most cells that each cut may make. The first gives 400 cells, over four decades of times, two more digits. The
# second is smaller, since it is sent once for each subgroup.
FIRST_CUT, SECOND_CUT = 40_000, 10_000
MOST_TICKS = 9  # after 0; more would crowd the numbers at risk
MARKS_BETWEEN_TICKS = 10  # a curve is drawn up to the last mark that the floor's number of its rows reach


@record
class TimeCounts:
    """The censored rows and the events of all the sites, as (2, cells), by the cells' upper `edges`.

    Every time is a multiple of `resolution`, unless that is 0. `untimed` rows have a status and no time.
    """

    edges: Floats
    counts: Integers
    resolution: float
    untimed: int

    @property
    def widths(self) -> Floats:
        return np.diff(self.edges, prepend=0)

    @property
    def exact(self) -> Booleans:
        """Which cells have room for only one time, their upper edge."""
        return np.asarray(self.widths <= self.resolution * 1.5)

    def reached_by(self, rows: int) -> int:
        """The last cell that this many rows reach."""
        return max(int(np.count_nonzero(at_risk(self.counts) >= rows)) - 1, 0)


@record
class TimeGrid:
    """The upper `edges` of the last cells, the `horizon` among them, and the `marks` at which rows at risk are counted.

    An event lies between its cell's edge and that cell's entry in `earliest`. `ticks` are the roundest of the marks.
    """

    edges: Floats
    earliest: Floats
    horizon: float
    ticks: Floats
    marks: Floats
    untimed: int


@record
class GroupCounts:
    """By subgroup: the censored rows and the events, as (subgroups, 2, cells), and the rows at risk at each mark.

    The `held` ones count a row as one over the size of its `--group`, and are what the floor applies to.
    """

    counts: AnyArray
    at_marks: AnyArray
    held_counts: Floats | None
    held_at_marks: Floats | None


def at_risk(counts: AnyArray) -> AnyArray:
    """The rows that reach each cell, from counts of shape (..., censored and events, cells)."""
    return np.asarray(np.cumsum(counts.sum(axis=-2)[..., ::-1], axis=-1)[..., ::-1])


@dataclass(frozen=True)
class FollowUpCounter:
    """One site's part for the follow-up time `name`. Each of its public methods is one exchange."""

    site: Site
    table: Table
    groups: Groups
    name: str

    def count_coarsely(self) -> TimeCounts:
        """The counts in the first cells. It refuses a follow-up that is empty or biased, and a horizon past its end."""
        name, horizon = self.name, self.table.settings.horizon

        def own_counts() -> tuple[Integers, Integers, Integers, Integers, bool]:
            known, times, _ = self._labels
            unit_counts = count_units(np.where(known, 0, -1), 1, self.groups)
            statuses = reading.count_statuses(self.table, name, self.status)
            reaches_horizon = bool((times >= (horizon or 0)).any())
            return self._by_cell(FIRST_EDGES), unit_counts, quantiles.longer_than(times), statuses, reaches_horizon

        counts, unit_counts, longer, statuses, reached = self.site.sum(
            Release("follow-up, coarsely", "counts"), own_counts
        )
        require_labels(name, int(unit_counts[0]), self._floor)
        reading.require_times(self.table, name, self.status, statuses)
        if not counts[:, 1:].any():
            raise BadInput(f"The time {name!r} is 0 in every row. Name the column that holds the length of follow-up.")
        if not reached:
            raise BadInput(
                f"--horizon {horizon:g} lies past the follow-up in {name!r}: no row is followed that long. Choose an "
                "earlier one, in that column's unit."
            )
        decimals = quantiles.decimals_from(longer)
        return TimeCounts(FIRST_EDGES, counts, 0.0 if decimals is None else 10.0**-decimals, int(statuses[:, 1].sum()))

    def refine(self, coarse: TimeCounts) -> TimeGrid:
        """The last grid, from the counts in finer cells. It does not depend on `--by`."""
        edges = cut(coarse, coarse.counts[1] > 0, FIRST_CUT)
        edges = edges[edges <= coarse.edges[coarse.reached_by(1)]]
        counts = self.site.sum(Release("follow-up, finely", "counts"), lambda: self._by_cell(edges))
        fine = TimeCounts(edges, counts, coarse.resolution, coarse.untimed)
        return _last_grid(fine, self.table.settings.horizon, self._floor)

    def count(self, grid: TimeGrid, divisions: Sequence[tuple[Integers, int]]) -> list[GroupCounts]:
        """The counts of each division, which is given as each row's subgroup and the number of subgroups."""

        def own_counts(subgroups: Integers, size: int) -> GroupCounts:
            known, times, events = self._labels
            cells = (2 * subgroups[known] + events) * len(grid.edges) + np.searchsorted(grid.edges, times)
            marks = subgroups[known] * len(grid.marks) + np.searchsorted(grid.marks, times, side="right") - 1

            def summed(weights: Floats) -> tuple[Floats, Floats]:
                by_cell = sum_by(cells, weights, size * 2 * len(grid.edges)).reshape(size, 2, -1)
                return by_cell, at_risk(sum_by(marks, weights, size * len(grid.marks)).reshape(size, 1, -1))

            rows = [each.astype(np.int64) for each in summed(np.ones(len(times)))]
            if self.groups is None:
                return GroupCounts(rows[0], rows[1], None, None)
            _, group, sizes = np.unique(self.groups[known], return_inverse=True, return_counts=True)
            return GroupCounts(rows[0], rows[1], *summed(1 / sizes[group]))

        release = Release("follow-up by subgroup", "counts")
        return self.site.sum(release, lambda: [own_counts(*division) for division in divisions])

    @property
    def status(self) -> str:
        """The column that says how each follow-up ended."""
        return reading.status_column(self.table, self.name)

    @property
    def _floor(self) -> int:
        return self.table.settings.min_category_count

    @cached_property
    def _labels(self) -> tuple[Booleans, Floats, Integers]:
        times, events = reading.read_follow_up(self.table, self.name, self.status)
        too_long = f"The time {self.name!r} passes {FIRST_EDGES[-1]:.0e}. If that is a code, use --missing."
        refuse_rows(self.table, self.name, times > FIRST_EDGES[-1], too_long)
        known = ~np.isnan(times)
        return known, times[known], events[known].astype(np.int64)

    def _by_cell(self, edges: Floats) -> Integers:
        _, times, events = self._labels
        cells = events * len(edges) + np.searchsorted(edges, times)
        return np.bincount(cells, minlength=2 * len(edges)).reshape(2, -1)


def cut(cells: TimeCounts, wanted: Booleans, budget: int) -> Floats:
    """The edges once each wanted cell is cut into a power of ten of pieces, with at most `budget` pieces in all.

    If even ten each are too many, the latest cells are cut, since a wrong order matters most where few are at risk.
    """
    places = np.flatnonzero(wanted & ~cells.exact)[-(budget // 10) :]
    digits = min(len(str(budget // max(len(places), 1))) - 1, 3)
    edges = [cells.edges]
    for place in places.tolist():
        low, high = cells.edges[place - 1 : place + 1]
        width = max((high - low) / 10**digits, cells.resolution, high * 1e-13)  # a float has few digits more
        decimals = -round(math.log10(width))
        edges.append(np.linspace(low, high, round((high - low) * 10.0**decimals) + 1)[1:-1].round(decimals))
    return np.unique(np.concatenate(edges))


def round_times(end: float, resolution: float) -> Floats:
    """Round times from 0 that reach `end`.

    >>> round_times(1022, 1).tolist(), round_times(3, 1).tolist()
    ([0.0, 200.0, 400.0, 600.0, 800.0, 1000.0, 1200.0], [0.0, 1.0, 2.0, 3.0])
    """
    steps = (float(f"{factor}e{power}") for power in range(-6, 17) for factor in (1, 2, 5))
    step = next(step for step in steps if step >= resolution and step * MOST_TICKS >= end)
    return (step * np.arange(math.ceil(round(end / step, 9)) + 1, dtype=np.float64)).round(9)


def _last_grid(fine: TimeCounts, horizon: float | None, floor: int) -> TimeGrid:
    """Cells without an event are joined, since the order of censored rows among themselves changes nothing."""
    has_event, last = fine.counts[1] > 0, fine.reached_by(1)
    in_doubt = has_event & (fine.counts.sum(axis=0) > 1)
    in_doubt[last] = has_event[last]  # or the last step would be rounded up well past the end of follow-up
    edges = cut(fine, in_doubt, SECOND_CUT)
    earliest = np.where(np.diff(edges, prepend=0) <= fine.resolution * 1.5, edges, np.append(0, edges[:-1]))
    may_have_event = has_event[np.searchsorted(fine.edges, edges)]
    kept = may_have_event | np.append(may_have_event[1:], True)

    end = fine.edges[max([fine.reached_by(floor), *np.flatnonzero(has_event)[-1:]])]
    ticks = round_times(max(end, horizon or 0) or fine.edges[last], fine.resolution)
    horizon = _usual_horizon(fine, ticks, floor) if horizon is None else horizon
    marks = np.linspace(0, ticks[-1], MARKS_BETWEEN_TICKS * (len(ticks) - 1) + 1).round(9)
    with_horizon = np.union1d(edges[kept], [horizon])
    earliest = np.minimum(earliest[np.searchsorted(edges, with_horizon)], with_horizon)
    return TimeGrid(with_horizon, earliest, horizon, ticks, np.union1d(marks, [*ticks, horizon]), fine.untimed)


def _usual_horizon(fine: TimeCounts, ticks: Floats, floor: int) -> float:
    """The tick nearest to the median time, among those with no small count of events before it or after."""
    reached = fine.reached_by(floor)
    followed = fine.edges[reached if fine.exact[reached] else reached - 1]
    candidates = ticks[(ticks > 0) & (ticks <= followed)]
    if not len(candidates):
        return float(followed)
    before = np.cumsum(fine.counts[1])[np.searchsorted(fine.edges, candidates, side="right") - 1]
    thin = Floor(floor).is_small(before) | Floor(floor).is_small(fine.counts[1].sum() - before)
    median = fine.edges[fine.reached_by(math.ceil(fine.counts.sum() / 2))]
    return float(candidates[np.lexsort([np.abs(candidates - median), thin])[0]])
