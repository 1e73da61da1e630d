"""Find a column that tells a target's class almost by itself, such as one filled in after the outcome.

This is the runs test of Wald and Wolfowitz (1940). Sort a site's rows by the column and count the neighbours whose
labels differ. In a random order, a share `1 - sum n_c (n_c - 1) / (n (n - 1))` of them would. A column that gives the
target away leaves next to none. Only the two totals leave the site, and no table of values against classes.
"""

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.errors import listing
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import AnyArray, Floats, Integers

_SHARE_LEFT = 0.1  # of the changes by chance; two even classes reach it when one label in 40 is out of place
_LEAST_BY_CHANCE = 8
_CELLS_SORTED = 2_000_000


def count_changes(task: Task) -> Floats:
    """For each target and column, the changes of label that are seen and those that chance would give."""
    columns = [*task.rows.numbers.T, *task.rows.codes.T]
    # One row of each group or set of twins, since these agree in any order. Hash order also shuffles the ties.
    distinct = np.unique(task.hashes, return_index=True)[1]
    most = max(1000, _CELLS_SORTED // max(len(columns) * task.strata.shape[1], 1))
    counts = np.zeros((task.strata.shape[1], len(columns), 2))
    for target, described in enumerate(task.schema.targets):
        labels = kind_of(task.schema).halves(described, task.labels[:, target])
        rows = distinct[labels[distinct] >= 0][:most]
        sizes = np.bincount(labels[rows])
        if (classes := np.count_nonzero(sizes)) > 1:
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


def giveaways(schema: Schema, changes: Floats) -> list[str]:
    """A warning for each target that some column gives away, from the sum of `count_changes`."""
    names = [*(column.column for column in schema.numeric), *(column.name for column in schema.categorical)]
    warnings = []
    for target, (seen, by_chance) in zip(schema.targets, changes.transpose(0, 2, 1), strict=True):
        telling = np.flatnonzero((by_chance >= _LEAST_BY_CHANCE) & (seen <= _SHARE_LEFT * by_chance))
        if len(telling):
            warnings.append(
                f"The column {listing(dict.fromkeys(names[place] for place in telling))} gives the target "
                f"{target.name!r} away almost by itself. If it is not known when a prediction is needed, leave it "
                "out with --ignore."
            )
    return warnings
