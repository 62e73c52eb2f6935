"""Softmax and norms"""

from __future__ import annotations

import math
from typing import Any

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.constants import WeakScalars, number
from tensorsh.compiler.promotion import Operand, as_node, float_dtype
from tensorsh.compiler.rules import FLOATING, PRECISE
from tensorsh.compiler.sums import exact_sum, inner_sum
from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.dtypes import DType, f64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import composite, known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels import maths
from tensorsh.kernels.node import Node, apply, maximum, minimum, select
from tensorsh.kernels.primitives import Library
from tensorsh.ops.axes import Axes, check_axes, check_axis, drop_axes
from tensorsh.ops.gradients import kept
from tensorsh.ops.reductions import deviations, safe_scale


def _portable(function: Library, dtype: DType, x: Node) -> Node:
    """A function from our own maths library, which f64 results use only if they ask."""
    return maths.portable(function, x) if dtype is f64 else apply(function, x)


@known_as(
    onnx="Softmax(x, axis=axis) if type(axis) is int",
    jax="nn.softmax(x, axis)",
    torch="F.softmax(x, axis) if type(axis) is int",
    mindspore="softmax(x, axis)",
)
@op("reduction", "softmax(bf16([1, 2, -inf]))", rule=FLOATING)
def softmax(x: Node, axis: Axes = -1) -> Node:
    """Exponentials that add up to 1 along an axis. A row with +inf, or only -inf, is NaN."""
    axes = check_axes(axis, x.shape)
    weights = _portable("exp", x.dtype, x - views.reduce("max", x, axes))
    return weights / exact_sum(weights, axes, x.dtype)


softmax.defvjp(lambda dy, y, x, axis: y * (dy - ops.expectation(y, dy, axis)))


@composite("reduction", "", listed=False)
def expectation(
    weights: Tensor, x: Tensor, axis: Axes, arithmetic: Arithmetic | None = None
) -> Any:
    """What a softmax's gradient subtracts from each row. Kernels have their own ways to get it."""
    return ops.sum(weights * x, axis, keepdims=True, arithmetic=arithmetic)


def _log_of_total(shifted: Node, axes: tuple[int, ...], dtype: DType) -> Node:
    """`log(sum(exp(shifted)))` for rows whose largest value is 0, keeping what adds to its 1."""
    top = shifted.eq(0)
    rest = inner_sum(select(top, 0, _portable("exp", dtype, shifted)), axes, dtype)
    return _portable("log1p", dtype, rest + (views.reduce("sum", top.convert(f64), axes) - 1))


@known_as(
    onnx="LogSoftmax(x, axis=axis) if type(axis) is int",
    jax="nn.log_softmax(x, axis)",
    torch="F.log_softmax(x, axis) if type(axis) is int",
    mindspore="log_softmax(x, axis)",
)
@op("reduction", "log_softmax(f32([20, 0]))")
def log_softmax(x: Node, axis: Axes = -1) -> Node:
    """`log(softmax(x))`, which keeps the top class's small value."""
    axes, dtype = check_axes(axis, x.shape), float_dtype(x)
    (x,) = PRECISE.enter(dtype, x)
    shifted = x - views.reduce("max", x, axes)
    return PRECISE.leave(shifted - _log_of_total(shifted, axes, dtype), dtype, x)


log_softmax.defvjp(lambda dy, y, x, axis: dy - ops.exp(y) * ops.sum(dy, axis, keepdims=True))


@known_as(
    "logsumexp(x, axes, keepdims)",
    onnx="ReduceLogSumExp(x, axes, keepdims=keepdims) if axes",
    numpy="",
    jax="nn.logsumexp(x, axis, keepdims=keepdims)",
)
@op("reduction", "logsumexp(f16([1000, 1000]))")
def logsumexp(x: Node, axis: Axes | None = None, keepdims: bool = False) -> Node:
    """`log(sum(exp(x)))` without overflow on the way."""
    axes, dtype = check_axes(axis, x.shape), float_dtype(x)
    (x,) = PRECISE.enter(dtype, x)
    largest = views.reduce("max", x, axes)
    top = largest.convert(f64)
    total = select(abs(top).eq(math.inf), top, top + _log_of_total(x - largest, axes, dtype))
    return drop_axes(PRECISE.leave(total, dtype, x), axes, keepdims)


logsumexp.defvjp(
    lambda dy, y, x, axis, keepdims: kept(dy, x, axis) * softmax(x, check_axes(axis, x.shape))
)


@known_as(
    onnx="RMSNormalization(x, weight or Expand(1, x.shape[-1:]), epsilon=eps)"
    " if _per_column(x, weight)",
    torch="F.rms_norm(x, x.shape[-1:], weight, eps)",
    mindspore="rms_norm(x, weight, eps)[0] if weight",
)
@op("reduction", "rmsnorm(f16([300, -400]))", "rms_norm")
def rmsnorm(x: Operand, weight: Operand | None = None, eps: float = 1e-6) -> Node:
    """`x / sqrt(mean(x*x) + eps) * weight` over the last axis."""
    return _normalized(x, weight, None, eps, centered=False)


@rmsnorm.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, weight: Any, eps: float) -> tuple[Tensor, Tensor]:
    unit, pull = rmsnorm(x, eps=eps), dy if weight is None else dy * weight
    rms = ops.norm(x / ops.sqrt(ops.maximum(x.shape[-1], 1)), axis=-1, keepdims=True)
    dx = pull - unit * ops.mean(pull * unit, -1, keepdims=True)
    return dx / ops.hypot(rms, math.sqrt(eps)), dy * unit


def _per_column(x: Operand, *parts: Operand | None) -> bool:
    """ONNX's norms keep their statistics in f32, and take only a weight for each column."""
    fits = all(part is None or part.shape == x.shape[-1:] for part in parts)
    return fits and x.shape[-1] > 0 and float_dtype(x, *filter(None, parts)) is not f64


@known_as(
    onnx="LayerNormalization(x, weight or Expand(1, x.shape[-1:]), bias, epsilon=eps)"
    " if _per_column(x, weight, bias)",
    torch="F.layer_norm(x, x.shape[-1:], weight, bias, eps)",
    mindspore="LayerNorm(-1, -1, eps)(x, weight, bias)[0] if weight and bias; "
    "layer_norm(x, x.shape[-1:], weight, bias, eps)",
)
@op("reduction", "layernorm(f16([1000, 1001, 1002]))", "layer_norm")
def layernorm(
    x: Operand, weight: Operand | None = None, bias: Operand | None = None, eps: float = 1e-5
) -> Node:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias` over the last axis."""
    return _normalized(x, weight, bias, eps, centered=True)


@layernorm.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, weight: Any, bias: Any, eps: float) -> tuple[Tensor, ...]:
    unit, pull = layernorm(x, eps=eps), dy if weight is None else dy * weight
    dx = pull - ops.mean(pull, -1, keepdims=True) - unit * ops.mean(pull * unit, -1, keepdims=True)
    return dx / ops.hypot(ops.std(x, -1, keepdims=True), math.sqrt(eps)), dy * unit, dy


def _normalized(
    x: Operand, weight: Operand | None, bias: Operand | None, eps: float, centered: bool
) -> Node:
    dtype = FLOATING.result(*(part for part in (x, weight, bias) if part is not None))
    if eps < 0:
        raise TensorshError(f"`eps` cannot be negative: {eps}")
    axes = (check_axis(-1, x.shape),)
    if isinstance(weight, WeakScalars) and weight.shape[-1:] != x.shape[-1:]:
        raise TensorshError(
            f"a weight of shape {weight.shape} does not fit rows of {x.shape[-1]}",
            "a norm is always over the last axis and takes no shape; name `eps=` to give that",
        )
    row, floor = as_node(x, f64), number(eps, f64)
    if dtype is f64:
        scale = minimum(safe_scale(row, axes), 1 if eps else math.inf)
        row, floor = row * scale, maximum(floor * scale * scale, f64.smallest_normal * bool(eps))
    if centered:
        # Narrower terms add up faster.
        row = deviations(x if isinstance(x, Node) and dtype is not f64 else row, axes, dtype)
    mean_square = inner_sum(row * row, axes, dtype) / number(x.shape[-1], f64)
    row = row * (1 / apply("sqrt", mean_square + floor))
    if weight is not None:
        row = row * as_node(weight, f64)
    return cast(row if bias is None else row + as_node(bias, f64), dtype)
