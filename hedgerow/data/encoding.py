"""A site's rows in the schema's terms, and the plain numeric inputs that models start from."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hedgerow.data.cells import name_key
from hedgerow.data.schema import Schema
from hedgerow.storage.records import AnyArray, Floats

MISSING = -1
OTHER = -2
CHUNK_ROWS = 4096


@dataclass(frozen=True)
class Rows:
    """Raw `numbers` (NaN where missing) and level `codes`, with the numbers' uncertainty where it was stated."""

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
        """Consecutive parts, each with its place. No rows give one empty part."""
        for start in range(0, max(len(self), 1), size):
            place = slice(start, start + size)
            yield place, self[place]


def clipped(schema: Schema, rows: Rows) -> Floats:
    """The numbers within their agreed range, with missing cells at the centre."""
    low, high, centre = np.array([(c.low, c.high, c.centre) for c in schema.numeric]).reshape(-1, 3).T
    return np.where(np.isnan(rows.numbers), centre, np.clip(rows.numbers, low, high))


def indicators(schema: Schema, rows: Rows) -> Floats:
    """A flag for each numeric column that has missing cells, then each categorical column's one-hot levels."""
    blocks = [np.isnan(rows.numbers[:, [column.missing > 0 for column in schema.numeric]])]
    for codes, column in zip(rows.codes.T, schema.categorical, strict=True):
        flagged = [*range(len(column.levels)), *[MISSING] * (column.missing > 0)]
        blocks.append(codes[:, None] == np.array(flagged))
    return np.hstack(blocks).astype(np.float64)


def standardise(schema: Schema, rows: Rows) -> Floats:
    """Numbers with mean 0 and variance 1, then the indicators."""
    centre, scale = np.array([(c.centre, c.scale) for c in schema.numeric]).reshape(-1, 2).T
    return np.hstack([(clipped(schema, rows) - centre) / scale, indicators(schema, rows)])


def min_max(schema: Schema, rows: Rows) -> Floats:
    """Numbers from 0 to 1, then the indicators."""
    low, span = np.array([(c.low, c.high - c.low or 1.0) for c in schema.numeric]).reshape(-1, 2).T
    return np.hstack([(clipped(schema, rows) - low) / span, indicators(schema, rows)])


def input_names(schema: Schema) -> list[str]:
    """A stable name for each input of `standardise` and `min_max`, whatever its letter case in the files."""
    return [name_key(name) for name, _ in _inputs(schema)]


def input_columns(schema: Schema) -> list[str]:
    """The name of the schema column behind each input."""
    return [column for _, column in _inputs(schema)]


def _inputs(schema: Schema) -> Iterator[tuple[str, str]]:
    yield from ((column.name, column.name) for column in schema.numeric)
    yield from ((f"{column.name} missing", column.name) for column in schema.numeric if column.missing)
    for column in schema.categorical:
        yield from ((f"{column.name}={level}", column.name) for level in column.levels)
        if column.missing:
            yield f"{column.name} missing", column.name
