"""Newton's method in few sums. Each sum evaluates several trials at once, so the line search is free.

Where a column separates the outcome, or holds a wild value, the likelihood has an exponential tail that Newton's method
would walk one unit at a time. Its curvature falls as it goes, which tells those directions, and the trials leap there.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hedgerow.models.glm.families import Sums
from hedgerow.numerics.sums import symmetric
from hedgerow.storage.records import Booleans, Floats, record

# Steps are measured in standard errors. The error after one is about the square of its length.
EXACT, ROUGH, FAR = 0.03, 0.3, 3.0
LENGTHS, ROUGH_LENGTHS, LEAPS = (1, 0.5, 0.2, 0.05, 1.6), (1, 0.25), (1, 3, 7, 15, 31)
FLATTENING = 1.8  # a fall in the curvature by this factor marks a tail
VANISHED = 1e8  # the null model's curvature over what is left of it
SETTLED = 0.22  # after a change in the curvature within this share, two more steps leave it exact
DAMPING = 1e-10  # of the null model's curvature, so that no step is taken where none is left
COLLINEAR = 1e-11  # the share of a term's variance that the terms before it must leave


@record
class Search:
    """One fit under way, over the terms that are `free`. The others stay at zero.

    `weights` are the best so far, and `sums` and `tally` are theirs. `trials` are evaluated next, and the last `leaps`
    of them follow the `tail`. `null` is the Hessian of the null model, with wild values drawn in. A loss
    under `perfect` proves that every row is predicted rightly, and so that there is no maximum to look for.
    """

    exact: bool
    perfect: float
    penalties: Floats
    free: Booleans
    trials: Floats
    weights: Floats
    step: Floats
    tail: Floats
    null: Floats
    sums: Sums | None = None
    tally: Floats | None = None
    leaps: int = 0
    distance: float = np.inf
    done: bool = False

    @staticmethod
    def start(exact: bool, perfect: float, penalties: Floats, free: Booleans) -> "Search":
        zeros = np.zeros(len(free))
        return Search(exact, perfect, penalties, free, zeros[None], zeros, zeros, zeros, np.zeros((0, 0)))

    @property
    def estimate(self) -> Floats:
        """The step is untried, and so is taken only when it is short."""
        return self.weights + self.step * (self.distance < 1)

    def begun(self, null: Sums, own: Sums) -> "Search":
        """Given the first sums, which show the terms that the others determine."""
        free = self.free & ((self.penalties > 0) | ~aliased(symmetric(own.triangle)))
        return replace(self, free=free, null=symmetric(null.triangle))

    def advance(self, totals: Sequence[Sums], tallies: Sequence[Floats | None]) -> "Search":
        """Move to the best trial, and plan the next ones from there."""
        objectives = np.array([self._objective(*each) for each in zip(totals, self.trials, strict=True)])
        for leap in range(len(totals) - self.leaps, len(totals)):
            # Past the minimum the curvature is gone, and the way back would be long.
            if (totals[leap].gradient + self.penalties * self.trials[leap]) @ self.tail > 1e-12:
                objectives[leap] = np.inf
        best = int(objectives.argmin())
        lowest = np.inf if self.sums is None else self._objective(self.sums, self.weights)
        if not objectives[best] <= lowest + 1e-10 * (1 + abs(lowest)):
            steps: Floats = self.trials - self.weights
            shortest = steps[np.abs(steps).sum(axis=1).argmin()]
            return replace(self, trials=self.weights + np.outer([1 / 4, 1 / 32], shortest), leaps=0)
        return self.at(self.trials[best], totals[best], tallies[best])

    def at(self, weights: Floats, sums: Sums, tally: Floats | None) -> "Search":
        """Take these weights as the best, and plan the trials from them."""
        covariance, gradient = self.covariance(sums), sums.gradient + self.penalties * weights
        step, tail, settled = -covariance @ gradient, np.zeros(len(weights)), not (self.exact and self.free.any())
        distance = math.sqrt(max(float(-step @ gradient), 0))
        if not settled and self.sums is not None:
            tail[self.free], settled = self._tail(covariance, step)
        lengths = (LENGTHS if self.exact else ROUGH_LENGTHS) if distance > FAR else (1,)
        leaps = LEAPS if tail.any() else ()
        trials = weights + np.array([*(length * step for length in lengths), *(step + leap * tail for leap in leaps)])
        done = (settled and distance < (EXACT if self.exact else ROUGH)) or sums.loss < self.perfect
        moved = replace(self, weights=weights, sums=sums, tally=tally, step=step, tail=tail)
        return replace(moved, trials=trials, leaps=len(leaps), distance=distance, done=done)

    def _tail(self, covariance: Floats, step: Floats) -> tuple[Floats, bool]:
        """The part of a step along which the curvature has just fallen, and whether the curvature has settled.

        A direction in which none is left is separated, and needs no more steps.
        """
        free, root = np.ix_(self.free, self.free), _root(self._curvature(self.sums))
        falls, turned = np.linalg.eigh(root.T @ covariance[free] @ root)
        directions = np.linalg.solve(root.T, turned)
        alive = falls * ((self.null[free] @ directions) * directions).sum(axis=0) < VANISHED
        shares = (turned.T @ (root.T @ step[self.free])) * (alive & (falls > FLATTENING))
        return directions @ shares, bool((np.abs(falls[alive] - 1) < SETTLED).all())

    def covariance(self, sums: Sums | None) -> Floats:
        """The inverse of the curvature, or without `sums` of the null model's, with zeros for the terms not free."""
        covariance = np.zeros((len(self.free),) * 2)
        inverse = np.linalg.inv(_root(self._curvature(sums)))
        covariance[np.ix_(self.free, self.free)] = inverse.T @ inverse
        return covariance

    def _curvature(self, sums: Sums | None) -> Floats:
        hessian = self.null if sums is None else symmetric(sums.triangle) + DAMPING * self.null
        return np.asarray((hessian + np.diag(self.penalties))[np.ix_(self.free, self.free)])

    def _objective(self, sums: Sums, weights: Floats) -> float:
        return sums.loss + float(self.penalties @ weights**2) / 2


def aliased(hessian: Floats) -> Booleans:
    """The terms that do not vary, or that the terms before them determine.

    >>> inputs = np.array([[1, 0, 1, 0], [1, 1, 0, 0], [1, 1, 0, 0.0]])
    >>> aliased(inputs.T @ inputs).tolist()
    [False, False, True, True]
    """
    sizes = np.diag(hessian)
    found = sizes <= 1e-13 * max(1, min(sizes.max(initial=0), 1e4))
    scales = np.where(found, 0, 1 / np.sqrt(np.where(found, 1, sizes)))
    left = hessian * np.outer(scales, scales)
    for place in range(len(left)):
        if left[place, place] > COLLINEAR:
            left[place:, place:] -= np.outer(left[place:, place], left[place, place:]) / left[place, place]
        else:
            found[place] = True
    return np.asarray(found)


def partners(hessian: Floats, free: Booleans, place: int) -> Booleans:
    """The free terms that together determine an aliased one."""
    found, scales = np.zeros(len(free), dtype=bool), np.sqrt(np.maximum(np.diag(hessian), 0))
    if not aliased(hessian[np.ix_([place], [place])])[0]:
        scaled = hessian[free] / scales[free, None]
        found[free] = (
            np.abs(np.linalg.lstsq(scaled[:, free] / scales[free], scaled[:, place] / scales[place])[0]) > 1e-4
        )
    return found


def _root(matrix: Floats) -> Floats:
    """Cholesky's factor. Rounding can leave a vanished curvature just under zero, and the diagonal is then raised."""
    scales = np.sqrt(np.maximum(np.diag(matrix), 1e-30))
    scaled = matrix / np.outer(scales, scales)
    try:
        return np.asarray(scales[:, None] * np.linalg.cholesky(scaled))
    except np.linalg.LinAlgError:
        lift = 1e-13 * len(matrix) - 2 * min(np.linalg.eigvalsh(scaled)[0], 0)
        return np.asarray(scales[:, None] * np.linalg.cholesky(scaled + lift * np.eye(len(matrix))))
