"""The mean and variance of Gaussian kernels over uncertain rows, in closed form (eq 18 and 19, corrected)."""

import math

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from hedgerow.models.smudc.uncertainty import Readings
from hedgerow.storage.records import Booleans, Floats

BLOCK_INPUTS = 32  # a row pays only for the blocks in which it is uncertain
DIGITS = 11  # to which a term is interpolated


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
            cells = np.ix_(rows := np.flatnonzero(uncertain[:, inputs].any(axis=1)), inputs)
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
