"""Rows as Gaussians in standard units (eq 8), and the population from which the true rows come."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hedgerow.data.encoding import MISSING, Rows, input_columns, standardise
from hedgerow.data.schema import Schema
from hedgerow.storage.records import Booleans, Floats, Integers, record

UNKNOWN = 1e10  # the variance of a missing cell: infinite in effect, yet safe in arithmetic
FURTHEST = 5.0  # standard deviations from a column's centre
LEAST_SIGNAL = 0.05  # of a column's observed variance, however much of it is said to be noise
LEAST_EIGENVALUE = 0.05  # of the correlation matrix
USELESS_VARIANCE = 100.0
FEWEST_ALIKE = 8
MOST_BATCH_NUMBERS = 2**18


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

    def patterns(self) -> Iterator[tuple[Integers, Integers]]:
        """The uncertain rows in groups, with their uncertain inputs as (patterns, inputs).

        Rows that share a covariance are a group of one pattern, so one noise level costs no more than a matrix product.
        The others are grouped by how many of their inputs are uncertain, and have a pattern each.
        """
        alike, uncertain = defaultdict(list), self.variances > 0
        apart: dict[int, list[int]] = defaultdict(list)
        for row in np.flatnonzero(uncertain.any(axis=1)).tolist():
            beside = b"" if self.covariances is None else self.covariances[row].tobytes()
            alike[self.variances[row].tobytes() + beside].append(row)
        counts = uncertain.sum(axis=1).tolist()
        for rows in alike.values():
            if len(rows) < FEWEST_ALIKE:
                apart[counts[rows[0]]] += rows
            else:
                yield np.array(rows), np.flatnonzero(uncertain[rows[0]])[None]
        for count, rows in apart.items():
            batches = min(len(rows) * count**2 // MOST_BATCH_NUMBERS + 1, len(rows))
            for part in np.array_split(np.array(rows), batches):
                yield part, np.nonzero(uncertain[part])[1].reshape(len(part), count)

    def noise(self, rows: Integers, inputs: Integers) -> Floats:
        """The covariance matrix of each of a group's patterns, over its uncertain inputs."""
        first = rows[: len(inputs), None]
        matrices: Floats = self.variances[first, inputs][:, None] * np.eye(inputs.shape[1])
        if self.covariances is not None:
            numeric = inputs < self.covariances.shape[1]
            places = inputs * numeric
            beside = self.covariances[first[..., None], places[..., None], places[:, None]]
            matrices += beside * (numeric[..., None] & numeric[:, None])
        return matrices


def read(schema: Schema, rows: Rows, column_deviations: Floats) -> Readings:
    """Reads rows with each cell's own deviation, or else its column's. A missing cell is infinitely uncertain."""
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


def population_sums(readings: Readings, weights: Floats | float = 1.0) -> tuple[Floats, Floats, Floats, Floats]:
    """Weighted moments of every pair of inputs. A cell counts by its reliability, so a missing one does not count."""
    reliability = np.sqrt(np.reshape(weights, (-1, 1))) / (1 + readings.variances)
    weighted = reliability * readings.values
    noise = np.diag((reliability**2 * readings.variances).sum(axis=0))
    if readings.covariances is not None:
        count = readings.covariances.shape[1]
        numeric = reliability[:, :count]
        noise[:count, :count] += np.einsum("ni,nij,nj->ij", numeric, readings.covariances, numeric)
    return reliability.T @ reliability, weighted.T @ reliability, weighted.T @ weighted, noise


@record(stored="Population")
class Population:
    """The mean and the inverse covariance of the inputs without their noise."""

    mean: Floats
    precision: Floats

    @staticmethod
    def from_sums(weight: Floats, first: Floats, second: Floats, noise: Floats, error: float = 0.0) -> "Population":
        """The observed covariance less the noise, made positive definite. `error` is the sd of each sum's own noise."""
        weight, second, noise = ((each + each.T) / 2 for each in (weight, second, noise))
        mean = np.diag(first) / np.maximum(np.diag(weight), 1e-6 + 3 * error)
        cross = first * mean
        weight_or_one = np.maximum(weight, 1 + 3 * error)
        observed = (second - cross - cross.T + weight * np.outer(mean, mean)) / weight_or_one
        signal = observed - noise / weight_or_one
        least = np.maximum(LEAST_SIGNAL * np.diag(observed), 2 * error / np.diag(weight_or_one))
        variances = np.maximum(np.diag(signal), least) + 1e-4
        np.fill_diagonal(signal, variances)
        units = np.sqrt(np.outer(variances, variances))
        eigenvalues, axes = np.linalg.eigh(signal / units)
        # A negative eigenvalue shows how large the estimate's error is. Smaller ones than that cannot be trusted.
        lowest = max(LEAST_EIGENVALUE, -eigenvalues[0])
        return Population(mean, (axes / np.maximum(eigenvalues, lowest)) @ axes.T / units)

    def draw(self, count: int, spread: float, rng: np.random.Generator) -> Floats:
        """Synthetic rows, with the population's covariance times `spread` squared."""
        root = np.linalg.cholesky(self.precision)
        return np.asarray(self.mean + spread * np.linalg.solve(root.T, rng.standard_normal((len(self.mean), count))).T)

    def posterior(self, readings: Readings) -> Readings:
        """Each true row's mean and variances, given its reading.

        With noise covariance T and precision K, the covariance is C = (I + T K)^-1 T and the mean x - C K (x - mean).
        Both change only the uncertain inputs, so only their block is solved.
        """
        values, variances = readings.values.copy(), np.zeros(readings.variances.shape)
        surprise = (values - self.mean) @ self.precision if readings.variances.any() else values
        for rows, inputs in readings.patterns():
            noise, cells = readings.noise(rows, inputs), (rows[:, None], inputs)
            precision = self.precision[inputs[..., None], inputs[:, None]]
            covariance = np.linalg.solve(np.eye(inputs.shape[1]) + noise @ precision, noise)
            shifts = surprise[cells].reshape(len(inputs), -1, inputs.shape[1]) @ covariance.swapaxes(1, 2)
            values[cells] -= shifts.reshape(len(rows), -1)
            variances[cells] = np.maximum(np.diagonal(covariance, axis1=1, axis2=2), 0)
        return Readings(values, variances)

    def fill(self, readings: Readings) -> Readings:
        """The readings as stated, except that a useless cell, which would zero every kernel, becomes a typical one."""
        useless = readings.variances > USELESS_VARIANCE
        if not useless.any():
            return readings
        covariances = readings.covariances
        if covariances is not None:
            kept = ~useless[:, : covariances.shape[1]]
            covariances = covariances * kept[:, :, None] * kept[:, None, :]
        typical = np.diag(np.linalg.inv(self.precision))
        values = np.where(useless, self.mean, readings.values)
        return Readings(values, np.where(useless, typical, readings.variances), covariances)
