"""The product of many floats, which overflows or vanishes only if the exact one does.

Exponents are added as integers, and significands are multiplied a few at a time, in a tree that
only the length decides. So no device, mode or layout changes a bit.
"""

from __future__ import annotations

import math
from functools import reduce
from operator import mul

from tensorsh.compiler import views
from tensorsh.compiler.casts import clamp
from tensorsh.core.dim import Dim
from tensorsh.core.dtypes import f64, i64
from tensorsh.kernels.node import Node, Shape, select
from tensorsh.kernels.program import row_shape
from tensorsh.kernels.summation.bits import power_of_two

_FAN_IN = 16
_FRACTION = (1 << f64.fraction_bits) - 1


def product(x: Node, axes: Shape) -> Node:
    """The product of f64 values over `axes`, which stay with size 1."""
    if isinstance(x.size, Dim) or not x.size:  # No tree of fixed depth fits a dynamic length.
        return views.reduce("prod", x, axes)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    length = math.prod(x.shape[axis] for axis in axes)
    rows = views.reshape(views.transpose(x, [*kept, *axes]), (x.size // length, length))
    rows, exponents = split(rows)
    total = views.reduce("sum", exponents, [1])
    while rows.shape[1] > 1:
        rows, exponents = split(_multiplied(rows))
        total += views.reduce("sum", exponents, [1])
    return views.reshape(joined(rows, total), row_shape(x.shape, axes))


def joined(significand: Node, exponent: Node) -> Node:
    # Two halves reach every exponent, and only the second can round.
    total = clamp(exponent, -2 * (f64.bias - 1), 2 * f64.bias)
    return significand * power_of_two(total >> 1) * power_of_two(total - (total >> 1))


def split(x: Node) -> tuple[Node, Node]:
    """Significands and exponents. Zero, inf and NaN are their own significands."""
    tiny = abs(x) < f64.smallest_normal
    bits = select(tiny, x * 2.0**64, x).bits
    exponent = ((bits >> f64.fraction_bits) & 0x7FF).convert(i64) - f64.bias
    significand = (bits & (f64.sign_mask | _FRACTION)) | (f64.bias << f64.fraction_bits)
    ordinary = x.ne(0) & (abs(x) < math.inf)
    return select(ordinary, significand.bitcast(f64), x), select(tiny, exponent - 64, exponent)


def _multiplied(rows: Node) -> Node:
    """One level of the tree: the product of equal parts of each row, and what is left over."""
    length = rows.shape[1]
    count = min(length, _FAN_IN)
    side = length // count
    parts = [views.along(rows, 1, slice(k * side, (k + 1) * side)) for k in range(count)]
    products = reduce(mul, parts)
    if count * side == length:
        return products
    return views.concatenate([products, views.along(rows, 1, slice(count * side, None))], 1)
