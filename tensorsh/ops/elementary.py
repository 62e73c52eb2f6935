"""Elementary functions"""

from __future__ import annotations

import math
import operator
from typing import Any, Unpack, cast

from tensorsh.compiler.complexes import modulus
from tensorsh.compiler.promotion import Operand
from tensorsh.compiler.rules import COUNTING, FLOATING, PRECISE, PROMOTED
from tensorsh.core.dtypes import bool_
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import Op, Traits, known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, apply, maximum, select
from tensorsh.kernels.primitives import Library
from tensorsh.ops.algorithms import error_function
from tensorsh.ops.gradients import flat
from tensorsh.ops.numbers import as_in_python, on_integers


def _library(
    name: str, help: str, values: str, alias: str | None = None, **traits: Unpack[Traits]
) -> Op[[Node], Node]:
    """A function of the maths library, whose primitive has NumPy's name."""

    def function(x: Node) -> Node:
        return apply(cast(Library, alias or name), x)

    function.__name__, function.__doc__ = name, help
    aliases, traits["rule"] = [alias] if alias else [], PRECISE
    record = op("elementwise", f"{name}(f16({values}))", *aliases, **traits)(function)
    onnx = "" if name in ("exp2", "expm1", "log2", "log10", "log1p") else name.title()
    return known_as(name, onnx=onnx, numpy=alias or name)(record)


@known_as("sqrt", onnx="Sqrt")
@op("elementwise", "sqrt(f16([4, 2, -1]))", rule=FLOATING, holomorphic=True)
def sqrt(x: Node) -> Node:
    """The square root, correctly rounded."""
    return apply("sqrt", x)


exp = _library("exp", "e to the power x.", "[0, 1, 89]", never_zero=True, holomorphic=True)
exp2 = _library("exp2", "2 to the power x.", "[3, -149]", never_zero=True)
expm1 = _library("expm1", "`exp(x) - 1`, accurate near zero.", "[1e-10, 1]")
log = _library("log", "The natural logarithm.", "[1, 2, 0]", holomorphic=True)
log2 = _library("log2", "The logarithm to base 2.", "[8, 0.5]")
log10 = _library("log10", "The logarithm to base 10.", "[1, 100]")
log1p = _library("log1p", "`log(1 + x)`, accurate near zero.", "[1e-10, -1]")
sin = _library("sin", "The sine of an angle in radians.", "[0, 1]")
cos = _library("cos", "The cosine of an angle in radians.", "[0, 1]")
tan = _library("tan", "The tangent of an angle in radians.", "[0, 1]")
asin = _library("asin", "The inverse sine.", "[0, 1, 2]", "arcsin")
acos = _library("acos", "The inverse cosine.", "[0, 1]", "arccos")
atan = _library("atan", "The inverse tangent.", "[0, 1, inf]", "arctan")
sinh = _library("sinh", "The hyperbolic sine.", "[0, 1]")
cosh = _library("cosh", "The hyperbolic cosine.", "[0, 1]")
tanh = _library("tanh", "The hyperbolic tangent.", "[0, 1, 10]")
asinh = _library("asinh", "The inverse hyperbolic sine.", "[0, 1]", "arcsinh")
acosh = _library("acosh", "The inverse hyperbolic cosine.", "[1, 2]", "arccosh")
atanh = _library("atanh", "The inverse hyperbolic tangent.", "[0.5, 1]", "arctanh")


sqrt.defvjp(lambda dy, y, x: dy / (2 * y))
exp.defvjp(lambda dy, y, x: dy * y)
exp2.defvjp(lambda dy, y, x: dy * (y * math.log(2)))
expm1.defvjp(lambda dy, y, x: dy * exp(x))
log.defvjp(lambda dy, y, x: dy / x)
log2.defvjp(lambda dy, y, x: dy / math.log(2) / x)
log10.defvjp(lambda dy, y, x: dy / math.log(10) / x)
log1p.defvjp(lambda dy, y, x: dy / (1 + x))
sin.defvjp(lambda dy, y, x: dy * cos(x))
cos.defvjp(lambda dy, y, x: -dy * sin(x))
tan.defvjp(lambda dy, y, x: dy * (1 + y * y))
asin.defvjp(lambda dy, y, x: dy * ops.rsqrt((1 - x) * (1 + x)))
acos.defvjp(lambda dy, y, x: -dy * ops.rsqrt((1 - x) * (1 + x)))
atan.defvjp(lambda dy, y, x: dy / ops.hypot(x, 1) / ops.hypot(x, 1))
sinh.defvjp(lambda dy, y, x: dy * cosh(x))
cosh.defvjp(lambda dy, y, x: dy * sinh(x))
# `1 - y * y` would cancel to nothing in the tails.
tanh.defvjp(lambda dy, y, x: dy * (4 * ops.sigmoid(2 * x) * ops.sigmoid(-2 * x)))
asinh.defvjp(lambda dy, y, x: dy / ops.hypot(x, 1))
acosh.defvjp(lambda dy, y, x: dy * ops.rsqrt(x - 1) * ops.rsqrt(x + 1))
atanh.defvjp(lambda dy, y, x: dy / ((1 - x) * (1 + x)))


@known_as("abs", onnx="Abs")
@op(
    "elementwise",
    "abs(i8([-3, -128]))",
    "absolute",
    rule=PROMOTED,
    on_numbers=operator.abs,
    takes_complex=True,
)
def abs_(x: Node) -> Node:
    """The magnitude. The lowest integer wraps to itself."""
    if x.dtype.is_complex:
        return modulus(x)
    return abs(x) if x.dtype.is_float else maximum(x, -x) if x.dtype.kind == "int" else x


@abs_.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        return dy * ops.where(y == 0, 0, x / ops.where(y == 0, 1, y))
    return dy * ops.where(x != x, 0, ops.sign(x))


@known_as("sign", onnx="Sign")
@op(
    "elementwise",
    "sign(f32([-2, 0, 3, nan]))",
    rule=PROMOTED,
    on_numbers=on_integers(lambda x: (x > 0) - (x < 0)),
)
def sign(x: Node) -> Node:
    """-1, 0 or 1, and NaN for NaN."""
    if x.dtype is bool_:
        return x
    signs = (x > 0).convert(x.dtype) - (x < 0).convert(x.dtype)
    return select(x.ne(x), x, signs) if x.dtype.is_float else signs


sign.defvjp(flat)


@known_as("square")
@op(
    "elementwise",
    "square(f16([3, 256]))",
    rule=COUNTING,
    on_numbers=as_in_python(lambda x: x * x),
    never_zero=True,
    holomorphic=True,
)
def square(x: Node) -> Node:
    """`x * x`."""
    return x * x


square.defvjp(lambda dy, y, x: 2 * (dy * x))


@known_as("reciprocal", onnx="Reciprocal")
@op("elementwise", "reciprocal(f32([4, -0.0]))", rule=FLOATING, never_zero=True, holomorphic=True)
def reciprocal(x: Node) -> Node:
    """`1 / x`, always a float."""
    return 1 / x


reciprocal.defvjp(lambda dy, y, x: -dy * y * y)


@known_as("rsqrt", numpy="", jax="lax.rsqrt")
@op("elementwise", "rsqrt(bf16([4, 2, 0]))", rule=PRECISE)
def rsqrt(x: Node) -> Node:
    """`1 / sqrt(x)`."""
    return 1 / apply("sqrt", x)


rsqrt.defvjp(lambda dy, y, x: -0.5 * dy * y * y * y)


@known_as("atan2", numpy="arctan2")
@op("elementwise", "atan2(f16([1, 0]), -1)", "arctan2", rule=PRECISE)
def atan2(y: Node, x: Node) -> Node:
    """The angle of the point (x, y), from -pi to pi."""
    return apply("arctan2", y, x)


@atan2.defvjp
def _(dy: Tensor, angle: Tensor, y: Any, x: Any) -> tuple[Tensor, Tensor]:
    radius = hypot(y, x)
    radius = ops.where(radius == 0, 1, radius)
    return dy * (x / radius / radius), -dy * (y / radius / radius)


@known_as("hypot")
@op("elementwise", "hypot(f16([3, 300]), [4, 400])", rule=PRECISE)
def hypot(a: Node, b: Node) -> Node:
    """`sqrt(a*a + b*b)` without overflow on the way."""
    return apply("hypot", a, b)


hypot.defvjp(lambda dy, y, a, b: (dy * (a / y), dy * (b / y)))


@known_as("logaddexp")
@op("elementwise", "logaddexp(f16([0, 1000]), [0, 1000])", rule=PRECISE)
def logaddexp(a: Node, b: Node) -> Node:
    """`log(exp(a) + exp(b))` without overflow on the way."""
    return apply("logaddexp", a, b)


logaddexp.defvjp(lambda dy, y, a, b: (dy * ops.sigmoid(a - b), dy * ops.sigmoid(b - a)))


@known_as("erf", onnx="Erf", numpy="", jax="special.erf")
@op("elementwise", "erf(f32([0, 1, -3]))")
def erf(x: Operand) -> Node:
    """The error function."""
    return error_function.rounded(error_function.erf, x)


erf.defvjp(lambda dy, y, x: dy * (2 / math.sqrt(math.pi) * exp(-x * x)))


@known_as("erfc", numpy="", jax="special.erfc")
@op("elementwise", "erfc(f32([0, 1, 9]))")
def erfc(x: Operand) -> Node:
    """`1 - erf(x)`, accurate in its tail."""
    return error_function.rounded(error_function.erfc, x)


erfc.defvjp(lambda dy, y, x: dy * (-2 / math.sqrt(math.pi) * exp(-x * x)))
