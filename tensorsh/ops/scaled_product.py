"""The product of many floats, which overflows or vanishes only if the exact one does.

Any order of plain multiplications can meet inf * 0 on the way, and devices and modes each have
their own. So exponents are added as integers, and significands are multiplied a few at a time.
"""

from __future__ import annotations

import math

from tensorsh.compiler import views
from tensorsh.compiler.casts import clamp
from tensorsh.core.dtypes import f64, i64, u64
from tensorsh.kernels.node import Node, Shape, select
from tensorsh.kernels.program import row_shape

_RUN = 1000  # So many significands, each under 2, cannot overflow.
_FRACTION = (1 << f64.fraction_bits) - 1


def product(x: Node, axes: Shape) -> Node:
    """Of f64 values, with the axes kept."""
    if not x.size:
        return views.reduce("prod", x, axes)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    length = math.prod(x.shape[axis] for axis in axes)
    rows = views.reshape(views.transpose(x, [*kept, *axes]), (x.size // length, length))
    rows, exponents = _split(rows)
    total = views.reduce("sum", exponents, [1])
    while rows.shape[1] > 1:
        rows, exponents = _split(_products_of_runs(rows))
        total += views.reduce("sum", exponents, [1])
    # Two halves reach every exponent, and only the second can round.
    total = clamp(total, -2 * (f64.bias - 1), 2 * f64.bias)
    result = rows * _power_of_two(total >> 1) * _power_of_two(total - (total >> 1))
    return views.reshape(result, row_shape(x.shape, axes))


def _split(x: Node) -> tuple[Node, Node]:
    """Significands and exponents. Zero, inf and NaN are their own significands."""
    tiny = abs(x) < f64.smallest_normal
    bits = select(tiny, x * 2.0**64, x).bits
    exponent = ((bits >> f64.fraction_bits) & 0x7FF).convert(i64) - f64.bias
    significand = (bits & (f64.sign_mask | _FRACTION)) | (f64.bias << f64.fraction_bits)
    ordinary = x.ne(0) & (abs(x) < math.inf)
    return select(ordinary, significand.bitcast(f64), x), select(tiny, exponent - 64, exponent)


def _products_of_runs(rows: Node) -> Node:
    count, length = rows.shape
    runs, whole = length // _RUN, length - length % _RUN
    parts = []
    if runs:
        first = views.reshape(views.along(rows, 1, slice(whole)), (count, runs, _RUN))
        parts.append(views.reshape(views.reduce("prod", first, [2]), (count, runs)))
    if whole < length:
        parts.append(views.reduce("prod", views.along(rows, 1, slice(whole, None)), [1]))
    return views.concatenate(parts, 1) if len(parts) > 1 else parts[0]


def _power_of_two(exponent: Node) -> Node:
    return ((exponent + f64.bias).bitcast(u64) << f64.fraction_bits).bitcast(f64)
