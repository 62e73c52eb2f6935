"""Activations"""

from __future__ import annotations

import math
from typing import Literal

from tensorsh.compiler.constants import number
from tensorsh.compiler.promotion import Operand
from tensorsh.compiler.rules import COUNTING, FLOATING, PRECISE
from tensorsh.ir.op import op
from tensorsh.kernels.node import Node, apply, maximum, minimum, select
from tensorsh.ops import error_function
from tensorsh.ops.numbers import on_integers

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
