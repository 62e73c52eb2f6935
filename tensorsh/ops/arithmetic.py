"""Arithmetic and bitwise operators"""

from __future__ import annotations

import math
import operator
from typing import Any, Literal

from tensorsh.compiler.casts import cast
from tensorsh.compiler.complexes import not_for_complex, parts
from tensorsh.compiler.constants import WeakScalars
from tensorsh.compiler.guards import checked
from tensorsh.compiler.promotion import Operand, as_node, enter, is_complex
from tensorsh.compiler.rules import BITWISE, COUNTING, FLOATING, PRECISE, PROMOTED, SHIFTING
from tensorsh.compiler.views import fill
from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, bool_, c128, f64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, apply, copysign, literal, minimum, select
from tensorsh.ops import numbers
from tensorsh.ops.gradients import flat
from tensorsh.ops.numbers import as_in_python, dividing, on_integers


@known_as("a + b", onnx="Add")
@op(
    "elementwise",
    "bf16([256, 1]) + 1",
    rule=PROMOTED,
    on_numbers=as_in_python(operator.add),
    signs=(1, 1),
    takes_complex=True,
)
def add(a: Node, b: Node) -> Node:
    """`a + b`. Integers wrap."""
    return a | b if a.dtype is bool_ else a + b


add.defvjp(lambda dy, y, a, b: (dy, dy))


@known_as("a - b", onnx="Sub")
@op(
    "elementwise",
    "u8([1, 2]) - 2",
    "sub",
    rule=PROMOTED,
    on_numbers=as_in_python(operator.sub),
    signs=(1, -1),
    takes_complex=True,
)
def subtract(a: Node, b: Node) -> Node:
    """`a - b`."""
    if a.dtype is bool_:
        raise TensorshError("bools cannot be subtracted", "use `^`, or cast them: `i8(a) - b`")
    return a - b


subtract.defvjp(lambda dy, y, a, b: (dy, -dy))


@known_as("a * b", onnx="Mul")
@op(
    "elementwise",
    "f16([300]) * 300",
    "mul",
    rule=PROMOTED,
    on_numbers=as_in_python(operator.mul),
    never_zero=True,
    holomorphic=True,
)
def multiply(a: Node, b: Node) -> Node:
    """`a * b`."""
    return a & b if a.dtype is bool_ else a * b


multiply.defvjp(lambda dy, y, a, b: (dy * b, dy * a))


@known_as("-x", onnx="Neg")
@op(
    "elementwise", "-f32([1, 0])", "neg", rule=PROMOTED, on_numbers=operator.neg, takes_complex=True
)
def negative(x: Node) -> Node:
    """`-x`."""
    if x.dtype is bool_:
        raise TensorshError("bools cannot be negated with `-`", "use `~`")
    return -x


negative.defvjp(lambda dy, y, x: -dy)


@known_as("+x", onnx="Identity")
@op("elementwise", "+i8([1, -2])", rule=PROMOTED, on_numbers=operator.pos, takes_complex=True)
def positive(x: Node) -> Node:
    """`+x`."""
    return x


positive.defvjp(lambda dy, y, x: dy)


@known_as("a / b", onnx="Div")
@op(
    "elementwise",
    "i32([7]) / 2",
    "true_divide",
    rule=FLOATING,
    on_numbers=as_in_python(operator.truediv),
    never_zero=True,
    holomorphic=True,
)
def divide(a: Node, b: Node) -> Node:
    """`a / b`, always a float."""
    return a / b


divide.defvjp(lambda dy, y, a, b: (dy / b, -dy * (y / b)))


@known_as("a // b", onnx_nearest="Floor(Div(a, b)); Div")
@op("elementwise", "i32([-7, 7]) // 2", rule=COUNTING, on_numbers=dividing(operator.floordiv))
def floor_divide(a: Node, b: Node) -> Node:
    """`a // b`, rounded down as in Python."""
    if not a.dtype.is_float:
        return _quotient(a, b) - _overshoots(fmod.function(a, b), b).convert(a.dtype)
    # The exact remainder decides, since `floor(a / b)` goes wrong where the division rounds up.
    a, b, rest = (x.convert(f64) for x in (a, b, fmod.function(a, b)))
    nearly_whole = (a - rest) / b - _overshoots(rest, b).convert(a.dtype)
    below = apply("floor", nearly_whole)
    whole = select(nearly_whole - below > 0.5, below + 1, below)
    zero = copysign(literal(0, a.dtype), a / b)
    return select(b.eq(0), a / b, select(nearly_whole.eq(0), zero, whole))


floor_divide.defvjp(flat)


@known_as("a % b", onnx_nearest="Mod if result.dtype.is_integer")
@op(
    "elementwise",
    "i32([-7, 7]) % 2",
    "mod",
    rule=COUNTING,
    on_numbers=dividing(operator.mod),
    never_wraps=True,
)
def remainder(a: Node, b: Node) -> Node:
    """`a % b`, with the sign of `b` as in Python."""
    rest = fmod.function(a, b)
    rest = select(_overshoots(rest, b), rest + b, rest)
    return copysign(rest, b) if a.dtype.is_float else rest


remainder.defvjp(lambda dy, y, a, b: (dy, -dy * floor_divide(a, b)))


@known_as("fmod", onnx_nearest="Mod(a, b, fmod=1)", torch="fmod(a, number(b))")
@op(
    "elementwise",
    "fmod(i32([-7, 7]), 2)",
    rule=COUNTING,
    on_numbers=dividing(numbers.truncated_remainder),
    never_wraps=True,
)
def fmod(a: Node, b: Node) -> Node:
    """The remainder with the sign of `a`, as in C."""
    return apply("fmod", a, b) if a.dtype.is_float else apply("rem", a, _safe_divisor(b))


fmod.defvjp(lambda dy, y, a, b: (dy, -dy * ops.div(a, b, "trunc")))


@known_as(
    "div(number(a), number(b), rounding_mode=rounding)",
    onnx_nearest="Div if result.dtype.is_integer and rounding; Div",
    numpy="a / b; a // b if rounding == 'floor'",
    jax="a / b; a // b if rounding == 'floor'; lax.div if rounding and result.dtype.is_integer",
)
@op(
    "elementwise",
    'div(i32([-7, 7]), 2, rounding="trunc")',
    on_numbers=numbers.div,
    holomorphic=True,
)
def div(a: Operand, b: Operand, rounding: Literal["floor", "trunc"] | None = None) -> Node:
    """Division, rounded down ("floor"), toward zero ("trunc") or, by default, not at all."""
    if rounding is None:
        return FLOATING.around(divide.function)(a, b)
    if is_complex(a) or is_complex(b):
        raise not_for_complex("div(rounding=)")
    return COUNTING.around(floor_divide.function if rounding == "floor" else _quotient)(a, b)


div.defvjp(lambda dy, y, a, b, rounding: flat(dy, y, a, b) if rounding else (dy / b, -dy * (y / b)))


def _quotient(a: Node, b: Node) -> Node:
    if a.dtype.is_float:
        quotient = a.convert(f64) / b.convert(f64)
        if a.dtype is not f64:  # Then f64 is too fine to round up to a whole number that matters.
            return apply("trunc", quotient)
        whole = copysign(floor_divide.function(abs(a), abs(b)), quotient)
        return select(abs(quotient) < math.inf, whole, quotient)
    quotient = apply("quot", a, _safe_divisor(b))
    return select(b.eq(-1), -a, quotient) if a.dtype.kind == "int" else quotient


def _safe_divisor(b: Node) -> Node:
    """Hardware traps on a divisor of 0, and on `MIN / -1`."""
    traps = b.eq(0) | b.eq(-1) if b.dtype.kind == "int" else b.eq(0)
    return checked(select(traps, 1, b), b.eq(0), numbers.ZERO_DIVISOR, numbers.ZERO_DIVISOR_HINT)


def _overshoots(rest: Node, b: Node) -> Node:
    """Where rounding toward zero went up, so that a floor is one less."""
    return rest.ne(0) & ((rest < 0) ^ (b < 0))


@known_as("a ** b", onnx="Pow")
@op(
    "elementwise",
    "f32([2, -2]) ** 3",
    "pow",
    on_numbers=numbers.power,
    never_zero=True,
    holomorphic=True,
)
def power(a: Operand, b: Operand) -> Node:
    """`a ** b`: C's `pow` for floats. A negative power of an integer tensor is an error."""
    dtype = COUNTING.result(a, b)
    if dtype.is_complex:
        return cast(_complex_power(as_node(a, c128), b), dtype)
    base, exponent = enter(dtype, a, b)
    if not dtype.is_float:
        cause = "an integer tensor cannot be raised to the negative power {}"
        exponent = checked(exponent, exponent < 0, cause, "cast it to a float first", exponent)
        return apply("power", base, exponent)
    known = b.values[0] if isinstance(b, WeakScalars) and not b.shape else None
    if known == 2:
        return cast(base * base, dtype)
    if known == 0.5:
        return cast(select(base.eq(-math.inf), math.inf, apply("sqrt", base + 0.0)), dtype)
    if known == -1:
        return cast(1 / base, dtype)
    base, exponent = PRECISE.enter(dtype, a, b)
    if known in (3, 4) and dtype is not f64:
        return cast(base * base * (base if known == 3 else base * base), dtype)
    if (b.default_dtype if isinstance(b, WeakScalars) else b.dtype).is_float:
        return PRECISE.leave(apply("power", base, exponent), dtype, base, exponent)
    # An integer exponent gives the sign by its last bit, which a float may have rounded away.
    exponent = as_node(b, f64)
    size = apply("power", abs(base), exponent)
    return PRECISE.leave(select(_is_odd(b), copysign(size, base), size), dtype, base, exponent)


@power.defvjp
def _(dy: Tensor, y: Tensor, a: Any, b: Any) -> tuple[Tensor, Tensor]:
    da = ops.where(b == 0, 0, dy * (b * ops.power(a, b - 1.0)))
    logarithm = ops.log(ops.cast(a, y.dtype) if y.dtype.is_complex else a)
    at_least_zero = ops.real(b) >= 0 if y.dtype.is_complex else b >= 0
    return da, dy * ops.where((a == 0) & at_least_zero, 0, y * logarithm)


def _complex_power(base: Node, b: Operand) -> Node:
    """Small whole powers are products, so that `1j ** 2` is exactly -1."""
    known = b.values[0] if isinstance(b, WeakScalars) and not b.shape else None
    if known == 0.5:
        return apply("sqrt", base)
    if known is not None and known in range(-100, 101):
        count, result = abs(int(known.real)), fill(literal(1, c128), base.shape)
        base = 1 / base if known.real < 0 else base
        for bit in range(count.bit_length()):
            result, base = result * base if count >> bit & 1 else result, base * base
        return result
    exponent = as_node(b, c128)
    general = apply("exp", exponent * apply("log", base))
    return select(exponent.eq(0), 1, select(base.eq(0) & (parts(exponent)[0] > 0), 0, general))


def _is_odd(x: Operand) -> Node:
    if isinstance(x, WeakScalars):
        return WeakScalars([value % 2 == 1 for value in x.values], x.shape).node(bool_)
    return (x.convert(dtypes.u8) & 1).ne(0)


@known_as("a & b", onnx="BitwiseAnd; And")
@op("elementwise", "u8([12]) & 10", rule=BITWISE, on_numbers=on_integers(operator.and_))
def bitwise_and(a: Node, b: Node) -> Node:
    """`a & b`."""
    return a & b


@known_as("a | b", onnx="BitwiseOr; Or")
@op("elementwise", "u8([12]) | 10", rule=BITWISE, on_numbers=on_integers(operator.or_))
def bitwise_or(a: Node, b: Node) -> Node:
    """`a | b`."""
    return a | b


@known_as("a ^ b", onnx="BitwiseXor; Xor")
@op("elementwise", "u8([12]) ^ 10", rule=BITWISE, on_numbers=on_integers(operator.xor))
def bitwise_xor(a: Node, b: Node) -> Node:
    """`a ^ b`."""
    return a ^ b


@known_as("~x", onnx="BitwiseNot; Not", mindspore="~x if x.dtype.kind == 'bool'; invert")
@op(
    "elementwise",
    "~u8([1, 255])",
    "bitwise_not",
    rule=BITWISE,
    on_numbers=numbers.invert,
    bound_to_dtype=True,
    widened=lambda dtype, x: dtype.max - x if dtype.kind == "uint" else ~x,
)
def invert(x: Node) -> Node:
    """`~x`: the opposite of each bool, or of each bit."""
    return ~x


def _scaled(dtype: DType, a: Operand, b: Operand) -> Node:
    """`a << b`, for floats too."""
    if not any(isinstance(x, Node) and x.dtype.is_float for x in (a, b)):
        return SHIFTING.around(left_shift.function)(a, b)
    return as_node(a, f64) * apply("exp2", minimum(as_node(b, f64), 128))


@known_as("a << b", onnx_nearest="BitShift(a, b, direction='LEFT')", mindspore="bitwise_left_shift")
@op(
    "elementwise",
    "i8([1]) << [1, 7, 8]",
    rule=SHIFTING,
    on_numbers=numbers.left_shift,
    widened=_scaled,
)
def left_shift(a: Node, b: Node) -> Node:
    """`a << b`. A shift by the width or more gives 0."""
    return select(_within_width(b), a << (b & (a.dtype.bits - 1)), 0)


@known_as(
    "a >> b", onnx_nearest="BitShift(a, b, direction='RIGHT')", mindspore="bitwise_right_shift"
)
@op("elementwise", "i8([-8]) >> [1, 8]", rule=SHIFTING, on_numbers=numbers.right_shift)
def right_shift(a: Node, b: Node) -> Node:
    """`a >> b`. A shift by the width or more gives 0, or -1 for a negative value."""
    if a.dtype.kind == "int":
        return a >> select(_within_width(b), b, a.dtype.bits - 1)
    return select(_within_width(b), a >> (b & (a.dtype.bits - 1)), 0)


def _within_width(count: Node) -> Node:
    return count.bitcast(dtypes.unsigned(count.dtype)) < count.dtype.bits
