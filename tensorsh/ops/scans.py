"""Scans and searches"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast, widen
from tensorsh.compiler.constants import number
from tensorsh.compiler.promotion import Operand, as_node, result_dtype
from tensorsh.core.dtypes import DType, bool_, f64, i64, u8
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, minimum, select
from tensorsh.ops.algorithms import scaled_product
from tensorsh.ops.axes import flat_unless
from tensorsh.ops.indexing import pick
from tensorsh.ops.reductions import accumulator_dtype

State = Sequence[Node]


def _scan(combine: Callable[[State, State], State], state: State, axis: int) -> State:
    """Every prefix, folded by an associative function. Neighbours are paired, the pairs scanned,
    and the rest filled in: twice the work of a loop, in an order that only the length decides."""
    length = state[0].shape[axis]
    if length < 2:
        return state

    def part(parts: State, *bounds: int | None) -> State:
        return [views.along(x, axis, slice(*bounds)) for x in parts]

    odd = _scan(combine, combine(part(state, 0, length - 1, 2), part(state, 1, None, 2)), axis)
    even = combine(part(odd, (length - 1) // 2), part(state, 2, None, 2))
    steps = views.positions((length,))
    places = (steps >> 1) + (steps & 1) * number((length + 1) // 2, i64)
    joined = (
        views.concatenate(parts, axis) for parts in zip(part(state, 1), even, odd, strict=True)
    )
    return [
        views.move_axis(views.gather(views.move_axis(x, axis, 0), places), 0, axis) for x in joined
    ]


@known_as("cumprod(x, axis) if axis is not None")
@op("opaque", "cumprod(f32([1e30, 1e30, 1e-30]))")
def cumprod(x: Node, axis: int | None = None, dtype: DType | None = None) -> Node:
    """The running product. As in `prod`, floats multiply in f64 with no overflow on the way."""
    x, axis = flat_unless(axis, cast(x, dtype or x.dtype))
    if not x.dtype.is_float:
        wide = cast(x, accumulator_dtype(x.dtype))
        return cast(_scan(lambda a, b: [a[0] * b[0]], [wide], axis)[0], dtype or wide.dtype)

    def multiplied(a: State, b: State) -> State:
        significand, carry = scaled_product.split(a[0] * b[0])
        return significand, a[1] + b[1] + carry

    products = _scan(multiplied, scaled_product.split(cast(x, f64)), axis)
    return cast(scaled_product.joined(*products), x.dtype)


@cumprod.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, axis: int | None, dtype: DType | None) -> Tensor:
    # With no division, so that zeros need no case: dx[i] = y[i-1] * r[i], where
    # r[i] = dy[i] + x[i+1] * r[i+1]. Each round doubles the terms that r holds.
    rows = ops.cast(ops.flatten(x) if axis is None else x, f64)
    rows, r = (ops.swapaxes(part, axis or 0, -1) for part in (rows, ops.cast(dy, f64)))

    def shifted(values: Tensor, by: int, fill: int = 0) -> Any:
        widths = [[0, 0]] * (values.ndim - 1) + [[max(0, -by), max(0, by)]]
        padded = ops.pad(values, widths, constant_values=fill)
        return padded[..., by:] if by > 0 else padded[..., :by]

    factor, step = shifted(rows, 1), 1
    while step < rows.shape[-1]:
        r, factor, step = r + factor * shifted(r, step), factor * shifted(factor, step), 2 * step
    dx = shifted(ops.cumprod(rows, -1), -1, fill=1) * r
    return ops.reshape(ops.swapaxes(dx, axis or 0, -1), x.shape)


class Running(NamedTuple):
    values: Node
    indices: Node


def _running(x: Node, axis: int, beats: Callable[[Node, Node], Node]) -> Running:
    x, axis = flat_unless(axis, x)

    def winner(a: State, b: State) -> State:
        later = beats(b[0], a[0]) | b[0].ne(b[0])
        return [select(later, new, old) for old, new in zip(a, b, strict=True)]

    keys = x.convert(u8) if x.dtype is bool_ else widen(x)
    _, indices = _scan(winner, [keys, views.fill(views.positions(x.shape, [axis]), x.shape)], axis)
    return Running(pick(x, indices, axis), indices)


@known_as(torch="cummax(x, axis)")
@op("opaque", "cummax(f32([1, 3, 2, 3]), 0)")
def cummax(x: Node, axis: int = -1) -> Running:
    """The `values` and `indices` of the largest so far. NaN wins, and of equals the last."""
    return _running(x, axis, Node.__ge__)


@known_as(torch="cummin(x, axis)")
@op("opaque", "cummin(f32([3, 1, 2]), 0).values")
def cummin(x: Node, axis: int = -1) -> Running:
    """The `values` and `indices` of the smallest so far. NaN wins, and of equals the last."""
    return _running(x, axis, Node.__le__)


def _to_the_winners(dy: Any, y: Any, x: Tensor, axis: int) -> Tensor:
    return ops.scatter(ops.zeros_like(x), axis, y.indices, dy.values, "add")


cummax.defvjp(_to_the_winners)
cummin.defvjp(_to_the_winners)


@known_as(numpy="searchsorted(a, v, side) if a.ndim == 1", torch="searchsorted(a, v, side=side)")
@op("opaque", "searchsorted(f32([1, 2, 2, 5]), [2, 3])")
def searchsorted(a: Node, v: Operand, side: Literal["left", "right"] = "left") -> Node:
    """Where each of `v` would go in the sorted vector `a`: before its equals, or after them.

    With more axes, each row of `v` is looked up in its own row of `a`. NaN is the largest.
    """
    if not a.ndim or (a.ndim > 1 and a.shape[:-1] != v.shape[:-1]):
        raise TensorshError(
            f"cannot look up shape {v.shape} in shape {a.shape}",
            "the first must be a vector, or both must match on all axes but the last",
        )
    # A number is compared as it is, where rounding it to `a`'s dtype could carry it past an entry.
    dtype = result_dtype(a, v)
    dtype = f64 if dtype.is_float else dtype if dtype.bits == 64 else i64
    entries, keys, size = as_node(a, dtype), as_node(v, dtype), number(a.shape[-1], i64)
    count = views.fill(number(0, i64), keys.shape)  # The entries known to precede each key.
    for bit in reversed(range(a.shape[-1].bit_length())):
        more = count + number(1 << bit, i64)
        place = minimum(more, size) - 1
        entry = pick(entries, place, a.ndim - 1) if a.ndim > 1 else views.gather(entries, place)
        first = _precedes(entry, keys) if side == "left" else ~_precedes(keys, entry)
        count = select(first & (more <= size), more, count)
    return count


def _precedes(a: Node, b: Node) -> Node:
    return (a < b) | (a.eq(a) & b.ne(b))
