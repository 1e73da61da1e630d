"""What the moments say of the features: how much to trust each kind, which rules to keep, and which columns matter."""

from dataclasses import dataclass

import numpy as np

from hedgerow.models.rvfl.backbone import Backbone, sigmoid
from hedgerow.models.rvfl.features import Features, Focus, Kind
from hedgerow.models.rvfl.inputs import Draws, Inputs
from hedgerow.models.rvfl.ridge import Fit, Grouping, Moments, maximise_evidence, unexplained
from hedgerow.models.rvfl.rules import depths_of
from hedgerow.storage.records import Floats, Integers, Singles

MOST_KEPT_RULES = 100
# The squared error that each of a rule's conditions must remove. With few rows, chance and the search remove more.
FEW_ROWS, HIGHEST_PRICE, LOWEST_PRICE = 300, 2.2, 0.5
# Each kind's first share of the variance, in the order of `Kind`.
KIND_SHARES = np.array([3.0, 3, 3, 1, 1, 1, 1, 2])
KIND_STIFFNESS, COLUMN_STIFFNESS, RULE_STIFFNESS = 1.0, 2.0, 1.0
IMPORTANCE_FLOOR, IMPORTANCE_POWER = 0.08, 0.65


@dataclass(frozen=True)
class Judgement:
    """A fit on the `kept` features. `promise` scores every rule, kept or not, as a parent for longer ones."""

    kept: Integers
    fit: Fit
    kept_rules: Integers
    promise: Floats


def judge(
    inputs: Inputs, backbone: Backbone, features: Features, moments: Moments, repeats: float, draws: Draws
) -> Judgement:
    """Fit without the rules, add those that pay their price, and fit again. `repeats` is the rows per group."""
    kinds = features.kinds(backbone)
    base, rules = np.flatnonzero(kinds != Kind.RULE), np.flatnonzero(kinds == Kind.RULE)
    columns = _sole_columns(inputs, features, kinds)
    fit = _fit(moments.of(base), kinds[base], columns[base])
    if not len(rules):
        return Judgement(base, fit, rules, np.zeros(0))
    price = np.clip(HIGHEST_PRICE * np.sqrt(FEW_ROWS * repeats / moments.rows), LOWEST_PRICE, HIGHEST_PRICE)
    prices = repeats * price * depths_of(features.rules) * draws.jitter(len(rules))
    chosen, promise = _choose(*unexplained(moments, base, fit.prior, rules), prices, moments.dimensions * fit.noise)
    kept = np.concatenate([base, rules[chosen]])
    if len(chosen):
        fit = _fit(moments.of(kept), kinds[kept], columns[kept])
    return Judgement(kept, fit, chosen, promise)


def kernel_prior(moments: Moments, kernel: slice) -> Floats:
    """The prior variances of a second, plainer fit, which reads the kernel's features alone and trusts them equally."""
    prior = np.zeros(len(moments.gram))
    read = np.arange(len(prior))[kernel]
    together = Grouping(np.zeros(len(read), np.int64), KIND_STIFFNESS)
    prior[read] = maximise_evidence(moments.of(read), np.ones(len(read)), [together]).prior
    return prior


def _sole_columns(inputs: Inputs, features: Features, kinds: Integers) -> Integers:
    """The column that each feature reads, if it reads only one, and otherwise a number that its kind shares."""
    columns = len(inputs.column_names) + kinds
    if np.count_nonzero(kinds == Kind.LINK) == len(inputs.names):
        columns[kinds == Kind.LINK] = inputs.column
    columns[kinds == Kind.STEP] = inputs.column[features.steps[:, 0, 0].astype(np.int64)]
    return columns


def _fit(moments: Moments, kinds: Integers, columns: Integers) -> Fit:
    """The evidence moves the prior variance of each kind, of each column's own features, and of single rules."""
    is_rule = kinds == Kind.RULE
    shares = KIND_SHARES[kinds] * np.where(is_rule, min(is_rule.sum() / 10, 1), 1)
    shape = shares / (np.bincount(kinds, moments.variances)[kinds] + 0.01)
    groupings = [
        Grouping(kinds, KIND_STIFFNESS),
        Grouping(columns, COLUMN_STIFFNESS),
        Grouping(np.where(is_rule, len(Kind) + np.arange(len(kinds)), kinds), RULE_STIFFNESS),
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


def _gradients(backbone: Backbone, features: Features, moments: Moments, weights: Floats) -> Floats:
    """A matrix `R` such that `R'R` is near the mean outer product of the gradients of the link's and hinges' scores.

    That is what a recursive feature machine learns (Radhakrishnan et al., 2024). It needs no row here, because hinges
    switch on together about as much as their outputs correlate, and as often as their biases say.
    """
    hinge = features.kinds(backbone) == Kind.HINGE
    directions = features.hinges.weights.astype(np.float64)
    active = sigmoid(1.7 * features.hinges.biases.astype(np.float64))
    mean = weights[backbone.buckets] * backbone.signs[:, None] + directions.T @ (weights[hinge] * active[:, None])
    scale = np.sqrt(0.8 * active * (1 - active) / moments.variances[hinge] / moments.rows)
    coupling = moments.gram[hinge][:, hinge] * np.outer(scale, scale) * (weights[hinge] @ weights[hinge].T)
    coupling.flat[:: len(scale) + 1] += 1e-10
    return np.vstack([mean.T, np.linalg.cholesky(coupling).T @ directions])


def focus_of(inputs: Inputs, backbone: Backbone, features: Features, moments: Moments, weights: Floats) -> Focus:
    """A column's importance is its part of the scores' variation, softened, and one on average."""
    kinds, count = features.kinds(backbone), len(inputs.column_names)
    gradients = _gradients(backbone, features, moments, weights)
    total = np.bincount(inputs.column, (gradients**2).sum(axis=0) * inputs.variances, count).astype(np.float64)
    step = kinds == Kind.STEP
    column = _sole_columns(inputs, features, kinds)[step]
    within = moments.gram[step][:, step] * (column == column[:, None]) / moments.rows
    total += np.bincount(column, (weights[step] * (within @ weights[step])).sum(axis=1), count)
    masses = (weights**2).sum(axis=1) * moments.variances
    total += _spread_over_columns(inputs, np.vstack([features.boxes, features.rules]), masses[kinds >= Kind.BOX])
    importance = (total / (total.mean() + 1e-12) + IMPORTANCE_FLOOR) ** IMPORTANCE_POWER
    return Focus(importance / importance.mean(), gradients)


def _spread_over_columns(inputs: Inputs, rules: Singles, masses: Floats) -> Floats:
    used = rules[..., 1] != rules[..., 2]
    columns = inputs.column[rules[..., 0].astype(np.int64)]
    return np.bincount(columns.ravel(), (used * masses[:, None]).ravel(), len(inputs.column_names)).astype(np.float64)
