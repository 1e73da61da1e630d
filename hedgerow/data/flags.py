"""Flags: columns such as a ticked box, which hold one value where they apply and are blank elsewhere."""

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.table import Table
from hedgerow.storage.records import Booleans

BLANK = "(left blank)"  # the level that a flag's blank cells form
_NO_TICK = {"n", "no", "false", "0", "unchecked"}  # a file that can say no leaves a cell blank for another reason


def holds_only_ticks(table: Table, name: str) -> bool:
    """Whether these rows have at most one value in a column: the number 1, or any word but a no.

    A file that has labels for several codes, or for an unknown one, could have given another answer.
    """
    labels = table.labels(name)
    if len(labels.by_code) > 1 or labels.no_answers:
        return False
    values = table.floats(name)
    if values is not None:
        return bool((np.isnan(values) | (values == 1)).all())
    if table.columns[name_key(name)].dtype.kind != "O":
        return False
    _, held = table.keys(name)
    return len(held) <= 1 and _NO_TICK.isdisjoint(held)


def noes(table: Table, name: str) -> int:
    """How many rows say no, in a column that has at most one other value."""
    values = table.floats(name)
    if values is not None:
        return int((values == 0).sum()) if np.isin(values[~np.isnan(values)], (0, 1)).all() else 0
    codes, held = table.keys(name)
    places = [place for place, key in enumerate(held) if key in _NO_TICK]
    return int(np.isin(codes, places).sum()) if len(held) <= len(places) + 1 else 0


def blanks(table: Table, name: str) -> Booleans:
    """Which cells the file leaves without a value. Those that a rule calls missing are not blank."""
    empty, key = ~table.filled(name), name_key(name)
    if key in table.remarks.absent:
        return np.zeros(len(table), bool)
    ruled_missing = table.remarks.ruled_missing.get(key)
    return empty if ruled_missing is None else empty & ~ruled_missing[table.positions]


def may_be_a_flag(table: Table, name: str) -> bool:
    """Whether these rows have both ticks and blanks in a column, and nothing else."""
    return holds_only_ticks(table, name) and bool(table.filled(name).any() and blanks(table, name).any())
