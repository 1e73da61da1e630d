"""Fitted trees, and the bins through which they read a row.

A stored tree names bins by their numbers, so the way in which `bins_of` numbers them cannot change.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from hedgerow.data.encoding import OTHER, Rows
from hedgerow.data.schema import Schema
from hedgerow.outcomes.guards import GuardedFamily
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers, record

Bins = NDArray[np.uint8 | np.uint16]  # of shape (rows, columns)

_CHUNK_PLACES = 2**15  # rows times trees at a time, so that a step's arrays stay in the processor's cache


def bin_counts(schema: Schema) -> Integers:
    """Count the bins of each numeric column, and then of each categorical one."""
    numeric = [1 + len(column.knots) for column in schema.numeric]
    return np.array([*numeric, *(2 + len(column.levels) for column in schema.categorical)], np.int64)


def bins_of(schema: Schema, rows: Rows) -> Bins:
    """Put each cell in a bin.

    A number's bin is 1 plus the place of its nearest knot. Bin 0 holds the missing cells, unless the schema has none,
    in which case one counts as the column's centre. A category's bin is 2 plus its place among the levels, with 1 for
    a missing cell and 0 for any other value.
    """
    counts = bin_counts(schema)
    bins = np.empty((len(rows), len(counts)), np.min_scalar_type(counts.max(initial=0)))
    edges = [column.knots[:-1] / 2 + column.knots[1:] / 2 for column in schema.numeric]
    for part, chunk in rows.chunks():
        for place, (column, own, values) in enumerate(zip(schema.numeric, edges, chunk.numbers.T, strict=True)):
            gap = 0 if column.missing else 1 + own.searchsorted(column.centre)
            bins[part, place] = np.where(np.isnan(values), gap, 1 + own.searchsorted(values))
    bins[:, len(schema.numeric) :] = rows.codes - OTHER
    return bins


def membership(places: AnyArray, size: int) -> Any:
    """Make a sparse matrix of shape (rows, size), with a 1 at each of a row's `places`.

    Its product with the nodes' values gives the rows' scores, and that of its transpose with the rows' terms a tally.
    """
    rows, each = places.shape
    starts = np.arange(rows + 1, dtype=np.int32) * each
    ones = _ones(1 << places.size.bit_length())[: places.size]
    return csr_array((ones, places.astype(np.int32, copy=False).ravel(), starts), shape=(rows, size))


@lru_cache(maxsize=8)
def _ones(count: int) -> Floats:
    return np.ones(count)


@record(stored="Trees")
class Trees:
    """Many trees, as one table of nodes in the order in which they were made.

    Attributes
    ----------
    roots
        Each tree's first node.
    children
        Each node's left child, which the right one follows. A leaf is its own child.
    columns
        The column that each node reads, by its place in `bins_of`.
    turns
        For each node, one bit for each bin, which says whether its rows go right. No bit of a leaf is set.
    values
        What each leaf adds to a row's scores, of shape (nodes, outputs).
    """

    roots: Integers
    children: Integers
    columns: Integers
    turns: NDArray[np.uint8]
    values: Floats

    @staticmethod
    def planted(count: int, bins: int, outputs: int) -> "Trees":
        """Make trees of one leaf, for columns that have at most this many bins."""
        turns = np.packbits(np.zeros((count, bins), bool), axis=1)
        return Trees(np.arange(count), np.arange(count), np.zeros(count, np.int64), turns, np.zeros((count, outputs)))

    def __len__(self) -> int:
        return len(self.roots)

    @property
    def is_leaf(self) -> Booleans:
        """Which nodes are leaves."""
        return np.asarray(self.children == np.arange(len(self.children)))

    def descend(self, bins: Bins, nodes: AnyArray) -> Integers:
        """Take rows down one level from their `nodes`, of shape (rows, trees). A row at a leaf stays there."""
        nodes = nodes.astype(np.intp, copy=False)
        cells = self.columns.take(nodes)
        cells += np.arange(0, bins.size, bins.shape[1])[:, None]
        held = bins.take(cells)
        np.multiply(nodes, self.turns.shape[1], out=cells)
        cells += held >> 3
        lower = self.children.take(nodes)
        lower += (self.turns.take(cells) << (held.astype(np.uint8) & 7)) >> 7
        return lower

    def leaves(self, bins: Bins) -> NDArray[np.int32]:
        """Find each row's leaf in each tree, as (rows, trees)."""
        leaves = np.tile(self.roots.astype(np.int32), (len(bins), 1))
        depths = self._depths()
        for depth in np.unique(depths[depths > 0]).tolist():
            trees = np.flatnonzero(depths == depth)
            size = 1 + _CHUNK_PLACES // len(trees)
            for start in range(0, len(bins), size):
                nodes: AnyArray = leaves[start : start + size, trees]
                for _ in range(depth):
                    nodes = self.descend(bins[start : start + size], nodes)
                leaves[start : start + size, trees] = nodes
        return leaves

    def grown(self, parents: Integers, columns: Integers, turns: Booleans, new_trees: int) -> "Trees":
        """Split some leaves, and then add trees of one leaf. Children take their parent's values, so no score moves."""
        first, added = len(self.children), 2 * len(parents) + new_trees
        grown = Trees(
            np.append(self.roots, np.arange(first + added - new_trees, first + added)),
            np.append(self.children, np.arange(first, first + added)),
            np.append(self.columns, np.zeros(added, np.int64)),
            np.vstack([self.turns, np.zeros((added, self.turns.shape[1]), np.uint8)]),
            inherited(self.values, parents, new_trees),
        )
        grown.children[parents] = first + 2 * np.arange(len(parents))
        grown.columns[parents] = columns
        grown.turns[parents] = np.packbits(turns, axis=1)
        return grown

    def earlier(self, values: Floats) -> "Trees":
        """Give the trees as they were when their nodes had these `values`, without the nodes that came later."""
        nodes = np.arange(len(values))
        is_split = (self.children[nodes] != nodes) & (self.children[nodes] < len(values))
        return Trees(
            self.roots[self.roots < len(values)],
            np.where(is_split, self.children[nodes], nodes),
            self.columns[nodes] * is_split,
            self.turns[nodes] * is_split[:, None],
            np.where(is_split[:, None], 0.0, values),
        )

    def _depths(self) -> Integers:
        """The levels of splits in each tree."""
        depths, nodes, owners = np.zeros(len(self), np.int64), self.roots, np.arange(len(self))
        while len(nodes):
            is_split = self.children[nodes] != nodes
            left, owners = self.children[nodes[is_split]], owners[is_split]
            depths[owners] += 1  # once, however often a tree is named
            nodes, owners = np.concatenate([left, left + 1]), np.tile(owners, 2)
        return depths


def inherited(by_node: AnyArray, parents: Integers, new_trees: int) -> AnyArray:
    """Extend an array to the nodes that `Trees.grown` adds. Children get their parent's entry, and new roots get 0."""
    roots = np.zeros((new_trees, *by_node.shape[1:]), by_node.dtype)
    return np.concatenate([by_node, by_node[parents].repeat(2, axis=0), roots])


@record(stored="Forest")
class Forest:
    """The boosted trees of one target.

    Attributes
    ----------
    guard
        The target's likelihood, at the level from which the scores are measured.
    trees
        The trees, whose values add up to the scores. There are none if they did not pay.
    rounds
        The rounds that growing them took.
    """

    guard: GuardedFamily
    trees: Trees
    rounds: int

    @property
    def size(self) -> tuple[int, int]:
        """The number of trees that have a split, and that of their leaves."""
        unsplit = np.count_nonzero(self.trees.is_leaf[self.trees.roots])
        return int(len(self.trees) - unsplit), int(np.count_nonzero(self.trees.is_leaf) - unsplit)

    def scores(self, schema: Schema, rows: Rows) -> Floats:
        """Give the rows' scores, of shape (outputs, rows)."""
        scores, values = np.zeros((len(rows), self.guard.outputs)), self.trees.values
        for place, chunk in rows.chunks() if len(self.trees) else ():
            scores[place] = membership(self.trees.leaves(bins_of(schema, chunk)), len(values)) @ values
        return scores.T
