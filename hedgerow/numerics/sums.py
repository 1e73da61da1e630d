"""Adding up chunks and payloads. Symmetric matrices travel as their lower triangles, at half the size."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.numerics.threads import matmul
from hedgerow.storage.records import Floats, Integers, join, split

T = TypeVar("T")


def triangle_of(matrix: Floats) -> Floats:
    """Row by row, so that it ends with the matrix's last row."""
    return np.asarray(matrix[np.tri(len(matrix), dtype=bool)])


def symmetric(triangle: Floats) -> Floats:
    """The matrix with this lower triangle."""
    size = math.isqrt(2 * len(triangle))
    lower, matrix = np.tri(size, dtype=bool), np.empty((size, size))
    matrix[lower] = matrix.T[lower] = triangle
    return matrix


def add(left: T, right: T) -> T:
    """The sum of two payloads of one form."""
    skeleton, arrays = split(left, numbers_too=True)
    others = split(right, numbers_too=True)[1]
    return cast(T, join(skeleton, [array + other for array, other in zip(arrays, others, strict=True)]))


def add_up(terms: Iterable[T]) -> T:
    """The sum of one or more payloads of one form."""
    return reduce(add, terms)


def gram_triangle(means: Floats, variances: Floats | None = None) -> Floats:
    """The lower triangle of E X'X, which ends with its last row, for rows X with independent errors."""
    gram = matmul(means.T, means)
    if variances is not None:
        gram[np.diag_indices_from(gram)] += variances.sum(axis=0)
    return triangle_of(gram)


def sum_by(cells: Integers, values: ArrayLike, size: int) -> Floats:
    # With no rows bincount answers in integers, and sites must agree on types.
    return np.bincount(cells, values, size).astype(np.float64)
