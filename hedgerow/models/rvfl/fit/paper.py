"""D-sdRVFL as published: the autoencoders, and then ridge regression on one-hot labels, blended and calibrated."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from hedgerow.data.encoding import input_names
from hedgerow.data.schema import Schema
from hedgerow.exchange.clipping import Clipping, Units, fits_per_row, left_out_shift, summed_losses
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.site import Site
from hedgerow.formatting import counted
from hedgerow.models.base import Predictor
from hedgerow.models.rvfl import calibration
from hedgerow.models.rvfl.backbone import MOST_DIRECT, Backbone, Layer, bare_backbone
from hedgerow.models.rvfl.calibration import CalibrationCurve
from hedgerow.models.rvfl.features import Features, draw_waves, steps_of
from hedgerow.models.rvfl.fit.admm import LocalSquares, minimise
from hedgerow.models.rvfl.fit.autoencoders import stack
from hedgerow.models.rvfl.fit.products import Chunk, Products
from hedgerow.models.rvfl.inputs import Draws, InputEncoding, inputs_of, made_up_inputs
from hedgerow.models.rvfl.plan import code_count
from hedgerow.models.rvfl.predictor import RidgeHead, RVFLPredictor
from hedgerow.models.rvfl.settings import RVFLSettings
from hedgerow.numerics.leave_out import whole_groups
from hedgerow.numerics.sums import add_up
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans, Floats, Integers

PENALTIES = np.array([0.01, 0.1, 1, 10, 100])
MOST_WAVES, FEWEST_STEPS, MOST_STEPS, MINORITY_PER_STEP = 500, 32, 384, 5
MOST_PRODUCTS = 2e11  # the labels times the squared number of features
Unseen = Iterator[tuple[Floats, Integers]]  # scores as (penalties, rows, classes), and their rows


def fit(site: Site, task: Task, settings: RVFLSettings, trainings: list[Booleans]) -> list[Predictor]:
    """Fits a model for each mask, as `Learner.fit` describes. They share the autoencoders, which read no label."""
    schema, draws = task.schema, Draws(str(settings.seed))
    inputs, settings = inputs_of(schema, settings.inputs), _within_cap(schema, settings)
    clipping = Clipping.agree(site, task.people, schema.rows, task.groups is not None)
    bare = site.shared(bare_backbone, inputs, draws, settings.connections == "dense")
    backbone = site.shared(stack, site, task, clipping, inputs, bare, settings, draws / "autoencoders")
    # Under ADMM, each fit is solved again without an inner fold.
    repeats = fits_per_row(len(trainings) + (not task.keeps_first)) * fits_per_row(
        1 if settings.solver == "exact" else 2
    )

    def head(number: int, target: int) -> RidgeHead:
        features = site.shared(_features, inputs, settings, target, draws)
        labelled = trainings[number] & task.known[:, target]
        return Classifier(site, task, clipping, settings, backbone, features, target, labelled, number, repeats).fit()

    def model(number: int) -> Predictor:
        heads = site.together(*(partial(site.shared, head, number, target) for target in range(len(schema.targets))))
        return RVFLPredictor(settings.inputs, backbone, tuple(heads), _describe(settings, heads))

    return site.together(*(partial(model, number) for number in range(len(trainings))))


@dataclass(frozen=True)
class Classifier:
    """One fit of one target at one site.

    Attributes
    ----------
    site, task, clipping, settings
        This site's end of the network, its rows, their limits, and the run's settings.
    backbone, features
        What the classifier reads.
    target, labelled
        The target's place, and the rows whose labels this fit may read.
    number, repeats
        The fit's place among the run's, and how many of their problems hold a given row.
    """

    site: Site
    task: Task
    clipping: Clipping
    settings: RVFLSettings
    backbone: Backbone
    features: Features
    target: int
    labelled: Booleans
    number: int
    repeats: float

    def fit(self) -> RidgeHead:
        """Solves for each penalty, and blends and calibrates the solutions in one more sum."""
        solve = self._solve_from_sums if self.settings.solver == "exact" else self._solve_by_admm
        weights, unseen = solve()
        shares, curve = self._calibrate(unseen)
        blended = np.tensordot(shares, weights, axes=1)
        return RidgeHead((self.target,), self.features, (Layer.of(blended[:-1].T, blended[-1]),), (curve,))

    def _solve_from_sums(self) -> tuple[Floats, Unseen]:
        """The weights as (penalties, features, classes), and each row's scores had it or its group been left out."""
        gram, cross = self.site.shared(lambda: self._products("classifier").summed(self._chunks(self.labelled)))

        def factors() -> Iterator[Floats]:
            return (np.linalg.cholesky(gram + np.diag(own + 1e-9)) for own in self._ridges(len(gram)).T)

        weights = self.site.shared(lambda: np.array([cho_solve((factor, True), cross) for factor in factors()]))

        def unseen() -> Unseen:
            roots = list(factors())
            for features, wanted, rows in self._chunks(self.labelled):
                design, groups = _with_ones(features), None if self.task.groups is None else self.task.groups[rows]
                scores = design.T @ weights
                for own, root in zip(scores, roots, strict=True):
                    whitened = solve_triangular(root, design, lower=True).T
                    own -= left_out_shift(whitened, wanted.T - own, groups, self.clipping.shares[rows])
                judging = self.task.may_hold_out[rows]
                yield scores[:, judging], rows[judging]

        return weights, unseen()

    def _solve_by_admm(self) -> tuple[Floats, Unseen]:
        """Solves by ADMM, so that no Gram matrix leaves a site. A second solve leaves out the fold that it scores."""
        site, settings, held_out = self.site, self.settings, (self.task.inner_folds == 0) & self.task.may_hold_out

        def solve(tag: str, rows: Booleans) -> Floats:
            def squares() -> LocalSquares:
                gram, cross = self._products(tag).own(self._chunks(rows), f"{self.number}, {self.target}")
                return LocalSquares.of(gram, np.tile(cross, len(self._penalties)))

            local = site.once(squares)
            l2 = np.repeat(self._ridges(len(local.cross)), len(self._shares), axis=1)
            solved = minimise(site, tag, local, l2=l2, steps=settings.admm_steps, tolerance=settings.admm_tolerance)
            return np.stack(np.hsplit(solved, len(self._penalties)))

        weights, without = site.together(
            lambda: site.shared(solve, "classifier", self.labelled),
            lambda: site.shared(solve, "classifier without a fold", self.labelled & ~held_out),
        )
        chunks = self._chunks(self.labelled & held_out)
        return weights, ((_with_ones(features).T @ without, rows) for features, _, rows in chunks)

    def _calibrate(self, unseen: Unseen) -> tuple[Floats, CalibrationCurve]:
        def term(scores: Floats, rows: Integers) -> Floats:
            losses = calibration.losses(scores, self.task.labels[rows, self.target], self._shares)
            return summed_losses(losses, self.clipping.shares[rows])

        candidates = len(self._penalties) * len(calibration.LOG_SLOPES)
        release = self.clipping.of_losses("calibration", candidates * max(self.repeats / 2, 1))
        losses = self.site.sum(release, lambda: add_up(term(*chunk) for chunk in unseen))
        return calibration.blend(losses, self.site.noise(release), self._shares)

    @cached_property
    def _inputs(self) -> InputEncoding:
        return inputs_of(self.task.schema, self.settings.inputs)

    @cached_property
    def _penalties(self) -> Floats:
        return PENALTIES if self.settings.penalty is None else np.array([self.settings.penalty])

    @cached_property
    def _shares(self) -> Floats:
        """Each class's share of the network's labels."""
        counts = np.maximum(self.task.schema.targets[self.target].counts, 0) + 0.5
        return np.asarray(counts / counts.sum())

    def _ridges(self, size: int) -> Floats:
        """Each weight's penalty, as (weights, penalties). The last weight is the intercept, which has none."""
        return np.outer(np.arange(size) < size - 1, self._penalties)

    def _products(self, tag: str) -> Products:
        made_up = self.features(self.backbone, made_up_inputs(self._inputs, Draws(str(self.settings.seed))))
        units, labels = Units.of(made_up, self.backbone.link_size), Units(self._shares, np.ones(len(self._shares)))
        labelled = max(self.task.schema.targets[self.target].labelled, 1)
        return Products(self.site, self.clipping, tag, units, labels, labelled, self.repeats)

    def _chunks(self, chosen: Booleans) -> Iterator[Chunk]:
        """The features and the one-hot labels of these rows. A group is never split."""
        task, places = self.task, np.flatnonzero(chosen)
        groups = None if task.groups is None else task.groups[places]
        for batch in whole_groups(len(places), groups, self._inputs.chunk_rows):
            rows = places[batch]
            one_hot = np.arange(len(self._shares))[:, None] == task.labels[rows, self.target]
            yield self.features(self.backbone, self._inputs.encode(task.rows[rows])), one_hot.astype(np.float64), rows


def _with_ones(features: Floats) -> Floats:
    return np.vstack([features, np.ones(features.shape[1])])


def _features(inputs: InputEncoding, settings: RVFLSettings, target: int, draws: Draws) -> Features:
    waves, steps = _feature_counts(inputs, settings, target)
    return Features.of(draw_waves(inputs, waves, draws / 0), steps_of(inputs, steps))


def _feature_counts(inputs: InputEncoding, settings: RVFLSettings, target: int) -> tuple[int, int]:
    """How many random units and steps the classifier reads beside the backbone. The paper's reads none."""
    schema, counts = inputs.schema, inputs.schema.targets[target].counts
    labels = max(int(counts.sum()), 1)
    room, waves = int(math.sqrt(MOST_PRODUCTS / labels)), settings.features
    if waves is None:
        # More labels can feed more features, but a table with few columns and classes has no use for them.
        useful = max(192, 8 * (len(schema.numeric) + len(schema.categorical)) * len(counts))
        waves = int(min(28 * labels**0.4, useful, room / 4, MOST_WAVES, 2 * MOST_WAVES / len(schema.targets) ** 0.5))
    steps = min(max((labels - counts.max()) // MINORITY_PER_STEP, FEWEST_STEPS), MOST_STEPS, room // 3) if waves else 0
    if schema.most_features is not None:
        spare = _spare_features(schema) - code_count(settings)
        steps = min(steps, spare // 2)
        waves = min(waves, spare - steps)
    return waves, int(steps)


def _within_cap(schema: Schema, settings: RVFLSettings) -> RVFLSettings:
    """Narrows the autoencoders under a cap on the features, to at most a quarter of what the inputs leave."""
    if schema.most_features is None or not settings.layers:
        return settings
    width = min(settings.width, _spare_features(schema) // 4 * settings.width // code_count(settings))
    return settings.model_copy(update={"width": width} if width else {"layers": 0})


def _spare_features(schema: Schema) -> int:
    return (schema.most_features or 0) - len(input_names(schema)) - 1


def cost(schema: Schema, settings: RVFLSettings, fits: int) -> Cost:
    """Gives an upper estimate of the cost of this many fits. ADMM may stop early."""
    inputs, settings = inputs_of(schema, settings.inputs), _within_cap(schema, settings)
    backbone = min(len(inputs.names), MOST_DIRECT) + code_count(settings)
    penalties, solving = len(PENALTIES) if settings.penalty is None else 1, 0
    for number, target in enumerate(schema.targets):
        waves, steps = _feature_counts(inputs, settings, number)
        size, classes = backbone + waves + len(steps_of(inputs, steps)) + 1, len(target.classes)
        by_sums, by_admm = size * (size + 1) // 2 + size * classes, 2 * penalties * classes * (size + 4)
        solving += fits * (by_sums if settings.solver == "exact" else by_admm)
    steps = 1 if settings.solver == "exact" else settings.admm_steps + 1
    layers = [(settings.width + 1) * (backbone + settings.width)] * (settings.layers * steps)
    solves = [solving] * (1 if settings.solver == "exact" else steps + 1)  # with the sum of the covers
    messages = [*layers, *solves, fits * len(schema.targets) * penalties * len(calibration.LOG_SLOPES)]
    return Cost(len(messages) + (settings.group is not None), 8 * sum(messages), 8 * max(messages))


def _describe(settings: RVFLSettings, heads: list[RidgeHead]) -> str:
    """Says what the heads read and how their weights were found, for the report's methods paragraph."""
    read = ["the inputs, " + ("min-max scaled" if settings.inputs == "min-max" else "scaled by z-score and rank")]
    if settings.layers:
        layers = counted(settings.layers, "sparse autoencoder layer")
        read.append(f"the codes of {layers} of {settings.width} units, with {settings.connections} connections")
    if any(len(head.features.steps) for head in heads):
        read.append("a piecewise-linear encoding of the numbers")
    waves = sorted({len(head.features.waves) for head in heads} - {0})
    if waves:
        read.append(f"{'up to ' if len(waves) > 1 else ''}{waves[-1]} random features")
    if settings.solver == "admm":
        solved = f"found by ADMM over {settings.sum} sums, in at most {settings.admm_steps} steps a solve"
        unseen = "a held-out inner fold"
    else:
        solved = "solved from Gram matrices summed over the sites"
        unseen = "leave-one-out scores" if settings.group is None else "leave-group-out scores"
    chosen = "The penalty and the calibration were"
    if settings.penalty is not None:
        chosen = f"The penalty was {settings.penalty:g}, and the calibration was"
    return (
        f"The classifier was D-sdRVFL, a ridge regression on one-hot labels, which read {'; '.join(read)}. "
        f"The weights were {solved}. {chosen} chosen by log-loss on {unseen}."
    )
