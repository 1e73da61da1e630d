"""Agree the grid on which follow-up times are counted, in three exchanges. Nothing else reads a time.

The *cells* lie on a fixed scale. The sites first count their rows by octave, and then cut each octave into at most
eight cells, or 64 if it is crowded, and no more than its rows could fill to twice the floor. Where most times are whole
numbers, every cell spans two of them or more. The model's *intervals* join cells until each holds the floor in events.

Times are *discrete* if they are a few multiples of one unit, such as whole years. Each multiple, however it was
rounded, is then a cell. As in Kaplan-Meier's estimate, an interval's events happen at its end, among the rows that are
followed at least that long.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import ClassVar

import numpy as np

from hedgerow.data.rows import groups_of
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Groups
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.outcomes.regression import furthest, label_floor, last_reached, require_labels
from hedgerow.outcomes.survival.hazards import events_by_interval, exposures
from hedgerow.outcomes.survival.reading import (
    count_statuses,
    features_without_events,
    read_follow_up,
    require_times,
    status_column,
)
from hedgerow.storage.records import AnyArray, Floats, Integers, record

OCTAVES = np.exp2(np.arange(-12, 49)).astype(np.float64)
MOST_PIECES, MOST_CROWDED_PIECES, CROWDED_SHARE = 8, 64, 0.4
FRACTIONAL_SHARE = 0.25  # up to this, times count as whole: a 0.5 often stands for day 0
MOST_INTERVALS, FEWEST_EVENTS = 24, 5
BEFORE_ONSET = 0.1  # of the first interval's hazard, at most
# The steps in which follow-up is recorded: parts of a year, and weeks, months, quarters and years in a finer unit.
PARTS_OF_A_YEAR = 12, 10, 6, 4, 3, 2
WHOLE_UNITS = 1, 2, 3, 4, 5, 6, 7, 10, 12, 13, 14, 24, 26, 28, 30, 52, 60, 90, 91, 180, 182, 360, 365
MONTHS_IN_DAYS, DAYS_A_MONTH = (1, 3, 4, 6, 12), 365.25 / 12
DISCRETE_MEDIAN, DISCRETE_CELLS = 16, 64  # in units. With a later median, few rows end together and ties matter little.
HIGHEST_RISK = 0.99  # in one interval, since a risk of 1 has no finite hazard
ROUNDING = 1e-6  # keeps the last position within the last interval


@record(stored="FollowUp")
class FollowUp:
    """A column of times, and the column `event` that says whether the event ended each.

    `cells` and `edges` run from 0 to the end of follow-up, and bound the cells and the intervals. The `horizon` is a
    bound of the cells. `counts` has the labels, and then the events and the exposure in each interval. Fewer rows than
    the floor end before the `onset`. `discrete` times have no cells but their intervals and what follows the last, and
    any horizon. `has_untimed` says that some rows had a status and no time. `unit` is the times', if known.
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
        return self.name, self.event

    @property
    def labelled(self) -> int:
        return round(float(self.counts[0]))

    @property
    def intervals(self) -> int:
        return len(self.edges) - 1

    @property
    def events(self) -> int:
        return round(float(self.counts[1 : 1 + self.intervals].sum()))

    def position(self, times: Floats | float) -> Floats:
        """Times in intervals, from 0 to their number."""
        if self.discrete:
            return np.asarray(np.searchsorted(self.edges[1:], times, side="right"), dtype=np.float64)
        early = min(
            self.onset / self.edges[1], BEFORE_ONSET
        )  # or ages at death would spread their first hazard from birth
        places = np.insert(np.arange(len(self.edges), dtype=np.float64), 1, early)
        return np.asarray(np.interp(times, np.insert(self.edges, 1, self.onset), places))

    def labels(self, times: Floats, events: Floats) -> Floats:
        """As (rows, 3): the position of the row's cell, its event, and whether it passed the horizon."""
        if self.discrete:
            positions = self._discrete_positions(times, events)
        else:
            cells = cell_of(times, events, self.cells[1:-1])
            positions = self.position((self.cells[1:] + self.cells[:-1]) / 2)[cells]
        labels = np.column_stack([positions, events, cell_of(times, events, np.array([self.horizon]))])
        return np.where(np.isnan(times)[:, None], np.nan, labels)

    def at(self, horizon: float) -> "FollowUp":
        """The same target with another horizon."""
        if not horizon > 0:
            raise BadInput(f"--horizon must be a time above 0, not {horizon:g}.")
        if horizon > (end := self.cells[-1]):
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


def cell_of(times: Floats, events: Floats, inner: Floats) -> Integers:
    """An event on an edge happened by then, and a row that was censored on it has lived through the cell before."""
    return np.where(events > 0, np.searchsorted(inner, times), np.searchsorted(inner, times, side="right"))


def with_edge(edges: Floats, horizon: float | None, whole: bool) -> Floats:
    """The horizon takes the place of any edge so near that the cell between them would be narrow."""
    if horizon is None:
        return edges
    cell = np.diff([0, *edges, np.inf])[np.searchsorted(edges, horizon)]
    apart = np.abs(edges - horizon) >= max(2 * whole, min(horizon / 2 / MOST_PIECES, cell))
    return np.sort(np.append(edges[apart], horizon))


def count(labels: Floats, intervals: int) -> Floats:
    return np.concatenate(
        [[len(labels)], events_by_interval(labels, intervals), exposures(labels, intervals).sum(axis=0)]
    )


def agree_grids(site: Site, table: Table, names: Sequence[str]) -> tuple[FollowUp, ...]:
    return tuple(site.together(*(partial(site.shared, _agree, site, table, name) for name in names)))


def _agree(site: Site, table: Table, name: str) -> FollowUp:
    event, horizon, floor = status_column(table, name), table.settings.horizon, table.settings.min_category_count

    def labels() -> tuple[Floats, Floats, Groups]:
        (times, events), groups = read_follow_up(table, name, event), groups_of(table)
        return times[known := ~np.isnan(times)], events[known], None if groups is None else groups[known]

    own = partial(site.cached, ("labels", name), labels)

    def sizes() -> tuple[Integers, Integers, bool, Integers, Integers]:
        times, events, groups = own()
        by_fraction = np.bincount(times % 1 > 0, minlength=2)
        unit_counts = furthest(events.astype(np.int64), 2, groups)
        return unit_counts, by_fraction, bool(times.any()), count_statuses(table, name, event), _misfits(times)

    def by_cell(inner: Floats, discrete: bool = False) -> Integers:
        """The holders of any label and of an event, and then the censored rows and the events."""
        times, events, groups = own()
        cells, size = np.searchsorted(inner, times) if discrete else cell_of(times, events, inner), len(inner) + 1
        unit_counts = [furthest(each, size, groups) for each in (cells, np.where(events > 0, cells, -1))]
        return np.array([*unit_counts, *(np.bincount(cells[events == each], minlength=size) for each in (0, 1))])

    unit_counts, by_fraction, positive, statuses, misfits = site.sum(Release("events", "counts"), sizes)
    require_times(table, name, event, statuses)
    require_labels(name, int(unit_counts.sum()), label_floor(table))
    if not positive:
        raise BadInput(f"The time {name!r} is 0 in every row. Name the column that holds the length of follow-up.")
    if unit_counts[1] < label_floor(table):
        some = "no event" if floor == 1 or not unit_counts[1] else f"fewer events than min-category-count={floor}"
        where = f"at site {site.name!r}" if site.count == 1 else f"at all {site.count} sites together"
        raise _too_few_events(table, event, f"{some} {where}")
    whole, floor = bool(by_fraction[1] <= FRACTIONAL_SHARE * by_fraction.sum()), min(floor, int(unit_counts[1]))
    octaves = with_edge(OCTAVES[2 * whole <= OCTAVES], horizon, whole)
    reached = site.sum(Release("follow-up by octave", "counts"), lambda: by_cell(octaves)[0])
    if horizon is not None and reached[np.searchsorted(octaves, horizon) + 1 :].sum() < floor:
        raise BadInput(
            f"--horizon {horizon:g} lies past the follow-up in {name!r}: fewer than min-category-count={floor} are "
            "followed that long, at all the sites together. Choose an earlier one, in that column's unit."
        )
    inner = cut_octaves(octaves, reached, floor, whole)
    unit = max([*np.array(list(_multiples()))[misfits == 0].tolist(), float(whole)])
    median = np.append(octaves, np.inf)[np.searchsorted(np.cumsum(reached), reached.sum() / 2)]
    discrete = bool(median <= DISCRETE_MEDIAN * unit)
    if discrete:
        multiples = _multiples()[unit]
        inner = np.union1d(multiples, inner[inner > multiples[-1]])
    counts = site.sum(Release("follow-up by cell", "counts"), lambda: by_cell(inner, discrete))
    if discrete:
        target = _discrete_follow_up(name, event, inner, counts, horizon, whole, floor)
    else:
        target = _follow_up(name, event, inner, counts, horizon, whole, floor)
    return replace(target, has_untimed=bool(statuses[:, 1].any()))


def _too_few_events(table: Table, event: str, shortage: str) -> BadInput:
    settings = table.settings
    marked = "a censored row" if settings.status_marks_censoring else "the event"
    coding = f"check that 1 or yes marks {marked}"
    if settings.where:
        coding = f"check that --where keeps the events, and that 1 or yes marks {marked}"
    if not settings.estimates_effects:
        return BadInput(f"The column {event!r} has {shortage}, so {coding}.")
    lacking = features_without_events(table, event)
    return BadInput(
        f"Estimates use complete rows, and among those the column {event!r} has {shortage}. If a feature is missing "
        f"where the event happened, leave it out with --ignore. If none is, {coding}.",
        f"Most events have no value in {listing(lacking)}." if lacking else "",
    )


@cache
def _multiples() -> dict[float, Floats]:
    """For each unit, all the ways in which its first multiples are written, in order."""
    steps = np.arange(DISCRETE_CELLS + 1, dtype=np.float64)
    written = {float(unit): [unit * steps] for unit in WHOLE_UNITS}
    for parts in PARTS_OF_A_YEAR:
        scales = [10**decimals for decimals in (1, 2, 3, 4)]
        rounded = [way(steps * scale / parts) / scale for scale in scales for way in (np.floor, np.ceil)]
        written[1 / parts] = [steps / parts, *rounded]
    for months in MONTHS_IN_DAYS:
        days = months * DAYS_A_MONTH * steps
        by_calendar = [np.floor(days[1:]) + shift for shift in (-2, -1, 0, 1, 2)]
        written[months * DAYS_A_MONTH] = [days, 30 * months * steps, *by_calendar]
    return {unit: np.unique(np.concatenate(ways)) for unit, ways in written.items()}


def _misfits(times: Floats) -> Integers:
    """1 for each unit of `_multiples` that some time within their range is no multiple of."""
    distinct = np.unique(times)
    fits = [np.isin(distinct[distinct <= each[-1]], each).all() for each in _multiples().values()]
    return np.logical_not(fits).astype(np.int64)


def cut_octaves(octaves: Floats, unit_counts: Integers, floor: int, whole: bool) -> Floats:
    """The inner edges of the cells, from the holders below each of the `octaves` and above the last."""
    edges = [octaves[:1]]
    for low, high, held in zip(octaves, octaves[1:], unit_counts[1:], strict=False):
        # A horizon may have made an octave short, and its cells are to be no narrower than a whole one's.
        pieces = MOST_CROWDED_PIECES if held > CROWDED_SHARE * np.log2(high / low) * unit_counts.sum() else MOST_PIECES
        most = min(pieces, held / (2 * floor), (high - low) / max(2 * whole, high / 2 / pieces))
        cuts = np.linspace(low, high, 1 + 2 ** int(np.log2(max(most, 1))))[1:]
        edges.append(np.append(np.floor(cuts[:-1]) if whole else cuts[:-1], high))
    return np.concatenate(edges)


def _follow_up(
    name: str, event: str, inner: Floats, counts: Integers, horizon: float | None, whole: bool, floor: int
) -> FollowUp:
    unit_counts, event_unit_counts, *rows = counts
    # Fewer rows than the floor lie beyond either end, and they join the cell at that end.
    first, last = (
        len(inner) - last_reached(unit_counts[::-1], floor),
        min(last_reached(unit_counts, floor), len(inner) - 1),
    )
    bounds = np.unique([0, *inner[max(min(first, last) - 1, 0) : last + 1], *([] if horizon is None else [horizon])])
    if len(bounds) > 2 and bounds[-1] != horizon:  # the last cell may be a whole octave, with its few rows at its start
        bounds[-1] = min(bounds[-1], bounds[-2] + max(2 * whole, bounds[-2] / MOST_PIECES))
    places = np.searchsorted(bounds[1:-1], np.append(inner, np.inf))
    event_unit_counts, censored, events = (
        np.bincount(places, each, len(bounds) - 1) for each in (event_unit_counts, *rows)
    )
    if horizon is None:
        below = np.append(0, np.cumsum(censored + events))
        median, candidates = np.interp(below[-1] / 2, below, bounds), bounds[1 : max(len(bounds) - 1, 2)]
        horizon = float(candidates[np.abs(candidates - median).argmin()])
    edges = bounds[_joined(event_unit_counts, max(floor, FEWEST_EVENTS, event_unit_counts.sum() / MOST_INTERVALS))]
    onset = float(inner[start - 1]) if (start := min(first, last)) and inner[start - 1] < edges[1] else 0.0
    target = FollowUp(name, event, np.zeros(0), bounds, edges, horizon, whole, onset)
    middles = target.position((bounds[1:] + bounds[:-1]) / 2)
    exposure = (censored + events) @ exposures(middles[:, None], target.intervals)
    by_interval = np.bincount(middles.astype(np.int64), events, target.intervals)
    return replace(target, counts=np.concatenate([[censored.sum() + events.sum()], by_interval, _rough(exposure)]))


def _discrete_follow_up(
    name: str, event: str, times: Floats, counts: Integers, horizon: float | None, whole: bool, floor: int
) -> FollowUp:
    """From the counts at each of the `times`, and beyond the last."""
    unit_counts, event_unit_counts, censored, events = np.column_stack([counts[:, :-2], counts[:, -2:].sum(axis=1)])
    at_horizon = -1 if horizon is None else int(np.flatnonzero((times <= horizon) & (events > 0)).max(initial=-1))
    least = float(floor)
    while len(ends := _interval_ends(event_unit_counts, least, at_horizon, floor)) > MOST_INTERVALS:
        least *= 1.2
    edges, reached = times[ends], times[last_reached(unit_counts, floor)]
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


def _interval_ends(events: Integers, least: float, at_horizon: int, floor: int) -> list[int]:
    """The cells by which `least` more events have happened. At the horizon and at the last event, the floor will do."""
    ends, waiting, last = [], 0, int(np.flatnonzero(events)[-1])
    for cell, held in enumerate(events.tolist()):
        waiting += held
        if waiting >= (floor if cell in (at_horizon, last) else least):
            ends.append(cell)
            waiting = 0
    return ends


def _rough(exposure: Floats) -> list[float]:
    """To two digits, or it would tell how few were censored in an interval."""
    return [float(f"{each:.2g}") for each in exposure]


def _joined(events: AnyArray, least: float) -> list[int]:
    """Which bounds to keep, so that each interval has that many events. What is left over joins the last."""
    kept, waiting = [0], 0.0
    for cell, held in enumerate(events.tolist()):
        if (waiting := waiting + held) >= least:
            kept.append(cell + 1)
            waiting = 0
    return [*(kept[:-1] or [0]), len(events)]
