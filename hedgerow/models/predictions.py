"""Predictions as the columns that are written beside the user's rows."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from hedgerow.data.cells import name_key
from hedgerow.data.schema import Schema
from hedgerow.outcomes import kind_of
from hedgerow.storage.records import AnyArray, Floats

FLAG = "input_warning"


def prediction_columns(
    schema: Schema, values: Sequence[Floats], threshold: float | None, all_classes: bool = False
) -> pd.DataFrame:
    """Turns each target's predictions into its columns, and puts those side by side."""
    columns: dict[str, AnyArray] = {}
    for target, own in zip(schema.targets, values, strict=True):
        columns |= kind_of(schema).prediction_columns(target, own, threshold, all_classes)
    return pd.DataFrame(columns)


def beside(cells: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    """The user's columns, then ours. One of theirs that has one of our names is kept, as `NAME (input)`."""
    ours = set(map(name_key, added.columns))
    taken = ours | set(map(name_key, cells.columns))
    names = []
    for name in cells.columns:
        if name_key(name) in ours:
            while name_key(name) in taken:
                name = f"{name} (input)"
        names.append(name)
    return pd.concat([cells.set_axis(names, axis=1), added.set_axis(cells.index)], axis=1)


def beside_parts(parts: Iterable[pd.DataFrame], added: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """`beside`, for a file that arrives in parts. The index of `added` says which of its rows are wanted."""
    start = 0
    for part in parts:
        own = added.loc[start : start + len(part) - 1]
        yield beside(part.take(own.index.to_numpy() - start), own)
        start += len(part)


def side_by_side(labels: Sequence[AnyArray]) -> AnyArray:
    """One target's labels, or a column for each of several. Numbers beside text stay numbers."""
    if len(labels) == 1:
        return labels[0]
    return np.stack(labels, axis=1, dtype=object if len({column.dtype.kind for column in labels}) > 1 else None)
