"""One round of boosting: what follows from a round's totals. It is the same at every site."""

from dataclasses import dataclass, replace

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.families import class_scores
from hedgerow.outcomes.guards import GuardedClasses, GuardedFamily, GuardedQuantity
from hedgerow.storage.records import Floats, Integers, record
from hedgerow.trees.forest import Forest, Trees, inherited
from hedgerow.trees.plan import K, Plan
from hedgerow.trees.splits import TINY, Proposals, Trial, best_splits
from hedgerow.trees.tallies import SHARED_OUTPUTS, Question, Tallies, rounded


@record
class Scale:
    """What is known of the learning rows' residuals and weights, before either is scaled to its limit.

    Attributes
    ----------
    square, weight
        The means of a row's squared residuals and of its weight.
    first_square
        That mean under the null model.
    """

    square: float
    weight: float
    first_square: float

    @staticmethod
    def guessed(guard: GuardedFamily) -> "Scale":
        """Guess it before any row has been summed."""
        square, weight = 0.25, 0.25
        if isinstance(guard, GuardedQuantity):
            mean = guard.expected(np.zeros(1))
            loss = guard.loss(np.zeros((1, 1)), mean + guard.deviations(mean))
            square, weight = (
                float(np.float32(loss.gradient.item() ** 2 or 1)),
                float(np.float32(loss.curvature.item() or 1)),
            )
        return Scale(square, weight, square)

    def measured(self, question: Question, overall: Floats, noise: float) -> "Scale":
        """Take in a round's sums. The last estimate counts for as much as the noise could add."""
        rows, squares, weights = np.maximum(overall[:3], 0).tolist()
        prior = 1 + 3 * noise

        def mean(total: float, last: float, limit: float) -> float:
            return max(limit * (total + prior) / (rows + prior * limit / last), TINY)

        square = mean(squares, self.square, question.residual_limit**2)
        weight = mean(weights, self.weight, question.weight_limit)
        return Scale(square, weight, self.first_square if question.round else square)


@record
class Best:
    """The round in which the held-out rows were best predicted, with that round's `guard` and nodes' `values`.

    `lead` is how much less their summed loss was then than it is now.
    """

    round: int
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
        Whether the held-out rows have stopped gaining.
    """

    question: Question
    owners: Integers
    proposals: Proposals
    scale: Scale
    best: Best
    done: bool = False

    @property
    def noise_share(self) -> float:
        """The share of the plan's noise that the next round needs."""
        return min(max(self.scale.square / self.scale.first_square, K["floor"]), 1)

    def forest(self) -> Forest:
        """Give the best model. The last step has not been judged, and is kept if the one before it was the best."""
        question, best = self.question, self.best
        if best.round == question.round - 1:
            best = Best(question.round, question.guard, question.trees.values)
        return Forest(best.guard, question.trees.earlier(best.values), question.round)


def null_guard(schema: Schema, target: int) -> GuardedFamily:
    """Give a target's likelihood, at the level of the null model."""
    kind, own = kind_of(schema), schema.targets[target]
    guard = kind.guarded(own)
    if isinstance(guard, GuardedClasses):
        return replace(guard, level=rounded(class_scores(kind.null_model(own.counts)[None])[:, 0]))
    return guard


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
        bare, count = Trees.none(proposals.chances.shape[1], guard.outputs), self.plan.trees(0)
        trees = bare.grown(bare.roots, bare.roots, np.zeros((0, proposals.chances.shape[1]), bool), count)
        scale, owners = Scale.guessed(guard), np.arange(count)
        trial = self._trial(0, owners, owners, np.full(count, np.inf), proposals)
        limits = guard.limits(np.sqrt(scale.square), scale.weight)
        question = Question(0, guard, trees, trees.values, 0, 0, trees.roots, trial, *limits, 1.0)
        return Growth(question, owners, proposals, scale, Best(0, guard, bare.values), not proposals.can_split.any())

    def advance(self, growth: Growth, totals: Tallies, noises: tuple[float, float, float]) -> Growth:
        """Move the growing trees' leaves, split some of them, plant new trees, and pose the next round.

        `noises` are the standard deviations on the totals of the cells, of the leaves, and of the rest.
        """
        asked, plan, (cell_noise, leaf_noise, noise) = growth.question, self.plan, noises
        round, outputs = asked.round + 1, asked.guard.outputs
        best = _judged(growth.best, asked, totals.overall, noise)
        scale = growth.scale.measured(asked, totals.overall, noise)
        shared = min(outputs, SHARED_OUTPUTS)
        variance = scale.square / asked.residual_limit**2 / (scale.weight / asked.weight_limit) / shared

        weights, residuals = np.hsplit(totals.leaves, 2)
        steps = self._steps(asked, np.maximum(weights, 0), residuals, variance, leaf_noise)
        leaf_weights = np.maximum(weights.sum(axis=1) / shared, 0)
        least = K["minw"] + K["minwn"] * cell_noise
        splits = best_splits(asked.trial, totals.cells, growth.proposals, cell_noise, variance * K.get("vm", 1), least)
        proposals = growth.proposals.taught(asked.trial, splits)

        new = plan.trees(round) - len(asked.trees)
        moved = replace(asked.trees, values=asked.trees.values + steps)
        trees = moved.grown(splits.parents, splits.columns, splits.turns, new)
        owners = inherited(growth.owners, splits.parents, new)
        owners[trees.roots] = np.arange(len(trees))
        by_node = np.concatenate([np.zeros(len(steps)), splits.weights.ravel(), np.full(new, np.inf)])
        by_node[asked.leaves] = leaf_weights * plan.searched
        growing = plan.first_growing(round)
        leaves = np.flatnonzero(trees.is_leaf & (owners >= growing))
        large = leaves[by_node[leaves] > 2 * least]

        question = Question(
            round,
            _with_rates(asked.guard, totals.rates, noise),
            trees,
            inherited(steps, splits.parents, new),
            asked.growing,
            growing,
            leaves,
            self._trial(round, large, owners[large], by_node[large], proposals),
            *asked.guard.limits(np.sqrt(scale.square), scale.weight),
            asked.residual_limit * _step_size(steps[asked.leaves], leaf_weights, growth.owners[asked.leaves]),
        )
        return Growth(question, owners, proposals, scale, best, asked.round - best.round >= K["patience"])

    def _steps(self, asked: Question, weights: Floats, residuals: Floats, variance: float, noise: float) -> Floats:
        """Each node's step: a share of its Newton step, and of its last step."""
        weights = weights + noise / 2
        # Noise on a leaf's residuals is like a smaller sample, so its step is drawn further towards zero.
        damped = weights + K["penalty"] + K["lam2"] * noise**2 / np.maximum(variance * weights, TINY)
        newton = np.clip(residuals / damped * (asked.residual_limit / asked.weight_limit), -K["clip"], K["clip"])
        rate = K["rate"] / (len(asked.trees) - asked.growing)
        steps = np.zeros(asked.steps.shape)
        steps[asked.leaves] = rate * newton + K["mom"] * asked.steps[asked.leaves]
        if asked.round == self.plan.rounds - 1:
            steps *= K["last"]
        return rounded(steps)

    def _trial(self, round: int, leaves: Integers, owners: Integers, weights: Floats, proposals: Proposals) -> Trial:
        """Propose splits at the heaviest of each tree's leaves, unless the tree will take no further step."""
        plan, growing = self.plan, self.plan.first_growing(round)
        order = np.lexsort((-weights, owners))
        leaves, owners = leaves[order], owners[order]
        ranks = np.arange(len(owners)) - owners.searchsorted(owners)
        is_tried = (ranks < plan.leaves) & (owners >= plan.first_growing(round + 1)) & (round < plan.rounds - 1)
        leaves, trees = leaves[is_tried], owners[is_tried] - growing
        counts = np.bincount(trees, minlength=plan.trees(round) - growing)
        cuts = np.clip(plan.cells // np.maximum(counts, 1) - 1, K["mincuts"], K["maxcuts"])
        return proposals.trial(
            leaves, trees, cuts, plan.columns, np.random.default_rng([self.seed, self.target, round])
        )


def _judged(best: Best, asked: Question, overall: Floats, noise: float) -> Best:
    """Take in what the last step gained on the held-out rows. It gets some benefit of the doubt."""
    gain, squares = overall[3:].tolist()
    lead = best.lead - asked.gain_limit * (gain + K["credit"] * np.sqrt(max(squares, 0) + noise**2))
    if not asked.round:
        return best
    return replace(best, lead=lead) if lead > 0 else Best(asked.round, asked.guard, asked.trees.values)


def _step_size(steps: Floats, weights: Floats, owners: Integers) -> float:
    """A bound on the root mean square of a row's whole step: the sum of those of the trees."""
    squares = np.bincount(owners, (weights + TINY) * np.square(steps).sum(axis=1))
    return max(float(np.sqrt(squares / np.maximum(np.bincount(owners, weights + TINY), TINY)).sum()), TINY)


def _with_rates(guard: GuardedFamily, rates: Floats, noise: float) -> GuardedFamily:
    """Refit the shape of a baseline hazard. Its level is the trees' to move."""
    if rates.shape[1] < 2:
        return guard
    observed, expected = np.maximum(rates, 0)
    prior = 1 + 2 * noise**2
    level = (observed.sum() + prior) / (expected.sum() + prior)
    return guard.with_rates((observed + prior) / (level * expected + prior))
