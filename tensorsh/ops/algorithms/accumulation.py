"""A sum and a matrix product as primitives, in any arithmetic. Ops that add up build on these."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorsh.compiler import sums, views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.complexes import join, parts, partwise
from tensorsh.compiler.constants import number
from tensorsh.compiler.guards import checked
from tensorsh.core.arithmetic import EXACT, NATIVE, Arithmetic
from tensorsh.core.dtypes import DType, bool_, f32, f64, holds, i32, i64, u64
from tensorsh.core.tensor_cores import unit_for
from tensorsh.ir.routines import Launcher, routine
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.device import Array
from tensorsh.kernels.matmul import emulated
from tensorsh.kernels.matmul.runner import Runner, Typed
from tensorsh.kernels.node import Node, broadcast_shapes
from tensorsh.kernels.program import row_shape

_EXACT_F64_TERMS = 1 << 20  # So many products of 16-bit integers add up exactly in f64.


def working_dtype(dtype: DType) -> DType:
    """What BLAS would compute a result of this dtype in."""
    return f32 if dtype is bool_ or dtype.is_narrow else dtype


def is_exact(dtype: DType, arithmetic: Arithmetic) -> bool:
    """Whether a float product with this result is the exact value, rounded once."""
    return dtype.is_float and dtype is not f64 and arithmetic.name == "exact"


def matrix_product(
    a: Node, b: Node, dtype: DType, arithmetic: Arithmetic, addend: Node | None = None
) -> Node:
    """Batched, and rounded to `dtype`. The operands are floats if it is one, and else are not.

    The sum starts from any `addend`, which broadcasts to the result.
    """
    if dtype.is_complex:
        return _complex_product(a, b, dtype, arithmetic, addend)
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if dtype.is_float and arithmetic.card:
        unit_for(arithmetic.card, a.dtype, b.dtype, arithmetic.accumulate)
    if not a.size or not b.size:
        return views.fill(cast(addend, dtype) if addend else number(0, dtype), shape)
    if dtype.is_float and arithmetic.is_emulated:
        total = arithmetic.total_dtype
        if arithmetic.accumulate is not f64:
            a, b = (cast(x, f32) if x.dtype is f64 else x for x in (a, b))
        start = cast(addend, total) if addend else number(0, total)
        return cast(Node("matmul", (a, b, start), total, shape, arithmetic), dtype)
    if is_exact(dtype, arithmetic):
        args = (a, b, cast(addend, f32)) if addend else (a, b)
        product = Node("matmul", args, dtype, shape, EXACT)
        if dtype.has_nan:
            return product
        wide = Node("matmul", args, f32, shape, EXACT)
        return checked(product, wide.ne(wide), f"this product is NaN, and {dtype} has no NaN")
    total = working_dtype(dtype)
    small = max(a.dtype.bits, b.dtype.bits) <= 16 and a.shape[-1] <= _EXACT_F64_TERMS
    if dtype.is_integer and small:  # BLAS has no integers.
        product = Node("matmul", (cast(a, f64), cast(b, f64)), f64, shape, NATIVE).convert(i64)
    else:
        inner = i32 if total.is_integer and total.bits < 32 else total
        # The primitive widens floats itself, as it reads them.
        a, b = (x if x.dtype.is_float and holds(inner, x.dtype) else cast(x, inner) for x in (a, b))
        is_last_step = inner is f32 and dtype.is_float and dtype.has_inf and not addend
        product = Node("matmul", (a, b), dtype if is_last_step else inner, shape, NATIVE)
    return cast(product + cast(addend, product.dtype) if addend else product, dtype)


def _complex_product(
    a: Node, b: Node, dtype: DType, arithmetic: Arithmetic, addend: Node | None
) -> Node:
    """Each part is one real product with twice the terms, so it is rounded as that is."""
    (p, q), (r, s) = parts(cast(a, dtype)), parts(cast(b, dtype))
    left = views.concatenate([p, q], a.ndim - 1)
    rights = (views.concatenate(halves, b.ndim - 2) for halves in ([r, -s], [s, r]))
    starts = parts(cast(addend, dtype)) if addend else (None, None)
    pairs = zip(rights, starts, strict=True)
    return join(*(matrix_product(left, x, dtype.part, arithmetic, start) for x, start in pairs))


def summed(
    x: Node, axes: Sequence[int], dtype: DType, arithmetic: Arithmetic, divisor: Node | None = None
) -> Node:
    """The sum over `axes`, which stay with size 1, over any f64 `divisor` of whole numbers."""
    if dtype.is_complex or x.dtype.is_complex:
        terms = x if x.dtype.is_complex and dtype.is_complex else cast(x, dtype)
        return partwise(lambda part: summed(part, axes, dtype.part, arithmetic, divisor), terms)
    if not dtype.is_float and not x.dtype.is_float and not divisor:
        return cast(views.reduce("sum", cast(x, u64 if dtype.kind == "uint" else i64), axes), dtype)
    if _sums_exactly(arithmetic):
        return sums.exact_sum(x, axes, dtype, divisor)
    if arithmetic.is_emulated:
        total = _as_product(x, axes, arithmetic)
    else:
        total = views.reduce("sum", cast(x, f64 if f64 in (x.dtype, dtype) else f32), axes)
    return cast(cast(total, f64) / divisor if divisor else total, dtype)


def running_sums(x: Node, axis: int, dtype: DType, arithmetic: Arithmetic) -> Node:
    """The prefix sums of floats. Each feeds the next, so an emulated order can only be serial."""
    if _sums_exactly(arithmetic) or not x.size:
        return sums.exact_cumsum(x, axis, dtype)
    if not arithmetic.is_emulated:
        return cast(Node("cumsum", (cast(x, f64),), f64, x.shape, axis), dtype)
    rows = views.move_axis(cast(x, arithmetic.accumulate), axis, x.ndim - 1)
    totals = routine(_serial_sums, [rows], rows.dtype, rows.shape, arithmetic)
    return views.move_axis(cast(totals, dtype), x.ndim - 1, axis)


def _sums_exactly(arithmetic: Arithmetic) -> bool:
    """A plain sum does not use a card's matrix unit, so it stays exact."""
    return arithmetic.name == "exact" or arithmetic.card is not None


def _as_product(x: Node, axes: Sequence[int], arithmetic: Arithmetic) -> Node:
    """An emulated sum is a product with ones."""
    terms, shape = math.prod(x.shape[axis] for axis in axes), row_shape(x.shape, axes)
    order = [*(axis for axis in range(x.ndim) if axis not in axes), *sorted(axes)]
    x = views.transpose(cast(x, arithmetic.accumulate), order)
    rows = views.reshape(x, (math.prod(shape), terms))
    ones = views.broadcast(number(1, f32), (terms, 1))
    return views.reshape(matrix_product(rows, ones, arithmetic.total_dtype, arithmetic), shape)


def _serial_sums(launcher: Launcher, x: Tensor, arithmetic: Arithmetic) -> Array:
    return emulated.running_sums(Runner(*launcher), Typed(x.array, x.dtype), arithmetic)
