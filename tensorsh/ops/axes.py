"""Checks of axes and shapes that several topics share."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from tensorsh.compiler import views
from tensorsh.core.dim import differ
from tensorsh.core.errors import TensorshError
from tensorsh.kernels.node import Node, Shape

Axes = int | tuple[int, ...]


def check_axis(axis: int, shape: Shape, added: int = 0) -> int:
    """An axis counted from the front, among those of `shape` and `added` more."""
    rank = len(shape) + added
    if not -rank <= operator.index(axis) < rank:
        hint = f"the axes are {-rank} to {rank - 1}" if rank else "a scalar has no axes"
        raise TensorshError(f"axis {axis} is out of range for shape {shape}", hint)
    return axis % rank


def check_axes(axis: int | Sequence[int] | None, shape: Shape, added: int = 0) -> Shape:
    """Like `check_axis`, for several. None is all of them."""
    if axis is None:
        return tuple(range(len(shape)))
    axes = tuple(check_axis(k, shape, added) for k in ([axis] if isinstance(axis, int) else axis))
    if len(set(axes)) < len(axes):
        raise TensorshError(f"an axis is named twice in {axis}")
    return axes


def flat_unless(axis: int | None, x: Node) -> tuple[Node, int]:
    """With no axis, NumPy's functions work along the flattened tensor."""
    return (views.flatten(x), 0) if axis is None else (x, check_axis(axis, x.shape))


def drop_axes(x: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
    """Remove axes of size 1, such as a reduction leaves."""
    return x if keepdims else views.reshape(x, [n for k, n in enumerate(x.shape) if k not in axes])


def check_sizes(shape: Shape) -> Shape:
    if any(size < 0 for size in shape):
        raise TensorshError(f"a size cannot be negative: {shape}")
    return shape


def check_broadcasts_to(shape: Shape, target: Shape) -> None:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(differ(m, 1) and differ(m, n) for m, n in pairs):
        raise TensorshError(f"shape {shape} does not broadcast to shape {target}")
