"""Builders of exact sums, whose bits depend on no order of additions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast, widen
from tensorsh.compiler.constants import number
from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType, f8e8m0, f32, f64, i64
from tensorsh.kernels.node import Node, literal
from tensorsh.kernels.program import row_shape
from tensorsh.kernels.summation.bits import F64_PRECISION, precision_for


def exact_sum(x: Node, axes: Sequence[int], dtype: DType, divisor: Node | None = None) -> Node:
    """The sum over `axes`, which stay with size 1, rounded once to `dtype`.

    It is divided first by any `divisor`: an f64 whole number for each row, up to the row's length.
    """
    return cast(_sum(x, axes, precision_for(dtype), divisor), dtype)


def exact_mean(x: Node, axes: Sequence[int], dtype: DType) -> Node:
    return exact_sum(x, axes, dtype, number(math.prod(x.shape[axis] for axis in axes), f64))


def inner_sum(x: Node, axes: Sequence[int], dtype: DType) -> Node:
    """A sum on the way to a result of `dtype`: an f64, rounded with bits to spare for that.

    The fewer bits a sum keeps, the faster its rounding is settled.
    """
    precision = {f64: F64_PRECISION, f32: 32}.get(dtype, 26) if dtype.is_float else F64_PRECISION
    return _sum(x, axes, precision, None)


def exact_cumsum(x: Node, axis: int, dtype: DType) -> Node:
    """The running sums of `x`, which is cast to the float `dtype` first."""
    x = cast(x, dtype)
    if not x.size or x.shape[axis] == 1:
        return cast(widen(x) + 0, dtype)
    return Node("exact_cumsum", (x,), dtype, x.shape, axis)


def _sum(x: Node, axes: Sequence[int], precision: int, divisor: Node | None) -> Node:
    shape = row_shape(x.shape, axes)
    if not x.size or shape == x.shape:  # Nothing is added.
        total = views.reduce("sum", cast(x, f64), axes)
        return total / divisor if divisor else total
    args = (_term(x), literal(precision, i64), *([divisor] if divisor else []))
    return Node("exact_sum", args, f64, shape, tuple(sorted(k for k in axes if x.shape[k] != 1)))


def _term(x: Node) -> Node:
    if x.dtype.is_float:
        return widen(x) if x.dtype is f8e8m0 else x
    return cast(x, f32 if dtypes.holds(f32, x.dtype) else f64)
