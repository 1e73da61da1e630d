"""What a method is given at one site, and what it provides."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.storage.records import Integers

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
