"""Chooses the rows that a person should label next. It reads one table and a model, and sends nothing.

A share of each batch is drawn at random, and only those rows may later be scored. The rest are *chosen*: most because
the model doubts them, and a few to find rare classes. Bahri et al., Is margin all you need? (2022), found the margin
between the two likeliest classes hard to beat as a measure of doubt.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from hedgerow.data.batches import lots_of
from hedgerow.data.cells import value_key
from hedgerow.data.encoding import OTHER, Rows, standardise
from hedgerow.data.rows import codes_of
from hedgerow.data.table import Table
from hedgerow.models.model import Model
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import hash_columns
from hedgerow.storage.records import Booleans, Floats, Integers

RESERVE = 0.25  # of the unlabelled rows, which are next in line to be drawn at random, and so are not chosen
RARE_SHARE, NOVEL_SHARE = 0.2, 0.1  # of the chosen rows. The first is for the known rare classes, if there are any.
FEW_LABELS = 10  # of a rare class. It takes nearly so many for a run to name one.
CANDIDATES = 3  # doubtful rows for each that is taken
_MOST_COMPARED = 2000  # rows, of whose distances to each other there is a table
_MOST_AT_ONCE = 250  # rows that are taken from one such table


def next_rows(
    table: Table, labelled: Booleans, count: int, random_share: float, guide: tuple[Model, Rows] | None = None
) -> tuple[Integers, Integers]:
    """Pick the next batch.

    Parameters
    ----------
    table, labelled
        The rows, and which labels each has, as (rows, targets).
    count, random_share
        How many rows to pick, and the share of them to draw at random.
    guide
        The model, and the rows as it reads them. Without one, all are drawn at random.

    Returns
    -------
    random, chosen
        Places in the table. They are fewer than `count` only if fewer rows lack a label.
    """
    # Every batch draws from the front of one queue, and chooses only from further back. Otherwise the earlier batches
    # would have taken the hard rows out of the later ones' random draws, whose scores would flatter the model.
    lots = lots_of(table.positions.max(initial=0) + 1)[table.positions]
    order = np.argsort(lots)
    queue, known = order[~labelled[order].all(axis=1)], order[labelled[order].any(axis=1)]
    drawn, chosen = math.ceil(round(random_share * count, 6)), np.zeros(0, np.int64)
    # To choose a row for one target would take its other labels out of their scores.
    pool = queue[max(drawn, int(RESERVE * len(queue))) :]
    pool = pool[~labelled[pool].any(axis=1)]
    if guide is not None and len(pool) and drawn < count:
        chosen = _choose(table, *guide, pool, known, min(count - drawn, len(pool)))
    return queue[~np.isin(queue, chosen)][: count - len(chosen)], chosen


def _choose(table: Table, model: Model, rows: Rows, pool: Integers, known: Integers, count: int) -> Integers:
    """Choose so many of the `pool`, which is in random order. The `known` rows have labels."""
    schema = model.schema
    hashes = hash_columns(rows.numbers[pool].T, rows.codes[pool].T.astype(np.uint32), len(pool), 0)
    distinct = np.sort(np.unique(hashes, return_index=True)[1])
    pool = pool[distinct] if len(distinct) >= count else pool  # the label of a copy would teach little
    chosen = np.zeros(0, np.int64)

    def take(ranked: Integers, wanted: int, candidates: int) -> None:
        """Add so many of the first-ranked rows, that differ from each other and from those that have labels."""
        nonlocal chosen
        for start in range(0, wanted, _MOST_AT_ONCE):
            size = min(wanted - start, _MOST_AT_ONCE)
            among = ranked[~np.isin(ranked, chosen)][: min(candidates * size, _MOST_COMPARED)]
            seen = np.concatenate([known[:_MOST_COMPARED], chosen[-_MOST_COMPARED:]])
            picked = cover(standardise(schema, rows[among]), standardise(schema, rows[seen]), size)
            chosen = np.append(chosen, among[picked])

    if not kind_of(schema).has_levels:  # no prediction of another kind says how much its label would teach
        take(pool, count, _MOST_COMPARED)
        return chosen
    probabilities = model.predictor.predict(schema, rows[pool])
    likeness = [*_like_rare_classes(table, model, rows, pool, probabilities)]
    if likeness:
        # The classes take turns: first comes the likeliest row of each, then the second likeliest.
        turns = np.argsort(np.argsort(-np.array(likeness), axis=1), axis=1).min(axis=0)
        take(pool[np.argsort(turns, kind="stable")], round(RARE_SHARE * count), 1)
    take(pool, round(NOVEL_SHARE * count), _MOST_COMPARED)
    margins = [np.diff(np.sort(np.pad(each, ((0, 0), (1, 0))), axis=1)[:, -2:])[:, 0] for each in probabilities]
    take(pool[np.argsort(np.min(margins, axis=0), kind="stable")], count - len(chosen), CANDIDATES)
    return chosen


def _like_rare_classes(
    table: Table, model: Model, rows: Rows, pool: Integers, probabilities: list[Floats]
) -> Iterator[Floats]:
    """For each rare class, say how like it each row of the pool is.

    The model knows nothing of a class that was too rare to be named, so there it goes by this table's examples.
    """
    schema = model.schema
    for target, values in zip(schema.targets, probabilities, strict=True):
        yield from values.T[target.counts < FEW_LABELS]
        if target.name in table:
            unnamed = np.flatnonzero(codes_of(table, target.name, [*map(value_key, target.classes)]) == OTHER)
            if len(unnamed):
                examples = standardise(schema, rows[unnamed[:_MOST_AT_ONCE]])
                parts = (cdist(standardise(schema, chunk), examples).min(axis=1) for _, chunk in rows[pool].chunks())
                yield -np.concatenate(list(parts))


def cover(points: Floats, seen: Floats, count: int) -> Integers:
    """Pick points in turn, each to cut most the squared distances of all from the nearest that is picked or `seen`.

    So it goes to a cluster that has no label yet before it goes to a lone outlier.

    >>> points = np.array([[0.0], [0.1], [5.0], [5.1], [5.2], [-7.0]])
    >>> cover(points, seen=np.array([[0.0]]), count=2).tolist()
    [3, 5]
    """
    distances, picked = cdist(points, points, "sqeuclidean"), list[int]()
    nearest = cdist(points, seen, "sqeuclidean").min(axis=1, initial=distances.max(initial=0) + 1)
    gains = np.maximum(nearest - distances, 0).sum(axis=1)
    for _ in range(min(count, len(points))):
        picked.append(int(gains.argmax()))
        new = distances[picked[-1]]
        moved = np.flatnonzero(new < nearest)  # only these points' parts in the gains change
        gains -= (nearest[moved] - distances[:, moved]).clip(0, (nearest - new)[moved]).sum(axis=1)
        gains[picked[-1]], nearest[moved] = -np.inf, new[moved]
    return np.array(picked, np.int64)
