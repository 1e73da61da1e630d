"""Rows as the network's inputs, and what the schema alone says about those inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.encoding import Rows, clipped, indicators, input_columns, input_names, min_max
from hedgerow.data.schema import Numeric, Schema
from hedgerow.storage.records import Floats, Integers, Singles

CHUNK_ROWS = 1024
CHUNK_CELLS = 2**22
# Two rows that differ in one category lie as far apart as two that differ by two deviations in one number.
FLAG_HEIGHT = 1.4
MOST_DEVIATIONS = 5.0


@dataclass(frozen=True, eq=False)
class Inputs:
    """The numbers, then the flags of `encoding.indicators`. `column` numbers the table column behind each input."""

    schema: Schema
    scaling: str
    names: list[str]
    column_names: list[str]
    column: Integers
    shares: Floats

    @property
    def numbers(self) -> int:
        """How many of the inputs are numbers."""
        return len(self.schema.numeric)

    def encode(self, rows: Rows) -> Singles:
        """An (inputs, rows) matrix."""
        if self.scaling == "min-max":
            return np.ascontiguousarray(min_max(self.schema, rows).T, dtype=np.float32)
        encoded = np.empty((len(self.names), len(rows)), np.float32)
        for place, values in enumerate(clipped(self.schema, rows).T):
            encoded[place] = _ranked(self.schema.numeric[place], values)
        encoded[self.numbers :] = FLAG_HEIGHT * (indicators(self.schema, rows) - self.shares).T
        return encoded

    def chunks(self, rows: Rows, chosen: Integers) -> Iterator[tuple[Singles, Integers]]:
        """The chosen rows, encoded a bounded number of cells at a time, with their places. None give one empty part."""
        size = min(CHUNK_ROWS, CHUNK_CELLS // len(self.names) + 1)
        for start in range(0, max(len(chosen), 1), size):
            yield self.encode(rows[chosen[start : start + size]]), chosen[start : start + size]

    def knots(self, place: int) -> tuple[Floats, Floats]:
        """Increasing values that an input takes, with the mid-rank of each."""
        if place >= self.numbers:
            share = self.shares[place - self.numbers]
            values = np.array([0.0, 1.0])
            scaled = values if self.scaling == "min-max" else FLAG_HEIGHT * (values - share)
            return scaled, np.array([1 - share, 2 - share]) / 2
        column = self.schema.numeric[place]
        values = np.clip(column.knots, column.low, column.high)
        span = column.high - column.low or 1.0
        scaled = (values - column.low) / span if self.scaling == "min-max" else _ranked(column, values)
        distinct = np.diff(scaled, prepend=-np.inf) > 1e-5
        return scaled[distinct], column.ranks[distinct]

    @cached_property
    def variances(self) -> Floats:
        """Roughly, each input's variance."""
        flags = self.shares * (1 - self.shares) + 1e-6
        if self.scaling == "min-max":
            return np.concatenate([[(c.scale / (c.high - c.low or c.scale)) ** 2 for c in self.schema.numeric], flags])
        return np.concatenate([np.ones(self.numbers), FLAG_HEIGHT**2 * flags])


@lru_cache(maxsize=8)
def inputs_of(schema: Schema, scaling: str) -> Inputs:
    """The inputs of a table."""
    counts = [column.missing for column in schema.numeric if column.missing]
    for column in schema.categorical:
        counts += [*column.counts, *[column.missing] * (column.missing > 0)]
    column_names, column_of = np.unique([name_key(name) for name in input_columns(schema)], return_inverse=True)
    # A site that trains alone counts fewer rows than the agreed columns do.
    rows = max([schema.rows, 1, *counts, *(c.counts.sum() + c.missing + c.other for c in schema.categorical)])
    return Inputs(schema, scaling, input_names(schema), column_names.tolist(), column_of, np.array(counts) / rows)


def _ranked(column: Numeric, values: Floats) -> Floats:
    """The mean of the z-score and the standardised rank: spread out where rows crowd, yet still aware of gaps."""
    z_score = np.clip((values - column.centre) / column.scale, -MOST_DEVIATIONS, MOST_DEVIATIONS)
    return np.asarray((z_score + (np.interp(values, column.knots, column.ranks) - 0.5) * np.sqrt(12)) / 2)
