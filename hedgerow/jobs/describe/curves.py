"""Kaplan-Meier curves and the log-rank test, from three sums over the fine cells of `counting/times.py`.

Each curve is computed on all the cells. It is then published at some of them, its *steps*, between which lie no events
or at least the floor's number. The value at a step is that of the pooled rows.

A subgroup is known by its *slot*, the place of its value among those of its `--by` column.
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
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor, Groups
from hedgerow.disclosure.tables import safe_cuts, shown_rows
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.describe.cohort import EVERYONE, Group
from hedgerow.jobs.describe.variables import Division
from hedgerow.jobs.subgroups import pooled_note
from hedgerow.numerics.intervals import NORMAL_QUANTILE, Json, divide, plain
from hedgerow.outcomes.regression import refuse_rows, require_labels
from hedgerow.outcomes.survival import reading
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

MOST_STEPS = 50  # more would not show in a figure
WIDEST_FALL = 0.1  # beyond this, the height of one step is no fair account of the curve before the next
_ROUNDING = 1e-9  # of a product of fractions that is exactly a half

Subgroups = dict[str, dict[int, Group]]  # each --by column's, by their slots


@record
class FirstCount:
    """A follow-up's `counts` in the first cells, and the `untimed` rows, which have a status and no time."""

    counts: TimeCounts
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
    """One site's part in counting the follow-up time `name`. Each public method is one round."""

    site: Site
    table: Table
    groups: Groups
    name: str

    @property
    def status(self) -> str:
        """The column that says how each follow-up ended."""
        return reading.status_column(self.table, self.name)

    def count_coarsely(self) -> FirstCount:
        """Count the follow-up in the first cells, and learn how finely its times are written.

        Raises
        ------
        BadInput
            If the follow-up is empty, all 0 or biased by missing times, or if the horizon lies past its end.
        """
        name, settings = self.name, self.table.settings

        def own_counts() -> tuple[Integers, Integers, Integers, Integers, bool]:
            own = self._own
            units = own.count_units(np.zeros(len(own.times), np.int64), 1)
            statuses = reading.count_statuses(self.table, name, self.status)
            reaches_horizon = bool((own.times >= (settings.horizon or 0)).any())
            return self._by_cell(FIRST_FINE_EDGES), units, longer_than(own.times), statuses, reaches_horizon

        counts, units, longer, statuses, reached = self.site.sum(Release("follow-up, coarsely", "counts"), own_counts)
        require_labels(name, int(units[0]), settings.min_category_count)
        reading.require_times(self.table, name, self.status, statuses)
        times.require_some_time(name, bool(counts[:, 1:].any()))
        if not reached:
            raise BadInput(
                f"--horizon {settings.horizon:g} lies past the follow-up in {name!r}: no row is followed that long. "
                "Choose an earlier one, in that column's unit."
            )
        decimals = decimals_from(longer)
        resolution = 0.0 if decimals is None else 10.0**-decimals
        return FirstCount(TimeCounts(FIRST_FINE_EDGES, counts, resolution), untimed=int(statuses[:, 1].sum()))

    def refine(self, first: FirstCount) -> CurveGrid:
        """Count in finer cells, and return the last grid. It does not depend on `--by`."""
        settings, edges = self.table.settings, times.cut_finely(first.counts)
        counts = self.site.sum(Release("follow-up, finely", "counts"), lambda: self._by_cell(edges))
        fine = TimeCounts(edges, counts, first.counts.resolution)
        return times.curve_grid(fine, settings.horizon, settings.min_category_count)

    def count(self, grid: CurveGrid, divisions: Sequence[Division]) -> list[CurveCounts]:
        """Count each subgroup of each division in the last grid."""

        def own_counts(subgroups: Integers, size: int) -> CurveCounts:
            rows = self._own.count_subgroups(grid, subgroups, size, in_units=False)
            if self.groups is None:
                return CurveCounts(rows, None)
            return CurveCounts(rows, self._own.count_subgroups(grid, subgroups, size, in_units=True))

        release = Release("follow-up by subgroup", "counts")
        return self.site.sum(release, lambda: [own_counts(*division) for division in divisions])

    @cached_property
    def _own(self) -> OwnTimes:
        lengths, events = reading.read_follow_up(self.table, self.name, self.status)
        too_long = f"The time {self.name!r} passes {FIRST_FINE_EDGES[-1]:.0e}. If that is a code, use --missing."
        refuse_rows(self.table, self.name, lengths > FIRST_FINE_EDGES[-1], too_long)
        return OwnTimes.of(lengths, events, self.groups)

    def _by_cell(self, edges: Floats) -> Integers:
        return self._own.count_rows(self._own.cells(edges), len(edges))


def draw_curves(grid: CurveGrid, counts: Sequence[CurveCounts], by: Subgroups, floor: int, asked: bool) -> Json:
    """Draw one follow-up's curves and test them, as its entry in the metrics.

    Parameters
    ----------
    grid
        The cells that were counted.
    counts
        Those of all the rows, and then those of each `--by` column, by its slots.
    by
        The named subgroups of each `--by` column.
    floor
        The fewest events in a step.
    asked
        Whether the user chose the horizon. It is then given even at the cost of a curve's last few events.
    """
    everyone, *divided = counts
    entry: Json = {"horizon": grid.horizon, "ticks": grid.ticks.tolist(), "curves": {}, "by": {}}
    if Floor(floor).is_small(everyone.units.counts[0, EVENTS].sum()):
        return entry
    entry["curves"][EVERYONE] = _KaplanMeier(grid, everyone, 0, floor, asked).published()
    for (column, groups), own in zip(by.items(), divided, strict=True):
        shown = _have_curves(own.units.counts.sum(axis=2), groups, floor)
        curves = {
            group.name: _KaplanMeier(grid, own, slot, floor, asked).published()
            for slot, group in groups.items()
            if shown[slot] and own.rows.counts[slot].any()
        }
        entry["curves"] |= curves
        entry["by"][column] = {"groups": list(curves), "log_rank": log_rank(own.rows.counts[:MISSING])}
    return entry


def curve_warnings(name: str, entry: Json, untimed: int, by: Subgroups, floor: int) -> list[str]:
    """Say what the curves of the follow-up time `name` leave out, and why."""
    curves, horizon, warnings = entry["curves"], entry["horizon"], []
    if untimed:
        some = f"{untimed:,} of the" if untimed >= floor else "A few"
        warnings.append(
            f"{some} rows have a status in {entry['event']!r} but no time in {name!r}, and are in no curve."
        )
    if not curves:
        return [*warnings, f"{name!r} has no curve: its events are fewer than min-category-count={floor}."]
    for column, groups in by.items():
        absent = [group.title for group in groups.values() if group.rows is not None and group.name not in curves]
        if absent:
            warnings.append(f"Among the curves of {name!r}: {pooled_note(column, absent, floor)}")
    ended = [group for group, curve in curves.items() if not curve["reaches_horizon"]]
    if ended:
        warnings.append(
            f"No row of {listing(ended)} is followed to a {name!r} of {horizon:g}, so it has no survival there."
        )
    bounded = [group for group, curve in curves.items() if curve["horizon_between"]]
    if bounded:
        warnings.append(
            f"For {listing(bounded)}, survival at a {name!r} of {horizon:g} is given as two bounds that its estimate "
            f"lies between, since the estimate would give a count of events under min-category-count={floor}. They are "
            "no confidence interval. Another --horizon may have an estimate."
        )
    return warnings


def log_rank(counts: AnyArray) -> Json | None:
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
    statistic = float(excess @ np.linalg.pinv(variance, 1e-12, hermitian=True) @ excess)
    return {"chi_squared": statistic, "degrees_of_freedom": freedom, "p_value": float(chdtrc(freedom, statistic))}


def _have_curves(units: Floats, groups: dict[int, Group], floor: int) -> Booleans:
    """Which slots get a curve, from their censored units and events. One whose size is suppressed joins the rest."""
    sized = np.isin(np.arange(len(units)), [slot for slot, group in groups.items() if group.rows is not None])
    all_and_events = np.column_stack([units.sum(axis=1), units[:, EVENTS]])
    shown = np.zeros(len(units), dtype=bool)
    shown[sized] = shown_rows(np.vstack([all_and_events[sized], all_and_events[~sized].sum(axis=0)]), floor)
    return shown


@dataclass(frozen=True)
class _KaplanMeier:
    """The curve of one slot of a division. A *cut* at `i` ends a step with the cell before `i`."""

    grid: CurveGrid
    division: CurveCounts
    slot: int
    floor: int
    asked: bool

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
        grid, is_small = self.grid, Floor(self.floor).is_small
        rows_at, units_at = self.division.rows.at_risk[self.slot], self.division.units.at_risk[self.slot]
        reaches_horizon = bool(rows_at[np.searchsorted(grid.risk_times, grid.horizon)])
        cuts = self._cuts(reaches_horizon)
        steps = [self._step(start, end) for start, end in pairwise(cuts)]
        has_every_event = not self.counts[EVENTS, cuts[-1] :].any()
        followed = grid.risk_times[units_at >= self.floor].tolist() if has_every_event else []
        ticks = np.searchsorted(grid.risk_times, grid.ticks).tolist()
        at_ticks = [None if is_small(units_at[tick]) else int(rows_at[tick]) for tick in ticks]
        at_horizon = next((step for step in steps if step["time"] == grid.horizon), None)
        is_suppressed = reaches_horizon and at_horizon is None
        return {
            "rows": int(self.counts.sum()),
            "events": int(self.counts[EVENTS].sum()) if has_every_event else None,
            "median_between": self._median(cuts),
            "reaches_horizon": reaches_horizon,
            "at_horizon": at_horizon,
            "horizon_between": self._bounds_at_horizon(steps, at_ticks) if is_suppressed else None,
            "at_risk": at_ticks,
            "followed_until": max([0.0, *followed, *(step["time"] for step in steps)]),
            "steps": steps,
            "gaps": [step["time"] for step, cells in zip(steps, pairwise(cuts), strict=True) if self._is_gap(*cells)],
        }

    def _cuts(self, reaches_horizon: bool) -> list[int]:
        """From 0: at the horizon, at the median, and then after every few events or at even falls of the curve."""
        events, is_small = self.division.units.counts[self.slot, EVENTS], Floor(self.floor).is_small
        after_events = (np.flatnonzero(self.counts[EVENTS]) + 1).tolist()
        horizon = int(np.searchsorted(self.grid.edges, self.grid.horizon)) + 1
        at_horizon = [horizon] if reaches_horizon else []
        end = max([0, *after_events, *at_horizon])
        few_only_after = is_small(events[horizon:].sum()) and not is_small(events[:horizon].sum())
        if reaches_horizon and self.asked and few_only_after:
            end = horizon
        if not end:
            return [0]

        def safe_among(candidates: list[int]) -> list[int]:
            wanted = dict.fromkeys([*at_horizon, *self._first_below([0.5 + _ROUNDING]), *candidates])
            by_priority = [cut for cut in wanted if cut < end]
            bounds = np.array([0, *sorted(by_priority), end])
            between = np.add.reduceat(events[:end], bounds[:-1])
            kept = safe_cuts(between[None], self.floor, np.searchsorted(bounds, by_priority).tolist())
            return [int(bounds[place]) for place in kept]

        cuts = safe_among(after_events)
        falls = 4 * MOST_STEPS  # Tied events make one step of several falls, so start with more and lower it slowly.
        while len(cuts) - 1 > MOST_STEPS:
            levels = np.linspace(1, self.survival[end - 1], falls + 1)[1:-1]
            cuts = safe_among(self._first_below(levels.tolist()))
            falls -= falls // 25
        return cuts

    def _bounds_at_horizon(self, steps: list[Json], at_ticks: list[int | None]) -> list[float]:
        """The least and the most that survival can be at a horizon that is no step.

        It lies between the steps on either side. Where those show which side has the few events, their number narrows
        that. Only figures that are published anyway are read, so the bounds give nothing more away.
        """
        horizon, few = self.grid.horizon, self.floor - 1
        place = sum(step["time"] < horizon for step in steps)
        step = steps[place]
        low, high = step["survival"], steps[place - 1]["survival"] if place else 1.0
        if self.division.in_groups is not None:  # a few groups may have many events
            return [low, high]
        if place:  # The few lie after the horizon, so the step's other events lie before it.
            high *= 1 - (step["events"] - few) / step["at_risk"]
        elif self.asked or len(steps) > 1:  # The few lie before it.
            later = [rows for tick, rows in zip(self.grid.ticks, at_ticks, strict=True) if rows and tick >= horizon]
            least_at_risk = max([step["at_risk"] - step["censored"], *later])
            low = max(low, 1 - few / least_at_risk)
        return [low, high]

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
        censored, events = self.counts[:, start:end].sum(axis=1)
        survival, error = float(self.survival[end - 1]), math.sqrt(self.variance[end - 1])
        power = math.exp(NORMAL_QUANTILE * error / -math.log(survival)) if 0 < survival < 1 else 1.0
        return {
            "time": float(self.grid.edges[end - 1]),
            "at_risk": int(self.counts[:, start:].sum()),
            "events": int(events),
            "censored": int(censored),
            "survival": plain(survival),
            "lower": plain(survival**power),
            "upper": plain(survival ** (1 / power)),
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
