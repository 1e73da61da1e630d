"""Kaplan-Meier curves and the log-rank test, from counts of the follow-up times on a grid.

Each time counts as the edge at or above it. The sites count on the cells that a model's grid would have, and the
published grid joins those until no group has a small count of events, or of censored rows, between two of its times.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from hedgerow.data.floors import Groups
from hedgerow.data.table import Table
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.describe.cohort import EVERYONE, Group
from hedgerow.jobs.subgroups import Division
from hedgerow.numerics.intervals import NORMAL_QUANTILE, Json, divide, plain
from hedgerow.numerics.small_cells import safe_cuts, shown_rows
from hedgerow.numerics.sums import sum_by
from hedgerow.outcomes.regression import furthest, require_labels
from hedgerow.outcomes.survival import grid, reading
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers


@dataclass(frozen=True)
class FollowUpCounter:
    """One site's part for one target, in two exchanges."""

    site: Site
    table: Table
    groups: Groups
    name: str

    @cached_property
    def _labels(self) -> tuple[Booleans, Floats, Integers]:
        times, events = reading.read_follow_up(self.table, self.name, reading.status_column(self.table, self.name))
        return (known := ~np.isnan(times)), times[known], events[known].astype(np.int64)

    def agree_edges(self) -> Floats:
        """The upper edges of the cells."""
        floor = self.table.settings.min_category_count

        def own_counts() -> tuple[Integers, Integers]:
            known, times, _ = self._labels
            octaves = np.searchsorted(grid.OCTAVES[:-1], times)
            holders = furthest(octaves, len(grid.OCTAVES), None if self.groups is None else self.groups[known])
            return holders, np.bincount(times % 1 > 0, minlength=2)

        holders, by_fraction = self.site.sum(Release("follow-up by octave", "counts"), own_counts)
        require_labels(self.name, int(holders.sum()), floor)
        whole = bool(by_fraction[1] <= grid.FRACTIONAL_SHARE * by_fraction.sum())
        first, last = int(np.searchsorted(grid.OCTAVES, 2 * whole)), int(np.flatnonzero(holders)[-1])
        edges = grid.cut_octaves(grid.OCTAVES[first : max(first, last) + 1], holders[first:], floor, whole)
        horizon = self.table.settings.horizon
        if horizon is None or horizon >= edges[-1]:
            return edges
        return np.append(grid.with_edge(edges[:-1], horizon, whole), edges[-1])

    def count(self, edges: Floats, divisions: Sequence[Division]) -> list[Floats]:
        """For each division, an array of shape (rows and shares of groups, subgroups, censored and events, cells)."""

        def own_counts() -> list[Floats]:
            known, times, events = self._labels
            cells, shares = events * len(edges) + np.searchsorted(edges[:-1], times), np.ones(len(times))
            if self.groups is not None:
                _, group, sizes = np.unique(self.groups[known], return_inverse=True, return_counts=True)
                shares = 1 / sizes[group]
            return [
                np.array(
                    [sum_by(places, each, 2 * len(edges) * size) for each in (np.ones(len(times)), shares)]
                ).reshape(2, size, 2, -1)
                for division in divisions
                for places, size in [(division.places[known] * 2 * len(edges) + cells, division.count + 1)]
            ]

        return self.site.sum(Release("follow-up by cell", "counts"), own_counts)


def draw_curves(
    edges: Floats, counts: Sequence[Floats], by: dict[str, dict[int, Group]], floor: int, horizon: float | None
) -> Json:
    """One target's entry in the metrics. `counts` has the division of no column first, and then those of `by`."""
    (rows, units), *divided = counts
    shown = [_drawn(own[1].sum(axis=2), groups, floor) for own, groups in zip(divided, by.values(), strict=True)]
    parts = [units[0]]
    for (_, own), on in zip(divided, shown, strict=True):
        parts += [*own[:-1][on], own[~np.append(on, False)].sum(axis=0)]
    last = int(np.flatnonzero(rows[0].sum(axis=0))[-1]) + 1
    wanted = [cut for cut in range(1, last) if edges[cut - 1] == horizon]
    wanted += [cut for cut in range(1, last) if rows[0, :, cut - 1].any() and cut not in wanted]
    if not (cuts := safe_cuts(np.concatenate(parts)[:, :last], floor, wanted)):
        return {"curves": {}, "by": {}}
    times = edges[np.array(cuts[1:]) - 1]

    def joined(own: Floats) -> Integers:
        return np.rint(np.add.reduceat(own[..., :last], cuts[:-1], axis=-1)).astype(np.int64)

    entry: Json = {"curves": {EVERYONE: _curve(times, joined(rows[0]))}, "by": {}}
    for (column, groups), (own, _), on in zip(by.items(), divided, shown, strict=True):
        drawn = {group.name: own[place] for place, group in groups.items() if on[place] and own[place].any()}
        entry["curves"] |= {name: _curve(times, joined(each)) for name, each in drawn.items()}
        entry["by"][column] = {"groups": list(drawn), "log_rank": log_rank(np.array(list(drawn.values())))}
    return entry


def _drawn(units: Floats, groups: dict[int, Group], floor: int) -> Booleans:
    """Which subgroups get a curve. A curve starts from its size, so one whose size is suppressed joins the rest."""
    sized = np.isin(np.arange(len(units)), [place for place, group in groups.items() if group.rows is not None])
    drawn = np.zeros(len(units) - 1, dtype=bool)
    drawn[sized[:-1]] = shown_rows(np.vstack([units[sized], units[~sized].sum(axis=0)]), floor)
    return drawn


def log_rank(counts: AnyArray) -> Json | None:
    """From counts of shape (groups, censored and events, cells). Joined cells would make ties of distant times."""
    if len(counts) < 2:
        return None
    events, at_risk = counts[:, 1], _at_risk(counts)
    total, shares = at_risk.sum(axis=0), at_risk / np.maximum(at_risk.sum(axis=0), 1)
    ties = events.sum(axis=0) * (total - events.sum(axis=0)) / np.maximum(total - 1, 1)
    excess = events.sum(axis=1) - shares @ events.sum(axis=0)
    variance = np.diag(shares @ ties) - (shares * ties) @ shares.T
    if not (freedom := int(np.linalg.matrix_rank(variance, 1e-9, hermitian=True))):
        return None
    statistic = float(excess @ np.linalg.pinv(variance, 1e-12, hermitian=True) @ excess)
    return {"chi_squared": statistic, "degrees_of_freedom": freedom, "p_value": float(chdtrc(freedom, statistic))}


def _at_risk(counts: AnyArray) -> Integers:
    return np.asarray(np.cumsum(counts.sum(axis=-2)[..., ::-1], axis=-1)[..., ::-1])


def _curve(times: Floats, counts: Integers) -> Json:
    """Greenwood's variance, with the interval on the scale of log(-log(survival))."""
    (censored, events), at_risk, steps = counts, _at_risk(counts), []
    survival = np.cumprod(1 - np.nan_to_num(divide(events, at_risk)))
    variance = np.cumsum(np.nan_to_num(divide(events, at_risk * (at_risk - events))))
    for place in np.flatnonzero(at_risk).tolist():
        share = float(survival[place])
        power = math.exp(NORMAL_QUANTILE * math.sqrt(variance[place]) / -math.log(share)) if 0 < share < 1 else 1.0
        steps.append(
            {"time": float(times[place])}
            | {"at_risk": int(at_risk[place]), "events": int(events[place]), "censored": int(censored[place])}
            | {"survival": plain(share), "lower": plain(share**power), "upper": plain(share ** (1 / power))}
        )
    starts = zip([0.0, *times.tolist()], steps, strict=False)
    median = next(([start, step["time"]] for start, step in starts if (step["survival"] or 0) <= 0.5), None)
    return {"rows": int(counts.sum()), "events": int(events.sum()), "median_between": median, "steps": steps}
