"""A trained model: all that is needed to predict from a raw file."""

import hashlib
import logging
from collections.abc import Iterable, Iterator
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from hedgerow.data.cells import name_key
from hedgerow.data.encoding import Rows
from hedgerow.data.notation import Conventions
from hedgerow.data.read import read_cells
from hedgerow.data.rows import rows_of
from hedgerow.data.schema import Schema
from hedgerow.data.table import Covariances, Source, Table, load_table
from hedgerow.errors import BadInput
from hedgerow.models.base import Predictor
from hedgerow.models.input_warnings import Inspection, inspect
from hedgerow.models.predictions import FLAG, prediction_columns, side_by_side
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.classes.kind import class_values
from hedgerow.settings import Settings, restore
from hedgerow.storage.records import AnyArray, Floats, pack, record

# The keys that say how to read and score a table, as against how to train.
_READING_KEYS = ("target", "ignore", "missing", "recode", "sd-suffix", "columns", "date-order", "decimal-mark", "sheet")
_SCORING_KEYS = ("method", "outcome", "seed", "group", "positive", "threshold")


@record(stored="Model")
class Model:
    """`config` holds every setting of the run, and `model_id` is a digest of what decides the predictions."""

    schema: Schema
    predictor: Predictor
    config: dict[str, Any]
    model_id: str

    @classmethod
    def fitted(cls, schema: Schema, predictor: Predictor, settings: Settings) -> "Model":
        decisive = pack((schema, predictor, settings.missing, settings.recode, settings.threshold))
        return cls(schema, predictor, settings.as_config(), hashlib.sha256(decisive).hexdigest()[:16])

    @cached_property
    def settings(self) -> Settings:
        return restore(self.config)

    @property
    def evaluation_config(self) -> dict[str, Any]:
        """The saved keys that a run needs in order to score this model."""
        return {key: self.config.get(key) for key in (*_READING_KEYS, *_SCORING_KEYS)}

    def predict(self, source: Source | AnyArray) -> AnyArray:
        """Each row's class, with a column for each target if there are several."""
        found = zip(self.schema.targets, self._guarded(source)[0], strict=True)
        return side_by_side([kind_of(self.schema).predicted(t, values, self.settings.threshold) for t, values in found])

    def predict_proba(self, source: Source | AnyArray) -> Floats | list[Floats]:
        """Each row's probabilities in the order of `classes`, in a list by target if there are several."""
        found = self._guarded(source)[0]
        return found[0] if len(found) == 1 else found

    def predict_table(self, source: Source | AnyArray, all_classes: bool = False) -> pd.DataFrame:
        """The columns that `hedgerow predict` adds, with a DataFrame's own index."""
        found, inspection = self._guarded(source)
        added = prediction_columns(self.schema, found, self.settings.threshold, all_classes)
        added[FLAG] = inspection.flags
        return added.set_axis(source.index) if isinstance(source, pd.DataFrame) else added

    @property
    def classes(self) -> dict[str, AnyArray]:
        """Each target's classes."""
        return {target.name: class_values(target) for target in self.schema.targets}

    @property
    def takes_threshold(self) -> bool:
        """Whether a threshold decides any of its predictions."""
        return bool(kind_of(self.schema).decision_rule(self.schema, None))

    def probabilities(self, source: Source) -> dict[str, Floats]:
        """For each target, a row of class probabilities for each row. Nothing is inspected."""
        found = self.predictor.predict(self.schema, rows_of(self.schema, self.table(source)))
        return {target.name: values for target, values in zip(self.schema.targets, found, strict=True)}

    def table(self, source: Source, settings: Settings | None = None, covariances: Covariances | None = None) -> Table:
        """Read a file or a DataFrame as the training files were read. It may lack the targets, and hold any extras."""
        settings = settings or self.settings
        if isinstance(source, pd.DataFrame):
            header = list(map(str, source.columns))
        else:
            header = list(next(cells_of(source, settings)).columns)
            if settings.columns:
                settings = settings.model_copy(update={"columns": tuple(filter(None, header))})
        numeric = {name_key(column.column) for column in self.schema.numeric}
        return load_table(source, settings, [name for name in header if name_key(name) not in numeric], covariances)

    def inspected(self, rows: Rows) -> tuple[list[Floats], Inspection]:
        """The rows' probabilities, and what is amiss with the rows."""
        if not self.schema.targets:
            raise BadInput("This model was trained without a target, so it cannot predict. Use `hedgerow embed`.")
        return self.predictor.predict(self.schema, rows), inspect(self.schema, rows)

    def _guarded(self, source: Source | AnyArray) -> tuple[list[Floats], Inspection]:
        table = self.table(self._named(source) if isinstance(source, np.ndarray) else source)
        found, inspection = self.inspected(rows_of(self.schema, table))
        log_warnings(inspection.warnings)
        return found, inspection

    def _named(self, array: AnyArray) -> pd.DataFrame:
        targets = set(map(name_key, self.settings.target))
        names = [name for name in self.settings.columns if name_key(name) not in targets]
        if array.shape[1:] != (len(names),):
            way_out = f"or an array of {len(names)} columns" if names else "since this model finds its columns by name"
            raise BadInput(f"An array of shape {array.shape} does not fit. Give a DataFrame, {way_out}.")
        return pd.DataFrame(array, columns=names)


def cells_of(path: str | PathLike[str], settings: Settings) -> Iterator[pd.DataFrame]:
    """A file's rows as they were typed, in parts."""
    return read_cells(path, settings.columns, settings.target, Conventions(sheet=settings.sheet))


def log_warnings(warnings: Iterable[str]) -> None:
    """Python shows these on standard error, unless the `hedgerow` logger is told otherwise."""
    for warning in warnings:
        logging.getLogger("hedgerow").warning(warning)
