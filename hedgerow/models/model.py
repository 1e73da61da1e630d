"""A trained model: all that is needed to predict from a raw file."""

import hashlib
from functools import cached_property
from importlib import import_module
from typing import Any

from hedgerow.data.conform import rows_of
from hedgerow.data.schema import Schema
from hedgerow.data.table import Covariances, Source, Table, load_table
from hedgerow.models.predictor import Predictor
from hedgerow.records import Floats, pack, record
from hedgerow.settings import Settings, resolve, settings_class

# The keys that say how to read and score a table, as against how to train.
_READING_KEYS = ("target", "ignore", "missing", "recode", "sd-suffix", "columns", "date-order", "decimal-mark", "sheet")
_SCORING_KEYS = ("method", "seed", "group", "positive", "threshold")


@record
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
        return resolve(self.config)

    @property
    def evaluation_config(self) -> dict[str, Any]:
        """The saved keys that a run needs in order to score this model."""
        return {key: self.config.get(key) for key in (*_READING_KEYS, *_SCORING_KEYS)}

    def table(self, source: Source, settings: Settings | None = None, covariances: Covariances | None = None) -> Table:
        """Read a file or a DataFrame as the training files were read."""
        categories = [column.name for column in self.schema.categorical]
        return load_table(source, settings or self.settings, categories, covariances)

    def probabilities(self, source: Source) -> dict[str, Floats]:
        """For each target, a row of class probabilities for each row."""
        found = self.predictor.probabilities(self.schema, rows_of(self.schema, self.table(source)))
        return {target.name: values for target, values in zip(self.schema.targets, found, strict=True)}


def import_records(method: str) -> None:
    """Make a method's records known, before its model is unpacked."""
    settings_class(method)
    import_module(f"hedgerow.models.{method}")
