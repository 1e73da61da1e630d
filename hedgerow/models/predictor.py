"""What every fitted method can do."""

from typing import Protocol

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.records import Floats


class Predictor(Protocol):
    """A record, importable from `hedgerow.models.<method>`."""

    def probabilities(self, schema: Schema, rows: Rows) -> list[Floats]:
        """Calibrated class probabilities, one array for each target."""

    def describe(self) -> str:
        """What was fitted, for the report's methods paragraph."""
