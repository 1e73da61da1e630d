"""The columns that the data check looks at, and the part that each plays in the run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from hedgerow.data.cells import name_key, value_key
from hedgerow.data.criteria import Criterion, criteria_of, side_columns
from hedgerow.data.rows import numbers_of
from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.disclosure.witnesses import witnesses
from hedgerow.errors import BadInput
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.outcomes import KINDS, kind_of
from hedgerow.storage.records import Floats, Integers

STATUS_LEVELS = ("censored", "event")


@dataclass(frozen=True)
class CheckedColumn:
    """One column at one site.

    Attributes
    ----------
    name
        Its name, the same at every site.
    table
        The rows on which it is judged. For the column of a criterion, they end with the rows that were left out.
    kept
        How many of those rows the run uses.
    is_number
        Whether it is compared as numbers, or else as categories.
    decisive
        Whether a fault in it would falsify the run's figures.
    is_target, is_time
        Whether it holds labels, and whether those are lengths of follow-up.
    criteria
        The criteria of `--where` that name it.
    is_by
        Whether `--by` names it.
    status_of
        The follow-up time whose events it marks, if any.
    """

    name: str
    table: Table
    kept: int
    is_number: bool
    decisive: bool
    is_target: bool = False
    is_time: bool = False
    criteria: tuple[Criterion, ...] = ()
    is_by: bool = False
    status_of: str = ""

    @property
    def divides(self) -> bool:
        """Whether it chooses the rows, or makes subgroups of them."""
        return self.is_by or bool(self.criteria)

    @property
    def is_count(self) -> bool:
        """Whether it is a target of counts, which have no unit."""
        return self.is_target and self.table.settings.outcome == "count"

    @property
    def has_limit(self) -> bool:
        """Whether a criterion compares it with a limit, which means another thing in another unit."""
        return not all(criterion.is_equality for criterion in self.criteria)

    def numbers(self) -> Floats:
        """Each row's number. A column that holds words at this site has none."""
        if not self.is_number:
            codes, levels = self.categories()
            values = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce").to_numpy(np.float64)
            return np.append(values, np.nan)[codes] if np.isfinite(values).all() else np.full(len(codes), np.nan)
        try:
            return numbers_of(self.table, self.name)
        except BadInput:
            return np.full(len(self.table), np.nan)

    def numbers_of_witnesses(self) -> Floats:
        """The numbers that the run uses, and then the rare ones that a criterion on another column leaves out."""
        kept = replace(self.table, positions=self.table.positions[: self.kept])
        return replace(self, table=witnesses(kept, self.name)).numbers()

    def categories(self) -> tuple[Integers, list[str]]:
        """Each row's place among the levels, or -1 if it is missing, and those levels."""
        if self.status_of:
            return KINDS["survival"].strata_to_deal(self.table, self.status_of), list(STATUS_LEVELS)
        return self.table.keys(self.name)


@dataclass(frozen=True)
class Subject:
    """What the data check looks at in one site's table.

    Attributes
    ----------
    table
        The rows that the run uses.
    numbers, dates, categories
        The features, or the columns that are described.
    reports_features
        Whether the run publishes figures of those, such as means or odds ratios. A model that only predicts is
        scored honestly whatever they hold.
    units
        The unit of each column of numbers that has one. None for a model that recorded no units.
    levels
        The keys of the categories and classes that are known to every site, by column.
    constant
        The columns that were left out as constant, which they may be only because two codes were read as one.
    """

    table: Table
    numbers: Sequence[str]
    dates: Sequence[str]
    categories: Sequence[str]
    reports_features: bool
    units: dict[str, str] | None
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    constant: Sequence[str] = ()

    @classmethod
    def of_plan(cls, table: Table, plan: ColumnPlan) -> Self:
        """The columns of a cohort table."""
        return cls(table, plan.numbers, plan.dates, plan.categories, True, plan.units)

    @classmethod
    def of_schema(cls, table: Table, schema: Schema, reports_features: bool) -> Self:
        """The columns of a model."""
        numbers = [column.name for column in schema.numeric if not column.part]
        dates = list(dict.fromkeys(column.column for column in schema.numeric if column.part))
        levels = {column.name: column.levels for column in schema.categorical}
        categories = list(levels)
        levels |= {target.name: tuple(map(value_key, kind_of(schema).levels(target))) for target in schema.targets}
        constant = [name for name, reason in schema.left_out.items() if reason.is_constant]
        return cls(table, numbers, dates, categories, reports_features, schema.units, levels, constant)

    @cached_property
    def columns(self) -> list[CheckedColumn]:
        """Each column that is compared, once: features, targets, and those of `--derive`, `--where` and `--by`."""
        table, settings = self.table, self.table.settings
        found: dict[str, CheckedColumn] = {}

        def add(name: str, is_number: bool, decisive: bool = True) -> CheckedColumn:
            column = found.get(name_key(name), CheckedColumn(name, table, len(table), is_number, decisive))
            found[name_key(name)] = replace(column, decisive=decisive)
            return found[name_key(name)]

        for name in self.numbers:
            add(name, True, self.reports_features)
        for name in self.categories:
            add(name, False, self.reports_features)
        for name in settings.target:
            column = add(name, not KINDS[settings.outcome].has_levels)
            found[name_key(name)] = replace(column, is_target=True, is_time=bool(settings.status_columns))
        for time, name in zip(settings.target, settings.status_columns, strict=False):
            found[name_key(name)] = replace(add(name, False), is_target=True, status_of=time)
        derived = table.remarks.derived.values()
        measured = {key for each in derived for key in each.measured}
        roles = set(map(name_key, [*settings.label_columns, *side_columns(table)]))
        for each in derived:  # a code such as 999 cannot be seen in what is derived from it
            is_decisive = self.reports_features or name_key(each.name) in roles
            for key in each.sources:
                column = found.get(key) or add(key, key in measured, is_decisive)
                found[key] = replace(column, decisive=column.decisive or is_decisive)
        # A criterion may have left out just the rows that show a fault in its column.
        before_criteria = replace(table, positions=np.concatenate([table.positions, *table.excluded]))
        criteria = [criterion for criterion in criteria_of(table) if not criterion.is_date]
        for criterion in sorted(criteria, key=lambda each: each.is_equality):
            column = add(criterion.column, not criterion.is_equality)
            if not column.status_of:
                found[name_key(column.name)] = replace(
                    column, table=before_criteria, criteria=(*column.criteria, criterion)
                )
        for name in settings.by:
            found[name_key(name)] = replace(add(name, False), is_by=True)
        return list(found.values())

    @property
    def names(self) -> list[str]:
        """Every column whose reading matters to the run."""
        names = [*(column.name for column in self.columns), *self.dates, *self.constant]
        return list({name_key(name): name for name in reversed(names)}.values())[::-1]
