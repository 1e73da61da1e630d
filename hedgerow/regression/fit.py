"""Penalised Newton steps over sums: the one fit behind `glm`, the ridge baseline and the linear heads of methods.

A `NewtonSearch` minimises a loss plus a ridge penalty. It names a few trial weights, each site sums its own rows' loss,
gradient and Hessian at them, and the search moves to the best trial and plans the next ones. A sum costs a round, so
the line search tries its lengths all at once, and `take_steps` sends the sums of many searches in one message.

`ExactSearch` is the search for a maximum likelihood estimate, which may have no penalty and so no finite maximum.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Self

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.numerics.sums import narrowed, symmetric, widened
from hedgerow.outcomes.families import LikelihoodSums
from hedgerow.storage.records import Booleans, Floats, record

# When no trial is better, the next ones go this far along the shortest: a mild retreat and a drastic one.
RETREATS = (1 / 4, 1 / 32)
ROUNDING = 1e-10  # a rise in the objective by this share is rounding, and does not count against a trial

# Where a column separates the outcome, or holds a wild value, the likelihood has an exponential tail that Newton's
# method would walk one unit at a time. The curvature falls as it goes, which shows the tail's direction.
FLATTENING = 1.8  # a unit step along a tail divides the curvature by e, so a fall by this factor marks one
LEAPS = (1, 3, 7, 15, 31)  # further steps along a tail, so that the trials go 2, 4, 8, 16 and 32 times as far
VANISHED = 1e8  # the null model's curvature over what is left of it, in a direction that is separated
SETTLED = 0.22  # after a change in the curvature within this share, two more steps leave the estimate exact
DAMPING = 1e-10  # of the null model's curvature, so that no step is taken where none is left
COLLINEAR = 1e-11  # the share of a term's variance that the terms before it must leave


@record
class TrialSums:
    """The sums at one trial's weights.

    Attributes
    ----------
    likelihood
        The loss and its derivatives, without the penalty. A trial after the first may leave its Hessian empty, and
        then borrows the first one's.
    tally
        Any further sums that the caller needs at the weights that are chosen.
    """

    likelihood: LikelihoodSums
    tally: Floats


@record
class NewtonSearch:
    """One fit under way, which is the same at every site.

    Attributes
    ----------
    penalties
        Each weight's ridge penalty. The objective is the loss plus `penalties @ weights**2 / 2`.
    weights, best
        The best weights so far, and the sums at them.
    step, distance
        The step that is planned from there, and its length in yardsticks.
    trials
        The weights at which the next sum is taken, as (trials, weights).
    yardstick
        The length, in standard errors, of a step that is short enough to take without trying it.
    size
        About how large the sums are. They are divided by it to travel, so that a masked sum has room for them.
    steps, most_steps
        The sums that the search has taken, and those after which it stops whether or not it has `converged`.
    lengths, near, tolerance
        The line search tries these multiples of the step until the distance is under `near`, and then only the whole
        step. The search has converged once the distance is under `tolerance`.

    Examples
    --------
    The mean of 1, 2 and 6 minimises their squared error:

    >>> values = np.array([1.0, 2.0, 6.0])
    >>> def at(mean):
    ...     errors = mean - values
    ...     sums = LikelihoodSums(errors @ errors / 2, errors.sum(keepdims=True), triangle=np.array([3.0]))
    ...     return TrialSums(sums, tally=np.zeros(0))
    >>> def own_sums(searches):
    ...     return [[at(trial) for trial in search.trials] for search in searches.values()]
    >>> start = Progress([NewtonSearch.start(penalties=np.zeros(1))])
    >>> take_steps(Site.alone("north"), start, own_sums, most_sums=5).searches[0].estimate.round(6)
    array([3.])
    """

    _: KW_ONLY
    penalties: Floats
    weights: Floats
    step: Floats
    trials: Floats
    best: TrialSums | None = None
    distance: float = math.inf
    yardstick: float = 1.0
    size: float = 1.0
    steps: int = 0
    most_steps: float = math.inf
    converged: bool = False
    tolerance: float = 0.3  # the error after a step is about the square of its length

    lengths: ClassVar[tuple[float, ...]] = (1, 0.25)
    near: ClassVar[float] = 3.0

    @classmethod
    def start(cls, penalties: Floats, **fields: Any) -> Self:
        """Begin a search at weights of zero, with any of its other `fields`."""
        zeros = np.zeros(len(penalties))
        return cls(penalties=penalties, weights=zeros, step=zeros, trials=zeros[None], **fields)

    @property
    def done(self) -> bool:
        """Whether the search takes no more sums."""
        return self.converged or self.steps >= self.most_steps

    @property
    def estimate(self) -> Floats:
        """The weights to use. The last step is untried, and so is taken only if it is short."""
        return self.weights + self.step if self.distance < 1 else self.weights

    @property
    def sums(self) -> LikelihoodSums:
        """The loss and its derivatives at the best weights."""
        assert self.best is not None
        return self.best.likelihood

    @property
    def gradient(self) -> Floats:
        """The objective's gradient at the best weights."""
        return self.sums.gradient + self.penalties * self.weights

    def advance(self, totals: Sequence[TrialSums]) -> Self:
        """Take in the network's sums at the trials: move to the best trial and plan a Newton step, or else retreat."""
        moved = self.moved_to_best(totals)
        return self.retreated() if moved is None else moved.with_newton_step()

    def moved_to_best(self, totals: Sequence[TrialSums]) -> Self | None:
        """Move to the trial with the lowest objective, or give None if that is no better than the present weights."""
        objectives = self._objectives(totals)
        place = int(objectives.argmin())
        lowest = math.inf if self.best is None else self._objective(self.sums, self.weights)
        if not objectives[place] <= lowest + ROUNDING * (1 + abs(lowest)):
            return None
        best = totals[place]
        if not best.likelihood.triangle.size:
            best = replace(best, likelihood=replace(best.likelihood, triangle=totals[0].likelihood.triangle))
        return self.moved_to(self.trials[place], best)

    def moved_to(self, weights: Floats, sums: TrialSums) -> Self:
        """Take these weights as the best. A step from them is still to be planned."""
        return replace(self, weights=weights, best=sums)

    def retreated(self) -> Self:
        """Plan trials nearer to the best weights than any that failed."""
        steps = self.trials - self.weights
        shortest = steps[np.abs(steps).sum(axis=1).argmin()]
        return replace(self, trials=self.weights + np.outer(RETREATS, shortest))

    def with_newton_step(self) -> Self:
        """Plan the step to the minimum of the quadratic that the sums at the best weights describe."""
        return self.with_step(-self.covariance() @ self.gradient)

    def with_step(self, step: Floats) -> Self:
        """Plan the trials along a step from the best weights."""
        distance = math.sqrt(max(float(-step @ self.gradient), 0)) / self.yardstick
        trials = self.weights + np.outer(self.lengths if distance > self.near else [1], step)
        return replace(self, step=step, distance=distance, trials=trials, converged=distance < self.tolerance)

    def whitening(self) -> Floats:
        """A matrix `W` such that `W.T @ W` is the `covariance`."""
        return np.asarray(np.linalg.inv(_cholesky(symmetric(self.sums.triangle) + np.diag(self.penalties))))

    def covariance(self) -> Floats:
        """The inverse of the objective's Hessian at the best weights."""
        whitening = self.whitening()
        return whitening.T @ whitening

    def for_sending(self, sums: Any) -> Any:
        """Put one site's sums in a form that a masked sum has room for."""
        return widened(sums, 1 / self.size, once=True)

    def from_total(self, total: Any) -> Any:
        """Undo `for_sending` on the network's total."""
        return narrowed(total, 1 / self.size, once=True)

    def _objectives(self, totals: Sequence[TrialSums]) -> Floats:
        pairs = zip(totals, self.trials, strict=True)
        return np.array([self._objective(total.likelihood, trial) for total, trial in pairs])

    def _objective(self, sums: LikelihoodSums, weights: Floats) -> float:
        return sums.loss + float(self.penalties @ weights**2) / 2


@record
class ExactSearch(NewtonSearch):
    """A search for estimates, which converges far enough for their errors and finds the terms that have none.

    The `tally` of its first sum must be the triangle of the null model's Hessian, with wild values drawn in.

    Attributes
    ----------
    perfect_loss
        A loss under this proves that every row is predicted rightly, and so that there is no maximum to look for.
    free
        The terms that are fitted. The others, which earlier terms determine, stay at zero.
    null
        The Hessian of the null model, against which a loss of curvature is measured.
    earlier
        The triangle of the Hessian at the best weights before these.
    tail, leaps
        The part of the step that runs along an exponential tail, and how many of the last trials leap along it.
    """

    _: KW_ONLY
    perfect_loss: float
    free: Booleans
    null: Floats
    tail: Floats
    earlier: Floats | None = None
    leaps: int = 0
    tolerance: float = 0.03

    lengths: ClassVar[tuple[float, ...]] = (1, 0.5, 0.2, 0.05, 1.6)

    @classmethod
    def start(cls, penalties: Floats, **fields: Any) -> Self:
        """Begin a search at weights of zero, with every term free. `fields` must hold `perfect_loss`."""
        terms = len(penalties)
        return super().start(
            penalties, free=np.ones(terms, bool), null=np.zeros((0, 0)), tail=np.zeros(terms), **fields
        )

    def advance(self, totals: Sequence[TrialSums]) -> Self:
        """Take in the sums at the trials. The first sum also shows the terms that the others determine."""
        if self.null.size:
            return super().advance(totals)
        (first,) = totals
        free = (self.penalties > 0) | ~aliased(symmetric(first.likelihood.triangle))
        return replace(self, free=free, null=symmetric(first.tally)).advance(totals)

    def moved_to(self, weights: Floats, sums: TrialSums) -> Self:
        """Take these weights as the best, and keep the Hessian that they replace."""
        return replace(self, weights=weights, best=sums, earlier=None if self.best is None else self.sums.triangle)

    def retreated(self) -> Self:
        """Plan trials nearer to the best weights, of which none is a leap."""
        return replace(super().retreated(), leaps=0)

    def with_newton_step(self) -> Self:
        """Plan Newton's step, and leaps along any tail. The search converges only once the curvature has settled."""
        covariance = self.covariance()
        planned = self.with_step(-covariance @ self.gradient)
        tail, settled = self._tail(covariance, planned.step)
        leaps = LEAPS if tail.any() else ()
        trials = np.vstack([planned.trials, self.weights + planned.step + np.outer(leaps, tail)])
        converged = (planned.converged and settled) or self.sums.loss < self.perfect_loss
        return replace(planned, trials=trials, tail=tail, leaps=len(leaps), converged=converged)

    def whitening(self) -> Floats:
        """A matrix `W` such that `W.T @ W` is the `covariance`, which is zero for the terms that are not free."""
        return self._whitening(self._damped(self.sums.triangle))

    def null_covariance(self) -> Floats:
        """The covariance that the weights would have under the null model."""
        whitening = self._whitening(self.null)
        return whitening.T @ whitening

    def for_sending(self, sums: Any) -> Any:
        """Give each number twice the room, since an exact fit clips no wild value."""
        return widened(sums)

    def from_total(self, total: Any) -> Any:
        """Undo `for_sending` on the network's total."""
        return narrowed(total)

    def _objectives(self, totals: Sequence[TrialSums]) -> Floats:
        objectives = super()._objectives(totals)
        for leap in range(len(totals) - self.leaps, len(totals)):
            slope = (totals[leap].likelihood.gradient + self.penalties * self.trials[leap]) @ self.tail
            if slope > 1e-12:  # past the minimum the curvature is gone, and the way back would be long
                objectives[leap] = np.inf
        return objectives

    def _tail(self, covariance: Floats, step: Floats) -> tuple[Floats, bool]:
        """The part of a step along which the curvature has just fallen, and whether the curvature has settled."""
        tail, free = np.zeros(len(step)), np.ix_(self.free, self.free)
        if self.earlier is None or not self.free.any():
            return tail, not self.free.any()
        # The generalised eigenvalues of the two Hessians are the factors by which the curvature fell.
        root = self._root(self._damped(self.earlier))
        falls, rotation = np.linalg.eigh(root.T @ covariance[free] @ root)
        directions = np.linalg.solve(root.T, rotation)
        falls_since_null = falls * ((self.null[free] @ directions) * directions).sum(axis=0)
        alive = falls_since_null < VANISHED  # the other directions are separated, and need no more steps
        along = rotation.T @ (root.T @ step[self.free])
        tail[self.free] = directions @ np.where(alive & (falls > FLATTENING), along, 0)
        return tail, bool((np.abs(falls[alive] - 1) < SETTLED).all())

    def _damped(self, triangle: Floats) -> Floats:
        return symmetric(triangle) + DAMPING * self.null

    def _root(self, hessian: Floats) -> Floats:
        return _cholesky((hessian + np.diag(self.penalties))[np.ix_(self.free, self.free)])

    def _whitening(self, hessian: Floats) -> Floats:
        whitening = np.zeros((int(self.free.sum()), len(self.free)))
        whitening[:, self.free] = np.linalg.inv(self._root(hessian))
        return whitening


@record
class Progress:
    """Searches that step side by side, and how many sums they have taken."""

    searches: list[Any]
    sums: int = 0

    @property
    def done(self) -> bool:
        """Whether no search needs another sum."""
        return all(search.done for search in self.searches)


def take_steps(
    site: Site,
    progress: Progress,
    own_sums: Callable[[Mapping[int, Any]], list[list[TrialSums]]],
    most_sums: int,
    advance: Callable[[Any, list[TrialSums]], NewtonSearch] = lambda search, totals: search.advance(totals),
) -> Progress:
    """Advance some searches together, at one sum over the sites for each step, until all are done.

    Parameters
    ----------
    site
        This site.
    progress
        The searches, which are the same at every site.
    own_sums
        Takes the searches that are not yet done, by their places, and gives this site's sums at each one's trials.
    most_sums
        The count of `progress.sums` at which to stop anyway.
    advance
        Moves a search on, given the network's sums at its trials. By default, that is the search's own `advance`.

    Returns
    -------
    Progress
        The searches as they then stand, in the same order.
    """

    def step(before: Progress) -> Progress:
        going = {place: search for place, search in enumerate(before.searches) if not search.done}

        def payload() -> list[Any]:
            return [search.for_sending(sums) for search, sums in zip(going.values(), own_sums(going), strict=True)]

        totals = site.sum(Release("regression step", "moments"), payload)
        searches = list(before.searches)
        for (place, search), total in zip(going.items(), totals, strict=True):
            searches[place] = replace(advance(search, search.from_total(total)), steps=search.steps + 1)
        return Progress(searches, before.sums + 1)

    return site.loop("regression", step, progress, most_sums - progress.sums, shared=True)


def aliased(hessian: Floats) -> Booleans:
    """Find the terms that do not vary, or that the terms before them determine.

    >>> inputs = np.array([[1, 0, 1, 0], [1, 1, 0, 0], [1, 1, 0, 0.0]])
    >>> aliased(inputs.T @ inputs).tolist()
    [False, False, True, True]
    """
    sizes = np.diag(hessian)
    # Rounding leaves a constant term a size in proportion to the others', of which a wild value's does not count.
    found = sizes <= 1e-13 * np.clip(sizes.max(initial=0), 1, 1e4)
    scales = np.where(found, 0, 1 / np.sqrt(np.where(found, 1, sizes)))
    unexplained = hessian * np.outer(scales, scales)
    for place in range(len(unexplained)):
        rest = unexplained[place:, place:]
        if rest[0, 0] > COLLINEAR:
            rest -= np.outer(rest[:, 0], rest[0]) / rest[0, 0]
        else:
            found[place] = True
    return np.asarray(found)


def determining_terms(hessian: Floats, free: Booleans, place: int) -> Booleans:
    """Find the free terms that together determine the aliased term at `place`. A constant term has none."""
    found = np.zeros(len(free), dtype=bool)
    if aliased(hessian[np.ix_([place], [place])])[0]:
        return found
    scales = np.sqrt(np.maximum(np.diag(hessian), 0))
    scaled = hessian[free] / scales[free, None]
    shares = np.linalg.lstsq(scaled[:, free] / scales[free], scaled[:, place] / scales[place])[0]
    found[free] = np.abs(shares) > 1e-4  # less is rounding
    return found


def _cholesky(matrix: Floats) -> Floats:
    """Cholesky's factor. Rounding can leave a vanished curvature just under zero, and the diagonal is then raised."""
    scales = np.sqrt(np.maximum(np.diag(matrix), 1e-30))
    scaled = matrix / np.outer(scales, scales)
    try:
        return np.asarray(scales[:, None] * np.linalg.cholesky(scaled))
    except np.linalg.LinAlgError:
        lift = 1e-13 * len(matrix) - 2 * min(np.linalg.eigvalsh(scaled)[0], 0)
        return np.asarray(scales[:, None] * np.linalg.cholesky(scaled + lift * np.eye(len(matrix))))
