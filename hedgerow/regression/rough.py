"""A rough regression, from sums that bear noise. It predicts held-out rows, and gives an estimate its start.

Each step sums the rows' gradients, which are clipped, and their Hessian, which only shapes the step, and in which
unusual rows count for less. There is no line search, since a noisy loss could not guide one. A step is instead damped
by the Hessian's noise, shrunk by the share of the gradient that noise would explain, and kept short.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hedgerow.exchange.clipping import within
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.numerics.sums import symmetric
from hedgerow.outcomes.families import Family, Sample
from hedgerow.storage.records import Floats, record

ROUGH_STEPS = 5
FEW_TERMS = 4  # with more, the folds' noise grows
LONGEST_GRADIENT = 4.0  # times a usual row's. A tighter limit on its square would make the steps overshoot.
LARGEST_INPUT = 4.0  # in the Hessian, in deviations
LONGEST_STEP = 1.25  # the most by which a step moves the usual row's log odds, or log rate
LEAST_RESIDUAL = 0.5  # of an outcome in whole events, so that a rare event is neither clipped nor above the noise
LEAST_GAIN = 0.2  # of a step, however much of its gradient noise could explain
_LARGEST_ENTRY = 1e9  # a masked sum has room for this, in place of a curvature that overflowed


@record
class RoughFit:
    """A rough regression under way, which is the same at every site.

    Attributes
    ----------
    weights, covariance
        The weights so far, and the inverse of the damped Hessian that led to them.
    residual
        The size of a usual row's gradient by its score, or of a usual group's. Rows are clipped by it.
    """

    weights: Floats
    covariance: Floats
    residual: float


@dataclass(frozen=True)
class RoughRegression:
    """One site's part in a rough regression.

    Attributes
    ----------
    family, sample
        The likelihood, and a function that gives this site's rows with their shares.
    basis
        The inputs times this matrix are centred, and vary by about 1.
    penalties
        Each weight's ridge penalty, which must be positive unless the weight is an intercept.
    rows, curvature
        About how many rows the network fits, by their shares, and the curvature of one row's loss under the null model.
    fits
        How many of the run's rough regressions read the same row.
    person_rows
        The most that the shares of one group add up to. Its gradient is clipped as one row's is.
    """

    family: Family
    sample: Callable[[], Sample]
    basis: Floats
    penalties: Floats
    rows: float
    curvature: float
    fits: int
    person_rows: float

    def start(self) -> RoughFit:
        """Begin at the null model."""
        terms, residual = len(self.penalties), max(math.sqrt(self.curvature * self.person_rows), self._least_residual)
        return RoughFit(np.zeros(terms), np.zeros((terms, terms)), residual)

    def advance(self, site: Site, fit: RoughFit, steps: int) -> RoughFit:
        """Take some of the fit's `ROUGH_STEPS`, at one sum over the sites for each."""
        # Two folds' gradients differ by a few rows, and each further term helps to tell whether a known person is one.
        per_row = max(math.sqrt(len(fit.weights) / FEW_TERMS), 1) if self.fits > 1 else 1
        release = Release("noisy regression step", "moments", per_row=per_row, repeats=ROUGH_STEPS * self.fits)

        def step(before: RoughFit) -> RoughFit:
            return self._stepped(before, site.noise(release), *site.sum(release, lambda: self._own_sums(before)))

        return site.loop("rough regression", step, fit, steps, shared=True)

    def level(self, site: Site, fit: RoughFit) -> Floats:
        """Find the one intercept, or baseline hazard, that stands in for the sites' own. It takes one sum."""
        is_count = self.family.has_log_link and self.family.has_intercept  # whose terms are not centred
        per_group = max(fit.residual * math.sqrt(self.person_rows), is_count * self.curvature * self.person_rows)
        release = Release("level of a regression", "moments", per_row=per_group, repeats=self.fits)

        def own_sums() -> Floats:
            sample = self.sample()
            means = self.family.mean(sample.scores(fit.weights))
            if is_count:
                sizes = np.maximum(sample.labels, means)
            else:  # A follow-up's rates are guarded already, and its labels are times.
                sizes = np.abs(sample.labels - means) * self.family.has_intercept
            shares = sample.shares * within(sizes, LONGEST_GRADIENT * per_group / self.person_rows)
            return self.family.level_sums(replace(sample, shares=shares), fit.weights)

        total = site.sum(release, own_sums)
        return self.family.level(total, site.noise(release))

    @property
    def _least_residual(self) -> float:
        return 0.0 if self.family.has_identity_link else LEAST_RESIDUAL

    def _own_sums(self, fit: RoughFit) -> tuple[Floats, Floats, Floats]:
        """The gradient, the Hessian's triangle, and the units with their squared lengths. A unit adds about 1."""
        sample, terms = self.sample(), len(fit.weights)
        if not self.family.informs(sample):
            return np.zeros(terms), np.zeros(terms * (terms + 1) // 2), np.zeros(2)
        with np.errstate(all="ignore"):
            if sample.stratified and self.family.has_log_link and self.family.has_intercept:
                sample = self._steadied(sample, fit)
            gradients = np.nan_to_num(self.family.unit_gradients(sample, fit.weights) @ self.basis) / fit.residual
            lengths = np.linalg.norm(gradients, axis=1) / math.sqrt(terms)
            tame = replace(sample, inputs=(sample.inputs @ self.basis).clip(-LARGEST_INPUT, LARGEST_INPUT))
            weights = np.asarray(np.linalg.solve(self.basis, fit.weights), np.float64)
            sizes = self.family.leverages(tame, weights, np.eye(terms) / (terms * self.curvature))
            shares = tame.shares * within(np.nan_to_num(sizes).clip(0, _LARGEST_ENTRY), LONGEST_GRADIENT**2)
            triangle = self.family.sums(replace(tame, shares=shares), weights).triangle
        triangle = np.nan_to_num(triangle / (self.curvature * self.person_rows)).clip(-_LARGEST_ENTRY, _LARGEST_ENTRY)
        squares = (np.minimum(lengths, LONGEST_GRADIENT) ** 2).sum()
        return within(lengths, LONGEST_GRADIENT) @ gradients, triangle, np.array([len(lengths), squares])

    def _steadied(self, sample: Sample, fit: RoughFit) -> Sample:
        """Weigh down a count that lies far from its mean. It would move its site's intercept, and so every row."""
        scores = sample.scores(fit.weights)
        means = self.family.mean(scores + self.family.own_intercept(scores, sample.labels))
        residuals = np.abs(sample.labels - means) / fit.residual
        return replace(sample, shares=sample.shares * within(residuals, LONGEST_GRADIENT))

    def _stepped(self, fit: RoughFit, noise: float, gradient: Floats, triangle: Floats, sizes: Floats) -> RoughFit:
        terms, basis = len(gradient), self.basis
        values, vectors = np.linalg.eigh(symmetric(triangle))
        damped = np.maximum(values, 0) + 2 * noise * math.sqrt(terms)  # the largest eigenvalue of the noise
        hessian = (vectors * damped) @ vectors.T * self.curvature * self.person_rows
        covariance = np.linalg.pinv(hessian + (basis.T * self.penalties) @ basis, hermitian=True)

        gradient = gradient * fit.residual + basis.T @ (self.penalties * fit.weights)
        share_of_noise = terms * (noise * fit.residual) ** 2 / max(float(gradient @ gradient), 1e-300)
        step = -max(1 - share_of_noise, LEAST_GAIN) * covariance @ gradient
        if not self.family.has_identity_link:
            length = math.sqrt(max(step @ hessian @ step, 0) / (self.rows * self.curvature))
            step /= max(length / LONGEST_STEP, 1)

        units, squares = np.maximum(sizes, 0) + 2 * noise + 1e-9  # so that noise alone changes little
        residual = max(fit.residual * float(np.clip(math.sqrt(squares / units), 1 / 3, 3)), self._least_residual)
        return RoughFit(fit.weights + basis @ step, basis @ covariance @ basis.T, residual)
