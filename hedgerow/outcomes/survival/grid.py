"""Agree the grid on which follow-up times are counted, in three exchanges. Nothing else reads a time.

The *cells* are the wide ones of `counting/times.py`. The sites first count their rows by octave, and then in the cells
that the octaves are cut into. Those counts have noise, which `counting/noisy_counts.py` takes out as far as it can. The
model's *intervals* join cells until each clearly holds the floor in events.

Times are *discrete* if they are a few multiples of one unit, such as whole years. Each multiple, however it was
rounded, is then a cell. As in Kaplan-Meier's estimate, an interval's events happen at its end, among the rows that are
followed at least that long.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from hedgerow.counting.noisy_counts import as_rows, believed, count_noise, row_weights, share_out, sum_units
from hedgerow.counting.times import (
    MOST_PIECES,
    OwnTimes,
    cut_octaves,
    first_wide_edges,
    longest_step,
    misfits,
    multiples,
    require_some_time,
    wide_cell_of,
    with_edge,
)
from hedgerow.data.rows import groups_of
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor, Groups, last_reached
from hedgerow.disclosure.grids import MOST_AT_AN_END, follow_up_floor, interval_bounds, interval_ends
from hedgerow.disclosure.witnesses import with_rare_gaps, witnesses
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.numerics.sums import sum_by
from hedgerow.outcomes.regression import count_labels, label_floor
from hedgerow.outcomes.survival.hazards import events_by_interval, exposures
from hedgerow.outcomes.survival.reading import (
    count_statuses,
    read_follow_up,
    require_times,
    status_column,
)
from hedgerow.settings import Settings
from hedgerow.storage.records import Booleans, Floats, Integers, record

FRACTIONAL_SHARE = 0.25  # up to this, times count as whole: a 0.5 often stands for day 0
MOST_INTERVALS, FEWEST_EVENTS = 24, 5
BEFORE_ONSET = 0.1  # of the first interval's hazard, at most
DISCRETE_MEDIAN = 16  # in units. With a later median, few rows end together and ties matter little.
HIGHEST_RISK = 0.99  # in one interval, since a risk of 1 has no finite hazard
CLEAR_END = 2.5  # deviations of the noise, of rows that must end in the last cell
ORDINARY_TIMES = 1, 4096  # from a year in years to ten years in days
ROUNDING = 1e-6  # keeps the last position within the last interval


@record(stored="FollowUp")
class FollowUp:
    """A target that is a column of follow-up times.

    Attributes
    ----------
    name
        The column of times.
    event
        The column that says whether the event ended each.
    counts
        The network's labels, and then estimates of the events and the exposure in each interval.
    cells, edges
        The bounds of the cells and of the intervals, from 0 to the end of follow-up.
    horizon
        The time by which the risk is predicted. It is a bound of the cells, unless times are discrete.
    whole
        Whether most times are whole numbers.
    onset
        A time before which fewer rows than the floor end.
    discrete
        Whether the times are. They then have no cells but their intervals and what follows the last.
    has_untimed
        Whether some rows had a status and no time.
    unit
        The times', if it is known.
    """

    name: str
    event: str
    counts: Floats
    cells: Floats
    edges: Floats
    horizon: float
    whole: bool
    onset: float
    discrete: bool = False
    has_untimed: bool = False
    unit: str = ""
    kind: ClassVar[str] = "survival"

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the file that the label is read from."""
        return self.name, self.event

    @property
    def labelled(self) -> int:
        """How many rows have this label."""
        return round(float(self.counts[0]))

    @property
    def intervals(self) -> int:
        """How many intervals the grid has."""
        return len(self.edges) - 1

    @property
    def events(self) -> int:
        """How many events the network has."""
        return round(float(self.counts[1 : 1 + self.intervals].sum()))

    def position(self, times: Floats | float) -> Floats:
        """Times in intervals, from 0 to their number."""
        if self.discrete:
            return np.asarray(np.searchsorted(self.edges[1:], times, side="right"), dtype=np.float64)
        # Without the limit, ages at death would spread their first hazard from birth.
        early = min(self.onset / self.edges[1], BEFORE_ONSET)
        places = np.insert(np.arange(len(self.edges), dtype=np.float64), 1, early)
        return np.asarray(np.interp(times, np.insert(self.edges, 1, self.onset), places))

    def labels(self, times: Floats, events: Floats) -> Floats:
        """As (rows, 3): the position of the row's cell, its event, and whether it passed the horizon."""
        if self.discrete:
            positions = self._discrete_positions(times, events)
        else:
            cells = wide_cell_of(times, events, self.cells[1:-1])
            positions = self.position((self.cells[1:] + self.cells[:-1]) / 2)[cells]
        labels = np.column_stack([positions, events, wide_cell_of(times, events, np.array([self.horizon]))])
        return np.where(np.isnan(times)[:, None], np.nan, labels)

    def at(self, horizon: float) -> "FollowUp":
        """The same target with another horizon. It refuses one outside the follow-up."""
        if not horizon > 0:
            raise BadInput(f"--horizon must be a time above 0, not {horizon:g}.")
        end = self.cells[-1]
        if horizon > end:
            raise BadInput(
                f"--horizon {horizon:g} lies past the follow-up in {self.name!r}, which the model knows up to "
                f"{end:g}. Choose an earlier one, in that column's unit."
            )
        if self.discrete:
            return replace(self, horizon=float(horizon))
        inner = with_edge(self.cells[1:-1], horizon, self.whole)
        return replace(self, cells=np.unique([0, *inner, end]), horizon=float(horizon))

    def _discrete_positions(self, times: Floats, events: Floats) -> Floats:
        """An event lies where its interval's constant hazard expects it, so a fit gives back Kaplan-Meier's risk."""
        hazards = np.divide(*np.split(self.counts[1:], 2))
        expected = np.arange(self.intervals) + 1 / hazards - 1 / np.expm1(hazards)
        lived_through = np.minimum(self.position(times), self.intervals - ROUNDING)
        return np.where(events > 0, expected[np.searchsorted(self.edges[1:-1], times)], lived_through)


def count(labels: Floats, intervals: int) -> Floats:
    """Counts these labels, and then their events and their exposure in each interval."""
    return np.concatenate(
        [[len(labels)], events_by_interval(labels, intervals), exposures(labels, intervals).sum(axis=0)]
    )


class TooFewEvents(BadInput):
    """Refuses a follow-up time whose events are under the floor.

    Attributes
    ----------
    status
        The column that says which rows had the event.
    shortage, advice
        The parts of the message, for a job that has set rows aside and so knows another cause.
    """

    def __init__(self, settings: Settings, status: str, shortage: str) -> None:
        marked = "a censored row" if settings.status_marks_censoring else "the event"
        criteria = "that --where keeps the events, and " if settings.where else ""
        self.status, self.shortage, self.advice = status, shortage, f"check {criteria}that 1 or yes marks {marked}"
        super().__init__(f"The column {status!r} has {shortage}, so {self.advice}.")


def agree_grids(site: Site, table: Table, names: Sequence[str]) -> tuple[FollowUp, ...]:
    """Agrees the record of each of these targets, side by side.

    Raises
    ------
    BadInput
        If a target has too few labels or events, or if the horizon lies outside its follow-up.
    """
    return tuple(site.together(*(partial(site.shared, _agree, site, table, name) for name in names)))


def _agree(site: Site, table: Table, name: str) -> FollowUp:
    counter = _Counter(site, table, name, status_column(table, name), site.cached("groups", partial(groups_of, table)))
    floor, noise, horizon = Floor(table.settings.min_category_count), count_noise(site), table.settings.horizon
    sizes = counter.count_sizes()

    octaves = first_wide_edges(horizon, sizes.whole)
    reached, by_status = counter.count_octaves(octaves)
    floor_within = partial(follow_up_floor, floor, by_status.sum(), noise)
    uppers = np.append(octaves, np.inf)
    discrete = bool(uppers[np.searchsorted(np.cumsum(reached), reached.sum() / 2)] <= DISCRETE_MEDIAN * sizes.step)
    inner = cut_octaves(octaves, reached, floor, sizes.whole)
    if discrete:
        recorded = multiples()[sizes.step]
        inner = np.union1d(recorded, inner[inner > recorded[-1]])
    # What the noise hid beyond either end is counted in one cell there, and so with the noise of one.
    first = 0 if discrete else uppers[max(int(np.argmax(reached > 0)) - 1, 0)]
    last = max(uppers[floor_within(reached.sum()).last_cell(reached)], horizon or 0, 2 * sizes.step)
    inner = inner[((inner >= first) & (inner <= last)) | (inner == horizon)]

    [noisy] = sum_units(site, "follow-up by cell", counter.groups, lambda: [counter.by_cell(inner, discrete)])
    parents = np.searchsorted(octaves, np.append(inner, np.inf))
    if not discrete:
        noisy[:, 1:-1] *= reached[parents[1:-1]] > 0
    units = np.maximum(by_status, noise / 2) * [sizes.has_censored, 1]
    shares = np.array([_shares(noisy[own], noise, parents, units[own] if discrete else None) for own in (0, 1)])
    rows = as_rows(units, sizes.labelled, np.array([sizes.has_censored, 1]))
    totals = np.vstack([units @ shares, units[1] * shares[1], rows[:, None] * shares])

    grid = _discrete_follow_up if discrete else _follow_up
    target = grid(name, counter.event, inner, totals, horizon, sizes.whole, floor_within(units[1]))
    return replace(target, has_untimed=sizes.has_untimed)


class _Sizes(NamedTuple):
    """What the first exchange shows. Every time is a multiple of `step`, unless that is 0."""

    labelled: int
    whole: bool
    step: float
    has_censored: bool
    has_untimed: bool


@dataclass(frozen=True)
class _Counter:
    """One site's part in counting the follow-up time `name`, whose status is in the column `event`."""

    site: Site
    table: Table
    name: str
    event: str
    groups: Groups

    def count_sizes(self) -> _Sizes:
        """Count the labels and find how the times are written, or refuse a follow-up that cannot be learned."""
        site, table, name = self.site, self.table, self.name
        floor, noise, horizon = Floor(table.settings.min_category_count), count_noise(site), table.settings.horizon
        labelled, ((with_event, past_horizon), by_fraction, statuses), facts = site.together(
            lambda: count_labels(site, table, name, lambda: self._own.known),
            lambda: sum_units(site, "events", None, self._own_sizes),
            lambda: site.anywhere("kinds of follow-up", self._own_facts),
        )
        positive, has_event, has_censored, has_untimed = facts[:4].tolist()
        require_times(table, name, self.event, np.rint(statuses).astype(np.int64), noise)
        require_some_time(name, positive)
        too_few = f"to clearly reach min-category-count={floor.least}"
        if not has_event or (label_floor(table).is_small(1) and not floor.is_large(with_event, noise)):
            some = f"too few events {too_few}" if has_event else "no event"
            where = f"at site {site.name!r}" if site.count == 1 else f"at all {site.count} sites together"
            raise TooFewEvents(table.settings, self.event, f"{some} {where}")
        if horizon is not None and not floor.is_large(past_horizon, noise):
            raise BadInput(
                f"--horizon {horizon:g} lies past the follow-up in {name!r}: at all the sites together, too few rows "
                f"are followed that long {too_few}. Choose an earlier one, in that column's unit."
            )
        whole = bool(by_fraction[1] <= FRACTIONAL_SHARE * by_fraction.sum())
        return _Sizes(labelled, whole, longest_step(facts[4:], whole), has_censored, has_untimed)

    def count_octaves(self, octaves: Floats) -> tuple[Floats, Floats]:
        """Estimate the units that end in each octave, and count those that are censored and those with an event."""

        def own_counts() -> list[Floats]:
            return [self.by_cell(octaves).sum(axis=axis) for axis in (0, 1)]

        noisy, by_status = sum_units(self.site, "follow-up by octave", self.groups, own_counts)
        uppers = np.append(octaves, 2 * octaves[-1])
        distances = 1 + np.abs(np.log2(uppers / uppers.clip(*ORDINARY_TIMES)))
        return believed(noisy[None], count_noise(self.site), by_status.sum(), distances)[0], by_status

    def by_cell(self, inner: Floats, discrete: bool = False) -> Floats:
        """Give this site's censored rows and events in each cell, as shares of their units."""
        own, size = self._own, len(inner) + 1
        cells = own.cells(inner) if discrete else wide_cell_of(own.times, own.events, inner)
        return sum_by(own.events * size + cells, row_weights(own.groups, len(cells)) * 1.0, 2 * size).reshape(2, size)

    @property
    def _own(self) -> OwnTimes:
        def read() -> OwnTimes:
            return OwnTimes.of(*read_follow_up(self.table, self.name, self.event), self.groups)

        return self.site.cached(("labels", self.name), read)

    def _own_sizes(self) -> list[Integers]:
        """The units with an event and past the horizon; then, of one row in each unit, the fractions and statuses."""
        own, table, groups = self._own, self.table, self.groups
        has_passed = wide_cell_of(own.times, own.events, np.array([table.settings.horizon or 0]))
        reached = own.count_units(own.events, 2)[1], own.count_units(has_passed, 2)[1]
        one_each = table if groups is None else table.take(np.unique(groups, return_index=True)[1])
        times, _ = read_follow_up(one_each, self.name, self.event)
        by_fraction = np.bincount(times[~np.isnan(times)] % 1 > 0, minlength=2)
        return [np.array(reached), by_fraction, count_statuses(one_each, self.name, self.event)]

    def _own_facts(self) -> Booleans:
        def of(rows: Table, with_gaps: Table) -> Booleans:
            own = OwnTimes.of(*read_follow_up(rows, self.name, self.event), None)
            has_untimed = count_statuses(with_gaps, self.name, self.event)[:, 1].any()
            facts = own.times.any(), own.events.any(), (own.events == 0).any(), has_untimed
            return np.array([*facts, *misfits(own.times)])

        try:
            return of(witnesses(self.table, self.name, self.event), with_rare_gaps(self.table, self.name))
        except BadInput:  # the rows that the criteria leave out need not be readable
            return of(self.table, self.table)


def _shares(counts: Floats, noise: float, octaves: Integers, discrete_total: float | None) -> Floats:
    """Estimate the share of one status's rows that ends in each cell, from the cells' noisy counts and octaves."""
    if discrete_total is None:
        units = share_out(counts, noise, octaves, np.bincount(octaves, counts).astype(np.float64))
    else:  # a few cells hold nearly all the rows, and the others may have only what those leave
        units = share_out(counts, noise, np.zeros_like(octaves), np.array([discrete_total]))
        # The last few may be noise alone, and must not stretch the follow-up.
        last = last_reached(units, min(CLEAR_END * noise, MOST_AT_AN_END * discrete_total))
        units = sum_by(np.minimum(np.arange(len(units)), last), units, len(units))
    return np.asarray(units / units.sum() if units.any() else np.arange(len(counts)) == counts[:-1].argmax())


def _follow_up(
    name: str, event: str, inner: Floats, counts: Floats, horizon: float | None, whole: bool, floor: Floor
) -> FollowUp:
    """From the units with any label and with an event, and the censored rows and the events, in each cell."""
    unit_counts, event_unit_counts, *rows = counts
    # Fewer rows than the floor lie beyond either end, and they join the cell at that end.
    first = len(inner) - floor.last_cell(unit_counts[::-1])
    last = min(floor.last_cell(unit_counts), len(inner) - 1)
    start = min(first, last)
    bounds = np.unique([0, *inner[max(start - 1, 0) : last + 1], *([] if horizon is None else [horizon])])
    if len(bounds) > 2 and bounds[-1] != horizon:  # the last cell may be a whole octave, with its few rows at its start
        bounds[-1] = min(bounds[-1], bounds[-2] + max(2 if whole else 0, bounds[-2] / MOST_PIECES))
    places = np.searchsorted(bounds[1:-1], np.append(inner, np.inf))
    event_unit_counts, censored, events = (
        np.bincount(places, each, len(bounds) - 1) for each in (event_unit_counts, *rows)
    )
    if horizon is None:
        below = np.append(0, np.cumsum(censored + events))
        median, candidates = np.interp(below[-1] / 2, below, bounds), bounds[1 : max(len(bounds) - 1, 2)]
        horizon = float(candidates[np.abs(candidates - median).argmin()])
    wanted = max(FEWEST_EVENTS, event_unit_counts.sum() / MOST_INTERVALS)
    edges = bounds[interval_bounds(event_unit_counts, floor, wanted)]
    onset = float(inner[start - 1]) if start and inner[start - 1] < edges[1] else 0.0
    target = FollowUp(name, event, np.zeros(0), bounds, edges, horizon, whole, onset)
    middles = target.position((bounds[1:] + bounds[:-1]) / 2)
    exposure = (censored + events) @ exposures(middles[:, None], target.intervals)
    by_interval = np.bincount(middles.astype(np.int64), events, target.intervals)
    return replace(target, counts=np.concatenate([[censored.sum() + events.sum()], by_interval, _rough(exposure)]))


def _discrete_follow_up(
    name: str, event: str, times: Floats, counts: Floats, horizon: float | None, whole: bool, floor: Floor
) -> FollowUp:
    """From the counts at each of the `times`, and beyond the last."""
    unit_counts, event_unit_counts, censored, events = np.column_stack([counts[:, :-2], counts[:, -2:].sum(axis=1)])
    at_horizon = -1 if horizon is None else int(np.flatnonzero((times <= horizon) & (events > 0)).max(initial=-1))
    ends = interval_ends(event_unit_counts, floor, MOST_INTERVALS, at_horizon)
    edges, reached = times[ends], times[floor.last_cell(unit_counts)]
    if horizon is None:
        median = times[np.searchsorted(np.cumsum(unit_counts), unit_counts.sum() / 2)]
        candidates = edges[(edges > 0) & (edges < reached)]
        if not len(candidates):
            candidates = np.array([max(reached, edges[0], times[1])])
        horizon = float(candidates[np.abs(candidates - median).argmin()])
    elif horizon < edges[0]:
        raise BadInput(
            f"By --horizon {horizon:g}, {name!r} has too few events to learn a risk from. Choose {edges[0]:g} or later."
        )
    at_risk = np.cumsum((censored + events)[::-1])[::-1][ends]
    by_interval = np.bincount(np.searchsorted(edges[:-1], times), events, len(edges))
    earlier_events = np.diff(np.cumsum(events)[ends], prepend=0) - events[ends]
    hazards = -np.log1p(-np.minimum(by_interval / (at_risk + earlier_events), HIGHEST_RISK))
    totals = np.concatenate([[censored.sum() + events.sum()], by_interval, _rough(by_interval / hazards)])
    cells = np.union1d([0, *edges], [max(reached, horizon, edges[-1])])
    return FollowUp(name, event, totals, cells, np.append(0, edges), horizon, whole, 0.0, discrete=True)


def _rough(exposure: Floats) -> list[float]:
    """To two digits, or it would tell how few were censored in an interval."""
    return [float(f"{each:.2g}") for each in exposure]
