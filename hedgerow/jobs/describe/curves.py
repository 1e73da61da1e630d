"""Draw the curves and make the log-rank test, from the counts of `follow_up.py`.

Each curve is computed on all the cells. It is then published at some of them, its *steps*, between which lie no events
or at least the floor's number. The value at a step is that of the pooled rows. A *cut* at `i` ends a step with the cell
before `i`.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import chdtrc

from hedgerow.counting.times import CENSORED, EVENTS, CurveGrid
from hedgerow.data.encoding import MISSING
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.published import Publication
from hedgerow.disclosure.tables import safe_cuts
from hedgerow.errors import listing
from hedgerow.jobs.describe.cohort import EVERYONE, Group, decimals_for
from hedgerow.jobs.describe.follow_up import COMPETING, ENTRIES, CurveCounter, CurveCounts, at_risk, hazards_of
from hedgerow.jobs.describe.life_tables import Hazards, LifeTable
from hedgerow.jobs.describe.lines import Lines
from hedgerow.jobs.describe.weighted_curves import Steps, in_parts, weighted_hazards
from hedgerow.numerics.intervals import NORMAL_QUANTILE, Json
from hedgerow.settings import Settings
from hedgerow.storage.records import AnyArray, Floats, record

MOST_STEPS = 50  # more would not show in a figure
WIDEST_FALL = 0.1  # beyond this, the height of one step is no fair account of the curve before the next
_ROUNDING = 1e-9  # of a product of fractions that is exactly a half

_DECIMALS, _WEIGHTED_DECIMALS = 10, 3  # of survival, unless they could give a hidden count
_LARGE_STUDY = 1000  # rows, from which one moves a curve by less than its third decimal

Subgroups = dict[str, list[Group]]  # each --by column's, in the order of their slots


@record
class CurveTotals:
    """The `counts` of all the rows and then of each `--by` column, and any `weighted` hazards, by line of the table."""

    counts: list[CurveCounts]
    weighted: list[Hazards | None]


def total_curves(counter: CurveCounter, grid: CurveGrid, lines: Lines) -> CurveTotals:
    """Sum what one follow-up's curves need: in one round, and nine more with sampling weights."""
    counts, shown = counter.count(grid, lines.by), Publication.of(lines.floor)
    weighted: list[Hazards | None] = [None] * len(lines)
    if not lines.are_weighted:
        return CurveTotals(counts, weighted)

    def steps_of(line: int) -> Steps | None:
        division = lines.divisions[line]
        slot = line - int(np.searchsorted(lines.divisions, division))
        curve = _Curve(grid, counts[division], slot, shown)
        if not lines.are_named[line] or not curve.is_drawn or len(curve.cuts) < 2:
            return None

        def own(power: int) -> Floats:
            weights = lines.weights(line) ** power * (lines.of_rows[division] == line)
            return np.asarray(counter.sums(grid, np.zeros(len(weights), np.int64), 1, weights)[0])

        return Steps(curve.counts, in_parts(curve.counts, sorted({*curve.cuts, *curve.at_horizon})), own)

    steps = {line: own for line in range(len(lines)) if (own := steps_of(line))}
    for line, hazards in zip(steps, weighted_hazards(lines.site, list(steps.values())), strict=True):
        weighted[line] = hazards
    return CurveTotals(counts, weighted)


def draw_curves(grid: CurveGrid, totals: CurveTotals, by: Subgroups, table: Publication, settings: Settings) -> Json:
    """Draw one follow-up's curves and test them, as its entry in the metrics.

    Parameters
    ----------
    grid, totals
        The cells that were counted, and what was summed.
    by
        The named subgroups of each `--by` column.
    table
        How the cohort table shows its counts. If it rounds them, so do the curves.
    settings
        The run's, which say whether it has weights or competing events.
    """
    (everyone, *divided), is_weighted = totals.counts, settings.sampling_weight is not None
    floor, horizon = Floor(table.least), int(np.searchsorted(grid.edges, grid.horizon)) + 1

    # What the subgroups' curves hide would be the overall curve less the others, were their counts and digits exact.
    implied = [own.units.counts[:, COMPETING].sum(axis=1) for own in totals.counts]
    for own in divided:
        exits, events = own.units.counts[:, :ENTRIES], own.units.counts[:, EVENTS]
        implied += [exits.sum(axis=(1, 2)), events[:, :horizon].sum(axis=1), events[:, horizon:].sum(axis=1)]
    shown = Publication.of(floor, *implied, noisy=not table.is_exact)
    decimals = _WEIGHTED_DECIMALS if is_weighted else _DECIMALS
    if not Publication.of(floor, *implied).is_exact:
        decimals = 2 if everyone.rows.counts[:, :ENTRIES].sum() < _LARGE_STUDY else 3

    def curve(division: CurveCounts, slot: int, line: int) -> Json | None:
        own = _Curve(grid, division, slot, shown, totals.weighted[line], decimals, bool(settings.competing))
        return own.published() if own.is_drawn else None

    entry: Json = {"horizon": grid.horizon, "ticks": grid.ticks.tolist(), "curves": {}, "by": {}}
    entry |= {"rounded_to": shown.step, "decimals": decimals, "is_weighted": is_weighted}
    entry["estimate"] = "cumulative_incidence" if settings.competing else "survival"
    overall, first = curve(everyone, 0, 0), 1
    if overall is None:
        return entry
    entry["curves"][EVERYONE] = overall
    for (column, groups), own in zip(by.items(), divided, strict=True):
        shown_groups = [(slot, group) for slot, group in enumerate(groups) if group.rows is not None]
        curves = {group.name: curve(own, slot, first + slot) for slot, group in shown_groups}
        curves, first = {name: each for name, each in curves.items() if each}, first + len(groups) + 1
        entry["curves"] |= curves
        test = None if is_weighted else log_rank(own.rows.counts[:MISSING], decimals)
        entry["by"][column] = {"groups": list(curves), "log_rank": test}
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


def log_rank(counts: AnyArray, decimals: int) -> Json | None:
    """Test whether some groups' hazards are equal, from counts of shape (groups, kinds, cells).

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
class _Curve:
    """The curve of one slot of a division. Its steps follow from the counts alone, whatever the `weighted` hazards."""

    grid: CurveGrid
    division: CurveCounts
    slot: int
    shown: Publication
    weighted: Hazards | None = None
    decimals: int = _DECIMALS
    has_competing: bool = False

    @cached_property
    def counts(self) -> Floats:
        return np.asarray(self.division.rows.counts[self.slot])

    @property
    def is_drawn(self) -> bool:
        """Whether the slot has enough rows and events for a curve."""
        exits = self.division.units.counts[self.slot, :ENTRIES]
        return bool(exits.any() and not self._floor.is_small(np.array([exits.sum(), exits[EVENTS].sum()])).any())

    @cached_property
    def at_horizon(self) -> list[int]:
        """The cut at the horizon, if any row is followed until then."""
        is_reached = self._at_risk(self.grid.horizon) != 0
        return [int(np.searchsorted(self.grid.edges, self.grid.horizon)) + 1] * is_reached

    def published(self) -> Json:
        """The curve's entry in the metrics."""
        grid, cuts, units = self.grid, self.cuts, self.division.units
        steps = [self._step(start, end) for start, end in pairwise(cuts)]
        has_every_event = not self.counts[EVENTS, cuts[-1] :].any()
        followed = grid.risk_times[self._floor.is_large(units.at_risk[self.slot])].tolist() if has_every_event else []
        at_horizon = next((step for step in steps if step["time"] == grid.horizon), None)
        if self.at_horizon and at_horizon is None:  # A few events precede it, which no step may count.
            at_horizon = self._step(0, *self.at_horizon) | {"events": None, "censored": None}
        few_compete = self._floor.is_small(units.counts[self.slot, COMPETING].sum())
        competing = {"competing": None if few_compete else self._count(self.counts[COMPETING].sum())}
        return {
            "rows": self._count(self.counts[:ENTRIES].sum()),
            "events": self._events(cuts[-1]),
            **(competing if self.has_competing else {}),
            "median_between": self._median(),
            "reaches_horizon": bool(self.at_horizon),
            "at_horizon": at_horizon,
            "at_risk": [self._at_risk(tick) for tick in grid.ticks],
            "followed_until": max([0.0, *followed, *(step["time"] for step in steps)]),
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
        return self._plain if self.weighted is None else LifeTable(self.weighted)

    def _count(self, count: float) -> int:
        return int(self.shown.large_counts(count))

    def _at_risk(self, time: float) -> int | None:
        place = self.slot, int(np.searchsorted(self.grid.risk_times, time))
        is_small = self._floor.is_small(self.division.units.at_risk[place])
        return None if is_small else self._count(self.division.rows.at_risk[place])

    def _events(self, end: int) -> int | None:
        """The total of events. Where counts are rounded, the few after the last step count as half the floor."""
        in_steps, after = self.counts[EVENTS, :end].sum(), self.counts[EVENTS, end:].any()
        if after and (self.shown.is_exact or self.division.in_groups):
            return None
        return self._count(in_steps + after * (1 + self.shown.most_hidden) / 2)

    @cached_property
    def cuts(self) -> list[int]:
        """From 0: at the horizon, at the median, and then after every few events or at even falls of the curve."""
        events, floor = self.division.units.counts[self.slot, EVENTS], self._floor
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
            "time": float(self.grid.edges[end - 1]),
            "at_risk": max(followed, int(censored + events)),  # which rounding could otherwise leave too few
            "events": int(events),
            "censored": int(censored),
            "cumulative_incidence" if self.has_competing else "survival": round(estimate, self.decimals),
            "lower": round(estimate**power, self.decimals),
            "upper": round(estimate ** (1 / power), self.decimals),
        }

    def _median(self) -> list[float] | None:
        """Two times that hold the median. Where the curve stays at exactly a half, they hold all of that stretch."""
        crossings, cuts = _first_below(self._table.spared, [0.5 + _ROUNDING, 0.5 - _ROUNDING]), self.cuts
        if not crossings:
            return None
        first, last, edges = crossings[0], crossings[-1], self.grid.edges
        previous = max(cut for cut in cuts if cut < first)
        is_known = first in cuts and self.weighted is None  # A weighted curve is known only at its steps.
        low = self.grid.earliest[first - 1] if is_known else np.append(0, edges)[previous]
        last_event = int(np.flatnonzero(self.counts[EVENTS])[-1]) + 1
        high = edges[min([cut for cut in cuts if cut >= last], default=last_event) - 1]
        return [float(low), float(high)]


def _first_below(curve: Floats, levels: list[float]) -> list[int]:
    """The cut at which a curve falls to each level that it reaches."""
    cells = np.searchsorted(-np.minimum.accumulate(curve), -np.array(levels))
    return [cell + 1 for cell in cells.tolist() if cell < len(curve)]
