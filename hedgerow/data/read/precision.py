"""Numbers that were stored with fewer bits than a double, read as the decimals that their owner typed.

In single precision 1.2 is 1.20000005, which fails the criterion <=1.2. Each cell is judged by itself.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from hedgerow.data.cells import Column
from hedgerow.storage.records import AnyArray, Floats

_SURE_DIGITS = 6  # any decimal of so many digits survives single precision
_DOUBLE_DIGITS = 15


def from_single(column: Column) -> Column:
    """Convert single precision to the doubles with the same shortest spelling. Any other column is left as it is."""
    if column.dtype.kind != "f" or getattr(column.dtype, "itemsize", 8) != 4:
        return column
    return _like(column, _by_spelling(column.to_numpy(np.float32, na_value=np.nan)))


def from_widened(column: Column) -> Column:
    """Restore the short decimals of doubles that were once in single precision, as converting a file leaves them."""
    if column.dtype != np.float64:
        return column
    values = column.to_numpy(copy=True)
    with np.errstate(over="ignore", invalid="ignore"):
        exact = np.flatnonzero((values.astype(np.float32) == values) & (values % 1 > 0))
    meant = _by_spelling(values[exact].astype(np.float32))
    is_short = np.isclose(_rounded(meant, _SURE_DIGITS), meant, rtol=1e-14, atol=0)
    values[exact[is_short]] = meant[is_short]
    return _like(column, values)


def from_truncated(column: Column, length: int, is_transport: bool) -> Column:
    """Read SAS's numbers of under 8 bytes, which lose their last bits, as the shortest decimals that give them."""
    values = column.to_numpy(np.float64, copy=True)
    with np.errstate(invalid="ignore"):
        open_rows = np.flatnonzero(values % 1 > 0)
    for digits in range(1, _DOUBLE_DIGITS):
        sizes = np.abs(values[open_rows])
        exponents = np.frexp(sizes)[1]
        # A transport file has IBM's numbers: one byte for a power of 16, and the rest for the fraction.
        last_bit = 4 * np.ceil(exponents / 4) - 8 * (length - 1) if is_transport else exponents - (8 * length - 11)
        decimals = _rounded(sizes, digits)
        fits = (sizes <= decimals) & (decimals < sizes + 2.0**last_bit)
        values[open_rows[fits]] = np.copysign(decimals, values[open_rows])[fits]
        open_rows = open_rows[~fits]
    return _like(column, values)


def _by_spelling(singles: AnyArray) -> Floats:
    doubles = singles.astype(np.float64)
    with np.errstate(invalid="ignore"):
        fractions = doubles % 1 > 0  # whole numbers are exact already, and long ones would be rounded by spelling
    doubles[fractions] = pa.array(singles[fractions]).cast(pa.string()).cast(pa.float64()).to_numpy()
    return doubles


def _rounded(values: Floats, digits: int) -> Floats:
    """To so many significant digits, but never to tens."""
    scale = 10.0 ** np.clip(digits - 1 - np.floor(np.log10(np.abs(values))), 0, 300)
    return np.asarray(np.round(values * scale) / scale)


def _like(column: Column, values: Floats) -> Column:
    return pd.Series(values, index=column.index, name=column.name)
