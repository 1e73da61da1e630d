"""The methods for classes, as scikit-learn classifiers."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from hedgerow.estimators.base import FederatedEstimator, with_settings_of
from hedgerow.estimators.targets import ClassTargets
from hedgerow.storage.records import AnyArray, Floats

_FOR_SURVIVAL = ("horizon",)


class FederatedClassifier(ClassifierMixin, FederatedEstimator):  # type: ignore[misc]
    """The base of a method as a scikit-learn classifier, of one target or of several."""

    _targets: ClassTargets

    def predict(self, X: Any) -> AnyArray:
        """Predict each row's class.

        Parameters
        ----------
        X
            The rows. A DataFrame's columns are matched by name, and an array's by place.

        Returns
        -------
        ndarray of shape (rows,), or (rows, targets) for several targets
            The classes, as the values that `y` held.
        """
        return self._predict(X)

    def predict_proba(self, X: Any) -> Floats | list[Floats]:
        """Predict each row's probability of each class.

        Parameters
        ----------
        X
            As for `predict`.

        Returns
        -------
        ndarray of shape (rows, classes), or a list of them for several targets
            The columns are in the order of `classes_`.
        """
        values = self._values(X)
        return self._targets.probabilities(values)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy on the labelled rows, averaged over the targets.

        Parameters
        ----------
        X, y
            The rows and their labels, as for `fit`.
        sample_weight
            Each row's weight. By default, all weigh the same.

        Raises
        ------
        BadInput
            If no row has a label.
        """
        return self._score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags

    def _targets_of(self, y: Any) -> ClassTargets:
        return ClassTargets()


@with_settings_of("rvfl", _FOR_SURVIVAL)
class RVFLClassifier(FederatedClassifier):
    """Classifies with the default method: a deep random-vector functional-link network, fitted from noisy sums.

    It follows the D-sdRVFL paper. docs/rvfl.md gives the steps, and where they depart from it.

    Attributes
    ----------
    classes_
        The sorted classes, in a list by target if there are several.

    Examples
    --------
    >>> X, y = np.arange(40.0).reshape(-1, 1), [0] * 20 + [1] * 20
    >>> RVFLClassifier(features=16).fit(X, y, sites=2).predict([[3], [36]]).tolist()
    [0, 1]
    """


@with_settings_of("boosting", _FOR_SURVIVAL)
class BoostingClassifier(FederatedClassifier):
    """Classifies with gradient-boosted trees, many of which grow at once. docs/boosting.md gives the steps.

    Attributes
    ----------
    classes_
        The sorted classes, in a list by target if there are several.

    Examples
    --------
    >>> X, y = np.arange(400.0).reshape(-1, 1), [0] * 200 + [1] * 200
    >>> BoostingClassifier().fit(X, y, sites=2).predict([[30], [360]]).tolist()
    [0, 1]
    """


@with_settings_of("tabfedsl", _FOR_SURVIVAL)
class TabFedSLClassifier(ClassNamePrefixFeaturesOutMixin, TransformerMixin, FederatedClassifier):  # type: ignore[misc]
    """Classifies with a self-supervised encoder, trained by FedAvg, and a logistic head.

    Without `y`, it only transforms. It follows the TabFedSL paper. docs/tabfedsl.md gives the steps, and where they
    depart from it.

    Attributes
    ----------
    classes_
        The sorted classes, in a list by target if there are several.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(40, 4))
    >>> TabFedSLClassifier(rounds=1, width=8).fit(X, sites=2).transform(X).shape
    (40, 8)
    """

    def fit(self, X: Any, y: Any = None, sites: Any = None) -> Self:
        """Train the encoder on every row, and the head on those with a label.

        Parameters
        ----------
        X
            An array or a DataFrame of shape (rows, columns). It may hold text and missing cells.
        y
            The labels, of shape (rows,) or (rows, targets). None or NaN means unlabelled. Without `y` there is no head.
        sites
            Each row's site, or a number of sites to deal the rows out to. By default, there is one site.

        Returns
        -------
        The estimator itself.
        """
        return self._fit(X, y, sites)

    def transform(self, X: Any) -> Floats:
        """Give the encoder's representation of each row of `X`, as (rows, width).

        Raises
        ------
        BadInput
            If the model has no encoder, as under `head="columns"`.
        """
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


@with_settings_of("smudc", _FOR_SURVIVAL)
class SMUDCClassifier(FederatedClassifier):
    """Classifies rows that are measured with known errors, by one target or by several.

    It follows the dSMUDC paper. docs/smudc.md gives the steps, and where they depart from it.

    Attributes
    ----------
    classes_
        The sorted classes, in a list by target if there are several.

    Examples
    --------
    >>> X, y = np.arange(40.0).reshape(-1, 1), [0] * 20 + [1] * 20
    >>> model = SMUDCClassifier(centres=4, solver="newton").fit(X, y, covariances=np.ones((40, 1, 1)))
    >>> model.predict([[3], [36]]).tolist()
    [0, 1]
    """

    def fit(self, X: Any, y: Any, sites: Any = None, covariances: Any = None) -> Self:
        """Train on rows that may each come with the covariance of their error.

        Parameters
        ----------
        X
            An array or a DataFrame of shape (rows, columns). It may hold text and missing cells.
        y
            The labels, of shape (rows,) or (rows, targets). None or NaN means unlabelled.
        sites
            Each row's site, or a number of sites to deal the rows out to. By default, there is one site.
        covariances
            An array of shape (rows, p, p), over all of X's columns or over its numeric ones, in X's order and units.

        Returns
        -------
        The estimator itself.

        Raises
        ------
        BadInput
            If a row's matrix is no covariance matrix, and for all that the other estimators refuse.
        """
        return self._fit(X, y, sites, covariances)

    def predict(self, X: Any, covariances: Any = None) -> AnyArray:
        """Predict each row's class, with a column for each of several targets. `covariances` is as for `fit`."""
        return self._predict(X, covariances)

    def predict_proba(self, X: Any, covariances: Any = None) -> Floats | list[Floats]:
        """Predict each row's probabilities in the order of `classes_`, in a list by target if there are several."""
        values = self._values(X, covariances)
        return self._targets.probabilities(values)
