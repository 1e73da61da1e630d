"""Find a site whose classes go with the columns the other way round, as when 1 means "alive" there.

Each site votes on how far each class lies from its average row, column by column. A vote is zero unless the difference
is clear. The site then scores its own rows by the other sites' votes. The censored rows and the events of a follow-up
count as two classes.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from hedgerow.errors import listing
from hedgerow.jobs.check.chance import BY_CHANCE
from hedgerow.jobs.check.findings import Kind, Oddity
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.survival.reading import status_column
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Floats, Integers

_MOST_FEATURES, _MOST_CLASSES, _MOST_ROWS = 128, 12, 3000  # these bound the message and the work
_LEAST_OF_A_CLASS = 5  # rows
# A smaller class votes less, so that a row adds no more than its own standardised features. A larger one votes no
# more, so that its site cannot outvote the rest.
_ROWS_OF_A_FULL_VOTE = 50
_FARTHEST = 2.5  # standard deviations. Ranks stay within 1.7, but the indicator of a rare level does not
_CLEAR = 2  # standard errors


def count_votes(task: Task) -> list[Floats]:
    """Work out this site's votes for each target, of shape (classes, features)."""
    return [_votes(features, members) for _, features, members in _by_target(task)]


def swapped_classes(task: Task, totals: list[Floats], noise: float) -> Iterator[Oddity]:
    """Find each target that has two classes the other way round here, from the `totals` of `count_votes`."""
    for (place, features, members), total in zip(_by_target(task), totals, strict=True):
        own, sizes = _votes(features, members), members.sum(axis=0)
        held = np.flatnonzero(sizes)
        if len(held) < 2:
            continue
        first, second = held[np.array(np.triu_indices(len(held), 1))]
        mine, others = own[first] - own[second], (total - own)[first] - (total - own)[second]
        others *= np.abs(others) > _CLEAR * noise * np.sqrt(2)
        scores = features @ others.T
        lead = ((members[:, first] / sizes[first] - members[:, second] / sizes[second]) * scores).sum(axis=0)
        error = scores.std(axis=0) * np.sqrt(1 / sizes[first] + 1 / sizes[second])
        # Where the others' votes cancel, as those of a right and a wrong site do, what is left of them is noise.
        outvoted = -(mine * others).sum(axis=1) >= 0.5 * (mine * mine).sum(axis=1)
        if len(held) < len(sizes):
            # A site that lacks some classes has another average row, so each class must look like the other elsewhere.
            elsewhere = (total - own) * (np.abs(total - own) > _CLEAR * noise)
            outvoted &= ((mine * elsewhere[first]).sum(axis=1) < 0) & ((mine * elsewhere[second]).sum(axis=1) > 0)
        opposed = outvoted & (lead < ndtri(BY_CHANCE / (len(first) * len(totals))) * error)
        if opposed.any():
            pair = np.where(opposed, lead / np.maximum(error, 1e-12), 0).argmin()
            yield _oddity(task, place, [first[pair], second[pair]])


def _oddity(task: Task, place: int, pair: list[int]) -> Oddity:
    """The oddity of one target, with two of its `_classes` swapped."""
    target = task.schema.targets[place]
    if _has_events(task):
        assert task.table is not None
        status = status_column(task.table, target.name)
        _, values = task.table.keys(status)
        return Oddity(Kind.REVERSED_EVENT, status, "judged by the features", tuple(values), is_fault=True)
    names = np.array(kind_of(task.schema).levels(target))[_classes(task, place)[pair]].tolist()
    return Oddity(Kind.SWAPPED, target.name, " and ".join(listing([name]) for name in names), tuple(names), True)


def _has_events(task: Task) -> bool:
    return task.table is not None and bool(task.table.settings.status_columns)


def _classes(task: Task, place: int) -> Integers:
    """The classes of a target that vote: its commonest, or else the censored rows and the events."""
    if _has_events(task):
        return np.arange(2)
    target: Any = task.schema.targets[place]
    return np.sort(np.argsort(-target.counts, kind="stable")[:_MOST_CLASSES])


def _by_target(task: Task) -> Iterator[tuple[int, Floats, Floats]]:
    """Each target's place, its labelled rows' standardised features, and indicators of the classes that may vote."""
    if not (kind_of(task.schema).has_levels or _has_events(task)):
        return
    labelled = np.flatnonzero(task.known.any(axis=1))
    if task.groups is not None:  # one row of each group or set of copies, since the others are no further evidence
        labelled = labelled[np.unique(task.groups[labelled], return_index=True)[1]]
    elif task.copies is not None:
        labelled = labelled[~task.copies[labelled].surplus]
    rows = labelled[:: 1 + len(labelled) // _MOST_ROWS]
    ranks = pd.DataFrame(_features(task, rows)).rank(pct=True).fillna(0.5).to_numpy()
    for place in range(len(task.schema.targets)):
        labels = task.strata[rows, place]
        members = labels[labels >= 0, None] == _classes(task, place)
        members &= members.sum(axis=0) >= _LEAST_OF_A_CLASS
        features = ranks[labels >= 0]
        if len(features):
            features = (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-9)
            features = features.clip(-_FARTHEST, _FARTHEST)
            features -= features.mean(axis=0)
        yield place, features, members.astype(np.float64)


def _features(task: Task, rows: Integers) -> Floats:
    """Numeric columns and the indicators of categories, evenly thinned to a number that is cheap to send."""
    wanted = [(place, -1) for place in range(len(task.schema.numeric))]
    for place, column in enumerate(task.schema.categorical):
        wanted += [(place, level) for level in np.argsort(-column.counts, kind="stable")[:_MOST_CLASSES].tolist()]
    columns = [
        task.rows.numbers[rows, place] if level < 0 else task.rows.codes[rows, place] == level
        for place, level in wanted[:: 1 + len(wanted) // _MOST_FEATURES]
    ]
    return np.array(columns, np.float64).reshape(len(columns), len(rows)).T


def _votes(features: Floats, members: Floats) -> Floats:
    rows, sizes = max(len(features), 1), np.maximum(members.sum(axis=0), 1)[:, None]
    means = members.T @ features / sizes
    clear = np.abs(means) > _CLEAR * np.sqrt(1 / sizes - 1 / rows) + 1e-9
    return np.asarray(clear * means * np.minimum(sizes, _ROWS_OF_A_FULL_VOTE))
