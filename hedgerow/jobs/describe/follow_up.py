"""Count one site's follow-up: for the grid, for the totals of each slot, and for the tables of `event_tables.py`.

There are four *kinds* of count: the rows that are censored, those that have the event, those that have a competing one,
and those that enter late. A *slot* is some of the rows: first everyone, and then for each `--by` column those with each
named value, those with a value that is too rare to name, and those with none.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from hedgerow.counting import times
from hedgerow.counting.numbers import decimals_from, longer_than
from hedgerow.counting.times import EVENTS, OwnTimes
from hedgerow.data.rows import refuse_rows
from hedgerow.data.table import Table
from hedgerow.disclosure.differences import Crowd
from hedgerow.disclosure.floor import Floor, Groups, count_units, group_sizes
from hedgerow.disclosure.tables import fewest_shown
from hedgerow.disclosure.witnesses import with_rare_gaps
from hedgerow.errors import BadInput
from hedgerow.exchange.comparisons import count_reached
from hedgerow.exchange.releases import Release
from hedgerow.exchange.roles import is_exposed
from hedgerow.exchange.site import Site
from hedgerow.jobs.crowds import are_spread
from hedgerow.jobs.describe.time_grid import ROUGH_TIMES, CurveGrid, Landmarks, is_round
from hedgerow.jobs.describe.variables import Variable
from hedgerow.jobs.earlier_runs import Memory, stop_unless_approved
from hedgerow.outcomes.regression import require_labels
from hedgerow.outcomes.survival import reading
from hedgerow.storage.records import Booleans, Floats, Integers, record

COMPETING, ENTRIES, KINDS = 2, 3, 4  # after CENSORED and EVENTS
BY_HORIZON = KINDS  # the place of the events by the horizon in a slot's totals
UNIT = 55_440  # what a whole group counts as, which most numbers of rows divide


@record
class FollowUp:
    """A follow-up's `marks`, the `resolution` of its times or 0, and about how many rows have a status and no time."""

    marks: Landmarks
    resolution: float
    untimed: int


@dataclass(frozen=True)
class SlotTotals:
    """One slot's totals.

    Attributes
    ----------
    rows, units
        The rows of each kind and then the events `BY_HORIZON`, and what they count for the floor.
    at_risk, units_at_risk
        The same of those at risk at each tick, and last at the horizon.
    """

    rows: Floats
    units: Floats
    at_risk: Floats
    units_at_risk: Floats

    @staticmethod
    def size(grid: CurveGrid) -> int:
        """Give the length of one slot's sums."""
        return 2 * (KINDS + 1 + len(grid.ticks) + 1)

    @staticmethod
    def of(sums: Integers) -> "SlotTotals":
        """Read the total of `CurveCounter.slot_sums`."""
        rows, units = sums.reshape(2, -1) / [[1], [UNIT]]
        end = KINDS + 1
        return SlotTotals(rows[:end], units[:end], rows[end:], units[end:])


@dataclass(frozen=True)
class CurveCounter:
    """One site's part in counting the follow-up time `name`. Its arrays are of the rows that have a time."""

    site: Site
    table: Table
    groups: Groups
    name: str

    @property
    def status(self) -> str:
        """The column that says how each follow-up ended."""
        return reading.status_column(self.table, self.name)

    def survey(self) -> FollowUp:
        """Check the follow-up and find its landmarks, in three rounds. `--by` changes nothing here.

        Raises
        ------
        BadInput
            If the follow-up is empty, all 0 or biased by missing times, or if the horizon lies past its end.
        """
        site, name, settings = self.site, self.name, self.table.settings
        release = Release("statuses with and without a time", "counts", per_row=1)

        def own_statuses() -> Integers:
            firsts = None if self.groups is None else np.unique(self.groups, return_index=True)[1]
            return reading.count_statuses(self.table if firsts is None else self.table.take(firsts), name, self.status)

        def own_facts() -> Booleans:
            own, witnessed = self.own.times, with_rare_gaps(self.table, name)
            untimed = reading.count_statuses(witnessed, name, self.status)[:, 1]
            facts = len(own) > 0, own.any(), untimed.any(), (own >= (settings.horizon or 0)).any()
            return np.array([*facts, *longer_than(np.append(own, self.entries))])

        places, statuses, (has_rows, has_time, has_untimed, reached, *longer) = site.together(
            self._find_landmarks,
            lambda: site.sum(release, own_statuses),
            lambda: site.anywhere("kinds of time", own_facts),
        )
        floor = settings.min_category_count
        require_labels(name, floor if places[1] >= 0 else int(has_rows), floor)
        reading.require_times(self.table, name, self.status, statuses, site.noise(release))
        times.require_some_time(name, has_time)
        if not reached:
            raise BadInput(
                f"--horizon {settings.horizon:g} lies past the follow-up in {name!r}: no row is followed that long. "
                "Choose an earlier one, in that column's unit."
            )
        decimals, marks = decimals_from(np.array(longer)), Landmarks(*ROUGH_TIMES.take(places, mode="clip").tolist())
        untimed = max(int(statuses[:, 1].sum()), 1) if has_untimed else 0
        return FollowUp(marks, 0.0 if decimals is None else 10.0**-decimals, untimed)

    def stop_for_a_few(self, by: Sequence[Variable], memory: Memory, crowd: Crowd) -> None:
        """Stop a deployed run in which a site could read somebody's follow-up, in four rounds.

        The referee has each slot's totals, so no slot and no competing event may be a few people's. And the curves
        say whether an event fell on the horizon, so that must be a round time.
        """
        site, settings = self.site, self.table.settings
        if is_exposed(site):
            risk = f"With two sites, one could read the other's follow-up in {self.name!r} from the curves' counts."
            stop_unless_approved(
                site, memory, "two sites", lambda: np.ones(1, bool), lambda _: (risk, "Add a third site.")
            )
            return
        causes = [f"a rare value of --by {each.name!r}" for each in by for _ in range(each.slots)] + [
            "a --competing event"
        ]
        is_odd = bool(settings.horizon) and not is_round(settings.horizon or 0)

        def own() -> Integers:
            slots = [(each.slots_of(self.table)[self.own.known], each.slots) for each in by]
            slots.append(((self.kinds == COMPETING) - 1, 1))
            return np.concatenate([count_units(*each, self.own.groups) for each in slots])

        def describe(flags: Booleans) -> tuple[str, str]:
            risks, ways_out = [], []
            if held := " or ".join(dict.fromkeys(compress(causes, flags))):
                risks.append(f"A few people have {held}, and a site could read their status from the curves' counts.")
                ways_out.append("Join rare values to others with --recode.")
            if is_odd:
                risks.append(f"--horizon {settings.horizon:g} is no round time, so it could ask for somebody's status.")
                ways_out.append("Choose a horizon with two digits, or a number of half years.")
            return " ".join(risks), " ".join(ways_out)

        is_spread = are_spread(site, crowd, "sizes of the curves", len(causes), own)
        stop_unless_approved(
            site,
            memory,
            "curves of a few people",
            lambda: np.append(crowd.is_thin(own()) & ~is_spread, is_odd),
            describe,
        )

    def slots(self, by: Sequence[Variable]) -> list[Booleans]:
        """Mark the rows of each slot."""
        divided = [(each.slots_of(self.table)[self.own.known], each.slots) for each in by]
        return [np.ones(len(self.kinds), bool), *(own == slot for own, size in divided for slot in range(size))]

    def slot_sums(self, grid: CurveGrid, rows: Booleans) -> Integers:
        """Give this site's term of the `SlotTotals` of some rows."""
        ends, entries, kinds, shares = self.own.times[rows], self.entries[rows], self.kinds[rows], self.shares[rows]
        marks = [*(kinds == kind for kind in range(ENTRIES)), entries > 0, (kinds == EVENTS) & (ends <= grid.horizon)]
        followed = [(ends >= time) & ((entries < time) | (entries == 0)) for time in (*grid.ticks, grid.horizon)]
        units = [shares[own].sum() for own in marks + followed]
        if self.own.groups is not None and self.table.settings.entry:  # A person counts whole, in whichever piece.
            units[len(marks) :] = [len(np.unique(self.own.groups[rows][own])) for own in followed]
        return np.append([own.sum() for own in marks + followed], np.rint(UNIT * np.array(units))).astype(np.int64)

    def find_ends(self, grid: CurveGrid, by: Sequence[Variable], slots: list[int]) -> Floats:
        """Give the last of the grid's `ends` that the floor's number of each slot's units reach, in three rounds."""

        def own() -> Integers:
            rows = self.slots(by)
            return np.concatenate([self._units_reaching(grid.ends, rows[slot]) for slot in slots])

        limits, sizes = np.full((len(slots) * len(grid.ends), 1), self._fewest), np.full(len(slots), len(grid.ends))
        reached = count_reached(self.site, "ends of the curves", own, limits, sizes, "counts")
        return np.asarray(grid.ends.take(reached - 1, mode="clip"))

    @cached_property
    def own(self) -> OwnTimes:
        """The times. Their events are those of any kind, since all must be put in order."""
        lengths, events = reading.read_follow_up(self.table, self.name, self.status)
        too_long = f"The time {self.name!r} passes {ROUGH_TIMES[-1]:.0e}. If that is a code, use --missing."
        refuse_rows(self.table, self.name, lengths > ROUGH_TIMES[-1], too_long)
        return OwnTimes.of(lengths, events + reading.competing_rows(self.table, self.status), self.groups)

    @cached_property
    def kinds(self) -> Integers:
        """How each follow-up ended."""
        return np.where(reading.competing_rows(self.table, self.status)[self.own.known], COMPETING, self.own.events)

    @cached_property
    def entries(self) -> Floats:
        """When each follow-up began."""
        entries = reading.read_entries(self.table, self.name)
        return np.zeros(len(self.own.times)) if entries is None else entries[self.own.known]

    @cached_property
    def shares(self) -> Floats:
        """What each row counts for the floor. Of a follow-up in pieces, the events count whole between them."""
        if self.own.groups is None:
            return np.ones(len(self.kinds))
        return 1 / group_sizes(self.own.groups + self.kinds.astype(np.uint64) * bool(self.table.settings.entry))

    @property
    def _fewest(self) -> int:
        return fewest_shown(Floor(self.table.settings.min_category_count), 0)

    def _find_landmarks(self) -> Integers:
        """The places of the `Landmarks` among the rough times. That of `followed` is -1 if the units are too few."""

        def own() -> Integers:
            ends, is_event = self.own.times, self.kinds == EVENTS
            reaching = len(ends) - np.searchsorted(np.sort(ends), ROUGH_TIMES)
            by_then, of_any_kind = (
                np.searchsorted(np.sort(ends[rows]), ROUGH_TIMES, "right") for rows in (is_event, self.own.events > 0)
            )
            units = self._units_reaching(ROUGH_TIMES, np.ones(len(ends), bool))
            left = by_then[-1] - by_then, of_any_kind[-1] - of_any_kind
            return np.concatenate([2 * reaching - len(ends), units, -by_then, *left])

        limits = np.repeat([0, self._fewest, 1 - self._fewest, self._fewest, 1], len(ROUGH_TIMES))[:, None]
        reached = count_reached(self.site, "span of the follow-up", own, limits, np.full(5, len(ROUGH_TIMES)), "counts")
        return np.asarray(reached - np.array([1, 1, 0, 0, 0]))

    def _units_reaching(self, wanted: Floats, rows: Booleans) -> Integers:
        places = np.searchsorted(wanted, self.own.times, "right") - 1
        return times.at_risk(self.own.count_units(np.where(rows, places, -1), len(wanted))[None])
