"""`preset=paper`: Algorithm 2, with the repairs without which it does not learn."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.smudc.features import FeatureMap, memberships, nearest
from hedgerow.models.smudc.fit.objective import Batch, Examples, Objective, RowLosses
from hedgerow.models.smudc.fit.solvers import Solution, calibrate, newton
from hedgerow.models.smudc.fit.unlabelled import local_readings
from hedgerow.models.smudc.losses import two_sided
from hedgerow.models.smudc.settings import SMUDCSettings
from hedgerow.numerics.sums import add_up
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans, Floats, Integers, record

STEEPNESS = 1.0
LEAST_VARIANCE = 0.01  # rounds the loss's corner for a row that is certain
PENALTY_PER_ROW = 0.01
HOPS = 300
STEP = 0.3  # over the largest curvature at any site
SETTLING_STEPS = 8  # Newton steps that bring each row's z to its best
CALIBRATION_FOLDS = 2  # of the five inner folds


@dataclass(frozen=True)
class Confidences:
    """What draws each row's label confidence z (eq 22): its own label, its cells' labels, and its score.

    Attributes
    ----------
    memberships
        Gives how much each row belongs to each cell.
    of_cells
        Each cell's confidence in each pair.
    label_weights
        How firmly z follows the row's label, in each pair.
    cell_weight
        How firmly it follows the row's cells.
    pair_targets
        Each pair's target.
    steepness
        The paper's beta.
    """

    memberships: Callable[[], Floats]
    of_cells: Floats
    label_weights: Floats
    cell_weight: float
    pair_targets: Integers
    steepness: float = STEEPNESS

    def anchor(self, batch: Batch) -> tuple[Floats, Floats, Floats]:
        """The two squared terms as one: stiffness * (z - centre)^2 / 2 + rest."""
        by_label = self.label_weights * (batch.labels >= 0)[:, self.pair_targets]
        by_cells = self.memberships()[batch.place] @ self.of_cells
        stiffness = by_label + self.cell_weight
        share = by_label / np.maximum(stiffness, 1e-12)
        difference = batch.signs - by_cells
        return stiffness, by_cells + share * difference, self.cell_weight * share * difference**2 / 2

    def stepped(self, batch: Batch, weights: Floats, confidences: Floats) -> Floats:
        """One gradient step on z (eq 33), sized by a bound on its curvature."""
        stiffness, centre, _ = self.anchor(batch)
        scores, variances = _scores(batch, weights)
        loss = two_sided(confidences - scores, variances, self.steepness)
        bound = stiffness + self.steepness**2 * loss.value + 0.8 * self.steepness / np.sqrt(variances)
        return np.asarray(confidences - (stiffness * (confidences - centre) + loss.gradient) / bound)

    def settled_losses(self, batch: Batch, weights: Floats) -> RowLosses:
        """The loss with every z at its best, which leaves Newton's method a function of the weights alone."""
        stiffness, centre, rest = self.anchor(batch)
        scores, variances = _scores(batch, weights)
        gap = np.zeros_like(scores)
        loss = two_sided(gap, variances, self.steepness)
        for _ in range(SETTLING_STEPS):
            gradient = stiffness * (gap + scores - centre) + loss.gradient
            gap = gap - np.clip(gradient / (stiffness + loss.curvature), -1, 1)
            loss = two_sided(gap, variances, self.steepness)
        value = loss.value + stiffness * (gap + scores - centre) ** 2 / 2 + rest
        curvature = stiffness * loss.curvature / (stiffness + loss.curvature)
        return RowLosses(value, -loss.gradient, curvature, loss.curvature / 2)


def _scores(batch: Batch, weights: Floats) -> tuple[Floats, Floats | float]:
    return batch.features.means @ weights, batch.features.score_variances(weights) + LEAST_VARIANCE


@record
class PublishedHop:
    """A site's weights, its rows' label confidences, and how far the last hop moved a weight."""

    weights: Floats
    confidences: Floats
    residual: float | None = None


@dataclass(frozen=True)
class PublishedFit:
    """One fit at one site."""

    site: Site
    task: Task
    settings: SMUDCSettings
    feature_map: FeatureMap
    training: Booleans

    @cached_property
    def examples(self) -> Examples:
        """All the site's rows, with the labels that this fit may read."""
        return Examples(self.site, self.task, self.feature_map, self.training)

    def run(self) -> tuple[Solution, Floats]:
        """Fits the weights, and counts each class's labelled rows. Eq 22 is divided by the weight of its loss."""
        pairs, settings, loss_weight = self.examples.pairs, self.settings, self.settings.loss_weight or 1.0
        cell_counts = self.site.sum(Release("cell labels", "counts"), self._cell_counts)
        of_cells, rows_per_label = self.site.shared(self._cell_confidences, cell_counts)
        pulls = Confidences(
            self._memberships,
            of_cells,
            (settings.label_weight or 1.0) / loss_weight * rows_per_label,
            (1.0 if settings.confidence_weight is None else settings.confidence_weight) / loss_weight,
            pairs.target,
            settings.steepness or STEEPNESS,
        )
        penalties = np.full((self.examples.width, pairs.count), settings.penalty or PENALTY_PER_ROW)
        penalties[-1] = settings.bias_penalty or penalties[0]
        penalties *= self.task.schema.rows / loss_weight
        if self.settings.solver_for(self.site.masked) == "newton":
            objective = Objective(self.examples, pulls.settled_losses, penalties, self.site.count)
            start = np.zeros_like(penalties)
            solution = newton(self.site, objective, start, self.settings.steps, self.settings.tolerance)
        else:
            solution = self._diffuse(pulls, penalties)
        return solution, cell_counts.sum(axis=0)

    def _cell_counts(self) -> Floats:
        """The labelled rows of each class in each cell."""
        centres, pairs = self.feature_map.codebook.centres, self.examples.pairs
        parts = local_readings(self.site, self.task, self.feature_map.beliefs)
        cells = np.concatenate([nearest(centres, readings.values) for _, readings in parts])
        counts = np.zeros((len(centres), sum(pairs.classes)))
        for labels, own in zip(self.examples.labels.T, pairs.classes_of_target, strict=True):
            np.add.at(counts[:, own], (cells[labels >= 0], labels[labels >= 0]), 1)
        return counts

    def _cell_confidences(self, counts: Floats) -> tuple[Floats, Floats]:
        """Each cell's mean sign, with one more row at the network's mean (eq 31), and the weight N / L of a label."""
        pairs = self.examples.pairs
        signs = counts[:, pairs.first] - counts[:, pairs.second]
        labelled = np.column_stack([counts[:, own].sum(axis=1) for own in pairs.classes_of_target])[:, pairs.target]
        total = np.maximum(labelled.sum(axis=0), 1)
        return (signs + signs.sum(axis=0) / total) / (labelled + 1), self.task.schema.rows / total

    def _memberships(self) -> Floats:
        def compute() -> Floats:
            parts = local_readings(self.site, self.task, self.feature_map.beliefs)
            return np.vstack([memberships(self.feature_map.codebook, part, published=True) for _, part in parts])

        return self.site.cached(("smudc memberships", self.task.variant), compute)

    def _step_size(self, penalties: Floats, steepness: float) -> float:
        """From the largest eigenvalue of any site's Gram matrix, which the 8-norm over the sites bounds.

        `STEP` suits the usual steepness. Another changes the loss's curvature, and the step in proportion.
        """
        own, usual = (two_sided(np.zeros(()), LEAST_VARIANCE, each).curvature for each in (steepness, STEEPNESS))

        def largest() -> float:
            gram = add_up(batch.features.means.T @ batch.features.means for batch in self.examples.batches())
            return float((own / usual * np.linalg.eigvalsh(gram)[-1] + penalties.max(initial=0) / self.site.count) ** 8)

        return float(STEP / self.site.sum(Release("step size", "moments"), largest) ** (1 / 8))

    def _diffuse(self, pulls: Confidences, penalties: Floats) -> Solution:
        """Adapt, then combine (eq 33 to 37). A last sum gives every site the same model."""
        site, step_size = self.site, self._step_size(penalties, pulls.steepness)

        def adapt(state: PublishedHop) -> PublishedHop:
            confidences = state.confidences.copy()

            def losses(batch: Batch, weights: Floats) -> RowLosses:
                own = confidences[batch.place] = pulls.stepped(batch, weights, confidences[batch.place])
                scores, variances = _scores(batch, weights)
                loss = two_sided(own - scores, variances, pulls.steepness)
                return RowLosses(loss.value, -loss.gradient, loss.curvature, loss.curvature / 2)

            _, gradient = Objective(self.examples, losses, penalties, site.count).gradient(state.weights)
            return PublishedHop(state.weights - step_size * gradient, confidences)

        def hop(state: PublishedHop) -> PublishedHop:
            adapted = site.once(adapt, state)
            weights = site.mix(Release("weights", "weights"), adapted.weights)
            return PublishedHop(weights, adapted.confidences, float(np.abs(weights - state.weights).max(initial=0)))

        hops = self.settings.steps or HOPS
        first = PublishedHop(np.zeros_like(penalties), np.zeros((len(self.task.rows), penalties.shape[1])))
        last = site.loop("diffusion", hop, first, hops)
        return Solution(site.sum(Release("mean weights", "weights"), last.weights) / site.count, hops, 0.0)


def fit_published(
    site: Site, task: Task, settings: SMUDCSettings, feature_map: FeatureMap, training: Booleans
) -> tuple[Solution, Floats, Floats]:
    """The weights, and each pair's slope and offset. A second fit, beside the first, holds out labels to calibrate."""
    held = task.inner_folds < CALIBRATION_FOLDS
    whole, partial = (PublishedFit(site, task, settings, feature_map, rows) for rows in (training, training & ~held))
    (solution, counts), (second, _) = site.together(whole.run, partial.run)

    def held_out() -> Iterator[tuple[Floats, Integers]]:
        for batch in whole.examples.batches():
            rows = held[batch.place]
            yield batch.features.means[rows] @ second.weights, batch.labels[rows]

    return solution, *calibrate(site, whole.examples.pairs, counts, held_out)
