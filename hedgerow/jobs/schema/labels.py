"""Which labels a run uses.

Sums over all rows and sums over the labelled ones differ by the unlabelled rows. Where those are fewer than the floor,
a few more labels are set aside to stand among them. Rows are chosen by a hash of their cells, so that the choice does
not depend on which site holds them.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from pandas.util import hash_array

from hedgerow.data.copies import Copies, Hashes, find_copies
from hedgerow.data.rows import numbers_of
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Groups, count_units
from hedgerow.jobs.schema.numbers import Variable
from hedgerow.outcomes.task import hash_columns
from hedgerow.storage.records import Booleans, Integers

LOTS = 128  # the chance of a lot halves with every fourth


def given_labels(table: Table, targets: Sequence[str]) -> Booleans:
    """Which target cells are filled, as (targets, rows)."""
    return np.array([table.filled(name) for name in targets], bool).reshape(len(targets), len(table))


def count_labels(given: Booleans, groups: Groups) -> Integers:
    """For each target: the holders of an empty cell, the holders of a label, and the labelled rows."""
    return np.array([[*count_units(own.astype(np.int64), 2, groups), own.sum()] for own in given], np.int64).reshape(
        -1, 3
    )


def lots_of(table: Table, variables: Sequence[Variable], categories: Sequence[str], groups: Groups) -> Integers:
    """A lot for each row or group. High ones are rare."""
    if groups is None:
        words = (_words(table, name) for name in categories)
        groups = hash_columns((numbers_of(table, *each) for each in variables), words, len(table), table.settings.seed)
    chances = (hash_array(~groups) + 1.0) / 2.0**64
    return np.asarray(np.minimum(-4 * np.log2(chances), LOTS - 1), dtype=np.int64)


def copies_of(table: Table, variables: Sequence[Variable], categories: Sequence[str]) -> Copies:
    """Which rows are copies, by their features as the file has them."""
    numbers = [partial(numbers_of, table, *each) for each in variables if each[1] in ("", "date")]
    return find_copies(
        [*numbers, *(partial(_words, table, name) for name in categories)], len(table), table.settings.seed
    )


def _words(table: Table, name: str) -> Hashes:
    codes, keys = table.keys(name)
    return np.asarray(hash_array(np.array([*keys, ""], dtype=object))[codes])


def least_lot_set_aside(unit_counts: Integers, floor: int) -> int:
    """From the labelled holders of each lot. None is set aside if that would take many, as where rows repeat."""
    above = np.cumsum(unit_counts[::-1])[::-1]
    lot = max(int(np.count_nonzero(above >= floor)) - 1, 0)
    return lot if above[lot] <= min(8 * floor, above[0] / 4) else LOTS
