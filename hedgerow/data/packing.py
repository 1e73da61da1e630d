"""Tell from its form alone whether a derived number could carry people's values in its digits.

The total of `sick*2**-max(chol-300, 0)` has a binary digit for each cholesterol over 300, though none of its parts
picks anyone out. A follow-up time is seen person by person, so `1000*chol+pulse` would show both.
"""

import ast
import math
from collections.abc import Callable, Collection, Mapping

from hedgerow.data.expressions import Derivation, literal

HIGHEST_DEGREE = 4  # a body mass index has 3, as a spline does
MOST_ADDED = 2  # columns in a follow-up time: its end and its start

Measure = Callable[[ast.expr, Mapping[str, float]], float]


def could_pack(derived: Mapping[str, Derivation], summed: Collection[str], times: Collection[str]) -> list[str]:
    """Name the derived numbers that are too steep to be summed exactly, or too mixed to be a follow-up time.

    Parameters
    ----------
    derived
        The run's derived columns in their order, by their keys.
    summed, times
        The keys of the columns that have exact totals, and of those that are follow-up times.

    Examples
    --------
    >>> from hedgerow.data.expressions import derivations
    >>> derived = derivations(("bmi=weight/height**2", "square=bmi*bmi"))
    >>> could_pack(derived, summed=derived, times=())
    ['square']
    """
    degrees, added = _of_each(derived, _degree), _of_each(derived, _added_columns)
    return [
        each.name
        for key, each in derived.items()
        if key in summed and (degrees[key] > HIGHEST_DEGREE or (key in times and added[key] > MOST_ADDED))
    ]


def weighing(derived: Mapping[str, Derivation], summed: Collection[str]) -> list[str]:
    """Give the keys of the summed numbers that weigh people by a measurement, as against adding up conditions.

    >>> from hedgerow.data.expressions import derivations
    >>> derived = derivations(("score=2*(age>=75)+(sbp<90)", "excess=max(chol-400, 0)"))
    >>> weighing(derived, summed=derived)
    ['excess']
    """
    return [key for key, degree in _of_each(derived, _degree).items() if degree and key in summed]


def _of_each(derived: Mapping[str, Derivation], measure: Measure) -> dict[str, float]:
    found: dict[str, float] = {}
    for key, each in derived.items():
        found[key] = measure(each.tree, found)
    return found


def _degree(node: ast.expr, earlier: Mapping[str, float]) -> float:
    """Count the columns that are multiplied together. An exponential has no end of them, and a condition has none."""
    match node:
        case ast.Name(id=key):
            return earlier.get(key, 1)
        case ast.UnaryOp(operand=operand):
            return _degree(operand, earlier)
        case ast.BinOp(op=ast.Mult() | ast.Div(), left=left, right=right):
            return _degree(left, earlier) + _degree(right, earlier)
        case ast.BinOp(op=ast.Pow(), left=left, right=right):
            power = literal(right)
            return math.inf if power is None else _degree(left, earlier) * max(abs(power), 1)
        case ast.BinOp(left=first, right=second) | ast.IfExp(body=first, orelse=second):
            return max(_degree(first, earlier), _degree(second, earlier))
        case ast.Call(func=ast.Name(id=function)) if function not in ("cut", "missing"):
            return math.inf if function in ("exp", "expit") else max(_degree(each, earlier) for each in node.args)
    return 0


def _added_columns(node: ast.expr, earlier: Mapping[str, float]) -> float:
    """Count the columns that are added up. One whose unit is changed counts for so many that no other can join it."""
    match node:
        case ast.Constant():
            return 0
        case ast.Name(id=key):
            return earlier.get(key, 1)
        case ast.UnaryOp(operand=operand):
            return _added_columns(operand, earlier)
        case ast.BinOp(op=ast.Add() | ast.Sub(), left=left, right=right):
            return _added_columns(left, earlier) + _added_columns(right, earlier)
        case ast.BinOp(op=ast.Mult() | ast.Div(), left=left, right=right):
            fewer, more = sorted(_added_columns(each, earlier) for each in (left, right))
            return math.inf if fewer else more and max(more, MOST_ADDED)
        case ast.IfExp(body=body, orelse=otherwise):
            return max(_added_columns(body, earlier), _added_columns(otherwise, earlier), 1)
        case ast.Call(func=ast.Name(id="min" | "max" | "abs")):
            return max(_added_columns(each, earlier) for each in node.args)
        case ast.Compare() | ast.BoolOp():
            return 1
    return math.inf
