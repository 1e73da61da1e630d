"""All that one site finds at home, and the part of it that is summed."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.encoding import MISSING
from hedgerow.data.rules import parse_real
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.published import Publication
from hedgerow.exchange.site import Site
from hedgerow.jobs.check import camps
from hedgerow.jobs.check.elsewhere import statuses_elsewhere
from hedgerow.jobs.check.endpoints import own_endpoint
from hedgerow.jobs.check.examiner import Examiner
from hedgerow.jobs.check.findings import Kind, SiteSummary
from hedgerow.jobs.check.follow_up import event_odds_ratio
from hedgerow.jobs.check.subject import STATUS_LEVELS, Subject
from hedgerow.jobs.check.swapped_labels import swapped_classes
from hedgerow.jobs.check.tallies import COUNTS, VOTES, ColumnCounts, Tallier
from hedgerow.jobs.own_figures import units_among
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Floats, Integers, record


@record
class OddityFlags:
    """Ones and zeros, whose sum tells how many sites have an oddity, and not which.

    Attributes
    ----------
    oddities, faults
        By kind and column: whether the site has that oddity, and whether it looks like a fault.
    sides
        By test for camps, side, then whether the site takes that side and whether it looks like a fault, and column.
    skew
        By column: whether the site's shares of the classes are skewed, and whether it has a fault that skew cannot be.
    copies
        Whether the site has copies of rows.
    """

    oddities: Integers
    faults: Integers
    sides: Integers
    skew: Integers
    copies: int


def summarise(
    site: Site,
    subject: Subject,
    talliers: Callable[[], Iterable[Tallier]],
    totals: list[ColumnCounts] | None,
    task: Task | None,
    votes: list[Floats],
    endpoints: Integers,
) -> tuple[SiteSummary, OddityFlags]:
    """Find a site's oddities. The result is what it may show, and its term of the sum of flags.

    `totals`, `votes` and `endpoints` are the network's sums of the tallies, `count_votes` and `count_endpoints`. The
    first is None, and the second empty, if the sites are not compared.
    """
    table, columns, floor, noise = subject.table, subject.columns, Floor(site.floor), site.noise(COUNTS)
    declared = parse_real(table.settings.real, site.name, table.columns)
    swapped = list(swapped_classes(task, votes, site.noise(VOTES))) if task is not None and votes else []
    raised, faults = np.zeros((2, len(Kind), len(columns)), np.int64)
    sides = np.zeros((len(camps.TESTS), len(camps.SIDES), 2, len(columns)), np.int64)
    skew, event_ratios = np.zeros((2, len(columns)), np.int64), {}
    for tallier, total in zip(talliers(), totals or (), strict=False):
        if total.statuses is not None:
            own = tallier.count_statuses()
            rest = statuses_elsewhere(total.statuses - np.rint(own), own, noise)
            event_ratios[name_key(tallier.column.status_of)] = event_odds_ratio(own, rest)
    found = list(own_endpoint(table, floor, endpoints))
    for place, tallier in enumerate(talliers()):
        column, real = tallier.column, declared.get(name_key(tallier.column.name), set())
        if not tallier.are_many(np.ones(len(column.table), bool)):
            continue
        agreed = STATUS_LEVELS if column.status_of else subject.levels.get(column.name, ())
        event_ratio = event_ratios.get(name_key(column.name), 1.0)
        examiner = Examiner(tallier, _weight_of_a_row(task), noise, real, agreed, event_ratio)
        oddities, taken = examiner.examine(None if totals is None else totals[place])
        is_skewed, is_natural = examiner.judge_skew(None if totals is None else totals[place])
        skew[:, place] = is_skewed, not is_natural and any(each.is_fault for each in oddities)
        oddities += [side.oddity for side in taken if side.oddity]
        if not examiner.is_vouched_for:
            oddities += [oddity for oddity in swapped if name_key(oddity.column) == name_key(column.name)]
        for side in taken:
            sides[list(camps.TESTS).index(side.test), camps.SIDES.index(side.name), :, place] = 1, side.is_fault
        for oddity in oddities:
            raised[list(Kind).index(oddity.kind), place] = 1
            faults[list(Kind).index(oddity.kind), place] |= oddity.is_fault
        found += [oddity for oddity in oddities if oddity.detail]
    summary = SiteSummary(site.name, tuple(found))
    if task is not None and task.copies is not None:
        summary = _with_counts(summary, task, floor)
    return summary, OddityFlags(raised, faults, sides, skew, int(summary.copies > 0))


def _weight_of_a_row(task: Task | None) -> float:
    """Rows that come in copies are less evidence than their number. Those of a group already share one count."""
    if task is None or task.copies is None or task.groups is not None or not len(task.rows):
        return 1.0
    return 1 - float(task.copies.surplus.mean())


def _with_counts(summary: SiteSummary, task: Task, floor: Floor) -> SiteSummary:
    """With the rows, labels, missing cells and copies of a task that is to be trained on."""
    assert task.copies is not None
    whole = [place for place, column in enumerate(task.schema.numeric) if column.name == column.column]
    missing = [*(np.isnan(task.rows.numbers[:, place]) for place in whole), *(task.rows.codes == MISSING).T]
    surplus = task.copies.surplus
    if task.groups is not None:  # copies within one group are expected
        firsts = np.unique(np.column_stack([task.copies.hashes, task.groups]), axis=0, return_index=True)[1]
        surplus = surplus & np.isin(np.arange(len(surplus)), firsts)
    labelled, gaps = (task.strata >= 0).T, np.asarray(np.any(missing, axis=0))
    behind = [units_among(rows, task.groups) for rows in (gaps, surplus, *labelled, *~labelled)]
    shown = Publication.of(floor, np.array(behind))
    return replace(
        summary,
        rows=shown.count(len(task.rows), noisy=True) or 0,
        labels=tuple(shown.count(rows.sum(), noisy=True) or 0 for rows in labelled),
        missing_cells=None if floor.is_small(behind[0]) else shown.count(np.sum(missing)),
        copies=0 if floor.is_small(behind[1]) else shown.count(surplus.sum()) or 0,
    )
