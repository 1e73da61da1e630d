"""The methods as scikit-learn estimators. They run the embedded engine, as `hedgerow train` does."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from hedgerow.estimators.base import FederatedClassifier, with_settings_of
from hedgerow.estimators.glm import GLM
from hedgerow.estimators.regression import RVFLRegressor, RVFLSurvival
from hedgerow.storage.records import AnyArray, Floats

__all__ = ["GLM", "RVFLClassifier", "RVFLRegressor", "RVFLSurvival", "SMUDCClassifier", "TabFedSLClassifier"]


@with_settings_of("rvfl")
class RVFLClassifier(FederatedClassifier):
    """A deep random-vector functional-link network, solved from exact sums. The default method.

    It follows the D-sdRVFL paper. docs/rvfl.md gives the steps, and where they depart from it.

    Examples
    --------
    >>> X, y = np.arange(40.0).reshape(-1, 1), [0] * 20 + [1] * 20
    >>> RVFLClassifier(features=16).fit(X, y, sites=2).predict([[3], [36]]).tolist()
    [0, 1]
    """


@with_settings_of("tabfedsl")
class TabFedSLClassifier(ClassNamePrefixFeaturesOutMixin, TransformerMixin, FederatedClassifier):  # type: ignore[misc]
    """A self-supervised encoder trained by FedAvg, with a logistic head. Without `y`, it only transforms.

    It follows the TabFedSL paper. docs/tabfedsl.md gives the steps, and where they depart from it.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(40, 4))
    >>> TabFedSLClassifier(rounds=1, width=8).fit(X, sites=2).transform(X).shape
    (40, 8)
    """

    def fit(self, X: Any, y: Any = None, sites: Any = None) -> Self:
        """Train the encoder on every row, and the head on those with a label."""
        return self._fit(X, y, sites)

    def transform(self, X: Any) -> Floats:
        """Each row's embedding."""
        rows = self._rows(X)
        predictor: Any = self.model_.predictor
        return np.asarray(predictor.embed(self.model_.schema, rows), dtype=np.float64)

    @property
    def _n_features_out(self) -> int:
        predictor: Any = self.model_.predictor
        return int(predictor.features.embedding_width)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags


@with_settings_of("smudc")
class SMUDCClassifier(FederatedClassifier):
    """A classifier for uncertain rows and several targets.

    `covariances` has shape (rows, p, p), over all of X's columns or over its numeric ones, in X's order and units.

    It follows the dSMUDC paper. docs/smudc.md gives the steps, and where they depart from it.

    Examples
    --------
    >>> X, y = np.arange(40.0).reshape(-1, 1), [0] * 20 + [1] * 20
    >>> model = SMUDCClassifier(centres=4, solver="newton").fit(X, y, covariances=np.ones((40, 1, 1)))
    >>> model.predict([[3], [36]]).tolist()
    [0, 1]
    """

    def fit(self, X: Any, y: Any, sites: Any = None, covariances: Any = None) -> Self:
        """Train on rows that may each come with the covariance of their error."""
        return self._fit(X, y, sites, covariances)

    def predict(self, X: Any, covariances: Any = None) -> AnyArray:
        """Each row's class, with a column for each target if there are several."""
        return self._predict(self._rows(X, covariances))

    def predict_proba(self, X: Any, covariances: Any = None) -> Floats | list[Floats]:
        """Each row's probabilities in the order of `classes_`, in a list by target if there are several."""
        return self._predict_proba(self._rows(X, covariances))
