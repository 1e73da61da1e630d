"""Weighted ridge regression from summed moments, with a prior variance for each feature.

The weights minimise `|F'w - Y|^2 + sum(w^2 / prior)`, with a free intercept, where the rows' weights average one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from hedgerow.models.rvfl.likelihood import Working
from hedgerow.numerics.leave_out import leave_out_shift
from hedgerow.numerics.sums import symmetric, triangle_of
from hedgerow.numerics.threads import matmul
from hedgerow.storage.records import AnyArray, Floats, Integers, record

EVIDENCE_STEPS = 3
# The shares of the response's variance that the evidence starts from, and the least that it may leave to noise.
FIRST_SIGNAL, FIRST_NOISE, LEAST_NOISE = 0.7, 0.3, 1e-3
NOISE_PSEUDO_ROWS = 2.0  # of the response's whole variance, so that few rows cannot show a noise near zero
PRIOR_FREEDOM = 0.5  # added to both sides of the prior's rescaling, so that a fit of nothing leaves it alone
LEAST_VARIANCE = 1e-4  # of a feature, since a constant one's is divided by
LEAST_SPREAD = 0.25  # of the summed squared responses, for a fit whose labels are all alike
LEAST_SPARE_SHARE = 0.02  # of the rows, which keeps finite the estimated error of a fit that has used them all up
PAPER_PENALTIES = np.array([0.01, 0.1, 1, 10, 100])
# Multiples of the evidence's penalty. The evidence takes a group's rows as independent, and so chooses too little.
MULTIPLES = np.array([0.4, 1.3, 4, 12])
# Damping the events' steps hides some of their noise from the evidence, which then chooses too little.
HAZARD_MULTIPLES = np.array([1.0, 3, 10, 30])
GROUPED_MULTIPLES = np.array([0.3, 1, 3, 15, 100, 1000])


@dataclass(frozen=True)
class Moments:
    """The centred products `FF'` and `FY`, the features' `means`, and the `centre` and the sum of squares of `Y`.

    All are weighted, by the rows' weights over their mean, which is `weight`. Under `known_noise`, a response's
    variance is one over its row's weight, and otherwise some multiple of that.
    """

    gram: Floats
    cross: Floats
    means: Floats
    centre: Floats
    spread: float
    rows: float
    weight: float
    known_noise: bool = True

    def of(self, kept: Integers) -> "Moments":
        """The moments of some of the features."""
        if len(kept) == len(self.gram) and (np.diff(kept) > 0).all():
            return self
        return replace(self, gram=self.gram[np.ix_(kept, kept)], cross=self.cross[kept], means=self.means[kept])

    def rescaled(self, centre: Floats, weight: float) -> "Moments":
        """As if every row had this weight, and its response were `centre` plus its departure over the weight."""
        return replace(self, cross=self.cross / weight, centre=centre, spread=self.spread / weight**2, weight=weight)

    @property
    def variances(self) -> Floats:
        """Each feature's variance, kept a little above zero."""
        return np.asarray(np.diag(self.gram) / self.rows + LEAST_VARIANCE)

    @property
    def dimensions(self) -> int:
        """How many of the scores are free, since several classes' add up to a constant."""
        return max(len(self.centre) - 1, 1)


@record
class GramSums:
    """The sums of a weighted least-squares problem, which add up over rows and sites.

    `G` is the features and a row of ones, `W` the rows' weights, and `Y` their responses.

    Attributes
    ----------
    triangle
        The lower triangle of `GWG'`.
    cross
        `GWY`.
    squares
        Each output's sum of weighted squared responses.
    residuals
        The sum of the squared residuals.
    rows
        How many rows were summed.
    """

    triangle: Floats
    cross: Floats
    squares: Floats
    residuals: float
    rows: float

    @staticmethod
    def over(chunks: Iterable[tuple[Floats, Working]]) -> "GramSums":
        """The sums of one or more (features, rows) matrices, which are overwritten, and their rows' responses."""
        total: list[Any] = []
        for values, working in chunks:
            roots = np.sqrt(working.weights)
            sides = np.vstack([working.responses * roots, roots])
            values *= roots
            parts: list[Any] = [
                matmul(values, values.T),
                np.vstack([values @ sides.T, roots @ sides.T]),
                (sides[:-1] ** 2).sum(axis=1),
                float((working.residuals**2).sum()),
                float(len(roots)),
            ]
            for place, earlier in enumerate(total):
                parts[place] += earlier
            total = parts
        gram, edges, *rest = total
        return GramSums(np.concatenate([triangle_of(gram), edges[:, -1]]), edges[:, :-1], *rest)

    def scaled(self, share: float) -> "GramSums":
        """What a sample of the rows would sum to, on average."""
        return GramSums(*(share * each for each in vars(self).values()))

    def moments(self) -> Moments:
        """Centres the sums, and scales them so that the rows' weights average one."""
        gram, rows = symmetric(self.triangle), max(round(self.rows), 1)
        total = gram[-1, -1] if round(self.rows) else 1.0
        means, centre, weight = gram[-1, :-1] / total, self.cross[-1] / total, total / rows
        cross = (self.cross[:-1] - np.outer(total * means, centre)) / weight
        spread = max((self.squares.sum() - total * centre @ centre) / weight, LEAST_SPREAD)
        gram = gram[:-1, :-1] - np.outer(total * means, means)
        gram /= weight
        return Moments(gram, cross, means, centre, spread, rows, weight)


@dataclass(frozen=True)
class EvidenceFit:
    """`noise` is the residual variance in each dimension of the response. Prior variances are multiples of it.

    `error` estimates the squared error on rows that were left out, by generalised cross-validation.
    """

    prior: Floats
    noise: float
    weights: Floats
    error: float


@dataclass(frozen=True)
class Grouping:
    """Features with the same label share a factor of their prior variance. `stiffness` draws it towards one."""

    labels: Integers
    stiffness: float


def maximise_evidence(moments: Moments, shape: Floats, groupings: list[Grouping]) -> EvidenceFit:
    """Scale the prior `shape` by MacKay's (1992) rule: a group's variance is its squared weights per degree of freedom.

    It starts from a prior that explains 70% of the response's variance. A few steps only, since the limit overfits.
    """
    variance = moments.spread / moments.dimensions / moments.rows
    start, noise = FIRST_SIGNAL * variance * shape / (shape @ moments.variances), FIRST_NOISE * variance
    factors = np.ones((len(groupings), len(shape)))
    for step in range(EVIDENCE_STEPS + 1):
        prior = start * factors.prod(axis=0)
        weights, freedom = _weights_and_freedom(moments, prior / noise)
        error = moments.spread - (weights * (2 * moments.cross - moments.gram @ weights)).sum()
        spare_rows = max(moments.rows - 1 - freedom.sum(), 0)
        if step == EVIDENCE_STEPS:
            break
        noise = (error / moments.dimensions + NOISE_PSEUDO_ROWS * variance) / (spare_rows + NOISE_PSEUDO_ROWS)
        noise = max(noise, LEAST_NOISE * variance)
        surprise = (weights**2).sum(axis=1) / moments.dimensions / prior
        overall = (surprise.sum() + PRIOR_FREEDOM) / (freedom.sum() + PRIOR_FREEDOM)
        start, surprise = start * overall, surprise / overall
        for factor, group in zip(factors, groupings, strict=True):
            observed, expected = (np.bincount(group.labels, each)[group.labels] for each in (surprise, freedom))
            updated = (observed * factor + group.stiffness) / (expected + group.stiffness)
            surprise *= factor / updated
            factor[:] = updated
    return EvidenceFit(
        prior / noise, noise, weights, max(error, 1e-9) / max(spare_rows / moments.rows, LEAST_SPARE_SHARE) ** 2
    )


def _weights_and_freedom(moments: Moments, prior: Floats) -> tuple[Floats, Floats]:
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
    """The solutions for several multiples of the penalty: `weights` is (penalties, features, outputs)."""

    weights: Floats
    intercepts: Floats

    def scores(self, features: Floats) -> Floats:
        """A (penalties, outputs, rows) array."""
        return np.asarray(self.weights.transpose(0, 2, 1) @ features + self.intercepts[..., None])


@record
class Leverage:
    """How much a training row's own response moves its score, at the mean `weight`:

    `1/n + sum((basis f)^2 / (eigenvalue + penalty))`."""

    read: Integers
    basis: Floats
    inverses: Floats
    means: Floats
    rows: float
    weight: float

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
    """Solves for every penalty, from one eigendecomposition.

    Parameters
    ----------
    moments
        The network's.
    prior
        Each feature's prior variance. A feature with none gets no weight.
    penalties
        The multiples of the penalty that the prior implies.

    Returns
    -------
    RidgePath, Leverage
        The solutions, and what it takes to leave a row out of them.
    """
    read = np.flatnonzero(prior)
    own = moments.of(read)
    eigenvalues, vectors = np.linalg.eigh(_whitened(own, prior[read]))
    # Directions that no row spans hold nothing, and with few rows they are most of them.
    spanned = eigenvalues > 1e-6 * penalties.min()
    basis = vectors.T[spanned] * np.sqrt(prior[read])
    inverses = 1 / (eigenvalues[spanned] + penalties[:, None])
    weights = np.zeros((len(penalties), *moments.cross.shape))
    weights[:, read] = basis.T @ (inverses[..., None] * (basis @ own.cross))
    path = RidgePath(weights, moments.centre - moments.means @ weights)
    return path, Leverage(read, basis, inverses, own.means, moments.rows, moments.weight)


def left_out_scores(
    path: RidgePath, leverages: list[Leverage], features: Floats, working: Working, groups: AnyArray | None
) -> Floats:
    """The (solutions, outputs, rows) scores of training rows, had each row or its whole group been left out."""
    scores, weights = path.scores(features), working.weights / leverages[0].weight
    if groups is None:
        own = np.minimum(np.vstack([each(features) for each in leverages]) * weights, 1 - 1e-6)[:, None]
        return np.asarray((scores - own * working.responses) / (1 - own))
    roots = np.sqrt(weights)
    whitened = (each * roots[:, None] for leverage in leverages for each in leverage.whitened(features))
    pulls = zip(whitened, (working.responses - scores) * roots, strict=True)
    return np.asarray(scores - np.array([leave_out_shift(each, pull.T, groups).T for each, pull in pulls]) / roots)
