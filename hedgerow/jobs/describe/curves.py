"""Draw the curves and make the log-rank test, so that the sites learn them as they are published.

The curves are worked out from all the events, on totals that no site reads (`life_tables.py`). The referee of
`exchange/roles.py` chooses some of the events as *steps*, between which lie no events or at least the floor's number.
Only then are the figures and the times of those steps looked up.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import chdtrc

from hedgerow.counting.times import EVENTS
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.published import Publication
from hedgerow.disclosure.tables import safe_cuts
from hedgerow.errors import listing
from hedgerow.exchange.roles import Role, Roles
from hedgerow.jobs.describe.cohort import EVERYONE, Group, decimals_for
from hedgerow.jobs.describe.event_tables import Counts, EventTables, LogRank
from hedgerow.jobs.describe.follow_up import BY_HORIZON, COMPETING, ENTRIES, CurveCounter, FollowUp, SlotTotals
from hedgerow.jobs.describe.life_tables import Life, LifeTables, Point
from hedgerow.jobs.describe.lines import Lines
from hedgerow.jobs.describe.time_grid import CurveGrid, curve_grid
from hedgerow.numerics.intervals import NORMAL_QUANTILE, Json
from hedgerow.storage.records import Booleans, Floats, Integers

MOST_STEPS = 50  # more would not show in a figure
WIDEST_FALL = 0.1  # beyond this, the height of one step is no fair account of the curve before the next
_ROUNDING = 1e-9

_DECIMALS = 3  # of survival. Many more would give the number at risk at each event of a step.
_LARGE_STUDY = 1000  # rows, from which one moves a curve by less than that, so that it has a decimal more
_FEWEST_CELLS, _MOST_CELLS, _CELLS_OF_ALL_CURVES = 1000, 10_000, 80_000
_FEWEST_RANGES = 1000  # in one of which the referee reads an estimate. With fewer, its interval would be far off.
_CROWDING = 1.5  # of the steps towards the last events, at which few are at risk and a curve falls fast
_BYTES_OF_A_PLACE, _BYTES_OF_A_STEP, _BYTES_OF_A_TEST = 12, 200, 200

Subgroups = dict[str, list[Group]]  # each --by column's, in the order of their slots


def find_curves(counter: CurveCounter, follow_up: FollowUp, lines: Lines, table: Publication) -> Json:
    """Draw one follow-up's curves and test them, in seven rounds, or in nine beside a competing event.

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
    # A curve's table has each order of the kinds of row within a cell, and that of a test has one.
    orders = 4 if lines.table.settings.entry else 2
    return _Drawing(counter, grid_of(cells // orders), grid_of(2 * cells), lines, table).entry()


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
        totals, counts, *of_tests = site.together(
            self._tell_totals, self._count, *(partial(self._count_test, *slots) for slots in pairwise(self._firsts))
        )
        entry, ends, *tests = site.together(
            partial(site.shared, self._curves, totals, counts),
            partial(site.shared, self.counter.find_ends, grid, by, self._named),
            *(partial(site.shared, self._test, totals, *own) for own in zip(of_tests, self._firsts, strict=False)),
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

    def _tell_totals(self) -> Callable[[], list[SlotTotals]]:
        counter, size = self.counter, SlotTotals.size(self.grid)

        def own() -> Integers:
            return np.concatenate([counter.slot_sums(self.grid, rows) for rows in counter.slots(self.lines.by)])

        roles = Roles.begin(counter.site, "totals of the curves")
        sums = roles.tell_referee("covered", "counts", "them unrounded", own, size * self._firsts[-1])
        return lambda: [SlotTotals.of(each) for each in sums().reshape(-1, size)]

    def _count(self) -> Counts:
        lines, counter = self.lines, self.counter

        def curves() -> list[tuple[Booleans, Floats]]:
            rows, named = counter.slots(lines.by), np.flatnonzero(lines.are_named).tolist()
            pairs = zip(self._named, named, strict=True)
            return [(rows[slot], lines.weights(line)[counter.own.known]) for slot, line in pairs]

        return EventTables(counter, self.grid, lines.most_rows.bit_length()).count(curves, len(self._named))

    def _count_test(self, first: int, end: int) -> LogRank | None:
        """The log-rank test of a `--by` column leaves out the rows that lack a value."""
        if self.lines.are_weighted:
            return None
        tables = EventTables(self.counter, self.grid_of_tests, self.lines.most_rows.bit_length())
        return tables.count_for_test(lambda: self.counter.slots(self.lines.by)[first : end - 1], end - 1 - first)

    def _digits(self, totals: list[SlotTotals]) -> tuple[Publication, int]:
        """What the subgroups' curves hide would be the overall curve less the others, were all their digits exact."""
        units, floor = np.array([each.units for each in totals]), Floor(self.table.least)
        early, events = units[1:, BY_HORIZON], units[1:, EVENTS]
        implied = units[:, COMPETING], units[1:, :ENTRIES].sum(axis=1), early, events - early
        is_large = bool(units[0, :ENTRIES].sum() >= _LARGE_STUDY)
        decimals = _DECIMALS + is_large - (not Publication.of(floor, *implied).is_exact)
        decimals = min(decimals, _DECIMALS) if self.lines.are_weighted else decimals
        return Publication.of(floor, *implied, noisy=not self.table.is_exact), decimals

    def _curves(self, told: Callable[[], list[SlotTotals]], counts: Counts) -> Json:
        site, roles, tables = self.lines.site, counts.arithmetic.roles, LifeTables(counts)
        room, has_competing = (MOST_STEPS + 5) * len(self._named), bool(self.lines.table.settings.competing)
        tables.prepare()

        def choose_steps() -> tuple[Callable[[], list[_Curve | None]], Json]:
            lives = tables.show_lives()

            def curves() -> list[_Curve | None]:
                totals = told()
                digits, pairs = self._digits(totals), zip(lives(), self._named, strict=True)
                found = [_Curve(life, totals[slot], *digits, has_competing) for life, slot in pairs]
                return [curve if curve.is_shown and found[0].is_shown else None for curve in found]

            def plan() -> Json:
                (shown, decimals), drawn = self._digits(told()), list(filter(None, curves()))
                points = [place for curve in drawn for place in curve.places]
                medians = [curve.median[-1] for curve in drawn if curve.median]
                return {"rounded_to": shown.step, "decimals": decimals, "points": points, "medians": medians}

            return curves, _announce(roles, "the steps", plan, _BYTES_OF_A_PLACE * room)

        (curves, plan), _ = site.together(choose_steps, tables.find_estimates)
        places, ranges = plan["points"] + plan["medians"], max(2 * 10 ** plan["decimals"], _FEWEST_RANGES)
        points, cells = site.together(
            lambda: tables.show_points(plan["points"], ranges), lambda: tables.cells_at(places)
        )

        def draw() -> list[Json | None]:
            at_places = dict(zip(plan["points"], points(), strict=True))
            return [curve and curve.published(at_places) for curve in curves()]

        drawn = _announce(roles, "the result", draw, _BYTES_OF_A_STEP * room)
        for curve in filter(None, drawn):
            _put_times(curve, self.grid, dict(zip(places, cells, strict=True)))
        return {"rounded_to": plan["rounded_to"], "decimals": plan["decimals"], "curves": drawn}

    def _test(self, told: Callable[[], list[SlotTotals]], counts: LogRank | None, first: int) -> Json | None:
        if counts is None:
            return None
        sums = counts.show_sums()

        def test() -> Json | None:
            totals, (expected, products) = told(), np.split(sums(), [1])
            events = np.array([each.rows[EVENTS] for each in totals[first : first + counts.slots]])
            return log_rank(events - expected[0], np.diag(products.sum(axis=1)) - products, self._digits(totals)[1])

        return _announce(counts.arithmetic.roles, "the result", test, _BYTES_OF_A_TEST) or None


def _announce(roles: Roles, step: str, result: Callable[[], object], most_bytes: int) -> Any:
    """Pass a result from the referee to every site, padded so that its size says nothing."""

    def words() -> Integers:
        return np.frombuffer(json.dumps(result()).encode().ljust(most_bytes), "<u4").astype(np.int64)

    return json.loads(roles.announce(step, Role.REFEREE, words, most_bytes // 4).astype("<u4").tobytes())


def _put_times(curve: Json, grid: CurveGrid, cells: dict[int, int]) -> None:
    """Put times in the stead of a curve's places."""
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
    """One curve, at the referee."""

    life: Life
    totals: SlotTotals
    shown: Publication
    decimals: int
    has_competing: bool

    @property
    def is_shown(self) -> bool:
        """Whether its rows and its events are enough."""
        exits = self.totals.units[:ENTRIES]
        return bool(exits.any() and not self._floor.is_small(np.array([exits.sum(), exits[EVENTS]])).any())

    @property
    def at_horizon(self) -> list[int]:
        """The cut at the horizon, if any row is followed until then."""
        return [self.life.horizon] * bool(self.totals.at_risk[-1])

    @property
    def places(self) -> list[int]:
        """The places at which its figures are published."""
        return [self._place(cut) for cut in sorted({*self.cuts[1:], *self.at_horizon})]

    def published(self, points: dict[int, Point]) -> Json:
        """The curve's entry in the metrics, from the points at its `places`. It has places for its times."""
        cuts, rows = self.cuts, self.totals.rows
        steps = [self._step(start, end, points) for start, end in pairwise(cuts)]
        at_horizon = dict(zip(cuts[1:], steps, strict=True)).get(self.life.horizon)
        if self.at_horizon and at_horizon is None:  # A few events precede it, which no step may count.
            at_horizon = self._step(0, self.life.horizon, points) | {"events": None, "censored": None}
        few_compete = self._floor.is_small(self.totals.units[COMPETING])
        competing = {"competing": None if few_compete else self._count(rows[COMPETING])}
        at_ticks = zip(self.totals.at_risk[:-1], self._floor.is_small(self.totals.units_at_risk), strict=False)
        return {
            "rows": self._count(rows[:ENTRIES].sum()),
            "events": self._events(cuts[-1]),
            **(competing if self.has_competing else {}),
            "median_between": self.median,
            "reaches_horizon": bool(self.at_horizon),
            "at_horizon": at_horizon,
            "at_risk": [None if is_small else self._count(rows) for rows, is_small in at_ticks],
            "has_every_event": not self.life.events[cuts[-1] :].any(),
            "steps": steps,
            "gaps": [self._place(end) for start, end in pairwise(cuts) if self._is_gap(start, end, points)],
            "is_emptied": self.life.is_emptied,
        }

    @cached_property
    def cuts(self) -> list[int]:
        """From 0: at the horizon, at the median, and then after every few events."""
        events, floor, at_horizon = self.life.unit_events, self._floor, self.at_horizon
        after_events = (np.flatnonzero(self.life.events) + 1).tolist()
        end = max([0, *after_events, *at_horizon])
        for horizon in at_horizon:
            if floor.is_small(events[horizon:].sum()) and not floor.is_small(events[:horizon].sum()):
                end = horizon  # or those few would have to share a step with the events before it
        if not end:
            return [0]

        def safe_among(candidates: list[int]) -> list[int]:
            wanted = dict.fromkeys([*at_horizon, *self.life.crossings[:1], *candidates])
            by_priority = [cut for cut in wanted if cut < end]
            bounds = np.array([0, *sorted(by_priority), end])
            between = np.add.reduceat(events[:end], bounds[:-1])
            kept = safe_cuts(between[None], floor, np.searchsorted(bounds, by_priority).tolist())
            return [int(bounds[place]) for place in kept]

        cuts, running = safe_among(after_events), np.cumsum(self.life.events[:end])
        parts = 4 * MOST_STEPS  # Tied events make one step of several parts, so start with more and lower it slowly.
        while len(cuts) - 1 > MOST_STEPS:
            shares = 1 - np.linspace(1, 0, parts + 1)[1:-1] ** _CROWDING
            cuts = safe_among((np.searchsorted(running, shares * running[-1]) + 1).tolist())
            parts -= parts // 25
        return cuts

    @property
    def median(self) -> tuple[bool, int | None, int] | None:
        """Whether the median may lie within the first of two places, or else after it, and those two.

        Where the curve stays at exactly a half, they hold all of that stretch.
        """
        crossings, cuts = self.life.crossings, self.cuts
        if not crossings:
            return None
        first, last, last_event = crossings[0], crossings[-1], int(np.flatnonzero(self.life.events)[-1]) + 1
        low = max(cut for cut in cuts if cut <= first)
        high = min([cut for cut in cuts if cut >= last], default=last_event)
        return low == first, self._place(low) if low else None, self._place(high)

    @property
    def _floor(self) -> Floor:
        return Floor(self.shown.least)

    def _place(self, cut: int) -> int:
        return int(self.life.places[cut - 1])

    def _point(self, cut: int, points: dict[int, Point]) -> Point:
        point = points[self._place(cut)] if cut else Point(0, 0, 0, 0)
        return point if self.life.events[:cut].any() else replace(point, fall=0.0)

    def _count(self, count: float) -> int:
        return int(self.shown.large_counts(count))

    def _events(self, end: int) -> int | None:
        """The total of events. Where counts are rounded, the few after the last step count as half the floor."""
        in_steps, after = self.life.events[:end].sum(), self.life.events[end:].any()
        if after and (self.shown.is_exact or (self.totals.units != self.totals.rows).any()):
            return None
        return self._count(in_steps + after * (1 + self.shown.most_hidden) / 2)

    def _is_gap(self, start: int, end: int, points: dict[int, Point]) -> bool:
        """Whether the curve falls far within a step, and not all at once at its end."""
        before, after = (round(self._point(cut, points).fall, self.decimals) for cut in (start, end))
        return bool(after - before > WIDEST_FALL + _ROUNDING and self.life.events[start : end - 1].any())

    def _step(self, start: int, end: int, points: dict[int, Point]) -> Json:
        """The step between two cuts, with its 95% interval on the scale of log(-log(estimate))."""
        exits = np.array([(self._point(cut, points).others, self.life.events[:cut].sum()) for cut in (start, end)])
        before, by_end = self.shown.counts(exits, noisy=True)  # Running totals are rounded, so that the steps add up.
        censored, events = by_end - before
        point, rows = self._point(end, points), self.totals.rows
        followed = self._count(rows[:ENTRIES].sum() - exits[0].sum() - (rows[ENTRIES] - point.entries))
        estimate, error = point.fall if self.has_competing else 1 - point.fall, math.sqrt(point.variance)
        is_inside = 0 < estimate < 1
        power = math.exp(min(NORMAL_QUANTILE * error / estimate / -math.log(estimate), 700)) if is_inside else 1.0
        return {
            "time": self._place(end),
            "at_risk": max(followed, int(censored + events)),  # which rounding could otherwise leave too few
            "events": int(events),
            "censored": int(censored),
            "cumulative_incidence" if self.has_competing else "survival": round(estimate, self.decimals),
            "lower": round(estimate**power, self.decimals),
            "upper": round(estimate ** (1 / power), self.decimals),
        }
