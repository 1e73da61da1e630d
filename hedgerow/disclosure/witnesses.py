"""Choose the rows from which a site answers a yes-or-no question about a column, in a run with `--where`.

Suppose that one patient lacks a cholesterol. Under `--where sick=yes`, the answer to "does any row lack one?" would
say whether he is sick. So whoever has a *rare cell* answers such a question whether or not the criteria keep him. A
cell is rare if fewer people than the floor hold its value in the site's file, or lack one as it does.

An answer may therefore be yes where the kept rows alone would give no. It is never no where they would give yes.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from hedgerow.data.cells import name_key
from hedgerow.data.criteria import criteria_of
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor, count_units
from hedgerow.storage.records import Booleans, Integers


def witnesses(table: Table, *columns: str) -> Table:
    """Give the rows that the criteria keep, and those that they leave out and that have a rare cell in these columns.

    A criterion on one of the columns themselves still applies, since the cell alone says who meets it.

    Examples
    --------
    >>> from hedgerow.data.criteria import included
    >>> from hedgerow.data.table import load_table
    >>> from hedgerow.settings import Settings
    >>> frame = pd.DataFrame({"sick": [1, 1, 0, 0, 0, 0], "ward": list("aabbbc")})
    >>> witnesses(included(load_table(frame, Settings(where=["sick=1"]))), "ward")["ward"].tolist()
    ['a', 'a', 'c']
    """
    if not table.excluded:
        return table
    whole, keys = table.whole(), {name_key(name) for name in columns if name in table}
    is_witness = np.zeros(len(whole), bool)
    for key in keys:
        is_witness |= _are_rare(whole, _codes(whole, key))
    is_witness[table.positions] = True
    eligible = whatever_else_is_asked(table, *columns)
    return replace(eligible, positions=eligible.positions[is_witness[eligible.positions]])


def whatever_else_is_asked(table: Table, *columns: str) -> Table:
    """Give the rows that the criteria keep, and then those that only criteria on other columns leave out."""
    if not table.excluded:
        return table
    others, keys = replace(table, positions=np.concatenate(table.excluded)), set(map(name_key, columns))
    for criterion in criteria_of(table):
        if name_key(criterion.column) in keys:
            others = others.take(np.flatnonzero(others.meets(criterion)))
    return replace(table, positions=np.concatenate([table.positions, others.positions]), excluded=())


def rare_gaps(table: Table, *columns: str) -> Booleans:
    """Mark the rows whose missing cell, in one of these columns, is rare and would show that the criteria keep them.

    Without `--where` there are none. Nor are there in a criterion's own column, where a missing cell meets nothing.
    """
    is_marked, asked = np.zeros(len(table), bool), {name_key(each.column) for each in criteria_of(table)}
    for name in columns if asked else ():
        if name in table and name_key(name) not in asked:
            whole = table.whole()
            is_marked |= _are_rare(whole, np.where(whole.filled(name), -1, 0))[table.positions]
    return is_marked


def with_rare_gaps(table: Table, *columns: str) -> Table:
    """Give the rows that the criteria keep, and those that they leave out and that `rare_gaps` marks."""
    others = replace(table, positions=np.concatenate([table.positions[:0], *table.excluded]))
    positions = np.concatenate([table.positions, others.positions[rare_gaps(others, *columns)]])
    return replace(table, positions=positions, excluded=())


def rows_beside_labels(table: Table) -> int:
    """Give a site's term of an exact count of rows that stands beside one of labels.

    It leaves out the rare rows without a label, or the two counts would say whether the criteria keep them.
    """
    targets = [name for name in table.settings.target if name in table]
    is_left_out = rare_gaps(table, *targets)
    for name in targets if is_left_out.any() else ():
        is_left_out &= ~table.filled(name)
    return len(table) - int(is_left_out.sum())


def _codes(whole: Table, key: str) -> Integers:
    """Number the distinct cells of a column from 0. A missing cell is one of them."""
    if whole.columns[key].dtype.kind == "O":
        return whole.keys(key)[0] + 1
    return np.asarray(pd.factorize(whole.columns[key])[0] + 1)


def _are_rare(whole: Table, codes: Integers) -> Booleans:
    """Say which rows have a code that few people share. A negative code is never rare."""
    groups, name = None, whole.settings.group
    if name and name in whole:  # not `groups_of`, which may refuse rows that the criteria leave out
        people = whole.keys(name)[0]
        groups = np.where(people < 0, len(whole) + np.arange(len(whole)), people).astype(np.uint64)
    counts = count_units(codes, int(codes.max(initial=0)) + 1, groups)
    return np.asarray((codes >= 0) & Floor(whole.settings.min_category_count).is_small(counts)[codes])
