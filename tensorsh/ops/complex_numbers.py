"""Complex numbers"""

from __future__ import annotations

from typing import Any

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.complexes import accuracy_for, conjugate, join, library, parts
from tensorsh.compiler.constants import number
from tensorsh.compiler.promotion import Operand, as_node, float_dtype
from tensorsh.compiler.rules import PRECISE
from tensorsh.core.dtypes import complex_of, f64
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, apply


@known_as("complex", numpy="real + imag * 1j", jax="lax.complex")
@op("elementwise", "complex(f32([1, 0]), [2, -1])")
def complex_(real: Operand, imag: Operand) -> Node:
    """`real + imag * 1j`, exactly. f64 parts give c128, and narrower floats give c64."""
    part = complex_of(float_dtype(real, imag)).part
    return join(as_node(real, part), as_node(imag, part))


complex_.defvjp(lambda dy, y, *parts: (dy.real, dy.imag))


@known_as("polar", numpy="")
@op("elementwise", "polar(f32([1, 2]), pi / 2)")
def polar(abs: Operand, angle: Operand) -> Node:
    """`abs * exp(angle * 1j)`, with each part rounded once."""
    dtype = complex_of(float_dtype(abs, angle))
    size, turn = PRECISE.enter(dtype.part, abs, angle)
    cosine, sine = (library(wave, accuracy_for(dtype), turn) for wave in ("cos", "sin"))
    return cast(join(size * cosine, size * sine), dtype)


@polar.defvjp
def _(dy: Tensor, y: Tensor, size: Any, turn: Any) -> tuple[Tensor, Tensor]:
    along = dy * conj(polar(ops.ones_like(real(y)), turn))
    return real(along), imag(along) * size


@known_as("real")
@op("elementwise", "real(c64([1+2j, 3j]))", takes_complex=True)
def real(x: Operand) -> Node:
    """The real part, also as `x.real`."""
    return parts(as_node(x))[0]


real.defvjp(lambda dy, y, x: dy)


@known_as("imag if x.dtype.is_complex")
@op("elementwise", "imag(c64([1+2j, 3j]))", takes_complex=True)
def imag(x: Operand) -> Node:
    """The imaginary part, also as `x.imag`. That of a real tensor is zero."""
    x = as_node(x)
    return parts(x)[1] if x.dtype.is_complex else views.fill(number(0, x.dtype), x.shape)


imag.defvjp(lambda dy, y, x: complex_(0, dy))


@known_as("conj", torch="conj_physical")
@op("elementwise", "conj(c64([1+2j, 3j]))", "conjugate", takes_complex=True)
def conj(x: Operand) -> Node:
    """The complex conjugate. A real tensor stays as it is."""
    return conjugate(as_node(x))


conj.defvjp(lambda dy, y, x: conj(dy))


@known_as("angle")
@op("elementwise", "angle(c64([1j, -1]))", takes_complex=True)
def angle(x: Operand) -> Node:
    """The angle from the positive real axis, from -pi to pi."""
    dtype = float_dtype(x).part
    a, b = parts(as_node(x, complex_of(dtype if isinstance(x, Node) else f64)))
    return cast(PRECISE.around(lambda b, a: apply("arctan2", b, a))(b, a), dtype)


@angle.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        return ops.zeros_like(dy)
    return ops.where(x == 0, 0, complex_(0, dy) / conj(ops.where(x == 0, 1, x)))
