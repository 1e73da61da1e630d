"""Predicted labels for a site's unlabelled rows, which stay at the site."""

from pathlib import Path

import numpy as np
import pandas as pd

from hedgerow.data.conform import labels_of, rows_of
from hedgerow.data.table import Table
from hedgerow.data.writing import write_csv
from hedgerow.models.model import Model


def predicted_labels(model: Model, table: Table) -> pd.DataFrame:
    """The rows that lack a label, with a predicted class and a confidence."""
    table = table.take(np.flatnonzero((labels_of(model.schema, table) < 0).any(axis=1)))
    frame = pd.DataFrame({"row": table.positions + 1})
    found = model.predictor.probabilities(model.schema, rows_of(model.schema, table)) if len(table) else []
    for target, values in zip(model.schema.targets, found, strict=False):
        frame[f"{target.name}_predicted"] = np.array(target.classes)[values.argmax(axis=1)]
        frame[f"{target.name}_confidence"] = values.max(axis=1)
    return frame


def write_labels(model: Model, table: Table, path: Path) -> None:
    if len(frame := predicted_labels(model, table)):
        write_csv(frame, path)
