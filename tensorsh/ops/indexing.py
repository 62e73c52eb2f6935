"""Indexing"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorsh.compiler import views
from tensorsh.compiler.constants import number
from tensorsh.compiler.guards import checked
from tensorsh.core import dim
from tensorsh.core.dim import Dim
from tensorsh.core.dtypes import i64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, Shape, broadcast_shapes, select
from tensorsh.ops.axes import check_broadcasts_to, flat_unless
from tensorsh.ops.gradients import gathered

# Integers, slices of integers, None, `...` and integer nodes. The runtime makes one from what the
# user wrote.
Key = tuple[Any, ...]


@known_as("x[key]")
@op("view", "arange(6).reshape(2, 3)[:, ::-1]", listed=False)
def index(x: Node, key: Any) -> Node:
    """`x[key]`, with all of NumPy's indexing. An index out of bounds is an error."""
    return _selected(x, _selection(key, x.shape))


def _selected(x: Node, found: _Selection) -> Node:
    view = views.reshape(views.sliced(x, found.ranges), found.shape)
    return _gathered(view, found.arrays, found.in_place) if found.arrays else view


@index.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, key: Key) -> Tensor:
    if not any(isinstance(part, Tensor) for part in key):
        return index_put(ops.zeros(x.shape, dy.dtype), key, dy)
    if len(key) == 1:
        return _of_take(dy, y, x, key[0], 0)
    return gathered(dy, x, lambda places: index(places, key))


@known_as(
    "put",
    onnx="ScatterElements(x, key[0], values) if x.ndim == values.ndim == len(key) == 1"
    " and getattr(key[0], 'shape', ()) == values.shape",
    jax="x.at[key].set(values)",
)
@op("update", "x = zeros(3); x[1:] = 5; x", listed=False)
def index_put(x: Node, key: Any, values: Node) -> Node:
    """`x` with `values`, of its dtype, at `key`. Of repeated indices, the last wins."""
    found = _selection(key, x.shape)
    shape = _selected(x, found).shape
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = views.reshape(values, values.shape[1:])
    check_broadcasts_to(values.shape, shape)
    if not math.prod(shape):
        return x
    # The primitive takes the indexed axes first, and then one for each other axis of `x`.
    new = broadcast_shapes(*(array.shape for array in found.arrays.values()))
    before = min(found.arrays) if found.arrays and found.in_place else 0
    axes, after = list(range(len(shape))), before + len(new)
    values = views.broadcast(values, shape)
    values = views.transpose(values, axes[before:after] + axes[:before] + axes[after:])
    others = [axis for axis in range(x.ndim) if axis not in found.indexed]
    values = views.reshape(values, (*new, *(dim.length(found.ranges[axis]) for axis in others)))
    window = tuple(found.ranges), (*found.indexed, *others)
    return Node("scatter", (x, values, *found.arrays.values()), x.dtype, x.shape, window)


@index_put.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, key: Key, values: Tensor) -> tuple[Tensor, None, Tensor]:
    dvalues = index(dy, key)
    if any(isinstance(part, Tensor) for part in key):
        order = ops.reshape(ops.arange(dvalues.size), dvalues.shape)
        winners = index(index_put(ops.zeros(x.shape, i64), key, order), key)
        dvalues = ops.where(winners == order, dvalues, 0)
    return index_put(dy, key, ops.zeros((), dy.dtype)), None, dvalues


class _Selection(NamedTuple):
    """A key as a window of the tensor, and the index arrays that then pick from that."""

    ranges: list[range]
    shape: list[int]  # The window's, without the axes of integers, and with those of None.
    arrays: dict[int, Node]  # By the axis of that shape.
    indexed: list[int]  # The same axes, as the tensor numbers them.
    in_place: bool  # As in NumPy, they stay in place if side by side, and else come first.


def _selection(key: Key, shape: Shape) -> _Selection:
    places = [at for at, part in enumerate(key) if isinstance(part, int | Dim | Node)]
    found = _Selection([], [], {}, [], not places or places[-1] - places[0] < len(places))
    for part, axis in parts_by_axis(key, shape):
        if part is None:
            found.shape.append(1)
            continue
        if isinstance(part, int | Dim):
            found.ranges.append(dim.position(shape[axis], part))
            continue
        found.ranges.append(
            dim.positions(shape[axis], part if isinstance(part, slice) else slice(None))
        )
        if isinstance(part, Node):
            found.arrays[len(found.shape)] = within_bounds(part, shape[axis], axis)
            found.indexed.append(axis)
        found.shape.append(dim.length(found.ranges[-1]))
    return found


def parts_by_axis(key: Key, shape: Shape) -> Iterator[tuple[Any, int]]:
    """Each part of a key with the axis that it applies to, `...` expanded and integers checked."""
    used = sum(part is not None and part is not ... for part in key)
    if sum(part is ... for part in key) > 1:
        raise TensorshError("an index can have only one `...`")
    if used > len(shape):
        raise TensorshError(f"{used} indices are too many for shape {shape}")
    axis = 0
    for written in key if any(part is ... for part in key) else (*key, ...):
        for part in [slice(None)] * (len(shape) - used) if written is ... else [written]:
            if isinstance(part, int) and not -shape[axis] <= part < shape[axis]:
                raise TensorshError(_out_of_bounds(shape[axis], axis).format(part))
            yield part, axis
            axis += part is not None


def _out_of_bounds(size: int, axis: int) -> str:
    return f"index {{}} is out of bounds for axis {axis} of size {size}"


def within_bounds(indices: Node, size: int, axis: int) -> Node:
    """Indices as i64 from 0 up, once they have been checked."""
    if not indices.dtype.is_integer and indices.size:
        raise TensorshError(f"indices must be integers, not {indices.dtype}", "cast them: `i64(i)`")
    if not indices.size:
        return views.fill(number(0, i64), indices.shape)
    limit, wide = number(size, i64), indices.convert(i64)
    wrong = (wide >= limit) | (wide < (-limit if indices.dtype.kind == "int" else 0))
    return checked(
        select(wide < 0, wide + limit, wide), wrong, _out_of_bounds(size, axis), None, indices
    )


def _gathered(x: Node, arrays: dict[int, Node], in_place: bool) -> Node:
    others = [axis for axis in range(x.ndim) if axis not in arrays]
    result = views.gather(views.transpose(x, [*arrays, *others]), *arrays.values())
    new, before = result.ndim - len(others), min(arrays) if in_place else 0
    order = list(range(result.ndim))
    return views.transpose(result, order[new : new + before] + order[:new] + order[new + before :])


@known_as(
    onnx="Gather(x, indices, axis=axis) if axis is not None",
    numpy="take(x, indices, axis)",
    torch="take; x[(slice(None),) * (axis % x.ndim) + (indices,)]",
    mindspore="x.take(indices, axis)",
)
@op("opaque", "take(f32([10, 20, 30]), [2, 0, -1])", selects=True, takes_complex=True)
def take(x: Node, indices: Node, axis: int | None = None) -> Node:
    """The entries at these indices along an axis, by default of the flattened tensor."""
    x, axis = flat_unless(axis, x)
    return _gathered(x, {axis: within_bounds(indices, x.shape[axis], axis)}, in_place=True)


def _of_take(dy: Tensor, y: Tensor, x: Tensor, indices: Tensor, axis: int | None) -> Tensor:
    shape = (x.size,) if axis is None else x.shape
    axis = (axis or 0) % len(shape)
    slices = ops.reshape(dy, (*shape[:axis], indices.size, *shape[axis + 1 :]))
    total = ops.index_add(ops.zeros(shape, dy.dtype), axis, ops.flatten(indices), slices)
    return ops.reshape(total, x.shape)


take.defvjp(_of_take)


def _alike_beside(x: Node, indices: Node, axis: int | None) -> bool:
    """Whether nothing is broadcast."""
    others = (k for k in range(x.ndim) if k != (axis or 0) % x.ndim)
    return axis is not None and all(x.shape[k] == indices.shape[k] for k in others)


@known_as(
    onnx="GatherElements(x, indices, axis=axis) if _alike_beside(x, indices, axis)",
    numpy="take_along_axis(x, indices, axis)",
    torch="take_along_dim(x, indices, axis)",
    mindspore="gather_elements(x, axis, indices)",
)
@op(
    "opaque",
    "take_along_axis(i32([[1, 2], [3, 4]]), [[1], [0]], axis=1)",
    selects=True,
    takes_complex=True,
)
def take_along_axis(x: Node, indices: Node, axis: int | None = -1) -> Node:
    """Pick within each row by that row's own indices, such as `argsort` gives."""
    x, axis = flat_unless(axis, x)
    if indices.ndim != x.ndim:
        raise TensorshError(
            f"shapes {x.shape} and {indices.shape} must have the same number of axes"
        )
    try:
        broadcast_shapes((*x.shape[:axis], 1, *x.shape[axis + 1 :]), indices.shape)
    except TensorshError:
        raise TensorshError(
            f"shapes {x.shape} and {indices.shape} must broadcast on every axis but {axis}"
        ) from None
    return pick(x, within_bounds(indices, x.shape[axis], axis), axis)


take_along_axis.defvjp(
    lambda dy, y, x, *which: gathered(dy, x, lambda places: take_along_axis(places, *which))
)


def pick(x: Node, indices: Node, axis: int) -> Node:
    """`take_along_axis` for indices that are known to be good."""
    grids = [indices if k == axis else views.positions(x.shape, [k]) for k in range(x.ndim)]
    return views.gather(x, *grids)
