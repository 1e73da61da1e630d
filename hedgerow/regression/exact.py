"""The search for a maximum likelihood estimate, which sends its Hessian exactly only once.

An exact Hessian crosses every pair of terms, and two of them differ by little more than the rows of a rare level. So
the search starts from a rough fit, and its last few steps sum only the loss and the gradient exactly. The Hessians that
shape those steps bear noise. They are summed in coordinates in which the last one is the identity, so that the noise is
small in every direction, and each step is still about a tenth of the last. The errors come from the one exact Hessian,
at the estimate.

No row is more than the whole Hessian. So in those coordinates the whole is scaled to a few usual rows' worth for each
term. That bounds what the most unusual row adds, where clipping would take away the curvature of a rare level.

Where rows come in groups, a noisy Hessian counts a large group for no more than an average one, and so is only roughly
right. The exact gradients show how it errs along the steps so far, and the next step allows for that, as BFGS does.

A sum costs a round, so the line search tries its lengths all at once.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from hedgerow.exchange.clipping import within
from hedgerow.exchange.releases import NOISE_PER_ROW, Release
from hedgerow.exchange.site import Site
from hedgerow.numerics.sums import narrowed, symmetric, triangle_of, widened
from hedgerow.outcomes.families import LikelihoodSums
from hedgerow.storage.records import Booleans, Floats, record

TOLERANCE = 0.02  # standard errors. The step of this length is still taken, and then the final sums give another.
GROUPED_TOLERANCE = 0.008  # under a rougher Hessian, the last step leaves more
MEMORY = 20  # steps, by which a rough Hessian is corrected
NEAR = 3.0  # standard errors, within which only the whole step is tried
LENGTHS = (1, 0.4, 0.1, 1.6)  # of a longer step
RETREATS = (1 / 4, 1 / 32)  # along the shortest trial, when none is better: a mild retreat and a drastic one
ROUNDING = 1e-10  # a rise in the objective by this share is rounding, and does not count against a trial
MOST_ROWS = 16  # usual rows' worth, that one row adds to a noisy Hessian: it is at most 4 times as long
MOST_NOISE = 0.15  # of the curvature. More would cost a tiny study so many exact gradients that they told as much.

# Where a column separates the outcome, or holds a wild value, the likelihood has an exponential tail that Newton's
# method would walk one unit at a time. The curvature falls as it goes, which shows the tail's direction.
FLATTENING = 1.8  # a unit step along a tail divides the curvature by e, so a fall by this factor marks one
LEAPS = (1, 3, 7, 15, 31)  # further steps along a tail, so that the trials go 2, 4, 8, 16 and 32 times as far
VANISHED = 1e-7  # of a term's usual curvature. A direction with less needs no more steps.
FLAT = 1e-5  # of the same. A direction with less is either collinear or separated.
DAMPING = 1e-10  # of the same, so that no step is taken where no curvature is left
COLLINEAR = 1e-11  # the share of a term's variance that the terms before it must leave

STEP = Release("regression step", "moments", exact="the last steps to the published estimate")
CURVATURE = Release("regression curvature", "moments", per_row=1)
# That of least squares does not depend on the weights, so sending it now tells nothing more.
FIXED_CURVATURE = Release("regression curvature", "moments", exact="the matrix behind the published errors")


@record
class ExactSearch:
    """One search under way, which is the same at every site. The objective is the loss plus a ridge penalty.

    Attributes
    ----------
    penalties
        Each weight's penalty, which adds `penalties @ weights**2 / 2`.
    usual
        About the curvature of the loss along each weight, under the null model.
    precision
        The size of a noisy Hessian's diagonal as it is sent, beside a noise of `NOISE_PER_ROW`.
    has_groups
        Whether the noisy Hessians are clipped by group.
    weights, objective, curvature
        The best weights so far, the objective at them, and the estimate of its Hessian.
    step, distance
        The step that is planned from there, and its length in standard errors.
    trials
        The weights at which the next sum is taken, as (trials, weights).
    tail, leaps
        The part of the step that runs along an exponential tail, and how many of the last trials leap along it.
    path
        With groups, the best weights of the steps since the last tail, each with the gradient there.
    steps, done
        The sums that the search has taken, and whether it needs no more.

    Examples
    --------
    The mean of 1, 2 and 6 minimises their squared error:

    >>> def sums(mean):
    ...     errors = mean - np.array([1.0, 2.0, 6.0])
    ...     return LikelihoodSums(errors @ errors / 2, errors.sum(keepdims=True), triangle=np.array([3.0]))
    >>> start = ExactSearch.start(np.zeros(1), penalties=np.zeros(1), usual=np.ones(1), units=3)
    >>> start.run(Site.alone("north"), sums, most_steps=5).estimate.round(6)
    array([3.])
    """

    penalties: Floats
    usual: Floats
    precision: float
    has_groups: bool
    weights: Floats
    objective: float
    curvature: Floats
    step: Floats
    distance: float
    trials: Floats
    tail: Floats
    leaps: int = 0
    path: tuple[tuple[Floats, Floats], ...] = ()
    steps: int = 0
    done: bool = False

    @classmethod
    def start(cls, guess: Floats, penalties: Floats, usual: Floats, units: float, has_groups: bool = False) -> Self:
        """Begin with a trial at some rough weights. If that overflows, the search retreats towards zero.

        `units` is about how many rows are summed or, with groups, how many of the largest groups they would make.
        """
        zeros, curvature, terms = np.zeros(len(guess)), np.diag(usual + penalties), len(guess)
        precision = max(min(units, MOST_ROWS * terms), 2 * NOISE_PER_ROW * math.sqrt(terms) / MOST_NOISE)
        trials = guess[None]
        return cls(penalties, usual, precision, has_groups, zeros, math.inf, curvature, zeros, math.inf, trials, zeros)

    @property
    def estimate(self) -> Floats:
        """The weights to use. The last step is untried, and so is taken only if it is short."""
        return self.weights + self.step if self.distance < 1 else self.weights

    def run(
        self,
        site: Site,
        own_sums: Callable[[Floats], LikelihoodSums],
        most_steps: int,
        perfect_loss: float = -math.inf,
        is_quadratic: bool = False,
    ) -> Self:
        """Take steps until the search is done.

        Parameters
        ----------
        site, own_sums
            This site, and a function that sums its rows' likelihood at some weights.
        most_steps
            The number of sums after which to stop anyway.
        perfect_loss
            A loss under this proves that every row is predicted rightly, so that there is no maximum to look for.
        is_quadratic
            Whether one step reaches the minimum.
        """
        release = FIXED_CURVATURE if is_quadratic else CURVATURE

        def step(search: Self) -> Self:
            at_trials: list[LikelihoodSums] = []

            def own() -> list[LikelihoodSums]:
                at_trials[:] = at_trials or map(own_sums, search.trials)
                return at_trials

            slopes, triangles = site.together(
                lambda: site.sum(STEP, lambda: widened([(each.loss, each.gradient) for each in own()])),
                lambda: site.sum(release, lambda: [search.whitened(each.triangle) for each in own()]),
            )
            moved = search._advanced(narrowed(slopes), triangles, site.noise(release))
            if is_quadratic or moved.objective < perfect_loss:
                moved = replace(moved, done=True, distance=0.0 if is_quadratic else moved.distance)
            return replace(moved, steps=search.steps + 1)

        return site.loop("regression", step, self, most_steps, shared=True)

    def clipped(self, inputs: Floats, most_rows: float) -> Floats:
        """Shrink the rows whose `whitened` products would be more than so many usual rows' worth."""
        lengths = np.linalg.norm(inputs @ np.linalg.inv(cholesky(self.curvature)).T, axis=1)
        return np.asarray(inputs * within(lengths, math.sqrt(most_rows * len(self.weights) / self.precision))[:, None])

    def whitened(self, triangle: Floats) -> Floats:
        """Put a site's term of a Hessian in the coordinates in which a usual row adds at most 1 to each entry."""
        whitening = np.linalg.inv(cholesky(self.curvature))
        with np.errstate(all="ignore"):
            entries = triangle_of(whitening @ symmetric(triangle) @ whitening.T) * self.precision
        return np.asarray(widened(entries, once=True))

    def unwhitened(self, total: Floats) -> Floats:
        """Turn the network's total of `whitened` terms into a matrix."""
        root = cholesky(self.curvature)
        return np.asarray(root @ symmetric(total) @ root.T / self.precision)

    def with_curvature(self, total: Floats, noise: float) -> Self:
        """Take a total of `whitened` terms as the curvature. No direction gets less than the noise."""
        changes, rotation = np.linalg.eigh(symmetric(total) / self.precision)
        changes = np.maximum(np.abs(changes), max(noise / self.precision, FLAT))
        root = cholesky(self.curvature) @ rotation
        return replace(self, curvature=(root * changes) @ root.T)

    def _advanced(self, slopes: Sequence[tuple[float, Floats]], triangles: Sequence[Floats], noise: float) -> Self:
        """Move to the best trial and plan a Newton step from it, or else retreat."""
        objectives = np.array([loss for loss, _ in slopes]) + self.trials**2 @ self.penalties / 2
        gradients = np.array([gradient for _, gradient in slopes]) + self.trials * self.penalties
        is_leap = np.arange(len(slopes)) >= len(slopes) - self.leaps
        # Past the minimum of a tail the curvature is gone, and the way back would be long.
        objectives[is_leap & (gradients @ self.tail > 1e-12)] = np.inf
        best = int(objectives.argmin())
        if not objectives[best] <= min(self.objective + ROUNDING * (1 + abs(self.objective)), 1e20):
            steps = self.trials - self.weights
            shortest = steps[np.abs(steps).sum(axis=1).argmin()]
            return replace(self, trials=self.weights + np.outer(RETREATS, shortest), leaps=0)

        # The eigenvalues are the factors by which the curvature changed. None can be told from zero within the noise.
        root = cholesky(self.curvature)
        whitening = np.linalg.inv(root)
        known = (whitening * (self.penalties + DAMPING * self.usual)) @ whitening.T
        changes, rotation = np.linalg.eigh(symmetric(triangles[best]) / self.precision + known)
        changes = np.maximum(np.abs(changes), max(noise / self.precision, DAMPING))
        directions = whitening.T @ rotation
        along = -(gradients[best] @ directions) / changes
        is_curved = changes > VANISHED * (self.usual @ directions**2)
        is_falling = (changes < 1 / FLATTENING) & is_curved
        # At the foot of a tail, even a short step changes the curvature, and so the errors.
        is_unsettled = is_falling.any() or (self.leaps > 0 and is_curved.all())
        path = (
            ()
            if is_falling.any() or not self.has_groups
            else (*self.path[-MEMORY:], (self.trials[best], gradients[best]))
        )
        step = -_corrected(gradients[best], (directions / changes) @ directions.T, path) if path else directions @ along
        distance = math.sqrt(max(-step @ gradients[best], 0))

        has_tail = bool(is_falling.any()) and math.isfinite(self.objective)  # the first curvature was only a guess
        tail, leaps = directions @ (along * is_falling), LEAPS if has_tail else ()
        moves = np.vstack([np.outer(LENGTHS if distance > NEAR else [1], step), step + np.outer(leaps, tail)])
        return replace(
            self,
            weights=self.trials[best],
            objective=float(objectives[best]),
            curvature=(root @ rotation * changes) @ (root @ rotation).T,
            step=step,
            distance=distance,
            trials=self.trials[best] + moves,
            tail=tail,
            leaps=len(leaps),
            path=path,
            done=distance < (GROUPED_TOLERANCE if self.has_groups else TOLERANCE) and not is_unsettled,
        )


def _corrected(gradient: Floats, covariance: Floats, path: Sequence[tuple[Floats, Floats]]) -> Floats:
    """Multiply a gradient by an inverse Hessian that BFGS has updated along a path (Nocedal, 1980)."""
    if len(path) < 2:
        return covariance @ gradient
    move, change = np.subtract(path[-1], path[-2])
    curvature = move @ change
    if not curvature > 0:
        return _corrected(gradient, covariance, path[:-1])
    along = move @ gradient / curvature
    rest = _corrected(gradient - along * change, covariance, path[:-1])
    return np.asarray(rest + move * (along - change @ rest / curvature))


def with_null_curvature(site: Site, hessian: Floats, usual: Floats, own_null: Callable[[], Floats]) -> Floats:
    """Give a Hessian the null model's curvature where it has next to none, which tells separation from collinearity.

    It takes one sum, of only those directions, or none if there are none. `own_null` gives this site's null Hessian.
    """
    scales = np.outer(np.sqrt(usual), np.sqrt(usual))
    values, vectors = np.linalg.eigh(hessian / scales)
    if not (values < FLAT).any():
        return hessian
    projection = vectors[:, values < FLAT] @ vectors[:, values < FLAT].T
    release = Release("flat directions", "moments", exact="whether the terms without an estimate are collinear")
    total = site.sum(release, lambda: triangle_of(projection @ (own_null() / scales) @ projection))
    return np.asarray(hessian + symmetric(total) * scales)


def inverse(matrix: Floats, free: Booleans) -> Floats:
    """Invert a Hessian among the `free` terms. The result is zero for the others."""
    whitening = np.zeros((int(free.sum()), len(free)))
    whitening[:, free] = np.linalg.inv(cholesky(matrix[np.ix_(free, free)]))
    return whitening.T @ whitening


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


def cholesky(matrix: Floats) -> Floats:
    """Factor a Hessian. Rounding can leave a vanished curvature just under zero, and the diagonal is then raised."""
    scales = np.sqrt(np.maximum(np.diag(matrix), 1e-30))
    scaled = matrix / np.outer(scales, scales)
    try:
        return np.asarray(scales[:, None] * np.linalg.cholesky(scaled))
    except np.linalg.LinAlgError:
        lift = 1e-13 * len(matrix) - 2 * min(np.linalg.eigvalsh(scaled)[0], 0)
        return np.asarray(scales[:, None] * np.linalg.cholesky(scaled + lift * np.eye(len(matrix))))
