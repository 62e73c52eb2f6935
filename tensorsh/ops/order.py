"""Sorting and order statistics"""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast, widen
from tensorsh.compiler.constants import WeakScalars, number
from tensorsh.compiler.guards import checked
from tensorsh.compiler.promotion import Operand, float_dtype
from tensorsh.core import dim, dtypes
from tensorsh.core.dtypes import bool_, f64, i64, u8
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, apply, select
from tensorsh.ops.axes import Axes, check_axes, check_axis, flat_unless
from tensorsh.ops.gradients import as_rows
from tensorsh.ops.indexing import pick

_LEAST_LENGTH_PER_PICK = 32  # `topk` sorts a shorter row whole.


# Floats are sorted as integers that are in the same order. No library's view of NaN, of -0 or of
# subnormals comes into it then.
def _keys(x: Node, merge_zeros: bool) -> Node:
    if not x.dtype.is_float:
        return x.convert(u8) if x.dtype is bool_ else x
    wide = widen(x) + 0.0 if merge_zeros else widen(x)
    bits = wide.bitcast(dtypes.signed(wide.dtype))
    return select(wide.ne(wide), bits.dtype.max, _reflect_negatives(bits))


def _reflect_negatives(bits: Node) -> Node:
    return bits ^ ((bits >> (bits.dtype.bits - 1)) & int(bits.dtype.max))


def _along_last(kind: Literal["sort", "argsort"], keys: Node, axis: int) -> Node:
    rows = views.move_axis(keys, axis, keys.ndim - 1)
    result = Node(kind, (rows,), keys.dtype if kind == "sort" else i64, rows.shape)
    return views.move_axis(result, keys.ndim - 1, axis)


@known_as(
    "sort(x, axis, descending)[0] if axis is not None; sort(x.flatten(), 0, descending)[0]"
    " if axis is None",
    onnx="TopK(x, [count], axis=axis, largest=descending)[0] if axis is not None; "
    "TopK(Reshape(x, [-1]), [count], largest=descending)[0]",
    numpy="sort(x, axis)",
    jax="sort(x, axis, descending=descending)",
)
@op("opaque", "sort(bf16([3, nan, -1]))")
def sort(x: Node, axis: int | None = -1, descending: bool = False) -> Node:
    """Sort along an axis. NaN counts as the largest value."""
    x, axis = flat_unless(axis, x)
    ordered = _along_last("sort", _keys(x, merge_zeros=False), axis)
    if x.dtype.is_float:
        ordered = _reflect_negatives(ordered).bitcast(widen(x).dtype)
    return views.along(cast(ordered, x.dtype), axis, slice(None, None, -1 if descending else 1))


@sort.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, axis: int | None, descending: bool) -> Tensor:
    order = argsort(x, axis, descending)
    return ops.reshape(ops.scatter(dy, axis or 0, order, dy), x.shape)


@known_as(
    onnx="TopK(x, [count], axis=axis, largest=descending)[1] if axis is not None; "
    "TopK(Reshape(x, [-1]), [count], largest=descending)[1]",
    numpy="argsort(x, axis, stable=True)",
    jax="argsort(x, axis, descending=descending)",
    torch="argsort(x, dim=axis, descending=descending, stable=True) if axis is not None",
    mindspore="argsort(x, axis, descending)",
)
@op("opaque", "argsort(f32([3, 1, 2, 1]))")
def argsort(x: Node, axis: int | None = -1, descending: bool = False) -> Node:
    """The indices that sort along an axis. Equal values keep their order."""
    x, axis = flat_unless(axis, x)
    keys = _keys(x, merge_zeros=True)
    return _along_last("argsort", ~keys if descending else keys, axis)


class TopK(NamedTuple):
    values: Node
    indices: Node


@known_as(
    "topk(x, k, axis, largest)",
    onnx="TopK(x, [k], axis=axis, largest=largest)",
    numpy="",
    jax="lax.top_k if axis in (-1, x.ndim - 1)",
)
@op("opaque", "topk(f32([1, 5, 3, 4]), 2)")
def topk(x: Node, k: int, axis: int = -1, largest: bool = True) -> TopK:
    """The `values` and `indices` of the k largest or smallest, in order. NaN is the largest."""
    axis = check_axis(axis, x.shape)
    if not 0 <= k <= x.shape[axis]:
        raise TensorshError(f"cannot take {k} values along axis {axis} of shape {x.shape}")
    last = x.ndim - 1
    indices = views.move_axis(_first_places(views.move_axis(x, axis, last), k, largest), last, axis)
    return TopK(pick(x, indices, axis), indices)


topk.defvjp(
    lambda dy, y, x, k, axis, largest: ops.scatter(ops.zeros_like(x), axis, y.indices, dy.values)
)


def _first_places(rows: Node, k: int, descending: bool) -> Node:
    """The first `k` indices of a stable `argsort` along the last axis, without sorting it all.

    Cut a row into groups of neighbours. Its best `k` values lie in the `k` groups whose own best
    are best, or in the few values left over. Both are shorter problems of the same kind.
    """
    *batch, length = rows.shape
    last = len(batch)

    def keys_of(x: Node) -> Node:
        keys = _keys(x, merge_zeros=True)
        return ~keys if descending else keys

    known = all(isinstance(size, int) for size in (k, *rows.shape))
    if not known or not rows.size or not 0 < k * _LEAST_LENGTH_PER_PICK <= length:
        return views.along(_along_last("argsort", keys_of(rows), last), last, slice(k))
    width = 1 << math.isqrt(length // k).bit_length()
    count = length // width
    groups = views.reshape(views.along(rows, last, slice(count * width)), (*batch, count, width))
    bests = views.reshape(views.reduce("min", keys_of(groups), [last + 1]), (*batch, count))
    # In the row's order, which decides ties.
    chosen = _along_last("sort", _first_places(bests, k, descending=False), last)
    grids = (views.positions(chosen.shape, [axis]) for axis in range(last))
    candidates = views.reshape(views.gather(groups, *grids, chosen), (*batch, k * width))
    if count * width < length:
        rest = views.along(rows, last, slice(count * width, None))
        candidates = views.concatenate([candidates, rest], last)
        chosen = views.concatenate([chosen, views.fill(number(count, i64), (*batch, 1))], last)
    places, side = _first_places(candidates, k, descending), number(width, i64)
    return pick(chosen, apply("quot", places, side), last) * side + apply("rem", places, side)


@known_as(
    numpy="quantile(x, asarray(listed(q)), axis, method=method, keepdims=keepdims)",
    torch="quantile(x, number(q), axis, keepdims, interpolation=method)",
)
@op("opaque", "quantile(f32([1, 2, 3, 4]), [0.5, 0.9])")
def quantile(
    x: Node,
    q: Operand,
    axis: Axes | None = None,
    method: Literal["linear", "lower", "higher", "nearest", "midpoint"] = "linear",
    keepdims: bool = False,
) -> Node:
    """The value that a share `q` of the data lies below. A row with NaN gives NaN."""
    axes = check_axes(axis, x.shape)
    kept = [k for k in range(x.ndim) if k not in axes]
    count = math.prod(x.shape[k] for k in axes)
    shares = q.node(f64) if isinstance(q, WeakScalars) else cast(q, f64)
    outside = ~((shares >= 0) & (shares <= 1))
    shares = checked(shares, outside, "a quantile must be from 0 to 1, not {}", None, shares)
    shape = shares.shape + tuple(
        x.shape[k] if k in kept else 1 for k in range(x.ndim) if keepdims or k in kept
    )
    if not count:
        return views.fill(number(math.nan, float_dtype(x)), shape)
    rows = views.reshape(views.transpose(x, [*kept, *axes]), (x.size // count, count))
    columns = views.transpose(sort.function(rows), (1, 0))
    place = views.flatten(shares) * number(count - 1, f64)
    result = _value_at(columns, place, method)
    if x.dtype.is_float:
        last = views.along(columns, 0, slice(-1, None))
        result = select(widen(last).ne(widen(last)), last, result)
    return views.reshape(result, shape)


def _of_quantile(dy: Tensor, y: Tensor, x: Tensor, q: Any, axis: Any, method: str, *_: Any) -> Any:
    rows, restore = as_rows(x, axis)
    place = ops.reshape(ops.cast(q, f64), (-1, 1, 1)) * (rows.shape[1] - 1)
    low, high = ops.floor(place), ops.ceil(place)
    chosen = {
        "lower": low,
        "higher": high,
        "nearest": ops.round(place),
        "midpoint": (low + high) / 2,
    }
    weights = ops.relu(1 - abs(argsort(argsort(rows)) - chosen.get(method, place)))
    dy = ops.reshape(dy, (place.size, rows.shape[0], 1))
    dx = restore(ops.sum(dy * weights, 0))
    if method != "linear" or not isinstance(q, Tensor):
        return dx, None
    ends = ops.take(sort(rows).T, ops.cast(ops.stack([low, high]), i64)[..., 0, 0], 0)
    dq = ops.sum(dy[..., 0] * (ends[1] - ends[0]), 1) * (rows.shape[1] - 1)
    return dx, ops.reshape(dq, q.shape)


quantile.defvjp(_of_quantile)


def _value_at(columns: Node, place: Node, method: str) -> Node:
    """Sorted columns at fractional places."""

    def rounded(rounding: Literal["floor", "ceil", "rint"]) -> Node:
        return views.gather(columns, apply(rounding, place).convert(i64))

    if method not in ("linear", "midpoint"):
        return rounded("floor" if method == "lower" else "ceil" if method == "higher" else "rint")
    low, high = cast(rounded("floor"), f64), cast(rounded("ceil"), f64)
    part = views.reshape(place - apply("floor", place), (place.size, 1))
    if method == "midpoint":
        part = select(part.eq(0), part, 0.5)
    gap = high - low
    between = select(part < 0.5, low + gap * part, high - gap * (1 - part))
    weighted = low * (1 - part) + high * part  # Right beside an infinity, and never overflows.
    middle = select(abs(low + high) < math.inf, (low + high) / 2, weighted)
    between = select(part.eq(0.5), middle, select(abs(gap) < math.inf, between, weighted))
    return cast(select(low.eq(high), low, between), float_dtype(columns))


@known_as(
    numpy="median(x, axis, keepdims=keepdims)",
    torch="median; median(x, axes[0], keepdims).values if len(axes) == 1",
)
@op("opaque", "median(f16([4, 1, 3, 2]))")
def median(x: Node, axis: Axes | None = None, keepdims: bool = False) -> Node:
    """The middle value, or the mean of the middle two."""
    return quantile.function(x, WeakScalars([0.5]), axis, "linear", keepdims)


median.defvjp(lambda dy, y, x, axis, keepdims: _of_quantile(dy, y, x, 0.5, axis, "linear"))


@op("opaque", "unique(i32([1, 1, 2]))", listed=False)
def starts_run(ordered: Node) -> Node:
    """Whether each value of a sorted vector differs from the one before."""
    keys = _keys(ordered, merge_zeros=True)
    changes = views.along(keys, 0, slice(1, None)).ne(views.along(keys, 0, slice(-1)))
    return views.concatenate(
        [views.fill(number(True, bool_), (dim.minimum(1, keys.size),)), changes], 0
    )
