"""NumPy's indexing in ONNX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorsh.bridges.assumptions import spelt_out
from tensorsh.bridges.onnx_model.builder import Builder, Value
from tensorsh.bridges.onnx_model.shapes import flat_unless, of_x, permuted
from tensorsh.bridges.recipe import Missing, Size
from tensorsh.core.dtypes import i64
from tensorsh.ir.tensor import Tensor

_FIRST, _LAST = int(i64.min), int(i64.max)


def _index(x: Value, op: Any) -> Value:
    graph, sizes, key = x.graph, x.graph.sizes(op.x), spelt_out(op.key, op.x.ndim)
    by_axis = list(enumerate(part for part in key if part is not None))
    slices = {
        axis: _bounds(graph, part, sizes[axis])
        for axis, part in by_axis
        if isinstance(part, slice) and part != slice(None)
    }
    if slices:
        starts, stops, steps = zip(*slices.values(), strict=True)
        x = x.op("Slice", starts, stops, list(slices), steps)
    for axis, part in reversed(by_axis):
        if isinstance(part, int | Size):
            x = x.op("Gather", graph.scalar(part), axis=axis)
    kept = [part for part in key if not isinstance(part, int | Size)]
    if added := [axis for axis, part in enumerate(kept) if part is None]:
        x = x.op("Unsqueeze", added)
    arrays = {axis: part for axis, part in enumerate(kept) if isinstance(part, Tensor)}
    if not arrays:
        return x
    # The indexed axes stay in place if they are side by side, and else come first.
    places = [at for at, part in enumerate(op.key) if isinstance(part, int | Size | Tensor)]
    return _gathered(x, len(kept), arrays, places[-1] - places[0] < len(places))


def _bounds(graph: Builder, part: slice, size: int | Size) -> tuple[Any, Any, int]:
    step = part.step or 1
    if isinstance(step, Size):
        raise Missing("ONNX cannot step by a dynamic size")
    start = (0 if step > 0 else -1) if part.start is None else part.start
    stop = (_LAST if step > 0 else _FIRST) if part.stop is None else part.stop
    start, stop = (max(_FIRST, min(_LAST, x)) if type(x) is int else x for x in (start, stop))
    if step > 0 or (isinstance(start, int) and start >= -1):
        return start, stop, step
    # Going backward from before the first element gives nothing, where ONNX would give that one.
    if isinstance(start, int) and isinstance(size, int):
        return (0, 0, 1) if start < -size else (start, stop, step)
    before = graph.scalar(start) + graph.scalar(size) < 0
    return start, before.where(0, graph.scalar(stop)), step


def _gathered(x: Value, rank: int, arrays: dict[int, Tensor], in_place: bool) -> Value:
    indices = [x.graph.operand(array, i64) for array in arrays.values()]
    if len(arrays) == 1 and in_place:
        return x.op("Gather", indices[0], axis=min(arrays))
    others = [axis for axis in range(rank) if axis not in arrays]
    zeros = sum((index * 0 for index in indices[1:]), indices[0] * 0)  # Of their common shape.
    tuples = x.graph.op("Concat", *[(i + zeros).op("Unsqueeze", [-1]) for i in indices], axis=-1)
    result = permuted(x, [*arrays, *others]).op("GatherND", tuples)
    new, before = max(array.ndim for array in arrays.values()), min(arrays) if in_place else 0
    order = list(range(new + len(others)))
    return permuted(result, order[new : new + before] + order[:new] + order[new + before :])


def _take(x: Value, op: Any) -> Value:
    x, axis = flat_unless(x, op)
    return x.op("Gather", x.graph.operand(op.indices, i64), axis=axis)


def _take_along_axis(x: Value, op: Any) -> Value:
    """GatherElements does not broadcast, so each side is first given the other's sizes."""
    graph, (x, axis) = x.graph, flat_unless(x, op)
    indices = graph.operand(op.indices, i64)
    if op.axis is not None:
        x, indices = (
            value.op("Expand", [1 if k == axis else n for k, n in enumerate(graph.sizes(other))])
            for value, other in ((x, op.indices), (indices, op.x))
        )
    return x.op("GatherElements", indices, axis=axis)


OPS: dict[str, Callable[[Builder, Any], Any]] = {
    "index": of_x(_index),
    "take": of_x(_take),
    "take_along_axis": of_x(_take_along_axis),
}
