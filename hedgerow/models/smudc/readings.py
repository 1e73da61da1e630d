"""Rows as Gaussians (eq 8), in standard units."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hedgerow.data.encoding import MISSING, Rows, input_columns, standardise
from hedgerow.data.schema import Schema
from hedgerow.records import Booleans, Floats, Integers

UNKNOWN = 1e10  # the variance of a missing cell: infinite in effect, yet safe in arithmetic
FURTHEST = 5.0  # standard deviations from a column's centre


@dataclass(frozen=True)
class Readings:
    """Each row's inputs and their variances. `covariances` adds the terms off the diagonal, for the numeric inputs."""

    values: Floats
    variances: Floats
    covariances: Floats | None = None

    def __getitem__(self, rows: Booleans) -> "Readings":
        return Readings(
            self.values[rows], self.variances[rows], None if self.covariances is None else self.covariances[rows]
        )

    def patterns(self) -> Iterator[tuple[Integers, Integers, Floats]]:
        """The uncertain rows, grouped by covariance: the rows, their uncertain inputs, and those inputs' variances.

        One noise level is then one pattern, and costs no more than a matrix product.
        """
        alike = defaultdict(list)
        for row in np.flatnonzero(self.variances.any(axis=1)).tolist():
            beside = b"" if self.covariances is None else self.covariances[row].tobytes()
            alike[self.variances[row].tobytes() + beside].append(row)
        for rows in alike.values():
            inputs = np.flatnonzero(self.variances[rows[0]])
            yield np.array(rows), inputs, self.variances[rows[0], inputs]

    def covariance(self, row: int, inputs: Integers) -> Floats:
        """One row's covariance matrix over some inputs, given in increasing order."""
        matrix = np.diag(self.variances[row, inputs])
        if self.covariances is not None:
            numeric = inputs[inputs < self.covariances.shape[1]]
            matrix[: len(numeric), : len(numeric)] += self.covariances[row][np.ix_(numeric, numeric)]
        return matrix


def read(schema: Schema, rows: Rows, column_deviations: Floats) -> Readings:
    """A cell's own deviation, or else its column's. A missing cell is infinitely uncertain."""
    values = np.clip(standardise(schema, rows), -FURTHEST, FURTHEST)
    scales = np.array([column.scale for column in schema.numeric])
    stated = np.zeros_like(rows.numbers) if rows.deviations is None else rows.deviations
    if rows.covariances is not None:
        diagonal = np.einsum("nii->ni", rows.covariances)
        stated = np.where(diagonal > 0, np.sqrt(np.abs(diagonal)), stated)
    deviations = np.where(stated > 0, stated, column_deviations)
    unknown = np.isnan(rows.numbers) | (deviations >= np.sqrt(UNKNOWN) * scales)

    variances = np.zeros(values.shape)
    variances[:, : len(scales)] = np.where(unknown, UNKNOWN, (np.where(unknown, 0, deviations) / scales) ** 2)
    sources = np.array(input_columns(schema))
    for codes, column in zip(rows.codes.T, schema.categorical, strict=True):
        if not column.missing:  # otherwise, being missing is one of the column's levels
            variances[np.ix_(codes == MISSING, sources == column.name)] = UNKNOWN

    if rows.covariances is None:
        return Readings(values, variances)
    kept = ~(unknown[:, :, None] | unknown[:, None, :] | np.eye(len(scales), dtype=bool))
    beside = np.where(kept, rows.covariances, 0.0) / np.outer(scales, scales)
    return Readings(values, variances, beside if beside.any() else None)
