"""Checks"""

from __future__ import annotations

from tensorsh.compiler.complexes import is_finite, modulus
from tensorsh.compiler.constants import WeakScalars, number
from tensorsh.compiler.promotion import Operand, as_node, is_complex
from tensorsh.core.dtypes import DType, c128, f64
from tensorsh.ir.op import known_as, op
from tensorsh.kernels.node import Node, broadcast_shapes
from tensorsh.ops.distance import own_dtype, paired
from tensorsh.ops.reductions import all_


@known_as("isclose(a, b, rtol, atol, equal_nan)")
@op("elementwise", "isclose(f32([1, 1]), [1.000001, 1.1])", takes_complex=True)
def isclose(
    a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Node:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, computed in f64."""
    broadcast_shapes(a.shape, b.shape)
    wide, size = (c128, modulus) if is_complex(a) or is_complex(b) else (f64, abs)
    x, y = as_node(a, wide), as_node(b, wide)
    near = size(x - y) <= number(atol, f64) + number(rtol, f64) * size(y)
    close = x.eq(y) | (near & is_finite(y) & is_finite(x))
    return close | (x.ne(x) & y.ne(y)) if equal_nan else close


@known_as("allclose(a, b, rtol, atol, equal_nan)", mindspore="")
@op("reduction", "allclose(f32([1, 2]), [1.000001, 2])", takes_complex=True)
def allclose(
    a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Node:
    """Whether every pair is close, by the rule of `isclose`."""
    return all_.function(isclose.function(a, b, rtol, atol, equal_nan))


@op("elementwise", "ulp(f16([0.1, 1]), [0.1, 1.001])", bound_to_dtype=True, takes_complex=True)
def ulp(got: Operand, want: Operand, dtype: DType | None = None) -> Node:
    """The error of each element in f64, in units of the spacing of `got`'s dtype at `want`.

    `dtype` chooses another spacing. A NaN or an inf on one side alone is an infinite error, unless
    `want` itself rounds to it.
    """
    a, b = (x.node(own_dtype(x)) if isinstance(x, WeakScalars) else x for x in (got, want))
    typed = [x.dtype for x in (got, want) if isinstance(x, Node)]
    floats = [x.dtype for x in (a, b) if x.dtype.is_inexact]
    return paired(a, b).ulps(dtype or (*typed, *floats, a.dtype)[0])
