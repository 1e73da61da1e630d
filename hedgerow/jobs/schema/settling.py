"""Readings that no site can settle from its own file: which columns are flags, and which go by their codes.

A flag has one value where it is ticked, and is blank elsewhere. Its blanks are an answer and not a gap. Only the
network can tell, since a small site may hold just one of a column's several answers.
"""

from dataclasses import replace

import numpy as np

from hedgerow.counting.noisy_counts import count_noise, row_weights, sum_units
from hedgerow.data import cells
from hedgerow.data.cells import name_key, natural
from hedgerow.data.flags import BLANK, blanks, holds_only_ticks, may_be_a_flag, noes
from hedgerow.data.notation import STORED
from hedgerow.data.rows import groups_of
from hedgerow.data.rules import escaped
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.formatting import argument
from hedgerow.jobs.inclusion import before_criteria
from hedgerow.jobs.schema.columns import ColumnPlan
from hedgerow.jobs.schema.value_labels import with_chosen_labels
from hedgerow.storage.records import Integers, record

_BY_CHANCE = 0.001  # how often a column is refused although all the sites fill it in alike
_BLANKS_FOR_NOES = 0.25  # of the share that says no elsewhere. Fewer blanks are ordinary gaps.


@record
class _BlankCounts:
    """How one column is filled in over the network.

    Attributes
    ----------
    varied
        Whether it holds more than ticks at any site. The counts below have noise, and are 0 unless they are large.
    blanks
        The blank cells.
    ticks
        The ticks at the sites that have nothing else.
    noes, answers
        The noes, and all the filled cells, at the sites that write both yes and no.
    """

    varied: bool
    blanks: int
    ticks: int
    noes: int
    answers: int


def settle_columns(site: Site, table: Table, plan: ColumnPlan, fill_flags: bool) -> tuple[Table, ColumnPlan]:
    """Return the site's table and the plan, with the flags and the coded columns as the network reads them.

    Parameters
    ----------
    site
        This site. There is one exchange, and only if `fill_flags` is set and some site has what may be a flag.
    table
        Its table.
    plan
        What follows from the sites' introductions.
    fill_flags
        Whether the blanks of a flag become a level. A model that only predicts has an input for missing cells anyway.

    Raises
    ------
    BadInput
        If this site's blanks could mean either no or unknown.
    """
    if plan.chosen:
        table = replace(table, settings=with_chosen_labels(table.settings, plan.chosen))
    tallies = site.shared(_count_blanks, site, table, plan) if fill_flags and plan.may_have_flags else {}
    flags = [name for name, tally in tallies.items() if not tally.varied and tally.blanks]  # a few blanks stay missing
    site.cached("blanks are clear", lambda: _refuse_unclear_blanks(site, table, tallies))
    if not flags and not plan.by_code:
        return table, plan
    settled = site.cached("settled columns", lambda: _with_blanks(_by_codes(table, plan), flags))
    categories = sorted({*plan.categories, *flags}, key=lambda name: natural(name_key(name)))
    numbers = tuple(name for name in plan.numbers if name not in flags)
    return settled, replace(plan, numbers=numbers, categories=tuple(categories))


def _count_blanks(site: Site, table: Table, plan: ColumnPlan) -> dict[str, _BlankCounts]:
    no_flags = {*map(name_key, table.settings.offsets), *table.remarks.derived}
    names = [name for name in (*plan.numbers, *plan.categories) if name_key(name) not in no_flags]
    rows = before_criteria(table)  # the rows that the criteria keep have not yet been held to the floor

    def is_varied(name: str) -> bool:
        return not holds_only_ticks(rows.whole(), name)

    def own_counts() -> list[Integers]:
        weights, counts = row_weights(groups, len(rows)), []
        for name in names:
            filled, said_no = weights @ rows.filled(name), noes(rows, name) * weights.sum() // max(len(rows), 1)
            counts.append(
                [weights @ blanks(rows, name), filled * (not is_varied(name)), said_no, filled * (said_no > 0)]
            )
        return [np.array(counts).reshape(-1, 4)]

    groups = groups_of(rows)
    varied, [totals] = site.together(
        lambda: site.anywhere("more than ticks", lambda: np.array(list(map(is_varied, names)))),
        lambda: sum_units(site, "blank cells", groups, own_counts),
    )
    is_large = Floor(table.settings.min_category_count).is_large(totals, count_noise(site))
    counts = np.rint(totals * is_large).astype(np.int64).tolist()
    return {name: _BlankCounts(bool(own), *each) for name, own, each in zip(names, varied, counts, strict=True)}


def _refuse_unclear_blanks(site: Site, table: Table, tallies: dict[str, _BlankCounts]) -> None:
    """Refuse blanks that may mean no or unknown, where this site's differ from the others' by more than chance."""
    rows, settings = before_criteria(table), table.settings
    for name, tally in tallies.items():
        blank, filled = int(blanks(rows, name).sum()), int(rows.filled(name).sum())
        if not Floor(site.floor).is_large(blank) or not len(table):
            continue
        column = escaped(name)
        own = column if settings.shares_one_file else f"{escaped(site.name)}/{column}"
        as_unknown = f"--missing {argument(f'{own}=')}"
        if tally.noes and may_be_a_flag(rows, name):
            share = tally.noes / max(tally.answers, tally.noes + 1)
            chance = (1 - share) ** filled if blank >= _BLANKS_FOR_NOES * share * len(rows) else 1.0
            problem = "has one value and blanks here, while other sites write a no"
            as_no = f"--recode {argument(f'{own}:=NO')}, with their spelling for NO"
        elif tally.ticks and not tally.varied and not filled:
            ticked_elsewhere = tally.ticks / (tally.ticks + max(tally.blanks - blank, 0) + 1)
            chance = (1 - ticked_elsewhere) ** blank
            problem = "is empty here, while other sites tick it or leave it blank"
            as_no = f"--recode {argument(f'{column}:=N')}"
            if settings.site_column:  # which takes no rule for one site
                as_unknown = f"--where {argument(f'{settings.site_column}!={site.name}')}"
        else:
            continue
        if chance < _BY_CHANCE / site.count:
            raise BadInput(
                f"Site {site.name!r}: The column {name!r} {problem}. If a blank means no, add {as_no}. If it means "
                f"that the answer is unknown, add {as_unknown}."
            )


def _with_blanks(table: Table, flags: list[str]) -> Table:
    """The blanks come first among the levels, so that they are the reference."""
    columns, ranks = dict(table.columns), dict(table.remarks.ranks)
    for key in map(name_key, flags):
        filled = cells.words(columns[key]).astype(object).mask(blanks(table.whole(), key), BLANK)
        columns[key], ranks[key] = cells.words(filled), {BLANK: 0.0}
    return replace(table, columns=columns, remarks=replace(table.remarks, ranks=ranks))


def _by_codes(table: Table, plan: ColumnPlan) -> Table:
    """Labels give way to their codes where another site has the column as bare codes, or as a measurement."""
    columns, ranks = dict(table.columns), dict(table.remarks.ranks)
    for name in plan.by_code:
        ranks.pop(name_key(name), None)
        labels = table.labels(name)
        if labels:
            codes = table.remarks.codes[name_key(name)]
            as_number = name in plan.numbers
            columns[name_key(name)] = cells.retype(labels.measured(codes), STORED) if as_number else cells.words(codes)
    return replace(table, columns=columns, remarks=replace(table.remarks, ranks=ranks))
