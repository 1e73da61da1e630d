"""`--where` in a private run, where a criterion is understood from the codebook and tried on each cell by itself."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from hedgerow.data.cells import Column, value_key
from hedgerow.data.codebook import Entry
from hedgerow.data.criteria import Criterion
from hedgerow.data.dates import days_from_1970, parse_each_date
from hedgerow.data.notation import Conventions, parse_each_number
from hedgerow.errors import BadInput, listing
from hedgerow.storage.records import Booleans, Floats

_EQUALITIES = ("=", "==", "!=")
_LAST_DAY = 36_500  # from 1970: the hundred years in which a category's two-digit year lies end about then


def cell_test(criterion: Criterion, entry: Entry, conventions: Conventions) -> Callable[[Column], Booleans]:
    """Turn a criterion into a test of a column's cells. It sees no cell, so neither its meaning nor a refusal can.

    Parameters
    ----------
    criterion
        The comparison.
    entry
        What the codebook says of its column.
    conventions
        How the run's settings say that numbers and dates are written.

    Returns
    -------
    Callable
        It takes the column as the codebook reads it, unclipped, and never fails. A missing cell meets no criterion.

    Raises
    ------
    BadInput
        If the value is not of the column's type, or if nothing that the codebook allows could meet the criterion.
    """
    if entry.type == "category":
        verdicts = np.append(_categories_meeting(criterion, entry, conventions), False)  # the last is for missing cells
        return lambda column: verdicts[column.cat.codes.to_numpy()]
    limit = _limit(criterion, entry)
    if entry.range and not criterion.compare(np.array([*entry.range, np.clip(limit, *entry.range)]), limit).any():
        raise BadInput(f"Nothing within the column's range in the codebook meets --where {criterion.text!r}.")

    def test(column: Column) -> Booleans:
        values = column.to_numpy() if entry.type == "number" else days_from_1970(column.to_numpy("M8[s]"))
        return np.asarray(~np.isnan(values) & criterion.compare(values, limit))

    return test


def _categories_meeting(criterion: Criterion, entry: Entry, conventions: Conventions) -> Booleans:
    listed = f"The codebook lists {listing(entry.categories)}."
    if criterion.sign in _EQUALITIES:
        if value_key(criterion.value) not in entry.keys:
            raise BadInput(f"No category is the value in --where {criterion.text!r}. {listed}")
        verdicts = criterion.compare(np.array(entry.keys), value_key(criterion.value))
    else:
        verdicts = criterion.compare(*_in_order(criterion, entry, conventions))
    if not verdicts.any():
        raise BadInput(f"No category meets --where {criterion.text!r}. {listed}")
    return np.asarray(verdicts)


def _in_order(criterion: Criterion, entry: Entry, conventions: Conventions) -> tuple[Floats, float]:
    """The categories and the criterion's value, all as numbers or all as days."""
    categories = pd.Series(entry.categories, dtype="str")
    numbers = parse_each_number(categories, "", conventions, (-np.inf, np.inf))
    if not np.isnan(numbers).any():
        return numbers, _limit(criterion, Entry(type="number"))
    days = parse_each_date(categories, conventions.date_order, _LAST_DAY)
    if not np.isnan(days).any():
        return days, _limit(criterion, Entry(type="date", range=(0, _LAST_DAY)))
    raise BadInput(
        f"--where {criterion.text!r} needs an order, and the codebook's categories are neither all numbers nor all "
        f"dates. Use = or != with one of {listing(entry.categories)}."
    )


def _limit(criterion: Criterion, entry: Entry) -> float:
    """The criterion's value as a number, or as a day from 1970."""
    if entry.type == "number":
        value = pd.Series([criterion.value], dtype="str")
        limit = parse_each_number(value, entry.unit, Conventions("point"), (-np.inf, np.inf))[0]
        wanted, fits = "a number such as 18.5", "," not in criterion.value
    else:
        day = pd.to_datetime(pd.Series([criterion.value]), format="%Y-%m-%d", errors="coerce")
        limit = days_from_1970(day.to_numpy("M8[s]"))[0]
        wanted, fits = "a date such as 2024-01-31, since a private run reads no time of day", True
    if np.isnan(limit) or not fits:
        raise BadInput(f"--where {criterion.text!r} compares with {criterion.value!r}. It needs {wanted}.")
    return float(limit)
