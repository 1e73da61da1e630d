"""Rows as the network's inputs, what the schema alone says about them, and random numbers tied to their names."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from pandas.util import hash_array

from hedgerow.data.cells import name_key
from hedgerow.data.encoding import Rows, clipped, indicators, input_columns, input_names, min_max
from hedgerow.data.schema import Numeric, Schema
from hedgerow.outcomes import kind_of
from hedgerow.storage.records import Floats, Integers, Singles

CHUNK_ROWS = 1024
CHUNK_CELLS = 2**22
# Two rows that differ in one category lie as far apart as two that differ by two deviations in one number.
FLAG_HEIGHT = 1.4
MOST_DEVIATIONS = 5.0
MADE_UP_ROWS = 512
MOST_LINED_INPUTS, LONGEST_LINE = 256, 16.0


@dataclass(frozen=True, eq=False)
class InputEncoding:
    """Turns rows into the network's inputs: the numbers, then the flags of `encoding.indicators`, and then the lines.

    A line is a number again, as its plain z-score, so that a linear outcome is fitted exactly. Classes have none.

    Attributes
    ----------
    schema
        The run's.
    scaling
        The key `inputs`.
    names
        Each input's name.
    column_names
        The names of the columns behind the inputs.
    column
        Each input's place among those.
    shares
        The share of the rows that have each flag.
    lines
        The place of each line's number among the numeric columns.
    """

    schema: Schema
    scaling: str
    names: list[str]
    column_names: list[str]
    column: Integers
    shares: Floats
    lines: Integers

    @property
    def numbers(self) -> int:
        """How many of the inputs are numbers."""
        return len(self.schema.numeric)

    @property
    def first_line(self) -> int:
        """The place of the first line. Only the link reads those."""
        return len(self.names) - len(self.lines)

    def encode(self, rows: Rows) -> Singles:
        """Encodes rows as an (inputs, rows) matrix."""
        if self.scaling == "min-max":
            return np.ascontiguousarray(min_max(self.schema, rows).T, dtype=np.float32)
        encoded = np.empty((len(self.names), len(rows)), np.float32)
        for place, values in enumerate(clipped(self.schema, rows).T):
            encoded[place] = _ranked(self.schema.numeric[place], values)
        encoded[self.numbers : self.first_line] = FLAG_HEIGHT * (indicators(self.schema, rows) - self.shares).T
        if len(self.lines):
            centre, scale, low, high = self._line_scales
            z_scores = (rows.numbers[:, self.lines].clip(low, high) - centre) / scale
            encoded[self.first_line :] = np.where(np.isnan(z_scores), 0, z_scores.clip(-LONGEST_LINE, LONGEST_LINE)).T
        return encoded

    @cached_property
    def _line_scales(self) -> Floats:
        """Each line's centre, scale and ends. It goes on past the agreed range, by half its width."""
        columns = (self.schema.numeric[place] for place in self.lines)
        return np.array([(c.centre, c.scale, (3 * c.low - c.high) / 2, (3 * c.high - c.low) / 2) for c in columns]).T

    @property
    def chunk_rows(self) -> int:
        """How many rows to encode at a time."""
        return min(CHUNK_ROWS, CHUNK_CELLS // len(self.names) + 1)

    def chunks(self, rows: Rows, chosen: Integers) -> Iterator[tuple[Singles, Integers]]:
        """The chosen rows, encoded a bounded number of cells at a time, with their places. None give one empty part."""
        size = self.chunk_rows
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
        return np.concatenate([np.ones(self.numbers), FLAG_HEIGHT**2 * flags, np.ones(len(self.lines))])


@lru_cache(maxsize=8)
def inputs_of(schema: Schema, scaling: str) -> InputEncoding:
    """The encoding of a table under this scaling."""
    counts = [column.missing for column in schema.numeric if column.missing]
    for column in schema.categorical:
        counts += [*column.counts]
        if column.missing:
            counts.append(column.missing)
    column_names, column_of = np.unique([name_key(name) for name in input_columns(schema)], return_inverse=True)
    # A site that trains alone counts fewer rows than the agreed columns do.
    rows = max([schema.rows, 1, *counts, *(c.counts.sum() + c.missing + c.other for c in schema.categorical)])
    names, lines = input_names(schema), [place for place, column in enumerate(schema.numeric) if len(column.knots) > 2]
    if kind_of(schema).has_levels or scaling == "min-max" or schema.most_features or len(names) > MOST_LINED_INPUTS:
        lines = []
    names, column_of = names + [f"{names[place]} (line)" for place in lines], np.append(column_of, column_of[lines])
    shares = np.array(counts) / rows
    return InputEncoding(schema, scaling, names, column_names.tolist(), column_of, shares, np.array(lines, np.int64))


def _ranked(column: Numeric, values: Floats) -> Floats:
    """The mean of the z-score and the standardised rank: spread out where rows crowd, yet still aware of gaps."""
    z_score = np.clip((values - column.centre) / column.scale, -MOST_DEVIATIONS, MOST_DEVIATIONS)
    return np.asarray((z_score + (np.interp(values, column.knots, column.ranks) - 0.5) * np.sqrt(12)) / 2)


@dataclass(frozen=True)
class Draws:
    """A stream of random numbers, the same at every site. `draws / "word"` is an independent stream.

    The numbers belong to a name, so that adding or dropping a column leaves the others' weights alone.
    """

    key: str

    def __truediv__(self, purpose: object) -> "Draws":
        return Draws(f"{self.key}/{purpose}")

    def uniform(self, count: int, names: Sequence[str] = ("",)) -> Floats:
        """A (count, names) matrix, strictly between 0 and 1."""
        digests = b"".join(hashlib.blake2b(f"{self.key}/{name}".encode(), digest_size=8).digest() for name in names)
        counters = hash_array(np.arange(count, dtype=np.uint64))[:, None] + np.frombuffer(digests, "<u8")
        bits = hash_array(counters.ravel()).reshape(counters.shape) >> np.uint64(12)
        return np.asarray((bits + 0.5) / 2.0**52)

    def normal(self, count: int, names: Sequence[str] = ("",)) -> Floats:
        """A (count, names) matrix of standard normals, by Box and Muller's transform."""
        radius = np.sqrt(-2 * np.log((self / "radius").uniform(count, names)))
        return np.asarray(radius * np.cos((2 * np.pi * (self / "angle").uniform(count, names)).astype(np.float32)))


def made_up_inputs(inputs: InputEncoding, draws: Draws) -> Singles:
    """Draws encoded rows in which each input follows its agreed distribution, as (inputs, rows)."""
    ranks = (draws / "made-up rows").uniform(MADE_UP_ROWS, inputs.names).T
    for place, own in enumerate(ranks[: inputs.first_line]):
        values, middles = inputs.knots(place)
        is_flag = place >= inputs.numbers
        own[:] = values[(own >= 2 * middles[0]).astype(int)] if is_flag else np.interp(own, middles, values)
    ranks[inputs.first_line :] = ranks[inputs.lines]
    return ranks.astype(np.float32)
