"""The features that every fit shares, from one sum over all rows, labelled or not."""

import math

import numpy as np
from scipy.linalg import block_diag

from hedgerow.methods.site import Site
from hedgerow.methods.smudc.quantising import agree_beliefs, agree_codebook, local_readings
from hedgerow.methods.smudc.totals import add_up, gram_triangle
from hedgerow.methods.task import Task
from hedgerow.models.smudc.features import SCALES, FeatureMap, memberships, raw_features
from hedgerow.models.smudc.pairs import Pairs
from hedgerow.models.smudc.readings import Readings
from hedgerow.models.triangles import symmetric
from hedgerow.records import Floats, record
from hedgerow.settings.smudc import SMUDCSettings

MOST_FEATURES = 512
MOST_HESSIAN_ENTRIES = 2**22  # in one fit, over all its pairs
NEGLIGIBLE = 1e-7  # of the largest eigenvalue


@record
class Space:
    """The default's features are uncorrelated within cells. Each has a variance, and the part of it within cells."""

    feature_map: FeatureMap
    variances: Floats
    within_cells: Floats


def most_features(pairs: int) -> int:
    """How many features the default keeps, so that the pairs' matrices fit their budget."""
    return min(MOST_FEATURES, math.isqrt(2 * MOST_HESSIAN_ENTRIES // max(pairs, 1)))


def most_kernel_axes(cells: int) -> int:
    """The kernels overlap so much that their other axes hardly vary."""
    return 64 + cells // 2


def agree_space(site: Site, task: Task, settings: SMUDCSettings) -> Space:
    """The population, the codebook, and a basis for the codebook's features."""
    beliefs = site.shared(agree_beliefs, site, task, settings)
    codebook = site.shared(agree_codebook, site, task, settings, beliefs)

    def moments(readings: Readings) -> tuple[Floats, Floats]:
        raw = raw_features(codebook, readings)
        return gram_triangle(raw), memberships(codebook, readings, beliefs.published).T @ raw

    triangle, by_cell = site.sum(
        "feature moments", lambda: add_up(moments(part) for _, part in local_readings(site, task, beliefs))
    )
    gram = symmetric(triangle)
    rows, kernels = gram[-1, -1], len(SCALES) * len(codebook.counts)
    mean = gram[-1, :-1] / rows
    covariance = gram[:-1, :-1] / rows - np.outer(mean, mean)
    within = (gram - by_cell.T @ (by_cell / np.maximum(by_cell[:, -1:], 1e-6)))[:-1, :-1] / rows
    if beliefs.published:
        axes = np.eye(len(mean), kernels)
    else:
        axes = _balanced_axes(covariance, kernels, most_features(Pairs.of(task.schema).count))
        axes = _diagonalising(axes, within)
    basis = block_diag(axes, [1.0])
    basis[-1, :-1] = -mean @ axes
    variances, within_cells = (np.maximum((axes * (matrix @ axes)).sum(axis=0), 0) for matrix in (covariance, within))
    return Space(FeatureMap(beliefs, codebook, basis), variances, within_cells)


def _balanced_axes(covariance: Floats, kernels: int, most: int) -> Floats:
    """Give the kernels and the inputs equal variance, and keep the principal axes of the two together.

    A penalty on the weights of overlapping kernels squares the spectrum of a kernel machine, and so smooths too much.
    Dividing each of their axes by the fourth root of its variance undoes that.
    """
    spectrum, kernel_axes = _principal(covariance[:kernels, :kernels], most_kernel_axes(kernels // len(SCALES)))
    kernel_axes = kernel_axes / np.sqrt(np.sqrt(spectrum) * np.sqrt(spectrum).sum())
    inputs = covariance[kernels:, kernels:]
    axes: Floats = block_diag(kernel_axes, np.eye(len(inputs)) / np.sqrt(max(np.trace(inputs), 1e-6)))
    return axes @ _principal(axes.T @ covariance @ axes, most)[1]


def _diagonalising(axes: Floats, within: Floats) -> Floats:
    """Rotate the axes so that `within` is diagonal.

    Every site must find the same ones, whatever its LAPACK. So a fixed pattern breaks ties and settles the signs.
    """
    pattern = np.cos(np.arange(len(axes)))
    tie_break = (axes.T * pattern) @ axes / max((axes**2).sum(), 1.0)
    rotated = axes @ np.linalg.eigh(axes.T @ within @ axes + 1e-6 * tie_break)[1]
    signed: Floats = rotated * np.where(pattern @ rotated < 0, -1, 1)
    return signed


def _principal(covariance: Floats, most: int) -> tuple[Floats, Floats]:
    spectrum, axes = np.linalg.eigh(covariance)
    kept = np.flatnonzero(spectrum > max(NEGLIGIBLE * spectrum[-1], 1e-10))[-most:]
    return spectrum[kept], axes[:, kept]
