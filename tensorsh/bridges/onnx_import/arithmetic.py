"""Elementwise ops, casts, reductions and products, where no spelling gives ONNX's meaning."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Literal

import numpy as np

from tensorsh.bridges.onnx_import.converter import (
    Converter,
    NodeInfo,
    Number,
    Sizes,
    as_dtype,
    axis_in,
    dtype_for,
    imports,
    sliced,
    type_name,
)
from tensorsh.core import dim, dtypes
from tensorsh.core.dtypes import DType, bool_, f8e8m0, f64, i64
from tensorsh.files.formats.onnx import WIDENED
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor


def _folding(op: str, name: str) -> Converter:
    def convert(*inputs: Tensor) -> Any:
        return reduce(getattr(ops, name), inputs)

    return imports(op)(convert)


_max, _min, _sum = _folding("Max", "maximum"), _folding("Min", "minimum"), _folding("Sum", "add")


@imports("Mean")
def _mean(*inputs: Tensor) -> Any:
    return reduce(ops.add, inputs) / len(inputs)


@imports("Expm1")
def _expm1(x: Tensor) -> Any:
    return ops.expm1(x)


@imports("Log1p")
def _log1p(x: Tensor) -> Any:
    return ops.log1p(x)


@imports("Div")
def _divide(a: Tensor, b: Tensor) -> Any:
    return a / b if a.dtype.is_float else ops.div(a, b, rounding="trunc")


@imports("Mod")
def _remainder(a: Tensor, b: Tensor, *, fmod: int = 0) -> Any:
    return ops.fmod(a, b) if fmod else a % b


@imports("Pow")
def _power(x: Tensor, exponent: Any, *, call: NodeInfo) -> Any:
    if isinstance(exponent, np.ndarray) and not exponent.shape and x.dtype.is_float:
        return x ** exponent.item()
    exponent = call.execution.tensor(exponent)
    if exponent.dtype.is_float and not x.dtype.is_float:
        return ops.cast(ops.cast(x, f64) ** exponent, x.dtype)
    return as_dtype(x ** (exponent if x.dtype.is_float else as_dtype(exponent, i64)), x.dtype)


@imports("BitShift")
def _shift(a: Tensor, b: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Any:
    b = ops.where(b < 0, a.dtype.bits, b) if b.dtype.kind == "int" else b
    return a << b if direction == "LEFT" else a >> b


@imports("Clip")
def _clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Any:
    return x if min is None and max is None else ops.clip(x, min, max)


@imports("IsInf")
def _isinf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    if detect_negative and detect_positive:
        return ops.isinf(x)
    return ops.isinf(x) & ops.where(x > 0, bool(detect_positive), bool(detect_negative))


@imports("PRelu")
def _prelu(x: Tensor, slope: Tensor) -> Any:
    return ops.where(x < 0, x * slope, x)


@imports("Swish")
def _swish(x: Tensor, *, alpha: float = 1.0) -> Any:
    return ops.silu(x) if alpha == 1 else NotImplemented


def integer_range(name: str) -> tuple[int, int]:
    dtype, bits = WIDENED.get(name) or (dtypes.named(name), dtypes.named(name).bits)
    low = -(1 << bits - 1) if dtype.kind == "int" else 0
    return low, low + (1 << bits) - 1


def converted(x: Tensor, to: str, saturate: int = 1, round_mode: str = "up") -> Any:
    if to in WIDENED:  # As in our other casts, a float saturates and an integer wraps.
        dtype, bits = WIDENED[to]
        x = ops.clip(ops.cast(x, i64), *integer_range(to)) if x.dtype.is_float else x
        return ops.cast(x, dtype) << 8 - bits >> 8 - bits
    dtype = dtypes.named(to)
    if dtype is f8e8m0:
        rounding = {"up": "up", "down": "down", "nearest": "away"}[round_mode]
        return ops.cast(x, dtype, bool(saturate), rounding)
    if dtype.is_float and dtype.bits <= 8 and x.dtype is not dtype:
        return ops.cast(x, dtype, bool(saturate) or not dtype.has_nan)
    return as_dtype(x, dtype)


@imports("Cast")
def _cast(
    x: Tensor, *, to: int, saturate: int = 1, round_mode: Literal["up", "down", "nearest"] = "up"
) -> Any:
    dtype_for(to)
    return converted(x, type_name(to), saturate, round_mode)


@imports("CastLike")
def _cast_like(
    x: Any,
    like: Tensor,
    *,
    saturate: int = 1,
    round_mode: Literal["up", "down", "nearest"] = "up",
    call: NodeInfo,
) -> Any:
    if isinstance(x, np.ndarray) and x.dtype.name == like.dtype.long_name and not call.types[1]:
        return x
    to = call.types[1] or like.dtype.name
    return converted(call.execution.tensor(x), to, saturate, round_mode)


@imports("BitCast", pinned=True)
def _bitcast(x: Tensor, *, to: int) -> Any:
    dtype = dtype_for(to)
    return x != 0 if dtype is bool_ else ops.bitcast(x, dtype)


def _reduction(op: str, function: Callable[..., Tensor]) -> Converter:
    def convert(
        x: Tensor, axes: Sizes | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        axis = tuple(axes or (() if noop_with_empty_axes else range(x.ndim)))
        y = function(x, axis=axis, keepdims=bool(keepdims))
        return y if x.dtype.is_float else as_dtype(y, x.dtype)

    return imports(f"Reduce{op}")(convert)


def _extreme(name: str, x: Tensor, axis: tuple[int, ...], keepdims: bool) -> Any:
    """In ONNX, the maximum or minimum of no elements is the reduction's identity."""
    if not any(dim.same(x.shape[axis_in(k, x.ndim)], 0) for k in axis):
        return getattr(ops, name)(x, axis, keepdims)
    low, high = (-math.inf, math.inf) if x.dtype.has_inf else (x.dtype.min, x.dtype.max)
    shape = ops.sum(x, axis, keepdims=keepdims).shape
    return ops.full(shape, low if name == "max" else high, x.dtype)


def _average(x: Tensor, axis: tuple[int, ...], keepdims: bool) -> Any:
    if x.dtype.is_float:
        return ops.mean(x, axis, keepdims=keepdims)
    count = math.prod(x.shape[k] for k in axis)
    return ops.div(ops.sum(x, axis, keepdims=keepdims), count, rounding="trunc")


_reduce_max = _reduction("Max", partial(_extreme, "max"))
_reduce_min = _reduction("Min", partial(_extreme, "min"))
_reduce_mean = _reduction("Mean", _average)
_reduce_sum = _reduction("Sum", lambda x, **over: ops.sum(x, **over))
_reduce_product = _reduction("Prod", lambda x, **over: ops.prod(x, **over))
_reduce_l1 = _reduction("L1", lambda x, **over: ops.sum(abs(x), **over))
_reduce_l2 = _reduction("L2", lambda x, **over: ops.norm(x, **over))
_reduce_squares = _reduction("SumSquare", lambda x, **over: ops.sum(ops.square(x), **over))
_reduce_log_sum = _reduction("LogSum", lambda x, **over: ops.log(ops.sum(x, **over)))
_reduce_log_sum_exp = _reduction("LogSumExp", lambda x, **over: ops.logsumexp(x, **over))


def _place(op: str) -> Converter:
    def convert(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        find = partial(getattr(ops, op.lower()), axis=axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - find(ops.flip(x, axis)) if select_last_index else find(x)

    return imports(op)(convert)


_argmax, _argmin = _place("ArgMax"), _place("ArgMin")


def _running(op: str, start: int) -> Converter:
    def convert(x: Tensor, axis: Number, *, exclusive: int = 0, reverse: int = 0) -> Any:
        y = ops.flip(x, axis) if reverse else x
        if exclusive:
            first = ops.full_like(sliced(y, axis, 0, 1), start)
            y = ops.concatenate([first, sliced(y, axis, 0, -1)], axis)
        y = getattr(ops, op.lower())(y, axis, x.dtype)
        return ops.flip(y, axis) if reverse else y

    return imports(op)(convert)


_cumsum, _cumprod = _running("CumSum", 0), _running("CumProd", 1)


@imports("MatMul")
def _matmul(a: Tensor, b: Tensor) -> Any:
    return a @ b


@imports("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    a, b = a.mT if transA and a.ndim > 1 else a, b.T if transB else b
    c = None if c is None or beta == 0 else c if beta == 1 else beta * c
    if alpha == 1 and a.dtype.is_float:
        return ops.matmul(a, b, add=c)
    y = a @ b if alpha == 1 else alpha * (a @ b)
    return as_dtype(y if c is None else y + c, a.dtype)


@imports("Einsum")
def _einsum(*operands: Tensor, equation: str) -> Any:
    y = ops.einsum(equation, *operands)
    return y if y.dtype.is_float else as_dtype(y, operands[0].dtype)


def _random(op: str, draw: Callable[..., Tensor]) -> Converter:
    """The numbers come from the session's seed. No two runtimes agree on those of `seed`."""

    def convert(
        like: Tensor | None = None,
        *,
        shape: Sizes = (),
        dtype: int = 0,
        seed: float = 0,
        **parameters: float,
    ) -> Any:
        result: DType = like.dtype if like is not None and not dtype else dtype_for(dtype or 1)
        return ops.cast(draw(tuple(shape) if like is None else like.shape, **parameters), result)

    return imports(f"{op} {op}Like")(convert)


_normal = _random("RandomNormal", lambda shape, mean=0, scale=1: ops.randn(shape) * scale + mean)
_uniform = _random(
    "RandomUniform", lambda shape, low=0, high=1: ops.rand(shape) * (high - low) + low
)


@imports("Dropout")
def _dropout(
    x: Tensor, ratio: Number = None, training_mode: Number = False, *, seed: int = 0, call: NodeInfo
) -> Any:
    ratio = 0.5 if ratio is None else ratio
    if not (training_mode and ratio):
        return (x, ops.ones(x.shape, bool_)) if call.wants(1) else x
    kept = ops.rand(x.shape) >= ratio
    return ops.where(kept, x / (1 - ratio), 0), kept
