"""The sums over categories, classes and labels from which the schema is drawn.

Round 1 of a run has the sites' introductions. `Survey.screen` takes rounds 2 and 3, in which no name leaves a site. It
settles which values will be named, which labels are used, and the folds. `Survey.count` takes round 4. It names those
values, and counts every indicator in every part of the rows.

A *part* is the rows of one fold, or the labelled rows that are never scored, or the unlabelled rows. An *indicator*
picks out some of a column's rows, such as those of one level or its missing cells. A *unit* is a row or, under
`--group`, a group. A value's *key* is the form in which values are compared. A row's *lot* is a number that it draws,
which says whether its label is set aside (`labels.py`).
"""

import re
from dataclasses import dataclass

import numpy as np

from hedgerow.counting.categories import CategoryCounter, ChosenValues, ValueCounts, ValueNames
from hedgerow.counting.numbers import KeyRange
from hedgerow.data.cells import MOST_CODES
from hedgerow.data.encoding import MISSING, OTHER
from hedgerow.data.rows import numbers_of
from hedgerow.data.schema import MOST_CLASSES, MOST_LEVELS
from hedgerow.data.table import Table
from hedgerow.disclosure.merges import FIRST_LEVEL, NO_NUMBER, REMAINDER, IndicatorCounts, level_indicators
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.jobs.schema.labels import LOTS, LabelCounts, LabelUse, OwnLabels, least_lot_set_aside
from hedgerow.jobs.schema.limits import Caps, Limits, agree_caps
from hedgerow.jobs.schema.merging import indicators_of
from hedgerow.jobs.validation.folds import USUAL_FOLDS, ValidationPlan
from hedgerow.outcomes.base import NamedLevels
from hedgerow.settings import Settings
from hedgerow.storage.records import AnyArray, Booleans, Integers, record

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_UNITS_OF_A_CLASS = 3  # a value that fewer hold stands for a person or two, whatever the run's floor
_LABELS_TO_HASH = 60  # fewer cannot spare the balance of stratified folds
_FLOORS_IN_A_HASHED_FOLD = 4  # on average; with fewer, chance leaves some fold a row or two, which its counts show


@record
class _TableSizes:
    """What round 2 sums.

    Attributes
    ----------
    extent
        See `CategoryCounter.extent`.
    labels
        The counts of each target's labels.
    worded
        For each target of classes, the sites at which some class is no number.
    can_be_left_out
        With `--leave-site-out`, whether each site has enough labels to be scored.
    rows
        The rows, with or without a label.
    """

    extent: Integers
    labels: LabelCounts
    worded: Booleans
    can_be_left_out: Booleans
    rows: int


@record
class Screening:
    """What rounds 2 and 3 settle.

    Attributes
    ----------
    secret
        The secret under which the sites hash their values.
    categories, classes
        The values that will be named, of each categorical column and of each target of classes.
    use
        How the labels are used.
    rows
        The rows at all the sites.
    caps
        The strictest caps of the run and its sites.
    """

    secret: AnyArray
    categories: list[ChosenValues]
    classes: list[ChosenValues]
    use: LabelUse
    rows: int
    caps: Caps


@record
class CountedLevels:
    """A column's levels, as sorted keys, with their names and the counts of the column's indicators."""

    keys: list[str]
    names: ValueNames
    counts: IndicatorCounts

    def spellings(self) -> dict[str, str]:
        """Return each level's spelling by its key, in the order to show them."""
        ordered = [self.keys[place] for place in self.names.order(self.keys)]
        return {key: self.names.spellings[key] for key in ordered}

    def as_classes(self) -> NamedLevels:
        """Return the levels as a kind of outcome takes them."""
        rows, spellings = self.counts.rows, tuple(self.names.spellings[key] for key in self.keys)
        own_order = tuple(self.names.own_order(self.keys))
        return NamedLevels(tuple(self.keys), spellings, rows[FIRST_LEVEL:], bool(rows[REMAINDER]), own_order)


@record
class SurveyTotals:
    """What round 4 counts.

    Attributes
    ----------
    numbers
        The indicators of each of the plan's `number_columns`.
    categories, classes
        The levels of each categorical column, and of each target of classes.
    other_targets
        For each other target, the rows that its one indicator does not pick out, and those that it does.
    part_rows
        The rows in each part.
    """

    numbers: list[IndicatorCounts]
    categories: list[CountedLevels]
    classes: list[CountedLevels]
    other_targets: list[IndicatorCounts]
    part_rows: Integers


@dataclass(frozen=True)
class Survey:
    """One site's part in those sums.

    Attributes
    ----------
    site
        This site.
    table
        Its rows.
    plan
        The columns, and their types.
    limits
        This site's own limits.
    spell_levels
        Whether to learn how the files spell each category. Classes are always spelled.
    """

    site: Site
    table: Table
    plan: ColumnPlan
    limits: Limits
    spell_levels: bool

    def screen(self) -> Screening:
        """Choose the values to name and the labels to use, in two rounds.

        Raises
        ------
        BadInput
            If a target's values cannot be classes.
        """
        site, settings = self.site, self.table.settings
        secret, caps, sizes = site.together(
            site.secret,
            lambda: agree_caps(site, self.limits, settings),
            lambda: site.sum(Release("table sizes", "counts"), self._own_sizes),
        )
        few_unlabelled = np.flatnonzero((sizes.labels.unlabelled_units < self._floor) & (self._class_floor > 1))
        counts, lots = site.together(
            lambda: self._counter(secret).count(sizes.extent),
            lambda: site.sum(Release("labels by lot", "counts"), lambda: self._labels.count_lots(few_unlabelled)),
        )

        of_categories, of_classes = counts[: len(self.plan.categories)], counts[len(self.plan.categories) :]
        most_levels = min(caps.max_levels, MOST_LEVELS)
        categories = [own.choose_unless_identifiers(self._floor, most_levels) for own in of_categories]
        for name, own, worded in zip(self._class_targets, of_classes, sizes.worded, strict=True):
            _check_classes(name, own.keys, not worded, settings)
        classes = [own.choose(self._class_floor, caps.max_levels) for own in of_classes]

        least_lots = [LOTS] * len(self.plan.targets)
        for place, by_lot in zip(few_unlabelled.tolist(), lots, strict=True):
            unusable = sizes.labels.unlabelled_units[place] + (classes[place].others if classes else 0)
            # Labels that sites kept out of the count are unusable too, but are not relied on to fill the floor.
            withheld = of_classes[place].keys.withheld_units if classes else 0
            if unusable and unusable - withheld < self._floor:
                least_lots[place] = least_lot_set_aside(by_lot, self._floor)
        use = self._label_use(sizes, least_lots, categories)
        return Screening(np.frombuffer(secret, np.uint8), categories, classes, use, sizes.rows, caps)

    def count(self, screening: Screening, usual: list[KeyRange]) -> SurveyTotals:
        """Name the chosen values and count every indicator by part, in one round.

        Parameters
        ----------
        screening
            What `screen` returned.
        usual
            The cell that holds the usual value of each of the plan's `number_columns`.
        """
        site, counter = self.site, self._counter(screening.secret.tobytes())
        chosen = [*screening.categories, *screening.classes]
        names, (numbers, levels, other_targets, part_rows) = site.together(
            lambda: counter.names(chosen),
            lambda: site.sum(Release("counts by fold", "counts"), lambda: self._own_counts(counter, screening, usual)),
        )
        named, first_class = list(zip(names, levels, strict=True)), len(screening.categories)
        most_levels = min(screening.caps.max_levels, MOST_LEVELS)
        categories = [_kept_levels(*own, self._floor, most_levels) for own in named[:first_class]]
        classes = [_kept_levels(*own, self._class_floor, screening.caps.max_levels) for own in named[first_class:]]
        return SurveyTotals(numbers, categories, classes, other_targets, part_rows)

    @property
    def _labels(self) -> OwnLabels:
        return OwnLabels(self.site, self.table, self.plan)

    @property
    def _floor(self) -> int:
        return self.table.settings.min_category_count

    @property
    def _class_floor(self) -> int:
        return 1 if self.table.settings.keep_rare_classes else self._floor

    @property
    def _class_targets(self) -> tuple[str, ...]:
        return self.plan.targets if self._labels.kind.has_levels else ()

    def _counter(self, secret: bytes) -> CategoryCounter:
        columns = self.plan.categories + self._class_targets
        unspelled = set() if self.spell_levels else set(self.plan.categories)
        groups = self._labels.groups
        return CategoryCounter(self.site, self.table, groups, columns, self.limits.own_floor, secret, unspelled)

    def _own_sizes(self) -> _TableSizes:
        site, table, labels = self.site, self.table, self._labels.count()
        worded = [not all(map(_NUMBER.fullmatch, table.keys(name)[1])) for name in self._class_targets]
        can_be_left_out = np.zeros(site.count if table.settings.leave_site_out else 0, bool)
        if table.settings.leave_site_out:
            can_be_left_out[site.index] = labels.labelled_units.max(initial=0) >= self._floor
        return _TableSizes(self._counter(b"").extent(), labels, np.array(worded, bool), can_be_left_out, len(table))

    def _label_use(self, sizes: _TableSizes, least_lots: list[int], categories: list[ChosenValues]) -> LabelUse:
        rows, units = (int(own.max(initial=0)) for own in (sizes.labels.labelled_rows, sizes.labels.labelled_units))
        design = ValidationPlan.choose(rows, self.table.settings, self.site.count, units)
        folds = USUAL_FOLDS if design.name == "hold-out" else design.fits
        enough_to_hash = rows >= max(_LABELS_TO_HASH, _FLOORS_IN_A_HASHED_FOLD * self._floor * folds)
        features = [name for name, own in zip(self.plan.categories, categories, strict=True) if not own.identifiers]
        site_folds = design.site_folds(sizes.can_be_left_out > 0)
        return LabelUse(design, least_lots, site_folds, features, self.site.count > 1 and enough_to_hash)

    def _own_counts(
        self, counter: CategoryCounter, screening: Screening, usual: list[KeyRange]
    ) -> tuple[list[IndicatorCounts], list[IndicatorCounts], list[IndicatorCounts], Integers]:
        """The indicators of the numbers, of the categories and classes, and of other targets; and each part's rows."""
        labels, first_class = self._labels, len(screening.categories)
        chosen = [*screening.categories, *screening.classes]
        codes = [counter.codes(place, own) for place, own in enumerate(chosen)]
        used = labels.used(screening.use, codes[first_class:])
        for class_codes, is_used in zip(codes[first_class:], used, strict=False):
            class_codes[~is_used & (class_codes != OTHER)] = MISSING  # a label that is set aside counts as none
        labelled = np.asarray(used.any(axis=0))
        parts = labels.split(screening.use, labelled).parts(labelled)
        part_count = screening.use.design.fits + 2  # the folds, the rows never scored, and the unlabelled ones

        def count(indicators: Integers, size: int) -> IndicatorCounts:
            return IndicatorCounts.of(indicators, size, parts, part_count, labels.groups)

        numbers = [
            count(indicators_of(numbers_of(self.table, *column), cell), NO_NUMBER + 1)
            for column, cell in zip(self.plan.number_columns, usual, strict=True)
        ]
        levels = [
            count(level_indicators(own), FIRST_LEVEL + len(values.keys))
            for own, values in zip(codes, chosen, strict=True)
        ]
        other_targets = [count(np.where(own == 0, 1, 0), 2) for own in labels.indicators(used)]
        return numbers, levels, other_targets, np.bincount(parts, minlength=part_count)


def _check_classes(name: str, counts: ValueCounts, is_numeric: bool, settings: Settings) -> None:
    """Refuse a target whose classes would each stand for a person or two."""
    classes = len(counts.unit_counts)
    if classes > MOST_CLASSES:
        hint = " If it is a measurement, add --outcome number." if is_numeric else ""
        raise BadInput(f"The target {name!r} has {classes} classes, and the limit is {MOST_CLASSES}.{hint}")
    most_are_rare = 2 * np.count_nonzero(counts.unit_counts >= _UNITS_OF_A_CLASS) < counts.distinct
    if is_numeric and counts.distinct > MOST_CODES and most_are_rare:
        raise BadInput(
            f"The target {name!r} holds numbers, most of whose values are too rare to be classes. It looks like a "
            "measurement, and a model of its classes would give single rows' values back. Add --outcome number, "
            "or group its values first."
        )
    rare_on_average = counts.units < (_UNITS_OF_A_CLASS + 1) * counts.distinct
    if not settings.keep_rare_classes and counts.look_like_identifiers and rare_on_average:
        raise BadInput(
            f"The target {name!r} has many values, each in a few rows, as an identifier does. Choose another."
        )


def _kept_levels(names: ValueNames, counts: IndicatorCounts, floor: int, most: int) -> CountedLevels:
    """Keep the `most` commonest levels that reach the floor, sorted by their keys. The others join the remainder.

    Ties can be broken only now, since before the names were known the order followed a secret hash.
    """
    keys, unit_counts = names.keys, counts.unit_counts.sum(axis=0)[FIRST_LEVEL:]
    reaching = np.flatnonzero(unit_counts >= floor)
    commonest = sorted(reaching, key=lambda level: (-unit_counts[level], keys[level]))[:most]
    kept = np.array(sorted(commonest, key=lambda level: keys[level]), np.int64)
    becomes = np.append(np.arange(FIRST_LEVEL), np.full(len(keys), REMAINDER))
    becomes[FIRST_LEVEL + kept] = FIRST_LEVEL + np.arange(len(kept))
    joined = becomes[:, None] == np.arange(FIRST_LEVEL + len(kept))
    kept_counts = IndicatorCounts(counts.unit_counts @ joined, counts.rows @ joined)
    return CountedLevels([keys[level] for level in kept], names, kept_counts)
