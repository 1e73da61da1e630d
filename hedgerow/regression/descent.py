"""The steps of a penalised regression that sees only noisy gradients. Nothing here exchanges.

The gradients are averaged for as long as they differ by little more than their noise. A step is then Newton's within a
few directions, whose curvature the sites have measured, and a preconditioned step outside them (Narkiss and Zibulevsky,
2005). `penalties.py` moves the penalties between steps.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from hedgerow.outcomes.guards import GuardedFamily
from hedgerow.regression.penalties import Layout, Penalties
from hedgerow.regression.spectrum import Posterior, Spectrum
from hedgerow.storage.records import Floats, record

RECENT_STEPS = 2  # along which the curvature is measured, as it is along the newest direction and the weights
STALENESS = 0.02  # how fast the mean gradient stops being linear in its distance from the trial
# Among so many people, the mean keeps this share of the sampling error as noise, since more averaging would only slow
# the steps. Among fewer, classes may nearly separate, and the forecast of that error is then far too large.
MANY_PEOPLE, HARMLESS_NOISE = 40_000, 0.4
LONGEST_STEP = 2.0  # in the scores' root mean square
TRIAL_FILTER = 0.3  # the share of the noise that is filtered from a trial. All of it would stall the steps.
SIZE_DRIFT = 0.25  # the share by which a size is expected to change in a step
MOST_FITTED = 0.75  # the share of the people's degrees of freedom that a fit is ever taken to have used

CURVATURE_ERROR = 0.3  # the share by which the forecast of a curvature is expected to be wrong
LEAST_CURVATURE = 0.3  # as a share of the forecast. Only a fit that leaves little doubt may go under all of it.
# As classes separate, the curvature gathers on the few rows between them, and passes its forecast. That begins at this
# doubt. A new direction is shortened by a power of the excess, of which a share outlasts each step.
SEPARATING, CAUTION, EXCESS_MEMORY = 0.4, 1.3, 0.7
SEPARATION_POWER = 0.45  # the forecast then overrates the weights that the rows fix, by this power of the doubt
LEAST_SHARE = 0.4  # of the latest step in the estimate
EARLY_STEPS = 5  # in which the scores find their scale

# What a step may still gain, in nats for each degree of freedom, of which sampling costs half a nat.
SETTLED, CONVERGED = 0.005, 0.25
LEAST_STEPS = 4


class Totals(NamedTuple):
    """The network's sums at some weights, with the variance of the noise on each.

    `gradient` is of shape (outputs, features). `sizes` has the people, their squared gradients, and then the curvature
    of each output. `bends` is the matrix of curvatures between the state's directions.
    """

    gradient: Floats
    gradient_noise: Floats
    sizes: Floats
    size_noise: Floats
    bends: Floats
    bend_noise: float


@record
class Mean:
    """A running mean of `count` trials: their `point`, their `gradient`, and the variance of the `noise` on that.

    `unread` is the gradient's squared error from the rows that it lacks, in the posterior's standard deviations.
    """

    point: Floats
    gradient: Floats
    noise: Floats
    count: int = 0
    unread: float = 0.0

    def towards(self, trial: Floats, totals: Totals, share: float) -> "Mean":
        """Take in one more, with this share."""
        return Mean(
            self.point + share * (trial - self.point),
            self.gradient + share * (totals.gradient - self.gradient),
            (1 - share) ** 2 * self.noise + share**2 * totals.gradient_noise,
            self.count + 1,
            (1 - share) ** 2 * self.unread,
        )


@record
class Descent:
    """One regression under way.

    Attributes
    ----------
    guard
        The target's family, at its level.
    trial, weights
        The weights at which to sum next, and the best estimate so far, as (outputs, features).
    moves
        The newest direction, and then the recent steps.
    directions
        Those and the trial, made orthonormal under the forecast of the penalised Hessian.
    mean, penalties
        What the sums so far say of the gradient, and of the penalties.
    sizes
        The running estimates of the `sizes` of `Totals`.
    dispersion
        The variance of a person's gradient, over its curvature.
    null_square
        A person's mean squared gradient under the null model.
    freedom
        The effective number of weights.
    excess
        How many times its forecast the curvature along a new direction is taken to be.
    learns_from, is_finishing
        The step from which the penalties move, and whether these are the last steps, on more rows.
    steps, done, converged
        How many sums it has taken, whether a further one is not worth its round, and whether the last step was
        within the sampling error.
    """

    guard: GuardedFamily
    trial: Floats
    weights: Floats
    moves: Floats
    directions: Floats
    mean: Mean
    penalties: Penalties
    sizes: Floats
    dispersion: float = 1.0
    null_square: float = 1.0
    freedom: float = 0.0
    excess: float = 1.0
    learns_from: int = 0
    is_finishing: bool = False
    steps: int = 0
    done: bool = False
    converged: bool = False

    @staticmethod
    def start(guard: GuardedFamily, layout: Layout) -> "Descent":
        """Start from the null model."""
        zeros = np.zeros((guard.outputs, len(layout.means)))
        none, mean = np.zeros((0, *zeros.shape)), Mean(zeros, zeros, zeros[0])
        return Descent(guard, zeros, zeros, none, none, mean, Penalties.start(layout), np.ones(2 + guard.outputs))

    def with_penalties_of(self, other: "Descent") -> Self:
        """Take over the penalties of a fit on like features, and keep them until the scores have their scale."""
        return replace(self, penalties=other.penalties, learns_from=EARLY_STEPS + 1)

    def on_more_rows(self, added: float) -> Self:
        """Prepare to finish under the same penalties, on rows that are more by the share `added`.

        The earlier gradients lack those rows but hold far less noise than the few to come, so they still count.
        """
        mean = replace(self.mean, count=0, unread=added * self.freedom)
        return replace(self, mean=mean, is_finishing=True, done=False)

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
        return self.penalties.variances(layout) * self.guard.outputs

    def limits(self) -> tuple[float, float]:
        """Give the lengths that a row's gradient and curvature are clipped to."""
        people, squares = self.sizes[:2]
        return self.guard.limits(float(np.sqrt(squares / people)), float(self.sizes[2:].sum() / people))

    def posterior(self, layout: Layout, spectrum: Spectrum) -> Posterior:
        """Forecast the penalised Hessian."""
        return Posterior(spectrum, self.curvatures, self.variances(layout))

    def advance(self, totals: Totals, layout: Layout, spectrum: Spectrum, grouped: bool) -> Self:
        """Take in the sums at `trial`, and plan the next trial. `grouped` says that a person may have several rows."""
        state = self._sized(totals)
        state = replace(state, dispersion=state._dispersion(grouped))
        posterior = state.posterior(layout, spectrum)
        freedom = posterior.freedom
        bends = state._bends(totals, posterior, self.dispersion / state.dispersion)
        state = replace(state, mean=state._mean(totals, posterior), excess=state._excess(bends, posterior))
        noise = state.mean.noise / state.dispersion**2
        if self.steps >= self.learns_from and not self.is_finishing:
            state = replace(state, penalties=state._penalties(bends, noise, layout, posterior))
            posterior = state.posterior(layout, spectrum)

        centre, new = state._step(bends, posterior, cautious=True)
        trial = posterior.denoised(centre + new, TRIAL_FILTER * noise)
        best = posterior.denoised(centre + new / state.excess, noise)  # the new direction has not been tried
        if self.steps >= EARLY_STEPS:  # where the forecast is poor, the steps scatter about the minimum
            best = self.weights + (best - self.weights) * max(1 / state.excess, LEAST_SHARE)
        steps = [centre - self.trial + self.moves[0], *self.moves[1:RECENT_STEPS]] if self.steps else []
        moves = np.array([trial - centre, *steps])
        gain = spectrum.variance_of(trial - self.trial) @ state.curvatures / 2 * state.excess
        return replace(
            state,
            trial=trial,
            weights=best,
            moves=moves,
            directions=posterior.orthonormal(np.array([*moves, trial]) if steps else moves),
            freedom=freedom,
            steps=self.steps + 1,
            done=state.mean.count >= LEAST_STEPS and bool(gain < SETTLED * freedom),
            converged=bool(gain < CONVERGED * freedom),
        )

    def _sized(self, totals: Totals) -> Self:
        """A size is never taken to be under its noise, and one that is noisy is averaged with the last."""
        sizes = np.maximum(totals.sizes, np.sqrt(totals.size_noise) + 1e-9)
        if self.mean.count:
            drifts = (SIZE_DRIFT * self.sizes) ** 2
            sizes = self.sizes + (sizes - self.sizes) * drifts / (drifts + totals.size_noise)
        return replace(self, sizes=sizes, null_square=self.null_square if self.steps else float(sizes[1] / sizes[0]))

    def _dispersion(self, grouped: bool) -> float:
        """A person's rows weigh 1 in all, so even classes vary less than the family says unless the rows agree."""
        if not (grouped or self.guard.has_intervals):
            return 1.0
        people, squares = self.sizes[:2]
        fitted = min(self.freedom / self.guard.outputs / people, MOST_FITTED)
        estimate = max(float(squares / self.sizes[2:].sum() / (1 - fitted)), 1e-8)
        return estimate if self.guard.has_intervals else min(estimate, 1.0)

    def _mean(self, totals: Totals, posterior: Posterior) -> Mean:
        """The trial counts for as much as its gradient is less noisy and less stale than the mean."""
        if not self.steps:
            return self.mean.towards(self.trial, totals, 1)
        traces = posterior.solver.trace / self.dispersion**2
        moved = posterior.spectrum.variance_of(self.trial - self.mean.point)
        bent = 0 if self.guard.is_linear else (moved * self.excess) ** 2
        error = self.mean.noise @ traces + self.mean.unread + STALENESS * (moved + bent) @ self.curvatures + 1e-9
        noise = float(totals.gradient_noise @ traces)
        harmless = HARMLESS_NOISE * self.freedom if self.sizes[0] > MANY_PEOPLE else 0.0
        share = max(float(error / (error + noise)), min(2 * harmless / (noise + harmless + 1e-9), 1))
        return self.mean.towards(self.trial, totals, share)

    def _bends(self, totals: Totals, posterior: Posterior, factor: float) -> Floats:
        """The likelihood's curvature between the directions: its forecast, corrected as far as the noise allows.

        The totals are in units of an earlier dispersion, which was `factor` times the present one.
        """
        forecast = posterior.likelihood_between(self.directions)
        gaps = totals.bends - forecast / factor
        error = max(CURVATURE_ERROR**2, (gaps**2).sum() / max(gaps.size, 1) - totals.bend_noise)
        return np.asarray(forecast + factor * gaps * error / (error + len(gaps) * totals.bend_noise))

    def _excess(self, bends: Floats, posterior: Posterior) -> float:
        if not len(bends):
            return 1.0
        newest = self.directions[:1]
        penalty, forecast = posterior.penalty_between(newest).item(), posterior.likelihood_between(newest).item()
        expected = 1 if self.guard.has_intervals else (SEPARATING / self.doubt) ** 0.5
        measured = float(bends[0, 0] + penalty) / (forecast + penalty + 1e-9)
        return float(max(measured, expected, EXCESS_MEMORY * self.excess, 1))

    def _step(self, bends: Floats, posterior: Posterior, cautious: bool) -> tuple[Floats, Floats]:
        """The minimum within the directions, and the preconditioned step that is left outside them."""
        directions, point = self.directions, self.mean.point
        slope = self.mean.gradient / self.dispersion + point / posterior.variances
        values, axes = np.linalg.eigh(bends + posterior.penalty_between(directions))
        values = np.maximum(values, np.clip(2 * self.doubt, LEAST_CURVATURE, 1))
        within = np.tensordot(axes @ (np.tensordot(directions, slope) @ axes / values), directions, 1)
        solver = posterior.cautious_solver if cautious else posterior.solver
        new = solver(posterior.outside(directions, slope)) / self.excess**CAUTION
        return point - _shortened(within, posterior.spectrum), -_shortened(new, posterior.spectrum)

    def _penalties(self, bends: Floats, noise: Floats, layout: Layout, posterior: Posterior) -> Penalties:
        centre, new = self._step(bends, posterior, cautious=False)
        seen, expected = posterior.squares(centre + new, noise)
        if not self.guard.has_intervals:
            expected *= np.clip(self.doubt / SEPARATING, 0.05, 1) ** SEPARATION_POWER
        # Where the forecast is poor, the evidence wanders.
        return self.penalties.moved(layout, seen, expected, 1 if self.steps < EARLY_STEPS else 1 / self.excess)


def _shortened(step: Floats, spectrum: Spectrum) -> Floats:
    return np.asarray(step * LONGEST_STEP / max(np.sqrt(spectrum.variance_of(step).mean()), LONGEST_STEP))
