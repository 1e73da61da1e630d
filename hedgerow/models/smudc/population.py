"""The Gaussian from which the true rows come, and what it says about a noisy row."""

import numpy as np

from hedgerow.models.smudc.readings import Readings
from hedgerow.records import Floats, record

LEAST_SIGNAL = 0.05  # of a column's observed variance, however much of it is said to be noise
LEAST_EIGENVALUE = 0.05  # of the correlation matrix
USELESS_VARIANCE = 100.0


def population_sums(readings: Readings) -> tuple[Floats, Floats, Floats, Floats]:
    """Moments of every pair of inputs. A cell counts by its reliability, so a missing one does not count."""
    reliability = 1 / (1 + readings.variances)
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
    def from_sums(weight: Floats, first: Floats, second: Floats, noise: Floats) -> "Population":
        """The observed covariance less the noise, made positive definite."""
        mean = np.diag(first) / np.maximum(np.diag(weight), 1e-6)
        cross = first * mean
        weight_or_one = np.maximum(weight, 1.0)
        observed = (second - cross - cross.T + weight * np.outer(mean, mean)) / weight_or_one
        signal = observed - noise / weight_or_one
        variances = np.maximum(np.diag(signal), LEAST_SIGNAL * np.diag(observed)) + 1e-4
        np.fill_diagonal(signal, variances)
        units = np.sqrt(np.outer(variances, variances))
        eigenvalues, axes = np.linalg.eigh(signal / units)
        # A negative eigenvalue shows how large the estimate's error is. Smaller ones than that cannot be trusted.
        floor = max(LEAST_EIGENVALUE, -eigenvalues[0])
        return Population(mean, (axes / np.maximum(eigenvalues, floor)) @ axes.T / units)

    def draw(self, count: int, spread: float, rng: np.random.Generator) -> Floats:
        """Synthetic rows, with the population's covariance times `spread` squared."""
        root = np.linalg.cholesky(self.precision)
        drawn: Floats = self.mean + spread * np.linalg.solve(root.T, rng.standard_normal((len(self.mean), count))).T
        return drawn

    def posterior(self, readings: Readings) -> Readings:
        """Each true row's mean and variances, given its reading.

        With noise covariance T and precision K, the covariance is C = (I + T K)^-1 T and the mean x - C K (x - mean).
        Both change only the uncertain inputs, so only their block is solved.
        """
        values, variances = readings.values.copy(), np.zeros(readings.variances.shape)
        surprise = (values - self.mean) @ self.precision if readings.variances.any() else values
        for rows, inputs, _ in readings.patterns():
            noise, cells = readings.covariance(rows[0], inputs), np.ix_(rows, inputs)
            covariance = np.linalg.solve(np.eye(len(inputs)) + noise @ self.precision[np.ix_(inputs, inputs)], noise)
            values[cells] -= surprise[cells] @ covariance.T
            variances[cells] = np.maximum(np.diag(covariance), 0)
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
        values, variances = (
            np.where(useless, self.mean, readings.values),
            np.where(useless, typical, readings.variances),
        )
        return Readings(values, variances, covariances)
