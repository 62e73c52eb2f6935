"""Ops that pick elements, put them, or order them."""

from __future__ import annotations

import math
from typing import Any, Literal

from tensorsh.bridges.onnx_import.converter import (
    Number,
    Sizes,
    along,
    axis_in,
    imports,
    sliced,
)
from tensorsh.core import dim
from tensorsh.core.dim import Dim
from tensorsh.core.dtypes import f64, i64
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor

_TO_THE_END = 2**31 - 1  # Exporters write the largest i32 or i64 for a bound that is left out.
_REDUCTIONS = {"none": None, "add": "add", "mul": "multiply", "max": "max", "min": "min"}


def slice_key(
    shape: Sizes, starts: Any, ends: Any, axes: Sizes | None = None, steps: Sizes | None = None
) -> tuple[slice, ...]:
    key = [slice(None)] * len(shape)
    parts = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
    for axis, start, end, step in parts:
        size = shape[axis_in(axis, len(shape))]
        if type(size) is Dim and type(end) is int and end * (1 if step > 0 else -1) >= _TO_THE_END:
            end = None
        if step < 0 and dim.nonnegative(-size - start - 1):  # Python would give nothing.
            start = 0
        key[axis] = slice(start, end, step)
    return tuple(key)


@imports("Slice")
def _slice(
    x: Tensor, starts: Sizes, ends: Sizes, axes: Sizes | None = None, steps: Sizes | None = None
) -> Any:
    return x[slice_key(x.shape, starts, ends, axes, steps)]


@imports("Gather")
def _gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Any:
    return ops.take(x, indices, axis)


@imports("GatherElements")
def _gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Any:
    axis = axis_in(axis, x.ndim)
    if any(k != axis and not dim.same(x.shape[k], indices.shape[k]) for k in range(x.ndim)):
        x = x[tuple(slice(None if k == axis else n) for k, n in enumerate(indices.shape))]
    return ops.take_along_axis(x, indices, axis)


def _coordinates(indices: Tensor) -> list[Tensor]:
    return [indices[..., k] for k in range(indices.shape[-1])]


@imports("GatherND")
def _gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Any:
    batches = [along(ops.arange(x.shape[k]), k, indices.ndim - 1) for k in range(batch_dims)]
    return x[(*batches, *_coordinates(indices))]


def _scattered(x: Tensor, axis: int, indices: Tensor, updates: Tensor, reduction: str) -> Any:
    if reduction != "mean":
        return ops.scatter(x, axis, indices, updates, _REDUCTIONS[reduction])
    wide = f64 if x.dtype.is_float else i64
    sums = ops.scatter(ops.cast(x, wide), axis, indices, ops.cast(updates, wide), "add")
    counts = ops.scatter(ops.ones(x.shape, wide), axis, indices, 1, "add")
    return ops.cast(sums / counts if x.dtype.is_float else sums // counts, x.dtype)


@imports("ScatterElements Scatter")
def _scatter_elements(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: Literal["none", "add", "mul", "max", "min", "mean"] = "none",
) -> Any:
    return _scattered(x, axis, indices, updates, reduction)


@imports("ScatterND")
def _scatter_nd(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    reduction: Literal["none", "add", "mul", "max", "min", "mean"] = "none",
) -> Any:
    leading, count = x.shape[: indices.shape[-1]], math.prod(indices.shape[:-1])
    rows, width = math.prod(leading), math.prod(x.shape[len(leading) :])
    places = ops.reshape(ops.arange(rows), leading)[tuple(_coordinates(indices))]
    places = ops.broadcast_to(ops.reshape(places, (count, 1)), (count, width))
    flat, updates = ops.reshape(x, (rows, width)), ops.reshape(updates, (count, width))
    return ops.reshape(_scattered(flat, 0, places, updates, reduction), x.shape)


@imports("TensorScatter")
def _update_cache(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Any:
    places = along(ops.arange(update.shape[axis]), axis, cache.ndim)
    places = places if starts is None else places + along(starts, 0, cache.ndim)
    places = places % cache.shape[axis] if mode == "circular" else places
    return ops.scatter(cache, axis, ops.broadcast_to(places, update.shape), update)


@imports("ReverseSequence")
def _reverse(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Any:
    steps = along(ops.arange(x.shape[time_axis]), time_axis, x.ndim)
    ends = along(lengths, batch_axis, x.ndim)
    places = ops.broadcast_to(ops.where(steps < ends, ends - 1 - steps, steps), x.shape)
    return ops.take_along_axis(x, places, time_axis)


@imports("Compress")
def _compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Any:
    return ops.take(x, ops.nonzero(condition)[0], axis)


@imports("NonZero")
def _nonzero(x: Tensor) -> Any:
    places = ops.stack(ops.nonzero(x if x.ndim else x[None]))
    return places if x.ndim else sliced(places, 0, 0, 0)


@imports("TopK")
def _topk(x: Tensor, k: Number, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    return tuple(ops.topk(x, k, axis, bool(largest)))


@imports("Unique")
def _unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> Any:
    values, first, inverse, counts = ops.unique(x, True, True, True, axis)
    inverse = ops.flatten(inverse)
    if sorted:
        return values, first, inverse, counts
    order = ops.argsort(first)
    return ops.take(values, order, axis), first[order], ops.argsort(order)[inverse], counts[order]


@imports("NonMaxSuppression", pinned=True)
def _suppress(
    boxes: Tensor,
    scores: Tensor,
    most: Number = None,
    iou_threshold: Number = None,
    score_threshold: Number = None,
    *,
    center_point_box: int = 0,
) -> Any:
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = ops.minimum(first, second).values(), ops.maximum(first, second).values()
    areas, chosen = (high - low).prod(-1), []
    for batch, classes in enumerate(scores.values()):
        for label, row in enumerate(classes):
            left = (-row).argsort(kind="stable")
            left = left if score_threshold is None else left[row[left] > score_threshold]
            for _ in range(most or 0):
                if not left.size:
                    break
                best, left = left[0], left[1:]
                chosen.append([batch, label, int(best)])
                starts = low[batch, left].clip(min=low[batch, best])
                shared = (high[batch, left].clip(max=high[batch, best]) - starts).clip(0).prod(-1)
                union = areas[batch, best] + areas[batch, left] - shared
                left = left[shared / (union + (union == 0)) <= (iou_threshold or 0)]
    return ops.reshape(ops.array(chosen, i64), (len(chosen), 3))
