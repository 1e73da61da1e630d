"""Find a column that tells a target's class almost by itself, such as one filled in after the outcome.

This is the runs test of Wald and Wolfowitz (1940). Sort a site's rows by the column and count the neighbours whose
labels differ. In a random order, a share `1 - sum n_c (n_c - 1) / (n (n - 1))` of them would. A column that gives the
target away leaves next to none. Only the two totals leave the site, with noise, and no table of values against classes.

A column that repeats a follow-up time, in whatever unit or rounding, puts the events in the same order as the time.
"""

from collections.abc import Collection, Iterator

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.rows import numbers_of
from hedgerow.data.schema import Schema
from hedgerow.jobs.check.findings import Finding, Kind
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers

_SHARE_LEFT = 0.1  # of the changes by chance; two even classes reach it when one label in 40 is out of place
_LEAST_BY_CHANCE = 8  # changes that chance must give, before their absence means anything
_CELLS_SORTED = 2_000_000  # at a site, which bounds the work
_MOST_EVENTS, _LEAST_EVENTS = 200, 12  # at a site, to bound the pairs; and in the network, to rule out chance
_SHARE_DISORDERED = 0.03  # of the pairs: a C-index of 0.97 from one column, which no real predictor reaches
_SHARE_ORDERED = 0.7  # of the network's events. A small site's may fall in order by chance
_BEYOND_NOISE = 3  # standard deviations


def count_changes(task: Task) -> Floats:
    """Count, for each target and column, the changes of label that are seen and those that chance would give."""
    columns = [*task.rows.numbers.T, *task.rows.codes.T]
    # One row of each group or set of twins, since these agree in any order. Hash order also shuffles the ties.
    distinct = np.unique(task.hashes, return_index=True)[1]
    most = max(1000, _CELLS_SORTED // max(len(columns) * task.strata.shape[1], 1))
    counts = np.zeros((task.strata.shape[1], len(columns), 2))
    for target, described in enumerate(task.schema.targets):
        labels = kind_of(task.schema).halves(described, task.labels[:, target])
        rows = distinct[labels[distinct] >= 0][:most]
        sizes = np.bincount(labels[rows])
        classes = np.count_nonzero(sizes)
        if classes > 1:
            differing = 1 - float(sizes @ (sizes - 1)) / (len(rows) * (len(rows) - 1))
            for place, column in enumerate(columns):
                counts[target, place] = _changes(column[rows], labels[rows], differing, int(classes))
    return counts


def _changes(column: AnyArray, labels: Integers, differing: float, classes: int) -> tuple[float, float]:
    order = np.argsort(column, kind="stable")
    changed = np.diff(labels[order]) != 0
    if column.dtype.kind == "i":  # categories have no order, so only rows of one category are neighbours
        changed = changed[np.diff(column[order]) == 0]
        return changed.sum(), differing * len(changed)
    unavoidable = classes - 1
    return changed.sum() - unavoidable, differing * len(changed) - unavoidable


def count_pairs(task: Task) -> Floats:
    """Count, for each follow-up time and numeric column, the events that it orders, reverses, or does neither.

    The column orders them if nearly all their pairs agree with the time's order, or nearly all with its reverse.
    Censored rows are passed over, since a date of entry may well settle when follow-up ends without telling anything
    of the event.
    """
    times = task.schema.targets if task.table is not None and task.table.settings.status_columns else ()
    counts = np.zeros((len(times), len(task.schema.numeric), 3))
    distinct = np.unique(task.hashes, return_index=True)[1]
    for place, target in enumerate(times):
        assert task.table is not None
        rows = distinct[task.strata[distinct, place] == 1][:_MOST_EVENTS]
        first, second = rows[np.array(np.triu_indices(len(rows), 1))]
        follow_up = numbers_of(task.table, target.name)
        later = np.sign(follow_up[first] - follow_up[second])
        for column, values in enumerate(task.rows.numbers.T if len(rows) > 2 else ()):
            agreement = later * (values[first] - values[second])
            pairs = np.array([np.sum(agreement > 0), np.sum(agreement < 0)])
            is_ordered = pairs.min() <= _SHARE_DISORDERED * pairs.sum()
            counts[place, column, pairs.argmax() if is_ordered else 2] = 2 / len(rows) * pairs.sum()
    return counts


def leaks(schema: Schema, changes: Floats, pairs: Floats, noise: float, real: Collection[str]) -> Iterator[Finding]:
    """Find the columns that repeat a follow-up time or give a target away, but for those whose keys are `real`.

    `changes` and `pairs` are the sums of `count_changes` and `count_pairs`, with this much `noise`.
    """
    names = [*(column.column for column in schema.numeric), *(column.name for column in schema.categorical)]

    def findings(kind: Kind, target: str, telling: Booleans) -> Iterator[Finding]:
        for name in dict.fromkeys(names[place] for place in np.flatnonzero(telling)):
            if name_key(name) not in real:
                yield Finding(kind, name, stops=kind == Kind.REPEATS_TIME, sites=0, shown={}, target=target)

    for target, counts in zip(schema.targets, pairs, strict=False):
        ordered = counts[:, :2].max(axis=1, initial=0)
        repeats = (ordered >= _LEAST_EVENTS + _BEYOND_NOISE * noise) & (ordered >= _SHARE_ORDERED * counts.sum(axis=1))
        yield from findings(Kind.REPEATS_TIME, target.name, repeats)
    for target, (seen, by_chance) in zip(schema.targets, changes.transpose(0, 2, 1), strict=True):
        telling = (by_chance >= _LEAST_BY_CHANCE + 3 * _BEYOND_NOISE * noise) & (
            seen <= _SHARE_LEFT * by_chance + 2 * noise
        )
        yield from findings(Kind.GIVEAWAY, target.name, telling)
