"""What a method provides: its fitting steps, its cost, and a fitted predictor."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.site import Site
from hedgerow.outcomes.task import Task
from hedgerow.settings import method_named
from hedgerow.settings.methods import loading
from hedgerow.storage.records import Booleans, Floats

Predict = Callable[[Rows], list[Floats]]


class Predictor:
    """The base of a fitted model. A subclass is a stored `record`, so it holds only arrays and plain values.

    A classifier defines `probabilities`, and a model of another kind of outcome defines `predict`.

    Examples
    --------
    >>> import numpy as np
    >>> from hedgerow.extend import record
    >>> @record(stored="example.Guess")
    ... class Guess(Predictor):
    ...     shares: np.ndarray
    ...     def probabilities(self, schema, rows):
    ...         return [np.tile(self.shares, (len(rows), 1))]
    >>> Guess(np.array([0.25, 0.75])).predict(None, range(1))
    [array([[0.25, 0.75]])]
    """

    description: str

    def predict(self, schema: Schema, rows: Rows) -> list[Floats]:
        """An array for each target, with an entry for each row, in the form that the kind of outcome reads."""
        return self.probabilities(schema, rows)

    def probabilities(self, schema: Schema, rows: Rows) -> list[Floats]:
        """For each target, calibrated probabilities of shape (rows, classes)."""
        raise NotImplementedError

    def describe(self) -> str:
        """What was fitted, in sentences for the report's methods paragraph. By default, the field `description`."""
        return self.description


class BaselinePredictor(Predictor):
    """A predictor that other methods are compared with. It was fitted in `exchanges` sums."""

    exchanges: int
    converged: bool

    def column_weights(self, schema: Schema) -> dict[str, float]:
        """How much it relies on each column, which decides the columns of a wide table that importance tries."""
        raise NotImplementedError


class Learner(Protocol):
    """The module that a `Method` names."""

    def fit(self, site: Site, task: Task, settings: Any, trainings: list[Booleans]) -> list[Predictor]:
        """One predictor for each mask, which uses the labels of those rows alone and is the same at every site."""

    def cost(self, schema: Schema, settings: Any, fits: int) -> Cost:
        """The cost of that many fits. It raises `BadInput` for a table that the method cannot take."""


class Fitting(NamedTuple):
    """The fits of one run, which may need one more exchange before the first of them can be saved.

    Attributes
    ----------
    predictors
        The predictor of all the labels, and then that of each fold.
    finish
        Gives the predictor to save and keys of the metrics. Its exchange shares the round of the held-out scores.
    """

    predictors: list[Predictor]
    finish: Callable[[], tuple[Predictor, dict[str, Any]]]


def learner_of(method: str) -> Learner:
    """Import a method. This also makes its records known, as they must be before its model is unpacked."""
    module = method_named(method).module
    with loading(method, module):
        return cast(Learner, import_module(module))
