"""Find the options of one run that pick out a few people, of whom its other options could then ask a question.

`--recode chol:233=99999` *marks* the one patient with that value, and `--where sick=yes` keeps or drops him. Any flag
over the kept rows, such as the data check's finding of a wild code, then tells whether he is sick. So does the subgroup
of `--by` that has an outlier, and a coefficient on which he pulls. A criterion `chol!=233` or `chol<600` beside
`sick=yes` marks those whom it leaves out, and tells the same through the count of rows.

An option can also ask whether anyone holds a value at all. `--recode chol:233=-1` makes a negative number if somebody
does, and `--missing chol=233` or `--where chol!=233` takes a row from an exact count. Such a mark is a *question*, and
must be on a crowd even if it is on nobody, so that the stop is no answer. A code such as 999 describes nobody.

The marked people are counted in the whole file, before the criteria, so that the answer decides nothing.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.criteria import Criterion, criteria_of, side_columns
from hedgerow.data.rows import groups_of
from hedgerow.data.rules import EVERY_COLUMN, parse_rules, stands_for_no_value
from hedgerow.data.table import Table
from hedgerow.disclosure.differences import Crowd
from hedgerow.disclosure.floor import count_units
from hedgerow.errors import BadInput
from hedgerow.exchange.protocol import digest_of
from hedgerow.exchange.site import Site
from hedgerow.jobs.crowds import are_few, are_spread
from hedgerow.jobs.inclusion import before_criteria, units_among
from hedgerow.storage.records import Booleans, Integers


@dataclass(frozen=True)
class _Mark:
    """A `value` of some `columns`, or empty text for a missing cell, which an `option` gives to `old` ones or names."""

    option: str
    columns: tuple[str, ...]
    value: str
    old: tuple[str, ...]
    is_question: bool

    def holders(self, table: Table) -> tuple[Booleans, int]:
        """Say which rows hold the value, and how many of them the option has picked out."""
        columns = [name for name in self.columns if name in table]
        matches = {name: sum(table.remarks.matched.get(name, Counter())[old] for old in self.old) for name in columns}
        marked = [name for name in columns if matches[name]]
        rows = np.zeros(len(table), bool)
        for name in marked if len(self.columns) > 1 else columns:
            if self.value:
                with suppress(BadInput):  # the value is a word, and this site has only numbers
                    rows |= Criterion("", name, "=", self.value).names(table)
            elif len(self.columns) > 1:  # a column's other gaps would show that it has a match
                rows |= table.remarks.ruled_missing.get(name, np.zeros(len(table.whole()), bool))[table.positions]
            else:
                rows |= ~table.filled(name)
        return rows, sum(matches.values()) if self.old else len(table)


@dataclass(frozen=True)
class _LeftOut:
    """The rows that a `criterion` leaves out, with or without those that have no value to compare."""

    criterion: Criterion
    with_blanks: bool
    is_question: bool = False

    @property
    def option(self) -> str:
        return f"--where {self.criterion.text}"

    @property
    def columns(self) -> tuple[str, ...]:
        return (name_key(self.criterion.column),)

    def holders(self, table: Table) -> tuple[Booleans, int]:
        """Say which rows it leaves out. It has picked them all out."""
        rows = ~table.meets(self.criterion) & (table.filled(self.criterion.column) | self.with_blanks)
        return rows, len(table)


@dataclass(frozen=True)
class Marks:
    """The values that a run's options may pick people out by. They are the same at every site."""

    table: Table
    marks: list[_Mark | _LeftOut]

    @classmethod
    def of(cls, table: Table, columns: list[str], is_exact: bool) -> Self:
        """List them for a run that sums these columns, with exact totals of them or without."""
        settings, criteria = table.settings, criteria_of(table)
        marks: list[_Mark | _LeftOut] = [
            _Mark(f"--where {each.text}", (name_key(each.column),), each.value, (), is_question=True)
            for each in criteria
            if each.sign == "!=" and not stands_for_no_value(each.value)
        ]
        read = sorted({*columns, *map(name_key, side_columns(table))})
        labels = set(map(name_key, settings.label_columns))
        for key, changes in parse_rules(settings.missing, settings.recode).items():
            named = tuple(name for name in read if key in (EVERY_COLUMN, name) or key.endswith(f"/{name}"))
            is_label = not labels.isdisjoint(named)
            for new in sorted(set(changes.values())) if named else ():
                is_asked_about = criteria or (new and (settings.by or settings.derive or settings.estimates_effects))
                # A category that gets another name is as rare as before, and a noisy total hides a missing cell.
                is_number = any(map(str.isdigit, new)) or (is_label and settings.outcome != "classes")
                shows = is_asked_about or (is_number if new else is_exact or is_label)
                olds = [old for old in changes if changes[old] == new]
                codes = tuple(filter(stands_for_no_value, olds))
                values = tuple(old for old in olds if old not in codes)
                if values and shows:
                    marks.append(_Mark(_option(key, values, new), named, new, values, is_question=True))
                if codes and new and is_asked_about:  # a rare gap is hidden, by whatever rule it came (`witnesses.py`)
                    marks.append(_Mark(_option(key, codes, new), named, new, codes, is_question=False))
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

    def options_with_few(self, site: Site, crowd: Crowd) -> list[str]:
        """Name the options that mark people who are not hidden, or that are questions and mark no crowd.

        It takes up to four rounds. A question about a value that is not spread must itself pick out a crowd at some
        site. Its other holders would not do: the run would then be stopped only if somebody had the old value.
        """
        whole = before_criteria(self.table)

        def own_counts() -> Integers:
            """Count the holders of each mark, and those whom it has picked out."""
            found = [each.holders(whole) for each in self.marks]
            holders = np.array([units_among(whole, rows) for rows, _ in found])
            return np.array([holders, np.minimum(holders, [picked for _, picked in found])])

        def own_flags() -> Booleans:
            holders, picked = own_counts()
            is_idle = np.array([each.is_question for each in self.marks]) & ~picks_a_crowd
            return np.asarray(~is_spread & (is_idle | (crowd.is_thin(holders) & (picked > 0))))

        is_spread, picks_a_crowd = site.together(
            lambda: are_spread(
                site, crowd, "people whom an option picks out", len(self.marks), lambda: own_counts()[0]
            ),
            lambda: site.anywhere("options that pick out a crowd", lambda: crowd.is_whole(own_counts()[1])),
        )
        is_few = ~is_spread if is_spread.all() else site.anywhere("options that pick people out", own_flags)
        return sorted({each.option for each, few in zip(self.marks, is_few, strict=True) if few})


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
    return sorted(set(names[are_few(site, crowd, own_counts, len(names))].tolist()))


def _option(column: str, olds: Sequence[str], new: str) -> str:
    """Spell a rule for a message."""
    if new:
        return f"--recode {column}:{','.join(olds)}={new}"
    return f"--missing {column}={','.join(olds)}" if column else f"--missing {','.join(olds)}"
