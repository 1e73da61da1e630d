"""All that one site finds at home, and the part of it that is summed."""

from collections.abc import Iterator

import numpy as np

from hedgerow.data.cells import spell
from hedgerow.data.encoding import MISSING
from hedgerow.data.rows import groups_of, numbers_of
from hedgerow.data.schema import Numeric
from hedgerow.data.table import Table
from hedgerow.jobs.check import camps
from hedgerow.jobs.check.chance import LEAST_ROWS, shares_differ
from hedgerow.jobs.check.odd_values import Scales, codes_at_the_ends, sentinels, two_scales
from hedgerow.jobs.check.site_differences import (
    Oddity,
    against_the_rest,
    compare,
    compared_columns,
    labels_apart,
    rough,
    whole_numeric,
)
from hedgerow.jobs.check.swapped_labels import swapped_classes
from hedgerow.jobs.own_figures import units_among
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans, Floats, Integers, record

KINDS = (
    *("lacks classes", "own classes", "swapped", "higher", "lower", "low values", "high values", "constant"),
    *("own categories", "low codes", "high codes", "sentinel", "two scales", "missing"),
)


@record
class SiteSummary:
    """A site's counts. `oddities` gives, for each of the KINDS found, a detail by column.

    Nothing here rests on fewer rows, or groups, than the site's floor: `missing_cells` is then None, and `copies` 0.
    """

    name: str
    rows: int
    labels: tuple[int, ...]
    missing_cells: int | None
    oddities: dict[str, dict[str, str]]
    copies: int


@record
class Totals:
    """What sites are compared by: the results of `count_values`, `count_votes` and `count_ladders`."""

    values: list[Integers]
    votes: list[Integers]
    ladders: list[list[Integers]]


@record
class Flags:
    """Ones and zeros, whose sum tells how many sites have a finding, and not which.

    `oddities` are by kind and column, and `sides` by camps.TESTS, camps.SIDES and column.
    """

    oddities: Integers
    sides: Integers
    copies: int


def summarise(name: str, task: Task, table: Table, totals: Totals | None, floor: int) -> tuple[SiteSummary, Flags]:
    """Count a site's rows, labels and missing cells, and find its oddities. Some take the network's `totals`."""
    columns = compared_columns(task.schema)
    numbers = (np.isnan(task.rows.numbers[:, place]) for place, _ in whole_numeric(task.schema))
    missing = [*numbers, *(task.rows.codes == MISSING).T]

    def few(rows: Booleans) -> bool:
        return 0 < units_among(rows, task.groups) < floor

    found: list[Oddity] = []
    sides = np.zeros((len(camps.TESTS), len(camps.SIDES), len(columns)), np.int64)
    if not few(np.ones(len(task.rows), dtype=bool)):
        found += _in_own_values(task, table, totals, floor)
        if totals is not None:
            sides, in_camps = camps.take_sides(task, totals.values, floor)
            found += [*compare(task, totals.values, floor), *in_camps, *labels_apart(task, totals.ladders, floor)]
            found += [("swapped", *each) for each in swapped_classes(task, totals.votes, floor)]
            found += [
                ("missing", column, "over half" if few(gaps) or few(~gaps) else f"{gaps.mean():.0%}")
                for column, gaps in zip(columns, missing, strict=False)
                if 2 * gaps.sum() > len(gaps)
            ]
    oddities: dict[str, dict[str, str]] = {}
    for kind, column, detail in found:
        oddities.setdefault(kind, {})[column] = detail
    cells = None if few(np.any(missing, axis=0)) else int(np.sum(missing))
    labels, copies = tuple((task.strata >= 0).sum(axis=0).tolist()), _count_copies(task, floor)
    raised = np.array([[column in oddities.get(kind, ()) for column in columns] for kind in KINDS], dtype=np.int64)
    return SiteSummary(name, len(task.rows), labels, cells, oddities, copies), Flags(raised, sides, int(copies > 0))


def _count_copies(task: Task, floor: int) -> int:
    """The rows that repeat an earlier one. With --group, those of the same group are expected and not counted."""
    if task.copies is None:
        return 0
    surplus = task.copies.surplus
    if task.groups is not None:
        firsts = np.unique(np.column_stack([task.copies.hashes, task.groups]), axis=0, return_index=True)[1]
        surplus = surplus & np.isin(np.arange(len(surplus)), firsts)
    return int(surplus.sum()) * (units_among(surplus, task.groups) >= floor)


def _in_own_values(task: Task, table: Table, totals: Totals | None, floor: int) -> Iterator[Oddity]:
    """From the file's own values, since the schema's range and the floor's merges may have hidden the odd ones."""
    groups = task.groups if len(task.rows) == len(table) else groups_of(table)
    counts = list(against_the_rest(task, totals.values)) if totals else None
    for at, (_, column) in enumerate(whole_numeric(task.schema)):
        if column.part:
            continue
        values = numbers_of(table, column.name)
        codes = sentinels(values, floor)
        if counts is not None and not codes:
            codes = list(_codes_of_this_site(column, values, *counts[at]))
        if quoted := [code for code in codes if units_among(values == code, groups) >= floor]:
            yield "sentinel", column.name, ", ".join(map(spell, quoted))
        sparse = np.sum(values == 0) > np.sum(values > 0)  # its few other values may cluster by chance
        values = np.where(np.isin(values, codes) | (values == 0), np.nan, values)
        if scales := two_scales(values):
            sizes = np.array([units_among(side, groups) for side in (values < scales.cut, values > scales.cut)])
            alone = counts is not None and _one_scale_elsewhere(column, scales, sizes, counts[at][1])
            if sizes.min() >= floor and (alone or (scales.plain and not sparse)):
                yield "two scales", column.name, f"about {rough(scales.low)} and about {rough(scales.high)}"


def _codes_of_this_site(column: Numeric, values: Floats, own: Floats, rest: Floats) -> Iterator[float]:
    """A value such as -1 or 99 that ends this site's range and is common here, while the others hardly reach it."""
    for end, code in codes_at_the_ends(values) if min(own.sum(), rest.sum()) >= LEAST_ROWS else ():
        place = np.searchsorted(column.knots[1:], code, side="right")
        here = np.mean(values[~np.isnan(values)] == code)
        elsewhere = rest[end * (np.arange(len(rest)) - place) >= 0].sum() / rest.sum()
        shares = np.array([[here, 1 - here], [elsewhere, 1 - elsewhere]])
        if elsewhere < here / 4 and shares_differ(own.sum() * shares[0], rest.sum() * shares[1]):
            yield code


def _one_scale_elsewhere(column: Numeric, scales: Scales, sizes: Integers, rest: Floats) -> bool:
    """Whether the other sites hold one of the two clusters, and next to none of the other."""
    rest, middle = np.where(column.knots == 0, 0, rest), np.searchsorted(column.knots[1:], scales.cut, side="right")
    elsewhere = np.array([rest[:middle].sum(), rest[middle + 1 :].sum()])
    if elsewhere.sum() < LEAST_ROWS:
        return False
    rare, usual = elsewhere.argmin(), column.knots[np.searchsorted(np.cumsum(rest), rest.sum() / 2)]
    if not 2 / 3 < usual / (scales.high, scales.low)[rare] < 1.5:
        return False
    return bool(elsewhere[rare] / elsewhere.sum() < sizes[rare] / sizes.sum() / 8) and shares_differ(sizes, elsewhere)
