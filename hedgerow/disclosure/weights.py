"""Tell whether one person's sampling weight outweighs all the others' in a set of rows.

Weights are put in classes, each twice as heavy as the last. For each class, the sites count the people who reach it,
and the people who could *balance* one of them: those of half its weight or more count in full, and lighter ones by
their squares. Fewer of those than the floor leave the heaviest with about `DOMINANCE` times the others' squares.
"""

import numpy as np
import pandas as pd

from hedgerow.disclosure.floor import Floor, Groups
from hedgerow.storage.records import Booleans, Floats, Integers

HEAVIEST = 2.0**20  # times the usual weight, up to which there are classes
_CLASSES = 2.0 ** np.arange(-20, 20)


def count_by_weight(weights: Floats, groups: Groups) -> Integers:
    """Count the people who reach each class, and those who balance it, as (2, classes). Sites' counts can be added.

    Parameters
    ----------
    weights
        Those of the rows in the set, over the usual weight.
    groups
        Each of those rows' group, if the run has groups. A group weighs what its heaviest row does.
    """
    if groups is not None:
        weights = np.asarray(pd.Series(weights).groupby(groups).max(), np.float64)
    ordered = np.sort(weights)
    reaching = len(ordered) - np.searchsorted(ordered, [0, *_CLASSES[1:]])
    lighter = np.searchsorted(ordered, _CLASSES / 2)
    squares = np.append(0, np.cumsum(ordered**2))[lighter]
    return np.array([reaching, len(ordered) - lighter + squares // (_CLASSES / 2) ** 2], np.int64)


def is_outweighed(counts: Integers, floor: Floor) -> Booleans:
    """Say which sets have a person whom too few others balance, from totals of shape (..., 2, classes).

    >>> sets = [[1, 1, 2, 3], [1, 1, 2, 30], [30, *[1] * 200]]
    >>> is_outweighed(np.array([count_by_weight(np.array(each, float), None) for each in sets]), Floor(3)).tolist()
    [False, True, False]
    """
    reaching, balancing = np.moveaxis(counts, -2, 0)
    return np.asarray(((reaching > 0) & floor.is_small(np.maximum(balancing, 1))).any(axis=-1))
