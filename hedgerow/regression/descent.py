"""The steps of a penalised regression that sees only noisy gradients. Nothing here exchanges.

Each step mixes the recent points so that their gradients cancel as far as they can (Anderson, 1965), and takes a
preconditioned step from the mixture. Where the noise is small that converges like a Krylov method, and where it is
large the mixture averages it away. The penalties follow the evidence (MacKay, 1992): each block's prior variance moves
until its weights are as large as that prior, the sampling and the noise together would make them.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from hedgerow.outcomes.guards import GuardedFamily
from hedgerow.regression.spectrum import PROBES, Solver, Spectrum
from hedgerow.storage.records import Floats, Integers, record

MEMORY = 8  # the points that are mixed
NOISE_AVERSION = 3.0  # a step removes most of a gradient that is left, and none of its noise
STALENESS = 0.02  # how fast a point's gradient stops being linear in its distance from the present one
LONGEST_STEP = 2.0  # in the scores' root mean square
INTERCEPT_VARIANCE = 25.0
# The evidence that it takes, in degrees of freedom, to move a variance by a factor of e from its prior.
BLOCK_STIFFNESS, COLUMN_STIFFNESS = 1.0, 2.0
MOST_GROWTH = 2.5  # of a variance in one step
SETTLED = 0.01  # nats for each degree of freedom, of which sampling costs half a nat
LEAST_STEPS = 4
POWER = 1.0
CLIP = 2.0
RANK1 = 1.0
DEN = 1
FALL = 0.0
MOSTF = 9.0
SHARP = 0.4
FILTER = 2.4


@record
class Layout:
    """The features of a regression, which end with the intercept's 1.

    Attributes
    ----------
    means, variances
        Each feature's, over all the sites' rows. The regression reads the features less their means.
    blocks, columns
        Each feature's block, and its column within the table or -1. Each has a factor on the feature's prior variance.
    priors
        Each feature's prior variance before any label is read.
    """

    means: Floats
    variances: Floats
    blocks: Integers
    columns: Integers
    priors: Floats


class Totals(NamedTuple):
    """The network's sums at some weights, with the variance of the noise on each.

    `gradient` is of shape (outputs, features). `sizes` has the people, their squared gradients, and then the curvature
    of each output.
    """

    gradient: Floats
    gradient_noise: Floats
    sizes: Floats
    size_noise: Floats


@record
class Descent:
    """One regression under way.

    Attributes
    ----------
    guard
        The target's family, at its level.
    trial, weights
        The weights at which to sum next, and the best estimate so far, as (outputs, features).
    block_factors, column_factors
        The logarithms of what the evidence multiplies the prior variances by.
    sizes
        The running estimates of the `sizes` of `Totals`.
    dispersion
        The variance of a person's gradient, over its curvature.
    points, gradients, noises
        The recent trials, with their summed gradients and the variance of the noise on those.
    steps, done
        How many sums it has taken, and whether a further one would change little.
    """

    guard: GuardedFamily
    trial: Floats
    weights: Floats
    block_factors: Floats
    column_factors: Floats
    sizes: Floats
    dispersion: float = 1.0
    null_square: float = 1.0
    centres: Floats | None = None
    points: tuple[Floats, ...] = ()
    gradients: tuple[Floats, ...] = ()
    noises: tuple[Floats, ...] = ()
    steps: int = 0
    done: bool = False

    @staticmethod
    def start(guard: GuardedFamily, layout: Layout) -> "Descent":
        """Start from the null model."""
        zeros = np.zeros((guard.outputs, len(layout.means)))
        factors = np.zeros(layout.blocks.max() + 1), np.zeros(layout.columns.max() + 2)
        return Descent(guard, zeros, zeros, *factors, sizes=np.ones(2 + guard.outputs))

    def on_other_rows(self) -> Self:
        """Forget the gradients, so as to go on with more rows."""
        return replace(self, points=(), gradients=(), noises=(), done=False)

    def variances(self, layout: Layout) -> Floats:
        """Give each feature's prior variance, which is one over its penalty."""
        return np.asarray(
            layout.priors * np.exp(self.block_factors[layout.blocks] + self.column_factors[layout.columns])
        )

    @property
    def doubt(self) -> float:
        """The share of the null model's squared gradients that is left."""
        return min(float(self.sizes[1] / self.sizes[0]) / self.null_square, 1.0)

    def limits(self) -> tuple[float, float]:
        """Give the lengths that a row's gradient and curvature are clipped to."""
        people, squares = self.sizes[:2]
        g, c = self.guard.limits(float(np.sqrt(squares / people)), float(self.sizes[2:].sum() / people))
        return g * (1 if self.guard.has_intervals else min(1, CLIP * self.doubt**0.5)), c

    def curvatures(self) -> Floats:
        """Give each output's summed curvature, in the units of the log-likelihood."""
        return np.asarray(self.sizes[2:] / self.dispersion)

    def solver(self, layout: Layout, spectrum: Spectrum, rest: Floats) -> Solver:
        """Give the inverse of the penalised Hessian, as far as the spectrum tells it."""
        curvatures = self.curvatures()
        return Solver(spectrum.factor, curvatures.mean() * rest + 1 / self.variances(layout), curvatures)

    def advance(self, totals: Totals, layout: Layout, spectrum: Spectrum, grouped: bool) -> Self:
        """Take in the sums at `trial`, and plan the next trial."""
        state = self._remembering(totals)
        freedom = state._freedom(layout, spectrum)
        state = replace(state, dispersion=state._dispersion(freedom, grouped))
        target, noise = state._mixed_step(layout, spectrum)
        state = state._following_evidence(target, noise, layout, spectrum)
        target, noise = state._mixed_step(layout, spectrum)
        step = target - self.trial
        moves = (step * spectrum.times(step)).sum(axis=1)
        length = np.sqrt(moves.mean())
        trial = self.trial + step * LONGEST_STEP / max(length, LONGEST_STEP)
        gain = moves @ state.curvatures() / 2
        done = len(state.points) >= LEAST_STEPS and bool(gain < SETTLED * freedom)
        weights = state._denoised(trial, noise, layout, spectrum)
        return replace(state, trial=weights if DEN else trial, weights=weights, steps=self.steps + 1, done=done)

    def _remembering(self, totals: Totals) -> Self:
        """Add a point. A size is never taken to be under its noise, and one that is noisy is averaged with the last."""
        sizes = np.maximum(totals.sizes, np.sqrt(totals.size_noise) + 1e-9)
        if self.points:
            drifts = (self.sizes / 4) ** 2
            sizes = self.sizes + (sizes - self.sizes) * drifts / (drifts + totals.size_noise)
            sizes[2:] = np.maximum(sizes[2:], FALL * self.sizes[2:])
        return replace(
            self,
            sizes=sizes,
            centres=self.centres
            if self.steps
            else -totals.gradient / sizes[2:, None] * (sizes[2:] > 3 * np.sqrt(totals.size_noise[2:]))[:, None],
            null_square=self.null_square if self.steps else float(sizes[1] / sizes[0]),
            points=(*self.points, self.trial)[-MEMORY:],
            gradients=(*self.gradients, totals.gradient)[-MEMORY:],
            noises=(*self.noises, totals.gradient_noise)[-MEMORY:],
        )

    def _freedom(self, layout: Layout, spectrum: Spectrum) -> float:
        """The effective number of weights."""
        uncertain = self.solver(layout, spectrum, spectrum.rest).trace() / self.variances(layout)
        return float(self.trial.size - uncertain.sum())

    def _dispersion(self, freedom: float, grouped: bool) -> float:
        """A person's rows weigh 1 in all, so even classes vary less than the family says unless the rows agree."""
        if not (grouped or self.guard.has_intervals):
            return 1.0
        people, squares = self.sizes[:2]
        fitted = min(freedom / self.guard.outputs / people, 0.75) if self.steps else 0
        estimate = max(float(squares / self.sizes[2:].sum() / (1 - fitted)), 1e-8)
        return estimate if self.guard.has_intervals else min(estimate, 1.0)

    def _mixed_step(self, layout: Layout, spectrum: Spectrum) -> tuple[Floats, Floats]:
        """Where the minimum seems to be, and the variance of the noise on the mixed gradient that led there."""
        solver = self.solver(layout, spectrum, spectrum.hidden)
        points, noises = np.array(self.points), np.array(self.noises) / self.dispersion**2
        slopes = np.array(self.gradients) / self.dispersion + points / self.variances(layout)
        steps = solver(slopes)
        if self.guard.outputs > 1:
            centres = self.centres.copy()
            centres[:, -1] = 1
            centres *= np.sqrt(RANK1 * (1 - self.doubt) * self.curvatures())[:, None]
            solved = solver(centres)
            steps -= solved * ((steps * centres).sum(axis=2) / (1 + (solved * centres).sum(axis=1)))[..., None]
        products = np.tensordot(slopes, steps, axes=([1, 2], [1, 2]))
        costs = NOISE_AVERSION * noises @ solver.trace() + 1e-6 * products.diagonal() + 1e-12
        if not self.guard.is_linear:
            distances = ((points - self.trial) * spectrum.times(points - self.trial)).sum(axis=2)
            costs += STALENESS * distances**2 @ self.curvatures()
        shares = np.linalg.solve(products + np.diag(costs), np.ones(len(points)))
        shares /= shares.sum()
        return np.tensordot(shares, points - steps, axes=1), shares**2 @ noises

    def _denoised(self, weights: Floats, noise: Floats, layout: Layout, spectrum: Spectrum) -> Floats:
        """Shrink the directions in which the weights hold more noise than signal, about as a Wiener filter would."""
        variances, curvatures = self.variances(layout), self.curvatures()
        cutoffs = FILTER * (np.sqrt(0.25 + noise * variances) - 0.5) / variances
        solver = Solver(spectrum.factor, curvatures.mean() * spectrum.rest + cutoffs, curvatures)
        return weights - solver(cutoffs * solver(cutoffs * weights))

    def _following_evidence(self, weights: Floats, noise: Floats, layout: Layout, spectrum: Spectrum) -> Self:
        """Compare the weights with those that made-up gradients give, if these are drawn as the present prior says."""
        variances, curvatures = self.variances(layout), self.curvatures()[:, None]
        copies = -(-PROBES // len(weights))
        truths, errors = np.random.default_rng(1).normal(size=(2, copies, *weights.shape))
        sampling = np.resize(spectrum.probes, truths.shape) * np.sqrt(curvatures)
        made_up = curvatures * spectrum.times(truths * np.sqrt(variances)) + sampling + errors * np.sqrt(noise)
        both = np.concatenate([weights[None], self.solver(layout, spectrum, spectrum.rest)(made_up)])
        squares = (self._denoised(both, noise, layout, spectrum) ** 2).sum(axis=1) / variances
        seen, expected = squares[0], squares[1:].mean(axis=0) * min(2 * self.doubt, 1) ** SHARP
        blocks = _moved(self.block_factors, layout.blocks, seen, expected, BLOCK_STIFFNESS)
        blocks = np.minimum(blocks, MOSTF)
        blocks[-1] = 0  # the intercept's
        expected = expected * np.exp(blocks - self.block_factors)[layout.blocks]
        columns = _moved(
            self.column_factors, layout.columns % len(self.column_factors), seen, expected, COLUMN_STIFFNESS
        )
        columns[-1] = 0  # of the features that belong to no one column
        return replace(self, block_factors=blocks, column_factors=columns)


def _moved(factors: Floats, places: Integers, seen: Floats, expected: Floats, stiffness: float) -> Floats:
    """One fixed-point step on some logarithmic factors, under a normal prior about zero."""
    ups = np.bincount(places, seen, len(factors)) + stiffness * (1 + np.maximum(-factors, 0))
    downs = np.bincount(places, expected, len(factors)) + stiffness * (1 + np.maximum(factors, 0))
    return np.asarray(factors + np.log(np.clip((ups / downs) ** POWER, 1 / MOST_GROWTH, MOST_GROWTH)))
