"""The federated logistic head. Sites send sums of losses and gradients, never an embedding.

One exchange sums the Gram matrix, which preconditions all that follows. Then every candidate penalty is fitted without
the validation rows, one exchange scores them, and the best is carried on from there with all the labels. Each of these
is done for all fits and targets at once.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from hedgerow.data.encoding import CHUNK_ROWS
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.tabfedsl import head
from hedgerow.models.tabfedsl.head import SHARPENINGS, FittedHead, HeadBasis, HeadFeatures, validation_losses
from hedgerow.models.tabfedsl.plan import MOST_KEPT_NUMBERS, HeadPlan
from hedgerow.numerics.lbfgs import LBFGS
from hedgerow.numerics.newton import Loss
from hedgerow.numerics.sums import add_up, symmetric, triangle_of
from hedgerow.numerics.threads import matmul
from hedgerow.outcomes.base import UNLABELLED
from hedgerow.outcomes.families import output_count
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans, Floats, Integers, Singles, record

NO_FOLD = -1
# Small enough to change no fit that has every class, and enough to keep an absent class's intercept finite.
INTERCEPT_PENALTY = 1e-3
# In nats of the summed objective. Moving a weight by one standard error costs 0.5.
SEARCH_TOLERANCE = 0.05
FINAL_TOLERANCE = 1e-4
Stage = tuple[str, int, float]  # a descent's tag, its most steps and its tolerance


@record
class HeadProblems:
    """Regressions on one target. Each has its fit, the fold that it leaves out, its basis and its penalty."""

    fits: Integers
    folds: Integers
    bases: Integers
    penalties: Floats


@record
class HeadProgress:
    """A descent for each target, and its trial weights on the features."""

    descents: list[LBFGS]
    trials: list[Floats]
    residual: float
    done: bool


@record
class HeadChoice:
    """For one target: the problem that validation chose for each fit, where it starts, and its sharpening."""

    problems: HeadProblems
    weights: Floats
    sharpenings: Floats


@dataclass(frozen=True)
class HeadRows:
    """A site's terms of the head's sums."""

    site: Site
    task: Task
    features: HeadFeatures
    trainings: list[Booleans]

    def gram(self) -> Floats:
        """The triangle of the features' Gram matrix. Which rows are labelled enters it, and their labels do not."""
        gram = np.zeros((self.features.width,) * 2)
        for _, features in self._chunks():
            exact = features.astype(np.float64)
            gram += matmul(exact.T, exact)
        return triangle_of(gram)

    def terms(self, problems: list[HeadProblems], weights: list[Floats]) -> list[Loss]:
        """Each target's summed loss and its derivatives, for all of its problems at these weights."""

        def of_chunk(rows: Integers, features: Singles) -> Iterator[Loss]:
            for target, (own, trial) in enumerate(zip(problems, weights, strict=True)):
                counted = self._usable(rows, target, own) & (self.task.inner_folds[rows] != own.folds[:, None])
                yield head.logistic_terms(trial, features, self.task.labels[rows, target], counted)

        return add_up(list(of_chunk(*chunk)) for chunk in self._chunks())

    def validation(self, problems: HeadProblems, weights: list[Floats]) -> Floats:
        """Each problem's losses on the fold that it left out, as (targets, problems, sharpenings)."""
        losses = np.zeros((len(weights), len(problems.fits), len(SHARPENINGS)))
        for rows, features in self._chunks():
            for target, described in enumerate(self.task.schema.targets):
                scored = self._usable(rows, target, problems) & (self.task.inner_folds[rows] == problems.folds[:, None])
                seen = scored.any(axis=0)
                labels, doubt = self.task.labels[rows[seen], target], 2 / (described.counts.sum() + 2)
                losses[target] += validation_losses(weights[target], features[seen], labels, scored[:, seen], doubt)
        return losses

    def _usable(self, rows: Integers, target: int, problems: HeadProblems) -> Booleans:
        allowed = np.stack([training[rows] for training in self.trainings])
        return np.asarray((allowed & (self.task.labels[rows, target] != UNLABELLED))[problems.fits])

    def _chunks(self) -> Iterator[tuple[Integers, Singles]]:
        """Yields the labelled rows with their features. A site with none gives one empty chunk, so terms of zero."""
        schema = self.task.schema
        labelled = np.flatnonzero((self.task.labels != UNLABELLED).any(axis=1))
        most_labelled = min(sum(int(target.counts.sum()) for target in schema.targets), schema.rows)
        keep = most_labelled * self.features.width <= MOST_KEPT_NUMBERS
        for number, rows in enumerate(np.array_split(labelled, len(labelled) // CHUNK_ROWS + 1)):
            encode = partial(self._encode, rows)
            yield rows, self.site.cached(("tabfedsl features", self.task.variant, number), encode) if keep else encode()

    def _encode(self, rows: Integers) -> Singles:
        return self.features.of(self.task.schema, self.task.rows[rows])


def fit_heads(local: HeadRows, plan: HeadPlan) -> list[list[FittedHead]]:
    """Fits the heads, and returns them by target and then by fit. Fits that read the same rows are solved at once."""
    site, tasks = local.site, list(map(local.task.for_fit, range(len(local.trainings))))
    bases, batches = site.shared(_agree_bases, local, plan), defaultdict(list)
    for number, task in enumerate(tasks):
        batches[task.variant].append(number)
    rows = (
        replace(local, task=tasks[own[0]], trainings=[local.trainings[at] for at in own]) for own in batches.values()
    )
    fitted = site.together(*(partial(site.shared, _fit_batch, own, plan, bases) for own in rows))
    order = np.argsort([number for own in batches.values() for number in own])
    by_target = ([head for batch in batches for head in batch] for batches in zip(*fitted, strict=True))
    return [[heads[number] for number in order] for heads in by_target]


def _fit_batch(local: HeadRows, plan: HeadPlan, bases: list[HeadBasis]) -> list[list[FittedHead]]:
    choices = local.site.shared(_search if plan.folds else _take_given, local, plan, bases)
    problems, starts = [choice.problems for choice in choices], [choice.weights for choice in choices]
    solved = _descend(local, ("head", plan.final_steps, FINAL_TOLERANCE), bases, problems, starts)
    return [
        [
            FittedHead(sharpening * weights, penalty, plan.shares[basis])
            for weights, sharpening, penalty, basis in zip(
                _on_features(found, bases, own), choice.sharpenings, own.penalties, own.bases, strict=True
            )
        ]
        for found, choice, own in zip(solved, choices, problems, strict=True)
    ]


def _agree_bases(local: HeadRows, plan: HeadPlan) -> list[HeadBasis]:
    gram = symmetric(local.site.sum(Release("head gram", "moments"), local.gram))
    return [HeadBasis.of(gram, local.features.embedding_width, share) for share in plan.shares]


def _take_given(local: HeadRows, plan: HeadPlan, bases: list[HeadBasis]) -> list[HeadChoice]:
    problems = _candidates(local, plan, [NO_FOLD])
    return [HeadChoice(problems, zeros, np.ones(len(zeros))) for zeros in _zero_weights(local, problems)]


def _search(local: HeadRows, plan: HeadPlan, bases: list[HeadBasis]) -> list[HeadChoice]:
    problems = _candidates(local, plan, list(range(plan.folds)))
    starts = _zero_weights(local, problems)
    by_target = [problems] * len(starts)
    solved = _descend(local, ("head search", plan.search_steps, SEARCH_TOLERANCE), bases, by_target, starts)
    losses = local.site.sum(
        Release("head validation", "moments"),
        lambda: local.validation(problems, [_on_features(own, bases, problems) for own in solved]),
    )
    return [_choose(problems, found, own, plan.folds) for found, own in zip(solved, losses, strict=True)]


def _candidates(local: HeadRows, plan: HeadPlan, folds: list[int]) -> HeadProblems:
    """Ordered by fit, then from the strongest penalty down, with the folds last."""
    grid = product(range(len(local.trainings)), plan.penalties, range(len(plan.shares)), folds)
    fits, penalties, bases, left_out = map(np.array, zip(*grid, strict=True))
    return HeadProblems(fits, left_out, bases, penalties)


def _zero_weights(local: HeadRows, problems: HeadProblems) -> list[Floats]:
    outputs = [output_count(len(target.classes)) for target in local.task.schema.targets]
    return [np.zeros((len(problems.fits), count, local.features.width)) for count in outputs]


def _choose(problems: HeadProblems, weights: Floats, losses: Floats, folds: int) -> HeadChoice:
    """The candidate and sharpening of least validation loss, for each fit. Its folds' mean is the warm start."""
    fits = np.unique(problems.fits)
    totals = losses.reshape(len(fits), -1, folds, len(SHARPENINGS)).sum(axis=2)
    candidates, sharpenings = np.unravel_index(totals.reshape(len(fits), -1).argmin(axis=1), totals.shape[1:])
    first = (fits * totals.shape[1] + candidates) * folds
    chosen = HeadProblems(fits, np.full(len(fits), NO_FOLD), problems.bases[first], problems.penalties[first])
    return HeadChoice(chosen, weights[first[:, None] + np.arange(folds)].mean(axis=1), SHARPENINGS[sharpenings])


def _descend(
    local: HeadRows, stage: Stage, bases: list[HeadBasis], problems: list[HeadProblems], starts: list[Floats]
) -> list[Floats]:
    """Minimise every target's problems, at one exchange a step. Weights come and go in their own bases."""
    tag, steps, tolerance = stage

    def progress(descents: list[LBFGS]) -> HeadProgress:
        trials = [_on_features(descent.trial, bases, own) for descent, own in zip(descents, problems, strict=True)]
        excess = max(float(descent.excess.max()) for descent in descents)
        return HeadProgress(descents, trials, excess, excess < tolerance)

    def step(state: HeadProgress) -> HeadProgress:
        totals = local.site.sum(Release(tag, "moments"), lambda: local.terms(problems, state.trials))
        return progress([_advance(*parts, bases) for parts in zip(state.descents, totals, problems, strict=True)])

    start = local.site.shared(lambda: progress([LBFGS.start(weights) for weights in starts]))
    return [descent.weights for descent in local.site.loop(tag, step, start, steps, shared=True).descents]


def _advance(descent: LBFGS, terms: Loss, problems: HeadProblems, bases: list[HeadBasis]) -> LBFGS:
    gradient = _multiply(terms.gradient, [basis.axes for basis in bases], problems)
    spectra = np.stack([basis.spectrum for basis in bases])[problems.bases, None]
    penalties = np.ones_like(spectra) * problems.penalties[:, None, None]
    penalties[:, :, -1] = INTERCEPT_PENALTY
    return descent.step(Loss(terms.value, gradient, terms.curvature), penalties, spectra)


def _on_features(weights: Floats, bases: list[HeadBasis], problems: HeadProblems) -> Floats:
    return _multiply(weights, [basis.axes.T for basis in bases], problems)


def _multiply(vectors: Floats, matrices: list[Floats], problems: HeadProblems) -> Floats:
    """Each problem's vectors times the matrix of its basis."""
    products = np.empty_like(vectors)
    for number, matrix in enumerate(matrices):
        own = problems.bases == number
        products[own] = np.tensordot(vectors[own], matrix, axes=1)
    return products
