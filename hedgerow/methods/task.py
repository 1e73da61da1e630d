"""What a method is given at one site, and what it provides."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.methods.site import Site
from hedgerow.models.predictor import Predictor
from hedgerow.records import Booleans, Integers

UNLABELLED = -1
INNER_FOLDS = 5


@dataclass(frozen=True)
class Task:
    """A site's rows under the agreed schema. `labels` has a column of class numbers for each target."""

    schema: Schema
    rows: Rows
    labels: Integers
    groups: NDArray[np.uint64] | None = None
    seed: int = 0

    @cached_property
    def hashes(self) -> NDArray[np.uint64]:
        """A seeded hash of each row's group, or else of its features: the same at whichever site holds the row."""
        if self.groups is not None:
            return self.groups
        hashes = np.full(len(self.rows), self.seed, dtype=np.uint64)
        for column in self.rows.numbers.T:
            # Single precision, so that the last digit of a saved number does not move its row to another fold.
            single = np.nan_to_num(np.clip(column, -1e38, 1e38), nan=3e38).astype(np.float32) + np.float32(0)
            hashes = hash_array(hashes ^ single.view(np.uint32))
        for codes in self.rows.codes.T:
            hashes = hash_array(hashes ^ codes.astype(np.uint32))
        return hashes

    @cached_property
    def inner_folds(self) -> Integers:
        """Folds for a method's own choices, such as its penalty."""
        return (hash_array(self.hashes) % np.uint64(INNER_FOLDS)).astype(np.int64)


class Forecast(NamedTuple):
    """What a method expects to need, known from the schema alone."""

    rounds: int
    bytes_per_site: int
    largest_message: int


class Method(Protocol):
    """The module `hedgerow.methods.<name>`."""

    def fit(self, site: Site, task: Task, settings: Any, trainings: list[Booleans]) -> list[Predictor]:
        """One predictor for each mask, which uses the labels of those rows alone and is the same at every site."""

    def forecast(self, schema: Schema, settings: Any, fits: int) -> Forecast:
        """The cost of that many fits, unmasked."""


def method_named(name: str) -> Method:
    """Import a method only when it runs, so that no other pays for its libraries."""
    return cast(Method, import_module(f"hedgerow.methods.{name}"))
