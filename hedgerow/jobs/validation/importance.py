"""Which columns matter: the rise in held-out Brier score when one is shuffled among the rows of its site."""

from collections.abc import Sequence

import numpy as np

from hedgerow.data.encoding import Rows, input_columns
from hedgerow.data.schema import Schema
from hedgerow.jobs.validation.folds import Folds
from hedgerow.jobs.validation.scoring import CHUNK_CELLS, ScoredRows
from hedgerow.models.base import Predict
from hedgerow.models.glm.fit import LogisticFits
from hedgerow.numerics.intervals import BLOCKS, ratio, symmetric_interval
from hedgerow.outcomes.classes.scores import Json, plain, plain_interval
from hedgerow.outcomes.classes.tally import brier_scores, sum_by
from hedgerow.outcomes.task import UNLABELLED
from hedgerow.storage.records import Floats, Integers, record

MOST_COLUMNS = 60
PREDICTIONS = 12_000  # over the whole network, which bounds the cost whatever the table's size


@record
class Shuffles:
    """Sums by block."""

    rows: Integers  # (targets, blocks)
    rises: Floats  # (targets, columns, blocks)


def choose_columns(schema: Schema, logistic: LogisticFits | None) -> list[str]:
    """Every column or, of a wide table, those with the largest logistic coefficients."""
    if len(schema.columns) <= MOST_COLUMNS:
        return schema.columns
    if logistic is None:
        return []
    sizes = sum((search.best[:-1] ** 2).sum(axis=1) for search in logistic.searches[0])
    sources = {column.name: column.column for column in schema.numeric}
    totals = dict.fromkeys(schema.columns, 0.0)
    for name, size in zip(input_columns(schema), np.asarray(sizes), strict=True):
        totals[sources.get(name, name)] += float(size)
    return sorted(totals, key=lambda name: -round(totals[name], 9))[:MOST_COLUMNS]


def shuffle_columns(
    sample: ScoredRows, columns: list[str], folds: Folds, models: Sequence[Predict], generator: np.random.Generator
) -> Shuffles:
    task, labels = sample.task, sample.task.labels[sample.rows]
    donors = task.rows[generator.integers(max(len(task.rows), 1), size=len(labels))]

    def scores_without(names: list[str | None]) -> Floats:
        """Brier scores as (targets, names, rows). Several copies of the sample share one call of each model."""
        places = np.tile(sample.rows, len(names))
        rows = task.rows[places]
        for copy, name in enumerate(names):
            _replace_column(task.schema, rows[copy * len(labels) : (copy + 1) * len(labels)], donors, name)
        answers = zip(folds.predict(task.schema, models, rows, places), task.labels[places].T, strict=True)
        return np.array([brier_scores(given, truth).reshape(len(names), len(labels)) for given, truth in answers])

    cells = donors.codes.size + (donors.numbers if donors.covariances is None else donors.covariances).size
    names, batch = [None, *columns], max(CHUNK_CELLS // max(cells, 1), 1)
    scores = np.hstack([scores_without(names[start : start + batch]) for start in range(0, len(names), batch)])
    counts, rises = [], []
    for known, (intact, *shuffled) in zip(labels.T != UNLABELLED, scores, strict=True):
        counts.append(np.bincount(sample.blocks[known], minlength=BLOCKS))
        rises.append([sum_by(sample.blocks[known], (each - intact)[known], BLOCKS) for each in shuffled])
    return Shuffles(np.array(counts), np.array(rises))


def rank_columns(schema: Schema, columns: list[str], total: Shuffles, group_size: float) -> Json:
    ranked = {}
    for target, rows, rises in zip(schema.targets, total.rows, total.rises, strict=True):
        estimates = {
            name: ratio(rise, rows, group_size) for name, rise in zip(columns, rises, strict=True) if rows.any()
        }
        entries = [
            {"column": name, "brier_rise": plain(rise.value), "interval": plain_interval(symmetric_interval(rise))}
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
