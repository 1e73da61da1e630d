"""Regression with coefficients, as a scikit-learn estimator."""

from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

import numpy as np
import pandas as pd
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from hedgerow.data.cells import name_key
from hedgerow.errors import BadInput
from hedgerow.estimators.base import FederatedEstimator, OwnParameter, with_settings_of
from hedgerow.estimators.regressors import CENSORED, check_outcome
from hedgerow.estimators.targets import ClassTargets, QuantityTargets, SurvivalTargets, Targets, fields_of
from hedgerow.models.glm.formula import INTERCEPT
from hedgerow.run_folder.tables import coefficient_table, contrast_table, covariance_table, joint_test_table
from hedgerow.storage.records import AnyArray, Floats

Method = TypeVar("Method")
MOST_STATUSES = 12  # censored, the event, and competing events or reasons for censoring


def _only_for(targets: type[Targets]) -> Callable[[Method], Method]:
    """Hide a method once the outcome is known to be of another kind, as scikit-learn's callers expect."""
    return cast(Callable[[Method], Method], available_if(lambda self: self._kind_of_targets in (None, targets)))


@with_settings_of(
    "glm",
    outcome=OwnParameter(
        None,
        "`classes`, `number`, `count`, `survival` or the name of an installed family. Unset: what `y` looks like, "
        "which is never `count`.",
    ),
    censored=CENSORED,
    weights=OwnParameter(None, "What `sample_weight` holds: `sampling` weights (the default), or a `frequency`."),
    entry=OwnParameter(None, "The column of X that has the times at which the rows come under observation."),
    competing=OwnParameter(None, "The statuses in `y` that are competing events. `y` is then a structured array."),
)
class GLM(FederatedEstimator):
    """Fits logistic, linear, Poisson or Cox regression, with the coefficients and errors of the pooled rows.

    Two values in `y` make it logistic, more numbers make it linear, and a structured array of the event and the time
    makes it Cox's. With `outcome="survival"`, those may be two columns. Where `sites` names each row's site, the
    estimates are adjusted for site. `reference` may be a dict of levels by column. docs/regression.md says how it is
    fitted.

    Until it is fitted or given an `outcome`, scikit-learn takes it for a classifier, and so stratifies the folds of
    `cv=5` by any `y` of whole numbers. Set `outcome="number"` to cross-validate on measurements.

    Attributes
    ----------
    coefficients_
        The table of `coefficients.csv`. Its terms follow the columns of X.
    tests_, contrasts_
        The tables of `tests.csv` and `contrasts.csv`: joint tests, effects within subgroups, and the splines' curves.
    covariance_
        The estimates' covariances, in the order of `coefficients_`, with NaN for those that are not shown.
    coef_
        Its estimates but the intercept and `sd(site)`, with a row for each target if there are several.
    intercept_
        The intercept, or None if the model has none because it is Cox's or is adjusted for site.
    outcome_
        The `outcome`, as it was given or as `y` decided it.
    classes_
        Of classes: the sorted classes, in a list by target if there are several.
    horizon_
        Of a follow-up time: the time by which `predict` gives the risk.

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

    def fit(self, X: Any, y: Any, sites: Any = None, sample_weight: Any = None) -> Self:
        """Estimate the effects across simulated sites.

        Parameters
        ----------
        X
            An array or a DataFrame of shape (rows, columns). It may hold text and missing cells.
        y
            The labels, of shape (rows,) or (rows, targets). None or NaN means unlabelled.
        sites
            Each row's site, or a number of sites to deal the rows out to. By default, there is one site.
        sample_weight
            Each row's weight, of the kind that `weights` says. A row whose weight is 0 is left out.

        Returns
        -------
        The estimator itself.

        Raises
        ------
        BadInput
            If a parameter, `X` or `y` is not in order, or if the data check finds a fault that would falsify the fit.
        """
        return self._fit(X, y, sites, sample_weight=sample_weight)

    def predict(self, X: Any) -> AnyArray:
        """Predict each row's class, its mean, or its risk of the event by `horizon_`.

        Parameters
        ----------
        X
            The rows. A missing cell, or a category that the model does not know, counts as its column's average.

        Returns
        -------
        ndarray of shape (rows,), or (rows, targets) for several targets
        """
        return self._predict(X)

    @_only_for(ClassTargets)
    def predict_proba(self, X: Any) -> Floats | list[Floats]:
        """Predict each row's probabilities in the order of `classes_`, in a list by target if there are several."""
        values = self._values(X)
        return cast(ClassTargets, self._targets).probabilities(values)

    @_only_for(QuantityTargets)
    def predict_interval(self, X: Any) -> Floats:
        """Predict the ends of each row's 90% prediction interval, as (rows, 2) or (rows, targets, 2)."""
        values = self._values(X)
        return cast(QuantityTargets, self._targets).intervals(self.model_, values)

    @_only_for(SurvivalTargets)
    def predict_survival(self, X: Any, times: Any) -> Floats:
        """Predict each row's probability of no event by each of the times, as (rows, times)."""
        values = self._values(X)
        return cast(SurvivalTargets, self._targets).survival(self.model_, values, times)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy, R squared or Harrell's C-index on the labelled rows.

        Parameters
        ----------
        X, y
            The rows and their labels, as for `fit`.
        sample_weight
            Each row's weight. The C-index takes none.

        Raises
        ------
        BadInput
            If no row has a label to score.
        """
        return self._score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        # scikit-learn stratifies only a classifier's folds, and asks before any `y` has been seen.
        if self._kind_of_targets in (None, ClassTargets):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        elif self._kind_of_targets is QuantityTargets:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    @property
    def _kind_of_targets(self) -> type[Targets] | None:
        """It is known before the fit only if `outcome` is set."""
        outcome = self.outcome or vars(self).get("outcome_")
        return None if outcome is None else type(self._targets_for(outcome))

    def _targets_for(self, outcome: str) -> Targets:
        if outcome == "classes":
            return ClassTargets()
        return SurvivalTargets(self.censored, self.real) if outcome == "survival" else QuantityTargets(outcome)

    def _targets_of(self, y: Any) -> Targets:
        outcome = _outcome_of(y) if self.outcome is None else self.outcome
        check_outcome(outcome, "classes", "number", "count", "survival")
        self.outcome_ = outcome
        return self._targets_for(outcome)

    def _fit(self, X: Any, y: Any, sites: Any, covariances: Any = None, sample_weight: Any = None) -> Self:
        super()._fit(X, y, sites, sample_weight=sample_weight)
        # A run orders its columns by name, and scikit-learn's callers pair `coef_` with the columns of X.
        order = dict.fromkeys(map(name_key, ["", *self.model_.settings.use, *map(str, self._names)]))
        places = {key: place for place, key in enumerate(order)}
        for entry in self.metrics_.get("coefficients", {}).values():
            terms = entry["terms"][: len(entry["terms"]) - bool(entry["site_deviation"])]  # sd(site) stays last
            entry["terms"][: len(terms)] = sorted(
                terms, key=lambda term: places.get(name_key(term["column"] or ""), len(places))
            )

        table = self.coefficients_ = coefficient_table(self.metrics_)
        self.tests_, self.contrasts_ = joint_test_table(self.metrics_), contrast_table(self.metrics_)
        self.covariance_ = _covariance_matrix(table, covariance_table(self.metrics_))
        by_target = self.metrics_.get("coefficients", {}).values()
        is_slope = np.array([term["column"] is not None for entry in by_target for term in entry["terms"]], bool)
        is_intercept = ~is_slope & (table["term"] == INTERCEPT).to_numpy()
        slopes, intercepts = table["estimate"].to_numpy()[is_slope], table["estimate"].to_numpy()[is_intercept]
        self.coef_ = slopes.reshape(len(by_target), -1) if len(by_target) > 1 else slopes
        self.intercept_ = None
        if len(intercepts):
            self.intercept_ = intercepts if len(by_target) > 1 else intercepts[0]
        return self


def _covariance_matrix(coefficients: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    """Give a row for each coefficient and a column for each term. With several targets, the index has both."""
    rows, terms = pd.MultiIndex.from_frame(coefficients[["target", "term"]]), coefficients["term"].unique()
    matrix = pairs.pivot(index=["target", "term"], columns="other_term", values="covariance")
    matrix = matrix.reindex(index=rows, columns=terms).rename_axis(columns=None)
    return matrix if coefficients["target"].nunique() > 1 else matrix.droplevel("target")


def _outcome_of(y: Any) -> str:
    """Tell the kind of outcome from the labels, where that is clear."""
    if fields_of(y):
        return "survival"
    labels = pd.DataFrame(y if isinstance(y, pd.Series | pd.DataFrame) else np.asarray(y, dtype=object)).infer_objects()
    distinct = labels.nunique().to_numpy()
    measured = np.array([dtype.kind in "iuf" for dtype in labels.dtypes], bool) & (distinct > 2)
    if not measured.any():
        return "classes"
    may_have_status = distinct.min() <= min(MOST_STATUSES, len(labels) / 2) and distinct.min() < distinct.max()
    if may_have_status or not measured.all():
        raise BadInput(
            "y has a column of measurements beside one of a few values, so its kind is not clear. For an event and a "
            "time, give the event as True or False, and set outcome='survival'. For a linear regression of each "
            "column, set outcome='number'. Fit targets of different kinds one at a time."
        )
    return "number"
