"""Ridge regression on one-hot labels from summed moments, with a prior variance for each feature.

The weights minimise `|F'w - Y|^2 + sum(w^2 / prior)`, with a free intercept. Nothing here needs a row.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from hedgerow.numerics.sums import symmetric, triangle_of
from hedgerow.numerics.threads import matmul
from hedgerow.storage.records import Floats, Integers, record

EVIDENCE_STEPS = 3
NOISE_PSEUDO_ROWS = 2.0


@dataclass(frozen=True)
class Moments:
    """The centred products `FF'` and `FY`, the means, each class's count, and `spread`, the sum of squares of `Y`."""

    gram: Floats
    cross: Floats
    means: Floats
    counts: Floats
    shares: Floats
    rows: float
    spread: float
    dimensions: int

    def of(self, kept: Integers) -> "Moments":
        """The moments of some of the features."""
        if len(kept) == len(self.gram) and (np.diff(kept) > 0).all():
            return self
        return replace(self, gram=self.gram[np.ix_(kept, kept)], cross=self.cross[kept], means=self.means[kept])

    @property
    def variances(self) -> Floats:
        return np.asarray(np.diag(self.gram) / self.rows + 1e-4)


@record
class Sums:
    """What adds up over rows and sites: a triangle of `GG'`, and `GY`, where `G` is the features and a row of ones."""

    triangle: Floats
    cross: Floats

    @staticmethod
    def over(chunks: Iterable[tuple[Floats, Floats]], features: int, classes: int) -> "Sums":
        """The sums of (features, rows) matrices and their (rows, classes) labels."""
        gram, cross = np.zeros((features + 1,) * 2), np.zeros((features + 1, classes))
        for values, labels in chunks:
            gram[:-1, :-1] += matmul(values, values.T)
            gram[-1] += np.append(values.sum(axis=1), len(labels))
            cross += np.vstack([values @ labels, labels.sum(axis=0)])
        return Sums(triangle_of(gram), cross)

    def about_mean(self) -> tuple[Floats, Floats, float]:
        """The centred `FF'`, the features' means, and the number of rows, taken as at least one."""
        gram = symmetric(self.triangle)
        rows = max(gram[-1, -1], 1.0)
        means = gram[-1, :-1] / rows
        return gram[:-1, :-1] - np.outer(rows * means, means), means, rows

    def centred(self, classes: list[int]) -> Moments:
        """The moments, for targets with these numbers of classes. A label that a row lacks counts as the mean."""
        (gram, means, rows), counts = self.about_mean(), self.cross[-1].round()
        shares = shares_of(counts, classes)
        cross = self.cross[:-1] - _target_totals(self.cross[:-1], classes) * shares
        dimensions = max(int(np.count_nonzero(counts)) - len(classes), 1)
        return Moments(gram, cross, means, counts, shares, rows, max(counts @ (1 - shares), 0.5), dimensions)


def shares_of(counts: Floats, classes: list[int]) -> Floats:
    """Each class's share of its target's labels."""
    return np.asarray(counts / np.maximum(_target_totals(counts, classes), 1))


def _target_totals(values: Floats, classes: list[int]) -> Floats:
    return np.repeat(np.add.reduceat(values, np.cumsum([0, *classes[:-1]]), axis=-1), classes, axis=-1)


@dataclass(frozen=True)
class Fit:
    """`noise` is the residual variance in each dimension of the labels. Prior variances are multiples of it."""

    prior: Floats
    noise: float
    weights: Floats


@dataclass(frozen=True)
class Grouping:
    """Features with the same label share a factor of their prior variance. `stiffness` draws it towards one."""

    labels: Integers
    stiffness: float


def maximise_evidence(moments: Moments, shape: Floats, groupings: list[Grouping]) -> Fit:
    """Scale the prior `shape` by MacKay's (1992) rule: a group's variance is its squared weights per degree of freedom.

    It starts from a prior that explains 70% of the labels' variance. A few steps only, since the limit overfits.
    """
    variance = moments.spread / moments.dimensions / moments.rows
    start, noise = 0.7 * variance * shape / (shape @ moments.variances), 0.3 * variance
    factors = np.ones((len(groupings), len(shape)))
    for _ in range(EVIDENCE_STEPS):
        prior = start * factors.prod(axis=0)
        weights, freedom = _solve(moments, prior / noise)
        error = moments.spread - (weights * (2 * moments.cross - moments.gram @ weights)).sum()
        spare_rows = max(moments.rows - 1 - freedom.sum(), 0) + NOISE_PSEUDO_ROWS
        noise = max((error / moments.dimensions + NOISE_PSEUDO_ROWS * variance) / spare_rows, 1e-3 * variance)
        surprise = (weights**2).sum(axis=1) / moments.dimensions / prior
        for factor, group in zip(factors, groupings, strict=True):
            observed, expected = (np.bincount(group.labels, each)[group.labels] for each in (surprise, freedom))
            updated = (observed * factor + group.stiffness) / (expected + group.stiffness)
            surprise *= factor / updated
            factor[:] = updated
    prior = start * factors.prod(axis=0) / noise
    scale = np.sqrt(prior)[:, None]
    return Fit(prior, noise, scale * lapack.dpotrs(_factor(moments, prior), scale * moments.cross, lower=1)[0])


def _solve(moments: Moments, prior: Floats) -> tuple[Floats, Floats]:
    """The weights, and how far the rows rather than the prior decided each: its degrees of freedom, 0 to 1."""
    inverse, _ = lapack.dtrtri(_factor(moments, prior), lower=1, overwrite_c=1)
    scale = np.sqrt(prior)[:, None]
    freedom = np.maximum(1 - np.einsum("ij,ij->j", inverse, inverse), 0)
    return scale * (inverse.T @ (inverse @ (scale * moments.cross))), freedom


def unexplained(moments: Moments, base: Integers, prior: Floats, others: Integers) -> tuple[Floats, Floats]:
    """The Gram and cross products of `others`, less what a fit on `base` accounts for (a Schur complement)."""
    sides = np.sqrt(prior)[:, None] * np.hstack([moments.gram[base][:, others], moments.cross[base]])
    solved, _ = lapack.dtrtrs(_factor(moments.of(base), prior), sides, lower=1)
    products = solved[:, : len(others)].T @ solved
    gram, cross = moments.gram[others][:, others], moments.cross[others]
    return gram - products[:, : len(others)], cross - products[:, len(others) :]


def _whitened(moments: Moments, prior: Floats) -> Floats:
    scale = np.sqrt(prior)
    whitened: Floats = moments.gram * scale
    whitened *= scale[:, None]
    return whitened


def _factor(moments: Moments, prior: Floats) -> Floats:
    whitened = _whitened(moments, prior)
    whitened.flat[:: len(prior) + 1] += 1
    return np.asarray(lapack.dpotrf(whitened.T, lower=1, overwrite_a=1)[0])


@record
class RidgePath:
    """The solutions for several multiples of the penalty: `weights` is (penalties, features, classes)."""

    weights: Floats
    intercepts: Floats

    def scores(self, features: Floats) -> Floats:
        """A (penalties, rows, classes) array."""
        return np.asarray(features.T @ self.weights + self.intercepts[:, None])


@record
class Leverage:
    """How much a training row's own label moves its score: `1/n + sum((basis f)^2 / (eigenvalue + penalty))`."""

    read: Integers
    basis: Floats
    inverses: Floats
    means: Floats
    rows: float

    def __call__(self, features: Floats) -> Floats:
        """A (penalties, rows) matrix."""
        return np.asarray(
            self.inverses @ (self.basis @ (features[self.read] - self.means[:, None])) ** 2 + 1 / self.rows
        )

    def whitened(self, features: Floats) -> Iterator[Floats]:
        """For each penalty, a matrix `Z` with a row for each row, such that `ZZ'` is their block of the hat matrix."""
        rotated = (self.basis @ (features[self.read] - self.means[:, None])).T
        intercept = np.full((len(rotated), 1), self.rows**-0.5)
        return (np.hstack([rotated * np.sqrt(inverses), intercept]) for inverses in self.inverses)


def ridge_path(moments: Moments, prior: Floats, penalties: Floats) -> tuple[RidgePath, Leverage]:
    """Every penalty from one eigendecomposition. A feature with a prior variance of zero gets no weight."""
    read = np.flatnonzero(prior)
    own = moments.of(read)
    eigenvalues, vectors = np.linalg.eigh(_whitened(own, prior[read]))
    # Directions that no row spans hold nothing, and with few rows they are most of them.
    spanned = eigenvalues > 1e-6 * penalties.min()
    basis = vectors.T[spanned] * np.sqrt(prior[read])
    inverses = 1 / (eigenvalues[spanned] + penalties[:, None])
    weights = np.zeros((len(penalties), *moments.cross.shape))
    weights[:, read] = basis.T @ (inverses[..., None] * (basis @ own.cross))
    path = RidgePath(weights, moments.shares - moments.means @ weights)
    return path, Leverage(read, basis, inverses, own.means, moments.rows)
