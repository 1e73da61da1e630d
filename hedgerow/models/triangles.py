"""Symmetric matrices travel as their lower triangles, at half the size."""

import math

import numpy as np

from hedgerow.records import Floats


def triangle_of(matrix: Floats) -> Floats:
    """Row by row, so that it ends with the matrix's last row."""
    return np.asarray(matrix[np.tri(len(matrix), dtype=bool)])


def symmetric(triangle: Floats) -> Floats:
    """The matrix with this lower triangle."""
    size = math.isqrt(2 * len(triangle))
    lower, matrix = np.tri(size, dtype=bool), np.empty((size, size))
    matrix[lower] = matrix.T[lower] = triangle
    return matrix
