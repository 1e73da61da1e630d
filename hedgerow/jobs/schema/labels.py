"""How many labels a run has, and the fold of each row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from pandas.util import hash_array

from hedgerow.counting.distributions import NumberColumn
from hedgerow.data.copies import Copies, Hashes, find_copies
from hedgerow.data.rows import chosen_rows, groups_of, numbers_of
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor, Groups, count_units
from hedgerow.disclosure.witnesses import rows_beside_labels
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.jobs.validation.folds import NOT_SCORED, Folds, Split, ValidationPlan
from hedgerow.outcomes import KINDS
from hedgerow.storage.records import AnyArray, Booleans, Integers, record

_LABELS_TO_HASH = 60  # fewer cannot spare the balance of stratified folds
_LABELS_IN_A_HASHED_FOLD = 12  # on average; with fewer, chance leaves some fold a row or two


@record
class TableSizes:
    """The network's exact sizes, which the report shows.

    Attributes
    ----------
    rows
        The rows, with or without a label.
    labelled_rows, scorable_units
        For each target, the rows that have its label, and the units of those that are not `--chosen`: the rows or,
        under `--group`, their groups.
    can_be_left_out
        With `--leave-site-out`, whether each site has enough labels to be scored.
    choosing_sites
        How many sites have rows that are `--chosen`.
    """

    rows: int
    labelled_rows: Integers
    scorable_units: Integers
    can_be_left_out: Booleans
    choosing_sites: int


@record
class LabelUse:
    """How every site uses its labels.

    Attributes
    ----------
    design
        How the rows are held out and scored.
    site_folds
        The fold of each site, where whole sites are left out.
    categories
        The categorical columns in which two rows must agree, as they must in the numbers, to be copies.
    across_sites
        Whether folds follow the rows' cells even where a site sees no copy, as another may hold one.
    has_chosen
        Whether any site has rows that are `--chosen`.
    """

    design: ValidationPlan
    site_folds: Integers
    categories: list[str]
    across_sites: bool
    has_chosen: bool


@dataclass(frozen=True)
class OwnLabels:
    """One site's labels."""

    site: Site
    table: Table
    plan: ColumnPlan

    @property
    def groups(self) -> Groups:
        return self.site.cached("groups", lambda: groups_of(self.table))

    def count(self) -> TableSizes:
        """Count the network's rows and labels, in one exchange."""
        site, table = self.site, self.table

        def own_sizes() -> TableSizes:
            filled = [table.filled(name) for name in self.plan.targets]
            rows = np.array([own.sum() for own in filled], np.int64)
            is_fair = ~chosen_rows(table)
            units = np.array([count_units((own & is_fair) - 1, 1, self.groups)[0] for own in filled], np.int64)
            can_be_left_out = np.zeros(site.count if table.settings.leave_site_out else 0, bool)
            if table.settings.leave_site_out:
                can_be_left_out[site.index] = Floor(table.settings.min_category_count).is_large(units.max(initial=0))
            return TableSizes(rows_beside_labels(table), rows, units, can_be_left_out, int(not is_fair.all()))

        return site.sum(Release("table sizes", "counts", exact="the numbers of rows and of labels"), own_sizes)

    def use(self, sizes: TableSizes, categories: list[str]) -> LabelUse:
        """Choose how to hold labels out. `categories` are the categorical columns that are no identifiers."""
        rows, units = int(sizes.labelled_rows.max(initial=0)), int(sizes.scorable_units.max(initial=0))
        design = ValidationPlan.choose(rows, self.table.settings, self.site.count, units)
        enough_to_hash = rows >= max(_LABELS_TO_HASH, _LABELS_IN_A_HASHED_FOLD * design.piles)
        site_folds = design.site_folds(sizes.can_be_left_out > 0)
        return LabelUse(
            design, site_folds, categories, self.site.count > 1 and enough_to_hash, sizes.choosing_sites > 0
        )

    def copies(self, use: LabelUse) -> Copies:
        """Find the rows that are copies of each other, by their features as the file has them."""
        return self.site.cached("copies", lambda: _copies_of(self.table, self.plan.number_columns, use.categories))

    def split(self, use: LabelUse, labelled: Booleans) -> Split:
        """Deal the rows into folds, stratified by the targets' cells. Only the `labelled` ones are scored."""
        design, copies = use.design, self.copies(use)
        leaves_sites_out = design.name == "leave-site-out"
        if leaves_sites_out or not use.across_sites:
            copies = replace(copies, telling=copies.repeated)
        copies = replace(copies, hashes=copies.hashes ^ self._salt())
        dealt = design.deal(self.site, self._strata().T, self.groups, self.table.settings.seed, copies)
        # A chosen row is never scored, so every fold may learn from it.
        if self.groups is None and not leaves_sites_out:
            labelled = labelled & (~chosen_rows(self.table) | copies.repeated)
        local = Folds(np.where(labelled, dealt.of_rows, NOT_SCORED), dealt.count)
        if not leaves_sites_out:
            return Split(design, local, local, use.has_chosen)
        own_fold = use.site_folds[self.site.index]
        return Split(design, Folds(np.where(labelled, own_fold, NOT_SCORED), design.fits), local, use.has_chosen)

    def _salt(self) -> np.uint64:
        """A number that only a deployed site knows, so that a partner cannot work out a known person's fold.

        The differences between the folds' totals would tell it much more of that person. In return, a row that two
        deployed sites both hold may fall in two folds, so `shared_rows.py` stops a run that has many such rows.
        """
        noise = self.site.perturbation
        return np.uint64(0 if noise is None or noise.rehearsed else noise.uniforms(0.0, "folds")[0] * 2**52)

    def _strata(self) -> Integers:
        kind = KINDS[self.table.settings.outcome]
        strata = [kind.strata_to_deal(self.table, name) for name in self.plan.targets]
        # The chosen rows are strata of their own, so that the folds share the others evenly.
        by_target = np.array(strata).reshape(len(strata), len(self.table))
        return np.asarray(by_target + (by_target.max(initial=0) + 1) * (chosen_rows(self.table) & (by_target >= 0)))


def _copies_of(table: Table, numbers: Sequence[NumberColumn], categories: Sequence[str]) -> Copies:
    readers: list[Callable[[], AnyArray]] = [
        *(partial(numbers_of, table, *column) for column in numbers if column.is_whole),
        *(partial(_hashed_keys, table, name) for name in categories),
    ]
    return find_copies(readers, len(table), table.settings.seed)


def _hashed_keys(table: Table, name: str) -> Hashes:
    codes, keys = table.keys(name)
    return np.asarray(hash_array(np.array([*keys, ""], dtype=object))[codes])
