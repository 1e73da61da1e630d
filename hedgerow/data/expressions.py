"""Parse the expressions of `--derive`. Python's parser makes a tree of the text, which is checked and never run.

`derived.py` works out a tree's value for each row.
"""

import ast
import re
import warnings
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Literal

from hedgerow.data.cells import MISSING_MARKERS, name_key, spell
from hedgerow.data.dates import days_of
from hedgerow.errors import BadInput, listing, suggestion

MOST_CHARACTERS = 2000  # of all a run's expressions together, since someone at each site must read them
MOST_DEPTH = 50  # a sum of so many terms is as deep

Kind = Literal["number", "condition", "text"]
FUNCTIONS = ("abs", "cut", "exp", "expit", "log", "log10", "max", "min", "missing", "sqrt")
SIGNS = {ast.Lt: "<", ast.LtE: "<=", ast.Eq: "==", ast.NotEq: "!=", ast.GtE: ">=", ast.Gt: ">"}
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`([^`]+)`""")
_WANTED = {
    "number": "a number or a date",
    "condition": "a condition, such as smoker=='yes' or dose>0",
    "text": "a text in quotes, as the other branch is",
}


@dataclass
class Derivation:
    """One derived column.

    Attributes
    ----------
    name, expression
        Its name and its expression, as they were typed.
    tree
        The checked expression, in which a `Name` holds a column's key.
    kind
        What it holds.
    sources
        The keys of the file's columns that it reads, itself or through an earlier derived column.
    reads
        Those, and the keys of the derived columns on the way.
    measured
        The keys of the columns that its own expression takes as numbers or dates, and not only as equal to a value.
    levels
        Unless it holds numbers, its levels in their order.
    """

    name: str
    expression: str
    tree: ast.expr
    kind: Kind = "number"
    sources: list[str] = field(default_factory=list)
    reads: set[str] = field(default_factory=set)
    measured: set[str] = field(default_factory=set)
    levels: list[str] = field(default_factory=list)


@lru_cache(maxsize=16)
def derivations(rules: tuple[str, ...]) -> dict[str, Derivation]:
    """Parse a run's `NAME=EXPRESSION` rules, each of which may read the columns that earlier ones make.

    Returns
    -------
    dict
        The derived columns in their order, by their names' keys.

    Raises
    ------
    BadInput
        If a rule is malformed, or holds anything but what the language allows.

    Examples
    --------
    >>> found = derivations(("bmi=`Weight (kg)`/body.height**2", "band=cut(bmi, 25, 30)"))
    >>> found["band"].sources, found["band"].levels
    (['weight (kg)', 'body.height'], ['under 25', '25 to under 30', '30 and over'])
    """
    if sum(map(len, rules)) > MOST_CHARACTERS:
        raise BadInput(f"--derive takes at most {MOST_CHARACTERS:,} characters in all. Shorten the expressions.")
    found: dict[str, Derivation] = {}
    for rule in rules:
        name, _, expression = (part.strip() for part in rule.partition("="))
        key = name_key(name.strip("`"))
        try:
            if not key or not expression or name[-1] in "<>!" or expression[0] == "=":
                raise BadInput("It is not of the form NAME=EXPRESSION, as in 'old=age>=65'.")
            new = _Checker(Derivation(name.strip("`"), expression, _tree(expression)), found).checked()
            if key in found or any(key in each.sources for each in (*found.values(), new)):
                raise BadInput("Its name is already that of another column. Give it a new one, before it is read.")
        except BadInput as error:
            raise BadInput(f"--derive {rule!r} cannot be used. {error}") from None
        found[key] = new
    return found


def literal(node: ast.expr) -> float | None:
    """Give the value of a number or a date that is written out, the latter in days from 1970. Otherwise give None."""
    if not isinstance(node, ast.Constant):
        return None
    return node.value if isinstance(node.value, float) else days_of(str(node.value))


def _tree(expression: str) -> ast.expr:
    in_backticks: dict[str, str] = {}

    def as_identifier(quoted: re.Match[str]) -> str:
        if quoted[1] is None:
            return quoted[0]
        identifier = f"__column_{len(in_backticks)}"
        in_backticks[identifier] = quoted[1]
        return f" {identifier} "

    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(_QUOTED.sub(as_identifier, expression).strip(), mode="eval").body
        return _normalised(tree, in_backticks, depth=0)
    except BadInput:
        raise
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        raise BadInput(
            "It cannot be parsed. Compare with ==, put text in quotes, and put a column's name in `backticks` if it "
            "has a space or a sign."
        ) from None


def _normalised(node: ast.expr, in_backticks: dict[str, str], depth: int) -> ast.expr:
    """Make `ph.ecog` one name, every name a key, and every number, with its sign, a float."""
    if depth > MOST_DEPTH:
        raise BadInput(f"It is nested over {MOST_DEPTH} deep. Make some of it a derived column of its own.")
    for name, child in ast.iter_fields(node):
        if isinstance(child, ast.expr):
            setattr(node, name, _normalised(child, in_backticks, depth + 1))
        elif isinstance(child, list) and all(isinstance(each, ast.expr) for each in child):
            setattr(node, name, [_normalised(each, in_backticks, depth + 1) for each in child])
    match node:
        case ast.Name(id=name):
            return ast.Name(name_key(in_backticks.get(name, name)))
        case ast.Attribute(value=ast.Name(id=first), attr=rest):
            return ast.Name(name_key(f"{first}.{rest}"))
        case ast.Constant(value=bool(truth)):
            return ast.Constant(str(truth))
        case ast.Constant(value=int(number)):
            return ast.Constant(float(number))
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=float(number))):
            return ast.Constant(-number)
    return node


@dataclass
class _Checker:
    """Refuses all but the allowed nodes, and fills in a derivation's kind, sources and levels."""

    new: Derivation
    earlier: dict[str, Derivation]

    def checked(self) -> Derivation:
        self.new.kind = self._kind(self.new.tree)
        if not self.new.sources:
            raise BadInput("It reads no column.")
        if self.new.kind == "condition":
            self.new.levels = ["no", "yes"]
        return self.new

    def _kind(self, node: ast.expr) -> Kind:
        match node:
            case ast.Constant() if literal(node) is not None:
                return "number"
            case ast.Constant(value=str(level)):
                return self._text([level])
            case ast.Name(id=key):
                earlier = self.earlier.get(key)
                self.new.sources = list(dict.fromkeys([*self.new.sources, *(earlier.sources if earlier else [key])]))
                self.new.reads |= {key, *(earlier.reads if earlier else ())}
                self.new.measured = self.new.measured | {key}
                if earlier and earlier.kind == "text":
                    return self._text(earlier.levels)
                return earlier.kind if earlier else "number"
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div() | ast.Pow()):
                return self._all("number", node.left, node.right)
            case ast.UnaryOp(op=ast.USub()):
                return self._all("number", node.operand)
            case ast.UnaryOp(op=ast.Not()):
                return self._all("condition", node.operand)
            case ast.BoolOp():
                return self._all("condition", *node.values)
            case ast.Compare():
                return self._comparison(node)
            case ast.IfExp():
                self._all("condition", node.test)
                first, second = self._kind(node.body), self._kind(node.orelse)
                if (first == "text") != (second == "text"):
                    raise BadInput("Both branches of an `if` must be numbers, or both texts.")
                return first if first == second else "number"
            case ast.Call(func=ast.Name(id=function), args=[_, *_], keywords=[]):
                return self._call(function, node.args)
        raise BadInput(
            f"{ast.unparse(node)!r} is not allowed. There are + - * / **, comparisons, and, or, not, A if CONDITION "
            f"else B, and the functions {', '.join(FUNCTIONS)}."
        )

    def _all(self, wanted: Kind, *nodes: ast.expr) -> Kind:
        """A condition may stand for a number, which is 1 or 0."""
        for node in nodes:
            if self._kind(node) not in (wanted, "condition"):
                raise BadInput(f"{ast.unparse(node)!r} must be {_WANTED[wanted]}.")
        return wanted

    def _text(self, levels: list[str]) -> Kind:
        self.new.levels = list(dict.fromkeys([*self.new.levels, *levels]))
        return "text"

    def _column(self, node: ast.expr, is_measured: bool) -> None:
        """Note a column whose cells are looked at, but do not become the result's."""
        levels, measured = self.new.levels, self.new.measured
        self._kind(node)
        self.new.levels, self.new.measured = levels, self.new.measured if is_measured else measured

    def _comparison(self, node: ast.Compare) -> Kind:
        match node:
            case ast.Compare(left=ast.Name(), ops=[ast.In() | ast.NotIn()], comparators=[ast.Tuple() | ast.List()]):
                values = getattr(node.comparators[0], "elts", [])
            case ast.Compare(left=ast.Name(), ops=[sign], comparators=[ast.Constant()]) if type(sign) in SIGNS:
                values = node.comparators
            case _ if all(type(sign) in SIGNS for sign in node.ops):
                self._all("number", node.left, *node.comparators)
                return "condition"
            case _:
                values = []
        if not values or not all(isinstance(getattr(each, "value", None), str | float) for each in values):
            raise BadInput("Compare a column with values, as in ward in ('north', 'east'), or use missing(COL).")
        if any(spell(getattr(each, "value", "")).strip().lower() in MISSING_MARKERS for each in values):
            raise BadInput("A missing cell meets no comparison. Use missing(COL).")
        self._column(node.left, isinstance(node.ops[0], ast.Lt | ast.LtE | ast.GtE | ast.Gt))
        return "condition"

    def _call(self, function: str, arguments: list[ast.expr]) -> Kind:
        if function not in FUNCTIONS:
            hint = suggestion(function, FUNCTIONS)
            raise BadInput(f"There is no function {function!r}.{hint} They are {listing(FUNCTIONS, len(FUNCTIONS))}.")
        takes_several = function in ("cut", "min", "max")
        if takes_several != (len(arguments) > 1):
            raise BadInput(f"{function} takes {'two arguments or more' if takes_several else 'one argument'}.")
        if function == "missing":
            self._column(arguments[0], not isinstance(arguments[0], ast.Name))
            return "condition"
        self._all("number", *arguments)
        if function != "cut":
            return "number"
        limits = [limit for limit in map(literal, arguments[1:]) if limit is not None]
        if len(limits) < len(arguments) - 1 or limits != sorted(set(limits)):
            raise BadInput("cut takes a value and then its limits in rising order, as in cut(age, 50, 65, 80).")
        return self._text(bands(arguments[1:]))


def bands(limits: list[ast.expr]) -> list[str]:
    """Name the bands that `cut` makes at these limits. Each holds its lower limit."""
    names = [spell(getattr(each, "value", "")) for each in limits]
    between = (f"{low} to under {high}" for low, high in pairwise(names))
    return [f"under {names[0]}", *between, f"{names[-1]} and over"]
