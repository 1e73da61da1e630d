"""The likelihoods of the outcomes that a model predicts through one score for each row.

==========  =================  =====================================================================
`Normal`    a number           the mean is `score + shift`
`Poisson`   a count            the mean is `rate * exp(score)`
`Hazards`   a follow-up time   the hazard in each interval of the grid is `hazard * exp(score)`
==========  =================  =====================================================================

A score of zero is the null model. A method fits the scores by weighted least squares, one Newton step for each sum
(IRLS). The likelihood holds the other parameters, and `tally` sums what it takes to fit those to given scores.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import xlogy

from hedgerow.numerics.evidence import KNOWN_NOISE, Noise
from hedgerow.storage.records import Floats, record

LARGEST_SCORE = 8.0
LONGEST_STEP = 4.0  # that one row may ask of its score
MOST_WEIGHT = 1024.0
HUBER = 2.5  # residual deviations, beyond which a row's pull stops growing
SMALLEST = 1e-9


class Likelihood(ABC):
    """How labels follow from scores.

    Attributes
    ----------
    title
        What a linear model under it is called.
    is_linear
        Whether the score is the prediction itself, so that one step of least squares fits it.
    noise
        What is known beforehand of the variance of a working response of unit weight.
    """

    title: ClassVar[str]
    is_linear: ClassVar[bool] = False
    noise: ClassVar[Noise] = Noise(1.0, 0.01)

    @abstractmethod
    def working(self, scores: Floats, labels: Floats) -> tuple[Floats, Floats]:
        """Each row's weight, and its residual, which is minus the loss's gradient. Its step is their ratio."""

    @abstractmethod
    def tally(self, scores: Floats, labels: Floats) -> Floats:
        """A row of sums for each of several candidates, from scores of shape (candidates, rows)."""

    @abstractmethod
    def losses(self, totals: Floats) -> Floats:
        """Minus each candidate's log-likelihood, up to a constant, once the other parameters are fitted to it."""

    @abstractmethod
    def fitted(self, total: Floats) -> Self:
        """With the parameters that suit the scores behind one row of a `tally`."""

    @abstractmethod
    def advanced(self, total: Floats, noise: float) -> Self:
        """For the next step, after a fit that left this `noise`. Its intercept already does the work of a level."""

    @abstractmethod
    def expected(self, scores: Floats) -> Floats:
        """Each row's prediction."""

    def start(self, labels: Floats) -> Floats:
        """The scores from which to take the first step."""
        return np.zeros(len(labels))

    def plain(self) -> Self:
        """The textbook form, for a model whose mean is not corrected afterwards."""
        return self


class Scatter(Likelihood):
    """The likelihood of a label that scatters about its mean, and so has a prediction interval."""

    @abstractmethod
    def deviations(self, means: Floats) -> Floats:
        """Roughly, the standard deviation of labels with these means."""


@record(stored="Normal")
class Normal(Scatter):
    """Squared loss on standardised labels within `low` and `high`. A row far out is weighted down, as by Huber."""

    low: float
    high: float
    shift: float = 0.0
    deviation: float = 1.0
    threshold: float = 1e9
    title: ClassVar[str] = "linear regression"
    is_linear: ClassVar[bool] = True

    def working(self, scores: Floats, labels: Floats) -> tuple[Floats, Floats]:
        errors = labels.clip(self.low, self.high) - scores
        weights = self.threshold / np.maximum(np.abs(errors), self.threshold)
        return weights, weights * errors

    def tally(self, scores: Floats, labels: Floats) -> Floats:
        errors = labels.clip(self.low, self.high) - scores.clip(self.low, self.high)
        return np.column_stack([np.full(len(scores), float(len(labels))), errors.sum(axis=1), (errors**2).sum(axis=1)])

    def losses(self, totals: Floats) -> Floats:
        rows, errors, squares = totals.T
        return np.asarray(rows / 2 * np.log(np.maximum(squares - errors**2 / np.maximum(rows, 1), SMALLEST)))

    def fitted(self, total: Floats) -> Self:
        return replace(self, shift=float(total[1] / max(total[0], 1)))

    def advanced(self, total: Floats, noise: float) -> Self:
        return replace(self, deviation=noise**0.5, threshold=HUBER * noise**0.5)

    def expected(self, scores: Floats) -> Floats:
        return (scores + self.shift).clip(self.low, self.high)

    def deviations(self, means: Floats) -> Floats:
        return np.full(len(means), self.deviation)


@record(stored="Poisson")
class Poisson(Scatter):
    """Poisson's quasi-likelihood, under which the variance is any multiple of the mean. Labels stop at `high`.

    With `tempering`, rows of a high mean weigh less, as they do under a negative binomial. The mean is still estimated
    consistently.
    """

    rate: float
    high: float
    tempering: float = 0.0
    title: ClassVar[str] = "Poisson regression"

    def working(self, scores: Floats, labels: Floats) -> tuple[Floats, Floats]:
        means = self.expected(scores) / self.rate
        weights, residuals = _damped(means, np.minimum(labels, self.high) / self.rate - means)
        share = (1 + self.tempering) / (1 + self.tempering * means)
        return weights * share, residuals * share

    def plain(self) -> Self:
        return replace(self, tempering=0.0)

    def start(self, labels: Floats) -> Floats:
        """Near each row's own count, since a step lowers a score by at most 1 and the means may span many."""
        prior = min(self.rate, 1) / 2 + 0.03 * self.rate
        return np.asarray(np.log((np.minimum(labels, self.high) + prior) / (self.rate + prior)))

    def tally(self, scores: Floats, labels: Floats) -> Floats:
        means, labels = self.expected(scores) / self.rate, np.minimum(labels, self.high) / self.rate
        observed, squares = np.full(len(scores), labels.sum()), ((labels - means) ** 2).sum(axis=1)
        return np.column_stack([observed, means.sum(axis=1), np.log(means) @ labels, squares])

    def losses(self, totals: Floats) -> Floats:
        observed, expected, logs, squares = totals.T
        dispersion = max(squares.min() / max(observed[0], SMALLEST), SMALLEST)
        return np.asarray((xlogy(observed, expected) - logs) / dispersion)

    def fitted(self, total: Floats) -> Self:
        prior = 0.5 / self.rate  # half a count keeps the rate above zero
        return replace(self, rate=self.rate * float((total[0] + prior) / (total[1] + prior)))

    def advanced(self, total: Floats, noise: float) -> Self:
        return self

    def expected(self, scores: Floats) -> Floats:
        return (self.rate * _relative(scores)).clip(None, self.high)

    def deviations(self, means: Floats) -> Floats:
        return np.sqrt(means + means**2 / 4)


@record(stored="Hazards")
class Hazards(Likelihood):
    """Proportional hazards that are constant within each interval, which is Cox's model on a grid.

    A label starts with the row's position on the grid, in intervals, and whether an event ended it.
    """

    hazards: Floats
    title: ClassVar[str] = "proportional hazards regression"
    noise: ClassVar[Noise] = KNOWN_NOISE

    def working(self, scores: Floats, labels: Floats) -> tuple[Floats, Floats]:
        expected = _relative(scores) * (exposures(labels, len(self.hazards)) @ self.hazards)
        return _damped(expected, labels[:, 1] - expected)

    def tally(self, scores: Floats, labels: Floats) -> Floats:
        events = np.tile(events_by_interval(labels, len(self.hazards)), (len(scores), 1))
        exposed = _relative(scores) @ exposures(labels, len(self.hazards))
        return np.column_stack([events, exposed, scores.clip(-LARGEST_SCORE, LARGEST_SCORE) @ labels[:, 1]])

    def losses(self, totals: Floats) -> Floats:
        events, exposed = np.hsplit(totals[:, :-1], 2)
        return np.asarray(xlogy(events, np.maximum(exposed, SMALLEST)).sum(axis=1) - totals[:, -1])

    def fitted(self, total: Floats) -> Self:
        """Breslow's estimate, drawn a little towards the last, so that no interval's hazard is zero."""
        events, exposed = np.split(total[:-1], 2)
        level = (events.sum() + 0.5) / (exposed @ self.hazards + 0.5)
        return replace(self, hazards=(events + 0.1) / (exposed + 0.1 / (level * self.hazards)))

    def advanced(self, total: Floats, noise: float) -> Self:
        hazards, exposed = self.fitted(total).hazards, np.split(total[:-1], 2)[1]
        return replace(self, hazards=hazards * (exposed @ self.hazards + SMALLEST) / (exposed @ hazards + SMALLEST))

    def expected(self, scores: Floats) -> Floats:
        return np.outer(_relative(scores), self.hazards)


def exposures(labels: Floats, intervals: int) -> Floats:
    """The share of each interval that each row was followed through, as (rows, intervals)."""
    return np.asarray((labels[:, :1] - np.arange(intervals)).clip(0, 1))


def events_by_interval(labels: Floats, intervals: int) -> Floats:
    return np.bincount(labels[:, 0].astype(np.int64), labels[:, 1], intervals).astype(np.float64)


def _relative(scores: Floats) -> Floats:
    return np.asarray(np.exp(scores.clip(-LARGEST_SCORE, LARGEST_SCORE)))


def _damped(means: Floats, residuals: Floats) -> tuple[Floats, Floats]:
    """Under a log link the weight is the mean. A row far above its mean gets more, or its step would overshoot."""
    weights = np.maximum(np.maximum(means, residuals / LONGEST_STEP), SMALLEST)
    share = np.minimum(MOST_WEIGHT / weights, 1)
    return weights * share, residuals * share
