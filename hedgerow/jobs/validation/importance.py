"""Measures which columns matter, by the rise in held-out loss when one is shuffled among the rows of its site."""

from collections.abc import Iterable, Sequence

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.disclosure.floor import Floor
from hedgerow.jobs.results import ColumnImportance, Importance
from hedgerow.jobs.validation.folds import Folds
from hedgerow.jobs.validation.scoring import CHUNK_CELLS, ScoredRows
from hedgerow.models.base import BaselinePredictor, Predict
from hedgerow.numerics.intervals import BLOCKS, plain, plain_interval, ratio, symmetric_interval
from hedgerow.numerics.sums import sum_by
from hedgerow.outcomes import kind_of
from hedgerow.storage.records import Floats, Integers, record

# These three hold over the whole network, and bound the cost whatever the table's size.
MOST_COLUMNS = 60
MOST_ROWS = 2000
MOST_PREDICTIONS = 12_000
_TIED_PLACES = 9  # figures that agree this far keep their columns' order, whatever rounding a sum left


@record
class Shuffles:
    """The sampled rows, and how much their losses rose, summed by jackknife block."""

    rows: Integers  # (targets, blocks)
    rises: Floats  # (targets, columns, blocks)


def choose_columns(schema: Schema, baselines: Iterable[list[BaselinePredictor]]) -> list[str]:
    """Choose every column or, of a wide table, those that the first baseline relies on most."""
    if len(schema.columns) <= MOST_COLUMNS:
        return schema.columns
    weights = next((folds[0].column_weights(schema) for folds in baselines), {})
    return sorted(weights, key=lambda name: -round(weights[name], _TIED_PLACES))[:MOST_COLUMNS]


def sample_size(columns: list[str]) -> float:
    """Give the rows to sample over the network. Each is predicted once as it is, and once for each column."""
    return min(MOST_PREDICTIONS / (len(columns) + 1), MOST_ROWS)


def shuffle_columns(
    sample: ScoredRows, columns: list[str], folds: Folds, models: Sequence[Predict], generator: np.random.Generator
) -> Shuffles:
    """Sum how much the sample's losses rise when each column in turn is drawn from other rows of the site."""
    task, size = sample.task, len(sample.rows)
    loss = kind_of(task.schema).loss
    donors = task.rows[generator.integers(max(len(task.rows), 1), size=size)]

    def losses_without(names: list[str | None]) -> Floats:
        """Give losses as (targets, names, rows). Several copies of the sample share one call of each model."""
        places = np.tile(sample.rows, len(names))
        rows = task.rows[places]
        for copy, name in enumerate(names):
            _replace_column(task.schema, rows[copy * size : (copy + 1) * size], donors, name)
        answers = zip(folds.predict(task.schema, models, rows, places), task.labels[places].swapaxes(0, 1), strict=True)
        return np.array([loss(given, truth).reshape(len(names), size) for given, truth in answers])

    cells = donors.codes.size + (donors.numbers if donors.covariances is None else donors.covariances).size
    batch = max(CHUNK_CELLS // max(cells, 1), 1)
    names = [None, *columns]  # the first copy stays intact
    losses = np.hstack([losses_without(names[start : start + batch]) for start in range(0, len(names), batch)])
    counts, rises = [], []
    for known, (intact, *shuffled) in zip(task.known[sample.rows].T, losses, strict=True):
        counts.append(np.bincount(sample.blocks[known], minlength=BLOCKS))
        rises.append([sum_by(sample.blocks[known], (each - intact)[known], BLOCKS) for each in shuffled])
    return Shuffles(np.array(counts), np.array(rises))


def rank_columns(
    schema: Schema, columns: list[str], total: Shuffles, group_size: float, floor: int
) -> dict[str, Importance]:
    """Order the columns of each target by the network's mean rise in loss. A sample under the floor ranks none."""
    ranked = {}
    for target, rows, rises in zip(schema.targets, total.rows, total.rises, strict=True):
        if Floor(floor).is_small(rows.sum() / group_size):
            ranked[target.name] = Importance(None, [])
            continue
        entries = []
        if rows.any():
            means = {name: ratio(rise, rows, group_size) for name, rise in zip(columns, rises, strict=True)}
            for name, mean in sorted(means.items(), key=lambda entry: -round(entry[1].value, _TIED_PLACES)):
                entries.append(ColumnImportance(name, plain(mean.value), plain_interval(symmetric_interval(mean))))
        ranked[target.name] = Importance(int(rows.sum()), entries)
    return ranked


def _replace_column(schema: Schema, rows: Rows, donors: Rows, name: str | None) -> None:
    """Overwrite a column with the donors'. A reading takes its uncertainty with it, and a date all its parts."""
    numeric = [place for place, column in enumerate(schema.numeric) if column.column == name]
    categorical = [place for place, column in enumerate(schema.categorical) if column.name == name]
    rows.numbers[:, numeric] = donors.numbers[:, numeric]
    rows.codes[:, categorical] = donors.codes[:, categorical]
    if rows.deviations is not None and donors.deviations is not None:
        rows.deviations[:, numeric] = donors.deviations[:, numeric]
    if rows.covariances is not None and donors.covariances is not None:
        rows.covariances[:, numeric, :] = rows.covariances[:, :, numeric] = 0
        rows.covariances[:, numeric, numeric] = donors.covariances[:, numeric, numeric]
