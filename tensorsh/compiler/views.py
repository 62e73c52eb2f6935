"""Builders of the primitives that rearrange or reduce. Their arguments are already valid."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorsh.core import dim
from tensorsh.core.dtypes import i64
from tensorsh.kernels.node import Node, Shape, broadcast_shapes, literal
from tensorsh.kernels.primitives import Reduction
from tensorsh.kernels.program import identity, row_shape


def reshape(x: Node, shape: Sequence[int]) -> Node:
    source = x.args[0] if x.op == "reshape" else x
    shape = tuple(shape)
    return source if shape == source.shape else Node("reshape", (source,), x.dtype, shape)


def flatten(x: Node) -> Node:
    return reshape(x, (x.size,))


def transpose(x: Node, order: Sequence[int]) -> Node:
    if list(order) == sorted(order):
        return x
    return Node("transpose", (x,), x.dtype, tuple(x.shape[axis] for axis in order), tuple(order))


def move_axis(x: Node, source: int, target: int) -> Node:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(target, source)
    return transpose(x, order)


def broadcast(x: Node, shape: Shape) -> Node:
    """A view that repeats `x`."""
    return x if x.shape == shape else Node("broadcast", (x,), x.dtype, shape)


def fill(x: Node, shape: Shape) -> Node:
    """Like `broadcast`, but it fuses, and takes memory of its own if it is kept."""
    return x if x.shape == shape else Node("copy", (x,), x.dtype, shape)


def sliced(x: Node, ranges: Sequence[range]) -> Node:
    if all(kept == dim.positions(size) for kept, size in zip(ranges, x.shape, strict=True)):
        return x
    return Node("slice", (x,), x.dtype, tuple(map(dim.length, ranges)), tuple(ranges))


def along(x: Node, axis: int, part: slice) -> Node:
    """A slice of one axis."""
    ranges = list(map(dim.positions, x.shape))
    ranges[axis] = dim.positions(x.shape[axis], part)
    return sliced(x, ranges)


def diagonal(x: Node, first: int, second: int) -> Node:
    others = (size for axis, size in enumerate(x.shape) if axis not in (first, second))
    return Node("diagonal", (x,), x.dtype, (*others, x.shape[first]), (first, second))


def windows(x: Node, axis: int, count: int, taps: int, stride: int, dilation: int) -> Node:
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :], taps)
    return Node("windows", (x,), x.dtype, shape, (axis, stride, dilation))


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return Node("concatenate", tuple(parts), parts[0].dtype, tuple(shape), axis)


def gather(x: Node, *indices: Node) -> Node:
    """Index the leading axes."""
    shape = broadcast_shapes(*(index.shape for index in indices)) + x.shape[len(indices) :]
    return Node("gather", (x, *indices), x.dtype, shape)


def positions(shape: Shape, axes: Sequence[int] | None = None) -> Node:
    """Each element's place among `axes` (by default all), counted in C order."""
    counted = range(len(shape)) if axes is None else axes
    sizes = tuple(size if axis in counted else 1 for axis, size in enumerate(shape))
    strides = tuple(math.prod(sizes[axis + 1 :]) * (size != 1) for axis, size in enumerate(sizes))
    return Node("index", (), i64, sizes, strides)


def reduce(op: Reduction, x: Node, axes: Sequence[int] | None = None) -> Node:
    """A primitive reduction over `axes` (by default all), which stay with size 1."""
    chosen = range(x.ndim) if axes is None else axes
    shape = row_shape(x.shape, chosen)
    if x.size == 0:
        return fill(literal(identity(op, x.dtype), x.dtype), shape)
    if shape == x.shape:
        return x + 0 if op == "sum" else x  # Every sum starts from +0, so none is -0.
    return Node(op, (x,), x.dtype, shape, tuple(sorted(k for k in chosen if x.shape[k] != 1)))
