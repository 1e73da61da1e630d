"""The columns of `--derive` in ONNX. It mirrors `data/derived.py`, in which a condition is 1, 0 or NaN."""

import ast
import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from hedgerow.data.cells import MISSING_MARKERS, is_number, name_key, spell, value_key
from hedgerow.data.criteria import COMPARISONS, SINGLE_DIGITS, SINGLE_ERROR
from hedgerow.data.dates import days_of
from hedgerow.data.encoding import MISSING, OTHER
from hedgerow.data.expressions import SIGNS, Derivation, bands, derivations, literal
from hedgerow.data.flags import BLANK
from hedgerow.data.notation import units_of
from hedgerow.export.columns import Column, column_of
from hedgerow.export.graph import Graph, Tensor, refusal, where
from hedgerow.models.model import Model

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_COMPARISONS: dict[str, Callable[[Tensor, Any], Tensor]] = COMPARISONS | {
    "==": lambda left, right: left.equals(right),
    "!=": lambda left, right: ~left.equals(right),
}


@dataclass(frozen=True)
class Derived:
    """A derived column. Unless it holds numbers, its `values` are places among its derivation's levels."""

    derivation: Derivation
    values: Tensor

    def is_missing(self) -> Tensor:
        """Mark the rows that have no value."""
        return self.values.is_nan()

    def numbers(self, part: str = "", strict: bool = True) -> Tensor:
        """Give its numbers, with NaN for a missing one."""
        return self.values

    def codes(self, levels: Sequence[str]) -> Tensor:
        """Give each row's place among the value keys `levels`, or MISSING or OTHER."""
        places = {level: place for place, level in enumerate(levels)}
        blank = places.get(BLANK, MISSING)
        codes = where(self.is_missing(), blank, OTHER, np.int64)
        if self.derivation.kind == "number":
            by_value = {float(level): place for level, place in places.items() if is_number(level)}
        else:
            by_value = {
                value: blank if level.strip().lower() in MISSING_MARKERS else places.get(value_key(level), OTHER)
                for value, level in enumerate(self.derivation.levels)
            }
        for value, place in by_value.items():
            codes = where(self.values.equals(value), place, codes)
        return codes


@dataclass
class Columns:
    """A model's columns, by name. Each is made, with the inputs that it needs, when it is first asked for."""

    graph: Graph
    model: Model
    _made: dict[str, Column | Derived] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Column | Derived:
        key = name_key(name)
        if key not in self._made:
            derivation = derivations(self.model.settings.derive).get(key)
            if derivation is None:
                self._made[key] = column_of(self.graph, self.model, self._spelling(key))
            else:
                self._made[key] = Derived(derivation, _Expression(self, derivation).value(derivation.tree))
        return self._made[key]

    def _spelling(self, key: str) -> str:
        """The schema has the files' own spelling. Of a column that it lacks, only an expression has one."""
        schema, expressions = self.model.schema, " ".join(self.model.settings.derive)
        typed = [quoted or bare for quoted, bare in re.findall(r"`([^`]+)`|([\w.]+)", expressions)]
        return next((name for name in (*schema.columns, *schema.left_out, *typed) if name_key(name) == key), key)


@dataclass(frozen=True)
class _Expression:
    """Works out one derivation."""

    columns: Columns
    derivation: Derivation

    def value(self, node: ast.expr) -> Tensor:
        match node:
            case ast.Constant(value=value):
                number = literal(node)
                return self.columns.graph.constant(self._level(str(value)) if number is None else number, np.float64)
            case ast.Name(id=key):
                column = self.columns[key]
                if isinstance(column, Derived) and column.derivation.kind == "text":
                    return self._levels(column.values, column.derivation.levels)
                return column.numbers()
            case ast.UnaryOp(op=sign, operand=operand):
                return -self.value(operand) if isinstance(sign, ast.USub) else 1 - self.value(operand)
            case ast.BinOp(op=sign) if type(sign) in _OPERATORS:
                left, right = self.value(node.left), self.value(node.right)
                return _finite(_OPERATORS[type(sign)](left, right), left + right)
            case ast.BoolOp(op=joint, values=operands):
                return (_all if isinstance(joint, ast.And) else _any)(list(map(self.value, operands)))
            case ast.Compare():
                return self._comparison(node)
            case ast.IfExp():
                test = self.value(node.test)
                chosen = where(test.equals(1), self.value(node.body), self.value(node.orelse))
                return where(test.is_nan(), np.nan, chosen)
            case ast.Call(func=ast.Name(id=function)):
                return self._call(function, node.args)
        raise refusal(f"{ast.unparse(node)!r} in --derive {self.derivation.name!r}")

    def _comparison(self, node: ast.Compare) -> Tensor:
        sign, first = node.ops[0], node.comparators[0]
        if isinstance(node.left, ast.Name) and len(node.ops) == 1:
            column = self.columns[node.left.id]
            if isinstance(first, ast.Tuple | ast.List):
                is_in = _any([self._meets(column, "==", each) for each in first.elts])
                return is_in if isinstance(sign, ast.In) else 1 - is_in
            if isinstance(first, ast.Constant):
                return self._meets(column, SIGNS[type(sign)], first)
        sides = pairwise(map(self.value, [node.left, *node.comparators]))
        return _all([_compared(SIGNS[type(each)], *pair) for each, pair in zip(node.ops, sides, strict=True)])

    def _meets(self, column: Column | Derived, sign: str, node: ast.expr) -> Tensor:
        """Compare a column with a value, as `Criterion.met` does."""
        value, limit = spell(getattr(node, "value", "")), literal(node)
        if isinstance(column, Derived) and column.derivation.kind != "text" and limit is not None:
            return _compared(sign, column.values, limit)
        has_words = column.form in ("categories", "any") if isinstance(column, Column) else column.derivation.levels
        by_key = has_words and sign in ("==", "!=")
        limit = float(value) if is_number(value) else limit
        has_unit = units_of(pd.Series([value], dtype="str"))[0] and getattr(column, "form", "") == "any"
        if has_unit or (not by_key and (limit is None or isinstance(column, Derived))):
            way_out = "Compare with a bare number, and train again."
            raise refusal(f"the comparison with {value!r} in --derive {self.derivation.name!r}", way_out)

        is_equal = None
        if limit is not None and isinstance(column, Column):
            numbers = column.numbers(strict=not by_key or (column.form == "any" and not is_number(value)))
            if days_of(value) is not None:
                numbers = numbers if ":" in value else numbers.op("Floor")
            elif limit % 1 and float(f"{limit:.{SINGLE_DIGITS}g}") == limit:
                numbers = where((numbers - limit).op("Abs") <= SINGLE_ERROR * abs(limit), limit, numbers)
            if not by_key:
                return where(column.is_missing(), np.nan, _compared(sign, numbers, limit).filled(0))
            is_equal = numbers.equals(limit)
        codes = column.codes([value_key(value)])
        is_equal = codes.equals(0) if is_equal is None else is_equal | codes.equals(0)
        return where(codes.equals(MISSING), np.nan, (is_equal if sign == "==" else ~is_equal).cast())

    def _call(self, function: str, arguments: list[ast.expr]) -> Tensor:
        if function == "missing" and isinstance(arguments[0], ast.Name):
            return self.columns[arguments[0].id].is_missing().cast()
        values, *others = map(self.value, arguments)
        match function:
            case "missing":
                return values.is_nan().cast()
            case "cut":
                reached = reduce(operator.add, [_compared(">=", values, limit) for limit in others])
                return self._levels(reached, bands(arguments[1:]))
            case "min" | "max":
                return _finite(values.op(function.title(), *others), reduce(operator.add, others, values))
            case "abs" | "exp" | "log" | "sqrt":
                return _finite(values.op(function.title()), values)
            case "expit":
                return _finite(1 / (1 + (-values).op("Exp")), values)
            case "log10":  # The quotient puts that of 1000 just under 3, which would be the wrong side of a limit.
                quotient = values.op("Log") / math.log(10)
                whole = quotient.op("Round")
                return _finite(where((values.like(10) ** whole).equals(values), whole, quotient), values)
        raise refusal(f"the function {function!r} in --derive {self.derivation.name!r}")

    def _level(self, level: str) -> int:
        return self.derivation.levels.index(level) if level in self.derivation.levels else 0

    def _levels(self, places: Tensor, levels: Sequence[str]) -> Tensor:
        """Turn places among some levels into places among this column's."""
        return places.filled(-1).cast(np.int64).look_up([*map(self._level, levels), np.nan])


def _finite(result: Tensor, operands: Tensor) -> Tensor:
    """A result is missing if it is infinite, or if the sum of its `operands` is missing."""
    return where(result.op("IsInf") | operands.is_nan(), np.nan, result)


def _compared(sign: str, left: Tensor, right: Tensor | float) -> Tensor:
    return where((left + right).is_nan(), np.nan, _COMPARISONS[sign](left, right).cast())


def _all(conditions: list[Tensor]) -> Tensor:
    """One that fails decides, even if another is missing."""
    fails = reduce(operator.or_, [each.equals(0) for each in conditions])
    return where(fails, 0, reduce(operator.mul, conditions))


def _any(conditions: list[Tensor]) -> Tensor:
    return 1 - _all([1 - each for each in conditions])
