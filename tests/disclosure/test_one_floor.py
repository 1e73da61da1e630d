"""Only `disclosure/`, and the policy that admits a run's floor, compare or compute with the floor's number."""

import ast
import re
from pathlib import Path

import pytest

import hedgerow

PACKAGE = Path(hedgerow.__file__).parent
ALLOWED = PACKAGE / "disclosure", PACKAGE / "node" / "policy.py"

_NAMES = {"min_category_count", "floor", "own_floor", "DEFAULT_FLOOR"}
_MENTION = re.compile(r"min.category.count|(?<!np\.)(?<!math\.)floor|FLOOR|\.least\b|\.threshold\(")
_CASTS = {"int", "float"}
_COMPUTING = {"min", "max", "minimum", "maximum", "clip", "searchsorted", "divide", "last_reached"}


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _is_the_number(node: ast.AST, aliases: set[str]) -> bool:
    match node:
        case ast.Name(id=name):
            return name in _NAMES or name in aliases
        case ast.Attribute(attr=name):
            return name in _NAMES or name == "least"
        case ast.Subscript(slice=ast.Constant(value="min-category-count")):
            return True
        case ast.Call(args=[argument]) if _called(node) in _CASTS:
            return _is_the_number(argument, aliases)
        case ast.Call():
            return _called(node) == "threshold"
    return False


def _operands(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Compare(ops=[ast.Is() | ast.IsNot()]) | ast.BinOp(op=ast.BitOr()):
            return []
        case ast.Compare():
            return [node.left, *node.comparators]
        case ast.BinOp():
            return [node.left, node.right]
        case ast.AugAssign():
            return [node.target, node.value]
        case ast.Call() if _called(node) in _COMPUTING:
            return node.args
    return []


def _aliases(nodes: list[ast.AST]) -> set[str]:
    """The names to which these nodes assign the number."""
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Assign):
            targets, values = (getattr(side, "elts", [side]) for side in (node.targets[0], node.value))
            pairs = zip(targets, values, strict=False)
            names |= {name.id for name, value in pairs if isinstance(name, ast.Name) and _is_the_number(value, names)}
    return names


def lines_that_use_the_number(source: str) -> list[int]:
    lines = set()
    for statement in ast.parse(source).body:
        for scope in statement.body if isinstance(statement, ast.ClassDef) else [statement]:
            nodes = list(ast.walk(scope))
            aliases = _aliases(nodes)
            lines |= {each.lineno for node in nodes for each in _operands(node) if _is_the_number(each, aliases)}
    return sorted(lines)


def test_no_other_code_computes_with_the_floor() -> None:
    paths = [path for path in PACKAGE.rglob("*.py") if not any(map(path.is_relative_to, ALLOWED))]
    sources = {path: text for path in paths if _MENTION.search(text := path.read_text(encoding="utf-8"))}
    assert sources
    found = [f"{path}:{line}" for path, text in sources.items() for line in lines_that_use_the_number(text)]
    assert not found, "Ask a `Floor`, or move this into disclosure/:\n" + "\n".join(found)


@pytest.mark.parametrize(
    "line",
    [
        "count < settings.min_category_count",
        "held / (2 * floor)",
        "count >= int(run_floor.least)",
        "max(share, run_floor.threshold(noise))",
        "fewest, other = site.floor, 1; count -= fewest",
        "settings['min-category-count'] > 1",
    ],
)
def test_such_code_is_found(line: str) -> None:
    assert _MENTION.search(line)
    assert lines_that_use_the_number(f"def count():\n    Floor(floor).is_small(1)\n    {line}") == [3]
