"""A rough regression, from sums that bear noise. It predicts held-out rows, and gives an estimate its start.

Each step sums the rows' gradients, which are clipped, and their Hessian, which only shapes the step. There is no line
search, since a noisy loss could not guide one. A step is instead damped by the Hessian's noise, shrunk by the share of
the gradient that noise would explain, and kept short.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.numerics.sums import symmetric
from hedgerow.outcomes.families import Family, Sample
from hedgerow.storage.records import Floats, record

ROUGH_STEPS = 5
FEW_TERMS = 4  # with more, the folds' noise grows
LONGEST_GRADIENT = 4.0  # times a usual row's
LARGEST_GROUP = 4  # times the usual group's rows. A larger one is thinned to so many.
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
    group_size
        The rows in a usual group.
    """

    weights: Floats
    covariance: Floats
    residual: float
    group_size: float = 1.0


@dataclass(frozen=True)
class RoughRegression:
    """One site's part in a rough regression.

    Attributes
    ----------
    family, sample
        The likelihood, and a function that gives this site's rows.
    basis
        The inputs times this matrix are centred, and vary by about 1.
    penalties
        Each weight's ridge penalty, which must be positive unless the weight is an intercept.
    rows, curvature
        About how many rows the network fits, and the curvature of one row's loss under the null model.
    fits
        How many of the run's rough regressions read the same row.
    has_groups
        Whether rows come in groups, each of which is then clipped as one.
    """

    family: Family
    sample: Callable[[], Sample]
    basis: Floats
    penalties: Floats
    rows: float
    curvature: float
    fits: int
    has_groups: bool

    def start(self) -> RoughFit:
        """Begin at the null model."""
        terms = len(self.penalties)
        return RoughFit(np.zeros(terms), np.zeros((terms, terms)), max(math.sqrt(self.curvature), self._least_residual))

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
        per_group = fit.residual * math.sqrt(fit.group_size)
        release = Release("level of a regression", "moments", per_row=per_group, repeats=self.fits)
        total = site.sum(release, lambda: self.family.level_sums(_thinned(self.sample(), fit), fit.weights))
        return self.family.level(total, site.noise(release))

    @property
    def _least_residual(self) -> float:
        return 0.0 if self.family.has_identity_link else LEAST_RESIDUAL

    def _own_sums(self, fit: RoughFit) -> tuple[Floats, Floats, Floats]:
        """The gradient, the Hessian's triangle, and the units with their squared lengths. A unit adds about 1.

        With groups, the last part also counts the rows that the Hessian holds.
        """
        sample, terms = self.sample(), len(fit.weights)
        thinned, triangle = _thinned(sample, fit), np.zeros(terms * (terms + 1) // 2)
        if not self.family.informs(sample):
            return np.zeros(terms), triangle, np.zeros(2 + self.has_groups)
        with np.errstate(all="ignore"):
            gradients = np.nan_to_num(self.family.unit_gradients(sample, fit.weights) @ self.basis) / fit.residual
            lengths = np.linalg.norm(gradients, axis=1) / math.sqrt(terms)
            kept = np.minimum(LONGEST_GRADIENT / lengths, 1)
            if self.family.informs(thinned):
                tame = replace(thinned, inputs=(thinned.inputs @ self.basis).clip(-LARGEST_INPUT, LARGEST_INPUT))
                triangle = self.family.sums(
                    tame, np.asarray(np.linalg.solve(self.basis, fit.weights), np.float64)
                ).triangle
        triangle = np.nan_to_num(triangle / (self.curvature * fit.group_size)).clip(-_LARGEST_ENTRY, _LARGEST_ENTRY)
        squares = (np.minimum(lengths, LONGEST_GRADIENT) ** 2).sum()
        sizes = [len(lengths), squares]
        if self.has_groups:
            sizes.append(len(thinned.labels) / fit.group_size)
        return kept @ gradients, triangle, np.array(sizes)

    def _stepped(self, fit: RoughFit, noise: float, gradient: Floats, triangle: Floats, sizes: Floats) -> RoughFit:
        terms, basis = len(gradient), self.basis
        values, vectors = np.linalg.eigh(symmetric(triangle))
        damped = np.maximum(values, 0) + 2 * noise * math.sqrt(terms)  # the largest eigenvalue of the noise
        hessian = (vectors * damped) @ vectors.T * self.curvature * fit.group_size
        if self.has_groups:  # The rows that are left stand for those that were thinned out.
            hessian *= max(self.rows / (fit.group_size * (max(sizes[2], 0) + 2 * noise + 1e-9)), 1)
        covariance = np.linalg.pinv(hessian + (basis.T * self.penalties) @ basis, hermitian=True)

        gradient = gradient * fit.residual + basis.T @ (self.penalties * fit.weights)
        share_of_noise = terms * (noise * fit.residual) ** 2 / max(float(gradient @ gradient), 1e-300)
        step = -max(1 - share_of_noise, LEAST_GAIN) * covariance @ gradient
        if not self.family.has_identity_link:
            length = math.sqrt(max(step @ hessian @ step, 0) / (self.rows * self.curvature))
            step /= max(length / LONGEST_STEP, 1)

        units, squares = np.maximum(sizes[:2], 0) + 2 * noise + 1e-9  # so that noise alone changes little
        residual = max(fit.residual * float(np.clip(math.sqrt(squares / units), 1 / 3, 3)), self._least_residual)
        group_size = max(self.rows / max(units, 1), 1.0) if self.has_groups else 1.0
        return RoughFit(fit.weights + basis @ step, basis @ covariance @ basis.T, residual, group_size)


def _thinned(sample: Sample, fit: RoughFit) -> Sample:
    """Keep evenly spaced rows of a group that is too large for the noise to cover."""
    if sample.groups is None:
        return sample
    groups = pd.Series(sample.groups).groupby(sample.groups)
    places, sizes = groups.cumcount().to_numpy(), groups.transform("size").to_numpy()
    most = math.ceil(LARGEST_GROUP * fit.group_size)
    kept = (places + 1) * most // sizes > places * most // sizes
    rows = sample.inputs, sample.offsets, sample.labels, sample.coded, sample.groups
    inputs, offsets, labels, coded, kept_groups = (each[kept] for each in rows)
    return Sample(inputs, offsets, labels, coded, kept_groups, sample.stratified)
