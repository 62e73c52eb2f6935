"""Ops that make tensors, or change their shapes."""

from __future__ import annotations

import math
from itertools import accumulate, zip_longest
from typing import Any, Literal

import numpy as np

from tensorsh.bridges.onnx_import.converter import (
    NodeInfo,
    Number,
    Sizes,
    axis_in,
    dtype_for,
    imports,
    number_of,
    sliced,
)
from tensorsh.core import dim
from tensorsh.core.dim import Dim
from tensorsh.core.dtypes import f32, f64
from tensorsh.core.errors import TensorshError
from tensorsh.files.entry import Entry
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor


def host_sizes(sizes: Sizes) -> Any:
    return np.array(sizes, object if Dim in map(type, sizes) else np.int64)


@imports("Shape")
def _shape(x: Any, *, start: int = 0, end: int | None = None) -> Any:
    return host_sizes(x.shape[start:end])


@imports("Size")
def _size(x: Any) -> Any:
    return host_sizes([math.prod(x.shape)]).reshape(())


def reshaped(x: Any, shape: Sizes, allowzero: int) -> tuple[Any, ...]:
    """A size of 0 stands for the input's own."""
    copies = [not allowzero and dim.same(size, 0) for size in shape]
    return tuple(x.shape[k] if copies[k] else size for k, size in enumerate(shape))


@imports("Reshape")
def _reshape(x: Tensor, shape: Sizes, *, allowzero: int = 0) -> Any:
    return ops.reshape(x, reshaped(x, shape, allowzero))


@imports("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Any:
    return ops.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@imports("Transpose")
def _transpose(x: Tensor, *, perm: Sizes | None = None) -> Any:
    return ops.transpose(x, perm)


@imports("Squeeze")
def _squeeze(x: Tensor, axes: Sizes | None = None) -> Any:
    return ops.squeeze(x, axes or None)


@imports("Unsqueeze")
def _unsqueeze(x: Tensor, axes: Sizes) -> Any:
    return ops.expand_dims(x, axes)


@imports("Expand")
def _expand(x: Tensor, shape: Sizes) -> Any:
    pairs = zip_longest(reversed(x.shape), reversed(shape), fillvalue=1)
    sizes = [dim.broadcast(wanted, own) for own, wanted in pairs]
    return ops.broadcast_to(x, sizes[::-1])


@imports("Concat")
def _concatenate(*inputs: Tensor, axis: int) -> Any:
    return ops.concatenate(inputs, axis)


@imports("Split")
def _split(
    x: Tensor, split: Sizes | None = None, *, axis: int = 0, num_outputs: int = 0, call: NodeInfo
) -> Any:
    size, parts = x.shape[axis], len(call.outputs)
    if split and type(size) is int and not dim.same(sum(split), size):
        raise TensorshError(f"the parts {split} do not add up to {size}")
    ends = list(accumulate(split or [-(-size // parts)] * parts))
    return tuple(sliced(x, axis, *bounds) for bounds in zip([0, *ends], ends, strict=False))


@imports("Tile")
def _tile(x: Tensor, repeats: Sizes) -> Any:
    return ops.tile(x, repeats)


@imports("Pad")
def _pad(
    x: Tensor,
    pads: Sizes,
    value: Number = None,
    axes: Sizes | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Any:
    """A negative width crops: after a constant is added, but before an edge is copied."""
    widths, half = [(0, 0)] * x.ndim, len(pads) // 2
    for axis, before, after in zip(axes or range(x.ndim), pads[:half], pads[half:], strict=True):
        widths[axis] = before, after

    def cropped(y: Tensor) -> Tensor:
        for axis, pair in enumerate(widths):
            before, after = (dim.maximum(-width, 0) for width in pair)
            if not dim.same((before, after), (0, 0)):
                y = sliced(y, axis, before, dim.maximum(y.shape[axis] - after, 0))
        return y

    added = [[dim.maximum(width, 0) for width in pair] for pair in widths]
    if mode != "constant":
        return ops.pad(cropped(x), added, mode)
    return cropped(ops.pad(x, added, mode, value)) if x.ndim else x


@imports("Trilu")
def _triangle(x: Tensor, k: Number = 0, *, upper: int = 1) -> Any:
    return ops.triu(x, k) if upper else ops.tril(x, k)


@imports("DepthToSpace")
def _depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Any:
    (n, c, h, w), b = x.shape, blocksize
    if mode == "DCR":
        y = ops.transpose(ops.reshape(x, (n, b, b, c // b**2, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        y = ops.transpose(ops.reshape(x, (n, c // b**2, b, b, h, w)), (0, 1, 4, 2, 5, 3))
    return ops.reshape(y, (n, c // b**2, h * b, w * b))


@imports("SpaceToDepth")
def _space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Any:
    (n, c, h, w), b = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    y = ops.transpose(ops.reshape(x, (n, c, h // b, b, w // b, b)), order)
    return ops.reshape(y, (n, c * b * b, h // b, w // b))


@imports("ConstantOfShape")
def _filled(shape: Sizes, *, value: Any = None, call: NodeInfo) -> Any:
    if value is None:
        return ops.zeros(shape, f32)
    execution = call.execution
    x = (
        value.take(execution.context.runtime)
        if isinstance(value, Entry)
        else execution.tensor(value)
    )
    return ops.full(shape, x.item(), x.dtype)


@imports("EyeLike")
def _eye(x: Tensor, *, k: int = 0, dtype: int = 0) -> Any:
    return ops.eye(*x.shape, k, dtype_for(dtype) if dtype else x.dtype)


@imports("Range")
def _range(start: Any, limit: Number, delta: Number, *, stash_type: int = 1, call: NodeInfo) -> Any:
    dtype, first = call.execution.tensor(start).dtype, number_of(start)
    if not dtype.is_float:
        return ops.arange(first, limit, delta, dtype)
    steps = ops.arange(max(math.ceil((limit - first) / delta), 0), dtype=f64)
    return ops.cast(steps * delta + first, dtype)


@imports("OneHot")
def _one_hot(indices: Tensor, depth: Number, values: Tensor, *, axis: int = -1) -> Any:
    axis, depth = axis_in(axis, indices.ndim + 1), depth if type(depth) is Dim else int(depth)
    wanted = ops.expand_dims(ops.cast(indices, "i64"), axis)
    classes = ops.reshape(ops.arange(depth), (depth, *[1] * (indices.ndim - axis)))
    return ops.where((wanted == classes) | (wanted + depth == classes), values[1], values[0])
