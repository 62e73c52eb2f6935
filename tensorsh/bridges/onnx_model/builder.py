"""An ONNX graph under construction. Its values take Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any

from onnx import TensorProto, defs, helper

from tensorsh.bridges.recipe import Missing, Size
from tensorsh.compiler.constants import WeakScalars, as_float, store
from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, bool_, f32, i64
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray

OPSET = 23
IR_VERSION = 11

_TYPE_NAMES = {
    **{dtype: dtype.long_name.upper() for dtype in (bool_, *dtypes.INTEGERS)},
    **{
        x: x.long_name.upper().replace("_", "")
        for x in dtypes.FLOATS
        if x.bits in (8, 16) and x.specials != "scale"  # That one needs a later opset.
    },
    f32: "FLOAT",
    dtypes.f64: "DOUBLE",
}
_PREDICATES = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}
# A number has no limit, but an i64 has. Where a float is wanted anyway, these are done in f64.
_MAY_OVERFLOW = {"add", "subtract", "multiply", "power", "square"}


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
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")
    eq = _operator("Equal")

    def __invert__(self) -> Value:
        return self.op("Not")

    def op(self, kind: str, *others: Any, **attributes: Any) -> Value:
        return self.graph.op(kind, self, *others, **attributes)

    def where(self, chosen: Any, otherwise: Any) -> Value:
        return self.op("Where", chosen, otherwise)

    def to(self, dtype: DType, **attributes: Any) -> Value:
        """ONNX's own cast."""
        if dtype is self.dtype:
            return self
        return self.op("Cast", dtype=dtype, to=element_type(dtype), **attributes)


class Builder:
    """With `literal`, each op is ONNX's nearest, as it is. If not, it keeps its meaning."""

    def __init__(
        self,
        literal: bool,
        sizes: Mapping[Tensor, Sequence[int | Size]],
        evaluate: Callable[[Builder, Size], Value],
    ) -> None:
        self.literal = literal
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self.values: dict[Tensor | Size, Value] = {}
        self.stem = "input"  # What new values are named after.
        self._sizes, self._evaluate = sizes, evaluate
        self._serials = count()
        self._constants: dict[Any, Value] = {}

    def op(self, kind: str, *inputs: Any, dtype: DType | None = None, **attributes: Any) -> Value:
        """Add a node. A number takes the dtype of the values beside it; a list is of sizes."""
        data = inputs[1:] if kind == "Where" else inputs
        common = next((x.dtype for x in data if isinstance(x, Value)), dtype or i64)
        dtype = dtype or (bool_ if kind in _PREDICATES else common)
        values = [self._input(x, common) for x in inputs]
        return self.node(kind, values, [dtype], **attributes)[0]

    def node(
        self, kind: str, inputs: Sequence[Value | None], results: Sequence[DType], **attributes: Any
    ) -> list[Value]:
        for position, value in enumerate(inputs):
            if value and value.dtype not in _accepted(kind, position):
                raise Missing(f"ONNX's {kind} does not take {value.dtype}")
        outputs = [Value(self, self._name(), dtype) for dtype in results]
        sources = [value.name if value else "" for value in inputs]
        names = [value.name for value in outputs]
        self.nodes.append(helper.make_node(kind, sources, names, names[0], **attributes))
        return outputs

    def value(self, x: Tensor | WeakScalars | Size) -> Value:
        """An operand in its own dtype, or its default one."""
        if isinstance(x, WeakScalars):
            return self.numbers(x, x.default_dtype)
        if x not in self.values:
            self.values[x] = (
                self._evaluate(self, x)
                if isinstance(x, Size)
                else self.constant(x.stored(), x.dtype)
            )
        return self.values[x]

    def operand(self, x: Tensor | WeakScalars | Size, dtype: DType) -> Value:
        """An operand in the dtype that an op computes in."""
        if isinstance(x, WeakScalars):
            return self.numbers(x, dtype)
        if isinstance(x, Size) and dtype.is_float and x.function in _MAY_OVERFLOW:
            x = Size(x.function, x.operands, as_float(x.sample)) if type(x.sample) is int else x
        return self.value(x).to(dtype)

    def inner(self, dtype: DType) -> DType:
        """The dtype that an op giving `dtype` computes in."""
        return f32 if dtype.is_narrow and not self.literal else dtype

    def numbers(self, x: WeakScalars, dtype: DType) -> Value:
        key = (x.key(), dtype)
        if key not in self._constants:
            self._constants[key] = self.constant(store(x.values, dtype).reshape(x.shape), dtype)
        return self._constants[key]

    def constant(self, stored: HostArray, dtype: DType) -> Value:
        value = Value(self, self._name("constant"), dtype)
        self.initializers.append(
            TensorProto(
                name=value.name,
                data_type=element_type(dtype),
                dims=stored.shape,
                raw_data=stored.tobytes(),
            )
        )
        return value

    def sizes(self, x: Tensor | WeakScalars) -> list[int | Size]:
        return list(self._sizes.get(x, x.shape) if isinstance(x, Tensor) else x.shape)

    def scalar(self, size: int | Size | Value) -> Value:
        if isinstance(size, Value):
            return size
        return self.operand(size if isinstance(size, Size) else WeakScalars([size]), i64)

    def vector(self, sizes: Sequence[int | Size | Value]) -> Value:
        fixed = [size for size in sizes if isinstance(size, int)]
        if len(fixed) == len(sizes):
            return self.numbers(WeakScalars(list(fixed), (len(fixed),)), i64)
        parts = [
            [size] if isinstance(size, int) else self.scalar(size).op("Unsqueeze", [0])
            for size in sizes
        ]
        return self.op("Concat", *parts, axis=0)

    def _input(self, x: Any, dtype: DType) -> Value | None:
        if isinstance(x, list | tuple):
            return self.vector(x)
        return self.numbers(WeakScalars([x]), dtype) if isinstance(x, int | float) else x

    def _name(self, stem: str | None = None) -> str:
        """No parameter can have such a name."""
        return f"{stem or self.stem}/{next(self._serials)}"


@cache
def _accepted(kind: str, position: int) -> set[DType]:
    formal = defs.get_schema(kind, OPSET).inputs
    types = formal[min(position, len(formal) - 1)].types
    return {dtype for dtype, name in _TYPE_NAMES.items() if f"tensor({name.lower()})" in types}
