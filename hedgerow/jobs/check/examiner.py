"""Put one column of one site through every check that suits it. No oddity quotes what is under the site's floor."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hedgerow.counting import numbers as histograms
from hedgerow.data.cells import spell
from hedgerow.data.criteria import Criterion
from hedgerow.data.flags import BLANK, may_be_a_flag
from hedgerow.data.rules import WHOLE_COLUMN
from hedgerow.disclosure.published import Publication
from hedgerow.errors import listing
from hedgerow.jobs.check import camps, missing_codes, site_differences
from hedgerow.jobs.check.chance import LEAST_ROWS, lacks, shares_differ
from hedgerow.jobs.check.elsewhere import clear_counts, counts_elsewhere, rows_unseen, statuses_elsewhere
from hedgerow.jobs.check.findings import Kind, Oddity
from hedgerow.jobs.check.follow_up import reversed_event
from hedgerow.jobs.check.scales import Scales, is_age, quantiles, rough, two_scales, without_zero
from hedgerow.jobs.check.site_differences import SiteLevels
from hedgerow.jobs.check.spellings import two_spellings
from hedgerow.jobs.check.subject import CheckedColumn
from hedgerow.jobs.check.tallies import BUCKETS, CELL_STARTS, CELLS, CRITERION_BUCKETS, ColumnCounts, Tallier
from hedgerow.storage.records import Floats, Integers

Result = tuple[list[Oddity], list[camps.Side]]


@dataclass(frozen=True)
class Examiner:
    """One column at one site.

    Attributes
    ----------
    tallier
        The column's values and counts.
    weight
        What a row counts as evidence. It is less than 1 where rows come in copies.
    noise
        The standard deviation of the noise on the network's counts.
    real
        The keys of the values that `--real` vouches for.
    agreed
        The classes or categories that every site knows of, if the job has a schema.
    event_ratio
        Of a follow-up time, how many times higher or lower the odds of an event are here than elsewhere.
    """

    tallier: Tallier
    weight: float
    noise: float
    real: Collection[str]
    agreed: Sequence[str]
    event_ratio: float

    @property
    def column(self) -> CheckedColumn:
        """The column that is examined."""
        return self.tallier.column

    @property
    def is_vouched_for(self) -> bool:
        """Whether `--real` names the whole column."""
        return WHOLE_COLUMN in self.real

    def examine(self, total: ColumnCounts | None) -> Result:
        """Find the column's oddities, and its side in each test for camps. Without a `total`, no sites are compared."""
        if self.is_vouched_for:  # which says that the patients differ, and not that 999 is an age
            return [each for each in self._in_own_values(None) if each.kind == Kind.SENTINEL and each.is_fault], []
        if total is None:
            return [*self._in_own_values(None), *self._in_own_levels(None)], []
        column, tallier, sent = self.column, self.tallier, self.tallier.tally()
        own, rest = self._here_and_elsewhere(total, sent)
        found = [*self._in_own_values((own, rest) if column.is_number else None), *self._in_own_levels(total)]
        for criterion, here, everywhere in zip(tallier.equalities, sent.criteria, total.criteria, strict=True):
            found += self._of_criterion(criterion, everywhere - here)
        if sent.statuses is not None and total.statuses is not None and tallier.quotable_levels.all():
            statuses = tallier.count_statuses()
            elsewhere = statuses_elsewhere(total.statuses - sent.statuses, statuses, self.noise)
            found += reversed_event(column, self.weight * statuses, self.weight * elsewhere)
        if not column.is_target:
            found += self._mostly_missing()
        if column.is_target and not column.is_number:
            oddities, sides = self._compare_classes(own, rest)
        elif min(own.sum(), rest.sum()) < LEAST_ROWS:
            oddities, sides = [], []
        elif column.is_number:
            oddities, sides = self._compare_numbers(own, rest)
        else:
            oddities, sides = self._compare_categories(own, rest)
        if self._describes_the_site():
            return found + [each for each in oddities if each.is_fault], []
        return found + [each for each in oddities if not self._is_constant_by_nature(each)], sides

    def judge_skew(self, total: ColumnCounts | None) -> tuple[bool, bool]:
        """Say whether this site's shares of a target's classes are skewed, and whether skew could explain its list."""
        if total is None or not self.column.is_target or self.column.is_number:
            return False, False
        own, rest = self._here_and_elsewhere(total, self.tallier.tally())
        is_skewed = site_differences.shares_are_skewed(own, rest)
        return is_skewed, site_differences.may_differ_by_nature(self._levels(), own, rest)

    def _here_and_elsewhere(self, total: ColumnCounts, sent: ColumnCounts) -> tuple[Floats, Floats]:
        own = self.tallier.count_rows()
        rest = counts_elsewhere(total.rows - sent.rows, own, self.noise, ordered=self.column.is_number)
        return self.weight * own, self.weight * rest

    def _describes_the_site(self) -> bool:
        """Whether the run compares sites and the column has one value here, which may well be unlike the others'."""
        column = self.column
        return (
            column.table.settings.compares_sites and not column.is_target and column.table[column.name].nunique() == 1
        )

    def _is_constant_by_nature(self, oddity: Oddity) -> bool:
        """A flag has one value. To call that value missing would wipe it."""
        if oddity.kind != Kind.CONSTANT or oddity.is_fault:
            return False
        return BLANK in oddity.values or may_be_a_flag(self.column.table, self.column.name)

    def _compare_classes(self, own: Floats, rest: Floats) -> Result:
        column, levels = self.column, self._levels()
        if not rest.any() or not levels.quotable.any():
            return [], []
        agreed = SiteLevels(self.agreed, self.tallier.buckets(self.agreed), np.ones(len(self.agreed), bool))
        found = self._unless_real(site_differences.of_classes(column, levels, agreed, own, rest))
        has_side = not column.status_of and own.sum() >= LEAST_ROWS
        return found, [camps.side_of_categories(column.name, levels, own, rest)] if has_side else []

    def _compare_numbers(self, own: Floats, rest: Floats) -> Result:
        column, tallier, values = self.column, self.tallier, self.tallier.numbers
        given = ~np.isnan(values)
        is_constant = np.nanmin(values) == np.nanmax(values)
        if not tallier.are_many(given if is_constant else given & (values != 0)):
            return [], []
        found = self._unless_real(site_differences.of_numbers(column, values, own, rest, self.event_ratio))
        sides = [camps.side_of_values(column, values, own, rest, self.event_ratio)]
        if camps.are_codes(values[given], own + rest) and not column.is_target:
            codes = self._quotable(np.unique(values[given]).tolist())
            detail = f"codes {codes[0]} to {codes[-1]}" if codes else "rare values"
            if camps.is_shifted(own, rest) and site_differences.is_respelled(own, rest):
                found.append(Oddity(Kind.OWN_CATEGORIES, column.name, detail, is_fault=True))
            sides.append(camps.side_of_codes(column.name, detail, own, rest))
        return found, [side for side in sides if side]

    def _compare_categories(self, own: Floats, rest: Floats) -> Result:
        name, levels = self.column.name, self._levels()
        is_free_text = 2 * np.count_nonzero(own) > own.sum()
        names_the_site = self.column.divides and len(levels.names) == 1
        if is_free_text or names_the_site:
            return [], []
        found = list(site_differences.of_categories(name, levels, own, rest))
        return found, [camps.side_of_categories(name, levels, own, rest)]

    def _of_criterion(self, criterion: Criterion, elsewhere: Integers) -> Iterator[Oddity]:
        """The levels by which this site may mean the criterion's value, if it lacks that value."""
        if not self.tallier.has_few_levels or criterion.names(self.column.table).any():
            return
        own = self.tallier.count_levels(CRITERION_BUCKETS)
        rest = counts_elsewhere(elsewhere[0], own, self.noise, ordered=False)
        beside = clear_counts(elsewhere[1], self.noise) + (own > 0) * clear_counts(elsewhere[1], self.noise / 2) > 0
        foreign = site_differences.spelled_otherwise(self.weight * own, self.weight * rest, beside)
        if foreign.any():
            detail = listing(self._levels(CRITERION_BUCKETS).among(foreign), most=4) or "rare values"
            yield Oddity(Kind.CRITERION_SPELLING, self.column.name, detail, (criterion.value,), is_fault=True)

    def _mostly_missing(self) -> Iterator[Oddity]:
        gaps = ~self.column.table.filled(self.column.name)
        if 2 * gaps.sum() > len(gaps):
            shown = Publication.of(self.tallier.floor, *map(self.tallier.count, (gaps, ~gaps)))
            yield Oddity(Kind.MISSING, self.column.name, "over half" if shown.step > 1 else f"{gaps.mean():.0%}")

    def _in_own_levels(self, total: ColumnCounts | None) -> Iterator[Oddity]:
        """One level under two spellings. A status is read by its meaning, so its spellings do no harm."""
        if not (self.column.is_number or self.column.status_of) and len(self.tallier.categories[1]) <= BUCKETS:
            rows = np.zeros(len(self.agreed)) if total is None else total.rows[self.tallier.buckets(self.agreed)]
            yield from two_spellings(self.column, self._levels(), dict(zip(self.agreed, rows.tolist(), strict=True)))

    def _in_own_values(self, counts: tuple[Floats, Floats] | None) -> Iterator[Oddity]:
        """Codes among the values, and two scales. `counts` are this site's and the others', if sites are compared."""
        column = self.column
        if column.status_of or not (column.is_number or column.is_target or column.divides):
            return
        values = self._without_real(self.tallier.numbers)
        codes, certain = _codes_among(values, counts)
        asked = values[: column.kept]
        if column.table.excluded:  # A lone code is found whether or not the criteria keep its holder.
            asked = self._without_real(column.numbers_of_witnesses())
            lone = _codes_among(asked, counts)[1]
            codes, certain = sorted({*codes, *lone}), [*certain, *lone]
        if {"6", "7", "8"} <= set(self.agreed):  # 9 is then the next class, even at a site that has few of those
            certain = [code for code in certain if code != 9]
        if not column.is_time and _zero_is_a_code(column.name, values, counts):
            codes, certain = sorted([*codes, 0.0]), [*certain, 0.0]
        # A code does no harm in the rows that a criterion leaves out, or as a subgroup of its own.
        used = [code for code in codes if code in asked]
        is_fault = not set(certain).isdisjoint(used) and (column.is_number or column.is_target)
        quoted = self._quotable(used)
        if quoted or is_fault:
            is_local = counts is not None and any(_is_reached(code, values, counts[1]) for code in used)
            yield Oddity(Kind.SENTINEL, column.name, ", ".join(quoted), quoted, is_fault, is_local=is_local)
        if column.is_number:
            yield from self._two_scales(np.where(np.isin(values, codes), np.nan, values), counts)

    def _without_real(self, values: Floats) -> Floats:
        if not self.real:
            return values
        return np.where(np.isin(values, pd.to_numeric(list(self.real), errors="coerce")), np.nan, values)

    def _two_scales(self, values: Floats, counts: tuple[Floats, Floats] | None) -> Iterator[Oddity]:
        scales = two_scales(values)
        if scales is None:
            return
        sparse = np.sum(values == 0) > np.sum(values > 0)  # its few other values may cluster by chance
        sides = (values > 0) & (values < scales.cut), values > scales.cut
        sizes = np.array(list(map(self.tallier.count, sides)))
        spans = np.array([1 + np.ptp(histograms.cell_of(values[side], CELLS)) for side in sides])
        unseen = self.weight * rows_unseen(spans, self.noise)
        alone = counts is not None and _one_scale_elsewhere(scales, sizes, without_zero(counts[1]), unseen)
        if all(map(self.tallier.are_many, sides)) and (alone or (scales.plain and not sparse)):
            may_be_generations = is_age(self.column.name) and scales.high <= 10 * scales.low
            detail = f"about {rough(scales.low)} and about {rough(scales.high)}"
            is_fault = scales.converts and not (may_be_generations or self.column.is_count)
            yield Oddity(Kind.TWO_SCALES, self.column.name, detail, is_fault=is_fault)

    def _unless_real(self, oddities: Iterator[Oddity]) -> list[Oddity]:
        return [each for each in oddities if not (each.values and all(value in self.real for value in each.values))]

    def _levels(self, size: int = BUCKETS) -> SiteLevels:
        names = self.tallier.categories[1]
        return SiteLevels(names, self.tallier.buckets(names, size), self.tallier.quotable_levels)

    def _quotable(self, values: Sequence[float]) -> tuple[str, ...]:
        tallier = self.tallier
        return tuple(spell(value) for value in values if tallier.are_many(tallier.numbers == value))


def _codes_among(values: Floats, counts: tuple[Floats, Floats] | None) -> tuple[list[float], list[float]]:
    """The values that look like codes for "not measured", and those of them that are beyond doubt."""
    codes = missing_codes.sentinels(values, missing_codes.LEAST_OF_A_CODE)
    certain = [code for code in codes if missing_codes.is_surely_a_code(code, codes, values)]
    if counts is not None and not codes:
        codes = list(_codes_of_this_site(values, *counts))
        certain = [code for code in codes if code >= missing_codes.LARGE_CODE]
    elsewhere = CELL_STARTS[counts[1] > 0] if counts else np.zeros(0)
    wild = missing_codes.wild_codes(values[~np.isin(values, codes)], elsewhere)
    return sorted(codes + wild), certain + wild


def _is_reached(code: float, values: Floats, rest: Floats) -> bool:
    """Whether the other sites' values run up to one of this site's codes, or past it."""
    cell = histograms.cell_of(np.array([code]), CELLS)[0]
    beyond = rest[cell + 1 :] if code > np.nanmedian(values) else rest[:cell]
    return bool(rest[cell] and (beyond.any() or rest[cell - 1] or rest[cell + 1]))


def _zero_is_a_code(name: str, values: Floats, counts: tuple[Floats, Floats] | None) -> bool:
    """Whether a 0 far under the measurements is none of them: by the column's name, or since no other site has it."""
    if not missing_codes.zero_stands_apart(values):
        return False
    if missing_codes.is_vital(name):
        return True
    if counts is None:
        return False
    own, rest = (np.array([each[CELL_STARTS == 0].sum(), without_zero(each).sum()]) for each in counts)
    return bool(rest[0] == 0 and rest[1] >= LEAST_ROWS and lacks(rest, own))


def _codes_of_this_site(values: Floats, own: Floats, rest: Floats) -> Iterator[float]:
    """A value such as -1 or 99 that ends this site's range and is common here, while the others hardly reach it."""
    for end, code in missing_codes.codes_at_the_ends(values) if min(own.sum(), rest.sum()) >= LEAST_ROWS else ():
        cell = histograms.cell_of(np.array([code]), CELLS)[0]
        here = np.mean(values[~np.isnan(values)] == code)
        elsewhere = rest[end * (np.arange(len(rest)) - cell) >= 0].sum() / rest.sum()
        shares = np.array([[here, 1 - here], [elsewhere, 1 - elsewhere]])
        if elsewhere < here / 4 and shares_differ(own.sum() * shares[0], rest.sum() * shares[1]):
            yield code


def _one_scale_elsewhere(scales: Scales, sizes: Integers, rest: Floats, unseen: Floats) -> bool:
    """Whether the other sites hold one cluster and next to none of the other, though noise may leave some `unseen`."""
    middle = histograms.cell_of(np.array([scales.cut]), CELLS)[0]
    elsewhere = np.array([rest[:middle].sum(), rest[middle + 1 :].sum()])
    if elsewhere.sum() < LEAST_ROWS:
        return False
    rare, usual = elsewhere.argmin(), quantiles(rest, [0.5])[0]
    if not 2 / 3 < usual / (scales.high, scales.low)[rare] < 1.5:
        return False
    if elsewhere[rare] / elsewhere.sum() >= sizes[rare] / sizes.sum() / 8:
        return False
    elsewhere[rare] += unseen[rare]
    return bool(elsewhere[rare] / elsewhere.sum() < sizes[rare] / sizes.sum()) and shares_differ(sizes, elsewhere)
