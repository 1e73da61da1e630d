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
    """The derivatives of each row's loss in each pair, by its score's mean and by its score's variance."""

    slope: Floats
    by_variance: Floats


def margin_losses(batch: Batch, weights: Floats, contested: Booleans) -> RowLosses:
    """The default's loss. A row counts in the pairs that hold its class, if they are `contested`."""
    counted = (batch.signs != 0) & contested
    signs, scores = batch.signs[counted], batch.features.means @ weights
    variances = np.broadcast_to(batch.features.score_variances(weights), scores.shape)[counted]
    loss = signed_margin(1 - signs * scores[counted], variances + LEAST_VARIANCE, STEEPNESS)
    slope, by_variance = np.zeros((2, *scores.shape))
    slope[counted], by_variance[counted] = -signs * loss.gradient, loss.curvature / 2
    return RowLosses(slope, by_variance)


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

    def gradient(self, weights: Floats) -> Floats:
        """This site's term of the gradient, from clipped rows."""
        of_rows = add_up(self._of_batch(batch, weights) for batch in self.examples.batches())
        return of_rows + self.penalties * weights / self.sites

    def release(self, tag: str, repeats: float, own: bool = False) -> Release:
        """Declares a gradient of which this fit takes so many."""
        return self.examples.of_labels(tag, self.usual_slope, repeats, own)

    def _of_batch(self, batch: Batch, weights: Floats) -> Floats:
        losses, steepest = self.losses(batch, weights), self.examples.clipping.longest * self.usual_slope
        factors = batch.weights[:, None] * within(np.abs(losses.slope), steepest)
        gradient = batch.features.means.T @ (factors * losses.slope)
        if batch.features.variances is not None:
            gradient += 2 * weights * (batch.features.variances.T @ (factors * losses.by_variance))
        return gradient
