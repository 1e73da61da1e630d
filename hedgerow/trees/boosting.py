"""One round of boosting: what follows from a round's totals. It is the same at every site.

Several dozen trees grow at a time. In each round, every one of them takes a share of a Newton step at its leaves and
splits some of those, the oldest few stop, and as many new ones start.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.outcomes.guards import GuardedFamily, GuardedQuantity
from hedgerow.regression.gradients import null_guard
from hedgerow.storage.records import Floats, Integers, record
from hedgerow.trees.forest import Forest, Trees, inherited
from hedgerow.trees.plan import FEWEST_CUTS, LEAVES, MOST_CUTS, PATIENCE, Limits, Plan, exposure_at
from hedgerow.trees.splits import PENALTY, TINY, Proposals, Trial, best_splits, least_weight
from hedgerow.trees.tallies import SHARED_OUTPUTS, Question, Tallies, rounded

MOMENTUM = 0.6  # the share of a leaf's last step that it takes again
# Each of several classes takes its own Newton step, so two rivals move apart twice as far. Under the momentum, steps
# of over 3.2 times Newton's swing ever wider.
MOST_RATE_OF_CLASSES = 1.5
LONGEST_STEP = 4.0  # that a leaf may ask for
NOISE_DAMPING = 0.5
SEPARATED, LEAST_LIMIT = 0.13, 0.3  # under this unexplained share, residuals are clipped shorter, at most to so much
COARSE_GRAIN = 2.0**10

# Each step's gain on the held-out rows is counted in standard errors, as in Page's cumulative sum test. It is credited
# with these shares of its sampling error and of its noise, so that chance seldom ends the rounds.
CREDITS = 0.2, 0.8
# Once the steps since the best round have lost the first of these, they are taken back. At the second, the rounds end.
DOUBTFUL_LEAD, DECISIVE_LEAD = 1.2, 2.5


class Noises(NamedTuple):
    """The standard deviations of the noise on a round's totals: of its `cells`, its `leaves`, and the `rest`."""

    cells: float
    leaves: float
    rest: float


@record
class Scale:
    """What is known of the learning rows' residuals and weights, before either is scaled to its limit.

    Attributes
    ----------
    squares
        The mean of a row's squared residuals in each round so far, after a first guess.
    weight
        The latest mean of a row's weight.
    error
        What the noise may have added to the last of the squares.
    """

    squares: tuple[float, ...]
    weight: float
    error: float = 0.0

    @staticmethod
    def guessed(guard: GuardedFamily) -> "Scale":
        """Guess it before any row has been summed."""
        if not isinstance(guard, GuardedQuantity):
            return Scale((0.25,), 0.25)
        mean = guard.expected(np.zeros(1))
        loss = guard.loss(np.zeros((1, 1)), mean + guard.deviations(mean))
        # In single precision, in which processors agree.
        gradient, curvature = np.array([loss.gradient.item(), loss.curvature.item()], np.float32).tolist()
        return Scale((gradient * gradient or 1.0,), curvature or 1.0)

    @property
    def unexplained(self) -> float:
        """The share of the first round's squares that is left."""
        return self.squares[-1] / self.squares[:2][-1]

    def exposure(self, guard: GuardedFamily) -> float:
        """Give the share of the plan's noise that the next round needs."""
        return exposure_at(self.unexplained, guard.has_intervals)

    def limits(self, guard: GuardedFamily) -> tuple[float, float]:
        """Give what a row's residual and its weight are clipped to."""
        residual, weight = guard.limits(math.sqrt(self.squares[-1]), self.weight)
        if not guard.has_intervals:  # the few rows that are still far off would otherwise set the noise for all
            residual *= min(max(math.sqrt(self.unexplained / SEPARATED), LEAST_LIMIT), 1)
        return residual, weight

    def measured(self, asked: Question, overall: Floats, noise: float) -> "Scale":
        """Take in a round's sums. The last estimate counts for as much as the noise could add."""
        rows, squares, weights = np.maximum(overall[:3], 0).tolist()
        prior, square_limit = 1 + 3 * noise, asked.residual_limit * asked.residual_limit

        def mean(total: float, last: float, limit: float) -> float:
            return max(limit * (total + prior) / (rows + prior * limit / last), TINY)

        square = mean(squares, self.squares[-1], square_limit)
        weight = mean(weights, self.weight, asked.weight_limit)
        return Scale((*self.squares, square), weight, square * prior / (squares + prior))

    def has_settled(self, progress: float) -> bool:
        """Say whether the squares have surely fallen by less than this share of late. The first rounds are spared."""
        if len(self.squares) <= 2 * PATIENCE:
            return False
        return abs(self.squares[-1 - PATIENCE] - self.squares[-1]) + self.error / 2 < progress * self.squares[-1]

    def is_falling(self, progress: float) -> bool:
        """Say whether they have surely fallen by more."""
        return self.squares[-1 - PATIENCE] - self.squares[-1] - self.error > progress * self.squares[-1]


@record
class Best:
    """The `guard` and the nodes' `values` in the round in which the held-out rows were best predicted.

    `lead` is how many standard errors the steps since then have lost.
    """

    guard: GuardedFamily
    values: Floats
    lead: float = 0.0


@record
class Growth:
    """The state between two rounds.

    Attributes
    ----------
    question
        What the next round asks of the sites.
    owners
        Each node's tree.
    proposals, scale, best
        What the rounds so far have shown of the columns, the residuals and the held-out rows.
    done
        Whether further rounds would not pay.
    """

    question: Question
    owners: Integers
    proposals: Proposals
    scale: Scale
    best: Best
    done: bool = False

    def forest(self) -> Forest:
        """Give the best model. That is the latest, unless the held-out rows have cast doubt on its last steps."""
        question, best = self.question, self.best
        if best.lead < DOUBTFUL_LEAD:
            best = Best(question.guard, question.trees.values)
        return Forest(best.guard, question.trees.earlier(best.values), question.round)


@dataclass(frozen=True)
class Booster:
    """Takes the steps of one fit of the schema's `target`, by this `plan` and with draws from this `seed`."""

    schema: Schema
    target: int
    plan: Plan
    seed: int

    def start(self) -> Growth:
        """Plant the first trees."""
        guard, proposals = null_guard(self.schema, self.target), Proposals.of(self.schema)
        count, scale = self.plan.trees(0), Scale.guessed(guard)
        trees = Trees.planted(count, proposals.chances.shape[1], guard.outputs)
        owners = np.arange(count)
        trial = self._trial(0, trees.roots, owners, np.full(count, np.inf), proposals, self.plan.limits(1.0))
        question = Question(0, guard, trees, trees.values, 0, 0, trees.roots, trial, *scale.limits(guard), 1.0)
        return Growth(question, owners, proposals, scale, Best(guard, trees.values[:0]), not proposals.can_split.any())

    def advance(self, growth: Growth, totals: Tallies, noises: Noises) -> Growth:
        """Move the growing trees' leaves, split some of them, plant new trees, and pose the next round."""
        # Noise may be added in any order, which changes a total's last digits. Those must not break a tie.
        totals = Tallies(*(rounded(total, COARSE_GRAIN) for total in totals))
        asked, plan = growth.question, self.plan.among(float(totals.overall[0]))
        number, shared = asked.round + 1, min(asked.guard.outputs, SHARED_OUTPUTS)
        best = _judged(growth.best, asked, totals.overall, noises.rest)
        scale = growth.scale.measured(asked, totals.overall, noises.rest)
        limits = plan.limits(scale.exposure(asked.guard))
        # Of one output's scaled residual, for each unit of a row's scaled weight.
        variance = scale.squares[-1] / scale.weight * asked.weight_limit / asked.residual_limit**2 / shared

        weights, residuals = np.hsplit(totals.leaves, 2)
        rate = plan.rate if asked.guard.outputs == 1 else min(plan.rate, MOST_RATE_OF_CLASSES)
        steps = _steps(asked, np.maximum(weights, 0), residuals, variance, noises.leaves, rate)
        splits = best_splits(asked.trial, totals.cells, growth.proposals, noises.cells, variance)
        proposals = growth.proposals.taught(asked.trial, splits)

        new, growing = plan.trees(number) - len(asked.trees), plan.first_growing(number)
        moved = replace(asked.trees, values=asked.trees.values + steps)
        trees = moved.grown(splits.parents, splits.columns, splits.turns, new)
        owners = inherited(growth.owners, splits.parents, new)
        owners[trees.roots] = np.arange(len(trees))
        leaves = np.flatnonzero(trees.is_leaf & (owners >= growing))

        leaf_weights = np.maximum(weights.sum(axis=1) / shared, 0)
        by_node = np.concatenate([np.zeros(len(steps)), splits.weights.ravel(), np.zeros(new)])
        by_node[asked.leaves], by_node[trees.roots] = leaf_weights * self.plan.searched, np.inf
        large = leaves[by_node[leaves] > max(limits.weight, 2 * least_weight(noises.cells))]
        question = Question(
            number,
            _with_rates(asked.guard, totals.rates, noises.rest),
            trees,
            inherited(steps, splits.parents, new),
            asked.growing,
            growing,
            leaves,
            self._trial(number, large, owners[large], by_node[large], proposals, limits),
            *scale.limits(asked.guard),
            asked.residual_limit * _step_size(steps[asked.leaves], leaf_weights, growth.owners[asked.leaves]),
        )
        needed = plan.needed_progress(number)
        goes_on = scale.is_falling(needed) if needed else not scale.has_settled(limits.progress)
        done = best.lead > DECISIVE_LEAD or not goes_on
        return Growth(question, owners, proposals, scale, best, done)

    def _trial(
        self, number: int, leaves: Integers, owners: Integers, weights: Floats, proposals: Proposals, limits: Limits
    ) -> Trial:
        """Propose splits at the heaviest of each tree's leaves, unless the tree will take no further step."""
        plan, growing = self.plan, self.plan.first_growing(number)
        order = np.lexsort((-weights, owners))
        ranks = np.arange(len(order)) - owners[order].searchsorted(owners[order])
        has_next_step = (owners[order] >= plan.first_growing(number + 1)) & (number < plan.rounds - 1)
        tried = order[(ranks < LEAVES) & has_next_step]
        trees = owners[tried] - growing
        counts = np.bincount(trees, minlength=plan.trees(number) - growing)
        cuts = np.clip(limits.cells // np.maximum(counts, 1) - 1, FEWEST_CUTS, MOST_CUTS)
        generator = np.random.default_rng([self.seed, self.target, number])
        drawn = proposals.draw(cuts, plan.columns, limits.grid, generator)
        return Trial(leaves[tried], trees, np.isinf(weights[tried]), *drawn)


def _steps(asked: Question, weights: Floats, residuals: Floats, variance: float, noise: float, rate: float) -> Floats:
    """Each node's step: a share of its Newton step, and of its last step."""
    weights = weights + noise / 2  # a weight that the noise has lowered would lengthen the step
    # Noise on a leaf's residuals is like a smaller sample, so its step is drawn further towards zero.
    damped = weights + PENALTY + NOISE_DAMPING * noise * noise / np.maximum(variance * weights, TINY)
    newton = np.clip(residuals / damped * (asked.residual_limit / asked.weight_limit), -LONGEST_STEP, LONGEST_STEP)
    share = rate / (len(asked.trees) - asked.growing)
    steps = np.zeros(asked.steps.shape)
    steps[asked.leaves] = share * newton + MOMENTUM * asked.steps[asked.leaves]
    return rounded(steps)


def _judged(best: Best, asked: Question, overall: Floats, noise: float) -> Best:
    """Take in what the last step gained on the held-out rows."""
    if asked.round < 2:  # the first step moves only the level
        return best
    gain, squares = overall[3:].tolist()
    variance = max(squares, 0)
    credit = CREDITS[0] * math.sqrt(variance) + CREDITS[1] * noise
    loss = -(gain + credit) / math.sqrt(variance + noise * noise + TINY)
    lead = best.lead + min(max(loss, -1), 1)  # no one step decides
    return replace(best, lead=lead) if lead > 0 else Best(asked.guard, asked.trees.values)


def _step_size(steps: Floats, weights: Floats, owners: Integers) -> float:
    """A bound on the root mean square of a row's whole step: the sum of those of the trees."""
    squares = np.bincount(owners, (weights + TINY) * np.square(steps).sum(axis=1))
    return max(float(np.sqrt(squares / np.maximum(np.bincount(owners, weights + TINY), TINY)).sum()), TINY)


def _with_rates(guard: GuardedFamily, rates: Floats, noise: float) -> GuardedFamily:
    """Refit the shape of a baseline hazard. Its level is the trees' to move."""
    if rates.shape[1] < 2:
        return guard
    observed, expected = np.maximum(rates, 0)
    prior = 1 + 2 * noise * noise
    level = (observed.sum() + prior) / (expected.sum() + prior)
    return guard.with_rates((observed + prior) / (level * expected + prior))
