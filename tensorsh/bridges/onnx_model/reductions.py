"""Reductions, products and sorting in ONNX."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorsh.bridges.onnx_model.builder import Builder, Value
from tensorsh.bridges.onnx_model.casts import cast
from tensorsh.bridges.onnx_model.elementwise import isclose
from tensorsh.bridges.onnx_model.formulas import at_least_i32
from tensorsh.bridges.onnx_model.shapes import flat_unless, product
from tensorsh.bridges.recipe import Missing
from tensorsh.compiler.constants import WeakScalars
from tensorsh.core.dtypes import DType, bool_, f32, i32, i64
from tensorsh.ir.tensor import Tensor

Emitter = Callable[[Builder, Any], Value | Sequence[Value]]


def _reduce(kind: str, x: Value, axes: Sequence[int], keepdims: bool = True) -> Value:
    return x.op(f"Reduce{kind}", list(axes), keepdims=int(keepdims), noop_with_empty_axes=1)


def _entered(graph: Builder, op: Any) -> Value:
    """`x` in the dtype to add it up in. ONNX's own way is the dtype that it has."""
    x = graph.value(op.x)
    if asked := getattr(op, "dtype", None):
        x = cast(x, asked)
    dtype = op.result.dtype
    if graph.literal and x.dtype is not bool_ and x.dtype.is_float == dtype.is_float:
        return x
    return x.to(graph.inner(dtype) if dtype.is_float else i64)


def _rounded(x: Value, op: Any) -> Value:
    return x if x.graph.literal else cast(x, op.result.dtype)


def _over_axes(compute: Callable[[Value, Any], Value]) -> Emitter:
    return lambda graph, op: _rounded(compute(_entered(graph, op), op), op)


def _plain(kind: str) -> Emitter:
    return _over_axes(lambda x, op: _reduce(kind, x, op.axes, op.keepdims))


def _mean(graph: Builder, op: Any) -> Value:
    dtype = op.result.dtype
    if not dtype.is_float:
        raise Missing("ONNX has no integer mean")
    return _rounded(_average(graph.operand(op.x, graph.inner(dtype)), op), op)


def _length(graph: Builder, op: Any) -> int | Value:
    """How many elements make one of the result."""
    return product(graph, [graph.sizes(op.x)[k] for k in op.axes])


def _average(x: Value, op: Any, ddof: float = 0) -> Value:
    """ReduceMean is undefined over nothing, which a dynamic axis may be."""
    graph, length = x.graph, _length(x.graph, op)
    if not ddof and isinstance(length, int) and (length or graph.literal):
        return _reduce("Mean", x, op.axes, op.keepdims)
    count = graph.scalar(length).to(x.dtype)
    return _reduce("Sum", x, op.axes, op.keepdims) / (
        (count - ddof).op("Max", 0) if ddof else count
    )


def _without_nan(x: Value, value: float) -> Value:
    return x.op("IsNaN").where(value, x) if x.dtype.is_float else x


def _nanmean(x: Value, op: Any) -> Value:
    count = _reduce("Sum", x.eq(x).to(x.dtype), op.axes, op.keepdims)
    return _reduce("Sum", _without_nan(x, 0), op.axes, op.keepdims) / count


def _variance(x: Value, op: Any) -> Value:
    deviation = x - _reduce("Mean", x, op.axes)
    return _average(deviation * deviation, op, op.ddof)


def _norm(x: Value, op: Any) -> Value:
    vector = len(op.axes) == 1
    if op.ord in (None, "fro") or (vector and op.ord in (1, 2)):
        return _reduce("L1" if op.ord == 1 else "L2", x, op.axes, op.keepdims)
    if not vector:
        raise Missing(f"ONNX has no matrix norm of order {op.ord:g}")
    if math.isinf(op.ord):
        return _reduce("Max" if op.ord > 0 else "Min", x.op("Abs"), op.axes, op.keepdims)
    if not op.ord:
        return _reduce("Sum", (~x.eq(0)).to(x.dtype), op.axes, op.keepdims)
    return _reduce("Sum", x.op("Abs").op("Pow", op.ord), op.axes, op.keepdims).op("Pow", 1 / op.ord)


def _ordered(graph: Builder, x: Value) -> Value:
    """In a dtype that runtimes can compare."""
    if x.dtype.is_float or (graph.literal and x.dtype is not bool_):
        return x.to(graph.inner(x.dtype))
    return x.to(i64 if x.dtype.name == "u32" else at_least_i32(x.dtype))


def _extreme(kind: str, skips_nan: bool = False) -> Emitter:
    def emit(graph: Builder, op: Any) -> Value:
        x = _ordered(graph, graph.value(op.x))
        if not (skips_nan and x.dtype.is_float):
            return cast(_reduce(kind, x, op.axes, op.keepdims), op.result.dtype)
        numbers = _without_nan(x, -math.inf if kind == "Max" else math.inf)
        found = _reduce("Max", x.eq(x).to(i32), op.axes, op.keepdims) > 0
        extreme = found.where(_reduce(kind, numbers, op.axes, op.keepdims), math.nan)
        return cast(extreme, op.result.dtype)

    return emit


def _place_of(kind: str) -> Emitter:
    def emit(graph: Builder, op: Any) -> Value:
        x, axis = flat_unless(_ordered(graph, graph.value(op.x)), op)
        place = x.op(kind, dtype=i64, axis=axis, keepdims=int(op.keepdims))
        return place.op("Reshape", op.result.shape) if op.axis is None else place

    return emit


def _count(x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    return _reduce("Sum", x.to(i64), axes, keepdims)


def _truth(graph: Builder, op: Any) -> Value:
    return cast(graph.value(op.x), bool_)


def _cumsum(x: Value, op: Any) -> Value:
    x, axis = flat_unless(x, op)
    return x.op("CumSum", x.graph.scalar(axis))


def _softmax(x: Value, op: Any) -> Value:
    logarithm = op.name == "log_softmax"
    if len(op.axes) == 1:
        return x.op("LogSoftmax" if logarithm else "Softmax", axis=op.axes[0])
    shifted = x - _reduce("Max", x, op.axes)
    total = _reduce("Sum", shifted.op("Exp"), op.axes)
    return shifted - total.op("Log") if logarithm else shifted.op("Exp") / total


def _normalized(graph: Builder, op: Any) -> Value:
    dtype, row = graph.inner(op.result.dtype), graph.sizes(op.x)[-1:]
    x, weight, bias = (
        None if part is None else graph.operand(part, dtype)
        for part in (op.x, op.weight, getattr(op, "bias", None))
    )
    assert x is not None
    centered = op.name == "layernorm"
    given = [part for part in (op.weight, getattr(op, "bias", None)) if part is not None]
    # These ops keep their statistics in f32, and take only a weight for each column.
    fits = all(
        isinstance(part, Tensor | WeakScalars) and graph.sizes(part) == row for part in given
    )
    if graph.literal or (fits and dtype is f32 and isinstance(row[0], int)):
        weight = weight or graph.op("Expand", 1, row, dtype=dtype)
        kind = "LayerNormalization" if centered else "RMSNormalization"
        return _rounded(x.op(kind, weight, *[bias] * bool(bias), axis=-1, epsilon=op.eps), op)
    x = x - _reduce("Mean", x, [-1]) if centered else x
    x = x / (_reduce("Mean", x * x, [-1]) + op.eps).op("Sqrt")
    x = x * weight if weight else x
    return _rounded(x + bias if bias else x, op)


def _factors(graph: Builder, op: Any, operands: Sequence[Any]) -> list[Value]:
    dtype: DType = f32 if op.result.dtype is bool_ else graph.inner(op.result.dtype)
    return [graph.operand(x, dtype) for x in operands]


def _product(graph: Builder, op: Any) -> Value:
    a, b = _factors(graph, op, (op.a, op.b))
    ranks = [len(getattr(x, "shape", ())) for x in (op.a, op.b)]
    if op.name == "outer":
        result = a.op("Reshape", [-1, 1]) * b.op("Reshape", [1, -1])
    elif op.name == "dot" and ranks[0] and ranks[1] > 2:
        rows = a.op("Unsqueeze", list(range(ranks[0] - 1, ranks[0] + ranks[1] - 2)))
        result = rows.op("MatMul", b).op("Squeeze", [-2])
    elif ranks[0] > 1 and ranks[1] == 1 and not graph.literal:
        # ONNX Runtime fuses a Transpose into MatMul, and then ignores it beside a vector.
        result = a.op("MatMul", b.op("Unsqueeze", [1])).op("Squeeze", [ranks[0] - 1])
    else:
        result = a.op("MatMul", b) if all(ranks) else a * b
    return cast(result, op.result.dtype)


def _einsum(graph: Builder, op: Any) -> Value:
    equation = "".join(op.subscripts.split())
    result = graph.op("Einsum", *_factors(graph, op, op.operands), equation=equation)
    return cast(result, op.result.dtype)


def _sorted(graph: Builder, op: Any) -> Value | list[Value]:
    x, axis = flat_unless(_ordered(graph, graph.value(op.x)), op)
    name = op.name
    count = graph.vector([op.k if name == "topk" else _length(graph, op)])
    largest = int(op.largest if name == "topk" else op.descending)
    values, indices = graph.node("TopK", [x, count], [x.dtype, i64], axis=axis, largest=largest)
    if name == "argsort":
        return indices
    return [cast(values, op.x.dtype), indices] if name == "topk" else cast(values, op.x.dtype)


OPS: dict[str, Emitter] = {
    "sum": _plain("Sum"),
    "prod": _plain("Prod"),
    "logsumexp": _plain("LogSumExp"),
    "mean": _mean,
    "nansum": _over_axes(lambda x, op: _reduce("Sum", _without_nan(x, 0), op.axes, op.keepdims)),
    "nanmean": _over_axes(_nanmean),
    "var": _over_axes(_variance),
    "std": _over_axes(lambda x, op: _variance(x, op).op("Sqrt")),
    "norm": _over_axes(_norm),
    "cumsum": _over_axes(_cumsum),
    "softmax": _over_axes(_softmax),
    "log_softmax": _over_axes(_softmax),
    "max": _extreme("Max"),
    "min": _extreme("Min"),
    "nanmax": _extreme("Max", skips_nan=True),
    "nanmin": _extreme("Min", skips_nan=True),
    "argmax": _place_of("ArgMax"),
    "argmin": _place_of("ArgMin"),
    "count_nonzero": lambda graph, op: _count(_truth(graph, op), op.axes, op.keepdims),
    "any": lambda graph, op: _count(_truth(graph, op), op.axes, op.keepdims) > 0,
    "all": lambda graph, op: _count(~_truth(graph, op), op.axes, op.keepdims).eq(0),
    "allclose": lambda graph, op: (~isclose(graph, op)).to(i64).op("ReduceSum", keepdims=0).eq(0),
    "rmsnorm": _normalized,
    "layernorm": _normalized,
    "einsum": _einsum,
    **dict.fromkeys(["matmul", "dot", "outer"], _product),
    **dict.fromkeys(["sort", "argsort", "topk"], _sorted),
}
