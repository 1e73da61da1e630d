"""Count a follow-up in the fine cells of `counting/times.py`, in three sums. `curves.py` draws the curves from them.

The sums are exact, and hold what an ordinary plot of the curves would show. They have four *kinds* of count: the rows
that are censored in a cell, those that have the event, those that have a competing one, and those that enter there.

A subgroup is known by its *slot*, the place of its value among those of its `--by` column. Values that are too rare to
name share one. A slot of one or two rows has no curve, but the log-rank test needs its times. So deployed sites stop
such a run beforehand (`jobs/earlier_runs.py`), unless they accept that risk.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow.counting import times
from hedgerow.counting.numbers import decimals_from, longer_than
from hedgerow.counting.times import CENSORED, EVENTS, FIRST_FINE_EDGES, CurveGrid, OwnTimes, TimeCounts
from hedgerow.data.rows import refuse_rows
from hedgerow.data.table import Table
from hedgerow.disclosure.differences import Crowd
from hedgerow.disclosure.floor import Floor, Groups, count_units, group_sizes
from hedgerow.disclosure.witnesses import with_rare_gaps
from hedgerow.errors import BadInput
from hedgerow.exchange.comparisons import count_reached
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.describe.life_tables import Hazards
from hedgerow.jobs.describe.variables import Variable
from hedgerow.jobs.earlier_runs import Memory, stop_unless_approved
from hedgerow.numerics.intervals import divide
from hedgerow.numerics.sums import sum_by
from hedgerow.outcomes.regression import require_labels
from hedgerow.outcomes.survival import reading
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

COMPETING, ENTRIES, KINDS = 2, 3, 4  # after CENSORED and EVENTS
_AS_A_PLOT = "the times of an ordinary Kaplan-Meier plot"


@record
class FollowUp:
    """A follow-up's last `grid`, and about how many rows are `untimed`: they have a status and no time."""

    grid: CurveGrid
    untimed: int


@record
class SlotTimes:
    """Each slot's `counts`, as (slots, kinds, cells), and its rows `at_risk` at the grid's `risk_times`."""

    counts: AnyArray
    at_risk: AnyArray


@record
class CurveCounts:
    """The follow-up of some subgroups in `rows` and, where rows come in groups, `in_groups` too."""

    rows: SlotTimes
    in_groups: SlotTimes | None

    @property
    def units(self) -> SlotTimes:
        """The counts that the floor applies to."""
        return self.in_groups or self.rows


def at_risk(counts: AnyArray) -> AnyArray:
    """Give the rows at risk of each cell's events, from counts of shape (..., kinds, cells).

    A row that enters in a cell is not, and one that is censored there is.

    >>> at_risk(np.array([[1, 0, 1], [1, 1, 0], [0, 0, 1], [0, 2, 0]])).tolist()
    [3, 1, 2]
    """
    return times.at_risk(counts[..., :ENTRIES, :]) - times.at_risk(counts[..., ENTRIES:, :])


def hazards_of(counts: AnyArray) -> Hazards:
    """Give the hazards of one slot's counts."""
    rows = at_risk(counts).astype(np.float64)
    event, competing = (np.nan_to_num(divide(counts[kind], rows)).clip(0, 1) for kind in (EVENTS, COMPETING))
    return Hazards(event, competing, rows)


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
            own, witnessed = self._own.times, with_rare_gaps(self.table, name)
            untimed = reading.count_statuses(witnessed, name, self.status)[:, 1]
            longer = longer_than(np.append(own, self._entries))
            return np.array([untimed.any(), (own >= (settings.horizon or 0)).any(), *longer])

        def own_counts() -> tuple[Integers, Integers]:
            return self._by_cell(FIRST_FINE_EDGES)[:2], self._own.count_units(np.zeros_like(self._own.events), 1)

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
        fine, floor = TimeCounts(edges, counts[:2], resolution), Floor(settings.min_category_count)
        grid = times.curve_grid(fine, settings.horizon, floor, counts[2:].sum(axis=0))
        return FollowUp(grid, untimed=max(int(statuses[:, 1].sum()), 1) if has_untimed else 0)

    def stop_for_a_few(self, by: Sequence[Variable], most_rows: int, memory: Memory, crowd: Crowd) -> None:
        """Stop a deployed run in which a few people make a slot or have a competing event, in four rounds.

        The stop of `jobs/earlier_runs.py` comes before the values are named, and may take several slots together.
        """
        divisions = [(f"a rare value of --by {each.name!r}", each.slots) for each in by]
        divisions += [("a --competing event", 1)] * bool(self.table.settings.competing)
        if not divisions:
            return
        causes, sizes = zip(*divisions, strict=True)

        def own() -> Integers:
            slots = [each.slots_of(self.table)[self._own.known] for each in by] + [(self._kinds == COMPETING) - 1]
            return np.concatenate([count_units(*each, self._own.groups) for each in zip(slots, sizes, strict=False)])

        def describe(are_few: Booleans) -> tuple[str, str]:
            held = " or ".join(dict.fromkeys(np.repeat(causes, sizes)[are_few].tolist()))
            risk = f"A few people have {held}, and the sites could read their follow-up from the curves' counts."
            return risk, "Join rare values to others with --recode."

        limits, ones = np.tile([1, crowd.least], (sum(sizes), 1)), np.ones(sum(sizes), np.int64)
        are_few = count_reached(self.site, "sizes of the curves", own, limits, ones, "counts", most_rows) == 1
        stop_unless_approved(self.site, memory, "curves of a few people", lambda: are_few, describe)

    def count(self, grid: CurveGrid, by: Sequence[Variable]) -> list[CurveCounts]:
        """Count everyone in the last grid, and then each slot of each `--by` column. It takes one round."""
        settings = self.table.settings
        kinds = [CENSORED, EVENTS, *[COMPETING] * bool(settings.competing), *[ENTRIES] * bool(settings.entry)]

        def own_counts(slots: Integers, size: int) -> CurveCounts:
            ones = np.ones(len(self.table))
            counts, followed = self.sums(grid, slots, size, ones), self._at_risk(grid, slots, size, ones)
            rows = SlotTimes(counts[:, kinds].astype(np.int64), followed.astype(np.int64))
            if self.groups is None:
                return CurveCounts(rows, None)
            units = self.sums(grid, slots, size, self._shares)[:, kinds]
            if settings.entry:
                return CurveCounts(rows, SlotTimes(units, self._people_at_risk(grid, slots, size)))
            return CurveCounts(rows, SlotTimes(units, self._at_risk(grid, slots, size, self._shares)))

        def own_divisions() -> list[CurveCounts]:
            everyone = own_counts(np.zeros(len(self.table), np.int64), 1)
            return [everyone, *(own_counts(column.slots_of(self.table), column.slots) for column in by)]

        def with_every_kind(sent: SlotTimes) -> SlotTimes:
            counts = np.zeros((len(sent.counts), KINDS, len(grid.edges)), sent.counts.dtype)
            counts[:, kinds] = sent.counts
            return SlotTimes(counts, sent.at_risk)

        totals = self.site.sum(Release("follow-up by subgroup", "counts", exact=_AS_A_PLOT), own_divisions)
        return [
            CurveCounts(with_every_kind(own.rows), own.in_groups and with_every_kind(own.in_groups)) for own in totals
        ]

    def sums(self, grid: CurveGrid, slots: Integers, size: int, weights: Floats) -> Floats:
        """Add up this site's rows' `weights` in each of `size` slots, as (slots, kinds, cells)."""
        slots, weights, cells = slots[self._own.known], weights[self._own.known], len(grid.edges)
        exits = (KINDS * slots + self._kinds) * cells + self._own.cells(grid.edges)
        entries = (KINDS * slots + ENTRIES) * cells + np.searchsorted(grid.edges, self._entries)
        sums = sum_by(
            np.append(exits, entries), np.append(weights, weights * (self._entries > 0)), size * KINDS * cells
        )
        return np.asarray(sums, np.float64).reshape(size, KINDS, cells)

    def _at_risk(self, grid: CurveGrid, slots: Integers, size: int, weights: Floats) -> Floats:
        slots, weights, count = slots[self._own.known], weights[self._own.known], len(grid.risk_times)

        def reaching(own_times: Floats, own_weights: Floats) -> Floats:
            last = slots * count + np.searchsorted(grid.risk_times, own_times, side="right") - 1
            return times.at_risk(sum_by(last, own_weights, size * count).reshape(size, 1, count))

        return reaching(self._own.times, weights) - reaching(self._entries, weights * (self._entries > 0))

    def _people_at_risk(self, grid: CurveGrid, slots: Integers, size: int) -> Floats:
        """A person whose follow-up is in pieces counts whole, whichever piece is under way."""
        own, slots = self._own, slots[self._own.known]
        followed = [(own.times >= time) & ((self._entries < time) | (self._entries == 0)) for time in grid.risk_times]
        return np.array([count_units(np.where(rows, slots, -1), size, own.groups) for rows in followed], np.float64).T

    @cached_property
    def _shares(self) -> Floats:
        """What each row counts for the floor. Of a follow-up in pieces, the events count whole between them."""
        shares, groups = np.zeros(len(self.table)), self._own.groups
        assert groups is not None
        kinds = self._kinds.astype(np.uint64) * bool(self.table.settings.entry)
        shares[self._own.known] = 1 / group_sizes(groups + kinds)
        return shares

    @cached_property
    def _own(self) -> OwnTimes:
        """Its events are those of any kind, since all must be put in order."""
        lengths, events = reading.read_follow_up(self.table, self.name, self.status)
        too_long = f"The time {self.name!r} passes {FIRST_FINE_EDGES[-1]:.0e}. If that is a code, use --missing."
        refuse_rows(self.table, self.name, lengths > FIRST_FINE_EDGES[-1], too_long)
        return OwnTimes.of(lengths, events + reading.competing_rows(self.table, self.status), self.groups)

    @cached_property
    def _kinds(self) -> Integers:
        return np.where(reading.competing_rows(self.table, self.status)[self._own.known], COMPETING, self._own.events)

    @cached_property
    def _entries(self) -> Floats:
        entries = reading.read_entries(self.table, self.name)
        return np.zeros(len(self._own.times)) if entries is None else entries[self._own.known]

    def _by_cell(self, edges: Floats) -> Integers:
        """The censored rows and the events of any kind and then, in a run with `--entry`, the entries."""
        exits = self._own.count_rows(self._own.cells(edges), len(edges))
        entries = np.bincount(np.searchsorted(edges, self._entries[self._entries > 0]), minlength=len(edges))
        return np.vstack([exits, entries]) if self.table.settings.entry else exits
