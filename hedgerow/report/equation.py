"""Write a saved regression as an equation in the file's own units, from which a reader can compute a prediction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.schema import Schema
from hedgerow.models.model import Model
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.families import CountFamily, NumberFamily
from hedgerow.outcomes.guards import LARGEST_LOG_RATIO
from hedgerow.outcomes.quantities.agreement import WILD
from hedgerow.outcomes.survival.grid import FollowUp
from hedgerow.outcomes.survival.hazards import exposures
from hedgerow.regression.design import Absence, Factor, Term, to_file_units
from hedgerow.regression.splines import Bend
from hedgerow.storage.records import Floats

_MINUS, _TIMES = "\u2212", " \u00d7 "
_DIGITS = 10  # since the terms of a date or of a square are large, and nearly cancel


@runtime_checkable
class Regression(Protocol):
    """A predictor with `terms`, an `exposure` and, for each target, an equation with `weights` and a `level`."""

    terms: tuple[Term, ...]
    exposure: int | None
    equations: tuple[Any, ...]


@dataclass(frozen=True)
class WrittenEquation:
    """One target's equation, as text.

    Attributes
    ----------
    prediction
        How the prediction follows from the score.
    summands
        The score's constant, and then each term with its sign and coefficient.
    variables
        Each variable's name, its meaning, and the value that it takes if its cell is missing.
    references
        The categories that have no variable, each as `COLUMN=LEVEL`.
    baseline
        For a follow-up time, some times, each with the survival of a row whose score is 0.
    note
        What else the reader must know.
    has_gaps
        Whether it has terms for missing cells, so that its coefficients are not the study's estimates.
    """

    prediction: str
    summands: list[str]
    variables: list[tuple[str, str, str]]
    references: list[str]
    baseline: list[tuple[str, str]]
    note: str
    has_gaps: bool


def equations_of(model: Model, metrics: Json) -> dict[str, WrittenEquation]:
    """Write each target's equation, by its name. A model without coefficients, or without predictions, has none."""
    regression, schema = model.predictor, model.schema
    if not isinstance(regression, Regression) or not model.predicts:
        return {}
    # The schema has only the keys of the levels, and the estimates have their spellings.
    spellings = {
        name_key(term["term"]): term["term"] for each in metrics["coefficients"].values() for term in each["terms"]
    }
    names = {}
    for factor in (factor for term in regression.terms for factor in term):
        name = factor.column(schema) + "'" * factor.order
        if isinstance(factor, Absence):
            name += " is missing"
        elif factor.level is not None:
            name += f"={schema.categorical[factor.place].levels[factor.level]}"
        names[factor] = f"[{spellings.get(name_key(name), name)}]"
    pairs = zip(schema.targets, regression.equations, strict=True)
    written = {target.name: _written(schema, regression, names, target, equation) for target, equation in pairs}
    return {name: each for name, each in written.items() if each}


def _written(
    schema: Schema, regression: Regression, names: dict[Factor, str], target: Any, equation: Any
) -> WrittenEquation | None:
    kind, terms = kind_of(schema), regression.terms
    family, (origin, unit) = kind.family(target), kind.label_scale(target)
    weights: dict[Term, float] = {(): 0.0, **dict(zip(terms, equation.weights, strict=True))}
    constant, *slopes = unit * to_file_units(schema, list(weights)) @ list(weights.values())
    variables = {name: _meaning(schema, factor, list(names)) for factor, name in names.items()}
    summands = [
        f"{_MINUS if slope < 0 else '+'} {_number(abs(slope))}{_TIMES}{_TIMES.join(names[factor] for factor in term)}"
        for slope, term in zip(slopes, list(weights)[1:], strict=True)
    ]
    if regression.exposure is not None:
        column = schema.numeric[regression.exposure]
        constant -= math.log(column.centre)
        summands.append(f"+ ln([{column.name}])")
        variables[f"[{column.name}]"] = "The exposure", column.centre

    baseline: list[tuple[str, str]] = []
    note = ""
    if family.has_intercept:
        constant += origin + unit * (equation.level + (0 if kind.has_levels else kind.null_score(target)))
    if isinstance(target, FollowUp):
        prediction = "Risk by time t = 1 \u2212 S(t) ^ exp(score)"
        baseline, note = _baseline(target, equation.level)
    elif kind.has_levels:
        prediction = f"Probability of {target.classes[target.positive]!r} = 1 / (1 + exp(\u2212score))"
    elif type(family).mean is CountFamily.mean:
        prediction = f"Mean count = min(exp(score), {_number(target.centre + WILD * target.scale)})"
    elif type(family).mean is NumberFamily.mean:
        prediction = "Mean = score" if target.signed else "Mean = max(score, 0)"
    else:  # an installed family with a link of its own
        return None
    rows = [(name, meaning, _number(value)) for name, (meaning, value) in variables.items()]
    indicated = {(factor.place, factor.level) for factor in names if not isinstance(factor, Absence)}
    references = [
        f"{column.name}={key}"
        for place, column in enumerate(schema.categorical)
        for level, key in enumerate(column.levels)
        if (place, level) not in indicated
    ]
    has_gaps = any(isinstance(factor, Absence) for factor in names)
    return WrittenEquation(prediction, [_number(constant), *summands], rows, references, baseline, note, has_gaps)


def _meaning(schema: Schema, factor: Factor, factors: Sequence[Factor]) -> tuple[str, float]:
    """What a variable is, and the value at which `design_matrix` puts it if its cell is missing."""
    if isinstance(factor, Absence):
        return "1 if the row's cell is missing, and else 0", 1
    if factor.level is not None:
        counts = schema.categorical[factor.place].counts
        return "1 if the row has this category, and else 0", counts[factor.level] / counts.sum()
    column = schema.numeric[factor.place]
    if not isinstance(factor, Bend):
        unit = (schema.units or {}).get(column.name)
        number = "The number, with 5% as 0.05" if unit == "%" else f"The number, in {unit}" if unit else "The number"
        return "The date, in days from 1970-01-01" if column.part else number, column.centre

    values = [1.0, 0.0]  # Each bend is fitted as a mix of 1, the standardised number and the bends, and the mix is 0.
    mixes = {each.order: each.mix for each in factors if isinstance(each, Bend) and each.place == factor.place}
    for *earlier, own in (mixes[order] for order in range(1, factor.order + 1)):
        values.append(-np.dot(earlier, values) / own)
    first, before_last, last = factor.knots[factor.order - 1], *factor.knots[-2:]
    share = (last - first) / (last - before_last)
    cubes = [
        f"max([{column.name}] {'+' if k < 0 else _MINUS} {_number(abs(k))}, 0)³" for k in (first, before_last, last)
    ]
    formula = f"({cubes[0]} {_MINUS} {_number(share)}{_TIMES}{cubes[1]} + {_number(share - 1)}{_TIMES}{cubes[2]})"
    return f"{formula} / {_number((last - factor.knots[0]) ** 2)}", values[-1]


def _baseline(target: FollowUp, hazards: Floats) -> tuple[list[tuple[str, str]], str]:
    """The baseline survival at the horizon and wherever its hazard changes, and how to read it."""
    times = np.unique([*target.edges, target.horizon, 0 if target.discrete else target.onset])
    survival = np.exp(-exposures(target.position(times)[:, None], target.intervals) @ hazards)
    between = "it keeps its value at the earlier one" if target.discrete else "its logarithm follows a straight line"
    note = (
        f"S(t) is the baseline survival: that of a row whose score is 0. Between two of the table's times, {between}. "
        f"The saved horizon is {target.horizon:g}. A score beyond ±{LARGEST_LOG_RATIO:g} counts as that limit."
    )
    return [(_number(time), _number(share)) for time, share in zip(times, survival, strict=True)], note


def _number(value: float) -> str:
    return f"{float(value):z.{_DIGITS}g}".replace("-", _MINUS)
