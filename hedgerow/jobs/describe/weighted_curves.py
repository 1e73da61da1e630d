"""Find the curves of a run with sampling weights, one published step at a time.

A sum of weights in a fine cell of time would be one person's weight. So the sites learn only a few ratios for each
step, by secret comparisons. The unweighted counts give the order within a step: a row that leaves or enters there is
*exposed* to the part of the step's risk that it was followed for. With equal weights that gives the exact curve.
Where few are at risk, the order of unequal weights matters too, and a step is found in parts.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from hedgerow.counting.times import CENSORED, EVENTS
from hedgerow.exchange.site import Site
from hedgerow.jobs.describe.follow_up import COMPETING, ENTRIES, at_risk, hazards_of
from hedgerow.jobs.describe.life_tables import Hazards, LifeTable
from hedgerow.jobs.describe.searches import place_ratios
from hedgerow.numerics.intervals import divide
from hedgerow.storage.records import Floats

_SHARES_OF_A_ROW, _FEWEST_SHARES, _MOST_SHARES = 10, 100, 4000  # to which a step's risk is known
# For a mean weight and a mean square. The second is coarse, since one or two events may be all that it rests on.
_WEIGHTS, _SQUARES = np.geomspace(2.0**-16, 2.0**16, 500), np.geomspace(2.0**-16, 2.0**16, 65)
_MOST_DOUBT, _MOST_PARTS = 0.01, 16


def in_parts(counts: Floats, cuts: list[int]) -> list[int]:
    """Add cuts within each step in which the events and the other rows that come or go are both a good share."""
    free, rows, found = LifeTable(hazards_of(counts)).free_before, at_risk(counts), set(cuts)
    for start, end in pairwise(cuts):
        own, most_rows = counts[:, start:end], max(rows[start:end].max(), 1)
        events = own[EVENTS].sum() + own[COMPETING].sum()
        others = own[CENSORED].sum() + own[ENTRIES].sum() + own[COMPETING].sum()
        if free[start] * events * others / most_rows**2 > _MOST_DOUBT:
            after_events = start + 1 + np.flatnonzero(own[EVENTS] + own[COMPETING])
            found |= set(after_events[:: math.ceil(len(after_events) / _MOST_PARTS)].tolist())
    return sorted(found)


@dataclass(frozen=True)
class Steps:
    """One curve's unweighted `counts`, as (kinds, cells), the `cuts` between its steps, and this site's own terms.

    `own` takes a power, and gives the sums of the site's weights to that power, in the shape of the counts.
    """

    counts: Floats
    cuts: list[int]
    own: Callable[[int], Floats]

    def events(self, sums: Floats, factors: Floats | float = 1.0) -> Floats:
        """Add up each step's events, and its competing ones, as (2, steps)."""
        return np.add.reduceat((sums[[EVENTS, COMPETING]] * factors)[:, : self.cuts[-1]], self.cuts[:-1], axis=1)

    def exposed(self, sums: Floats) -> Floats:
        """Add up each step's exposed rows."""
        partly = ((sums[CENSORED] - sums[ENTRIES])[: self.cuts[-1]]) * self._exposures
        throughout = np.append(at_risk(sums), 0)[self.cuts[1:]]
        return np.asarray(throughout + self.events(sums).sum(axis=0) + np.add.reduceat(partly, self.cuts[:-1]))

    @cached_property
    def jumps(self) -> Floats:
        """How far an event in each cell lowers the unweighted curve, as a share of the most that one does."""
        jumps = np.nan_to_num(divide(self._plain.free_before, self._plain.hazards.at_risk))
        return np.asarray(jumps / jumps[self.counts[[EVENTS, COMPETING]].any(axis=0)].min(initial=1).clip(1e-6))

    @cached_property
    def _plain(self) -> LifeTable:
        return LifeTable(hazards_of(self.counts))

    @cached_property
    def _exposures(self) -> Floats:
        """The part of its step's risk that has passed by the end of each cell."""
        staying, found = 1 - self._plain.hazards.event - self._plain.hazards.competing, []
        for start, end in pairwise(self.cuts):
            to_come = 1 - np.append(np.cumprod(staying[start:end][::-1])[::-1], 1)
            found.append(1 - to_come[1:] / (to_come[0] or 1))
        return np.concatenate(found)


def weighted_hazards(site: Site, curves: Sequence[Steps]) -> list[Hazards]:
    """Give each curve's weighted hazards, each step's in its last cell. It takes nine rounds."""
    if not curves:
        return []
    events = np.hstack([each.events(each.counts) for each in curves])
    rows = np.concatenate([each.exposed(each.counts) for each in curves])

    parts = (_SHARES_OF_A_ROW * rows).clip(_FEWEST_SHARES, _MOST_SHARES).astype(np.int64)

    def own_events(power: int) -> Floats:
        return np.hstack([each.events(each.own(power)) for each in curves])

    def own_exposed(power: int) -> Floats:
        return np.concatenate([each.exposed(each.own(power)) for each in curves])

    def own_causes() -> Floats:
        by_cause = np.hstack([each.events(each.own(1), each.jumps) for each in curves])
        return np.array([by_cause[0], by_cause.sum(axis=0)])

    def share(tag: str, own: Callable[[], Floats], unweighted: Floats) -> Floats:
        is_open = (unweighted > 0) & (unweighted < 1 - 1e-9)
        places = place_ratios(site, tag, own, parts * is_open, lambda chosen, at: (at - 0.5) / parts[chosen, None])
        return np.where(is_open, places.clip(0.25, parts - 0.25) / parts, unweighted.round())

    def scale(tag: str, own: Callable[[], Floats], sizes: Floats) -> Floats:
        edges, places = np.sqrt(sizes[1:] * sizes[:-1]), np.full(len(rows), len(sizes) - 1)
        return np.asarray(sizes[place_ratios(site, tag, own, places, lambda _, at: edges[at - 1])])

    any_events = events.sum(axis=0)
    either, of_event, mean_weight = site.together(
        lambda: share(
            "weighted risks",
            lambda: np.array([own_events(1).sum(axis=0), own_exposed(1)]),
            np.nan_to_num(divide(any_events, rows)),
        ),
        lambda: share("weighted causes", own_causes, np.nan_to_num(divide(events[0], any_events))),
        lambda: scale("mean weights", lambda: np.array([own_exposed(1), own_exposed(0)]), _WEIGHTS),
    )
    risks = either * of_event

    def own_squares() -> Floats:
        """A row pulls a risk by its weight times its residual, and the squares of those pulls give the variance."""
        risk, of_events = np.where(events[0] > 0, risks, either), np.where(events[0] > 0, *own_events(2))
        squares = of_events * (1 - 2 * risk) + own_exposed(2) * risk**2
        return np.array([squares / np.maximum(risk * (1 - risk), 1 / _MOST_SHARES), own_exposed(0)])

    steps = np.array(
        [risks, either - risks, rows * mean_weight**2 / scale("weighted variances", own_squares, _SQUARES)]
    )
    found = []
    for each, own in zip(
        curves, np.split(steps, np.cumsum([len(each.cuts) - 1 for each in curves])[:-1], axis=1), strict=True
    ):
        in_cells = np.zeros((3, each.counts.shape[1]))
        in_cells[:, np.array(each.cuts[1:]) - 1] = own
        found.append(Hazards(*in_cells))
    return found
