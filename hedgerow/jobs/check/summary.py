"""All that one site finds at home, and the part of it that is summed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from hedgerow.data import histograms
from hedgerow.data.cells import name_key, spell
from hedgerow.data.criteria import Criterion
from hedgerow.data.encoding import MISSING
from hedgerow.data.floors import count_holders
from hedgerow.data.rules import WHOLE_COLUMN, parse_real
from hedgerow.errors import listing
from hedgerow.jobs.check import camps, odd_values, site_differences
from hedgerow.jobs.check.chance import LEAST_ROWS, shares_differ
from hedgerow.jobs.check.findings import Kind, Oddity
from hedgerow.jobs.check.follow_up import count_statuses, reversed_event
from hedgerow.jobs.check.odd_values import FEW_CODES, Scales
from hedgerow.jobs.check.scales import is_age, quantiles, rough, without_zero
from hedgerow.jobs.check.site_differences import Levels
from hedgerow.jobs.check.subject import BUCKETS, CELL_STARTS, CELLS, STATUS_LEVELS, Column, Subject, Tallier
from hedgerow.jobs.check.swapped_labels import swapped_classes
from hedgerow.jobs.own_figures import units_among
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Floats, Integers, record


@record
class SiteSummary:
    """A site's counts and oddities. A job that trains no model gives no counts: they are then 0, empty or None.

    Nothing here rests on fewer rows, or groups, than the site's floor: `missing_cells` is then None, and `copies` 0.
    """

    name: str
    found: tuple[Oddity, ...]
    rows: int = 0
    labels: tuple[int, ...] = ()
    missing_cells: int | None = None
    copies: int = 0

    @property
    def oddities(self) -> dict[str, dict[str, str]]:
        """For each kind that was found, a detail by column."""
        kinds = dict.fromkeys(oddity.kind for oddity in self.found)
        return {kind: {each.column: each.detail for each in self.found if each.kind == kind} for kind in kinds}


@record
class Tallies:
    """What sites are compared by.

    Attributes
    ----------
    columns
        The rows of each column, by cell or by bucket.
    statuses
        The result of `count_statuses`, by the name of the column.
    beside
        By the text of a criterion with = or !=, on a column of few levels: the rows in each bucket, and the sites that
        hold both a level of that bucket and the criterion's value.
    """

    columns: list[Integers]
    statuses: dict[str, Integers]
    beside: dict[str, Integers]


@record
class Flags:
    """Ones and zeros, whose sum tells how many sites have an oddity, and not which.

    `oddities` and `faults` are by kind and column, and `sides` by camps.TESTS, camps.SIDES, sites or faults,
    and column.
    """

    oddities: Integers
    faults: Integers
    sides: Integers
    copies: int


@dataclass(frozen=True)
class Examiner:
    """One site's part in the data check. `task` has the same rows under a schema, if the job has one."""

    site: str
    subject: Subject
    tallier: Tallier
    task: Task | None

    def tally(self) -> Tallies:
        """The site's term of the network's tallies."""
        columns, beside = self.subject.columns, {}
        for column in columns:
            for criterion in self._equalities(column):
                beside[criterion.text] = self._count_beside(column, criterion)
        statuses = {column.name: count_statuses(column) for column in columns if column.status_of}
        return Tallies(list(map(self.tallier.count, columns)), statuses, beside)

    def summarise(self, totals: Tallies | None, votes: list[Integers]) -> tuple[SiteSummary, Flags]:
        """Find the site's oddities. Those that compare it with other sites need the network's `totals` and `votes`."""
        columns, found = self.subject.columns, []
        sides = np.zeros((len(camps.TESTS), len(camps.SIDES), 2, len(columns)), np.int64)
        for place, column in enumerate(columns):
            enough = self.tallier.holders(column, np.ones(len(column.table), bool)) >= self.tallier.floor
            if WHOLE_COLUMN in self._real(column.name) or not enough:
                continue
            oddities, taken = self._examine(column, totals, place)
            found += [*oddities, *(side.oddity for side in taken if side.oddity)]
            for side in taken:
                sides[list(camps.TESTS).index(side.test), camps.SIDES.index(side.name), :, place] = 1, side.is_fault
        if self.task is not None and votes:
            swapped = swapped_classes(self.task, votes, self.tallier.floor)
            found += [oddity for oddity in swapped if WHOLE_COLUMN not in self._real(oddity.column)]
        places = {name_key(column.name): place for place, column in enumerate(columns)}
        raised, faults = np.zeros((2, len(Kind), len(columns)), np.int64)
        for oddity in found:
            where = list(Kind).index(oddity.kind), places[name_key(oddity.column)]
            raised[where] = 1
            faults[where] |= oddity.is_fault
        summary = self._with_counts(SiteSummary(self.site, tuple(oddity for oddity in found if oddity.detail)))
        return summary, Flags(raised, faults, sides, int(summary.copies > 0))

    def _examine(self, column: Column, totals: Tallies | None, place: int) -> tuple[list[Oddity], list[camps.Side]]:
        """A column's oddities, and the side that the site takes in each test for camps."""
        if totals is None:
            return list(self._in_own_values(column, None)), []
        sent, weight = self.tallier.count(column), self._weight(column)
        own = weight * (sent if column.is_number else self.tallier.count_levels(column))
        rest = weight * (totals.columns[place] - sent)
        found = list(self._in_own_values(column, (own, rest) if column.is_number else None))
        for criterion in self._equalities(column):
            found += self._of_criterion(column, criterion, totals.beside[criterion.text])
        if column.status_of:
            statuses = count_statuses(column)
            if all(
                self.tallier.holders(column, column.categories()[0] == code) >= self.tallier.floor for code in (0, 1)
            ):
                found += reversed_event(column, weight * statuses, weight * (totals.statuses[column.name] - statuses))
        if not column.is_target:
            found += self._mostly_missing(column)
        if column.is_target and not column.is_number:
            oddities, sides = self._compare_classes(column, own, rest)
        elif min(own.sum(), rest.sum()) < LEAST_ROWS:
            oddities, sides = [], []
        elif column.is_number:
            oddities, sides = self._compare_numbers(column, own, rest)
        else:
            oddities, sides = self._compare_categories(column, own, rest)
        return found + oddities, sides

    def _compare_classes(self, column: Column, own: Floats, rest: Floats) -> tuple[list[Oddity], list[camps.Side]]:
        levels = self._levels(column)
        if not rest.any() or not levels.quotable.any():
            return [], []
        found = list(site_differences.of_classes(column, levels, self._agreed(column), own, rest))
        has_side = not column.status_of and own.sum() >= LEAST_ROWS
        return found, [camps.side_of_categories(column.name, levels, own, rest)] if has_side else []

    def _compare_numbers(self, column: Column, own: Floats, rest: Floats) -> tuple[list[Oddity], list[camps.Side]]:
        values, floor = column.numbers(), self.tallier.floor
        given = ~np.isnan(values)
        is_constant = np.nanmin(values) == np.nanmax(values)
        if self.tallier.holders(column, given if is_constant else given & (values != 0)) < floor:
            return [], []
        real = self._real(column.name)
        found = [each for each in site_differences.of_numbers(column, values, own, rest) if not real & set(each.values)]
        sides = [camps.side_of_values(column, values, own, rest)]
        if camps.are_codes(values[given], own + rest) and not column.is_target:
            codes = [code for code in np.unique(values[given]) if self.tallier.holders(column, values == code) >= floor]
            detail = f"codes {spell(codes[0])} to {spell(codes[-1])}" if codes else "rare values"
            if camps.is_shifted(own, rest) and site_differences.is_respelled(own, rest):
                found.append(Oddity(Kind.OWN_CATEGORIES, column.name, detail, is_fault=True))
            sides.append(camps.side_of_codes(column.name, detail, own, rest))
        return found, [side for side in sides if side]

    def _compare_categories(self, column: Column, own: Floats, rest: Floats) -> tuple[list[Oddity], list[camps.Side]]:
        levels = self._levels(column)
        if 2 * np.count_nonzero(own) > own.sum():  # identifiers or free text
            return [], []
        if column.divides and len(levels.names) == 1:  # it names the site, its region or its sort
            return [], []
        found = list(site_differences.of_categories(column.name, levels, own, rest))
        return found, [camps.side_of_categories(column.name, levels, own, rest)]

    def _count_beside(self, column: Column, criterion: Criterion) -> Integers:
        counts = np.zeros((2, BUCKETS), np.int64)
        if len(column.categories()[1]) <= FEW_CODES:
            counts[0] = self.tallier.count_levels(column, self.tallier.least_sent)
            if criterion.names(column.table).any():
                counts[1] = self.tallier.count_levels(column, self.tallier.floor) > 0
        return counts

    def _of_criterion(self, column: Column, criterion: Criterion, total: Integers) -> Iterator[Oddity]:
        """The levels by which this site may mean the criterion's value, if it lacks that value."""
        if criterion.names(column.table).any() or not 0 < len(column.categories()[1]) <= FEW_CODES:
            return
        weight = self._weight(column)
        own, rest = self.tallier.count_levels(column), total[0] - self._count_beside(column, criterion)[0]
        if (foreign := site_differences.spelled_otherwise(weight * own, weight * rest, total[1] > 0)).any():
            levels = self._levels(column).among(foreign)
            detail = listing(levels, most=4) or "rare values"
            yield Oddity(Kind.CRITERION_SPELLING, column.name, detail, (criterion.value,), is_fault=True)

    def _mostly_missing(self, column: Column) -> Iterator[Oddity]:
        gaps = ~column.table.filled(column.name)
        if 2 * gaps.sum() > len(gaps):
            is_thin = any(0 < self.tallier.holders(column, rows) < self.tallier.floor for rows in (gaps, ~gaps))
            yield Oddity(Kind.MISSING, column.name, "over half" if is_thin else f"{gaps.mean():.0%}")

    def _in_own_values(self, column: Column, counts: tuple[Floats, Floats] | None) -> Iterator[Oddity]:
        """Codes among the values, and two scales. `counts` are this site's and the others', if sites are compared."""
        if column.status_of or not (column.is_number or column.is_target or column.divides):
            return
        values, floor = column.numbers(), self.tallier.floor
        if real := self._real(column.name):
            values = np.where(np.isin(values, pd.to_numeric(list(real), errors="coerce")), np.nan, values)
        codes = odd_values.sentinels(values, odd_values.LEAST_OF_A_CODE)
        faults = [code for code in codes if odd_values.is_surely_a_code(code, codes, values)]
        if counts is not None and not codes:
            codes = list(_codes_of_this_site(values, *counts))
            faults = [code for code in codes if code >= odd_values.LARGE_CODE]
        elsewhere = CELL_STARTS[counts[1] > 0] if counts else np.zeros(0)
        wild = odd_values.wild_codes(values[~np.isin(values, codes)], elsewhere)
        codes, faults = sorted([*codes, *wild]), [*faults, *wild]
        # A code does no harm in the rows that a criterion leaves out, or as a subgroup of its own.
        used = [code for code in codes if code in values[: column.kept]]
        is_fault = bool(set(faults) & set(used)) and (column.is_number or column.is_target)
        quoted = tuple(spell(code) for code in used if self.tallier.holders(column, values == code) >= floor)
        if quoted or is_fault:
            yield Oddity(Kind.SENTINEL, column.name, ", ".join(quoted), quoted, is_fault)
        if column.is_number:
            yield from self._two_scales(column, np.where(np.isin(values, codes), np.nan, values), counts)

    def _two_scales(self, column: Column, values: Floats, counts: tuple[Floats, Floats] | None) -> Iterator[Oddity]:
        if not (scales := odd_values.two_scales(values)):
            return
        sparse = np.sum(values == 0) > np.sum(values > 0)  # its few other values may cluster by chance
        sides = (values > 0) & (values < scales.cut), values > scales.cut
        sizes = np.array([self.tallier.holders(column, side) for side in sides])
        alone = counts is not None and _one_scale_elsewhere(scales, sizes, without_zero(counts[1]))
        plain = scales.plain and not sparse
        if sizes.min() >= self.tallier.floor and (alone or plain):
            detail = f"about {rough(scales.low)} and about {rough(scales.high)}"
            is_fault = scales.converts and (scales.high > 10 * scales.low or not is_age(column.name))
            yield Oddity(Kind.TWO_SCALES, column.name, detail, is_fault=is_fault)

    def _equalities(self, column: Column) -> list[Criterion]:
        own = (each for each in self.subject.criteria if name_key(each.column) == name_key(column.name))
        return [criterion for criterion in own if criterion.is_equality and not column.status_of]

    def _levels(self, column: Column) -> Levels:
        codes, names = column.categories()
        holders = count_holders(codes, len(names), self.tallier.groups(column))
        return Levels(names, self.tallier.buckets(names), holders >= self.tallier.floor)

    def _agreed(self, column: Column) -> Levels:
        names = STATUS_LEVELS if column.status_of else self.subject.levels.get(column.name, ())
        return Levels(names, self.tallier.buckets(names), np.ones(len(names), bool))

    def _weight(self, column: Column) -> float:
        """What a row counts as evidence. It is less than 1 where rows come in groups or copies."""
        if (groups := self.tallier.groups(column)) is not None:
            return len(np.unique(groups)) / max(len(groups), 1)
        if self.task is None or self.task.copies is None or not len(self.task.rows):
            return 1.0
        return 1 - float(self.task.copies.surplus.mean())

    @cached_property
    def _declared(self) -> dict[str, set[str]]:
        return parse_real(self.subject.table.settings.real, self.site, self.subject.table.columns)

    def _real(self, name: str) -> set[str]:
        """The keys of the values that `--real` vouches for in a column at this site."""
        return self._declared.get(name_key(name), set())

    def _with_counts(self, summary: SiteSummary) -> SiteSummary:
        """With the rows, labels, missing cells and copies of a task that is to be trained on."""
        task, floor = self.task, self.tallier.floor
        if task is None or task.copies is None:
            return summary
        whole = [place for place, column in enumerate(task.schema.numeric) if column.name == column.column]
        missing = [*(np.isnan(task.rows.numbers[:, place]) for place in whole), *(task.rows.codes == MISSING).T]
        is_thin = 0 < units_among(np.asarray(np.any(missing, axis=0)), task.groups) < floor
        surplus = task.copies.surplus
        if task.groups is not None:  # copies within one group are expected
            firsts = np.unique(np.column_stack([task.copies.hashes, task.groups]), axis=0, return_index=True)[1]
            surplus = surplus & np.isin(np.arange(len(surplus)), firsts)
        return replace(
            summary,
            rows=len(task.rows),
            labels=tuple((task.strata >= 0).sum(axis=0).tolist()),
            missing_cells=None if is_thin else int(np.sum(missing)),
            copies=int(surplus.sum()) if units_among(surplus, task.groups) >= floor else 0,
        )


def _codes_of_this_site(values: Floats, own: Floats, rest: Floats) -> Iterator[float]:
    """A value such as -1 or 99 that ends this site's range and is common here, while the others hardly reach it."""
    for end, code in odd_values.codes_at_the_ends(values) if min(own.sum(), rest.sum()) >= LEAST_ROWS else ():
        cell = histograms.cell_of(np.array([code]), CELLS)[0]
        here = np.mean(values[~np.isnan(values)] == code)
        elsewhere = rest[end * (np.arange(len(rest)) - cell) >= 0].sum() / rest.sum()
        shares = np.array([[here, 1 - here], [elsewhere, 1 - elsewhere]])
        if elsewhere < here / 4 and shares_differ(own.sum() * shares[0], rest.sum() * shares[1]):
            yield code


def _one_scale_elsewhere(scales: Scales, sizes: Integers, rest: Floats) -> bool:
    """Whether the other sites hold one of the two clusters, and next to none of the other."""
    middle = histograms.cell_of(np.array([scales.cut]), CELLS)[0]
    elsewhere = np.array([rest[:middle].sum(), rest[middle + 1 :].sum()])
    if elsewhere.sum() < LEAST_ROWS:
        return False
    rare, usual = elsewhere.argmin(), quantiles(rest, [0.5])[0]
    if not 2 / 3 < usual / (scales.high, scales.low)[rare] < 1.5:
        return False
    return bool(elsewhere[rare] / elsewhere.sum() < sizes[rare] / sizes.sum() / 8) and shares_differ(sizes, elsewhere)
