"""An ONNX graph under construction. Its values take Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from typing import Any

from onnx import TensorProto, defs, helper

from tensorsh.bridges.translation import Missing
from tensorsh.compiler.constants import store
from tensorsh.core import dtypes
from tensorsh.core.dim import Dim
from tensorsh.core.dtypes import DType, bool_, f16, f32, i32, i64, u32
from tensorsh.kernels.narrow import HostArray

OPSET = 23
IR_VERSION = 11

_TYPE_NAMES = {
    **{dtype: dtype.long_name.upper() for dtype in (bool_, *dtypes.INTEGERS)},
    **{x: x.long_name.upper().replace("_", "") for x in dtypes.FLOATS if x.bits in (8, 16)},
    f32: "FLOAT",
    dtypes.f64: "DOUBLE",
}
# Runtimes have no kernels, or wrong ones, for these on the small dtypes that ONNX allows them.
_ONLY_ON_WIDE = {
    *("Where", "Max", "Min", "Clip", "Relu", "Pow", "TopK", "ArgMax", "ArgMin", "Expand", "Trilu"),
    *("Equal", "Less", "LessOrEqual", "ReduceMax", "ReduceMin", "Pad", "Div"),
}
_BLIND_TO_SIGN = {"Where", "Trilu", "ReduceSum", "ReduceProd", "CumSum", "Einsum"}


def element_type(dtype: DType) -> int:
    if dtype not in _TYPE_NAMES:
        raise Missing(f"no dtype {dtype} in the ONNX models that tensorsh writes")
    return int(getattr(TensorProto, _TYPE_NAMES[dtype]))


def _operator(kind: str, mirrored: bool = False) -> Callable[[Value, Any], Value]:
    return lambda a, b: a.graph.op(kind, *((b, a) if mirrored else (a, b)))


class Value:
    def __init__(self, graph: Builder, name: str, dtype: DType) -> None:
        self.graph, self.name, self.dtype = graph, name, dtype

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __lt__, __gt__ = _operator("Less"), _operator("Less", True)
    __or__, eq = _operator("Or"), _operator("Equal")

    def op(self, kind: str, *others: Any, **attributes: Any) -> Value:
        return self.graph.op(kind, self, *others, **attributes)

    def where(self, chosen: Any, otherwise: Any) -> Value:
        return self.op("Where", chosen, otherwise)

    def to(self, dtype: DType) -> Value:
        """A cast that overflows to fp8, where ONNX's would saturate."""
        if dtype is self.dtype:
            return self
        options = {"saturate": 0} if dtype.is_float and dtype.bits == 8 else {}
        return self.op("Cast", to=dtype, **options)


class Builder:
    def __init__(self, size: Callable[[Dim, DType], Value]) -> None:
        self.size = size
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self.prefix = ""  # The name of the model's node that is being written, if any.
        self._serials = count()
        self._known: dict[Any, Any] = {}

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        return self.node(kind, inputs, attributes)[0]

    def node(
        self, kind: str, inputs: Sequence[Any], attributes: dict[str, Any], as_is: bool = False
    ) -> list[Value]:
        """A number takes the dtype of the values beside it; a list is of sizes.

        Unless it is written `as_is`, a node moves to a dtype that runtimes have for it.
        """
        variables = [formal(kind, at).type_str for at in range(len(inputs))]
        bound = {v: x.dtype for v, x in zip(variables, inputs, strict=True) if isinstance(x, Value)}
        values = [self._input(x, bound.get(v, i64)) for v, x in zip(variables, inputs, strict=True)]
        bound |= {v: x.dtype for v, x in zip(variables, values, strict=True) if x}
        first, *others = _schema(kind).outputs
        outputs = [first] * attributes.get("num_outputs", 1)
        outputs += [x for x in others if x.option != x.option.Optional]
        results = [attributes.get("to") or bound.get(x.type_str) or _first(x) for x in outputs]
        own = bound[variables[kind == "Where"]]
        wide = own if as_is else _supported(kind, own, attributes.get("reduction"))
        if wide is not own:
            values = [
                x.to(wide) if x and x.dtype is own and (at or kind != "Where") else x
                for at, x in enumerate(values)
            ]
            return list(map(Value.to, self.node(kind, values, attributes), results))
        for at, x in enumerate(values):
            if x and x.dtype not in accepted(kind, at):
                raise Missing(f"{kind} of {x.dtype}")
        sources = [x.name if x else "" for x in values]
        while not sources[-1]:  # ONNX Runtime can crash on an empty name at the end.
            sources.pop()
        key = (kind, *sources, repr(attributes))
        if key not in self._known:
            self._known[key] = [Value(self, self._name(kind), dtype) for dtype in results]
            names = [x.name for x in self._known[key]]
            plain = {
                k: element_type(x) if isinstance(x, DType) else x for k, x in attributes.items()
            }
            self.nodes.append(helper.make_node(kind, sources, names, names[0], **plain))
        return list(self._known[key])

    def constant(self, stored: HostArray, dtype: DType) -> Value:
        data = stored.tobytes()
        key = (dtype, stored.shape, data if len(data) < 1024 else next(self._serials))
        if key not in self._known:
            kind, name = element_type(dtype), self._name("constant")
            self._known[key] = Value(self, name, dtype)
            self.initializers.append(
                TensorProto(name=name, data_type=kind, dims=stored.shape, raw_data=data)
            )
        value: Value = self._known[key]
        return value

    def scalar(self, number: Any, dtype: DType = i64) -> Value:
        if isinstance(number, Dim):
            return self.size(number, dtype)
        return self.constant(store([number], dtype).reshape(()), dtype)

    def vector(self, numbers: Sequence[Any], dtype: DType = i64) -> Value:
        if Dim not in map(type, numbers):
            return self.constant(store(numbers, dtype), dtype)
        parts = [
            self.size(x, dtype).op("Unsqueeze", [0]) if type(x) is Dim else self.vector([x], dtype)
            for x in numbers
        ]
        return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def _input(self, x: Any, dtype: DType) -> Value | None:
        if isinstance(x, list | tuple):
            return self.vector(x)
        return self.scalar(x, dtype) if isinstance(x, int | float | Dim) else x

    def _name(self, stem: str) -> str:
        """No parameter can have such a name."""
        serial = next(self._serials)
        return f"{self.prefix}/{stem}_{serial}" if self.prefix else f"{stem}/{serial}"


def _supported(kind: str, dtype: DType, reduction: str | None) -> DType:
    """The dtype in which runtimes can do this, with the same result."""
    if dtype.kind == "uint" and dtype.bits >= 32:
        return i64 if kind in _BLIND_TO_SIGN or (dtype is u32 and kind in _ONLY_ON_WIDE) else dtype
    widens = (kind in _ONLY_ON_WIDE and dtype is not f16) or reduction not in (None, "none")
    return dtype if dtype.bits >= 32 or not widens else f32 if dtype.is_float else i32


@cache
def _schema(kind: str) -> Any:
    if not defs.has(kind, OPSET):
        raise Missing(f"{kind}, which opset {OPSET} lacks")
    return defs.get_schema(kind, OPSET)


@cache
def formal(kind: str, position: int) -> Any:
    inputs = _schema(kind).inputs
    return inputs[min(position, len(inputs) - 1)]


@cache
def accepted(kind: str, position: int) -> set[DType]:
    return set(_dtypes(formal(kind, position)))


def _dtypes(parameter: Any) -> list[DType]:
    types = parameter.types
    return [dtype for dtype, name in _TYPE_NAMES.items() if f"tensor({name.lower()})" in types]


def _first(output: Any) -> DType:
    """An output whose dtype no input decides is a truth value or an index."""
    return bool_ if bool_ in _dtypes(output) else i64
