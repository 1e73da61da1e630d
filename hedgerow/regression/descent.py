"""The steps of a penalised regression that sees only noisy gradients. Nothing here exchanges.

Each step mixes the recent points so that their gradients cancel as far as they can (Anderson, 1965), and takes a
preconditioned step from the mixture. Where the noise is small that converges like a Krylov method, and where it is
large the mixture averages it away. The penalties follow the evidence (MacKay, 1992): a prior variance moves until the
weights are as large as that prior, the sampling and the noise together would make them.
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
SIZE_DRIFT = 0.25  # the share by which a size is expected to change in a step

INTERCEPT_VARIANCE = 25.0
# The evidence that it takes, in degrees of freedom, to move a variance by a factor of e from its prior.
BLOCK_STIFFNESS, COLUMN_STIFFNESS = 1.0, 2.0
MOST_GROWTH = 2.5  # of a variance in one step
MOST_FITTED = 0.75  # the share of the people's degrees of freedom that a fit is ever taken to have used

HALF_POINT = 1 + 2**0.5  # the cutoff of a second-order filter, over the curvature that it halves
TRIAL_FILTER = 0.3  # the share of the noise that is filtered from a trial. All of it would stall the steps.

# What a step may still gain, in nats for each degree of freedom, of which sampling costs half a nat.
SETTLED, CONVERGED = 0.01, 0.25
LEAST_POINTS = 4


@record
class Layout:
    """The features of a regression, which end with the intercept's 1.

    Attributes
    ----------
    means, variances
        Each feature's, over all the sites' rows. The regression reads the features less their means.
    blocks, columns
        Each feature's block, and its column of the table or -1. Each has a factor on the feature's prior variance.
    priors
        Each feature's prior variance before any label is read, for a target with one output.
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
    centres
        Of more than two classes, the mean features of each, which the first gradient shows.
    block_factors, column_factors
        The logarithms of what the evidence multiplies the prior variances by.
    sizes
        The running estimates of the `sizes` of `Totals`.
    dispersion
        The variance of a person's gradient, over its curvature.
    null_square
        A person's mean squared gradient under the null model.
    points, gradients, noises
        The recent trials, with their summed gradients and the variance of the noise on those.
    steps, done, converged
        How many sums it has taken, whether a further one is not worth its round, and whether the last step was
        within the sampling error.
    """

    guard: GuardedFamily
    trial: Floats
    weights: Floats
    centres: Floats
    block_factors: Floats
    column_factors: Floats
    sizes: Floats
    dispersion: float = 1.0
    null_square: float = 1.0
    points: tuple[Floats, ...] = ()
    gradients: tuple[Floats, ...] = ()
    noises: tuple[Floats, ...] = ()
    steps: int = 0
    done: bool = False
    converged: bool = False

    @staticmethod
    def start(guard: GuardedFamily, layout: Layout) -> "Descent":
        """Start from the null model."""
        zeros = np.zeros((guard.outputs, len(layout.means)))
        factors = np.zeros(layout.blocks.max() + 1), np.zeros(layout.columns.max() + 2)
        return Descent(guard, zeros, zeros, zeros, *factors, sizes=np.ones(2 + guard.outputs))

    def on_other_rows(self) -> Self:
        """Forget the gradients, so as to go on with more rows."""
        return replace(self, points=(), gradients=(), noises=(), done=False)

    @property
    def doubt(self) -> float:
        """The share of the null model's squared gradients that is left."""
        return min(float(self.sizes[1] / self.sizes[0]) / self.null_square, 1.0)

    @property
    def curvatures(self) -> Floats:
        """Each output's summed curvature, in the units of the log-likelihood."""
        return np.asarray(self.sizes[2:] / self.dispersion)

    def variances(self, layout: Layout) -> Floats:
        """Give each feature's prior variance, which is one over its penalty. More classes need larger scores."""
        factors = np.exp(self.block_factors[layout.blocks] + self.column_factors[layout.columns])
        return np.asarray(layout.priors * factors * self.guard.outputs)

    def limits(self) -> tuple[float, float]:
        """Give the lengths that a row's gradient and curvature are clipped to."""
        people, squares = self.sizes[:2]
        return self.guard.limits(float(np.sqrt(squares / people)), float(self.sizes[2:].sum() / people))

    def solver(self, layout: Layout, spectrum: Spectrum, cautious: bool = False) -> Solver:
        """Give the inverse of the penalised Hessian. A cautious one allows for directions that the noise hid."""
        rest = spectrum.hidden if cautious else spectrum.rest
        return Solver(spectrum.factor, self.curvatures.mean() * rest + 1 / self.variances(layout), self.curvatures)

    def advance(self, totals: Totals, layout: Layout, spectrum: Spectrum, grouped: bool) -> Self:
        """Take in the sums at `trial`, and plan the next trial. `grouped` says that a person may have several rows."""
        state = self._remembering(totals)
        uncertain = state.solver(layout, spectrum).trace() / state.variances(layout)
        freedom = float(self.trial.size - uncertain.sum())  # the effective number of weights
        state = replace(state, dispersion=state._dispersion(freedom, grouped))._following_evidence(layout, spectrum)

        minimum, noise = state._minimum(layout, spectrum, state.solver(layout, spectrum, cautious=True))
        step = minimum - self.trial
        reached = self.trial + step * LONGEST_STEP / max(np.sqrt(spectrum.variance_of(step).mean()), LONGEST_STEP)
        trial = state._denoised(reached, TRIAL_FILTER * noise, layout, spectrum)
        gain = spectrum.variance_of(trial - self.trial) @ state.curvatures / 2
        return replace(
            state,
            trial=trial,
            weights=state._denoised(reached, noise, layout, spectrum),
            steps=self.steps + 1,
            done=len(state.points) >= LEAST_POINTS and bool(gain < SETTLED * freedom),
            converged=bool(gain < CONVERGED * freedom),
        )

    def _remembering(self, totals: Totals) -> Self:
        """Add a point. A size is never taken to be under its noise, and one that is noisy is averaged with the last."""
        deviations = np.sqrt(totals.size_noise)
        sizes, state = np.maximum(totals.sizes, deviations + 1e-9), self
        if self.points:
            drifts = (SIZE_DRIFT * self.sizes) ** 2
            sizes = self.sizes + (sizes - self.sizes) * drifts / (drifts + totals.size_noise)
        if not self.steps:
            is_clear = (sizes > 3 * deviations)[2:, None] & (self.guard.outputs > 1)
            centres = np.column_stack([-totals.gradient[:, :-1] / sizes[2:, None], np.ones(self.guard.outputs)])
            state = replace(self, centres=centres * is_clear, null_square=float(sizes[1] / sizes[0]))
        return replace(
            state,
            sizes=sizes,
            points=(*self.points, self.trial)[-MEMORY:],
            gradients=(*self.gradients, totals.gradient)[-MEMORY:],
            noises=(*self.noises, totals.gradient_noise)[-MEMORY:],
        )

    def _dispersion(self, freedom: float, grouped: bool) -> float:
        """A person's rows weigh 1 in all, so even classes vary less than the family says unless the rows agree."""
        if not (grouped or self.guard.has_intervals):
            return 1.0
        people, squares = self.sizes[:2]
        fitted = min(freedom / self.guard.outputs / people, MOST_FITTED) if self.steps else 0
        estimate = max(float(squares / self.sizes[2:].sum() / (1 - fitted)), 1e-8)
        return estimate if self.guard.has_intervals else min(estimate, 1.0)

    def _minimum(self, layout: Layout, spectrum: Spectrum, solver: Solver) -> tuple[Floats, Floats]:
        """Where the minimum seems to be, and the variance of the noise on the mixed gradient that led there."""
        points, noises = np.array(self.points), np.array(self.noises) / self.dispersion**2
        slopes = np.array(self.gradients) / self.dispersion + points / self.variances(layout)
        # As classes separate, each one's curvature gathers on its own rows. That adds its centre to its Hessian.
        centres = self.centres * np.sqrt((1 - self.doubt) * self.curvatures)[:, None]
        steps, solved = solver(slopes), solver(centres)
        steps -= solved * ((steps * centres).sum(axis=2) / (1 + (solved * centres).sum(axis=1)))[..., None]

        products = slopes.reshape(len(points), -1) @ steps.reshape(len(points), -1).T
        costs = NOISE_AVERSION * noises @ solver.trace() + 1e-6 * products.diagonal() + 1e-12
        if not self.guard.is_linear:
            costs += STALENESS * spectrum.variance_of(points - self.trial) ** 2 @ self.curvatures
        shares = np.linalg.solve(products + np.diag(costs), np.ones(len(points)))
        shares /= shares.sum()
        return np.einsum("p,pof->of", shares, points - steps), shares**2 @ noises

    def _denoised(self, weights: Floats, noise: Floats, layout: Layout, spectrum: Spectrum) -> Floats:
        """Shrink the directions in which the weights hold more noise than signal, about as a Wiener filter would.

        With a prior variance of 1, a direction of curvature `h` should keep `h(1 + h) / (h(1 + h) + noise)`.
        """
        variances = self.variances(layout)
        cutoffs = HALF_POINT * (np.sqrt(0.25 + noise * variances) - 0.5) / variances
        solver = Solver(spectrum.factor, self.curvatures.mean() * spectrum.rest + cutoffs, self.curvatures)
        return weights - solver(cutoffs * solver(cutoffs * weights))

    def _following_evidence(self, layout: Layout, spectrum: Spectrum) -> Self:
        """Compare the weights with those that made-up gradients give, if these are drawn as the present prior says."""
        variances, curvatures, solver = self.variances(layout), self.curvatures[:, None], self.solver(layout, spectrum)
        weights, noise = self._minimum(layout, spectrum, solver)
        shape = -(-PROBES // len(weights)), *weights.shape
        truths, errors, sampling = spectrum.draws(shape)
        made_up = curvatures * spectrum.times(truths * np.sqrt(variances))
        made_up += sampling * np.sqrt(curvatures) + errors * np.sqrt(noise)
        both = np.concatenate([weights[None], solver(made_up)])
        squares = (self._denoised(both, noise, layout, spectrum) ** 2).sum(axis=1) / variances
        seen, expected = squares[0], squares[1:].mean(axis=0)

        blocks = _moved(self.block_factors, layout.blocks, seen, expected, BLOCK_STIFFNESS)
        expected *= np.exp(blocks - self.block_factors)[layout.blocks]
        columns = _moved(self.column_factors, layout.columns, seen, expected, COLUMN_STIFFNESS)
        return replace(self, block_factors=blocks, column_factors=columns)


def _moved(factors: Floats, places: Integers, seen: Floats, expected: Floats, stiffness: float) -> Floats:
    """One fixed-point step on logarithmic factors, under a normal prior. The last, which has the intercept, stays 0."""
    places = places % len(factors)
    ups = np.bincount(places, seen, len(factors)) + stiffness * (1 + np.maximum(-factors, 0))
    downs = np.bincount(places, expected, len(factors)) + stiffness * (1 + np.maximum(factors, 0))
    return np.append((factors + np.log(np.clip(ups / downs, 1 / MOST_GROWTH, MOST_GROWTH)))[:-1], 0)
