"""Adding up a site's chunks, and sending symmetric matrices at half the size."""

import math
from collections.abc import Iterable
from typing import Any, TypeVar, cast

import numpy as np

from hedgerow.cores import matmul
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
    triangle: Floats = gram[np.tri(len(gram), dtype=bool)]
    return triangle


def symmetric(triangle: Floats) -> Floats:
    """The matrix with this lower triangle."""
    size = math.isqrt(2 * len(triangle))
    lower, matrix = np.tri(size, dtype=bool), np.empty((size, size))
    matrix[lower] = matrix.T[lower] = triangle
    return matrix
