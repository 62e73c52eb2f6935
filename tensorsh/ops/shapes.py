"""Shapes"""

from __future__ import annotations

import math
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from tensorsh.compiler import views
from tensorsh.compiler.constants import WeakScalars, constant, number
from tensorsh.compiler.promotion import Operand, as_node, result_dtype
from tensorsh.core import dim, limits
from tensorsh.core.dim import Dim, DynamicSizeError
from tensorsh.core.dtypes import i64
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.op import known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, Shape, apply, maximum, minimum, select
from tensorsh.ops.axes import (
    Axes,
    check_axes,
    check_axis,
    check_broadcasts_to,
    check_sizes,
    drop_axes,
    flat_unless,
)
from tensorsh.ops.creation import diagonal_offsets
from tensorsh.ops.gradients import gathered, reshaped


@known_as("reshape", onnx="Reshape(x, result.shape, allowzero=1)")
@op("view", "arange(6).reshape(2, -1)", gathers=True)
def reshape(x: Node, shape: Shape) -> Node:
    """The same elements in another shape. One size may be -1, to be worked out."""
    known = math.prod(size for size in shape if size != -1)
    sizes = [x.size // known if size == -1 and known else size for size in shape]
    if shape.count(-1) > 1 or any(size < 0 for size in sizes) or math.prod(sizes) != x.size:
        raise TensorshError(
            f"cannot reshape {x.shape} to {shape}",
            f"the sizes must multiply to {x.size}, and only one may be -1",
        )
    return views.reshape(x, sizes)


reshape.defvjp(reshaped)


@known_as("reshape(x, result.shape)")
@op("view", "flatten(eye(2))", "ravel")
def flatten(x: Node, start_axis: int = 0, end_axis: int = -1) -> Node:
    """Merge a run of axes, by default all of them, into one."""
    shape = x.shape or (1,)
    first, last = check_axis(start_axis, shape), check_axis(end_axis, shape) + 1
    if first >= last:
        raise TensorshError(f"axis {start_axis} comes after axis {end_axis}")
    return views.reshape(x, (*shape[:first], math.prod(shape[first:last]), *shape[last:]))


flatten.defvjp(reshaped)


def _order(x: Node, axes: Shape | None) -> Shape:
    return check_axes(axes, x.shape)[:: -1 if axes is None else 1]


@known_as(
    "transpose(x, _order(x, axes))",
    onnx="Transpose(x, perm=_order(x, axes)) if x.ndim",
    torch="permute(x, _order(x, axes))",
)
@op("view", "zeros((2, 3, 4)).transpose(2, 0, 1).shape", "permute", "permute_dims", gathers=True)
def transpose(x: Node, axes: Shape | None = None) -> Node:
    """Put the axes in this order, by default the reverse one."""
    if axes is not None and len(axes) != x.ndim:
        hint = (
            f"to exchange two, use `swapaxes(x, {axes[0]}, {axes[1]})`" if len(axes) == 2 else None
        )
        raise TensorshError(f"{axes} does not name each axis of shape {x.shape}", hint)
    return views.transpose(x, range(x.ndim)[::-1] if axes is None else check_axes(axes, x.shape))


@transpose.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, axes: Shape | None) -> Tensor:
    return transpose(dy, axes and tuple(map(check_axes(axes, x.shape).index, range(x.ndim))))


@known_as("swapaxes")
@op("view", "swapaxes(zeros((2, 3, 4)), 0, -1).shape")
def swapaxes(x: Node, axis1: int, axis2: int) -> Node:
    """Exchange two axes."""
    first, second = check_axis(axis1, x.shape), check_axis(axis2, x.shape)
    return views.transpose(x, [{first: second, second: first}.get(k, k) for k in range(x.ndim)])


swapaxes.defvjp(lambda dy, y, x, *axes: swapaxes(dy, *axes))


@known_as(
    "reshape(x, result.shape)",
    onnx="Squeeze(x, axes) if axis is not None and axes",
    numpy="squeeze(x, axis)",
)
@op("view", "squeeze(zeros((1, 3, 1))).shape")
def squeeze(x: Node, axis: Axes | None = None) -> Node:
    """Remove axes of size 1, by default all of them."""
    axes = check_axes(axis, x.shape)
    if axis is None and Dim in map(type, x.shape):
        hint = "name the axes, as in `squeeze(x, 0)`"
        raise DynamicSizeError("which axes have size 1 depends on a dynamic size", hint)
    if axis is not None and any(x.shape[k] != 1 for k in axes):
        raise TensorshError(f"cannot squeeze axis {axis} of shape {x.shape}: its size is not 1")
    return drop_axes(x, [k for k in axes if x.shape[k] == 1])


squeeze.defvjp(reshaped)


@known_as("reshape(x, result.shape)", onnx="Unsqueeze if axis", numpy="expand_dims")
@op("view", "expand_dims(zeros(3), 0).shape", "unsqueeze")
def expand_dims(x: Node, axis: Shape) -> Node:
    """Insert axes of size 1."""
    added, sizes = check_axes(axis, x.shape, len(axis)), iter(x.shape)
    return views.reshape(x, [1 if k in added else next(sizes) for k in range(x.ndim + len(added))])


expand_dims.defvjp(reshaped)


@known_as("broadcast_to", onnx="Expand")
@op("view", "broadcast_to(i32([1, 2]), (2, 2))")
def broadcast_to(x: Node, shape: Shape) -> Node:
    """Repeat along new axes and those of size 1, without a copy."""
    check_broadcasts_to(x.shape, check_sizes(shape))
    return views.broadcast(x, shape)


broadcast_to.defvjp(lambda dy, y, x, shape: dy)


def _of_one_dtype(tensors: list[Operand]) -> list[Node]:
    if not tensors:
        raise TensorshError("expected at least one tensor, found an empty list")
    dtype = result_dtype(*tensors)
    return [as_node(tensor, dtype) for tensor in tensors]


@known_as(
    "cat(tensors, axis) if axis is not None",
    onnx="Concat(*tensors, axis=axis) if axis is not None",
    numpy="concatenate(tensors, axis)",
)
@op("opaque", "concatenate([f16([1, 2]), [3]])", "concat", "cat", takes_complex=True)
def concatenate(tensors: list[Operand], axis: int | None = 0) -> Node:
    """Join tensors along an existing axis."""
    parts = [part if axis is not None else views.flatten(part) for part in _of_one_dtype(tensors)]
    first = parts[0].shape
    axis = check_axis(axis or 0, first)
    for part in parts:
        if part.ndim != len(first) or any(
            m != n for k, (m, n) in enumerate(zip(first, part.shape, strict=True)) if k != axis
        ):
            raise TensorshError(
                f"cannot join shapes {first} and {part.shape} along axis {axis}",
                "every other axis must match",
            )
    return views.concatenate(parts, axis)


@concatenate.defvjp
def _(dy: Tensor, y: Tensor, tensors: list[Any], axis: int | None) -> list[Tensor]:
    parts = [ops.array(x) for x in tensors]
    ends = list(accumulate(x.size if axis is None else x.shape[axis] for x in parts))
    pieces = split(dy, tuple(ends[:-1]), axis or 0)
    return [reshape(piece, x.shape) for piece, x in zip(pieces, parts, strict=True)]


@known_as("stack(tensors, axis)")
@op("opaque", "stack([f16([1, 2]), f16([3, 4])], axis=1)", takes_complex=True)
def stack(tensors: list[Operand], axis: int = 0) -> Node:
    """Join tensors of one shape along a new axis."""
    parts = _of_one_dtype(tensors)
    for part in parts:
        if part.shape != parts[0].shape:
            raise TensorshError(f"cannot stack shapes {parts[0].shape} and {part.shape}")
    axis = check_axis(axis, parts[0].shape, added=1)
    return views.concatenate([expand_dims.function(part, (axis,)) for part in parts], axis)


stack.defvjp(
    lambda dy, y, tensors, axis: [squeeze(x, axis) for x in ops.split(dy, len(tensors), axis)]
)


@known_as(
    "tensor_split(x, indices_or_sections, axis)",
    onnx="Split(x, axis=axis, num_outputs=indices_or_sections) if type(indices_or_sections) is int",
    numpy="split(x, indices_or_sections, axis)",
)
@op("view", "split(arange(6), 3)")
def split(x: Node, indices_or_sections: Axes, axis: int = 0) -> list[Node]:
    """Cut into that many equal parts, or before each of these indices."""
    axis = check_axis(axis, x.shape)
    cuts, size = indices_or_sections, x.shape[axis]
    if isinstance(cuts, int):
        if not 0 < cuts <= limits.SEQUENCE_LENGTH or size % cuts:
            raise TensorshError(
                f"axis {axis} of shape {x.shape} does not split into {cuts} equal parts"
            )
        cuts = tuple(size // cuts * part for part in range(1, cuts))
    return [
        views.along(x, axis, slice(*ends)) for ends in zip((0, *cuts), (*cuts, size), strict=True)
    ]


@split.defvjp
def _(dy: tuple[Tensor, ...], y: Any, x: Tensor, cuts: Axes, axis: int) -> Tensor:
    joined = concatenate(list(dy), axis)
    if joined.shape == x.shape:
        return joined
    return gathered(joined, x, lambda places: concatenate(list(split(places, cuts, axis)), axis))


def _taken(x: Node, indices: Node, axis: int) -> Node:
    return views.move_axis(views.gather(views.move_axis(x, axis, 0), indices), 0, axis)


@known_as(
    numpy="repeat(x, array(repeats), axis)",
    jax="repeat(x, repeats[0], axis) if len(repeats) == 1",
    torch="repeat_interleave(x, tensor(repeats, device=x.device), axis)",
    mindspore="repeat_interleave(x, repeats, axis)",
)
@op("opaque", "repeat(i32([1, 2]), 2)", "repeat_interleave", takes_complex=True)
def repeat(x: Node, repeats: Shape, axis: int | None = None) -> Node:
    """Repeat each element, all by one count or each by its own."""
    x, axis = flat_unless(axis, x)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    check_broadcasts_to((len(check_sizes(repeats)),), (size,))
    if len(repeats) == 1:
        copies = views.fill(
            expand_dims.function(x, (axis + 1,)), (*before, size, repeats[0], *after)
        )
        return views.reshape(copies, (*before, size * repeats[0], *after))
    if sum(repeats) > 1 << 32:
        raise TensorshError("uneven repeats are past the limit of 2**32 in all")
    return _taken(x, constant(np.repeat(np.arange(size), np.array(repeats, np.int64)), i64), axis)


@repeat.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, repeats: Shape, axis: int | None) -> Tensor:
    if len(repeats) != 1:
        return gathered(dy, x, lambda places: repeat(places, repeats, axis))
    after = x.ndim if axis is None else axis % x.ndim + 1
    return ops.sum(reshape(dy, (*x.shape[:after], *repeats, *x.shape[after:])), after)


@known_as("tile", onnx="Tile if len(reps) == x.ndim")
@op("opaque", "tile(i32([1, 2]), (2, 2))", gathers=True, takes_complex=True)
def tile(x: Node, reps: Shape) -> Node:
    """Repeat the whole tensor along each axis."""
    rank = max(x.ndim, len(check_sizes(reps)))
    sizes, reps = (1,) * (rank - x.ndim) + x.shape, (1,) * (rank - len(reps)) + reps
    x = views.reshape(x, sizes)
    for axis, count in enumerate(reps):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        copies = views.fill(expand_dims.function(x, (axis,)), (*before, count, size, *after))
        x = views.reshape(copies, (*before, count * size, *after))
    return x


tile.defvjp(lambda dy, y, x, reps: gathered(dy, x, lambda places: tile(places, reps)))


@known_as("flip(x, axes)")
@op("view", "flip(arange(4))")
def flip(x: Node, axis: Axes | None = None) -> Node:
    """Reverse along these axes, by default all of them."""
    axes = check_axes(axis, x.shape)
    return views.sliced(
        x,
        [
            dim.positions(n, slice(None, None, -1 if k in axes else 1))
            for k, n in enumerate(x.shape)
        ],
    )


flip.defvjp(lambda dy, y, x, axis: flip(dy, axis))


@known_as("roll; roll(x, shift, axis)")
@op("opaque", "roll(arange(5), 2)", takes_complex=True)
def roll(x: Node, shift: Shape, axis: Shape | None = None) -> Node:
    """Shift along an axis, by default of the flattened tensor; what falls off comes round."""
    if axis is None:
        return views.reshape(roll.function(views.flatten(x), shift, (0,)), x.shape)
    if len(shift) != len(axis) and 1 not in (len(shift), len(axis)):
        raise TensorshError(f"the shifts {shift} do not pair up with the axes {axis}")
    for at in range(max(len(shift), len(axis)) if shift and axis else 0):
        k = check_axis(axis[at % len(axis)], x.shape)
        cut = -shift[at % len(shift)] % (x.shape[k] or 1)
        x = views.concatenate(
            [views.along(x, k, slice(cut, None)), views.along(x, k, slice(cut))], k
        )
    return x


roll.defvjp(lambda dy, y, x, shift, axis: roll(dy, tuple(-by for by in shift), axis))


def _pairs(value: Operand, rank: int, what: str) -> list[list[Any]]:
    """One value, one (before, after) pair, or a pair for each axis, as a pair for each axis."""
    if not isinstance(value, WeakScalars):
        raise TensorshError(f"`{what}` of `pad` must be numbers, not a tensor")
    check_broadcasts_to(value.shape, (max(rank, 1), 2))
    table = np.broadcast_to(np.array(value.values, object).reshape(value.shape), (max(rank, 1), 2))
    pairs: list[list[Any]] = table[:rank].tolist()
    return pairs


def _by_side(x: Node, pad_width: Operand) -> Shape:
    return sum(zip(*_pairs(pad_width, x.ndim, "pad_width"), strict=True), ())


def _last_axis_first(x: Node, pad_width: Operand) -> Shape:
    return tuple(width for pair in _pairs(pad_width, x.ndim, "pad_width")[::-1] for width in pair)


def _is_plain(x: Node, pad_width: Operand, mode: str) -> bool:
    """ONNX has no symmetric padding, and reflects only once."""
    sides = zip(_pairs(pad_width, x.ndim, "pad_width"), x.shape, strict=True)
    once = mode != "reflect" or all(max(pair) < size for pair, size in sides if any(pair))
    return once and mode != "symmetric"


def _one(value: Operand | None) -> bool:
    return value is None or not value.shape


@known_as(
    onnx="Pad(x, _by_side(x, pad_width), constant_values, mode=mode)"
    " if _is_plain(x, pad_width, mode) and _one(constant_values)",
    numpy="pad(x, listed(pad_width), mode); "
    "pad(x, listed(pad_width), constant_values=listed(constant_values))",
    torch="F.pad(x, _last_axis_first(x, pad_width), value=number(constant_values))"
    " if _one(constant_values)",
    mindspore="pad(x, _last_axis_first(x, pad_width), value=number(constant_values))"
    " if _one(constant_values)",
)
@op("opaque", "pad(i32([1, 2, 3]), (1, 2))", takes_complex=True)
def pad(
    x: Node,
    pad_width: Operand,
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    constant_values: Operand | None = None,
) -> Node:
    """Extend each axis by (before, after) elements: zeros, a constant, or its own values."""
    widths = _pairs(pad_width, x.ndim, "pad_width")
    values = _pairs(constant_values or WeakScalars([0]), x.ndim, "constant_values")
    if any(
        dim.kind_of(width) is not int or not 0 <= width < 2**60 for pair in widths for width in pair
    ):
        raise TensorshError("the widths of `pad` must be integers from 0 up")
    for axis, ((before, after), ends) in enumerate(zip(widths, values, strict=True)):
        if not before and not after:
            continue
        if mode != "constant":
            x = _taken(x, _padded_positions(x.shape[axis], before, after, mode), axis)
            continue
        head, tail = (
            views.broadcast(number(value, x.dtype), (*x.shape[:axis], width, *x.shape[axis + 1 :]))
            for value, width in zip(ends, (before, after), strict=True)
        )
        x = views.concatenate([head, x, tail], axis)
    return x


@pad.defvjp
def _(dy: Tensor, y: Tensor, x: Tensor, pad_width: Any, mode: str, values: Any) -> Tensor:
    widths = np.broadcast_to(ops.array(pad_width).tolist(), (x.ndim, 2)).tolist()
    if mode != "constant":
        return gathered(dy, x, lambda places: pad(places, widths, mode))
    return dy[tuple(slice(at, at + n) for (at, _), n in zip(widths, x.shape, strict=True))]


def _padded_positions(size: int, before: int, after: int, mode: str) -> Node:
    if not size:
        raise TensorshError(f'an empty axis has nothing to pad with in mode "{mode}"')
    places = views.positions((before + size + after,))
    if mode == "edge":
        return minimum(maximum(places - number(before, i64), 0), number(size - 1, i64))
    period = {"wrap": size, "reflect": dim.maximum(2 * size - 2, 1), "symmetric": 2 * size}[mode]
    phase = apply("rem", places + number(-before % period, i64), number(period, i64))
    return select(
        phase < number(size, i64), phase, number(period - (mode == "symmetric"), i64) - phase
    )


def _triangle(x: Node, k: int, lower: bool) -> Node:
    check_axis(-1, x.shape)
    distance, edge = diagonal_offsets((x.shape * 2)[-2:], k)
    return select(distance <= edge if lower else distance >= edge, x, number(0, x.dtype))


@known_as("tril(x, k)", onnx="Trilu(x, k, upper=0) if x.ndim > 1")
@op("creation", "tril(ones((3, 3), bool))")
def tril(x: Node, k: int = 0) -> Node:
    """Zero what is above the k-th diagonal of the last two axes."""
    return _triangle(x, k, lower=True)


tril.defvjp(lambda dy, y, x, k: tril(dy, k))


@known_as("triu(x, k)", onnx="Trilu(x, k, upper=1) if x.ndim > 1")
@op("creation", "triu(full((3, 3), -inf, f16), 1)")
def triu(x: Node, k: int = 0) -> Node:
    """Zero what is below the k-th diagonal of the last two axes."""
    return _triangle(x, k, lower=False)


triu.defvjp(lambda dy, y, x, k: triu(dy, k))
