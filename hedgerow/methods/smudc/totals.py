"""Adding up a site's chunks."""

from collections.abc import Iterable
from typing import Any, TypeVar, cast

import numpy as np

from hedgerow.cores import matmul
from hedgerow.models.triangles import triangle_of
from hedgerow.records import Floats

T = TypeVar("T", bound=tuple[Any, ...])


def add_up(terms: Iterable[T]) -> T:
    """The sum, place by place, of one or more tuples."""
    remaining = iter(terms)
    total: tuple[Any, ...] = next(remaining)
    for term in remaining:
        total = tuple(so_far + more for so_far, more in zip(total, term, strict=True))
    return cast(T, total)


def gram_triangle(means: Floats, variances: Floats | None = None) -> Floats:
    """The lower triangle of E X'X, which ends with its last row, for rows X with independent errors."""
    gram = matmul(means.T, means)
    if variances is not None:
        gram[np.diag_indices_from(gram)] += variances.sum(axis=0)
    return triangle_of(gram)
