"""A site's rows in the schema's terms, and the plain numeric inputs that models start from."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hedgerow.data.cells import name_key
from hedgerow.data.schema import Schema
from hedgerow.storage.records import AnyArray, Floats

MISSING = -1  # the code of a missing cell
OTHER = -2  # the code of a value that is none of its column's levels
CHUNK_ROWS = 4096  # at a time, which bounds the memory that a wide matrix of features takes


@dataclass(frozen=True)
class Rows:
    """The features of some rows, in the schema's order of columns. Indexing it selects rows.

    Attributes
    ----------
    numbers
        The numeric columns as they were read, of shape (rows, numeric columns), with NaN where a cell is missing.
    codes
        Each cell's place among its column's levels, of shape (rows, categorical columns). A missing cell is -1, and a
        value that is none of the levels is -2.
    deviations
        The numbers' standard deviations, in the shape of `numbers`, if they were stated.
    covariances
        The covariances of the numbers' errors, of shape (rows, numeric columns, numeric columns), if they were stated.

    Examples
    --------
    >>> rows = Rows(np.array([[7.0], [np.nan]]), np.array([[1], [0]]))
    >>> len(rows), rows[np.array([True, False])].numbers.tolist()
    (2, [[7.0]])
    """

    numbers: Floats
    codes: NDArray[np.int32]
    deviations: Floats | None = None
    covariances: Floats | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: slice | AnyArray) -> "Rows":
        return Rows(
            self.numbers[index],
            self.codes[index],
            None if self.deviations is None else self.deviations[index],
            None if self.covariances is None else self.covariances[index],
        )

    def chunks(self, size: int = CHUNK_ROWS) -> Iterator[tuple[slice, "Rows"]]:
        """Yield the rows in consecutive parts, each with its place. No rows give one empty part."""
        for start in range(0, max(len(self), 1), size):
            place = slice(start, start + size)
            yield place, self[place]


def clipped(schema: Schema, rows: Rows) -> Floats:
    """Return the numbers within their agreed range, with missing cells at the centre."""
    low, high, centre = np.array([(c.low, c.high, c.centre) for c in schema.numeric]).reshape(-1, 3).T
    numbers: Floats = np.maximum(rows.numbers, low)
    np.minimum(numbers, high, out=numbers)
    np.copyto(numbers, centre, where=np.isnan(numbers))
    return numbers


def indicators(schema: Schema, rows: Rows) -> Floats:
    """Return a flag for each numeric column that has missing cells, then each categorical column's one-hot levels."""
    return _with_indicators(schema, rows, np.empty((len(rows), 0)))


def _with_indicators(schema: Schema, rows: Rows, numbers: Floats, ones: int = 0) -> Floats:
    """The numbers, the indicators and some columns of ones, written once into one matrix."""
    gaps = np.isnan(rows.numbers[:, [column.missing > 0 for column in schema.numeric]])
    levels = np.array([len(column.levels) for column in schema.categorical], np.int64)
    widths = levels + np.array([column.missing > 0 for column in schema.categorical], np.int64)
    first_flag, first_level = numbers.shape[1], numbers.shape[1] + gaps.shape[1]
    first_one = first_level + widths.sum()
    matrix = np.zeros((len(rows), first_one + ones))
    matrix[:, :first_flag] = numbers
    matrix[:, first_flag:first_level] = gaps
    matrix[:, first_one:] = 1

    codes = np.where(rows.codes == MISSING, levels, rows.codes).astype(np.int64)  # a missing cell follows the levels
    has_input = (codes >= 0) & (codes < widths)
    starts = first_level + np.cumsum(widths) - widths
    flat_places = np.arange(len(rows))[:, None] * matrix.shape[1] + starts + codes
    matrix.ravel()[flat_places[has_input]] = 1
    return matrix


def standardise(schema: Schema, rows: Rows, intercept: bool = False) -> Floats:
    """Turn rows into a matrix of numbers, with the same inputs at every site.

    First come the numeric columns, clipped to their agreed range and scaled to a network-wide mean of 0 and variance of
    1, with 0 for a missing cell. Then come a flag for each of them that has missing cells, and the one-hot categories.

    Parameters
    ----------
    schema
        The agreed columns.
    rows
        Rows under that schema.
    intercept
        Whether to add a last column of ones.

    Returns
    -------
    ndarray of shape (rows, inputs)
        `input_names` names its columns.

    Examples
    --------
    >>> from hedgerow.data.schema import Categorical, Numeric
    >>> dose = Numeric("dose", centre=5, scale=2, low=0, high=9, knots=np.zeros(1), ranks=np.zeros(1), missing=1)
    >>> ward = Categorical("ward", ("east", "north"), np.array([1, 1]), missing=0, other=0)
    >>> schema = Schema((dose,), (ward,), (), 2, {})
    >>> standardise(schema, Rows(np.array([[7.0], [np.nan]]), np.array([[1], [0]]))).tolist()
    [[1.0, 0.0, 0.0, 1.0], [0.0, 1.0, 1.0, 0.0]]
    """
    centre, scale = np.array([(c.centre, c.scale) for c in schema.numeric]).reshape(-1, 2).T
    numbers = clipped(schema, rows)
    numbers -= centre
    numbers /= scale
    return _with_indicators(schema, rows, numbers, ones=int(intercept))


def min_max(schema: Schema, rows: Rows) -> Floats:
    """Turn rows into a matrix as `standardise` does, but with each number scaled to run from 0 to 1."""
    low, span = np.array([(c.low, c.high - c.low or 1.0) for c in schema.numeric]).reshape(-1, 2).T
    return _with_indicators(schema, rows, (clipped(schema, rows) - low) / span)


def input_names(schema: Schema) -> list[str]:
    """Give a stable name to each input of `standardise` and `min_max`, whatever its letter case in the files.

    Parameters
    ----------
    schema
        The agreed columns.

    Examples
    --------
    >>> from hedgerow.data.schema import Categorical, Numeric
    >>> dose = Numeric("dose", centre=5, scale=2, low=0, high=9, knots=np.zeros(1), ranks=np.zeros(1), missing=1)
    >>> ward = Categorical("ward", ("east", "north"), np.array([1, 1]), missing=0, other=0)
    >>> schema = Schema((dose,), (ward,), (), 2, {})
    >>> input_names(schema)
    ['dose', 'dose missing', 'ward=east', 'ward=north']
    """
    return [name_key(name) for name, _ in _inputs(schema)]


def input_columns(schema: Schema) -> list[str]:
    """Return the name of the schema column behind each input."""
    return [column for _, column in _inputs(schema)]


def _inputs(schema: Schema) -> Iterator[tuple[str, str]]:
    yield from ((column.name, column.name) for column in schema.numeric)
    yield from ((f"{column.name} missing", column.name) for column in schema.numeric if column.missing)
    for column in schema.categorical:
        yield from ((f"{column.name}={level}", column.name) for level in column.levels)
        if column.missing:
            yield f"{column.name} missing", column.name
