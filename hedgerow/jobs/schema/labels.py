"""Which labels a run uses, and the fold of each row.

Sums over all rows and sums over the labelled ones differ by the unlabelled rows. Where those are fewer than the floor,
a few more labels are set aside to stand among them. Each row draws a *lot* from a hash of its cells, so that the choice
does not depend on which site holds it, and the rows with the highest lots are set aside.

The floor counts *units*, which are rows or, under `--group`, groups.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from pandas.util import hash_array

from hedgerow.counting.numbers import NumberColumn
from hedgerow.data.copies import Copies, Hashes, find_copies
from hedgerow.data.rows import groups_of, numbers_of
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Groups, count_units, last_reached
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.jobs.validation.folds import NOT_SCORED, Folds, Split, ValidationPlan
from hedgerow.outcomes import KINDS
from hedgerow.outcomes.base import OutcomeKind
from hedgerow.outcomes.task import hash_columns
from hedgerow.storage.records import AnyArray, Booleans, Integers, record

LOTS = 128  # as the least lot to set aside, it sets none aside
_LOTS_TO_HALVE = 4  # the chance of a lot halves with every fourth
_MOST_FLOORS_SET_ASIDE, _MOST_SHARE_SET_ASIDE = 8, 1 / 4  # beyond either, the model would lose too much


@record
class LabelCounts:
    """For each target: the units with an empty cell, the units with a label, and the rows with a label."""

    unlabelled_units: Integers
    labelled_units: Integers
    labelled_rows: Integers


@record
class LabelUse:
    """How every site uses its labels.

    Attributes
    ----------
    design
        How the rows are held out and scored.
    least_lots
        For each target, the lot from which its labels are set aside.
    site_folds
        The fold of each site, where whole sites are left out.
    categories
        The categorical columns in which two rows must agree, as they must in the numbers, to be copies.
    across_sites
        Whether folds follow the rows' cells even where a site sees no copy, as another may hold one.
    """

    design: ValidationPlan
    least_lots: list[int]
    site_folds: Integers
    categories: list[str]
    across_sites: bool


@dataclass(frozen=True)
class OwnLabels:
    """One site's labels. Nothing here makes an exchange."""

    site: Site
    table: Table
    plan: ColumnPlan

    @property
    def groups(self) -> Groups:
        return self.site.cached("groups", lambda: groups_of(self.table))

    @property
    def kind(self) -> OutcomeKind:
        return KINDS[self.table.settings.outcome]

    def count(self) -> LabelCounts:
        """Count this site's labels, and the rows that lack one."""
        filled = self._filled()
        units = np.array([count_units(own.astype(np.int64), 2, self.groups) for own in filled], np.int64).reshape(-1, 2)
        return LabelCounts(units[:, 0], units[:, 1], filled.sum(axis=1))

    def count_lots(self, targets: Integers) -> list[Integers]:
        """Count the labelled units that drew each lot, for the targets at these places."""
        return [count_units(np.where(own, self._lots(), -1), LOTS, self.groups) for own in self._filled()[targets]]

    def used(self, use: LabelUse, classes: Sequence[Integers]) -> Booleans:
        """Say which labels are used, as (targets, rows). `classes` are negative where a label is no agreed class."""
        used = self._filled()
        for own, codes in zip(used, classes, strict=False):
            own &= codes >= 0
        if min(use.least_lots, default=LOTS) < LOTS:
            used &= self._lots() < np.array(use.least_lots)[:, None]
        return used

    def indicators(self, used: Booleans) -> list[Integers]:
        """For each target that has no classes, return 0 for the used labels that a sum picks out, and else -1."""
        if self.kind.has_levels:
            return []
        targets = zip(self.plan.targets, used, strict=True)
        return [np.where(own, self.kind.indicators(self.table, name), -1) for name, own in targets]

    def copies(self, use: LabelUse) -> Copies:
        """Find the rows that are copies of each other, by their features as the file has them."""
        return self.site.cached("copies", lambda: _copies_of(self.table, self.plan.number_columns, use.categories))

    def split(self, use: LabelUse, labelled: Booleans) -> Split:
        """Deal the rows into folds, stratified by the targets' cells. Only the `labelled` ones are scored."""
        design, copies = use.design, self.copies(use)
        leaves_sites_out = design.name == "leave-site-out"
        if leaves_sites_out or not use.across_sites:
            copies = replace(copies, telling=copies.repeated)
        strata = self.site.cached("strata", self._strata)
        dealt = design.deal(self.site, strata.T, self.groups, self.table.settings.seed, copies)
        local = Folds(np.where(labelled, dealt.of_rows, NOT_SCORED), dealt.count)
        if not leaves_sites_out:
            return Split(design, local, local)
        own_fold = use.site_folds[self.site.index]
        return Split(design, Folds(np.where(labelled, own_fold, NOT_SCORED), design.fits), local)

    def _filled(self) -> Booleans:
        """Which target cells are filled, as (targets, rows)."""
        filled = [self.table.filled(name) for name in self.plan.targets]
        return np.array(filled, bool).reshape(len(filled), len(self.table))

    def _strata(self) -> Integers:
        strata = [self.kind.strata_to_deal(self.table, name) for name in self.plan.targets]
        return np.array(strata).reshape(len(strata), len(self.table))

    def _lots(self) -> Integers:
        plan = self.plan
        return self.site.cached("lots", lambda: lots_of(self.table, plan.number_columns, plan.categories, self.groups))


def lots_of(table: Table, numbers: Sequence[NumberColumn], categories: Sequence[str], groups: Groups) -> Integers:
    """Draw a lot for each row from its cells in these columns, or from its group. High lots are rare."""
    hashes = groups
    if hashes is None:
        values = (numbers_of(table, *column) for column in numbers)
        words = (_hashed_keys(table, name) for name in categories)
        hashes = hash_columns(values, words, len(table), table.settings.seed)
    chances = (hash_array(~hashes) + 1.0) / 2.0**64
    return np.asarray(np.minimum(-_LOTS_TO_HALVE * np.log2(chances), LOTS - 1), dtype=np.int64)


def least_lot_set_aside(unit_counts: Integers, floor: int) -> int:
    """Return the lot from which the labels fill the floor, given the labelled units of each lot.

    None is set aside if that would take many, as it does where rows repeat.
    """
    lot = last_reached(unit_counts, floor)
    most = min(_MOST_FLOORS_SET_ASIDE * floor, _MOST_SHARE_SET_ASIDE * unit_counts.sum())
    return lot if unit_counts[lot:].sum() <= most else LOTS


def _copies_of(table: Table, numbers: Sequence[NumberColumn], categories: Sequence[str]) -> Copies:
    readers: list[Callable[[], AnyArray]] = [
        *(partial(numbers_of, table, *column) for column in numbers if column.is_whole),
        *(partial(_hashed_keys, table, name) for name in categories),
    ]
    return find_copies(readers, len(table), table.settings.seed)


def _hashed_keys(table: Table, name: str) -> Hashes:
    codes, keys = table.keys(name)
    return np.asarray(hash_array(np.array([*keys, ""], dtype=object))[codes])
