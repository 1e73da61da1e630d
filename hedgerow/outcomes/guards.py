"""Families as a model that predicts uses them, guarded against wild labels and scores.

A guard wraps a bare family. It clips labels and scores, and says how long a row's gradient may be, which the noise on
a sum is scaled to. It also holds the *level*, such as the mean rate of a count, from which scores are measured.

There is one guard for each kind of outcome, whatever its family. That of follow-up times is in `survival/hazards.py`.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from hedgerow.numerics.newton import Loss
from hedgerow.outcomes.families import Family, Normal, Poisson, class_family, log_probabilities
from hedgerow.settings.families import family_named
from hedgerow.storage.records import AnyArray, Floats, record

LARGEST_LOG_RATIO = 8.0  # of a row's rate to the null model's
LONGEST_STEP = 4.0  # that one row may ask of its score
MOST_WEIGHT = 1024.0  # of one count, in mean counts
SMALLEST = 1e-9
RESIDUAL_LIMIT = 3.5  # root mean squares, beyond which a row's pull stops growing
CURVATURE_LIMIT = 6.0  # times the mean, where rows' curvatures differ and have no bound of their own


class GuardedFamily(ABC):
    """Wraps a family for a model that predicts.

    Scores are measured from the null model's, and their last axis runs over the rows. Where a row has several scores,
    the axis before it runs over those.

    Attributes
    ----------
    has_intervals
        Whether labels scatter about their mean, so that a prediction has an interval.
    """

    has_intervals: ClassVar[bool] = False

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
    def expected(self, scores: Floats) -> Floats:
        """Each row's prediction. The first axis runs over the rows."""

    def plain(self) -> Self:
        """A copy with the textbook's weights, for a model whose level is not fitted afterwards."""
        return self


@record(stored="GuardedClasses")
class GuardedClasses(GuardedFamily):
    """Guards a family of classes.

    Attributes
    ----------
    classes
        How many there are.
    level
        What is added to each of a row's scores.
    """

    classes: int
    level: Floats

    @property
    def family(self) -> Family:
        return class_family(self.classes)

    @property
    def outputs(self) -> int:
        return len(self.level)

    def loss(self, scores: Floats, labels: AnyArray) -> Loss:
        return self.family.loss(self._with_level(scores), labels)

    def limits(self, gradient: float, curvature: float) -> tuple[float, float]:
        return (1.0, 0.25) if self.outputs == 1 else (2**0.5, 0.25 * 2**0.5)

    def expected(self, scores: Floats) -> Floats:
        if self.classes == 1:
            return np.ones((scores.shape[-1], 1))
        return np.asarray(np.exp(log_probabilities(self._with_level(scores))).T)

    def _with_level(self, scores: Floats) -> Floats:
        return scores + self.level[:, None]


class GuardedQuantity(GuardedFamily):
    """Guards a family of labels that scatter about their mean, by an amount that each fit estimates."""

    has_intervals: ClassVar[bool] = True

    @abstractmethod
    def deviations(self, means: Floats) -> Floats:
        """Roughly, the standard deviation of labels with these means."""

    @abstractmethod
    def at_level(self, score: float) -> Self:
        """A copy whose scores are measured from this score of the bare family."""


@record(stored="Normal")
class GuardedNumbers(GuardedQuantity):
    """Guards a family of standardised numbers.

    Attributes
    ----------
    low
        The least label that is learned from or predicted.
    high
        The greatest.
    shift
        The level, which is added to every score.
    deviation
        That of the fit's residuals.
    threshold
        Only release 0.2.0 set it, and no prediction reads it.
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
        return np.asarray(np.stack([np.minimum(labels, self.high)[None], self.expected(scores)]) / self.high)

    def with_rates(self, factors: Floats) -> Self:
        return replace(self, rate=self.rate * float(factors[0]))

    def plain(self) -> Self:
        return replace(self, tempering=0.0)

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
