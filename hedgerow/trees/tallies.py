"""What one site adds to a round's sums.

A *residual* is minus the gradient of a row's loss, and a *weight* is its curvature. Each is clipped to a limit and
sent as a share of that limit, so no row adds more than 1 to any entry.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from pandas.util import hash_array

from hedgerow.exchange.clipping import person_weights
from hedgerow.outcomes.guards import GuardedFamily
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record
from hedgerow.trees.forest import Bins, Trees, bins_of, membership
from hedgerow.trees.splits import Placing, Trial

_GRAIN = 2.0**20  # terms and values are multiples of its inverse, so that their sums are exact in any order
_BLOCK_ROWS = 1536  # whose places in all the growing trees fit in the processor's cache
_COMMON_TWINS = 10
SHARED_OUTPUTS = 3  # the weights of all of a row's classes add up to less than so many limits


@record
class Question:
    """All that a site needs in order to make its terms of one round.

    Attributes
    ----------
    round
        Its number, from 0.
    guard
        The target's likelihood.
    trees, steps
        All the trees so far, and how far the last round moved each node's values.
    moved, growing
        The first tree that the last round moved, and the first that still grows.
    leaves
        The leaves of the growing trees.
    trial
        The splits that those try.
    residual_limit, weight_limit, gain_limit
        What a row's residual, its weight and the last change in a held-out row's loss are clipped to.
    """

    round: int
    guard: GuardedFamily
    trees: Trees
    steps: Floats
    moved: int
    growing: int
    leaves: Integers
    trial: Trial
    residual_limit: float
    weight_limit: float
    gain_limit: float


class Tallies(NamedTuple):
    """One round's sums.

    Attributes
    ----------
    cells
        The weight and then the residuals in each of the trial's cells.
    leaves
        The weights and then the residuals in each growing leaf, by output.
    overall
        The learning rows' number, squared residuals and weights, and the held-out rows' gains and squared gains.
    rates
        The events observed and expected for each of the guard's rates, if it has any.
    """

    cells: Floats
    leaves: Floats
    overall: Floats
    rates: Floats


@dataclass
class Block:
    """Some rows, with their scores and leaves in the last round that this process saw.

    A row's share is 1 over the rows of its person, so that a group or a row's copies add no more than a row could.
    """

    bins: Bins
    labels: AnyArray
    shares: Floats
    round: int = -2
    scores: Floats = field(init=False)
    leaves: AnyArray = field(init=False)

    def advance(self, question: Question) -> tuple[Floats, AnyArray]:
        """Bring the scores up to a round. Gives their last change, and the rows' leaves in the growing trees.

        A process that saw the last round takes the rows down one level. A new one starts from the roots, and since the
        sums are exact it gets the very same scores.
        """
        trees, nodes = question.trees, len(question.steps)
        follows = self.round == question.round - 1
        if follows:
            new_roots = np.tile(trees.roots[question.moved + self.leaves.shape[1] :], (len(self.bins), 1))
            leaves = np.hstack([trees.descend(self.bins, self.leaves), new_roots], dtype=np.int32)
        else:
            leaves = trees.leaves(self.bins)
            self.scores, leaves = membership(leaves, nodes) @ trees.values, leaves[:, question.moved :]
        change = membership(leaves, nodes) @ question.steps
        if follows:
            self.scores += change
        leaves = leaves[:, question.growing - question.moved :]
        self.round, self.leaves = question.round, leaves.astype(np.min_scalar_type(nodes))
        return change, leaves


class OwnRows:
    """A site's labelled rows in one fit of one target.

    Parameters
    ----------
    task, target
        The site's rows, and the target's place.
    training, held_out
        The rows whose labels the fit may see, and those that judge the trees.
    searched
        The share of the learning rows that choose the splits.
    """

    def __init__(self, task: Task, target: int, training: Booleans, held_out: Booleans, searched: float) -> None:
        labelled = training & task.known[:, target]
        learning, held_out = labelled & (~held_out | are_common(task)), labelled & held_out
        shares = person_weights(task.people, labelled)
        is_searched = learning if searched >= 1 else learning & by_lot(task, "searched", searched)

        bins = bins_of(task.schema, task.rows)

        def blocks(rows: Booleans) -> list[Block]:
            places = np.flatnonzero(rows)
            parts = (places[start : start + _BLOCK_ROWS] for start in range(0, len(places), _BLOCK_ROWS))
            return [Block(bins[at], task.labels[at, target], shares[at]) for at in parts]

        self._searched, self._others = blocks(is_searched), blocks(learning & ~is_searched)
        self._held_out, self._no_labels = blocks(held_out), task.labels[:0, target]

    def tallies(self, question: Question) -> Tallies:
        """Give this site's terms of a round."""
        guard, nodes, placing = question.guard, len(question.steps), Placing(question.trial, len(question.steps))
        cells, by_node = np.zeros((placing.size, 1 + guard.outputs)), np.zeros((nodes, 2 * guard.outputs))
        overall, rates = np.zeros(5), _rate_sums(guard, np.zeros((guard.outputs, 0)), self._no_labels, np.zeros(0))
        for number, block in enumerate([*self._searched, *self._others]):
            _, leaves = block.advance(question)
            scores = np.ascontiguousarray(block.scores.T)
            loss = guard.loss(scores, block.labels)
            # A row that weighs too much counts for less, so that its step keeps its length.
            limits = np.maximum(loss.curvature, question.weight_limit)
            weights = loss.curvature / limits
            residuals = np.clip(-loss.gradient * (question.weight_limit / question.residual_limit) / limits, -1, 1)
            weight = weights.sum(axis=0) / min(guard.outputs, SHARED_OUTPUTS)
            by_node += membership(leaves, nodes).T @ _terms([*weights, *residuals], block.shares)
            if number < len(self._searched) and question.trial.size:
                cells += membership(placing(block.bins, leaves), placing.size).T @ _terms(
                    [weight, *residuals], block.shares
                )
            overall[:3] += _terms([np.ones(len(weight)), np.square(residuals).sum(axis=0), weight], block.shares).sum(0)
            rates += _rate_sums(guard, scores, block.labels, block.shares)
        for block in self._held_out:
            change, _ = block.advance(question)
            before, after = (
                guard.loss(each.T, block.labels).value[0] for each in (block.scores - change, block.scores)
            )
            gains = np.clip((before - after) / question.gain_limit, -1, 1)
            overall[3:] += _terms([gains, np.square(gains)], block.shares).sum(axis=0)
        return Tallies(cells[: question.trial.size], by_node[question.leaves], overall, rates)


def by_lot(task: Task, purpose: str, share: float) -> Booleans:
    """Pick about this share of the rows, alike at whichever site holds them. Copies and groups stay together."""
    salt = hash_array(np.array([purpose], dtype=object))[0]
    return np.asarray(hash_array(task.hashes ^ salt) < share * 2.0**64)


def are_common(task: Task) -> Booleans:
    """Say which rows would share all their bins with many others, if the columns were independent.

    Equal rows draw the same lot, so in a table of a few coarse columns a whole kind of row could be held out and never
    learned. The trees learn from such a row even if it is held out, since its own label hardly moves its score.
    """
    schema = task.schema
    counts = []
    for column in schema.numeric:
        ends = np.concatenate([[0], column.ranks[:-1] / 2 + column.ranks[1:] / 2, [1]])
        counts.append(np.append(column.missing, np.diff(ends) * max(schema.rows - column.missing, 0)))
    counts += [np.array([column.other, column.missing, *column.counts]) for column in schema.categorical]
    shares = [own / max(own.sum(), 1) for own in counts]
    twins = np.full(len(task.rows), float(schema.labels))
    if task.groups is not None or schema.labels * math.prod(own.max() for own in shares) < _COMMON_TWINS:
        return np.zeros(len(twins), bool)
    for own, bins in zip(shares, bins_of(schema, task.rows).T, strict=True):
        twins *= own[bins]
    return twins >= _COMMON_TWINS


def rounded(values: Floats, grain: float = _GRAIN) -> Floats:
    """Round numbers to multiples of the grain's inverse."""
    return np.asarray(np.rint(values * grain) / grain)


def _terms(columns: list[Floats], shares: Floats) -> Floats:
    return rounded(np.stack(columns, axis=1) * shares[:, None])


def _rate_sums(guard: GuardedFamily, scores: Floats, labels: AnyArray, shares: Floats) -> Floats:
    terms = guard.rate_terms(scores, labels)
    return np.zeros((2, 0)) if terms is None else np.asarray(rounded(terms * shares).sum(axis=-1))
