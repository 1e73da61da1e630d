"""Warnings about how the sites' columns were read."""

from collections.abc import Sequence

import numpy as np

from hedgerow.data.cells import distinct, padding, value_key
from hedgerow.data.notices import KINDS, sentence
from hedgerow.data.rows import doubts
from hedgerow.data.table import Table
from hedgerow.errors import listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.formatting import counted
from hedgerow.jobs.check.subject import Subject
from hedgerow.storage.records import Integers

_MOST_OF_A_KIND = 6


def reading_warnings(site: Site, subject: Subject) -> list[str]:
    """A sentence for each doubt at any site, in one round. A site that withholds its own figures goes unnamed."""
    table, levels = subject.table, subject.levels
    columns = [*subject.names, *filter(None, [table.settings.group])]

    def own_doubts() -> list[list[int]]:
        found = doubts(table, columns, subject.numbers, subject.units)
        return [[KINDS.index(kind), columns.index(name)] for kind, name in found]

    own = site.once(own_doubts)

    def flags() -> Integers:
        raised = np.zeros((len(KINDS), len(columns)), np.int64)
        for kind, column in own:
            raised[kind, column] = 1
        return raised

    (counts, forms), shown = site.together(
        lambda: site.sum(
            Release("reading flags", "counts"), lambda: (flags(), [_forms(table, *each) for each in levels.items()])
        ),
        lambda: site.gather(Release("reading notices", "own figures"), own),
    )
    warnings = []
    for row, kind in enumerate(KINDS):
        places = np.flatnonzero(counts[row]).tolist()
        for place in places[:_MOST_OF_A_KIND]:
            named = [name for name, found in shown.items() if found and [row, place] in found]
            everywhere = site.count == 1 or table.settings.sites
            warnings.append(
                sentence(kind, columns[place], "" if everywhere else _where(named, int(counts[row, place])))
            )
        if others := places[_MOST_OF_A_KIND:]:
            warnings[-1] += f" The same holds for {listing(columns[place] for place in others)}."
    within = {columns[place] for place in np.flatnonzero(counts[KINDS.index("zeros")])}
    split = [name for name, held in zip(levels, forms, strict=True) if held.all(axis=0).any() and name not in within]
    if split:
        warnings.append(
            f"Some sites write a code of {listing(split)} with zeros that others leave off, as in 007 and 7 or 1.10 "
            "and 1.1, and the two are read as one. If they differ, give each a name of its own with --recode."
        )
    return warnings


def _forms(table: Table, name: str, levels: Sequence[str]) -> Integers:
    """Whether this site writes each level plainly, and whether with extra zeros. Its shape is (2, levels)."""
    held = np.zeros((2, len(levels)), np.int64)
    if figures := {level: place for place, level in enumerate(levels) if level.lstrip("-").replace(".", "").isdigit()}:
        for text in distinct(table.as_written(name))[1]:
            if (key := value_key(text)) in figures:
                held[int(bool(padding(text.rstrip("."), coded=True))), figures[key]] = 1
    return held


def _where(named: list[str], count: int) -> str:
    if len(named) < count:
        return f" at {counted(count, 'site')}"
    return f" at site{'s' * (count > 1)} {listing(named, 5)}"
