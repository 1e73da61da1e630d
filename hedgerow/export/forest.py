"""Boosted trees in ONNX. It mirrors `trees/forest.py`, so that a value at a cut falls on the same side."""

import numpy as np

from hedgerow.data.encoding import OTHER
from hedgerow.export.encoding import Rows
from hedgerow.export.graph import Tensor, side_by_side, where
from hedgerow.trees.forest import Forest

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8))  # the eight of each byte, the highest first


def forest_scores(forest: Forest, rows: Rows) -> Tensor:
    """Take every row down all the trees at once, a level at a time, and add up its leaves."""
    trees = forest.trees
    if not len(trees):
        return rows.zeros(forest.guard.outputs)
    bins, nodes = _bins(rows), rows.zeros().cast(np.int64) + trees.roots
    for _ in range(trees._depths().max()):
        held = bins.op("GatherElements", nodes.look_up(trees.columns, np.int64), axis=1)
        byte = (nodes * trees.turns.shape[1] + held / 8).look_up(trees.turns.ravel(), np.uint8).cast(np.int64)
        turn = (8 * byte + held.op("Mod", held.like(8))).look_up(_BITS, np.int64)
        nodes = nodes.look_up(trees.children, np.int64) + turn
    return nodes.look_up(trees.values).sum(keepdims=False)


def _bins(rows: Rows) -> Tensor:
    bins = []
    for column, values in zip(rows.schema.numeric, rows.numbers, strict=True):
        edges = np.append(-np.inf, column.knots[:-1] / 2 + column.knots[1:] / 2)
        places = (values.filled(column.centre) > edges).cast(np.int64).sum()
        bins.append(where(values.is_nan(), 0, places) if column.missing else places)
    return side_by_side([*bins, *(codes - OTHER for codes in rows.codes)])
