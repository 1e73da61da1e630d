"""What every fitted method can do."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.exchange.site import Site
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans, Floats

Predict = Callable[[Rows], list[Floats]]


class Predictor(Protocol):
    """A record, importable from `hedgerow.models.<method>`."""

    def probabilities(self, schema: Schema, rows: Rows) -> list[Floats]:
        """Calibrated class probabilities, one array for each target."""

    def describe(self) -> str:
        """What was fitted, for the report's methods paragraph."""


class Cost(NamedTuple):
    """What a method expects to need, known from the schema alone."""

    rounds: int
    bytes_per_site: int
    largest_message: int


class Method(Protocol):
    """The module `hedgerow.methods.<name>`."""

    def fit(self, site: Site, task: Task, settings: Any, trainings: list[Booleans]) -> list[Predictor]:
        """One predictor for each mask, which uses the labels of those rows alone and is the same at every site."""

    def cost(self, schema: Schema, settings: Any, fits: int) -> Cost:
        """The cost of that many fits, unmasked."""


def method_named(name: str) -> Method:
    """Import a method only when it runs, so that no other pays for its libraries."""
    return cast(Method, import_module(f"hedgerow.models.{name}.fit"))
