"""`preset=paper`: Algorithm 2, with the repairs without which it does not learn."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hedgerow.exchange.clipping import Clipping, flattened
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.smudc.features import FeatureMap, memberships, nearest
from hedgerow.models.smudc.fit.objective import Batch, Examples, Objective, RowLosses
from hedgerow.models.smudc.fit.solvers import (
    AVERAGED_SHARE,
    MEAN_WEIGHTS,
    MIXED_WEIGHTS,
    HeldOut,
    calibrate,
    count_steps,
    cover_of,
    descend,
)
from hedgerow.models.smudc.fit.start import inverse_root
from hedgerow.models.smudc.fit.unlabelled import FeatureSpace, local_readings
from hedgerow.models.smudc.losses import two_sided
from hedgerow.models.smudc.settings import SMUDCSettings
from hedgerow.numerics.sums import add_up, gram_triangle, symmetric
from hedgerow.outcomes.task import INNER_FOLDS, Task
from hedgerow.storage.records import Booleans, Floats, Integers, record

STEEPNESS = 1.0
LEAST_VARIANCE = 0.01  # rounds the loss's corner for a row that is certain
PENALTY_PER_ROW = 0.01
STEP = 0.3  # over the largest curvature at any site
SETTLING_STEPS = 8  # Newton steps that bring each row's z to its best
CALIBRATION_FOLDS = 2  # of the five inner folds
USUAL_SLOPE = 1.0  # of a labelled row's loss in one pair, at a steepness of 1
PSEUDO_ROWS_PER_NOISE = 2.0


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

    def anchor(self, batch: Batch) -> tuple[Floats, Floats]:
        """The two squared terms as one: stiffness * (z - centre)^2 / 2, but for a constant."""
        by_label = self.label_weights * (batch.labels >= 0)[:, self.pair_targets]
        by_cells = self.memberships()[batch.place] @ self.of_cells
        stiffness = by_label + self.cell_weight
        share = by_label / np.maximum(stiffness, 1e-12)
        return stiffness, by_cells + share * (batch.signs - by_cells)

    def stepped(self, batch: Batch, weights: Floats, confidences: Floats) -> Floats:
        """One gradient step on z (eq 33), sized by a bound on its curvature."""
        stiffness, centre = self.anchor(batch)
        scores, variances = _scores(batch, weights)
        loss = two_sided(confidences - scores, variances, self.steepness)
        bound = stiffness + self.steepness**2 * loss.value + 0.8 * self.steepness / np.sqrt(variances)
        return np.asarray(confidences - (stiffness * (confidences - centre) + loss.gradient) / bound)

    def settled_losses(self, batch: Batch, weights: Floats) -> RowLosses:
        """The loss with every z at its best, which makes it a function of the weights alone."""
        stiffness, centre = self.anchor(batch)
        scores, variances = _scores(batch, weights)
        gap = np.zeros_like(scores)
        loss = two_sided(gap, variances, self.steepness)
        for _ in range(SETTLING_STEPS):
            gradient = stiffness * (gap + scores - centre) + loss.gradient
            gap = gap - np.clip(gradient / (stiffness + loss.curvature), -1, 1)
            loss = two_sided(gap, variances, self.steepness)
        return RowLosses(-loss.gradient, loss.curvature / 2)


def _scores(batch: Batch, weights: Floats) -> tuple[Floats, Floats | float]:
    return batch.features.means @ weights, batch.features.score_variances(weights) + LEAST_VARIANCE


@record
class PublishedHop:
    """A site's weights, its rows' label confidences, the sum of the weights that are to be averaged, and the hops."""

    weights: Floats
    confidences: Floats
    total: Floats
    hops: int = 0


@dataclass(frozen=True)
class PublishedFit:
    """One fit at one site. Its `examples` are all the site's rows, with the labels that this fit may read."""

    site: Site
    task: Task
    settings: SMUDCSettings
    feature_map: FeatureMap
    examples: Examples

    def run(self) -> tuple[Floats, Floats]:
        """Fits the weights, and counts each class's labelled rows. Eq 22 is divided by the weight of its loss."""
        pairs, settings, loss_weight = self.examples.pairs, self.settings, self.settings.loss_weight or 1.0
        release = self.examples.clipping.of_entries("cell labels", 1, self.examples.repeats)
        counts, noise = self.site.sum(release, self._cell_counts), self.site.noise(release)
        class_counts = np.maximum(counts[-1], min(noise, 1))  # noise cannot show that a class has no label
        of_cells, rows_per_label = self.site.shared(self._cell_confidences, counts[:-1], class_counts, noise)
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
        usual_slope = USUAL_SLOPE * pulls.steepness * math.sqrt(max(pairs.classes) - 1)
        objective = Objective(self.examples, pulls.settled_losses, penalties, self.site.count, usual_slope)
        start = np.zeros_like(penalties)
        if settings.solver == "diffusion":
            return self._diffuse(objective, pulls), class_counts
        # A row's loss curves by no more than its confidence is stiff, but its features' variances count in full.
        stiffness = (settings.label_weight or 1.0) / loss_weight + pulls.cell_weight
        sharpest = float(two_sided(np.zeros(()), LEAST_VARIANCE, pulls.steepness).curvature)
        roots = self.site.shared(self._preconditioner, stiffness, sharpest, penalties[:, 0])
        return descend(self.site, objective, start, roots, settings), class_counts

    def _preconditioner(self, stiffness: float, sharpest: float, penalties: Floats) -> Floats:
        """One root for all the pairs, from a Gram matrix that reads no label."""
        examples = self.examples

        def own_term() -> tuple[Floats, Floats]:
            parts = ((batch.weights, batch.features.variances) for batch in examples.batches())
            return self._gram(), sum((weights @ own for weights, own in parts if own is not None), 0 * penalties)

        release = examples.clipping.of_products("Gram matrix", examples.length, examples.width, examples.repeats)
        triangle, variances = self.site.sum(release, own_term)
        gram = flattened(symmetric(triangle), self.site.noise(release))
        return inverse_root(stiffness * gram, penalties + sharpest * np.maximum(variances, 0))[None]

    def _gram(self) -> Floats:
        """The triangle of the Gram matrix of the clipped rows' expected features."""
        batches = self.examples.batches()
        return add_up(gram_triangle(np.sqrt(batch.weights[:, None]) * batch.features.means) for batch in batches)

    def _cell_counts(self) -> Floats:
        """The labelled rows of each class in each cell, and then in all the cells."""
        centres, pairs = self.feature_map.codebook.centres, self.examples.pairs
        parts = local_readings(self.site, self.task, self.feature_map.beliefs)
        cells = np.concatenate([nearest(centres, readings.values) for _, readings in parts])
        counts, shares = np.zeros((len(centres), sum(pairs.classes))), self.examples.clipping.shares
        for labels, own in zip(self.examples.labels.T, pairs.classes_of_target, strict=True):
            np.add.at(counts[:, own], (cells[labels >= 0], labels[labels >= 0]), shares[labels >= 0])
        return np.vstack([counts, counts.sum(axis=0)])

    def _cell_confidences(self, counts: Floats, class_counts: Floats, noise: float) -> tuple[Floats, Floats]:
        """Each cell's mean sign (eq 31), and the weight N / L of a label.

        A cell gains one row at the network's mean sign, and more under noise.
        """
        pairs, counts = self.examples.pairs, np.vstack([counts, class_counts])
        signs = counts[:, pairs.first] - counts[:, pairs.second]
        labelled = np.column_stack([counts[:, own].sum(axis=1) for own in pairs.classes_of_target])[:, pairs.target]
        total, pseudo_rows = np.maximum(labelled[-1], 1), 1 + PSEUDO_ROWS_PER_NOISE * noise
        mean = (signs[:-1] + pseudo_rows * signs[-1] / total) / (np.maximum(labelled[:-1], 0) + pseudo_rows)
        return np.clip(mean, -1, 1), self.task.schema.rows / total

    def _memberships(self) -> Floats:
        def compute() -> Floats:
            parts = local_readings(self.site, self.task, self.feature_map.beliefs)
            return np.vstack([memberships(self.feature_map.codebook, part, published=True) for _, part in parts])

        return self.site.cached("smudc memberships", compute)

    def _step_size(self, penalties: Floats, steepness: float) -> float:
        """From the largest eigenvalue of any site's Gram matrix, which the 8-norm over the sites bounds.

        `STEP` suits the usual steepness. Another changes the loss's curvature, and the step in proportion.
        """
        own, usual = (two_sided(np.zeros(()), LEAST_VARIANCE, each).curvature for each in (steepness, STEEPNESS))
        examples, site = self.examples, self.site
        release = examples.clipping.of_entries("step size", 1 + examples.length**2, examples.repeats)
        # In this unit the eighth powers neither overflow a masked sum nor fall under its precision.
        trace = self.task.schema.rows * (1 + examples.length**2) + 6 * site.noise(release)
        unit = (own / usual * trace + penalties.max(initial=0)) / 20

        def largest() -> float:
            eigenvalue = site.perturbed(release, float(np.linalg.eigvalsh(symmetric(self._gram()))[-1]), examples.name)
            eigenvalue = max(eigenvalue, 0) + site.noise(release)
            return float(((own / usual * eigenvalue + penalties.max(initial=0) / site.count) / unit) ** 8)

        noisy_already = Release(release.tag, "moments", exact="made from a number to which the site has added noise")
        return float(STEP / unit / site.sum(noisy_already, largest) ** (1 / 8))

    def _diffuse(self, objective: Objective, pulls: Confidences) -> Floats:
        """Adapt, then combine (eq 33 to 37). A last sum gives every site the same model.

        Each gradient gets its noise here, and the model is then the mean over all but the first hops.
        """
        site, name, start = self.site, self.examples.name, np.zeros_like(objective.penalties)
        hops = count_steps(self.settings)
        release = objective.release("gradient", hops, own=True)
        averaged = math.ceil(AVERAGED_SHARE * hops) if site.noise(release) else 1
        step_size, covered = site.together(
            partial(self._step_size, objective.penalties, pulls.steepness),
            lambda: site.once(cover_of, site, objective, start) if site.noise(release) else 0.0,
        )

        def adapt(state: PublishedHop) -> tuple[Floats, Floats]:
            confidences = state.confidences.copy()

            def losses(batch: Batch, weights: Floats) -> RowLosses:
                own = confidences[batch.place] = pulls.stepped(batch, weights, confidences[batch.place])
                scores, variances = _scores(batch, weights)
                loss = two_sided(own - scores, variances, pulls.steepness)
                return RowLosses(-loss.gradient, loss.curvature / 2)

            gradient = replace(objective, losses=losses).gradient(state.weights)
            gradient = site.perturbed(release, gradient, f"{name}, {state.hops}") + covered
            return state.weights - step_size * gradient, confidences

        def hop(state: PublishedHop) -> PublishedHop:
            adapted, confidences = site.once(adapt, state)
            weights = site.mix(MIXED_WEIGHTS, adapted)
            total = state.total + weights if state.hops >= hops - averaged else state.total
            return PublishedHop(weights, confidences, total, state.hops + 1)

        first = PublishedHop(start, np.zeros((len(self.task.rows), start.shape[1])), start)
        last = site.loop("diffusion", hop, first, hops)
        return site.sum(MEAN_WEIGHTS, last.total / averaged) / site.count


def fit_published(
    site: Site,
    task: Task,
    clipping: Clipping,
    settings: SMUDCSettings,
    space: FeatureSpace,
    training: Booleans,
    number: int,
    repeats: float,
) -> tuple[Floats, Floats, Floats]:
    """The weights, and each pair's slope and offset. A second fit, beside the first, holds out labels to calibrate.

    `number` is the fit's place among the run's, and `repeats` is how many of those read a given row.
    """
    held = (task.inner_folds < CALIBRATION_FOLDS) & task.may_hold_out
    repeats *= 2 - CALIBRATION_FOLDS / INNER_FOLDS
    whole, part = (
        Examples(site, task, clipping, space, rows, f"{name} {number}", repeats)
        for name, rows in (("fit", training), ("second fit", training & ~held))
    )
    fits = (PublishedFit(site, task, settings, space.feature_map, examples) for examples in (whole, part))
    (weights, counts), (second, _) = site.together(*(each.run for each in fits))

    def held_out() -> HeldOut:
        for batch in whole.batches():
            rows = held[batch.place]
            yield batch.features.means[rows] @ second, batch.labels[rows], batch.shares[rows]

    return weights, *calibrate(site, whole, counts, held_out, shrunk=True)
