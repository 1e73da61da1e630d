"""What follows from several coefficients together: joint tests, effects within subgroups, and a spline's curve."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import chdtrc, fdtrc

from hedgerow.models.glm.formula import Formula
from hedgerow.regression.estimates import Coefficient, Contrast, JointTest, Spline
from hedgerow.regression.splines import grid_of, usual_values
from hedgerow.storage.records import Booleans, Floats

if TYPE_CHECKING:
    from hedgerow.models.glm.effects import Effects

_SINGULAR = 1e-12  # an eigenvalue of the estimates' correlations, as when the groups are fewer than the terms


def joint_tests(effects: "Effects") -> list[JointTest]:
    """Test each column's own terms together, and each interaction's."""
    formula = effects.formula
    columns = np.array([formula.column(term) if term else "" for term in formula.terms])
    return [_wald_test(effects, name, columns == name) for name in dict.fromkeys(columns.tolist()) if name]


def splines(effects: "Effects") -> dict[str, Spline]:
    """Describe each spline, with the test of all the terms by which it departs from a straight line."""
    formula, found = effects.formula, {}
    for name, knots in formula.knots.items():
        bends = [any(each.order and each.column(formula.schema) == name for each in term) for term in formula.terms]
        column = formula.schema.numeric[formula.factors[name][0].place]
        test = _wald_test(effects, name, np.array(bends))
        found[name] = Spline(list(knots), _reference(formula, name), bool(column.part), test)
    return found


def contrasts(effects: "Effects") -> list[Contrast]:
    """Give the effect of each column of an interaction within the other's subgroups, and the curve of each spline."""
    formula = effects.formula
    crossed = [pair for first, second in formula.interactions for pair in ((first, second), (second, first))]
    crossed = [(name, other) for name, other in crossed if name != other]
    alone = [name for name in formula.knots if name not in dict(crossed)]
    changes = [change for name in alone for change in _changes(formula, name, None, {})]
    for name, other in crossed:
        for within, value in _subgroups(formula, other):
            changes += _changes(formula, name, within, {other: value})
    before = _term_values(formula, [each.held for each in changes])
    after = _term_values(formula, [each.held | {each.column: each.to} for each in changes])
    return [
        Contrast(each.column, each.term, each.within, each.at, _combination(effects, weights))
        for each, weights in zip(changes, after - before, strict=True)
    ]


@dataclass(frozen=True)
class _Change:
    """A `column` goes from its reference `to` a value, with some others `held`. The rest is as in `Contrast`."""

    column: str
    to: float
    held: dict[str, float]
    term: str
    within: str | None
    at: float | None = None


def _changes(formula: Formula, name: str, within: str | None, held: dict[str, float]) -> Iterator[_Change]:
    factors, reference = formula.factors[name], _reference(formula, name)
    if name in formula.knots:
        for value in grid_of(formula.schema.numeric[factors[0].place], [*formula.knots[name], reference]):
            yield _Change(name, value, held, name, within, at=value)
        return
    for factor in factors:
        value = reference + 1 if factor.level is None else factor.level
        yield _Change(name, value, held, formula.name((factor,)), within)


def _subgroups(formula: Formula, name: str) -> list[tuple[str, float]]:
    """Name and give a category's levels, the two values of a number that has no more, or else its quartiles."""
    factor = formula.factors[name][0]
    if factor.level is not None:
        levels = formula.level_order(factor.place)
        return [(f"{name}={formula.level_name(factor.place, level)}", level) for level in levels]
    column = formula.schema.numeric[factor.place]
    values = column.knots.tolist() if len(column.knots) == 2 else usual_values(column, (0.25, 0.5, 0.75))
    if column.part:
        return [(f"{name}={np.datetime64(round(value), 'D')}", round(value)) for value in values]
    return [(f"{name}={value:.10g}", value) for value in values]


def _reference(formula: Formula, name: str) -> float:
    """Give a category's reference level, or about a number's median."""
    factor = formula.factors[name][0]
    if factor.level is not None:
        return formula.references[factor.place]
    return usual_values(formula.schema.numeric[factor.place], (0.5,))[0]


def _term_values(formula: Formula, rows: list[dict[str, float]]) -> Floats:
    """Work out the terms in the file's units. A column that a row does not name stands at its reference."""
    references = {name: _reference(formula, name) for name in formula.factors}
    cells = {name: np.array([row.get(name, usual) for row in rows], float) for name, usual in references.items()}
    values = np.ones((len(rows), len(formula.terms)))
    for place, term in enumerate(formula.terms):
        for factor in term:
            values[:, place] *= factor.in_file_units(cells[factor.column(formula.schema)])
    return values


def _combination(effects: "Effects", weights: Floats) -> Coefficient:
    used = weights != 0
    if not used.any():  # a curve at its reference
        return Coefficient(0.0, 0.0, 0.0, 0.0, None, *[1.0 if effects.family.ratio else None] * 3)
    if not effects.has_estimate[used].all():
        return Coefficient()
    variance = weights[used] @ effects.covariances[np.ix_(used, used)] @ weights[used]
    estimate = float(weights[used] @ effects.coefficients[used])
    return effects.with_interval(estimate, float(np.sqrt(abs(variance))), weights)


def _wald_test(effects: "Effects", name: str, chosen: Booleans) -> JointTest:
    """Where single terms are tested by Student's t, several are tested by F, on the same degrees of freedom."""
    chosen = chosen & effects.free
    errors, (covariances, spare) = effects.standard_errors[chosen], effects.joint_covariances(chosen)
    freedom = int(chosen.sum())
    if not (freedom and effects.has_estimate[chosen].all() and np.isfinite(covariances).all() and errors.all()):
        return JointTest(name, None, freedom, None)
    values, vectors = np.linalg.eigh(covariances / np.outer(errors, errors))
    if values[0] < _SINGULAR:
        return JointTest(name, None, freedom, None)
    widening, _ = effects.allowance
    statistic = float((effects.coefficients[chosen] / errors @ vectors) ** 2 @ (1 / values)) / widening**2
    p_value = chdtrc(freedom, statistic) if spare is None else fdtrc(freedom, spare, statistic / freedom)
    return JointTest(name, statistic, freedom, float(p_value))
