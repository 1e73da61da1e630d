"""Regression with coefficients, as a scikit-learn estimator."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from hedgerow.data.cells import name_key
from hedgerow.errors import BadInput
from hedgerow.estimators.base import FederatedClassifier, FederatedEstimator, with_settings_of
from hedgerow.estimators.regression import CENSORED, RVFLRegressor, RVFLSurvival
from hedgerow.run_folder.tables import coefficient_table
from hedgerow.storage.records import AnyArray, Floats

F = TypeVar("F")
_MOST_STATUSES = 12  # censored, the event, and competing events or reasons for censoring
# Each reads labels and gives predictions of one kind of outcome, whichever method fitted the model.
_READERS: dict[str, Any] = {
    "classes": FederatedClassifier,
    "number": RVFLRegressor,
    "count": RVFLRegressor,
    "survival": RVFLSurvival,
}


def _for(*outcomes: str) -> Callable[[F], F]:
    return cast(Callable[[F], F], available_if(lambda self: self._kind is None or self._kind in outcomes))


@with_settings_of(
    "glm",
    (),
    outcome=(None, "`classes`, `number`, `count` or `survival`. Unset: what `y` looks like, which is never `count`."),
    censored=CENSORED,
)
class GLM(FederatedEstimator):
    """Logistic, linear, Poisson or Cox regression, with the coefficients and errors of the pooled rows.

    Two values in `y` make it logistic, more numbers make it linear, and a structured array of the event and the time
    makes it Cox's. With `outcome="survival"`, those may be two columns. `coefficients_` is the table of
    `coefficients.csv`, and `coef_` and `intercept_` are its estimates. Their terms follow the columns of X. Where
    `sites` names each row's site, the estimates are adjusted for site, and `intercept_` is None. `reference` may be a
    dict of levels by column. docs/regression.md says how it is fitted.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"arm": ["control"] * 100 + ["drug"] * 100})
    >>> y = [1] * 40 + [0] * 60 + [1] * 25 + [0] * 75
    >>> GLM().fit(X, y, sites=2).coefficients_[["term", "ratio", "ratio_lower", "ratio_upper"]].round(2)
            term  ratio  ratio_lower  ratio_upper
    0  intercept   0.67         0.45         0.99
    1   arm=drug   0.50         0.27         0.91
    """

    def predict(self, X: Any) -> AnyArray:
        """Each row's class, its mean, or its risk of the event by `horizon_`."""
        return np.asarray(self._reader().predict(X))

    @_for("classes")
    def predict_proba(self, X: Any) -> Any:
        """Each row's probabilities in the order of `classes_`, in a list by target if there are several."""
        return self._reader().predict_proba(X)

    @_for("number", "count")
    def predict_interval(self, X: Any) -> Floats:
        """The lower and upper end of each row's 90% prediction interval."""
        return np.asarray(self._reader().predict_interval(X))

    @_for("survival")
    def predict_survival(self, X: Any, times: Any) -> Floats:
        """Each row's probability of no event by each of the times, as (rows, times)."""
        return np.asarray(self._reader().predict_survival(X, times))

    def score(self, X: Any, y: Any, **keys: Any) -> float:
        """The accuracy, R squared or Harrell's C-index on the labelled rows. The first two take `sample_weight`."""
        return float(self._reader().score(X, y, **keys))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        if self._kind == "classes":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        elif self._kind in ("number", "count"):
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    @property
    def _kind(self) -> str | None:
        return self.outcome or vars(self).get("outcome_")

    def _labels(self, y: Any, features: pd.DataFrame) -> pd.DataFrame:
        if self.outcome not in (None, *_READERS):
            raise BadInput(f"outcome is 'classes', 'number', 'count' or 'survival', not {self.outcome!r}.")
        self.outcome_ = self.outcome or _outcome_of(y)
        return cast(pd.DataFrame, self._as_reader()._labels(y, features))

    def _label_keys(self, labels: pd.DataFrame) -> dict[str, Any]:
        return {"outcome": self.outcome_, **self._as_reader()._label_keys(labels)}

    def _note_labels(self, labels: pd.DataFrame) -> None:
        (reader := self._as_reader())._note_labels(labels)
        self.__dict__.update({name: value for name, value in vars(reader).items() if name != "outcome"})
        # A run orders its columns by name, and scikit-learn's callers pair `coef_` with the columns of X.
        order = dict.fromkeys(map(name_key, ["", *self.model_.settings.use, *map(str, self._names)]))
        places = {key: place for place, key in enumerate(order)}
        for entry in self.metrics_.get("coefficients", {}).values():
            entry["terms"].sort(key=lambda term: places.get(name_key(term["column"] or ""), len(places)))
        table = self.coefficients_ = coefficient_table(self.metrics_)
        targets, fixed = max(table["target"].nunique(), 1), table["term"] == "intercept"
        self.coef_ = table["estimate"][~fixed].to_numpy().reshape(targets, -1).squeeze(0 if targets == 1 else ())
        self.intercept_ = table["estimate"][fixed].to_numpy().squeeze()[()] if fixed.any() else None

    def _reader(self) -> Any:
        check_is_fitted(self, "model_")
        return self._as_reader()

    def _as_reader(self) -> Any:
        reader = object.__new__(_READERS[self.outcome_])
        vars(reader).update(vars(self), outcome=self.outcome_)
        return reader


def _outcome_of(y: Any) -> str:
    if getattr(getattr(y, "dtype", None), "names", None):
        return "survival"
    labels = pd.DataFrame(y if isinstance(y, pd.Series | pd.DataFrame) else np.asarray(y, dtype=object)).infer_objects()
    values = labels.nunique().to_numpy()
    measured = np.array([dtype.kind in "iuf" for dtype in labels.dtypes], bool) & (values > 2)
    if not measured.any():
        return "classes"
    has_status = values.min() <= min(_MOST_STATUSES, len(labels) / 2) and values.min() < values.max()
    if has_status or not measured.all():
        raise BadInput(
            "y has a column of measurements beside one of a few values, so its kind is not clear. For an event and a "
            "time, give the event as True or False, and set outcome='survival'. For a linear regression of each "
            "column, set outcome='number'. Fit targets of different kinds one at a time."
        )
    return "number"
