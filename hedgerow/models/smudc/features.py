"""Turns uncertain rows into features (eq 15 and 20): the mean and variance of Gaussian kernels, in closed form.

The kernels sit on a codebook, which is vector quantisation from sums over cells (eq 1, 13 and 14). No row is ever a
centre. The closed forms are eq 18 and 19, corrected.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy.special import softmax

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.models.smudc.uncertainty import Population, Readings, read
from hedgerow.storage.records import Booleans, Floats, Integers, record

LEAST_VARIANCE = 0.05  # of the mean variance within cells: an input may be constant in all of them
MEMBERSHIP_SCALE = 0.25  # that of the narrowest of the usual kernels
SHARPNESS = 4.0  # the default's memberships are the kernels of that scale to this power
BLOCK_INPUTS = 32  # a row pays only for the blocks in which it is uncertain
DIGITS = 11  # to which a term is interpolated
SQUEEZE = 1.5  # at which a standard normal input keeps a variance of about 1


def nearest(centres: Floats, values: Floats) -> Integers:
    """Each row's cell."""
    # Rounded, so that a tie goes to the same centre whichever way the sums behind the centres were rounded.
    return np.asarray(np.round((centres**2).sum(axis=1) - 2 * values @ centres.T, 7).argmin(axis=1))


def cell_terms(centres: Floats, readings: Readings) -> tuple[Floats, Floats]:
    """Which rows each cell holds, and each row's gap from its cell's centre beside that gap's expected square."""
    cells = nearest(centres, readings.values)
    gaps = readings.values - centres[cells]
    return (cells == np.arange(len(centres))[:, None]).astype(np.float64), np.hstack(
        [gaps, gaps**2 + readings.variances]
    )


@record(stored="Codebook")
class CellCodebook:
    """Each cell's centre, its variances and its count of rows."""

    centres: Floats
    variances: Floats
    counts: Floats

    @staticmethod
    def from_sums(centres: Floats, counts: Floats, sums: Floats, error: float = 0.0) -> "CellCodebook":
        """One step of Lloyd's algorithm, from each cell's summed `cell_terms`, whose noise has the sd `error`."""
        counts = np.maximum(counts, 2 * error)
        shifts, squares = np.hsplit(sums / np.maximum(counts, 1)[:, None], 2)
        return CellCodebook(centres + shifts, np.maximum(squares - shifts**2, 0), counts)

    def shrunk(self, pseudo_rows: float, roundness: float) -> "CellCodebook":
        """Draw each cell's variances towards those of all cells, and those by `roundness` towards their own mean."""
        counts = self.counts[:, None]
        pooled = (counts * self.variances).sum(axis=0) / max(counts.sum() - len(counts), 1)
        level = max(pooled.mean(), 1e-3)
        pooled = (1 - roundness) * pooled + (roundness + LEAST_VARIANCE) * level
        variances = (counts * self.variances + pseudo_rows * pooled) / (counts + pseudo_rows)
        return CellCodebook(self.centres, variances, self.counts)

    def split(self, wanted: int, is_large: Callable[[Floats], Booleans], rng: np.random.Generator) -> Floats:
        """The centres, with new ones beside those of the most scattered cells that have rows to spare."""
        scatter = np.round(self.counts * self.variances.sum(axis=1), 6)
        parts, centres = np.ones(len(scatter)), list(self.centres)
        while len(centres) < wanted:
            gain = scatter / parts**2 * is_large(self.counts / (parts + 1))
            if gain.max() <= 0:
                break
            cell = gain.argmax()
            parts[cell] += 1
            deviations = np.sqrt(np.round(self.variances[cell], 9))
            centres.append(self.centres[cell] + 0.1 * deviations * rng.standard_normal(len(deviations)))
        return np.array(centres)

    def draw(self, count: int, rng: np.random.Generator) -> Readings:
        """Made-up rows, each from the Gaussian of a cell."""
        cells = rng.integers(len(self.counts), size=count)
        spread = np.sqrt(self.variances[cells]) * rng.standard_normal((count, self.centres.shape[1]))
        return Readings(self.centres[cells] + spread, np.zeros_like(spread))


@dataclass(frozen=True)
class ExpectedFeatures:
    """Each row's expected features, and their variances unless every row is certain."""

    means: Floats
    variances: Floats | None

    def score_variances(self, weights: Floats) -> Floats | float:
        """The variance of each row's score under each column of weights."""
        return 0.0 if self.variances is None else self.variances @ weights**2


@record(stored="Beliefs")
class Beliefs:
    """Says how a row's cells and stated deviations become a Gaussian over its true values.

    Attributes
    ----------
    column_deviations
        The deviation of each numeric column's cells that state none.
    population
        The distribution from which the true rows come.
    published
        Whether rows are read as the paper reads them.
    """

    column_deviations: Floats
    population: Population
    published: bool

    def about(self, schema: Schema, rows: Rows) -> Readings:
        """Gives each row's Gaussian.

        The paper integrates over the reading itself, which counts its noise twice. The default infers the true row.
        """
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


def kernel_bank(codebook: CellCodebook, scales: int) -> tuple[Floats, Floats]:
    """The centres and widths of every cell's kernel at every scale, the narrowest first.

    Each scale is twice the last, and four are 0.25, 0.5, 1 and 2. They multiply the number of inputs, which is a
    typical squared distance within a cell.
    """
    factors = 2.0 ** (np.arange(scales) - scales / 2) * codebook.centres.shape[1]
    return np.tile(codebook.centres, (scales, 1)), np.vstack([factor * codebook.variances for factor in factors])


def raw_features(codebook: CellCodebook, scales: int, readings: Readings) -> Floats:
    """The expected kernels, then the inputs, then a one."""
    kernels = np.exp(log_expected_kernels(*kernel_bank(codebook, scales), readings))
    return np.column_stack([kernels, readings.values, np.ones(len(kernels))])


def memberships(codebook: CellCodebook, readings: Readings, published: bool) -> Floats:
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
    """Turns rows' Gaussians into the features that the classifiers read.

    Attributes
    ----------
    beliefs
        What makes the Gaussians.
    codebook
        The cells on which the kernels sit.
    basis
        Turns the raw features into centred ones, of which the last is still a one.
    """

    beliefs: Beliefs
    codebook: CellCodebook
    basis: Floats

    @property
    def scales(self) -> int:
        """How many kernels each cell has."""
        cells, inputs = self.codebook.centres.shape
        return int((len(self.basis) - inputs - 1) // cells)

    def scores(self, readings: Readings, weights: Floats) -> Floats:
        """Each row's expected score under each column of weights. It needs none of the features' variances."""
        return raw_features(self.codebook, self.scales, readings) @ (self.basis @ weights)

    def features(self, readings: Readings) -> ExpectedFeatures:
        """The features of rows about which `beliefs` has been asked. As in the paper, they count as independent."""
        raw = raw_features(self.codebook, self.scales, readings)
        if not readings.variances.any():
            return ExpectedFeatures(raw @ self.basis, None)
        centres, widths = kernel_bank(self.codebook, self.scales)
        spread = kernel_variances(centres, widths, readings, raw[:, : len(centres)])
        return ExpectedFeatures(raw @ self.basis, np.hstack([spread, readings.variances]) @ self.basis[:-1] ** 2)


def log_expected_kernels(centres: Floats, widths: Floats, readings: Readings) -> Floats:
    """log E k for each row N(x, T) and each kernel k = exp(-(x - c)' S^-1 (x - c) / 2), with S = diag(widths).

    E k = det(I + S^-1 T)^(-1/2) exp(-(x - c)' (S + T)^-1 (x - c) / 2)
    """
    precisions, uncertain = 1 / widths, readings.variances > 0
    exponent = _distances(np.where(uncertain, 0, readings.values), centres, precisions)
    if uncertain.any():  # take out what the uncertain inputs added as zeros, and start their determinant
        exponent -= uncertain @ (centres**2 * precisions + np.log(widths)).T
    if readings.covariances is None:
        doubted = np.flatnonzero(uncertain.any(axis=0))
        for start in range(0, len(doubted), BLOCK_INPUTS):
            inputs = doubted[start : start + BLOCK_INPUTS]
            rows = np.flatnonzero(uncertain[:, inputs].any(axis=1))
            cells = np.ix_(rows, inputs)
            own = Readings(readings.values[cells], readings.variances[cells])
            exponent[rows] += _independent(own, centres[:, inputs], widths[:, inputs])
    else:
        for group, patterns in readings.patterns():
            for rows, inputs, noise in zip(
                np.split(group, len(patterns)), patterns, readings.noise(group, patterns), strict=True
            ):
                values = readings.values[np.ix_(rows, inputs)]
                exponent[rows] += _correlated(values, centres[:, inputs], widths[:, inputs], noise)
    return -exponent / 2


def kernel_variances(centres: Floats, widths: Floats, readings: Readings, means: Floats) -> Floats:
    """Var k = E k^2 - (E k)^2, where k^2 is the kernel of half the widths."""
    variances: Floats = np.maximum(np.exp(log_expected_kernels(centres, widths / 2, readings)) - means**2, 0)
    return variances * readings.variances.any(axis=1, keepdims=True)


def _distances(values: Floats, centres: Floats, precisions: Floats) -> Floats:
    scaled = centres * precisions
    return np.asarray(values**2 @ precisions.T - 2 * values @ scaled.T + np.einsum("kd,kd->k", centres, scaled))


def _independent(readings: Readings, centres: Floats, widths: Floats) -> Floats:
    """The sum of (x - c)^2 / (s + t) + log(s + t) over each row's uncertain inputs, as one matrix product.

    Each term is smooth in the cell's variance t. So it is computed at a few variances for each input, and every cell
    interpolates between those, in place of a division and a logarithm for every cell and kernel.
    """
    least, uncertain = widths.min(axis=0), readings.variances > 0
    shares, nodes = _interpolation(np.log(least + readings.variances), uncertain)
    totals = (widths - least)[..., None] + np.exp(nodes)
    values, near = readings.values[..., None], centres[..., None]
    by_row = np.stack([shares * values**2, shares * values, shares], axis=1)
    by_kernel = np.stack([1 / totals, -2 * near / totals, near**2 / totals + np.log(totals)], axis=1)
    return np.asarray(by_row.reshape(len(values), -1) @ by_kernel.reshape(len(centres), -1).T)


def _interpolation(places: Floats, counted: Booleans) -> tuple[Floats, Floats]:
    """Each cell's share in each node, which is 0 unless it is counted, and Chebyshev nodes over each column's range.

    As functions of log(least s + t), the terms have no singularity within pi of the real axis. The error then falls by
    a factor of exp(asinh(pi / radius)) with each node.
    """
    low, high = places.min(axis=0, where=counted, initial=np.inf), places.max(axis=0, where=counted, initial=-np.inf)
    middle, radius = (high + low) / 2, np.maximum((high - low) / 2, 1e-15)
    points = chebpts1(math.ceil(DIGITS * math.log(10) / math.asinh(math.pi / radius.max())))
    polynomials = chebvander(np.where(counted, places - middle, 0) / radius, len(points) - 1)
    shares = polynomials @ np.linalg.inv(chebvander(points, len(points) - 1))
    return shares * counted[..., None], middle[:, None] + radius[:, None] * points


def _correlated(values: Floats, centres: Floats, widths: Floats, noise: Floats) -> Floats:
    """The same terms under one full covariance."""
    exponents = []
    for centre, own in zip(centres, widths, strict=True):
        total, gaps = noise + np.diag(own), (values - centre).T
        exponents.append((gaps * np.linalg.solve(total, gaps)).sum(axis=0) + np.linalg.slogdet(total)[1])
    return np.column_stack(exponents)
