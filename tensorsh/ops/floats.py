"""Rounding and the parts of a float"""

from __future__ import annotations

import math
from functools import reduce
from operator import mul, truediv
from typing import NamedTuple

from tensorsh.compiler.casts import cast, widen
from tensorsh.compiler.complexes import is_finite, parts
from tensorsh.compiler.constants import number
from tensorsh.compiler.promotion import Operand, as_node, enter, float_dtype
from tensorsh.compiler.rules import FLOATING, PREDICATE, PROMOTED
from tensorsh.core.dtypes import DType, bool_, f32, f64, i32, u64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import known_as, op
from tensorsh.kernels import node
from tensorsh.kernels.maths import exact
from tensorsh.kernels.maths.double_double import DoubleDouble, two_sum
from tensorsh.kernels.node import Node, apply, literal, select
from tensorsh.ops.distance import spacing
from tensorsh.ops.gradients import flat
from tensorsh.ops.numbers import on_integers

_WHOLE = on_integers(lambda x: x)


@known_as("floor", onnx="Floor")
@op("elementwise", "floor(f32([1.5, -1.5]))", rule=PROMOTED, on_numbers=_WHOLE)
def floor(x: Node) -> Node:
    """Round down."""
    return apply("floor", x) if x.dtype.is_float else x


floor.defvjp(flat)


@known_as("ceil", onnx="Ceil")
@op("elementwise", "ceil(f32([1.5, -0.5]))", rule=PROMOTED, on_numbers=_WHOLE)
def ceil(x: Node) -> Node:
    """Round up."""
    return apply("ceil", x) if x.dtype.is_float else x


ceil.defvjp(flat)


@known_as("trunc")
@op("elementwise", "trunc(f32([1.5, -1.5]))", "fix", rule=PROMOTED, on_numbers=_WHOLE)
def trunc(x: Node) -> Node:
    """Round toward zero."""
    return apply("trunc", x) if x.dtype.is_float else x


trunc.defvjp(flat)


@known_as("round(x); round(x, decimals=decimals)", onnx="Round")
@op(
    "elementwise",
    "round(f32([0.5, 1.5, 2.5]))",
    "around",
    "rint",
    rule=PROMOTED,
    on_numbers=on_integers(lambda x, decimals: round(x, max(decimals, -3000))),
)
def round_(x: Node, decimals: int = 0) -> Node:
    """Round the exact value to a number of decimals, with ties to even, as Python does."""
    if not x.dtype.is_float:
        return x if decimals >= 0 or x.dtype is bool_ else _round_integer(x, min(-decimals, 20))
    if decimals == 0:
        return apply("rint", x)
    # Past these, every f64 becomes zero, or stays as it is.
    return _round_to_decimals(x.convert(f64), max(-310, min(decimals, 345)))


round_.defvjp(flat)


def _round_to_decimals(x: Node, decimals: int) -> Node:
    # A power of ten is taken as one of two and one of five, so that neither overflows.
    twos, fives = number(2.0**decimals, f64), DoubleDouble.nearest(5 ** abs(decimals), number)
    scale, unscale = (mul, truediv) if decimals > 0 else (truediv, mul)
    units = scale(DoubleDouble.of(x * twos), fives)
    whole = apply("rint", units.high)
    false_tie = abs(units.high - whole).eq(0.5) & units.low.ne(0)
    whole = select(false_tie, units.high + node.copysign(literal(0.5, f64), units.low), whole)
    rounded = node.copysign(unscale(DoubleDouble.of(whole), fives).high / twos, x)
    return select(abs(units.high) < 2.0**53, rounded, x)


def _round_integer(x: Node, digits: int) -> Node:
    if 10**digits > u64.max:
        return x * 0
    magnitude, unit = select(x < 0, -x.convert(u64), x.convert(u64)), number(10**digits, u64)
    units, rest = apply("quot", magnitude, unit), apply("rem", magnitude, unit)
    rounded = (units + (rest + (units & 1) > (unit >> 1)).convert(u64)) * unit
    return select(x < 0, -rounded, rounded).convert(x.dtype)


@known_as("isnan", onnx="IsNaN")
@op(
    "elementwise",
    "isnan(bf16([1, nan]))",
    rule=PREDICATE,
    on_numbers=lambda x: x != x,
    takes_complex=True,
)
def isnan(x: Node) -> Node:
    """Whether it is NaN."""
    return x.ne(x)


@known_as("isinf", onnx="IsInf")
@op(
    "elementwise",
    "isinf(f16([1, 1e5]))",
    rule=PREDICATE,
    on_numbers=on_integers(lambda x: False),
    takes_complex=True,
)
def isinf(x: Node) -> Node:
    """Whether it is inf or -inf."""
    return reduce(Node.__or__, [abs(part).eq(math.inf) for part in parts(x)])


@known_as("isfinite")
@op(
    "elementwise",
    "isfinite(f32([1, inf, nan]))",
    rule=PREDICATE,
    on_numbers=on_integers(lambda x: True),
    takes_complex=True,
)
def isfinite(x: Node) -> Node:
    """Whether it is neither NaN nor infinite."""
    return is_finite(x)


@known_as("signbit")
@op("elementwise", "signbit(f32([0.0, -0.0]))", rule=PREDICATE)
def signbit(x: Node) -> Node:
    """Whether the sign bit is set."""
    return x.bits >= x.dtype.sign_mask


@known_as("copysign", torch="copysign(a, number(b))")
@op("elementwise", "copysign(f32([1, 2]), -0.0)", rule=FLOATING)
def copysign(a: Node, b: Node) -> Node:
    """The magnitude of `a` with the sign of `b`."""
    return node.copysign(a, b)


copysign.defvjp(lambda dy, y, a, b: (dy * (ops.sign(a) * ops.sign(y)), None))


@op("elementwise", "x = f32(1 + 2**-12); fma(x, x, -(x * x))")
def fma(a: Operand, b: Operand, c: Operand) -> Node:
    """`a * b + c`, rounded once."""
    dtype = FLOATING.result(a, b, c)
    if dtype is f64:
        return exact.fma(*enter(dtype, a, b, c))
    x, y, z = (cast(x, f32).convert(f64) for x in enter(dtype, a, b, c))
    return cast(exact.rounded_to_odd(two_sum(x * y, z)), dtype)  # The product is exact.


fma.defvjp(lambda dy, y, a, b, c: (dy * b, dy * a, dy))


class Parts(NamedTuple):
    mantissa: Node
    exponent: Node


@known_as("frexp(x)", mindspore="")
@op("elementwise", "frexp(f16([6, -0.1, 0]))")
def frexp(x: Operand) -> Parts:
    """A `mantissa`, of magnitude from 0.5 up to 1, and an i32 `exponent` of two that give `x`.

    Zero, inf and NaN have the exponent 0. The mantissa is an f32 if the dtype cannot hold it.
    """
    dtype = float_dtype(x)
    mantissa, exponent = exact.frexp(as_node(x, f64))
    holds = dtype.smallest_normal <= 0.5 and dtype.max >= 1 and dtype.specials != "scale"
    return Parts(mantissa.convert(dtype if holds else f32), exponent.convert(i32))


frexp.defvjp(lambda dy, y, x: ops.ldexp(dy.mantissa, -y.exponent))


@known_as(numpy="ldexp(x, asarray(listed(exponent)))", torch="ldexp(x, number(exponent))")
@op("elementwise", "ldexp(f16([0.75, 1]), [3, -25])")
def ldexp(x: Operand, exponent: Operand) -> Node:
    """`x * 2**exponent` for an integer exponent, rounded once."""
    if (exponent.dtype if isinstance(exponent, Node) else exponent.default_dtype).is_float:
        raise TensorshError("the exponent of `ldexp` must be an integer", "write `x * exp2(y)`")
    node.broadcast_shapes(x.shape, exponent.shape)
    return cast(exact.scale(as_node(x, f64), as_node(exponent, f64)), float_dtype(x))


ldexp.defvjp(lambda dy, y, x, exponent: ldexp(dy, exponent))


@known_as("nextafter")
@op("elementwise", "nextafter(bf16([1, 0]), inf)", bound_to_dtype=True)
def nextafter(a: Operand, b: Operand) -> Node:
    """The next value of the dtype after `a`, in the direction of `b`."""
    dtype = FLOATING.result(a, b)
    start, goal = enter(dtype, as_node(a, dtype), b)
    rises = start < goal
    inward = select(rises, start < 0, start > 0)
    # Inward from a power of two, the gap is that of the binade below.
    gap = spacing((abs(start).bits - inward.convert(start.bits.dtype)).bitcast(start.dtype), dtype)
    stepped = start + select(rises, gap, -gap)
    stepped = select(isinf.function(start), dtype.max, stepped)
    stepped = select(inward, node.copysign(stepped, start), stepped)
    return cast(select(start.eq(goal) | isnan.function(goal), goal, stepped), dtype)


nextafter.defvjp(lambda dy, y, a, b: (ops.where(a != b, dy, 0), None))


def _within_limits(
    dtype: DType, x: Operand, nan: float, posinf: float | None, neginf: float | None
) -> Node:
    """`nan_to_num` with the limits of another dtype than that of `x`."""
    high, low = dtype.max if posinf is None else posinf, dtype.min if neginf is None else neginf
    return nan_to_num.function(x, nan, high, low)


@known_as("nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)")
@op("elementwise", "nan_to_num(f16([nan, inf, -inf]))", bound_to_dtype=True, widened=_within_limits)
def nan_to_num(
    x: Operand, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Node:
    """Replace NaN with zero and the infinities with the dtype's limits, or with these values."""
    result = as_node(x)
    dtype = result.dtype
    if not dtype.is_float:
        return result
    wide = widen(result)
    for found, value in (
        (isnan.function(wide), nan),
        (wide.eq(math.inf), dtype.max if posinf is None else posinf),
        (wide.eq(-math.inf), dtype.min if neginf is None else neginf),
    ):
        result = select(found, number(value, dtype), result)
    return result


nan_to_num.defvjp(lambda dy, y, x, *values: dy * isfinite(x))
