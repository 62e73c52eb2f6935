"""Activations, softmax and norms"""

from __future__ import annotations

import math
from typing import Literal

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.constants import WeakScalars, number
from tensorsh.compiler.promotion import Operand, as_node, float_dtype
from tensorsh.compiler.rules import COUNTING, FLOATING, PRECISE
from tensorsh.core.dtypes import f64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.op import op
from tensorsh.kernels.node import Node, apply, maximum, minimum, select
from tensorsh.ops import error_function
from tensorsh.ops.axes import Axes, check_axes, check_axis, drop_axes
from tensorsh.ops.numbers import on_integers
from tensorsh.ops.reductions import average, safe_scale

# Every gate is zero below this. Stopping there gives -0 at -inf, where the product would be NaN.
_GATE_CLOSED = -800.0


@op(
    "elementwise",
    "relu(f32([-1, 2, nan]))",
    rule=COUNTING,
    on_numbers=on_integers(lambda x: max(x, 0)),
)
def relu(x: Node) -> Node:
    """`maximum(x, 0)`."""
    return maximum(x, 0)


@op("elementwise", "leaky_relu(f32([-1, 2]))", rule=FLOATING)
def leaky_relu(x: Node, negative_slope: float = 0.01) -> Node:
    """`x` above zero, and `negative_slope * x` below."""
    below = x if negative_slope else maximum(x, _GATE_CLOSED)
    return select(x >= 0, x, below * number(negative_slope, x.dtype))


@op("elementwise", "elu(f16([-inf, -1, 2]))", rule=FLOATING)
def elu(x: Node, alpha: float = 1.0) -> Node:
    """`x` above zero, and `alpha * expm1(x)` below."""
    return select(x > 0, x, apply("expm1", x) * number(alpha, x.dtype))


@op("elementwise", "sigmoid(f16([-12, 0, 12]))", rule=FLOATING)
def sigmoid(x: Node) -> Node:
    """`1 / (1 + exp(-x))`."""
    small = apply("exp", -abs(x))
    return select(x < 0, small, 1) / (1 + small)


@op("elementwise", "silu(f32([-inf, -1, 1]))", "swish", rule=PRECISE)
def silu(x: Node) -> Node:
    """`x * sigmoid(x)`."""
    return maximum(x, _GATE_CLOSED) * sigmoid.function(x)


@op("elementwise", "softplus(f16([-12, 0, 100]))", rule=FLOATING)
def softplus(x: Node) -> Node:
    """`log(1 + exp(x))`."""
    return maximum(x, 0) + apply("log1p", apply("exp", -abs(x)))


@op("elementwise", "mish(f16([-12, -1, 0, 1, 60]))", rule=PRECISE)
def mish(x: Node) -> Node:
    """`x * tanh(softplus(x))`."""
    grown = apply("exp", minimum(x, 30))
    ratio = grown * (grown + 2)  # tanh(log(1 + e)) is this over itself plus 2.
    return maximum(x, _GATE_CLOSED) * (ratio / (ratio + 2))


@op("elementwise", "gelu(f32([-6, -1, 1]))")
def gelu(x: Operand, approximate: Literal["none", "tanh"] = "none") -> Node:
    """`x` times the normal distribution function of `x`, or the usual tanh approximation of it."""
    if approximate == "tanh":
        return PRECISE.around(_tanh_gelu)(x)
    return error_function.rounded(
        lambda x, full: maximum(x, _GATE_CLOSED) * error_function.normal_cdf(x, full), x
    )


def _tanh_gelu(x: Node) -> Node:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel in the negative tail.
    return maximum(x, _GATE_CLOSED) * sigmoid.function(
        math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)
    )


@op("reduction", "softmax(bf16([1, 2, -inf]))", rule=FLOATING)
def softmax(x: Node, axis: Axes = -1) -> Node:
    """Exponentials that add up to 1 along an axis. A row with +inf, or only -inf, is NaN."""
    axes = check_axes(axis, x.shape)
    weights = apply("exp", x - views.reduce("max", x, axes))
    return weights / views.reduce("sum", weights.convert(f64), axes).convert(x.dtype)


def _log_of_total(shifted: Node, axes: tuple[int, ...]) -> Node:
    """`log(sum(exp(shifted)))` for rows whose largest value is 0, keeping what adds to its 1."""
    top = shifted.eq(0)
    rest = views.reduce("sum", select(top, 0, apply("exp", shifted)).convert(f64), axes)
    return apply("log1p", rest + (views.reduce("sum", top.convert(f64), axes) - 1))


@op("reduction", "log_softmax(f32([20, 0]))", rule=PRECISE)
def log_softmax(x: Node, axis: Axes = -1) -> Node:
    """`log(softmax(x))`, which keeps the top class's small value."""
    axes = check_axes(axis, x.shape)
    shifted = x - views.reduce("max", x, axes)
    return shifted - _log_of_total(shifted, axes).convert(x.dtype)


@op("reduction", "logsumexp(f16([1000, 1000]))")
def logsumexp(x: Node, axis: Axes | None = None, keepdims: bool = False) -> Node:
    """`log(sum(exp(x)))` without overflow on the way."""
    axes, dtype = check_axes(axis, x.shape), float_dtype(x)
    (x,) = PRECISE.enter(dtype, x)
    largest = views.reduce("max", x, axes)
    top = largest.convert(f64)
    total = select(abs(top).eq(math.inf), top, top + _log_of_total(x - largest, axes))
    return drop_axes(PRECISE.leave(total, dtype), axes, keepdims)


@op("reduction", "rmsnorm(f16([300, -400]))", "rms_norm")
def rmsnorm(x: Operand, weight: Operand | None = None, eps: float = 1e-6) -> Node:
    """`x / sqrt(mean(x*x) + eps) * weight` over the last axis."""
    return _normalized(x, weight, None, eps, centered=False)


@op("reduction", "layernorm(f16([1000, 1001, 1002]))", "layer_norm")
def layernorm(
    x: Operand, weight: Operand | None = None, bias: Operand | None = None, eps: float = 1e-5
) -> Node:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias` over the last axis."""
    return _normalized(x, weight, bias, eps, centered=True)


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
        row = row - average(row, axes)
    row = row * (1 / apply("sqrt", average(row * row, axes) + floor))
    if weight is not None:
        row = row * as_node(weight, f64)
    return cast(row if bias is None else row + as_node(bias, f64), dtype)
