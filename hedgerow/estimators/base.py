"""What the estimators share."""

from collections.abc import Callable
from dataclasses import replace
from inspect import Parameter, Signature, cleandoc
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from hedgerow import run_folder
from hedgerow.data.cells import value_key
from hedgerow.data.codebook import inlined
from hedgerow.data.encoding import MISSING, Rows
from hedgerow.data.rows import codes_of, rows_of
from hedgerow.data.table import load_table
from hedgerow.engines.embedded import train
from hedgerow.errors import BadInput, suggestion
from hedgerow.estimators import inputs
from hedgerow.models.input_warnings import table_warnings
from hedgerow.models.model import log_warnings
from hedgerow.models.predictions import side_by_side
from hedgerow.outcomes.classes.tally import decide
from hedgerow.settings import method_named, resolve
from hedgerow.storage.records import AnyArray, Floats, Integers

_FOR_FILES_ONLY = (
    "method",
    "outcome",
    "event",
    "censored",
    "keep_rare_classes",
    "target",
    "columns",
    "sheet",
    "site_column",
    "timeout",
    "checkpoint_seconds",
)


class FederatedEstimator(BaseEstimator):  # type: ignore[misc]
    """A method as a scikit-learn estimator.

    Attributes
    ----------
    model_
        The joint model, as `hedgerow.load` returns it. The estimator's own methods use it.
    site_models_
        The model adapted to each site, by the site's name, as `hedgerow.load(path, site)` returns it.
    metrics_
        What `metrics.json` holds. It has scores only if `folds` is set.
    classes_
        Of a classifier: the sorted classes, in a list by target if there are several.
    n_features_in_, feature_names_in_
        The number of X's columns and, if it had them, their names.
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
        """
        return self._fit(X, y, sites)

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write a run folder, which `hedgerow.load`, `hedgerow predict` and `hedgerow evaluate` read.

        After a fit across several sites, `PATH.sites/` holds their adaptations, which are as private as their rows.
        """
        check_is_fitted(self)
        run_folder.save(self.model_, self.metrics_, Path(path), overwrite, self._adaptations)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _fit(self, X: Any, y: Any, sites: Any, covariances: Any = None) -> Self:
        if y is None and method_named(self._method).settings.needs_target:
            raise BadInput(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        features = inputs.as_frame(X, least_rows=2)
        validate_data(self, X if isinstance(X, pd.DataFrame) else features.to_numpy(), skip_check_array=True)
        labels = features[[]] if y is None else self._labels(y, features)
        if codebook := self.get_params().get("codebook"):
            labels = inputs.named_by_codebook(labels, codebook)
        config = self._config(features, labels)
        if isinstance(sites, int | np.integer):
            config["sites"], sites = int(sites), None
        frame, places = pd.concat([features, labels], axis=1), inputs.rows_by_site(sites, len(features))
        stated = inputs.as_covariances(covariances, features)
        run = train(
            {name: frame.iloc[rows] for name, rows in places.items()},
            config,
            {name: replace(stated, matrices=stated.matrices[rows]) for name, rows in places.items() if stated},
        )
        self.model_, self.metrics_ = run.model, run.metrics
        self.site_models_, self._adaptations = run.site_models, run.adaptations
        self._names = list(features.columns)
        self._note_labels(labels)
        log_warnings(run.metrics["warnings"])
        return self

    def _labels(self, y: Any, features: pd.DataFrame) -> pd.DataFrame:
        return inputs.training_labels(y, features)

    def _label_keys(self, labels: pd.DataFrame) -> dict[str, Any]:
        return {"target": list(labels.columns)}

    def _note_labels(self, labels: pd.DataFrame) -> None:
        """Keep what the fitted estimator needs of the labels as they were given."""

    def _config(self, features: pd.DataFrame, labels: pd.DataFrame) -> dict[str, Any]:
        config = {key: inputs.plain(value) for key, value in inlined(self.get_params()).items()}
        if (state := config.pop("random_state")) is not None:
            if config["seed"] is not None:
                raise BadInput("random_state is another name for seed. Set one of them.")
            config["seed"] = int(state.randint(2**31)) if isinstance(state, np.random.RandomState) else state
        if isinstance(config.get("positive"), bool):
            config["positive"] = str(config["positive"])
        config |= {"method": self._method, "keep-rare-classes": True, **self._label_keys(labels)}
        declared = [name for name, column in features.items() if isinstance(column.dtype, pd.CategoricalDtype)]
        settings = resolve(config)
        config["categorical"] = [*settings.categorical, *(() if settings.codebook else declared)]
        if not hasattr(self, "feature_names_in_"):  # so that the saved model reads arrays too
            config["columns"] = [*features.columns, *labels.columns]
        return config

    def _rows(self, X: Any, covariances: Any = None) -> Rows:
        check_is_fitted(self)
        features = inputs.as_frame(X)
        if not (inputs.has_names(X) and hasattr(self, "feature_names_in_")):
            if features.shape[1] != self.n_features_in_:
                raise BadInput(
                    f"X has {features.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            features = features.set_axis(self._names, axis=1)
        table = self.model_.table(features, covariances=inputs.as_covariances(covariances, features))
        rows = rows_of(self.model_.schema, table)
        log_warnings(table_warnings(self.model_.schema, table))
        return rows

    def _values(self, rows: Rows) -> list[Floats]:
        found, inspection = self.model_.inspected(rows)
        log_warnings(inspection.warnings)
        return found


class FederatedClassifier(ClassifierMixin, FederatedEstimator):  # type: ignore[misc]
    """A method as a scikit-learn classifier."""

    def predict(self, X: Any) -> AnyArray:
        """Each row's class, with a column for each target if there are several."""
        return self._predict(self._rows(X))

    def predict_proba(self, X: Any) -> Floats | list[Floats]:
        """Each row's probabilities in the order of `classes_`, in a list by target if there are several."""
        return self._predict_proba(self._rows(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the labelled rows, averaged over the targets."""
        check_consistent_length(X, y, sample_weight)
        chosen = self._choices(self._rows(X))
        targets, weights = self.model_.schema.targets, np.ones(len(y)) if sample_weight is None else sample_weight
        table = load_table(inputs.as_labels(y, [target.name for target in targets]), self.model_.settings)
        accuracies = []
        for target, predicted in zip(targets, chosen, strict=True):
            truth = codes_of(table, target.name, [value_key(name) for name in target.classes])
            if (known := truth != MISSING).any():
                accuracies.append(np.average((predicted == truth)[known], weights=np.asarray(weights)[known]))
        if not accuracies:
            raise BadInput("y holds no label to score.")
        return float(np.mean(accuracies))

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write a run folder, as `FederatedEstimator.save` does, and warn of a class under the floor."""
        check_is_fitted(self)
        floor = self.model_.schema.floor
        log_warnings(
            f"The target {target.name!r} has a class with fewer than {floor} rows, which the saved model names and may "
            "give back. Join rare classes, or train with `hedgerow train`, before you share it."
            for target in self.model_.schema.targets
            if target.counts.min() < floor
        )
        super().save(path, overwrite)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags

    def _labels(self, y: Any, features: pd.DataFrame) -> pd.DataFrame:
        return inputs.as_classes(super()._labels(y, features))

    def _note_labels(self, labels: pd.DataFrame) -> None:
        self._classes = [inputs.given_classes(target, labels[target.name]) for target in self.model_.schema.targets]
        classes = [np.sort(values) for values in self._classes]
        self.classes_ = classes[0] if len(classes) == 1 else classes

    def _choices(self, rows: Rows) -> list[Integers]:
        found = zip(self.model_.schema.targets, self._values(rows), strict=True)
        return [decide(target, values, self.model_.settings.threshold) for target, values in found]

    def _predict(self, rows: Rows) -> AnyArray:
        chosen = self._choices(rows)
        return side_by_side([classes[places] for classes, places in zip(self._classes, chosen, strict=True)])

    def _predict_proba(self, rows: Rows) -> Floats | list[Floats]:
        # scikit-learn sorts 'B' before 'a' and '10' before '9', and the schema does not.
        found = [values[:, np.argsort(own)] for own, values in zip(self._classes, self._values(rows), strict=True)]
        return found[0] if len(found) == 1 else found


E = TypeVar("E", bound=FederatedEstimator)


def with_settings_of(
    method: str, unused: tuple[str, ...] = ("horizon",), **own: tuple[Any, str]
) -> Callable[[type[E]], type[E]]:
    """Give an estimator a keyword parameter, and a line of documentation, for each of a method's settings.

    The `unused` ones do not apply to its outcome. `own` has further parameters, each with its default and its line.
    """
    fields = {
        name: field
        for name, field in method_named(method).settings.model_fields.items()
        if name not in _FOR_FILES_ONLY + unused
    }
    # None leaves a setting to its preset. Callers of scikit-learn validate for themselves, so nothing is scored.
    defaults = (
        {name: each[0] for name, each in own.items()} | dict.fromkeys(fields) | {"folds": 0, "random_state": None}
    )

    def __init__(self: E, **given: Any) -> None:
        for name in given.keys() - defaults.keys():
            raise TypeError(f"{type(self).__name__} has no parameter {name!r}.{suggestion(name, defaults)}")
        self.__dict__.update(defaults | given)

    parameters = [Parameter(name, Parameter.KEYWORD_ONLY, default=value) for name, value in defaults.items()]
    vars(__init__)["__signature__"] = Signature([Parameter("self", Parameter.POSITIONAL_OR_KEYWORD), *parameters])
    described = {name: each[1] for name, each in own.items()} | {name: f.description for name, f in fields.items()}
    lines = "".join(f"\n{name}\n    {line}" for name, line in described.items())
    attributes = cleandoc(FederatedEstimator.__doc__ or "").partition("\n\n")[2]
    sections = f"Parameters\n----------{lines}\nrandom_state\n    As `seed`.\n\n{attributes}"

    def declare(cls: type[E]) -> type[E]:
        cls._method = method
        cls.__init__ = __init__  # type: ignore[method-assign,assignment]
        cls.__doc__ = cleandoc(cls.__doc__ or "").replace("Examples\n", f"{sections}\n\nExamples\n")
        return cls

    return declare
