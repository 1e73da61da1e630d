"""Adding up chunks and payloads. Symmetric matrices travel as their lower triangles, at half the size."""

import math
from collections.abc import Iterable
from typing import Any, TypeVar, cast

import numpy as np

from hedgerow.numerics.threads import matmul
from hedgerow.storage.records import Floats, join, split

P = TypeVar("P")
T = TypeVar("T", bound=tuple[Any, ...])


def triangle_of(matrix: Floats) -> Floats:
    """Row by row, so that it ends with the matrix's last row."""
    return np.asarray(matrix[np.tri(len(matrix), dtype=bool)])


def symmetric(triangle: Floats) -> Floats:
    """The matrix with this lower triangle."""
    size = math.isqrt(2 * len(triangle))
    lower, matrix = np.tri(size, dtype=bool), np.empty((size, size))
    matrix[lower] = matrix.T[lower] = triangle
    return matrix


def add(left: P, right: P) -> P:
    """The sum of two payloads of one form."""
    skeleton, arrays = split(left, numbers_too=True)
    others = split(right, numbers_too=True)[1]
    total: P = join(skeleton, [array + other for array, other in zip(arrays, others, strict=True)])
    return total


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
