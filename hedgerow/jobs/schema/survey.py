"""One site's part in counting the categories, classes and labels, and in counting every mark in every part."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hedgerow.data.copies import Copies
from hedgerow.data.encoding import MISSING, OTHER
from hedgerow.data.rows import DATE_PARTS, groups_of, numbers_of
from hedgerow.data.schema import MOST_LEVELS
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Groups, count_units
from hedgerow.disclosure.merges import FIRST_LEVEL, NO_NUMBER, REMAINDER, IndicatorCounts
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema import labels
from hedgerow.jobs.schema.categories import by_name, check_classes, looks_like_identifiers
from hedgerow.jobs.schema.census import Census, Names, Question, ValueCounts
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.jobs.schema.limits import Limits, agree_caps
from hedgerow.jobs.schema.merging import marks_of
from hedgerow.jobs.schema.naming import spelled
from hedgerow.jobs.schema.numbers import Variable
from hedgerow.jobs.validation.folds import NOT_SCORED, USUAL_FOLDS, Design, Folds, Split
from hedgerow.outcomes import KINDS
from hedgerow.outcomes.base import Levels, OutcomeKind
from hedgerow.storage.records import AnyArray, Booleans, Integers, record

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_LABELS_TO_HASH = 60  # fewer cannot spare the balance of stratified folds
_FLOORS_IN_A_HASHED_FOLD = 4  # on average; with fewer, chance leaves some fold a row or two, which its counts show


@record
class LabelUse:
    """How the labels are used. Each target's are set aside from its one of `least_lots` up.

    Where sites are left out, `site_folds` has the fold of each.
    Copies are rows that agree in the numbers and in `categories`. With `across_sites`, folds follow the rows' cells
    even where a site sees no copy, since another site may hold one.
    """

    design: Design
    least_lots: list[int]
    site_folds: Integers
    categories: list[str]
    across_sites: bool


@record
class Screening:
    """What two rounds settle. `chosen` has each question's fingerprints to be named, and `identifiers` get none."""

    secret: AnyArray
    chosen: list[Integers]
    identifiers: list[str]
    use: LabelUse
    rows: int
    max_levels: int
    max_features_per_row: float | None


@record
class Counts:
    """What the last round counts. The levels of `categories` and `targets` are in the order of their marks.

    Of targets that have no levels, `classes` has the one mark that their kind gives.
    """

    numbers: list[IndicatorCounts]
    categories: list[tuple[list[str], IndicatorCounts]]
    targets: list[Levels]
    classes: list[IndicatorCounts]
    part_rows: Integers
    spellings: dict[str, dict[str, str]]


@dataclass(frozen=True)
class Survey:
    """The questions of its census are the categorical columns, then the targets' keys, then the `spelled` columns."""

    site: Site
    table: Table
    plan: ColumnPlan
    limits: Limits

    @cached_property
    def variables(self) -> list[Variable]:
        dates = [(name, part) for name in self.plan.dates for part in DATE_PARTS]
        return [(name, "") for name in self.plan.numbers] + dates

    @property
    def groups(self) -> Groups:
        return self.site.cached("groups", lambda: groups_of(self.table))

    @property
    def floor(self) -> int:
        return self.table.settings.min_category_count

    @property
    def class_floor(self) -> int:
        return 1 if self.table.settings.keep_rare_classes else self.floor

    @property
    def kind(self) -> OutcomeKind:
        return KINDS[self.table.settings.outcome]

    @property
    def classed(self) -> tuple[str, ...]:
        """The targets whose values are names."""
        return self.plan.targets if self.kind.has_levels else ()

    @property
    def spelled(self) -> tuple[str, ...]:
        """The columns whose spellings are asked for: the targets, and the categories if terms take their names."""
        return self.classed + self.plan.categories * self.table.settings.estimates_effects

    def screen(self) -> Screening:
        """Two exchanges, in which no name leaves the site."""
        site, settings, categories = self.site, self.table.settings, self.plan.categories
        secret, (max_levels, max_features), (extent, given, worded, hosts, rows) = site.together(
            site.secret,
            lambda: agree_caps(site, self.limits, settings),
            lambda: site.sum(Release("table sizes", "counts"), self._own_extent),
        )
        may_be_thin = np.flatnonzero((given[:, 0] < self.floor) & (self.class_floor > 1))
        counts, lots = site.together(
            lambda: self._census(secret).count(extent),
            lambda: site.sum(Release("labels by lot", "counts"), lambda: self._count_lots(may_be_thin)),
        )
        identifiers = [name for name, own in zip(categories, counts, strict=False) if looks_like_identifiers(own)]
        chosen = [
            own.fingerprints[:0] if name in identifiers else own.commonest(self.floor, min(max_levels, MOST_LEVELS))
            for name, own in zip(categories, counts, strict=False)
        ]
        classes: list[ValueCounts] = counts[len(categories) :]
        unlabelled, withheld = given[:, 0].copy(), np.zeros(len(given), np.int64)
        for place, (name, own) in enumerate(zip(self.classed, classes, strict=False)):
            check_classes(name, own, not worded[place], settings)
            chosen.append(own.commonest(self.class_floor, max_levels))
            unlabelled[place] += own.unit_counts[len(chosen[-1]) :].sum()
            withheld[place] = own.withheld[1]
        keyed = dict(zip(categories + self.classed, counts, strict=False))
        for name, spellings in zip(self.spelled, classes[len(self.classed) :], strict=True):
            most, floor = (
                (max_levels, self.class_floor) if name in self.classed else (min(max_levels, MOST_LEVELS), self.floor)
            )
            least = (
                keyed[name].unit_counts[most - 1] if len(keyed[name].unit_counts) > most else 0
            )  # none of a value that is cut
            chosen.append(spellings.commonest(max(floor, least), 4 * most)[: 0 if name in identifiers else None])
        least_lots = [labels.LOTS] * len(given)
        for place, unit_counts in zip(may_be_thin.tolist(), lots, strict=True):
            if unlabelled[place] < self.floor and unlabelled[place] + withheld[place]:
                least_lots[place] = labels.least_lot_set_aside(unit_counts, self.floor)
        _, unit_counts, labelled = given.max(axis=0, initial=0).tolist()
        design = Design.choose(labelled, settings, site.count, unit_counts)
        site_folds = design.site_folds(hosts > 0)
        features = [name for name in categories if name not in identifiers]
        piles = USUAL_FOLDS if design.name == "hold-out" else design.fits
        enough = labelled >= max(_LABELS_TO_HASH, _FLOORS_IN_A_HASHED_FOLD * self.floor * piles)
        use = LabelUse(design, least_lots, site_folds, features, site.count > 1 and enough)
        return Screening(np.frombuffer(secret, np.uint8), chosen, identifiers, use, rows, max_levels, max_features)

    def count(self, screening: Screening, usual: list[tuple[int, int]]) -> Counts:
        """One exchange, which names what passed the floor and counts every mark by part."""
        census, first = self._census(screening.secret.tobytes()), len(self.plan.categories)
        release = Release("counts by fold", "counts")
        names, (numbers, marks, part_rows) = self.site.together(
            lambda: census.names(screening.chosen),
            lambda: self.site.sum(release, lambda: self._own_marks(census, screening, usual)),
        )
        keyed, most = names[: first + len(self.classed)], screening.max_levels
        named = [(list(own.unit_counts), counted) for own, counted in zip(keyed, marks, strict=False)]
        categories = [by_name(*own, self.floor, min(most, MOST_LEVELS)) for own in named[:first]]
        classes = [by_name(*own, self.class_floor, most) for own in named[first:]]
        written = dict(zip(self.spelled, names[len(named) :], strict=True))
        agreed = dict(zip(self.plan.categories + self.classed, keyed, strict=True))
        targets = [_levels(*own, agreed[name], written[name]) for name, own in zip(self.classed, classes, strict=True)]
        spellings = {
            name: _spellings(keys, agreed[name], written[name])
            for name, (keys, _) in zip(self.plan.categories, categories, strict=True)
            if name in written
        }
        by_class = [counted for _, counted in classes] + marks[len(named) :]
        return Counts(numbers, categories, targets, by_class, part_rows, spellings)

    def known(self, use: LabelUse, classes: list[Integers]) -> Booleans:
        """Which labels are used, as (targets, rows). `classes` are negative where a label is no agreed class."""
        known = labels.given_labels(self.table, self.plan.targets)
        for own, codes in zip(known, classes, strict=False):
            own &= codes >= 0
        if min(use.least_lots, default=labels.LOTS) < labels.LOTS:
            known &= self._lots() < np.array(use.least_lots)[:, None]
        return known

    def marks(self, known: Booleans) -> list[Integers]:
        """The marks of the labels that are used, for each target that has no levels."""
        names = () if self.classed else self.plan.targets
        return [np.where(used, self.kind.marks(self.table, name), -1) for name, used in zip(names, known, strict=False)]

    def copies(self, use: LabelUse) -> Copies:
        return self.site.cached("copies", lambda: labels.copies_of(self.table, self.variables, use.categories))

    def split(self, use: LabelUse, labelled: Booleans) -> Split:
        """Deal the rows into folds, stratified by the targets' cells. Only `labelled` ones are scored."""
        strata = (self.kind.strata_to_deal(self.table, name) for name in self.plan.targets)
        keys = self.site.cached("strata", lambda: np.array(list(strata)).reshape(len(self.plan.targets), len(labelled)))
        copies = self.copies(use)
        if not use.across_sites or use.design.name == "leave-site-out":
            copies = replace(copies, telling=copies.repeated)
        dealt = use.design.deal(self.site, keys.T, self.groups, self.table.settings.seed, copies)
        local = Folds(np.where(labelled, dealt.of_rows, NOT_SCORED), dealt.count)
        if use.design.name != "leave-site-out":
            return Split(use.design, local, local)
        fold = use.site_folds[self.site.index]
        return Split(use.design, Folds(np.where(labelled, fold, NOT_SCORED), use.design.fits), local)

    def _census(self, secret: bytes) -> Census:
        spellings = [Question(name, spelled=True) for name in self.spelled]
        questions = [*map(Question, self.plan.categories + self.classed), *spellings]
        return Census(self.site, self.table, self.groups, questions, self.limits.own_floor, secret)

    def _own_extent(self) -> tuple[Integers, Integers, Booleans, Booleans, int]:
        worded = np.array([not all(map(_NUMBER.fullmatch, self.table.keys(name)[1])) for name in self.classed], bool)
        hosts = np.arange(self.site.count * self.table.settings.leave_site_out) == self.site.index
        return self._census(b"").extent(), self._given(), worded, hosts & self._reaches_floor(), len(self.table)

    def _own_marks(
        self, census: Census, screening: Screening, usual: list[tuple[int, int]]
    ) -> tuple[list[IndicatorCounts], list[IndicatorCounts], Integers]:
        first, count = len(self.plan.categories), screening.use.design.fits + 2
        codes = [census.codes(place, screening.chosen[place]) for place in range(first + len(self.classed))]
        known = self.known(screening.use, codes[first:])
        parts = self.split(screening.use, labelled := np.asarray(known.any(axis=0))).parts(labelled)
        codes[first:] = [
            np.where(used | (own == OTHER), own, MISSING) for own, used in zip(codes[first:], known, strict=False)
        ]
        numbers = [
            IndicatorCounts.of(marks_of(numbers_of(self.table, *each), cell), NO_NUMBER + 1, parts, count, self.groups)
            for each, cell in zip(self.variables, usual, strict=True)
        ]
        levels = [
            IndicatorCounts.of(own - OTHER, FIRST_LEVEL + len(chosen), parts, count, self.groups)
            for own, chosen in zip(codes, screening.chosen, strict=False)
        ]
        levels += [IndicatorCounts.of(own + 1, 2, parts, count, self.groups) for own in self.marks(known)]
        return numbers, levels, np.bincount(parts, minlength=count)

    def _given(self) -> Integers:
        return labels.count_labels(labels.given_labels(self.table, self.plan.targets), self.groups)

    def _reaches_floor(self) -> bool:
        return bool(self._given()[:, 1].max(initial=0) >= self.floor)

    def _lots(self) -> Integers:
        columns = self.variables, self.plan.categories
        return self.site.cached("lots", lambda: labels.lots_of(self.table, *columns, self.groups))

    def _count_lots(self, targets: Integers) -> list[Integers]:
        given = labels.given_labels(self.table, self.plan.targets)[targets]
        return [count_units(np.where(own, self._lots(), -1), labels.LOTS, self.groups) for own in given]


def _levels(keys: list[str], marks: IndicatorCounts, agreed: Names, written: Names) -> Levels:
    """A class whose every spelling is under the floor is spelled as its key."""
    spelt, order = tuple(spelled(keys, written.unit_counts)), tuple(agreed.own_order(keys))
    return Levels(tuple(keys), spelt, marks.rows[FIRST_LEVEL:], bool(marks.rows[REMAINDER]), order)


def _spellings(keys: list[str], agreed: Names, written: Names) -> dict[str, str]:
    """Each level's spelling by its key, in the order to show them."""
    spelt = spelled(keys, written.unit_counts)
    return {keys[place]: spelt[place] for place in agreed.order(keys)}
