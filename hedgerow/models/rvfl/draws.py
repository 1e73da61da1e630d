"""Random numbers that belong to a name, so that adding or dropping a column leaves the others' weights alone."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pandas.util import hash_array

from hedgerow.storage.records import Floats, Integers


@dataclass(frozen=True)
class Draws:
    """A stream of random numbers, the same at every site. `draws / "word"` is an independent stream."""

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

    def race(self, count: int, names: Sequence[str], weights: Floats) -> Floats:
        """Arrival times. The first k names of a row to arrive are a sample by weight, without replacement."""
        return np.asarray(-np.log(self.uniform(count, names)) / weights)

    def choice(self, count: int, names: Sequence[str], weights: Floats) -> Integers:
        """The places of `count` names, sampled by weight with replacement."""
        return np.asarray(self.race(count, names, weights).argmin(axis=1))

    def jitter(self, count: int) -> Floats:
        """Factors near one that settle ties, which rounding would otherwise settle by how the rows were split."""
        return np.asarray(1 + (self / "jitter").uniform(count)[:, 0] / 100)
