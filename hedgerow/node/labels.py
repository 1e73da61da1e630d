"""Predicted labels for a site's unlabelled rows, which stay at the site."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from hedgerow.data.read import read_cells
from hedgerow.data.rows import rows_of
from hedgerow.data.table import Table
from hedgerow.data.writing import write_csv
from hedgerow.models.model import Model
from hedgerow.models.predictions import beside, beside_parts, prediction_columns
from hedgerow.outcomes import kind_of

ROW = "source_row"
_PART_CELLS = 2_000_000


def predicted_labels(model: Model, table: Table) -> pd.DataFrame:
    """The rows that lack any label, each with its number in the source and its prediction columns."""
    return pd.concat(_parts(model, _unlabelled(model, table)), ignore_index=True)


def write_labels(model: Model, table: Table, path: Path) -> None:
    """Write `predicted_labels`, if there are any, without holding them all."""
    if len(unlabelled := _unlabelled(model, table)):
        write_csv(_parts(model, unlabelled), path)


def _unlabelled(model: Model, table: Table) -> Table:
    empty = [~table.filled(name) for target in model.schema.targets for name in target.columns]
    rows = np.flatnonzero(np.any(empty, axis=0))
    return table.take(rows[np.argsort(table.positions[rows])])


def _parts(model: Model, table: Table) -> Iterator[pd.DataFrame]:
    source, settings = table.source, table.settings
    count = 1 + len(table) * len(table.columns) // _PART_CELLS
    chunks = [table.take(rows) for rows in np.array_split(np.arange(len(table)), count)]
    if settings.sites or settings.labelled < 1:
        # An experiment's source has the labels that were hidden, and each of its sites would read it again.
        for chunk in chunks:
            yield beside(pd.concat([chunk[key] for key in chunk.columns], axis=1), _predictions(model, chunk))
    elif isinstance(source, pd.DataFrame):
        for chunk in chunks:
            yield beside(source.take(chunk.positions), _predictions(model, chunk))
    else:
        cells = read_cells(source, settings.columns, settings.target, table.conventions)
        yield from beside_parts(cells, pd.concat(_predictions(model, chunk) for chunk in chunks))


def _predictions(model: Model, table: Table) -> pd.DataFrame:
    schema = model.schema
    blank = [kind_of(schema).blank(target, 0) for target in schema.targets]
    found = model.predictor.predict(schema, rows_of(schema, table)) if len(table) else blank
    added = prediction_columns(schema, found, model.settings.threshold)
    return added.assign(**{ROW: table.positions + 1}).set_axis(table.positions)
