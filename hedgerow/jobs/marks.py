"""Find the options of one run that pick out a few people, of whom its other options could then ask a question.

`--recode chol:233=99999` *marks* the one patient with that value, and `--where sick=yes` keeps or drops him. Any flag
over the kept rows, such as the data check's finding of a wild code, then tells whether he is sick. So does the subgroup
of `--by` that has an outlier, and a coefficient on which he pulls. A criterion `chol!=233` or `chol<600` beside
`sick=yes` marks those whom it leaves out, and tells the same through the count of rows.

The marked people are counted in the whole file, before the criteria, so that the answer decides nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.criteria import Criterion, criteria_of, side_columns
from hedgerow.data.rows import groups_of
from hedgerow.data.rules import EVERY_COLUMN, parse_rules
from hedgerow.data.table import Table
from hedgerow.disclosure.differences import Crowd
from hedgerow.disclosure.floor import count_units
from hedgerow.errors import BadInput
from hedgerow.exchange.protocol import digest_of
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.crowds import crowds_among
from hedgerow.jobs.inclusion import before_criteria, units_among
from hedgerow.storage.records import Booleans, Integers


@dataclass(frozen=True)
class _Mark:
    """A `value` of some `columns`, or empty text for a missing cell, which a rule gives to `old` ones."""

    columns: tuple[str, ...]
    value: str
    old: tuple[str, ...]

    def holders(self, table: Table) -> tuple[Booleans, bool]:
        """Say which rows hold the value, and whether the option bears on any of them."""
        columns = [name for name in self.columns if name in table]
        marked = [name for name in columns if table.remarks.matched.get(name, set()) & set(self.old)]
        rows = np.zeros(len(table), bool)
        for name in marked if len(self.columns) > 1 else columns:
            with suppress(BadInput):  # the value is a word, and this site has only numbers
                rows |= Criterion("", name, "=", self.value).names(table) if self.value else ~table.filled(name)
        return rows, bool(marked and rows.any())


@dataclass(frozen=True)
class _LeftOut:
    """The rows that a `criterion` leaves out, with or without those that have no value to compare."""

    criterion: Criterion
    with_blanks: bool

    @property
    def columns(self) -> tuple[str, ...]:
        return (name_key(self.criterion.column),)

    def holders(self, table: Table) -> tuple[Booleans, bool]:
        """Say which rows it leaves out, and whether there are any."""
        rows = ~table.meets(self.criterion) & (table.filled(self.criterion.column) | self.with_blanks)
        return rows, bool(rows.any())


@dataclass(frozen=True)
class Marks:
    """The values that a run's options may pick people out by. They are the same at every site."""

    table: Table
    marks: list[_Mark | _LeftOut]

    @classmethod
    def of(cls, table: Table, columns: list[str]) -> Self:
        """List them for a run that sums these columns. A run that can ask nothing of them has none."""
        settings, criteria = table.settings, criteria_of(table)
        marks: list[_Mark | _LeftOut] = []
        read = sorted({*columns, *map(name_key, side_columns(table))})
        for key, changes in parse_rules(settings.missing, settings.recode).items():
            named = tuple(name for name in read if key in (EVERY_COLUMN, name) or key.endswith(f"/{name}"))
            for new in sorted(set(changes.values())):
                if named and (criteria or (new and (settings.by or settings.derive or settings.estimates_effects))):
                    marks.append(_Mark(named, new, tuple(old for old in changes if changes[old] == new)))
        if len({name_key(each.column) for each in criteria}) > 1:
            marks += [_LeftOut(each, with_blanks) for each in criteria for with_blanks in (False, True)]
        return cls(table, marks)

    @property
    def question(self) -> str:
        """A digest that two runs share if they ask the same of the same marks. Without marks it is empty."""
        settings, marks = self.table.settings, [each.columns for each in self.marks]
        target = settings.target if settings.estimates_effects else ()
        rules = settings.missing, settings.recode, settings.derive
        return digest_of([marks, settings.where, settings.by, target, *rules]) if marks else ""

    def columns_with_few(self, site: Site, crowd: Crowd) -> list[str]:
        """Name the columns in which a mark is on somebody, and is not shown to be on a crowd, in a round or two."""
        whole = before_criteria(self.table)

        def own_counts() -> Integers:
            return np.array([units_among(whole, each.holders(whole)[0]) for each in self.marks])

        are_few = _are_few(site, crowd, own_counts, lambda: np.array([each.holders(whole)[1] for each in self.marks]))
        return sorted({name for each, few in zip(self.marks, are_few, strict=True) if few for name in each.columns})


def columns_with_tiny_subgroups(
    site: Site, crowd: Crowd, table: Table, subgroups: Mapping[str, tuple[Integers, int]], follow_ups: Sequence[str]
) -> list[str]:
    """Name the `--by` columns in which somebody with a follow-up is not shown to be among a crowd with one.

    `subgroups` has each row's large subgroup or -1, and their number. The other values make one more, as do the blanks.
    """

    def own_counts() -> Integers:
        counts = []
        for name, (places, size) in subgroups.items():
            slots = np.where(table.filled(name), np.where(places < 0, size, places), size + 1)
            for time in follow_ups:
                counts.append(count_units(np.where(table.filled(time), slots, -1), size + 2, groups_of(table)))
        return np.concatenate(counts)

    names = np.repeat([*subgroups], [(size + 2) * len(follow_ups) for _, size in subgroups.values()])
    return sorted(set(names[_are_few(site, crowd, own_counts, lambda: own_counts() > 0)].tolist()))


def _are_few(site: Site, crowd: Crowd, own: Callable[[], Integers], own_flags: Callable[[], Booleans]) -> Booleans:
    """Say which counts of people are flagged at some site, and are not shown to be a crowd, in a round or two."""
    release = Release("people whom an option picks out", "counts", per_row=1)
    noise = site.noise(release)

    def own_counts() -> Integers:
        return crowd.vouch(own(), noise)

    counts, is_used = site.together(
        lambda: site.sum(release, own_counts), lambda: site.anywhere("options that pick people out", own_flags)
    )
    return np.asarray(is_used & ~crowds_among(site, crowd, counts, noise, own_counts))
