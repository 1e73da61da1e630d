"""What the moments say of the features: how much to trust each kind, which rules to keep, and which columns matter."""

from dataclasses import dataclass

import numpy as np

from hedgerow.models.rvfl.features import FeatureKind, FeatureSubset, Focus
from hedgerow.models.rvfl.inputs import Draws, InputEncoding
from hedgerow.models.rvfl.ridge import EvidenceFit, Grouping, Moments, maximise_evidence, unexplained
from hedgerow.models.rvfl.rules import depths_of
from hedgerow.storage.records import Floats, Integers, Singles

MOST_KEPT_RULES = 100
# The deviance that each of a rule's conditions must remove, since the same rows chose it from thousands. It is highest
# with few rows, and half as high again where features that no label chose have not paid.
FEW_ROWS, HIGHEST_PRICE, LOWEST_PRICE = 300, 10.0, 5.0
# Each kind's first share of the variance, in the order of `FeatureKind`.
KIND_SHARES = np.array([3.0, 1, 3, 2, 1, 2])
KIND_STIFFNESS, COLUMN_STIFFNESS, RULE_STIFFNESS = 1.0, 3.0, 1.0
IMPORTANCE_FLOOR, IMPORTANCE_POWER, TILT = 0.04, 0.85, 0.3


@dataclass(frozen=True)
class Judgement:
    """A fit on the `kept` features, whose `error` includes its rules' prices.

    `promise` scores every rule, kept or not, as a parent for longer ones.
    """

    kept: Integers
    fit: EvidenceFit
    error: float
    kept_rules: Integers
    promise: Floats


def judge(
    inputs: InputEncoding, design: FeatureSubset, moments: Moments, group_size: float, growth: float, draws: Draws
) -> Judgement:
    """Fits without the rules, add those that pay their price, and fit again."""
    kinds = design.kinds
    base, rules = np.flatnonzero(kinds != FeatureKind.RULE), np.flatnonzero(kinds == FeatureKind.RULE)
    fit = _fit(inputs, design, moments, base)
    if not len(rules):
        return Judgement(base, fit, fit.error, rules, np.zeros(0))
    price = np.clip(HIGHEST_PRICE * np.sqrt(FEW_ROWS * group_size / moments.rows), LOWEST_PRICE, HIGHEST_PRICE)
    price *= group_size * (1.5 - growth / 2) / (moments.weight if moments.known_noise else 1 / fit.noise)
    prices = price * depths_of(design.features.rules) * draws.jitter(len(rules))
    chosen, promise = _choose(*unexplained(moments, base, fit.prior, rules), prices, moments.dimensions * fit.noise)
    kept, error = np.concatenate([base, rules[chosen]]), fit.error
    if len(chosen):
        fit = _fit(inputs, design, moments, kept)
        error = min(error, fit.error + prices[chosen].sum())
    return Judgement(kept, fit, error, chosen, promise)


def additive_error(inputs: InputEncoding, design: FeatureSubset, moments: Moments) -> float:
    """The error of a fit in which no two columns interact."""
    return _fit(
        inputs, design, moments, np.flatnonzero(np.isin(design.kinds, [FeatureKind.LINK, FeatureKind.STEP]))
    ).error


def prior_of_kind(inputs: InputEncoding, design: FeatureSubset, moments: Moments, kind: FeatureKind) -> Floats:
    """The prior variances of a plainer fit, which reads one kind of feature."""
    prior, read = np.zeros(len(moments.gram)), np.flatnonzero(design.kinds == kind)
    prior[read] = _fit(inputs, design, moments, read).prior
    return prior


def _sole_columns(inputs: InputEncoding, design: FeatureSubset) -> Integers:
    """The column that each feature reads, if it reads only one, and otherwise a number that its kind shares."""
    kinds = design.features.kinds(design.backbone)
    columns = len(inputs.column_names) + kinds
    if np.count_nonzero(kinds == FeatureKind.LINK) == len(inputs.names):
        columns[kinds == FeatureKind.LINK] = inputs.column
    columns[kinds == FeatureKind.STEP] = inputs.column[design.features.steps[:, 0, 0].astype(np.int64)]
    return np.asarray(columns[design.read])


def _fit(inputs: InputEncoding, design: FeatureSubset, moments: Moments, read: Integers) -> EvidenceFit:
    """Fits these features. The evidence moves the prior variance of each kind, each column's features and each rule."""
    moments, kinds = moments.of(read), design.kinds[read]
    if not len(read):
        return EvidenceFit(np.zeros(0), moments.spread / moments.rows, moments.cross, moments.spread)
    is_rule = kinds == FeatureKind.RULE
    shares = KIND_SHARES[kinds] * np.where(is_rule, min(is_rule.sum() / 10, 1), 1)
    # A number and its line share one input's prior.
    twins = np.append(inputs.lines, np.arange(inputs.first_line, len(inputs.names)))
    parts = np.where((kinds == FeatureKind.LINK) & np.isin(design.read[read], twins), 0.5, 1)
    shape = shares * parts / (np.bincount(kinds, moments.variances * parts)[kinds] + 0.01)
    groupings = [
        Grouping(kinds, KIND_STIFFNESS),
        Grouping(_sole_columns(inputs, design)[read], COLUMN_STIFFNESS),
        Grouping(np.where(is_rule, len(FeatureKind) + np.arange(len(kinds)), kinds), RULE_STIFFNESS),
    ]
    return maximise_evidence(moments, shape, groupings)


def _choose(gram: Floats, cross: Floats, prices: Floats, by_chance: float) -> tuple[Integers, Floats]:
    """Forward selection by a pivoted Cholesky factorisation, and the error that each rule would remove by itself."""
    sizes = np.diag(gram) + 1
    alone = (cross**2).sum(axis=1) / sizes
    factor = np.zeros((len(gram), MOST_KEPT_RULES))
    chosen: list[int] = []
    while len(chosen) < MOST_KEPT_RULES:
        profits = (cross**2).sum(axis=1) / sizes - by_chance - prices
        profits[chosen] = 0
        best = int(profits.argmax())
        if profits[best] <= 0:
            break
        column = (gram[best] - factor @ factor[best]) / np.sqrt(sizes[best])
        cross = cross - np.outer(column, cross[best] / np.sqrt(sizes[best]))
        sizes = np.maximum(sizes - column**2, 1)
        factor[:, len(chosen)] = column
        chosen.append(best)
    return np.array(chosen, dtype=np.int64), alone


def _gradients(design: FeatureSubset, moments: Moments, weights: Floats) -> Floats:
    """A matrix `R` such that `R'R` is near the mean outer product of the gradients of the link's and waves' scores.

    That is what a recursive feature machine learns (Radhakrishnan et al., 2024). It needs no row here, because the
    waves' slopes vary together about as their values do.
    """
    wave, waves, backbone = design.kinds == FeatureKind.WAVE, design.features.waves, design.backbone
    directions = waves.weights.astype(np.float64)
    # The less a wave's phase varies over the rows, the more of its slope at the centre is left in its mean slope.
    steady = np.minimum(np.abs(moments.means[wave]) / np.maximum(np.abs(np.cos(waves.biases)), 0.45), 1)
    mean = design.widened(weights)[backbone.buckets] * backbone.signs[:, None]
    mean -= directions.T @ (weights[wave] * (steady * np.sin(waves.biases))[:, None])
    coupling = moments.gram[wave][:, wave] / moments.rows * (weights[wave] @ weights[wave].T)
    coupling.flat[:: len(coupling) + 1] += 1e-9 * (1 + coupling.trace())
    return np.vstack([mean.T, np.linalg.cholesky(coupling).T @ directions])


def focus_of(inputs: InputEncoding, design: FeatureSubset, moments: Moments, weights: Floats, strength: float) -> Focus:
    """A column's importance is its part of the scores' variation, softened unless `strength` is 1."""
    kinds, count = design.kinds, len(inputs.column_names)
    weights = weights / np.sqrt(moments.spread / moments.rows)
    gradients = _gradients(design, moments, weights)
    total = np.bincount(inputs.column, (gradients**2).sum(axis=0) * inputs.variances, count).astype(np.float64)
    step = kinds == FeatureKind.STEP
    column = _sole_columns(inputs, design)[step]
    within = moments.gram[step][:, step] * (column == column[:, None]) / moments.rows
    total += np.bincount(column, (weights[step] * (within @ weights[step])).sum(axis=1), count)
    masses = (weights**2).sum(axis=1) * moments.variances
    total += _spread_over_columns(inputs, design.features.rules, masses[kinds == FeatureKind.RULE])
    importance = (total / (total.mean() + 1e-12) + IMPORTANCE_FLOOR) ** (IMPORTANCE_POWER * strength)
    return Focus(importance / importance.mean(), gradients, TILT * strength)


def _spread_over_columns(inputs: InputEncoding, rules: Singles, masses: Floats) -> Floats:
    used = rules[..., 1] != rules[..., 2]
    columns = inputs.column[rules[..., 0].astype(np.int64)]
    return np.bincount(columns.ravel(), (used * masses[:, None]).ravel(), len(inputs.column_names)).astype(np.float64)
