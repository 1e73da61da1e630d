"""What a method provides: its fitting steps, its cost, and a fitted predictor."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast, runtime_checkable

from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema
from hedgerow.exchange.cost import Cost
from hedgerow.exchange.site import Site
from hedgerow.outcomes.task import Task
from hedgerow.regression.estimates import Estimates
from hedgerow.settings import method_named
from hedgerow.settings.methods import loading
from hedgerow.storage.records import Booleans, Floats, record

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
        """Give an array for each target, with an entry for each row, in the form that the kind of outcome reads."""
        return self.probabilities(schema, rows)

    def probabilities(self, schema: Schema, rows: Rows) -> list[Floats]:
        """Give each target's calibrated probabilities, of shape (rows, classes)."""
        raise NotImplementedError

    def describe(self) -> str:
        """Say what was fitted, for the report's methods paragraph. By default, that is the field `description`."""
        return self.description


class BaselinePredictor(Predictor):
    """The base of a predictor that other methods are compared with.

    Attributes
    ----------
    exchanges, converged
        How many sums the fit took, and whether it converged in them.
    """

    exchanges: int
    converged: bool

    def column_weights(self, schema: Schema) -> dict[str, float]:
        """Say how much it relies on each column. Of a wide table, importance tries only the heaviest columns."""
        raise NotImplementedError


class Learner(Protocol):
    """The module that a `Method` names. Its `settings` are an instance of that method's own class."""

    def fit(self, site: Site, task: Task, settings: Any, trainings: list[Booleans]) -> list[Predictor]:
        """Fit one predictor for each mask, which uses the labels of those rows alone and is the same at every site."""

    def cost(self, schema: Schema, settings: Any, fits: int) -> Cost:
        """Forecast the cost of that many fits. It raises `BadInput` for a table that the method cannot take."""


@record
class FinalFit:
    """The `predictor` to save and, if the run estimates effects, each target's `estimates` and their `warnings`."""

    predictor: Predictor
    estimates: dict[str, Estimates] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


class Fitting(NamedTuple):
    """The fits of one run, which may need one more exchange before the first of them can be saved.

    Attributes
    ----------
    predictors
        The predictor of all the labels, and then that of each fold.
    finish
        Completes the first. Its exchange shares the round of the held-out scores.
    linear, labelled_only
        From a `Leader`: each fold's linear baseline, and its fit without the unlabelled rows.
    """

    predictors: list[Predictor]
    finish: Callable[[], FinalFit]
    linear: Sequence[BaselinePredictor] = ()
    labelled_only: Sequence[Predictor] = ()


@runtime_checkable
class Leader(Protocol):
    """A `Learner` that can fit its folds' baselines from its own sums of the labels, so that they need no others."""

    def leads_baselines(self, schema: Schema, settings: Any) -> bool:
        """Say whether it does so in a run that has folds."""

    def fit_with_baselines(
        self, site: Site, task: Task, settings: Any, trainings: list[Booleans], labelled_only: Task | None
    ) -> Fitting:
        """Do as `fit` for every row and then each fold, and fit the baselines unless the settings turn them off.

        `labelled_only` is the task without its unlabelled rows, if the method is to be fitted to that too.
        """


def learner_of(method: str) -> Learner:
    """Import a method's module. This also makes its records known, as they must be before its model is unpacked.

    Raises
    ------
    BadInput
        If no such method is installed, or if its package fails to import.
    """
    module = method_named(method).module
    with loading(method, module):
        return cast(Learner, import_module(module))


def journal_revision(method: str) -> str:
    """Digest the source of Hedgerow and of the method, since a journal follows their functions' names and order."""
    learner_of(method)  # refuses a package that cannot be imported
    return _source_digest(frozenset({"hedgerow", method_named(method).module.partition(".")[0]}))


@cache
def _source_digest(packages: frozenset[str]) -> str:
    digest = hashlib.sha256()
    for module in map(import_module, sorted(packages)):
        files = {path for folder in getattr(module, "__path__", ()) for path in Path(folder).rglob("*.py")}
        for path in sorted(files) or [Path(str(module.__file__))]:
            digest.update(path.read_bytes())
    return digest.hexdigest()
