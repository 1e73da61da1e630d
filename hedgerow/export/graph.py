"""Build an ONNX graph with Python's operators. A tensor has a row for each row of the table, and at least two axes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hedgerow.errors import BadInput
from hedgerow.storage.records import Floats

OPSET, IR_VERSION = 20, 9  # the first with regular expressions
Text = np.object_
_TESTS = {"Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual", "RegexFullMatch"}


def refusal(what: str, way_out: str = "") -> BadInput:
    """Make the error that names a part of a model which has no exact form in ONNX."""
    return BadInput(f"This model cannot be exported, because of {what}. {way_out or 'Use `hedgerow predict`.'}")


def _operator(name: str, is_reflected: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    def apply(tensor: "Tensor", other: Any) -> "Tensor":
        other = tensor.like(other)
        return other.op(name, tensor) if is_reflected else tensor.op(name, other)

    return apply


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Its operators add nodes, and take any plain operand in the tensor's own type."""

    graph: "Graph"
    name: str
    dtype: type

    __array_ufunc__ = None  # so that NumPy leaves `array * tensor` to this class
    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")
    __matmul__, __pow__ = _operator("MatMul"), _operator("Pow")
    equals, at_most, at_least = _operator("Equal"), _operator("Min"), _operator("Max")
    followed_by = _operator("StringConcat")

    def __neg__(self) -> "Tensor":
        return self.op("Neg")

    def __invert__(self) -> "Tensor":
        return self.op("Not")

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value until the model runs")

    def op(self, name: str, *others: "Tensor", **attributes: Any) -> "Tensor":
        """Apply one of ONNX's operators, with this tensor as its first input."""
        return self.graph.node(name, [self, *others], np.bool_ if name in _TESTS else self.dtype, **attributes)

    def like(self, value: Any) -> "Tensor":
        """Make a plain value a constant of this tensor's type."""
        return value if isinstance(value, Tensor) else self.graph.constant(value, self.dtype)

    def cast(self, dtype: type = np.float64) -> "Tensor":
        """Convert it to another type."""
        return self if dtype is self.dtype else self.graph.node("Cast", [self], dtype, to=_onnx_type(dtype))

    def clip(self, low: Any, high: Any) -> "Tensor":
        """Draw it in to a range. Runtimes differ in what they make of NaN here, so fill those cells first."""
        return self.at_least(low).at_most(high)

    def is_nan(self) -> "Tensor":
        """Mark the missing numbers."""
        return self.op("IsNaN")

    def filled(self, value: Any) -> "Tensor":
        """Put a value in place of the missing numbers."""
        return where(self.is_nan(), value, self)

    def columns(self, places: Any) -> "Tensor":
        """Select columns by their places, from the end if those are negative."""
        return self.op("Gather", self.graph.constant(np.atleast_1d(places), np.int64), axis=1)

    def sum(self, axis: int = 1, keepdims: bool = True) -> "Tensor":
        """Add it up along an axis."""
        return self.op("ReduceSum", self.graph.constant([axis], np.int64), keepdims=int(keepdims))

    def look_up(self, table: Any, dtype: type = np.float64) -> "Tensor":
        """Take the entry of a table at each of these places."""
        return self.graph.constant(table, dtype).op("Gather", self)

    def interpolated(self, knots: Floats, values: Floats) -> "Tensor":
        """Do as `np.interp` does, for one column."""
        within = self.clip(knots[0], knots[-1])
        places = (within >= knots).cast(np.int64).sum() - 1
        slopes = np.append(np.diff(values) / np.maximum(np.diff(knots), np.finfo(float).tiny), 0)
        return places.look_up(slopes) * (within - places.look_up(knots)) + places.look_up(values)

    def unless(self, is_wrong: "Tensor", message: str) -> "Tensor":
        """Stop the runtime with a message if any row is wrong.

        ONNX has no such operator. So a wrong row reads past the end of a table, in a node whose name is the message.
        """
        inputs = [self.graph.constant([0], self.dtype), is_wrong.cast(np.int64)]
        return self + self.graph.node("Gather", inputs, self.dtype, name=f"{message} [{is_wrong.name}]")


def where(condition: Tensor, chosen: Any, otherwise: Any, dtype: type = np.float64) -> Tensor:
    """Do as `np.where` does. The result has the type of a branch that is a tensor, or else `dtype`."""
    tensors = [each for each in (chosen, otherwise) if isinstance(each, Tensor)]
    typed = tensors[0] if tensors else condition.graph.constant(chosen, dtype)
    return condition.graph.node("Where", [condition, typed.like(chosen), typed.like(otherwise)], typed.dtype)


def side_by_side(parts: Sequence[Tensor]) -> Tensor:
    """Join the columns of some tensors."""
    return parts[0].op("Concat", *parts[1:], axis=1)


@dataclass
class Graph:
    """The inputs, constants and nodes so far. A constant or a node that is asked for twice is made once."""

    inputs: list[onnx.ValueInfoProto] = field(default_factory=list)
    _constants: list[onnx.TensorProto] = field(default_factory=list)
    _nodes: list[onnx.NodeProto] = field(default_factory=list)
    _made: dict[object, Tensor] = field(default_factory=dict)

    def input(self, name: str, dtype: type, description: str) -> Tensor:
        """Declare an input of one column."""
        self.inputs.append(helper.make_tensor_value_info(name, _onnx_type(dtype), ["rows", 1], description))
        return Tensor(self, name, dtype)

    def constant(self, value: Any, dtype: type) -> Tensor:
        """Store an array in the model."""
        proto = numpy_helper.from_array(np.asarray(value, dtype))
        key = proto.SerializeToString()
        if key not in self._made:
            proto.name = self._new(key, dtype).name
            self._constants.append(proto)
        return self._made[key]

    def node(self, operator: str, inputs: Sequence[Tensor], dtype: type, **attributes: Any) -> Tensor:
        """Add a node, and give its first output, whose type is `dtype`."""
        names = [each.name for each in inputs]
        key = (operator, *names, *attributes.items())
        if key not in self._made:
            name = self._new(key, dtype).name
            outputs = [name, f"{name}/lengths"] if operator == "StringSplit" else [name]
            self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return self._made[key]

    def model(self, outputs: Mapping[str, Tensor], properties: dict[str, str]) -> onnx.ModelProto:
        """Finish the model. It has these outputs, of one column each, and these properties."""
        for each in self.inputs:
            if each.name in outputs:
                raise refusal(f"its column {each.name!r}, which has an output's name", "Rename it, and train again.")
        naming = [helper.make_node("Identity", [tensor.name], [name]) for name, tensor in outputs.items()]
        declared = [helper.make_tensor_value_info(n, _onnx_type(t.dtype), ["rows", 1]) for n, t in outputs.items()]
        graph = helper.make_graph([*self._nodes, *naming], "hedgerow", self.inputs, declared, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="hedgerow")
        helper.set_model_props(model, properties)
        onnx.checker.check_model(model)
        return model

    def _new(self, key: object, dtype: type) -> Tensor:
        self._made[key] = Tensor(self, f"hedgerow/{len(self._made)}", dtype)
        return self._made[key]


def _onnx_type(dtype: type) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
