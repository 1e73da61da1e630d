"""For each kind of outcome, how an estimator reads `y`, and how it gives predictions and scores back.

Any method can use any of these, which lets `GLM` choose one by what `y` holds.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score

from hedgerow.data.cells import Column, spell, value_key
from hedgerow.data.encoding import MISSING
from hedgerow.data.rows import codes_of
from hedgerow.data.schema import Target
from hedgerow.data.table import Table, load_table
from hedgerow.disclosure.floor import Floor
from hedgerow.errors import BadInput
from hedgerow.estimators import inputs
from hedgerow.exchange.releases import NOISE_PER_ROW
from hedgerow.models.model import Model, log_warnings
from hedgerow.models.predictions import side_by_side
from hedgerow.outcomes.classes.kind import class_values
from hedgerow.outcomes.classes.tally import decide
from hedgerow.outcomes.quantities.tally import published
from hedgerow.outcomes.regression import read_numbers, targets_of
from hedgerow.outcomes.survival.reading import read_follow_up
from hedgerow.outcomes.survival.tally import risks_of
from hedgerow.storage.records import AnyArray, Booleans, Floats, Integers


class Targets(ABC):
    """The targets of one fit. The `values` that its methods take are the model's predictions, one array a target."""

    def labels(self, y: Any, features: pd.DataFrame) -> pd.DataFrame:
        """Turn `y` into the columns that the labels are read from, under names that no feature has."""
        return inputs.training_labels(y, features)

    def keys(self, labels: pd.DataFrame) -> dict[str, Any]:
        """Give the run's keys that name those columns and their kind."""
        return {"target": list(labels.columns)}

    def learn(self, model: Model, labels: pd.DataFrame) -> dict[str, Any]:
        """Keep what predicting needs of the training labels, and give the attributes that the estimator gains."""
        return {}

    @abstractmethod
    def predictions(self, model: Model, values: list[Floats]) -> AnyArray:
        """Give what `predict` returns."""

    @abstractmethod
    def score(self, model: Model, values: list[Floats], y: Any, sample_weight: Any) -> float:
        """Give what `score` returns, from the rows that have a label."""

    def warnings_on_saving(self, model: Model) -> list[str]:
        """Say what the saved model would give away."""
        return []


class ClassTargets(Targets):
    """Classes, which are given back as the values that `y` held."""

    def __init__(self) -> None:
        self._classes: list[AnyArray] = []  # each target's, in the schema's order

    def labels(self, y: Any, features: pd.DataFrame) -> pd.DataFrame:
        labels = super().labels(y, features)
        for name, column in labels.items():
            if column.dtype.kind in "if":
                _check_numeric_classes(str(name), column.dropna().to_numpy(np.float64))
        return labels

    def learn(self, model: Model, labels: pd.DataFrame) -> dict[str, Any]:
        self._classes = [_given_classes(target, labels[target.name]) for target in model.schema.targets]
        in_order = [np.sort(classes) for classes in self._classes]
        return {"classes_": in_order[0] if len(in_order) == 1 else in_order}

    def predictions(self, model: Model, values: list[Floats]) -> AnyArray:
        chosen = zip(self._classes, _decisions(model, values), strict=True)
        return side_by_side([classes[places] for classes, places in chosen])

    def probabilities(self, values: list[Floats]) -> Floats | list[Floats]:
        """Put the columns in scikit-learn's order, which has 'B' before 'a' and '10' before '9'."""
        found = [own[:, np.argsort(classes)] for classes, own in zip(self._classes, values, strict=True)]
        return found[0] if len(found) == 1 else found

    def score(self, model: Model, values: list[Floats], y: Any, sample_weight: Any) -> float:
        table, weights, accuracies = _label_table(model, y), _weights(y, sample_weight), []
        for target, predicted in zip(model.schema.targets, _decisions(model, values), strict=True):
            truth = codes_of(table, target.name, [value_key(name) for name in target.classes])
            known = truth != MISSING
            if known.any():
                accuracies.append(np.average((predicted == truth)[known], weights=weights[known]))
        return _mean_score(accuracies)

    def warnings_on_saving(self, model: Model) -> list[str]:
        floor, noise = model.schema.floor, NOISE_PER_ROW * model.settings.perturb
        return [
            f"The target {target.name!r} may have a class with fewer than {floor} rows, which the saved model names "
            "and may give back. Join rare classes, or train with `hedgerow train`, before you share it."
            for target in model.schema.targets
            if Floor(floor).is_small(1) and not Floor(floor).is_large(target.counts, noise).all()
        ]


class QuantityTargets(Targets):
    """Numbers or counts. `outcome` is `number`, `count` or the name of an installed family."""

    def __init__(self, outcome: str) -> None:
        self._outcome = outcome

    def keys(self, labels: pd.DataFrame) -> dict[str, Any]:
        return super().keys(labels) | {"outcome": self._outcome}

    def predictions(self, model: Model, values: list[Floats]) -> Floats:
        return side_by_side([own[:, 0] for own in _in_file_units(model, values)])

    def intervals(self, model: Model, values: list[Floats]) -> Floats:
        """Give the ends of the 90% prediction intervals, as (rows, 2) or (rows, targets, 2)."""
        return side_by_side([own[:, 1:] for own in _in_file_units(model, values)])

    def score(self, model: Model, values: list[Floats], y: Any, sample_weight: Any) -> float:
        table, weights, scores = _label_table(model, y), _weights(y, sample_weight), []
        for target, predicted in zip(model.schema.targets, _in_file_units(model, values), strict=True):
            truth = read_numbers(table, target.name)
            known = ~np.isnan(truth)
            if known.any():
                scores.append(r2_score(truth[known], predicted[known, 0], sample_weight=weights[known]))
        return _mean_score(scores)


class SurvivalTargets(Targets):
    """One follow-up time and its status. `censored` and `real` are the estimator's parameters of those names."""

    def __init__(self, censored: Any, real: Any) -> None:
        self._censored = censored
        self._real = real
        self._status_field: str | None = None

    def labels(self, y: Any, features: pd.DataFrame) -> pd.DataFrame:
        self._status_field = next(iter(fields_of(y)), None)
        return super().labels(self._time_and_status(y), features)

    def keys(self, labels: pd.DataFrame) -> dict[str, Any]:
        time, status = labels.columns
        keys = {"outcome": "survival", "target": [time], "event": [] if self._censored else [status]}
        if self._status_field == "cens" and not self._censored:  # scikit-survival's name for an event
            given = inputs.plain(self._real) or []
            keys["real"] = [given, status] if isinstance(given, str) else [*given, status]
        return keys

    def learn(self, model: Model, labels: pd.DataFrame) -> dict[str, Any]:
        return {"horizon_": targets_of(model.schema)[0].horizon}

    def predictions(self, model: Model, values: list[Floats]) -> Floats:
        return risks_of(targets_of(model.schema)[0], values[0])

    def survival(self, model: Model, values: list[Floats], times: Any) -> Floats:
        """Give each row's probability of no event by each of the times, as (rows, times)."""
        (target,), (hazards,) = targets_of(model.schema), values
        listed = np.ravel(times).tolist()
        risks = [risks_of(target.at(time), hazards) if time else np.zeros(len(hazards)) for time in listed]
        return 1 - np.column_stack(risks)

    def score(self, model: Model, values: list[Floats], y: Any, sample_weight: Any) -> float:
        if sample_weight is not None:
            raise BadInput("Harrell's C-index takes no sample_weight. Leave it out.")
        (hazards,), names = values, model.schema.targets[0].columns
        table = load_table(self._time_and_status(y).set_axis(names, axis=1), model.settings)
        times, events = read_follow_up(table, *names)
        known = ~np.isnan(times)
        return _c_index(times[known], events[known] > 0, hazards[known, 0])

    def _time_and_status(self, y: Any) -> pd.DataFrame:
        """Of two plain columns, the status is the one that `censored` names, or else the one of two values."""
        fields = fields_of(y)
        if len(fields) == 2:
            return pd.DataFrame({name: y[name] for name in reversed(fields)})
        if not fields and np.ndim(y) == 2 and np.shape(y)[1] == 2:
            labels = inputs.as_labels(y)
            is_status = labels.columns.isin(np.ravel(self._censored or []))
            if not is_status.any():
                is_status = (labels.nunique() <= 2).to_numpy()
            if is_status.sum() == 1:
                return labels.iloc[:, np.argsort(is_status)]
        raise BadInput(
            "y must be two columns, a time and an event of two values, or a structured array whose first field is the "
            "event and whose second is the time, such as np.array(list(zip(events, times)), [('event', bool), ('time', "
            "float)])."
        )


def fields_of(y: Any) -> tuple[str, ...]:
    """Give the field names of a structured array, or none for anything else."""
    return getattr(getattr(y, "dtype", None), "names", None) or ()


def _check_numeric_classes(name: str, values: Floats) -> None:
    if np.isinf(values).any() or (values != np.rint(values)).any():
        raise BadInput(f"Unknown label type: {name!r} is continuous. Give classes, or use RVFLRegressor.")
    if len(np.unique(values)) > 2 and values.min() == -1:
        log_warnings([f"-1 is a class of {name!r} like any other. If it means unlabelled, replace it with NaN."])


def _given_classes(target: Target, labels: Column) -> AnyArray:
    """The target's classes, in the schema's order, as the values that the caller gave."""
    given = np.asarray(labels.dropna().infer_objects().unique())
    places = {value_key(spell(value)): place for place, value in enumerate(given)}
    if any(value_key(name) not in places for name in target.classes):  # `recode` made a new class
        return class_values(target)
    classes: AnyArray = given[[places[value_key(name)] for name in target.classes]]
    cannot_be_sorted = classes.dtype == object and len(set(map(type, classes))) > 1
    return class_values(target) if cannot_be_sorted else classes


def _decisions(model: Model, values: list[Floats]) -> list[Integers]:
    pairs = zip(model.schema.targets, values, strict=True)
    return [decide(target, probabilities, model.settings.threshold) for target, probabilities in pairs]


def _in_file_units(model: Model, values: list[Floats]) -> list[Floats]:
    return [published(target, own) for target, own in zip(targets_of(model.schema), values, strict=True)]


def _label_table(model: Model, y: Any) -> Table:
    """Read labels to score by the rules of the training labels."""
    return load_table(inputs.as_labels(y, [target.name for target in model.schema.targets]), model.settings)


def _weights(y: Any, sample_weight: Any) -> Floats:
    return np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)


def _mean_score(by_target: Sequence[float]) -> float:
    if not by_target:
        raise BadInput("y holds no label to score.")
    return float(np.mean(by_target))


def _c_index(times: Floats, events: Booleans, risks: Floats) -> float:
    """Of the pairs in which one row outlives the other's event, the share that the risks put in the right order."""
    concordant = comparable = 0.0
    for time, risk in zip(times[events], risks[events], strict=True):
        outliving = risks[(times > time) | ((times == time) & ~events)]
        concordant += (outliving < risk).sum() + (outliving == risk).sum() / 2
        comparable += len(outliving)
    if not comparable:
        raise BadInput("y holds no event that another row outlives, so there is no C-index.")
    return float(concordant / comparable)
