"""Bring together the doubts that the sites had in reading their columns. A doubt that would falsify a figure stops."""

from collections.abc import Sequence

import numpy as np

from hedgerow.data.cells import distinct, name_key, padding, value_key
from hedgerow.data.notices import FALSIFYING, Doubt, sentence
from hedgerow.data.rows import doubts
from hedgerow.data.rules import escaped
from hedgerow.data.table import Table
from hedgerow.errors import listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.formatting import argument, counted
from hedgerow.jobs.check.subject import Subject
from hedgerow.storage.records import Integers, record

_MOST_OF_A_KIND = 6
_DOUBTS = list(Doubt)


@record
class ReadingDoubts:
    """The doubts in words: those that stop the run, and those that only draw a warning."""

    stopping: tuple[str, ...]
    warnings: tuple[str, ...]


def reading_doubts(site: Site, subject: Subject) -> ReadingDoubts:
    """Tell each doubt at any site, in one round. A site that withholds its own figures goes unnamed."""
    table, levels = subject.table, subject.levels
    columns = [*subject.names, *filter(None, [table.settings.group])]

    def own_doubts() -> list[list[int]]:
        found = doubts(table, columns, subject.numbers, subject.units)
        return [[_DOUBTS.index(doubt), columns.index(name)] for doubt, name in found]

    own = site.once(own_doubts)

    def flags() -> tuple[Integers, list[Integers]]:
        raised = np.zeros((len(Doubt), len(columns)), np.int64)
        for row, place in own:
            raised[row, place] = 1
        return raised, [_forms(table, name, held) for name, held in levels.items()]

    (counts, forms), shown = site.together(
        lambda: site.sum(Release("reading flags", "counts", exact="it counts sites, and not rows"), flags),
        lambda: site.gather(Release("reading notices", "own figures"), own),
    )

    def told(doubt: Doubt, place: int) -> str:
        row = _DOUBTS.index(doubt)
        if site.count == 1 or table.settings.sites:
            return sentence(doubt, columns[place])
        named = [name for name, found in shown.items() if found and [row, place] in found]
        return sentence(doubt, columns[place], _where(named, int(counts[row, place])))

    stopping, warnings = [], []
    for doubt, sites in zip(Doubt, counts, strict=True):
        places = []
        for place in np.flatnonzero(sites).tolist():
            if _falsifies(doubt, columns[place], subject):
                vouch = argument(escaped(columns[place]))
                stopping.append(f"{told(doubt, place)} If it is read as it was meant, add --real {vouch}.")
            else:
                places.append(place)
        warnings += [told(doubt, place) for place in places[:_MOST_OF_A_KIND]]
        if len(places) > _MOST_OF_A_KIND:
            warnings[-1] += f" The same holds for {listing(columns[place] for place in places[_MOST_OF_A_KIND:])}."
    within = {columns[place] for place in np.flatnonzero(counts[_DOUBTS.index(Doubt.ZEROS)])}
    split = [name for name, held in zip(levels, forms, strict=True) if held.all(axis=0).any() and name not in within]
    if split:
        warnings.append(
            f"Some sites write a code of {listing(split)} with zeros that others leave off, as in 007 and 7 or 1.10 "
            "and 1.1, and the two are read as one. If they differ, give each a name of its own with --recode."
        )
    return ReadingDoubts(tuple(stopping), tuple(warnings))


def _falsifies(doubt: Doubt, name: str, subject: Subject) -> bool:
    """Whether the run's figures rest on the doubtful reading. As numbers, 007 and 7 are the same beyond doubt."""
    if doubt not in FALSIFYING:
        return False
    if name in subject.constant:  # which it may be only because of that reading
        return subject.reports_features
    column = next((each for each in subject.columns if name_key(each.name) == name_key(name)), None)
    return column is not None and column.decisive and not (doubt == Doubt.ZEROS and column.is_number)


def _forms(table: Table, name: str, levels: Sequence[str]) -> Integers:
    """Whether this site writes each level plainly, and whether with extra zeros. Its shape is (2, levels)."""
    held = np.zeros((2, len(levels)), np.int64)
    figures = {level: place for place, level in enumerate(levels) if level.lstrip("-").replace(".", "").isdigit()}
    if not figures:
        return held
    _, texts = distinct(table.as_written(name))
    for text in texts:
        if value_key(text) in figures:
            has_zeros = bool(padding(text.rstrip("."), coded=True))
            held[int(has_zeros), figures[value_key(text)]] = 1
    return held


def _where(named: list[str], count: int) -> str:
    if len(named) < count:
        return f" at {counted(count, 'site')}"
    return f" at {'site' if count == 1 else 'sites'} {listing(named, 5)}"
