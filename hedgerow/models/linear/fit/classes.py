"""Ridge logistic regression in a handful of sums: the plain model that a method of classes has to beat.

The first sum has the Gram matrix of the inputs and each class's summed inputs. Those give the first step, from the
class frequencies. Each further step is Newton's where the Hessian is small enough to send. Otherwise, as for many
classes, it is that of L-BFGS, whose first guess at the Hessian is the classes' covariance times the Gram matrix.

A fit's weights are those of shape (outputs, inputs), laid end to end. The last input is the intercept's 1.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from hedgerow.data.encoding import input_names, standardise
from hedgerow.data.schema import Schema
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.linear.predictor import CLASS_PENALTY, LogisticPredictor
from hedgerow.numerics import lbfgs
from hedgerow.numerics.sums import add_up, symmetric, triangle_of
from hedgerow.outcomes.base import UNLABELLED
from hedgerow.outcomes.families import LikelihoodSums, class_family, output_count
from hedgerow.outcomes.task import Task
from hedgerow.regression.fit import NewtonSearch, Progress, TrialSums, take_steps
from hedgerow.storage.records import Booleans, Floats, Integers, record

INTERCEPT_PENALTY = 1e-3  # keeps the intercept of an absent class finite
SHORT_STEP = 1e-3  # the fall in log-loss per row that a step may still promise, for the fit to count as converged
NEGLIGIBLE_STEP = 1e-4  # one that promises less is not worth another sum
MEMORY = 6  # the steps that L-BFGS remembers, which are all that a baseline takes beside the default method
USUAL_STEPS = 4

# Newton's method is used while the Hessians of one sum stay within these: 1.6 MB, and a few seconds of work.
MOST_HESSIAN_ENTRIES = 200_000
MOST_HESSIAN_PRODUCTS = 10**10
# A baseline sends more entries than this only if its first step promises to remove this share of the loss. The rows'
# curvatures then differ so much that the Gram matrix is a poor guide.
FEW_HESSIAN_ENTRIES = 12_000
NEARLY_SEPARABLE = 0.55


@record
class LogisticSearch(NewtonSearch):
    """The search of one target in one fit. Only the whole step's trial carries a curvature.

    Attributes
    ----------
    classes
        How many classes the target has.
    history
        For L-BFGS, the recent changes of the weights and of the gradient.
    """

    _: KW_ONLY
    classes: int
    history: lbfgs.Memory = ()
    tolerance: float = math.sqrt(NEGLIGIBLE_STEP / SHORT_STEP)

    # A gradient costs little beside a curvature, so every sum tries all the lengths.
    lengths: ClassVar[tuple[float, ...]] = (1, 0.25, 0.5, 2)
    near: ClassVar[float] = -math.inf

    @property
    def nearly_separable(self) -> bool:
        """Whether the planned step promises to remove most of the loss."""
        return float(-self.step @ self.gradient) / 2 > NEARLY_SEPARABLE * self.sums.loss

    def by_output(self, weights: Floats) -> Floats:
        """Reshape weights, or several trials of them, to (..., outputs, inputs)."""
        return weights.reshape(*weights.shape[:-1], output_count(self.classes), -1)


@record
class GramSpectrum:
    """The eigenvalues and eigenvectors of the inputs' mean outer product."""

    values: Floats
    vectors: Floats

    def solve(self, covariance: Floats, gradient: Floats) -> Floats:
        """Divide a gradient, as (outputs, inputs), by the Hessian that rows would have if all shared one covariance."""
        values, vectors = np.linalg.eigh(covariance)
        curvatures = np.outer(np.maximum(values, 0), self.values) + CLASS_PENALTY
        return np.asarray(vectors @ (vectors.T @ gradient @ self.vectors / curvatures) @ self.vectors.T)


def fit_classes(
    site: Site, task: Task, trainings: list[Booleans], most_sums: int, as_baseline: bool
) -> list[LogisticPredictor]:
    """Fit a ridge logistic regression of each target to the rows of each mask. `fit_ridge` explains the arguments."""
    targets = len(task.schema.targets)
    entries = site.cached(("Hessian entries", len(trainings)), lambda: _hessian_entries(task.schema, len(trainings)))
    spectrum, start = site.shared(_begin, site, task, trainings)
    affordable = not as_baseline or entries <= FEW_HESSIAN_ENTRIES
    by_newton = entries > 0 and (affordable or any(search.nearly_separable for search in start.searches))

    def own_sums(searches: Mapping[int, LogisticSearch]) -> list[list[TrialSums]]:
        return add_up(
            [_trial_sums(search, *chunk.of(*divmod(place, targets)), by_newton) for place, search in searches.items()]
            for chunk in _chunks(task, trainings)
        )

    advance = LogisticSearch.advance if by_newton else partial(_advance_by_lbfgs, spectrum)
    last = take_steps(site, start, own_sums, most_sums, advance)
    predictors = []
    for first in range(0, len(last.searches), targets):
        searches = last.searches[first : first + targets]
        weights = tuple(search.by_output(search.estimate).T.copy() for search in searches)
        predictors.append(LogisticPredictor(weights, last.sums, all(search.distance < 1 for search in searches)))
    return predictors


def cost_of_classes(schema: Schema, fits: int, most_sums: int, as_baseline: bool) -> Cost:
    """Forecast the most rounds that `fit_classes` takes for that many fits, and the bytes of a usual run."""
    width = len(input_names(schema)) + 1
    weights = fits * width * sum(output_count(len(target.classes)) for target in schema.targets)
    entries = _hessian_entries(schema, fits)
    gram, gradients, hessians = 4 * width * (width + 1), 8 * len(LogisticSearch.lengths) * weights, 8 * entries
    usual_step = gradients if as_baseline and entries > FEW_HESSIAN_ENTRIES else gradients + hessians
    return Cost(most_sums, gram + usual_step * min(most_sums - 1, USUAL_STEPS), max(gram, gradients + hessians))


def _hessian_entries(schema: Schema, fits: int) -> int:
    """What Newton's method sends in each sum, or 0 where that would be too much."""
    width = len(input_names(schema)) + 1
    entries = fits * sum((width * output_count(len(target.classes))) ** 2 for target in schema.targets) // 2
    return entries if entries <= MOST_HESSIAN_ENTRIES and entries * schema.labels <= MOST_HESSIAN_PRODUCTS else 0


@dataclass(frozen=True)
class _Chunk:
    """Some of a site's rows: their `inputs` and `labels`, and for each fit its own inputs and its mask of them."""

    inputs: Floats
    labels: Integers
    fits: list[tuple[Floats, Booleans]]

    def of(self, fit: int, target: int) -> tuple[Floats, Integers]:
        """The inputs and labels that one fit of one target learns from."""
        inputs, training = self.fits[fit]
        used = training & (self.labels[:, target] != UNLABELLED)
        return inputs[used], self.labels[used, target]


def _chunks(task: Task, trainings: list[Booleans]) -> Iterator[_Chunk]:
    """Rows are standardised once for all the fits, but for a fit that merges some category."""
    for place, rows in task.rows.chunks():
        inputs, fits = standardise(task.schema, rows, intercept=True), []
        for number, training in enumerate(trainings):
            fit = task.for_fit(number)
            own = standardise(task.schema, fit.rows[place], intercept=True) if fit.variant else inputs
            fits.append((own, training[place]))
        yield _Chunk(inputs, task.labels[place], fits)


def _begin(site: Site, task: Task, trainings: list[Booleans]) -> tuple[GramSpectrum, Progress]:
    """Take the first sum, and plan the first step of every search. They run over the fits, and then the targets."""
    class_counts = [len(target.classes) for target in task.schema.targets]

    def chunk_sums(chunk: _Chunk) -> tuple[Floats, list[list[Floats]]]:
        by_class = [
            [_class_sums(*chunk.of(fit, target), classes) for target, classes in enumerate(class_counts)]
            for fit in range(len(trainings))
        ]
        return triangle_of(chunk.inputs.T @ chunk.inputs), by_class

    release = Release("logistic regression start", "moments")
    triangle, by_class = site.sum(release, lambda: add_up(map(chunk_sums, _chunks(task, trainings))))
    values, vectors = np.linalg.eigh(symmetric(triangle) / task.schema.rows)
    spectrum = GramSpectrum(np.maximum(values, 0), vectors)
    return spectrum, Progress([_first_step(spectrum, sums.T) for fit in by_class for sums in fit], sums=1)


def _class_sums(inputs: Floats, labels: Integers, classes: int) -> Floats:
    """Each class's summed inputs, as (inputs, classes)."""
    return np.asarray(inputs.T @ (labels[:, None] == np.arange(classes)))


def _first_step(spectrum: GramSpectrum, class_sums: Floats) -> LogisticSearch:
    """Start from the class frequencies, at which the loss and gradient follow from sums of shape (classes, inputs)."""
    counts = class_sums[:, -1]
    classes, rows = len(counts), float(counts.sum())
    shares = (counts + 0.5) / (counts + 0.5).sum()
    logs, scored = np.log(shares), slice(-output_count(classes), None)  # of two classes, only the second has a score
    weights, penalties = np.zeros_like(class_sums[scored]), np.full_like(class_sums[scored], CLASS_PENALTY)
    weights[:, -1] = logs[1] - logs[0] if classes == 2 else logs - logs.mean()
    penalties[:, -1] = INTERCEPT_PENALTY
    gradient = (np.outer(shares, class_sums.sum(axis=0)) - class_sums)[scored]
    covariance = rows * (np.diag(shares) - np.outer(shares, shares))[scored, scored]
    sums = TrialSums(LikelihoodSums(float(-counts @ logs), gradient.ravel(), triangle_of(covariance)), np.zeros(0))
    # A step of one yardstick promises a fall of half its square.
    search = LogisticSearch.start(
        penalties.ravel(), classes=classes, yardstick=math.sqrt(2 * SHORT_STEP * max(rows, 1))
    )
    return _with_lbfgs_step(spectrum, search.moved_to(weights.ravel(), sums))


def _advance_by_lbfgs(spectrum: GramSpectrum, search: LogisticSearch, totals: Sequence[TrialSums]) -> LogisticSearch:
    moved = search.moved_to_best(totals)
    if moved is None:
        return search.retreated()
    change = search.by_output(moved.weights - search.weights), search.by_output(moved.gradient - search.gradient)
    return _with_lbfgs_step(spectrum, replace(moved, history=(*search.history, change)[-MEMORY:]))


def _with_lbfgs_step(spectrum: GramSpectrum, search: LogisticSearch) -> LogisticSearch:
    first_guess = partial(spectrum.solve, symmetric(search.sums.triangle))
    return search.with_step(-lbfgs.solve(search.by_output(search.gradient), search.history, first_guess).ravel())


def _trial_sums(search: LogisticSearch, inputs: Floats, labels: Integers, by_newton: bool) -> list[TrialSums]:
    """The first trial's curvature is the Hessian or, for L-BFGS, the summed covariance of the classes."""
    family, nothing = class_family(search.classes), np.zeros(0)
    trials = search.by_output(search.trials)
    scores = (trials.reshape(-1, inputs.shape[1]) @ inputs.T).reshape(*trials.shape[:2], len(inputs))  # in one pass
    losses = [family.loss(trial, labels) for trial in scores]
    gradients = (np.concatenate([loss.gradient for loss in losses]) @ inputs).reshape(len(losses), -1)
    chances = family.mean(scores[0])
    curvature = _hessian(inputs, chances) if by_newton else np.diag(chances.sum(axis=1)) - chances @ chances.T
    triangles = [triangle_of(curvature), *(nothing for _ in losses[1:])]
    return [
        TrialSums(LikelihoodSums(float(loss.value.sum()), gradient, triangle), nothing)
        for loss, gradient, triangle in zip(losses, gradients, triangles, strict=True)
    ]


def _hessian(inputs: Floats, chances: Floats) -> Floats:
    """The sum over rows of the Kronecker product of diag(p) - p p' and x x', for chances p of shape (outputs, rows)."""
    width, outputs = inputs.shape[1], len(chances)
    hessian = np.zeros((outputs * width, outputs * width))
    if outputs > 1:
        spread = (chances.T[:, :, None] * inputs[:, None, :]).reshape(len(inputs), outputs * width)
        hessian -= spread.T @ spread
    for output, own in enumerate(chances):
        weighted = inputs * np.sqrt(own * (1 - own))[:, None]
        block = slice(output * width, (output + 1) * width)
        hessian[block, block] = weighted.T @ weighted
    return hessian
