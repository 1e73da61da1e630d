"""One site's term of the objective (eq 23): the rows that a fit reads, their expected loss, and the penalty."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hedgerow.data.encoding import CHUNK_ROWS
from hedgerow.exchange.clipping import Clipping, within
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.smudc.features import ExpectedFeatures
from hedgerow.models.smudc.fit.unlabelled import FeatureSpace, local_readings
from hedgerow.models.smudc.losses import signed_margin
from hedgerow.models.smudc.pairs import Pairs
from hedgerow.numerics.leave_out import whole_groups
from hedgerow.numerics.sums import add_up, gram_triangle
from hedgerow.outcomes.base import UNLABELLED
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

# With these two the loss curves by about 1 wherever it is not flat, so least squares is a close model of it.
STEEPNESS = 0.5
LEAST_VARIANCE = 0.25


@dataclass(frozen=True)
class Batch:
    """Some rows' features, labels and one-vs-one signs. `place` counts among the rows that the fit reads.

    A row's `shares` say how much it counts among its group's, and its `weights` also clip its features.
    """

    place: slice | Integers
    features: ExpectedFeatures
    labels: Integers
    signs: NDArray[np.int8]
    groups: AnyArray | None
    shares: Floats
    weights: Floats


class Examples:
    """The labelled rows, or under `preset=paper` all rows, with the labels that `training` allows.

    `name` tells the fit from the run's others, and `repeats` is how many of them read a given row.
    """

    def __init__(
        self,
        site: Site,
        task: Task,
        clipping: Clipping,
        space: FeatureSpace,
        training: Booleans,
        name: str,
        repeats: float,
    ) -> None:
        self._site, self._task, self._map, self._training = site, task, space.feature_map, training
        self.clipping, self.name, self.repeats = clipping, name, repeats
        self.pairs = Pairs.of(task.schema)
        self.width, self.length = space.feature_map.basis.shape[1], space.length

    @cached_property
    def _read(self) -> Booleans:
        return np.asarray((self._task.labels != UNLABELLED).any(axis=1) | self._map.beliefs.published)

    @cached_property
    def labels(self) -> Integers:
        """The labels of the rows that the fit reads."""
        return np.where(self._training[:, None], self._task.labels, UNLABELLED)[self._read]

    @cached_property
    def judging_labels(self) -> Integers:
        """Those of them that may calibrate the model."""
        return np.where(self._task.may_hold_out[self._read, None], self.labels, UNLABELLED)

    def batches(self) -> Iterator[Batch]:
        """Yields the rows in batches, of which there is at least one. A group is never split."""
        means, variances = self._site.cached("smudc features", self._features)
        groups = None if self._task.groups is None else self._task.groups[self._read]
        places = np.flatnonzero(self._read)
        for place in whole_groups(len(means), groups, CHUNK_ROWS):
            spread = None if variances is None else variances[place].astype(np.float64)
            features, labels = ExpectedFeatures(means[place].astype(np.float64), spread), self.labels[place]
            own_groups, shares = None if groups is None else groups[place], self.clipping.shares[places[place]]
            weights = self.clipping.weights(np.linalg.norm(features.means[:, :-1], axis=1) / self.length, places[place])
            yield Batch(place, features, labels, self.pairs.encode(labels), own_groups, shares, weights)

    def of_labels(self, tag: str, slope: float, repeats: float, own: bool = False) -> Release:
        """Declares a sum of features times about this slope, of which this fit takes so many."""
        labels = float(np.mean([target.labelled for target in self._task.schema.targets]))
        classes = float(np.mean(self.pairs.classes))
        return self.clipping.of_labels(tag, slope * self.length, labels, classes, self.repeats * repeats, own)

    def gram(self, batch: Batch, rows: Booleans | slice = slice(None)) -> Floats:
        """The triangle of some clipped rows' expected Gram matrix. It ends with their summed features and count."""
        weights, variances = batch.weights[rows, None], batch.features.variances
        spread = None if variances is None else weights * variances[rows]
        return gram_triangle(np.sqrt(weights) * batch.features.means[rows], spread)

    def _features(self) -> tuple[NDArray[np.float32], NDArray[np.float32] | None]:
        """Held in single precision for all the fits. Sums over them are in double precision."""
        means = np.empty((self._read.sum(), self.width), np.float32)
        variances, start = None, 0
        for place, readings in local_readings(self._site, self._task, self._map.beliefs):
            features = self._map.features(readings[self._read[place]])
            own = slice(start, start + len(features.means))
            start = own.stop
            means[own] = features.means
            if features.variances is not None:
                variances = np.zeros_like(means) if variances is None else variances
                variances[own] = features.variances
        return means, variances


class RowLosses(NamedTuple):
    """Each row's loss in each pair, its first two derivatives by the score's mean, and its first by the variance."""

    value: Floats
    slope: Floats
    curvature: Floats
    by_variance: Floats


def margin_losses(batch: Batch, weights: Floats, contested: Booleans) -> RowLosses:
    """The default's loss. A row counts in the pairs that hold its class, if they are `contested`."""
    counted = (batch.signs != 0) & contested
    signs, scores = batch.signs[counted], batch.features.means @ weights
    variances = np.broadcast_to(batch.features.score_variances(weights), scores.shape)[counted]
    loss = signed_margin(1 - signs * scores[counted], variances + LEAST_VARIANCE, STEEPNESS)
    value, slope, curvature = np.zeros((3, *scores.shape))
    value[counted], slope[counted], curvature[counted] = loss.value, -signs * loss.gradient, loss.curvature
    return RowLosses(value, slope, curvature, curvature / 2)


@dataclass(frozen=True)
class Objective:
    """One site's term of the objective. The pairs are separate problems, with a column each in the weights.

    Attributes
    ----------
    examples
        The site's rows.
    losses
        Gives their losses at some weights.
    penalties
        Each weight's ridge penalty in the whole network.
    sites
        How many sites share that penalty.
    usual_slope
        The slope of a typical row's loss, to which the noise is scaled.
    """

    examples: Examples
    losses: Callable[[Batch, Floats], RowLosses]
    penalties: Floats
    sites: int
    usual_slope: float = 1.0

    def gradient(self, weights: Floats) -> tuple[Floats, Floats]:
        """The objective of each pair, and its gradient."""
        batches = self.examples.batches()
        value, gradient = add_up(_first_order(batch, self._clipped(batch, weights), weights) for batch in batches)
        return self._penalised(weights, value, gradient)

    def release(self, tag: str, repeats: float, own: bool = False) -> Release:
        """Declares a gradient of which this fit takes so many."""
        return self.examples.of_labels(tag, self.usual_slope, repeats, own)

    def expansion(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """`gradient`, and the triangle of each pair's Hessian, without its penalty or the variances' cross terms."""

        def terms(batch: Batch) -> tuple[Floats, Floats, Floats]:
            losses = self.losses(batch, weights)
            return *_first_order(batch, losses, weights), _hessians(batch, losses)

        value, gradient, hessians = add_up(map(terms, self.examples.batches()))
        return *self._penalised(weights, value, gradient), hessians

    def _clipped(self, batch: Batch, weights: Floats) -> RowLosses:
        losses, steepest = self.losses(batch, weights), self.examples.clipping.longest * self.usual_slope
        factors = batch.weights[:, None] * within(np.abs(losses.slope), steepest)
        return RowLosses(*(factors * each for each in losses))

    def _penalised(self, weights: Floats, value: Floats, gradient: Floats) -> tuple[Floats, Floats]:
        pull = self.penalties * weights / self.sites
        return value + (pull * weights).sum(axis=0) / 2, gradient + pull


def _first_order(batch: Batch, losses: RowLosses, weights: Floats) -> tuple[Floats, Floats]:
    gradient = batch.features.means.T @ losses.slope
    if batch.features.variances is not None:
        gradient += 2 * weights * (batch.features.variances.T @ losses.by_variance)
    return losses.value.sum(axis=0), gradient


def _hessians(batch: Batch, losses: RowLosses) -> Floats:
    means, variances = batch.features.means, batch.features.variances
    width = means.shape[1]
    triangles = np.empty((losses.curvature.shape[1], width * (width + 1) // 2))
    for triangle, curvature in zip(triangles, losses.curvature.T, strict=True):
        rows = curvature > 0
        triangle[:] = gram_triangle(means[rows] * np.sqrt(curvature[rows, None]))
    if variances is not None:
        triangles[:, np.cumsum(np.arange(1, width + 1)) - 1] += 2 * losses.by_variance.T @ variances
    return triangles
