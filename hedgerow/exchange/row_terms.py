"""A sum under differential privacy. The job says what each row adds, and the site clips, adds up and adds noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from hedgerow.data.encoding import CHUNK_ROWS
from hedgerow.errors import RunFailed
from hedgerow.exchange.clipping import within
from hedgerow.exchange.releases import Part, Release
from hedgerow.exchange.site import Site
from hedgerow.numerics.noise import STEPS
from hedgerow.storage.records import Booleans, Floats, Integers, record


@dataclass(frozen=True)
class RowTerms:
    """`of` gives two matrices, with a row for each of a slice of the site's rows. A row adds their outer product.

    A `symmetric` sum is sent as one triangle, which halves the variance of the noise off its diagonal.
    """

    of: Callable[[slice], tuple[Floats | csr_array, Floats]]
    symmetric: bool = False

    @classmethod
    def of_cells(cls, cells: Callable[[slice], tuple[Integers, Floats | float]], size: int) -> "RowTerms":
        """Make terms in which each row adds values at some of `size` places. `cells` gives those, row by row."""

        def terms(rows: slice) -> tuple[csr_array, Floats]:
            places, values = cells(rows)
            starts = np.arange(len(places) + 1) * places.shape[1]
            entries = np.broadcast_to(values, places.shape).astype(np.float64).ravel()
            return csr_array((entries, places.ravel(), starts), shape=(len(places), size)), np.ones((len(places), 1))

        return cls(terms)


@record
class NoisyTerm:
    """What leaves a site, in integers. `variance` is that of its noise, of which that of `honest_sites` is enough."""

    steps: Integers
    variance: int
    honest_sites: int = 1
    sites: int = 1

    @classmethod
    def of(cls, steps: Integers, scale: float) -> "NoisyTerm":
        """Wrap steps that have noise of the standard deviation `scale`."""
        return cls(steps, math.ceil(scale**2 / STEPS))


@record
class Noisy:
    """A total, and the standard deviation of the noise in each of its entries."""

    values: Floats
    sd: float
    honest_sites: int


def noisy_sum(site: Site, release: Release, terms: RowTerms) -> Noisy:
    """Add up the terms of all sites' rows, each clipped to the release's sensitivity, with noise.

    Raises
    ------
    RunFailed
        If the sites' masks did not cancel, as when they did not agree on the noise.
    """
    total: Any = site.sum(release, terms)
    if getattr(total, "sites", None) != site.count or release.sensitivity is None:
        raise RunFailed(f"The sites did not all add the agreed noise to {release.tag!r}, so it has no total.")
    step = release.sensitivity / STEPS
    values = _square(total.steps * step) if terms.symmetric else total.steps * step
    return Noisy(values, step * math.sqrt(total.variance * STEPS), total.honest_sites // site.count)


def in_part(part: Part, held_out: Booleans) -> Booleans:
    """Say which rows a release adds up, given those that are held out."""
    return np.ones_like(held_out) if part == "all" else held_out == (part == "held out")


def clipped_steps(terms: RowTerms, sensitivity: float, weights: Floats) -> Integers:
    """Add up one site's terms, each shrunk to the sensitivity and then weighted, in whole steps of a fine grid.

    `weights` has an entry from 0 to 1 for each row. A row whose term is not finite adds nothing.
    """
    total: Any = 0.0
    for start in range(0, max(len(weights), 1), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        with np.errstate(all="ignore"):
            left, right = terms.of(rows)
            lengths = _lengths(left) * _lengths(right)
        kept = np.flatnonzero(np.isfinite(lengths))
        if len(kept) < len(lengths):
            left, right = left[kept], right[kept]
        factors = weights[rows][kept] * within(lengths[kept], sensitivity) / sensitivity
        total = total + left.T @ (right * factors[:, None])
    return np.rint((_triangle(total) if terms.symmetric else total) * STEPS).astype(np.int64)


def _lengths(matrix: Floats | csr_array) -> Floats:
    squares = np.einsum("ij,ij->i", matrix, matrix) if isinstance(matrix, np.ndarray) else (matrix * matrix).sum(axis=1)
    return np.asarray(np.sqrt(squares))


def _triangle(square: Floats) -> Floats:
    """Turn the symmetric part of a matrix into a vector of the same Euclidean length."""
    rows, columns = np.triu_indices(len(square))
    return np.asarray((square + square.T)[rows, columns] / np.where(rows == columns, 2, math.sqrt(2)))


def _square(triangle: Floats) -> Floats:
    side = math.isqrt(2 * len(triangle))
    rows, columns = np.triu_indices(side)
    square = np.empty((side, side))
    square[rows, columns] = square[columns, rows] = triangle / np.where(rows == columns, 1, math.sqrt(2))
    return square
