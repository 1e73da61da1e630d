"""Kaplan-Meier curves and the log-rank test, from the summed counts of `follow_up.py`.

Each curve is computed on all the fine cells. It is then published at some of them, its *steps*, between which lie no
events or at least the floor's number. The value at a step is that of the pooled rows.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import chdtrc

from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.tables import safe_cuts, shown_rows
from hedgerow.errors import listing
from hedgerow.jobs.describe.cohort import EVERYONE, Group
from hedgerow.jobs.describe.follow_up import GroupCounts, TimeGrid, at_risk
from hedgerow.jobs.describe.variables import MISSING
from hedgerow.jobs.subgroups import pooled_note
from hedgerow.numerics.intervals import NORMAL_QUANTILE, Json, divide, plain
from hedgerow.storage.records import AnyArray, Booleans, Floats

MOST_STEPS = 50
WIDEST_FALL = 0.1  # beyond this, the height of one step is no fair account of the curve before the next
_ROUNDING = 1e-9  # of a product of fractions that is exactly a half

Subgroups = dict[str, dict[int, Group]]  # each --by column's, by their slots


def draw_curves(grid: TimeGrid, counts: Sequence[GroupCounts], by: Subgroups, floor: int, asked: bool) -> Json:
    """One target's entry in the metrics.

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
    if Floor(floor).is_small(_held(everyone)[0, 1].sum()):
        return entry
    entry["curves"][EVERYONE] = _Curve(grid, everyone, 0, floor, asked).published()
    for (column, groups), own in zip(by.items(), divided, strict=True):
        shown = _shown(_held(own).sum(axis=2), groups, floor)
        curves = {
            group.name: _Curve(grid, own, slot, floor, asked).published()
            for slot, group in groups.items()
            if shown[slot] and own.counts[slot].any()
        }
        entry["curves"] |= curves
        entry["by"][column] = {"groups": list(curves), "log_rank": log_rank(own.counts[:MISSING])}
    return entry


def curve_warnings(name: str, entry: Json, grid: TimeGrid, by: Subgroups, floor: int) -> Iterator[str]:
    """What the curves of the target `name` leave out, and why."""
    curves = entry["curves"]
    if grid.untimed:
        some = f"{grid.untimed:,} of the" if grid.untimed >= floor else "A few"
        yield f"{some} rows have a status in {entry['event']!r} but no time in {name!r}, and are in no curve."
    if not curves:
        yield f"{name!r} has no curve: its events are fewer than min-category-count={floor}."
        return
    for column, groups in by.items():
        if absent := [group.title for group in groups.values() if group.rows is not None and group.name not in curves]:
            yield f"Among the curves of {name!r}: {pooled_note(column, absent, floor)}"
    ended = [group for group, curve in curves.items() if not curve["reaches_horizon"]]
    if ended:
        yield f"No row of {listing(ended)} is followed to a {name!r} of {grid.horizon:g}, so it has no survival there."
    if hidden := [group for group, curve in curves.items() if curve["at_horizon"] is None and group not in ended]:
        yield (
            f"For {listing(hidden)}, survival at a {name!r} of {grid.horizon:g} is at best given as lying between two "
            f"steps, since its value would give a count of events under min-category-count={floor}."
        )


def log_rank(counts: AnyArray) -> Json | None:
    """The test of equal hazards, from counts of shape (groups, censored and events, cells)."""
    counts = counts[counts.any(axis=(1, 2))]
    if len(counts) < 2:
        return None
    events, rows = counts[:, 1], at_risk(counts)
    total, shares = rows.sum(axis=0), rows / np.maximum(rows.sum(axis=0), 1)
    ties = events.sum(axis=0) * (total - events.sum(axis=0)) / np.maximum(total - 1, 1)
    excess = (events.sum(axis=1) - shares @ events.sum(axis=0))[:-1]  # the last group's follows from the others'
    variance = (np.diag(shares @ ties) - (shares * ties) @ shares.T)[:-1, :-1]
    if not (freedom := int(np.linalg.matrix_rank(variance, 1e-9, hermitian=True))):
        return None
    statistic = float(excess @ np.linalg.pinv(variance, 1e-12, hermitian=True) @ excess)
    return {"chi_squared": statistic, "degrees_of_freedom": freedom, "p_value": float(chdtrc(freedom, statistic))}


def _held(counts: GroupCounts) -> Floats:
    return counts.counts if counts.held_counts is None else counts.held_counts


def _shown(held: Floats, groups: dict[int, Group], floor: int) -> Booleans:
    """Which slots get a curve, from their censored rows and events. One whose size is suppressed joins the rest."""
    sized = np.isin(np.arange(len(held)), [slot for slot, group in groups.items() if group.rows is not None])
    rows_and_events = np.column_stack([held.sum(axis=1), held[:, 1]])
    shown = np.zeros(len(held), dtype=bool)
    shown[sized] = shown_rows(np.vstack([rows_and_events[sized], rows_and_events[~sized].sum(axis=0)]), floor)
    return shown


@dataclass(frozen=True)
class _Curve:
    """The curve of one slot of a division. A *cut* at `i` ends a step with the cell before `i`."""

    grid: TimeGrid
    division: GroupCounts
    slot: int
    floor: int
    asked: bool

    @cached_property
    def counts(self) -> Floats:
        return np.asarray(self.division.counts[self.slot])

    @cached_property
    def survival(self) -> Floats:
        return np.cumprod(1 - np.nan_to_num(divide(self.counts[1], at_risk(self.counts))), dtype=np.float64)

    @cached_property
    def variance(self) -> Floats:
        """Greenwood's, of the logarithm of survival."""
        events, rows = self.counts[1], at_risk(self.counts).astype(np.float64)
        return np.cumsum(np.nan_to_num(divide(events, rows * (rows - events))))

    def published(self) -> Json:
        grid, division = self.grid, self.division
        rows_at = division.at_marks[self.slot]
        held_at = rows_at if division.held_at_marks is None else division.held_at_marks[self.slot]
        reaches_horizon = bool(rows_at[np.searchsorted(grid.marks, grid.horizon)])
        cuts = self._cuts(reaches_horizon)
        steps = [self._step(start, end) for start, end in pairwise(cuts)]
        is_whole = not self.counts[1, cuts[-1] :].any()
        followed = grid.marks[held_at >= self.floor].tolist() if is_whole else []
        ticks = np.searchsorted(grid.marks, grid.ticks).tolist()
        return {
            "rows": int(self.counts.sum()),
            "events": int(self.counts[1].sum()) if is_whole else None,
            "median_between": self._median(cuts),
            "reaches_horizon": reaches_horizon,
            "at_horizon": next((step for step in steps if step["time"] == grid.horizon), None),
            "at_risk": [None if Floor(self.floor).is_small(held_at[tick]) else int(rows_at[tick]) for tick in ticks],
            "followed_until": max([0.0, *followed, *(step["time"] for step in steps)]),
            "steps": steps,
            "gaps": [step["time"] for step, cells in zip(steps, pairwise(cuts), strict=True) if self._is_gap(*cells)],
        }

    def _cuts(self, reaches_horizon: bool) -> list[int]:
        """From 0: at the horizon, at the median, and then after every few events or at even falls of the curve."""
        events = _held(self.division)[self.slot, 1]
        after_events = (np.flatnonzero(self.counts[1]) + 1).tolist()
        horizon = int(np.searchsorted(self.grid.edges, self.grid.horizon)) + 1
        first = [horizon] if reaches_horizon else []
        end = max([0, *after_events, *first])
        before, after = events[:horizon].sum(), events[horizon:].sum()
        if first and self.asked and Floor(self.floor).is_small(after) and not Floor(self.floor).is_small(before):
            end = horizon
        if not end:
            return [0]

        def cuts_at(candidates: list[int]) -> list[int]:
            wanted = dict.fromkeys([*first, *self._first_below([0.5 + _ROUNDING]), *candidates])
            ordered = [cut for cut in wanted if cut < end]
            bounds = np.array([0, *sorted(ordered), end])
            between = np.add.reduceat(events[:end], bounds[:-1])
            kept = safe_cuts(between[None], self.floor, np.searchsorted(bounds, ordered).tolist())
            return [int(bounds[place]) for place in kept]

        cuts, falls = cuts_at(after_events), 4 * MOST_STEPS  # tied events make one step of several falls
        while len(cuts) - 1 > MOST_STEPS:
            levels = np.linspace(1, self.survival[end - 1], falls + 1)[1:-1]
            cuts, falls = cuts_at(self._first_below(levels.tolist())), falls - falls // 25
        return cuts

    def _is_gap(self, start: int, end: int) -> bool:
        """Whether the curve falls far within a step, and not all at once at its end."""
        before = self.survival[start - 1] if start else 1.0
        return bool(before - self.survival[end - 1] > WIDEST_FALL + _ROUNDING and self.counts[1, start : end - 1].any())

    def _first_below(self, levels: list[float]) -> list[int]:
        """The cut at which the curve falls to each level that it reaches."""
        cells = np.searchsorted(-self.survival, -np.array(levels))
        return [cell + 1 for cell in cells.tolist() if cell < len(self.survival)]

    def _step(self, start: int, end: int) -> Json:
        """With the 95% interval on the scale of log(-log(survival))."""
        (censored, events), share = self.counts[:, start:end].sum(axis=1), float(self.survival[end - 1])
        error = math.sqrt(self.variance[end - 1])
        power = math.exp(NORMAL_QUANTILE * error / -math.log(share)) if 0 < share < 1 else 1.0
        return {
            "time": float(self.grid.edges[end - 1]),
            "at_risk": int(self.counts[:, start:].sum()),
            "events": int(events),
            "censored": int(censored),
            "survival": plain(share),
            "lower": plain(share**power),
            "upper": plain(share ** (1 / power)),
        }

    def _median(self, cuts: list[int]) -> list[float] | None:
        """Two times that hold it. Where the curve stays at exactly a half, they hold all of that stretch."""
        crossings = self._first_below([0.5 + _ROUNDING, 0.5 - _ROUNDING])
        if not crossings:
            return None
        first, last, edges = crossings[0], crossings[-1], self.grid.edges
        previous = max(cut for cut in cuts if cut < first)
        low = self.grid.earliest[first - 1] if first in cuts else np.append(0, edges)[previous]
        last_event = int(np.flatnonzero(self.counts[1])[-1]) + 1
        high = edges[min([cut for cut in cuts if cut >= last], default=last_event) - 1]
        return [float(low), float(high)]
