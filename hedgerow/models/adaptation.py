"""Adapts a joint model to one site, for every kind of outcome. It is fitted there, in no round, and is never sent.

The adapted score is `trust * joint score + intercept + slopes . inputs`, with the joint score measured from that of the
model's mean prediction at the site. The intercept and the slopes have Gaussian priors about zero, and a trust under 1
blends the joint model with the site's own regression. The trust and the two priors are averaged over small grids by
their evidence, in Laplace's approximation, so a site with few labels, or one like the others, keeps nearly the joint
model. MacKay, The Evidence Framework Applied to Classification Networks, 1992.

A site's own linear model is the same fit, from a model that predicts a constant.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from hedgerow.data.encoding import Rows, input_names, standardise
from hedgerow.data.schema import Schema
from hedgerow.models.base import Predict, Predictor
from hedgerow.numerics.components import Components
from hedgerow.numerics.lbfgs import LBFGS
from hedgerow.numerics.newton import Loss
from hedgerow.outcomes import KINDS, kind_of
from hedgerow.outcomes.base import Observations, OutcomeKind
from hedgerow.outcomes.families import Family, class_scores
from hedgerow.outcomes.guards import LONGEST_STEP, SMALLEST
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

MOST_SLOPES = 512  # few sites could estimate more, so a wider table gets none
# A site with very many labels reads a sample: as many rows as fill this many cells, and never fewer than this many.
MOST_CELLS, FEWEST_ROWS = 2_000_000, 2000
CELLS_PER_SCORE = 30  # what the fit keeps for each of a row's scores, over all the trusts

TRUSTS = np.array([1.0, 0.75, 0.5, 0.0])
# The priors' standard deviations, in log-odds. A number's or a count's are scaled to its noise.
INTERCEPT_DEVIATIONS = np.array([0.1, 0.3, 1.0, 3.0, 10.0])
SLOPE_DEVIATIONS = np.array([0.01, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2])
LOG_ODDS_NOISE = 2.0  # the standard error that one row leaves of even log-odds
# What it costs, in log evidence, to move one place along these grids. A constant is cheaper to leave.
PRICE, PRICE_FROM_CONSTANT = 0.6, 0.3
# Few labels leave the trust near its prior's mean, which shrinks every score. That costs a probability little, since it
# is bounded, but a number or a rate much. So their trust is dearer to leave.
CLASS_TRUST_PRICE, TRUST_PRICE = 1.0, 3.0
# A model fits its training rows better than new ones, by about its effective parameters in log-likelihood (Akaike).
# Those are taken to be so many for each input and score, up to a limit, and to explain at most a share of the loss.
PARAMETERS_PER_INPUT, MOST_PARAMETERS, MOST_OPTIMISM = 3.0, 60.0, 0.2
SURELY_SEEN = 3.0  # a class that should have had this many rows is seldom absent by chance
MOST_PASSES, MOST_STEPS = 4, 40
SETTLED = 0.25  # a change of a log deviation that is not worth another pass
WIDE_SWING = 1.0  # and one that is taken only half way, if it undoes the last
CONVERGED = 0.05  # log-likelihood, over all the rows

Effects = Callable[[Floats, Floats], Floats]  # from a model's predictions and the same rows' inputs, to new predictions


@record(stored="SiteCorrection")
class SiteCorrection:
    """One site's correction of one target's predictions.

    Attributes
    ----------
    kind
        The name of the kind of outcome.
    trust
        What the joint model's scores are multiplied by.
    weights
        A row for each score, with a slope for each input and then the intercept.
    widening
        What the arms of a prediction interval are multiplied by, so that it covers the site's labels.
    """

    kind: str
    trust: float
    weights: Floats
    widening: float = 1.0

    def __call__(self, values: Floats, inputs: Floats) -> Floats:
        """Corrects a model's predictions, given `inputs_of` the same rows."""
        kind = KINDS[self.kind]
        line = self.weights[:, :-1] @ inputs.T + self.weights[:, -1:]
        return kind.widened(kind.shifted(values, line - (1 - self.trust) * kind.link(values)), self.widening)


@record(stored="SiteEffects")
class StoredClassCorrection:
    """Reads the correction of classes that release 0.2.0 stored."""

    trust: float
    weights: Floats

    def __call__(self, values: Floats, inputs: Floats) -> Floats:
        return SiteCorrection("classes", self.trust, self.weights)(values, inputs)


@record(stored="Correction")
class StoredScoreCorrection:
    """Reads the correction of any other outcome that release 0.2.0 stored. Times are corrected as counts are."""

    weights: Floats
    logarithmic: bool

    def __call__(self, values: Floats, inputs: Floats) -> Floats:
        return SiteCorrection("count" if self.logarithmic else "number", 1.0, self.weights[None])(values, inputs)


@record(stored="Adaptation")
class Adaptation:
    """A site's correction for each target, or None where the site has no label or the target has only one class."""

    effects: tuple[Effects | None, ...]

    @classmethod
    def fitted(cls, task: Task, joint: Predict, training: Booleans | bool = True) -> "Adaptation":
        """Adapts a joint model to the labels of a site's `training` rows."""
        data = AdaptationData.of(task, training)
        nulls = [kind_of(task.schema).null_model(target.counts) for target in task.schema.targets]
        return data.fit(joint(data.rows) if len(data.rows) else [], nulls)

    def predict(self, schema: Schema, joint: Predict, rows: Rows) -> list[Floats]:
        """Each target's predictions for these rows: the joint model's, corrected."""
        answers = [np.array(values, np.float64) for values in joint(rows)]
        if not any(self.effects):
            return answers
        for place, chunk in rows.chunks():
            corrected = self.correct([values[place] for values in answers], inputs_of(schema, chunk))
            for values, new in zip(answers, corrected, strict=True):
                values[place] = new
        return answers

    def correct(self, answers: Sequence[Floats], inputs: Floats) -> list[Floats]:
        """Corrects each target's predictions, given `inputs_of` the same rows."""
        pairs = zip(self.effects, answers, strict=True)
        return [values if effects is None else effects(values, inputs) for effects, values in pairs]


@record(stored="AdaptedPredictor")
class AdaptedPredictor(Predictor):
    """The joint predictor, followed by one site's adaptation."""

    joint: Predictor
    adaptation: Adaptation

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        return self.adaptation.predict(schema, lambda rows: self.joint.predict(schema, rows), rows)

    def describe(self) -> str:
        return f"{self.joint.describe()} It was then adapted to one site's labels."


def inputs_of(schema: Schema, rows: Rows) -> Floats:
    """What a site's slopes multiply: the standardised inputs, or none if the table is very wide."""
    return standardise(schema, rows) if len(input_names(schema)) <= MOST_SLOPES else np.empty((len(rows), 0))


@dataclass(frozen=True)
class LabelledSample:
    """The rows from which one target's correction is fitted.

    Attributes
    ----------
    target
        The target's record in the schema.
    inputs
        The rows' inputs.
    truth
        Their labels.
    group_size
        How many rows count as one observation.
    judging
        Those of the rows that may say how wide an interval must be.
    """

    target: Any
    inputs: Components
    truth: AnyArray
    group_size: float = 1.0
    judging: Booleans | slice = field(default_factory=lambda: slice(None))

    @property
    def kind(self) -> OutcomeKind:
        """The target's kind of outcome."""
        return KINDS[self.target.kind]

    @property
    def family(self) -> Family:
        """The family whose loss the correction minimises."""
        return self.kind.guarded(self.target).family


@dataclass(frozen=True)
class AdaptationData:
    """The labelled rows that an adaptation reads. Several models can be adapted to them at little further cost.

    Attributes
    ----------
    schema
        The run's.
    rows
        The rows that any target reads.
    inputs
        Their `inputs_of`.
    places
        For each target, the places of its own among those rows.
    samples
        For each target, its inputs and labels, or None if there is nothing to adapt.
    """

    schema: Schema
    rows: Rows
    inputs: Floats
    places: list[Integers]
    samples: list[LabelledSample | None]

    @classmethod
    def of(cls, task: Task, training: Booleans | bool) -> "AdaptationData":
        """Takes the labelled ones of a site's `training` rows. Of very many, it takes an even sample."""
        chosen = _rows_to_read(task, training)
        read = np.unique(np.concatenate([np.zeros(0, np.int64), *chosen]))
        rows = task.rows[read]
        every = Components(inputs_of(task.schema, rows))
        places = [np.searchsorted(read, own) for own in chosen]

        def sample(number: int, own: Integers) -> LabelledSample:
            units = len(np.unique(task.people[own]))
            inputs = every if len(own) == len(read) else Components(every.inputs[places[number]])
            target, truth = task.schema.targets[number], task.labels[own, number]
            return LabelledSample(target, inputs, truth, len(own) / units, task.may_hold_out[own])

        samples = [sample(number, own) if len(own) else None for number, own in enumerate(chosen)]
        return cls(task.schema, rows, every.inputs, places, samples)

    def fit(self, answers: Sequence[Floats], nulls: Sequence[Floats] = ()) -> Adaptation:
        """Adapts a model to these rows.

        Parameters
        ----------
        answers
            The model's predictions for `rows`, for each target.
        nulls
            For a joint model, each target's null prediction in the network. A site's own constant has none.
        """
        effects: list[Effects | None] = []
        for number, sample in enumerate(self.samples):
            if sample is None:
                effects.append(None)
                continue
            values = answers[number][self.places[number]]
            if nulls:
                share = min(len(values) / max(sample.target.labelled, 1), 1)
                effects.append(fit_joint_correction(sample, values, nulls[number], share))
            else:
                effects.append(fit_correction(sample, values)[0])
        return Adaptation(tuple(effects))


def _rows_to_read(task: Task, training: Booleans | bool) -> list[Integers]:
    """For each target, the rows to adapt it to. One that has only one class, or no family, gets none."""
    schema, kind = task.schema, kind_of(task.schema)
    chosen = []
    for place, target in enumerate(schema.targets):
        has_one_class = kind.has_levels and len(kind.levels(target)) < 2
        rows = np.flatnonzero(task.known[:, place] & training & (kind.has_family and not has_one_class))
        chosen.append(_without_copies(task, rows, place))
    if max(map(len, chosen), default=0) <= FEWEST_ROWS:
        return chosen
    widest = max(kind.blank(target, 1).size for target in schema.targets)
    cells_per_row = min(len(input_names(schema)), MOST_SLOPES) + CELLS_PER_SCORE * widest + 1
    most = max(MOST_CELLS // cells_per_row, FEWEST_ROWS)
    return [np.sort(rows[np.argsort(task.hashes[rows], kind="stable")[:most]]) for rows in chosen]


def _without_copies(task: Task, rows: Integers, target: int) -> Integers:
    """Of copies that agree in their label too, keep the first. Any others weigh as the rows of a group do."""
    if task.groups is not None or task.copies is None or not task.copies.found or not len(rows):
        return rows
    cases = np.column_stack([task.people[rows], task.labels[rows, target]])
    return rows[np.sort(np.unique(cases, axis=0, return_index=True)[1])]


def fit_joint_correction(sample: LabelledSample, values: Floats, null: Floats, share: float) -> SiteCorrection:
    """Fits the correction of a joint model, which may have learned from these rows and so does too well on them.

    Parameters
    ----------
    sample
        The site's labelled rows.
    values
        The joint model's predictions for them.
    null
        The network's null prediction.
    share
        The share of the network's labels that these rows are.
    """
    kind, observed = sample.kind, sample.kind.observations(values, sample.truth)
    free_scores = len(np.unique(sample.truth)) - 1 if kind.has_levels else 1
    parameters = min(PARAMETERS_PER_INPUT * len(sample.inputs.centre), MOST_PARAMETERS) * free_scores
    by_row = sample.family.loss(kind.link(values) + observed.offsets, observed.labels)
    loss = by_row.value.sum() / observed.noise.variance / sample.group_size
    correction, leverages = fit_correction(sample, values, optimism=min(parameters * share, MOST_OPTIMISM * loss))
    if kind.has_levels:
        return _without_absent_classes(correction, sample, values, null)
    corrected = correction(values, sample.inputs.inputs)
    judged = [each[sample.judging] for each in (values, corrected, sample.truth, leverages)]
    return replace(correction, widening=kind.widening(*judged)) if len(judged[0]) else correction


def fit_correction(sample: LabelledSample, values: Floats, optimism: float = 0.0) -> tuple[SiteCorrection, Floats]:
    """Fits the correction that suits a site's labels.

    Each trust has a regression of its own, which is fitted in turns with its priors and with the labels' noise.

    Parameters
    ----------
    sample
        The site's labelled rows.
    values
        A model's predictions for them.
    optimism
        The log-likelihood that those owe to having been fitted to these very rows.

    Returns
    -------
    correction
        The mean of the trusts' regressions, by their evidence.
    leverages
        For each row, the share of its own error that the correction has fitted away.
    """
    kind, inputs = sample.kind, sample.inputs
    scores = kind.link(values)
    is_constant = (scores == scores[:, :1]).all() and len(values) > 1
    trusts, price = (TRUSTS[:1], PRICE_FROM_CONSTANT) if is_constant else (TRUSTS, PRICE)
    trust_price = CLASS_TRUST_PRICE if kind.has_levels else TRUST_PRICE
    anchor = kind.link(values.mean(axis=0, keepdims=True))
    observed = kind.observations(values, sample.truth)
    offsets = anchor + trusts[:, None, None] * (scores - anchor) + observed.offsets
    regressions = _Regressions(sample, observed, offsets, observed.noise.variance)

    weights = np.zeros((*offsets.shape[:2], len(regressions.features)))
    loss = regressions.loss_at(weights)
    deviations, _ = _priors(weights, loss, price, regressions.prior_unit(loss))
    change = np.zeros_like(deviations)
    for _ in range(MOST_PASSES):
        weights, loss = regressions.solve(weights, loss, deviations)
        if not observed.noise.is_known:
            regressions = regressions.with_noise_at(weights, loss, deviations)
            loss = regressions.loss_at(weights)
        before = deviations
        deviations, evidence = _priors(weights, loss, price, regressions.prior_unit(loss))
        (shares,), _ = _weigh((evidence - optimism * trusts)[None] / 2, trust_price)  # halved, as that is so rough
        last_change, change = change, np.log(deviations / before)
        # With few rows the evidence can swing between a narrow prior and a wide one. The answer lies between them.
        swung = (change * last_change < 0) & (np.abs(change) > WIDE_SWING)
        deviations = np.where(swung, np.sqrt(deviations * before), deviations)
        if shares @ np.abs(change).max(axis=(1, 2)) < SETTLED:
            break

    averaged, trust = np.tensordot(shares, weights, 1), float(shares @ trusts)
    slopes = averaged[:, :-1] @ inputs.axes
    intercepts = averaged[:, -1] + (1 - trust) * anchor[:, 0] - slopes @ inputs.centre
    correction = SiteCorrection(sample.target.kind, trust, np.column_stack([slopes, intercepts]))
    return correction, shares @ regressions.leverages(weights, loss, deviations)


@dataclass(frozen=True)
class _Regressions:
    """One regression for each trust, on the inputs' principal components and a constant.

    Weights have the shape (trusts, outputs, features), and `offsets` are the scores at weights of zero. The loss is
    divided by the `dispersion`, which is how many times the labels vary more than their family says.
    """

    sample: LabelledSample
    observed: Observations
    offsets: Floats
    dispersion: float

    @cached_property
    def features(self) -> AnyArray:
        """As (features, rows). The loss of classes is bounded, so single precision will do, and is quicker."""
        features = np.vstack([self.sample.inputs.scores, np.ones(len(self.sample.truth))])
        return features.astype(np.float32) if self.sample.kind.has_levels else features

    @cached_property
    def _squares(self) -> AnyArray:
        return self.features**2

    @cached_property
    def _family(self) -> Family:
        return self.sample.family

    def _by_row(self, weights: Floats) -> Loss:
        precision = self.features.dtype
        scores = self.offsets.astype(precision) + weights.astype(precision) @ self.features
        return self._family.loss(scores, self.observed.labels)

    def loss_at(self, weights: Floats) -> Loss:
        """Each regression's summed loss, with its gradient and the diagonal of its Hessian."""
        rows = self._by_row(weights)
        value = rows.value.sum(axis=(1, 2), dtype=np.float64)
        gradient = (rows.gradient @ self.features.T).astype(np.float64)
        curvature = (rows.curvature @ self._squares.T).astype(np.float64)
        return Loss(value, gradient, curvature).weighted(1 / self.sample.group_size / self.dispersion)

    def solve(self, weights: Floats, loss: Loss, deviations: Floats) -> tuple[Floats, Loss]:
        """The most probable weights under these priors, and the loss there. It starts from `weights` and their loss."""
        descent, diagonal = LBFGS.start(weights), loss.curvature
        for _ in range(MOST_STEPS):
            descent = descent.step(replace(loss, curvature=np.ones((1, 1))), deviations**-2, diagonal)
            if self._family.has_log_link:
                descent = self._shortened(descent)
            loss = self.loss_at(descent.trial)
            if descent.excess.max() < CONVERGED:
                return descent.trial, loss
        return descent.weights, self.loss_at(descent.weights)

    def _shortened(self, descent: LBFGS) -> LBFGS:
        """Rows far above their means ask for a step whose exponential would overshoot by far."""
        step = descent.trial - descent.weights
        longest = (step @ self.features).max(axis=(1, 2), keepdims=True)
        return replace(descent, trial=descent.weights + step * LONGEST_STEP / np.maximum(longest, LONGEST_STEP))

    def with_noise_at(self, weights: Floats, loss: Loss, deviations: Floats) -> "_Regressions":
        """With the dispersion that the best regression's residuals show, drawn towards what was believed before."""
        rows, noise = self._by_row(weights), self.observed.noise
        spent = (loss.curvature / (loss.curvature + deviations**-2)).sum(axis=(1, 2))
        units = len(self.sample.truth) / self.sample.group_size
        freedom = np.maximum(units - spent, 0)
        # Pearson's statistic as a ratio of sums, so that no row without curvature can decide it.
        curvatures = np.maximum(rows.curvature.sum(axis=(1, 2)), SMALLEST)
        pearson = units * (rows.gradient**2).sum(axis=(1, 2)) / curvatures
        dispersions = (pearson + noise.rows * noise.variance) / (freedom + noise.rows)
        return replace(self, dispersion=float(dispersions.min()))

    def leverages(self, weights: Floats, loss: Loss, deviations: Floats) -> Floats:
        """As (trusts, rows). A row's is that of its whole group. Classes have no intervals, and get zeros."""
        if self.sample.kind.has_levels:
            return np.zeros((len(weights), len(self.sample.truth)))
        variances = 1 / (loss.curvature + deviations**-2) @ self._squares
        return np.asarray((self._by_row(weights).curvature * variances).sum(axis=1) / self.dispersion)

    def prior_unit(self, loss: Loss) -> float:
        """The change in a score that is as easy to see in these labels as one in even log-odds."""
        information = loss.curvature[0, 0, -1] * self.sample.group_size / len(self.sample.truth)
        unit = float(max(information, SMALLEST) ** -0.5 / LOG_ODDS_NOISE)
        # Rare events say little, but that is no reason to expect larger effects of them.
        return min(unit, 1.0) if self.observed.noise.is_known else unit


def _priors(weights: Floats, loss: Loss, price: float, unit: float) -> tuple[Floats, Floats]:
    """Each weight's prior deviation and each regression's log evidence, with the loss taken as quadratic here."""
    pull = loss.curvature * weights - loss.gradient
    evidence = -loss.value - (weights * (pull - loss.gradient)).sum(axis=(1, 2)) / 2
    deviations = np.empty((len(weights), 1, weights.shape[2]))
    for part, grid in ((slice(-1), unit * SLOPE_DEVIATIONS), (slice(-1, None), unit * INTERCEPT_DEVIATIONS)):
        variances, curvature = grid[:, None, None] ** 2, loss.curvature[:, None, :, part]
        gains = pull[:, None, :, part] ** 2 / (curvature + 1 / variances) - np.log1p(curvature * variances)
        shares, total = _weigh(gains.sum(axis=(2, 3)) / 2, price)
        # A plain mean follows the grid's far end on little evidence, and a geometric one shrinks real effects.
        deviations[:, 0, part] = (shares @ np.sqrt(grid))[:, None] ** 2
        evidence += total
    return deviations, evidence


def _weigh(evidence: Floats, price: float) -> tuple[Floats, Floats]:
    """For each row of log evidence along a grid: the shares of its places, and the log of their total."""
    priced = evidence - price * np.arange(evidence.shape[1])
    most = priced.max(axis=1)
    odds = np.exp(priced - most[:, None])
    total = odds.sum(axis=1)
    return odds / total[:, None], most + np.log(total)


def _without_absent_classes(
    correction: SiteCorrection, sample: LabelledSample, values: Floats, null: Floats
) -> SiteCorrection:
    """Lowers the odds of each class that is common in the network and absent here.

    Where the joint model never errs on the site's rows, the likelihood cannot show which classes the site lacks.
    """
    expected = null * len(sample.truth) / sample.group_size
    absent = (np.bincount(sample.truth, minlength=len(expected)) == 0) & (expected > SURELY_SEEN)
    if not absent.any():
        return correction
    before = np.maximum(values.mean(axis=0), 1e-12)
    after = np.maximum(correction(values, sample.inputs.inputs).mean(axis=0), 1e-12)
    factors = np.where(absent, np.minimum(before / after * (SURELY_SEEN / expected) ** 2, 1), 1)
    weights = correction.weights.copy()
    weights[:, -1:] += class_scores(factors[None])
    return replace(correction, weights=weights)
