"""Work on the bits of floats that both ways of summing need."""

from __future__ import annotations

from tensorsh.core.dtypes import DType, f32, f64, i64, u64
from tensorsh.kernels.node import Node
from tensorsh.kernels.summation.space import fold

F64_PRECISION = f64.fraction_bits + 1


def widened(x: Node) -> Node:
    return x.convert(f32) if x.dtype.is_narrow else x


# Magnitudes are in the order of their bits, and integers compare faster than floats with NaN do.
def largest(magnitude: Node) -> Node:
    """Each row's largest magnitude, as f64. NaN wins."""
    return fold("max", magnitude.bits).bitcast(magnitude.dtype).convert(f64)


def smallest_nonzero(magnitude: Node) -> Node:
    """Each row's smallest non-zero magnitude, as f64, or 0 if there is none."""
    return (fold("min", magnitude.bits - 1) + 1).bitcast(magnitude.dtype).convert(f64)


def grain(magnitude: Node) -> Node:
    """For each row, at least half of the value of the lowest bit set in any element, and at most
    all of it. Every partial sum is a multiple of that bit."""
    without_lowest = (magnitude.bits & (magnitude.bits - 1)).bitcast(magnitude.dtype)
    return smallest_nonzero(magnitude - without_lowest)


def exponent_field(magnitude: Node) -> Node:
    """The biased exponent of an f64, as i64."""
    return (magnitude.bits >> f64.fraction_bits).bitcast(i64)


def power_of_two(exponent: Node) -> Node:
    """The f64 for an i64 exponent in the normal range."""
    return ((exponent + f64.bias).bitcast(u64) << f64.fraction_bits).bitcast(f64)


def to_odd(x: Node, precision: int) -> Node:
    """A normal f64 cut to `precision` bits, the last of which is set if anything is lost."""
    dropped = (1 << (F64_PRECISION - precision)) - 1
    return ((x.bits | ((x.bits & dropped) + dropped)) & (2**64 - 1 - dropped)).bitcast(f64)


def precision_for(dtype: DType) -> int:
    """A value rounded to odd with two more bits than a dtype has still rounds to it correctly."""
    return min(dtype.fraction_bits + 3, F64_PRECISION) if dtype.is_float else F64_PRECISION
