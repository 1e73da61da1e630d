"""Classes behind the `OutcomeKind` interface. A prediction is a row of probabilities, one for each class."""

from collections.abc import Mapping, Sequence

import numpy as np

from hedgerow.data.schema import Schema, Target
from hedgerow.data.table import Table
from hedgerow.errors import listing
from hedgerow.formatting import argument, percent, rough
from hedgerow.numerics.intervals import NORMAL_QUANTILE, Estimate, Json, describe_difference, plain
from hedgerow.outcomes.base import OutcomeKind, ScoreFormat
from hedgerow.outcomes.classes import agreement, bends, tally
from hedgerow.outcomes.classes.scores import ClassScorer
from hedgerow.outcomes.classes.tally import decide
from hedgerow.outcomes.families import Binomial, Family, class_family, class_scores, log_probabilities, output_count
from hedgerow.outcomes.guards import GuardedClasses
from hedgerow.storage.records import AnyArray, Floats, Integers

_FEW_LABELS = 2  # a class with no more may be a slip of the pen
_MOST_DESCRIBED = 10


class ClassKind(OutcomeKind):
    """Two or more classes for each target."""

    formats: Mapping[str, ScoreFormat] = {
        "accuracy": ScoreFormat("accuracy", percent),
        "balanced_accuracy": ScoreFormat("balanced accuracy", percent, short_name="balanced"),
        "auc": ScoreFormat("AUC"),
        "auc_within_sites": ScoreFormat("AUC within sites"),
        "brier": ScoreFormat("Brier score", short_name="Brier"),
        "log_loss": ScoreFormat("log-loss"),
        "sensitivity": ScoreFormat("sensitivity", percent),
        "specificity": ScoreFormat("specificity", percent),
        "calibration_slope": ScoreFormat("calibration slope", rough, short_name="slope"),
        "calibration_intercept": ScoreFormat("calibration intercept", rough, short_name="intercept"),
        "hamming_loss": ScoreFormat("Hamming loss"),
        "exact_match": ScoreFormat("exact match", percent),
        "semi_exact_match": ScoreFormat("semi-exact match", percent),
    }
    compared = ("auc", "brier", "log_loss", "accuracy", "balanced_accuracy")
    further_scores = ("calibration_slope", "calibration_intercept")
    subgroup_scores = ("auc", "accuracy", "sensitivity", "specificity", "brier", *further_scores)
    deciding: Mapping[str, float] = {"log_loss": -0.002}
    loss_score = "brier"
    null_name = "majority"
    scorer = ClassScorer

    has_levels = True
    has_family = True

    check = staticmethod(agreement.check_target)
    agree = staticmethod(agreement.agree_targets)
    encode = staticmethod(agreement.labels_of)
    null_model = staticmethod(tally.frequencies)
    loss = staticmethod(tally.brier_scores)
    worth_more = staticmethod(bends.worth_more)

    def levels(self, target: Target) -> Sequence[str]:
        return target.classes

    def strata(self, target: Target, labels: Integers) -> Integers:
        return labels

    def family(self, target: Target) -> Family:
        return class_family(len(target.classes))

    def guarded(self, target: Target) -> GuardedClasses:
        """Its level is even odds, because a fit counts the classes in its own rows."""
        classes = len(target.classes)
        return GuardedClasses(classes, np.zeros(output_count(classes)))

    def exact_labels(self, target: Target, table: Table, labels: Integers) -> Floats:
        return np.asarray(labels == target.positive, np.float64)

    def informative(self, target: Target) -> int:
        return target.labelled - int(target.counts.max())

    def null_score(self, target: Target) -> float:
        return float(Binomial().link(self.null_model(target.counts)[target.positive]))

    def link(self, values: Floats) -> Floats:
        return class_scores(values)

    def shifted(self, values: Floats, shifts: Floats) -> Floats:
        return np.asarray(np.exp(log_probabilities(class_scores(values) + shifts)).T)

    def strata_to_deal(self, table: Table, name: str) -> Integers:
        return table.keys(name)[0]

    def count(self, target: Target, labels: Integers) -> Integers:
        return np.bincount(labels, minlength=len(target.classes))

    def ceiling(self, target: Target, scores: Json, held: list[int], group_size: float) -> Json:
        """A model is wrong on every row of a class that it has never seen."""
        reachable, units = float(target.counts[held].sum() / max(target.counts.sum(), 1)), scores["rows"] / group_size
        accuracy, interval = scores["accuracy"], scores["intervals"]["accuracy"]
        above = None
        if interval and accuracy > reachable:  # falling short of a ceiling says nothing about the model beneath it
            variance = ((accuracy - interval[0]) / NORMAL_QUANTILE) ** 2 + reachable * (1 - reachable) / max(units, 1)
            above = describe_difference(Estimate(accuracy - reachable, variance, units))
        return {"accuracy_ceiling": plain(reachable), "above_ceiling": above}

    def predicted(self, target: Target, values: Floats, threshold: float | None) -> AnyArray:
        return class_values(target)[decide(target, values, threshold)]

    def prediction_columns(
        self, target: Target, values: Floats, threshold: float | None, in_full: bool
    ) -> dict[str, AnyArray]:
        """The class, its probability and, of two classes, the positive one's."""
        chosen, confidences = tally.decisions(target, values, threshold)
        columns = {
            "predicted": np.array(target.classes, dtype=object)[chosen],
            "confidence": confidences,
        }
        if len(target.classes) == 2:
            columns["probability"] = values[:, target.positive]
        if in_full:
            columns |= {f"probability_{name}": values[:, at] for at, name in enumerate(target.classes)}
        return {f"{target.name}_{suffix}": column for suffix, column in columns.items()}

    def describe(self, target: Target) -> str:
        classes = [f"{name!r} about {count:,}" for name, count in zip(target.classes, target.counts, strict=True)]
        if len(classes) == 2:
            classes[target.positive] += " (positive)"
        named = ", ".join(classes[:_MOST_DESCRIBED])
        return named if len(classes) <= _MOST_DESCRIBED else f"{named} and {len(classes) - _MOST_DESCRIBED} more"

    def warnings(self, target: Target) -> list[str]:
        if target.has_unnamed:
            return [
                f"The target {target.name!r} has classes that are too rare to be named (min-category-count, "
                "max-levels), so their rows count as unlabelled and are not scored. To use them, label more rows or "
                f"join them to another class with --recode {argument(f'{target.name}:OLD=NEW')}."
            ]
        rare = [name for name, count in zip(target.classes, target.counts, strict=True) if count <= _FEW_LABELS]
        if not rare:
            return []
        return [
            f"The target {target.name!r} has at most {_FEW_LABELS} labels of {listing(rare)}. Label more rows "
            f"or, if that is a slip of the pen, correct it with --recode {argument(f'{target.name}:OLD=NEW')}."
        ]

    def decision_rule(self, schema: Schema, threshold: float | None) -> list[str]:
        binary = [target.classes[target.positive] for target in schema.targets if len(target.classes) == 2]
        if not binary:
            return []
        positive = f"The class {binary[0]!r}" if len(schema.targets) == 1 else "Of two classes, the positive one"
        return [f"{positive} is predicted from a probability of {threshold or 0.5:g}."]


def class_values(target: Target) -> AnyArray:
    """The classes as whole numbers or booleans if that is how they are spelled, and else as text."""
    if set(target.classes) <= {"False", "True"}:
        return np.array([name == "True" for name in target.classes])
    if all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in target.classes):
        return np.array([int(name) for name in target.classes])
    return np.array(target.classes, dtype=object)
