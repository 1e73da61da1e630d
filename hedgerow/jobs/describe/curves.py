"""Draw the curves and make the log-rank test, so that the sites learn them as they are published.

The referee of `exchange/roles.py` draws each curve from all its events (`event_tables.py`). It announces the curve at
some of them, its *steps*, between which lie no events or at least the floor's number. Only then are the times of those
steps looked up. A *cut* at `i` ends a step with the stretch before `i`.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import chdtrc

from hedgerow.counting.times import CENSORED, EVENTS
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.published import Publication
from hedgerow.disclosure.tables import safe_cuts
from hedgerow.errors import listing
from hedgerow.exchange.roles import Role, Roles
from hedgerow.exchange.shuffling import Shuffled
from hedgerow.jobs.describe.cohort import EVERYONE, Group, decimals_for
from hedgerow.jobs.describe.event_tables import HORIZON, EventTables, Life, hazards_of
from hedgerow.jobs.describe.follow_up import COMPETING, ENTRIES, CurveCounter, FollowUp, SlotTotals
from hedgerow.jobs.describe.life_tables import LifeTable
from hedgerow.jobs.describe.lines import Lines
from hedgerow.jobs.describe.time_grid import CurveGrid, curve_grid
from hedgerow.numerics.intervals import NORMAL_QUANTILE, Json
from hedgerow.storage.records import Floats, Integers

MOST_STEPS = 50  # more would not show in a figure
WIDEST_FALL = 0.1  # beyond this, the height of one step is no fair account of the curve before the next
_ROUNDING = 1e-9  # of a product of fractions that is exactly a half

_DECIMALS = 3  # of survival. Many more would give the number at risk at each event of a step.
_LARGE_STUDY = 1000  # rows, from which one moves a curve by less than that, so that it has a decimal more
_FEWEST_CELLS, _MOST_CELLS, _CELLS_OF_ALL_CURVES = 1000, 10_000, 80_000
_BYTES_OF_A_STEP, _BYTES_OF_A_TEST = 200, 200

Subgroups = dict[str, list[Group]]  # each --by column's, in the order of their slots


def find_curves(counter: CurveCounter, follow_up: FollowUp, lines: Lines, table: Publication) -> Json:
    """Draw one follow-up's curves and test them, in five rounds.

    Parameters
    ----------
    counter, follow_up
        This site's rows, and what is known of all the sites'.
    lines
        The lines of the cohort table.
    table
        How that table shows its counts. If it rounds them, so do the curves.

    Returns
    -------
    dict
        The entry in the metrics, but with a list of the named lines' `curves`, and one of the `--by` columns' `tests`.
    """
    cells = int(np.clip(_CELLS_OF_ALL_CURVES // len(lines), _FEWEST_CELLS, _MOST_CELLS))
    grid_of = partial(curve_grid, follow_up.marks, follow_up.resolution, lines.table.settings.horizon)
    if grid_of(cells).is_exact:
        return _Drawing(counter, grid_of(cells), grid_of(cells), lines, table).entry()
    # A curve's table orders the rows within a cell, and that of a test does not.
    return _Drawing(counter, grid_of(cells // 2), grid_of(2 * cells), lines, table).entry()


def name_curves(found: Json, by: Subgroups) -> Json:
    """Make the entry in the metrics from the result of `find_curves`."""
    entry: Json = {key: value for key, value in found.items() if key != "tests"} | {"curves": {}, "by": {}}
    curves = iter(found["curves"])
    if overall := next(curves):
        entry["curves"][EVERYONE] = overall
        for (column, groups), test in zip(by.items(), found["tests"], strict=True):
            named = {group.name: own for group, own in zip(groups, curves, strict=False) if own and group.rows}
            entry["curves"] |= named
            entry["by"][column] = {"groups": list(named), "log_rank": test}
    return entry


@dataclass(frozen=True)
class _Drawing:
    """One site's part in the exchanges of one follow-up."""

    counter: CurveCounter
    grid: CurveGrid
    grid_of_tests: CurveGrid
    lines: Lines
    table: Publication

    def entry(self) -> Json:
        site, grid, by = self.lines.site, self.grid, self.lines.by
        roles, size = Roles.begin(site, "totals of the curves"), SlotTotals.size(grid)

        def own() -> Integers:
            return np.concatenate([self.counter.slot_sums(grid, rows) for rows in self.counter.slots(by)])

        def told() -> Callable[[], list[SlotTotals]]:
            sums = roles.tell_referee("covered", "counts", "them unrounded", own, size * self._firsts[-1])
            return lambda: [SlotTotals.of(each) for each in sums().reshape(-1, size)]

        totals = told()
        entry, ends, *tests = site.together(
            partial(site.shared, self._curves, totals),
            partial(site.shared, self.counter.find_ends, grid, by, self._named),
            *(partial(site.shared, self._test, totals, *slots) for slots in pairwise(self._firsts)),
        )
        curves = [curve and _followed(curve, end) for curve, end in zip(entry["curves"], ends.tolist(), strict=True)]
        estimate = "cumulative_incidence" if self.lines.table.settings.competing else "survival"
        common = {"horizon": grid.horizon, "ticks": grid.ticks.tolist(), "is_weighted": self.lines.are_weighted}
        return common | dict(entry) | {"estimate": estimate, "curves": curves, "tests": tests}

    @cached_property
    def _firsts(self) -> list[int]:
        """The first slot of each `--by` column, and last the number of slots."""
        return [int(each) for each in np.cumsum([1, *(column.slots for column in self.lines.by)])]

    @cached_property
    def _named(self) -> list[int]:
        """The slot of each named line."""
        return [0, *(slot for first, end in pairwise(self._firsts) for slot in range(first, end - 2))]

    def _digits(self, totals: list[SlotTotals]) -> tuple[Publication, int]:
        """What the subgroups' curves hide would be the overall curve less the others, were all their digits exact."""
        units, floor = np.array([each.units for each in totals]), Floor(self.table.least)
        early, events = units[1:, 1, EVENTS], units[1:, -1, EVENTS]
        implied = units[:, -1, COMPETING], units[1:, -1, :ENTRIES].sum(axis=1), early, events - early
        is_large = bool(units[0, -1, :ENTRIES].sum() >= _LARGE_STUDY)
        decimals = _DECIMALS + is_large - (not Publication.of(floor, *implied).is_exact)
        decimals = min(decimals, _DECIMALS) if self.lines.are_weighted else decimals
        return Publication.of(floor, *implied, noisy=not self.table.is_exact), decimals

    def _curves(self, told: Callable[[], list[SlotTotals]]) -> Json:
        lines, counter, tables = self.lines, self.counter, EventTables(self.counter, self.grid)

        def own() -> Integers:
            rows, pairs = (
                counter.slots(lines.by),
                zip(self._named, np.flatnonzero(lines.are_named).tolist(), strict=True),
            )
            return np.stack(
                [tables.terms(rows[slot], lines.weights(line)[counter.own.known]) for slot, line in pairs], 1
            )

        roles = Roles.begin(lines.site, "events of the curves")
        shuffled = Shuffled.of(roles, tables.layout(len(self._named)), own)

        def draw() -> Json:
            totals = told()
            (shown, decimals), has_competing = self._digits(totals), bool(lines.table.settings.competing)
            curves = [
                _Curve(tables.read(cells, totals[slot]), totals[slot], shown, decimals, has_competing).published()
                for cells, slot in zip(shuffled.read(), self._named, strict=True)
            ]
            return {
                "rounded_to": shown.step,
                "decimals": decimals,
                "curves": curves if curves[0] else [None] * len(curves),
            }

        entry = _announce(roles, draw, _BYTES_OF_A_STEP * (MOST_STEPS + 5) * len(self._named))
        places = [_places(curve) if curve else [] for curve in entry["curves"]]
        for curve, *found in zip(entry["curves"], places, shuffled.cells_at(places), strict=True):
            if curve:
                _put_times(curve, self.grid, dict(zip(*found, strict=True)))
        return dict(entry)

    def _test(self, told: Callable[[], list[SlotTotals]], first: int, end: int) -> Json | None:
        """The log-rank test of one `--by` column, which leaves out the rows that lack a value."""
        if self.lines.are_weighted:
            return None
        slots, counter = slice(first, end - 1), self.counter
        sums = EventTables(counter, self.grid_of_tests).log_rank_sums(
            "log-rank test", lambda: counter.slots(self.lines.by)[slots], end - 1 - first, lambda: told()[slots]
        )
        roles = Roles.begin(counter.site, "log-rank test")
        return _announce(roles, lambda: log_rank(*sums(), self._digits(told())[1]), _BYTES_OF_A_TEST) or None


def _announce(roles: Roles, result: Callable[[], Json | None], most_bytes: int) -> Any:
    """Pass a result from the referee to every site, padded so that its size says nothing."""

    def words() -> Integers:
        return np.frombuffer(json.dumps(result()).encode().ljust(most_bytes), "<u4").astype(np.int64)

    return json.loads(roles.announce("the result", Role.REFEREE, words, most_bytes // 4).astype("<u4").tobytes())


def _places(curve: Json) -> list[int]:
    wanted = [*(step["time"] for step in curve["steps"]), *(curve["median_between"] or ())[-1:]]
    return sorted(set(wanted) - {HORIZON})


def _put_times(curve: Json, grid: CurveGrid, cells: dict[int, int]) -> None:
    """Put times in the stead of a curve's places."""
    cells = cells | {HORIZON: int(np.searchsorted(grid.edges, grid.horizon))}
    for step in filter(None, [*curve["steps"], curve["at_horizon"]]):
        step["time"] = float(grid.edges[cells[step["time"]]])
    curve["gaps"] = [float(grid.edges[cells[place]]) for place in curve["gaps"]]
    if curve["median_between"]:
        is_within, low, high = curve["median_between"]
        earliest = 0 if low is None else (grid.earliest if is_within else grid.edges)[cells[low]]
        curve["median_between"] = [float(earliest), float(grid.edges[cells[high]])]


def _followed(curve: Json, end: float) -> Json:
    """A line runs on from its last step only if no event is left."""
    rest = {key: value for key, value in curve.items() if key != "has_every_event"}
    return rest | {"followed_until": max([end * curve["has_every_event"], *(step["time"] for step in curve["steps"])])}


def curve_warnings(name: str, entry: Json, untimed: int, by: Subgroups, floor: int) -> list[str]:
    """Say what the curves of the follow-up time `name` leave out, and why."""
    curves, horizon, warnings = entry["curves"], entry["horizon"], []
    if untimed:
        about = Publication.of(Floor(floor), noisy=True).count(untimed, noisy=True)
        some = f"About {about:,}" if about else "A few"
        warnings.append(
            f"{some} rows have a status in {entry['event']!r} but no time in {name!r}, and are in no curve."
        )
    if not curves:
        return [*warnings, f"{name!r} has no curve: its events are fewer than min-category-count={floor}."]
    for column, groups in by.items():
        absent = [group.title for group in groups if group.name not in curves]
        if absent:
            warnings.append(
                f"Of --by {column!r}, no curve of {name!r} is drawn for {listing(absent)}, where the rows or events "
                f"are too few for min-category-count={floor}. The overall curve and any log-rank test include them."
            )
    ended = [group for group, curve in curves.items() if not curve["reaches_horizon"]]
    if ended:
        warnings.append(
            f"No row of {listing(ended)} is followed to a {name!r} of {horizon:g}, so it has no estimate there."
        )
    emptied = [group for group, curve in curves.items() if curve["is_emptied"]]
    if emptied:
        warnings.append(
            f"Everyone at risk in {listing(emptied)} had an event before the later rows entered, so those rows add "
            "nothing to the curve. Start the follow-up at a later time, by which more rows have entered."
        )
    return warnings


def log_rank(excess: Floats, variance: Floats, decimals: int) -> Json | None:
    """Test whether some groups' hazards are equal, from each one's excess of events and their covariance.

    Returns None if there is nothing to compare.
    """
    sizes, axes = np.linalg.eigh(variance)
    is_free = sizes > max(_ROUNDING, _ROUNDING * sizes.max())
    if not is_free.any():
        return None
    exact, freedom = float(((excess @ axes)[is_free] ** 2 / sizes[is_free]).sum()), int(is_free.sum())
    statistic = round(exact, max(decimals, decimals_for(exact) + 2))
    return {"chi_squared": statistic, "degrees_of_freedom": freedom, "p_value": float(chdtrc(freedom, statistic))}


@dataclass(frozen=True)
class _Curve:
    """One curve, at the referee. Its steps follow from the counts alone, whatever the weights."""

    life: Life
    totals: SlotTotals
    shown: Publication
    decimals: int
    has_competing: bool

    @property
    def counts(self) -> Floats:
        return self.life.counts

    @cached_property
    def at_horizon(self) -> list[int]:
        """The cut at the horizon, if any row is followed until then."""
        return [self.life.places.tolist().index(HORIZON) + 1] * bool(self.totals.at_risk[-1])

    def published(self) -> Json | None:
        """The curve's entry in the metrics, with places for its times. It is None if its rows or events are few."""
        exits = self.totals.units[-1, :ENTRIES]
        if not exits.any() or self._floor.is_small(np.array([exits.sum(), exits[EVENTS]])).any():
            return None
        cuts = self.cuts
        steps = [self._step(start, end) for start, end in pairwise(cuts)]
        at_horizon = next((step for step in steps if step["time"] == HORIZON), None)
        if self.at_horizon and at_horizon is None:  # A few events precede it, which no step may count.
            at_horizon = self._step(0, *self.at_horizon) | {"events": None, "censored": None}
        few_compete = self._floor.is_small(exits[COMPETING])
        competing = {"competing": None if few_compete else self._count(self.counts[COMPETING].sum())}
        at_ticks = zip(self.totals.at_risk[:-1], self._floor.is_small(self.totals.units_at_risk), strict=False)
        return {
            "rows": self._count(self.counts[:ENTRIES].sum()),
            "events": self._events(cuts[-1]),
            **(competing if self.has_competing else {}),
            "median_between": self._median(),
            "reaches_horizon": bool(self.at_horizon),
            "at_horizon": at_horizon,
            "at_risk": [None if is_small else self._count(rows) for rows, is_small in at_ticks],
            "has_every_event": not self.counts[EVENTS, cuts[-1] :].any(),
            "steps": steps,
            "gaps": [step["time"] for step, cells in zip(steps, pairwise(cuts), strict=True) if self._is_gap(*cells)],
            "is_emptied": bool(self.counts[ENTRIES, self._plain.free == 0].any()),
        }

    @property
    def _floor(self) -> Floor:
        return Floor(self.shown.least)

    @cached_property
    def _plain(self) -> LifeTable:
        return LifeTable(hazards_of(self.counts))

    @cached_property
    def _table(self) -> LifeTable:
        return self._plain if self.life.weighted is None else LifeTable(self.life.weighted)

    def _count(self, count: float) -> int:
        return int(self.shown.large_counts(count))

    def _events(self, end: int) -> int | None:
        """The total of events. Where counts are rounded, the few after the last step count as half the floor."""
        in_steps, after = self.counts[EVENTS, :end].sum(), self.counts[EVENTS, end:].any()
        if after and (self.shown.is_exact or (self.totals.units != self.totals.rows).any()):
            return None
        return self._count(in_steps + after * (1 + self.shown.most_hidden) / 2)

    @cached_property
    def cuts(self) -> list[int]:
        """From 0: at the horizon, at the median, and then after every few events or at even falls of the curve."""
        events, floor = self.life.unit_events, self._floor
        after_events = (np.flatnonzero(self.counts[EVENTS]) + 1).tolist()
        at_horizon, spared = self.at_horizon, self._plain.spared
        end = max([0, *after_events, *at_horizon])
        for horizon in at_horizon:
            if floor.is_small(events[horizon:].sum()) and not floor.is_small(events[:horizon].sum()):
                end = horizon  # or those few would have to share a step with the events before it
        if not end:
            return [0]

        def safe_among(candidates: list[int]) -> list[int]:
            wanted = dict.fromkeys([*at_horizon, *_first_below(spared, [0.5 + _ROUNDING]), *candidates])
            by_priority = [cut for cut in wanted if cut < end]
            bounds = np.array([0, *sorted(by_priority), end])
            between = np.add.reduceat(events[:end], bounds[:-1])
            kept = safe_cuts(between[None], floor, np.searchsorted(bounds, by_priority).tolist())
            return [int(bounds[place]) for place in kept]

        cuts = safe_among(after_events)
        falls = 4 * MOST_STEPS  # Tied events make one step of several falls, so start with more and lower it slowly.
        while len(cuts) - 1 > MOST_STEPS:
            levels = np.linspace(1, spared[end - 1], falls + 1)[1:-1]
            cuts = safe_among(_first_below(spared, levels.tolist()))
            falls -= falls // 25
        return cuts

    def _is_gap(self, start: int, end: int) -> bool:
        """Whether the curve falls far within a step, and not all at once at its end."""
        fall = (self._table.spared[start - 1] if start else 1.0) - self._table.spared[end - 1]
        return bool(fall > WIDEST_FALL + _ROUNDING and self.counts[EVENTS, start : end - 1].any())

    def _step(self, start: int, end: int) -> Json:
        """The step between two cuts, with its 95% interval on the scale of log(-log(estimate))."""
        # Running totals are rounded, so that the steps add up.
        exits = np.array([self.counts[CENSORED] + self.counts[COMPETING], self.counts[EVENTS]])
        before, by_end = (self.shown.counts(exits[:, :cut].sum(axis=1), noisy=True) for cut in (start, end))
        censored, events = by_end - before
        followed = self._count(exits[:, start:].sum() - self.counts[ENTRIES, end - 1 :].sum())
        spared, error = float(self._table.spared[end - 1]), math.sqrt(self._table.variance[end - 1])
        estimate = max(1 - spared, 0.0) if self.has_competing else spared
        is_inside = _ROUNDING < estimate < 1 - _ROUNDING
        power = math.exp(min(NORMAL_QUANTILE * error / estimate / -math.log(estimate), 700)) if is_inside else 1.0
        return {
            "time": int(self.life.places[end - 1]),
            "at_risk": max(followed, int(censored + events)),  # which rounding could otherwise leave too few
            "events": int(events),
            "censored": int(censored),
            "cumulative_incidence" if self.has_competing else "survival": round(estimate, self.decimals),
            "lower": round(estimate**power, self.decimals),
            "upper": round(estimate ** (1 / power), self.decimals),
        }

    def _median(self) -> tuple[bool, int | None, int | None] | None:
        """Whether the median may lie within the first of two places, or else after it, and those two.

        Where the curve stays at exactly a half, they hold all of that stretch.
        """
        crossings, cuts = _first_below(self._table.spared, [0.5 + _ROUNDING, 0.5 - _ROUNDING]), self.cuts
        if not crossings:
            return None
        first, last, places = crossings[0], crossings[-1], [None, *self.life.places.tolist()]
        is_known = first in cuts and self.life.weighted is None  # A weighted curve is known only at its steps.
        last_event = int(np.flatnonzero(self.counts[EVENTS])[-1]) + 1
        low = first if is_known else max(cut for cut in cuts if cut < first)
        return is_known, places[low], places[min([cut for cut in cuts if cut >= last], default=last_event)]


def _first_below(curve: Floats, levels: list[float]) -> list[int]:
    """The cut at which a curve falls to each level that it reaches."""
    cells = np.searchsorted(-np.minimum.accumulate(curve), -np.array(levels))
    return [cell + 1 for cell in cells.tolist() if cell < len(curve)]
