"""Indexing"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensorsh.compiler import views
from tensorsh.compiler.constants import number
from tensorsh.compiler.guards import checked
from tensorsh.core.dtypes import bool_, i64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, Shape, apply, broadcast_shapes, select
from tensorsh.language.builtins.registry import builtin
from tensorsh.ops.axes import flat_unless
from tensorsh.runtime.context import Context

# Integers, slices of integers, None, `...` and integer nodes. `subscripts` makes one from what the
# user wrote.
Key = tuple[Any, ...]


@builtin("view", "arange(6).reshape(2, 3)[:, ::-1]", listed=False)
def index(x: Node, key: Any) -> Node:
    """`x[key]`, with all of NumPy's indexing. An index out of bounds is an error."""
    parts = list(parts_by_axis(key, x.shape))
    fancy = any(isinstance(part, Node) for part, _ in parts)
    ranges: list[range] = []
    shape: list[int] = []
    arrays: dict[int, Node] = {}
    for part, axis in parts:
        if part is None:
            shape.append(1)
            continue
        positions = range(x.shape[axis])
        if isinstance(part, int):
            ranges.append(positions[part : part + 1 or None])
            continue
        ranges.append(positions[part] if isinstance(part, slice) else positions)
        if isinstance(part, Node):
            arrays[len(shape)] = within_bounds(part, len(positions), axis)
        shape.append(len(ranges[-1]))
    view = views.reshape(views.sliced(x, ranges), shape)
    if not fancy:
        return view
    # As in NumPy, the indexed axes stay in place if they are side by side, and else come first.
    places = [at for at, part in enumerate(key) if isinstance(part, int | Node)]
    return _gathered(view, arrays, places[-1] - places[0] < len(places))


def parts_by_axis(key: Key, shape: Shape) -> Iterator[tuple[Any, int]]:
    """Each part of a key with the axis that it applies to, `...` spelt out and integers checked."""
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


@builtin("opaque", "take(f32([10, 20, 30]), [2, 0, -1])")
def take(x: Node, indices: Node, axis: int | None = None) -> Node:
    """The entries at these indices along an axis, by default of the flattened tensor."""
    x, axis = flat_unless(axis, x)
    return _gathered(x, {axis: within_bounds(indices, x.shape[axis], axis)}, in_place=True)


@builtin("opaque", "take_along_axis(i32([[1, 2], [3, 4]]), [[1], [0]], axis=1)")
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


def pick(x: Node, indices: Node, axis: int) -> Node:
    """`take_along_axis` for indices that are known to be good."""
    grids = [indices if k == axis else views.positions(x.shape, [k]) for k in range(x.ndim)]
    return views.gather(x, *grids)


@builtin("host", "nonzero(i32([[0, 5], [7, 0]]))")
def nonzero(context: Context, x: Tensor) -> tuple[Tensor, ...]:
    """The indices of the non-zero values: a tuple with one tensor for each axis."""
    if not x.ndim:
        raise TensorshError("`nonzero` needs a tensor with at least one axis")
    runtime = context.runtime
    flat = runtime.wrap(runtime.device.flatnonzero(context.apply("cast", x, bool_).array), i64)
    places: tuple[Tensor, ...] = runtime.compute(_unravel, flat, x.shape, compile=False)
    return places


def _unravel(flat: Node, shape: Shape) -> list[Node]:
    places = []
    for size in reversed(shape[1:]):
        divisor = number(size or 1, i64)
        places.append(apply("rem", flat, divisor))
        flat = apply("quot", flat, divisor)
    return [flat, *reversed(places)]
