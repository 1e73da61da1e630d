"""Gaussian kernels of uncertain rows, in closed form (eq 18 and 19, corrected)."""

import numpy as np

from hedgerow.models.smudc.readings import Readings
from hedgerow.records import Floats


def log_expected_kernels(centres: Floats, widths: Floats, readings: Readings) -> Floats:
    """log E k for each row N(x, T) and each kernel k = exp(-(x - c)' S^-1 (x - c) / 2), with S = diag(widths).

    E k = det(I + S^-1 T)^(-1/2) exp(-(x - c)' (S + T)^-1 (x - c) / 2)
    """
    precisions = 1 / widths
    exponent = _distances(readings.values, centres, precisions)
    for rows, inputs, variances in readings.patterns():
        values, near, own = readings.values[np.ix_(rows, inputs)], centres[:, inputs], precisions[:, inputs]
        if readings.covariances is None:
            stretch = 1 + own * variances
            exponent[rows] += _distances(values, near, own / stretch - own) + np.log(stretch).sum(axis=1)
        else:
            noise = readings.covariance(rows[0], inputs)
            exponent[rows] += _correlated(values, near, own, noise) - _distances(values, near, own)
    return -exponent / 2


def kernel_variances(centres: Floats, widths: Floats, readings: Readings, means: Floats) -> Floats:
    """Var k = E k^2 - (E k)^2, where k^2 is the kernel of half the widths."""
    variances: Floats = np.maximum(np.exp(log_expected_kernels(centres, widths / 2, readings)) - means**2, 0)
    return variances * readings.variances.any(axis=1, keepdims=True)


def _distances(values: Floats, centres: Floats, precisions: Floats) -> Floats:
    scaled = centres * precisions
    distances: Floats = values**2 @ precisions.T - 2 * values @ scaled.T + np.einsum("kd,kd->k", centres, scaled)
    return distances


def _correlated(values: Floats, centres: Floats, precisions: Floats, noise: Floats) -> Floats:
    """-2 log E k under a full covariance."""
    exponents = []
    for centre, root in zip(centres, np.sqrt(precisions), strict=True):
        stretch = np.eye(len(root)) + noise * np.outer(root, root)
        gaps = ((values - centre) * root).T
        exponents.append((gaps * np.linalg.solve(stretch, gaps)).sum(axis=0) + np.linalg.slogdet(stretch)[1])
    return np.column_stack(exponents)
