"""Which columns matter: the rise in held-out loss when one is shuffled among the rows of its site."""

from collections.abc import Iterable, Sequence

import numpy as np

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.disclosure.tables import is_small
from hedgerow.jobs.validation.folds import Folds
from hedgerow.jobs.validation.scoring import CHUNK_CELLS, ScoredRows
from hedgerow.models.base import BaselinePredictor, Predict
from hedgerow.numerics.intervals import BLOCKS, Json, plain, plain_interval, ratio, symmetric_interval
from hedgerow.numerics.sums import sum_by
from hedgerow.outcomes import kind_of
from hedgerow.storage.records import Floats, Integers, record

MOST_COLUMNS = 60
PREDICTIONS = 12_000  # over the whole network, which bounds the cost whatever the table's size


@record
class Shuffles:
    """Sums by block."""

    rows: Integers  # (targets, blocks)
    rises: Floats  # (targets, columns, blocks)


def choose_columns(schema: Schema, baselines: Iterable[list[BaselinePredictor]]) -> list[str]:
    """Every column or, of a wide table, those that the first baseline relies on most."""
    if len(schema.columns) <= MOST_COLUMNS:
        return schema.columns
    weights = next((folds[0].column_weights(schema) for folds in baselines), {})
    return sorted(weights, key=lambda name: -round(weights[name], 9))[:MOST_COLUMNS]


def shuffle_columns(
    sample: ScoredRows, columns: list[str], folds: Folds, models: Sequence[Predict], generator: np.random.Generator
) -> Shuffles:
    task, size, loss = sample.task, len(sample.rows), kind_of(sample.task.schema).loss
    donors = task.rows[generator.integers(max(len(task.rows), 1), size=size)]

    def scores_without(names: list[str | None]) -> Floats:
        """Losses as (targets, names, rows). Several copies of the sample share one call of each model."""
        places = np.tile(sample.rows, len(names))
        rows = task.rows[places]
        for copy, name in enumerate(names):
            _replace_column(task.schema, rows[copy * size : (copy + 1) * size], donors, name)
        answers = zip(folds.predict(task.schema, models, rows, places), task.labels[places].swapaxes(0, 1), strict=True)
        return np.array([loss(given, truth).reshape(len(names), size) for given, truth in answers])

    cells = donors.codes.size + (donors.numbers if donors.covariances is None else donors.covariances).size
    names, batch = [None, *columns], max(CHUNK_CELLS // max(cells, 1), 1)
    scores = np.hstack([scores_without(names[start : start + batch]) for start in range(0, len(names), batch)])
    counts, rises = [], []
    for known, (intact, *shuffled) in zip(task.known[sample.rows].T, scores, strict=True):
        counts.append(np.bincount(sample.blocks[known], minlength=BLOCKS))
        rises.append([sum_by(sample.blocks[known], (each - intact)[known], BLOCKS) for each in shuffled])
    return Shuffles(np.array(counts), np.array(rises))


def rank_columns(schema: Schema, columns: list[str], total: Shuffles, group_size: float, floor: int) -> Json:
    ranked: Json = {}
    rise_name = kind_of(schema).rise_name
    for target, rows, rises in zip(schema.targets, total.rows, total.rises, strict=True):
        if is_small(rows.sum() / group_size, floor):
            ranked[target.name] = {"rows": None, "columns": []}
            continue
        estimates = {
            name: ratio(rise, rows, group_size) for name, rise in zip(columns, rises, strict=True) if rows.any()
        }
        entries = [
            {"column": name, rise_name: plain(rise.value), "interval": plain_interval(symmetric_interval(rise))}
            for name, rise in sorted(estimates.items(), key=lambda entry: -round(entry[1].value, 9))
        ]
        ranked[target.name] = {"rows": int(rows.sum()), "columns": entries}
    return ranked


def _replace_column(schema: Schema, rows: Rows, donors: Rows, name: str | None) -> None:
    """In place. A reading takes its uncertainty with it, and a date moves with all its parts."""
    numeric = [place for place, column in enumerate(schema.numeric) if column.column == name]
    categorical = [place for place, column in enumerate(schema.categorical) if column.name == name]
    rows.numbers[:, numeric] = donors.numbers[:, numeric]
    rows.codes[:, categorical] = donors.codes[:, categorical]
    if rows.deviations is not None and donors.deviations is not None:
        rows.deviations[:, numeric] = donors.deviations[:, numeric]
    if rows.covariances is not None and donors.covariances is not None:
        rows.covariances[:, numeric, :] = rows.covariances[:, :, numeric] = 0
        rows.covariances[:, numeric, numeric] = donors.covariances[:, numeric, numeric]
