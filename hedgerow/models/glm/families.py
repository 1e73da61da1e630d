"""One site's term of a regression's log-likelihood, with its gradient and Hessian, for each family but Cox's.

Where sites have their own intercepts, a site solves for its own at the given weights, and gives the terms of that
profile likelihood. Their totals have the same maximum and standard errors as a model with a term for each site.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit, logit, logsumexp, xlogy

from hedgerow.disclosure.floor import Groups
from hedgerow.numerics.sums import triangle_of
from hedgerow.outcomes.regression import read_numbers
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import AnyArray, Floats, record

LARGEST_LOG_MEAN = 60.0
_INTERCEPTS = np.arange(-24.0, 25)


@dataclass(frozen=True)
class Sample:
    """A site's rows of one fit. `labels` are exact, and `coded` has them as the kind of outcome encodes them."""

    inputs: Floats
    offsets: Floats
    labels: Floats
    coded: AnyArray
    groups: Groups


@record
class Sums:
    """Minus the log-likelihood, up to a constant, with its gradient and the triangle of its Hessian."""

    loss: float
    gradient: Floats
    triangle: Floats

    @staticmethod
    def zeros(width: int) -> "Sums":
        return Sums(0.0, np.zeros(width), np.zeros(width * (width + 1) // 2))


@dataclass(frozen=True)
class Family(ABC):
    """A target's likelihood. A score of zero is the null model.

    `title` names the regression, and `ratio` the exponential of a coefficient. `silent` is what a site that adds
    nothing has.
    """

    target: Any
    stratified: bool
    title: ClassVar[str]
    ratio: ClassVar[str]
    silent: ClassVar[str] = ""

    @property
    def origin(self) -> float:
        """The null model's linear predictor."""
        return 0.0

    @property
    def unit(self) -> float:
        """What a score of 1 is worth in the file's own unit."""
        return 1.0

    @abstractmethod
    def labels(self, task: Task, place: int) -> Floats:
        """Each row's label as the file has it, with nothing drawn in or rounded."""

    @abstractmethod
    def outcomes(self, sample: Sample) -> AnyArray:
        """1 for each row with the event, or with a count above zero, and else 0."""

    @abstractmethod
    def sums(self, sample: Sample, weights: Floats) -> Sums: ...

    @abstractmethod
    def row_gradients(self, sample: Sample, weights: Floats) -> Floats:
        """Each row's share of the gradient, for the sandwich."""

    @abstractmethod
    def tally(self, sample: Sample, weights: Floats) -> Floats:
        """The sums from which `level` gives the network one intercept, or baseline, to predict with."""

    @abstractmethod
    def level(self, tally: Floats) -> Floats: ...

    def informs(self, sample: Sample) -> bool:
        """Whether the site's rows bear on the coefficients."""
        return bool(self.outcomes(sample).any() if self.stratified else len(sample.labels))

    def checks(self, sample: Sample, weights: Floats) -> Floats:
        """Sums for testing the family's assumptions."""
        return np.zeros(0)

    def meat(self, sample: Sample, weights: Floats) -> Floats:
        """The triangle of the summed outer products of the gradients of the rows, or of their groups."""
        gradients = self.row_gradients(sample, weights)
        if sample.groups is not None:
            gradients = pd.DataFrame(gradients).groupby(sample.groups).sum().to_numpy()
        return triangle_of(gradients.T @ gradients)


class Exponential(Family):
    """A family with its canonical link, in which each row has a loss, a residual and a weight of its own."""

    @abstractmethod
    def pieces(self, scores: Floats, labels: Floats) -> tuple[Floats, Floats, Floats]: ...

    @abstractmethod
    def own_intercept(self, scores: Floats, labels: Floats) -> float: ...

    def sums(self, sample: Sample, weights: Floats) -> Sums:
        inputs, losses, residuals, curvatures = self._fitted(sample, weights)
        return Sums(float(losses.sum()), -residuals @ inputs, triangle_of((inputs.T * curvatures) @ inputs))

    def row_gradients(self, sample: Sample, weights: Floats) -> Floats:
        inputs, _, residuals, _ = self._fitted(sample, weights)
        return np.asarray(inputs * residuals[:, None])

    def _fitted(self, sample: Sample, weights: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        inputs, scores = sample.inputs, sample.inputs @ weights + sample.offsets
        if not self.stratified:
            return inputs, *self.pieces(scores, sample.labels)
        *others, curvatures = self.pieces(scores + self.own_intercept(scores, sample.labels), sample.labels)
        return inputs - curvatures @ inputs / max(curvatures.sum(), 1e-300), others[0], others[1], curvatures


class Logistic(Exponential):
    title, ratio, silent = "logistic regression", "odds ratio", "only one class"

    @property
    def origin(self) -> float:
        return float(logit((self.target.counts[self.target.positive] + 0.5) / (self.target.labelled + 1)))

    def labels(self, task: Task, place: int) -> Floats:
        return np.asarray(task.labels[:, place] == self.target.positive, np.float64)

    def outcomes(self, sample: Sample) -> AnyArray:
        return sample.labels.astype(np.int64)

    def informs(self, sample: Sample) -> bool:
        return super().informs(sample) and not (self.stratified and sample.labels.all())

    def pieces(self, scores: Floats, labels: Floats) -> tuple[Floats, Floats, Floats]:
        signs = 2 * labels - 1
        margins = signs * (scores + self.origin)
        return np.logaddexp(0, -margins), signs * expit(-margins), expit(margins) * expit(-margins)

    def own_intercept(self, scores: Floats, labels: Floats) -> float:
        """Newton's method, kept within a bracket that halves whenever a step would leave it."""
        start = float(logit(labels.mean())) - self.origin
        low, high, intercept = start - scores.max(), start - scores.min(), start - float(np.median(scores))
        for _ in range(200):
            _, residuals, curvatures = self.pieces(scores + intercept, labels)
            if abs(excess := residuals.sum()) <= 1e-11 * (curvature := curvatures.sum()) or high - low < 1e-12:
                break
            low, high = (intercept, high) if excess > 0 else (low, intercept)
            inside = curvature * (low - intercept) < excess < curvature * (high - intercept)
            intercept = intercept + excess / curvature if inside else (low + high) / 2
        return intercept

    def tally(self, sample: Sample, weights: Floats) -> Floats:
        scores = sample.inputs @ weights + self.origin
        return np.array([len(scores), sample.labels.sum(), *(expit(scores + each).sum() for each in _INTERCEPTS)])

    def level(self, tally: Floats) -> Floats:
        """The intercept at which the events expected are those seen."""
        shares = logit((tally[1:] / max(tally[0], 1)).clip(1e-12, 1 - 1e-12))
        return np.asarray(np.interp(shares[0], shares[1:], _INTERCEPTS))


class Linear(Exponential):
    title, ratio = "linear regression", ""

    @property
    def origin(self) -> float:
        return float(self.target.centre)

    @property
    def unit(self) -> float:
        return float(self.target.scale)

    def labels(self, task: Task, place: int) -> Floats:
        assert task.table is not None
        return (read_numbers(task.table, self.target.name) - self.origin) / self.unit

    def outcomes(self, sample: Sample) -> AnyArray:
        return np.ones(len(sample.labels), np.int64)

    def pieces(self, scores: Floats, labels: Floats) -> tuple[Floats, Floats, Floats]:
        return (labels - scores) ** 2 / 2, labels - scores, np.ones(len(labels))

    def own_intercept(self, scores: Floats, labels: Floats) -> float:
        return float(np.mean(labels - scores))

    def tally(self, sample: Sample, weights: Floats) -> Floats:
        return np.array([len(sample.labels), (sample.labels - sample.inputs @ weights).sum()])

    def level(self, tally: Floats) -> Floats:
        return np.asarray(tally[1] / max(tally[0], 1))


class Rates(Exponential):
    title, ratio, silent = "Poisson regression", "rate ratio", "no count above zero"

    @property
    def origin(self) -> float:
        return float(np.log(self.target.centre))

    def labels(self, task: Task, place: int) -> Floats:
        assert task.table is not None
        return read_numbers(task.table, self.target.name)

    def outcomes(self, sample: Sample) -> AnyArray:
        return (sample.labels > 0).astype(np.int64)

    def means(self, scores: Floats) -> Floats:
        return np.asarray(np.exp(np.minimum(scores + self.origin, LARGEST_LOG_MEAN)))

    def pieces(self, scores: Floats, labels: Floats) -> tuple[Floats, Floats, Floats]:
        means = self.means(scores)
        return xlogy(labels, labels) - labels * (scores + self.origin) + means - labels, labels - means, means

    def own_intercept(self, scores: Floats, labels: Floats) -> float:
        return float(np.log(labels.sum()) - logsumexp(scores) - self.origin)

    def tally(self, sample: Sample, weights: Floats) -> Floats:
        return np.array([sample.labels.sum(), self.means(sample.inputs @ weights + sample.offsets).sum()])

    def level(self, tally: Floats) -> Floats:
        return np.asarray(np.log(max(tally[0], 0.5) / max(tally[1], 1e-12)))

    def checks(self, sample: Sample, weights: Floats) -> Floats:
        """Pearson's statistic."""
        _, _, residuals, means = self._fitted(sample, weights)
        return np.array([(residuals**2 / np.maximum(means, 1e-300)).sum()])
