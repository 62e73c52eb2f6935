"""Distinct values, whose number depends on the data."""

from __future__ import annotations

from typing import Any

from tensorsh.core.dtypes import i64
from tensorsh.ir.tensor import Tensor
from tensorsh.ops.axes import check_axis
from tensorsh.ops.order import starts_run
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host


@host("unique(i32([3, 1, 3, 2]), return_counts=True)")
def unique(
    context: Context,
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    """The distinct values in order and, if asked, their first places, inverse and counts.

    With `axis`, they are the distinct slices along it.
    """
    if axis is not None:
        ranks = _slice_ranks(context, x, check_axis(axis, x.shape))
        _, places, *more = unique.function(context, ranks, True, return_inverse, return_counts)
        found = (context.apply("take", x, places, axis), *[places] * return_index, *more)
        return found if len(found) > 1 else found[0]
    call, flat = context.apply, context.apply("flatten", x)
    order = call("argsort", flat) if return_index or return_inverse else None
    ordered = call("sort", flat) if order is None else call("take", flat, order)
    first = context.call(starts_run, ordered)
    (starts,) = call("nonzero", first)
    results = [call("take", ordered, starts)]
    if return_index:
        results.append(call("take", order, starts))
    if return_inverse:
        ranks = call("subtract", call("cumsum", first), 1)
        results.append(call("reshape", context.updated(ranks, order, ranks), x.shape))
    if return_counts:
        edges = call("concatenate", [starts, [flat.size]])
        ends = context.index(edges, slice(1, None))
        results.append(call("subtract", ends, starts))
    return results[0] if len(results) == 1 else tuple(results)


def _slice_ranks(context: Context, x: Tensor, axis: int) -> Tensor:
    """Integers in the order of the slices. Each round ranks pairs of neighbouring ranks as one."""
    call, count = context.apply, x.shape[axis]
    keys = call("transpose", x, (axis, *(k for k in range(x.ndim) if k != axis)))
    keys = call("reshape", keys, (count, -1)) if x.size else call("zeros", (count, 1), i64)
    while True:
        distinct, keys = unique.function(context, keys, return_inverse=True)
        if keys.shape[1] == 1:
            return context.tensor(call("flatten", keys))
        even = call("pad", keys, ((0, 0), (0, keys.shape[1] % 2)))
        keys = call("matmul", call("reshape", even, (count, -1, 2)), [distinct.size, 1])
