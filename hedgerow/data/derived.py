"""Work out the columns of `--derive`, from the trees that `expressions.py` has checked.

Every value is an array of floats with NaN for missing. A condition is 1 or 0, and a text is its level's place. On the
way, an `Evaluation` can note each *part* of an expression, by which `jobs/parts.py` tells whether it picks people out.
"""

import ast
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import expit

from hedgerow.data import cells
from hedgerow.data.cells import spell, value_key
from hedgerow.data.criteria import COMPARISONS, Criterion
from hedgerow.data.expressions import SIGNS, Derivation, bands, derivations, literal
from hedgerow.data.rows import numbers_of
from hedgerow.data.table import Table
from hedgerow.data.units import refuse_mixed_units
from hedgerow.errors import BadInput, PublicRefusal
from hedgerow.storage.records import AnyArray, Floats

_OPERATORS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}
_FUNCTIONS = {"abs": np.abs, "exp": np.exp, "expit": expit, "log": np.log, "log10": np.log10, "sqrt": np.sqrt}

# - term: a number on the way to the result.
# - test: a condition that the user wrote.
# - branch: a condition on which a function turns, such as the greater of two numbers, or a band's limit.
# - hinge: a condition at which smooth arithmetic could be made to jump, such as the sign of a divisor.
# - change: a number that is often zero in every row, such as what an `if` changes.
Role = Literal["term", "test", "branch", "hinge", "change"]


@dataclass(frozen=True)
class Part:
    """A part of an expression: its `role`, its value in each row, and the keys of the file's columns that it reads."""

    role: Role
    values: Floats
    sources: frozenset[str]


def with_derived(table: Table, words: Collection[str]) -> Table:
    """Add the run's derived columns to a whole table, but for those whose sources it lacks.

    Parameters
    ----------
    table
        The file's columns, after its rules.
    words
        The keys of the columns that become categories whatever they hold.

    Raises
    ------
    PublicRefusal
        If a column cannot be read as its expression needs. Only the message's private part tells of any cell.
    """
    table = replace(table, columns=dict(table.columns))
    evaluation, remarks = Evaluation(table), table.remarks
    for key, each in derivations(table.settings.derive).items():
        if not all(source in table for source in each.sources):
            continue
        values = evaluation.of(key, each)
        if each.kind == "number":
            column = pd.Series(values, name=each.name)
        else:
            column = pd.Series(_chosen([*each.levels, None], values), name=each.name)
        if key in table.columns:
            remarks.forget(key)
        table.columns[key] = column if each.kind == "number" and key not in words else cells.words(column)
        remarks.derived[key] = each
        remarks.ranks[key] = {value_key(level): place for place, level in enumerate(each.levels)}
    return table


@dataclass
class Evaluation:
    """Works out derived columns over a table's rows, in their order.

    Attributes
    ----------
    table
        The rows.
    parts
        Unless it is None, it gets each derived column's parts by the column's key. Equal parts have equal names there.
    """

    table: Table
    parts: dict[str, dict[object, Part]] | None = None
    _done: dict[str, tuple[Derivation, Floats]] = field(default_factory=dict)

    def of(self, key: str, derivation: Derivation) -> Floats:
        """Work out the next column. What has no finite value, such as the logarithm of 0, is missing."""
        self._key, self._derivation = key, derivation
        if self.parts is not None:
            self.parts[key] = {}
        with np.errstate(all="ignore"):
            self._done[key] = derivation, self._value(derivation.tree)
        return self._done[key][1]

    def _value(self, node: ast.expr) -> Floats:
        match node:
            case ast.Constant(value=value):
                number = literal(node)
                return np.full(len(self.table), self._level(str(value)) if number is None else number)
            case ast.Name(id=key):
                return self._column(key)
            case ast.UnaryOp(op=sign, operand=operand):
                return -self._value(operand) if isinstance(sign, ast.USub) else 1 - self._value(operand)
            case ast.BinOp():
                return self._arithmetic(node)
            case ast.BoolOp(op=joint, values=operands):
                conditions = list(map(self._value, operands))
                return self._note("test", node, _all(conditions) if isinstance(joint, ast.And) else _any(conditions))
            case ast.Compare():
                return self._note("test", node, self._comparison(node))
            case ast.IfExp():
                test, body, otherwise = self._value(node.test), self._value(node.body), self._value(node.orelse)
                change = np.where(test == 1, np.nan_to_num(body) - np.nan_to_num(otherwise), 0)
                self._note("change", node, change)
                self._note("hinge", node, 1.0 * (change != 0))
                return np.select([test == 1, test == 0], [body, otherwise], np.nan)
            case ast.Call(func=ast.Name(id=function)):
                return self._call(node, function)
        raise AssertionError(ast.dump(node))

    def _column(self, key: str) -> Floats:
        self._inherit(key)
        if key not in self._done:
            return self._read(key, lambda: _numbers_or_days(self.table, key), "as numbers or dates")
        earlier, values = self._done[key]
        return self._levels(values, earlier.levels) if earlier.kind == "text" else values

    def _arithmetic(self, node: ast.BinOp) -> Floats:
        left, right = self._value(node.left), self._value(node.right)
        raw = _OPERATORS[type(node.op)](left, right) + 0 * (left + right)  # NaN to the power of 0 is missing too
        power = literal(node.right)
        if isinstance(node.op, ast.Div):
            self._note_pole(node.right, right, raw)
            if _is_computed(node.left) and _is_computed(node.right):
                self._note("hinge", node, _compared(">", raw, 0))
        elif isinstance(node.op, ast.Pow) and (power is None or power < 0 or power % 1):
            self._note_pole(node.left, left, raw)
            if power is None:
                self._note("hinge", node.right, _compared(">", right, 0))
        is_multiple = isinstance(node.op, ast.Mult | ast.Div) and power is not None
        if is_multiple or (isinstance(node.op, ast.Mult) and literal(node.left) is not None):
            return _finite(raw)  # it picks out nobody whom its operand does not
        if isinstance(node.op, ast.Mult) and self._has_condition(node):
            self._note("hinge", node, _compared("!=", raw, 0))
        return self._note("term", node, _finite(raw))

    def _comparison(self, node: ast.Compare) -> Floats:
        sign, first = node.ops[0], node.comparators[0]
        if isinstance(node.left, ast.Name) and len(node.ops) == 1:
            key = node.left.id
            if isinstance(first, ast.Tuple | ast.List):
                is_in = _any([self._meets(key, "==", each) for each in first.elts])
                return is_in if isinstance(sign, ast.In) else 1 - is_in
            if isinstance(first, ast.Constant):
                return self._meets(key, SIGNS[type(sign)], first)
        sides = pairwise(map(self._value, [node.left, *node.comparators]))
        return _all([_compared(SIGNS[type(each)], *pair) for each, pair in zip(node.ops, sides, strict=True)])

    def _meets(self, key: str, sign: str, value: ast.expr) -> Floats:
        """Compare a column with a value as `--where` does, which knows of spellings, labels, units and dates."""
        self._inherit(key)
        number = literal(value)
        if key in self._done and self._done[key][0].kind != "text" and number is not None:
            return _compared(sign, self._done[key][1], number)
        text = spell(getattr(value, "value", ""))
        criterion = Criterion(f"{key}{sign}{text}", key, sign, text)
        is_met = self._read(key, lambda: criterion.met(self.table), f"so as to compare it with {text!r}")
        return np.where(self.table.filled(key), is_met, np.nan)

    def _call(self, node: ast.Call, function: str) -> Floats:
        first = node.args[0]
        if function == "missing":
            is_column = isinstance(first, ast.Name) and first.id not in self._done
            is_filled = self.table.filled(getattr(first, "id", "")) if is_column else ~np.isnan(self._value(first))
            return self._note("branch", node, np.where(is_filled, 0.0, 1.0))
        values, *others = map(self._value, node.args)
        if function == "cut":
            reached = [self._note("branch", node, _compared(">=", values, each), at) for at, each in enumerate(others)]
            return self._levels(np.sum(reached, axis=0), bands(node.args[1:]))
        if function in ("min", "max"):
            for at, other in enumerate(others):
                self._note("branch", node, _compared(">" if function == "min" else "<", values, other), at)
                values = np.minimum(values, other) if function == "min" else np.maximum(values, other)
            return values
        raw = _FUNCTIONS[function](values)
        if function == "abs":
            self._note("branch", node, _compared("<", values, 0))
        elif function in ("exp", "expit"):
            self._note("hinge", node, _compared(">", values, 0))
        else:
            self._note_pole(first, values, raw)
        if function == "expit":
            self._note("term", node, np.asarray(1 - raw, np.float64), 1)
        return self._note("term", node, _finite(raw))

    def _read(self, key: str, read: Callable[[], AnyArray], how: str) -> AnyArray:
        try:
            return read()
        except BadInput as error:
            raise PublicRefusal(
                f"--derive {self._derivation.name!r} cannot read the column {key!r} {how}. Compare text with == and "
                "a value in quotes, and name any stray cell with --missing or --recode.",
                str(error.__cause__ or error),  # a criterion's refusal would blame --where
            ) from None

    def _level(self, text: str) -> float:
        levels = self._derivation.levels
        return levels.index(text) if text in levels else 0  # a text that is only asked whether it is missing

    def _levels(self, places: Floats, levels: Sequence[str]) -> Floats:
        """Turn places among some levels into places among this column's."""
        return _chosen([*map(self._level, levels), np.nan], places)

    def _note(self, role: Role, node: ast.expr, values: Floats, place: int = 0) -> Floats:
        if self.parts is not None and self._sources(node):
            self.parts[self._key][ast.unparse(node), role, place] = Part(role, values, self._sources(node))
        return values

    def _note_pole(self, node: ast.expr, values: Floats, result: Floats) -> None:
        """A divisor, or what a root or a logarithm is taken of, could be made to come near 0 for one person alone."""
        if _is_computed(node) or getattr(node, "id", "") in self._done:
            self._note("change", node, np.where(values == 0, 0, 1 / values), -1)
            self._note("change", node, 1.0 * ((values == 0) | ((values < 0) & np.isnan(result))), -2)

    def _inherit(self, key: str) -> None:
        if self.parts is not None and key in self._done:
            self.parts[self._key].update(self.parts[key])

    def _sources(self, node: ast.expr) -> frozenset[str]:
        functions = {id(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)}
        keys = [each.id for each in ast.walk(node) if isinstance(each, ast.Name) and id(each) not in functions]
        return frozenset().union(*(self._done[key][0].sources if key in self._done else [key] for key in keys))

    def _has_condition(self, node: ast.expr) -> bool:
        return any(isinstance(each, ast.Compare) or getattr(each, "id", "") in self._done for each in ast.walk(node))


def _numbers_or_days(table: Table, name: str) -> Floats:
    if table.floats(name) is not None:
        return numbers_of(table, name)
    refuse_mixed_units(table, name)
    return numbers_of(table, name, "date" if table.retyped(name).dtype.kind == "M" else "")


def _is_computed(node: ast.expr) -> bool:
    return not isinstance(node, ast.Name | ast.Constant)


def _chosen(choices: list[Any], places: Floats) -> AnyArray:
    """Take the choice at each place, and the last where the place is missing."""
    return np.asarray(np.array(choices)[np.nan_to_num(places, nan=-1).astype(np.int64)])


def _finite(values: Floats) -> Floats:
    return np.where(np.isinf(values), np.nan, values)


def _compared(sign: str, left: Floats, right: Floats | float) -> Floats:
    return np.where(np.isnan(left + right), np.nan, COMPARISONS[sign](left, right))


def _all(conditions: list[Floats]) -> Floats:
    """One that fails decides, even if another is missing."""
    return np.where(reduce(np.fmin, conditions) == 0, 0, reduce(np.minimum, conditions))


def _any(conditions: list[Floats]) -> Floats:
    return 1 - _all([1 - each for each in conditions])
