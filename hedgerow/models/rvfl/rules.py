"""Rules: products of threshold conditions, which give the classifier what a tree's leaves would.

A condition is three numbers, `(input, start, end)`. It rises from 0 where that input is `start` to 1 where it is `end`,
so swapping the two negates it. Rules are a (rules, DEPTH, 3) array, each padded at its end with zeros.
A rule grows by the one further condition that best explains the current residuals.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hedgerow.models.rvfl.inputs import Draws, InputEncoding
from hedgerow.storage.records import Booleans, Floats, Integers, Singles, record

DEPTH = 6
NO_RULES = np.zeros((0, DEPTH, 3), np.float32)
FINE_BINS = 64
RANDOM_PARENTS = 0.25
LEAST_SURPRISE = 6.0
SHORTENED, FLIPPED = 0.25, 0.2


@dataclass(frozen=True)
class Cuts:
    """A table's conditions by `column`. In the k-th column, `position` runs from k to k + 1, faster at even cuts."""

    conditions: Singles
    column: Integers
    position: Floats


@lru_cache(maxsize=16)
def cuts_of(inputs: InputEncoding, bins: int) -> Cuts:
    """One condition for each flag, and one across each of up to `bins` quantile bins of each number."""
    conditions, evenness = [], []
    for place in range(inputs.first_line):
        values, ranks = inputs.knots(place)
        edges = np.unique(np.linspace(0, len(values) - 1, bins + 1).round().astype(np.int64))
        below = (ranks[edges[1:]] + ranks[edges[:-1]]) / 2
        conditions.append(np.column_stack([np.full(len(below), place), values[edges[:-1]], values[edges[1:]]]))
        evenness.append(below * (1 - below) if place < inputs.numbers else inputs.variances[[place]])
    stacked, weights = np.vstack(conditions), np.concatenate(evenness)
    column = inputs.column[stacked[:, 0].astype(np.int64)]
    order = np.argsort(column, kind="stable")
    shares = (weights / np.bincount(column, weights)[column])[order]
    return Cuts(stacked[order].astype(np.float32), column[order], np.cumsum(shares))


def random_conditions(inputs: InputEncoding, bins: int, count: int, importance: Floats, draws: Draws) -> Singles:
    """Conditions on columns chosen by importance, half of them negated."""
    cuts = cuts_of(inputs, bins)
    cut_columns = np.unique(cuts.column)
    if not len(cut_columns):
        return np.zeros((count, 3), np.float32)
    names = [inputs.column_names[column] for column in cut_columns]
    within, side = draws.uniform(count, ["within", "side"]).T
    positions = (draws / "column").choice(count, names, importance[cut_columns]) + within
    conditions = cuts.conditions[np.searchsorted(cuts.position[:-1], positions)]
    return np.where(side[:, None] < 0.5, negated(conditions), conditions)


def random_rules(inputs: InputEncoding, bins: int, depths: Integers, importance: Floats, draws: Draws) -> Singles:
    """A rule of each given depth."""
    rules = np.zeros((len(depths), DEPTH, 3), np.float32)
    for level in range(depths.max(initial=0)):
        conditions = random_conditions(inputs, bins, len(depths), importance, draws / level)
        rules[:, level] = conditions * (depths > level)[:, None]
    return rules


def negated(conditions: Singles) -> Singles:
    """One minus each condition."""
    return conditions[..., [0, 2, 1]]


def as_rules(conditions: Singles) -> Singles:
    """Each condition as a rule by itself."""
    return np.pad(conditions[:, None], [(0, 0), (0, DEPTH - 1), (0, 0)])


def depths_of(rules: Singles) -> Integers:
    """How many conditions each rule has."""
    return np.asarray((rules[..., 1] != rules[..., 2]).sum(axis=1))


def tidied(rules: Singles) -> Singles:
    """The same rules with their conditions in one order and the padding last, so that equal rules look equal."""
    place, start, end = np.moveaxis(rules, 2, 0)
    return np.take_along_axis(rules, np.lexsort([end, start, place, start == end])[..., None], axis=1)


def evaluate(rules: Singles, inputs: Singles) -> Singles:
    """A (rules, rows) matrix from 0 to 1."""
    truth = np.ones((len(rules), inputs.shape[1]), np.float32)
    depths = depths_of(rules)
    for level in range(depths.max(initial=0)):
        deep = depths > level
        truth[slice(None) if deep.all() else deep] *= holds(rules[deep, level], inputs)
    return truth


def holds(conditions: Singles, inputs: Singles) -> Singles:
    """A (conditions, rows) matrix from 0 to 1."""
    place, start, end = conditions.T
    values: Singles = inputs[place.astype(np.int64)]
    values -= start[:, None]
    values /= (end - start)[:, None]
    np.clip(values, 0, 1, out=values)
    return values


@record
class Trial:
    """Every parent is tried with every condition. A parent judges by its own random `contrast` of the classes."""

    parents: Singles
    contrasts: Floats
    conditions: Singles

    def tally(self, inputs: Singles, residuals: Floats) -> Floats:
        """Sums of rows and of residuals in each parent: under each condition, then in all. Last come their squares."""
        inside = evaluate(self.parents, inputs).astype(np.float64)
        contrasted = self.contrasts @ residuals
        weighted = inside * contrasted
        sides = np.vstack([holds(self.conditions, inputs), np.ones(inputs.shape[1])])
        squares = np.stack([(contrasted**2).sum(axis=1), (weighted * contrasted).sum(axis=1)])
        return np.concatenate([np.stack([inside @ sides.T, weighted @ sides.T]), squares[..., None]], axis=2)

    def unit_counts(self, inputs: Singles) -> Floats:
        """The rows in each parent: under each condition, then in all."""
        sides = np.vstack([holds(self.conditions, inputs), np.ones(inputs.shape[1])])
        return np.asarray(evaluate(self.parents, inputs).astype(np.float64) @ sides.T)

    def children(self, total: Floats, allowed: Booleans, rows: float, draws: Draws) -> tuple[Singles, Floats]:
        """Both halves of each parent's best `allowed` split, with its chi-squared statistic, unless that is small."""
        if not len(self.conditions):
            return NO_RULES, np.zeros(0)
        (counts, sums), (count, residual), (squares, own_squares) = total[..., :-2], total[..., -2:-1], total[..., -1:]
        count, overall = count + 1e-6, squares / rows + 1e-6
        # Half the parent's own noise and half everyone's, since a small parent's own is a poor estimate.
        noise = (overall + np.maximum(own_squares - residual**2 / count + 2 * overall, 0) / (count + 2)) / 2
        surprise = (sums - counts * residual / count) ** 2 / (counts * (1 - counts / count) + 1) / noise
        surprise *= allowed * draws.jitter(surprise.size).reshape(surprise.shape)
        best, found = surprise.argmax(axis=1), surprise.max(axis=1) > LEAST_SURPRISE
        children = np.concatenate([self.parents[found]] * 2)
        children[:, -1] = np.concatenate([self.conditions[best[found]], negated(self.conditions[best[found]])])
        return tidied(children), np.tile(surprise.max(axis=1)[found], 2)


def plan_trial(
    inputs: InputEncoding,
    rules: Singles,
    promise: Floats,
    importance: Floats,
    size: tuple[int, int],
    outputs: int,
    draws: Draws,
) -> Trial:
    """Parents are promising rules, some with a condition dropped or negated, and some short random ones.

    `size` is the number of parents, and of conditions.
    """
    count, candidates = size
    heirs = int(count * (1 - RANDOM_PARENTS)) if len(rules) else 0
    depths = np.arange(count - heirs) % 2 + 1
    depths[:4] = 0
    fresh = random_rules(inputs, FINE_BINS, depths, importance, draws / "fresh")
    parents = np.concatenate([_varied(rules, promise, heirs, draws / "heirs"), fresh])
    contrasts = (draws / "contrasts").normal(count, [str(number) for number in range(outputs)])
    conditions = random_conditions(inputs, FINE_BINS, candidates, importance, draws / "conditions")
    rising = np.column_stack([conditions[:, 0], np.sort(conditions[:, 1:], axis=1)])
    conditions = np.unique(rising[rising[:, 1] < rising[:, 2]], axis=0)
    return Trial(parents, contrasts / np.linalg.norm(contrasts, axis=1, keepdims=True), conditions)


def _varied(rules: Singles, promise: Floats, count: int, draws: Draws) -> Singles:
    """A sample by promise. Dropping a condition lets a better one replace it, and makes room in a full rule."""
    if not count:
        return NO_RULES
    pick, place, change = draws.uniform(count, ["pick", "place", "change"]).T
    parents = rules[np.searchsorted(np.cumsum(promise)[:-1], pick * promise.sum())]
    depths = depths_of(parents)
    chosen = np.arange(count), (place * depths).astype(np.int64)
    conditions = np.where(change[:, None] > 1 - FLIPPED, negated(parents[chosen]), parents[chosen])
    parents[chosen] = conditions * ((change > SHORTENED) & (depths < DEPTH))[:, None]
    return tidied(parents)


def next_generation(
    rules: Singles, promise: Floats, children: Singles, surprise: Floats, count: int, draws: Draws
) -> tuple[Singles, Floats]:
    """The `count` most promising distinct rules. Children, not yet judged, start at twice the others' mean promise."""
    scale = 2 * (promise.mean() if len(rules) else 1) / (surprise.mean() if len(children) else 1)
    rules, first = np.unique(np.concatenate([rules, children]), axis=0, return_index=True)
    promise = (np.concatenate([promise, scale * surprise])[first] + 1e-6) * draws.jitter(len(rules))
    best = np.sort(np.argsort(-promise)[:count])
    return rules[best], promise[best]
