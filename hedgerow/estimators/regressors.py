"""The methods for numbers, counts and follow-up times, as scikit-learn estimators."""

from typing import Any

from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from hedgerow.errors import BadInput, listing
from hedgerow.estimators.base import FederatedEstimator, OwnParameter, with_settings_of
from hedgerow.estimators.targets import QuantityTargets, SurvivalTargets
from hedgerow.settings.families import family_names
from hedgerow.storage.records import Floats

_FOR_CLASSES = ("positive", "threshold", "penalty", "solver", "admm_steps", "admm_tolerance")
CENSORED = OwnParameter(None, "The name of the status in `y`, if its 1 or True marks a censored row and not the event.")
_OUTCOME = OwnParameter("number", "`number`, `count` for a log link, or the name of an installed family.")


class FederatedRegressor(RegressorMixin, FederatedEstimator):  # type: ignore[misc]
    """The base of a method as a scikit-learn regressor, of one target or of several."""

    _targets: QuantityTargets

    def predict(self, X: Any) -> Floats:
        """Predict each row's mean.

        Parameters
        ----------
        X
            The rows. A DataFrame's columns are matched by name, and an array's by place.

        Returns
        -------
        ndarray of shape (rows,), or (rows, targets) for several targets
        """
        return self._predict(X)

    def predict_interval(self, X: Any) -> Floats:
        """Predict the lower and the upper end of each row's 90% prediction interval.

        Parameters
        ----------
        X
            As for `predict`.

        Returns
        -------
        ndarray of shape (rows, 2), or (rows, targets, 2) for several targets
        """
        values = self._values(X)
        return self._targets.intervals(self.model_, values)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure R squared on the labelled rows, averaged over the targets.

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
        tags.target_tags.multi_output = True
        return tags

    def _targets_of(self, y: Any) -> QuantityTargets:
        check_outcome(self.outcome, "number", "count")
        return QuantityTargets(self.outcome)


class FederatedSurvival(FederatedEstimator):
    """The base of a method as an estimator of the time to an event."""

    _targets: SurvivalTargets

    def predict(self, X: Any, horizon: float | None = None) -> Floats:
        """Predict each row's probability of the event by some time.

        Parameters
        ----------
        X
            The rows. A DataFrame's columns are matched by name, and an array's by place.
        horizon
            The time, by default `horizon_`.

        Returns
        -------
        ndarray of shape (rows,)

        Raises
        ------
        BadInput
            If the time lies beyond the follow-up of the training rows.
        """
        values = self._values(X)
        return self._targets.predictions(self.model_.at_horizon(horizon), values)

    def predict_survival(self, X: Any, times: Any) -> Floats:
        """Predict each row's probability of no event by each of some times.

        Parameters
        ----------
        X
            As for `predict`.
        times
            The times, all within the follow-up of the training rows.

        Returns
        -------
        ndarray of shape (rows, times)
        """
        values = self._values(X)
        return self._targets.survival(self.model_, values, times)

    def score(self, X: Any, y: Any) -> float:
        """Measure Harrell's C-index on the labelled rows, from their exact times.

        Parameters
        ----------
        X, y
            The rows and their follow-up, as for `fit`.

        Raises
        ------
        BadInput
            If no row outlives another's event.
        """
        return self._score(X, y, None)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _targets_of(self, y: Any) -> SurvivalTargets:
        return SurvivalTargets(self.censored, self.real)


@with_settings_of("rvfl", ("horizon", *_FOR_CLASSES), outcome=_OUTCOME)
class RVFLRegressor(FederatedRegressor):
    """Predicts measurements or counts by the default method, with prediction intervals.

    NaN in `y` means unlabelled. docs/outcomes.md says how it is fitted.

    Attributes
    ----------

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(0, 40, 400).reshape(-1, 1)
    >>> RVFLRegressor().fit(X, 0.5 * X[:, 0] + 1, sites=2).predict([[10], [30]]).round().tolist()
    [6.0, 16.0]
    """


@with_settings_of("rvfl", _FOR_CLASSES, censored=CENSORED)
class RVFLSurvival(FederatedSurvival):
    """Predicts the time to an event by the default method, under proportional hazards and censoring on the right.

    `y` is a structured array, as scikit-survival's `Surv.from_arrays` makes: its first field says whether the event
    happened, and its second is the time. It may also be two columns in either order, of which the event is the one
    with two values. A time of NaN means unlabelled. docs/outcomes.md says how it is fitted.

    Attributes
    ----------
    horizon_
        The time by which `predict` gives the risk, unless it is told another.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.arange(60.0).reshape(-1, 1)
    >>> months = np.random.default_rng(0).exponential(300 * np.exp(-X[:, 0] / 20))
    >>> y = np.rec.fromarrays([months < 120, np.minimum(months, 120)], names=["died", "months"])
    >>> young, old = RVFLSurvival(horizon=72).fit(X, y, sites=2).predict([[5], [55]])
    >>> bool(young < 0.5 < old)
    True
    """


@with_settings_of("boosting", ("horizon", "positive", "threshold"), outcome=_OUTCOME)
class BoostingRegressor(FederatedRegressor):
    """Predicts measurements or counts by boosted trees, with prediction intervals.

    NaN in `y` means unlabelled. docs/boosting.md says how it is fitted.

    Attributes
    ----------

    Examples
    --------
    >>> import numpy as np
    >>> X = np.arange(600.0).reshape(-1, 1)
    >>> BoostingRegressor().fit(X, X[:, 0] // 300, sites=2).predict([[100], [500]]).round().tolist()
    [0.0, 1.0]
    """


@with_settings_of("boosting", ("positive", "threshold"), censored=CENSORED)
class BoostingSurvival(FederatedSurvival):
    """Predicts the time to an event by boosted trees, under proportional hazards and censoring on the right.

    `y` is as for `RVFLSurvival`. docs/boosting.md says how it is fitted.

    Attributes
    ----------
    horizon_
        The time by which `predict` gives the risk, unless it is told another.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.arange(600.0).reshape(-1, 1)
    >>> months = np.random.default_rng(0).exponential(np.where(X[:, 0] < 300, 300, 30))
    >>> y = np.rec.fromarrays([months < 120, np.minimum(months, 120)], names=["died", "months"])
    >>> young, old = BoostingSurvival(horizon=72).fit(X, y, sites=2).predict([[100], [500]])
    >>> bool(young < 0.5 < old)
    True
    """


def check_outcome(outcome: Any, *built_in: str) -> None:
    """Refuse an estimator's `outcome` unless it is one of these, or the name of an installed family."""
    if outcome not in built_in and outcome not in family_names():
        raise BadInput(f"outcome is one of {listing([*built_in, *family_names()])}, not {outcome!r}.")
