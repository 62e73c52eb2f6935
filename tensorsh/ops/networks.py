"""Activations"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from tensorsh.compiler.constants import number
from tensorsh.compiler.promotion import Operand, float_dtype
from tensorsh.compiler.rules import COUNTING, PRECISE
from tensorsh.core.dtypes import f64
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, apply, literal, maximum, minimum, select
from tensorsh.ops.algorithms import error_function
from tensorsh.ops.numbers import on_integers

# Every gate is zero below this. Stopping there gives -0 at -inf, where the product would be NaN.
_GATE_CLOSED = -800.0


def _gated(x: Operand, gate: Callable[[Node], Node]) -> Node:
    """`x * gate(x)`, for a gate that rises through 1/2 at zero."""
    dtype = float_dtype(x)

    def product(x: Node) -> Node:
        opening = gate(x)
        if dtype.is_narrow:
            # Half of a subnormal can be a tie, which the gate's slope breaks. Even f64 loses that.
            beside_half = select(x < 0, literal(0.5 - 2.0**-50, f64), 0.5 + 2.0**-50)
            opening = select(abs(x) < 2.0**-48, beside_half, opening)
        return maximum(x, _GATE_CLOSED) * opening

    return PRECISE.around(product)(x)


@known_as(onnx="Relu", jax="nn.relu", torch="F.relu", mindspore="relu")
@op(
    "elementwise",
    "relu(f32([-1, 2, nan]))",
    rule=COUNTING,
    on_numbers=on_integers(lambda x: max(x, 0)),
)
def relu(x: Node) -> Node:
    """`maximum(x, 0)`."""
    return maximum(x, 0)


relu.defvjp(lambda dy, y, x: ops.where(x <= 0, 0, dy))


@known_as(
    onnx="LeakyRelu(x, alpha=negative_slope)",
    jax="nn.leaky_relu(x, negative_slope)",
    torch="F.leaky_relu(x, negative_slope)",
    mindspore="leaky_relu(x, negative_slope)",
)
@op("elementwise", "leaky_relu(f32([-1, 2]))", rule=PRECISE)
def leaky_relu(x: Node, negative_slope: float = 0.01) -> Node:
    """`x` above zero, and `negative_slope * x` below."""
    below = x if negative_slope else maximum(x, _GATE_CLOSED)
    return select(x >= 0, x, below * number(negative_slope, x.dtype))


leaky_relu.defvjp(lambda dy, y, x, slope: ops.where(x > 0, dy, dy * slope))


@known_as(
    onnx="Elu(x, alpha=alpha)",
    jax="nn.elu(x, alpha)",
    torch="F.elu(x, alpha)",
    mindspore="elu(x, alpha)",
)
@op("elementwise", "elu(f16([-inf, -1, 2]))", rule=PRECISE)
def elu(x: Node, alpha: float = 1.0) -> Node:
    """`x` above zero, and `alpha * expm1(x)` below."""
    return select(x > 0, x, apply("expm1", x) * number(alpha, x.dtype))


elu.defvjp(lambda dy, y, x, alpha: ops.where(x > 0, dy, dy * alpha * ops.exp(ops.clip(x, None, 0))))


@known_as(onnx="Sigmoid", jax="nn.sigmoid", torch="F.sigmoid", mindspore="sigmoid")
@op("elementwise", "sigmoid(f16([-12, 0, 12]))", rule=PRECISE)
def sigmoid(x: Node) -> Node:
    """`1 / (1 + exp(-x))`."""
    small = apply("exp", -abs(x))
    return select(x < 0, small, 1) / (1 + small)


sigmoid.defvjp(lambda dy, y, x: dy * (y * sigmoid(-x)))


@known_as(onnx="Mul(x, Sigmoid(x))", jax="nn.silu", torch="F.silu", mindspore="silu")
@op("elementwise", "silu(f32([-inf, -1, 1]))", "swish")
def silu(x: Operand) -> Node:
    """`x * sigmoid(x)`."""
    return _gated(x, sigmoid.function)


@silu.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor) -> Any:
    x = ops.clip(x, _GATE_CLOSED, -_GATE_CLOSED)
    return dy * (sigmoid(x) * (1 + x * sigmoid(-x)))


@known_as(onnx="Softplus", jax="nn.softplus", torch="F.softplus", mindspore="softplus")
@op("elementwise", "softplus(f16([-12, 0, 100]))", rule=PRECISE)
def softplus(x: Node) -> Node:
    """`log(1 + exp(x))`."""
    return maximum(x, 0) + apply("log1p", apply("exp", -abs(x)))


softplus.defvjp(lambda dy, y, x: dy * sigmoid(x))


@known_as(onnx="Mish", jax="nn.mish", torch="F.mish", mindspore="mish")
@op("elementwise", "mish(f16([-12, -1, 0, 1, 60]))", rule=PRECISE)
def mish(x: Node) -> Node:
    """`x * tanh(softplus(x))`."""
    grown = apply("exp", minimum(x, 30))
    ratio = grown * (grown + 2)  # tanh(log(1 + e)) is this over itself plus 2.
    return maximum(x, _GATE_CLOSED) * (ratio / (ratio + 2))


@mish.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor) -> Any:
    x = ops.clip(x, _GATE_CLOSED, -_GATE_CLOSED)
    soft = softplus(x)
    return dy * (ops.tanh(soft) + x * sigmoid(x) * (4 * sigmoid(2 * soft) * sigmoid(-2 * soft)))


@known_as(
    onnx="Gelu(x, approximate=approximate)",
    jax="nn.gelu(x, approximate == 'tanh')",
    torch="F.gelu(x, approximate=approximate)",
    mindspore="gelu(x, approximate)",
)
@op("elementwise", "gelu(f32([-6, -1, 1]))")
def gelu(x: Operand, approximate: Literal["none", "tanh"] = "none") -> Node:
    """`x` times the normal distribution function of `x`, or the usual tanh approximation of it."""
    if approximate == "tanh":
        return _gated(x, _tanh_gate)
    return _gated(x, partial(error_function.normal_cdf, full=float_dtype(x) is f64))


@gelu.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, approximate: str) -> Any:
    x = ops.clip(x, _GATE_CLOSED, -_GATE_CLOSED)
    if approximate == "none":
        density = ops.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
        return dy * (0.5 * ops.erfc(-math.sqrt(0.5) * x) + x * density)
    line, cube = math.sqrt(8 / math.pi) * x, 0.044715 * x * x
    logit = line * (1 + cube)
    return dy * (sigmoid(logit) * (1 + sigmoid(-logit) * line * (1 + 3 * cube)))


def _tanh_gate(x: Node) -> Node:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel in the negative tail.
    return sigmoid.function(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
