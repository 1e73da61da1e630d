"""Rules: products of threshold conditions, which give the classifier what a tree's leaves would.

A condition is three numbers, `(input, start, end)`. It rises from 0 where that input is `start` to 1 where it is `end`,
so swapping the two negates it. Rules are a (rules, DEPTH, 3) array, each padded at its end with zeros.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hedgerow.models.rvfl.draws import Draws
from hedgerow.models.rvfl.inputs import Inputs
from hedgerow.records import Floats, Integers, Singles

DEPTH = 6
NO_RULES = np.zeros((0, DEPTH, 3), np.float32)


@dataclass(frozen=True)
class Cuts:
    """A table's conditions by `column`. In the k-th column, `position` runs from k to k + 1, faster at even cuts."""

    conditions: Singles
    column: Integers
    position: Floats


@lru_cache(maxsize=16)
def cuts_of(inputs: Inputs, bins: int) -> Cuts:
    """One condition for each flag, and one across each of up to `bins` quantile bins of each number."""
    conditions, evenness = [], []
    for place in range(len(inputs.names)):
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


def random_conditions(inputs: Inputs, bins: int, count: int, importance: Floats, draws: Draws) -> Singles:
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


def random_rules(inputs: Inputs, bins: int, depths: Integers, importance: Floats, draws: Draws) -> Singles:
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
