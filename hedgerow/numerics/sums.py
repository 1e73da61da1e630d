"""Adding up chunks and payloads. Symmetric matrices travel as their lower triangles, at half the size."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.numerics.threads import matmul
from hedgerow.storage.records import Floats, Integers, join, split

T = TypeVar("T")
_HIGH_PART, _LARGEST_TERM = 2.0**44, 2.0**46


def triangle_of(matrix: Floats) -> Floats:
    """Lists a matrix's lower triangle row by row, so that it ends with the last row."""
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
    """Adds up the values in each of this many cells."""
    # With no rows bincount answers in integers, and sites must agree on types.
    return np.bincount(cells, values, size).astype(np.float64)


def widened(payload: Any, scale: float = 1.0, once: bool = False) -> Any:
    """A payload of floats in a form that a masked sum always has room for. `narrowed` reads its total.

    Each scaled number travels as a high and a low part, or else `once`. What would still not fit, such as the loss of a
    step that overflowed, becomes the most that does.

    >>> narrowed(add(widened([3e20, 0.5]), widened([1e20, 0.25])))
    [4e+20, 0.75]
    """
    skeleton, arrays = split(payload, numbers_too=True)
    most = _LARGEST_TERM * (1 if once else _HIGH_PART)
    values = [np.clip(np.nan_to_num(array * scale, nan=most), -most, most) for array in arrays]
    if once:
        return join(skeleton, list(map(np.asarray, values)))
    highs = [np.trunc(each / _HIGH_PART) for each in values]
    lows = [each - high * _HIGH_PART for each, high in zip(values, highs, strict=True)]
    return [join(skeleton, list(map(np.asarray, part))) for part in (highs, lows)]


def narrowed(total: Any, scale: float = 1.0, once: bool = False) -> Any:
    """Undo `widened`."""
    skeleton, arrays = split(total if once else total[1], numbers_too=True)
    highs = list(map(np.zeros_like, arrays)) if once else split(total[0], numbers_too=True)[1]
    return join(
        skeleton, [np.asarray((low + high * _HIGH_PART) / scale) for low, high in zip(arrays, highs, strict=True)]
    )
