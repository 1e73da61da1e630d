"""One site's term of the objective (eq 23): its rows' expected loss, and its share of the penalty."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hedgerow.methods.smudc.examples import Batch, Examples
from hedgerow.methods.smudc.totals import add_up, gram_triangle
from hedgerow.models.smudc.losses import signed_margin
from hedgerow.records import Booleans, Floats

# With these two the loss curves by about 1 wherever it is not flat, so least squares is a close model of it.
STEEPNESS = 0.5
LEAST_VARIANCE = 0.25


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
    value[counted], slope[counted], curvature[counted] = loss.value, -signs * loss.slope, loss.curvature
    return RowLosses(value, slope, curvature, curvature / 2)


@dataclass(frozen=True)
class Objective:
    """The pairs are separate problems, with a column each in the weights and in `penalties`."""

    examples: Examples
    losses: Callable[[Batch, Floats], RowLosses]
    penalties: Floats
    sites: int

    def gradient(self, weights: Floats) -> tuple[Floats, Floats]:
        """The objective of each pair, and its gradient."""
        batches = self.examples.batches()
        value, gradient = add_up(_first_order(batch, self.losses(batch, weights), weights) for batch in batches)
        return self._penalised(weights, value, gradient)

    def expansion(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """`gradient`, and the triangle of each pair's Hessian, without its penalty or the variances' cross terms."""

        def terms(batch: Batch) -> tuple[Floats, Floats, Floats]:
            losses = self.losses(batch, weights)
            return *_first_order(batch, losses, weights), _hessians(batch, losses)

        value, gradient, hessians = add_up(map(terms, self.examples.batches()))
        return *self._penalised(weights, value, gradient), hessians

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
