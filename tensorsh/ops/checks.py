"""Checks"""

from __future__ import annotations

import math

from tensorsh.compiler.constants import WeakScalars, number
from tensorsh.compiler.promotion import Operand, as_node
from tensorsh.core.dtypes import DType, f64
from tensorsh.ir.op import known_as, op
from tensorsh.kernels.node import Node, broadcast_shapes
from tensorsh.ops.distance import Pair, own_dtype
from tensorsh.ops.reductions import all_


@known_as("isclose(a, b, rtol, atol, equal_nan)")
@op("elementwise", "isclose(f32([1, 1]), [1.000001, 1.1])")
def isclose(
    a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Node:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, computed in f64."""
    broadcast_shapes(a.shape, b.shape)
    x, y = as_node(a, f64), as_node(b, f64)
    near = abs(x - y) <= number(atol, f64) + number(rtol, f64) * abs(y)
    close = x.eq(y) | (near & (abs(y) < math.inf) & (abs(x) < math.inf))
    return close | (x.ne(x) & y.ne(y)) if equal_nan else close


@known_as("allclose(a, b, rtol, atol, equal_nan)", mindspore="")
@op("reduction", "allclose(f32([1, 2]), [1.000001, 2])")
def allclose(
    a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Node:
    """Whether every pair is close, by the rule of `isclose`."""
    return all_.function(isclose.function(a, b, rtol, atol, equal_nan))


@op("elementwise", "ulp(f16([0.1, 1]), [0.1, 1.001])", bound_to_dtype=True)
def ulp(got: Operand, want: Operand, dtype: DType | None = None) -> Node:
    """The error of each element in f64, in units of the spacing of `got`'s dtype at `want`.

    `dtype` chooses another spacing. A NaN or an inf on one side alone is an infinite error, unless
    `want` itself rounds to it.
    """
    a, b = (x.node(own_dtype(x)) if isinstance(x, WeakScalars) else x for x in (got, want))
    typed = [x.dtype for x in (got, want) if isinstance(x, Node)]
    floats = [x.dtype for x in (a, b) if x.dtype.is_float]
    return Pair(a, b).ulps(dtype or (*typed, *floats, a.dtype)[0])
