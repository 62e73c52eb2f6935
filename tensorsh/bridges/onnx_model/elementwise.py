"""Elementwise ops in ONNX."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensorsh.bridges.onnx_model.builder import Builder, Value
from tensorsh.bridges.onnx_model.casts import cast, cast_operand
from tensorsh.bridges.onnx_model.formulas import (
    DERIVED,
    SPELT,
    Function,
    at_least_i32,
    is_negative,
    isfinite,
)
from tensorsh.bridges.recipe import Missing, Size, common_dtype
from tensorsh.compiler.constants import WeakScalars, store
from tensorsh.core.dtypes import DType, bool_, f16, f32, f64, i64, u64
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels import narrow

# The ops that ONNX has as they are.
_DIRECT = {
    **{name: name.title() for name in ("sqrt", "exp", "log", "erf", "reciprocal", "sigmoid")},
    **{name: name.title() for name in ("sin", "cos", "tan", "asin", "acos", "atan", "mish")},
    **{name: name.title() for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    **{name: name.title() for name in ("abs", "sign", "relu", "softplus", "floor", "ceil")},
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow"},
    **{"negative": "Neg", "positive": "Identity", "maximum": "Max", "minimum": "Min"},
    **{"bitwise_and": "BitwiseAnd", "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor"},
    "invert": "BitwiseNot",
}
_ON_BOOLS = {
    **{"add": "Or", "maximum": "Or", "bitwise_or": "Or", "logical_or": "Or", "invert": "Not"},
    **{"multiply": "And", "minimum": "And", "bitwise_and": "And", "logical_and": "And"},
    **{"bitwise_xor": "Xor", "logical_xor": "Xor", "logical_not": "Not"},
}
_COMPARISONS: dict[str, Function] = {
    "equal": lambda a, b: a.eq(b),
    "not_equal": lambda a, b: ~a.eq(b),
    "less": lambda a, b: a < b,
    "less_equal": lambda a, b: a <= b,
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
}
_ON_SMALL_INTEGERS = _DIRECT.keys() - {"power", "relu", "maximum", "minimum"}
_WHOLE_ALREADY = {"floor", "ceil", "trunc"}


def function_of(name: str, dtype: DType, literal: bool) -> Function:
    """An op on values that are in the dtype that it computes in."""
    if dtype is bool_ and name in _ON_BOOLS:
        return lambda x, *others: x.op(_ON_BOOLS[name], *others)
    if name in _WHOLE_ALREADY and not dtype.is_float:
        return lambda x: x
    if name == "negative" and dtype.kind == "uint" and not literal:
        return lambda x: 0 - x
    if name in _DIRECT:
        return lambda x, *others: x.op(_DIRECT[name], *others)
    if name in DERIVED and literal:
        raise Missing(f"no op `{name}` in ONNX")
    return SPELT.get(name) or DERIVED[name]


def _uniform(graph: Builder, op: Any) -> Value:
    """An op whose operands all enter in the dtype of its result."""
    dtype, arguments = op.result.dtype, list(op.arguments.values())
    single = op.name in _DIRECT and all(getattr(x, "dtype", None) is f16 for x in arguments)
    inner = f16 if single else graph.inner(dtype)
    if dtype.is_integer and op.name not in _ON_SMALL_INTEGERS and not graph.literal:
        inner = at_least_i32(dtype)
    values = [graph.operand(x, inner) if _is_operand(x) else x for x in arguments]
    return cast(function_of(op.name, inner, graph.literal)(*values), dtype)


def _is_operand(x: Any) -> bool:
    return isinstance(x, Tensor | WeakScalars | Size)


def _logical(graph: Builder, op: Any) -> Value:
    values = [cast_operand(graph, x, bool_) for x in op.arguments.values()]
    return function_of(op.name, bool_, graph.literal)(*values)


def _compare(graph: Builder, op: Any) -> Value:
    typed = [x for x in (op.a, op.b) if isinstance(x, Tensor)]
    own = common_dtype(*typed)
    sides = [_comparable(x, own) if isinstance(x, WeakScalars) else x for x in (op.a, op.b)]
    dtype = graph.inner(common_dtype(*sides))
    loose = [v for x in sides if isinstance(x, WeakScalars) for v in x.values]
    if dtype.is_integer and not all(dtype.min <= v <= dtype.max for v in loose) and dtype.bits < 64:
        dtype = f64
    if dtype.is_integer and any(isinstance(x, Size) for x in sides):
        dtype = f64 if dtype is u64 else i64  # A size counts by its true value.
    if dtype is bool_ or (dtype.is_integer and not graph.literal):
        dtype = at_least_i32(dtype)
    values = [graph.operand(x, dtype) for x in sides]
    if own.is_narrow:
        values = [
            _nearest(x, own) if isinstance(side, Size) else x
            for x, side in zip(values, sides, strict=True)
        ]
    return _COMPARISONS[op.name](*values)


def _nearest(x: Value, dtype: DType) -> Value:
    """What `_comparable` does, for a number that only the running model knows."""
    near = cast(x, dtype).to(x.dtype)
    return (isfinite(near) & ~near.eq(0)).where(near, x)


def _comparable(x: WeakScalars, dtype: DType) -> WeakScalars:
    """Whole numbers as integers beside integers; beside a float, rounded unless that loses them."""
    if dtype.is_integer:
        whole = [math.isfinite(v) and v % 1 == 0 and dtype.min <= v <= dtype.max for v in x.values]
        return WeakScalars(list(map(int, x.values)), x.shape) if all(whole) else x
    if not dtype.is_narrow or not dtype.has_nan:
        return x
    rounded = narrow.values_of(store(x.values, dtype), dtype).tolist()
    pairs = zip(x.values, rounded, strict=True)
    return WeakScalars([near if near and math.isfinite(near) else v for v, near in pairs], x.shape)


def _predicate(test: Function) -> Callable[[Builder, Any], Value]:
    def emit(graph: Builder, op: Any) -> Value:
        dtype = common_dtype(op.x)
        return test(graph.operand(op.x, graph.inner(dtype) if dtype.is_float else f32))

    return emit


def _where(graph: Builder, op: Any) -> Value:
    dtype = op.result.dtype
    inner = graph.inner(dtype) if dtype.is_float or graph.literal else at_least_i32(dtype)
    sides = [cast_operand(graph, x, dtype).to(inner) for x in (op.a, op.b)]
    chosen = cast_operand(graph, op.condition, bool_).where(*sides)
    return cast(chosen, dtype)


def _clip(graph: Builder, op: Any) -> Value:
    own = op.result.dtype
    dtype = at_least_i32(own) if own.is_integer and not graph.literal else graph.inner(own)

    def bound(x: Any) -> Value | None:
        if isinstance(x, Size) and dtype.is_integer:
            return graph.scalar(x).op("Clip", own.min, min(own.max, i64.max)).to(dtype)
        if isinstance(x, WeakScalars) and dtype.is_integer:
            x = WeakScalars([max(own.min, min(own.max, v)) for v in x.values], x.shape)
        return None if x is None else graph.operand(x, dtype)

    x, low, high = graph.operand(op.x, dtype), bound(op.min), bound(op.max)
    scalars = not any(getattr(x, "shape", ()) for x in (op.min, op.max))
    # A bound that is left out is the largest finite value to Clip, and would catch an inf.
    if scalars and (graph.literal or (low and high)):
        return cast(x.op("Clip", low, high), op.result.dtype)
    x = x.op("Max", low) if low else x
    return cast(x.op("Min", high) if high else x, op.result.dtype)


def _nan_to_num(graph: Builder, op: Any) -> Value:
    dtype = op.result.dtype
    if not dtype.is_float:
        return graph.value(op.x)
    x = graph.operand(op.x, graph.inner(dtype))
    high = dtype.max if op.posinf is None else op.posinf
    low = dtype.min if op.neginf is None else op.neginf
    finite = x.eq(math.inf).where(high, x.eq(-math.inf).where(low, x))
    return cast(x.op("IsNaN").where(op.nan, finite), dtype)


def isclose(graph: Builder, op: Any) -> Value:
    a, b = graph.operand(op.a, f64), graph.operand(op.b, f64)
    near = (a - b).op("Abs") <= op.atol + op.rtol * b.op("Abs")
    close: Value = a.eq(b) | (near & isfinite(a) & isfinite(b))
    return close | (a.op("IsNaN") & b.op("IsNaN")) if op.equal_nan else close


OPS: dict[str, Callable[[Builder, Any], Value]] = {
    **dict.fromkeys([*_DIRECT, *SPELT, *DERIVED], _uniform),
    **dict.fromkeys(["logical_and", "logical_or", "logical_xor", "logical_not"], _logical),
    **dict.fromkeys(_COMPARISONS, _compare),
    "isnan": _predicate(lambda x: x.op("IsNaN")),
    "isinf": _predicate(lambda x: x.op("IsInf")),
    "isfinite": _predicate(isfinite),
    "signbit": _predicate(is_negative),
    "where": _where,
    "clip": _clip,
    "nan_to_num": _nan_to_num,
    "isclose": isclose,
}
