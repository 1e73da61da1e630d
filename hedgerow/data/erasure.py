"""Tell whether a run's rules have erased a column at a site, so that its cells no longer hide the other sites'."""

import re

import numpy as np
import pandas as pd

from hedgerow.data import cells
from hedgerow.data.cells import Column, value_key
from hedgerow.storage.records import Integers

# With fewer cells than this apart from the commonest, a column's sums are nearly known. It is the default floor.
_FEWEST_VARYING = 3
_CODE = re.compile(r"-\d+|9+|88+")  # the usual ways to write a missing value as a number


def is_erased(before: Column, after_own: Column, after: Column) -> bool:
    """Say whether rules blank most of a column or make it constant.

    Rules that name this site also erase it if they join most of a measurement's values, or blank most of a category's
    cells. Blanking a code that fills most of a column erases nothing. Nor does making two classes of five.

    Parameters
    ----------
    before
        The column without the run's rules.
    after_own
        The column after the run's rules that name this site.
    after
        The column after all the run's rules.

    Examples
    --------
    >>> ages = pd.Series([40, 50, 60, 70, 80.0])
    >>> is_erased(ages, ages, ages.mask(ages > 40)), is_erased(ages, ages, ages.mask(ages > 70))
    (True, False)
    """
    held_before, held_after = _cells_by_value(before), _cells_by_value(after)
    informative = held_before.sum() - held_before.max(initial=0)
    is_blanked = 2 * held_after.sum() < informative
    varying_before, varying_after = _varying(held_before, len(before)), _varying(held_after, len(after))
    is_made_constant = varying_after < min(varying_before, _FEWEST_VARYING)
    held_after_own = _cells_by_value(after_own)
    if len(held_before) > cells.MOST_CODES:
        is_singled_out = 2 * len(held_after_own) < len(held_before)
    else:
        is_mostly_blanked = 2 * held_after_own.sum() < held_before.sum()
        is_singled_out = len(held_before) > 1 and is_mostly_blanked and not _is_mostly_a_code(before)
    return bool(is_blanked or is_made_constant or is_singled_out)


def _is_mostly_a_code(column: Column) -> bool:
    commonest = cells.words(column).value_counts().idxmax()
    return _CODE.fullmatch(value_key(commonest)) is not None


def _cells_by_value(column: Column) -> Integers:
    """Count the filled cells of each value, taking spellings such as 0 and 0.0 as one and markers as blank."""
    if column.dtype.kind in "iuf":
        return np.asarray(column.value_counts(), dtype=np.int64)
    counts = cells.words(column).value_counts()
    counts = counts[counts > 0]
    return np.asarray(counts.groupby(pd.Index(list(map(value_key, counts.index)))).sum(), dtype=np.int64)


def _varying(held: Integers, rows: int) -> int:
    """Count the cells that differ from the commonest, which may be blank."""
    blank = rows - held.sum()
    return int(rows - held.max(initial=blank))
