"""The default method for numbers, counts and follow-up times, as scikit-learn estimators."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_consistent_length

from hedgerow.data.table import load_table
from hedgerow.errors import BadInput
from hedgerow.estimators import inputs
from hedgerow.estimators.base import FederatedEstimator, with_settings_of
from hedgerow.models.predictions import side_by_side
from hedgerow.outcomes.quantities.tally import published
from hedgerow.outcomes.regression import read_numbers, targets_of
from hedgerow.outcomes.survival.reading import read_follow_up
from hedgerow.outcomes.survival.tally import risks_of
from hedgerow.storage.records import Floats

_FOR_CLASSES = ("positive", "threshold", "penalty", "solver", "admm_steps", "admm_tolerance")
CENSORED = (None, "The name of the status in `y`, if its 1 or True marks a censored row and not the event.")


@with_settings_of("rvfl", ("horizon", *_FOR_CLASSES), outcome=("number", "`number`, or `count` for a log link."))
class RVFLRegressor(RegressorMixin, FederatedEstimator):  # type: ignore[misc]
    """The default method for measurements and counts, with prediction intervals. NaN in `y` means unlabelled.

    docs/outcomes.md says how it is fitted.

    Examples
    --------
    >>> X = np.arange(40.0).reshape(-1, 1)
    >>> RVFLRegressor().fit(X, 0.5 * X[:, 0] + 1, sites=2).predict([[10], [30]]).round().tolist()
    [6.0, 16.0]
    """

    def predict(self, X: Any) -> Floats:
        """Each row's mean, with a column for each target if there are several."""
        return side_by_side([each[:, 0] for each in self._published(X)])

    def predict_interval(self, X: Any) -> Floats:
        """The lower and upper end of each row's 90% prediction interval, as (rows, 2) or (rows, targets, 2)."""
        return side_by_side([each[:, 1:] for each in self._published(X)])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R squared on the labelled rows, averaged over the targets."""
        check_consistent_length(X, y, sample_weight)
        found, names = self._published(X), [target.name for target in self.model_.schema.targets]
        table = load_table(inputs.as_labels(y, names), self.model_.settings)
        weights, scores = np.ones(len(table)) if sample_weight is None else np.asarray(sample_weight), []
        for name, values in zip(names, found, strict=True):
            if (known := ~np.isnan(truth := read_numbers(table, name))).any():
                scores.append(r2_score(truth[known], values[known, 0], sample_weight=weights[known]))
        if not scores:
            raise BadInput("y holds no label to score.")
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _label_keys(self, labels: pd.DataFrame) -> dict[str, Any]:
        if self.outcome not in ("number", "count"):
            raise BadInput(f"outcome is 'number' or 'count', not {self.outcome!r}.")
        return super()._label_keys(labels)

    def _published(self, X: Any) -> list[Floats]:
        values = self._values(self._rows(X))
        return [published(*each) for each in zip(targets_of(self.model_.schema), values, strict=True)]


@with_settings_of("rvfl", _FOR_CLASSES, censored=CENSORED)
class RVFLSurvival(FederatedEstimator):
    """The default method for a time to an event that is censored on the right, under proportional hazards.

    `y` is a structured array, as scikit-survival's `Surv.from_arrays` makes: its first field says whether the event
    happened, and its second is the time. It may also be two columns in either order, of which the event is the one
    with two values. A time of NaN means unlabelled. docs/outcomes.md says how it is fitted.

    Examples
    --------
    >>> X = np.arange(60.0).reshape(-1, 1)
    >>> months = np.random.default_rng(0).exponential(300 * np.exp(-X[:, 0] / 20))
    >>> y = np.rec.fromarrays([months < 120, np.minimum(months, 120)], names=["died", "months"])
    >>> young, old = RVFLSurvival(horizon=72).fit(X, y, sites=2).predict([[5], [55]])
    >>> bool(young < 0.5 < old)
    True
    """

    def predict(self, X: Any, horizon: float | None = None) -> Floats:
        """Each row's probability of the event by a time within follow-up, by default the fitted `horizon_`."""
        (hazards,) = self._values(self._rows(X))
        return risks_of(targets_of(self.model_.at_horizon(horizon).schema)[0], hazards)

    def predict_survival(self, X: Any, times: Any) -> Floats:
        """Each row's probability of no event by each of the times, as (rows, times)."""
        (hazards,) = self._values(self._rows(X))
        (target,), listed = targets_of(self.model_.schema), np.ravel(times).tolist()
        risks = [risks_of(target.at(time), hazards) if time else np.zeros(len(hazards)) for time in listed]
        return 1 - np.column_stack(risks)

    def score(self, X: Any, y: Any) -> float:
        """Harrell's C-index on the labelled rows, from their exact times."""
        check_consistent_length(X, y)
        (hazards,), names = self._values(self._rows(X)), self.model_.schema.targets[0].columns
        times, events = read_follow_up(
            load_table(_columns(y, self.censored).set_axis(names, axis=1), self.model_.settings), *names
        )
        known = ~np.isnan(times)
        return _c_index(times[known], events[known] > 0, hazards[known, 0])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _labels(self, y: Any, features: pd.DataFrame) -> pd.DataFrame:
        labels = super()._labels(_columns(y, self.censored), features)
        labels.attrs["event_field"] = next(iter(_fields(y)), None)
        return labels

    def _label_keys(self, labels: pd.DataFrame) -> dict[str, Any]:
        time, event = labels.columns
        keys = {"target": [time], "event": [] if self.censored else [event]}
        if labels.attrs["event_field"] == "cens" and not self.censored:  # scikit-survival's name for an event
            given = inputs.plain(self.real) or []
            keys["real"] = [*([given] if isinstance(given, str) else given), event]
        return keys

    def _note_labels(self, labels: pd.DataFrame) -> None:
        self.horizon_ = targets_of(self.model_.schema)[0].horizon


def _columns(y: Any, censored: Any) -> pd.DataFrame:
    """The time, and then the status, which is the column that `censored` names or else the one of two values."""
    if len(fields := _fields(y)) == 2:
        return pd.DataFrame({name: y[name] for name in reversed(fields)})
    if not fields and np.ndim(y) == 2 and np.shape(y)[1] == 2:
        labels = inputs.as_labels(y)
        is_status = labels.columns.isin(np.ravel(censored or []))
        if not is_status.any():
            is_status = (labels.nunique() <= 2).to_numpy()
        if is_status.sum() == 1:
            return labels.iloc[:, np.argsort(is_status)]
    raise BadInput(
        "y must be two columns, a time and an event of two values, or a structured array whose first field is the "
        "event and whose second is the time, such as np.array(list(zip(events, times)), [('event', bool), ('time', "
        "float)])."
    )


def _fields(y: Any) -> tuple[str, ...]:
    return getattr(getattr(y, "dtype", None), "names", None) or ()


def _c_index(times: Floats, events: Any, risks: Floats) -> float:
    concordant = comparable = 0.0
    for time, risk in zip(times[events], risks[events], strict=True):
        later = risks[(times > time) | ((times == time) & ~events)]
        concordant, comparable = concordant + (later < risk).sum() + (later == risk).sum() / 2, comparable + len(later)
    if not comparable:
        raise BadInput("y holds no event that another row outlives, so there is no C-index.")
    return float(concordant / comparable)
