"""From uncertain rows to features (eq 15 and 20), by Gaussian kernels.

The kernels sit on a codebook: vector quantisation from sums over cells (eq 1, 13 and 14). No row is ever a centre.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.models.smudc.kernels import kernel_variances, log_expected_kernels
from hedgerow.models.smudc.uncertainty import Population, Readings, read
from hedgerow.storage.records import Floats, Integers, record

LEAST_VARIANCE = 0.05  # of the mean variance within cells: an input may be constant in all of them
MEMBERSHIP_SCALE = 0.25
SHARPNESS = 4.0  # the default's memberships are the kernels of that scale to this power
SQUEEZE = 1.5  # at which a standard normal input keeps a variance of about 1


def nearest(centres: Floats, values: Floats) -> Integers:
    """Each row's cell."""
    # Rounded, so that a tie goes to the same centre whichever way the sums behind the centres were rounded.
    return np.asarray(np.round((centres**2).sum(axis=1) - 2 * values @ centres.T, 7).argmin(axis=1))


def cell_sums(centres: Floats, readings: Readings) -> tuple[Floats, Floats, Floats]:
    """Each cell's count, sum and expected sum of squares."""
    members = (nearest(centres, readings.values) == np.arange(len(centres))[:, None]).astype(np.float64)
    return members.sum(axis=1), members @ readings.values, members @ (readings.values**2 + readings.variances)


@record(stored="Codebook")
class Codebook:
    """Each cell's centre, its variances and its count of rows."""

    centres: Floats
    variances: Floats
    counts: Floats

    @staticmethod
    def from_sums(counts: Floats, sums: Floats, squares: Floats) -> "Codebook":
        """One step of Lloyd's algorithm."""
        rows = np.maximum(counts, 1)[:, None]
        centres = sums / rows
        return Codebook(centres, np.maximum(squares / rows - centres**2, 0), counts)

    def shrunk(self, pseudo_rows: float, roundness: float) -> "Codebook":
        """Draw each cell's variances towards those of all cells, and those by `roundness` towards their own mean."""
        counts = self.counts[:, None]
        pooled = (counts * self.variances).sum(axis=0) / max(counts.sum() - len(counts), 1)
        level = max(pooled.mean(), 1e-3)
        pooled = (1 - roundness) * pooled + (roundness + LEAST_VARIANCE) * level
        variances = (counts * self.variances + pseudo_rows * pooled) / (counts + pseudo_rows)
        return Codebook(self.centres, variances, self.counts)

    def split(self, wanted: int, least_rows: int, rng: np.random.Generator) -> Floats:
        """The centres, with new ones beside those of the most scattered cells that have rows to spare."""
        scatter = np.round(self.counts * self.variances.sum(axis=1), 6)
        parts, centres = np.ones(len(scatter)), list(self.centres)
        while len(centres) < wanted:
            gain = scatter / parts**2 * (self.counts >= least_rows * (parts + 1))
            if gain.max() <= 0:
                break
            cell = gain.argmax()
            parts[cell] += 1
            deviations = np.sqrt(np.round(self.variances[cell], 9))
            centres.append(self.centres[cell] + 0.1 * deviations * rng.standard_normal(len(deviations)))
        return np.array(centres)


@dataclass(frozen=True)
class Features:
    """Each row's expected features, and their variances unless every row is certain."""

    means: Floats
    variances: Floats | None

    def score_variances(self, weights: Floats) -> Floats | float:
        """The variance of each row's score under each column of weights."""
        return 0.0 if self.variances is None else self.variances @ weights**2


@record(stored="Beliefs")
class Beliefs:
    """How a row's cells and stated deviations become a Gaussian over its true values."""

    column_deviations: Floats
    population: Population
    published: bool

    def about(self, schema: Schema, rows: Rows) -> Readings:
        """The paper integrates over the reading itself, which counts its noise twice. The default infers the row."""
        readings = read(schema, rows, self.column_deviations)
        if self.published:
            return self.population.fill(readings)
        return squeeze_tails(schema, self.population.posterior(readings))


def squeeze_tails(schema: Schema, readings: Readings) -> Readings:
    """asinh(a (x - median)) of each number, so that a skewed column's tail does not decide every distance.

    A variance is scaled by the squared slope at the row's expected squared distance from the median.
    """
    medians = np.array([(np.interp(0.5, c.ranks, c.knots) - c.centre) / c.scale for c in schema.numeric])
    values, variances, numeric = readings.values.copy(), readings.variances, slice(len(medians))
    gaps = SQUEEZE * (values[:, numeric] - medians)
    values[:, numeric] = np.arcsinh(gaps)
    if variances.any():
        variances = variances.copy()
        variances[:, numeric] *= SQUEEZE**2 / (1 + gaps**2 + SQUEEZE**2 * variances[:, numeric])
    return Readings(values, variances)


def kernel_bank(codebook: Codebook, scales: int) -> tuple[Floats, Floats]:
    """The centres and widths of every cell's kernel at every scale, the narrowest first.

    Each scale is twice the last, and four are 0.25, 0.5, 1 and 2. They multiply the number of inputs, which is a
    typical squared distance within a cell.
    """
    factors = 2.0 ** (np.arange(scales) - scales / 2) * codebook.centres.shape[1]
    return np.tile(codebook.centres, (scales, 1)), np.vstack([factor * codebook.variances for factor in factors])


def raw_features(codebook: Codebook, scales: int, readings: Readings) -> Floats:
    """The expected kernels, then the inputs, then a one."""
    kernels = np.exp(log_expected_kernels(*kernel_bank(codebook, scales), readings))
    return np.column_stack([kernels, readings.values, np.ones(len(kernels))])


def memberships(codebook: Codebook, readings: Readings, published: bool) -> Floats:
    """How much each row belongs to each cell. The paper's is proportional to N(x; centre, variances + noise)."""
    if published:
        closeness = log_expected_kernels(codebook.centres, codebook.variances, readings)
        closeness -= np.log(codebook.variances).sum(axis=1) / 2
    else:
        widths = MEMBERSHIP_SCALE * codebook.centres.shape[1] * codebook.variances
        closeness = SHARPNESS * log_expected_kernels(codebook.centres, widths, readings)
    return np.asarray(softmax(closeness, axis=1))


@record(stored="FeatureMap")
class FeatureMap:
    """`basis` turns the raw features into centred ones, of which the last is still a one."""

    beliefs: Beliefs
    codebook: Codebook
    basis: Floats

    @property
    def scales(self) -> int:
        """How many kernels each cell has."""
        cells, inputs = self.codebook.centres.shape
        return int((len(self.basis) - inputs - 1) // cells)

    def scores(self, readings: Readings, weights: Floats) -> Floats:
        """Each row's expected score under each column of weights. It needs none of the features' variances."""
        return raw_features(self.codebook, self.scales, readings) @ (self.basis @ weights)

    def features(self, readings: Readings) -> Features:
        """The features of rows about which `beliefs` has been asked. As in the paper, they count as independent."""
        raw = raw_features(self.codebook, self.scales, readings)
        if not readings.variances.any():
            return Features(raw @ self.basis, None)
        centres, widths = kernel_bank(self.codebook, self.scales)
        spread = kernel_variances(centres, widths, readings, raw[:, : len(centres)])
        return Features(raw @ self.basis, np.hstack([spread, readings.variances]) @ self.basis[:-1] ** 2)
