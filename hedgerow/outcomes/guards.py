"""Families as a model that predicts uses them, guarded against wild labels and wild steps.

A method fits its scores by weighted least squares, at one Newton step for each sum (IRLS), and has no round to spare
for a step that went wrong. So a guard wraps a bare family: it clips labels and scores, weights far rows down, and damps
long steps. It also holds the *level*, such as the mean rate of a count, so that scores of zero are the null model.

There is one guard for each kind of outcome, whatever its family. That of follow-up times is in `survival/hazards.py`.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import xlogy

from hedgerow.numerics.evidence import KNOWN_NOISE, Noise
from hedgerow.numerics.newton import Loss
from hedgerow.outcomes.families import Family, Normal, Poisson, class_family, log_probabilities
from hedgerow.settings.families import family_named
from hedgerow.storage.records import AnyArray, Floats, record

LARGEST_LOG_RATIO = 8.0  # of a row's rate to the null model's
LONGEST_STEP = 4.0  # that one row may ask of its score
LONGEST_SHIFT = 0.5  # of a class's intercept after the fit, within which one Newton step is a good guide
MOST_WEIGHT = 1024.0  # of one row, which gives masked sums their bound
HUBER = 2.5  # residual deviations, beyond which a row's pull stops growing
SMALLEST = 1e-9
RESIDUAL_LIMIT = 3.5  # root mean squares, beyond which a row's pull stops growing
CURVATURE_LIMIT = 6.0  # times the mean, where rows' curvatures differ and have no bound of their own


class GuardedFamily(ABC):
    """Wraps a family for a model that predicts.

    Scores are measured from the null model's, and their last axis runs over the rows. Where a row has several scores,
    the axis before it runs over those.

    Attributes
    ----------
    noise
        What is known beforehand of the variance of a working response of unit weight.
    has_intervals
        Whether labels scatter about their mean, so that a prediction has an interval.
    most_weight
        The most that `working` lets one row weigh.
    largest_score
        The size of a score, beyond which `working` takes no step further.
    """

    noise: ClassVar[Noise] = KNOWN_NOISE
    has_intervals: ClassVar[bool] = False
    most_weight: ClassVar[float] = MOST_WEIGHT
    largest_score: ClassVar[float] = np.inf

    @property
    @abstractmethod
    def family(self) -> Family:
        """The bare family."""

    @property
    def title(self) -> str:
        """What a linear model under it is called."""
        return self.family.title

    @property
    def is_linear(self) -> bool:
        """Whether one step of least squares fits the scores."""
        return self.family.is_least_squares

    @property
    def outputs(self) -> int:
        """How many scores a row has."""
        return 1

    @property
    def rates(self) -> int:
        """How many rates its level has: one for a count, one for each interval of a follow-up, and else none."""
        return 0

    @property
    def tally_size(self) -> int:
        """How many numbers `tally` gives for each candidate."""
        return 4

    @abstractmethod
    def loss(self, scores: Floats, labels: AnyArray) -> Loss:
        """Each row's loss and its derivatives, at scores of shape (outputs, rows). The value has one row."""

    @abstractmethod
    def limits(self, gradient: float, curvature: float) -> tuple[float, float]:
        """What to clip a row's gradient and curvature to, given the first's root mean square and the second's mean."""

    def rate_terms(self, scores: Floats, labels: AnyArray) -> Floats | None:
        """Each row's observed and expected events, as (2, rates, rows) and at most 1, if the level is of rates."""
        return None

    def with_rates(self, factors: Floats) -> Self:
        """A copy whose rates are multiplied by these."""
        raise NotImplementedError

    @abstractmethod
    def working(self, scores: Floats, labels: AnyArray) -> tuple[Floats, Floats]:
        """Each row's weight, and its residual, which is minus the loss's gradient. Its step is their ratio."""

    @abstractmethod
    def tally(self, scores: Floats, labels: AnyArray) -> Floats:
        """Gives the sums by which candidate models are compared, and from which each one's level is fitted.

        Parameters
        ----------
        scores
            The candidates' scores, which the first axis runs over.
        labels
            One label for each row.

        Returns
        -------
        A row of sums for each candidate. They add up over sites.
        """

    @abstractmethod
    def losses(self, totals: Floats) -> Floats:
        """Minus each candidate's log-likelihood, up to a constant, at the level that suits it. It reads a `tally`."""

    @abstractmethod
    def fitted(self, total: Floats) -> Self:
        """A copy with the level that suits the scores behind one row of a `tally`."""

    @abstractmethod
    def expected(self, scores: Floats) -> Floats:
        """Each row's prediction. The first axis runs over the rows."""

    def advanced(self, total: Floats, noise: float) -> Self:
        """A copy for the next step, after a fit that left this `noise`. That fit's intercept stands for the level."""
        return self

    def start(self, labels: AnyArray) -> Floats:
        """The scores from which to take the first step."""
        return np.zeros(len(labels))

    def plain(self) -> Self:
        """A copy with the textbook's weights, for a model whose level is not fitted afterwards."""
        return self


@record(stored="GuardedClasses")
class GuardedClasses(GuardedFamily):
    """Guards a family of classes. All of a row's classes share one weight, so that one Gram matrix serves them all.

    Attributes
    ----------
    classes
        How many there are.
    level
        What is added to each of a row's scores.
    """

    classes: int
    level: Floats
    most_weight: ClassVar[float] = 1.0
    largest_score: ClassVar[float] = 16.0  # a chance of one in nine million

    @property
    def family(self) -> Family:
        return class_family(self.classes)

    @property
    def outputs(self) -> int:
        return len(self.level)

    @property
    def tally_size(self) -> int:
        return 1 + 2 * self.outputs

    def loss(self, scores: Floats, labels: AnyArray) -> Loss:
        return self.family.loss(self._with_level(scores), labels)

    def limits(self, gradient: float, curvature: float) -> tuple[float, float]:
        return (1.0, 0.25) if self.outputs == 1 else (2**0.5, 0.25 * 2**0.5)

    def working(self, scores: Floats, labels: AnyArray) -> tuple[Floats, Floats]:
        whole = np.clip(self._with_level(scores), -self.largest_score, self.largest_score)
        residuals = -self.family.loss(whole, labels).gradient
        # A misjudged row asks for its score to move past zero by no more than the longest step.
        distance = np.abs(whole[0]) if self.outputs == 1 else np.ptp(whole, axis=0) / 2
        least = np.abs(residuals).max(axis=0) / (LONGEST_STEP + distance)
        return np.maximum(shared_curvature(whole), least), residuals.reshape(scores.shape)

    def tally(self, scores: Floats, labels: AnyArray) -> Floats:
        """Each candidate's summed loss, and then its gradient and its curvature by each intercept."""
        by_output = scores.reshape(len(scores), self.outputs, len(labels))
        loss = self.family.loss(self._with_level(by_output).astype(np.float32), labels).summed()
        return np.hstack([loss.value, loss.gradient, loss.curvature])

    def losses(self, totals: Floats) -> Floats:
        gradients = totals[:, 1 : 1 + self.outputs]
        return np.asarray(totals[:, 0] + (gradients * self._shifts(totals)).sum(axis=1) / 2)

    def fitted(self, total: Floats) -> Self:
        return replace(self, level=self.level + self._shifts(total))

    def expected(self, scores: Floats) -> Floats:
        if self.classes == 1:
            return np.ones((scores.shape[-1], 1))
        return np.asarray(np.exp(log_probabilities(self._with_level(scores))).T)

    def _with_level(self, scores: Floats) -> Floats:
        return scores + self.level[:, None]

    def _shifts(self, totals: Floats) -> Floats:
        """A Newton step in each intercept. Several classes' intercepts pull against each other, so each goes half."""
        gradients, curvatures = np.split(totals[..., 1:], 2, axis=-1)
        share = 1.0 if self.outputs == 1 else 0.5
        return np.asarray(np.clip(-share * gradients / (curvatures + 1), -LONGEST_SHIFT, LONGEST_SHIFT))


class GuardedQuantity(GuardedFamily):
    """Guards a family of labels that scatter about their mean, by an amount that each fit estimates."""

    noise: ClassVar[Noise] = Noise(1.0, 0.01)
    has_intervals: ClassVar[bool] = True

    @abstractmethod
    def deviations(self, means: Floats) -> Floats:
        """Roughly, the standard deviation of labels with these means."""

    @abstractmethod
    def at_level(self, score: float) -> Self:
        """A copy whose scores are measured from this score of the bare family."""


@record(stored="Normal")
class GuardedNumbers(GuardedQuantity):
    """Guards a family of standardised numbers. A row that lies far out is weighted down, as by Huber.

    Attributes
    ----------
    low
        The least label that is learned from or predicted.
    high
        The greatest.
    shift
        The level, which is added to every score.
    deviation
        That of the last fit's residuals.
    threshold
        The residual beyond which a row's pull stops growing.
    family_name
        The name of an installed family. If it is empty, the family is `Normal`.
    """

    low: float
    high: float
    shift: float = 0.0
    deviation: float = 1.0
    threshold: float = 1e9
    family_name: str = ""

    @property
    def family(self) -> Family:
        family: Family = family_named(self.family_name)() if self.family_name else Normal()
        return family

    def loss(self, scores: Floats, labels: AnyArray) -> Loss:
        scores, labels = scores + self.shift, labels.clip(self.low, self.high)
        loss = self.family.loss(scores, labels)
        # Where a loss is all but straight, a step by its curvature would carry the score far past the label.
        least = np.abs(loss.gradient) / np.maximum(np.abs(labels - scores), SMALLEST)
        return replace(loss, curvature=np.maximum(loss.curvature, least))

    def limits(self, gradient: float, curvature: float) -> tuple[float, float]:
        return RESIDUAL_LIMIT * gradient, 1.0 if self.is_linear else CURVATURE_LIMIT * curvature

    def working(self, scores: Floats, labels: AnyArray) -> tuple[Floats, Floats]:
        labels = labels.clip(self.low, self.high)
        loss = self.family.loss(scores, labels)
        distances = np.maximum(np.abs(labels - scores), SMALLEST)
        # Where a loss is all but straight, a step by its curvature would carry the score far past the label.
        weights, residuals = damped(loss.curvature, -loss.gradient, np.abs(loss.gradient) / distances)
        share = self.threshold / np.maximum(distances, self.threshold)
        return weights * share, residuals * share

    def tally(self, scores: Floats, labels: AnyArray) -> Floats:
        """Each candidate's summed loss, gradient and curvature, and the rows."""
        loss = self.family.loss(scores.clip(self.low, self.high), labels.clip(self.low, self.high)).summed()
        return np.column_stack([loss.value, loss.gradient, loss.curvature, np.full(len(scores), float(len(labels)))])

    def losses(self, totals: Floats) -> Floats:
        """The scale of the errors is fitted too, which leaves the logarithm of the loss."""
        values, gradients, curvatures, rows = totals.T
        least = values - gradients**2 / np.maximum(curvatures, 1) / 2
        return np.asarray(rows / 2 * np.log(np.maximum(2 * least, SMALLEST)))

    def fitted(self, total: Floats) -> Self:
        _, gradient, curvature, _ = total
        return replace(self, shift=float(-gradient / max(curvature, 1)))

    def advanced(self, total: Floats, noise: float) -> Self:
        return replace(self, deviation=noise**0.5, threshold=HUBER * noise**0.5)

    def expected(self, scores: Floats) -> Floats:
        return (scores + self.shift).clip(self.low, self.high)

    def deviations(self, means: Floats) -> Floats:
        return np.full(len(means), self.deviation)

    def at_level(self, score: float) -> Self:
        return replace(self, shift=score)


@record(stored="Poisson")
class GuardedCounts(GuardedQuantity):
    """Guards a family of counts, as a quasi-likelihood: the variance may be any multiple of the family's.

    Attributes
    ----------
    rate
        The level. A row's mean is `rate * exp(score)`.
    high
        The greatest label that is learned from or predicted.
    tempering
        How much less the rows of a high mean weigh. The mean is still estimated consistently.
    family_name
        The name of an installed family. If it is empty, the family is `Poisson`.
    """

    rate: float
    high: float
    tempering: float = 0.0
    family_name: str = ""

    @property
    def family(self) -> Family:
        family: Family = family_named(self.family_name)() if self.family_name else Poisson()
        return family

    @property
    def rates(self) -> int:
        return 1

    def loss(self, scores: Floats, labels: AnyArray) -> Loss:
        means = self.expected(scores)
        loss = self.family.loss(np.log(means), np.minimum(labels, self.high)).weighted(1 / self._usual_weight)
        share = (1 + self.tempering) / (1 + self.tempering * means / self.rate)
        return replace(loss.weighted(share), value=loss.value)

    def limits(self, gradient: float, curvature: float) -> tuple[float, float]:
        """However rare counts are, one of them passes whole."""
        return max(RESIDUAL_LIMIT * gradient, min(1 / self.rate, MOST_WEIGHT)), CURVATURE_LIMIT * curvature

    def rate_terms(self, scores: Floats, labels: AnyArray) -> Floats:
        return np.stack([np.minimum(labels, self.high)[None], self.expected(scores)]) / self.high

    def with_rates(self, factors: Floats) -> Self:
        return replace(self, rate=self.rate * float(factors[0]))

    def working(self, scores: Floats, labels: AnyArray) -> tuple[Floats, Floats]:
        means = self.expected(scores)
        loss = self.family.loss(np.log(means), np.minimum(labels, self.high))
        weights, residuals = damped(loss.curvature / self._usual_weight, -loss.gradient / self._usual_weight)
        share = (1 + self.tempering) / (1 + self.tempering * means / self.rate)
        return weights * share, residuals * share

    def plain(self) -> Self:
        return replace(self, tempering=0.0)

    def start(self, labels: AnyArray) -> Floats:
        """Near each row's own count, since a step lowers a score by at most 1 and the means may span many."""
        prior = min(self.rate, 1) / 2 + 0.03 * self.rate
        return np.asarray(np.log((np.minimum(labels, self.high) + prior) / (self.rate + prior)))

    def tally(self, scores: Floats, labels: AnyArray) -> Floats:
        """Each candidate's summed loss, gradient, curvature and squared gradient, in units of the usual weight."""
        by_row = self.family.loss(np.log(self.expected(scores)), np.minimum(labels, self.high))
        loss = by_row.weighted(1 / self._usual_weight)
        sums = loss.summed()
        return np.column_stack([sums.value, sums.gradient, sums.curvature, (loss.gradient**2).sum(axis=-1)])

    def losses(self, totals: Floats) -> Floats:
        """Along the level, the loss is taken to have the shape of Poisson's, with the tally's two derivatives."""
        values, gradients, expected, squares = totals.T
        observed = np.maximum(expected - gradients, 0)
        gains = xlogy(observed, observed / np.maximum(expected, SMALLEST)) + gradients
        best = squares.argmin()
        dispersion = max(squares[best] / max(observed[best], SMALLEST), SMALLEST)
        return np.asarray((values - gains) / dispersion)

    def fitted(self, total: Floats) -> Self:
        _, gradient, expected, _ = total
        observed = max(expected - gradient, 0)
        prior = 0.5 / self._usual_weight  # half a count keeps the rate above zero
        return replace(self, rate=self.rate * float((observed + prior) / (expected + prior)))

    def expected(self, scores: Floats) -> Floats:
        return (self.rate * relative_rates(scores)).clip(None, self.high)

    def deviations(self, means: Floats) -> Floats:
        return np.sqrt(means + means**2 / 4)

    def at_level(self, score: float) -> Self:
        return replace(self, rate=float(np.exp(score)))

    @property
    def _usual_weight(self) -> float:
        """The curvature of a row that the null model predicts exactly. In this unit, large counts sum like small."""
        return float(self.family.loss(np.log([self.rate]), np.array([self.rate])).curvature[0])


def relative_rates(scores: Floats) -> Floats:
    """Each row's rate over the null model's, under a logarithmic link."""
    return np.asarray(np.exp(scores.clip(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO)))


def damped(curvatures: Floats, residuals: Floats, least: Floats | None = None) -> tuple[Floats, Floats]:
    """Turns rows' curvatures and residuals into weights and residuals that are safe to step by.

    A row weighs its curvature, but no less than its `least` and no more than `MOST_WEIGHT`. By default the least keeps
    a row that lies far above its mean to the `LONGEST_STEP`, as a logarithmic link needs.
    """
    if least is None:
        least = residuals / LONGEST_STEP
    weights = np.maximum(np.maximum(curvatures, least), SMALLEST)
    share = np.minimum(MOST_WEIGHT / weights, 1)
    return weights * share, residuals * share


def shared_curvature(scores: Floats) -> Floats:
    """One curvature for each row of (outputs, rows) class scores. It bounds the largest eigenvalue of the Hessian."""
    chances = np.exp(log_probabilities(scores))
    variances = (chances * (1 - chances)).max(axis=0)
    if len(chances) == 2:
        return np.asarray(variances)
    return np.asarray(np.minimum(2 * variances, chances.max(axis=0)))
