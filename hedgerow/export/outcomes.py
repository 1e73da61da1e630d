"""From scores to the columns of `predict`, in ONNX. It mirrors the guards, the intervals and the kinds of outcome."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hedgerow.data.encoding import MISSING, OTHER, input_names
from hedgerow.data.schema import Schema, Target
from hedgerow.export.encoding import Rows
from hedgerow.export.graph import Tensor, Text, refusal, side_by_side, where
from hedgerow.models import input_warnings
from hedgerow.outcomes.guards import LARGEST_LOG_RATIO, GuardedClasses, GuardedCounts, GuardedFamily, GuardedNumbers
from hedgerow.outcomes.quantities import tally
from hedgerow.outcomes.quantities.agreement import Quantity
from hedgerow.outcomes.survival.grid import FollowUp
from hedgerow.outcomes.survival.hazards import Hazards
from hedgerow.outcomes.survival.tally import by_horizon
from hedgerow.regression import intervals
from hedgerow.regression.intervals import Intervals, Readout


def probabilities(scores: Tensor, classes: int) -> Tensor:
    """Turn scores into each class's probability. Two classes have one score, the log-odds of the second."""
    return (scores * [0, 1] if classes == 2 else scores).op("Softmax", axis=1)


def expected(guard: GuardedFamily, scores: Tensor) -> Tensor:
    """Give what a guard's `expected` does."""
    match guard:
        case GuardedClasses():
            return probabilities(scores + guard.level, guard.classes)
        case GuardedNumbers():
            return (scores + guard.shift).clip(guard.low, guard.high)
        case GuardedCounts():
            return (guard.rate * _relative_rates(scores)).at_most(guard.high)
        case Hazards():
            return _relative_rates(scores) * guard.hazards
    raise refusal(f"its likelihood {guard.title!r}")


def read_out(readout: Readout, schema: Schema, inputs: Tensor, scores: Tensor) -> Tensor:
    """Give what a `Readout` does."""
    guard = readout.likelihood
    means = expected(guard, scores.columns(0) if guard.outputs == 1 else scores)
    if not guard.has_intervals:
        return means
    if readout.intervals is None:
        return side_by_side([means] * 3)
    lower, upper = interval_ends(readout.intervals, schema, inputs, scores.columns(-1))
    return side_by_side([means, lower.at_most(means), upper.at_least(means)])


def interval_ends(fitted: Intervals, schema: Schema, inputs: Tensor, scores: Tensor) -> list[Tensor]:
    """Give the lower and the upper end of each row's interval."""
    guard, weights = fitted.spread.likelihood, fitted.spread.weights
    bent = intervals.SCORE_BEND * (scores / intervals.SCORE_BEND).op("Tanh")
    features = [bent, bent.op("Abs")]
    if len(weights) > intervals.SCORE_FEATURES + 1:
        read = inputs.columns(range(len(input_names(schema)))).clip(-intervals.LARGEST_INPUT, intervals.LARGEST_INPUT)
        features += [read, read.columns(range(len(schema.numeric))).op("Abs")] if schema.numeric else [read]
    log_sizes = side_by_side(features) @ weights[:-1, None] + weights[-1]
    means = expected(guard, scores)
    deviations = guard.deviation if isinstance(guard, GuardedNumbers) else (means + means * means / 4).op("Sqrt")
    sizes = log_sizes.clip(np.log(intervals.SOFTENING), intervals.LARGEST_LOG_SIZE).op("Exp") * deviations
    return [means + sizes * scores.interpolated(intervals.SCORES, end) for end in fitted.ends]


def prediction_columns(target: Any, values: Tensor, threshold: float | None, all_classes: bool) -> dict[str, Tensor]:
    """Give one target's outputs, by the names of `predict`'s columns."""
    match target:
        case Target():
            columns = _of_classes(target, values, threshold, all_classes)
        case Quantity():
            columns = _of_quantity(target, values)
        case FollowUp():
            exposures = by_horizon(target, np.eye(target.intervals))
            columns = {"risk": 1 - (-(values @ exposures[:, None])).op("Exp")}
        case _:
            raise refusal(f"its kind of outcome, {target.kind!r}")
    return {f"{target.name}_{suffix}": column for suffix, column in columns.items()}


def input_flags(rows: Rows) -> Tensor:
    """Give the column `input_warning`, as `inspect` does."""
    flags = rows.zeros().cast(np.int64).look_up([""], Text)
    for flag, found in _findings(rows):
        flags = flags.followed_by(where(found, where(flags.equals(""), flag, f"; {flag}", Text), ""))
    return flags


def _relative_rates(scores: Tensor) -> Tensor:
    return scores.clip(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO).op("Exp")


def _of_classes(target: Target, values: Tensor, threshold: float | None, all_classes: bool) -> dict[str, Tensor]:
    further = {}
    if len(target.classes) == 2:
        further["probability"] = values.columns(target.positive)
        chosen = where(further["probability"] >= (threshold or 0.5), target.positive, 1 - target.positive, np.int64)
    else:
        chosen = values.graph.node("ArgMax", [values], np.int64, axis=1)
    if all_classes:
        further |= {f"probability_{name}": values.columns(place) for place, name in enumerate(target.classes)}
    confidences = values.op("GatherElements", chosen, axis=1)
    return {"predicted": chosen.look_up(target.classes, Text), "confidence": confidences, **further}


def _of_quantity(target: Quantity, values: Tensor) -> dict[str, Tensor]:
    shown = values * target.unit + target.origin
    means, lower, upper = map((shown if target.signed else shown.at_least(0)).columns, range(3))
    if target.kind == "count":
        lower = (lower - tally.SLACK).op("Ceil").at_most(means.op("Floor")).cast(np.int64)
        upper = (upper + tally.SLACK).op("Floor").at_least(means.op("Ceil")).cast(np.int64)
    return {"predicted": means, "lower": lower, "upper": upper}


def _findings(rows: Rows) -> Iterator[tuple[str, Tensor]]:
    schema, count = rows.schema, (rows.zeros() + 1).sum(axis=0).at_least(1)

    def unexpected(is_missing: Tensor, usual: float) -> Tensor:
        chance = input_warnings.STANDARD_ERRORS * (usual * (1 - usual) / count).op("Sqrt")
        rise = is_missing.cast().sum(axis=0) / count - usual
        return is_missing & (rise > chance.at_least(max(input_warnings.JUMP, usual))) if usual else is_missing

    for numeric, values in zip(schema.numeric, rows.numbers, strict=True):
        if numeric.name == numeric.column:
            least, most = input_warnings.usual_range(numeric)
            yield f"out of range: {numeric.name}", (values < least) | (values > most)
            yield f"missing: {numeric.name}", unexpected(values.is_nan(), numeric.missing / schema.rows)
    for categorical, codes in zip(schema.categorical, rows.codes, strict=True):
        yield f"unseen category: {categorical.name}", codes.equals(OTHER)
        yield f"missing: {categorical.name}", unexpected(codes.equals(MISSING), categorical.missing / schema.rows)
