"""Kaplan-Meier curves and the log-rank test, from three sums over the fine cells of `counting/times.py`.

The sums are exact, and hold what an ordinary plot of the curves would show. Each curve is computed on all the cells. It
is then published at some of them, its *steps*, between which lie no events or at least the floor's number. The value at
a step is that of the pooled rows.

A subgroup is known by its *slot*, the place of its value among those of its `--by` column. Values that are too rare to
name share one. A slot of one or two rows has no curve, but the log-rank test needs its times. So deployed sites stop
such a run beforehand (`jobs/earlier_runs.py`), unless they accept that risk.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import chdtrc

from hedgerow.counting import times
from hedgerow.counting.numbers import decimals_from, longer_than
from hedgerow.counting.times import EVENTS, FIRST_FINE_EDGES, CurveGrid, OwnTimes, SubgroupTimes, TimeCounts, at_risk
from hedgerow.data.encoding import MISSING
from hedgerow.data.rows import refuse_rows
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor, Groups
from hedgerow.disclosure.published import Publication
from hedgerow.disclosure.tables import safe_cuts
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.describe.cohort import EVERYONE, Group, decimals_for
from hedgerow.jobs.describe.variables import Variable
from hedgerow.numerics.intervals import NORMAL_QUANTILE, Json, divide
from hedgerow.outcomes.regression import require_labels
from hedgerow.outcomes.survival import reading
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

MOST_STEPS = 50  # more would not show in a figure
WIDEST_FALL = 0.1  # beyond this, the height of one step is no fair account of the curve before the next
_ROUNDING = 1e-9  # of a product of fractions that is exactly a half

_DECIMALS = 10  # of survival, unless they could give a hidden count
_LARGE_STUDY = 1000  # rows, from which one moves a curve by less than its third decimal
_AS_A_PLOT = "the times of an ordinary Kaplan-Meier plot"

Subgroups = dict[str, list[Group]]  # each --by column's, in the order of their slots


@record
class FollowUp:
    """A follow-up's last `grid`, and about how many rows are `untimed`: they have a status and no time."""

    grid: CurveGrid
    untimed: int


@record
class CurveCounts:
    """The follow-up of some subgroups in `rows` and, where rows come in groups, `in_groups` too."""

    rows: SubgroupTimes
    in_groups: SubgroupTimes | None

    @property
    def units(self) -> SubgroupTimes:
        """The counts that the floor applies to."""
        return self.in_groups or self.rows


@dataclass(frozen=True)
class CurveCounter:
    """One site's part in counting the follow-up time `name`."""

    site: Site
    table: Table
    groups: Groups
    name: str

    @property
    def status(self) -> str:
        """The column that says how each follow-up ended."""
        return reading.status_column(self.table, self.name)

    def agree_grid(self) -> FollowUp:
        """Count the follow-up in the first cells and then in finer ones, in two rounds. `--by` changes nothing here.

        Raises
        ------
        BadInput
            If the follow-up is empty, all 0 or biased by missing times, or if the horizon lies past its end.
        """
        name, settings = self.name, self.table.settings

        site, release = self.site, Release("statuses with and without a time", "counts", per_row=1)

        def own_statuses() -> Integers:
            firsts = None if self.groups is None else np.unique(self.groups, return_index=True)[1]
            return reading.count_statuses(self.table if firsts is None else self.table.take(firsts), name, self.status)

        def own_facts() -> Booleans:
            own, untimed = self._own.times, reading.count_statuses(self.table, name, self.status)[:, 1]
            return np.array([untimed.any(), (own >= (settings.horizon or 0)).any(), *longer_than(own)])

        def own_counts() -> tuple[Integers, Integers]:
            return self._by_cell(FIRST_FINE_EDGES), self._own.count_units(np.zeros_like(self._own.events), 1)

        (counts, units), statuses, (has_untimed, reached, *longer) = site.together(
            lambda: site.sum(Release("follow-up, coarsely", "counts", exact=_AS_A_PLOT), own_counts),
            lambda: site.sum(release, own_statuses),
            lambda: site.anywhere("kinds of time", own_facts),
        )
        require_labels(name, int(units[0]), settings.min_category_count)
        reading.require_times(self.table, name, self.status, statuses, site.noise(release))
        times.require_some_time(name, bool(counts[:, 1:].any()))
        if not reached:
            raise BadInput(
                f"--horizon {settings.horizon:g} lies past the follow-up in {name!r}: no row is followed that long. "
                "Choose an earlier one, in that column's unit."
            )
        decimals = decimals_from(np.array(longer))
        resolution = 0.0 if decimals is None else 10.0**-decimals
        edges = times.cut_finely(TimeCounts(FIRST_FINE_EDGES, counts, resolution))
        counts = site.sum(Release("follow-up, finely", "counts", exact=_AS_A_PLOT), lambda: self._by_cell(edges))
        floor = Floor(settings.min_category_count)
        grid = times.curve_grid(TimeCounts(edges, counts, resolution), settings.horizon, floor)
        return FollowUp(grid, untimed=max(int(statuses[:, 1].sum()), 1) if has_untimed else 0)

    def count(self, grid: CurveGrid, by: Sequence[Variable]) -> list[CurveCounts]:
        """Count everyone in the last grid, and then each slot of each `--by` column. It takes one round."""

        def own_counts(subgroups: Integers, size: int) -> CurveCounts:
            rows = self._own.count_subgroups(grid, subgroups, size, in_units=False)
            if self.groups is None:
                return CurveCounts(rows, None)
            return CurveCounts(rows, self._own.count_subgroups(grid, subgroups, size, in_units=True))

        def own_divisions() -> list[CurveCounts]:
            everyone = own_counts(np.zeros(len(self.table), np.int64), 1)
            return [everyone, *(own_counts(column.slots_of(self.table), column.slots) for column in by)]

        return self.site.sum(Release("follow-up by subgroup", "counts", exact=_AS_A_PLOT), own_divisions)

    @cached_property
    def _own(self) -> OwnTimes:
        lengths, events = reading.read_follow_up(self.table, self.name, self.status)
        too_long = f"The time {self.name!r} passes {FIRST_FINE_EDGES[-1]:.0e}. If that is a code, use --missing."
        refuse_rows(self.table, self.name, lengths > FIRST_FINE_EDGES[-1], too_long)
        return OwnTimes.of(lengths, events, self.groups)

    def _by_cell(self, edges: Floats) -> Integers:
        return self._own.count_rows(self._own.cells(edges), len(edges))


def draw_curves(grid: CurveGrid, counts: Sequence[CurveCounts], by: Subgroups, table: Publication) -> Json:
    """Draw one follow-up's curves and test them, as its entry in the metrics.

    Parameters
    ----------
    grid
        The cells that were counted.
    counts
        Those of all the rows, and then those of each `--by` column, by its slots.
    by
        The named subgroups of each `--by` column.
    table
        How the cohort table shows its counts. If it rounds them, so do the curves.
    """
    everyone, *divided = counts
    floor, horizon = Floor(table.least), int(np.searchsorted(grid.edges, grid.horizon)) + 1

    # What the subgroups' curves hide would be the overall curve less the others, were their counts and digits exact.
    implied = []
    for own in divided:
        events = own.units.counts[:, EVENTS]
        implied += [own.units.counts.sum(axis=(1, 2)), events[:, :horizon].sum(axis=1), events[:, horizon:].sum(axis=1)]
    shown, decimals = Publication.of(floor, *implied, noisy=not table.is_exact), _DECIMALS
    if not Publication.of(floor, *implied).is_exact:
        decimals = 2 if everyone.rows.counts.sum() < _LARGE_STUDY else 3

    def curve(division: CurveCounts, slot: int) -> Json | None:
        units = division.units.counts[slot]
        if not units.any() or floor.is_small(np.array([units.sum(), units[EVENTS].sum()])).any():
            return None
        return _KaplanMeier(grid, division, slot, shown, decimals).published()

    entry: Json = {"horizon": grid.horizon, "ticks": grid.ticks.tolist(), "curves": {}, "by": {}}
    entry |= {"rounded_to": shown.step, "decimals": decimals}
    overall = curve(everyone, 0)
    if overall is None:
        return entry
    entry["curves"][EVERYONE] = overall
    for (column, groups), own in zip(by.items(), divided, strict=True):
        curves = {group.name: curve(own, slot) for slot, group in enumerate(groups) if group.rows is not None}
        curves = {name: each for name, each in curves.items() if each}
        entry["curves"] |= curves
        entry["by"][column] = {"groups": list(curves), "log_rank": log_rank(own.rows.counts[:MISSING], decimals)}
    return entry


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
                f"are too few for min-category-count={floor}. The overall curve and the log-rank test include them."
            )
    ended = [group for group, curve in curves.items() if not curve["reaches_horizon"]]
    if ended:
        warnings.append(
            f"No row of {listing(ended)} is followed to a {name!r} of {horizon:g}, so it has no survival there."
        )
    return warnings


def log_rank(counts: AnyArray, decimals: int) -> Json | None:
    """Test whether some groups' hazards are equal, from counts of shape (groups, censored and events, cells).

    Returns None if there is nothing to compare.
    """
    counts = counts[counts.any(axis=(1, 2))]
    if len(counts) < 2:
        return None
    events, rows = counts[:, EVENTS], at_risk(counts)
    all_events, all_rows = events.sum(axis=0), rows.sum(axis=0)
    shares = rows / np.maximum(all_rows, 1)
    spread = all_events * (all_rows - all_events) / np.maximum(all_rows - 1, 1)  # the hypergeometric's, with ties
    # The last group is dropped, since its excess of events follows from the others'.
    excess = (events.sum(axis=1) - shares @ all_events)[:-1]
    variance = (np.diag(shares @ spread) - (shares * spread) @ shares.T)[:-1, :-1]
    freedom = int(np.linalg.matrix_rank(variance, 1e-9, hermitian=True))
    if not freedom:
        return None
    exact = float(excess @ np.linalg.pinv(variance, 1e-12, hermitian=True) @ excess)
    statistic = round(exact, max(decimals, decimals_for(exact) + 1))
    return {"chi_squared": statistic, "degrees_of_freedom": freedom, "p_value": float(chdtrc(freedom, statistic))}


@dataclass(frozen=True)
class _KaplanMeier:
    """The curve of one slot of a division. A *cut* at `i` ends a step with the cell before `i`."""

    grid: CurveGrid
    division: CurveCounts
    slot: int
    shown: Publication
    decimals: int

    @cached_property
    def counts(self) -> Floats:
        return np.asarray(self.division.rows.counts[self.slot])

    @cached_property
    def survival(self) -> Floats:
        return np.cumprod(1 - np.nan_to_num(divide(self.counts[EVENTS], at_risk(self.counts))), dtype=np.float64)

    @cached_property
    def variance(self) -> Floats:
        """Greenwood's, of the logarithm of survival."""
        events, rows = self.counts[EVENTS], at_risk(self.counts).astype(np.float64)
        return np.cumsum(np.nan_to_num(divide(events, rows * (rows - events))))

    def published(self) -> Json:
        """The curve's entry in the metrics."""
        grid, floor = self.grid, Floor(self.shown.least)
        units_at, reaches_horizon = self.division.units.at_risk[self.slot], self._at_risk(grid.horizon) != 0
        cuts = self._cuts(reaches_horizon)
        steps = [self._step(start, end) for start, end in pairwise(cuts)]
        has_every_event = not self.counts[EVENTS, cuts[-1] :].any()
        followed = grid.risk_times[floor.is_large(units_at)].tolist() if has_every_event else []
        at_horizon = next((step for step in steps if step["time"] == grid.horizon), None)
        if reaches_horizon and at_horizon is None:  # A few events precede it, which no step may count.
            at_horizon = self._step(0, int(np.searchsorted(grid.edges, grid.horizon)) + 1)
            at_horizon |= {"events": None, "censored": None}
        return {
            "rows": self._count(self.counts.sum()),
            "events": self._events(cuts[-1]),
            "median_between": self._median(cuts),
            "reaches_horizon": reaches_horizon,
            "at_horizon": at_horizon,
            "at_risk": [self._at_risk(tick) for tick in grid.ticks],
            "followed_until": max([0.0, *followed, *(step["time"] for step in steps)]),
            "steps": steps,
            "gaps": [step["time"] for step, cells in zip(steps, pairwise(cuts), strict=True) if self._is_gap(*cells)],
        }

    def _count(self, count: float) -> int:
        return int(self.shown.large_counts(count))

    def _at_risk(self, time: float) -> int | None:
        place = self.slot, int(np.searchsorted(self.grid.risk_times, time))
        is_small = Floor(self.shown.least).is_small(self.division.units.at_risk[place])
        return None if is_small else self._count(self.division.rows.at_risk[place])

    def _events(self, end: int) -> int | None:
        """The total of events. Where counts are rounded, the few after the last step count as half the floor."""
        in_steps, after = self.counts[EVENTS, :end].sum(), self.counts[EVENTS, end:].any()
        if after and (self.shown.is_exact or self.division.in_groups):
            return None
        return self._count(in_steps + after * (1 + self.shown.most_hidden) / 2)

    def _cuts(self, reaches_horizon: bool) -> list[int]:
        """From 0: at the horizon, at the median, and then after every few events or at even falls of the curve."""
        events, floor = self.division.units.counts[self.slot, EVENTS], Floor(self.shown.least)
        after_events = (np.flatnonzero(self.counts[EVENTS]) + 1).tolist()
        horizon = int(np.searchsorted(self.grid.edges, self.grid.horizon)) + 1
        at_horizon = [horizon] if reaches_horizon else []
        end = max([0, *after_events, *at_horizon])
        few_only_after = floor.is_small(events[horizon:].sum()) and not floor.is_small(events[:horizon].sum())
        if reaches_horizon and few_only_after:
            end = horizon  # or those few would have to share a step with the events before it
        if not end:
            return [0]

        def safe_among(candidates: list[int]) -> list[int]:
            wanted = dict.fromkeys([*at_horizon, *self._first_below([0.5 + _ROUNDING]), *candidates])
            by_priority = [cut for cut in wanted if cut < end]
            bounds = np.array([0, *sorted(by_priority), end])
            between = np.add.reduceat(events[:end], bounds[:-1])
            kept = safe_cuts(between[None], floor, np.searchsorted(bounds, by_priority).tolist())
            return [int(bounds[place]) for place in kept]

        cuts = safe_among(after_events)
        falls = 4 * MOST_STEPS  # Tied events make one step of several falls, so start with more and lower it slowly.
        while len(cuts) - 1 > MOST_STEPS:
            levels = np.linspace(1, self.survival[end - 1], falls + 1)[1:-1]
            cuts = safe_among(self._first_below(levels.tolist()))
            falls -= falls // 25
        return cuts

    def _is_gap(self, start: int, end: int) -> bool:
        """Whether the curve falls far within a step, and not all at once at its end."""
        fall = (self.survival[start - 1] if start else 1.0) - self.survival[end - 1]
        return bool(fall > WIDEST_FALL + _ROUNDING and self.counts[EVENTS, start : end - 1].any())

    def _first_below(self, levels: list[float]) -> list[int]:
        """The cut at which the curve falls to each level that it reaches."""
        cells = np.searchsorted(-self.survival, -np.array(levels))
        return [cell + 1 for cell in cells.tolist() if cell < len(self.survival)]

    def _step(self, start: int, end: int) -> Json:
        """The step between two cuts, with its 95% interval on the scale of log(-log(survival))."""
        # Running totals are rounded, so that the steps add up.
        before, by_end = (self.shown.counts(self.counts[:, :cut].sum(axis=1), noisy=True) for cut in (start, end))
        censored, events = by_end - before
        survival, error = float(self.survival[end - 1]), math.sqrt(self.variance[end - 1])
        power = math.exp(NORMAL_QUANTILE * error / -math.log(survival)) if 0 < survival < 1 else 1.0
        return {
            "time": float(self.grid.edges[end - 1]),
            "at_risk": self._count(self.counts[:, start:].sum()),
            "events": int(events),
            "censored": int(censored),
            "survival": round(survival, self.decimals),
            "lower": round(survival**power, self.decimals),
            "upper": round(survival ** (1 / power), self.decimals),
        }

    def _median(self, cuts: list[int]) -> list[float] | None:
        """Two times that hold the median. Where the curve stays at exactly a half, they hold all of that stretch."""
        crossings = self._first_below([0.5 + _ROUNDING, 0.5 - _ROUNDING])
        if not crossings:
            return None
        first, last, edges = crossings[0], crossings[-1], self.grid.edges
        previous = max(cut for cut in cuts if cut < first)
        low = self.grid.earliest[first - 1] if first in cuts else np.append(0, edges)[previous]
        last_event = int(np.flatnonzero(self.counts[EVENTS])[-1]) + 1
        high = edges[min([cut for cut in cuts if cut >= last], default=last_event) - 1]
        return [float(low), float(high)]
