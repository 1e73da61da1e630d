"""The likelihoods of labels. Every fit in Hedgerow takes its loss from a `Family`.

A model gives each row a *score*, its linear predictor. A family says what mean that score stands for, and how badly it
suits the row's label.

=============  ======================  ==================================
`Binomial`     two classes             the score is the event's log-odds
`Multinomial`  more classes            each class has a score, by softmax
`Normal`       a standardised number   the score is the mean
`Poisson`      a count                 the score is the mean's logarithm
=============  ======================  ==================================

Estimates use a family bare, so that they are the textbook's. A model that only predicts wraps it in the guards of
`outcomes/guards.py`. The two likelihoods of follow-up times are in `outcomes/survival/`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit, logit, logsumexp, xlogy

from hedgerow.numerics import newton
from hedgerow.numerics.newton import Loss
from hedgerow.numerics.sums import triangle_of
from hedgerow.storage.records import AnyArray, Floats, Integers, record

LARGEST_LOG_MEAN = 60.0  # far beyond any count, and its exponential can still be squared
# By the bytes of a score. Smaller chances would be denormal numbers, and so slow, in later products.
LARGEST_LOG_ODDS = {4: 50.0, 8: 300.0}
TRIED_INTERCEPTS = np.arange(-24.0, 25)  # between which the network's one intercept is interpolated
TINY = 1e-300  # stands in for a curvature that has vanished, so that it can be divided by


@dataclass(frozen=True)
class Sample:
    """One site's rows in one regression.

    Attributes
    ----------
    inputs
        The terms, as (rows, terms).
    offsets
        What each row's score is when all the weights are zero.
    labels
        The labels as the file has them, with nothing drawn in or rounded.
    coded
        The same labels as the kind of outcome encodes them.
    groups
        Each row's group, if the run has groups.
    stratified
        Whether the site has an intercept of its own.
    shares
        How much each row counts in the sums, the gradients and the level. It is the row's sampling weight or
        else 1, and may be less in a total that bears noise.
    entries
        Under delayed entry, the time after which each row is at risk. An entry of 0 includes time 0.
    """

    inputs: Floats
    offsets: Floats
    labels: Floats
    coded: AnyArray
    groups: AnyArray | None
    stratified: bool
    shares: Floats
    entries: Floats | None = None

    def scores(self, weights: Floats) -> Floats:
        """Each row's score, without the site's own intercept."""
        return self.inputs @ weights + self.offsets


@record
class LikelihoodSums:
    """A regression's summed loss, with its gradient by the weights and the lower triangle of its Hessian."""

    loss: float
    gradient: Floats
    triangle: Floats

    @staticmethod
    def zeros(width: int) -> "LikelihoodSums":
        """The sums of no rows, for this many terms."""
        return LikelihoodSums(0.0, np.zeros(width), np.zeros(width * (width + 1) // 2))


class Family(ABC):
    """Says how labels follow from scores.

    A family defines `loss`, `mean` and `link`. The sums of a regression follow from those, and the attributes answer
    all else that a fit needs to know, so that no code asks which family it has.

    Attributes
    ----------
    title
        What a linear model under it is called.
    ratio
        What the exponential of a coefficient is called, if that means anything.
    silent
        What a site has if its own intercept explains all its labels, so that it adds nothing to the estimates.
    event_noun
        What a study needs enough of for each term.
    has_intercept
        Whether the likelihood depends on the scores' level. Cox's does not.
    has_identity_link
        Whether labels are on the scale of the scores, so that a wild label is a wild score.
    has_log_link
        Whether the mean is the score's exponential, so that a step upwards can overshoot by far.
    has_dispersion
        Whether the labels' variance is estimated from the loss, so that tests use Student's t.
    is_least_squares
        Whether the loss is quadratic, so that one Newton step fits it.
    may_be_overdispersed
        Whether labels often vary more than it says. `checks` then gives Pearson's statistic.
    has_time_trends
        Whether `checks` and `trend_hessians` give the sums that test for effects that change over time.
    intercepts_bias_effects
        Whether an intercept for each of many small sites makes the effects too large.
    perfect_loss
        A summed loss under this proves that every row is predicted rightly, so that there is no maximum.
    """

    title: ClassVar[str]
    ratio: ClassVar[str] = ""
    silent: ClassVar[str] = ""
    event_noun: ClassVar[str] = "events"
    has_intercept: ClassVar[bool] = True
    has_identity_link: ClassVar[bool] = False
    has_log_link: ClassVar[bool] = False
    has_dispersion: ClassVar[bool] = False
    is_least_squares: ClassVar[bool] = False
    may_be_overdispersed: ClassVar[bool] = False
    has_time_trends: ClassVar[bool] = False
    intercepts_bias_effects: ClassVar[bool] = False
    perfect_loss: ClassVar[float] = -math.inf

    @abstractmethod
    def loss(self, scores: AnyArray, labels: AnyArray) -> Loss:
        """Gives each row's loss, with its first two derivatives by the score.

        Parameters
        ----------
        scores
            An array whose last axis runs over the rows. Earlier axes hold several models side by side.
        labels
            One label for each row.

        Returns
        -------
        Three arrays of the shape of `scores`. The value is half the deviance: minus the log-likelihood, less that
        of a perfect prediction. The curvature may be the second derivative's expectation, and is never negative.
        """

    @abstractmethod
    def mean(self, scores: AnyArray) -> AnyArray:
        """The mean label of rows with these scores."""

    @abstractmethod
    def link(self, means: AnyArray) -> AnyArray:
        """The scores of rows with these means."""

    def events(self, sample: Sample) -> Integers:
        """1 for each row with the event, or with a count above zero, and else 0."""
        return (sample.labels > 0).astype(np.int64)

    def limiting_count(self, events: float, rows: float) -> float:
        """The count that limits how many terms a study can support."""
        return events

    def informs(self, sample: Sample) -> bool:
        """Whether the site's rows bear on the coefficients."""
        if sample.stratified:
            return self.limiting_count(self.events(sample).sum(), len(sample.labels)) > 0
        return len(sample.labels) > 0

    def own_intercept(self, scores: Floats, labels: Floats) -> float:
        """What to add to every score so that the summed loss is least. The rows must inform a stratified fit."""
        start = float(self.link(labels.mean()) - np.median(scores))
        return newton.best_shift(lambda shift: self.loss(scores + shift, labels), start)

    def sums(self, sample: Sample, weights: Floats) -> LikelihoodSums:
        """Gives one site's term of a regression's loss, gradient and Hessian.

        A stratified site solves for its own intercept at these weights, and gives the terms of that profile likelihood.
        Their totals have the same maximum and standard errors as a model with a term for each site.
        """
        inputs, loss = self._profiled(sample, weights)
        hessian = (inputs.T * loss.curvature) @ inputs
        return LikelihoodSums(float(loss.value.sum()), loss.gradient @ inputs, triangle_of(hessian))

    def row_gradients(self, sample: Sample, weights: Floats) -> Floats:
        """Each row's share of the gradient of `sums`, as (rows, terms)."""
        inputs, loss = self._profiled(sample, weights)
        return np.asarray(inputs * loss.gradient[:, None])

    def unit_gradients(self, sample: Sample, weights: Floats) -> Floats:
        """Each group's share of the gradient of `sums`, or each row's if the run has no groups."""
        gradients = self.row_gradients(sample, weights)
        return gradients if sample.groups is None else pd.DataFrame(gradients).groupby(sample.groups).sum().to_numpy()

    def leverages(self, sample: Sample, weights: Floats, covariance: Floats) -> Floats:
        """The share of each row's fitted score that its own label decides, given the inverse of the Hessian."""
        inputs, loss = self._profiled(sample, weights)
        # A site's own intercept takes up a share of each row first, and all of a lone one.
        left = 1 - loss.curvature / max(loss.curvature.sum(), TINY) if sample.stratified else 1
        return np.asarray(loss.curvature * ((inputs @ covariance) * inputs).sum(axis=1) / np.maximum(left, 1e-6))

    def checks(self, sample: Sample, weights: Floats) -> Floats:
        """The sums that test the family's assumptions: Pearson's statistic, if it `may_be_overdispersed`."""
        if not self.may_be_overdispersed:
            return np.zeros(0)
        _, loss = self._profiled(sample, weights)
        return np.array([(loss.gradient**2 / np.maximum(loss.curvature, TINY)).sum()])

    def check_count(self, width: int) -> int:
        """How many numbers `checks` gives for this many terms."""
        return 1 if self.may_be_overdispersed else 0

    def trend_hessians(self, sample: Sample, weights: Floats) -> list[Floats]:
        """If it `has_time_trends`, the Hessian's triangle under a trend over time, and under its square less 1."""
        return []

    def level_sums(self, sample: Sample, weights: Floats) -> Floats:
        """One site's term of the sums from which `level` finds one intercept for all the sites."""
        scores = sample.scores(weights)
        expected = [self.mean(scores + intercept) @ sample.shares for intercept in TRIED_INTERCEPTS]
        return np.array([sample.shares.sum(), sample.labels @ sample.shares, *expected])

    def level(self, total: Floats, noise: float = 0.0) -> Floats:
        """What to add to every score so that the mean prediction is the mean label, from a total with this noise."""
        rows = max(total[0], 4 * noise, 1)
        events, expected = np.clip(total[1], noise, rows - noise), np.sort(total[2:])
        return np.asarray(np.interp(self.link(events / rows), self.link(expected / rows), TRIED_INTERCEPTS))

    def _profiled(self, sample: Sample, weights: Floats) -> tuple[Floats, Loss]:
        """The inputs and each row's loss. A site's own intercept takes up the inputs' weighted mean."""
        scores = sample.scores(weights)

        def loss_at(intercept: float) -> Loss:
            return self.loss(scores + intercept, sample.labels).weighted(sample.shares)

        if not sample.stratified:
            return sample.inputs, loss_at(0)
        intercept = self.own_intercept(scores, sample.labels)
        loss = loss_at(newton.best_shift(loss_at, intercept) if (sample.shares != 1).any() else intercept)
        mean_inputs = loss.curvature @ sample.inputs / max(loss.curvature.sum(), TINY)
        return sample.inputs - mean_inputs, loss


class Binomial(Family):
    """Two classes. A label is 1 for the event and 0 otherwise. The loss keeps the precision of the scores."""

    title = "logistic regression"
    ratio = "odds ratio"
    silent = "only one class"
    intercepts_bias_effects = True
    perfect_loss = math.log(2)

    def loss(self, scores: AnyArray, labels: AnyArray) -> Loss:
        signs = np.where(labels == 0, 1, -1).astype(scores.dtype)
        log_odds_against = signs * scores
        largest = LARGEST_LOG_ODDS[scores.itemsize]
        odds_against = np.exp(np.clip(log_odds_against, -largest, largest))
        right = 1 / (1 + odds_against)
        wrong = odds_against * right
        return Loss(np.maximum(np.log1p(odds_against), log_odds_against), signs * wrong, wrong * right)

    def mean(self, scores: AnyArray) -> AnyArray:
        return np.asarray(expit(scores))

    def link(self, means: AnyArray) -> AnyArray:
        return np.asarray(logit(np.clip(means, 1e-12, 1 - 1e-12)))

    def limiting_count(self, events: float, rows: float) -> float:
        return min(events, rows - events)


class Multinomial(Family):
    """More than two classes, which labels number from 0. Scores have the shape (..., classes, rows).

    A row has one loss, so the value's axis of classes has length 1. The curvature is the diagonal of the row's Hessian.
    The loss keeps the precision of the scores. There is no one effect for each term, and so it gives no estimates.
    """

    title = "logistic regression"

    def loss(self, scores: AnyArray, labels: AnyArray) -> Loss:
        logs, rows = log_probabilities(scores), np.arange(len(labels))
        gradient = np.exp(np.maximum(logs, -LARGEST_LOG_ODDS[scores.itemsize]))
        curvature = gradient * (1 - gradient)
        gradient[..., labels, rows] -= 1
        return Loss(-logs[..., labels, rows][..., None, :], gradient, curvature)

    def mean(self, scores: AnyArray) -> AnyArray:
        return np.asarray(np.exp(log_probabilities(scores)))

    def link(self, means: AnyArray) -> AnyArray:
        return np.asarray(np.log(np.maximum(means, 1e-12)))


class NumberFamily(Family):
    """The base of a family of numbers, whose score is the prediction itself. A subclass gives `title` and `loss`.

    It sees labels standardised: less their mean, and over their standard deviation.
    """

    outcome: ClassVar[str] = "number"
    event_noun = "rows"
    has_identity_link = True

    def mean(self, scores: AnyArray) -> AnyArray:
        return scores

    def link(self, means: AnyArray) -> AnyArray:
        return means

    def events(self, sample: Sample) -> Integers:
        return np.ones(len(sample.labels), np.int64)

    def level_sums(self, sample: Sample, weights: Floats) -> Floats:
        return np.array([sample.shares.sum(), (sample.labels - sample.scores(weights)) @ sample.shares])

    def level(self, total: Floats, noise: float = 0.0) -> Floats:
        rows, errors = total
        return np.asarray(errors / max(rows, 4 * noise, 1))


class Normal(NumberFamily):
    """Numbers, under squared loss."""

    title = "linear regression"
    has_dispersion = True
    is_least_squares = True

    def loss(self, scores: AnyArray, labels: AnyArray) -> Loss:
        errors = scores - labels
        return Loss(errors**2 / 2, errors, np.ones_like(errors))

    def own_intercept(self, scores: Floats, labels: Floats) -> float:
        return float(np.mean(labels - scores))


class CountFamily(Family):
    """The base of a family of counts, whose score is the logarithm of the mean. A subclass gives `title` and `loss`.

    Examples
    --------
    Geometric counts have the variance `mean + mean**2`.

    >>> class Geometric(CountFamily):
    ...     title = "geometric regression"
    ...     def loss(self, scores, labels):
    ...         means = self.mean(scores)
    ...         value = xlogy(labels, labels / means) - (labels + 1) * np.log((labels + 1) / (means + 1))
    ...         return Loss(value, (means - labels) / (1 + means), means / (1 + means))
    >>> round(math.exp(Geometric().own_intercept(np.log([1, 3]), np.array([2, 6]))), 6)
    2.0
    """

    outcome: ClassVar[str] = "count"
    ratio = "rate ratio"
    silent = "no count above zero"
    has_log_link = True

    def mean(self, scores: AnyArray) -> AnyArray:
        return np.asarray(np.exp(np.minimum(scores, LARGEST_LOG_MEAN)))

    def link(self, means: AnyArray) -> AnyArray:
        return np.asarray(np.log(np.maximum(means, TINY)))

    def level_sums(self, sample: Sample, weights: Floats) -> Floats:
        return np.array([sample.labels @ sample.shares, self.mean(sample.scores(weights)) @ sample.shares])

    def level(self, total: Floats, noise: float = 0.0) -> Floats:
        observed, expected = np.maximum(total, noise)
        return np.asarray(np.log(max(observed, 0.5) / max(expected, 1e-12)))


class Poisson(CountFamily):
    """Counts whose variance is their mean."""

    title = "Poisson regression"
    may_be_overdispersed = True

    def loss(self, scores: AnyArray, labels: AnyArray) -> Loss:
        means = self.mean(scores)
        return Loss(xlogy(labels, labels) - labels * scores + means - labels, means - labels, means)

    def own_intercept(self, scores: Floats, labels: Floats) -> float:
        return float(np.log(labels.sum()) - logsumexp(scores))


def binned_loss(scores: Floats, others: AnyArray, events: AnyArray) -> Loss:
    """The binomial loss of bins of rows. Each bin has a score, and so many rows without the event and with it."""
    both = Binomial().loss(np.column_stack([scores, scores]), np.arange(2))
    return both.weighted(np.column_stack([others, events])).summed()


def class_family(classes: int) -> Family:
    """The family of a target with this many classes."""
    return Multinomial() if classes > 2 else Binomial()


def output_count(classes: int) -> int:
    """How many scores a row has. Two classes have one, the log-odds of the second, and more classes have one each."""
    return classes if classes > 2 else 1


def log_probabilities(scores: AnyArray) -> AnyArray:
    """Turns scores of shape (..., outputs, rows) into the classes' log-probabilities, as (..., classes, rows).

    Rows come last, because that is quicker to reduce.
    """
    if scores.shape[-2] == 1:
        scores = np.concatenate([np.zeros_like(scores), scores], axis=-2)
    shifted: AnyArray = scores - scores.max(axis=-2, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-2, keepdims=True))
    return shifted


def class_scores(probabilities: Floats) -> Floats:
    """Turns probabilities of shape (rows, classes) into scores, as (outputs, rows). It undoes `log_probabilities`."""
    logs = Multinomial().link(probabilities.T)
    return logs[1:] - logs[0] if len(logs) == 2 else logs
