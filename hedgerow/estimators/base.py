"""What the estimators share: their parameters, running the embedded engine on `X` and `y`, and reading new rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from inspect import Parameter, Signature, cleandoc
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from hedgerow import run_folder
from hedgerow.data.codebook import inlined
from hedgerow.data.encoding import Rows
from hedgerow.data.rows import rows_of
from hedgerow.engines.embedded import train
from hedgerow.errors import BadInput, suggestion
from hedgerow.estimators import inputs
from hedgerow.estimators.targets import Targets
from hedgerow.models.input_warnings import table_warnings
from hedgerow.models.model import log_warnings
from hedgerow.settings import method_named, resolve
from hedgerow.storage.records import AnyArray, Floats

# The settings that are no parameters: the class and `y` decide some, and the others are about files and networks.
_NOT_PARAMETERS = (
    *("method", "outcome", "family", "target", "event", "censored", "keep_rare_classes"),
    *("weight", "weights", "entry", "competing", "score"),
    *("columns", "sheet", "site_column", "timeout", "checkpoint_seconds"),
)
_OPTIONS_IN_PYTHON = (
    "In Python, an option of the command is the parameter of the same name: --missing chol=0 is "
    "missing=['chol=0'], and --set site-effects=none is site_effects='none'."
)
_SHARED_ATTRIBUTES = """\
model_
    The joint model, as `hedgerow.load` returns it. The estimator's own methods use it.
site_models_
    The model adapted to each site, by the site's name, as `hedgerow.load(path, site)` returns it.
metrics_
    What `metrics.json` holds. It has scores only if `folds` is set.
n_features_in_, feature_names_in_
    The number of X's columns and, if it had them, their names.
"""


class FederatedEstimator(BaseEstimator):  # type: ignore[misc]
    """The base of a method as a scikit-learn estimator.

    A subclass is decorated by `with_settings_of`, and says in `_targets_of` which kind of outcome `y` holds.
    """

    _method: ClassVar[str]

    def fit(self, X: Any, y: Any, sites: Any = None) -> Self:
        """Train across simulated sites.

        Parameters
        ----------
        X
            An array or a DataFrame of shape (rows, columns). It may hold text and missing cells.
        y
            The labels, of shape (rows,) or (rows, targets). None or NaN means unlabelled.
        sites
            Each row's site, or a number of sites to deal the rows out to. By default, there is one site.

        Returns
        -------
        The estimator itself.

        Raises
        ------
        BadInput
            If a parameter, `X` or `y` is not in order, or if the data check finds a fault that would falsify the fit.
        """
        return self._fit(X, y, sites)

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write a run folder, which `hedgerow.load`, `hedgerow predict` and `hedgerow evaluate` read.

        It warns of a class under the floor, which the saved model names.

        Parameters
        ----------
        path
            The folder. After a fit across several sites, `PATH.sites/` holds their adaptations, which are as private as
            their rows.
        overwrite
            Whether to replace a run that is already there.

        Raises
        ------
        BadInput
            If the folder exists and may not be replaced.
        """
        check_is_fitted(self, "model_")
        log_warnings(self._targets.warnings_on_saving(self.model_))
        run_folder.save(self.model_, self.metrics_, Path(path), overwrite, self._adaptations)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _targets_of(self, y: Any) -> Targets:
        """Choose how `y` is read, and how predictions are given back."""
        raise NotImplementedError

    def _fit(self, X: Any, y: Any, sites: Any, covariances: Any = None, sample_weight: Any = None) -> Self:
        if y is None and method_named(self._method).settings.needs_target:
            raise BadInput(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        features = inputs.as_frame(X, least_rows=2)
        validate_data(self, X if isinstance(X, pd.DataFrame) else features.to_numpy(), skip_check_array=True)
        targets = self._targets_of(y)
        labels = features[[]] if y is None else targets.labels(y, features)
        codebook = self.get_params().get("codebook")
        if codebook:
            labels = inputs.named_by_codebook(labels, codebook)

        with explaining_options():
            weights = inputs.as_weights(sample_weight, features, taken=[*features.columns, *labels.columns])
            config = self._config(features, labels, targets, list(weights.columns))
        if isinstance(sites, int | np.integer):
            config["sites"], sites = int(sites), None
        frame, places = pd.concat([features, labels, weights], axis=1), inputs.rows_by_site(sites, len(features))
        if sample_weight is not None:  # to scikit-learn, a row of no weight is not there
            counted = np.where(weights.iloc[:, 0] > 0, np.arange(len(frame)), -1)
            places = {name: own[own >= 0] for name, rows in places.items() if (own := counted[rows]).max() >= 0}
        stated = inputs.as_covariances(covariances, features)
        with explaining_options():
            run = train(
                {name: frame.iloc[rows] for name, rows in places.items()},
                config,
                {name: replace(stated, matrices=stated.matrices[rows]) for name, rows in places.items() if stated},
            )

        self.model_, self.metrics_, self.site_models_ = run.model, run.metrics, run.site_models
        self._adaptations, self._names, self._targets = run.adaptations, list(features.columns), targets
        self.__dict__.update(targets.learn(run.model, labels))
        log_warnings(run.metrics["warnings"])
        return self

    def _config(
        self, features: pd.DataFrame, labels: pd.DataFrame, targets: Targets, weight: list[str]
    ) -> dict[str, Any]:
        """Turn the parameters, and what the tables say of their columns, into a run's keys."""
        config = {key: inputs.plain(value) for key, value in inlined(self.get_params()).items()}
        state = config.pop("random_state")
        if state is not None:
            if config["seed"] is not None:
                raise BadInput("random_state is another name for seed. Set one of them.")
            config["seed"] = int(state.randint(2**31)) if isinstance(state, np.random.RandomState) else state
        if isinstance(config.get("positive"), bool):
            config["positive"] = str(config["positive"])
        config |= {"method": self._method, "keep-rare-classes": True, **targets.keys(labels)}
        config["weight"] = weight[0] if weight else None
        settings = resolve(config)
        if not settings.codebook:
            declared = [name for name, column in features.items() if isinstance(column.dtype, pd.CategoricalDtype)]
            config["categorical"] = [*settings.categorical, *declared]
        if not hasattr(self, "feature_names_in_"):  # so that the saved model reads arrays too
            config["columns"] = [*features.columns, *labels.columns, *weight]
        return config

    def _values(self, X: Any, covariances: Any = None) -> list[Floats]:
        """Each target's predictions, as its kind of outcome holds them."""
        rows = self._rows(X, covariances)
        values, inspection = self.model_.inspected(rows)
        log_warnings(inspection.warnings)
        return values

    def _rows(self, X: Any, covariances: Any = None) -> Rows:
        """Read new rows as the training rows were read. Columns are matched by name if both had names."""
        check_is_fitted(self, "model_")
        features = inputs.as_frame(X)
        if not (inputs.has_names(X) and hasattr(self, "feature_names_in_")):
            if features.shape[1] != self.n_features_in_:
                raise BadInput(
                    f"X has {features.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            features = features.set_axis(self._names, axis=1)
        stated = inputs.as_covariances(covariances, features)
        with explaining_options():
            table = self.model_.table(features, covariances=stated)
            rows = rows_of(self.model_.schema, table)
        log_warnings(table_warnings(self.model_.schema, table))
        return rows

    def _predict(self, X: Any, covariances: Any = None) -> AnyArray:
        values = self._values(X, covariances)
        return self._targets.predictions(self.model_, values)

    def _score(self, X: Any, y: Any, sample_weight: Any) -> float:
        check_consistent_length(X, y, sample_weight)
        values = self._values(X)
        return self._targets.score(self.model_, values, y, sample_weight)


@contextmanager
def explaining_options() -> Iterator[None]:
    """The engine words its refusals for the command, so tell a caller in Python how to follow them."""
    try:
        yield
    except BadInput as error:
        error.add_note(_OPTIONS_IN_PYTHON)
        raise


class OwnParameter(NamedTuple):
    """A parameter of an estimator that is not one of its method's settings, or that means something else there."""

    default: Any
    description: str


Estimator = TypeVar("Estimator", bound=FederatedEstimator)


def with_settings_of(
    method: str, unused: tuple[str, ...] = (), **own: OwnParameter
) -> Callable[[type[Estimator]], type[Estimator]]:
    """Give an estimator class a keyword parameter for each of a method's settings, and document them.

    Parameters
    ----------
    method
        The method that the estimator runs.
    unused
        The settings that do not apply to its outcome.
    own
        Its further parameters.

    Returns
    -------
    A decorator. It writes the class's `__init__`, and adds the parameters and the attributes that every estimator has
    to the section "Attributes" of its docstring.
    """
    # None leaves a setting to its preset.
    parameters = own | {
        name: OwnParameter(None, field.description or "")
        for name, field in method_named(method).settings.model_fields.items()
        if name not in _NOT_PARAMETERS + unused
    }
    # Callers of scikit-learn validate for themselves, so nothing is scored.
    parameters["folds"] = parameters["folds"]._replace(default=0)
    parameters["random_state"] = OwnParameter(None, "As `seed`.")
    defaults = {name: parameter.default for name, parameter in parameters.items()}

    def __init__(self: Estimator, **given: Any) -> None:
        for name in given:
            if name not in defaults:
                raise TypeError(f"{type(self).__name__} has no parameter {name!r}.{suggestion(name, defaults)}")
        self.__dict__.update(defaults | given)

    # scikit-learn finds an estimator's parameters in its signature.
    keywords = [Parameter(name, Parameter.KEYWORD_ONLY, default=value) for name, value in defaults.items()]
    vars(__init__)["__signature__"] = Signature([Parameter("self", Parameter.POSITIONAL_OR_KEYWORD), *keywords])
    described = "".join(f"{name}\n    {parameter.description}\n" for name, parameter in parameters.items())
    heading = "Attributes\n----------\n"
    sections = f"Parameters\n----------\n{described}\n{heading}{_SHARED_ATTRIBUTES}"

    def declare(cls: type[Estimator]) -> type[Estimator]:
        cls._method = method
        cls.__init__ = __init__  # type: ignore[method-assign,assignment]
        cls.__doc__ = cleandoc(cls.__doc__ or "").replace(heading, sections)
        return cls

    return declare
