"""The regressions from which cells are imputed, and how each takes one step from sums that bear noise.

Each imputation is a *chain*, with parameters of its own for every *equation*. In one *cycle*:

1. The sites sum each equation's gradient and Hessian, averaged over the chains. Sums for each chain would repeat the
   observed cells so often that the noise had to drown them. The chains' mean parameters take a Newton step.
2. Beside those goes each chain's gradient less that average, which takes the chain to its own rows' estimate.
3. Each chain draws its parameters around that estimate. The sums' noise counts as part of the draw.

That is data augmentation (Tanner and Wong, 1987). The imputed cells agree with the last parameters, so a step goes only
as much of the way as the share of the cells that is observed. Two things make up for that. In the first cycles the
imputed rows count for little, and the later ones have Nesterov's momentum. The last steps are averaged, which takes
much of their noise away.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow.exchange.clipping import within
from hedgerow.numerics.newton import Loss
from hedgerow.numerics.sums import symmetric
from hedgerow.outcomes.families import TINY, Family
from hedgerow.storage.records import Floats, Integers, record

FIRST_CYCLES, CYCLES, AVERAGED_CYCLES = 4, 16, 4
LONGEST_GRADIENT = 4.0  # times a usual row's. A row's entries of the Hessian are at most the square of this.
LONGEST_STEP = 1.25  # in a usual row's log odds, or log rate
VARIANCES = (1e-4, 1e9)  # the least and the most, of a standardised number or of counts over their mean
_MOST_STEPS = 20  # towards a site's intercept


@record
class EquationFit:
    """One equation under way, which is the same at every site. Its parameters are the weights and the log variance.

    Attributes
    ----------
    drawn
        Each chain's parameters, as (chains, parameters).
    hessian
        The Hessian by the weights, to which a usual row adds about 1.
    estimate, average
        Where the last step led, and the mean of that over the last cycles.
    """

    drawn: Floats
    hessian: Floats
    estimate: Floats
    average: Floats

    @property
    def variance(self) -> float:
        """The chains' usual variance."""
        return math.exp(self.drawn[:, -1].mean())


@dataclass(frozen=True)
class Fitted:
    """Some chains' `scores` of a site's rows, with its intercept at its most probable, and that one's `precisions`."""

    scores: Floats
    precisions: Floats


@dataclass(frozen=True)
class Equation:
    """A regression of one column, or of the outcome, on some of the model's terms.

    Attributes
    ----------
    family, curvature
        Its likelihood, and about the curvature of a usual row's loss at a variance of 1.
    inputs
        The places of its terms in the design.
    offsets
        The rows' scores when all the weights are zero.
    has_site_intercepts
        Whether each site has an intercept of its own.
    times
        For Cox regression, the rows' follow-up times. The labels are then the events.
    """

    family: Family
    curvature: float
    inputs: Integers
    offsets: Floats | float
    has_site_intercepts: bool
    times: Floats | None = None

    def start(self, chains: int) -> EquationFit:
        """Begin with no effects, and a variance of 1."""
        width = len(self.inputs)
        zeros = np.zeros(width + 1)
        return EquationFit(np.zeros((chains, width + 1)), np.zeros((width, width)), zeros, zeros)

    def loss(self, scores: Floats, labels: Floats, drawn: Floats) -> Loss:
        """Give minus each row's log-likelihood in each chain. The last two axes are the chains and the rows.

        Counts that vary more than Poisson's are negative binomial, or their excess would pass for the imputed column's
        effect. Their variance is then that of a usual count, over its mean.
        """
        if not self._has_variance:
            return self.family.loss(scores, labels)
        variances = np.exp(drawn[:, -1:])
        if self.family.has_dispersion:
            return self.family.loss(scores, labels).weighted(1 / variances)
        means, excess = self.family.mean(scores), np.maximum(variances - 1, 1e-9) / self.curvature
        value, dispersions = (labels + 1 / excess) * np.log1p(excess * means) - labels * scores, 1 + excess * means
        return Loss(value, (means - labels) / dispersions, means / dispersions).weighted(1 / np.minimum(variances, 1))

    def surprises(self, loss: Loss, drawn: Floats) -> Floats:
        """Give each row's squared residual over its variance, or over a usual row's if that is more."""
        return np.asarray(loss.gradient**2 / np.maximum(loss.curvature, self.curvature / np.exp(drawn[:, -1:])))

    def scores(self, design: Floats, drawn: Floats) -> Floats:
        """Weigh a design, of shape (chains, rows, terms), by each chain's weights."""
        weights = np.zeros((len(drawn), design.shape[2], 1))
        weights[:, self.inputs, 0] = drawn[:, :-1]
        return np.asarray((design @ weights)[..., 0])

    def fitted(self, design: Floats, labels: Floats, shares: Floats, drawn: Floats) -> Fitted:
        """Fit the site's own intercept, and its baseline hazard by Breslow's estimate, in each chain.

        The intercept's prior has a deviation of 1: the whole column's, or one in the log odds. So a site's own values
        soon decide it, and a site without any draws it from that prior.
        """
        scores = self.scores(design, drawn) + self.offsets
        if self.times is not None:
            risks = self.family.mean(scores) * shares
            steps = labels * shares / self._sum_by_time(risks, of_later=True)
            scores = scores + self.family.link(self._sum_by_time(steps, of_later=False))
        intercepts, precisions = np.zeros((2, len(scores), 1))
        if not self.has_site_intercepts:
            return Fitted(scores, precisions + np.inf)
        for _ in range(_MOST_STEPS):
            loss = self.loss(scores + intercepts, labels, drawn)
            if self._has_variance:  # or one wild number or count would move every row
                loss = loss.weighted(within(np.sqrt(self.surprises(loss, drawn)), LONGEST_GRADIENT))
            precisions = (loss.curvature * shares).sum(axis=1, keepdims=True) + 1
            step = ((loss.gradient * shares).sum(axis=1, keepdims=True) + intercepts) / precisions
            intercepts -= step if self.family.is_least_squares else step.clip(-LONGEST_STEP, LONGEST_STEP)
            if (step**2 * precisions).max() < 0.1:
                break
        return Fitted(scores + intercepts, precisions)

    def sums(
        self, design: Floats, labels: Floats, shares: Floats, fit: EquationFit, chains: slice
    ) -> tuple[Floats, Floats]:
        """Sum the site's rows in some chains. A usual row adds about 1 to each entry.

        Returns
        -------
        gradients : ndarray of shape (chains, parameters + 1)
            Each is followed by the number of rows that bear on the variance.
        hessian : ndarray of shape (weights, weights)
            The sum over those chains.
        """
        drawn, usual, width = fit.drawn[chains], self.curvature / fit.variance, len(self.inputs)
        fitted, inputs = self.fitted(design, labels, shares, drawn), design[..., self.inputs]
        loss = self.loss(fitted.scores, labels, drawn)
        residuals, curvatures = loss.gradient / math.sqrt(usual), loss.curvature / usual

        # The site's intercept takes up the inputs' mean, which no one row may decide.
        pulls = np.minimum(curvatures, LONGEST_GRADIENT**2) * shares
        leverages = self.has_site_intercepts / (pulls.sum(axis=1) + 1 / usual)
        means = (pulls[:, None, :] @ inputs) * leverages[:, None, None]
        centred = inputs - means
        squares = centred**2
        kept = shares * within(curvatures * squares.max(axis=2, initial=1), LONGEST_GRADIENT**2)
        lengths = np.abs(residuals) * np.sqrt(squares.sum(axis=2) / max(width, 1))
        gradients = (residuals * np.minimum(kept, shares * within(lengths, LONGEST_GRADIENT)))[:, None, :] @ centred
        gradients += (residuals * shares).sum(axis=1).clip(-LONGEST_GRADIENT, LONGEST_GRADIENT)[:, None, None] * means

        rooted = np.concatenate(centred * np.sqrt(curvatures * kept)[..., None])
        hessian = rooted.T @ rooted + means[:, 0].T @ means[:, 0] / usual
        if self.times is not None:  # the baseline hazard takes up the mean of each event's risk set too
            risks = self.family.mean(self.scores(design, drawn)) * kept
            weighted = self._sum_by_time(risks * np.moveaxis(centred, 2, 0), of_later=True)
            of_sets = (weighted / self._sum_by_time(risks, of_later=True)).clip(-2, 2) * np.sqrt(labels * kept / usual)
            hessian -= np.tensordot(of_sets, of_sets, axes=([1, 2], [1, 2]))

        sizes = np.minimum(loss.curvature * np.exp(drawn[:, -1:]) / self.curvature, 1)
        rows = (sizes * shares).sum(axis=1) - leverages * pulls.sum(axis=1)
        excess = (np.minimum(self.surprises(loss, drawn), LONGEST_GRADIENT**2) * shares).sum(axis=1) - rows
        return np.column_stack([gradients[:, 0], -excess * self._has_variance / 2, rows]), hessian

    def stepped(
        self,
        fit: EquationFit,
        totals: Sequence[Floats],
        noises: Sequence[float],
        cycle: int,
        momentum: float,
        rng: np.random.Generator,
    ) -> EquationFit:
        """Take a step, and draw each chain's parameters.

        Parameters
        ----------
        fit
            The parameters at which the sums were taken.
        totals, noises
            The network's mean gradient, its Hessian's triangle and the chains' differences, and the noise on each.
        cycle, momentum, rng
            The cycle's number from 1, the share of the last move to repeat, and the source of the draws.
        """
        (sums, triangle, differences), (gradient_noise, hessian_noise, difference_noise) = totals, noises
        width, unit = len(self.inputs), math.sqrt(fit.variance / self.curvature)
        rows, units = max(sums[-1], 6 * gradient_noise, width + 3), np.append(np.full(width, unit), self._has_variance)

        # Later Hessians count for more. No direction gets less than the largest eigenvalue of the noise that is left.
        alike, momentum = (cycle - FIRST_CYCLES, momentum) if cycle > FIRST_CYCLES else (cycle, 0)
        hessian = fit.hessian + (symmetric(triangle) - fit.hessian) * 2 / (alike + 1)
        values, vectors = np.full(width + 1, rows / 2), np.eye(width + 1)
        values[:-1], vectors[:-1, :-1] = np.linalg.eigh(hessian)
        values[:-1] = np.maximum(values[:-1], 2 * hessian_noise * math.sqrt(width * 4 / (3 * alike + 1))) + unit**2
        priors = fit.drawn * np.append(units[:-1], 0)  # a deviation of 1 on each weight keeps it finite

        step = -units * ((vectors / values) @ vectors.T @ (sums[:-1] + priors.mean(axis=0)))
        step[-1] = math.log(min(max(1 + step[-1], 0.1), 10))
        if not self.family.has_identity_link:
            step[:-1] /= max(math.sqrt(max(step[:-1] @ hessian @ step[:-1], 0) / rows) / LONGEST_STEP, 1)
        estimate = fit.drawn.mean(axis=0) + step
        average = fit.average + (estimate - fit.average) / max(cycle - (CYCLES - AVERAGED_CYCLES), 1)
        centre = average if cycle == CYCLES else estimate + momentum * (estimate - fit.estimate)

        # Where the differences' noise alone would scatter the chains too widely, they go only part of their way.
        wanted = values + gradient_noise**2 / 2
        gains = np.minimum(2 * wanted / (wanted + difference_noise**2), 1)
        spreads = np.sqrt(np.maximum(gains * (2 - gains) * wanted - (gains * difference_noise) ** 2, 0))
        moves = rng.standard_normal(fit.drawn.shape) @ vectors * spreads - (differences + priors) @ vectors * gains
        drawn = fit.drawn + (moves / values) @ vectors.T * units
        drawn += centre - drawn.mean(axis=0)
        drawn[:, -1] = drawn[:, -1].clip(*np.log(VARIANCES))
        return EquationFit(drawn, hessian, estimate, average)

    @property
    def _has_variance(self) -> bool:
        return self.family.has_dispersion or self.family.may_be_overdispersed

    @cached_property
    def _ranks(self) -> tuple[Integers, Integers, Integers]:
        """The rows in order of time, and in that order the first and the last place of each row's own time."""
        assert self.times is not None
        order = np.argsort(self.times, kind="stable")
        ordered = self.times[order]
        return order, np.searchsorted(ordered, self.times), np.searchsorted(ordered, self.times, "right") - 1

    def _sum_by_time(self, values: Floats, of_later: bool) -> Floats:
        """For each row, sum along the last axis the values of the rows that end no sooner, or else no later."""
        order, firsts, lasts = self._ranks
        if of_later:
            return np.asarray(np.cumsum(values[..., order[::-1]], axis=-1)[..., len(order) - 1 - firsts] + TINY)
        return np.asarray(np.cumsum(values[..., order], axis=-1)[..., lasts])
