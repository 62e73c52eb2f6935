"""Every cast, as primitives that have no edge cases left."""

from __future__ import annotations

import math

from tensorsh.compiler.complexes import TAKE_A_PART, from_real, partwise
from tensorsh.compiler.guards import checked
from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, bool_, f32, f64
from tensorsh.core.errors import TensorshError
from tensorsh.kernels import rounding
from tensorsh.kernels.node import Node, maximum, minimum, select
from tensorsh.kernels.rounding import Mode


def cast(x: Node, dtype: DType, saturate: bool = False, mode: Mode | Node | None = None) -> Node:
    """By default, a float result is rounded to nearest even, and an integer one toward zero."""
    if x.dtype is dtype and not saturate:
        return x
    x = widen(x)
    if dtype is bool_:
        return x if x.dtype is bool_ else x.ne(0)
    if dtype.is_complex:
        rounded = partwise(lambda part: cast(part, dtype.part, saturate, mode), x)
        return rounded if x.dtype.is_complex else from_real(rounded)
    if x.dtype.is_complex:
        raise drops_imaginary_part(dtype)
    if dtype.is_float:
        return _to_float(x, dtype, saturate, None if mode == "even" else mode)
    if x.dtype.is_float:
        return _float_to_integer(rounding.round_to_integer(x, mode) if mode else x, dtype)
    if saturate and x.dtype is not bool_:
        x = clamp(x, max(dtype.min, x.dtype.min), min(dtype.max, x.dtype.max))
    return x.convert(dtype)


def drops_imaginary_part(dtype: DType) -> TensorshError:
    return TensorshError(f"{dtype} cannot hold a complex number", TAKE_A_PART)


def widen(x: Node) -> Node:
    """A narrow float as the f32 that equals it; any other node as it is."""
    return x.convert(f32) if x.dtype.is_narrow else x


def clamp(x: Node, low: float, high: float) -> Node:
    return minimum(maximum(x, low), high)


def _to_float(x: Node, dtype: DType, saturate: bool, mode: Mode | Node | None) -> Node:
    if mode and dtype is f64 and not dtypes.holds(f64, x.dtype):
        return rounding.round_integer_to_f64(x, mode)
    if not (dtype.is_narrow or mode or (saturate and x.dtype.is_float)):
        return x.convert(dtype)
    if not x.dtype.is_float:
        x = x.convert(f32) if dtypes.holds(f32, x.dtype) else _odd_f64(x)
    if saturate:
        x = clamp(x, max(dtype.min, x.dtype.min), min(dtype.max, x.dtype.max))
    if not dtype.has_nan:
        x = checked(x, x.ne(x), f"{dtype} has no NaN", "replace NaN first, with `nan_to_num`")
    if mode and not dtypes.holds(dtype, x.dtype):
        x = rounding.round_to(x, dtype, mode)
    return x.convert(dtype)


# Rounding to odd, that is toward zero with the last bit set if anything was lost, keeps all that
# a later rounding to fewer bits needs. So two steps still round once.
def _odd_f64(x: Node) -> Node:
    if x.dtype.is_integer and x.dtype.bits == 64:
        large = x >= 1 << 53 if x.dtype.kind == "uint" else (x >= 1 << 53) | (x <= -(1 << 53))
        low = x & 0x7FF
        x = select(large & low.ne(0), (x ^ low) | 0x800, x)
    return x.convert(f64)


def _float_to_integer(x: Node, dtype: DType) -> Node:
    too_high, too_low = x >= math.ldexp(1, dtype.bits - (dtype.kind == "int")), x < dtype.min
    in_range = select(too_high | too_low | x.ne(x), 0, x).convert(dtype)
    return select(too_high, dtype.max, select(too_low, dtype.min, in_range))
